"""Some columns of a fit, handed to statsmodels without a penalty."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from penreg.training.in_memory import InMemory

UNWEIGHTED = ("PHReg", "MNLogit")


def refit(training: InMemory, columns: np.ndarray) -> Any:
    """`columns` are positions in X. Rows of zero weight are left out, as statsmodels would count them."""
    import statsmodels.api as sm

    known, family, design = training.observations, training.family, training.design
    _check_supported(training, len(columns))
    rows = np.arange(len(known.index)) if known.weights is None else np.flatnonzero(known.weights)
    weights, offset, strata = (
        None if values is None else values[rows] for values in (known.weights, known.offset, known.strata)
    )
    values, index, y = known.exog[:, columns][rows], known.index[rows], training.y[:, rows]
    names = [design.names[j] for j in columns]
    exog = pd.DataFrame(values.toarray() if sp.issparse(values) else values, index, names, dtype=float)
    if design.intercept:
        exog.insert(0, "Intercept", 1.0)
    name, model = training.response_names[0], family.statsmodels_model

    if model == "PHReg":
        start, stop, event = y
        time, entry = pd.Series(stop, index, name=name), _entry_times(start, stop)
        return sm.PHReg(time, exog, event, entry, strata, offset, family.settings()["ties"]).fit()
    if model == "MNLogit":
        return sm.MNLogit(pd.DataFrame(y.T, index, list(map(str, training.classes or ()))), exog).fit(
            disp=False
        )
    endog = pd.Series(y[0], index, name=name)
    if model == "OLS" and offset is None:
        return (sm.OLS(endog, exog) if weights is None else sm.WLS(endog, exog, weights)).fit()
    return sm.GLM(endog, exog, family.statsmodels_family(), offset, var_weights=weights).fit(
        use_t=model == "OLS"
    )


def _entry_times(start: np.ndarray, stop: np.ndarray) -> np.ndarray | None:
    """PHReg counts a row at risk at its entry time, and penreg only after it."""
    return np.maximum(np.nextafter(start, stop), 0) if np.isfinite(start).any() else None


def _check_supported(training: InMemory, selected: int) -> None:
    known, family, intercept = training.observations, training.family, training.design.intercept
    model, used = family.statsmodels_model, training.census().used
    if model is None:
        raise ValueError(
            f"refit() has no statsmodels model for the {family.name} family. "
            "Fit the selected columns with penreg at lambda_=0 instead."
        )
    if training.outputs > 1 and not family.per_class:
        raise ValueError("refit() takes one response. Fit each on its own, with the columns in `selected`.")
    if model in UNWEIGHTED and known.weights is not None and np.ptp(known.weights[known.weights > 0]) > 0:
        raise ValueError(
            f"refit() cannot pass weights to statsmodels' {model}, which takes none. "
            "Fit the selected columns with penreg at lambda_=0 instead."
        )
    if model == "PHReg" and training.y[1].min() < 0:
        raise ValueError("refit() cannot pass negative times to statsmodels' PHReg. Add a constant to them.")
    if not selected and not intercept:
        raise ValueError("refit() has nothing to fit: no column is selected. Look at a smaller lambda.")
    if selected + intercept > used:
        raise ValueError(
            f"refit() has more coefficients than rows: {selected} columns are selected from "
            f"{used} rows. Look at a larger lambda, or use a penalty that selects."
        )
