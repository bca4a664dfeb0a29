"""95% limits for each score, by the jackknife."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg import checks
from penreg.dataset import COPIES
from penreg.fitting.folds import assign_folds
from penreg.fitting.scores import Predictions, measure, reported
from penreg.validation.rows import Scored

HELD_OUT_PARTS, NESTED_PARTS = 40, 20  # nested cross-validation scores each part twice
LARGE_PART = 250  # independent units, and rows of the rarest outcome


class Refitting(NamedTuple):
    """How far the outer folds' fits lie from the whole one."""

    # For each row, a shift in `eta` and one in `aligned`, as large as another sample would cause: the next
    # fold's fit less the whole one, scaled as in the jackknife.
    shifts: np.ndarray
    spreads: np.ndarray  # by fold, the standard deviation of its linear predictor over the whole fit's


def table(
    scored: Scored,
    refits: Refitting | None,
    apparent: Predictions | None,
    times: tuple[float, ...],
    seed: Any,
) -> pd.DataFrame:
    """Each score, with limits for what the whole fit would score on many new rows.

    The jackknife over rows measures the luck of the rows that are scored. In nested cross-validation each
    row also trains the fits that predict the others, so the part of that variance that comes from the fits'
    own errors counts twice. That part is the jackknife's variance of the change in the score when the
    predictions move as another sample would move them.
    """
    kept, generator = scored.finite(), np.random.default_rng(checks.seed(seed))
    found = replace(kept.predictions, times=times)
    estimates = pd.Series(measure(found)).rename_axis("score")
    splits = list(_splits(kept, HELD_OUT_PARTS if refits is None else NESTED_PARTS, generator))
    values = [_without_each(found, split) for split in splits]
    variances = np.array([_jackknife(each) for each in values])
    # A partial likelihood grows with the risk sets, so it has no value on many new rows.
    unknown = (estimates.index == "deviance") & found.family.survival
    if refits is not None:
        eta, aligned = refits.shifts[..., ~scored.at_bound]
        survival = None if found.survival is None else found.survival ** np.exp(aligned)
        moved = replace(found, eta=found.eta + eta, aligned=found.aligned + aligned, survival=survival)
        changes = [
            _jackknife(_without_each(moved, each) - own) for each, own in zip(splits, values, strict=True)
        ]
        variances += changes
        # A fit's slope falls as the spread of its predictions rises, and so depends on its own lambda. Where
        # the fits differ much, the folds' slope says too little of the whole fit's.
        slope = estimates.index == "calibration_slope"
        unknown |= slope & (np.max(changes, axis=0) > variances.max(axis=0) / 3)
        variances += np.where(slope, estimates**2 * np.mean((refits.spreads - 1) ** 2), 0)
    variance, squared = squared_margin(variances, [len(each.shares) for each in splits])
    errors, margins = np.where(unknown, np.nan, np.sqrt([variance, squared]))
    bounds = [score.bounds for _, score, _ in reported(found)]
    lower, upper = np.transpose(
        [_limits(*each) for each in zip(estimates.to_numpy(), margins, bounds, strict=True)]
    )
    own = np.nan if apparent is None else pd.Series(measure(replace(apparent, times=times)))
    columns = {"apparent": own, "estimate": estimates, "se": errors, "lower": lower, "upper": upper}
    return pd.DataFrame(columns, estimates.index)


class Split(NamedTuple):
    shares: Sequence[np.ndarray]  # for each part, the share of each row that lies in it
    large: bool  # each part is large enough to be scored alone


def _splits(scored: Scored, count: int, generator: np.random.Generator) -> Iterator[Split]:
    """Into random parts of rows, and then into parts that keep each kind of cluster whole."""
    found, copies = scored.predictions, scored.frequencies
    outcomes = (found.y[0] != 0) * 1 if found.family.response_range else found.family.fold_strata(found.y)
    rarest = np.unique(outcomes, return_counts=True)[1].min()
    ways = dict(scored.clusters)
    if (rows := ways.pop(COPIES, None)) is not None:  # a row's imputed copies are one observation
        copies = None
    for k, codes in enumerate([np.arange(len(scored.rows)) if rows is None else rows, *ways.values()]):
        units = np.unique(codes, return_inverse=True)[1]
        totals = np.bincount(units, found.weights)
        if k == 0 and copies is not None:  # each copy of a row is drawn apart
            yield Split(list(generator.multinomial(copies, np.full(count, 1 / count)).T / copies), False)
        elif k == 0 or len(totals) > 1:
            labels = assign_folds(np.zeros(len(totals)), count, generator)[units]
            large = min(rarest, totals.sum() ** 2 / (totals @ totals)) >= LARGE_PART * count
            yield Split([labels == part for part in range(labels.max() + 1)], large)


def _without_each(found: Predictions, split: Split) -> np.ndarray:
    """The scores without each part, as parts by scores, up to a constant.

    Leaving out a large part moves a score in proportion to the part's own, which takes far less time to find.
    """
    if (count := len(split.shares)) < 2:
        return np.full((2, len(measure(found))), np.nan)
    values = []
    for share in split.shares:
        rows = np.flatnonzero(share := share if split.large else 1.0 - share)
        part = replace(found.subset(rows), weights=found.weights[rows] * share[rows])
        values.append(list(measure(part).values()))
    return np.array(values) / (1 - count if split.large else 1)


def _jackknife(values: np.ndarray) -> np.ndarray:
    return (len(values) - 1) * values.var(axis=0)


def _limits(estimate: float, margin: float, bounds: tuple[float, float]) -> np.ndarray:
    """Symmetric in the log of the distance to a bound, or in the logit between two, so they stay in range."""
    low, high = bounds
    steps, above, below = np.array([-margin, margin]), estimate - low, high - estimate
    if np.isinf(low) and np.isinf(high):
        return estimate + steps
    if not (above > 0 and below > 0):  # a perfect score shows nothing of its error
        return np.full(2, np.nan)
    ratios = np.exp(steps * (1 / above + 1 / below))
    if np.isinf(low) or np.isinf(high):
        return high - below / ratios if np.isinf(low) else low + above * ratios
    return low + (high - low) / (1 + below / (above * ratios)) if margin else estimate + steps


def squared_margin(variances: Any, counts: Any) -> tuple[Any, Any]:
    """A variance, and the square of its 95% margin, from estimates that each rest on so many units.

    The first takes the rows as independent. Each of the others allows for one kind of cluster, and adds what
    it has beyond the first (Cameron, Gelbach and Miller, 2011), with its own quantile of Student's t.
    """
    parts = [variances[0], *(np.maximum(each - variances[0], 0) for each in variances[1:])]
    return sum(parts), sum(student(count - 1) ** 2 * part for part, count in zip(parts, counts, strict=True))


def student(df: float, level: float = 0.95) -> float:
    from scipy.special import stdtrit  # slow to import

    return stdtrit(min(df, 1e9), (1 + level) / 2)
