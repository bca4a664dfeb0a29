"""Exact, fast penalized regression from a formula."""

from penreg import datasets, families, penalties
from penreg.api import elastic_net, heaviside, lasso, mcp, ridge, scad
from penreg.fitted import Results, load
from penreg.model import Model
from penreg.results.plots.penalty import plot_penalty
from penreg.results.warnings import ConvergenceWarning
from penreg.tables.plink import Genotypes, read_bed
from penreg.validation.result import Validation
from penreg.version import __version__

__all__ = [
    "ConvergenceWarning",
    "Genotypes",
    "Model",
    "Results",
    "Validation",
    "__version__",
    "datasets",
    "elastic_net",
    "families",
    "heaviside",
    "lasso",
    "load",
    "mcp",
    "penalties",
    "plot_penalty",
    "read_bed",
    "ridge",
    "scad",
]
