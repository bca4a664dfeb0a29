"""Exact, fast penalized regression from a formula."""

from penreg import datasets, penalties
from penreg.api import elastic_net, heaviside, lasso, mcp, ridge, scad
from penreg.model import Model
from penreg.results.notices import ConvergenceWarning
from penreg.results.results import Results

__all__ = [
    "ConvergenceWarning",
    "Model",
    "Results",
    "datasets",
    "elastic_net",
    "heaviside",
    "lasso",
    "mcp",
    "penalties",
    "ridge",
    "scad",
]
