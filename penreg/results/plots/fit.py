"""Plots of predictions: the data beside the fit, and survival curves."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from penreg.design import NewRows
from penreg.families.conditional import ConditionalLogit
from penreg.fitting.training import InMemory
from penreg.results.description import Description
from penreg.results.plots import canvas
from penreg.results.prediction.rows import predict
from penreg.results.view import View
from penreg.results.wording import modelled_name, response_name

MOST_AS_VECTORS = 5000
MOST_TICKS = 30
MOST_IN_LEGEND = 12


def plot_fit(view: View, x: Any, ax: Axes | None) -> Axes:
    training, variables = view.training_rows("plot_fit()"), view.about.design.variables
    if isinstance(view.about.family, ConditionalLogit):
        raise ValueError("A conditional logit predicts no probabilities to draw. Use plot_terms().")
    if isinstance(x, Axes):
        raise TypeError("x must be a column's name. Pass axes as ax=.")
    if x is None and len(variables) == 1:
        x = variables[0]
    rows = None if x is None else training.observations.typical_rows(x)
    picture = _Picture(view, training, canvas.axes(ax))
    handles = picture.against_fitted() if rows is None else picture.along(str(x), rows)
    held = rows is not None and len(variables) > 1
    if (held or len(handles) > 1) and len(handles) <= MOST_IN_LEGEND:
        place = "best" if view.nobs <= MOST_AS_VECTORS else "upper left"
        canvas.legend(picture.ax, handles, loc=place, title="Other predictors typical" if held else None)
    return picture.ax


class _Picture:
    def __init__(self, view: View, training: InMemory, ax: Axes) -> None:
        self.view, self.about, self.ax, self.known = view, view.about, ax, training.observations
        self.used = slice(None) if self.known.weights is None else self.known.weights > 0
        self.y = training.y[:, self.used]
        self.survival, self.classes = self.about.family.survival, self.about.family.multiclass
        labels = self.about.classes if self.classes else self.about.output_labels
        self.names = [str(name) for name in labels or ["Fitted"]]
        self.response = modelled_name(self.about)

    def against_fitted(self) -> list[Artist]:
        ax, fitted = self.ax, self._predicted(None, "linear" if self.survival else "mean")[:, self.used]
        if self.survival:
            fitted -= self._average_log_hazard()
            canvas.name_axes(ax, self._quantity(), self.about.time_name)
            kinds = {"Censored": (~self.y[2:].any(axis=0), canvas.FAINT)}
            for k, name in enumerate(["Event", "Competing event"][: len(self.y) - 2]):
                kinds[name] = self.y[2 + k] == 1, canvas.colour(k)
            return [
                self._points(fitted[0, rows], self.y[1, rows], colour, name)
                for name, (rows, colour) in kinds.items()
            ]
        if self.about.classes is not None and not (self.y * (1 - self.y)).any():
            # Each row sits beside its own class, where 0s and 1s would hide one another.
            codes = self.y.argmax(axis=0) if self.classes else self.y[0].astype(int)
            chances = (fitted * self.y).sum(axis=0) if self.classes else fitted[0]
            self._points(chances, codes + _jitter(len(codes)), canvas.colour(0))
            canvas.name_ticks(ax.yaxis, self.about.classes, MOST_TICKS, 50)
            ax.set_xlim(-0.03, 1.03)
            subject = "the observed class" if self.classes else self.about.classes[1]
            canvas.name_axes(ax, f"Fitted probability of {subject}", f"Observed {response_name(self.about)}")
            return []
        handles = [
            self._points(fitted[k], self.y[k], canvas.colour(k), name) for k, name in enumerate(self.names)
        ]
        ends = [min(fitted.min(), self.y.min()), max(fitted.max(), self.y.max())]
        ax.plot(ends, ends, color=canvas.INK, linewidth=1, linestyle="--")
        subject = f" {self.response}" * (len(handles) == 1)
        canvas.name_axes(ax, f"Fitted{subject}", f"Observed{subject}")
        return handles

    def along(self, name: str, rows: pd.DataFrame) -> list[Artist]:
        ax, swept, seen = self.ax, rows[name], self.known.column(name)[self.used]
        levels = swept.dtype.kind not in "fiuM"
        if levels:
            grid = np.arange(len(swept))
            seen = pd.Index(swept.tolist()).get_indexer(seen) + _jitter(len(seen))
            canvas.name_ticks(ax.xaxis, swept.tolist(), MOST_TICKS, 50)
        elif swept.dtype.kind == "M":
            grid = swept.to_numpy()
            ax.xaxis.set_major_locator(dates := AutoDateLocator())
            ax.xaxis.set_major_formatter(ConciseDateFormatter(dates))
        else:
            grid, seen = swept.to_numpy(float), seen.astype(float)
        curves = self._predicted(rows, "linear" if self.survival else "mean")
        if self.survival:
            curves -= self._average_log_hazard()
            self._rug(seen[self.y[2] == 1], 0, canvas.INK)
        for k in range(0 if self.survival else len(curves)):
            if self.classes:
                self._rug(seen[self.y[k] == 1], k, canvas.colour(k))
            else:
                self._points(seen, self.y[k], canvas.colour(k) if len(curves) > 1 else "0.5")
        style: dict[str, Any] = (
            {"linestyle": "none", "marker": "D", "mec": "white", "ms": 8} if levels else {}
        )
        canvas.name_axes(ax, name, self._quantity())
        for k, curve in enumerate(curves):
            ax.plot(grid, curve, color=canvas.colour(k), linewidth=2, label=self.names[k], zorder=3, **style)
        return list(ax.lines[-len(curves) :])

    def _average_log_hazard(self) -> float:
        return float(np.average(self._predicted(None, "linear")[0], weights=self.known.weights))

    def _quantity(self) -> str:
        if self.survival:
            return "Log hazard, relative to the average"
        if self.about.classes is None:
            return self.response
        return f"Probability of {'each class' if self.classes else self.response}"

    def _predicted(self, rows: pd.DataFrame | None, which: str) -> np.ndarray:
        """Outputs by rows."""
        offset = None
        if rows is not None and self.about.design.needs_offset:
            # The values that were given make up what the formula's own offsets leave of a typical total.
            own: Any = self.about.design.transform(rows, np.zeros(len(rows))).offset
            offset = np.full(len(rows), np.median(np.asarray(self.known.offset)) - np.median(own))
        found = predict(self.about, self.view.coefs, self.view.rows(rows, offset), which)
        return np.atleast_2d(found.to_numpy(copy=True).T)

    def _points(self, x: np.ndarray, y: np.ndarray, colour: Any, label: str | None = None) -> Artist:
        crowd = np.clip(300 / self.view.nobs, 0.02, 1) ** 0.5
        many = self.view.nobs > MOST_AS_VECTORS
        style: dict[str, Any] = {"alpha": 0.2 + 0.45 * crowd, "linewidth": 0, "rasterized": many}
        return self.ax.scatter(x, y, 20 * crowd, color=colour, label=label, **style)

    def _rug(self, x: np.ndarray, rank: int, colour: Any) -> None:
        """A row of ticks under the curves."""
        self.ax.scatter(
            x,
            np.full(len(x), 0.02 + 0.03 * (rank % 3)),
            marker="|",
            color=colour,
            linewidth=0.7,
            rasterized=len(x) > MOST_AS_VECTORS,
            transform=self.ax.get_xaxis_transform(),
        )
        self.ax.set_ymargin(0.14)


def _jitter(count: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(-0.18, 0.18, count)


MOST_NAMED = 10
MOST_CURVES = 2000


def plot_survival(view: View, rows: NewRows, eta: np.ndarray, ax: Axes | None) -> Axes:
    """Under competing risks, the curves are the modelled cause's cumulative incidence."""
    baseline, cause = view.baseline, view.about.cause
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
            label=canvas.short(rows.index[k], 48),
        )
    ax.set_xlim(left=origin)
    name_survival_axes(ax, view.about)
    if named:
        title = canvas.short(tuple(name for name in rows.index.names if name is not None), 48)
        canvas.legend(ax, curves, title=title)
    return ax


def name_survival_axes(ax: Axes, about: Description) -> None:
    cause = about.cause
    ax.set_ylim(0, 1.02 if cause is None else None)
    quantity = "Probability of survival" if cause is None else f"Cumulative incidence of cause {cause}"
    canvas.name_axes(ax, about.time_name, quantity)
