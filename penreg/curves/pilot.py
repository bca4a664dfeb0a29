"""A pilot fit: a quick lasso, whose scores and information tell what each term still lacks."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from penreg.compiled import kernel
from penreg.curves.evidence import leading
from penreg.dataset import Dataset
from penreg.problem import Convergence, Problem
from penreg.solver import along_path
from penreg.solver.objective import make_loss
from penreg.solver.path import Path
from penreg.solver.solver import PathSolver, Solver

EFFORT = Convergence(tol=1e-4)
STEP = 0.61  # from one lambda to the next
LEAST_RATIO = 1e-5  # of the last lambda to the first


class Sums(NamedTuple):
    """Sums over the rows in each bin, in units in which a score's variance is its `information`.

    `score` has a last axis for the outputs, and `squares` sums the squared scores. `weight` is in proportion
    to the rows' weights. Clusters multiply the variance of a score by `design_effect`.
    """

    score: np.ndarray
    information: np.ndarray
    squares: np.ndarray
    weight: np.ndarray
    design_effect: float

    def take(self, bins: np.ndarray) -> Sums:
        score, information, squares, weight = (each[bins] for each in self[:4])
        return Sums(score, information, squares, weight, self.design_effect)

    def centred(self, columns: np.ndarray) -> np.ndarray:
        return columns - self.information @ columns / self.information.sum()

    def units(self, columns: np.ndarray) -> np.ndarray:
        """By column, what turns the slope of a penalty in its coefficient into a penalty factor."""
        variances = self.weight @ np.square(columns - self.weight @ columns / self.weight.sum())
        return np.sqrt(self.design_effect / np.maximum(variances, 1e-300))


@dataclass(frozen=True)
class PilotScores:
    """The loss's weighted slope, negated, as outputs by rows; and its curvature, by row.

    Both are divided by the dispersion. A row stands for `counts` rows, if those are given.
    """

    coefs: np.ndarray  # columns by outputs, without the intercept
    spreads: np.ndarray  # of the columns
    eta: np.ndarray  # the linear predictor less any offset, along its main direction and centred
    scores: np.ndarray
    information: np.ndarray
    counts: np.ndarray | None
    weights: np.ndarray | None
    clusters: np.ndarray | None
    dispersion: float
    deviance: float
    count: float  # of the rows
    signal: float  # the size of the whole fit, in standard errors
    error: float  # the standard error of the loss's slope along a standardized column

    def sums(self, codes: np.ndarray, size: int, effect: np.ndarray | None = None) -> Sums:
        """By bin, as if the term's own fitted `effect`, bins by outputs, had been left out of the fit."""
        totals = self._by_bin(codes, size)
        (information, weight, squares, information_squares), parts = totals.T[:4], totals[:, 5:]
        score, products = parts[:, : len(self.scores)], parts[:, len(self.scores) :]
        if effect is not None and effect.any():  # which adds the information times itself to a row's score
            effect = effect - information @ effect / information.sum()
            score = score + information[:, None] * effect
            added = effect * (2 * products + effect * information_squares[:, None])
            squares = np.maximum(squares + added.mean(axis=1), 0)
        inflation = self._design_effect(codes, size)
        weight = weight * (information.sum() / weight.sum())
        return Sums(
            score / inflation, information / inflation, squares / inflation, weight / inflation, inflation
        )

    def share_of_fit(self, codes: np.ndarray) -> float:
        """Of the variance of the linear predictor, the share that lies between these bins."""
        masses, sums = self._by_bin(codes, int(codes.max()) + 1).T[[0, 4]]
        between, total = (sums**2 / np.maximum(masses, 1e-300)).sum(), self.information @ self.eta**2
        return float(between / (total or 1.0) - len(masses) / self.count)

    @cached_property
    def _by_row(self) -> np.ndarray:
        """Everything that is summed by bin, so that one pass gives it all."""
        information, weights = self.information, 1.0 if self.weights is None else self.weights
        per_copy = information if self.counts is None else information / self.counts
        columns = [information, weights, _squares(self.scores, self.counts), information * per_copy]
        columns += [information * self.eta, *self.scores, *(self.scores * per_copy)]
        return np.column_stack(np.broadcast_arrays(*columns))

    def _by_bin(self, codes: np.ndarray, size: int) -> np.ndarray:
        totals = np.zeros((size, self._by_row.shape[1]))
        _add_by_bin(codes.astype(np.uint32), self._by_row, totals)
        return totals

    def _design_effect(self, codes: np.ndarray, size: int) -> float:
        """Rows of one cluster that fall in one bin repeat each other's evidence."""
        if self.clusters is None:
            return 1.0
        cells = pd.factorize(self.clusters * size + codes)[0]
        together = np.mean([np.square(np.bincount(cells, each)).sum() for each in self.scores])
        return max(float(together / (_squares(self.scores, self.counts).sum() or 1.0)), 1.0)


@kernel
def _add_by_bin(codes: np.ndarray, values: np.ndarray, totals: np.ndarray) -> None:
    for i in range(len(codes)):
        for k in range(values.shape[1]):
            totals[codes[i], k] += values[i, k]


