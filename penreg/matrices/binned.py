"""A matrix that is held as a few variables, and whose columns are worked out a tile at a time.

Each variable is a code for each row and a small table of functions. A column is one function of a variable,
or a product of functions of several. So a curve of twenty columns takes one byte a row.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from penreg import parallel
from penreg.compiled import kernel
from penreg.compiled.structs import Floats, Indices, Struct, routine, struct
from penreg.compiled.vectors import LANES, load, store

TILE_ENTRIES = 1 << 18
FAR_FROM_ZERO = 1e3  # a mean this many spreads out cancels too many digits unless it is removed first
LEAST_HEIGHT = 2048  # rows of a tile, since each of its terms costs a few calls from Python


class Functions:
    """`table` has a row for each function, and a column for each level or knot.

    A factor has its `codes`. A number has `numbers` and `knots`, and its code is the knot at or below it. Its
    functions are straight between knots, and constant beyond them.
    """

    def __init__(
        self,
        table: np.ndarray,
        codes: np.ndarray,
        knots: np.ndarray | None = None,
        numbers: np.ndarray | None = None,
    ) -> None:
        self.table, self.codes, self.knots, self.numbers = np.ascontiguousarray(table), codes, knots, numbers
        if knots is not None:
            self.rises = np.diff(self.table, append=self.table[:, -1:])  # from each knot to the next
            self._inverse_widths = np.append(1 / np.diff(knots), 0.0)

    def __len__(self) -> int:
        return len(self.table)

    def places(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """These rows' codes, and how far each lies towards the next knot."""
        if self.numbers is None or self.knots is None:
            return self.codes.take(rows).astype(np.uint32), np.zeros(len(rows))
        codes, fractions = np.empty(len(rows), np.uint32), np.empty(len(rows))
        _gather(self.numbers, self.codes, rows, self.knots, self._inverse_widths, codes, fractions)
        return codes, fractions

    def fill(self, rows: np.ndarray, which: np.ndarray, out: np.ndarray) -> None:
        if self.numbers is None:
            self.table[which].take(self.codes.take(rows), axis=1, out=out, mode="wrap")
        else:
            _interpolate(*self.places(rows), self.table, self.rises, which, out)

    @cached_property
    def with_rises(self) -> np.ndarray:
        """By function, what multiplies the two sums that `_add_up` gives for each code."""
        rises = np.zeros_like(self.table) if self.knots is None else self.rises
        return np.stack([self.table, rises], axis=2).reshape(len(self), 2 * self.table.shape[1])


@dataclass(frozen=True)
class Stored:
    """Columns that are held as they are."""

    values: np.ndarray

    def __len__(self) -> int:
        return self.values.shape[1]

    def fill(self, rows: np.ndarray, which: np.ndarray, out: np.ndarray) -> None:
        out[:] = self.values[rows[:, None], which].T


