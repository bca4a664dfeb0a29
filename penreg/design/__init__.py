"""From a formula and a table, or from arrays, to a labelled matrix. Other packages import only from here."""

from penreg.design.arrays import from_arrays
from penreg.design.base import Design, NewRows
from penreg.design.columns import Level, level_order
from penreg.design.environment import capture
from penreg.design.factor_records import read_levels
from penreg.design.formula_design import FormulaDesign
from penreg.design.in_memory import from_formula
from penreg.design.messages import listing, suggestion, warn
from penreg.design.observations import Observations, Response
from penreg.design.partitioned import NO_ROWS, ArrayReader, Block, Reader, TableReader, Total, check_rowwise
from penreg.design.recipe import Recipe
from penreg.design.record import design_from_record
from penreg.design.table import Table
from penreg.design.vectors import as_array, check_same_rows, read_vector

__all__ = [
    "NO_ROWS",
    "ArrayReader",
    "Block",
    "Design",
    "FormulaDesign",
    "Level",
    "NewRows",
    "Observations",
    "Reader",
    "Recipe",
    "Response",
    "Table",
    "TableReader",
    "Total",
    "as_array",
    "capture",
    "check_rowwise",
    "check_same_rows",
    "design_from_record",
    "from_arrays",
    "from_formula",
    "level_order",
    "listing",
    "read_levels",
    "read_vector",
    "suggestion",
    "warn",
]
