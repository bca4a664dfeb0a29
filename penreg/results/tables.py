"""A fit's numbers, as labelled tables."""

from __future__ import annotations

import numpy as np
import pandas as pd

from penreg.fitting import mfdr
from penreg.results.prediction.rows import labelled
from penreg.results.view import View


def _by_lambda(view: View) -> pd.Index:
    return pd.Index(view.lambdas.copy(), name="lambda")


def params(view: View) -> pd.Series | pd.DataFrame:
    about = view.about
    return labelled(about, view.coefs[about.first_column :].T.copy(), slice(None), about.labels)


def folds(view: View) -> pd.Series | None:
    if view.fit.curve is not None:
        view.needs_data("folds")
    training, splits = view.in_memory, view.fit.splits
    return training.fold_labels(splits[0]) if training and len(splits) == 1 else None


def coef_path(view: View) -> pd.DataFrame:
    about, lambdas = view.about, _by_lambda(view)
    values = view.fit.coefs.toarray().reshape(len(lambdas), -1, about.outputs)
    values, columns = values[:, about.first_column :], about.for_each_output(about.labels)
    return pd.DataFrame(values.transpose(0, 2, 1).reshape(len(lambdas), -1), lambdas, columns, copy=False)


def path(view: View) -> pd.DataFrame:
    fit, curve = view.fit, view.fit.curve
    solved = fit.path
    columns = {"n_nonzero": fit.n_nonzero, "df": fit.df, "deviance": solved.deviance}
    columns |= fit.criteria
    columns |= {"kkt": solved.kkt, "converged": solved.converged, "convex": fit.convex}
    if curve is not None:
        columns |= {"cv_mean": curve.mean, "cv_se": curve.se}
    return pd.DataFrame(columns, _by_lambda(view))


def candidates(view: View) -> pd.DataFrame | None:
    rows = [
        {
            "penalty": each.penalty,
            **({} if each.within is None else {"within": each.within}),
            **({} if each.gamma is None else {"gamma": each.gamma}),
            "lambda": each.lambdas[each.position],
            "score": each.curve.mean[each.position],
            "score_se": each.curve.se[each.position],
            "size": each.size,
            "difference": each.difference[0],
            "difference_se": each.difference[1],
        }
        for each in view.fit.candidates
    ]
    return pd.DataFrame(rows) if rows else None


def false_discoveries(view: View) -> pd.DataFrame:
    fit = view.fit
    if reason := mfdr.unavailable(fit):
        raise ValueError(f"mfdr() is not available for {reason}.")
    selected, expected = mfdr.n_selected(fit), mfdr.expected_false(fit)
    return pd.DataFrame(
        {"n_selected": selected, "expected_false": expected, "mfdr": expected / np.maximum(selected, 1)},
        _by_lambda(view),
    )
