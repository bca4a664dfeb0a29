"""Sums over the rows at risk at each event time.

Event times are numbered from 1, by stratum and then by time. Row i is at risk at the times after
`entry[i]` up to `exit[i]`, and time 0 is a bin for "none". Each time has one denominator under
Breslow's rule, and one for each tied event under Efron's.

A row at risk from its stratum's first time joins a running sum. One that enters later is filed in
a binary tree over the times: subtracting it from a running sum could cancel all the other rows.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from penreg.compiled import inner, kernel, typed_int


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
    late: bool  # whether any entry is past 0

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
        entry = np.where(at_risk & (entry > before), entry, 0)
        return cls(
            weights,
            np.array(event),
            entry.astype(np.uint64),
            np.where(at_risk, last, 0).astype(np.uint64),
            distinct[keys % (len(distinct) + 1) - 1],
            keys // (len(distinct) + 1),
            ends,
            masses,
            fractions,
            float(-masses @ np.log(np.repeat(mass, counts) * (1 - fractions))),
            bool(entry.any()),
        )

    def scratch(self) -> tuple[Sums, np.ndarray]:
        count = len(self.ends)
        return Sums(*np.empty((6, count)), *np.empty((3, 2 * count))), np.empty(len(self.masses))


class Sums(NamedTuple):
    """By time, and then three trees, in which node k covers nodes 2k and 2k + 1 and the leaves are times."""

    leaving: np.ndarray
    tied: np.ndarray
    hazard: np.ndarray  # cumulative
    spared: np.ndarray  # the part of it that a row which fails then does not bear
    squared: np.ndarray  # the same two, for the sums of squares that the curvature needs
    spared_squared: np.ndarray
    entered: np.ndarray
    hazard_tree: np.ndarray
    squared_tree: np.ndarray


@inner
def _cover(tree: np.ndarray, entry: int, last: int, term: float) -> float:
    """Add `term` to the fewest nodes that cover the times in (entry, last], and return their sum."""
    left, right = len(tree) // 2 + typed_int(entry) + 1, len(tree) // 2 + typed_int(last) + 1
    total = 0.0
    while left < right:
        tree[left] += term * (left & 1)
        tree[right - 1] += term * (right & 1)
        total += (tree[left] if left & 1 else 0.0) + (tree[right - 1] if right & 1 else 0.0)
        left, right = (left + 1) >> 1, right >> 1
    return total


@inner
def denominators(sets: RiskSets, risk: np.ndarray, values: np.ndarray, sums: Sums, out: np.ndarray) -> None:
    """The sum of risk * values in each denominator."""
    leaving, tied, entered, count = sums.leaving, sums.tied, sums.entered, len(sets.ends)
    for time in range(count):
        leaving[time] = tied[time] = entered[time] = entered[count + time] = 0.0
    for i in range(len(risk)):
        term = risk[i] * values[i]
        tied[sets.exit[i]] += term * sets.event[i]
        if sets.entry[i]:
            _cover(entered, sets.entry[i], sets.exit[i], term)
        else:
            leaving[sets.exit[i]] += term
    for node in range(2, 2 * count * sets.late):
        entered[node] += entered[node >> 1]
    running = 0.0
    for time in range(count - 1, 0, -1):
        new_stratum = time == len(sets.strata) or sets.strata[time] != sets.strata[time - 1]
        running = leaving[time] + (0.0 if new_stratum else running)
        for k in range(sets.ends[time - 1], sets.ends[time]):
            out[k] = running + entered[count + time] - sets.fractions[k] * tied[time]


@inner
def accumulate(sets: RiskSets, risk: np.ndarray, sums: Sums, totals: np.ndarray) -> None:
    """Fill in the denominators, and the hazards that follow from them."""
    denominators(sets, risk, sets.weights, sums, totals)
    count, hazard, squared = len(sets.ends), 0.0, 0.0
    for time in range(count):
        if time > 1 and sets.strata[time - 1] != sets.strata[time - 2]:
            hazard = squared = 0.0
        rise = rise_squared = spared = spared_squared = 0.0
        for k in range(sets.ends[max(time - 1, 0)], sets.ends[time]):
            fraction, inverse = sets.fractions[k], 1 / totals[k]
            step = sets.masses[k] * inverse
            rise, rise_squared = rise + step, rise_squared + step * inverse
            spared += fraction * step
            spared_squared += fraction * (2 - fraction) * step * inverse
        hazard, squared = hazard + rise, squared + rise_squared
        sums.hazard[time], sums.spared[time] = hazard, spared
        sums.squared[time], sums.spared_squared[time] = squared, spared_squared
        sums.hazard_tree[count + time], sums.squared_tree[count + time] = rise, rise_squared
    for node in range((count - 1) * sets.late, 0, -1):
        sums.hazard_tree[node] = sums.hazard_tree[2 * node] + sums.hazard_tree[2 * node + 1]
        sums.squared_tree[node] = sums.squared_tree[2 * node] + sums.squared_tree[2 * node + 1]


@kernel
def hazards(sets: RiskSets, risk: np.ndarray, sums: Sums, totals: np.ndarray) -> None:
    accumulate(sets, risk, sums, totals)


@kernel
def row_derivatives(
    sets: RiskSets,
    risk: np.ndarray,
    sums: Sums,
    totals: np.ndarray,
    slope: np.ndarray,
    curvature: np.ndarray,
) -> None:
    """Each row's expected less observed events, unweighted, and the weighted diagonal of the Hessian."""
    accumulate(sets, risk, sums, totals)
    for i in range(len(risk)):
        first, last, event, weight = sets.entry[i], sets.exit[i], sets.event[i], sets.weights[i]
        hazard, squared = sums.hazard[last], sums.squared[last]
        if first:
            hazard = _cover(sums.hazard_tree, first, last, 0.0)
            squared = _cover(sums.squared_tree, first, last, 0.0)
        expected = risk[i] * (hazard - event * sums.spared[last])
        squared -= event * sums.spared_squared[last]
        slope[i] = expected - event
        curvature[i] = max(weight * (expected - weight * risk[i] * risk[i] * squared), 0.0)


@kernel
def column_means(
    sets: RiskSets,
    risk: np.ndarray,
    columns: np.ndarray,
    scale: np.ndarray,
    sums: Sums,
    out: np.ndarray,
) -> None:
    """Each column's sum in each denominator, times `scale`."""
    for j in range(len(columns)):
        denominators(sets, risk, columns[j], sums, out[j])
        for k in range(len(scale)):
            out[j, k] *= scale[k]
