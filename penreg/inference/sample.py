"""The rows that effects are estimated from, and the loss's derivatives on them.

The intercept and any absorbed factors are profiled out. Columns are held transposed: an array of them has a
row for each.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from penreg.compiled.structs import Failures
from penreg.compiled.vectors import LANES
from penreg.dataset import Dataset
from penreg.families.classes import Ordinal
from penreg.families.conditional import ConditionalLogit
from penreg.families.continuous import Gaussian
from penreg.families.survival import LEAST_LOG_RISK, FineGray
from penreg.matrices import DenseTile, Matrix, Sparse, SparseTile, Tile
from penreg.matrices.cells import LeastSquares
from penreg.problem import Problem
from penreg.solver.absorption import Absorption, factors_of, has_levels, infinite_effects, typical_information
from penreg.solver.objective import RowLoss
from penreg.solver.profiled import Search
from penreg.solver.random_effects import RandomEffects

DEPENDENT = 1e-10  # a direction with under this share of its columns' curvature is spanned by the others


def whiten(correlations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The combinations of some columns that are orthonormal, and those that are zero. Each is a column."""
    values, vectors = np.linalg.eigh(correlations) if len(correlations) != 1 else (correlations[0], np.eye(1))
    kept = values > DEPENDENT
    return vectors[:, kept] / np.sqrt(values[kept]), vectors[:, ~kept]


