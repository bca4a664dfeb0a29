"""A design's linear predictor as a sum of components, one for each variable and each interaction."""

from penreg.design.additive.axes import MOST_CELLS, Axis, Cells, Tally, axes_of, cell_weights, input_kinds
from penreg.design.additive.components import Component, Components
from penreg.design.additive.inputs import Inputs
from penreg.design.additive.products import Product, Terms

__all__ = [
    "MOST_CELLS",
    "Axis",
    "Cells",
    "Component",
    "Components",
    "Inputs",
    "Product",
    "Tally",
    "Terms",
    "axes_of",
    "cell_weights",
    "input_kinds",
]