def repeats(weights: np.ndarray | None, frequencies: np.ndarray | None) -> np.ndarray | None:
    """How many rows each may stand for: its frequency, or its weight if all are multiples of the least."""
    if frequencies is not None or weights is None:
        return frequencies
    multiples = weights / weights.min()
    return multiples.round() if np.allclose(multiples, multiples.round(), rtol=0, atol=1e-6) else None


def fit_pilot(data: Dataset, problem: Problem, multiple: float, last: PilotScores | None) -> PilotScores:
    """The lasso whose lambda is a `multiple` of the standard error that its own residuals give.

    That is the scaled lasso (Sun and Zhang, 2012). The search starts from the `last` pilot's noise.
    """
    solver = Solver(make_loss(data, problem), problem, EFFORT)
    loss, top = solver.objective.loss, solver.lambda_max
    data = data if loss.absorption else replace(data, family=loss.family)  # which may have learned a scale
    found = last or _scores_at(data, solver, solver.path(np.array([top])), 0.0, None)
    # Residuals vanish under separation, which does not make such a response less noisy.
    has_scale = data.family.estimates_scale or data.family.location
    least = 0.0 if has_scale else min(found.dispersion, _unit_dispersion(data, found.counts))
    multiple, done = multiple * np.sqrt(data.outputs), 0
    first = float(np.clip(multiple * found.error, LEAST_RATIO * top, top)) or 1.0
    lambdas = first * STEP ** np.arange(
        -_steps(top or 1.0, first), _steps(first, LEAST_RATIO * (top or 1.0)) + 1
    )
    with closing(PathSolver(solver, lambdas, only_predicts=True)) as running:
        while done < (count := min(_steps(lambdas[0], multiple * found.error) + 1, len(lambdas))):
            path, done = running.advance(count), count
            if len(path.lambdas) or found is last:
                found = _scores_at(data, solver, path, least, last)
            if path.stop:
                break
    return found


def _steps(high: float, low: float) -> int:
    return max(round(np.log(max(low / high, 1e-300)) / np.log(STEP)), 0)


def _scores_at(
    data: Dataset, solver: Solver, path: Path, least_dispersion: float, last: PilotScores | None
) -> PilotScores:
    """At the last lambda of a path."""
    if not len(path.lambdas):
        raise ValueError(f"No lambda can be fitted, because {path.reason}.")
    path, scale = path.at(len(path.lambdas) - 1), solver.objective.loss.basis.scale[1:]
    (segment,), coefs = path.segments, np.zeros((data.width, data.outputs))
    coefs[segment.columns] = segment.coefs[0]
    fitted, eta = next(along_path.fits_along(data, path.segments))
    slopes, curvatures = fitted.family.derivatives(data.target, eta, True)
    if fitted.family.curvature is not None:  # a robust loss is straight at many rows
        curvatures = fitted.family.curvature * (1.0 if data.weights is None else data.weights)
    scores, information = -slopes[0], np.broadcast_to(curvatures, slopes.shape)[0].mean(axis=0)
    counts = repeats(data.weights, data.frequencies)
    if last:  # the first pilot decides, since a closer fit leaves heavy rows smaller residuals
        counts = last.counts
    elif counts is not None and data.frequencies is None and _are_precisions(counts, scores, information):
        counts = None
    n, df = data.shape[0] if counts is None else counts.sum(), np.count_nonzero(coefs[1:].any(axis=1)) + 1
    dispersion = _squares(scores, counts).sum() / information.sum() * n / max(n - df, 0.3 * n)
    dispersion = max(dispersion, least_dispersion) or 1.0
    clusters = (
        max(data.related.clusters, key=lambda each: -each.size).codes if data.related.clusters else None
    )
    error = np.sqrt(dispersion * information.sum()) / data.weight
    signal = np.sqrt(max(path.null_deviance - path.deviance[0], 0) / dispersion)
    scaled = scores / dispersion, information / dispersion
    return PilotScores(
        coefs[1:],
        (scale > 0) / np.where(scale > 0, scale, 1.0),
        leading((eta[0] - (0.0 if data.offset is None else data.offset)).T, information),
        *scaled,
        counts,
        data.weights,
        clusters,
        dispersion,
        path.deviance[0],
        n,
        signal,
        error,
    )


def _squares(scores: np.ndarray, counts: np.ndarray | None) -> np.ndarray:
    squares = np.square(scores[0]) if len(scores) == 1 else np.square(scores).mean(axis=0)
    return squares if counts is None else squares / counts


def _unit_dispersion(data: Dataset, counts: np.ndarray | None) -> float:
    """That of a family with no scale, given the size of the weights."""
    if data.weights is None:
        return 1.0
    return float(np.average(data.weights / (1.0 if counts is None else counts), weights=data.weights))


def _are_precisions(counts: np.ndarray, scores: np.ndarray, information: np.ndarray) -> bool:
    """Whether the residuals are likelier to be means of so many rows than those of one row repeated."""
    weighted = _squares(scores, None) / np.maximum(information, 1e-300)
    return bool(np.log(weighted.mean() / (weighted / counts).mean()) < np.log(counts).mean())
