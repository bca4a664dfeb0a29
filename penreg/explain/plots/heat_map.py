"""The panel of an interaction, as a heat map."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from matplotlib.axes import Axes

from penreg.explain.plots.panel import MOST_NAMED, Panel
from penreg.explain.plots.scale import EffectScale, extent_of
from penreg.explain.plots.variable_axis import edges_of, label_side, level_names, places_of, scale_side
from penreg.explain.shapes import is_discrete
from penreg.results.plots import canvas


class HeatMap(Panel):
    """Colour shows the effect, and is pale where there are no rows. A third variable joins the second."""

    def extent(self) -> None:
        return None

    def name_scale(self, ax: Axes, quantity: str) -> None:
        label_side(self.bar.set_label, quantity)

    def _draw(self, ax: Axes, scale: EffectScale) -> None:
        smooth = [
            not is_discrete(axis) and (k == 0 or len(self.axes) == 2) for k, axis in enumerate(self.axes)
        ]
        grid = [
            replace(axis, has_missing=False).refined(120) if own else axis
            for axis, own in zip(self.axes, smooth, strict=True)
        ]
        effect = self.evaluate(grid)[..., 0].reshape(len(grid[0]), -1)
        shares = self.shares[
            tuple(
                slice(len(axis) - (axis.has_missing and own))
                for axis, own in zip(self.axes, smooth, strict=True)
            )
        ]
        shares = shares.reshape(len(shares), -1)
        edges = []
        for k, side in enumerate("xy"):
            if smooth[k]:
                scale_side(ax, side, self.axes[k], shares.sum(axis=1 - k))
                edges.append(edges_of(places_of(grid[k])))
                continue
            groups = self._ordered_groups(k, effect)
            effect = effect.take([levels[0] for _, levels in groups], k)
            shares = np.stack([shares.take(levels, k).sum(axis=k) for _, levels in groups], k)
            ticks = getattr(ax, f"{side}axis")
            canvas.name_ticks(ticks, [name for name, _ in groups], MOST_NAMED if k else 10, 34)
            ticks.set_tick_params(length=0, labelsize="small" if len(groups) <= 8 else "x-small")
            edges.append(np.arange(len(groups) + 1) - 0.5)
        ends = extent_of(self.effect, self.shares)
        limit = 1.05 * float(np.abs(ends.whole if ends else 0).max()) or 1.0
        mesh = ax.pcolormesh(*edges, effect.T, cmap="RdBu_r", vmin=-limit, vmax=limit, rasterized=True)
        seen = (shares > 0) * 1.0
        for k in np.flatnonzero(smooth).tolist():
            spread = partial(np.interp, places_of(grid[k]), places_of(self.axes[k]))
            seen = np.apply_along_axis(spread, k, seen)
        mask = np.ones((*seen.T.shape, 4))
        mask[..., 3] = 0.85 * np.clip(1 - 1.6 * seen.T, 0, 1)
        ax.pcolormesh(*edges, mask, rasterized=True)
        if not any(smooth) and len(effect) <= 4 and effect.shape[1] <= 10:
            for column, row in np.argwhere(shares > 0).tolist():
                ink = "white" if abs(value := effect[column, row]) > 0.6 * limit else "0.25"
                ax.text(
                    column, row, scale.spelt(value), ha="center", va="center", fontsize="x-small", color=ink
                )
        if not smooth[1]:
            ax.invert_yaxis()
        ax.spines[:].set_visible(True)
        ax.spines[:].set_color("0.8")
        label_side(ax.set_xlabel, self.axes[0].variable)
        label_side(ax.set_ylabel, ", ".join(axis.variable for axis in self.axes[1:]))
        self.bar = ax.figure.colorbar(mesh, cax=ax.inset_axes((1.03, 0, 0.04, 1)))
        self.bar.outline.set_visible(False)
        self.bar.ax.tick_params(labelsize="x-small", length=0, labelcolor="0.25")
        scale.label(self.bar.ax.yaxis)

    def _ordered_groups(self, side: int, effect: np.ndarray) -> list[tuple[str, list[int]]]:
        """The levels along one side. Those with no order of their own follow the leading singular vector."""
        if len(self.axes) > 2:
            crossed = product(*map(level_names, self.axes[1:]))
            return [(", ".join(each), [j]) for j, each in enumerate(crossed)] if side else self.groups(0)
        if self.axes[side].ordered:
            return self.groups(side)
        leading = np.linalg.svd(np.nan_to_num(effect), full_matrices=False)
        scores = (leading.Vh[0] if side else leading.U[:, 0]).round(9)
        return sorted(self.groups(side), key=lambda group: scores[group[1][0]])
