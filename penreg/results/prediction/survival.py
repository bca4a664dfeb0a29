"""Survival curves."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from penreg.design import NewRows, warn
from penreg.results.prediction.rows import linear_predictor
from penreg.results.view import View


def subjects(
    view: View, purpose: str, data: Any, offset: Any, strata: Any, unseen: str
) -> tuple[NewRows, np.ndarray]:
    """The rows that are to have curves, and their linear predictors."""
    check_survival(view, purpose)
    rows = view.rows(data, offset, strata, unseen)
    check_strata(view, rows)
    return rows, linear_predictor(view.coefs, rows)[0]


def check_survival(view: View, purpose: str) -> None:
    if not view.about.family.survival:
        raise ValueError(
            f'{purpose} needs a fit with family="cox" or FineGray, not {view.about.family.name}.'
        )


def check_strata(view: View, rows: NewRows) -> None:
    if rows.strata is None and view.about.design.strata_levels is not None:
        raise ValueError("Each stratum has its own baseline. Pass strata= with a label for each new row.")


def table(view: View, rows: NewRows, eta: np.ndarray, times: Any) -> pd.DataFrame:
    if view.about.cause is not None:
        raise ValueError(
            "A Fine-Gray fit models one cause, and not the survival of them all. Use predict_incidence()."
        )
    return _free_of_event(view, rows, eta, times)


def incidence(view: View, rows: NewRows, eta: np.ndarray, times: Any) -> pd.DataFrame:
    return 1 - _free_of_event(view, rows, eta, times)


def _free_of_event(view: View, rows: NewRows, eta: np.ndarray, times: Any) -> pd.DataFrame:
    times = np.unique(view.baseline.times) if times is None else checked_times(times)
    check_follow_up(view, times)
    values = view.baseline.survival(eta, rows.strata, times, rows.complete)
    return pd.DataFrame(values, rows.index, pd.Index(times, name="time"), copy=False)


def check_follow_up(view: View, times: np.ndarray) -> None:
    end = view.baseline.ends.max()
    if ((times > end) & ~np.isclose(times, end, 1e-6, 0)).any():
        warn(
            f"No training row was followed past {end:g}. The chances given for later times are those at "
            f"{end:g}, and leave out all later events."
        )


def checked_times(times: Any) -> np.ndarray:
    values = np.atleast_1d(np.asarray(times))
    if values.dtype.kind not in "fiu":
        raise TypeError("times must be numbers, in the units of the fit's own times.")
    if values.ndim > 1 or np.isnan(values).any():
        raise ValueError("times must be one number or a flat list of them, with none missing.")
    return values
