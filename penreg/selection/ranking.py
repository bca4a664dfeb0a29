"""Scores that count correctly ordered pairs of rows. A tie counts half, and weights multiply."""

from __future__ import annotations

import numpy as np

from penreg.compiled import inner, kernel
from penreg.solver.sample import Sample

LEAVE, JOIN_CENSORED, COMPARE, JOIN_FAILED = range(4)  # the order of business at one time, going backward


def area_under_curve(sample: Sample, eta: np.ndarray) -> np.ndarray:
    weights = np.ones(sample.shape[0]) if sample.weights is None else sample.weights
    positive, negative = weights * sample.y[0], weights * (1 - sample.y[0])
    ordered = []
    for fit in eta[:, 0]:
        ranks = np.unique(fit, return_inverse=True)[1]
        below = np.bincount(ranks, negative)
        ordered.append(np.bincount(ranks, positive) @ (np.cumsum(below) - below / 2))
    return np.stack([ordered, np.full(len(eta), positive.sum() * negative.sum())])


def concordance(sample: Sample, eta: np.ndarray) -> np.ndarray:
    """Harrell's index: each event meets the rows of its stratum that were at risk then and outlasted it."""
    (start, stop, event), n = sample.y, sample.shape[0]
    failed = np.flatnonzero(event)
    rows = np.concatenate([np.arange(n), np.arange(n), failed])
    kinds = np.concatenate(
        [np.full(n, LEAVE), np.where(event, JOIN_FAILED, JOIN_CENSORED), np.full(len(failed), COMPARE)]
    )
    strata = np.zeros(n) if sample.strata is None else sample.strata
    order = np.lexsort((kinds, -np.concatenate([start, stop, stop[failed]]), strata[rows]))
    rows, kinds = rows[order], kinds[order]
    counts = np.zeros((len(eta), 2))
    for fit, out in zip(eta[:, 0], counts, strict=True):
        ranks = np.unique(fit, return_inverse=True)[1] + 1
        _count_pairs(rows, kinds, ranks, sample.target.weights, np.zeros(n + 1), out)
    return counts.T


@inner
def _weight_up_to(tree: np.ndarray, rank: int) -> float:
    total = 0.0
    while rank > 0:
        total += tree[rank]
        rank &= rank - 1
    return total


@kernel
def _count_pairs(
    rows: np.ndarray,
    kinds: np.ndarray,
    ranks: np.ndarray,
    weights: np.ndarray,
    tree: np.ndarray,
    out: np.ndarray,
) -> None:
    """`tree` is a Fenwick tree of the weight at risk, by rank."""
    present = 0
    for step in range(len(rows)):
        rank, weight = ranks[rows[step]], weights[rows[step]]
        if kinds[step] != COMPARE:
            sign = -1 if kinds[step] == LEAVE else 1
            present += sign
            while rank < len(tree):
                tree[rank] += sign * weight
                rank += rank & -rank
        elif present:
            out[0] += weight * (_weight_up_to(tree, rank - 1) + _weight_up_to(tree, rank)) / 2
            out[1] += weight * _weight_up_to(tree, len(tree) - 1)
