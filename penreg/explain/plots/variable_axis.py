"""A variable along one side of a panel: its places, names, scale and ticks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.ticker import FixedLocator, MaxNLocator, NullLocator

from penreg.explain.additive import Axis
from penreg.explain.plots.scale import label_numbers
from penreg.results.plots import canvas


def label_side(setter: Callable[..., Any], text: str) -> None:
    setter(canvas.short(text, 40), fontsize="small", color="0.25", **canvas.LITERAL)


def level_names(axis: Axis) -> list[str]:
    labels = replace(axis, has_missing=False).labels()
    return [f"{each:.6g}" if isinstance(each, float) else str(each) for each in labels] + [
        "(missing)"
    ] * axis.has_missing


def places_of(axis: Axis) -> np.ndarray:
    """Where an axis's numbers, dates or durations in days are drawn."""
    values = replace(axis, has_missing=False).values()
    if isinstance(values, pd.DatetimeIndex):
        return np.asarray(date2num(values.tz_localize(None).to_numpy()))
    return np.asarray(values if axis.points is None else axis.points, dtype=float)


def edges_of(points: np.ndarray) -> np.ndarray:
    return np.r_[points[0], points[1:] / 2 + points[:-1] / 2, points[-1]]


def scale_side(ax: Axes, side: str, axis: Axis, shares: np.ndarray | None) -> None:
    """Choose a side's scale and ticks. With `shares`, a long tail makes it logarithmic."""
    points, ticks = places_of(axis), getattr(ax, f"{side}axis")
    if axis.kind.startswith("date"):
        ticks.set_major_locator(dates := AutoDateLocator(minticks=2, maxticks=5))
        ticks.set_major_formatter(ConciseDateFormatter(dates, show_offset=np.ptp(points) < 366))
        return
    below = np.cumsum(np.ones(len(points)) if shares is None else shares[: len(points)])
    bulk = points[np.searchsorted(below, 0.8 * below[-1])]
    if shares is not None and len(points) > 6 and points[0] >= 0 and bulk < 0.12 * points[-1]:
        least = points[0]
        if least:
            getattr(ax, f"set_{side}scale")("log")
        else:  # straight up to where the values that are not zero begin
            least = 10.0 ** np.round(
                np.log10(points[max(np.searchsorted(below, 0.9 * below[0] + 0.1 * below[-1]), 1)])
            )
            getattr(ax, f"set_{side}scale")("symlog", linthresh=least, linscale=0.5)
        decades = np.log10(points[-1] / least)
        powers = 10.0 ** np.arange(np.floor(np.log10(least)), np.log10(points[-1]), max(decades // 2.5, 1))
        marks = np.outer(powers, [1, 3] if decades < 2.4 else [1]).ravel()
        ticks.set_major_locator(FixedLocator([0] * (not points[0]) + marks[marks >= least].tolist()))
        ticks.set_minor_locator(NullLocator())
    else:
        ticks.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=not np.any(points % 1)))
    label_numbers(ticks)
    if axis.kind == "duration":
        label_side(getattr(ax, f"set_{side}label"), "days")
