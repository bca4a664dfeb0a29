"""Sums of squares and products that add across folds and partitions without losing digits.

Each is taken about a `centre` that lies among the data, so a column's mean never swamps its spread.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from penreg import parallel
from penreg.compiled import kernel
from penreg.matrices import PANEL, Dense, Matrix, inner_products


@dataclass(frozen=True)
class ColumnMoments:
    """Weighted sums of each column of [1, X], less its centre, and of its square."""

    centre: np.ndarray
    sums: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(cls, matrix: Matrix, weights: np.ndarray) -> ColumnMoments:
        centre = _central_row(matrix, np.argmax(weights, keepdims=True))
        return cls(centre, *matrix.column_sums(weights, centre))

    @classmethod
    def of_each(cls, matrix: Dense, weights: np.ndarray) -> list[ColumnMoments | None]:
        """For each row of `weights`, from one pass. None where the shared centre would cost digits."""
        centre = _central_row(matrix, _probes(matrix.shape[0]))
        found = (
            cls(centre, *sums)
            for sums in matrix.column_sums(weights, centre).reshape(2, len(weights), -1).swapaxes(0, 1)
        )
        return [
            None if (each.sums**2 > (1 - 1e-4) * each.weight * each.squares)[1:].any() else each
            for each in found
        ]

    @property
    def weight(self) -> float:
        return float(self.sums[0])

    def about(self, centre: np.ndarray) -> ColumnMoments:
        move = self.centre - centre
        sums = self.sums + self.weight * move
        return ColumnMoments(centre, sums, self.squares + move * (self.sums + sums))

    def __add__(self, other: ColumnMoments) -> ColumnMoments:
        other = other.about(self.centre)
        return ColumnMoments(self.centre, self.sums + other.sums, self.squares + other.squares)


@dataclass(frozen=True)
class Moments:
    """The weighted inner products of the columns of [1, X, Y], each less its centre."""

    centre: np.ndarray
    products: np.ndarray

    def columns(self, count: int | None = None) -> ColumnMoments:
        return ColumnMoments(self.centre[:count], self.products[0, :count], self.products.diagonal()[:count])

    def about(self, centre: np.ndarray) -> Moments:
        move = self.centre - centre
        if not move.any():
            return self
        midway = self.products[0] + self.products[0, 0] * move / 2
        products = np.stack([move, midway], axis=1) @ np.stack([midway, move])
        products += self.products
        return Moments(centre, products)

    def standardized(self, centred: bool, scale: np.ndarray) -> np.ndarray:
        """The mean products of the columns, about their means or else about zero, each times its `scale`."""
        # The mean is taken as a difference from the centre, since it is itself rounded when it is large.
        move = self.products[0] / -self.products[0, 0] if centred else self.centre.copy()
        move[0], result = 0.0, np.empty_like(self.products)
        _standardize(self.products, move, scale, result)
        return result

    def __add__(self, other: Moments) -> Moments:
        return Moments(self.centre, self.products + other.about(self.centre).products)

    def squared_errors(self, columns: np.ndarray, coefs: np.ndarray) -> np.ndarray:
        """The weighted sum of squared errors for each of (fits, columns, responses) coefficients."""
        fits, _, outputs = coefs.shape
        used = np.flatnonzero(coefs.any(axis=(0, 2)) | (columns == 0))
        places = np.append(columns[used], np.arange(len(self.centre) - outputs, len(self.centre)))
        weights = np.concatenate([coefs[:, used], np.tile(-np.eye(outputs), (fits, 1, 1))], axis=1)
        weights = weights.transpose(0, 2, 1).reshape(fits * outputs, -1)
        weights[:, 0] += weights @ self.centre[places]
        squares = (weights @ self.products[places].take(places, axis=1) * weights).sum(axis=1)
        return np.maximum(squares.reshape(fits, outputs).sum(axis=1), 0)

    def without(self, cell: Moments, others: Sequence[Moments]) -> Moments:
        """These moments less one cell's. All share a centre, and `others` are the remaining cells."""
        products = self.products - cell.products
        # Where the cell holds nearly all of a column, the difference would be mostly rounding.
        lost = np.flatnonzero(products.diagonal() < 1e-3 * self.products.diagonal())
        if len(lost):
            products[lost] = sum(other.products[lost] for other in others)
            products[:, lost] = products[lost].T
        return Moments(self.centre, products)


def moments_by_cell(
    matrix: Matrix, responses: np.ndarray, weights: np.ndarray | None, cells: np.ndarray | None, count: int
) -> tuple[Moments, ...]:
    """The Moments of each of `count` cells of rows, in one pass. `responses` has a row for each response."""
    n, p = matrix.shape
    probes = _probes(n)
    centre = np.concatenate([_central_row(matrix, probes), np.sort(responses[:, probes])[:, 4]])
    columns, ones, width = np.arange(p), np.ones(p), len(centre)

    def visit(span: slice) -> tuple[np.ndarray, ...]:
        rows: slice | np.ndarray = span
        edges: Any = 0, span.stop - span.start
        if cells is not None:
            rows = span.start + np.argsort(cells[span], kind="stable")
            edges = np.searchsorted(cells[rows], np.arange(count + 1))
        tile = matrix.tile(rows, columns, centre[:p], ones, spare=len(responses))
        tile[p:] = responses[:, rows] - centre[p:, None]
        if weights is not None:
            tile *= np.sqrt(weights[rows])
        return tuple(inner_products(tile[:, start:stop]) for start, stop in pairwise(edges))

    # Each cell gets enough rows from a tile to make its product worth the adding up.
    height = max(1024, (1 << 17) // width, 2 * width) * min(count, 8)
    height = min(height, max((1 << 23) // width, 256))
    # Wide tiles share out their panels; threads of their own would each hold every cell's sum.
    products = parallel.total(visit, parallel.spans(n, height), n * width if width <= PANEL else 0)
    return tuple(Moments(centre, cell) for cell in products)


@kernel
def _standardize(products: np.ndarray, move: np.ndarray, scale: np.ndarray, out: np.ndarray) -> None:
    weight = products[0, 0]
    for i in range(len(move)):
        own, midway, factor = move[i], products[0, i] + weight * move[i], scale[i] / weight
        for j in range(len(move)):
            out[i, j] = (products[i, j] + own * products[0, j] + midway * move[j]) * factor * scale[j]


def _central_row(matrix: Matrix, probes: np.ndarray) -> np.ndarray:
    """A value of each column, so that a constant column becomes exactly zero."""
    centre = matrix.central_row(probes).copy()
    centre[0] = 0.0
    return centre


def _probes(n: int) -> np.ndarray:
    return np.arange(9) * (n - 1) // 8
