"""Stability selection on complementary halves of the rows (Shah and Samworth, 2013)."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from penreg.fitting.cv.splitting import assign_folds
from penreg.fitting.fit import fit
from penreg.fitting.plan import Grid, Plan
from penreg.solver.problem import Problem
from penreg.solver.sample import Sample

GRID = Grid(count=250, ratio=1e-3)  # fine, so that few columns enter at once. The path ends early


def bound(threshold: np.ndarray | float, size: float, candidates: int, pairs: int) -> np.ndarray:
    """On the expected number of noise candidates that are selected at least this often; inf if there is none.

    Each half selects `size` of the candidates. This is the paper's bound for unimodal frequencies.
    """
    share, step = size / candidates, 1 / (2 * pairs)
    often = np.ceil(np.asarray(threshold) / step - 1e-9) * step
    factor = np.where(
        often > 0.75, 4 * (1 - often + step) / (1 + 2 * step), 0.5 / np.maximum(2 * often - 1 - step, 1e-12)
    )
    holds = (often > 0.5 + max(min(share**2, step + 0.75 * share**2), 1.5 * step)) & (share**2 <= 1 / 3)
    return np.where(holds, factor * size * share, np.inf)


def halves(
    sample: Sample, clusters: np.ndarray | None, pairs: int, seed: np.random.Generator
) -> Iterator[np.ndarray]:
    """The rows of each. Classes and events are shared out evenly, and a cluster's rows stay together."""
    kinds = sample.family.fold_strata(sample.y)
    if clusters is not None:
        kinds = np.bincount(clusters, kinds) > 0
    for _ in range(pairs):
        sides = assign_folds(kinds, 2, seed)
        for side in range(2):
            yield np.flatnonzero((sides if clusters is None else sides[clusters]) == side)


def first_selected(sample: Sample, problem: Problem, plan: Plan, labels: np.ndarray, size: int) -> np.ndarray:
    """The candidates selected just before the path has more than `size`.

    `labels` gives each column's candidate, or -1.
    """
    widths, free = np.sort(np.bincount(labels[labels >= 0])), 0
    if problem.factors is not None:
        free = int(np.count_nonzero(problem.factors == 0))
    most = free + int(widths[len(widths) - size :].sum())
    plan = replace(plan, grid=GRID, max_df=most, cv=None, rule=None, gammas=None)
    chosen = labels[:0]
    for segment in fit(sample, problem, plan).solutions.path.segments:
        own = np.append(-1, labels)[segment.columns]
        for selected in segment.coefs.any(axis=2) & (own >= 0):
            if len(latest := np.unique(own[selected])) > size:
                return chosen
            chosen = latest
    return chosen
