"""Predictions on unseen rows, beside what was observed."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from penreg import checks
from penreg.design import listing
from penreg.families.continuous import Quantile, weighted_quantile
from penreg.results.description import Description
from penreg.results.plots import canvas
from penreg.results.plots.survival import name_survival_axes
from penreg.results.wording import modelled_name
from penreg.validation import censoring
from penreg.validation.measures import area
from penreg.validation.predictions import Comparison, Predictions

MOST_BINS = 1000
MOST_IN_LEGEND = 12
MOST_CORNERS = 2000  # of a ROC curve
GUIDE: dict[str, Any] = {"color": canvas.INK, "linewidth": 1, "linestyle": "--", "zorder": 1}


def calibration(about: Description, predictions: Predictions, ax: Axes | None, bins: int, time: Any) -> Axes:
    (subject, named), bins = _comparisons(about, predictions, time), _checked_bins(bins)
    ax, handles = canvas.axes(ax), []
    for k, (name, each) in enumerate(named.items()):
        predicted, observed, *limits = _by_bin(about, each, bins)
        bars = np.clip(limits, *(about.family.response_range or (0, 1)))
        ax.vlines(predicted, *bars, color=canvas.colour(k), alpha=0.45, linewidth=1.2)
        handles += ax.plot(predicted, observed, "o", color=canvas.colour(k), markersize=5, label=name)
    ends = [min(ax.dataLim.min), max(ax.dataLim.max)]
    handles += ax.plot(ends, ends, label="Perfect calibration", **GUIDE)
    canvas.name_axes(ax, f"Predicted {subject}", f"Observed {subject}")
    canvas.legend(ax, handles[-1:] if not 1 < len(named) <= MOST_IN_LEGEND else handles, loc="upper left")
    return ax


def roc(about: Description, predictions: Predictions, ax: Axes | None, time: Any) -> Axes:
    if about.classes is None and not about.family.survival:
        raise ValueError(
            f"plot_roc() needs classes or survival times, not {about.family.name}. Use plot_lift()."
        )
    named = _comparisons(about, predictions, time)[1]
    ax, handles = canvas.axes(ax), []
    for k, (name, each) in enumerate(named.items()):
        ranks, positive = np.unique(-each.ranked, return_inverse=True)[1], each.weights * each.observed
        x, y = (np.append(0, np.cumsum(np.bincount(ranks, w))) for w in (each.weights - positive, positive))
        some = np.linspace(0, len(x) - 1, min(len(x), MOST_CORNERS)).astype(int)
        label = f"{canvas.short(name, 34)}: AUC {area(each, predictions.folds):.3f}".removesuffix(": AUC nan")
        handles += ax.plot(
            x[some] / x[-1], y[some] / y[-1], color=canvas.colour(k), linewidth=1.8, label=label
        )
    ax.plot([0, 1], [0, 1], **GUIDE)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    canvas.name_axes(ax, "False positive rate", "True positive rate")
    if len(handles) <= MOST_IN_LEGEND:
        canvas.legend(ax, handles, loc="lower right")
    return ax


def lift(about: Description, predictions: Predictions, ax: Axes | None, bins: int, time: Any) -> Axes:
    (subject, named), bins = _comparisons(about, predictions, time), _checked_bins(bins)
    ax, handles, alone = canvas.axes(ax), [], len(named) == 1
    for k, (name, each) in enumerate(named.items()):
        predicted, observed, *_ = _by_bin(about, each, bins)
        x, colour = np.arange(1, len(observed) + 1), canvas.colour(k)
        handles += ax.plot(x, observed, "o-", color=colour, markersize=5, label="Observed" if alone else name)
        fitted = ax.plot(x, predicted, "x:", color=canvas.colour(1) if alone else colour, label="Predicted")
        if alone:
            overall = _by_bin(about, each, 1)[1][0]
            handles += [*fitted, ax.axhline(overall, label="Overall", **GUIDE)]
    ax.locator_params(axis="x", integer=True, nbins=10, min_n_ticks=1)
    canvas.name_axes(ax, "Group, by rising prediction", subject[0].upper() + subject[1:])
    if len(handles) <= MOST_IN_LEGEND:
        canvas.legend(ax, handles, loc="upper left", title=None if alone else "Observed; predicted is dotted")
    return ax


def risk_groups(about: Description, predictions: Predictions, ax: Axes | None, groups: int) -> Axes:
    if not about.family.survival:
        raise ValueError(
            f"plot_risk_groups() needs survival times, not {about.family.name}. Use plot_lift()."
        )
    codes = _bins(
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
            write(f"{np.count_nonzero((y[0] <= tick) & (tick <= y[1])):,}", tick, k + 1, ha="center")
    return ax


def _comparisons(
    about: Description, predictions: Predictions, time: Any
) -> tuple[str, dict[str, Comparison]]:
    """What is predicted, and each curve by its name."""
    if not about.family.survival:
        if time is not None:
            raise ValueError("time= is for a survival fit. Leave it out.")
        name = modelled_name(about) if about.outputs == 1 else "response"
        name = "the class" if about.family.multiclass else name
        level = f"{about.family.tau:g} quantile of" if isinstance(about.family, Quantile) else "mean"
        subject = (
            f"probability of {name}"
            if about.classes
            else f"{'rate of' if predictions.has_exposure else level} {name}"
        )
        labels = about.classes if about.family.multiclass else about.output_labels
        return subject, dict(zip(map(str, labels or [name]), predictions.comparisons(), strict=True))
    if not predictions.times:
        reason = censoring.why_unweighted(predictions.y, predictions.y[1].max()) or ""
        raise ValueError(f"This plot compares risks at one time, but {reason}. See plot_risk_groups().")
    if time is not None and checks.number("time", time) not in predictions.times:
        raise ValueError(
            f"time must be one of those validated, {listing(predictions.times)}. Pass it to validate(times=)."
        )
    position = 0 if time is None else predictions.times.index(time)
    event = f"an event by {about.time_name} {predictions.times[position]:g}"
    return f"risk of {event}", {event[0].upper() + event[1:]: predictions.by_time(position)}


def _checked_bins(bins: int) -> int:
    return checks.integer("bins", bins, at_least=1, at_most=MOST_BINS)


def _bins(ranked: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Codes of groups of about equal weight. Values that differ only by rounding share one."""
    ranks = np.unique(ranked.astype(np.float32), return_inverse=True)[1]
    totals = np.bincount(ranks, weights)
    middles = (np.cumsum(totals) - totals / 2) / totals.sum()
    return np.unique(np.minimum((middles * count).astype(int), count - 1), return_inverse=True)[1][ranks]


def _by_bin(about: Description, each: Comparison, count: int) -> np.ndarray:
    """Each group's mean prediction; its mean observation, or the fit's quantile; and 95% limits for that."""
    observed, predicted, ranked, weights = (values[each.weights > 0] for values in each)
    codes = _bins(ranked, weights, count)
    shares = weights / np.bincount(codes, weights)[codes]
    fitted, means = np.bincount(codes, shares * predicted), np.bincount(codes, shares * observed)
    if isinstance(about.family, Quantile):  # of the residuals, as the predictions vary within a group
        tau, residuals = about.family.tau, observed - predicted
        margins = 1.96 * np.sqrt(tau * (1 - tau) * np.bincount(codes, shares**2))
        shifts = [
            [weighted_quantile(residuals[codes == k], shares[codes == k], level) for level in levels]
            for k, levels in enumerate(np.clip(tau + np.outer(margins, [0, -1, 1]), 0, 1))
        ]
        return np.vstack([fitted, fitted + np.transpose(shifts)])
    error = np.sqrt(np.bincount(codes, (shares * (observed - means[codes])) ** 2))
    return np.array([fitted, means, means - 1.96 * error, means + 1.96 * error])
