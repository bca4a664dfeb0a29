"""An array of any dtype and layout, read in small float64 tiles and never copied whole."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from penreg import parallel
from penreg.compiled import kernel
from penreg.matrices.products import add_cross, in_lanes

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

    def is_mostly_zeros(self, share: float) -> bool:
        """Whether some rows spread through it have no more than this share of other values."""
        some = self.values[:: len(self.values) // 64 + 1]
        return bool(np.count_nonzero(some) <= share * some.size)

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
        tile = np.empty((1, len(columns) + spare, len(chosen)))
        gather(self.values, chosen, columns, centre, scale, tile)
        return tile[0]

    def panels(
        self, rows: slice, columns: np.ndarray, centre: np.ndarray, scale: np.ndarray, height: int
    ) -> np.ndarray:
        """`tile`, cut into runs of `height` rows, a multiple of 24. The last is partly left unset."""
        chosen = self.rows[rows]
        panels = np.empty((-(-len(chosen) // height), len(columns), height))
        gather(self.values, chosen, columns, centre, scale, panels)
        return panels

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
        self, vectors: np.ndarray, centre: np.ndarray, scale: np.ndarray, remoteness: float
    ) -> np.ndarray:
        """Every column of (x - centre) * scale times `vectors`. They and the result are from `in_lanes`.

        `remoteness` is the largest ratio of a column's centre to its spread.
        """
        (n, p), lanes = self.shape, vectors.shape[1]
        # Held-out rows are multiplied by zero, so they must be few. They are finite: the full fit checked.
        in_place = self.values.dtype == float and self.values.flags.aligned and 2 * n > len(self.values)
        in_place = in_place and remoteness < FAR_FROM_ZERO
        if in_place and n < len(self.values):
            n, given, vectors = len(self.values), vectors, in_lanes(len(self.values), lanes)
            vectors[self.rows] = given

        def add(rows: slice, span: slice, out: np.ndarray) -> np.ndarray:
            if in_place:
                add_cross(self.values[rows, span.start - 1 : span.stop - 1], vectors[rows], out[span])
                return out
            for some in parallel.spans(span.stop, 256, span.start):
                for few in parallel.spans(rows.stop, 512, rows.start):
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
