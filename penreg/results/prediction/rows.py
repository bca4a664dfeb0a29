"""Predictions of one fit on coded rows."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from penreg import checks
from penreg.design import NewRows
from penreg.families.conditional import ConditionalLogit
from penreg.results.description import Description
from penreg.results.view import View

FEW_ENTRIES = 10_000  # multiplying them all is then quicker than picking out the selected columns


def checked_which(about: Description, which: str) -> str:
    if about.family.survival and which in ("survival", "risk", "incidence"):
        raise ValueError(f"For which={which!r}, use predict_survival() or predict_incidence().")
    checks.choice("which", which, ("mean", "linear", "class"))
    if which == "class" and isinstance(about.family, ConditionalLogit):
        raise ValueError(
            'A conditional logit only compares the rows of a set, so it has no "class". Use "mean".'
        )
    if which == "class" and about.classes is None:
        raise ValueError(
            f'which="class" needs a binomial or multinomial fit, not {about.family.name}. Use "mean".'
        )
    return which


def linear_predictor(coefs: np.ndarray, rows: NewRows) -> np.ndarray:
    """As outputs by rows, from columns (the intercept's first) by outputs. Reads only selected columns."""
    assert rows.absorbed is None, "their effects belong in the offset"
    exog, offset = rows.exog, rows.offset
    if isinstance(exog, np.ndarray) and exog.size <= FEW_ENTRIES:
        eta = (exog @ coefs[1:] + coefs[0]).T
        return eta if offset is None else eta + offset
    used = np.flatnonzero(coefs[1:].any(axis=1))
    eta = np.tile(coefs[0], (exog.shape[0], 1))
    if not sp.issparse(exog):
        step = max((1 << 20) // max(len(used), 1), 1)  # rows at a time, so that no copy of X is made
        for top in range(0, len(exog), step):
            eta[top : top + step] += exog[top : top + step, used] @ coefs[used + 1]
    else:
        eta += exog[:, used] @ coefs[used + 1]
    return eta.T if offset is None else eta.T + offset


def predict(about: Description, coefs: np.ndarray, rows: NewRows, which: str) -> pd.Series | pd.DataFrame:
    values = linear_predictor(coefs, rows)
    if which != "linear":
        values = about.family.mean(values)
    if which != "class":
        return labelled(about, values, rows.complete, rows.index)
    codes = np.full(len(rows.index), -1)
    codes[rows.complete] = values.argmax(axis=0) if len(values) > 1 else values[0] > 0.5
    return pd.Series(pd.api.extensions.take(about.class_array, codes, allow_fill=True), rows.index)


def residuals(view: View) -> pd.Series | pd.DataFrame:
    training = view.training_rows("resid")
    about, known, family = view.about, training.observations, view.about.family
    target = family.prepare(training.y, known.weights, known.strata)
    values = family.residuals(target, linear_predictor(view.coefs, view.rows()))
    return labelled(about, values, slice(None), known.index)


def labelled(
    about: Description, values: np.ndarray, complete: Any, index: pd.Index
) -> pd.Series | pd.DataFrame:
    """From outputs by complete rows to a table of all rows."""
    table = values.T
    if len(table) < len(index):
        table = np.full((len(index), len(values)), np.nan)
        table[complete] = values.T
    if len(values) == 1:
        return pd.Series(table[:, 0], index, copy=False)
    return pd.DataFrame(table, index, about.output_index.view(), copy=False)
