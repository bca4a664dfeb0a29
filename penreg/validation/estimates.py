"""From a fit to its validation: by nested cross-validation, or on held-out rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from penreg import checks, parallel
from penreg.dataset import Dataset
from penreg.design import Table, warn
from penreg.fitting.folds import FoldPlan, Splits, assign_folds
from penreg.fitting.procedure import FitProgress
from penreg.progress import Progress
from penreg.results.view import View
from penreg.results.warnings import ConvergenceWarning, naming_columns, warn_of_free_levels
from penreg.results.wording import counted, listed, penalty_name
from penreg.validation import censoring, scores
from penreg.validation.nested import Choice, out_of_fold, standard_errors
from penreg.validation.predictions import Predictions
from penreg.validation.result import Validation

JACKKNIFE_PARTS = 40  # of held-out rows


def validate(
    view: View,
    cv: Any,
    data: Any,
    columns: dict[str, Any],
    times: Any,
    unseen: str,
    random_state: Any,
    progress: Any,
) -> Validation:
    """`columns` are the response, weights, offset and strata that were given beside `data`."""
    if data is None:
        for name in (name for name, given in columns.items() if given is not None):
            raise ValueError(f"{name} is for held-out rows: pass data too, or leave it out.")
        if len(getattr(cv, "columns", ())) > 1 or isinstance(cv, dict):
            raise ValueError("The first argument is cv. For held-out rows, write validate(data=...).")
        return _nested(view, cv, times, random_state, progress)
    if not (isinstance(cv, str) and cv == "auto"):
        raise ValueError("Give cv or data, not both: each says which rows to hold out.")
    return _held_out(
        view, scores.on_new_rows(view, data, **columns, unseen=unseen), data, times, random_state
    )


def _nested(view: View, cv: Any, times: Any, random_state: Any, progress: Any) -> Validation:
    apparent, _, index = scores.on_training_rows(view, "validate() without data=")
    training = view.training_rows("validate()")
    asked = scores.checked_times(view, apparent, times)
    apparent, sample = scores.with_survival(view, apparent, asked or _default_time(apparent)), training.rows()
    outer = _outer_splits(view, sample, FoldPlan.of(cv, 1, random_state))
    warn_of_free_levels(training, view.about.problem, [outer])
    # A lambda that was picked with at() is used as it is, and a rule that was is applied afresh.
    lambda_ = view.lambda_ if view.rule is None and view.lambda_ != view.fit.plan.grid.last else None
    plan = replace(view.fit.plan, rule=view.rule)
    with Progress(progress) as bar, parallel.threads(plan.threads), naming_columns(view.about.design):
        bar.note(f"validating on {len(outer.names):,} outer folds")
        fit_progress = FitProgress(bar, len(outer.names) * len(view.fit.problems))
        predictions, choices = out_of_fold(
            sample, view.fit.problems, plan, outer, apparent, fit_progress, lambda_
        )
    if missed := sum(not choice.converged for choice in choices):
        warn(
            f"The chosen fit missed tol in {counted(missed, 'outer fold')}. Raise max_iter or tol.",
            ConvergenceWarning,
        )
    assert outer.codes is not None
    held = np.flatnonzero(outer.codes >= 0)
    scored = scores.Scored(predictions.subset(held), training.used[held], index)
    method = f"{len(outer.names):,} outer folds"
    return _assembled(
        view, scored, apparent, bool(asked), outer.codes[held], method, list(_notes(view, choices))
    )


def _held_out(view: View, scored: scores.Scored, data: Any, times: Any, random_state: Any) -> Validation:
    asked = scores.checked_times(view, scored.predictions, times)
    predictions = scores.with_survival(view, scored.predictions, asked or _default_time(scored.predictions))
    apparent = None
    if view.in_memory:
        apparent = scores.with_survival(view, scores.on_training_rows(view, "validate()").predictions, asked)
    column = view.training and next(iter(view.about.related.together), None)
    generator, units = np.random.default_rng(checks.seed(random_state)), np.arange(len(scored.rows))
    notes = ["The estimates are from rows that the fit never saw. Their errors are the jackknife's."]
    if column and column in Table(data).positions:
        units = pd.factorize(Table(data).series(column).to_numpy()[scored.rows], use_na_sentinel=False)[0]
        notes.append(f"The errors allow for the groups in {column}.")
    parts = assign_folds(np.zeros(units.max() + 1), JACKKNIFE_PARTS, generator)[units]
    return _assembled(
        view, scored._replace(predictions=predictions), apparent, bool(asked), parts, "held-out rows", notes
    )


def _assembled(
    view: View,
    scored: scores.Scored,
    apparent: Predictions | None,
    timed: bool,
    parts: np.ndarray,
    method: str,
    notes: list[str],
) -> Validation:
    predictions = scored.predictions
    estimates = scores.measures(predictions, timed)
    table = pd.DataFrame(
        {
            "apparent": np.nan if apparent is None else scores.measures(apparent, timed),
            "estimate": estimates,
            "se": standard_errors(predictions, timed, parts),
        },
        estimates.index.rename("score"),
    )
    return Validation(view.about, predictions, table, scored.rows, scored.index, method, notes)


def _default_time(predictions: Predictions) -> tuple[float, ...]:
    """For the plots of a survival fit: the median time of the events, if the rows allow it."""
    if not predictions.family.survival:
        return ()
    time = float(np.quantile(predictions.y[1, predictions.y[2] > 0], 0.5, method="lower"))
    return () if censoring.why_unweighted(predictions.y, time) else (time,)


def _outer_splits(view: View, sample: Dataset, cv_options: FoldPlan | None) -> Splits:
    if cv_options is None:
        raise ValueError("validate() needs outer folds or held-out rows: give cv=10, or data=.")
    training = view.training_rows("validate()")
    repeats = training.read_folds(cv_options, "deviance").outer(sample, view.fit.plan.cv)
    if not repeats or repeats[0].splits.codes is None:
        raise ValueError("validate() needs at least two rows, and outer folds that hold out no row twice.")
    return repeats[0].splits


def _notes(view: View, choices: Sequence[Choice]) -> Iterator[str]:
    yield (
        "Apparent scores are on the training rows. Estimates are from fits that never saw the row, and that "
        "made every choice afresh."
    )
    if view.about.cv_groups:
        yield f"The folds keep each of {view.about.cv_groups:,} groups of rows together."
    lambdas, sizes = [choice.lambda_ for choice in choices], [choice.size for choice in choices]
    yield (
        f"Across the folds, lambda ranged from {min(lambdas):.3g} to {max(lambdas):.3g}, and the columns "
        f"selected from {min(sizes):,} to {max(sizes):,}."
    )
    if len(view.fit.problems) > 1:
        wins = Counter(penalty_name(choice.penalty) for choice in choices).most_common()
        yield f"Folds won: {listed([f'{name} {count}' for name, count in wins])}."
