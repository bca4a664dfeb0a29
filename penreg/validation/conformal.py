"""Prediction intervals from the residuals of cross-validation (Vovk, 2015)."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from penreg import parallel
from penreg.families.base import Family
from penreg.fitting.cross_validation import CrossValidation, FoldFit
from penreg.fitting.fit import Fit
from penreg.fitting.folds import DatasetFolds
from penreg.solver import along_path

# The levels whose limits are kept. They are part of the saved format. Others are interpolated.
LEVELS = np.array([*range(0, 800, 50), *range(800, 980, 10), 975, 980, 990, 995, 999]) / 1000
MOST_RESIDUALS = 20_000  # at each lambda. They fix the coverage to about 0.2%
LEAST_MEAN = 1e-13  # under a log link


def residual_quantiles(fit: Fit, solutions: Fit) -> np.ndarray:
    """Limits for the Pearson residual, as (lambdas, outputs, lower and upper, LEVELS).

    The folds are solved again, since most fits never need their paths. A limit is infinite where the rows
    are too few for its level, and NaN at a lambda that some fold does not reach.
    """
    wanted = solutions.path.lambdas
    sample, grid = fit.rows("predict_interval()"), fit.path.lambdas
    lambdas = np.append(grid[grid > wanted[0]], wanted)
    plan = replace(fit.plan, gammas=None if fit.gamma is None else (fit.gamma,))
    held_out = [splits.held_out(k) for splits in fit.splits for k in range(len(splits.names))]
    share = min(max(MOST_RESIDUALS // solutions.outputs, 2000) / sum(map(len, held_out)), 1.0)

    def visit(fit: FoldFit) -> tuple[np.ndarray, np.ndarray]:
        assert isinstance(fit.folds, DatasetFolds)
        rows, (path,) = fit.folds.splits.held_out(fit.fold), fit.paths
        rows = rows[np.linspace(0, len(rows) - 1, int(np.ceil(share * len(rows)))).astype(int)]
        part = fit.folds.data.subset(rows)
        family = part.family.at(path.family_params)
        mean = family.mean(np.concatenate(list(along_path.linear_predictors(part, path.segments))))
        residuals = np.full((len(lambdas), solutions.outputs, len(rows)), np.nan)
        residuals[: len(mean)] = np.nan_to_num((part.y - mean) / _scale(family, mean))
        return residuals[-len(wanted) :], rows

    found = []
    with parallel.threads(plan.threads):
        for splits in fit.splits:
            found += CrossValidation(sample, DatasetFolds(sample, splits)).over_folds(
                visit, fit.given_problem, plan, lambdas
            )
    residuals, rows = (np.concatenate(parts, axis=-1) for parts in zip(*found, strict=True))
    weights = np.ones(len(rows)) if sample.weights is None else sample.weights[rows]
    count = len(np.unique(rows))
    return np.array([[_limits(each, weights, count) for each in at_lambda] for at_lambda in residuals])


def _scale(family: Family, mean: np.ndarray) -> np.ndarray:
    """What a residual is divided by.

    An absorbed level whose training counts are all 0 has a mean of 0, but for rounding. A held-out count
    there would have a huge Pearson residual and widen every interval, so it is taken as it is.
    """
    return np.where((family.link == "log") & (mean < LEAST_MEAN), 1.0, np.sqrt(family.variance(mean)))


def _limits(residuals: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Of `count` distinct rows, each side takes the residual of rank (count + 1) (1 + level) / 2."""
    if np.isnan(residuals).any():
        return np.full((2, len(LEVELS)), np.nan)
    shares, order = (1 + LEVELS) / 2 * (count + 1) / count - 1e-12, np.argsort(residuals)

    def side(ranked: np.ndarray, beyond: float) -> np.ndarray:
        reached = np.searchsorted(np.cumsum(weights[ranked]) / weights.sum(), shares)
        return np.append(residuals[ranked], beyond)[reached]

    return np.array([side(order[::-1], -np.inf), side(order, np.inf)])


def limits(family: Family, mean: np.ndarray, quantiles: np.ndarray, level: float) -> np.ndarray:
    """The lower and upper limits, each as outputs by rows, from one lambda's `residual_quantiles`."""
    if np.isnan(quantiles).any():
        raise ValueError(
            "predict_interval() has no residuals here, where a fold's path had ended. Use a larger lambda."
        )
    known = np.isfinite(quantiles).all(axis=(0, 1))
    if level > (most := LEVELS[known].max(initial=0)):
        cure = f"That takes about {2 / (1 - level):,.0f} rows. " if level <= LEVELS[-1] else ""
        raise ValueError(f"The residuals cannot give level={level:g}. {cure}Use a level of at most {most:g}.")
    sides = np.array([[np.interp(level, LEVELS[known], side[known]) for side in each] for each in quantiles])
    assert family.response_range is not None
    return np.clip(mean + sides.T[:, :, None] * _scale(family, mean), *family.response_range)
