"""Some columns of a fit, handed to statsmodels without a penalty."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from penreg.families.adapter import Adapted
from penreg.families.cox import Cox
from penreg.results.fit import Description
from penreg.training.in_memory import InMemory


def refit(about: Description, training: InMemory, columns: np.ndarray) -> Any:
    """`columns` are positions in X. Rows of zero weight are left out, as statsmodels would count them."""
    import statsmodels.api as sm

    known, family = training.observations, about.family
    _check_supported(about, training, len(columns))
    rows = np.arange(len(known.index)) if known.weights is None else np.flatnonzero(known.weights)
    weights, offset, strata = (
        None if values is None else values[rows] for values in (known.weights, known.offset, known.strata)
    )
    values, index, y = known.exog[:, columns][rows], known.index[rows], training.y[:, rows]
    exog = pd.DataFrame(
        values.toarray() if sp.issparse(values) else values,
        index,
        [about.design.names[j] for j in columns],
        dtype=float,
    )
    if about.design.intercept:
        exog.insert(0, "Intercept", 1.0)
    name = about.response_names[0]

    if isinstance(family, Cox):
        start, stop, event = y
        time, entry = pd.Series(stop, index, name=name), _entry_times(start, stop)
        return sm.PHReg(time, exog, event, entry, strata, offset, family.ties).fit()
    if family.name == "multinomial":
        return sm.MNLogit(pd.DataFrame(y.T, index, list(map(str, about.classes or ()))), exog).fit(disp=False)
    endog = pd.Series(y[0], index, name=name)
    if family.quadratic and offset is None:
        return (sm.OLS(endog, exog) if weights is None else sm.WLS(endog, exog, weights)).fit()
    if isinstance(family, Adapted):
        source = family.source
    else:
        link = getattr(sm.families.links, family.link.title())()
        source = getattr(sm.families, family.name.title())(link)
    return sm.GLM(endog, exog, source, offset, var_weights=weights).fit(use_t=family.quadratic)


def _entry_times(start: np.ndarray, stop: np.ndarray) -> np.ndarray | None:
    """PHReg counts a row at risk at its entry time, and penreg only after it."""
    return np.maximum(np.nextafter(start, stop), 0) if np.isfinite(start).any() else None


def _check_supported(about: Description, training: InMemory, selected: int) -> None:
    known, name = training.observations, about.family.name
    if about.family.quadratic and about.outputs > 1:
        raise ValueError("refit() takes one response. Fit each on its own, with the columns in `selected`.")
    if name in ("cox", "multinomial"):
        model = "PHReg" if name == "cox" else "MNLogit"
        if known.weights is not None and np.ptp(known.weights[known.weights > 0]) > 0:
            raise ValueError(
                f"refit() cannot pass weights to statsmodels' {model}, which takes none. "
                "Fit the selected columns with penreg at lambda_=0 instead."
            )
    if name == "multinomial" and known.offset is not None:
        raise ValueError("refit() cannot pass an offset to statsmodels' MNLogit. Fit without it.")
    if name == "cox" and training.y[1].min() < 0:
        raise ValueError("refit() cannot pass negative times to statsmodels' PHReg. Add a constant to them.")
    if not selected and not about.design.intercept:
        raise ValueError("refit() has nothing to fit: no column is selected. Look at a smaller lambda.")
    if selected + about.design.intercept > about.census.used:
        raise ValueError(
            f"refit() has more coefficients than rows: {selected} columns are selected from "
            f"{about.census.used} rows. Look at a larger lambda, or use a penalty that selects."
        )
