"""Coefficients by lambda."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from penreg import checks
from penreg.results.plots import canvas, labels
from penreg.results.plots.lambda_axis import LambdaAxis
from penreg.results.plots.outputs import chosen_outputs, coefficient_label
from penreg.results.view import View
from penreg.results.wording import counted

MOST_CURVES = 10_000
MOST_AS_VECTORS = 500


def plot(view: View, ax: Axes | None, max_labels: int, standardized: bool, response: Any) -> Axes:
    about, fit = view.about, view.fit
    max_labels = checks.integer("max_labels", max_labels, at_least=0)
    outputs = chosen_outputs(about, response)
    quantity = coefficient_label(about, standardized, response, norm=len(outputs) > 1)
    ax = canvas.axes(ax)

    values = _by_column(fit.coefs, about.outputs, outputs)
    peaks = abs(values).max(axis=0).toarray().ravel() if values.shape[1] else np.zeros(0)
    here = np.linalg.norm(view.coefs[1:, outputs], axis=1)
    ranked = np.lexsort((-peaks * about.spreads, -here * about.spreads))
    entered = ranked[peaks[ranked] > 0]
    columns = entered[:MOST_CURVES]
    curves = values[:, columns].toarray().T * (about.spreads[columns, None] if standardized else 1)

    groups, owner_names = about.problem.groups, about.group_names or about.design.names
    if groups is None and about.design.shaped:  # a curve's columns mean little one by one
        terms = about.design.terms
        groups, owner_names = np.repeat(np.arange(len(terms)), list(map(len, terms.values()))), list(terms)
    owners = columns if groups is None else groups[columns]
    named = _worth_naming(owners, np.abs(curves).max(axis=1), min(max_labels, canvas.capacity(ax)))
    names = [canvas.short(owner_names[owner]) for owner in named]
    axis = LambdaAxis(ax, np.append(view.lambdas, view.lambda_), labels.share_of_width(ax, names))
    x, marker = axis.place(view.lambdas), "o" if len(view.lambdas) == 1 else None

    ax.hlines(0, x[0], x[-1], color=canvas.FAINT, linewidth=0.8, zorder=0.8)
    longest = []
    for rank, owner in enumerate(named):
        members = np.flatnonzero(owners == owner)
        lines = ax.plot(x, curves[members].T, color=canvas.colour(rank), marker=marker, zorder=2 - rank / 1e4)
        for line, column in zip(lines, columns[members], strict=True):
            line.set_label(about.design.names[column])
        longest.append(lines[np.abs(curves[members, -1]).argmax()])

    marks = axis.mark_choices(view)
    keys: list[Artist] = []
    shade: dict[str, Any] = {"color": "0.5", "alpha": 0.13, "linewidth": 0, "zorder": 0}
    if not fit.convex.all():
        keys.append(Patch(label="Not locally convex", **shade))
    if len(others := curves[~np.isin(owners, named)]):
        cut = f", of {len(others) + len(entered) - len(columns):,}" * (len(entered) > len(columns))
        _draw_faintly(ax, x, others)
        keys.append(Line2D([], [], color=canvas.FAINT, label=counted(len(others), "other column") + cut))
    ceiling = canvas.legend_above(ax, [*marks, *keys])
    for mark in marks:
        mark.set_ydata([0, ceiling])
    if not fit.convex.all():
        ax.axvspan(x[np.argmin(fit.convex)], x[-1], ymax=ceiling, **shade)
    ax.set_ylabel(canvas.short(quantity, 60), **canvas.LITERAL)
    axis.count_along_top(view)
    labels.EndLabels(ax, longest, names, ceiling)
    return ax


def _worth_naming(owners: np.ndarray, heights: np.ndarray, count: int) -> list[int]:
    """The first of `owners`, and a few whose curves stand out, if only through their units."""
    ranked, tallest = (list(dict.fromkeys(each.tolist())) for each in (owners, owners[np.argsort(-heights)]))
    return list(dict.fromkeys([*ranked[: count - count // 4], *tallest[: count // 4], *ranked]))[:count]


def _by_column(coefs: sp.csr_array, count: int, outputs: list[int]) -> sp.csc_array:
    """Lambdas by columns, without the intercept: one output's coefficients, or the norm of several."""
    parts = [coefs[:, count + output :: count] for output in outputs]
    return sp.csc_array(parts[0] if len(parts) == 1 else sum(part * part for part in parts) ** 0.5)


def _draw_faintly(ax: Axes, x: np.ndarray, curves: np.ndarray) -> None:
    style: dict[str, Any] = {"color": canvas.FAINT, "zorder": 1, "rasterized": len(curves) > MOST_AS_VECTORS}
    if len(x) == 1:
        ax.scatter(np.repeat(x, len(curves)), curves[:, 0], s=9, **style)
    else:
        points = np.stack(np.broadcast_arrays(x, curves), axis=-1)
        ax.add_collection(LineCollection(list(points), linewidth=0.6, **style))
        ax.autoscale_view(scalex=False)
