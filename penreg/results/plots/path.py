"""Plots of a path: its coefficients and its cross-validated score by lambda, and one fit as bars."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from penreg import checks
from penreg.fitting.fit import Fit
from penreg.fitting.scores import SCORES
from penreg.results.plots import canvas
from penreg.results.plots.canvas import (
    INK,
    LINE_SPACING,
    LITERAL,
    size_in_points,
    small_font,
    width_in_points,
)
from penreg.results.plots.outputs import chosen_outputs, coefficient_label
from penreg.results.view import View
from penreg.results.wording import candidate_name, counted

MOST_COUNTS = 8


class LambdaAxis(ticker.Locator):
    """It ticks only the lambdas that the path covers. Zero is drawn a step beyond the least of the others."""

    def __init__(self, ax: Axes, lambdas: ArrayLike, spare: float = 0.0) -> None:
        """`spare` is the share of the width to leave empty on the right."""
        self.ax, shown = ax, np.asarray(lambdas, dtype=float)
        positive = shown[shown > 0] if shown.any() else np.ones(1)
        self.low, self.high = positive.min(), positive.max()
        self.zero = self.low / max((self.high / self.low) ** 0.1, 1.2) if 0 in shown else None
        self.only_zero = not shown.any()
        left, right = self.place(shown).max(), self.place(shown).min()
        if left == right:  # a lone lambda goes in the middle
            left, right = left * 1.1, right / 1.1
        span = left / right
        ax.set_xscale("log")
        ax.set_xlim(left * span**0.03, right / span ** max(spare / (1 - spare), 0.03))
        ax.xaxis.set_major_locator(self)
        ax.xaxis.set_major_formatter(ticker.FuncFormatter(self._label))
        ax.xaxis.set_minor_locator(ticker.NullLocator())
        ax.set_xlabel("λ (log scale)")

    def place(self, lambdas: np.ndarray | float) -> np.ndarray:
        return np.where(np.equal(lambdas, 0), self.zero or 0.0, lambdas)

    def __call__(self) -> list[float]:
        left, right = sorted(self.ax.get_xlim())
        low, high = max(self.low, left), min(self.high, right)
        ticks = [] if self.only_zero or low > high else _round_numbers(low, high)
        return ticks + ([self.zero] if self.zero else [])

    def _label(self, value: float, _: int) -> str:
        return "0" if value == self.zero else f"{float(f'{value:.3g}'):g}"

    def mark_choices(self, view: View) -> list[Line2D]:
        """A line at the lambda in view and at those that cross-validation chose."""
        marks = {view.rule: view.lambda_}
        if view.fit.curve:
            marks |= {rule: view.at(rule).lambda_ for rule in ("min", "1se")}
        names = {None: "λ", "min": "Best CV, λ", "1se": "One SE, λ", "mfdr": "mFDR, λ"}
        return [
            self.ax.axvline(
                float(self.place(value)),
                color=INK,
                linewidth=1,
                linestyle="-" if rule == view.rule else "--" if rule == "min" else ":",
                label=f"{names.get(rule) or f'{str(rule).upper()}, λ'} = {value:.3g}",
                zorder=1.5,
            )
            for rule, value in marks.items()
        ]

    def count_along_top(self, view: View) -> None:
        places, (label, counts) = self.place(view.lambdas), _sizes(view)
        logs = np.log(places)
        spacing = np.ptp(np.log(self.ax.get_xlim())) / (MOST_COUNTS + 1)
        wanted = np.linspace(logs[0], logs[-1], 1 + int(np.ptp(logs) / spacing))
        kept = [0]
        for position in np.abs(logs - wanted[:, None]).argmin(axis=1):
            if logs[kept[-1]] - logs[position] > 0.6 * spacing:
                kept.append(position)
        top = self.ax.secondary_xaxis("top")
        top.set_ticks(places[kept], [f"{count:z,.0f}" for count in counts[kept]])
        top.xaxis.set_minor_locator(ticker.NullLocator())
        top.tick_params(labelsize="small", length=2.5)
        top.set_xlabel(label, fontsize="small")


def _sizes(view: View) -> tuple[str, np.ndarray]:
    """How large the model is at each lambda."""
    fit, problem = view.fit, view.about.problem
    if not problem.selects:
        return "Degrees of freedom", fit.df
    if problem.groups is None or problem.within:
        return "Columns selected", fit.n_nonzero
    if view.about.sets:
        return "Sets selected", fit.selected_groups[:, : view.about.n_named_groups].sum(axis=1)
    return "Terms selected", fit.selected_groups.sum(axis=1)


def _first_to_enter(fit: Fit) -> np.ndarray:
    """For each column, the first to be selected of the groups that hold it."""
    columns, groups = fit.problem.members
    entry = np.where(fit.selected_groups.any(axis=0), fit.selected_groups.argmax(axis=0), np.inf)
    order = np.argsort(entry[groups], kind="stable")
    return groups[order][np.unique(columns[order], return_index=True)[1]]


def _round_numbers(low: float, high: float) -> list[float]:
    """From three to six or so of them, or else the ends."""
    decades = 10.0 ** np.arange(np.floor(np.log10(low)), np.ceil(np.log10(high)) + 1)
    for steps in ([1], [1, 3], [1, 2, 5], range(1, 10)):
        ticks = np.outer(decades, steps).ravel()
        ticks = ticks[(ticks >= low * (1 - 1e-9)) & (ticks <= high * (1 + 1e-9))]
        if len(ticks) >= 3:
            return ticks[:: -(-len(ticks) // 6)].tolist()
    return sorted({low, high})


LEADER = 14  # points from a curve's end to its name


def share_of_width(ax: Axes, names: Sequence[str]) -> float:
    """How much of the axes' width the names need."""
    return min((width_in_points(names) + LEADER + 4) / size_in_points(ax)[0], 0.6) if names else 0.0


