"""The data of a model, checked and coded."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from penreg.design.array_design import typical_values
from penreg.design.base import Design
from penreg.design.columns import Column, Level
from penreg.design.exog import find_gaps
from penreg.design.formula_design import FormulaDesign
from penreg.design.messages import suggestion
from penreg.design.table import Table


@dataclass(frozen=True, eq=False)
class Response:
    """What a model predicts.

    Attributes
    ----------
    values : ndarray of shape (n, k)
        Numbers, or positions in `levels`.
    names : tuple of str
    levels : tuple or None
        The classes, in sorted or Categorical order; None for numbers.
    survival : bool
        Whether the columns are those of ``Surv(time, event)`` or ``Surv(start, stop, event)``.
    """

    values: np.ndarray
    names: tuple[str, ...]
    levels: tuple[Level, ...] | None = None
    survival: bool = False


@dataclass(frozen=True, eq=False)
class Observations:
    """The complete rows of a data set, as numbers.

    Attributes
    ----------
    exog : ndarray or csc_array of shape (n, p)
        The predictors, without an intercept column.
    response : Response
    weights, offset : ndarray of shape (n,) or None
    strata : ndarray of int or None
        Positions in ``design.strata_levels``.
    kept : ndarray of bool
        Which rows of the data these are.
    index : pandas.Index
        Their labels.
    dropped : dict
        The number of rows in which each incomplete column was missing.
    design : Design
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

    def check_finite(self) -> None:
        """Raise a ValueError that names the column and row of a NaN or infinity in `exog`, if it has one."""
        find_gaps(self.exog, lambda j: self.design.names[j], self.index, "raise")

    def column(self, name: str) -> np.ndarray:
        """Return the values of any column of the data, on the kept rows.

        Parameters
        ----------
        name : str

        Returns
        -------
        ndarray
        """
        if self.table is not None:
            return self.table.series(str(name))[self.kept].to_numpy()
        values = self.exog[:, [self._variable(name)]]
        return (values if isinstance(values, np.ndarray) else values.toarray())[:, 0]

    def typical_rows(self, name: str, count: int = 200) -> pd.DataFrame:
        """Return rows in which one variable is swept and the others stay at their median or mode.

        Parameters
        ----------
        name : str
            One of ``design.variables``.
        count : int
            The number of points across a numeric range. A factor gets a row for each level.

        Returns
        -------
        pandas.DataFrame
            Rows for ``design.transform``. They include the columns of offsets and strata.
        """
        position, name = self._variable(name), str(name)
        if self.table is None or not isinstance(self.design, FormulaDesign):
            values = self.column(name)
            rows = np.tile(typical_values(self.exog), (count, 1))
            rows[:, position] = np.linspace(float(values.min()), float(values.max()), count)
            return pd.DataFrame(rows, columns=self.design.variables)
        design = self.design
        extra = [] if design.offset_column is None else [design.offset_column]
        columns = {
            key: each.take(self.kept) for key, each in self.table.read([*design.inputs, *extra]).items()
        }
        # A number that becomes a level can take only the values seen; one that is compared can take any.
        discrete = {
            key
            for factor in [*design.factors, *([design.strata] if design.strata else [])]
            if factor.levels is not None and not isinstance(factor.levels[0], bool)
            for key in factor.expression.columns
        }
        swept = _sweep(columns[name], name in discrete, count)
        held = {key: _typical(column, key in discrete, len(swept)) for key, column in columns.items()}
        return pd.DataFrame(held | {name: swept})

    def _variable(self, name: str) -> int:
        variables = self.design.variables
        if str(name) not in variables:
            raise ValueError(f"{name!r} is not a predictor of the model.{suggestion(str(name), variables)}")
        return variables.index(str(name))


def _sweep(column: Column, discrete: bool, count: int) -> Any:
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
