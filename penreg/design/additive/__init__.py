"""A design's linear predictor as a sum of components, one for each variable and each interaction."""

from penreg.design.additive.axes import Axis, Cells, Tally, axes_of, cell_weights, kind_of
from penreg.design.additive.components import Component, Components
from penreg.design.additive.inputs import Inputs
from penreg.design.additive.products import Product, Terms

__all__ = [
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
    "kind_of",
]
