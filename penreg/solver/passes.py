"""Everything that the solver reads from the rows: gradients, Hessians and moments."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from penreg import parallel
from penreg.compiled import as_bool, as_int, inner
from penreg.compiled.structs import Failures, Floats, Indices, Ints, Singles, Struct, routine, struct
from penreg.compiled.vectors import (
    LANES,
    LaneArray,
    ThinProduct,
    add_product,
    as_floats,
    clear,
    every_lane,
    padded,
)
from penreg.dataset import Chunk, Dataset, Selection
from penreg.families.base import LinearPredictors
from penreg.matrices import Dense, Sparse, Tile, in_lanes, inner_products
from penreg.matrices.moments import ColumnMoments, Moments, moments_by_cell

PANEL = 120  # rows multiplied at once: their columns stay in cache between the two products
BLOCK_WORK = 500_000  # entries of X that repay a thread, and the call from Python that starts it
BLOCK_ENTRIES = 1 << 21  # at most, so that columns which are not kept take little memory
KEPT_ENTRIES = 1 << 23  # of standardized columns held between passes; the rest are read again each time
BLAS_WIDTH, BLAS_PRODUCTS = 96, 3e7  # the columns and multiplications from which BLAS forms a Hessian faster
ROUNDING_RIDGE = 1e-6  # of the diagonal of a Hessian in float32, so that rounding leaves it positive


# Compiled passes over a block of rows: gradients at eight fits at once, and the Hessian at one.


@struct
class RowBlock(Struct):
    """Column j is stored[j] * scale[j] - centre[j], and column 0 is the intercept's.

    Dense columns are stored in panels of rows, as (panels, columns, PANEL). Sparse ones are stored by
    rows, without the intercept's; and without values where all are 1, as indicators' are.
    """

    n_rows: int
    n_columns: int
    outputs: int
    run: int  # rows handed to the family at once
    coupled: int
    canonical: int
    quadratic: int
    indicators: int
    loss_offset: float
    values: Floats
    starts: Ints
    indices: Indices
    scale: Floats
    centre: Floats
    offset: Floats
    rows: LinearPredictors
    keeps_slopes: int
    slopes: LaneArray  # the loss's, in every row's predictor, after `evaluate`
    by_column: LaneArray  # coefficients, as are the next three sums
    products: LaneArray
    squares: LaneArray
    sums: LaneArray

    # The question: at these fits, times `factor`. Each array has a row of all the coefficients for each fit.
    fits: int
    factor: float
    coefs: Floats
    wants_gradient: int
    gradient: Floats
    wants_curvature: int
    curvature: Floats
    deviance: Floats
    mass: Floats  # the sum of the Fisher weights
    observed: int  # the Hessian is the loss's own, and not the Fisher information
    first: int  # its columns from here on are wanted, down to the diagonal
    matrix: Floats
    stride: int  # it must leave room for LANES more columns
    images: Singles  # in place of the matrix, the Hessian in eta times each column

    add_product: ThinProduct
    predict: Callable[[Self], None]
    times: Callable[[Self], None]  # add the run's stored rows times `by_column` to eta
    cross: Callable[[Self], None]  # add the run's stored columns times the slopes to `products`
    cross_squares: Callable[[Self], None]
    add_hessian: Callable[[Self], None]
    evaluate: Callable[[Self], None]
    hessian: Callable[[Self], None]


@inner
def set_coefs(block: RowBlock, coefs: Floats, fits: int) -> None:
    """Put the stored columns' coefficients in lanes. Spare lanes repeat the last fit."""
    outputs, width, lanes = block.outputs, block.n_columns * block.outputs, block.by_column
    for fit in range(LANES):
        source, target = coefs + min(fit, fits - 1) * width, as_floats(lanes) + fit
        for e in range(width):
            target[e * LANES] = source[e]
    for j in range(1, block.n_columns):
        for k in range(outputs):
            lanes[k] -= block.centre[j] * lanes[j * outputs + k]
            lanes[j * outputs + k] *= block.scale[j]
    block.rows.totals[0] = block.rows.totals[1] = every_lane(0.0)


