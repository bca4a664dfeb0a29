"""The few products that the solver asks of X. Column 0 is a virtual column of ones, for the intercept."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from penreg import parallel
from penreg.compiled import kernel
from penreg.compiled.structs import Floats, Indices, Ints, StridedFloats, Struct, aligned, routine, struct
from penreg.compiled.vectors import LANES, ThinProduct, add_product, every_lane, load, padded, prefetch, store
from penreg.matrices.binned import Binned, BinnedArray
from penreg.matrices.rounded import Limits, Rounded, once, read_only

# Matrix products, cut to the shapes that BLAS does best.


PANEL = 512


def in_lanes(count: int, lanes: int) -> np.ndarray:
    """Zeros with `count` rows, each of whole cache lines that hold at least `lanes` numbers."""
    return aligned(count * padded(lanes)).reshape(count, padded(lanes))


@struct
class _DenseCross(Struct):
    depth: int
    width: int
    row_step: int
    column_step: int
    lanes: int
    values: StridedFloats
    vectors: Floats
    out: Floats
    add_product: ThinProduct


def add_cross(values: np.ndarray, vectors: np.ndarray, out: np.ndarray) -> None:
    """out += values.T @ vectors, reading float64 `values` where they lie. The others are from `in_lanes`."""
    steps = values.strides[0] // 8, values.strides[1] // 8
    job = _DenseCross(*values.shape, *steps, out.shape[1], values=values, vectors=vectors, out=out)
    job.use(add_product=add_product)
    routine(_dense_cross)(job)


def _dense_cross(job: _DenseCross) -> None:
    # Pieces are long in the direction in which memory runs, and small enough to stay in cache for all lanes.
    by_rows = abs(job.row_step) > abs(job.column_step)
    height, span = (24, 240) if by_rows else (512, 24)
    for start in range(0, job.width, 8 * span if by_rows else job.width):
        for top in range(0, job.depth, height):
            for left in range(start, min(start + 8 * span, job.width) if by_rows else job.width, span):
                piece = job.values + (top * job.row_step + left * job.column_step)
                depth = min(height, job.depth - top)
                for lane in range(0, job.lanes, LANES):
                    out, vectors = job.out + (left * job.lanes + lane), job.vectors + (top * job.lanes + lane)
                    upcoming = piece + span * job.column_step if job.depth <= height and not lane else piece
                    count = min(span, job.width - left)
                    job.add_product(
                        out,
                        job.lanes,
                        piece,
                        job.column_step,
                        job.row_step,
                        vectors,
                        job.lanes,
                        count,
                        depth,
                        upcoming,
                    )


def inner_products(vectors: np.ndarray, first: int = 0) -> np.ndarray:
    """vectors @ vectors[first:].T, in panels that threads share when there are many vectors."""
    count = len(vectors)
    if count <= PANEL:
        return vectors @ vectors[first:].T
    result = np.empty((count, count - first), vectors.dtype)
    earlier, later = parallel.spans(first, PANEL) if first else [], parallel.spans(count, PANEL, first)

    def fill(pair: tuple[slice, slice]) -> None:
        parallel.checkpoint()
        left, right = pair
        own = result[left, right.start - first : right.stop - first]
        np.matmul(vectors[left], vectors[right].T, out=own)
        if first <= left.start < right.start:
            result[right, left.start - first : left.stop - first] = own.T

    parallel.run(fill, [(a, b) for a in earlier + later for b in later if a.start <= b.start])
    return result


# Some standardized columns on some rows, held transposed: a tile has a row for each column of X.
#
# The first is the intercept's.


@dataclass(frozen=True)
class DenseTile:
    values: np.ndarray

    @cached_property
    def _squares(self) -> np.ndarray:
        return np.square(self.values)

    def times(self, coefs: np.ndarray) -> np.ndarray:
        return coefs @ self.values

    def cross(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self.values.T

    def cross_squares(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self._squares.T

    def gram(self, weights: np.ndarray | None, some: np.ndarray | None = None) -> np.ndarray:
        """The weighted inner products of all the columns, or of `some` of them with all."""
        if some is None:
            return inner_products(self.values if weights is None else self.values * np.sqrt(weights))
        left = self.values[some] if weights is None else self.values[some] * weights
        spans = parallel.shares(len(self.values), left.size * len(self.values) / 50)
        return np.hstack(list(parallel.each(lambda span: left @ self.values[span].T, spans)))

    def dense(self) -> np.ndarray:
        return self.values


@dataclass(frozen=True)
class SparseTile:
    """Column j is stored[j] - centre[j]."""

    stored: sp.csr_array
    centre: np.ndarray

    @cached_property
    def _squares(self) -> sp.csr_array:
        return self.stored.power(2)

    def times(self, coefs: np.ndarray) -> np.ndarray:
        return np.subtract(coefs @ self.stored, (coefs @ self.centre)[:, None], order="C")

    def cross(self, vectors: np.ndarray) -> np.ndarray:
        return np.subtract((self.stored @ vectors.T).T, np.outer(vectors.sum(axis=1), self.centre), order="C")

    def cross_squares(self, vectors: np.ndarray) -> np.ndarray:
        by_row = np.ascontiguousarray(vectors.T)
        squares, sums = (self._squares @ by_row).T, (self.stored @ by_row).T
        return np.ascontiguousarray(
            squares - 2 * self.centre * sums + np.outer(vectors.sum(axis=1), self.centre**2)
        )

    def gram(self, weights: np.ndarray | None, some: np.ndarray | None = None) -> np.ndarray:
        """The weighted inner products of all the columns, or of `some` of them with all."""
        weights = np.ones(self.stored.shape[1]) if weights is None else weights
        chosen = np.arange(len(self.centre)) if some is None else some
        left = self.stored[chosen]
        left.data *= weights[left.indices]
        sums = self.stored @ weights
        products = (left @ self.stored.T).toarray() - np.outer(sums[chosen], self.centre)
        return products - np.outer(self.centre[chosen], sums - weights.sum() * self.centre)

    def dense(self) -> np.ndarray:
        return np.subtract(self.stored.toarray(), self.centre[:, None], order="C")


Tile = DenseTile | SparseTile


# An array of any dtype and layout, read in small float64 tiles and never copied whole.


TILE_ENTRIES = 1 << 16  # half a megabyte, which stays in a core's own cache
FAR_FROM_ZERO = 1e3  # a mean this many spreads out cancels too many digits unless it is removed first


@dataclass(frozen=True)
class Dense:
    values: np.ndarray
    rows: np.ndarray  # a fold is a list of rows, never a copy
    rounding: Callable[[], Rounded] | None = None  # made on first use, and shared by all the folds

    @classmethod
    def of(cls, exog: np.ndarray) -> Dense:
        values = np.asarray(exog)
        if not values.dtype.isnative or values.dtype in (np.float16, np.longdouble):
            values = values.astype(float)  # Numba cannot read these
        rounding = once(partial(Rounded.of, values)) if Rounded.suits(values) else None
        return cls(read_only(values), np.arange(len(values)), rounding)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"rounding": None}

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.values.shape[1] + 1

    @property
    def repays_rounding(self) -> bool:
        """Rounding floats costs more than it saves one path. A subset is a fold, with others to share it."""
        return self.rounding is not None and (self.values.itemsize == 1 or len(self.rows) < len(self.values))

    def is_mostly_zeros(self, share: float) -> bool:
        """Whether some rows spread through it have no more than this share of other values."""
        some = self.values[:: len(self.values) // 64 + 1]
        return bool(np.count_nonzero(some) <= share * some.size)

    @property
    def entries_copied(self) -> int:
        """Those that a fold holds for itself. A subset of the rows shares them with the whole."""
        return self.values.size if len(self.rows) == len(self.values) else 0

    def subset(self, rows: np.ndarray) -> Dense:
        return Dense(self.values, self.rows[rows], self.rounding)

    def tile(
        self,
        rows: slice | np.ndarray,
        columns: np.ndarray,
        centre: np.ndarray,
        scale: np.ndarray,
        spare: int = 0,
    ) -> np.ndarray:
        """(x - centre) * scale, with a row for each of `columns` and `spare` more left unset."""
        tile = np.empty((1, len(columns) + spare, len(self.rows[rows])))
        self.fill(rows, columns, centre, scale, tile)
        return tile[0]

    def panels(
        self, rows: slice, columns: np.ndarray, centre: np.ndarray, scale: np.ndarray, height: int
    ) -> np.ndarray:
        """`tile`, cut into runs of `height` rows, a multiple of 24. The last is partly left unset."""
        panels = np.empty((-(-len(self.rows[rows]) // height), len(columns), height))
        self.fill(rows, columns, centre, scale, panels)
        return panels

    def fill(
        self, rows: Any, columns: np.ndarray, centre: np.ndarray, scale: np.ndarray, out: np.ndarray
    ) -> None:
        """Write (x - centre) * scale into (panels, columns, rows of a panel). Every tile is read here."""
        gather(self.values, self.rows[rows], columns, centre, scale, out)

    def central_row(self, probes: np.ndarray) -> np.ndarray:
        """A value that each column takes: its median over these rows."""
        p = self.shape[1]
        return np.sort(self.tile(probes, np.arange(p), np.zeros(p), np.ones(p)))[:, len(probes) // 2]

    def column_sums(self, weights: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """The weighted sums of x - centre, a row for each row of `weights`; and then those of its square."""
        columns, ones, weights = np.arange(self.shape[1]), np.ones(self.shape[1]), np.atleast_2d(weights)

        def visit(rows: slice, span: slice) -> np.ndarray:
            tile = self.tile(rows, columns[span], centre[span], ones[span])
            return np.concatenate([weights[:, rows] @ tile.T, weights[:, rows] @ np.square(tile, out=tile).T])

        return self._scan(visit, 2 * len(weights))

    def cross(
        self,
        vectors: np.ndarray,
        centre: np.ndarray,
        scale: np.ndarray,
        remoteness: float,
        limits: Limits | None = None,
    ) -> np.ndarray:
        """Every column of (x - centre) * scale times `vectors`. They and the result are from `in_lanes`.

        `remoteness` is the largest ratio of a column's centre to its spread. A product that is within the
        `limits` may be approximate.
        """
        (n, p), lanes = self.shape, vectors.shape[1]
        if limits and self.rounding:
            return cross_within(self, self.rounding(), vectors, centre, scale, limits)
        # Held-out rows are multiplied by zero, so they must be few. They are finite: the full fit checked.
        in_place = self.values.dtype == float and self.values.flags.aligned and 2 * n > len(self.values)
        in_place = in_place and remoteness < FAR_FROM_ZERO and bool((np.diff(self.rows) > 0).all())
        if in_place and n < len(self.values):
            n, given, vectors = len(self.values), vectors, in_lanes(len(self.values), lanes)
            vectors[self.rows] = given

        def add(rows: slice, span: slice, out: np.ndarray) -> np.ndarray:
            if in_place:
                add_cross(self.values[rows, span.start - 1 : span.stop - 1], vectors[rows], out[span])
                return out
            for some in parallel.spans(span.stop, 256, span.start):
                for few in parallel.spans(rows.stop, 1024, rows.start):
                    tile = self.tile(few, np.arange(some.start, some.stop), centre[some], scale[some])
                    add_cross(tile.T, vectors[few], out[some])
            return out

        if n > p:
            tasks = parallel.shares(n, n * p / 4)
            result = parallel.total(lambda rows: add(rows, slice(1, p), in_lanes(p, lanes)), tasks, n * p)
        else:
            result, tasks = in_lanes(p, lanes), parallel.shares(p - 1, n * p / 4)
            parallel.run(lambda some: add(slice(0, n), slice(some.start + 1, some.stop + 1), result), tasks)
        sums = vectors.sum(axis=0)
        result[0] = sums * scale[0]
        if in_place:
            _standardize(result, sums, centre, scale)
        return result

    def _scan(self, visit: Callable[[slice, slice], np.ndarray], depth: int) -> np.ndarray:
        """Sum `visit` down the rows for every span of columns, with threads along the longer side."""
        (n, p), entries = self.shape, TILE_ENTRIES
        by_rows = abs(self.values.strides[0]) > abs(self.values.strides[1])
        height = min(n, max(entries // p, entries // (512 if by_rows else 32)))
        row_spans, column_spans = parallel.spans(n, height), parallel.spans(p, max(entries // height, 1))
        if n > p:
            return parallel.total(
                lambda rows: np.hstack([visit(rows, s) for s in column_spans]), row_spans, n * p
            )
        result = np.empty((depth, p))

        def fill(share: slice) -> None:
            for span in column_spans[share]:
                result[:, span] = parallel.total(lambda rows: visit(rows, span), row_spans, 0)  # noqa: B023

        parallel.run(fill, parallel.shares(len(column_spans), n * p))
        return result


def cross_within(
    matrix: Dense,
    rounded: Rounded,
    vectors: np.ndarray,
    centre: np.ndarray,
    scale: np.ndarray,
    limits: Limits,
) -> np.ndarray:
    """`cross`, from the rounded columns, and again from the true ones where that leaves any doubt."""
    result, spread_out = (
        in_lanes(matrix.shape[1], vectors.shape[1]),
        np.zeros((rounded.n_rows, vectors.shape[1])),
    )
    if (np.diff(matrix.rows) > 0).all():
        spread_out[matrix.rows] = vectors
    else:
        np.add.at(spread_out, matrix.rows, vectors)
    own = limits._replace(by_column=limits.by_column[1:])
    columns = np.append(0, 1 + rounded.cross(spread_out, centre[1:], scale[1:], own, result[1:]))

    def fill(share: slice) -> None:
        for span in parallel.spans(share.stop, max(TILE_ENTRIES // len(vectors), 32), share.start):
            some = columns[span]
            result[some] = matrix.tile(slice(None), some, centre[some], scale[some]) @ vectors

    parallel.run(fill, parallel.shares(len(columns), len(columns) * len(vectors)))
    return result


@kernel
def gather(
    values: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    centre: np.ndarray,
    scale: np.ndarray,
    out: np.ndarray,
) -> None:
    count, height, gaps = len(rows), out.shape[2], 0
    for i in range(count):
        gaps |= rows[i] - rows[0] - i
    # A row-major array is read a few rows at a time, so that each cache line is used whole.
    step = 24 if abs(values.strides[0]) > abs(values.strides[1]) else count + 1
    for top in range(0, count, step):
        for k in range(len(columns)):
            middle, factor, j = centre[k], scale[k], np.uint64(columns[k] - 1)
            for start in range(top, min(top + step, count), height):
                length = min(step, height, count - start)
                target, some = out[start // height, k, start % height :], rows[start:]
                if columns[k] == 0:
                    for i in range(length):
                        target[i] = (1.0 - middle) * factor
                elif gaps == 0:
                    first = np.uint64(some[0])
                    for i in range(length):
                        target[i] = (values[first + np.uint64(i), j] - middle) * factor
                else:
                    for i in range(length):
                        target[i] = (values[np.uint64(some[i]), j] - middle) * factor


@kernel
def _standardize(products: np.ndarray, sums: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> None:
    """From products with the raw columns to those with standardized ones."""
    for j in range(1, len(products)):
        for k in range(len(sums)):
            products[j, k] = (products[j, k] - sums[k] * centre[j]) * scale[j]


# A sparse matrix, centred and scaled implicitly.


AHEAD = 16  # entries between asking for a row of the vectors and using it


@dataclass(frozen=True)
class Sparse:
    """x = values + shift. Column 0 is empty, with a shift of 1."""

    values: sp.csc_array
    shift: np.ndarray

    @classmethod
    def of(cls, exog: sp.csc_array) -> Sparse:
        n, p = exog.shape
        values = sp.csc_array((exog.data.astype(float), exog.indices, np.append(0, exog.indptr)), (n, p + 1))
        shift = np.zeros(p + 1)
        shift[0] = 1.0
        return cls._shifted(values, shift)

    @classmethod
    def _shifted(cls, values: sp.csc_array, shift: np.ndarray) -> Sparse:
        # Only a column with no zeros can have a mean that dwarfs its spread, and implicit centring
        # would cancel its digits. Such a column can be moved without filling anything in.
        for j in np.flatnonzero((np.diff(values.indptr) == values.shape[0]) & (values.shape[0] > 0)):
            column = values.data[values.indptr[j] : values.indptr[j + 1]]
            middle = np.partition(column, len(column) // 2)[len(column) // 2]
            column -= middle
            shift[j] += middle
        return cls(values, shift)

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    @property
    def entries_copied(self) -> int:
        """Those that a fold holds for itself, counting their row numbers and the solver's copy."""
        return 4 * self.values.nnz

    def subset(self, rows: np.ndarray) -> Sparse:
        return self._shifted(self.values[rows], self.shift.copy())

    @cached_property
    def _by_rows(self) -> sp.csr_array:
        return self.values.tocsr()

    def tile(
        self,
        rows: slice | np.ndarray,
        columns: np.ndarray,
        centre: np.ndarray,
        scale: np.ndarray,
        spare: int = 0,
    ) -> np.ndarray:
        """(x - centre) * scale made dense, with a row for each of `columns` and `spare` more left unset."""
        stored = self._by_rows[rows][:, columns].T.toarray()
        tile = np.empty((len(columns) + spare, stored.shape[1]))
        tile[: len(columns)] = (stored - (centre - self.shift[columns])[:, None]) * scale[:, None]
        return tile

    @cached_property
    def indicators(self) -> bool:
        """Whether every stored value is 1."""
        return bool((self.values.data == 1).all())

    def by_rows(self, columns: np.ndarray) -> sp.csr_array:
        """The stored values of these columns, with each row's in the order of `columns`."""
        return self.values[:, columns].tocsr()

    def sparse_tile(self, columns: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> SparseTile:
        stored = self.values[:, columns].T
        stored.data *= np.repeat(scale, np.diff(stored.indptr))
        return SparseTile(stored, (centre - self.shift[columns]) * scale)

    def central_row(self, probes: np.ndarray) -> np.ndarray:
        """A value that each column takes."""
        return self.shift

    def column_sums(self, weights: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """The weighted sums of x - centre and of its square, as two rows."""
        sums = np.empty((2, self.shape[1]))
        values = self.values
        _sums_and_squares(values.data, values.indices, values.indptr, weights, centre - self.shift, sums)
        return sums

    def cross(
        self, vectors: np.ndarray, centre: np.ndarray, scale: np.ndarray, remoteness: float
    ) -> np.ndarray:
        """Every column of (x - centre) * scale times `vectors`. They and the result are from `in_lanes`."""
        result = in_lanes(self.shape[1], vectors.shape[1])
        middle, sums = centre - self.shift, vectors.sum(axis=0)
        (n, lanes), runs = vectors.shape, in_lanes(vectors.size // LANES, LANES)
        # Rows are read at random, so the lanes that one sweep needs are put together, to stay in cache.
        runs.reshape(-1, n, LANES)[:] = vectors.reshape(n, -1, LANES).swapaxes(0, 1)
        rows, starts = self._positions

        def fill(span: slice) -> None:
            job = _SparseCross(
                span.start, span.stop, n, lanes, data=self.values.data, rows=rows, starts=starts
            )
            job.set(centre=middle, scale=scale, vectors=runs, sums=sums, out=result)
            routine(_sparse_cross)(job)

        parallel.run(fill, parallel.shares(self.shape[1], self.values.nnz))
        return result

    @cached_property
    def _positions(self) -> tuple[np.ndarray, np.ndarray]:
        """Each entry's row, with more after the last to prefetch, and where each column starts."""
        rows = np.zeros(self.values.nnz + AHEAD, np.uint32)
        rows[:-AHEAD] = self.values.indices
        return rows, self.values.indptr.astype(np.int64)


@kernel
def _sums_and_squares(
    data: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    weights: np.ndarray,
    centre: np.ndarray,
    out: np.ndarray,
) -> None:
    all_weight = 0.0
    for weight in weights:
        all_weight += weight
    for j in range(len(centre)):
        total = squares = stored_weight = 0.0
        for k in range(starts[j], starts[j + 1]):
            weight, value = weights[rows[k]], data[k] - centre[j]
            stored_weight += weight
            total += weight * value
            squares += weight * value * value
        zeros = all_weight - stored_weight if starts[j + 1] - starts[j] < len(weights) else 0.0
        out[0, j], out[1, j] = total - zeros * centre[j], squares + zeros * centre[j] * centre[j]


@struct
class _SparseCross(Struct):
    first: int
    last: int
    n_rows: int
    lanes: int
    data: Floats
    rows: Indices
    starts: Ints
    centre: Floats
    scale: Floats
    vectors: Floats
    sums: Floats
    out: Floats


def _sparse_cross(job: _SparseCross) -> None:
    data, rows, lanes = job.data, job.rows, job.lanes
    for lane in range(0, lanes, LANES):
        vectors, sums = job.vectors + lane * job.n_rows, load(job.sums + lane)
        for j in range(job.first, job.last):
            total = every_lane(0.0)
            for k in range(job.starts[j], job.starts[j + 1]):
                prefetch(vectors + rows[k + AHEAD] * LANES)
                total += data[k] * load(vectors + rows[k] * LANES)
            store(job.out + (j * lanes + lane), (total - job.centre[j] * sums) * job.scale[j])


MOST_READ = 1 << 31  # numbers, in one array


@dataclass(frozen=True, eq=False)
class LazyArray:
    """A matrix without its intercept. Indexed by columns it gives an array, and by rows alone its own kind.

    `absent` has, for each column that the data lack, the message for whatever reads it.
    """

    matrix: Dense
    absent: Mapping[int, str] = field(default_factory=dict)

    ndim, dtype = 2, np.dtype(float)
    __array_ufunc__ = None  # so that NumPy leaves ``vector @ this`` to __rmatmul__

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape[0], self.matrix.shape[1] - 1

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self[:, :]

    def __getitem__(self, key: Any) -> Any:
        keys = key if isinstance(key, tuple) else (key, slice(None))
        rows, columns = (np.arange(size)[each] for each, size in zip(keys, self.shape, strict=True))
        if rows.ndim and not isinstance(key, tuple):
            return replace(self, matrix=self.matrix.subset(rows))
        if rows.size * columns.size > MOST_READ:
            raise ValueError(
                f"An array of {rows.size:,} rows and {columns.size:,} columns is past the limit of "
                f"{MOST_READ:,} numbers. Take fewer rows or columns."
            )
        for column in self.absent.keys() & columns.ravel().tolist() if self.absent else ():
            raise ValueError(self.absent[column])
        tile = self.matrix.tile(
            rows.ravel(), columns.ravel() + 1, np.zeros(columns.size), np.ones(columns.size)
        )
        return tile.T.reshape(rows.shape + columns.shape, order="F")

    def __rmatmul__(self, vectors: np.ndarray) -> np.ndarray:
        given, width = np.atleast_2d(vectors), self.matrix.shape[1]
        lanes = in_lanes(len(self), len(given))
        lanes[:, : len(given)] = given.T
        products = self.matrix.cross(lanes, np.zeros(width), np.ones(width), 0.0)[1:, : len(given)].T
        return products.reshape(*np.shape(vectors)[:-1], -1)


Matrix = Dense | Sparse | Binned
SPARSE_SHARE = 0.06  # of nonzero entries, under which an indexed pass is clearly the faster
LEAST_CONVERTED = 60_000  # entries: a pass over fewer is too short to repay converting them


def wrap(exog: Any, read_often: bool = False) -> Matrix:
    """A dense array that is mostly zeros, as indicators are, is made sparse if it is to be `read_often`."""
    if sp.issparse(exog):
        return Sparse.of(exog)
    if isinstance(exog, LazyArray):
        return exog.matrix
    if isinstance(exog, BinnedArray):
        return Binned(exog, np.arange(len(exog)))
    dense = Dense.of(exog)
    if read_often and dense.values.size > LEAST_CONVERTED and dense.is_mostly_zeros(SPARSE_SHARE):
        spans = parallel.spans(dense.values.shape[1], max(LEAST_CONVERTED * 16 // len(dense.values), 1))
        return Sparse.of(
            sp.hstack([sp.csc_array(dense.values[:, span], dtype=float) for span in spans], "csc")
        )
    return dense
