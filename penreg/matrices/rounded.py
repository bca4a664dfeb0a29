"""Products with X in 8-bit integers, with a bound on their error.

Most columns of a wide problem are far from entering the fit. These products prove that several times faster
than float64 ones do, which are then needed only for the few columns that remain in doubt.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from penreg import parallel
from penreg.compiled import kernel
from penreg.compiled.vectors import MOST_INTEGER_ROWS, integer_products

LARGEST_INTEGER = 2047  # in a rounded vector, so that MOST_INTEGER_ROWS products add up within 32 bits
LEAST_ENTRIES = 1_000_000
TILE_BYTES = 1 << 21
SLACK = 0.1  # of a limit, that leaving out directions may use up. With more, too many columns stay in doubt


class Limits(NamedTuple):
    """Column j's product with vector k need be exact only if it may exceed by_column[j] * by_vector[k]."""

    by_column: np.ndarray
    by_vector: np.ndarray


@dataclass(frozen=True)
class Rounded:
    """Column j of X is shift[j] + step[j] * integers, but for a vector whose norm is at most error[j]."""

    n_rows: int
    integers: Callable[[slice], np.ndarray]  # for a run of columns: int8, with a contiguous row for each
    shift: np.ndarray
    step: np.ndarray
    error: np.ndarray
    mean: np.ndarray  # of each column's integers
    norm: np.ndarray  # of the same, about their mean
    order: np.ndarray | None = (
        None  # the row that each of a column's integers is for, unless they are in order
    )

    @staticmethod
    def suits(values: np.ndarray) -> bool:
        """Whether X is wide and large enough to repay it, and the rounded copy would be small beside it."""
        n, p = values.shape
        small = values.itemsize >= 4 or values.dtype in (np.int8, np.bool_)
        return small and p >= 2 * n and n * p >= LEAST_ENTRIES

    @classmethod
    def of(cls, values: np.ndarray) -> Rounded:
        """An array of floats is rounded once, to an eighth of its size. One of int8 is read in place."""
        (n, p), exact = values.shape, values.itemsize == 1
        kept, (shift, mean, norm), step = (
            np.empty((0 if exact else p, n), np.int8),
            np.zeros((3, p)),
            np.ones(p),
        )

        def integers(some: slice) -> np.ndarray:
            return np.ascontiguousarray(values[:, some].T).view(np.int8) if exact else kept[some]

        def fill(share: slice) -> None:
            for some in parallel.spans(share.stop, max(TILE_BYTES // (32 * n), 16), share.start):
                if not exact:
                    columns = np.ascontiguousarray(values[:, some].T, float)
                    low, high = columns.min(axis=1) / 2, columns.max(axis=1) / 2
                    shift[some], step[some] = low + high, (high - low) / 127
                    _round(read_only(columns), shift[some], step[some], kept[some])
                _moments(read_only(integers(some)), mean[some], norm[some])

        parallel.run(fill, parallel.shares(p, n * p))
        error = (0.0 if exact else step / 2) + 1e-15 * np.abs(shift)  # the subtraction is rounded too
        return cls(n, integers, shift, step, error * np.sqrt(n), mean, norm)

    def cross(
        self, vectors: np.ndarray, centre: np.ndarray, scale: np.ndarray, limits: Limits, out: np.ndarray
    ) -> np.ndarray:
        """Set `out` to about ((X - centre) * scale).T @ vectors, and return the columns that are in doubt.

        For any other column, the true products are within the limits.
        """
        count, unit = len(limits.by_vector), self.step * scale
        given = vectors[:, :count].T / limits.by_vector[:, None]
        if not np.isfinite(gram := given @ given.T).all():
            return np.arange(len(scale))
        typical = slice(None, None, len(scale) // 500 + 1)
        allowed = limits.by_column[typical] / np.maximum(unit[typical] * self.norm[typical], 1e-100)
        whole, weights = _few_directions(given, gram, SLACK * np.sort(allowed)[len(allowed) // 2])
        approximation = weights.T @ whole
        lost, size = (np.linalg.norm(each, axis=1).max() for each in (given - approximation, given))
        # By Cauchy and Schwarz, for what the vectors lost and for the rounding of the columns.
        room = limits.by_column - (unit * self.norm * lost + self.error * scale * size) * (1 + 1e-9)

        whole = whole if self.order is None else whole.take(self.order, axis=1)
        products = np.empty((len(scale), len(whole) + 2))
        products[:, -2], products[:, -1] = (
            -unit * self.mean,
            (self.shift + self.step * self.mean - centre) * scale,
        )
        factors = np.zeros((len(whole) + 2, out.shape[1]))
        factors[:, :count] = (
            np.vstack([weights, approximation.sum(axis=1), given.sum(axis=1)]) * limits.by_vector
        )
        doubtful, per_limit = np.empty(len(scale), dtype=bool), 1 / limits.by_vector

        def fill(share: slice) -> None:
            for some in parallel.spans(share.stop, max(TILE_BYTES // self.n_rows, 16), share.start):
                _cross(
                    read_only(self.integers(some)), whole, unit[some], products[some], np.empty(8, np.int64)
                )
                np.matmul(products[some], factors, out=out[some])
                _exceeds(out[some], per_limit, room[some], doubtful[some])

        parallel.run(fill, parallel.shares(len(scale), self.n_rows * len(scale) / 16))
        return np.flatnonzero(doubtful)


def _few_directions(vectors: np.ndarray, gram: np.ndarray, allowed: float) -> tuple[np.ndarray, np.ndarray]:
    """Rows of int16, in fours, and weights that combine them to within about `allowed` of each vector.

    The residuals at neighbouring lambdas are so alike that four principal directions often hold them.
    """
    values, axes = (each[..., ::-1] for each in np.linalg.eigh(gram))
    left_out = np.cumsum((axes**2 * values)[:, ::-1], axis=1)[:, ::-1].max(axis=0)
    rank = next((k for k in range(4, len(values), 4) if left_out[k] <= allowed**2), len(values))
    directions = axes[:, :rank].T @ vectors
    steps = np.maximum(np.abs(directions).max(axis=1), 1e-290) / LARGEST_INTEGER
    whole = np.zeros((-(-rank // 4) * 4, vectors.shape[1]), np.int16)
    weights = np.zeros((len(whole), len(vectors)))
    whole[:rank], weights[:rank] = np.rint(directions / steps[:, None]), axes[:, :rank].T * steps[:, None]
    return whole, weights


def once(make: Callable[[], Rounded]) -> Callable[[], Rounded]:
    """Keeps what `make` gives. Of the folds' threads, only the first to ask calls it."""
    kept, lock = cache(make), threading.Lock()

    def get() -> Rounded:
        with lock:
            return kept()

    return get


def read_only(values: np.ndarray) -> np.ndarray:
    """A view that kernels cannot write to, which also spares them a second compiled variant."""
    view = values.view()
    view.flags.writeable = False
    return view


@kernel
def _round(columns: np.ndarray, shift: np.ndarray, step: np.ndarray, out: np.ndarray) -> None:
    for j in range(len(columns)):
        middle, per_step = shift[j], 1 / step[j] if step[j] > 1e-300 else 0.0
        for i in range(columns.shape[1]):
            out[j, i] = np.int32(np.rint((columns[j, i] - middle) * per_step))


@kernel
def _moments(columns: np.ndarray, mean: np.ndarray, norm: np.ndarray) -> None:
    n = columns.shape[1]
    for j in range(len(columns)):
        total = squares = 0
        for top in range(0, n, 1 << 16):  # so many add up within 32 bits, which is faster
            part, some, some_squares = columns[j, top : top + (1 << 16)], np.int32(0), np.int32(0)
            for i in range(len(part)):
                value = np.int32(part[i])
                some, some_squares = np.int32(some + value), np.int32(some_squares + value * value)
            total, squares = total + int(some), squares + int(some_squares)
        mean[j], norm[j] = total / n, max(squares - total * (total / n), 0.0) ** 0.5


@kernel
def _cross(
    columns: np.ndarray, vectors: np.ndarray, unit: np.ndarray, out: np.ndarray, sums: np.ndarray
) -> None:
    width, n = columns.shape
    even = n - n % 16
    for j in range(0, width, 2):
        other = min(j + 1, width - 1)
        for k in range(0, len(vectors), 4):
            for lane in range(4):
                first = second = 0
                for i in range(even, n):
                    value = np.int64(vectors[k + lane, i])
                    first, second = first + columns[j, i] * value, second + columns[other, i] * value
                sums[lane], sums[4 + lane] = first, second
            for top in range(0, even, MOST_INTEGER_ROWS):
                integer_products(columns, j, other, vectors, k, top, min(top + MOST_INTEGER_ROWS, even), sums)
            for lane in range(4):
                out[j, k + lane], out[other, k + lane] = sums[lane] * unit[j], sums[4 + lane] * unit[other]


@kernel
def _exceeds(products: np.ndarray, per_limit: np.ndarray, room: np.ndarray, out: np.ndarray) -> None:
    for j in range(len(products)):
        within = True
        for k in range(len(per_limit)):
            within &= abs(products[j, k]) * per_limit[k] <= room[j]
        out[j] = not within
