"""How large a new row's error is likely to be, given its predictors and any level that the fit never saw.

The log of a residual's size is modelled as linear in a few columns, plus a trend in the linear predictor at
the lambda that cross-validates best. For each output the model is one vector, which is saved with the fit:
the coefficients, the intercept's first, and then the `EXTRA` numbers that `_log_size` names.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from penreg.dataset import Dataset
from penreg.design import FormulaDesign, NewRows
from penreg.design.terms import build_matrix
from penreg.design.variables import AVERAGE, Factor
from penreg.families.log_linear import Gamma
from penreg.matrices import wrap
from penreg.penalties import MCP
from penreg.results.prediction.rows import linear_predictor
from penreg.results.view import View
from penreg.solver.objective import make_loss
from penreg.solver.problem import CollinearError, Convergence, Problem
from penreg.solver.sample import Sample
from penreg.solver.solver import Solver
from penreg.validation.limits import student
from penreg.validation.rows import is_infinite

EXTRA = 8
CROSS_FITS = 5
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
    view: View, sample: Dataset, rows: np.ndarray, folds: np.ndarray, eta: np.ndarray, residuals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each output's model, from held-out training rows; and their sizes as it expects them without the row.

    A model is kept only if it predicts the sizes of other folds' residuals better than a constant does.
    """
    training = view.training_rows("predict_interval()")
    exog, positions = training.observations.exog, training.used[rows]
    weights = np.ones(len(rows)) if sample.weights is None else sample.weights[rows]
    _, first, again = np.unique(rows, return_index=True, return_inverse=True)
    once, parts = first[again] == np.arange(len(rows)), folds[first][again] % CROSS_FITS

    def for_output(eta: np.ndarray, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        flat = np.zeros(sample.width + EXTRA), np.zeros(len(rows))
        usable = once & ~(bool(sample.absorbed) & is_infinite(sample.family, eta))
        sizes = np.abs(residuals - np.median(residuals))
        if usable.sum() < FEWEST_ROWS or not (typical := np.quantile(sizes, 0.75)) > 0:
            return flat
        # The gamma deviance would be ruled by a residual that happens to be near 0, or by one outlier.
        sizes = np.minimum(sizes, np.quantile(sizes, 0.99)) / typical + 0.03

        def learned(some: np.ndarray) -> np.ndarray:
            part = Sample(Gamma(), sample.matrix.subset(rows[some]), sizes[None, some], weights[some])
            return _learned(part, exog, positions[some], eta[some])

        order = np.argsort(rows, kind="stable")
        model, expected, constant = learned(order[usable[order]]), *np.zeros((2, len(rows)))
        if model[-2] == model[-1] or len(np.unique(parts[usable])) < 2:
            return flat
        for part in np.unique(parts):
            held, rest = parts == part, order[(usable & (parts != part))[order]]
            expected[held] = _log_size(learned(rest), exog, eta[held], positions[held])
            constant[held] = np.log(np.average(sizes[rest], weights=weights[rest]))
        loss, constant_loss = (
            (usable * weights) @ (sizes / np.exp(log) + log) for log in (expected, constant)
        )
        return (model, expected) if loss < constant_loss else flat

    models, logs = zip(*map(for_output, eta, residuals), strict=True)
    return np.array(models), np.exp(logs)


def _learned(sizes: Sample, exog: Any, positions: np.ndarray, eta: np.ndarray) -> np.ndarray:
    """The columns that stand out are found first, and then compete with the trend."""
    columns, knots = np.flatnonzero(_sparse_fit(sizes, sizes.width)[1:]), np.quantile(eta, [0, 0.5, 1])
    found = exog[:, columns][positions]
    values = np.column_stack([found.toarray() if sp.issparse(found) else found, eta, np.abs(eta - knots[1])])
    coefs = _sparse_fit(replace(sizes, matrix=wrap(values)), sizes.width)
    fitted, model = coefs[0] + values @ coefs[1:], np.zeros(sizes.width + EXTRA)
    model[0], model[columns + 1] = coefs[0], coefs[1:-2]
    model[-EXTRA:] = (
        *knots,
        *(coefs[-2] * knots + coefs[-1] * np.abs(knots - knots[1])),
        min(fitted),
        max(fitted),
    )
    return model


def _sparse_fit(sizes: Sample, candidates: int) -> np.ndarray:
    """The coefficients of MCP, at a lambda that the best of so many idle columns would just reach."""
    assert sizes.weights is not None
    shares, problem = sizes.weights / sizes.weights.sum(), Problem(MCP(2))
    mean = shares @ sizes.y[0]
    lambda_ = np.linalg.norm(shares * (sizes.y[0] / mean - 1)) * np.sqrt(2 * np.log(candidates + 2))
    constant = np.append(np.log(mean), np.zeros(sizes.width - 1))
    try:
        path = Solver(make_loss(sizes, problem), problem, Convergence(1e-4)).path(np.array([lambda_]))
    except CollinearError:
        return constant
    return path.sparse_coefs(sizes.width).toarray()[0] if len(path.lambdas) else constant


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
