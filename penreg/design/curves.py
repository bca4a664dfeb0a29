"""The columns of ``s(x)``: a straight line, and ramps that rise over ever narrower parts of x's range."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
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

MAX_INTERVALS = 32
MIN_ROWS_IN_INTERVAL = 5


@dataclass(slots=True)
class Curve(Variable):
    """Functions of one number that are linear between `knots`, and constant beyond them.

    `matrix` has their values at the knots, and `shares` the knots' parts of the training weight. Every column
    of ``s(x)`` rises, so coefficients of one sign, that of `monotone`, give a monotone curve.
    """

    knots: np.ndarray
    shares: np.ndarray
    matrix: np.ndarray
    suffixes: tuple[str, ...]
    monotone: int = 0
    shaped = True

    @classmethod
    def learn(cls, expression: Expression, x: np.ndarray, weights: np.ndarray | None) -> Curve:
        """Return the straight line, with knots at quantiles."""
        if weights is not None:
            x, weights = x[weights > 0], weights[weights > 0]
        knots = _quantiles(x.astype(float), weights)
        line = cls(expression, knots, np.empty(0), knots[:, None], ("[linear]",))
        below, fraction = line._locate(x)
        weights = np.ones(len(x)) if weights is None else weights
        shares = np.bincount(below, weights * (1 - fraction), len(knots))
        shares[1:] += np.bincount(below, weights * fraction, len(knots))[:-1]
        return replace(line, shares=shares / shares.sum())

    def spans(self, depth: int) -> Iterator[tuple[int, int, int]]:
        """Yield the first and last knot of the whole range, of its halves, and so on, each with its depth."""
        spans = [(0, len(self.knots) - 1)] if len(self.knots) > 2 else []
        for level in range(depth + 1):
            yield from ((first, last, level) for first, last in spans)
            cuts = [(first, (first + last) // 2, last) for first, last in spans if last - first > 1]
            spans = [half for first, middle, last in cuts for half in ((first, middle), (middle, last))]

    def with_ramps(self, depth: int) -> Curve:
        """Return the line and a ramp for each of `spans`. A ramp rises from 0 to 1 in step with x's rank."""
        ranks, spans = np.cumsum(self.shares) - self.shares / 2, list(self.spans(depth))
        ramps = [np.interp(ranks, ranks[[first, last]], [0, 1]) for first, last, _ in spans]
        texts = _distinct_texts(self.knots)
        suffixes = ("[linear]", *(f"[{texts[first]} to {texts[last]}]" for first, last, _ in spans))
        return replace(self, matrix=np.column_stack([self.knots, *ramps]), suffixes=suffixes)

    def size(self, reduced: bool) -> int:
        return len(self.suffixes)

    def labels(self, reduced: bool) -> list[str]:
        return [self.expression.label + suffix for suffix in self.suffixes]

    def average(self, reduced: bool) -> np.ndarray:
        """Return the weighted mean of its columns over the training rows."""
        return self.shares @ self.matrix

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
            | {"knots": self.knots.tolist(), "shares": self.shares.tolist()}
            | Contrast(self.matrix, self.suffixes).record()
        )

    @classmethod
    def from_record(cls, record: dict[str, Any], context: Context) -> Curve:
        count = len(expect(record["knots"], list, "knots"))
        knots, shares = (expect_numbers(record.get(key), count, key) for key in ("knots", "shares"))
        if not count or (np.diff(knots) <= 0).any():
            raise MalformedRecord("the knots of a curve do not rise")
        columns = Contrast.from_record(record, count)
        expression = read_expression(record, context)
        monotone = expect(record.get("monotone"), int, "monotone")
        return cls(expression, knots, shares, columns.matrix, columns.suffixes, monotone)


def _quantiles(x: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """No one value counts for more than two intervals, so a column of mostly zeros keeps its other knots."""
    distinct, codes = np.unique(x, return_inverse=True)
    if len(distinct) <= min(MAX_INTERVALS, max(len(x) // MIN_ROWS_IN_INTERVAL, 2)) + 1:
        return distinct
    mass = np.bincount(codes, None if weights is None else weights / weights.mean())
    cumulative = np.cumsum(np.minimum(mass, max(2 * len(x) / MAX_INTERVALS, 1)))
    count = int(np.clip(cumulative[-1] / MIN_ROWS_IN_INTERVAL + 1e-9, 2, MAX_INTERVALS))
    inner = np.searchsorted(cumulative, cumulative[-1] * (np.arange(1, count) / count - 1e-12))
    return distinct[np.unique([0, *inner, len(distinct) - 1])]


def _distinct_texts(numbers: np.ndarray) -> list[str]:
    for digits in range(4, 18):
        texts = [f"{float(f'{number:.{digits}g}'):.{max(digits, 9)}g}" for number in numbers]
        if len(set(texts)) == len(texts):
            break
    return texts
