"""How large a new row's error is likely to be, given its predictors and any level that the fit never saw.

The log of a residual's size is modelled as linear in a few columns, plus a trend in the linear predictor at
the lambda that cross-validates best. For each output the model is one vector, which is saved with the fit:
the coefficients, the intercept's first, and then the `EXTRA` numbers that `_log_size` names.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from penreg import parallel
from penreg.dataset import Dataset
from penreg.design import FormulaDesign, NewRows
from penreg.design.terms import build_matrix
from penreg.design.variables import AVERAGE, Factor
from penreg.matrices import LazyArray
from penreg.results.prediction.rows import linear_predictor
from penreg.results.view import View
from penreg.validation.limits import student
from penreg.validation.rows import is_infinite

EXTRA = 8
CROSS_FITS = 5
MOST_CANDIDATES, MOST_CHOSEN = 100, 20
FEWEST_ROWS = 40  # from which a model is learned
MOST_LEVELS = 200  # that stand for all of a factor's


def expected_size(view: View, model: np.ndarray, rows: NewRows) -> np.ndarray:
    """Up to a constant factor, as outputs by rows."""
    best = view.at("min")
    eta = linear_predictor(best.coefs, rows.with_effects(best.absorbed_effects))
    return np.exp([_log_size(own, rows.exog, each) for own, each in zip(model, eta, strict=True)])


def _log_size(model: np.ndarray, exog: Any, eta: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
    """It stays within the range that it had on the training rows."""
    coefs, knots, trend, bounds = np.split(model, [-EXTRA, -5, -2])
    used = np.flatnonzero(coefs[1:])
    return np.clip(coefs[0] + exog[:, used][rows] @ coefs[used + 1] + np.interp(eta, knots, trend), *bounds)


def fit(
    view: View, dataset: Dataset, rows: np.ndarray, folds: np.ndarray, eta: np.ndarray, residuals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each output's model, from held-out training rows; and their sizes as it expects them without the row.

    A model is kept only if it predicts the sizes of other folds' residuals better than a constant does.
    """
    training = view.training_rows("predict_interval()")
    exog, positions = training.observations.exog, training.used[rows]
    weights = np.ones(len(rows)) if dataset.weights is None else dataset.weights[rows]
    _, first, again = np.unique(rows, return_index=True, return_inverse=True)
    once, parts = first[again] == np.arange(len(rows)), folds[first][again] % CROSS_FITS

    def for_output(eta: np.ndarray, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        flat = np.zeros(dataset.width + EXTRA), np.zeros(len(rows))
        usable = once & ~(bool(dataset.absorbed) & is_infinite(dataset.family, eta))
        sizes = np.abs(residuals - np.median(residuals))
        if usable.sum() < FEWEST_ROWS or not (typical := np.quantile(sizes, 0.75)) > 0:
            return flat
        # The gamma deviance would be ruled by a residual that happens to be near 0, or by one outlier.
        sizes = np.minimum(sizes, np.quantile(sizes, 0.99)) / typical + 0.03

        def learned(some: np.ndarray) -> np.ndarray:
            shares = weights[some] / weights[some].sum()
            return _learned(exog, view.about.spreads, positions[some], eta[some], sizes[some], shares)

        model, expected, constant = learned(usable), *np.zeros((2, len(rows)))
        if model[-2] == model[-1] or len(np.unique(parts[usable])) < 2:
            return flat
        for part in np.unique(parts):
            held, rest = parts == part, usable & (parts != part)
            expected[held] = _log_size(learned(rest), exog, eta[held], positions[held])
            constant[held] = np.log(np.average(sizes[rest], weights=weights[rest]))
        loss, constant_loss = (
            (usable * weights) @ (sizes / np.exp(log) + log) for log in (expected, constant)
        )
        return (model, expected) if loss < constant_loss else flat

    models, logs = zip(*map(for_output, eta, residuals), strict=True)
    return np.array(models), np.exp(logs)


def _learned(
    exog: Any, spreads: np.ndarray, rows: np.ndarray, eta: np.ndarray, sizes: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """The columns that are most correlated with the sizes compete with the trend."""
    centred, width = shares * (sizes - shares @ sizes), len(spreads)
    if isinstance(exog, LazyArray):
        products = centred @ exog[rows]
    else:
        chunks = parallel.spans(width, max((1 << 22) // len(rows), 1))  # so that no copy of X is made
        products = np.concatenate([np.zeros(0), *(exog[:, span][rows].T @ centred for span in chunks)])
    columns = np.argsort(-np.abs(products) / np.where(spreads > 0, spreads, np.inf))[:MOST_CANDIDATES]
    found, knots = exog[:, columns][rows], np.quantile(eta, [0, 0.5, 1])
    values = np.column_stack([found.toarray() if sp.issparse(found) else found, eta, np.abs(eta - knots[1])])
    # The best of so many idle columns would just reach this.
    coefs = _forward_selection(values, sizes, shares, threshold=np.sqrt(2 * np.log(width + 10)))
    fitted, model = coefs[0] + values @ coefs[1:], np.zeros(width + 1 + EXTRA)
    trend = coefs[-2] * knots + coefs[-1] * np.abs(knots - knots[1])
    model[0], model[columns + 1] = coefs[0], coefs[1:-2]
    model[-EXTRA:] = *knots, *trend, fitted.min(), fitted.max()
    return model


def _forward_selection(
    values: np.ndarray, sizes: np.ndarray, shares: np.ndarray, threshold: float
) -> np.ndarray:
    """The coefficients of a gamma regression, to which columns are added while one's score test passes."""
    means = shares @ values
    spreads = np.sqrt(shares @ (values - means) ** 2)
    spreads[spreads <= 1e-10 * np.abs(means)] = np.inf
    columns = np.column_stack([np.ones(len(sizes)), (values - means) / spreads])
    left, chosen, coefs = columns[:, 1:].copy(), [0], np.zeros(columns.shape[1])
    coefs[0] = np.log(shares @ sizes)
    for _ in range(MOST_CHOSEN):
        scores, squares = shares * (sizes / np.exp(columns @ coefs) - 1), shares @ left**2
        # The first variance alone would pass a few rows of small sizes, and the second a few of large ones.
        variances = np.maximum(scores**2 @ left**2, (scores @ scores) * squares)
        tests = np.abs(scores @ left) / np.sqrt(
            np.where((squares > 1e-6) & (variances > 0), variances, np.inf)
        )
        if tests[best := int(tests.argmax())] < threshold:
            break
        left -= np.outer(left[:, best], (shares * left[:, best]) @ left / squares[best])
        chosen.append(best + 1)
        own = columns[:, chosen]
        for _ in range(10):  # the greater of the observed and the expected curvature keeps the steps short
            ratios = sizes / np.exp(own @ coefs[chosen])
            curvature = (own.T * shares * np.maximum(ratios, 1)) @ own
            coefs[chosen] += np.linalg.solve(curvature, (shares * (ratios - 1)) @ own)
    slopes = coefs[1:] / spreads
    return np.append(coefs[0] - slopes @ means, slopes)


def unseen_margin(view: View, data: Any, rows: NewRows, level: float) -> np.ndarray:
    """How far, with probability `level`, the effects of each row's unseen levels lie from the average ones.

    A new level is taken to be one more draw from the population of the factor's levels, so its margin is
    Student's prediction interval from their effects. The result is outputs by rows.
    """
    squares = np.zeros((view.about.outputs, rows.exog.shape[0]))
    for unseen, count, variance in _level_variances(view, data, rows):
        if count > 1:
            squares[:, unseen] += variance * (count + 1) / (count - 1) * student(count - 1, level) ** 2
    return np.sqrt(squares)


def _level_variances(view: View, data: Any, rows: NewRows) -> Iterator[tuple[np.ndarray, Any, Any]]:
    """By factor: the rows that lack a level, its number of levels, and the variance of their effects."""
    design, effects = view.about.design, view.absorbed_effects
    if not isinstance(design, FormulaDesign):
        return
    if rows.absorbed and effects is not None:
        for factor, span, codes in zip(
            design.absorbed, rows.absorbed.spans, rows.absorbed.codes.T, strict=True
        ):
            chances = _chances(factor) * ~is_infinite(view.about.family, effects[span])
            yield codes < 0, np.count_nonzero(chances), chances @ effects[span] ** 2 / chances.sum()
    frame = design.frame(design.table(data), design.inputs, rows.complete)
    values = [each.values(frame, "average") for each in design.predictors]
    for j, variable in enumerate(design.predictors):
        if not isinstance(variable, Factor) or not (unseen := values[j] == AVERAGE).any():
            continue
        own = [
            pair for pair in zip(design.layout, design.terms.values(), strict=True) if j in pair[0].variables
        ]
        terms, coefs = [term for term, _ in own], np.vstack([view.coefs[1:][span] for _, span in own])
        shape, some, chances = (
            (unseen.sum(), len(coefs)),
            [each[unseen] for each in values],
            _chances(variable),
        )
        average, variance = build_matrix(terms, design.predictors, some, shape) @ coefs, 0.0
        draws = np.searchsorted(np.cumsum(chances), (np.arange(MOST_LEVELS) + 0.5) / MOST_LEVELS)
        for code, times in zip(*np.unique(draws, return_counts=True), strict=True):
            some[j] = np.full(shape[0], code)
            effect = build_matrix(terms, design.predictors, some, shape) @ coefs
            variance += times / MOST_LEVELS * (effect - average).T ** 2
        yield unseen, np.count_nonzero(chances), variance


def _chances(factor: Factor) -> np.ndarray:
    """That a new level resembles each one. A rare level counts for more than its share of the rows."""
    assert factor.shares is not None
    return (factor.shares + (factor.shares > 0) / np.count_nonzero(factor.shares)) / 2
