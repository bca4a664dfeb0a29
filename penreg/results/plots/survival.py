"""Survival curves."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes

from penreg.design import NewRows
from penreg.fitting.baseline import Baseline
from penreg.results.plots import canvas

MOST_NAMED = 10
MOST_CURVES = 2000


def plot(baseline: Baseline, rows: NewRows, eta: np.ndarray, time_name: str, ax: Axes | None) -> Axes:
    if not rows.complete.all():
        raise ValueError(
            f"Row {rows.index[np.argmin(rows.complete)]} has a missing value or an unseen level, "
            "so it has no curve. Drop it."
        )
    if not 0 < len(eta) <= MOST_CURVES:
        raise ValueError(
            f"data must have 1 to {MOST_CURVES:,} rows, one for each curve; it has {len(eta):,}."
        )
    ax, named = canvas.axes(ax), len(eta) <= MOST_NAMED
    origin = min(baseline.times.min(), 0.0)
    curves = []
    strata = np.zeros(len(eta), dtype=int) if rows.strata is None else rows.strata
    for k, stratum in enumerate(strata):
        times = np.concatenate([baseline.times[baseline.span(stratum)], baseline.ends[[stratum]]])
        curves += ax.step(
            np.append(origin, times),
            np.append(1.0, baseline.survival(eta[[k]], strata[[k]], times)),
            where="post",
            color=canvas.colour(k if named else 0),
            alpha=1 if named else 0.3,
            linewidth=1.5 if named else 0.7,
            label=str(rows.index[k]),
        )
    ax.set_xlim(left=origin)
    ax.set_ylim(0, 1.02)
    canvas.name_axes(ax, time_name, "Probability of survival")
    if named:
        canvas.legend(ax, curves)
    return ax
