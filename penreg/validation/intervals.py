"""Prediction intervals from the residuals of cross-validation (Vovk, 2015).

Each residual is divided by the size that `noise` expects of it (Lei and others, 2018). The quantiles of
these ratios, multiplied by a new row's expected size, are added to its prediction.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg import checks, parallel
from penreg.dataset import Dataset, Relations
from penreg.families.base import Family
from penreg.fitting.cross_validation import CrossValidation
from penreg.fitting.fit import Fit
from penreg.fitting.folds import DatasetFolds, FoldPlan
from penreg.results.prediction.rows import labelled, linear_predictor
from penreg.results.view import View
from penreg.solver import along_path
from penreg.solver.path import Path
from penreg.validation import noise

# The levels whose limits are kept. They are part of the saved format. Others are interpolated.
LEVELS = np.array([*range(0, 800, 50), *range(800, 980, 10), 975, 980, 990, 995, 999]) / 1000
MOST_RESIDUALS = 20_000  # at each lambda. They fix the coverage to about 0.2%
LEAST_MEAN = 1e-13  # under a log link


def table(view: View, level: float, data: Any, offset: Any, unseen: str) -> pd.DataFrame:
    about, level = view.about, checks.number("level", level, above=0, below=1)
    family, (fit, position) = about.family, view.place
    if family.response_range is None:
        curves = "predict_survival()" if about.cause is None else "predict_incidence()"
        instead = curves if family.survival else "predict(), which gives each class's chance"
        raise ValueError(f"predict_interval() is for a measured response, not {family.name}. Use {instead}.")
    view.curve("predict_interval()")
    if (quantiles := residual_quantiles(view, fit)) is None:
        raise ValueError(
            "predict_interval() ranks the residuals of the training rows. A fit on Dask data cannot, and one "
            "saved by penreg 1.0 holds none. Fit the model again, on rows in memory."
        )
    rows, model = view.coded_rows(data, offset, None, unseen), view.fit.extras.get("noise")
    mean = family.mean(linear_predictor(view.coefs, rows.with_effects(view.absorbed_effects)))
    scale = _pearson_scale(family, mean)
    if model is not None:  # a fit saved by release 1.1.0 has none
        scale = scale * noise.expected_size(view, model, rows)
    sides = mean + _at_level(quantiles[position], level) * scale
    if model is not None and data is not None and (unseen == "average" or about.design.random):
        sides = _widened(family, sides, mean, noise.unseen_margin(view, data, rows, level))
    sides = sides.clip(*family.response_range)
    parts = [labelled(about, side, rows.complete, rows.index) for side in sides]
    return pd.concat(parts, axis=1, keys=["lower", "upper"])


def _at_level(quantiles: np.ndarray, level: float) -> np.ndarray:
    """From one lambda's `residual_quantiles`, an array of (lower and upper, outputs, 1)."""
    if np.isnan(quantiles).any():
        raise ValueError(
            "predict_interval() has no residuals here, where a fold's path had ended. Use a larger lambda."
        )
    known = np.isfinite(quantiles).all(axis=(0, 1))
    if level > (most := LEVELS[known].max(initial=0)):
        cure = f"That takes about {2 / (1 - level):,.0f} rows. " if level <= LEVELS[-1] else ""
        raise ValueError(f"The residuals cannot give level={level:g}. {cure}Use a level of at most {most:g}.")
    sides = np.array([[np.interp(level, LEVELS[known], side[known]) for side in each] for each in quantiles])
    return sides.T[:, :, None]


def _widened(family: Family, sides: np.ndarray, mean: np.ndarray, margin: np.ndarray) -> np.ndarray:
    """The limits with an independent error in the linear predictor. Squared margins add, as variances do."""
    signs = np.array([-1, 1])[:, None, None]
    if family.link == "log":
        logs = np.log(np.maximum(sides, np.finfo(float).tiny))
        centre = np.clip(np.log(mean), *logs)
        widened = np.exp(centre + signs * np.hypot(logs - centre, margin))
        # A small count varies more for its size, and can be 0. So its lower limit is that of a smaller mean.
        smaller = mean * widened[0] / np.exp(logs[0])
        widened[0] = smaller + (sides[0] - mean) * _pearson_scale(family, smaller) / _pearson_scale(
            family, mean
        )
    else:
        widened = sides.mean(axis=0) + signs * np.hypot((sides[1] - sides[0]) / 2, margin)
    return np.where(margin > 0, widened, sides)


def _pearson_scale(family: Family, mean: np.ndarray) -> np.ndarray:
    """The family's standard deviation, up to a constant factor.

    An absorbed level whose training counts are all 0 has a mean of 0, but for rounding. A held-out count
    there would have a huge Pearson residual and widen every interval, so it is taken as it is.
    """
    return np.where((family.link == "log") & (mean < LEAST_MEAN), 1.0, np.sqrt(family.variance(mean)))


