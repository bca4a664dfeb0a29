"""A dataset with random intercepts, set up for the solver: its loss, and the spreads of its columns."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from penreg import parallel
from penreg.dataset import CHUNK_ENTRIES, Dataset
from penreg.matrices import Dense
from penreg.matrices.cells import Cells, LeastSquares
from penreg.matrices.indicators import Indicators
from penreg.matrices.moments import ColumnMoments
from penreg.solver.profiled import Profiled, Solved
from penreg.solver.variances import (
    LEAST_RATIO,
    MOST_RATIO,
    Determinant,
    KnownScale,
    NormalScale,
    Scale,
    Scoring,
    TabulatedScale,
    Variances,
)

MOST_SUMMARIZED = 500  # columns, whose inner products are decomposed


def observations(dataset: Dataset) -> int:
    return getattr(dataset, "nobs", dataset.shape[0])


def unit_weight(dataset: Dataset) -> float:
    """That of one observation. Weights are relative, unless they are a proportion's or a rate's divisor."""
    is_rate = dataset.family.link == "log" and (dataset.y % 1).any()
    counts = is_rate or dataset.family.weights_are_trials(dataset.y)
    return 1.0 if counts else dataset.weight / observations(dataset)


def fixed_weights(cells: Cells, weights: np.ndarray | None, random: np.ndarray) -> np.ndarray:
    """Each fixed level's total weight, and 0 for a random one."""
    by_cell = np.bincount(cells.of_row, weights).repeat(len(random))
    return np.bincount(cells.codes.ravel(), by_cell) * np.repeat(~random, np.diff(cells.starts))