class BinnedArray:
    """It is indexed as a NumPy array is, by rows and by columns, and gives one.

    `blocks` has the variables of each run of columns. In a product the first varies fastest.
    """

    ndim, dtype = 2, np.dtype(float)

    def __init__(self, n_rows: int, blocks: Sequence[Sequence[Functions | Stored]]) -> None:
        self.blocks, self.sizes = blocks, [tuple(map(len, each)) for each in blocks]
        self.starts = np.cumsum([0, *map(math.prod, self.sizes)])
        self.shape = n_rows, int(self.starts[-1])
        # As for a sparse array, it counts the numbers that are stored. Eight codes take the room of one.
        self.size = n_rows * sum(map(len, blocks)) // 8

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self[:]

    def __getitem__(self, key: Any) -> np.ndarray:
        keys = key if isinstance(key, tuple) else (key, slice(None))
        rows, columns = (
            np.arange(*each.indices(size)) if isinstance(each, slice) else np.arange(size)[each]
            for each, size in zip(keys, self.shape, strict=True)
        )
        out = np.empty((columns.size, rows.size))
        self.fill(rows.ravel(), columns.ravel(), out)
        return out.T.reshape(rows.shape + columns.shape, order="F")

    def fill(self, rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
        """`out` has a row for each of `columns`, among which -1 stands for a column of ones."""
        if (np.diff(columns) < 0).any():
            order, in_order = np.argsort(columns), np.empty_like(out)
            self.fill(rows, columns[order], in_order)
            out[order] = in_order
            return
        edges = np.searchsorted(columns, self.starts).tolist()
        out[: edges[0]] = 1.0
        for k, block in enumerate(self.blocks):
            if edges[k] == edges[k + 1]:
                continue
            own, part = columns[edges[k] : edges[k + 1]] - self.starts[k], out[edges[k] : edges[k + 1]]
            first, *others = np.array(np.unravel_index(own, self.sizes[k], order="F")) if block[1:] else [own]
            block[0].fill(rows, first, part)
            for variable, which in zip(block[1:], others, strict=True):
                variable.fill(rows, which, factors := np.empty_like(part))
                part *= factors

    def cross(self, rows: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """The product of each column with `vectors`, which have a row for each of `rows`.

        As in gradient boosting, the vectors are summed by code first, so a term's cost ignores its width.
        """
        products = np.empty((self.shape[1], vectors.shape[1]))
        for k, block in enumerate(self.blocks):
            span, coded = (
                slice(*self.starts[k : k + 2]),
                [each for each in block if isinstance(each, Functions)],
            )
            if len(block) == len(coded) <= 2 and math.prod(each.table.shape[1] for each in coded) < len(rows):
                products[span] = _by_histogram(rows, vectors, *coded)
            else:
                tile = np.empty((span.stop - span.start, len(rows)))
                self.fill(rows, np.arange(span.start, span.stop), tile)
                products[span] = tile @ vectors
        return products


def _by_histogram(
    rows: np.ndarray, vectors: np.ndarray, first: Functions, second: Functions | None = None
) -> np.ndarray:
    (cells, across), height, lanes = first.places(rows), first.table.shape[1], vectors.shape[1]
    down, sums = across, np.zeros((1, height, 1, 2, lanes))
    if second is not None:
        (others, down), sums = second.places(rows), np.zeros((second.table.shape[1], height, 2, 2, lanes))
        cells += others * height
    routine(_add_up)(
        _Histogram(
            len(rows),
            lanes,
            second is not None,
            cells=cells,
            across=across,
            down=down,
            vectors=vectors,
            sums=sums,
        )
    )
    if second is not None:
        sums = second.with_rises @ sums.swapaxes(1, 2).reshape(2 * len(sums), -1)
    return (first.with_rises @ sums.reshape(-1, 2 * height, lanes)).reshape(-1, lanes)


@dataclass(frozen=True)
class Binned:
    """A `BinnedArray` as the solver reads it. The methods are those of `Dense`."""

    values: BinnedArray
    rows: np.ndarray
    entries_copied = 0

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.values.shape[1] + 1

    def subset(self, rows: np.ndarray) -> Binned:
        return replace(self, rows=self.rows[rows])

    def tile(
        self,
        rows: slice | np.ndarray,
        columns: np.ndarray,
        centre: np.ndarray,
        scale: np.ndarray,
        spare: int = 0,
    ) -> np.ndarray:
        chosen = self.rows[rows]
        tile = np.empty((len(columns) + spare, len(chosen)))
        self.values.fill(chosen, columns - 1, tile[: len(columns)])
        _standardize(tile[: len(columns)], centre.astype(float), scale.astype(float))
        return tile

    def central_row(self, probes: np.ndarray) -> np.ndarray:
        p = self.shape[1]
        return np.sort(self.tile(probes, np.arange(p), np.zeros(p), np.ones(p)))[:, len(probes) // 2]

    def column_sums(self, weights: np.ndarray, centre: np.ndarray) -> np.ndarray:
        (n, p), weights = self.shape, np.atleast_2d(weights)

        def visit(rows: slice) -> np.ndarray:
            tile = self.tile(rows, np.arange(p), centre, np.ones(p))
            return np.concatenate([weights[:, rows] @ tile.T, weights[:, rows] @ np.square(tile, out=tile).T])

        return parallel.total(visit, parallel.spans(n, max(TILE_ENTRIES // p, LEAST_HEIGHT)), n * p)

    def cross(
        self, vectors: np.ndarray, centre: np.ndarray, scale: np.ndarray, remoteness: float
    ) -> np.ndarray:
        (n, p), sums = self.shape, vectors.sum(axis=0)

        def visit(rows: slice) -> np.ndarray:
            if remoteness < FAR_FROM_ZERO:
                products = self.values.cross(self.rows[rows], vectors[rows])
                return np.vstack([np.zeros_like(sums), products])
            return self.tile(rows, np.arange(p), centre, scale) @ vectors[rows]

        products = parallel.total(visit, parallel.spans(n, 8 * LEAST_HEIGHT), n * p)
        if remoteness < FAR_FROM_ZERO:
            products[0] = sums
            products = (products - centre[:, None] * sums) * scale[:, None]
        return products


def locate(numbers: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """For each number, the last knot that is at or below it; or else the first."""
    codes = np.zeros(len(numbers), np.uint8)  # no curve has more than 256 knots
    _locate(np.array(numbers, dtype=float), np.append(knots, np.nan), np.zeros(1025, np.uint8), codes)
    return codes


@kernel
def _locate(numbers: np.ndarray, knots: np.ndarray, starts: np.ndarray, codes: np.ndarray) -> None:
    """An even grid tells where to start looking, which is much faster than bisection. NaN ends the knots."""
    count, last = len(knots) - 1, len(starts) - 2
    low = knots[count // 16]
    per_cell = last / (knots[count - 1 - count // 16] - low)
    for k in range(1, count):
        place = (knots[k] - low) * per_cell
        starts[1 + (int(min(place, last)) if place > 0 else 0)] += 1
    for cell in range(last):
        starts[cell + 1] += starts[cell]
    for i in range(len(numbers)):
        place = (numbers[i] - low) * per_cell
        code = starts[np.uint64(min(place, last) if place > 0 else 0.0)]
        while knots[np.uint64(code + 1)] <= numbers[i]:
            code += 1
        codes[i] = code


@kernel
def _gather(
    numbers: np.ndarray,
    codes: np.ndarray,
    rows: np.ndarray,
    knots: np.ndarray,
    inverse_widths: np.ndarray,
    taken: np.ndarray,
    fractions: np.ndarray,
) -> None:
    for i in range(len(rows)):
        row = np.uint64(rows[i])
        taken[i] = code = codes[row]
        fractions[i] = max(numbers[row] - knots[code], 0.0) * inverse_widths[code]


@kernel
def _interpolate(
    codes: np.ndarray,
    fractions: np.ndarray,
    table: np.ndarray,
    rises: np.ndarray,
    which: np.ndarray,
    out: np.ndarray,
) -> None:
    for j in range(len(which)):
        values, steps, target = table[which[j]], rises[which[j]], out[j]
        for i in range(len(codes)):
            target[i] = steps[codes[i]] * fractions[i] + values[codes[i]]


@struct
class _Histogram(Struct):
    n_rows: int
    lanes: int
    is_pair: int
    cells: Indices
    across: Floats
    down: Floats
    vectors: Floats
    sums: Floats


def _add_up(job: _Histogram) -> None:
    """By cell, the sums of the vectors times 1 and times `across`; for a pair, both times `down` too."""
    lanes, cells, across, down = job.lanes, job.cells, job.across, job.down
    for lane in range(0, lanes, LANES):
        vectors, sums, step = job.vectors + lane, job.sums + lane, (4 if job.is_pair else 2) * lanes
        for i in range(job.n_rows):
            plain, own = load(vectors + i * lanes), sums + cells[i] * step
            weighted = plain * across[i]
            store(own, load(own) + plain)
            store(own + lanes, load(own + lanes) + weighted)
            if job.is_pair:
                store(own + 2 * lanes, load(own + 2 * lanes) + plain * down[i])
                store(own + 3 * lanes, load(own + 3 * lanes) + weighted * down[i])


@kernel
def _standardize(tile: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> None:
    for j in range(len(tile)):
        row, middle, factor = tile[j], centre[j], scale[j]
        for i in range(len(row)):
            row[i] = (row[i] - middle) * factor
