"""Choosing among penalties, on shared folds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from penreg import parallel
from penreg.fitting.fit import Candidate, Fit, FitProgress, best, fit, make_folds
from penreg.fitting.plan import Plan
from penreg.fitting.statistics.fit_data import Source
from penreg.solver.problem import Problem
from penreg.solver.sample import Rows


def tune(
    rows: Rows,
    problems: Sequence[Problem],
    plan: Plan,
    source: Source | None = None,
    progress: FitProgress | None = None,
) -> Fit:
    """The fit of the problem that cross-validates best, with all the candidates."""
    if len(problems) == 1 and not plan.gammas:
        return fit(rows, problems[0], plan, None, source, progress)
    with parallel.threads(plan.threads), np.errstate(all="ignore"):
        folds = make_folds(rows, plan)
    if not folds and len(problems) > 1:
        raise ValueError("There are too few rows or groups to compare penalties; at least two are needed.")
    candidates: list[Candidate] = []
    winner = 0
    for problem in problems:
        latest, before = fit(rows, problem, plan, folds, source, progress), len(candidates)
        if not folds:
            return latest
        candidates += latest.candidates
        if not before or best([candidates[winner], candidates[before + latest.winner]]):
            leader, winner = latest, before + latest.winner  # only the leader's path is kept
    return replace(
        leader, candidates=[_compared(each, candidates[winner]) for each in candidates], winner=winner
    )


def _compared(candidate: Candidate, winner: Candidate) -> Candidate:
    own, others = candidate.curve.by_fold, winner.curve.by_fold
    assert own and others
    with np.errstate(all="ignore"):
        differences = own.scores[:, [candidate.position]] - others.scores[:, [winner.position]]
        error = own._replace(scores=differences).mean_and_error()[1][0]
        difference = candidate.curve.mean[candidate.position] - winner.curve.mean[winner.position]
    return replace(candidate, difference=(float(difference), float(error)))