def predict(block: RowBlock) -> None:
    rows, outputs = block.rows, block.outputs
    rows.count = min(block.run, block.n_rows - rows.top)
    eta, offset = rows.eta, block.offset + rows.top
    for k in range(outputs):
        for i in range(rows.count):
            eta[i * outputs + k] = every_lane(offset[i])
    block.times(block)


def evaluate_block(block: RowBlock) -> None:
    """For at most LANES fits."""
    rows, outputs, width = block.rows, block.outputs, block.n_columns * block.outputs
    products, squares, sums, own = block.products, block.squares, block.sums, rows.eta
    set_coefs(block, block.coefs, block.fits)
    for e in range(width):
        products[e] = squares[e] = sums[e] = every_lane(0.0)
    rows.fits, rows.wants_fisher = block.fits, block.wants_curvature
    for top in range(0, block.n_rows, block.run):
        rows.top, rows.eta = top, block.slopes + top * outputs if block.keeps_slopes else own
        block.predict(block)
        rows.differentiate(rows.family, rows)
        if block.wants_gradient:
            block.cross(block)
        if block.wants_curvature:
            block.cross_squares(block)
    rows.eta = own
    for j in range(1, block.n_columns):
        scale, centre = block.scale[j], block.centre[j]
        for k in range(outputs):
            e = j * outputs + k
            products[e] = scale * products[e] - centre * products[k]
            squares[e] = scale * (scale * squares[e] - 2 * centre * sums[e]) + centre * centre * squares[k]
    for fit in range(block.fits):
        totals = as_floats(rows.totals) + fit
        block.deviance[fit] = 2 * block.factor * (totals[0] + block.loss_offset)
        block.mass[fit] = block.factor * totals[LANES]
        for e in range(width):
            block.gradient[fit * width + e] = block.factor * as_floats(products)[e * LANES + fit]
            block.curvature[fit * width + e] = block.factor * as_floats(squares)[e * LANES + fit]


def block_hessian(block: RowBlock) -> None:
    """For a quadratic loss, that of one output."""
    rows, outputs = block.rows, 1 if block.quadratic else block.outputs
    width, eta, fisher = block.n_columns * outputs, as_floats(rows.eta), as_floats(rows.fisher)
    set_coefs(block, block.coefs, as_int(1))
    for e in range(width):
        clear(block.matrix + e * block.stride, width - block.first)
    clear(as_floats(block.sums), block.n_columns)
    differences = block.observed and not block.canonical
    rows.fits, rows.wants_fisher = 1 + differences, 0
    for top in range(0, block.n_rows, block.run):
        rows.top, rows.count = top, min(block.run, block.n_rows - top)
        if block.quadratic:
            for i in range(rows.count):
                fisher[i * LANES] = rows.weights[top + i]
        else:
            block.predict(block)
            increments = as_floats(rows.directions)
            for i in range(rows.count * differences):  # a second lane gives the slope's own derivative
                increments[i] = 1e-6 * abs(eta[i * LANES]) + 1e-9
                eta[i * LANES + 1] += increments[i]
            rows.differentiate(rows.family, rows)
            for i in range(rows.count * differences):
                own = (eta[i * LANES + 1] - eta[i * LANES]) / increments[i]
                fisher[i * LANES] = own if own > 1e-6 * fisher[i * LANES] else 1e-6 * fisher[i * LANES]
        block.add_hessian(block)
    block.mass[0] = block.factor * as_floats(rows.totals)[LANES]
    for e in range(width):
        row = block.matrix + (e * block.stride - block.first)
        for f in range(max(e, block.first), width):
            row[f] *= block.factor


def dense_times(block: RowBlock) -> None:
    rows, width, stride = block.rows, block.n_columns, block.outputs * LANES
    for top in range(0, rows.count, PANEL):
        panel, height = block.values + (rows.top + top) * width, min(PANEL, rows.count - top)
        for k in range(block.outputs):
            eta, coefs = as_floats(rows.eta + (top * block.outputs + k)), as_floats(block.by_column + k)
            block.add_product(
                eta, stride, panel, 1, PANEL, coefs, stride, height, width, panel + PANEL * width
            )


