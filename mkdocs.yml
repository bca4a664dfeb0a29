site_name: penreg
site_description: Exact, fast penalized regression from a formula
theme:
  name: readthedocs
  highlightjs: true
exclude_docs: |
  *.py
  __pycache__/
hooks:
  - docs/site_hooks.py
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            # Some signatures and docstrings are completed when the module is imported.
            force_inspection: true
            heading_level: 3
            inherited_members: true
            filters: ["!^_"]
            separate_signature: true
            show_root_heading: true
            show_source: false
            show_bases: false
nav:
  - index.md
  - gallery.md
  - Fit:
      - formulas.md
      - families.md
      - objective.md
      - tuning.md
      - results.md
      - large-data.md
  - Validate:
      - validation.md
      - clinical.md
  - Estimate an effect:
      - inference.md
      - related-rows.md
  - Model curves:
      - curves.md
      - explaining.md
  - Deploy and extend:
      - deploying.md
      - scikit-learn.md
      - networks.md
  - Evidence:
      - performance.md
      - Times beside other packages: performance-table.md
      - simulations.md
  - Reference:
      - reference.md
      - migrating.md
      - combinations.md
      - saved-format.md
      - architecture.md
