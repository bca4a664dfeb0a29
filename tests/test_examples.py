"""The code that readers see: docstrings, the manual and the vignettes. Run it with `pytest -m examples`."""

import doctest
import importlib
import os
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import penreg

pytestmark = pytest.mark.examples

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if BLOCK.search(page.read_text("utf-8"))
]


@pytest.fixture(autouse=True)
def headless(monkeypatch, tmp_path):
    monkeypatch.setenv("KERAS_BACKEND", os.environ.get("KERAS_BACKEND", "jax"))
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.chdir(tmp_path)


def run(script):
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert "ConvergenceWarning" not in done.stderr
    return done.stdout


def code_of(page):
    script = Path("page.py")
    script.write_text("\n".join(BLOCK.findall(page.read_text("utf-8"))), "utf-8")
    return script


@pytest.mark.parametrize("script", sorted(ROOT.glob("vignettes/*.py")), ids=lambda path: path.stem)
def test_vignette(script):
    assert run(script)


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda path: path.stem)
def test_page(page):
    """A `text` block shows what the page's code prints."""
    printed = run(code_of(page)).split()
    for shown in re.findall(r"^```text\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL):
        assert without_residuals(" ".join(shown.split())) in without_residuals(" ".join(printed))


def without_residuals(text):
    """They are rounding, which differs from one processor to the next."""
    return re.sub(r"\d(\.\d)?e-\d\d", "", text)


def test_docstrings():
    attempted = 0
    for found in pkgutil.walk_packages(penreg.__path__, "penreg."):
        module = importlib.import_module(found.name)
        outcome = doctest.testmod(module, extraglobs={"penreg": penreg, "np": np})
        assert not outcome.failed, found.name
        attempted += outcome.attempted
    assert attempted