class RandomEffects:
    """`dataset` is for the solver. It is the given one with another family, or else a `Summary` of that."""

    def __init__(
        self, dataset: Dataset, factors: Indicators, cells: Cells, information: float, summarizes: bool = True
    ) -> None:
        family, random = dataset.family, np.isin(cells.factors, factors.random)
        self.factors, self.scale = factors, _scale(dataset, factors)
        self.places = np.argsort(cells.factors)[
            list(factors.random)
        ]  # of the random factors among the cells'
        # The search starts from the ratio that shrinks a typical level by half.
        start = np.diff(cells.starts)[random] / (dataset.weight * information)
        least, most = LEAST_RATIO * start, MOST_RATIO * start
        if family.n_estimated:
            start, least, most = map(np.append, (start, least, most), family.parameter_range(dataset.target))
        self.summary = (
            Summary.of(dataset, cells) if summarizes and family.quadratic and len(random) == 1 else None
        )
        if self.summary:
            dataset, cells = self.summary.dataset, self.summary.cells
        determinant = Determinant(cells, information * fixed_weights(cells, dataset.weights, random))
        variances = Variances(random, determinant, self.scale, Scoring(start, least, most))
        self.loss = Profiled.of(family, cells, information, variances)
        self.dataset = replace(dataset, family=self.loss)

    def of(self, found: Solved, coefs: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The effects of some fits; and their variances in the order of the formula, and then the scale."""
        variances, effects = found.variances[:, [*self.places, -1]], found.effects
        if self.summary:
            return self.summary.effects(coefs, columns, variances[:, 0] / variances[:, 1]), variances
        for k, own in zip(self.factors.random, variances.T, strict=False):
            effects[own == 0, self.factors.spans[k]] = 0.0
        return effects, variances

    # A column that varies mostly between levels tells much less of its coefficient than its spread suggests.
    # So it is standardized by its information, under the variances of the model that has only a constant.

    @cached_property
    def _least_squares(self) -> LeastSquares:
        dataset, loss = self.dataset, self.loss
        offset = np.zeros(dataset.shape[0]) if dataset.offset is None else dataset.offset
        weights = np.ones(dataset.shape[0]) if dataset.weights is None else dataset.weights
        constant = loss.start(np.average(dataset.y, 1, weights)) - np.average(offset, weights=weights)
        next(loss.along(dataset.target, [(offset + constant)[None]]))
        return LeastSquares(loss.cells, weights, loss.ridge[:, 0] / loss.information)

    def _with_products(self, columns: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> tuple[Any, Any]:
        """Some columns, and their products with the inverse of the rows' covariance."""
        values = self.dataset.matrix.tile(
            slice(0, self.dataset.shape[0]), columns, centre[columns], scale[columns]
        )
        self._least_squares.remove(products := values.copy())
        products *= self._least_squares.weights
        return values, products

    def column_moments(self, centred: bool) -> ColumnMoments:
        """With each column's information in the place of its sum of squares."""
        (n, width), weights = self.dataset.shape, self._least_squares.weights
        plain = ColumnMoments.of(self.dataset.matrix, weights)
        centre, squares = (plain.centre + plain.sums / plain.weight) * centred, np.zeros(width)
        for some in parallel.spans(width, max(CHUNK_ENTRIES // n, 4)):
            pair = self._with_products(np.arange(some.start, some.stop), centre, np.ones(width))
            squares[some] = np.einsum("ji,ji->j", *pair)
        squares[0] = plain.weight
        return ColumnMoments(centre, np.append(plain.weight, np.zeros(width - 1)), squares)

    def group_products(self, groups: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """The information within each row of `groups`, per unit of weight."""
        pairs = (self._with_products(group, centre, scale) for group in groups)
        return np.array([values @ products.T for values, products in pairs]) / self.dataset.weight


def _scale(dataset: Dataset, factors: Indicators) -> Scale:
    family, target, count = dataset.family, dataset.target, observations(dataset)
    levels = factors.fixed.rank() + 1 if factors.fixed else 0
    if family.quadratic:
        return NormalScale(max(count - levels, 1), getattr(dataset, "log_weights", 0.0))
    family = family.at(np.zeros(family.n_estimated))
    eta = np.full(dataset.y.shape, family.start(np.average(dataset.y, 1, dataset.weights))[0])
    deviance = float(family.deviance(target, eta))
    if family.estimates_scale:
        return TabulatedScale(family, target, max(deviance / count, 1e-100), levels)
    return KnownScale(unit_weight(dataset), family.log_likelihood(target, eta, 1.0) + deviance / 2)


@dataclass(eq=False)
class _Points(Dataset):
    nobs: int = 0  # that they stand for


@dataclass(frozen=True)
class Summary:
    """A few rows with the same likelihood as a gaussian dataset that has one random factor.

    That depends on the rows only through their inner products within the levels, and through the mean and the
    covariance of the means of the levels of each size. Pairs of points about a mean reproduce a covariance.
    """

    dataset: Dataset
    cells: Cells
    means: np.ndarray  # of each column in the given levels, with the response in the intercept's place
    sizes: np.ndarray  # their weights

    @classmethod
    def of(cls, dataset: Dataset, cells: Cells) -> Summary | None:
        """None if it would not be much smaller."""
        (n, width), codes = dataset.shape, cells.levels[cells.of_row]
        weights = np.ones(n) if dataset.weights is None else dataset.weights
        sizes = np.bincount(codes, weights, cells.pinned + 1)
        _, kinds, counts = np.unique(sizes[cells.levels], return_inverse=True, return_counts=True)
        few = width <= MOST_SUMMARIZED and 2 * (np.minimum(counts, 2 * width).sum() + 2 * width) < n
        if not few or not isinstance(dataset.matrix, Dense):
            return None

        def columns(rows: slice) -> np.ndarray:
            values = dataset.matrix.tile(rows, np.arange(width), centre, np.ones(width))
            values[0] = dataset.y[0, rows]
            return values.T

        centre, spans = (
            dataset.matrix.central_row(np.zeros(1, int)),
            parallel.spans(n, CHUNK_ENTRIES // width),
        )
        centre[0], means, within = 0.0, np.zeros((len(sizes), width)), np.zeros((width, width))
        for rows in spans:
            own, count = codes[rows], rows.stop - rows.start
            entries = weights[rows] / sizes[own], own, np.arange(count + 1)
            means += sp.csc_array(entries, (len(sizes), count)) @ columns(rows)
        for rows in spans:
            left = columns(rows) - means[codes[rows]]
            within += (left.T * weights[rows]) @ left
        if not np.isfinite(within).all():
            return None

        points, copies, sizes_of = [], [], []
        for members in np.split(cells.levels[np.argsort(kinds, kind="stable")], np.cumsum(counts)[:-1]):
            own = means[members]
            if len(members) > 2 * width:
                own = _points(own.mean(axis=0), np.atleast_2d(np.cov(own.T, bias=True)))
            points.append(own)
            copies.append(np.full(len(own), len(members) / len(own)))
            sizes_of.append(np.full(len(own), sizes[members[0]]))
        values, shares = np.concatenate(points), np.concatenate(copies)
        weights, big = shares * np.concatenate(sizes_of), np.argmax(shares * np.concatenate(sizes_of))
        # The heaviest level has rows about its mean, which carry the variation within all the levels.
        spread = _points(values[big], within / weights[big])
        values, levels = np.vstack([values, spread]), np.append(np.arange(len(values)), [big] * len(spread))
        weights[big] /= len(spread)
        values, weights, levels = (np.delete(each, big, 0) for each in (values, weights[levels], levels))
        own_cells = Cells(levels[:, None], len(shares))
        own_cells.copies = shares
        matrix, y = Dense.of(values[:, 1:] + centre[1:]), np.ascontiguousarray(values[:, :1].T)
        small = _Points(dataset.family, matrix, y, weights, nobs=observations(dataset))
        return cls(small, own_cells, means + centre, sizes)

    def effects(self, coefs: np.ndarray, columns: np.ndarray, ratios: np.ndarray) -> np.ndarray:
        """Each level's mean residual, shrunk."""
        signed = np.zeros((len(coefs), self.means.shape[1]))
        signed[:, columns], signed[:, 0] = -coefs, 1.0
        residuals, odds = signed @ self.means.T, np.outer(ratios, self.sizes)
        residuals -= coefs[:, :1]
        residuals *= odds
        odds += 1
        return np.divide(residuals, odds, out=residuals)


def _points(mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Twice as many as there are columns, with this mean and this covariance."""
    spreads = np.sqrt(covariance.diagonal())
    units = np.where(spreads > 0, spreads, 1.0)
    values, vectors = np.linalg.eigh(covariance / np.outer(units, units))
    steps = (vectors * np.sqrt(len(mean) * values * (values > 1e-14))).T * spreads
    return mean + np.vstack([steps, -steps])
