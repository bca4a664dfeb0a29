"""The rows of a table that a model can use, and the values of its expressions on them."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from penreg.formula.expression import Expression
from penreg.formula.transforms import ColumnSummary
from penreg.messages import shown
from penreg.tables.arguments import check_finite, finite_numbers, read_vectors
from penreg.tables.columns import Column, numbers_of
from penreg.tables.lags import Lag, read_lagged
from penreg.tables.missing import Fill, check_none_empty, complete_rows, missing_in
from penreg.tables.table import Table


def named_columns(options: Mapping[str, Any], table: Table) -> dict[str, str]:
    """Return the column of each option that names one, rather than giving values."""
    return {
        option: str(value)
        for option, value in options.items()
        if isinstance(value, str) or (type(value) is int and str(value) in table.positions)
    }


class ModelFrame:
    """Reads columns and options (each None, a column's name or values), and drops incomplete rows.

    `raw` has the columns on all rows; `columns`, `index` and every result are on the `kept` ones. A row may
    lack the `optional` columns: `imputed` marks where it does, and `impute` fills those in.
    `among` is a mask of the only rows that may be kept.
    """

    def __init__(
        self,
        table: Table,
        names: Iterable[str],
        options: Mapping[str, Any],
        missing: str = "drop",
        *,
        lags: Mapping[str, Lag] | None = None,
        optional: Iterable[str] = (),
        among: np.ndarray | None = None,
    ) -> None:
        self.table = table
        named = named_columns(options, table)
        self.raw, leading = read_lagged(table, [*names, *named.values()], lags or {})
        by_row = {option: value for option, value in options.items() if option not in named}
        given = read_vectors(by_row, table.index, table.labelled)
        self.optional = set(optional).difference(named.values())
        required = [
            (name, rows[~leading[name][rows]] if name in leading else rows)
            for name, rows in missing_in(self.raw)
            if name not in self.optional
        ]
        self.kept, self.dropped = complete_rows([*required, *missing_in(given)], table.index, missing)
        for name, rows in leading.items():  # these are no fault of the data, so missing="raise" allows them
            if rows.any():
                self.kept &= ~rows
                self.dropped[name] = self.dropped.get(name, 0) + int(rows.sum())
        self.columns, self.index = dict(self.raw), table.index
        if among is not None:
            self.kept &= among
        if self.dropped or among is not None:
            self.columns = {name: column.take(self.kept) for name, column in self.raw.items()}
            given = {name: column.take(self.kept) for name, column in given.items()}
            self.index = table.index[self.kept]
        self.imputed = {
            name: mask
            for name, column in self.raw.items()
            if column.missing is not None and (mask := column.missing[self.kept]).any()
        }
        for name, column in self.columns.items():
            if column.values.dtype.kind == "f":
                absent = self.imputed.get(name)
                values = column.values if absent is None else np.where(absent, 0, column.values)
                check_finite(name, values, self.index)
        given |= {option: self.columns[name] for option, name in named.items()}
        self.options = {
            option: finite_numbers(named.get(option, option), each, self.index)
            for option, each in given.items()
        }
        self.weights = self.share_weights = self.options.get("weights")
        self._unfilled = {name: self.columns[name] for name in self.imputed}
        self.fills: Mapping[str, Fill] = {}
        self._computed: dict[str, Column] = {}

    def __len__(self) -> int:
        return len(self.index)

    @property
    def counted(self) -> np.ndarray | None:
        """The rows that anything is learned from, those of positive weight; None if that is all of them."""
        return None if self.weights is None or self.weights.all() else self.weights > 0

    def learn_fills(self, names: Iterable[str]) -> dict[str, Fill]:
        """Return the value to impute for each column, even one that is complete here."""
        counted = np.ones(len(self), dtype=bool) if self.counted is None else self.counted
        known = {name: counted & ~absent for name, absent in self.imputed.items()}
        check_none_empty([name for name, rows in known.items() if not rows.any()], "every row that is fitted")
        return {
            name: Fill.of(self.columns[name].take(known.get(name, counted))) for name in dict.fromkeys(names)
        }

    def impute(self, fills: Mapping[str, Fill]) -> None:
        self.fills = fills
        for name, absent in self.imputed.items():
            self.columns[name] = fills[name].into(self._unfilled[name], absent)

    def observed(self, names: Iterable[str]) -> tuple[ModelFrame, np.ndarray | None]:
        """Return the rows on which none of these columns was imputed, and their mask unless it is all."""
        if not self.imputed or not (masks := [self.imputed[name] for name in names if name in self.imputed]):
            return self, None
        known, part = ~np.logical_or.reduce(masks), copy.copy(self)
        part.columns = {name: self._unfilled.get(name, self.columns[name]).take(known) for name in names}
        part.index, part.imputed, part._computed = self.index[known], {}, {}
        part.weights = None if self.weights is None else self.weights[known]
        part.share_weights = None if self.share_weights is None else self.share_weights[known]
        return part, known

    def count_exposure(self, offsets: Iterable[Expression]) -> None:
        """Multiply the `share_weights`, which give each level its share, by the exponential of the offset."""
        parts = [numbers_of(each.label, self.value(self.learn(each))) for each in offsets]
        parts += [self.options["offset"]] if "offset" in self.options else []
        if parts and all(each.ndim == 1 for each in parts):  # anything else is refused as an offset
            self.share_weights = np.exp(sum(parts), dtype=float) * (
                1.0 if self.weights is None else self.weights
            )

    def learn(self, expression: Expression) -> Expression:
        """Return the expression with its state fixed by these rows."""
        if not expression.code:
            return expression
        learned, column = expression.learn(self.columns, lambda x: ColumnSummary.of(x, self.counted))
        self._computed[learned.code] = self.checked(learned, column)
        return learned

    def value(self, expression: Expression, *, lenient: bool = False) -> Column:
        """Return the values of a learned expression. If `lenient`, a factor may give a row no level."""
        if not expression.code:
            return self.columns[expression.columns[0]]
        if expression.code not in self._computed:
            column = expression.evaluate(self.columns)
            if lenient and column.reason:
                return column
            self._computed[expression.code] = self.checked(expression, column)
        return self._computed[expression.code]

    def checked(self, expression: Expression, column: Column) -> Column:
        """Refuse a value that a function leaves undefined, such as the log of a negative."""
        if column.reason:
            raise ValueError(f"Cannot compute {expression.label}: {column.reason}.")
        bad = column.missing
        if column.values.dtype.kind == "f":
            bad = ~np.isfinite(column.values).reshape(len(self), -1).all(axis=1)
        if bad is None or not bad.any():
            return column
        row = int(np.argmax(bad))
        if not expression.rowwise and (n_first := int(np.argmin(bad))):
            raise ValueError(
                f"{expression.label} depends on other rows, and has no value in the first {n_first} rows "
                "that the model uses. Make it a column of the data, whose incomplete rows are then dropped."
            )
        inputs = ", ".join(
            f"{name!r} is {shown(self.columns[name].take(slice(row, row + 1)).series().iloc[0])}"
            for name in expression.columns
        )
        raise ValueError(
            f"{expression.label} is undefined or infinite in {np.count_nonzero(bad)} row(s), such as row "
            f"{shown(self.index[row])}, where {inputs}. Change the term, or drop those rows."
        )