class Curvature:
    """For a loss that is a sum over rows."""

    def __init__(self, data: EstimationSample, eta: np.ndarray) -> None:
        self.family, self.target, self.eta = data.family, data.sample.target, eta
        self.remove, self.counts = data.residuals, data.counts
        self.slope, weights = self._derivatives(eta)
        self.weights = np.maximum(weights, 1e-30 * weights.max() + 1e-300)  # a separated row's underflows

    def _derivatives(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slope, weights = self.family.derivatives(self.target, eta[None, None].copy(), True)
        return slope[0, 0], weights[0, 0]

    @cached_property
    def dispersion(self) -> float:
        """The variance of a column's score over its curvature, if the column is unrelated to either."""
        return float(self.slope @ (self.slope / self.counts) / self.weights.sum())

    def centre(self, columns: np.ndarray) -> np.ndarray:
        """The other methods take columns that have been through this."""
        return self.remove(columns, self.weights)

    def times(self, columns: np.ndarray) -> np.ndarray:
        """The products with the Hessian in eta."""
        return columns * self.weights

    def scores(self, columns: np.ndarray) -> np.ndarray:
        """Each row's part of each column's score."""
        return columns * -self.slope

    def roots(self, columns: np.ndarray) -> np.ndarray:
        """The products with a square root of the Hessian, or with about one where rows are coupled."""
        return self.times(columns) / np.sqrt(self.weights)

    def step_in_factors(self) -> np.ndarray:
        """Newton's step in the intercept and the factors alone, in eta."""
        working = -self.slope / self.weights
        return working - self.centre(working[None])[0]

    def beyond_clusters(self, influence: np.ndarray, basis: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
        """Any parts of the covariance that `scores` leave out, each with its degrees of freedom."""
        return iter(())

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

    def times(self, columns: np.ndarray, factors: np.ndarray | None = None) -> np.ndarray:
        """`factors` multiply each risk set's part, here and in `scores`."""
        if factors is None:
            return columns * self.weights - self._expected(self._means(columns))
        return columns * self._expected(factors[None]) - self._expected(self._means(columns) * factors)

    def scores(self, columns: np.ndarray, factors: np.ndarray | None = None) -> np.ndarray:
        """The score residuals of Lin and Wei (1989). Under Efron's rule, tied events share a mean."""
        sets = self.target
        by_time = np.add.reduceat(self._means(columns), sets.ends[:-1], axis=1) / np.diff(sets.ends)
        observed = (columns - by_time[:, sets.exit - 1]) * (sets.weights * sets.event)
        if factors is not None:
            observed *= factors[sets.ends[sets.exit] - 1]
        return observed - self.times(columns, factors)

    def log_det_slope(self, basis: np.ndarray, leverage: np.ndarray) -> np.ndarray:
        means = self._means(basis)
        return (
            self.times(np.square(basis).sum(axis=0)[None])[0]
            - 2 * (basis * self._expected(means)).sum(axis=0)
            + 2 * self._expected(np.square(means).sum(axis=0)[None])[0]
        )


class OrdinalCurvature(Curvature):
    """For the cumulative logit, with the cuts profiled out. Cut k is the upper one of class k."""

    def _derivatives(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import expit

        target, rows = self.target, np.arange(len(eta))
        present, codes = np.unique(target.y.argmax(axis=0), return_inverse=True)
        ends = np.concatenate([[-np.inf], self._cuts(eta)[present[:-1]], [np.inf]])
        weights = np.ones(len(eta)) if target.weights is None else target.weights
        self.above, self.below = above, below = expit(eta - ends[codes + 1]), expit(ends[codes] - eta)
        gap = 1 / np.expm1(ends[codes + 1] - ends[codes])

        def by_cut(upper: Any, lower: Any) -> sp.csr_array:
            """Rows by cuts, from a value at each of a row's two."""
            places = np.append(rows, rows), np.append(codes + 1, codes)
            return sp.csr_array((np.append(upper, lower), places))[:, 1:-1]

        upper, lower, ones = weights * above * (1 - above), weights * below * (1 - below), np.ones(len(eta))
        self.coupling, width = by_cut(upper, lower), by_cut(ones, -ones)
        self.cut_slopes = by_cut(-weights * (above + gap), weights * (below + gap))
        hessian = (width.T * (weights * gap * (1 + gap)) @ width).toarray() + np.diag(
            self.coupling.sum(axis=0)
        )
        self.inverse = np.linalg.pinv(hessian, hermitian=True)
        return weights * (above - below), upper + lower

    def _cuts(self, eta: np.ndarray) -> np.ndarray:
        """The best ones for this linear predictor, as the solver finds them."""
        family = self.family
        assert isinstance(family, Ordinal)
        rows = family.predictors(self.target, len(eta), Failures())
        rows.count, rows.fits = len(eta), 1
        rows.lanes("eta")[:] = eta
        rows.differentiate(rows.family, rows)
        return family.estimates(self.target, rows.family)[0]

    def _cut_changes(self, columns: np.ndarray) -> np.ndarray:
        """How the best cuts move with the coefficient of each column."""
        return columns @ self.coupling @ self.inverse

    def centre(self, columns: np.ndarray) -> np.ndarray:
        return columns

    def times(self, columns: np.ndarray) -> np.ndarray:
        return columns * self.weights - self._cut_changes(columns) @ self.coupling.T

    def scores(self, columns: np.ndarray) -> np.ndarray:
        return columns * -self.slope - self._cut_changes(columns) @ self.cut_slopes.T

    def log_det_slope(self, basis: np.ndarray, leverage: np.ndarray) -> np.ndarray:
        """With the term of Cox and Snell (1968) for a curvature that is correlated with the slope."""
        above, below = self.above, self.below
        upper, lower = above * (1 - above), below * (1 - below)
        rate = (upper * (1 - 2 * above) - lower * (1 - 2 * below)) / np.maximum(upper + lower, 1e-300)
        slope = leverage * (rate - 2 * (above - below))
        return slope - self.weights * (slope.sum() / self.weights.sum())


class ConditionalCurvature(Curvature):
    """For the conditional logit. Centring takes out the sets and any other factors, under Hajek's weights."""

    def _derivatives(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.rows = rows = self.family.predictors(self.target, len(eta), Failures())
        rows.count, rows.fits = len(eta), LANES
        rows.lanes("eta")[:] = eta
        rows.differentiate(rows.family, rows)
        return rows.lanes("eta")[0, 0].copy(), rows.lanes("fisher")[0, 0].copy()

    def times(self, columns: np.ndarray) -> np.ndarray:
        products, directions = np.empty(columns.shape), self.rows.lanes("directions")[:, 0]
        for first in range(0, len(columns), LANES):
            some = columns[first : first + LANES]
            directions[: len(some)] = some
            self.rows.couple(self.rows.family, self.rows)
            products[first : first + LANES] = directions[: len(some)]
        return products

    def log_det_slope(self, basis: np.ndarray, leverage: np.ndarray) -> np.ndarray:
        """The estimates are those of the conditional likelihood itself."""
        return np.zeros(len(leverage))


class MixedCurvature(Curvature):
    """For the marginal likelihood of random intercepts. Its eta holds no effects, which are found anew.

    A random factor that lies within the clusters counts as noise, which their scores measure. Any other adds
    the covariance that its variance implies.
    """

    def __init__(self, data: EstimationSample, eta: np.ndarray) -> None:
        assert data.search is not None
        self.data, self.family, self.eta = data, data.family, eta
        self.remove, self.counts, loss = data.residuals, data.counts, data.search.loss
        self.slope, self.weights = data.search.at_one_fit(eta)
        self.scale, self.ridge = data.search.pass_.scale[0], loss.ridge[:, 0].copy()
        self.least_squares = LeastSquares(loss.cells, self.weights, self.ridge)
        self.codes = loss.cells.codes[loss.cells.of_row].T
        # The effects, and the degrees of freedom that each factor's take.
        self.modes, self.shares = loss.latest[:, 0].copy(), data.search.shares[:, 0].copy()
        self.of_ones = self.times(np.ones((1, data.n)))[0]

    def centre(self, columns: np.ndarray) -> np.ndarray:
        if self.data.absorbs or not self.data.factors:
            return self.remove(columns, self.weights)
        return columns - (columns @ self.of_ones / self.of_ones.sum())[:, None]

    def step_in_factors(self) -> np.ndarray:
        moves = self.data.factors and not self.data.absorbs
        return np.full(self.data.n, -self.slope.sum() / self.of_ones.sum() if moves else 0.0)

    def times(self, columns: np.ndarray) -> np.ndarray:
        self.least_squares.remove(left := np.array(columns, order="C"))
        return left * self.weights

    def roots(self, columns: np.ndarray) -> np.ndarray:
        """By taking out a share of each level's mean. That is exact for one factor."""
        left = columns.copy()
        for codes, ridge in zip(self.codes, self.ridge, strict=True):
            totals = np.bincount(codes, self.weights)[codes]
            shares = (1 - np.sqrt(ridge / (ridge + totals))) / totals
            for each in left:
                each -= shares * np.bincount(codes, each * self.weights)[codes]
        left *= np.sqrt(self.weights)
        squares = np.maximum((self.times(columns) * columns).sum(axis=1), 0)
        return left * np.sqrt(squares / np.maximum(np.square(left).sum(axis=1), 1e-300))[:, None]

    @cached_property
    def _crossing(self) -> list[int]:
        """The random factors that lie within no way of clustering."""

        def is_within(codes: np.ndarray, clusters: np.ndarray) -> bool:
            cluster_of = np.zeros(len(self.modes), clusters.dtype)
            cluster_of[codes] = clusters
            return bool((cluster_of[codes] == clusters).all())

        ways = self.data.ways
        return [
            k
            for k in np.flatnonzero(self.ridge).tolist()
            if not any(is_within(self.codes[k], way.codes) for way in ways)
        ]

    def scores(self, columns: np.ndarray) -> np.ndarray:
        sample, effects = self.data.sample, self.modes[self.codes]
        own = sample.family.derivatives(sample.target, (self.eta + effects.sum(axis=0))[None, None], False)[
            0
        ][0, 0]
        within = [k for k in np.flatnonzero(self.ridge) if k not in self._crossing]
        noise = effects[within].sum(axis=0) - own / self.weights
        kept = max(1 - self.shares[self._crossing].sum() / self.data.df, 0.1)
        # The last term is the determinant's part of the score.
        return (self.times(columns) * noise - columns * (self.slope - own)) / np.sqrt(kept)

    def beyond_clusters(self, influence: np.ndarray, basis: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
        for k in self._crossing:

            def by_level(columns: np.ndarray, codes: np.ndarray = self.codes[k]) -> np.ndarray:
                return np.array([np.bincount(codes, each) for each in self.times(columns)])

            totals, ones, levels = (
                by_level(influence),
                np.bincount(self.codes[k], self.of_ones),
                self.shares[k],
            )
            # Maximum likelihood understates the variance by the share of those that the columns use up.
            used = np.square(by_level(basis)).sum() + (
                0 if self.data.absorbs else ones @ ones / self.of_ones.sum()
            )
            left = max(levels - used / self.ridge[k], levels / 10, 1e-300)
            yield totals @ totals.T * (self.scale / self.ridge[k] * levels / left), max(left, 1.0)

    def log_det_slope(self, basis: np.ndarray, leverage: np.ndarray) -> np.ndarray:
        """The estimates are those of the marginal likelihood itself."""
        return np.zeros(len(leverage))


class EstimationSample:
    """The rows that bear on the coefficients. Columns are numbered from 0, without the intercept.

    Row i stands for `counts[i]` observations. `df` is their number less the rank of the intercept, strata
    or absorbed factors, and `null` is the curvature at the model that has only those.
    """

    def __init__(self, sample: Dataset, problem: Problem) -> None:
        sample, matrix = _informative(sample)
        self.family, self.fixed = sample.family, sample.absorbed and sample.absorbed.fixed
        self.absorbs, self.search = self.fixed is not None, None
        if (factors := sample.absorbed) and factors.random:
            self.family = RandomEffects(
                sample, factors, factors.cells, typical_information(sample), False
            ).loss
            self.search = Search(self.family, sample.target, Failures())
        self.sample, self.n, self.p = sample, sample.shape[0], sample.width - 1
        self.counts = np.ones(self.n) if sample.frequencies is None else sample.frequencies * 1.0
        # One or two ways of clustering. The selections, and `by_cluster`, go by the coarser.
        self.ways = sample.related.for_errors()
        self.members = self.ways[0].members() if self.ways else None
        loss = RowLoss(
            replace(sample, matrix=matrix), Problem(problem.penalty, problem.intercept, problem.centred)
        )
        self.scale = loss.basis.scale[1:]
        scaling = np.arange(1, self.p + 1), loss.basis.centre[1:], self.scale
        self.tile: Tile = (
            matrix.sparse_tile(*scaling)
            if isinstance(matrix, Sparse)
            else DenseTile(matrix.tile(slice(0, self.n), *scaling))
        )
        given = np.ones(self.p) if problem.factors is None else problem.factors
        self.kept_out = np.isinf(given)
        self.nested = self._nested_indicators() & ~self.kept_out
        self.forced = np.flatnonzero((given == 0) | self.nested)  # the columns that are always controls
        # What is profiled out, as codes by row, the factor of most levels first. An intercept has one level.
        codes = [np.zeros(self.n) if sample.strata is None else sample.strata] * problem.centred
        self.factors = sorted(map(_renumbered, self.fixed.codes.T if self.fixed else codes), key=np.max)[::-1]
        levels = self.fixed.rank() + 1 if self.fixed else sum(each.max() + 1 for each in self.factors)
        self.df, self.events = sample.nobs - int(levels), count_events(sample)
        offset = np.zeros(self.n) if sample.offset is None else sample.offset
        self.null = self.curvature(offset + (loss.origin + loss.start)[0])

    def _nested_indicators(self) -> np.ndarray:
        """A mask of the indicators of a factor whose levels each lie within one cluster.

        They are fixed effects. No lasso would select them, since one cluster's shock could explain each.
        """
        if self.members is None:
            return np.zeros(self.p, dtype=bool)
        matrix, raw = self.sample.matrix, (np.arange(1, self.p + 1), np.zeros(self.p), np.ones(self.p))
        values = (
            matrix.sparse_tile(*raw).stored
            if isinstance(matrix, Sparse)
            else matrix.tile(slice(0, self.n), *raw)
        )
        ones = sp.csr_array(values == 1, dtype=float)
        binary = (values != 0).sum(axis=1) == ones.sum(axis=1)
        nested = binary & (((ones @ self.members.T) > 0).sum(axis=1) == 1)
        # Rare features also fall within one cluster, but unlike levels they do not partition the rows.
        return nested & (np.mean(nested @ ones == 1) >= 0.5)

    def curvature(self, eta: np.ndarray) -> Curvature:
        if self.search:
            return MixedCurvature(self, eta)
        if isinstance(self.family, ConditionalLogit):
            return ConditionalCurvature(self, eta)
        if self.family.survival:
            return RiskCurvature(self, eta)
        return (OrdinalCurvature if isinstance(self.family, Ordinal) else Curvature)(self, eta)

    def residuals(self, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """From the intercept and the absorbed factors."""
        if self.fixed:
            return self.fixed.residuals(columns, weights)
        return columns - (columns @ weights / weights.sum())[:, None] if self.factors else columns

    def deviance(self, eta: np.ndarray) -> float:
        return float(self.family.deviance(self.sample.target, eta[None, None].copy())[0])

    def take(self, columns: np.ndarray | slice) -> np.ndarray:
        if isinstance(self.tile, SparseTile):
            return SparseTile(self.tile.stored[columns], self.tile.centre[columns]).dense()
        return self.tile.values[columns]

    @cached_property
    def means(self) -> np.ndarray:
        """Of the columns, in the data's units."""
        sample = self.sample
        weights = np.ones(self.n) if sample.weights is None else sample.weights
        return sample.matrix.column_sums(weights, np.zeros(self.p + 1))[0, 1:] / sample.weight

    @cached_property
    def crossed(self) -> list[sp.csr_array]:
        """For two-way clusters, the members of the second way's, and of each pair's."""
        return [way.members() for second in self.ways[1:] for way in (second, second.crossed(self.ways[0]))]

    def by_cluster(self, values: np.ndarray) -> np.ndarray:
        """Sums over the last axis. Without clusters, each row is its own."""
        return values if self.members is None else (self.members @ values.T).T


def _informative(sample: Dataset) -> tuple[Dataset, Matrix]:
    """The rows that bear on the coefficients, and their columns less any absorbed factors.

    The others are in no risk set, alone in an absorbed level, or in one whose responses are all at a bound.
    """
    if has_levels(sample):
        sample = replace(sample, absorbed=factors_of(sample), strata=None)
    if sample.absorbed is None or sample.absorbed.fixed is None:
        kept = sample.family.informative(sample.target)
        # Fine and Gray's weights depend on every row's censoring time.
        if kept is not None and kept.any() and not kept.all() and not isinstance(sample.family, FineGray):
            sample = sample.subset(np.flatnonzero(kept))
        return sample, sample.matrix
    while True:
        factors = factors_of(sample)
        fixed = factors.fixed or factors
        kept = (fixed.sums()[fixed.codes] > 1).all(axis=1) & infinite_effects(sample, fixed)[1]
        if kept.all():
            plain = Dataset(
                Gaussian(), sample.matrix, sample.y, sample.weights, absorbed=replace(fixed, conditioned=None)
            )
            if factors.conditioned is not None:
                sample = replace(
                    sample, family=ConditionalLogit(), strata=factors.codes[:, factors.conditioned]
                )
            return sample, Absorption(plain).within.matrix
        if not kept.any():
            raise ValueError("The absorbed factors fit every row exactly, so no effect can be estimated.")
        sample = sample.subset(np.flatnonzero(kept))


def count_events(sample: Dataset) -> int:
    """What limits the size of a model: events, all but the commonest class, positive counts, or all rows."""
    family = sample.family
    counts = np.ones(sample.shape[0], dtype=int) if sample.frequencies is None else sample.frequencies
    if family.survival:
        return int(sample.y[2] @ counts)
    if family.multiclass:
        return int(sample.nobs - (sample.y @ counts).max())
    kinds = family.fold_strata(sample.y)
    return min(int(each @ counts) or sample.nobs for each in (kinds != 0, kinds != 2))


def _renumbered(codes: np.ndarray) -> np.ndarray:
    return np.unique(codes, return_inverse=True)[1]
