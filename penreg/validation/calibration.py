"""What was observed beside what was predicted: by group, along a smooth curve, and as net benefit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from penreg import checks
from penreg.design import listing
from penreg.families.continuous import Quantile, weighted_quantile
from penreg.fitting import censoring
from penreg.fitting.scores import Comparison
from penreg.results.description import Description
from penreg.results.wording import modelled_name
from penreg.validation.limits import squared_margin, student
from penreg.validation.rows import Scored

COLUMNS = ["observed", "expected", "lower", "upper"]
DEFAULT_BINS, MOST_BINS = 10, 1000
FEW_VALUES = 20  # so many distinct numbers are groups in themselves, and too few for a smooth curve
SPAN = 0.75  # the share of the weight that is near each point of the smooth curve


@dataclass(frozen=True)
class Outcome:
    """One response, one class, or the event by one time, on the rows that were scored."""

    scored: Scored
    each: Comparison  # for survival, its weights make up for censoring
    time: float | None = None

    @property
    def weights(self) -> np.ndarray:
        return self.each.weights if self.time is None else self.scored.predictions.weights

    def observed(self, rows: np.ndarray) -> np.ndarray:
        """For survival, pseudo-values from these rows alone, since groups may be censored differently."""
        if self.time is None:
            return self.each.observed[rows]
        return censoring.pseudo_values(self.scored.predictions.y[:, rows], self.weights[rows], self.time)


def outcomes(about: Description, scored: Scored, time: Any) -> tuple[str, dict[str, Outcome]]:
    """What is predicted, in words, and each outcome by its name."""
    family, found = about.family, scored.predictions
    if not family.survival:
        if time is not None:
            raise ValueError("time= is for a survival fit. Leave it out.")
        name = (
            "the class" if family.multiclass else modelled_name(about) if about.outputs == 1 else "response"
        )
        kind = "probability of" if about.classes else "mean" if found.exposure is None else "rate of"
        kind = f"{family.tau:g} quantile of" if isinstance(family, Quantile) else kind
        labels = (about.classes if family.multiclass else about.output_labels) or [name]
        pairs = zip(labels, found.comparisons(), strict=True)
        return f"{kind} {name}", {str(label): Outcome(scored, each) for label, each in pairs}
    if not found.times:
        reason = censoring.why_unweighted(found.y, found.y[1].max()) or ""
        raise ValueError(f"This compares risks at one time, but {reason}. See plot_risk_groups().")
    if time is not None and checks.number("time", time) not in found.times:
        raise ValueError(
            f"time must be one of those validated, {listing(found.times)}. Pass it to validate(times=)."
        )
    found = found.at_time(0 if time is None else found.times.index(time))
    event = f"event by {about.time_name} {found.times[0]:g}"
    return f"risk of an {event}", {f"An {event}": Outcome(scored, found.event, found.times[0])}


def equal_groups(ranked: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Codes of groups of about equal weight. Values that differ only by rounding share one."""
    ranks = np.unique(ranked.astype(np.float32), return_inverse=True)[1]
    totals = np.bincount(ranks, weights)
    middles = (np.cumsum(totals) - totals / 2) / totals.sum()
    return np.unique(np.minimum((middles * count).astype(int), count - 1), return_inverse=True)[1][ranks]


def by_group(outcome: Outcome, by: Any, bins: int | None) -> pd.DataFrame:
    """A row of `COLUMNS` for each group: those of `by`, or else of rising prediction."""
    count = DEFAULT_BINS if bins is None else checks.integer("bins", bins, at_least=1, at_most=MOST_BINS)
    weights = outcome.weights
    if by is None:
        labels = pd.Series(equal_groups(outcome.each.ranked, weights, count) + 1, name="group")
    else:
        labels = outcome.scored.labels(by)
        known = labels.dropna()
        fractional = labels.dtype.kind == "f" and (known % 1).any() and known.nunique() > FEW_VALUES
        if fractional or bins is not None:
            labels = _ranges(labels, weights, count)
    codes, names = pd.factorize(labels, sort=True, use_na_sentinel=False)
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    compare = _quantiles if isinstance(outcome.scored.predictions.family, Quantile) else _means
    found = [
        compare(outcome, rows, outcome.observed(rows), weights[rows] / weights[rows].sum()) for rows in groups
    ]
    return pd.DataFrame(found, names.rename(labels.name), COLUMNS)


def _ranges(values: pd.Series, weights: np.ndarray, count: int) -> pd.Series:
    """The numbers in groups of about equal weight, each labelled by its least and greatest."""
    if values.dtype.kind not in "fiu":
        raise ValueError("bins= cuts numbers into groups, and by= gives labels. Leave out bins=.")
    known, codes = values.notna().to_numpy(), np.full(len(values), -1)
    codes[known] = equal_groups(values[known].to_numpy(float), weights[known], count)
    ends = values[known].groupby(codes[known]).agg(["min", "max"])
    short = ends.map(lambda end: float(f"{end:.5g}")) if values.dtype.kind == "f" else ends
    ends = short if short["min"].is_unique else ends
    ranges = pd.IntervalIndex.from_arrays(ends["min"], ends["max"], closed="both")
    return pd.Series(pd.Categorical.from_codes(codes, ranges), name=values.name)


