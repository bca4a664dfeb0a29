"""What every panel has: one effect, on the grid of its variables."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes

from penreg.explain.additive import Axis
from penreg.explain.plots.scale import EffectScale, Extent, extent_of
from penreg.explain.plots.variable_axis import level_names
from penreg.explain.shapes import equal_levels
from penreg.results.plots import canvas

MOST_NAMED = 14  # levels along one side of a panel

Evaluate = Callable[[Sequence[Axis]], np.ndarray]  # gives an axis for each, and a last one for the outputs


class Panel(ABC):
    """`effect` is at the entries of `axes`, which hold these `shares` of the weight."""

    horizontal = False  # whether the effect runs along x
    first_colour = 0  # for levels, since outputs may have taken the first few

    def __init__(self, axes: Sequence[Axis], shares: np.ndarray, evaluate: Evaluate) -> None:
        self.axes, self.shares, self.evaluate, self.effect = axes, shares, evaluate, evaluate(axes)

    def extent(self) -> Extent | None:
        """None for a panel that has a scale of its own."""
        return extent_of(self.effect, self.shares)

    def groups(self, side: int) -> list[tuple[str, list[int]]]:
        """The levels of one axis, with those that have the same effects joined under one name."""
        axis, effect = self.axes[side], np.moveaxis(self.effect, side, 0)
        names, ordered = level_names(axis), axis.ordered
        shares = np.moveaxis(self.shares, side, 0).reshape(len(names), -1).sum(axis=1)
        if len(names) <= (MOST_NAMED if ordered and len(self.axes) == 1 else 2):
            return [(canvas.short(name, 20), [level]) for level, name in enumerate(names)]
        groups = sorted(equal_levels(effect.reshape(len(names), -1), neighbours=ordered))
        if not ordered:
            groups = [sorted(group, key=lambda level: -shares[level]) for group in groups]
        return [(_joined([names[level] for level in group], ordered), group) for group in groups]

    def name_scale(self, ax: Axes, quantity: str) -> None:
        (ax.set_xlabel if self.horizontal else ax.set_ylabel)(
            canvas.short(quantity, 45), fontsize="small", **canvas.LITERAL
        )

    def draw(self, ax: Axes, scale: EffectScale) -> None:
        ax.tick_params(labelsize="small", color="0.6", labelcolor="0.25")
        ax.spines[:].set_color("0.6")
        ax.set_axisbelow(True)
        self._draw(ax, scale)

    @abstractmethod
    def _draw(self, ax: Axes, scale: EffectScale) -> None: ...


def _joined(names: list[str], ordered: bool) -> str:
    if len(names) == 1:
        return canvas.short(names[0], 20)
    if ordered:
        return f"{canvas.short(names[0], 10)} \N{EN DASH} {canvas.short(names[-1], 10)}"
    count = max(int((np.cumsum([len(name) + 2 for name in names]) <= 20).sum()), 1)
    return canvas.short(", ".join(names[:count]), 18) + f" +{len(names) - count:,}" * (count < len(names))
