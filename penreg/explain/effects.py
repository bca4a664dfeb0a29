"""The effect of each variable and interaction in the fit in view: by row, by level, and in words."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from penreg.design import Fused
from penreg.explain.bands import limits
from penreg.explain.components import Component, Inputs
from penreg.explain.training_summary import MOST_CELLS, Axis, Cells, TrainingSummary, grid_inputs, labels_of
from penreg.results.summary_layout import SHAPE, Row
from penreg.results.view import View
from penreg.results.wording import counted, listed, number


class Decomposition:
    """Every effect is on the scale of the linear predictor, and has a last axis for the outputs."""

    def __init__(self, view: View) -> None:
        self.about, self.summary = view.about, TrainingSummary.of(view)
        self.components, coefs = self.summary.components, view.coefs_with_absorbed
        if "moments" not in view.extras:  # they cost a pass over the rows
            one_fit = sp.csr_array(coefs[1:].reshape(1, -1))
            view.extras["moments"] = self.summary.moments(np.array([view.lambda_]), one_fit)
        self.intercept, self.coefs = coefs[0], coefs[1:]
        self._moments = {component: fits[0] for component, fits in view.extras["moments"].items()}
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
        inputs, defined = grid_inputs(self.components, component, axes)
        effect = np.full((len(defined), self.about.outputs), np.nan)
        if defined.any():
            effect[defined] = self.on_rows(component, inputs)
        return effect.reshape(*map(len, axes), -1)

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


def by_variable(view: View) -> dict[str, float]:
    """For each column of the data. Outputs add their variances, and variables share an interaction's."""
    variances, effects = defaultdict[str, float](float), Decomposition(view)
    for each, deviations in effects.deviations.items():
        for name in each.variables:
            variances[effects.components.source(name)] += deviations @ deviations / len(each.variables)
    return {name: float(np.sqrt(variance)) for name, variance in variances.items()}


ROUNDING = 1e-9  # of an effect's range: a smaller difference is none
SLIGHT = 0.05  # of an effect's range: a smaller reversal or bend is not worth a word


def is_discrete(axis: Axis) -> bool:
    return axis.levels is not None or len(axis) - axis.has_missing <= 2


def is_straight(x: np.ndarray, effect: np.ndarray, within: float = 1e-6) -> bool:
    """`effect` has a first axis along `x`. `within` is a share of its range."""
    line = effect[0] + np.multiply.outer((x - x[0]) / (x[-1] - x[0]), effect[-1] - effect[0])
    return bool(np.abs(effect - line).max() <= within * np.ptp(effect))


def equal_levels(effect: np.ndarray, *, neighbours: bool = False) -> list[list[int]]:
    """From levels by outputs, to the sets of levels that have one effect."""
    effect = np.nan_to_num(effect)
    order = np.arange(len(effect)) if neighbours else np.lexsort(effect.T)
    steps = np.abs(np.diff(effect[order], axis=0)).max(axis=1, initial=0) > ROUNDING * np.ptp(effect)
    return [sorted(run.tolist()) for run in np.split(order, np.flatnonzero(steps) + 1)]


def describe(effects: Decomposition, component: Component) -> tuple[str, float, float]:
    """Its shape, and its least and greatest value where there are training rows."""
    axes, shares = effects.cells(component)
    effect = effects.on_grid(component, axes)
    ends = float(np.nanmin(effect[shares > 0])), float(np.nanmax(effect[shares > 0]))
    if len(axes) > 1:
        return "interaction", *ends
    if not is_discrete(axes[0]):
        return _of_curve(effects, component, replace(axes[0], has_missing=False)), *ends
    if len(effect) == 2 and effect.shape[1] == 1 and not axes[0].has_missing:
        return f"{_signed(effect[1, 0] - effect[0, 0])} for {axes[0].labels()[1]!s:.20}", *ends
    groups = len(equal_levels(effect))
    return counted(len(effect), "level") + f" in {counted(groups, 'group')}" * (groups < len(effect)), *ends


def _of_curve(effects: Decomposition, component: Component, axis: Axis) -> str:
    axis = axis if axis.all_values else axis.refined(200)
    effect = effects.on_grid(component, [axis])
    defined = np.isfinite(effect).all(axis=1)
    x, effect = np.asarray(axis.points)[defined], effect[defined]
    size, slopes = np.ptp(effect, axis=0).max(), (effect[-1] - effect[0]) / (x[-1] - x[0])
    if size == 0:
        return "only where missing"
    if is_straight(x, effect):
        unit = "unit" if axis.kind == "number" else "day"
        return "straight" + f", {_signed(slopes[0])} per {unit}" * (len(slopes) == 1)
    if len(slopes) > 1:
        return "curved"
    moves = ["rises" if move > 0 else "falls" for move in _moves(effect[:, 0], SLIGHT * size)]
    kind = "nearly straight" if is_straight(x, effect, SLIGHT) else "curved"
    return f"{kind}, " + (" then ".join(moves) if len(moves) <= 2 else f"{len(moves) - 1} turns")


