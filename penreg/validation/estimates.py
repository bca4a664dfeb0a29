"""From a fit to its validation, by nested cross-validation or on held-out rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg import parallel
from penreg.dataset import Dataset
from penreg.design import warn
from penreg.fitting import censoring
from penreg.fitting.criteria import CV_RULES
from penreg.fitting.cross_validation import explaining_errors
from penreg.fitting.folds import DatasetFolds, FoldPlan
from penreg.fitting.procedure import FitProgress, fit, position
from penreg.fitting.scores import measure
from penreg.penalties import Penalty
from penreg.progress import Progress
from penreg.results.view import View
from penreg.results.warnings import ConvergenceWarning, naming_columns, warn_of_free_levels
from penreg.results.wording import counted, listed, penalty_name
from penreg.validation import limits, rows
from penreg.validation.result import Validation
from penreg.validation.rows import Scored


def score(view: View, scored: Scored, times: Any) -> pd.Series:
    found = scored.finite().predictions
    if scored.at_bound.any():
        warn(f"The scores leave out {scored.left_out}.")
    found = rows.with_survival(view, found, rows.checked_times(view, found, times))
    return pd.Series(measure(found), dtype=float, name="score")


def held_out(view: View, scored: Scored, times: Any, cluster: Any, random_state: Any) -> Validation:
    scored, asked = _with_times(view, scored, times)
    apparent = None
    if view.in_memory:
        apparent = rows.on_training_rows(view, view.fit.rows("validate()")).finite().predictions
        apparent = rows.with_survival(view, apparent, asked)
    notes, clusters = ["The fit never saw these rows."], rows.new_clusters(view.about, scored, cluster)
    scored = replace(scored, clusters=clusters or {})
    table = limits.table(scored, None, apparent, asked, random_state)
    if clusters is None:
        table[["se", "lower", "upper"]] = np.nan
        reason = (
            "The scores have no limits, since the fit's rows were in clusters and these rows do not say "
            "which they are in. Pass cluster= with their labels, or cluster=False if they are independent."
        )
        warn(reason)
        notes.append(reason)
    return Validation(view.about, scored, table, "held-out rows", notes)


def nested(view: View, cv: Any, times: Any, random_state: Any, progress: Any) -> Validation:
    training = view.training_rows("validate() without data=")
    data, inner = training.rows(), view.fit.plan.cv
    apparent, asked = _with_times(view, rows.on_training_rows(view, data), times)
    if (plan := FoldPlan.of(cv, 1, random_state)) is None:
        raise ValueError("validate() needs outer folds or held-out rows: give cv=10, or data=.")
    plan = training.read_folds(plan, "deviance")
    repeats = plan.outer(data, inner)
    if not repeats or (codes := repeats[0].splits.codes) is None:
        raise ValueError("validate() needs at least two rows, and outer folds that hold out no row twice.")
    folds, count = repeats[0], len(repeats[0].names)
    if folds.splits.parts:
        apparent = apparent.with_frequencies(*folds.splits.parts)
    warn_of_free_levels(training, view.about.problem, [folds.splits])
    with (
        Progress(progress) as bar,
        parallel.threads(view.fit.plan.threads),
        naming_columns(view.about.design),
    ):
        bar.note(f"validating on {count:,} outer folds")
        scored, refits, choices = _out_of_fold(
            view, folds, apparent, FitProgress(bar, count * len(view.fit.problems))
        )
    if missed := sum(not choice.converged for choice in choices):
        warn(
            f"The chosen fit missed tol in {counted(missed, 'outer fold')}. Raise max_iter or tol.",
            ConvergenceWarning,
        )
    held = np.flatnonzero(codes >= 0)
    # The caller may have labelled the folds by subject or by site.
    labelled = (each.given for each in (inner, plan) if each and each.kind in ("column", "labels"))
    if not scored.clusters and (given := next(labelled, None)) and given.codes is not None:
        scored = replace(scored, clusters={"the labels of the folds": given.codes})
    scored = scored.subset(held)
    if periods := data.related.periods or folds.splits.time_order(len(codes)):
        scored.clusters["runs of periods"] = rows.time_blocks(periods.codes[held])
    table = limits.table(
        scored,
        refits._replace(shifts=refits.shifts[..., held]),
        apparent.finite().predictions,
        asked,
        random_state,
    )
    return Validation(
        view.about,
        scored,
        table,
        f"{count:,} outer folds",
        list(_notes(view, choices, len(codes) - len(held))),
    )


def _with_times(view: View, scored: Scored, times: Any) -> tuple[Scored, tuple[float, ...]]:
    """The rows with their risks, and the times asked for. Without any, plots show the median event time."""
    found = scored.predictions
    shown = asked = rows.checked_times(view, found, times)
    if found.family.survival and not asked and found.y[2].any():
        median = float(np.quantile(found.y[1, found.y[2] > 0], 0.5, method="lower"))
        shown = () if censoring.why_unweighted(found.y, median) else (median,)
    return replace(scored, predictions=rows.with_survival(view, found, shown)), asked


class Choice(NamedTuple):
    """What the fit chose in one outer fold."""

    penalty: Penalty
    lambda_: float
    size: int
    converged: bool


def _out_of_fold(
    view: View, folds: DatasetFolds, apparent: Scored, progress: FitProgress
) -> tuple[Scored, limits.Refitting, list[Choice]]:
    """Each row's prediction by a fit that repeats every choice without it.

    A row that is never held out keeps its apparent values.
    """
    data, splits, whole, problems = folds.data, folds.splits, apparent.predictions, view.fit.problems
    # A lambda that was picked with at() is used as it is, and a rule that was is applied afresh.
    plan = replace(view.fit.plan, rule=view.rule)
    lambda_ = view.lambda_ if view.rule is None and view.lambda_ != plan.grid.last else None
    by_cv = lambda_ is None and (plan.rule in CV_RULES if plan.rule else plan.grid.last is None)
    if not (by_cv or len(problems) * len(plan.gammas or [1]) > 1 or problems[0].data_driven):
        plan = replace(plan, cv=None)  # the inner folds would choose nothing
    eta, aligned, shifts = whole.eta.copy(), whole.eta.copy(), np.zeros((2, *whole.eta.shape))
    survival = None if whole.survival is None else whole.survival.copy()
    at_bound, families, choices, spreads = apparent.at_bound.copy(), [], [], []

    def centre(part: Dataset, eta: np.ndarray, usable: np.ndarray) -> np.ndarray:
        weights = usable * (1 if part.weights is None else part.weights)
        return np.average(eta if part.offset is None else eta - part.offset, 1, weights, keepdims=True)

    offset = 0.0 if data.offset is None else data.offset
    whole_centre = centre(data, whole.eta, ~apparent.at_bound)

    def predict(fold: int) -> None:  # a function, so that each fit is freed before the next
        own, own_problems = folds.prepare(fold, problems)
        training, held, before = (
            splits.training(fold),
            splits.held_out(fold),
            splits.held_out((fold - 1) % len(splits.names)),
        )
        part = own.training(fold)
        found = fit(part, own_problems, plan, None, progress)
        found, at = (found, position(found, found.rule)) if lambda_ is None else (found.solve(lambda_), 0)
        every = found.linear_predictor(own.data, at)
        bound = rows.rows_at_bound(
            data.family, data.absorbed, data.absorbed and found.effects_at(at), len(at_bound)
        )
        level = whole_centre - centre(part, every[:, training], ~bound[training])
        eta[:, held], aligned[:, held], at_bound[held] = every[:, held], every[:, held] + level, bound[held]
        finite = ~(bound | apparent.at_bound)
        own_spread, spread = (np.std((each[0] - offset)[finite]) for each in (every, whole.eta))
        spreads.append(own_spread / spread if spread > 0 else np.nan)
        before = before[finite[before]]
        moved = (every - whole.eta)[:, before]
        scale = np.sqrt(part.nobs / (data.nobs - part.nobs))
        shifts[..., before] = (
            scale * (moved if data.family.intercept else moved + level),
            scale * (moved + level),
        )
        if survival is not None:
            baseline = found.baseline(view.about.n_strata, at)
            strata = None if data.strata is None else data.strata[held]
            survival[:, held] = baseline.survival(every[0, held], strata, np.array(whole.times)).T
        families.append(found.family_at(at))
        path, size = found.path, int(found.n_nonzero[at])
        choices.append(Choice(found.problem.penalty, path.lambdas[at], size, path.converged[at]))

    for fold, name in enumerate(splits.names):
        with explaining_errors(f"validate() cannot repeat the fit without outer fold {name!r}."):
            predict(fold)
    predictions = replace(
        whole,
        eta=aligned if data.family.survival else eta,  # the level of its linear predictor is arbitrary
        aligned=aligned,
        folds=splits.codes,
        survival=survival,
        families=tuple(families) if data.family.parameter_names else (),
    )
    return (
        replace(apparent, predictions=predictions, at_bound=at_bound),
        limits.Refitting(shifts, np.array(spreads)),
        choices,
    )


def _notes(view: View, choices: Sequence[Choice], unscored: int) -> Iterator[str]:
    yield (
        "Apparent scores are on the training rows. Estimates are from fits that never saw the row, and that "
        "made every choice afresh."
    )
    if view.about.cv_groups:
        yield f"The folds keep each of {view.about.cv_groups:,} groups of rows together."
    if unscored:
        yield f"No fold holds out {counted(unscored, 'row')}, such as the earliest where folds follow time."
    lambdas, sizes = [choice.lambda_ for choice in choices], [choice.size for choice in choices]
    yield (
        f"Across the folds, lambda ranged from {min(lambdas):.3g} to {max(lambdas):.3g}. The fewest columns "
        f"selected were {min(sizes):,}, and the most {max(sizes):,}."
    )
    if len(view.fit.problems) > 1:
        wins = Counter(penalty_name(choice.penalty) for choice in choices).most_common()
        yield f"Folds won: {listed([f'{name} {count}' for name, count in wins])}."