def smooth(outcome: Outcome) -> pd.DataFrame | None:
    """`COLUMNS` along the predictions, by local linear regression with tricube weights, as in loess."""
    predicted, weights = outcome.each.predicted, outcome.weights
    distinct = len(np.unique(outcome.each.ranked.astype(np.float32)))
    if distinct <= FEW_VALUES or isinstance(outcome.scored.predictions.family, Quantile):
        return None
    observed, order, found = outcome.observed(np.arange(len(weights))), np.argsort(predicted), []
    rising, below = predicted[order], (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
    # The shortest run of rows round a point that holds SPAN of the weight starts at one of these.
    starts = np.interp(np.linspace(0, 1 - SPAN, 200), below, rising)
    stops = np.interp(np.linspace(SPAN, 1, 200), below, rising)
    for point in np.interp(np.linspace(0.01, 0.99, 50), below, rising):
        radius = np.maximum(point - starts, stops - point).min()
        rows = np.flatnonzero(np.abs(predicted - point) < radius)
        if len(rows) < FEW_VALUES / 2 or not np.ptp(gaps := (predicted[rows] - point) / radius) > 0:
            continue
        near = weights[rows] * (1 - np.abs(gaps) ** 3) ** 3
        centred = gaps - np.average(gaps, weights=near)
        shares = near / near.sum() - np.average(gaps, weights=near) * near * centred / (near @ centred**2)
        found.append(_means(outcome, rows, observed[rows], shares))
    return pd.DataFrame(found, columns=COLUMNS) if found else None


def _means(outcome: Outcome, rows: np.ndarray, observed: np.ndarray, shares: np.ndarray) -> list[float]:
    """Weighted means, and limits for the observed one given these rows' predictors.

    The limits are a score interval, as Wilson's is: the means m within sqrt(factor * V(m)) of the observed
    one, where V(m) is m (1 - m) for a probability, m for an amount, and otherwise 1. The factor comes from
    the residuals. For whole numbers it is at least binomial or Poisson, as a few rows may show no spread.
    """
    scored, predicted = outcome.scored, outcome.each.predicted[rows]
    found = scored.predictions
    low, high = found.family.response_range or (0, 1)
    variance = np.poly1d([-1, 1, 0] if high == 1 else [1, 0] if low == 0 else [1])
    mean, expected = np.clip(shares @ observed, low, high), shares @ predicted
    terms = shares * (observed - predicted - shares @ (observed - predicted))
    copies = np.ones(len(rows)) if scored.frequencies is None else scored.frequencies[rows]
    sums = [
        np.bincount(np.unique(codes[rows], return_inverse=True)[1], terms)
        for codes in scored.clusters.values()
    ]
    squares, counts = np.transpose(
        [
            (terms**2 @ (1 / copies), copies.sum()),
            *((each @ each, len(each)) for each in sums if len(each) > 1),
        ]
    )
    with np.errstate(all="ignore"):
        squared = squared_margin(squares * counts / (counts - 1), counts)[1]
        factor = squared / variance(mean)
        if low == 0 and (outcome.time is not None or not (found.y[:, rows] % 1).any()):
            parts = shares**2 / (copies * outcome.weights[rows] / found.weights[rows])
            # V(mean) is 0 without events, and a smooth curve can reach a bound while its rows do not.
            typical = max(variance(expected), parts @ variance(predicted) / parts.sum())
            least = student(np.inf) ** 2 * parts @ variance(predicted) / typical
            factor = np.fmax(squared / max(variance(mean), typical), least)
        slope, square = factor * variance.deriv()(mean), 1 + factor * (high == 1)
        root = np.sqrt(slope**2 + 4 * square * factor * variance(mean))
    return [mean, expected, *np.clip(mean + (slope + np.array([-root, root])) / (2 * square), low, high)]


def _quantiles(outcome: Outcome, rows: np.ndarray, observed: np.ndarray, shares: np.ndarray) -> list[float]:
    """The mean prediction, moved by the residuals' quantile, since the predictions vary within a group."""
    family, predicted = outcome.scored.predictions.family, outcome.each.predicted[rows]
    assert isinstance(family, Quantile)
    copies = 1 if outcome.scored.frequencies is None else outcome.scored.frequencies[rows]
    terms = shares * ((observed <= predicted) - family.tau)
    clustered = sum(
        (np.bincount(codes[rows], terms) ** 2).sum() for codes in outcome.scored.clusters.values()
    )
    margin = student(np.inf) * np.sqrt(
        max(family.tau * (1 - family.tau) * (shares**2 / copies).sum(), clustered)
    )
    middle, lower, upper = (
        shares @ predicted + weighted_quantile(observed - predicted, shares, level)
        for level in np.clip(family.tau + margin * np.array([0, -1, 1]), 0, 1)
    )
    return [middle, shares @ predicted, lower, upper]


def one_event(about: Description, scored: Scored, time: Any) -> tuple[str, Outcome]:
    if about.family.multiclass or about.family.response_range is not None:
        raise ValueError(
            f"Net benefit needs the risk of one event: a binomial or survival fit, not {about.family.name}."
        )
    subject, named = outcomes(about, scored, time)
    return subject, next(iter(named.values()))


def net_benefit(about: Description, scored: Scored, thresholds: Any, time: Any) -> pd.DataFrame:
    """As in Vickers and Elkin (2006) and, for survival, Vickers and others (2008)."""
    outcome = one_event(about, scored, time)[1]
    given = np.arange(1, 100) / 100 if thresholds is None else np.ravel(thresholds).tolist()
    levels = [checks.number("thresholds", each, at_least=0, below=1) for each in given]

    def benefit(threshold: float, treated: np.ndarray) -> float:
        rows = np.flatnonzero(treated)
        gains = (outcome.observed(rows) - threshold) / (1 - threshold) if len(rows) else np.zeros(0)
        return outcome.weights[rows] @ gains / outcome.weights.sum()

    table = pd.DataFrame(index=pd.Index(levels, float, name="threshold"))
    table["model"] = [benefit(each, outcome.each.predicted >= each) for each in levels]
    table["all"] = (benefit(0, outcome.weights > 0) - table.index) / (1 - table.index)
    return table
