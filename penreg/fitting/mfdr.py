"""The number of columns that noise alone would get selected (Breheny 2019; Miller and Breheny 2019).

A noise column is selected when its score passes its threshold. The papers take the score's variance from the
model. Here it is the larger of that and the empirical variance, which holds however the noise varies and
however the rows are related.
"""

from __future__ import annotations

from functools import partial

import numpy as np
import scipy.sparse as sp

from penreg import parallel
from penreg.dataset import Chunk, Dataset, Imputations, Selection
from penreg.families.base import Family
from penreg.families.conditional import ConditionalLogit
from penreg.fitting.fit import Fit
from penreg.matrices import DenseTile, Sparse, Tile
from penreg.problem import Problem
from penreg.solver import along_path
from penreg.solver.objective import Objective, make_loss
from penreg.solver.path import Segment
from penreg.tables.imputations import IN_EVERY_TABLE

MOST_SAVED_ENTRIES = 50_000_000  # of a wide X
TARGET = 0.1  # of the rule "mfdr"
BLOCK_ENTRIES = 1 << 22  # the most to hold at once of anything that has an entry for each column


def why_no_mfdr(family: Family, problem: Problem, outputs: int, adaptive: bool) -> str | None:
    """Why such a fit has none, and what to do; None if it has one."""
    if adaptive:
        return "adaptive=True, whose thresholds depend on the noise that they are to keep out. Fit without it"
    if isinstance(family, ConditionalLogit):
        return "the conditional logit, whose rows have no scores of their own. Use effects() or stability()"
    if outputs > 1:
        return "several responses or classes, whose coefficients enter together. Use stability()"
    if problem.data_driven:
        return "s(), pairs() or fuse(), whose columns the response helped to choose. Use validate()"
    if problem.absorbs:
        return "absorb() or (1 | g). Use effects() or stability()"
    if not problem.selects:
        return f"{problem.penalty}, which selects no columns. Use the lasso, the elastic net, MCP or SCAD"
    if problem.groups is not None and (
        problem.overlaps is not None or np.bincount(problem.groups).max(initial=0) > 1
    ):
        return "groups of columns. Fit without groups"
    return None


def unavailable(fit: Fit) -> str | None:
    return why_no_mfdr(fit.family, fit.problem, fit.outputs, fit.plan.adaptive)


def position(fit: Fit) -> int:
    """Of the smallest lambda whose mFDR is at most `TARGET`."""
    rates = expected_false(fit) / np.maximum(n_selected(fit), 1)
    if not (rates <= TARGET).any():
        raise ValueError(
            f"No lambda on the path has an mFDR of at most {TARGET:g}; the least is {rates.min():.2g}. "
            "Add larger lambdas."
        )
    return int(np.flatnonzero(rates <= TARGET)[-1])


def n_selected(fit: Fit) -> np.ndarray:
    """The number of penalized columns selected at each lambda. A free column is no discovery."""
    factors = fit.problem.factors
    if factors is None:
        return fit.n_nonzero
    return (fit.coefs[:, 1 + np.flatnonzero(factors)] != 0).sum(axis=1)


def expected_false(fit: Fit) -> np.ndarray:
    """At every lambda."""
    with parallel.threads(fit.plan.threads):
        return fit.kept("expected_false", lambda: _expected_false(fit))


def to_save(fit: Fit) -> np.ndarray | None:
    """`expected_false`, unless it has not been asked for and would take a good part of the fit's own time."""
    is_costly = fit.n_columns > fit.n_rows and fit.n_rows * fit.n_columns > MOST_SAVED_ENTRIES
    if unavailable(fit) or (is_costly and "expected_false" not in fit.extras):
        return None
    return expected_false(fit)


def _expected_false(fit: Fit) -> np.ndarray:
    from scipy.special import ndtr

    noise, lambdas = NoiseScores(fit), fit.penalized.lambdas[:, None]
    terms = noise.objective.penalties
    sides = (terms.lower < 0).astype(float) + (terms.upper > 0)  # a bound at zero shuts one of them
    penalized = np.flatnonzero((noise.objective.factors > 0) & (sides > 0))
    expected = np.zeros(len(lambdas))
    for span in parallel.spans(len(penalized), noise.width) if len(penalized) else ():
        blocks = penalized[span]
        curvature, variance = noise.moments(blocks)
        threshold = lambdas * terms.l1[blocks]
        if terms.exact:  # where a coordinate's own problem is not convex, its threshold is below lambda
            threshold *= terms.shape.threshold(curvature + lambdas * terms.l2[blocks])
        with np.errstate(divide="ignore", invalid="ignore"):
            expected += ndtr(-np.nan_to_num(threshold / np.sqrt(variance))) @ sides[blocks]
    return np.minimum(expected, n_selected(fit))


