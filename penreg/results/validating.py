"""From a fit to its validation: by nested cross-validation, or on held-out rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from penreg import parallel
from penreg.design import Table, warn
from penreg.fitting.folds import Splits
from penreg.fitting.meter import Meter
from penreg.fitting.schemes import DEFAULT_FOLDS, Given, Made, deal
from penreg.progress import Progress
from penreg.resampling import censoring
from penreg.resampling.measures import measure
from penreg.resampling.predictions import Predictions
from penreg.resampling.validation import Choice, out_of_fold, standard_errors
from penreg.results import prediction, scoring
from penreg.results.notices import ConvergenceWarning, naming_columns, warn_of_free_levels
from penreg.results.summary.remarks import listed
from penreg.results.validation import Validation
from penreg.results.view import View
from penreg.results.wording import counted, penalty_name
from penreg.solver.sample import Sample
from penreg.training.folding import Folding

JACKKNIFE_PARTS = 40  # of held-out rows


def nested(view: View, cv: Any, times: Any, random_state: Any, progress: Any) -> Validation:
    whole, _, index = scoring.on_training_rows(view, "validate() without data=")
    training, origin, run = view.training_rows("validate()"), view.needs_data("validate()"), view.fit.run
    assert run is not None
    asked = scoring.checked_times(view, whole, times)
    whole, sample = scoring.with_survival(view, whole, asked or _default_time(whole)), training.rows()
    outer = _outer_splits(view, sample, Folding.of(cv, 1, random_state))
    warn_of_free_levels(training, view.about.problem, [outer])
    # A lambda that was picked with at() is used as it is, and a rule that was is applied afresh.
    lambda_ = view.lambda_ if view.rule is None and view.lambda_ != run.plan.grid.last else None
    plan = replace(run.plan, rule=view.rule)
    with Progress(progress) as bar, parallel.threads(plan.threads), naming_columns(view.about.design):
        meter = Meter(bar, len(outer.names) * len(origin.problems))
        found, choices = out_of_fold(sample, origin.problems, plan, outer, whole, meter, lambda_)
    if missed := sum(not choice.converged for choice in choices):
        warn(
            f"The chosen fit missed tol in {counted(missed, 'outer fold')}. Raise max_iter or tol.",
            ConvergenceWarning,
        )
    assert outer.codes is not None
    held = np.flatnonzero(outer.codes >= 0)
    scored = scoring.Scored(found.subset(held), training.used[held], index)
    method = f"{len(outer.names):,} outer folds"
    return _assembled(
        view, scored, whole, bool(asked), outer.codes[held], method, list(_notes(view, choices))
    )


def held_out(view: View, scored: scoring.Scored, data: Any, times: Any, random_state: Any) -> Validation:
    asked = scoring.checked_times(view, scored.found, times)
    found = scoring.with_survival(view, scored.found, asked or _default_time(scored.found))
    whole = None
    if view.in_memory:
        whole = scoring.with_survival(view, scoring.on_training_rows(view, "validate()").found, asked)
    folding, column = Folding.of("auto", 1, random_state), view.origin and view.origin.group_column
    assert folding is not None
    generator, units = np.random.default_rng(folding.seed), np.arange(len(scored.rows))
    notes = ["The estimates are from rows that the fit never saw. Their errors are the jackknife's."]
    if column and column in Table(data).positions:
        units = pd.factorize(Table(data).series(column).to_numpy()[scored.rows], use_na_sentinel=False)[0]
        notes.append(f"The errors allow for the groups in {column}.")
    parts = deal(np.zeros(units.max() + 1), JACKKNIFE_PARTS, generator)[units]
    return _assembled(view, scored._replace(found=found), whole, bool(asked), parts, "held-out rows", notes)


def _assembled(
    view: View,
    scored: scoring.Scored,
    whole: Predictions | None,
    timed: bool,
    parts: np.ndarray,
    method: str,
    notes: list[str],
) -> Validation:
    found = scored.found
    estimates = pd.Series(measure(found, timed))
    table = pd.DataFrame(
        {
            "apparent": np.nan if whole is None else measure(whole, timed),
            "estimate": estimates,
            "se": standard_errors(found, timed, parts),
        },
        estimates.index.rename("score"),
    )
    predictions = prediction.labelled(view.about, found.mean(found.eta), scored.rows, scored.index)
    return Validation(view.about, found, table, predictions, method, notes)


def _default_time(found: Predictions) -> tuple[float, ...]:
    """For the plots of a survival fit: the median time of the events, if the rows allow it."""
    if not found.family.survival:
        return ()
    time = float(np.quantile(found.y[1, found.y[2] > 0], 0.5, method="lower"))
    return () if censoring.why_unweighted(found.y, time) else (time,)


def _outer_splits(view: View, sample: Sample, folding: Folding | None) -> Splits:
    if folding is None:
        raise ValueError("validate() needs outer folds or held-out rows: give cv=10, or data=.")
    assert view.fit.run is not None
    groups, inner = view.needs_data("validate()").groups, view.fit.run.plan.cv
    scheme = view.training_rows("validate()").scheme(folding, groups, "deviance")
    if isinstance(inner, Given) and isinstance(scheme, Made) and (own := inner.splits).codes is not None:
        # The caller's folds may keep subjects together or follow time, so the outer ones must too.
        labelled = inner.splitter is None and own.pairs is None
        if folding.kind == "auto" and (len(own.names) <= DEFAULT_FOLDS or not labelled):
            scheme = inner
        elif labelled and groups is None:
            scheme = Made(scheme.count, scheme.seed, groups=own.codes)
    repeats = scheme.split(sample)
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
    if len(view.needs_data("validate()").problems) > 1:
        wins = Counter(penalty_name(choice.penalty) for choice in choices).most_common()
        yield f"Folds won: {listed([f'{name} {count}' for name, count in wins])}."
