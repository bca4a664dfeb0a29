"""How well predictions agree with what was observed. A measure that the rows do not define is NaN."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

import numpy as np

from penreg.families import Quantile
from penreg.fitting.cv.ranking import concordant_pairs, ordered_pairs
from penreg.matrices import wrap
from penreg.penalties import Lasso
from penreg.solver.objective import make_loss
from penreg.solver.path import Path
from penreg.solver.problem import Convergence, Problem
from penreg.solver.sample import Sample
from penreg.solver.solver import Solver
from penreg.validation.predictions import Comparison, Predictions


def measure(found: Predictions, timed: bool) -> dict[str, float]:
    """Those that the family offers and, if `timed`, the Brier score and AUC at each of the times."""
    several = len(found.eta) > 1
    names = [name for name in found.family.measures if not (several and name.startswith("calibration"))]
    with np.errstate(all="ignore"):
        scores = {name: float(MEASURES[name](found)) for name in names}
        for position, time in enumerate(found.times if timed else ()):
            each = found.by_time(position)
            scores[f"brier_{time:.15g}"] = (
                each.weights @ (each.observed - each.predicted) ** 2 / found.weights.sum()
            )
            scores[f"auc_{time:.15g}"] = area(each, found.folds)
    return scores


def _mean(found: Predictions, values: np.ndarray) -> float:
    """Over the rows, of the sum over the outputs."""
    return (values @ found.weights).sum() / found.weights.sum()


def _errors(found: Predictions) -> np.ndarray:
    return found.y - found.mean(found.eta)


def _deviance(found: Predictions) -> float:
    total = 0.0
    for family, rows in found.by_family():
        target = family.prepare(found.y[:, rows], found.weights[rows], found.strata)
        total += family.deviance(target, found.eta[None, :, rows])[0]
    return total / found.weights.sum()


def _rsquared(found: Predictions) -> float:
    """Against the best constant for these same rows, as in scikit-learn."""
    null = _regression(found, None, found.offset)
    if null is None or not null.null_deviance > 0:
        return np.nan
    return 1 - _deviance(found) * found.weights.sum() / null.null_deviance


def _brier(found: Predictions) -> float:
    """A proportion stands for trials, each 0 or 1."""
    return _mean(found, _errors(found) ** 2 + found.y * (1 - found.y))


def _accuracy(found: Predictions) -> float:
    if not found.family.multiclass:
        return _mean(found, np.where(found.family.mean(found.eta) > 0.5, found.y, 1 - found.y))
    return _mean(found, np.take_along_axis(found.y, found.mean(found.eta).argmax(axis=0)[None], axis=0))


def area(each: Comparison, folds: np.ndarray | None) -> float:
    positive = each.weights * each.observed
    return np.divide(*ordered_pairs(each.predicted, positive, each.weights - positive, folds))


def _auc(found: Predictions) -> float:
    """Of several classes, the mean over those that occur of each one's against the rest."""
    if not found.family.multiclass:  # probabilities can round to 1, and so tie
        return area(Comparison(found.y[0], found.eta[0], found.eta[0], found.weights), found.folds)
    areas = np.array([area(each, found.folds) for each in found.comparisons()])
    return np.nansum(areas) / np.isfinite(areas).sum()


def _gini(found: Predictions) -> float:
    """The area under the Lorenz curve of the predictions, over that of a perfect ranking."""
    if found.family.labels is not None:
        return 2 * _auc(found) - 1
    each = next(found.comparisons())
    amounts = each.weights * each.observed
    # Taking out an offset leaves rounding, which must not order rows that have the same predictors.
    predicted = each.predicted if found.offset is None else each.predicted.astype(np.float32)
    own, perfect = (
        ordered_pairs(by, amounts, each.weights, found.folds) for by in (predicted, each.observed)
    )
    return np.divide(2 * own[0] - own[1], 2 * perfect[0] - perfect[1])


def _concordance(found: Predictions) -> float:
    strata = np.zeros(len(found.weights), dtype=int) if found.strata is None else found.strata.astype(int)
    if found.folds is not None:
        strata = strata * (found.folds.max() + 1) + found.folds
    y = found.y
    if found.family.multiclass:  # a higher class counts as an earlier event
        y = np.stack([np.full(y.shape[1], -np.inf), -y.argmax(axis=0), np.ones(y.shape[1])])
    return np.divide(*concordant_pairs(y, found.weights, strata, found.eta)[:, 0])


def _calibration_intercept(found: Predictions) -> float:
    """What must be added to the linear predictor, with its slope held at 1."""
    path = _regression(found, None, found.eta[0])
    return np.nan if path is None else path.segments[0].coefs[0, 0, 0]


def _calibration_slope(found: Predictions) -> float:
    column = found.aligned[0] if found.offset is None else found.aligned[0] - found.offset
    if np.ptp(column) <= 1e-12 * np.abs(found.aligned).max():
        return np.nan
    path = _regression(found, column, found.offset)
    return np.nan if path is None else path.sparse_coefs(2).toarray()[0, 1]


def _regression(found: Predictions, column: np.ndarray | None, offset: np.ndarray | None) -> Path | None:
    """The unpenalized fit on an intercept and at most one column; None if there is no finite one."""
    values = np.zeros(len(found.weights)) if column is None else column
    family = getattr(found.family, "unfixed", None) or found.family  # its parameters are estimated again
    sample = Sample(family, wrap(values[:, None].copy()), found.y, found.weights, offset, found.strata)
    problem = Problem(Lasso(), intercept=found.family.intercept)
    try:
        path = Solver(make_loss(sample, problem), problem, Convergence()).path(np.zeros(1))
    except ValueError:
        return None
    return path if len(path.lambdas) and path.converged[0] else None


MEASURES: dict[str, Callable[[Predictions], float]] = {
    "deviance": _deviance,
    "rmse": lambda found: np.sqrt(_mean(found, _errors(found) ** 2) / len(found.eta)),
    "mae": lambda found: _mean(found, np.abs(_errors(found))) / len(found.eta),
    "rsquared": _rsquared,
    "pinball": lambda found: _mean(found, cast(Quantile, found.family).pinball(_errors(found))),
    "coverage": lambda found: _mean(found, _errors(found) <= 0),
    "auc": _auc,
    "gini": _gini,
    "brier": _brier,
    "accuracy": _accuracy,
    "concordance": _concordance,
    "calibration_intercept": _calibration_intercept,
    "calibration_slope": _calibration_slope,
}
