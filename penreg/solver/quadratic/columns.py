"""A Hessian held as the columns that make it, where they are sparse or too many to multiply out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from penreg.compiled.functions import as_int
from penreg.compiled.structs import Floats, Indices, Ints, Struct, struct
from penreg.compiled.vectors import clear


@struct
class Columns(Struct):
    """Z' diag(weights[k]) Z for each output k, where column j of Z is sparse column j less centre[j]."""

    n_rows: int
    width: int
    outputs: int
    data: Floats
    rows: Indices
    starts: Ints
    centre: Floats
    weights: Floats  # outputs by rows
    sums: Floats  # by coefficient: its sparse column's weighted sum
    mass: Floats  # each output's total weight
    # Moves not yet flushed change the predictor by pending / weights + level.
    pending: Floats
    level: Floats
    pending_sum: Floats

    move: Callable[[Self, int, float], None]  # change one coefficient
    change: Callable[[Self, int], float]  # in one entry of the gradient, from the moves so far
    flush: Callable[[Self, Floats], None]  # add those changes to a whole gradient

    @classmethod
    def of(cls, stored: Any, centre: np.ndarray, weights: np.ndarray) -> Columns:
        """`stored` is a CSR array with a row for each column of Z."""
        outputs, n_rows = weights.shape
        columns = cls(n_rows, len(centre) * outputs, outputs)
        columns.point(data=stored.data, rows=stored.indices.astype(np.uint32), centre=centre)
        columns.point(starts=stored.indptr.astype(np.int64), weights=weights, mass=weights.sum(axis=1))
        columns.point(sums=np.ascontiguousarray(stored @ weights.T))
        columns.allocate((weights.size, "pending"), (outputs, "level pending_sum"))
        columns.use(move=_move, change=_change, flush=_flush)
        return columns

    def whole(self) -> np.ndarray:
        data, rows, starts, centre, sums = map(self.array, ("data", "rows", "starts", "centre", "sums"))
        stored = sp.csr_array((data, rows.astype(np.int64), starts), (len(centre), self.n_rows))
        matrix = np.zeros((self.width, self.width))
        for k, weights in enumerate(self.array("weights")):
            shift = np.outer(sums[:, k] - weights.sum() * centre / 2, centre)
            own = (stored @ (stored * weights).T).toarray() - shift - shift.T
            matrix[k :: self.outputs, k :: self.outputs] = own
        return matrix


def _move(columns: Columns, j: int, change: float) -> None:
    column, k = (j, 0) if columns.outputs == 1 else divmod(j, columns.outputs)
    pending, weights = columns.pending + k * columns.n_rows, columns.weights + k * columns.n_rows
    data, rows = columns.data, columns.rows
    for entry in range(columns.starts[column], columns.starts[column + 1]):
        row = as_int(rows[entry])
        pending[row] += change * data[entry] * weights[row]
    columns.pending_sum[k] += change * columns.sums[j]
    columns.level[k] -= change * columns.centre[column]


def _change(columns: Columns, j: int) -> float:
    column, k = (j, 0) if columns.outputs == 1 else divmod(j, columns.outputs)
    pending, total = columns.pending + k * columns.n_rows, columns.level[k] * columns.sums[j]
    for entry in range(columns.starts[column], columns.starts[column + 1]):
        total += columns.data[entry] * pending[as_int(columns.rows[entry])]
    return total - columns.centre[column] * (columns.pending_sum[k] + columns.level[k] * columns.mass[k])


def _flush(columns: Columns, gradient: Floats) -> None:
    for j in range(columns.width):
        gradient[j] += columns.change(columns, j)
    clear(columns.pending, columns.outputs * columns.n_rows)
    clear(columns.level, columns.outputs)
    clear(columns.pending_sum, columns.outputs)
