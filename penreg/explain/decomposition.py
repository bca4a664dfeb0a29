"""The fit in view as a baseline plus an effect for each variable and each interaction."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from penreg.explain.additive import MOST_CELLS, Axis, Cells, Component, Inputs
from penreg.results.view import View


class Decomposition:
    """Every effect is on the scale of the linear predictor, and has a last axis for the outputs."""

    def __init__(self, view: View) -> None:
        self.about, self.summary = view.about, view.training_summary
        self.components, coefs = self.summary.components, view.coefs_with_absorbed
        self.intercept, self.coefs, self._moments = coefs[0], coefs[1:], dict(view.effect_moments)
        for each, (_, deviation) in self._moments.items():
            # Levels with no finite effect were set aside, and must not move the others.
            if all(map(self.components.is_absorbed, each.predictors)):
                self._moments[each] = np.array([0 * deviation, deviation])
        self._zeros = np.zeros((2, self.about.outputs))

    @cached_property
    def deviations(self) -> dict[Component, np.ndarray]:
        """The standard deviation of each component that is listed, in the design's order.

        Listed are all but the pairs that ``pairs()`` tried and did not select.
        """
        components, about = self.components, self.about
        found = {each: moments[1] for each, moments in self._moments.items()}
        for each, column in components.single_columns.items():
            if self.coefs[column].any():
                shift = 0.0 if about.problem.centred else components.mean(next(iter(each.predictors)))[0]
                spread = np.sqrt(max(about.spreads[column] ** 2 - shift**2, 0))
                found[each] = np.abs(self.coefs[column]) * spread
        screened = set(about.design.found or ())
        unselected = (
            {k for k, label in enumerate(about.design.terms) if label in screened} if screened else set()
        )
        unselected -= set(components.selected(self.coefs).tolist())
        return {
            each: found.get(each, self._zeros[1])
            for each in components.all
            if len(each.variables) == 1 or not unselected.issuperset(each.terms)
        }

    @cached_property
    def ranked(self) -> list[Component]:
        """Those that vary on the training rows, most important first."""
        sizes = {each: float(np.linalg.norm(own)) for each, own in self.deviations.items() if own.any()}
        floor = 1e-12 * max(sizes.values(), default=0)  # below it is what rounding leaves of an exact zero
        # Rounded, so that ties keep the design's order in a saved fit too.
        return sorted(
            (each for each in sizes if sizes[each] > floor), key=lambda each: -np.float32(sizes[each])
        )

    @property
    def importance(self) -> pd.Series | pd.DataFrame:
        order = list(dict.fromkeys([*self.ranked, *self.deviations]))
        values = np.array([self.deviations[each] for each in order]).reshape(-1, self.about.outputs)
        return self.by_output(values, pd.Index([each.name for each in order]), "importance")

    @property
    def baseline(self) -> np.ndarray:
        constant = self.components.parts(self.coefs)[0]
        return self.intercept + constant + sum(moments[0] for moments in self._moments.values())

    def on_rows(self, component: Component, inputs: Inputs) -> np.ndarray | float:
        terms = [
            term
            for term in component.terms
            if self.coefs[slice(*self.components.starts[term : term + 2])].any()
        ]
        parts = self.components.parts(self.coefs, terms)[1].get(component)
        if not parts:
            return 0.0
        return self.components.effect(parts, inputs) - self._moments.get(component, self._zeros)[0]

    def on_grid(self, component: Component, axes: Sequence[Axis]) -> np.ndarray:
        """With an axis for each of `axes`. It is NaN where a term is undefined, or a level was never seen."""
        shape = [len(axis) for axis in axes]
        places = np.indices(shape).reshape(len(shape), -1)
        grid = {axis.variable: axis.values().take(own).array for axis, own in zip(axes, places, strict=True)}
        inputs, defined = Inputs.of_grid(self.components, grid, list(component.predictors))
        effect = np.full((len(defined), self.about.outputs), np.nan)
        if defined.any():
            effect[defined] = self.on_rows(component, inputs)
        return effect.reshape(*shape, -1)

    def cells(self, component: Component) -> Cells:
        if found := self.summary.cells([component])[0]:
            return found
        if self.summary.training is None:
            raise ValueError(
                f"The saved fit holds no table for {component.name!r}: it keeps those of its most important "
                "variables and interactions. Use explain() on rows of your own, or fit the model again."
            )
        raise ValueError(
            f"A table of {component.name!r} would have over {MOST_CELLS:,} rows. Use explain() on the rows "
            "that you need."
        )

    def by_output(self, values: np.ndarray, index: pd.Index, name: str) -> Any:
        if self.about.output_labels is None:
            return pd.Series(values[:, 0], index, name=name)
        return pd.DataFrame(values, index, self.about.output_index.view())
