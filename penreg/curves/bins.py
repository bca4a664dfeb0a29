"""A variable on the training rows, as a code for each row. This needs no response."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from penreg.design import Curve
from penreg.matrices.binned import locate

MOST_BINS, ROWS_IN_BIN = 64, 10
MOST_WAVES = 20
MOST_VALUES = 1024  # of a number, about, among which its knots are chosen
COMMON, STRAYS = 0.01, 0.25  # shares: of all the weight, and of that of the lesser neighbour
TAIL = 0.025  # of the rows, at each end: a fence stands as far beyond them as they begin from the median
ROWS_AT_END = 5  # a tail beyond its fence may have a slope of its own, as far as this many rows reach


class Levels:
    """A factor. `shares` are the levels' parts of the weight, and `counts` their rows."""

    def __init__(
        self, codes: np.ndarray, size: int, weights: np.ndarray | None, counts: np.ndarray | None
    ) -> None:
        self.codes, self.size = codes, size
        self.counts = np.bincount(codes, counts, size)
        masses = self.counts if weights is counts else np.bincount(codes, weights, size)
        self.shares = masses / masses.sum()

    def in_bins(self, table: np.ndarray) -> np.ndarray:
        """From functions' values at each level or knot, to their means in each bin."""
        return table


class Bins(Levels):
    """A number, whose bins run from each knot up to the next. Its functions are given at the knots.

    `places` puts the knots on a scale from 0 to 1, which is half rank and half value, with long tails drawn
    in. It is constant beyond the fences, so outlying values are too. If the caller gave knots, `bends` has
    their positions, with the two ends.
    """

    def __init__(
        self,
        x: np.ndarray,
        weights: np.ndarray | None,
        counts: np.ndarray | None,
        given: Sequence[float] | None,
    ) -> None:
        values, masses, rows = _without_strays(*_merged(*_distinct(x, weights, counts)))
        # No one value counts for much, so a column of mostly zeros keeps its other knots.
        masses = np.minimum(masses, max(masses.sum() / 16, masses.min()))
        below = np.cumsum(masses) / masses.sum()
        quantiles = values[np.searchsorted(below, np.array([TAIL, 0.1, 0.5, 0.9, 1 - TAIL]) - 1e-9)]
        inside = _within_fences(values, *quantiles[::2])
        width = (quantiles[3] - quantiles[1]) / 2 or np.ptp(values[inside]) or 1.0
        ranks, damped = (
            (below - masses / masses.sum() / 2)[inside],
            np.arcsinh((values[inside] - quantiles[2]) / width),
        )
        places, count = (
            (_to_unit(ranks) + _to_unit(damped)) / 2,
            np.clip(rows.sum() // ROWS_IN_BIN, 4, MOST_BINS),
        )
        inner = values[inside] if len(places) <= count + 1 else values[inside][_evenly(places, int(count))]
        reach = np.searchsorted(np.cumsum(rows), [ROWS_AT_END - 0.5, rows.sum() - ROWS_AT_END + 0.5])
        first, last = values[reach.clip(0, len(values) - 1)]
        self.fences, self.tails = (inner[0], inner[-1]), (min(first, inner[0]), max(last, inner[-1]))
        asked = [each for each in given or () if values[0] < each < values[-1]]
        self.knots = np.unique([values[0], *self.tails, *inner, *asked, values[-1]])
        self.places = np.interp(self.knots, values[inside], places)
        self.bends = (
            None if given is None else np.searchsorted(self.knots, np.unique([values[0], *asked, values[-1]]))
        )
        self._thinned: dict[int, np.ndarray] = {}
        self.n_waves = min(MOST_WAVES, len(inner) - 1, max(2 * len(inner) // 3, 6)) * (len(inner) > 2)

        super().__init__(codes := locate(x, self.knots), len(self.knots), weights, counts)
        beyond = x - self.knots.take(codes)
        sums = np.bincount(codes, beyond if weights is None else beyond * weights, self.size)
        total = (len(x) if weights is None else weights.sum()) * np.maximum(self.shares, 1e-300)
        self._fractions = (sums / total / np.append(np.diff(self.knots), np.inf))[:, None]

    def in_bins(self, table: np.ndarray) -> np.ndarray:
        means = table.copy()
        means[:-1] += (table[1:] - table[:-1]) * self._fractions[:-1]
        return means

    def line(self, whole: bool = False) -> np.ndarray:
        """The number itself: held at its fences, or over its `whole` range."""
        return self.knots if whole or self.bends is not None else self.knots.clip(*self.fences)

    @cached_property
    def waves(self) -> np.ndarray:
        """Smooth functions, ever less so: cosines of `places`. With given knots, a hinge at each instead."""
        if self.bends is None:
            return np.cos(np.pi * self.places[:, None] * np.arange(1, self.n_waves + 1))
        return np.maximum(self.knots[:, None] - self.knots[self.bends[1:-1]], 0) / (np.ptp(self.knots) or 1.0)

    def wave_names(self, which: np.ndarray) -> list[str]:
        if self.bends is None:
            return [f"[wave {k + 1}]" for k in which]
        return [f"[from {self.names[self.bends[k + 1]]}]" for k in which]

    @cached_property
    def names(self) -> list[str]:
        """The knots, in as few digits as tell them apart."""
        for digits in range(4, 18):
            texts = [f"{float(f'{knot:.{digits}g}'):.{max(digits, 9)}g}" for knot in self.knots]
            if len(set(texts)) == len(texts):
                break
        return texts

    def thinned(self, intervals: int, needed: Sequence[int] = ()) -> np.ndarray:
        """The positions of knots for about so many intervals between the fences, and any `needed`."""
        if self.bends is not None:
            return self.bends
        if intervals not in self._thinned:
            first, last = np.searchsorted(self.knots, self.fences)
            inner = np.arange(first, last + 1)
            self._thinned[intervals] = (
                inner if len(inner) <= intervals + 1 else inner[_evenly(self.places[inner], intervals)]
            )
        return np.union1d(self._thinned[intervals], needed) if len(needed) else self._thinned[intervals]

    def through(self, table: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """Functions that are given at the `kept` knots and straight between them, at all the knots."""
        return interpolated(self.knots, self.knots[kept], table)

    def curve(self, like: Curve, kept: np.ndarray, table: np.ndarray, suffixes: Sequence[str]) -> Curve:
        return replace(like, knots=self.knots[kept], matrix=table[kept], suffixes=tuple(suffixes))


def interpolated(x: np.ndarray, knots: np.ndarray, table: np.ndarray) -> np.ndarray:
    return np.column_stack([np.interp(x, knots, column) for column in table.T])


def _distinct(x: np.ndarray, weights: np.ndarray | None, counts: np.ndarray | None) -> tuple[np.ndarray, ...]:
    """The distinct values, with the weight and the number of rows at each."""
    if weights is None:
        values, rows = np.unique(x, return_counts=True)
        return values, rows.astype(float), rows
    values, codes = np.unique(x, return_inverse=True)
    return values, np.bincount(codes, weights), np.bincount(codes, counts)


def _merged(values: np.ndarray, masses: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each run of neighbouring values as its first. A common value, or one near an end, stays apart."""
    if (step := len(values) // MOST_VALUES) < 2:
        return values, masses, rows
    starts = masses > masses.sum() / MOST_VALUES
    starts[1:] |= starts[:-1]
    starts[::step] = starts[:step] = starts[-step:] = starts[:ROWS_AT_END] = starts[-ROWS_AT_END:] = True
    firsts = np.flatnonzero(starts)
    return values[firsts], np.add.reduceat(masses, firsts), np.add.reduceat(rows, firsts)


def _without_strays(values: np.ndarray, masses: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, ...]:
    """Where most values are rounded, a few between two common ones get no knots, and so no bumps."""
    is_common = masses >= COMMON * masses.sum()
    gaps, heaps = np.cumsum(is_common), np.r_[0, masses[is_common], 0]
    between = np.bincount(gaps, masses * ~is_common, len(heaps) - 1)
    is_slight = between < STRAYS * np.minimum(heaps[:-1], heaps[1:])
    kept = np.flatnonzero(is_common | ~is_slight[gaps])
    return values[kept], np.add.reduceat(masses, kept), np.add.reduceat(rows, kept)


def _within_fences(values: np.ndarray, low: float, middle: float, high: float) -> slice:
    """At least two values lie within them, if there are two."""
    least = (high - low) / 2
    first = np.searchsorted(values, low - max(middle - low, least) * (1 + 1e-9))
    stop = np.searchsorted(values, high + max(high - middle, least) * (1 + 1e-9), side="right")
    return slice(first, stop) if stop - first > 1 else slice(max(first - 1, 0), stop + 1)


def _to_unit(rising: np.ndarray) -> np.ndarray:
    return (rising - rising[0]) / (rising[-1] - rising[0] or 1.0)


def _evenly(places: np.ndarray, intervals: int) -> np.ndarray:
    """The positions of the `places` that are nearest to even steps from 0 to 1."""
    middles = (places[1:] + places[:-1]) / 2
    return np.unique(np.searchsorted(middles, np.linspace(0, 1, intervals + 1) - 1e-9))
