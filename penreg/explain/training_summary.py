"""The statistics of the training rows that explanations need: means, moments and histograms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from penreg import parallel
from penreg.dask.rows import Part
from penreg.dask.training import Partitioned
from penreg.design import Design, Observations
from penreg.explain.additive import (
    Axis,
    Cells,
    Component,
    Components,
    Inputs,
    ValueCounts,
    axes_of,
    cell_weights,
    input_kinds,
)
from penreg.training.base import Training
from penreg.training.in_memory import InMemory

MOST_AT_ONCE = 1 << 22  # coefficients, for a run of fits

Visit = Callable[[Inputs, np.ndarray], Any]


class TrainingSummary:
    """Each statistic is worked out on first use, and serves every lambda. A saved fit has no `training`."""

    def __init__(self, design: Design, training: Training | None) -> None:
        self.design, self.training = design, training

    @cached_property
    def known_cells(self) -> dict[Component, Cells | None]:
        return {}

    @cached_property
    def components(self) -> Components:
        components = Components(self.design)
        weight, sums = self._total(components, _sums)
        components.means = sums / weight
        return components

    @cached_property
    def kinds(self) -> dict[str, str]:
        """The kind of each column of the data that is not a number. A design does not record them."""
        if self.training is None or self.design.formula is None:
            return {}
        return dict(self._over_rows(input_kinds).keys())

    def moments(self, lambdas: np.ndarray, coefs: sp.csr_array) -> dict[Component, np.ndarray]:
        """Each selected component's mean and SD, as fits by 2 by outputs. Single columns need neither.

        `coefs` has a row for each fit, with each column's outputs side by side.
        """
        components = self.components
        ever_selected = np.zeros(coefs.shape[1], dtype=bool)
        ever_selected[coefs.indices] = True
        single = {term for each in components.single_columns for term in each.terms}
        width = max(components.starts[-1], 1)
        terms = set(components.selected(ever_selected.reshape(width, -1)).tolist()) - single
        wanted = [each for each in components.all if not terms.isdisjoint(each.terms)]
        if not wanted:
            return {}
        weight, sums = self._total(
            components, partial(_moments, sorted(terms), [c.name for c in wanted], coefs)
        )
        sums /= weight
        sums[:, :, 1] = np.sqrt(np.maximum(sums[:, :, 1] - sums[:, :, 0] ** 2, 0))
        return dict(zip(wanted, sums, strict=True))

    def cells(self, wanted: Sequence[Component]) -> list[Cells | None]:
        """Each component's axes and shares. None if they are too many, or a saved fit left them out."""
        components, known = self.components, self.known_cells
        if self.training is not None and (new := [each for each in wanted if each not in known]):
            blank = [axes_of(components, each, self.kinds) for each in new]
            distinct = {_key(axis): axis for axes in blank for axis in axes}
            counts = dict(
                zip(
                    distinct,
                    self._total(components, partial(_value_counts, [*distinct.values()])),
                    strict=True,
                )
            )
            filled = [tuple(counts[_key(axis)].fill(axis, len(axes)) for axis in axes) for axes in blank]
            weights = self._total(components, partial(_cell_weights, filled))
            for each, axes, own in zip(new, filled, weights, strict=True):
                known[each] = None if own is None else Cells(axes, own / own.sum())
        return [known.get(each) for each in wanted]

    def _total(self, components: Components, visit: Visit) -> Any:
        return self._over_rows(partial(_visit, components, visit))

    def _over_rows(self, function: Callable[[Observations], Any]) -> Any:
        """Its value on the rows in memory, or its sum over partitions in one pass."""
        if isinstance(self.training, InMemory):
            return function(self.training.observations)
        if isinstance(self.training, Partitioned):
            return self.training.rows().over_parts(partial(_on_part, function))
        raise ValueError(
            "Effects are centred on the training rows, and this saved fit holds nothing about them, as none "
            "saved by penreg 1.0 does. Fit the model again."
        )


def _key(axis: Axis) -> tuple[Any, ...]:
    return axis.variable, axis.levels is None, axis.factor


def _visit(components: Components, visit: Visit, known: Observations) -> Any:
    weights = np.ones(len(known.index)) if known.weights is None else known.weights
    with np.errstate(all="ignore"):
        return visit(Inputs.of_training(components, known), weights)


def _on_part(function: Callable[[Observations], Any], part: Part) -> Any:
    return function(part.observations)


def _sums(inputs: Inputs, weights: np.ndarray) -> tuple[float, np.ndarray]:
    assert isinstance(inputs.terms, Components)
    return weights.sum(), inputs.terms.sums(inputs, weights)


def _moments(
    terms: list[int], names: list[str], coefs: sp.csr_array, inputs: Inputs, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    components = inputs.terms
    assert isinstance(components, Components)
    width, places = components.starts[-1], {name: place for place, name in enumerate(names)}
    outputs = coefs.shape[1] // width
    sums = np.zeros((len(names), coefs.shape[0], 2, outputs))
    for run in parallel.spans(coefs.shape[0], max(MOST_AT_ONCE // coefs.shape[1], 1)):
        stacked = coefs[run].toarray().reshape(-1, width, outputs).transpose(1, 0, 2).reshape(width, -1)
        for component, parts in components.parts(stacked, terms)[1].items():
            both = components.power_sums(parts, inputs, weights)
            sums[places[component.name], run] = both.reshape(2, -1, outputs).transpose(1, 0, 2)
    return weights.sum(), sums


def _value_counts(axes: list[Axis], inputs: Inputs, weights: np.ndarray) -> tuple[ValueCounts, ...]:
    return tuple(ValueCounts.of(axis, inputs, weights > 0) for axis in axes)


def _cell_weights(filled: list[tuple[Axis, ...]], inputs: Inputs, weights: np.ndarray) -> tuple[Any, ...]:
    return tuple(cell_weights(axes, inputs, weights) for axes in filled)
