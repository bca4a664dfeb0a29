"""Pointwise limits for a centred effect.

A penalized effect is biased, so limits cannot be drawn round it. They come from a fit that shrinks less, and
are then widened where needed to hold the effect.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from penreg import checks, parallel
from penreg.dataset import Labels
from penreg.design import Design
from penreg.explain.components import Component, Components, Inputs
from penreg.explain.training_summary import Axis, TrainingSummary, grid_inputs, labels_of
from penreg.inference.pooling import estimates
from penreg.inference.tables import term_models, why_no_effects, with_fixed_design
from penreg.penalties import Ridge
from penreg.problem import Problem
from penreg.results.view import View
from penreg.solver import along_path
from penreg.solver.objective import make_loss
from penreg.solver.solver import Solver

MOST_COLUMNS = 6000  # whose Hessian is factored
LEAST_PRIOR = 2.0  # standard errors of a column: the prior SD of a coefficient whose term was not selected


def limits(
    view: View, level: Any, wanted: Sequence[tuple[Component, Sequence[Axis], np.ndarray, np.ndarray]]
) -> list[np.ndarray]:
    """For each component, with its axes, shares and fitted effect: both limits, along a last axis."""
    level, found = checks.number("level", level, above=0, below=1), []
    about = view.about
    smooths = about.design.data_driven and not (about.design.absorbed or about.related.imputations)
    with (_posterior if smooths else _double_selection)(view, level) as (design, usable, limits_of):
        summary = (
            TrainingSummary.of(view) if design is about.design else TrainingSummary(design, view.training)
        )
        components, labels = summary.components, list(design.terms)
        for component, axes, shares, effect in wanted:
            target = components.find(component.variables)
            if any(map(components.is_absorbed, target.predictors)):
                raise ValueError(
                    f"{target.name!r} is absorbed, so its effects have no limits. Leave out level=."
                )
            inputs, defined = grid_inputs(components, target, axes)
            columns, rows = _rows_of_design(components, target, inputs, usable)
            observed = _is_observed(axes)[defined]  # a filled value says nothing of the value that is missing
            weights = shares.ravel()[defined] * observed
            fitted = effect.ravel()[defined]
            rows = (rows - weights @ rows / weights.sum())[observed]
            rows[np.abs(rows) < 1e-10 * np.abs(rows).max(axis=0)] = 0.0
            places = np.flatnonzero(defined)[observed]
            ends = limits_of([labels[term] for term in target.terms], columns, rows, labels_of(axes)[places])
            ends = ends + weights @ fitted / weights.sum()
            found.append(np.full((effect.size, 2), np.nan))
            found[-1][places] = np.column_stack(
                [np.minimum(ends[:, 0], fitted[observed]), np.maximum(ends[:, 1], fitted[observed])]
            )
    return [each.reshape(*shares.shape, 2) for each, (_, _, shares, _) in zip(found, wanted, strict=True)]


# Each method gives its design, a mask of the usable columns, and a function. That takes some terms, their
# columns, rows that combine those columns' coefficients, and the rows' labels; and returns the limits.


@contextmanager
def _double_selection(view: View, level: float) -> Iterator[tuple[Design, np.ndarray, Any]]:
    """The unpenalized fit of the terms beside their controls, as in `effects`."""
    with term_models(view, "level=", None, False, as_found=True) as models:

        def limits_of(terms: list[str], columns: np.ndarray, rows: np.ndarray, labels: Any) -> np.ndarray:
            (fit,) = models.fits([terms])
            return models.table(list(estimates(fit, columns, rows)), labels, level)[
                ["lower", "upper"]
            ].to_numpy()

        yield models.design, models.candidates(curves=True), limits_of


@contextmanager
def _posterior(view: View, level: float) -> Iterator[tuple[Design, np.ndarray, Any]]:
    """The posterior under a wide normal prior, as for a smoothing spline (Wahba, 1983; Nychka, 1988).

    Curves and pairs have too many thin and collinear columns to be fitted with no penalty at all. The prior
    SD of each coefficient is that of its whole term in the fit in view.
    """
    from scipy.linalg import cho_factor, cho_solve
    from scipy.stats import t

    if reason := why_no_effects(view.about):
        raise ValueError(f"level= is not available for {reason}.")
    about, (fit, position) = view.about, view.place
    own = replace(view.training_rows("level=").rows(), family=about.family.for_errors(view.nobs))
    design, data, problem = with_fixed_design(own, view.fit.given_problem, as_found=True)
    if design.n_columns > MOST_COLUMNS:
        raise ValueError(
            f"level= takes at most {MOST_COLUMNS:,} columns, and these terms make {design.n_columns:,}. "
            "Fit again with fewer variables, or with pairs(., max=5)."
        )
    family, eta = data.family, fit.linear_predictor(own, position)
    slopes, fisher = (each[0, 0] for each in family.derivatives(data.target, eta[None].copy(), True))
    dispersion = data.weight / data.nobs
    if family.curvature is not None:  # a robust loss is straight at many rows
        dispersion = np.sum(slopes**2) / fisher.sum() * data.nobs / max(view.df_resid, 1)
    elif not (family.separates or family.survival):
        dispersion = np.sum(slopes**2 / np.maximum(fisher, 1e-300)) / max(view.df_resid, 1)

    sizes = np.full(design.n_columns, LEAST_PRIOR * np.sqrt(dispersion / fisher.sum()))
    for label, span in design.terms.items():
        fitted = about.design.terms.get(label, range(0))
        sizes[span] = np.maximum(
            sizes[span], np.linalg.norm(view.coefs[1:, 0][fitted] * about.spreads[fitted])
        )
    given = np.ones(len(sizes)) if problem.factors is None else problem.factors
    factors = np.where(np.isfinite(given), dispersion / data.weight / sizes**2, np.inf)
    ridge = Problem(Ridge(), problem.intercept, problem.centred, factors=factors)
    with parallel.threads(view.fit.plan.threads):
        solver = Solver(loss := make_loss(data, ridge), ridge, about.convergence)
        segment = solver.path(np.ones(1)).segments[0]
        kept = segment.blocks  # each is a column, counted from 1
        precision = loss.hessian(loss.subspace(kept), segment.standardized[0])[0] * 1.0
        precision[np.diag_indices(len(kept))] += np.append(float(not problem.intercept) * 1e12, factors)[kept]
        factor, scale = cho_factor(precision * data.weight), loss.basis.scale[kept]
        coefs, ways = segment.coefs[0, :, 0], data.related.for_errors()
        quantile = t.ppf((1 + level) / 2, min([data.nobs, *(each.size for each in ways)]) - 1)

        def limits_of(_: list[str], columns: np.ndarray, rows: np.ndarray, __: Any) -> np.ndarray:
            spread_out = np.zeros((len(rows), len(kept)))
            spread_out[:, np.searchsorted(kept, columns + 1)] = rows
            directions = cho_solve(factor, (spread_out * scale).T).T
            variance = dispersion * (directions * spread_out * scale).sum(axis=1)
            # The scores' own variance takes over where uneven noise or clusters make it the larger.
            raw = directions * scale
            raw[:, 0] = directions[:, 0] - raw[:, 1:] @ loss.basis.centre[kept[1:]]
            changes = along_path.linear_predictors(
                replace(data, offset=None), [segment._replace(coefs=raw[:, :, None], family_params=None)]
            )
            scores = (each[0] * slopes for some in changes for each in some)
            variance = np.maximum(
                variance, [_variance_of_sum(each, ways, data.frequencies) for each in scores]
            )
            return (spread_out @ coefs)[:, None] + quantile * np.outer(np.sqrt(variance), [-1, 1])

        yield design, np.isin(np.arange(1, len(sizes) + 1), kept), limits_of


def _variance_of_sum(scores: np.ndarray, ways: Sequence[Labels], frequencies: np.ndarray | None) -> float:
    """With two ways of clustering it is the sum of both, which errs high."""
    if not ways:
        return float(np.sum(scores**2 / (1 if frequencies is None else frequencies)))
    return sum(np.sum(np.bincount(each.codes, scores) ** 2) * each.size / (each.size - 1) for each in ways)


def _rows_of_design(
    components: Components, component: Component, inputs: Inputs, usable: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The columns on which an effect depends, and its slope in each of their coefficients, by row."""
    columns = np.concatenate([np.arange(*components.starts[term : term + 2]) for term in component.terms])
    columns = columns[usable[columns]]
    units = np.zeros((components.starts[-1], len(columns)))
    units[columns, np.arange(len(columns))] = 1.0
    parts = components.parts(units, component.terms)[1].get(component) if len(columns) else None
    assert inputs.frame is not None
    return columns, components.effect(parts, inputs) if parts else np.zeros((len(inputs.frame), len(columns)))


def _is_observed(axes: Sequence[Axis]) -> np.ndarray:
    places = np.indices([len(axis) for axis in axes]).reshape(len(axes), -1)
    return np.all(
        [own < len(axis) - axis.has_missing for axis, own in zip(axes, places, strict=True)], axis=0
    )