@inner
def _cross_panels(
    block: RowBlock, out: Floats, stride: int, vectors: LaneArray, outputs: int, columns: int
) -> None:
    rows, width = block.rows, block.n_columns
    for top in range(0, rows.count, PANEL):
        panel, height = block.values + (rows.top + top) * width, min(PANEL, rows.count - top)
        for k in range(outputs):
            right, step = as_floats(vectors + (top * outputs + k)), outputs * LANES
            block.add_product(
                out + k * stride, outputs * stride, panel, PANEL, 1, right, step, columns, height, panel
            )


def dense_cross(block: RowBlock) -> None:
    _cross_panels(
        block, as_floats(block.products), as_int(LANES), block.rows.eta, block.outputs, block.n_columns
    )


def dense_cross_squares(block: RowBlock) -> None:
    rows, width, outputs = block.rows, block.n_columns, block.outputs
    for top in range(0, rows.count, PANEL):
        panel, height = block.values + (rows.top + top) * width, min(PANEL, rows.count - top)
        for k in range(outputs):
            fisher = rows.fisher + (top * outputs + k)
            for j in range(0, width, 4):
                last = min(width - 1 - j, 3)
                x0, x3 = panel + j * PANEL, panel + (j + last) * PANEL
                x1, x2 = x0 + min(1, last) * PANEL, x0 + min(2, last) * PANEL
                a = b = c = d = every_lane(0.0)
                for i in range(height):
                    weight = fisher[i * outputs]
                    a, b = a + x0[i] * x0[i] * weight, b + x1[i] * x1[i] * weight
                    c, d = c + x2[i] * x2[i] * weight, d + x3[i] * x3[i] * weight
                for column in range(j, j + last + 1):
                    block.squares[column * outputs + k] += a
                    a, b, c = b, c, d


