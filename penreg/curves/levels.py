"""A factor's effects after a pilot fit: how far each level is shrunk, and which levels ``fuse()`` merges."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from penreg.curves.evidence import DOUBT, NO_EVIDENCE, RATIOS, Choice, due_to_outliers, leading
from penreg.curves.pilot import Sums
from penreg.design import Factor, Fused

MOST_GROUPS = 64
MOST_VALUES = 12  # that the levels of an unordered factor are tried as taking
MOST_IN_CHAIN = 256  # longer chains are first cut into so many runs, since the search takes their square


class LevelEffects(NamedTuple):
    """By level: one Newton step from the pilot's effects, which undoes its shrinkage.

    The `estimates` are centred and have these `precisions`. They leave out the part of each score that is
    `doubtful`. `prior` is the variance of the true effects, and `deviance` is -2 times its log-likelihood.
    """

    estimates: np.ndarray
    precisions: np.ndarray
    doubtful: np.ndarray
    prior: float
    deviance: float

    @classmethod
    def of(cls, sums: Sums) -> LevelEffects:
        precisions = np.maximum(sums.information, 1e-12 * sums.information.sum())
        doubtful = due_to_outliers(sums.score, sums.squares, sums.information)
        kept = 1 - doubtful / np.maximum(np.sqrt(np.square(sums.score).mean(axis=1)), 1e-300)
        estimates = leading(sums.score * (kept / precisions)[:, None], precisions)
        priors = RATIOS[:, None] / precisions.max()
        weights = 1 / (priors + 1 / precisions)
        centred = estimates - (weights @ estimates / weights.sum(axis=1))[:, None]
        deviances = (weights * centred**2 + np.log1p(priors * precisions)).sum(axis=1)
        best = (deviances + np.log(weights.sum(axis=1))).argmin()  # restricted maximum likelihood
        return cls(centred[best], precisions, doubtful, priors[best, 0], deviances[best])

    @property
    def variances(self) -> np.ndarray:
        """Those of the posterior."""
        return self.prior / (1 + self.prior * self.precisions)

    @property
    def shrunk(self) -> np.ndarray:
        """The posterior means, so that a level with few rows lies near the middle."""
        return self.estimates * self.precisions * self.variances

    @property
    def strength(self) -> float:
        return float(np.sqrt(self.precisions @ self.shrunk**2))


def choose_indicators(factor: Factor, reduced: bool, sums: Sums) -> Choice:
    """For a factor that keeps its own columns."""
    effects, total = LevelEffects.of(sums), sums.weight.sum()
    errors = np.sqrt(np.maximum(sums.weight * (1 - sums.weight / total), 1e-12 * total))
    if effects.prior:
        factors = np.sqrt(effects.shrunk**2 + DOUBT * effects.variances) / effects.prior / errors
    else:
        factors = np.full(len(errors), NO_EVIDENCE + 0.3 * np.log(len(errors)))
    factors = (factors + effects.doubtful / errors) * np.sqrt(sums.design_effect)
    sizes, dropped = np.abs(effects.estimates) * errors, [factor.reference or 0] * reduced
    return Choice(
        factor, np.delete(factors, dropped), np.delete(sizes, dropped), effects.shrunk, effects.strength
    )


def choose_steps(factor: Fused, most: int | None, sums: Sums) -> Choice:
    """The factor with a step between each two groups of levels, of which there are at `most` so many."""
    effects, apart = LevelEffects.of(sums), len(factor.levels) - factor.n_chained
    most = min((most or MOST_GROUPS) - apart, factor.n_chained)
    chain, starts, targets = (_along_order if factor.ordered else _by_effect)(effects, factor.n_chained, most)
    estimates, precisions = effects.estimates[chain], effects.precisions[chain]
    by_chance = not len(starts) and most > 1
    if by_chance:  # the term keeps one column, which only a lambda far too small would select
        starts = next(islice(partitions(estimates, precisions), 1, None))[1]
    fused = factor.with_steps(chain, starts)
    assert fused.contrasts
    columns, effect = fused.contrasts[True].matrix, effects.shrunk
    centred, effect[chain] = sums.centred(columns), targets
    sizes = np.abs((effects.precisions * effects.estimates) @ centred)
    sizes /= np.sqrt(np.maximum(effects.precisions @ centred**2, 1e-300))
    # At the targets, the penalty's slope must balance the score of all the levels beyond each step.
    rises, scores = np.diff(targets)[starts - 1], (precisions * (estimates - targets))[::-1].cumsum()[::-1]
    slopes = np.maximum(np.sign(rises) * scores[starts], 0) + 0.5 / np.maximum(np.abs(rises), 1e-300)
    factors = np.minimum(1 / np.maximum(sizes, 1e-9), NO_EVIDENCE) * np.sqrt(sums.design_effect)
    factors[: len(starts)] = (
        20 * np.maximum(sizes[0], 1) if by_chance else slopes * sums.units(columns)[: len(starts)]
    )
    return Choice(fused, factors, sizes, effect, effects.strength * (not by_chance))


Grouping = tuple[
    np.ndarray, np.ndarray, np.ndarray
]  # a chain of levels, where its groups start, their effects


def _along_order(effects: LevelEffects, count: int, most: int) -> Grouping:
    """A step must pay for the search among all the places where it could be."""
    estimates, precisions = effects.estimates[:count], effects.precisions[:count]
    starts = _cheapest(estimates, precisions, 2 * np.log(count) + 3, most)
    return np.arange(count), starts, _group_means(estimates, precisions, starts)


def _by_effect(effects: LevelEffects, count: int, most: int) -> Grouping:
    """Sorted levels seem to differ even if they do not. So the number of groups is that of a mixture.

    If the effects look more like a sample from one normal distribution, only levels that lie within their
    errors of each other are merged.
    """
    shrunk = effects.shrunk if effects.prior else 1e-9 * effects.estimates * effects.precisions**0.5
    chain = np.argsort(shrunk, kind="stable")
    estimates, precisions, shrunk = effects.estimates[chain], effects.precisions[chain], shrunk[chain]
    certainty, cost = precisions + 1 / (effects.prior or np.inf), 2 + np.log(count)
    best, fitted, worse = np.inf, np.zeros(count), 0
    for _, starts in islice(partitions(shrunk, certainty), min(most, MOST_VALUES)):
        deviance, values = _mixture(estimates, precisions, starts)
        worse = 0 if deviance + cost * len(starts) < best else worse + 1
        if not worse:
            best, fitted = deviance + cost * len(starts), values
        elif worse == 2:
            break
    if effects.prior and effects.deviance + cost + 2 < best:
        starts = _cheapest(shrunk, certainty, 2.0, most)
        return chain, starts, _group_means(shrunk, certainty, starts)
    order = np.argsort(fitted, kind="stable")
    return chain[order], np.flatnonzero(np.diff(fitted[order])) + 1, fitted[order]


def _mixture(estimates: np.ndarray, precisions: np.ndarray, starts: np.ndarray) -> tuple[float, np.ndarray]:
    """The EM algorithm for effects that take a few values. Return the deviance, and each level's value."""
    chances = np.eye(len(starts) + 1)[np.searchsorted(starts, np.arange(len(estimates)), side="right")]
    for _ in range(15 if len(starts) else 1):
        values = (precisions * estimates) @ chances / np.maximum(precisions @ chances, 1e-300)
        logs = (
            np.log(chances.mean(axis=0) + 1e-300)
            - precisions[:, None] * (estimates[:, None] - values) ** 2 / 2
        )
        totals = np.logaddexp.reduce(logs, axis=1, keepdims=True)
        chances = np.exp(logs - totals)
    return -2 * float(totals.sum()), values[np.abs((chances @ values)[:, None] - values).argmin(axis=1)]


