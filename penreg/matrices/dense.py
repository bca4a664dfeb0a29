"""An array of any dtype and layout, read in small float64 tiles and never copied whole."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from penreg import parallel
from penreg.compiled import kernel, summing
from penreg.matrices.products import aligned_rows, thin_cross, thin_times

TILE_ENTRIES = 1 << 16  # half a megabyte, which stays in a core's own cache
FAR_FROM_ZERO = 1e3  # a mean this many spreads out cancels too many digits unless it is removed first


@dataclass(frozen=True)
class Dense:
    values: np.ndarray
    rows: np.ndarray  # a fold is a list of rows, never a copy

    @classmethod
    def of(cls, exog: np.ndarray) -> Dense:
        values = np.asarray(exog)
        if not values.dtype.isnative or values.dtype in (np.float16, np.longdouble):
            values = values.astype(float)  # Numba cannot read these
        return cls(read_only(values), np.arange(len(values)))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.values.shape[1] + 1

    def subset(self, rows: np.ndarray) -> Dense:
        return Dense(self.values, self.rows[rows])

    def tile(
        self,
        rows: slice | np.ndarray,
        columns: np.ndarray,
        centre: np.ndarray,
        scale: np.ndarray,
        spare: int = 0,
        dtype: type = np.float64,
    ) -> np.ndarray:
        """(x - centre) * scale, with a row for each of `columns` and `spare` more left unset."""
        chosen = self.rows[rows]
        tile = aligned_rows(len(columns) + spare, len(chosen), dtype)
        gather(self.values, chosen, columns, centre, scale, tile)
        return tile

    def central_row(self, probes: np.ndarray) -> np.ndarray:
        """A value that each column takes: its median over these rows."""
        p = self.shape[1]
        return np.sort(self.tile(probes, np.arange(p), np.zeros(p), np.ones(p)))[:, len(probes) // 2]

    def column_sums(self, weights: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """The weighted sums of x - centre and of its square, as two rows."""
        columns, ones = np.arange(self.shape[1]), np.ones(self.shape[1])

        def visit(rows: slice, span: slice) -> np.ndarray:
            sums = np.empty((2, span.stop - span.start))
            _sums_and_squares(self.tile(rows, columns[span], centre[span], ones[span]), weights[rows], sums)
            return sums

        return self._scan(visit, 2)

    def cross(
        self, vectors: np.ndarray, centre: np.ndarray, scale: np.ndarray, remoteness: float
    ) -> np.ndarray:
        """Each row of `vectors` times every column of (x - centre) * scale.

        `remoteness` is the largest ratio of a column's centre to its spread.
        """
        flags = self.values.flags
        blas_ready = self.values.dtype == float and (flags.c_contiguous or flags.f_contiguous)
        # Held-out rows are multiplied by zero, so they must be few. They are finite: the full fit checked.
        if (
            blas_ready
            and self.shape[1] > 1
            and remoteness < FAR_FROM_ZERO
            and 2 * len(self.rows) > len(self.values)
        ):
            return self._cross_in_place(vectors, centre, scale)
        columns = np.arange(self.shape[1])

        def visit(rows: slice, span: slice) -> np.ndarray:
            return thin_cross(vectors[:, rows], self.tile(rows, columns[span], centre[span], scale[span]))

        return self._scan(visit, len(vectors))

    def _cross_in_place(self, vectors: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
        if len(self.rows) < len(self.values):
            padded = np.zeros((len(vectors), len(self.values)))
            padded[:, self.rows] = vectors
            vectors = padded

        (n, p), sums = self.values.shape, vectors.sum(axis=1)
        result = np.empty((len(vectors), p + 1))
        result[:, 0] = sums * scale[0]

        def product(rows: slice, span: slice) -> np.ndarray:
            block = self.values[rows, span]
            if self.values.flags.f_contiguous:
                return thin_cross(vectors[:, rows], block.T)
            return thin_times(vectors[:, rows], block)

        if n > p:
            spans = parallel.spans(
                n, max(4 * TILE_ENTRIES // p, 2048 if self.values.flags.f_contiguous else 256)
            )
            products = parallel.total(lambda rows: product(rows, slice(None)), spans, n * p)
            _standardize(products, sums, centre, scale, 1, result)
            return result

        def fill(share: slice) -> None:
            for span in parallel.spans(share.stop, 2048, share.start):
                parallel.checkpoint()
                _standardize(product(slice(None), span), sums, centre, scale, span.start + 1, result)

        parallel.run(fill, parallel.shares(p, n * p))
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


def read_only(values: np.ndarray) -> np.ndarray:
    """A view that kernels cannot write to, which also spares them a second compiled variant."""
    view = values.view()
    view.flags.writeable = False
    return view


@kernel
def gather(
    values: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    centre: np.ndarray,
    scale: np.ndarray,
    out: np.ndarray,
) -> None:
    count = len(rows)
    gaps = 0
    for i in range(count):
        gaps |= rows[i] - rows[0] - i
    # A row-major array is read a few rows at a time, so that each cache line is used whole.
    step = 32 if abs(values.strides[0]) > abs(values.strides[1]) else count + 1
    for top in range(0, count, step):
        some = rows[top : top + step]
        for k in range(len(columns)):
            target, middle, factor = out[k, top : top + step], centre[k], scale[k]
            if columns[k] == 0:
                for i in range(len(some)):
                    target[i] = (1.0 - middle) * factor
            elif gaps == 0:
                run = values[some[0] : some[0] + len(some), columns[k] - 1]
                for i in range(len(some)):
                    target[i] = (run[i] - middle) * factor
            else:
                column = values[:, columns[k] - 1]
                for i in range(len(some)):
                    target[i] = (column[np.uint64(some[i])] - middle) * factor


@summing
def _weighted_sums(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    total = squares = 0.0
    for i in range(len(weights)):
        total += weights[i] * values[i]
        squares += weights[i] * values[i] * values[i]
    return total, squares


@kernel
def _sums_and_squares(tile: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    for k in range(len(tile)):
        out[0, k], out[1, k] = _weighted_sums(tile[k], weights)


@kernel
def _standardize(
    products: np.ndarray, sums: np.ndarray, centre: np.ndarray, scale: np.ndarray, first: int, out: np.ndarray
) -> None:
    """From products with the raw columns from `first` on, to standardized ones."""
    for k in range(len(sums)):
        target, middle, factor = out[k, first:], centre[first:], scale[first:]
        for j in range(products.shape[1]):
            target[j] = (products[k, j] - sums[k] * middle[j]) * factor[j]