def dense_hessian(block: RowBlock) -> None:
    """Eight columns of the Hessian at a time: Z' W times eight columns of Z, with W the Hessian in eta."""
    rows, outputs = block.rows, 1 if block.quadratic else block.outputs
    width, directions = block.n_columns * outputs, as_floats(rows.directions)
    for first in range(block.first, width, LANES):
        last = min(first + LANES, width)
        clear(directions, rows.count * outputs * LANES if outputs > 1 or last < first + LANES else 0)
        for top in range(0, rows.count, PANEL):
            for e in range(first, last):
                column = block.values + ((rows.top + top) * block.n_columns + e // outputs * PANEL)
                target = directions + ((top * outputs + e % outputs) * LANES + e - first)
                step = outputs * LANES
                for i in range(min(PANEL, rows.count - top)):
                    target[i * step] = column[i]
        if block.coupled:
            rows.couple(rows.family, rows)
        else:
            for i in range(rows.count):
                rows.directions[i] *= as_floats(rows.fisher + i)[0]
        out = block.matrix + (first - block.first)
        _cross_panels(block, out, block.stride, rows.directions, outputs, (last - 1) // outputs + 1)


def keep_weights(block: RowBlock) -> None:
    """In place of `add_hessian`: put each row's weight in `matrix`."""
    rows = block.rows
    for i in range(rows.count):
        block.matrix[rows.top + i] = as_floats(rows.fisher + i)[0]


def sparse_times(block: RowBlock) -> None:
    rows, outputs, indices, values = block.rows, block.outputs, block.indices, block.values
    starts, indicators = block.starts + rows.top, block.indicators
    for k in range(outputs):
        coefs, eta = block.by_column + k, rows.eta + k
        for i in range(rows.count):
            total = eta[i * outputs] + coefs[0]
            for entry in range(starts[i], starts[i + 1]):
                own = coefs[indices[entry] * outputs]
                total += own if indicators else values[entry] * own
            eta[i * outputs] = total


@inner
def _scatter(block: RowBlock, out: LaneArray, by_row: LaneArray, squared: bool) -> None:
    rows, outputs, indices, values = block.rows, block.outputs, block.indices, block.values
    starts, indicators = block.starts + rows.top, block.indicators
    for k in range(outputs):
        total, sums = every_lane(0.0), out + k
        for i in range(rows.count):
            own = by_row[i * outputs + k]
            total += own
            for entry in range(starts[i], starts[i + 1]):
                x = 1.0 if indicators else values[entry] * values[entry] if squared else values[entry]
                sums[indices[entry] * outputs] += x * own
        sums[0] += total


def sparse_cross(block: RowBlock) -> None:
    _scatter(block, block.products, block.rows.eta, as_bool(False))


def sparse_cross_squares(block: RowBlock) -> None:
    _scatter(block, block.squares, block.rows.fisher, as_bool(True))
    if not block.indicators:  # which are their own squares, so that `sums` points at `squares`
        _scatter(block, block.sums, block.rows.fisher, as_bool(False))


def sparse_hessian(block: RowBlock) -> None:
    """From the pairs of entries in each row. There is one output, and its Hessian in eta is diagonal."""
    rows, indices, values, first, stride = block.rows, block.indices, block.values, block.first, block.stride
    sums, starts, mass = as_floats(block.sums), block.starts + rows.top, 0.0
    for i in range(rows.count):
        weight = as_floats(rows.fisher + i)[0]
        mass += weight
        for entry in range(starts[i], starts[i + 1]):
            j, own = as_int(indices[entry]), weight if block.indicators else weight * values[entry]
            sums[j] += own
            column = block.matrix + (j - first)
            for other in range(starts[i], entry + 1 if j >= first else 0):
                column[indices[other] * stride] += own if block.indicators else own * values[other]
    sums[0] += mass
    if rows.top + rows.count == block.n_rows:
        scale, centre = block.scale, block.centre
        for j in range(block.n_columns):
            row, total = block.matrix + (j * stride - first), scale[j] * sums[j] - centre[j] * sums[0]
            for k in range(max(j, first), block.n_columns):
                stored = row[k] if j else sums[k]
                row[k] = scale[k] * (scale[j] * stored - centre[j] * sums[k]) - centre[k] * total


# A selection of a dataset's columns, laid out in blocks of rows for the compiled passes.


_DENSE = {
    "times": dense_times,
    "cross": dense_cross,
    "cross_squares": dense_cross_squares,
    "add_hessian": dense_hessian,
}
_SPARSE = {
    "times": sparse_times,
    "cross": sparse_cross,
    "cross_squares": sparse_cross_squares,
    "add_hessian": sparse_hessian,
}


class RowSums:
    """Results are sums over the rows, with a row for each fit. The blocks depend on sizes alone."""

    def __init__(self, dataset: Dataset, selection: Selection, keeps_slopes: bool = False) -> None:
        self.dataset, self.selection, self.failures = dataset, selection, Failures()
        family, n, width, outputs = dataset.family, dataset.shape[0], len(selection), dataset.outputs
        # The Hessian of coupled rows or outputs is dense, so the columns may as well be, unless huge.
        self.sparse = dataset.stays_sparse(selection) and (not family.coupled or n * width > 3e7)
        self.stored: Any = None
        entries = n * width
        if self.sparse:
            assert isinstance(dataset.matrix, Sparse)
            self.stored = dataset.matrix.by_rows(selection.columns)
            entries = 6 * self.stored.nnz  # an indexed entry costs as much as that many in a run
        self.work = (entries + 30 * n) * outputs
        count = len(parallel.shares(n // PANEL, self.work * parallel.TASK_SIZE / BLOCK_WORK, 8))
        count *= 1 if self.sparse else -(-entries // (count * BLOCK_ENTRIES))
        height = PANEL * -(-n // (PANEL * count)) if family.by_rows else n
        self.spans = [slice(top, min(top + height, n)) for top in range(0, n, height)]
        self.kept: dict[int, RowBlock] = {}
        self.slopes = in_lanes(n * outputs, LANES) if keeps_slopes else None

    def block(self, rows: slice) -> RowBlock:
        block = self.kept.get(rows.start) or self._make(rows)
        if self.sparse or rows.start * len(self.selection) < KEPT_ENTRIES:
            self.kept[rows.start] = block
        return block

    def _make(self, rows: slice) -> RowBlock:
        dataset, selection, family = self.dataset, self.selection, self.dataset.family
        n, width, outputs = rows.stop - rows.start, len(selection), dataset.outputs
        target, offset = dataset.part(rows, selection.origin)
        run = PANEL if family.by_rows and family.compiled else n
        block = RowBlock(n, width, outputs, run, family.coupled, family.canonical, family.quadratic)
        block.loss_offset, block.factor = family.loss_offset(target), 1.0
        block.allocate((width * outputs * LANES, "by_column products squares sums"), (width, "centre"))
        block.set(rows=family.predictors(target, run, self.failures), offset=offset)
        if self.sparse:
            assert isinstance(dataset.matrix, Sparse)
            stored, shift = self.stored, dataset.matrix.shift[selection.columns]
            block.set(starts=stored.indptr[rows.start : rows.stop + 1].astype(np.int64), values=stored.data)
            narrow = stored.indices.astype(np.int32, copy=False)
            block.indices = narrow.view(np.uint32)
            block.set(scale=selection.scale, centre=(selection.centre - shift) * selection.scale)
            block.centre[0], block.indicators = 0.0, dataset.matrix.indicators
            block.sums = block.squares if block.indicators else block.sums
        else:
            block.set(values=self._panels(rows), scale=np.ones(width))
            block.use(add_product=add_product)
        if self.slopes is not None:
            own = self.slopes[rows.start * outputs :].reshape(-1)
            block.keeps_slopes = True
            block.slopes = own
            if run == n:  # a family that is not compiled finds eta by its array, and not by its address
                block.rows.eta = own
        block.use(predict=predict, evaluate=evaluate_block)
        self.prepare(block, "times", "cross")
        return block

    def prepare(self, block: RowBlock, *names: str) -> None:
        """Fill in these functions. Many fits never need them all, and so never compile them."""
        block.use(**{name: (_SPARSE if self.sparse else _DENSE)[name] for name in names})

    def _panels(self, rows: slice) -> np.ndarray:
        matrix, selection = self.dataset.matrix, self.selection
        scaling = selection.columns, selection.centre, selection.scale
        if isinstance(matrix, Dense) and selection.mixing is None:
            return matrix.panels(rows, *scaling, PANEL)
        tile = matrix.tile(rows, *scaling)
        tile = tile if selection.mixing is None else selection.mixing @ tile
        panels = np.empty((-(-tile.shape[1] // PANEL), len(tile), PANEL))
        for k, panel in enumerate(panels):
            part = tile[:, k * PANEL : (k + 1) * PANEL]
            panel[:, : part.shape[1]] = part
        return panels

    def total(self, visit: Callable[[RowBlock, slice], Any]) -> Any:
        result = parallel.total(lambda rows: visit(self.block(rows), rows), self.spans, self.work)
        self.failures.check()
        return result

    def evaluate(self, coefs: np.ndarray, curvature: bool, everywhere: Any = None) -> tuple[np.ndarray, ...]:
        """The gradient, the curvature (zeros unless asked for), the deviance and the Fisher weights' sum.

        With `everywhere`, the arguments of the matrix's `cross`, the gradient is that of `gradient_from`.
        """
        (fits, width), outputs = coefs.shape, self.dataset.outputs
        coefs = np.ascontiguousarray(coefs, dtype=float)
        slopes = in_lanes(self.dataset.shape[0] * outputs, fits) if everywhere else None

        def unpacked(sums: np.ndarray) -> tuple[np.ndarray, ...]:
            return *sums[: 2 * fits * width].reshape(2, fits, width), *sums[2 * fits * width :].reshape(
                2, fits
            )

        def visit(block: RowBlock, rows: slice) -> np.ndarray:
            sums, own = np.empty(2 * fits * (width + 1)), slice(rows.start * outputs, rows.stop * outputs)
            gradient, diagonal, deviance, mass = unpacked(sums)
            self.prepare(block, *("cross_squares",) * curvature)
            block.wants_gradient, block.wants_curvature, block.factor = not everywhere, curvature, 1.0
            for first in range(0, fits, LANES):
                block.fits, block.coefs = min(LANES, fits - first), coefs[first:]
                block.gradient, block.curvature = gradient[first:], diagonal[first:]
                block.deviance, block.mass = deviance[first:], mass[first:]
                routine(evaluate_block)(block)
                if slopes is not None and self.slopes is not None:
                    slopes[own, first : first + LANES] = self.slopes[own]
            return sums

        gradient, *others = unpacked(self.total(visit))
        return gradient if slopes is None else self.gradient_from(slopes, everywhere), *others

    def family_params(self, coefs: np.ndarray) -> np.ndarray:
        """What an `Estimating` family finds at each fit. One block holds all of its rows."""
        family: Any = self.dataset.family
        found, state = [], self.block(self.spans[0]).rows.family
        for some in parallel.spans(len(coefs), LANES):
            self.evaluate(coefs[some], False)
            found.append(family.estimates(self.dataset.target, state)[: some.stop - some.start])
        return np.concatenate(found)

    def gradient_from(self, slopes: np.ndarray, everywhere: Any) -> np.ndarray:
        """The gradient in all columns, with a row for each coefficient and a lane for each fit."""
        products = self.dataset.matrix.cross(slopes.reshape(self.dataset.shape[0], -1), *everywhere)
        return products.reshape(-1, slopes.shape[1])

    def suits_blas(self, first: int = 0) -> bool:
        """Whether it should form the Hessian's columns from `first` on."""
        width, plain = len(self.selection), not (self.sparse or self.dataset.family.coupled)
        products = self.dataset.shape[0] * (width * width - first * first) / 2
        return plain and width >= BLAS_WIDTH and width - first > 3 * LANES and products >= BLAS_PRODUCTS

    def hessian(self, coefs: np.ndarray, first: int, observed: bool, rough: bool) -> tuple[np.ndarray, float]:
        """Its columns from `first` on, right down to the diagonal only; and the Fisher weights' sum."""
        if self.sparse and self.dataset.family.coupled:
            dense = replace(self.selection, mixing=sp.eye_array(len(self.selection), format="csr"))
            return RowSums(self.dataset, dense).hessian(coefs, first, observed, rough)
        width = len(self.selection) if self.dataset.family.quadratic else len(coefs)
        coefs = np.ascontiguousarray(coefs, dtype=float)
        if self.suits_blas(first):
            weights, mass = self._row_weights(coefs, observed)
            return self._weighted_products(weights, first, np.float32 if rough else float), mass

        def visit(block: RowBlock, _: slice) -> tuple[np.ndarray, float]:
            matrix, mass = in_lanes(width, width - first), np.zeros(1)
            self.prepare(block, "add_hessian")
            block.coefs, block.matrix, block.mass = coefs, matrix, mass
            block.first, block.stride = first, padded(width - first)
            block.observed, block.factor = observed, 1.0
            routine(block_hessian)(block)
            del block.matrix  # or every block that is kept would hold one
            return matrix[:, : width - first], mass[0]

        return self.total(visit)

    def _row_weights(self, coefs: np.ndarray, observed: bool) -> tuple[np.ndarray, float]:
        """The Hessian in eta, with zeros to fill the last panel; and the Fisher weights' sum."""
        weights = np.zeros(-(-self.dataset.shape[0] // PANEL) * PANEL)

        def visit(block: RowBlock, rows: slice) -> float:
            block.use(add_hessian=keep_weights)
            block.coefs, block.matrix, block.mass = coefs, weights[rows], np.zeros(1)
            block.first, block.stride, block.observed, block.factor = len(coefs), 0, observed, 1.0
            routine(block_hessian)(block)
            return block.mass[0]

        return weights, self.total(visit)

    def _weighted_products(self, weights: np.ndarray, first: int, dtype: Any) -> np.ndarray:
        width, unit = len(self.selection), weights.mean() or 1.0
        roots, matrix = np.sqrt(weights / unit + 1e-24), np.zeros((width, width - first))

        def weigh(tile: np.ndarray, top: int, rows: slice) -> None:
            panels = self.block(rows).values
            own = tile[:, (rows.start - top) // PANEL :][:, : len(panels)]
            with np.errstate(all="ignore"):  # the end of the last panel is unset
                np.multiply(panels.swapaxes(0, 1), roots[rows.start :][: own[0].size].reshape(-1, PANEL), own)

        for some in parallel.spans(
            len(self.spans), max(2 * BLOCK_ENTRIES // (width * self.spans[0].stop), 1)
        ):
            spans = self.spans[some]
            top, height = spans[0].start, spans[-1].stop - spans[0].start
            tile = np.empty((width, -(-height // PANEL), PANEL), dtype)
            parallel.run(partial(weigh, tile, top), spans)
            matrix += inner_products(tile.reshape(width, -1)[:, :height], first)
        if dtype is np.float32:
            matrix[first:][np.diag_indices(width - first)] *= 1 + ROUNDING_RIDGE
        matrix *= unit
        return matrix


# Everything that the solver reads from the rows. Each result adds across Datasets.
#
# Coefficients come as (fits, columns * outputs), with a column's outputs side by side.


def predictor(tile: Tile, coefs: np.ndarray, outputs: int, offset: np.ndarray | None) -> np.ndarray:
    fits = len(coefs)
    if outputs > 1:
        coefs = coefs.reshape(fits, -1, outputs).transpose(0, 2, 1).reshape(fits * outputs, -1)
    eta = tile.times(coefs).reshape(fits, outputs, -1)
    if offset is not None:
        eta += offset
    return eta


def column_moments(dataset: Dataset, wanted: bool) -> tuple[ColumnMoments | None, np.ndarray, float]:
    """Each column's moments if they are `wanted`, and the weighted sums of the response and of the offset."""
    weights = np.ones(dataset.shape[0]) if dataset.weights is None else np.array(dataset.weights)
    offset = 0.0 if dataset.offset is None else float(dataset.offset @ weights)
    return (
        ColumnMoments.of(dataset.matrix, weights) if wanted else None,
        (dataset.y * weights).sum(axis=1),
        offset,
    )


def moments(dataset: Dataset, cells: np.ndarray | None = None, count: int = 1) -> tuple[Moments, ...]:
    y = dataset.y if dataset.offset is None else dataset.y - dataset.offset
    return moments_by_cell(dataset.matrix, y, dataset.weights, cells, count)


def group_products(dataset: Dataset, groups: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The inner products within each group. `groups` has a row of column numbers for each."""
    n, size = dataset.shape[0], groups.shape[1]

    def of_some(some: slice) -> np.ndarray:
        columns = groups[some].ravel()

        def visit(rows: slice) -> np.ndarray:
            tile = dataset.matrix.tile(rows, columns, centre[columns], scale[columns])
            if dataset.weights is not None:
                tile *= np.sqrt(dataset.weights[rows])
            stacked = tile.reshape(-1, size, tile.shape[1])
            return stacked @ stacked.transpose(0, 2, 1)

        return parallel.total(visit, parallel.spans(n, 2048), 0)

    count = max(1, (1 << 17) // (size * min(n, 2048)))
    return np.concatenate(list(parallel.each(of_some, parallel.spans(len(groups), count))))


def evaluate(dataset: Dataset, selection: Selection, *question: Any) -> tuple[np.ndarray, ...]:
    return RowSums(dataset, selection, keeps_slopes=True).evaluate(*question)


def hessians(dataset: Dataset, selection: Selection, coefs: np.ndarray, *question: Any) -> tuple[Any, ...]:
    sums = RowSums(dataset, selection)
    return tuple(sums.hessian(fit, *question) for fit in coefs)


def gram(dataset: Dataset, selection: Selection) -> np.ndarray:
    """The weighted inner products of the selected columns."""
    return dataset.over_chunks(
        selection, lambda chunk, tile: tile.gram(chunk.target.weights), len(selection) ** 2 / 50
    )


def gram_by_sign(dataset: Dataset, selection: Selection) -> tuple[np.ndarray, np.ndarray]:
    """The unweighted inner products over all the rows, and over those with a positive response."""
    return dataset.over_chunks(
        selection,
        lambda chunk, tile: (tile.gram(None), tile.gram((chunk.target.y[0] > 0) * 1.0)),
        len(selection) ** 2 / 25,
    )


def weighted_tiles(
    dataset: Dataset, selection: Selection, coefs: np.ndarray
) -> list[tuple[Tile, np.ndarray]]:
    """Every tile, with its rows' Fisher weights for each output."""

    def visit(chunk: Chunk, tile: Tile) -> list[tuple[Tile, np.ndarray]]:
        eta = predictor(tile, coefs[None], dataset.outputs, chunk.offset)
        return [(tile, dataset.family.evaluate(chunk.target, eta)[1][0])]

    return dataset.over_chunks(selection, visit, 0)
