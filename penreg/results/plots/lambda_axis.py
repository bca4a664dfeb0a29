"""The horizontal axis of the path and CV plots: lambda, falling, on a log scale."""

from __future__ import annotations

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from penreg.results.plots.canvas import INK
from penreg.results.view import View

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
    if problem.groups is None:
        return "Columns selected", fit.n_nonzero
    rows, columns = fit.coefs[:, 1:].nonzero()
    pairs = np.unique(np.stack([rows, problem.groups[columns]]), axis=1)
    return "Terms selected", np.bincount(pairs[0], minlength=len(view.lambdas))


def _round_numbers(low: float, high: float) -> list[float]:
    """From three to six or so of them, or else the ends."""
    decades = 10.0 ** np.arange(np.floor(np.log10(low)), np.ceil(np.log10(high)) + 1)
    for steps in ([1], [1, 3], [1, 2, 5], range(1, 10)):
        ticks = np.outer(decades, steps).ravel()
        ticks = ticks[(ticks >= low * (1 - 1e-9)) & (ticks <= high * (1 + 1e-9))]
        if len(ticks) >= 3:
            return ticks[:: -(-len(ticks) // 6)].tolist()
    return sorted({low, high})
