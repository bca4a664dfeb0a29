"""Some standardized columns on some rows, held transposed: a tile has a row for each column of X.

The first is the intercept's.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from penreg import parallel
from penreg.matrices.products import inner_products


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
