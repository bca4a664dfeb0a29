"""A number's columns under ``s()`` or in a pair: functions that are straight between knots."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from penreg.design.frame import ModelFrame
from penreg.design.records import (
    Context,
    MalformedRecord,
    expect,
    expect_numbers,
    expression_record,
    read_expression,
)
from penreg.design.variables import Contrast, Numeric, Variable
from penreg.formula.expression import Expression
from penreg.tables.columns import Column


@dataclass(slots=True)
class Curve(Variable):
    """Functions of one number that are linear between `knots`, and constant beyond them.

    `matrix` has their values at the knots. Under `monotone` every column rises, so coefficients of that sign
    give a monotone curve.
    """

    knots: np.ndarray
    matrix: np.ndarray
    suffixes: tuple[str, ...]
    monotone: int = 0
    shaped = True

    @classmethod
    def line(cls, expression: Expression, x: np.ndarray) -> Curve:
        knots = np.unique([x.min(), x.max()]).astype(float)
        return cls(expression, knots, knots[:, None], ("[linear]",))

    def size(self, reduced: bool) -> int:
        return len(self.suffixes)

    def labels(self, reduced: bool) -> list[str]:
        return [self.expression.label + suffix for suffix in self.suffixes]

    def basis(self, x: np.ndarray) -> np.ndarray:
        """Return a row of its columns for each number."""
        below, fraction = self._locate(x)
        columns = np.diff(self.matrix, axis=0, append=self.matrix[-1:]).T.take(below, axis=1)
        columns *= fraction
        columns += self.matrix.T.take(below, axis=1)
        return columns.T

    def _locate(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the knot at or below each number, and how far that lies towards the next."""
        x = np.clip(np.asarray(x, dtype=float), self.knots[0], self.knots[-1])
        below = np.searchsorted(self.knots, x, side="right") - 1
        return below, (x - self.knots[below]) / np.diff(self.knots, append=np.inf)[below]

    def numbers(self, frame: ModelFrame) -> np.ndarray:
        return Numeric(self.expression).values(frame)

    def values(self, frame: ModelFrame, unseen: str | None = None) -> np.ndarray:
        return self.basis(self.numbers(frame))

    def of_row(self, columns: Mapping[str, Column]) -> Any:
        x = Numeric(self.expression).of_row(columns)
        return self.basis(np.array([x]))[0] if x is not None and np.isfinite(x) else None

    def record(self) -> Any:
        return (
            expression_record(self.expression)
            | {"label": self.expression.label, "monotone": self.monotone}
            | {"knots": self.knots.tolist()}
            | Contrast(self.matrix, self.suffixes).record()
        )

    @classmethod
    def from_record(cls, record: dict[str, Any], context: Context) -> Curve:
        count = len(expect(record["knots"], list, "knots"))
        knots = expect_numbers(record["knots"], count, "knots")
        if not count or (np.diff(knots) <= 0).any():
            raise MalformedRecord("the knots of a curve do not rise")
        columns = Contrast.from_record(record, count)
        expression = read_expression(record, context)
        monotone = expect(record.get("monotone"), int, "monotone")
        return cls(expression, knots, columns.matrix, columns.suffixes, monotone)