def residual_quantiles(view: View, fit: Fit) -> np.ndarray | None:
    """Limits for the scaled residual, as (lambdas, outputs, lower and upper, LEVELS); None if there are none.

    A limit is infinite where the rows are too few for its level, and NaN at a lambda that some fold does not
    reach. They are kept with `fit`, and the model of the noise is kept with the whole path.
    """
    whole, curve = view.fit, view.fit.curve
    if "residual_quantiles" in fit.extras or not (
        view.about.family.response_range and curve and view.in_memory
    ):
        return fit.extras.get("residual_quantiles")
    data, best = whole.rows("predict_interval()"), curve.position("min")
    with parallel.threads(whole.plan.threads):
        found = _held_out(whole, data, whole.path.lambdas)
        at_best = found.eta[best], found.residuals[best]
        whole.extras["noise"], sizes = noise.fit(view, data, found.rows, found.folds, *at_best)
        count = _independent_rows(data, found, at_best[1][0] / sizes[0])
        if fit is not whole:
            found = _held_out(whole, data, fit.path.lambdas)
    fit.extras["residual_quantiles"] = np.array(
        [
            [_limits(each, found.weights, *count) for each in at_lambda / sizes]
            for at_lambda in found.residuals
        ]
    )
    return fit.extras["residual_quantiles"]


class HeldOut(NamedTuple):
    """Rows as the folds held them out. The last axis is the rows, which come again in each repeat."""

    rows: np.ndarray  # positions among the training rows
    folds: np.ndarray
    weights: np.ndarray
    eta: np.ndarray  # (lambdas, outputs, rows)
    residuals: np.ndarray  # Pearson's, in the same shape


def _held_out(whole: Fit, data: Dataset, wanted: np.ndarray) -> HeldOut:
    """The folds are solved again only if cross-validation did not keep their paths at these lambdas."""
    lambdas = np.append(whole.path.lambdas[whole.path.lambdas > wanted[0]], wanted)
    plan = replace(whole.plan, gammas=None if whole.gamma is None else (whole.gamma,))
    repeats = whole.splits
    if data.absorbed and data.absorbed.random and not data.related.periods:
        # These folds cut across the levels, so the residuals are a known level's. A new level's adds to them.
        repeats = [each.splits for each in FoldPlan("auto", None).split(replace(data, related=Relations()))]
    count = sum(len(held_out) for splits in repeats for _, held_out in splits)
    share = min(max(MOST_RESIDUALS // whole.outputs, 2000) / count, 1.0)

    def visit(own: Any, fold: int, path: Path) -> HeldOut:
        rows = own.splits.held_out(fold)
        rows = rows[np.linspace(0, len(rows) - 1, int(np.ceil(share * len(rows)))).astype(int)]
        part = own.data.subset(rows)
        family, reached = part.family.at(path.family_params), slice(len(path.lambdas))
        eta, residuals = np.full((2, len(lambdas), whole.outputs, len(rows)), np.nan)
        eta[reached] = np.concatenate(list(along_path.linear_predictors(part, path.segments)))
        mean = family.mean(eta[reached])
        residuals[reached] = np.nan_to_num((part.y - mean) / _pearson_scale(family, mean))
        weights = np.ones(len(rows)) if part.weights is None else part.weights
        folds, parts = np.full(len(rows), fold), own.splits.parts
        return HeldOut(
            parts[0][rows] if parts else rows, folds, weights, eta[-len(wanted) :], residuals[-len(wanted) :]
        )

    found, kept = [], whole.curve.paths if whole.curve and wanted is whole.path.lambdas else ()
    for repeat, splits in enumerate(repeats):
        folds = DatasetFolds(data, splits)
        if kept:
            paths = [Path.joined(parts).head(len(wanted)) for parts in kept[repeat]]
            found += [visit(folds, *each) for each in enumerate(paths)]
        else:
            found += CrossValidation(data, folds).over_folds(
                lambda fit: visit(fit.folds, fit.fold, *fit.paths), whole.given_problem, plan, lambdas
            )
    return HeldOut(*(np.concatenate(parts, axis=-1) for parts in zip(*found, strict=True)))


def _independent_rows(data: Dataset, found: HeldOut, residuals: np.ndarray) -> tuple[float, float]:
    """How many rows were held out, and how many independent ones would tell as much of their quantiles.

    The ratio is the design effect of the residuals' ranks, among the groups that folds keep whole or, where
    they follow time, among the folds.
    """
    rows, first = np.unique(found.rows, return_index=True)
    count = len(rows) if data.frequencies is None else data.frequencies[rows].sum()
    together, periods = data.related.together, data.related.periods
    if not (together or periods) or len(rows) < 2:
        return count, count
    ranks = np.argsort(np.argsort(residuals[first])) - (len(rows) - 1) / 2
    sums = np.bincount(together.codes[rows] if together else found.folds[first], ranks)
    effect = (sums @ sums) / (ranks @ ranks)
    return count, len(rows) / effect if effect > 1 else count


def _limits(residuals: np.ndarray, weights: np.ndarray, count: float, independent: float) -> np.ndarray:
    """Of n independent rows, each side takes the residual of rank (n + 1) (1 + level) / 2."""
    if np.isnan(residuals).any():
        return np.full((2, len(LEVELS)), np.nan)
    shares, wider = ((1 + LEVELS) / 2 * (n + 1) / n - 1e-12 for n in (count, independent))
    shares, order = np.maximum(shares, np.minimum(wider, 1 - 1e-12)), np.argsort(residuals)

    def side(ranked: np.ndarray, beyond: float) -> np.ndarray:
        reached = np.searchsorted(np.cumsum(weights[ranked]) / weights.sum(), shares)
        return np.append(residuals[ranked], beyond)[reached]

    return np.array([side(order[::-1], -np.inf), side(order, np.inf)])
