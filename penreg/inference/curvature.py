"""The loss around one linear predictor, with the intercept and any absorbed factors profiled out.

Columns are held transposed: an array of them has a row for each.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from penreg.families.base import Family
from penreg.families.survival import LEAST_LOG_RISK

Remove = Callable[[np.ndarray, np.ndarray], np.ndarray]

DEPENDENT = 1e-10  # a direction with under this share of its columns' curvature is spanned by the others


def whiten(correlations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The combinations of some columns that are orthonormal, and those that are zero. Each is a column."""
    values, vectors = np.linalg.eigh(correlations) if len(correlations) != 1 else (correlations[0], np.eye(1))
    kept = values > DEPENDENT
    return vectors[:, kept] / np.sqrt(values[kept]), vectors[:, ~kept]


class Curvature:
    """For a loss that is a sum over rows."""

    def __init__(self, family: Family, target: Any, eta: np.ndarray, remove: Remove) -> None:
        """`remove(columns, weights)` gives their residuals from the intercept and the factors."""
        self.family, self.target, self.eta, self.remove = family, target, eta, remove
        self.slope, weights = self._derivatives(eta)
        self.weights = np.maximum(weights, 1e-30 * weights.max() + 1e-300)  # a separated row's underflows

    def _derivatives(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slope, weights = self.family.derivatives(self.target, eta[None, None].copy(), True)
        return slope[0, 0], weights[0, 0]

    @cached_property
    def dispersion(self) -> float:
        """The variance of a column's score over its curvature, if the column is unrelated to either."""
        return float(self.slope @ self.slope / self.weights.sum())

    def centre(self, columns: np.ndarray) -> np.ndarray:
        """The other methods take columns that have been through this."""
        return self.remove(columns, self.weights)

    def times(self, columns: np.ndarray) -> np.ndarray:
        """The products with the Hessian in eta."""
        return columns * self.weights

    def scores(self, columns: np.ndarray) -> np.ndarray:
        """Each row's part of each column's score."""
        return columns * -self.slope

    def log_det_slope(self, basis: np.ndarray, leverage: np.ndarray) -> np.ndarray:
        """The slope in eta of the Hessian's log determinant. `basis` is orthonormal under the Hessian."""
        above, below = (self._derivatives(self.eta + step)[1] for step in (1e-4, -1e-4))
        return leverage * (above - below) / (2e-4 * self.weights)


class RiskCurvature(Curvature):
    """For a partial likelihood. A row's weight is its expected events, and its risk sets centre it."""

    def _derivatives(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sets = self.target
        self.risks = np.exp(np.maximum(eta - eta.max(), LEAST_LOG_RISK))
        self.totals = sets.denominators(self.risks[None])[0]
        expected = self._expected(np.ones((1, len(self.totals))))[0]
        return expected - sets.weights * sets.event, expected

    def _means(self, columns: np.ndarray) -> np.ndarray:
        """In each risk set, weighted by the risks."""
        return self.target.denominators(columns * self.risks) / self.totals

    def _expected(self, values: np.ndarray) -> np.ndarray:
        """For each row, the sum over risk sets of `values` times the events expected of it there."""
        sets = self.target
        return sets.to_rows(values * (sets.masses / self.totals)) * (self.risks * sets.weights)

    def centre(self, columns: np.ndarray) -> np.ndarray:
        return columns

    def times(self, columns: np.ndarray) -> np.ndarray:
        return columns * self.weights - self._expected(self._means(columns))

    def scores(self, columns: np.ndarray) -> np.ndarray:
        """The score residuals of Lin and Wei (1989). Under Efron's rule, tied events share a mean."""
        sets, means = self.target, self._means(columns)
        by_time = np.add.reduceat(means, sets.ends[:-1], axis=1) / np.diff(sets.ends)
        observed = (columns - by_time[:, sets.exit - 1]) * (sets.weights * sets.event)
        return observed - columns * self.weights + self._expected(means)

    def log_det_slope(self, basis: np.ndarray, leverage: np.ndarray) -> np.ndarray:
        means = self._means(basis)
        return (
            self.times(np.square(basis).sum(axis=0)[None])[0]
            - 2 * (basis * self._expected(means)).sum(axis=0)
            + 2 * self._expected(np.square(means).sum(axis=0)[None])[0]
        )
