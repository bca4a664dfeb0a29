"""Intervals for a new response."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from penreg import checks
from penreg.fitting.fit import Fit
from penreg.results.prediction.rows import labelled, linear_predictor
from penreg.results.view import View
from penreg.validation import conformal


def residual_quantiles(view: View, fit: Fit) -> np.ndarray | None:
    """None for a fit that has no prediction intervals."""
    offered = view.about.family.response_range is not None and view.fit.curve is not None
    if offered and view.in_memory:
        return fit.kept("residual_quantiles", lambda: conformal.residual_quantiles(view.fit, fit))
    return fit.extras.get("residual_quantiles")


def table(view: View, level: float, data: Any, offset: Any, unseen: str) -> pd.DataFrame:
    about, level = view.about, checks.number("level", level, above=0, below=1)
    if about.family.response_range is None:
        curves = "predict_survival()" if about.cause is None else "predict_incidence()"
        instead = curves if about.family.survival else "predict(), which gives each class's chance"
        raise ValueError(
            f"predict_interval() is for a measured response, not {about.family.name}. Use {instead}."
        )
    view.curve("predict_interval()")
    fit, position = view.place
    if (quantiles := residual_quantiles(view, fit)) is None:
        raise ValueError(
            "predict_interval() ranks the residuals of the training rows. A fit on Dask data cannot, and one "
            "saved by penreg 1.0 holds none. Fit the model again, on rows in memory."
        )
    rows = view.rows(data, offset, None, unseen)
    mean = about.family.mean(linear_predictor(view.coefs, rows))
    sides = conformal.limits(about.family, mean, quantiles[position], level)
    parts = [labelled(about, side, rows.complete, rows.index) for side in sides]
    return pd.concat(parts, axis=1, keys=["lower", "upper"])
