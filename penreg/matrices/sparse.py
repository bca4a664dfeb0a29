"""A sparse matrix, centred and scaled implicitly."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from penreg import parallel
from penreg.compiled import kernel, prefetch
from penreg.matrices.products import interleaved
from penreg.matrices.tiles import SparseTile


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
        dtype: type = np.float64,
    ) -> np.ndarray:
        """(x - centre) * scale made dense, with a row for each of `columns` and `spare` more left unset."""
        stored = self._by_rows[rows][:, columns].T.toarray()
        tile = np.empty((len(columns) + spare, stored.shape[1]), dtype)
        tile[: len(columns)] = (stored - (centre - self.shift[columns])[:, None]) * scale[:, None]
        return tile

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
        """Each row of `vectors` times every column of (x - centre) * scale."""
        values, middle, sums = self.values, centre - self.shift, vectors.sum(axis=1)
        count = len(vectors)
        # Eight vectors at a time, interleaved, so that one cache line serves them all.
        padded = [interleaved(vectors[k : k + 8]) for k in range(0, count, 8)]
        result = np.empty((count, self.shape[1]))

        def fill(task: tuple[int, slice]) -> None:
            (k, span), arrays = task, (values.data, values.indices, values.indptr)
            some = slice(8 * k, 8 * k + 8)
            _cross(*arrays, span.start, span.stop, padded[k], sums[some], middle, scale, result[some])

        spans = parallel.shares(self.shape[1], values.nnz)
        parallel.run(fill, [(k, span) for k in range(len(padded)) for span in spans])
        return result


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


@kernel
def _cross(
    data: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    first: int,
    last: int,
    vectors: np.ndarray,
    sums: np.ndarray,
    centre: np.ndarray,
    scale: np.ndarray,
    out: np.ndarray,
) -> None:
    for j in range(first, last):
        a = b = c = d = e = f = g = h = 0.0
        for k in range(starts[j], starts[j + 1]):
            prefetch(vectors[np.uint64(rows[np.uint64(min(k + 16, len(rows) - 1))])])
            x, row = data[np.uint64(k)], vectors[np.uint64(rows[np.uint64(k)])]
            a, b, c, d = a + x * row[0], b + x * row[1], c + x * row[2], d + x * row[3]
            e, f, g, h = e + x * row[4], f + x * row[5], g + x * row[6], h + x * row[7]
        totals = a, b, c, d, e, f, g, h
        for q in range(len(sums)):
            out[q, j] = (totals[q] - centre[j] * sums[q]) * scale[j]
