"""The Hessian of a wide working set of blocks, held as its columns in float32.

A sweep then reads n numbers for each coefficient, and no inner products are formed. Only changes in the
gradient are computed so. Each lambda is still checked on a gradient in float64.
"""

from __future__ import annotations

from typing import cast

import numba
import numpy as np

from penreg import parallel
from penreg.compiled import OPTIONS, as_int, inner
from penreg.compiled.structs import Floats, Ints, Singles, aligned, routine
from penreg.compiled.vectors import LANES, as_floats
from penreg.dataset import Dataset
from penreg.solver.objective import RowLoss, Subspace, WorkingSet
from penreg.solver.passes import PANEL, RowBlock, block_hessian
from penreg.solver.quadratic import MOST_GRAM, Columns

LEAST_WIDTH = 128  # coefficients: the Hessian of fewer is as quick to sweep as any columns
MOST_ENTRIES = 1 << 25  # of the columns, unless the Hessian is too large to hold: 128 MB
VISITS = 300  # to a coefficient, in the life of a typical Hessian
PADDING = 32  # rows come in multiples of this, so that vectorized loops have no remainder
TINY = 1e-20  # is added to weights, since arithmetic on subnormal numbers is slow


def fits_float32(working: WorkingSet) -> bool:
    spread = working.penalties.spread
    return bool(1e-4 < spread.min() <= spread.max() < 1e4)


def suits(working: WorkingSet) -> bool:
    """Whether sweeping the columns costs less than forming the Hessian and sweeping that."""
    objective, loss, width = working.objective, working.loss, len(working.entries)
    if objective.singles or not isinstance(loss, RowLoss) or not isinstance(loss.rows, Dataset):
        return False
    if loss.rows.stays_sparse(working.subspace.selection) or not fits_float32(working):
        return False
    if width > MOST_GRAM:
        return True
    n = loss.n_rows
    # Measured costs for each coefficient, in multiplications. A large Hessian is read from memory.
    forming = n * width / 2 / (objective.outputs**2 if loss.family.quadratic else 1)
    visit = n * (6 if objective.outputs > 1 and not loss.family.quadratic else 1.5)
    cheaper = VISITS * visit < forming + VISITS * 4 * width
    small = n * len(working.coordinates) <= MOST_ENTRIES
    return cheaper and small and width > LEAST_WIDTH and not objective.rescales  # whose Jacobian needs it


