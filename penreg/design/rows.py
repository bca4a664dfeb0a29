"""The complete rows of a table: one mask for the response, the predictors, the weights and the offset."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from penreg.design.columns import Column
from penreg.design.expression import Expression
from penreg.design.messages import shown
from penreg.design.table import Table
from penreg.design.transforms import Sample
from penreg.design.vectors import check_finite, complete_rows, finite_numbers, read_vector


def column_option(value: Any, table: Table) -> str | None:
    """Return the column that an option names, or None if it gives values."""
    if isinstance(value, int) and not isinstance(value, bool) and str(value) in table.positions:
        return str(value)
    return value if isinstance(value, str) else None


class Rows:
    """Reads columns and options (each None, a column's name or values), and drops incomplete rows.

    `raw` has the columns on all rows; `columns`, `index` and every result are on the `kept` ones.
    """

    def __init__(
        self, table: Table, names: Iterable[str], options: Mapping[str, Any], missing: str = "drop"
    ) -> None:
        self.table = table
        named = {
            option: name
            for option, value in options.items()
            if (name := column_option(value, table)) is not None
        }
        self.raw = table.read([*names, *named.values()])
        given = {
            option: read_vector(option, value, table.index, table.labelled)
            for option, value in options.items()
            if value is not None and option not in named
        }
        gaps = {name: column.missing for name, column in self.raw.items() if column.missing is not None}
        gaps |= {
            name: gaps.get(name, False) | each.missing
            for name, each in given.items()
            if each.missing is not None
        }
        self.kept, self.dropped = complete_rows(gaps, table.index, missing)
        self.columns, self.index = self.raw, table.index
        if gaps:
            self.columns = {name: column.take(self.kept) for name, column in self.raw.items()}
            given = {name: column.take(self.kept) for name, column in given.items()}
            self.index = table.index[self.kept]
        self.count = len(self.index)
        for name, column in self.columns.items():
            if column.values.dtype.kind == "f":
                check_finite(name, column.values, self.index)
        given |= {option: self.columns[name] for option, name in named.items()}
        self.options = {
            option: finite_numbers(named.get(option, option), each, self.index)
            for option, each in given.items()
        }
        weights = self.options.get("weights")
        self.counted = None if weights is None or weights.all() else weights > 0
        self._computed: dict[str, Column] = {}

    def __len__(self) -> int:
        return self.count

    def learn(self, expression: Expression) -> Expression:
        """Return the expression with its state fixed by these rows."""
        if not expression.code:
            return expression
        learned, column = expression.learn(self.columns, lambda x: Sample.of(x, self.counted))
        self._computed[learned.code] = self.checked(expression, column)
        return learned

    def value(self, expression: Expression) -> Column:
        """Return the values of a learned expression."""
        if not expression.code:
            return self.columns[expression.columns[0]]
        if expression.code not in self._computed:
            self._computed[expression.code] = self.checked(expression, expression.evaluate(self.columns))
        return self._computed[expression.code]

    def checked(self, expression: Expression, column: Column) -> Column:
        """A gap that a function makes, such as the log of a negative, is an error and not a dropped row."""
        bad = column.missing
        if column.values.dtype.kind == "f":
            bad = ~np.isfinite(column.values).reshape(len(self), -1).all(axis=1)
        if bad is None or not bad.any():
            return column
        row = int(np.argmax(bad))
        inputs = ", ".join(
            f"{name!r} is {shown(self.columns[name].take(slice(row, row + 1)).series().iloc[0])}"
            for name in expression.columns
        )
        raise ValueError(
            f"{expression.label} is undefined or infinite in {np.count_nonzero(bad)} row(s), such as row "
            f"{shown(self.index[row])}, where {inputs}. Change the term, or drop those rows."
        )
