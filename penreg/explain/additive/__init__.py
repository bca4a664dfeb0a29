"""A design's linear predictor as a sum of components, one for each variable and each interaction."""

from penreg.explain.additive.axes import (
    MOST_CELLS,
    Axis,
    Cells,
    ValueCounts,
    axes_of,
    cell_weights,
    input_kinds,
)
from penreg.explain.additive.components import Component, Components
from penreg.explain.additive.inputs import Inputs
from penreg.explain.additive.products import DesignTerms, Product

__all__ = [
    "MOST_CELLS",
    "Axis",
    "Cells",
    "Component",
    "Components",
    "DesignTerms",
    "Inputs",
    "Product",
    "ValueCounts",
    "axes_of",
    "cell_weights",
    "input_kinds",
]
