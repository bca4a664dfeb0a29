"""Nested cross-validation: the whole fit again on each outer fold's training rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from penreg.dataset import Dataset
from penreg.fitting.criteria import CV_RULES
from penreg.fitting.cross_validation import explaining_errors
from penreg.fitting.folds import DatasetFolds, Splits
from penreg.fitting.plan import Plan
from penreg.fitting.procedure import FitProgress, fit, position
from penreg.penalties import Penalty
from penreg.solver.problem import Problem
from penreg.solver.sample import Sample
from penreg.validation.measures import measure
from penreg.validation.predictions import Predictions


class Choice(NamedTuple):
    """What the fit chose in one outer fold."""

    penalty: Penalty
    lambda_: float
    size: int
    converged: bool


def out_of_fold(
    sample: Dataset,
    problems: Sequence[Problem],
    plan: Plan,
    outer: Splits,
    whole: Predictions,
    progress: FitProgress,
    lambda_: float | None = None,
) -> tuple[Predictions, list[Choice]]:
    """`whole`, the predictions of the fit on all rows, with those of fits that never saw the row.

    A row that is never held out is in fold -1. `lambda_` overrides the plan's choice of one.
    """
    eta, aligned, choices = whole.eta.copy(), whole.eta.copy(), []
    survival = None if whole.survival is None else whole.survival.copy()
    centre, families = _centre(sample, whole.eta), []
    folds, cv = DatasetFolds(sample, outer), plan.cv
    by_cv = lambda_ is None and (plan.rule in CV_RULES if plan.rule else plan.grid.last is None)
    if not (by_cv or len(problems) * len(plan.gammas or [1]) > 1 or problems[0].data_driven):
        cv = None  # the inner folds would choose nothing

    def predict(fold: int) -> None:  # a function, so that each fit is freed before the next
        (own_folds, own_problems), held_out = folds.prepare(fold, problems), outer.held_out(fold)
        part, rest = own_folds.training(fold), own_folds.held_out(fold)
        found = fit(part, own_problems, replace(plan, cv=cv), None, progress)
        found, at = (found, position(found, found.rule)) if lambda_ is None else (found.solve(lambda_), 0)
        eta[:, held_out] = own = found.linear_predictor(rest, at)
        aligned[:, held_out] = own + (centre - _centre(part, found.linear_predictor(part, at)))
        if survival is not None:
            baseline = found.baseline(1 if sample.strata is None else int(sample.strata.max()) + 1, at)
            survival[:, held_out] = baseline.survival(own[0], rest.strata, np.array(whole.times)).T
        families.append(found.family_at(at))
        path, size = found.path, int(found.n_nonzero[at])
        choices.append(Choice(found.problem.penalty, path.lambdas[at], size, path.converged[at]))

    for fold, name in enumerate(outer.names):
        with explaining_errors(f"validate() cannot repeat the fit without outer fold {name!r}."):
            predict(fold)
    if sample.family.parameter_names:
        whole = replace(whole, families=tuple(families))
    if sample.family.survival:  # the level of its linear predictor is arbitrary
        eta = aligned
    return replace(whole, eta=eta, aligned=aligned, folds=outer.codes, survival=survival), choices


def standard_errors(found: Predictions, timed: bool, parts: np.ndarray) -> dict[str, float]:
    """The jackknife's, leaving out one part at a time. For a mean over folds, that is the usual one."""
    labels = np.unique(parts)
    if len(labels) < 2:
        return dict.fromkeys(measure(found, timed), np.nan)
    without = [measure(found.subset(np.flatnonzero(parts != label)), timed) for label in labels]
    values = np.array([list(each.values()) for each in without])
    errors = np.hypot.reduce(values - values.mean(axis=0)) * np.sqrt(1 - 1 / len(labels))
    return dict(zip(without[0], errors, strict=True))


def _centre(sample: Sample, eta: np.ndarray) -> np.ndarray:
    return np.average(eta if sample.offset is None else eta - sample.offset, 1, sample.weights, keepdims=True)
