"""An effect's shape, in a few words."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from penreg.explain.additive import Axis, Component
from penreg.explain.decomposition import Decomposition
from penreg.results.wording import counted, number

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
