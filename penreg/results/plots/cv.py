"""The cross-validated score by lambda."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from penreg.fitting.scores import SCORES
from penreg.results.plots import canvas
from penreg.results.plots.lambda_axis import LambdaAxis
from penreg.results.view import View
from penreg.results.wording import candidate_name, counted

MOST_NAMED = 9  # of the candidates that lost


def plot(view: View, ax: Axes | None) -> Axes:
    curve, candidates = view.curve("plot_cv()"), view.fit.candidates
    winner, ax = candidates[view.fit.winner], canvas.axes(ax)
    others = sorted(
        (each for each in candidates if each is not winner), key=lambda each: each.curve.losses[each.position]
    )
    axis = LambdaAxis(ax, np.hstack([view.lambdas, view.lambda_, *(each.lambdas for each in candidates)]))
    folds = f"Mean of {curve.n_folds:,} folds" + f", {curve.repeats:,} times," * (curve.repeats > 1)
    several = len({each.penalty for each in candidates}) > 1
    keys: list[Any] = [
        ax.errorbar(
            axis.place(view.lambdas),
            curve.mean,
            curve.se,
            fmt="o",
            markersize=3,
            color=canvas.colour(0),
            ecolor=canvas.FAINT,
            elinewidth=1,
            label=f"{candidate_name(winner, several) if others else folds} ± SE",
        )
    ]
    for rank, each in enumerate(others):
        named = rank < MOST_NAMED
        lines = ax.plot(
            axis.place(each.lambdas),
            each.curve.mean,
            color=canvas.colour(rank + 1) if named else canvas.FAINT,
            linewidth=1.2 if named else 0.7,
            marker="o",
            markersize=4 * named,
            markevery=[each.position],
            zorder=2.2 if named else 1,
            label=candidate_name(each, several) if named else counted(len(others) - MOST_NAMED, "other"),
        )
        keys += lines * (rank <= MOST_NAMED)
    squared = curve.scoring == "deviance" and view.about.family.quadratic
    ax.set_ylabel("Mean squared error" if squared else SCORES[curve.scoring].title)
    axis.count_along_top(view)
    marks = axis.mark_choices(view)
    ceiling = canvas.legend_above(ax, [*marks, *keys])
    for mark in marks:
        mark.set_ydata([0, ceiling])
    return ax
