"""The panel of a factor."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from penreg.explain.plots.panel import MOST_NAMED, Panel
from penreg.explain.plots.scale import EffectScale
from penreg.results.plots import canvas


class BarPanel(Panel):
    """Levels with one effect share a bar. They are sorted by it, unless they have an order of their own."""

    horizontal = True

    def _draw(self, ax: Axes, scale: EffectScale) -> None:
        rows, others = self._rows()
        (low, high), count = scale.limits, self.effect.shape[1]
        effect, places = self.effect[[levels[0] for _, levels in rows]], np.arange(len(rows))
        step, drawn, thickness = -(-len(rows) // MOST_NAMED), places != others, 0.68 / count
        for k in range(count):
            shifted, colour = places + (k - (count - 1) / 2) * thickness, canvas.colour(k)
            ax.barh(shifted[drawn], effect[drawn, k], thickness, color=colour)
            if others is not None:
                rest = self.effect[rows[others][1], k]
                ax.barh(shifted[others], np.ptp(rest), thickness, rest.min(), color=colour, alpha=0.3)
        small: dict[str, Any] = {"textcoords": "offset points", "va": "center", "fontsize": "x-small"}
        for place, (_, levels) in enumerate(rows if step == 1 else ()):
            share, value = self.shares[levels].sum(), effect[place, 0]
            text = f"{share:.0%}" if share >= 0.0095 else "<1%"
            ax.annotate(text, (1, place), (0, 0), ("axes fraction", "data"), ha="right", color="0.5", **small)
            if count == 1 and drawn[place]:  # across zero from its bar, if there is room
                left = -low > 0.2 * (high - low) and (value > 0 or high < 0.2 * (high - low))
                start = min(value, 0) if left else min(max(value, 0), high)
                inside = not left and start > high - 0.16 * (high - low)
                side: dict[str, Any] = (
                    {"xytext": (-3, 0), "ha": "right"} if left or inside else {"xytext": (3, 0)}
                )
                ax.annotate(
                    scale.spelt(value), (start, place), color="white" if inside else "0.25", **side, **small
                )
        canvas.name_rows(ax, [name for name, _ in rows], step)
        ax.set_xlim(low, high + 0.12 * (high - low))
        scale.label(ax.xaxis)
        ax.axvline(0, color="0.45", linewidth=0.7)
        ax.grid(axis="x", color="0.93", linewidth=0.6)
        ax.tick_params(axis="y", labelsize="small" if len(rows) <= 10 else "x-small")

    def _rows(self) -> tuple[list[tuple[str, list[int]]], int | None]:
        """Each bar's name and levels; and the place of the one for all between the extremes, if any."""
        rows = self.groups(0)
        if self.axes[0].ordered:
            return rows, None
        rows.sort(key=lambda row: -self.effect[row[1][0], 0])
        if len(rows) <= MOST_NAMED:
            return rows, None
        ends = (MOST_NAMED - 1) // 2
        between = [level for _, levels in rows[ends:-ends] for level in levels]
        return [*rows[:ends], (f"({len(between):,} others)", between), *rows[-ends:]], ends
