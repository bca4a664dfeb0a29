"""From a fit and rows with a response, to predictions that can be scored."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg.resampling import censoring
from penreg.resampling.measures import measure
from penreg.resampling.predictions import Predictions
from penreg.results import survival
from penreg.results.prediction import linear_predictor
from penreg.results.view import View


class Scored(NamedTuple):
    found: Predictions
    rows: np.ndarray  # their positions in `index`
    index: pd.Index


def scores(found: Predictions) -> pd.Series:
    return pd.Series(measure(found, timed=True), dtype=float, name="score")


def on_training_rows(view: View, purpose: str) -> Scored:
    training = view.training_rows(purpose)
    known, used = training.observations, training.used
    eta = linear_predictor(view.coefs, known.exog, known.offset)
    weights = np.ones(len(known.index)) if known.weights is None else known.weights
    found = Predictions(training.family, training.y, weights, known.offset, known.strata, eta, eta)
    return Scored(found.subset(used), used, known.index)


def checked_times(view: View, found: Predictions, times: Any) -> tuple[float, ...]:
    """The times at which these rows are to be scored."""
    if times is None:
        return ()
    survival.check_survival(view, "times=")
    values = tuple(dict.fromkeys(survival.checked_times(times).astype(float).tolist()))
    if not values:
        raise ValueError("times is empty. Give at least one time, or leave it out.")
    if reason := censoring.why_unweighted(found.y, max(values)):
        raise ValueError(f"There is no Brier score or AUC at time {max(values):g}: {reason}.")
    return values


def with_survival(view: View, found: Predictions, times: tuple[float, ...]) -> Predictions:
    if not times:
        return found
    return replace(
        found, times=times, survival=view.baseline.survival(found.eta[0], found.strata, np.array(times)).T
    )