def _singles(count: int, length: int) -> np.ndarray:
    return aligned(count * length // 2).view(np.float32).reshape(count, length)


def _columns(stored: np.ndarray, width: int, outputs: int) -> Columns:
    columns = Columns(width=width, outputs=outputs, length=stored.shape[1])
    columns.set(stored=stored, images=stored, counting=np.arange(width))
    columns.allocate((outputs * columns.length // 2, "moved mean"), (width, "factors changes"))
    columns.use(move_block=_move_block, flush=_flush)
    return columns


def rounded_matrix(width: int) -> Columns:
    """Room for a Hessian that is held whole, in float32. Its rows are the images of unit vectors."""
    columns = _columns(_singles(width, -(-width // PADDING) * PADDING), width, 1)
    columns.use(round=_round, block_changes=_read_changes)
    return columns


class DenseColumns:
    """It keeps the columns that one working set shares with the next."""

    def __init__(self, loss: RowLoss) -> None:
        self.loss, self.dataset = loss, cast(Dataset, loss.rows)
        self.length = -(-loss.n_rows // PADDING) * PADDING
        self.coordinates, self.stored = np.zeros(0, dtype=np.int64), _singles(0, self.length)
        weights = np.ones(loss.n_rows) if self.dataset.weights is None else self.dataset.weights
        self.weights = weights / weights.mean()

    def hessian(self, subspace: Subspace, coefs: np.ndarray) -> tuple[Columns, np.ndarray, float]:
        """The Hessian at `coefs`, its diagonal, and the mean Fisher weight."""
        self._hold(subspace.coordinates)
        loss, stored, outputs, n = self.loss, self.stored, self.dataset.outputs, self.loss.n_rows
        columns = _columns(stored, len(coefs), outputs)
        columns.factor = 1 / n
        columns.use(move=_move, products=_products, block_changes=_block_changes)
        if outputs > 1 and not loss.family.quadratic:
            shares, weights = _singles(2 * outputs, self.length).reshape(2, outputs, -1)
            eta = coefs.reshape(-1, outputs).T.astype(np.float32) @ stored[:, :n]
            means = loss.family.mean(eta.astype(float)) + TINY
            shares[:, :n], weights[:, :n] = means, means * self.weights + TINY
            columns.set(shares=shares, class_weights=weights, coupled=True)
            fisher = self.weights * means * np.abs(1 - means) / n
            return columns, (np.square(stored[:, :n]) @ fisher.T).ravel(), float(fisher.sum())
        mass = float(outputs)
        if not loss.family.quadratic:
            columns.images, columns.factor, mass = self._images(subspace, coefs)
        diagonal = columns.factor * np.einsum("ji,ji->j", stored, columns.images).astype(float)
        return columns, diagonal.repeat(outputs), mass

    def _hold(self, coordinates: np.ndarray) -> None:
        if np.array_equal(coordinates, self.coordinates):
            return
        loss, stored = self.loss, _singles(len(coordinates), self.length)
        _, here, there = np.intersect1d(coordinates, self.coordinates, True, return_indices=True)
        for some in parallel.spans(len(here), 32):
            stored[here[some]] = self.stored[there[some]]
        new = np.delete(np.arange(len(coordinates)), here)
        root = np.sqrt(self.weights) if loss.family.quadratic else 1.0

        def fill(some: slice) -> None:
            selection = loss.basis.select(coordinates[new[some]], loss.origin)
            tile = self.dataset.matrix.tile(slice(None), selection.columns, selection.centre, selection.scale)
            tile = tile if selection.mixing is None else selection.mixing @ tile
            stored[new[some], : loss.n_rows] = np.multiply(tile, root, out=tile)

        parallel.run(fill, parallel.spans(len(new), max((1 << 17) // loss.n_rows, 32)) if len(new) else [])
        self.coordinates, self.stored = coordinates, stored

    def _images(self, subspace: Subspace, coefs: np.ndarray) -> tuple[np.ndarray, float, float]:
        """The Hessian in eta times each column; the factor that they leave out; and the mean weight."""
        sums, images = self.loss.sums(subspace), _singles(len(coefs), self.length)
        mass = sums.evaluate(coefs[None], False)[3][0]
        typical = max(mass, 1e-100) / self.loss.n_rows

        def fill(block: RowBlock, rows: slice) -> None:
            block.coefs, block.first, block.observed = np.array(coefs), len(coefs), True
            block.images, block.stride = images.reshape(-1)[rows.start :], self.length
            block.matrix, block.mass, block.factor = np.zeros(1), np.zeros(1), 1 / typical
            block.use(add_hessian=_weigh_columns)
            routine(block_hessian)(block)
            del block.images

        sums.total(fill)
        return images, typical / self.loss.weight, mass / self.loss.weight


def _weigh_columns(block: RowBlock) -> None:
    """In place of `add_hessian`, for one output."""
    rows, width, directions = block.rows, block.n_columns, as_floats(block.rows.directions)
    for first in range(0, width, LANES):
        for top in range(0, rows.count, PANEL):
            for lane in range(LANES):
                column = block.values + ((rows.top + top) * width + min(first + lane, width - 1) * PANEL)
                for i in range(min(PANEL, rows.count - top)):
                    directions[(top + i) * LANES + lane] = column[i]
        if block.coupled:
            rows.couple(rows.family, rows)
        else:
            for i in range(rows.count):
                rows.directions[i] *= as_floats(rows.fisher + i)[0]
        for lane in range(min(LANES, width - first)):
            image, factor = block.images + ((first + lane) * block.stride + rows.top), block.factor
            for i in range(rows.count):
                image[i] = factor * directions[i * LANES + lane] + TINY


# The products. Four rows at a time share each load and store of the vector.


summing = numba.njit(no_cpython_wrapper=True, **OPTIONS | {"fastmath": {"contract", "reassoc"}})


@summing
def _dots(rows: Singles, length: int, places: Ints, count: int, vector: Singles, out: Floats) -> None:
    for k in range(0, count - 3, 4):
        x0, x1 = rows + places[k] * length, rows + places[k + 1] * length
        x2, x3 = rows + places[k + 2] * length, rows + places[k + 3] * length
        a = b = c = d = np.float32(0)
        for i in range(length):
            a, b = a + x0[i] * vector[i], b + x1[i] * vector[i]
            c, d = c + x2[i] * vector[i], d + x3[i] * vector[i]
        out[k], out[k + 1], out[k + 2], out[k + 3] = a, b, c, d
    for k in range(count - count % 4, count):
        x0, a = rows + places[k] * length, np.float32(0)
        for i in range(length):
            a += x0[i] * vector[i]
        out[k] = a


@summing
def _add_rows(rows: Singles, length: int, places: Ints, count: int, factors: Singles, out: Singles) -> None:
    for k in range(0, count - 3, 4):
        x0, x1 = rows + places[k] * length, rows + places[k + 1] * length
        x2, x3 = rows + places[k + 2] * length, rows + places[k + 3] * length
        a, b, c, d = factors[k], factors[k + 1], factors[k + 2], factors[k + 3]
        for i in range(length):
            out[i] += a * x0[i] + b * x1[i] + c * x2[i] + d * x3[i]
    for k in range(count - count % 4, count):
        x0, a = rows + places[k] * length, factors[k]
        for i in range(length):
            out[i] += a * x0[i]


def _move_block(columns: Columns, entries: Ints, count: int, changes: Floats) -> None:
    """With several outputs, the entries are those of one column."""
    outputs, length, factors, mean = columns.outputs, columns.length, columns.factors, columns.mean
    if not columns.unit:  # the first move sets the unit, which keeps the rest within float32's range
        for i in range(count):
            columns.unit = max(columns.unit, abs(changes[i]))
    for k in range(outputs):
        factors[k] = 0.0
    for i in range(count):
        factors[i if outputs == 1 else entries[i] % outputs] = changes[i] / columns.unit
    if outputs == 1:
        _add_rows(columns.images, length, entries, count, factors, columns.moved)
        return
    x = columns.stored + entries[0] // outputs * length
    if columns.coupled:  # a row's Hessian is its weight times diag(p) - p p'
        for i in range(length):
            mean[i] = 0.0
        _add_rows(columns.shares, length, columns.counting, outputs, factors, mean)
    for k in range(outputs):
        moved = columns.moved + k * length
        if columns.coupled:
            weights, factor = columns.class_weights + k * length, factors[k]
            for i in range(length):
                moved[i] += x[i] * weights[i] * (factor - mean[i])
        else:
            _add_rows(x, length, columns.counting, as_int(1), factors + k, moved)


def _block_changes(columns: Columns, entries: Ints, count: int, out: Floats) -> None:
    """With several outputs, the entries are all those of one column."""
    length, outputs = columns.length, columns.outputs
    if outputs == 1:
        _dots(columns.stored, length, entries, count, columns.moved, out)
    else:
        _dots(
            columns.moved,
            length,
            columns.counting,
            count,
            columns.stored + entries[0] // outputs * length,
            out,
        )
    for i in range(count):
        out[i] *= columns.unit * columns.factor


def _round(columns: Columns, matrix: Floats, stride: int) -> None:
    columns.factor = 1e-100
    for j in range(columns.width):
        columns.factor = max(columns.factor, matrix[j * (stride + 1)])
    for j in range(columns.width):
        row, source, scale = columns.images + j * columns.length, matrix + j * stride, 1 / columns.factor
        for i in range(columns.width):
            row[i] = scale * source[i] + TINY


def _read_changes(columns: Columns, entries: Ints, count: int, out: Floats) -> None:
    for i in range(count):
        out[i] = columns.unit * columns.factor * columns.moved[entries[i]]


def _move(columns: Columns, j: int, change: float) -> None:
    columns.changes[0] = change
    columns.move_block(columns, columns.counting + j, 1, columns.changes)


@inner
def _forget_moves(columns: Columns) -> None:
    moved, columns.unit = columns.moved, 0.0
    for i in range(columns.outputs * columns.length):
        moved[i] = 0.0


def _flush(columns: Columns, gradient: Floats) -> None:
    width = columns.width if columns.unit else 0
    step = columns.width if columns.outputs == 1 else columns.outputs
    for first in range(0, width, step):
        columns.block_changes(columns, columns.counting + first, step, columns.changes + first)
    for j in range(width):
        gradient[j] += columns.changes[j]
    _forget_moves(columns)


def _products(columns: Columns, j: int, first: int, last: int, out: Floats) -> None:
    columns.move(columns, j, 1.0)
    columns.block_changes(columns, columns.counting + first, last - first, out)
    _forget_moves(columns)
