"""The quadratic's matrix, held whole or as the columns that make it.

`move` changes one coefficient, `current` reads one entry of the gradient after such moves, and
`flush` brings the whole gradient up to date.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from penreg.compiled import by_type, inner, summing, variant
from penreg.solver.kernels import blas

IN_CACHE = 200  # coefficients whose Hessian is so small that reading it is not the cost


class Gram(NamedTuple):
    diagonal: np.ndarray
    matrix: np.ndarray

    def times(self, factor: float) -> Gram:
        return Gram(self.diagonal * factor, self.matrix * factor)

    def whole(self) -> np.ndarray:
        return self.matrix


class Columns(NamedTuple):
    """Z' diag(weights[k]) Z for each response k, where column j of Z is sparse column j less centre[j]."""

    diagonal: np.ndarray
    data: np.ndarray
    rows: np.ndarray
    starts: np.ndarray
    centre: np.ndarray
    weights: np.ndarray  # responses by rows
    sums: np.ndarray  # responses by columns: each sparse column's weighted sum
    mass: np.ndarray  # each response's total weight
    # Moves not yet flushed change the predictor by pending / weights + level.
    pending: np.ndarray
    level: np.ndarray
    pending_sum: np.ndarray

    @classmethod
    def of(cls, diagonal: np.ndarray, stored: Any, centre: np.ndarray, weights: np.ndarray) -> Columns:
        """`stored` is a CSR array with a row for each column of Z."""
        arrays = stored.data, stored.indices.astype(np.uint32), stored.indptr.astype(np.int64)
        sums = np.ascontiguousarray((stored @ weights.T).T)
        state = np.zeros_like(weights), np.zeros(len(weights)), np.zeros(len(weights))
        return cls(diagonal, *arrays, centre, weights, sums, weights.sum(axis=1), *state)

    def whole(self) -> np.ndarray:
        outputs, shape = len(self.mass), (len(self.centre), self.weights.shape[1])
        stored = sp.csr_array((self.data, self.rows.astype(np.int64), self.starts), shape)
        matrix = np.zeros((len(self.diagonal),) * 2)
        for k, (weights, sums, mass) in enumerate(zip(self.weights, self.sums, self.mass, strict=True)):
            shift = np.outer(sums - mass * self.centre / 2, self.centre)
            matrix[k::outputs, k::outputs] = (stored @ (stored * weights).T).toarray() - shift - shift.T
        return matrix

    def times(self, factor: float) -> Columns:
        return self._replace(
            **{name: getattr(self, name) * factor for name in ("diagonal", "weights", "sums", "mass")}
        )


@summing
def dot(first: np.ndarray, second: np.ndarray, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += first[i] * second[i]
    return total


@inner
def add_multiple(target: np.ndarray, source: np.ndarray, factor: float, count: int) -> None:
    for i in range(count):
        target[i] += factor * source[i]


@inner
def clear(target: np.ndarray) -> None:
    for i in range(len(target)):
        target[i] = 0.0


@by_type
def current(hessian: Any, gradient: np.ndarray, j: int) -> float:
    return gradient[j]


@by_type
def move(hessian: Any, gradient: np.ndarray, j: int, change: float) -> None:
    add_multiple(gradient, hessian.matrix[j], change, len(gradient))


@by_type
def flush(hessian: Any, gradient: np.ndarray) -> None:
    pass


@by_type
def add_product(hessian: Any, vector: np.ndarray, out: np.ndarray, integers: np.ndarray) -> None:
    needed = 0
    for entry in vector:
        needed += entry != 0
    if 2 * needed > len(vector):  # reading the matrix is the cost, and a triangle is less than those rows
        blas.add_symmetric_product(hessian.matrix, vector, out, integers)
    else:
        move_all(hessian, out, vector)


@inner
def move_all(hessian: Any, gradient: np.ndarray, changes: np.ndarray) -> None:
    for j in range(len(changes)):
        if changes[j] != 0:
            move(hessian, gradient, j, changes[j])
    flush(hessian, gradient)


@by_type
def sweep_cost(hessian: Any) -> float:
    """About the multiplications in one pass over all the coefficients."""
    return float(hessian.matrix.size)


@by_type
def block_bound(hessian: Any, first: int, last: int) -> float:
    """At least the largest eigenvalue of a diagonal block."""
    bound = 0.0
    for i in range(first, last):
        row = 0.0
        for j in range(first, last):
            row += abs(hessian.matrix[i, j])
        bound = max(bound, row, hessian.diagonal[i])
    return bound


@variant(current, Columns)
def _current_from_columns(hessian: Columns, gradient: np.ndarray, j: int) -> float:
    column, k = (j, 0) if len(hessian.mass) == 1 else divmod(j, len(hessian.mass))
    pending, total = hessian.pending[k], 0.0
    for entry in range(hessian.starts[column], hessian.starts[column + 1]):
        total += hessian.data[np.uint64(entry)] * pending[hessian.rows[np.uint64(entry)]]
    total += hessian.level[k] * hessian.sums[k, column]
    return (
        gradient[j]
        + total
        - hessian.centre[column] * (hessian.pending_sum[k] + hessian.level[k] * hessian.mass[k])
    )


@variant(move, Columns)
def _move_in_columns(hessian: Columns, gradient: np.ndarray, j: int, change: float) -> None:
    column, k = (j, 0) if len(hessian.mass) == 1 else divmod(j, len(hessian.mass))
    pending, weights = hessian.pending[k], hessian.weights[k]
    for entry in range(hessian.starts[column], hessian.starts[column + 1]):
        row = hessian.rows[np.uint64(entry)]
        pending[row] += change * hessian.data[np.uint64(entry)] * weights[row]
    hessian.pending_sum[k] += change * hessian.sums[k, column]
    hessian.level[k] -= change * hessian.centre[column]


@variant(flush, Columns)
def _flush_columns(hessian: Columns, gradient: np.ndarray) -> None:
    for j in range(len(gradient)):
        gradient[j] = current(hessian, gradient, j)
    for k in range(len(hessian.mass)):
        clear(hessian.pending[k])
        hessian.level[k] = hessian.pending_sum[k] = 0.0


@variant(add_product, Columns)
def _add_columns(hessian: Columns, vector: np.ndarray, out: np.ndarray, integers: np.ndarray) -> None:
    move_all(hessian, out, vector)


@variant(sweep_cost, Columns)
def _columns_cost(hessian: Columns) -> float:
    return 8.0 * len(hessian.data) * len(hessian.mass) + hessian.pending.size


@variant(block_bound, Columns)
def _trace(hessian: Columns, first: int, last: int) -> float:
    trace = 0.0
    for j in range(first, last):
        trace += hessian.diagonal[j]
    return trace