class EndLabels(Artist):
    """It draws nothing, but places the names before each drawing, when the axes' size is known."""

    zorder = -1

    def __init__(self, ax: Axes, curves: Sequence[Line2D], names: Sequence[str], ceiling: float) -> None:
        """The names stay under the `ceiling`, a share of the height."""
        super().__init__()
        self.ax, self.ceiling = ax, ceiling
        self.notes = [
            ax.annotate(
                name,
                np.asarray(curve.get_xydata())[-1].tolist(),
                (LEADER, 0),
                textcoords="offset points",
                color=curve.get_color(),
                fontproperties=small_font(),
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
        height = size_in_points(self.ax)[1]
        self.ax.get_ylim()  # settles any pending autoscaling
        to_shares = self.ax.transScale + self.ax.transLimits
        ends = to_shares.transform([note.xy for note in self.notes])[:, 1] * height
        seen = np.flatnonzero((ends >= 0) & (ends <= height))
        seen = seen[np.argsort(ends[seen], kind="stable")]
        places = spread(ends[seen], LINE_SPACING * small_font().get_size_in_points(), self.ceiling * height)
        for which, place in zip(seen, places, strict=True):
            self.notes[which].xyann = (LEADER, place - ends[which])


def spread(wanted: np.ndarray, spacing: float, height: float) -> np.ndarray:
    """The places nearest to the rising `wanted` that are `spacing` apart, within 0 and `height`."""
    from scipy.optimize import isotonic_regression

    stack = spacing * np.arange(len(wanted))
    return stack + np.clip(
        isotonic_regression(wanted - stack).x, spacing / 2, height - spacing * (len(wanted) - 0.5)
    )


MOST_CURVES = 10_000
MOST_AS_VECTORS = 500


def plot_path(view: View, ax: Axes | None, max_labels: int, standardized: bool, response: Any) -> Axes:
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

    groups, owner_names = None, about.design.names
    if about.group_names and not about.problem.within:
        groups, owner_names = _first_to_enter(fit), list(about.group_names)
    if groups is None and about.design.shaped:  # a curve's columns mean little one by one
        terms = about.design.terms
        groups, owner_names = np.repeat(np.arange(len(terms)), list(map(len, terms.values()))), list(terms)
    owners = columns if groups is None else groups[columns]
    named = _worth_naming(owners, np.abs(curves).max(axis=1), min(max_labels, canvas.capacity(ax)))
    names = [canvas.short(owner_names[owner]) for owner in named]
    axis = LambdaAxis(ax, np.append(view.lambdas, view.lambda_), share_of_width(ax, names))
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
    EndLabels(ax, longest, names, ceiling)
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


MOST_NAMED = 9  # of the candidates that lost


def plot_cv(view: View, ax: Axes | None) -> Axes:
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


MOST_SIDE_BY_SIDE = 6


def plot_coef(view: View, ax: Axes | None, max_bars: int, standardized: bool, response: Any) -> Axes:
    about, most = view.about, checks.integer("max_bars", max_bars, at_least=1)
    outputs = chosen_outputs(about, response)
    values, norm = view.coefs[1:, outputs], len(outputs) > MOST_SIDE_BY_SIDE
    quantity = coefficient_label(about, standardized, response, norm)
    sizes = np.linalg.norm(values, axis=1)
    chosen = np.flatnonzero(values.any(axis=1))
    values = (sizes[:, None] if norm else values) * (about.spreads[:, None] if standardized else 1)
    count = values.shape[1]
    # The columns that matter most are kept, whatever their units; they are then ordered as drawn.
    shown = chosen[np.argsort(-(sizes * about.spreads)[chosen], kind="stable")[: canvas.most_rows(ax, most)]]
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
    canvas.name_rows(ax, [about.design.names[j] for j in shown])
    ax.margins(x=0.22 if count == 1 else 0.05)
    ax.locator_params(axis="x", nbins=6)
    cut = f" ({len(shown):,} of {len(chosen):,} selected)" * (len(shown) < len(chosen))
    ax.set_xlabel(f"{canvas.short(quantity, 60)} at λ = {view.lambda_:.3g}{cut}", **canvas.LITERAL)
    return ax
