"""From a formula and a table, or from arrays, to a labelled matrix."""

from penreg.design.arrays import from_arrays
from penreg.design.base import Design, NewRows
from penreg.design.environment import capture
from penreg.design.in_memory import from_formula
from penreg.design.observations import Observations, Response
from penreg.design.recipe import Recipe
from penreg.design.record import design_from_record

__all__ = [
    "Design",
    "NewRows",
    "Observations",
    "Recipe",
    "Response",
    "capture",
    "design_from_record",
    "from_arrays",
    "from_formula",
]
