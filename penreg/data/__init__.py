"""In a checkout, this hands over to the top-level folder `data`, which a build puts in its place."""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

_spec = spec_from_file_location(__name__, Path(__file__).resolve().parents[2] / "data" / "__init__.py")
assert _spec is not None
sys.modules[__name__] = module_from_spec(_spec)
