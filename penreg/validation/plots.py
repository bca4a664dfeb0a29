"""Predictions on unseen rows, beside what was observed."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from penreg import checks
from penreg.fitting import censoring
from penreg.fitting.scores import area
from penreg.results.description import Description
from penreg.results.plots import canvas
from penreg.results.plots.fit import name_survival_axes
from penreg.validation import calibration
from penreg.validation.rows import Scored

MOST_IN_LEGEND = 12
MOST_CORNERS = 2000  # of a ROC curve
GUIDE: dict[str, Any] = {"color": canvas.INK, "linewidth": 1, "linestyle": "--", "zorder": 1}


def calibration_curve(
    about: Description, scored: Scored, ax: Axes | None, bins: int | None, time: Any
) -> Axes:
    subject, named = calibration.outcomes(about, scored, time)
    tables = [calibration.by_group(each, None, bins) for each in named.values()]
    ax, handles, alone = canvas.axes(ax), [], len(named) == 1
    for k, ((name, outcome), table) in enumerate(zip(named.items(), tables, strict=True)):
        colour, label = canvas.colour(k), "Groups, with 95% limits" if alone else name
        ax.vlines(table.expected, table.lower, table.upper, color=colour, alpha=0.45, linewidth=1.2)
        handles += ax.plot(table.expected, table.observed, "o", color=colour, markersize=5, label=label)
        if alone and (curve := calibration.smooth(outcome)) is not None:
            ax.fill_between(curve.expected, curve.lower, curve.upper, color=colour, alpha=0.15, linewidth=0)
            handles += ax.plot(
                curve.expected, curve.observed, color=colour, label="Smooth curve, with 95% band"
            )
    ends = [min(ax.dataLim.min), max(ax.dataLim.max)]
    handles += ax.plot(ends, ends, label="Perfect calibration", **GUIDE)
    canvas.name_axes(ax, f"Predicted {subject}", f"Observed {subject}")
    canvas.legend(ax, handles if len(named) <= MOST_IN_LEGEND else handles[-1:], loc="best")
    return ax


def by_group(
    about: Description, scored: Scored, ax: Axes | None, by: Any, bins: int | None, time: Any
) -> Axes:
    """Without `by` this is the lift chart, whose groups have an order and so are joined by lines."""
    subject, named = calibration.outcomes(about, scored, time)
    tables = [calibration.by_group(each, by, bins) for each in named.values()]
    ax, handles, alone = canvas.axes(ax), [], len(named) == 1
    styles = ("o-", "x:") if by is None else ("o", "x")
    for k, ((name, outcome), table) in enumerate(zip(named.items(), tables, strict=True)):
        x, colour = (
            np.arange(len(table)) + (1 if by is None else 0.6 * (k + 0.5) / len(named) - 0.3),
            canvas.colour(k),
        )
        label = name if not alone else "Observed" if by is None else "Observed, with 95% limits"
        handles += ax.plot(x, table.observed, styles[0], color=colour, markersize=5, label=label)
        line = ax.plot(
            x, table.expected, styles[1], color=canvas.colour(1) if alone else colour, label="Predicted"
        )
        handles += line if alone else []
        if by is not None:
            ax.vlines(x, table.lower, table.upper, color=colour, alpha=0.45, linewidth=1.2)
        elif alone:
            overall = calibration.by_group(outcome, None, 1)["observed"].item()
            handles.append(ax.axhline(overall, label="Overall", **GUIDE))
    groups = tables[0].index
    if by is None:
        ax.locator_params(axis="x", integer=True, nbins=10, min_n_ticks=1)
    else:
        canvas.name_ticks(ax.xaxis, list(map(_group_name, groups)), most=40, room=70)
        ax.set_xlim(-0.6, len(groups) - 0.4)
    canvas.name_axes(
        ax,
        "Group, by rising prediction" if by is None else str(groups.name),
        subject[0].upper() + subject[1:],
    )
    if alone and by is not None:
        canvas.legend_above(ax, handles)
    elif len(handles) <= MOST_IN_LEGEND:
        canvas.legend(ax, handles, loc="best", title=None if alone else "Observed; a cross is predicted")
    return ax


def _group_name(label: Any) -> Any:
    if isinstance(label, pd.Interval):
        return f"{label.left:.4g} to {label.right:.4g}"
    return "(missing)" if pd.isna(label) else label


def decision_curve(about: Description, scored: Scored, ax: Axes | None, thresholds: Any, time: Any) -> Axes:
    subject, outcome = calibration.one_event(about, scored, time)
    if thresholds is None:
        thresholds = np.linspace(0, min(np.quantile(outcome.each.predicted, 0.98), 0.95), 60)
    table = calibration.net_benefit(about, scored, thresholds, time).sort_index()
    ax = canvas.axes(ax)
    handles = [
        *ax.plot(table["model"], color=canvas.colour(0), linewidth=1.8, label="Treat by the model"),
        *ax.plot(table["all"], color=canvas.colour(1), linewidth=1.2, label="Treat all"),
        ax.axhline(0, label="Treat none", **GUIDE),
    ]
    if (top := table.max(axis=None)) > 0:  # treating all falls without limit
        ax.set_ylim(max(min(table["model"].min(), 0) - 0.1 * top, -top), 1.08 * top)
    canvas.name_axes(ax, f"Threshold {subject}", "Net benefit")
    canvas.legend(ax, handles, loc="upper right")
    return ax


def roc(about: Description, scored: Scored, ax: Axes | None, time: Any) -> Axes:
    if about.classes is None and not about.family.survival:
        raise ValueError(
            f"plot_roc() needs classes or survival times, not {about.family.name}. Use plot_lift()."
        )
    named = {name: outcome.each for name, outcome in calibration.outcomes(about, scored, time)[1].items()}
    ax, handles = canvas.axes(ax), []
    for k, (name, each) in enumerate(named.items()):
        ranks, positive = np.unique(-each.ranked, return_inverse=True)[1], each.weights * each.observed
        x, y = (np.append(0, np.cumsum(np.bincount(ranks, w))) for w in (each.weights - positive, positive))
        some = np.linspace(0, len(x) - 1, min(len(x), MOST_CORNERS)).astype(int)
        label = f"{canvas.short(name, 34)}: AUC {area(each, scored.predictions.folds):.3f}".removesuffix(
            ": AUC nan"
        )
        handles += ax.plot(
            x[some] / x[-1], y[some] / y[-1], color=canvas.colour(k), linewidth=1.8, label=label
        )
    ax.plot([0, 1], [0, 1], **GUIDE)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    canvas.name_axes(ax, "False positive rate", "True positive rate")
    if len(handles) <= MOST_IN_LEGEND:
        canvas.legend(ax, handles, loc="lower right")
    return ax


def risk_groups(about: Description, scored: Scored, ax: Axes | None, groups: int) -> Axes:
    predictions = scored.predictions
    copies = np.ones(len(scored.rows)) if scored.frequencies is None else scored.frequencies
    if not about.family.survival:
        raise ValueError(
            f"plot_risk_groups() needs survival times, not {about.family.name}. Use plot_lift()."
        )
    codes = calibration.equal_groups(
        predictions.aligned[0], predictions.weights, checks.integer("groups", groups, at_least=2, at_most=10)
    )
    count = codes.max() + 1
    names = {1: ["All"], 2: ["Low", "High"], 3: ["Low", "Medium", "High"]}.get(count) or list(
        map(str, range(1, count + 1))
    )
    ax, handles = canvas.axes(ax, 4.5 + 0.2 * count), []
    origin, end, cause = min(predictions.y[1].min(), 0.0), predictions.y[1].max(), about.cause
    for k, name in enumerate(names):
        estimator = censoring.kaplan_meier if cause is None else censoring.incidence
        times, chances = estimator(predictions.y[:, codes == k], predictions.weights[codes == k])
        steps = np.append(origin, times), np.append(float(cause is None), chances)
        handles += ax.step(*steps, where="post", color=canvas.colour(k), linewidth=1.6, label=name)
    ax.set_xlim(origin, end if end > origin else origin + 1)
    name_survival_axes(ax, about)
    canvas.legend(ax, handles, loc="lower left" if cause is None else "upper left", title="Predicted risk")

    ticks = np.array([tick for tick in ax.get_xticks() if origin <= tick <= end])
    ax.set_xticks(ticks)

    def write(text: str, x: float, line: int, **style: Any) -> None:
        place: dict[str, Any] = {
            "xycoords": ax.get_xaxis_transform(),
            "textcoords": "offset points",
            "annotation_clip": False,
        }
        ax.annotate(
            text, (x, 0), (style.pop("shift", 0), -46 - 12 * line), fontsize="small", **place, **style
        )

    write("At risk", origin, 0, shift=-20, ha="right", fontweight="bold")
    for k, name in enumerate(names):
        y = predictions.y[:, codes == k]
        write(name, origin, k + 1, shift=-20, ha="right", color=canvas.colour(k))
        # A row that enters at a tick is counted there, or a curve would seem to start with nobody.
        for tick in ticks:
            write(f"{copies[codes == k] @ ((y[0] <= tick) & (tick <= y[1])):,.0f}", tick, k + 1, ha="center")
    return ax