def partitions(values: np.ndarray, weights: np.ndarray) -> Iterator[tuple[float, np.ndarray]]:
    """For 1, 2, ... runs of a chain, the least weighted sum of squares within them, and where they start.

    This is Fisher's (1958) dynamic programme. The first run's start is left out.
    """
    cuts = np.unique(np.linspace(0, len(values), min(len(values), MOST_IN_CHAIN) + 1).round().astype(int))
    values = values - np.average(values, weights=weights)
    mass, first, second = (np.r_[0, np.cumsum(weights * values**power)][cuts] for power in range(3))
    within = (
        second - second[:, None] - (first - first[:, None]) ** 2 / np.maximum(mass - mass[:, None], 1e-300)
    )
    within = np.where(cuts > cuts[:, None], within.clip(0), np.inf)
    least, links = within[0], list[np.ndarray]()
    for _ in range(len(cuts) - 1):
        starts = [len(cuts) - 1]
        for link in reversed(links):
            starts.append(link[starts[-1]])
        yield float(least[-1]), cuts[starts[:0:-1]]
        totals = least[:, None] + within
        least, links = totals.min(axis=0), [*links, totals.argmin(axis=0)]


def _cheapest(values: np.ndarray, weights: np.ndarray, cost: float, most: int) -> np.ndarray:
    """The starts of the runs that minimize the sum of squares plus a `cost` for each."""
    best, found = np.inf, np.zeros(0, dtype=int)
    for squares, starts in islice(partitions(values, weights), most):
        if squares + cost * len(starts) < best:
            best, found = squares + cost * len(starts), starts
        elif len(starts) > len(found) + 2:
            break
    return found


def _group_means(values: np.ndarray, weights: np.ndarray, starts: np.ndarray) -> np.ndarray:
    groups = np.searchsorted(starts, np.arange(len(values)), side="right")
    return (np.bincount(groups, weights * values) / np.bincount(groups, weights))[groups]