class NoiseScores:
    """The mean loss's slope in each standardized column at each lambda, if the column is noise."""

    def __init__(self, fit: Fit) -> None:
        self.rows, self.path = rows, path = fit.rows("mfdr()"), fit.penalized
        kept, problem = fit.kept_solver, fit.problem
        self.objective = kept.objective if kept else Objective(make_loss(rows, problem), problem)
        self.loss = loss = self.objective.loss
        in_memory, family = isinstance(rows, Dataset), loss.family
        ways = list(rows.related.for_errors()) if in_memory else []
        self.imputations = rows.related.imputations if in_memory else None
        self.members = [way.members() for way in (*ways, *(each.crossed(ways[0]) for each in ways[1:]))]

        # Weights are relative, so an observation has their mean. Rows in no risk set do not count.
        self.centre, count, weight = loss.basis.centre, rows.nobs if in_memory else loss.n_rows, loss.weight
        mask = family.informative(rows.target) if in_memory and not family.by_rows else None
        if mask is not None and mask.any() and not mask.all():
            part = rows.subset(np.flatnonzero(mask))
            self.centre = make_loss(part, Problem(problem.penalty, intercept=False)).basis.centre
            count, weight = part.nobs, part.weight
        has_trials = family.labels is not None and rows.total(_has_trials)
        mean_weight = 1.0 if has_trials else weight / count  # a proportion's weight is its number of trials

        # The share of the noise's variance that fitting leaves in the residuals.
        self.kept = np.maximum(1 - (fit.n_nonzero + problem.intercept) / count, 0)[:, None]
        self.dispersion = np.full_like(self.kept, mean_weight)
        if family.quadratic:
            self.dispersion = _divided(np.maximum(path.deviance, 0)[:, None] / count, self.kept)
        elif family.estimates_scale or family.location:
            squares, curvatures = rows.total(_sums_of_squares, path.segments, self._select(np.zeros(1, int)))
            self.dispersion = _divided(squares / curvatures, self.kept)
        # With equal weights and independent rows, least squares already estimates the noise's variance.
        equal = np.isclose(fit.log_weights / count, np.log(weight / count), rtol=0, atol=1e-9)
        self.trusts_model = family.quadratic and equal and not ways
        dense = in_memory and not isinstance(rows.matrix, Sparse)
        held = [
            loss.n_rows * (dense and (bool(ways or self.imputations) or not family.by_rows)),
            len(path.lambdas),
        ]
        self.width = max(BLOCK_ENTRIES // max([*held, *(each.shape[0] for each in self.members)]), 1)
        self.kept_by_cluster = [self._kept_by_cluster(fit, each) for each in self.members[:2]]

    def moments(self, blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Lambdas by columns: the loss's curvature, and the variance of its slope."""
        loss, selection = self.loss, self._select(self.loss.basis.leaders[blocks])
        by_row, *curvatures = self.rows.total(_sums_of_squares, self.path.segments, selection)
        curvature = curvatures[0] / loss.weight if curvatures else loss.basis.spread[blocks] ** 2
        empirical = self._by_cluster(selection) if self.members else _divided(by_row, self.kept)
        variance = self.dispersion * curvature * loss.weight
        margin = 0.0
        if self.trusts_model:  # until a column's own variance is four standard errors above that
            squares, fourths = self.rows.total(_powers, selection)
            margin = 4 * np.sqrt(2 * fourths) / np.maximum(squares, 1e-300)
        variance = np.where(empirical > variance * (1 + margin), empirical, variance)
        if self.imputations:
            variance += self._between_tables(selection, self.imputations)
        return curvature, variance / loss.weight**2

    def _select(self, columns: np.ndarray) -> Selection:
        return Selection(columns, self.centre[columns], self.loss.basis.scale[columns], np.zeros(1))

    def _tile(self, selection: Selection) -> Tile:
        matrix, scaling = self.rows.matrix, (selection.columns, selection.centre, selection.scale)
        if isinstance(matrix, Sparse):
            return matrix.sparse_tile(*scaling)
        return DenseTile(np.asfortranarray(matrix.tile(slice(0, matrix.shape[0]), *scaling)))

    def _by_cluster(self, selection: Selection) -> np.ndarray:
        tile = self._tile(selection)

        def measure(dataset: Dataset, eta: np.ndarray) -> np.ndarray:
            slopes = dataset.family.derivatives(dataset.target, eta, False)[0][:, 0]
            totals = ([_squared_totals(tile, way, each) for each in slopes] for way in self.members)
            return np.stack([np.transpose(each) for each in totals])

        sums = along_path.evaluate(self.rows, self.path.segments, measure).transpose(0, 2, 1)
        found = list(map(_divided, sums, self.kept_by_cluster))
        if len(found) == 1:
            return found[0]
        # Two ways add up, less what both count; but that is never less than either.
        return np.maximum(*found[:2]) + np.maximum(np.minimum(*found[:2]) - sums[2], 0)

    def _between_tables(self, selection: Selection, imputations: Imputations) -> np.ndarray:
        """What the uncertainty of the imputed values adds, by Rubin's rules."""
        tile, count, varies = self._tile(selection), imputations.size, imputations.tables != IN_EVERY_TABLE
        rows = np.flatnonzero(varies)
        tables = sp.csr_array((np.ones(len(rows)), (imputations.tables[rows], rows)), (count, len(varies)))

        def measure(dataset: Dataset, eta: np.ndarray) -> np.ndarray:
            slopes = dataset.family.derivatives(dataset.target, eta, False)[0][:, 0] * varies
            squares = np.array([_squared_totals(tile, tables, each * count) for each in slopes])
            return (squares - count * np.square(tile.cross(slopes))).T

        between = along_path.evaluate(self.rows, self.path.segments, measure).T / (count - 1)
        return np.maximum(between, 0) * (1 + 1 / count)

    def _kept_by_cluster(self, fit: Fit, members: sp.csr_array) -> np.ndarray:
        """As `kept`, for the clusters' totals. A column counts by the share of its variance between them."""
        selected = fit.coefs[:, 1:] != 0
        columns, shares = np.unique(selected.indices), np.zeros(fit.n_columns)
        weights = np.ones(members.shape[1]) if self.rows.weights is None else self.rows.weights
        roots = weights / np.sqrt(members @ weights @ members)
        for span in parallel.spans(len(columns), self.width) if len(columns) else ():
            tile = self._tile(self._select(columns[span] + 1))
            shares[columns[span]] = (
                _squared_totals(tile, members, roots) / tile.cross_squares(weights[None])[0]
            )
        return np.maximum(1 - (selected @ shares + fit.problem.intercept) / members.shape[0], 0)[:, None]


def _divided(variance: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """It is unknown, and so infinite, where the fit has left no residuals."""
    return np.divide(variance, kept, out=np.full(variance.shape, np.inf), where=kept > 0)


def _squared_totals(tile: Tile, members: sp.csr_array, values: np.ndarray) -> np.ndarray:
    """For each column, the sum over clusters of the square of its inner product with `values` there."""
    weighted = sp.csr_array((values[members.indices], members.indices, members.indptr), members.shape)
    if isinstance(tile, DenseTile):
        return np.square(weighted @ tile.values.T).sum(axis=0)
    totals = (weighted @ tile.stored.T).toarray() - np.outer(members @ values, tile.centre)
    return np.square(totals).sum(axis=0)


def _sums_of_squares(dataset: Dataset, segments: list[Segment], selection: Selection) -> np.ndarray:
    """Each column's, at each lambda: weighted by the squared slopes, and by the curvatures if they vary."""
    family, frequencies = dataset.family, dataset.frequencies if isinstance(dataset, Dataset) else None

    def visit(weights: np.ndarray, chunk: Chunk, tile: Tile) -> np.ndarray:
        return tile.cross_squares(weights[:, chunk.rows])

    def measure(dataset: Dataset, eta: np.ndarray) -> np.ndarray:
        slopes, curvatures = dataset.family.derivatives(dataset.target, eta, not family.quadratic)
        squares = np.square(slopes) if frequencies is None else np.square(slopes) / frequencies
        weights = (squares if family.quadratic else np.concatenate([squares, curvatures]))[:, 0]
        sums = dataset.over_chunks(selection, partial(visit, weights), len(selection))
        return sums.reshape(-1, len(eta), len(selection)).transpose(0, 2, 1)

    return along_path.evaluate(dataset, segments, measure).transpose(0, 2, 1)


def _powers(dataset: Dataset, selection: Selection) -> np.ndarray:
    """Each column's sums of squares and of fourth powers. A sparse one's are about zero, and not its mean."""

    def visit(chunk: Chunk, tile: Tile) -> np.ndarray:
        values = tile.values if isinstance(tile, DenseTile) else tile.stored
        counts = np.ones(values.shape[1]) if dataset.frequencies is None else dataset.frequencies[chunk.rows]
        return np.array([(squares := values * values) @ counts, (squares * squares) @ counts])

    return dataset.over_chunks(selection, visit, len(selection))


def _has_trials(dataset: Dataset) -> int:
    return int(dataset.family.weights_are_trials(dataset.y))
