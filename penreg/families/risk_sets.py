"""Sums over the rows at risk at each event time.

Event times are numbered from 1, by stratum and then by time. Row i is at risk at the times after
`entry[i]` up to `exit[i]`, and time 0 is a bin for "none". Each time has one denominator under
Breslow's rule, and one for each tied event under Efron's.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from penreg.compiled import inner, kernel


class RiskSets(NamedTuple):
    weights: np.ndarray  # by row, as are the next three
    event: np.ndarray
    entry: np.ndarray
    exit: np.ndarray
    times: np.ndarray  # by time from 1, as is the next
    strata: np.ndarray
    ends: np.ndarray  # by time: where its denominators end
    masses: np.ndarray  # by denominator: the event weight that it divides
    fractions: np.ndarray  # by denominator: the share of the tied rows that has left
    saturated: float

    @classmethod
    def of(
        cls, y: np.ndarray, weights: np.ndarray | None, strata: np.ndarray | None, efron: bool
    ) -> RiskSets:
        start, stop, event = y
        weights = np.ones(len(stop)) if weights is None else np.array(weights)
        distinct, ranks = np.unique(stop, return_inverse=True)
        base = (
            np.zeros(len(stop), np.int64) if strata is None else strata.astype(np.int64) * (len(distinct) + 1)
        )
        counted = (event > 0) & (weights > 0)
        keys, which, ties = np.unique((base + ranks + 1)[counted], return_inverse=True, return_counts=True)
        before, entry, last = (
            np.searchsorted(keys, base + rank, side="right")
            for rank in (0, np.searchsorted(distinct, start, side="right"), ranks + 1)
        )
        at_risk = last > entry
        mass = np.bincount(which, weights[counted], len(keys))
        counts = ties if efron else np.ones_like(ties)
        ends = np.append(0, np.cumsum(counts))
        fractions = (np.arange(ends[-1]) - np.repeat(ends[:-1], counts)) / np.repeat(counts, counts)
        masses = np.repeat(mass / counts, counts)
        return cls(
            weights,
            np.array(event),
            np.where(at_risk & (entry > before), entry, 0).astype(np.uint64),
            np.where(at_risk, last, 0).astype(np.uint64),
            distinct[keys % (len(distinct) + 1) - 1],
            keys // (len(distinct) + 1),
            ends,
            masses,
            fractions,
            float(-masses @ np.log(np.repeat(mass, counts) * (1 - fractions))),
        )

    def scratch(self) -> tuple[np.ndarray, np.ndarray]:
        return np.empty((6, len(self.ends))), np.empty(len(self.masses))


@inner
def denominators(
    sets: RiskSets, risk: np.ndarray, values: np.ndarray, sums: np.ndarray, out: np.ndarray
) -> None:
    """The sum of risk * values in each denominator. It uses the first two rows of `sums`."""
    arriving, tied = sums[0], sums[1]
    for time in range(len(arriving)):
        arriving[time] = tied[time] = 0.0
    for i in range(len(risk)):
        term = risk[i] * values[i]
        arriving[sets.exit[i]] += term
        tied[sets.exit[i]] += term * sets.event[i]
        if sets.entry[i]:
            arriving[sets.entry[i]] -= term
    running = 0.0
    for time in range(len(arriving) - 1, 0, -1):
        new_stratum = time == len(sets.strata) or sets.strata[time] != sets.strata[time - 1]
        running = arriving[time] + (0.0 if new_stratum else running)
        for k in range(sets.ends[time - 1], sets.ends[time]):
            out[k] = running - sets.fractions[k] * tied[time]


@inner
def accumulate(sets: RiskSets, risk: np.ndarray, sums: np.ndarray, totals: np.ndarray) -> None:
    """Fill in the denominators and, by time, four rows of `sums`.

    They are the cumulative hazard, what a row that fails then is spared of it, and the same two for
    the sums of squares that the curvature needs.
    """
    denominators(sets, risk, sets.weights, sums, totals)
    hazard = squared = sums[2, 0] = sums[3, 0] = sums[4, 0] = sums[5, 0] = 0.0
    for time in range(1, len(sets.ends)):
        if time > 1 and sets.strata[time - 1] != sets.strata[time - 2]:
            hazard = squared = 0.0
        spared = spared_squared = 0.0
        for k in range(sets.ends[time - 1], sets.ends[time]):
            fraction = sets.fractions[k]
            totals[k] = max(totals[k], (1 - fraction) * sums[1, time])  # late entries subtract, and round
            inverse = 1 / totals[k]
            step = sets.masses[k] * inverse
            hazard, squared = hazard + step, squared + step * inverse
            spared += fraction * step
            spared_squared += fraction * (2 - fraction) * step * inverse
        sums[2, time], sums[3, time], sums[4, time], sums[5, time] = hazard, spared, squared, spared_squared


@kernel
def hazards(sets: RiskSets, risk: np.ndarray, sums: np.ndarray, totals: np.ndarray) -> None:
    accumulate(sets, risk, sums, totals)


@kernel
def row_derivatives(
    sets: RiskSets,
    risk: np.ndarray,
    sums: np.ndarray,
    totals: np.ndarray,
    slope: np.ndarray,
    curvature: np.ndarray,
) -> None:
    """Each row's expected less observed events, unweighted, and the weighted diagonal of the Hessian."""
    accumulate(sets, risk, sums, totals)
    for i in range(len(risk)):
        first, last, event, weight = sets.entry[i], sets.exit[i], sets.event[i], sets.weights[i]
        expected = risk[i] * (sums[2, last] - sums[2, first] - event * sums[3, last])
        squared = sums[4, last] - sums[4, first] - event * sums[5, last]
        slope[i] = expected - event
        curvature[i] = max(weight * (expected - weight * risk[i] * risk[i] * squared), 0.0)


@kernel
def column_means(
    sets: RiskSets,
    risk: np.ndarray,
    columns: np.ndarray,
    scale: np.ndarray,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    """Each column's sum in each denominator, times `scale`."""
    for j in range(len(columns)):
        denominators(sets, risk, columns[j], sums, out[j])
        for k in range(len(scale)):
            out[j, k] *= scale[k]
