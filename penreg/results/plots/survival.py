"""Survival curves."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from penreg.design import NewRows
from penreg.fitting.baseline import Baseline
from penreg.results.plots import canvas

MOST_NAMED = 10
MOST_CURVES = 2000


def plot(
    baseline: Baseline, rows: NewRows, eta: np.ndarray, time_name: str, ax: Axes | None, cause: Any = None
) -> Axes:
    """With a `cause`, the curves are its cumulative incidence."""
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
        chances = np.append(1.0, baseline.survival(eta[[k]], strata[[k]], times))
        curves += ax.step(
            np.append(origin, times),
            chances if cause is None else 1 - chances,
            where="post",
            color=canvas.colour(k if named else 0),
            alpha=1 if named else 0.3,
            linewidth=1.5 if named else 0.7,
            label=str(rows.index[k]),
        )
    ax.set_xlim(left=origin)
    name_chances(ax, time_name, cause)
    if named:
        canvas.legend(ax, curves)
    return ax


def name_chances(ax: Axes, time_name: str, cause: Any) -> None:
    ax.set_ylim(0, 1.02 if cause is None else None)
    quantity = "Probability of survival" if cause is None else f"Cumulative incidence of cause {cause}"
    canvas.name_axes(ax, time_name, quantity)
