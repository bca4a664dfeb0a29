"""The cross-validated score by lambda."""

from __future__ import annotations

from matplotlib.axes import Axes

from penreg.results.plots import canvas
from penreg.results.plots.lambda_axis import LambdaAxis
from penreg.results.view import View
from penreg.results.wording import score_name


def plot(view: View, ax: Axes | None) -> Axes:
    curve = view._curve("plot_cv()")
    ax = canvas.axes(ax)
    axis = LambdaAxis(ax, view)
    scores = ax.errorbar(
        axis.place(view.lambdas),
        curve.mean,
        curve.se,
        fmt="o",
        markersize=3,
        color=canvas.colour(0),
        ecolor=canvas.FAINT,
        elinewidth=1,
        label=f"Mean of {curve.n_folds:,} folds ± SE",
    )
    ax.set_ylabel(score_name(view._about, curve.scoring))
    axis.count_along_top(view)
    marks = axis.mark_choices(view)
    ceiling = canvas.legend_above(ax, [*marks, scores])
    for mark in marks:
        mark.set_ydata([0, ceiling])
    return ax
