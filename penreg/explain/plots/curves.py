"""The panels of a number: one curve, or a curve for each level of a factor."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from penreg.explain.plots.panel import Panel
from penreg.explain.plots.scale import EffectScale, Extent, extent_of
from penreg.explain.plots.variable_axis import edges_of, label_side, places_of, scale_side
from penreg.explain.shapes import is_straight
from penreg.results.plots import canvas

STRIP = 0.13  # the share of a panel's height that shows the weight
WEIGHT = "0.86"
MISSING_AT = 1.15  # where a missing value's effect is drawn, in widths of the panel: clear of the last tick


class CurvePanel(Panel):
    @cached_property
    def line(self) -> tuple[np.ndarray, np.ndarray]:
        """Many places along the first axis, and the effect at each."""
        fine = replace(self.axes[0], has_missing=False).refined(300)
        return places_of(fine), self.evaluate([fine, *self.axes[1:]])

    def extent(self) -> Extent | None:
        """A rare level's curve, and the effect of a missing value, stay in view."""
        (x, effect), points = self.line, places_of(self.axes[0])
        shares = self.shares[np.searchsorted(edges_of(points)[1:-1], x)]
        shares = shares / np.maximum(shares.sum(axis=0), 1e-300)
        if self.axes[0].has_missing:
            effect, shares = np.r_[effect, self.effect[-1:]], np.r_[shares, 0.1 * (self.shares[-1:] > 0)]
        return extent_of(effect, shares)

    def _draw(self, ax: Axes, scale: EffectScale) -> None:
        (axis,), (x, effect), points = self.axes, self.line, places_of(self.axes[0])
        for k, own in enumerate(effect.T):
            if axis.levels is None:
                ax.plot(x, own, color=canvas.colour(k), linewidth=2, solid_joinstyle="round")
            if axis.levels is not None or (axis.all_values and len(points) <= 12):
                size = 4.5 if len(points) <= 40 else 2.5
                ax.plot(points, self.effect[: len(points), k], "o", color=canvas.colour(k), ms=size)
        self._frame(ax, scale, self.shares)
        for k, own in enumerate(self.effect[-1] if axis.has_missing else ()):
            _mark_missing(ax, own, canvas.colour(k))

    def _frame(self, ax: Axes, scale: EffectScale, shares: np.ndarray) -> None:
        """The axes, and a strip along the bottom that shows where the weight is."""
        axis, (low, high) = self.axes[0], scale.limits
        points = places_of(axis)
        scale_side(ax, "x", axis, None if is_straight(points, self.effect[: len(points)]) else shares)
        shown = ax.xaxis.get_transform().transform(points)
        style: dict[str, Any] = {
            "color": WEIGHT,
            "linewidth": 0,
            "transform": ax.get_xaxis_transform(),
            "zorder": 0.6,
        }
        if len(points) > 1 and (axis.all_values or axis.levels is not None):
            half = max(0.42 * np.diff(shown).min(), np.ptp(shown) / 300)
            sides = (
                ax.xaxis.get_transform()
                .inverted()
                .transform(np.r_[shown - half, shown + half])
                .reshape(2, -1)
            )
            heights = shares[: len(points)] / shares[: len(points)].max()
            ax.bar(sides[0], STRIP * heights, sides[1] - sides[0], align="edge", **style)
        elif len(points) > 1:
            to_shown, bins = ax.xaxis.get_transform(), np.linspace(shown[0], shown[-1], 31)
            below = np.cumsum([0, *shares[: len(points)]])
            heights = np.diff(np.interp(bins, to_shown.transform(edges_of(points)), below))
            edges = to_shown.inverted().transform(bins)
            ax.fill_between(edges, STRIP * np.r_[heights, 0] / heights.max(), step="post", **style)
        ax.margins(x=0.02)
        ax.set_ylim(low - (high - low) * STRIP / (1 - STRIP), high)
        scale.label(ax.yaxis)
        ax.axhline(0, color="0.6", linewidth=0.7, zorder=0.9)
        ax.grid(axis="y", color="0.93", linewidth=0.6)
        ax.spines["left"].set_visible(False)
        ax.tick_params(axis="y", length=0)
        if axis.has_missing:
            ax.annotate(
                "missing",
                (MISSING_AT, 0),
                (0, -7),
                "axes fraction",
                "offset points",
                ha="center",
                va="top",
                fontsize="x-small",
                color="0.25",
            )


class CurvesByLevel(CurvePanel):
    """A curve for each level of the second variable, which is faint where that level has no rows."""

    def _draw(self, ax: Axes, scale: EffectScale) -> None:
        first, (x, effect), edges = self.axes[0], self.line, edges_of(places_of(self.axes[0]))
        lines = []
        for rank, (name, levels) in enumerate(self.groups(1), self.first_colour):
            seen = np.flatnonzero(self.shares[: len(edges) - 1, levels].any(axis=1))
            within = (edges[seen[0]] <= x) & (x <= edges[seen[-1] + 1]) if len(seen) else False
            own, colour = effect[:, levels[0], 0], canvas.colour(rank)
            ax.plot(x, own, color=colour, linewidth=1, alpha=0.3)
            lines += ax.plot(x, np.where(within, own, np.nan), color=colour, linewidth=2, label=name)
            if first.has_missing:
                _mark_missing(ax, self.effect[-1, levels[0], 0], colour)
        self._frame(ax, scale, self.shares.sum(axis=1))
        label_side(ax.set_xlabel, first.variable)
        columns = min(max(28 // (4 + max(len(str(line.get_label())) for line in lines)), 1), len(lines))
        tight = {"handlelength": 1.1, "handletextpad": 0.5, "columnspacing": 1.0, "labelspacing": 0.25}
        title = canvas.short(self.axes[1].variable, 24)
        small = {"fontsize": "x-small", "title_fontsize": "x-small"}
        canvas.legend(ax, lines, ncols=columns, title=title, edgecolor="none", **small, **tight)


def _mark_missing(ax: Axes, effect: float, colour: Any) -> None:
    low, high = ax.get_ylim()
    ax.plot(
        MISSING_AT,
        np.clip(effect, low, high),
        "D",
        color=colour,
        ms=5,
        transform=ax.get_yaxis_transform(),
        clip_on=False,
    )
