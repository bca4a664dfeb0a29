"""The object that `fit` returns."""

from __future__ import annotations

from penreg.results.inference import Inference


class Results(Inference):
    """A whole path of fits, seen at one lambda."""