def _moves(values: np.ndarray, least: float) -> list[int]:
    """The direction of each rise or fall by more than `least`."""
    moves: list[int] = []
    low = high = values[0]
    for value in values.tolist():
        low, high = min(low, value), max(high, value)
        move = 1 if value - low > least else -1 if high - value > least else 0
        if move:
            moves += [move] * (moves[-1:] != [move])
        if move or (moves and value == (high if moves[-1] > 0 else low)):
            low = high = value
    return moves


def _signed(value: float) -> str:
    return "+" * bool(value > 0) + number(value, 3)


MOST_EXPLAINED = 500_000_000  # numbers


def explain(view: View, data: Any, offset: Any, unseen: str) -> pd.DataFrame:
    about, rows, effects = view.about, view.coded_rows(data, offset, None, unseen), Decomposition(view)
    listed = list(effects.deviations)
    names = ["Baseline", *(each.name for each in listed), *["Offset"] * (rows.offset is not None)]
    if (size := len(rows.index) * len(names) * about.outputs) > MOST_EXPLAINED:
        raise ValueError(
            f"Explaining {len(rows.index):,} rows would take {size:,} numbers, and the limit is "
            f"{MOST_EXPLAINED:,}. Pass fewer rows at a time."
        )
    table = np.zeros((about.outputs, len(names), len(rows.index)))
    table[:, :, ~rows.complete] = np.nan
    if rows.complete.any():
        if data is None:
            inputs = Inputs.of_training(effects.components, view.training_rows("explain()").observations)
        else:
            inputs = Inputs.of_new(effects.components, data, rows, unseen)
        table[:, 0, rows.complete] = effects.baseline[:, None]
        selected = set(effects.components.selected(effects.coefs).tolist())
        for place, each in enumerate(listed, 1):
            if not selected.isdisjoint(each.terms):
                table[:, place, rows.complete] = np.transpose(effects.on_rows(each, inputs))
        if rows.offset is not None:
            table[:, -1, rows.complete] = rows.offset
    columns = about.for_each_output(names)
    return pd.DataFrame(table.reshape(len(columns), len(rows.index)).T, rows.index, columns, copy=False)


def term_table(view: View, name: Any, level: float | None) -> pd.DataFrame:
    effects = Decomposition(view)
    component = effects.components.find(name)
    axes, shares = effects.cells(component)
    index = labels_of(axes)
    effect = effects.on_grid(component, axes).reshape(len(index), -1)
    columns = {"effect": effects.by_output(effect, index, "effect")}
    if level is not None:
        ends = limits(view, level, [(component, axes, shares, effect)])[0].reshape(-1, 2)
        columns |= {"lower": pd.Series(ends[:, 0], index), "upper": pd.Series(ends[:, 1], index)}
    if view.about.family.ratio:
        columns |= {
            "ratio" if name == "effect" else f"ratio_{name}": np.exp(own) for name, own in columns.items()
        }
    others = {"share": shares.ravel()}
    if len(axes) == 1 and any(
        isinstance(effects.components.predictors[j], Fused) for j in component.predictors
    ):
        others["group"] = np.zeros(len(index), dtype=int)
        for group, levels in enumerate(equal_levels(effect), 1):
            others["group"][levels] = group
    if view.about.output_labels is None:
        return pd.DataFrame(columns | others)
    return pd.concat(columns | {key: pd.DataFrame({"": own}, index) for key, own in others.items()}, axis=1)


def table(view: View, most: int | None) -> tuple[list[Row], list[str]]:
    effects, ratios = Decomposition(view), bool(view.about.family.ratio)
    absorbed = effects.components.is_absorbed
    ranked = [each for each in effects.ranked if not all(map(absorbed, each.predictors))]
    shown = ranked[:most]
    rows: list[Row] = [
        ["", SHAPE, *(f"{end} {'ratio' if ratios else 'effect'}" for end in ("least", "greatest")), "SD"]
    ]
    for each, cells in zip(shown, effects.summary.cells(shown), strict=True):
        shape, ends = ("", ["", ""])
        if cells is not None:
            shape, *values = describe(effects, each)
            ends = [number(np.exp(value) if ratios else value, 3) for value in values]
        rows.append([each.name, shape, *ends, number(float(np.linalg.norm(effects.deviations[each])), 3)])
    notes = [
        "Effects are centred on the training rows, and SD is their standard deviation there. See "
        "plot_terms() and term_table(), or params for the coefficients."
    ] * bool(shown)
    if shown and view.about.outputs == 1:
        baseline, scale = effects.baseline[0], effects.deviations[shown[0]][0]
        baseline *= abs(baseline) > 1e-9 * scale  # or a centred response's would show its rounding error
        notes.append(
            f"The ratios multiply a baseline of {number(np.exp(baseline))}."
            if ratios
            else f"The effects add to a baseline of {number(baseline)}."
        )
    if len(shown) < len(ranked):
        notes.append(f"Not shown: {counted(len(ranked) - len(shown), 'smaller effect')}. See importance.")
    chosen = {name for each in effects.ranked for name in each.variables}
    if left := [name for name in view.about.design.variables if name not in chosen]:
        notes.append(f"Not selected: {listed(left)}.")
    if found := view.about.design.found:
        kept = sum(bool(view.coefs[1:][view.about.design.terms[label]].any()) for label in found)
        notes.append(f"The search for pairs proposed {len(found):,}, and the fit selected {kept:,}.")
    return rows, notes
