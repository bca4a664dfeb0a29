"""Survival times that differ only by rounding, such as 0.1 + 0.2 and 0.3."""

from __future__ import annotations

import numpy as np

EPSILON = float(np.finfo(float).eps)
TOLERANCE = EPSILON**0.5  # as in R's coxph


def tied(times: np.ndarray) -> np.ndarray:
    """Rows of entry and exit times, exits last, with each run of nearly equal ones set to its least."""
    times = np.array(times)
    finite = np.isfinite(times)
    if not finite.any():
        return times
    if (times[-1] <= 0).any():  # no relative tolerance reaches 0, which 0.1 + 0.2 - 0.3 should be
        times[np.abs(times) <= 8 * EPSILON * np.abs(times[finite]).max()] = 0.0
    distinct, ranks = np.unique(times[finite], return_inverse=True)
    first = np.append(True, ~_nearly_equal(distinct[:-1], distinct[1:], distinct[-1] - distinct[0]))
    times[finite] = distinct[first][np.cumsum(first) - 1][ranks]
    return times


def matched(asked: np.ndarray, known: np.ndarray) -> np.ndarray:
    """`asked`, with any time that rounding left just short of one of the sorted `known` raised to it."""
    if not len(known):
        return asked
    following = known[np.minimum(np.searchsorted(known, asked), len(known) - 1)]
    span = (known[-1] - known[0]) or np.inf
    short = np.isfinite(asked) & (asked < following) & _nearly_equal(asked, following, span)
    return np.where(short, following, asked)


def _nearly_equal(low: np.ndarray, high: np.ndarray, span: float) -> np.ndarray:
    """Timestamps are far from 0, so the gap must be small beside the times' span too."""
    size = np.maximum(np.abs(low), np.abs(high))
    counted = (low == np.round(low)) & (high == np.round(high)) & (size < 2.0**53)  # these hold no rounding
    return (high - low <= np.maximum(TOLERANCE * np.minimum(size, span), 64 * EPSILON * size)) & ~counted
