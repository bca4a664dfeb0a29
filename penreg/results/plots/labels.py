"""Names at the ends of curves, moved apart so that none overlaps another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path

from penreg.results.plots.canvas import LITERAL

LEADER = 14  # points from a curve's end to its name
LINE_SPACING = 1.3


def _font() -> FontProperties:
    return FontProperties(size="small")


def _size_in_points(ax: Axes) -> np.ndarray:
    return ax.bbox.size * 72 / ax.figure.dpi


def capacity(ax: Axes) -> int:
    """How many names fit above one another, with room for a layout to shrink the axes."""
    return max(int(0.75 * _size_in_points(ax)[1] / (LINE_SPACING * _font().get_size_in_points())), 1)


def share_of_width(ax: Axes, names: Sequence[str]) -> float:
    """How much of the axes' width the names need."""
    if not names:
        return 0.0
    widest = max(text_to_path.get_text_width_height_descent(name, _font(), False)[0] for name in names)
    return min((widest + LEADER + 4) / _size_in_points(ax)[0], 0.6)


class EndLabels(Artist):
    """It draws nothing, but places the names before each drawing, when the axes' size and limits are known."""

    zorder = -1

    def __init__(self, ax: Axes, curves: Sequence[Line2D], names: Sequence[str]) -> None:
        super().__init__()
        self.ax = ax
        self.notes = [
            ax.annotate(
                name,
                np.asarray(curve.get_xydata())[-1].tolist(),
                (LEADER, 0),
                textcoords="offset points",
                color=curve.get_color(),
                fontproperties=_font(),
                verticalalignment="center",
                arrowprops={
                    "arrowstyle": "-",
                    "color": "0.6",
                    "linewidth": 0.5,
                    "relpos": (0, 0.5),
                    "patchA": None,
                },
                **LITERAL,
            )
            for curve, name in zip(curves, names, strict=True)
        ]
        self.set_in_layout(False)
        ax.add_artist(self)
        self.arrange()

    def draw(self, renderer: Any) -> None:
        self.arrange()

    def arrange(self) -> None:
        if not self.notes:
            return
        height = _size_in_points(self.ax)[1]
        self.ax.get_ylim()  # settles any pending autoscaling
        to_shares = self.ax.transScale + self.ax.transLimits
        ends = to_shares.transform([note.xy for note in self.notes])[:, 1] * height
        seen = np.flatnonzero((ends >= 0) & (ends <= height))
        seen = seen[np.argsort(ends[seen], kind="stable")]
        places = spread(ends[seen], LINE_SPACING * _font().get_size_in_points(), height)
        for which, place in zip(seen, places, strict=True):
            self.notes[which].xyann = (LEADER, place - ends[which])


def spread(wanted: np.ndarray, gap: float, height: float) -> np.ndarray:
    """The places nearest to the rising `wanted` that are `gap` apart, within 0 and `height`."""
    from scipy.optimize import isotonic_regression

    stack = gap * np.arange(len(wanted))
    return stack + np.clip(isotonic_regression(wanted - stack).x, gap / 2, height - gap * (len(wanted) - 0.5))
