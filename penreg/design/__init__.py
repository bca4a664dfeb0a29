"""From a formula and a table, or from arrays, to a labelled matrix."""

from penreg.design.arrays import from_arrays, with_covariates
from penreg.design.base import Design, NewRows
from penreg.design.curves import Curve
from penreg.design.formula_design import FormulaDesign
from penreg.design.fused import Fused
from penreg.design.loading import design_from_record
from penreg.design.observations import Observations
from penreg.design.recipe import CODINGS, from_formula
from penreg.design.records import read_levels
from penreg.design.response import Response
from penreg.design.shaping import Shaping
from penreg.design.terms import Term, arrange
from penreg.design.variables import Contrast, Factor, Variable
from penreg.formula.expression import Captured, capture
from penreg.formula.parser import mentions
from penreg.messages import listing, shown, suggestion, typed, warn
from penreg.tables.arguments import (
    as_array,
    check_weights,
    find_missing,
    finite_numbers,
    in_order_of,
    read_exog,
    read_vector,
)
from penreg.tables.columns import Level, level_order
from penreg.tables.periods import period_order
from penreg.tables.table import Table, is_table

__all__ = [
    "CODINGS",
    "Captured",
    "Contrast",
    "Curve",
    "Design",
    "Factor",
    "FormulaDesign",
    "Fused",
    "Level",
    "NewRows",
    "Observations",
    "Response",
    "Shaping",
    "Table",
    "Term",
    "Variable",
    "arrange",
    "as_array",
    "capture",
    "check_weights",
    "design_from_record",
    "find_missing",
    "finite_numbers",
    "from_arrays",
    "from_formula",
    "in_order_of",
    "is_table",
    "level_order",
    "listing",
    "mentions",
    "period_order",
    "read_exog",
    "read_levels",
    "read_vector",
    "shown",
    "suggestion",
    "typed",
    "warn",
    "with_covariates",
]
