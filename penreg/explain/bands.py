"""Pointwise limits for a centred effect.

A penalized effect is biased, so limits cannot be drawn round it. They are those of the unpenalized fit of the
effect's terms beside their controls, as in `effects`, and are then widened where needed to hold the effect.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from penreg import checks
from penreg.explain.components import Component, Components, Inputs
from penreg.explain.training_summary import Axis, TrainingSummary, grid_inputs, labels_of
from penreg.inference.pooling import estimates
from penreg.inference.tables import term_models
from penreg.results.view import View


def limits(
    view: View, level: Any, wanted: Sequence[tuple[Component, Sequence[Axis], np.ndarray, np.ndarray]]
) -> list[np.ndarray]:
    """For each component, with its axes, shares and fitted effect: both limits, along a last axis."""
    level, found = checks.number("level", level, above=0, below=1), []
    with term_models(view, "level=", None, False, as_found=True) as models:
        own = models.design is view.about.design
        components = (
            TrainingSummary.of(view) if own else TrainingSummary(models.design, view.training)
        ).components
        labels, usable = list(models.design.terms), models.candidates(curves=True)
        targets = [components.find(each.variables) for each, *_ in wanted]
        if absorbed := [each.name for each in targets if any(map(components.is_absorbed, each.predictors))]:
            raise ValueError(f"{absorbed[0]!r} is absorbed, so its effects have no limits. Leave out level=.")
        fits = models.fits([[labels[term] for term in each.terms] for each in targets])
        for target, fit, (_, axes, shares, effect) in zip(targets, fits, wanted, strict=True):
            inputs, defined = grid_inputs(components, target, axes)
            columns, rows = _rows_of_design(components, target, inputs, usable)
            observed = _is_observed(axes)[defined]  # a filled value says nothing of the value that is missing
            weights = shares.ravel()[defined] * observed
            fitted = effect.ravel()[defined]
            rows = (rows - weights @ rows / weights.sum())[observed]
            rows[np.abs(rows) < 1e-10 * np.abs(rows).max(axis=0)] = 0.0
            places = np.flatnonzero(defined)[observed]
            table = models.table(list(estimates(fit, columns, rows)), labels_of(axes)[places], level)
            ends = table[["lower", "upper"]].to_numpy() + weights @ fitted / weights.sum()
            found.append(np.full((effect.size, 2), np.nan))
            found[-1][places] = np.column_stack(
                [np.minimum(ends[:, 0], fitted[observed]), np.maximum(ends[:, 1], fitted[observed])]
            )
    return [each.reshape(*shares.shape, 2) for each, (_, _, shares, _) in zip(found, wanted, strict=True)]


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
