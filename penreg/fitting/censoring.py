"""Kaplan-Meier curves, and weights that make up for censoring (Graf and others, 1999)."""

from __future__ import annotations

import numpy as np

from penreg.families.survival import matched


def at_risk(y: np.ndarray, weights: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The weight of the rows that entered before each time, and had not left before it."""

    def before(values: np.ndarray) -> np.ndarray:
        order = np.argsort(values)
        return np.append(0, np.cumsum(weights[order]))[np.searchsorted(values[order], times)]

    return before(y[0]) - before(y[1])


def kaplan_meier(
    y: np.ndarray, weights: np.ndarray, of_censoring: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct exit times, and the chance of lasting past each. At one time, events come first."""
    (times, ranks), ended = np.unique(y[1], return_inverse=True), y[2:].sum(axis=0)  # by any cause
    failed, present = np.bincount(ranks, weights * ended), at_risk(y, weights, times)
    leaving, present = (
        (np.bincount(ranks, weights * (1 - ended)), present - failed) if of_censoring else (failed, present)
    )
    hazard = np.divide(leaving, present, out=np.zeros(len(times)), where=leaving > 0)
    return times, np.cumprod(np.clip(1 - hazard, 0, 1))


def incidence(y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct exit times, and the chance of the event by each, among competing ones (Aalen-Johansen)."""
    times, lasting = kaplan_meier(y, weights)
    failed = np.bincount(np.searchsorted(times, y[1]), weights * y[2])
    return times, np.cumsum(np.append(1.0, lasting[:-1]) * failed / at_risk(y, weights, times))


def why_unweighted(y: np.ndarray, time: float) -> str | None:
    """Why these rows cannot be weighted for censoring at this time; None if they can."""
    if y[0].max() >= y[1].min():
        return "some rows enter late, which the weights for censoring do not allow for"
    if time > y[1].max():
        return f"no row is followed past {y[1].max():g}. Use an earlier time"
    return None


def weighted_status(y: np.ndarray, weights: np.ndarray, time: float) -> tuple[np.ndarray, np.ndarray]:
    """Whether each row failed by `time`, and its weight over its chance of being followed that long."""
    times, followed = kaplan_meier(y, weights, of_censoring=True)
    time = _matched(time, times)
    # A row censored at that very time is known to have lasted, as in R's survival::brier.
    failed = (y[1] <= time) & (y[2] > 0)
    lasted = ((y[1] >= time) | y[3:].any(axis=0)) & ~failed  # a competing event rules this one out
    chance = np.append(1.0, followed)[np.searchsorted(times, np.minimum(y[1], time))]
    return failed * 1.0, np.divide(weights, chance, out=np.zeros(len(weights)), where=failed | lasted)


def pseudo_values(y: np.ndarray, weights: np.ndarray, time: float) -> np.ndarray:
    """Stand-ins for whether each row had the event by `time` (Andersen and Perme, 2010).

    Each is the Aalen-Johansen risk plus the row's influence on it, so their mean is that risk and their
    spread gives its variance. They are NaN if the last rows are censored before `time`.
    """
    (times, ranks), censored = np.unique(y[1], return_inverse=True), 1 - y[2:].sum(axis=0)
    if times[-1] < _matched(time, times) and censored[ranks == len(times) - 1].any():
        return np.full(len(weights), np.nan)
    failed, weighted = weighted_status(y, weights, time)

    def after(values: np.ndarray) -> np.ndarray:
        return np.append(np.cumsum(np.bincount(ranks, values)[:0:-1])[::-1], 0.0)

    # At each time: the risk of the rows that last beyond it, and the hazard of being censored.
    staying, leaving = after(weights), np.bincount(ranks, weights * censored)
    risk = np.divide(after(failed * weighted), staying, out=np.zeros(len(times)), where=staying > 0)
    hazard = np.divide(leaving, staying + leaving, out=np.zeros(len(times)), where=leaving > 0)
    before = np.cumsum(hazard * risk) - hazard * risk
    return failed * weighted / weights + censored * (risk * (1 - hazard))[ranks] - before[ranks]


def _matched(time: float, times: np.ndarray) -> float:
    """The one of `times` that differs from `time` only by rounding, in either direction; or `time`."""
    return -matched(-matched(np.array([time]), times), -times[::-1])[0]
