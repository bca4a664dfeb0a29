"""An array of any dtype and layout, read in small float64 tiles and never copied whole."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from penreg import parallel
from penreg.compiled import kernel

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
    ) -> np.ndarray:
        """(x - centre) * scale, with a row for each of `columns` and `spare` more left unset."""
        chosen = self.rows[rows]
        tile = np.empty((len(columns) + spare, len(chosen)))
        gather(self.values, chosen, columns, centre, scale, tile)
        return tile

    def column_sums(self, weights: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """The weighted sums of x - centre and of its square, as two rows."""
        columns, ones = np.arange(self.shape[1]), np.ones(self.shape[1])

        def visit(rows: slice, span: slice) -> np.ndarray:
            sums = np.empty((2, span.stop - span.start))
            _sums_and_squares(self.tile(rows, columns[span], centre[span], ones[span]), weights[rows], sums)
            return sums

        return self._scan(visit, 2, self.shape, TILE_ENTRIES)

    def cross(
        self, vectors: np.ndarray, centre: np.ndarray, scale: np.ndarray, remoteness: float
    ) -> np.ndarray:
        """Each row of `vectors` times every column of (x - centre) * scale.

        `remoteness` is the largest ratio of a column's centre to its spread.
        """
        flags = self.values.flags
        blas_ready = self.values.dtype == float and (flags.c_contiguous or flags.f_contiguous)
        # Held-out rows are multiplied by zero, so they must be few. They are finite: the full fit checked.
        if blas_ready and remoteness < FAR_FROM_ZERO and 2 * len(self.rows) > len(self.values):
            return self._cross_in_place(vectors, centre, scale)
        columns = np.arange(self.shape[1])

        def visit(rows: slice, span: slice) -> np.ndarray:
            return vectors[:, rows] @ self.tile(rows, columns[span], centre[span], scale[span]).T

        return self._scan(visit, len(vectors), self.shape, TILE_ENTRIES)

    def _cross_in_place(self, vectors: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
        if len(self.rows) < len(self.values):
            padded = np.zeros((len(vectors), len(self.values)))
            padded[:, self.rows] = vectors
            vectors = padded

        def visit(rows: slice, span: slice) -> np.ndarray:
            part, sums = vectors[:, rows], vectors[:, rows].sum(axis=1)[:, None]
            products = part @ self.values[rows, max(span.start - 1, 0) : span.stop - 1]
            if span.start == 0:
                products = np.hstack([sums, products])
            products -= sums * centre[span]
            products *= scale[span]
            return products

        return self._scan(visit, len(vectors), (len(self.values), self.shape[1]), 16 * TILE_ENTRIES)

    def _scan(
        self, visit: Callable[[slice, slice], np.ndarray], depth: int, shape: tuple[int, int], entries: int
    ) -> np.ndarray:
        """Sum `visit` down the rows for every span of columns, with threads along the longer side."""
        n, p = shape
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


@kernel
def _sums_and_squares(tile: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    for k in range(len(tile)):
        total = squares = 0.0
        for i in range(len(weights)):
            weighted = weights[i] * tile[k, i]
            total += weighted
            squares += weighted * tile[k, i]
        out[0, k], out[1, k] = total, squares
