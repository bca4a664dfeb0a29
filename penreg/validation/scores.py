"""From a fit and rows with a response, to predictions that can be scored."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg.dask.partitions import is_dask
from penreg.design import Response, Table, check_weights, finite_numbers, listing, read_vector, warn
from penreg.families.base import Outcome
from penreg.results.description import Description
from penreg.results.prediction import survival
from penreg.results.prediction.rows import linear_predictor
from penreg.results.view import View
from penreg.results.wording import counted
from penreg.validation import censoring
from penreg.validation.measures import measure
from penreg.validation.predictions import Predictions


class Scored(NamedTuple):
    predictions: Predictions
    rows: np.ndarray  # their positions in `index`
    index: pd.Index


def table(view: View, predictions: Predictions, times: Any) -> pd.Series:
    predictions = with_survival(view, predictions, checked_times(view, predictions, times))
    return measures(predictions, timed=True)


def measures(predictions: Predictions, timed: bool) -> pd.Series:
    scores = pd.Series(measure(predictions, timed), dtype=float, name="score")
    # On the training rows it is 0 but for the solver's tolerance, and pandas would then print exponents.
    if abs(scores.get("calibration_intercept", np.inf)) < 1e-6 * predictions.eta.std():
        scores["calibration_intercept"] = 0.0
    return scores


def on_training_rows(view: View, purpose: str) -> Scored:
    training = view.training_rows(purpose)
    known, used = training.observations, training.used
    eta = linear_predictor(view.coefs, view.rows())
    weights = np.ones(len(known.index)) if known.weights is None else known.weights
    predictions = Predictions(view.about.family, training.y, weights, known.offset, known.strata, eta, eta)
    return Scored(predictions.subset(used), used, known.index)


def on_new_rows(
    view: View, data: Any, endog: Any, weights: Any, offset: Any, strata: Any, unseen: str
) -> Scored:
    about = view.about
    if is_dask(data):
        raise ValueError(
            "Scores rank each row among all the others, which does not add across Dask partitions. "
            "Call .compute() on the data, or on a sample of it."
        )
    response, has_response = about.design.read_response(data, endog)
    coded = view.coded_rows(data, offset, strata, unseen)
    rows = coded.with_effects(view.absorbed_effects)
    survival.check_strata(view, rows)
    given = _weights(about, data, weights, rows.index)
    outcome = Outcome(
        response.values, response.names, response.levels, response.survival, rows.index[has_response]
    )
    if (trials := about.family.trials(outcome)) is not None:
        given[has_response] *= trials
    usable = rows.complete & has_response & ~np.isnan(given)
    if not (used := usable & (given > 0)).any():
        raise ValueError(
            "There is no row to score: none has a response, all its predictors and a positive weight."
        )
    if not usable.all():
        warn(
            f"The scores leave out {counted((~usable).sum(), 'row')} of {len(usable):,}, "
            "with a missing value or no prediction."
        )
    y = _encoded(about, replace(response, values=response.values[used[has_response]]), rows.index[used])
    kept = used[rows.complete]
    eta = np.ascontiguousarray(linear_predictor(view.coefs, rows)[:, kept])
    offsets, codes = (None if values is None else values[kept] for values in (coded.offset, rows.strata))
    predictions = Predictions(about.family, y, given[used], offsets, codes, eta, eta)
    return Scored(predictions, np.flatnonzero(used), rows.index)


def checked_times(view: View, predictions: Predictions, times: Any) -> tuple[float, ...]:
    """The times at which these rows are to be scored."""
    if times is None:
        return ()
    survival.check_survival(view, "times=")
    values = tuple(dict.fromkeys(survival.checked_times(times).astype(float).tolist()))
    if not values:
        raise ValueError("times is empty. Give at least one time, or leave it out.")
    if reason := censoring.why_unweighted(predictions.y, max(values)):
        raise ValueError(f"There is no Brier score or AUC at time {max(values):g}: {reason}.")
    return values


def with_survival(view: View, predictions: Predictions, times: tuple[float, ...]) -> Predictions:
    if not times:
        return predictions
    return replace(
        predictions,
        times=times,
        survival=view.baseline.survival(predictions.eta[0], predictions.strata, np.array(times)).T,
    )


def _weights(about: Description, data: Any, weights: Any, index: pd.Index) -> np.ndarray:
    """For all the rows, and NaN where one is missing. The fit's own column serves if the table has it."""
    column = about.design.weights_column
    if weights is None and column is not None and column in Table(data).positions:
        weights = column
    if weights is None:
        return np.ones(len(index))
    values = Table(data).series(weights) if isinstance(weights, str) else weights
    read = read_vector("weights", values, index, isinstance(data, pd.DataFrame))
    every = np.full(len(index), np.nan)
    known = np.ones(len(index), dtype=bool) if read.missing is None else ~read.missing
    every[known] = finite_numbers("weights", read.take(known), index[known])
    check_weights(every[known], index[known])
    return every


def _encoded(about: Description, response: Response, index: pd.Index) -> np.ndarray:
    """The response as the family holds it, with the fit's classes in the fit's order."""
    family, classes, values = about.family, about.classes, response.values
    if values.shape[1] != len(about.response_names) and not family.survival:
        raise ValueError(
            f"The fit has {counted(len(about.response_names), 'response')}, "
            f"but these rows have {values.shape[1]}."
        )
    outcome = Outcome(values, response.names, response.levels, response.survival, index)
    proportions = response.levels is None and classes == (0, 1) and not family.multiclass
    if classes is not None and not proportions:
        distinct, codes = np.unique(values[:, 0], return_inverse=True)
        labels = distinct.tolist() if response.levels is None else [response.levels[int(k)] for k in distinct]
        if unknown := [label for label in labels if label not in classes]:
            raise ValueError(
                f"The response {outcome.name} has {listing(unknown)}, which the fit never saw. "
                f"Its classes are {listing(classes)}."
            )
        positions = np.array([classes.index(label) for label in labels], dtype=float)
        outcome = outcome._replace(values=positions[codes, None], levels=classes)
    return family.encode(outcome, classes)
