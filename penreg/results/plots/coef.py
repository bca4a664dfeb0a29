"""The coefficients at one lambda, as bars."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from penreg import checks
from penreg.results.plots import canvas, labels, scale
from penreg.results.view import View

MOST_SIDE_BY_SIDE = 6
FEWEST_ROWS = 4  # so that a lone bar does not fill the axes


def plot(view: View, ax: Axes | None, max_bars: int, standardized: bool, response: Any) -> Axes:
    about, most = view.about, checks.integer("max_bars", max_bars, at_least=1)
    outputs = scale.chosen_outputs(about, response)
    values, norm = view.coefs[1:, outputs], len(outputs) > MOST_SIDE_BY_SIDE
    quantity = scale.quantity(about, standardized, response, norm)
    sizes = np.linalg.norm(values, axis=1)
    chosen = np.flatnonzero(values.any(axis=1))
    values = (sizes[:, None] if norm else values) * (about.spreads[:, None] if standardized else 1)
    count = values.shape[1]
    if ax is not None:
        most = min(most, int(1.5 * labels.capacity(canvas.axes(ax))))
    # The columns that matter most are kept, whatever their units; they are then ordered as drawn.
    shown = chosen[np.argsort(-(sizes * about.spreads)[chosen], kind="stable")[:most]]
    shown = shown[np.argsort(-np.linalg.norm(values[shown], axis=1), kind="stable")]
    ax = canvas.axes(ax, max(1.2 + (0.16 + 0.08 * count) * len(shown), 2.2))

    rows, thickness = np.arange(len(shown)), 0.75 / count
    bars = [
        ax.barh(rows + (k - (count - 1) / 2) * thickness, values[shown, k], thickness, color=canvas.colour(k))
        for k in range(count)
    ]
    if count == 1:
        ax.bar_label(
            bars[0],
            [f"{value:.3g}".replace("-", "\N{MINUS SIGN}") for value in values[shown, 0]],
            padding=3,
            fontsize="small",
        )
    elif len(shown):
        for each, label in zip(bars, about.output_labels or (), strict=True):
            each.set_label(str(label))
        canvas.legend(ax, bars)
    if not len(shown):
        ax.text(0.5, 0.5, "No column is selected", transform=ax.transAxes, ha="center", va="center")
        ax.tick_params(bottom=False, labelbottom=False)
    else:
        ax.axvline(0, color=canvas.INK, linewidth=0.8)
    ax.set_yticks(rows, [canvas.short(about.design.names[j], 40) for j in shown], **canvas.LITERAL)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    ax.margins(x=0.22 if count == 1 else 0.05)
    ax.locator_params(axis="x", nbins=6)
    spare = 0.7 + max(FEWEST_ROWS - len(shown), 0) / 2
    ax.set_ylim(len(shown) - 1 + spare, -spare)
    cut = f" ({len(shown):,} of {len(chosen):,} selected)" * (len(shown) < len(chosen))
    ax.set_xlabel(f"{canvas.short(quantity, 60)} at λ = {view.lambda_:.3g}{cut}", **canvas.LITERAL)
    return ax
