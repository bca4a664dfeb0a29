"""A column, or a calculation on columns, that can be repeated on new rows."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from penreg.design.columns import Column, read_column
from penreg.design.environment import Captured
from penreg.design.interpreter import Interpreter, Learner, columns_in, names_in
from penreg.design.transforms import Sample

_NOTHING = Captured()


@dataclass(slots=True)
class Expression:
    """`code` is Python in which a column is ``Q('name')``; it is empty for a plain column.

    `captured` holds the caller's functions. `rowwise` is False if a row's value depends on the other rows.
    """

    label: str
    columns: tuple[str, ...]
    code: str = ""
    captured: Captured = field(default_factory=lambda: _NOTHING)
    rowwise: bool = True

    @classmethod
    def of_column(cls, name: str) -> Expression:
        return cls(column_label(name), (name,))

    def tree(self) -> ast.expr:
        return ast.parse(self.code or f"Q({self.columns[0]!r})", mode="eval").body

    def evaluate(self, columns: Mapping[str, Column]) -> Column:
        """Return the values on complete rows."""
        if not self.code:
            return columns[self.columns[0]]
        return self._run(Interpreter(columns, self.captured).evaluate, self.tree(), columns)

    def learn(
        self,
        columns: Mapping[str, Column],
        sample: Callable[[np.ndarray], Sample],
        *,
        may_summarize: bool = True,
    ) -> tuple[Expression, Column]:
        """Return the expression with what it takes from these rows written into its code, and its values."""
        if not self.code:
            return self, columns[self.columns[0]]
        learner = Learner(columns, self.captured, sample, len(columns[self.columns[0]].values), may_summarize)
        tree = self.tree()
        values = self._run(learner.evaluate, tree, columns)
        tree = learner.rewrite(tree)
        captured = Captured(
            {name: learner.captured[name] for name in names_in(tree) if name in learner.captured}
        )
        learned = replace(self, code=ast.unparse(tree), captured=captured, columns=columns_in(tree))
        if captured or any(isinstance(node, ast.Attribute | ast.Subscript) for node in ast.walk(tree)):
            # One row twice over has no range or spread, which a larger sample may share with the whole.
            n = len(values.values)
            samples = np.arange(1, min(n - 1, 100), 2), np.array([0, 0]), np.array([n - 1, n - 1])
            learned.rowwise = not n or all(learned._agrees_on(rows, columns, values) for rows in samples)
        return learned, values

    def _run(
        self, evaluate: Callable[[ast.expr], Any], tree: ast.expr, columns: Mapping[str, Column]
    ) -> Column:
        inputs = [columns[name] for name in self.columns]
        try:
            with np.errstate(all="ignore"):  # the caller reports NaN and inf, with their row
                result = _as_column(evaluate(tree), self.label)
        except Exception as error:  # the user's own functions may raise anything
            text = [name for name in self.columns if columns[name].kind == "text"]
            note = f" Column {text[0]!r} holds text, such as {columns[text[0]].labels[0]!r}." if text else ""
            raise ValueError(
                f"Cannot compute {self.label}: {str(getattr(error, 'message', error)).rstrip('.')}.{note}"
            ) from error
        if len(result.values) != len(inputs[0].values):
            raise ValueError(
                f"{self.label} must give one value per row, but gave {len(result.values)} for "
                f"{len(inputs[0].values)} rows."
            )
        return result

    def _agrees_on(self, rows: np.ndarray, columns: Mapping[str, Column], values: Column) -> bool:
        expected = values.take(rows)
        if not len(expected.values):
            return True
        try:
            found = self.evaluate({name: columns[name].take(rows) for name in self.columns})
        except ValueError:
            return False
        if found.missing is not None or (found.kind == "number") != (expected.kind == "number"):
            return False
        if found.kind != "number":
            return bool(found.series().tolist() == expected.series().tolist())
        same_shape = found.values.shape == expected.values.shape
        return same_shape and np.allclose(found.values, expected.values, rtol=1e-6, atol=0, equal_nan=True)


def column_label(name: str) -> str:
    """Return a plain column's label: its name, unless the intercept has that."""
    return 'Q("Intercept")' if name == "Intercept" else name


def _as_column(value: Any, label: str) -> Column:
    if isinstance(value, Column):
        return value
    if isinstance(value, pd.Series | pd.DataFrame) and not value.index.is_monotonic_increasing:
        value = value.sort_index()  # the inputs were numbered in order
    if not isinstance(value, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        value = np.asarray(value)
        if value.ndim not in (1, 2) or value.shape[1:] == (0,):
            raise ValueError("it must give one value, or one row of numbers, per row of the data")
        if value.ndim == 2:
            value = value[:, 0] if value.shape[1] == 1 else value.astype(float)
    return read_column(value, label)


def check_rowwise(expression: Expression) -> None:
    if not expression.rowwise:
        raise ValueError(
            f"{expression.label} depends on which other rows are present, so partitions would disagree. "
            "Use center() or standardize(), or compute it beforehand as a column."
        )
