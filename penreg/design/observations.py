"""The data of a model, checked and coded."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from penreg.design.base import Design
from penreg.design.formula_design import FormulaDesign
from penreg.design.response import Response
from penreg.design.shaping import Shaping
from penreg.design.variables import Factor
from penreg.matrices.indicators import Indicators
from penreg.messages import suggestion
from penreg.tables.arguments import find_missing, read_vector
from penreg.tables.columns import Column, read_column
from penreg.tables.imputations import Stack
from penreg.tables.misreads import ColumnSums
from penreg.tables.missing import column_medians, complete_rows
from penreg.tables.table import Table


@dataclass(frozen=True, eq=False)
class Observations:
    """The complete rows of a data set, as numbers.

    `exog` is an array or a CSC matrix, with no intercept column. `strata` are positions in the design's
    `strata_levels`. `kept` marks these rows in the data and `index` labels them. `dropped` counts, by
    column, the rows that were left out for a missing value.
    """

    exog: Any
    response: Response
    weights: np.ndarray | None
    offset: np.ndarray | None
    strata: np.ndarray | None
    kept: np.ndarray
    index: pd.Index
    dropped: dict[str, int]
    design: Design
    table: Table | None = field(default=None, repr=False)
    columns: Mapping[str, Column] | None = field(default=None, repr=False)  # as read, of a partition only
    absorbed: Indicators | None = None
    shaping: Shaping | None = field(default=None, repr=False)  # if the design is still to be searched for
    labels: pd.Index | None = field(default=None, repr=False)  # of all the data's rows, if the user gave any
    stack: Stack | None = field(default=None, repr=False)  # if the data were several imputed tables

    def per_row(self, name: str, given: Any) -> Column:
        """Read an argument that is a column's name or has a value for each row, on the kept rows."""
        if isinstance(given, str) and (self.table is None or given in getattr(self.design, "lags", ())):
            return read_column(self.column(given), given)
        given = given if self.stack is None else self.stack.expand(name, given)
        index = pd.RangeIndex(len(self.kept)) if self.labels is None else self.labels
        return read_vector(name, given, index, self.labels is not None, table=self.table, kept=self.kept)

    def check_finite(self) -> None:
        """Raise a ValueError that names the column and row of a NaN or infinity in `exog`, if it has one."""
        incomplete = find_missing(self.exog, lambda j: self.design.names[j], self.index)
        complete_rows(incomplete, self.index, "raise")

    def column_sums(self) -> ColumnSums | None:
        """Return sums that add up over partitions, and whose `check` then refuses a row of totals."""
        if self.table is None or self.columns is None:
            return None
        return ColumnSums.of(self.columns, self.table, self.kept)

    def column(self, name: str) -> np.ndarray:
        """Return the values of any column of the data, on the kept rows."""
        name = str(name)
        if self.table is not None and isinstance(self.design, FormulaDesign):
            if name in self.design.lags:
                return self.design.frame(self.table, [name], self.kept).columns[name].series().to_numpy()
            return self.table.series(name)[self.kept].to_numpy()
        values = self.exog[:, [self._variable(name)]]
        return (values if isinstance(values, np.ndarray) else values.toarray())[:, 0]

    def typical_rows(self, name: str, count: int = 200) -> pd.DataFrame:
        """Return new data in which one variable varies and the others stay at their median or mode.

        A number takes `count` values across its range, and a factor takes each of its levels.
        """
        position, name = self._variable(name), str(name)
        if self.table is None or not isinstance(self.design, FormulaDesign):
            values = self.column(name)
            rows = np.tile(column_medians(self.exog)[: len(self.design.variables)], (count, 1))
            rows[:, position] = np.linspace(float(values.min()), float(values.max()), count)
            return pd.DataFrame(rows, columns=self.design.variables)
        design = self.design
        extra = [] if design.offset_column is None else [design.offset_column]
        columns = design.frame(self.table, [*design.inputs, *extra], self.kept).columns
        # A number that becomes a level can take only the values seen; one that is compared can take any.
        discrete = {
            key
            for factor in [*design.predictors, *design.absorbed, *([design.strata] if design.strata else [])]
            if isinstance(factor, Factor) and not isinstance(factor.levels[0], bool)
            for key in factor.expression.columns
        }
        grid = _grid(columns[name], name in discrete, count)
        held = {key: _typical(column, key in discrete, len(grid)) for key, column in columns.items()}
        return pd.DataFrame(held | {name: grid})

    def _variable(self, name: str) -> int:
        variables = self.design.variables
        if str(name) not in variables:
            raise ValueError(f"{name!r} is not a predictor of the model.{suggestion(str(name), variables)}")
        return variables.index(str(name))


def _grid(column: Column, discrete: bool, count: int) -> Any:
    if column.kind == "number" and not discrete:
        return np.linspace(float(column.values.min()), float(column.values.max()), count)
    _, first = np.unique(column.as_category().values, return_index=True)
    if column.kind in ("number", "date") and len(first) > count:
        first = first[np.linspace(0, len(first) - 1, count).astype(int)]
    return column.take(first).series()


def _typical(column: Column, discrete: bool, count: int) -> Any:
    if column.kind == "number" and not discrete:
        return np.full(count, np.median(column.values))
    codes = column.as_category().values
    return column.take(np.full(count, np.argmax(codes == np.bincount(codes).argmax()))).series()
