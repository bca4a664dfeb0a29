"""The ways to draw one effect: a curve, bars by level, a curve for each level, or a surface."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.ticker import FixedLocator, MaxNLocator, NullLocator

from penreg.design import level_order
from penreg.design.additive import Axis
from penreg.results.explaining.shapes import equal_levels, is_discrete
from penreg.results.plots import canvas
from penreg.results.plots.effect_scale import EffectScale, Extent, label_numbers

MOST_NAMED = 14  # levels along one side of a panel
MOST_LINES = 5
RARE = 0.005  # of the weight, at each end
STRIP = 0.13  # the share of a panel's height that shows the weight
WEIGHT = "0.86"

Evaluate = Callable[[Sequence[Axis]], np.ndarray]  # gives an axis for each, and a last one for the outputs


class Panel(ABC):
    """`effect` is at the entries of `axes`, which hold these `shares` of the weight."""

    horizontal = False  # whether the effect runs along x

    def __init__(self, axes: Sequence[Axis], shares: np.ndarray, evaluate: Evaluate) -> None:
        self.axes, self.shares, self.evaluate, self.effect = axes, shares, evaluate, evaluate(axes)

    def extent(self) -> Extent | None:
        """None for a panel that has a scale of its own."""
        weights = np.repeat(self.shares.ravel(), self.effect.shape[-1])
        values = self.effect.ravel()
        seen = np.isfinite(values) & (weights > 0)
        if not seen.any():
            return None
        order = np.argsort(values[seen])
        values, below = values[seen][order], np.cumsum(weights[seen][order])
        low, high = values[np.searchsorted(below, np.array([RARE, 1 - RARE]) * below[-1])]
        return Extent((low, high), (values[0], values[-1]))

    def name_scale(self, ax: Axes, quantity: str) -> None:
        (ax.set_xlabel if self.horizontal else ax.set_ylabel)(
            canvas.short(quantity, 45), fontsize="small", **canvas.LITERAL
        )

    def draw(self, ax: Axes, scale: EffectScale) -> None:
        ax.tick_params(labelsize="small", color="0.6", labelcolor="0.25")
        ax.spines[:].set_color("0.6")
        ax.set_axisbelow(True)
        self._draw(ax, scale)

    @abstractmethod
    def _draw(self, ax: Axes, scale: EffectScale) -> None: ...


def panel_for(axes: Sequence[Axis], shares: np.ndarray, evaluate: Evaluate) -> Panel:
    if len(axes) == 1:
        (axis,) = axes
        numbers = axis.factor is None and not any(
            isinstance(level, str | bool) for level in axis.levels or ()
        )
        return (Curve if not is_discrete(axis) or (numbers and len(axis) > 6) else Bars)(
            axes, shares, evaluate
        )
    order = sorted(range(len(axes)), key=lambda k: (is_discrete(axes[k]), -len(axes[k]) * (len(axes) > 2)))
    if len(axes) == 2 and all(map(is_discrete, axes)):  # the longer list of names goes down the side
        order.sort(key=lambda k: len(axes[k]))
    ordered, back = [axes[k] for k in order], np.argsort(order)

    def reordered(grid: Sequence[Axis]) -> np.ndarray:
        return evaluate([grid[k] for k in back]).transpose(*order, -1)

    lines = (
        len(axes) == 2
        and not is_discrete(ordered[0])
        and is_discrete(ordered[1])
        and len(ordered[1]) <= MOST_LINES
    )
    return (Curves if lines else Surface)(ordered, shares.transpose(order), reordered)


class Curve(Panel):
    def _draw(self, ax: Axes, scale: EffectScale) -> None:
        axis = self.axes[0]
        fine = replace(axis, gap=False).refined(300)
        x, effect, points = _places(fine), self.evaluate([fine]), _places(axis)
        for k, own in enumerate(effect.T):
            if axis.levels is None:
                ax.plot(x, own, color=canvas.colour(k), linewidth=2, solid_joinstyle="round")
            if axis.levels is not None or (axis.exact and len(points) <= 12):
                size = 4.5 if len(points) <= 40 else 2.5
                ax.plot(points, self.effect[: len(points), k], "o", color=canvas.colour(k), ms=size)
        self._frame(ax, scale, self.shares)
        for k, own in enumerate(self.effect[-1] if axis.gap else ()):
            _mark_gap(ax, own, canvas.colour(k))

    def _frame(self, ax: Axes, scale: EffectScale, shares: np.ndarray) -> None:
        """The axes, and a strip along the bottom that shows where the weight is."""
        axis, (low, high) = self.axes[0], scale.limits
        points = _places(axis)
        _along(ax, "x", axis, shares)
        shown = ax.xaxis.get_transform().transform(points)
        style: dict[str, Any] = {
            "color": WEIGHT,
            "linewidth": 0,
            "transform": ax.get_xaxis_transform(),
            "zorder": 0.4,
        }
        if len(points) > 1 and (axis.exact or axis.levels is not None):
            half = max(0.42 * np.diff(shown).min(), np.ptp(shown) / 300)
            sides = (
                ax.xaxis.get_transform()
                .inverted()
                .transform(np.r_[shown - half, shown + half])
                .reshape(2, -1)
            )
            heights = shares[: len(points)] / shares[: len(points)].max()
            ax.bar(sides[0], STRIP * heights, sides[1] - sides[0], align="edge", **style)
        elif len(points) > 1:
            edges = _edges(points)
            density = shares[: len(points)] / np.diff(ax.xaxis.get_transform().transform(edges))
            ax.fill_between(edges, STRIP * np.r_[density, 0] / density.max(), step="post", **style)
        ax.margins(x=0.02)
        ax.set_ylim(low - (high - low) * STRIP / (1 - STRIP), high)
        scale.label(ax.yaxis)
        ax.axhline(0, color="0.6", linewidth=0.7, zorder=0.9)
        ax.grid(axis="y", color="0.93", linewidth=0.6)
        ax.spines["left"].set_visible(False)
        ax.tick_params(axis="y", length=0)
        if axis.gap:
            ax.annotate(
                "missing",
                (1.09, 0),
                (0, -7),
                "axes fraction",
                "offset points",
                ha="center",
                va="top",
                fontsize="x-small",
                color="0.25",
            )


class Curves(Curve):
    """A curve for each level of the second variable, faint where that level has no rows."""

    def _draw(self, ax: Axes, scale: EffectScale) -> None:
        first, second = self.axes
        fine = replace(first, gap=False).refined(150)
        x, effect, edges = _places(fine), self.evaluate([fine, second])[..., 0], _edges(_places(first))
        lines = []
        for k, label in enumerate(_names(second)):
            seen, colour = np.flatnonzero(self.shares[: len(edges) - 1, k]), canvas.colour(k)
            within = (edges[seen[0]] <= x) & (x <= edges[seen[-1] + 1]) if len(seen) else False
            ax.plot(x, effect[:, k], color=colour, linewidth=1, alpha=0.3)
            lines += ax.plot(
                x,
                np.where(within, effect[:, k], np.nan),
                color=colour,
                linewidth=2,
                label=canvas.short(label, 16),
            )
            if first.gap:
                _mark_gap(ax, self.effect[-1, k, 0], colour)
        self._frame(ax, scale, self.shares.sum(axis=1))
        _name(ax.set_xlabel, first.variable)
        tight = {"handlelength": 1.1, "handletextpad": 0.5, "columnspacing": 1.0, "labelspacing": 0.25}
        canvas.legend(
            ax,
            lines,
            ncols=1 + (len(lines) > 2),
            frameon=False,
            title=canvas.short(second.variable, 24),
            **tight,
        )
        ax.get_legend().get_title().set(**canvas.LITERAL)  # type: ignore[union-attr]


class Bars(Panel):
    """Levels with one effect share a bar. They are sorted by it, unless they have an order of their own."""

    horizontal = True

    def _draw(self, ax: Axes, scale: EffectScale) -> None:
        axis, names = self.axes[0], _names(self.axes[0])
        ordered = _has_order(axis)
        groups = (
            equal_levels(self.effect, neighbours=ordered)
            if len(names) > 2
            else [[k] for k in range(len(names))]
        )
        if ordered and len(names) <= MOST_NAMED:
            groups = [[k] for k in range(len(names))]
        if not ordered:
            groups.sort(key=lambda group: -self.effect[group[0], 0])
        effect, count = self.effect[[group[0] for group in groups]], self.effect.shape[1]
        rows, thickness = np.arange(len(groups)), (0.68 if len(groups) <= 3 * MOST_NAMED else 1.0) / count
        for k in range(count):
            places = rows + (k - (count - 1) / 2) * thickness
            if len(groups) <= 3 * MOST_NAMED:
                ax.barh(places, effect[:, k], thickness, color=canvas.colour(k))
            else:
                ax.fill_betweenx(
                    rows, effect[:, k], step="mid", color=canvas.colour(k), alpha=count**-0.7, linewidth=0
                )
        named = _spread_out(len(groups), MOST_NAMED)
        texts = [
            _joined(
                [
                    names[k]
                    for k in (groups[row] if ordered else sorted(groups[row], key=lambda k: -self.shares[k]))
                ],
                ordered,
            )
            for row in named
        ]
        ax.set_yticks(named, texts, **canvas.LITERAL)
        if len(groups) <= MOST_NAMED:
            for row, group in enumerate(groups):
                share = self.shares[group].sum()
                text = f"{share:.0%}" if share >= 0.005 else "<1%"
                ax.annotate(
                    text,
                    (1, row),
                    (0, 0),
                    ("axes fraction", "data"),
                    "offset points",
                    ha="right",
                    va="center",
                    fontsize="x-small",
                    color="0.45",
                )
        else:
            _name(ax.set_xlabel, f"{len(names):,} levels, of which {len(named)} are named")
        low, high = scale.limits
        spare = 0.6 + max(5 - len(groups), 0) / 2 + len(groups) / 60
        ax.set(xlim=(low, high + 0.1 * (high - low)), ylim=(len(groups) - 1 + spare, -spare))
        scale.label(ax.xaxis)
        ax.axvline(0, color="0.45", linewidth=0.7)
        ax.grid(axis="x", color="0.93", linewidth=0.6)
        ax.spines["left"].set_visible(False)
        ax.tick_params(axis="y", length=0, labelsize="small" if len(named) <= 10 else "x-small")


class Surface(Panel):
    """Colour shows the effect, and is pale where there are no rows. A third variable joins the second."""

    def extent(self) -> None:
        return None

    def name_scale(self, ax: Axes, quantity: str) -> None:
        _name(self.bar.set_label, quantity)

    def _draw(self, ax: Axes, scale: EffectScale) -> None:
        smooth = [
            not is_discrete(axis) and (k == 0 or len(self.axes) == 2) for k, axis in enumerate(self.axes)
        ]
        grid = [
            replace(axis, gap=False).refined(80) if own else axis
            for axis, own in zip(self.axes, smooth, strict=True)
        ]
        effect = self.evaluate(grid)[..., 0].reshape(len(grid[0]), -1)
        shares = self.shares[
            tuple(slice(len(axis) - (axis.gap and own)) for axis, own in zip(self.axes, smooth, strict=True))
        ]
        shares = shares.reshape(len(shares), -1)
        fine, coarse = [], []
        for k, side in enumerate("xy"):
            if smooth[k]:
                _along(ax, side, self.axes[k], shares.sum(axis=1 - k))
                fine.append(_edges(_places(grid[k])))
                coarse.append(_edges(_places(self.axes[k])))
                continue
            names = [", ".join(each) for each in product(*map(_names, self.axes[1:] if k else self.axes[:1]))]
            order = np.arange(len(names))
            if len(self.axes) == 2 and not _has_order(self.axes[k]):  # like levels are put together
                leading = np.linalg.svd(np.nan_to_num(effect), full_matrices=False)
                order = np.argsort((leading.Vh[0] if k else leading.U[:, 0]).round(9), kind="stable")
            effect, shares = effect.take(order, k), shares.take(order, k)
            named = _spread_out(len(names), MOST_NAMED if k else 10)
            texts = [canvas.short(names[order[j]], 18 if k else 12) for j in named]
            slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
            crowded = not k and len(texts) * max(map(len, texts)) > 24
            getattr(ax, f"{side}axis").set_ticks(named, texts, **canvas.LITERAL, **(slant if crowded else {}))
            getattr(ax, f"{side}axis").set_tick_params(
                length=0, labelsize="small" if len(named) <= 8 else "x-small"
            )
            fine.append(np.arange(len(names) + 1) - 0.5)
            coarse.append(fine[-1])
        ends = Panel.extent(self)
        reach = float(np.abs(EffectScale([ends], scale.ratios).limits).max())
        mesh = ax.pcolormesh(*fine, effect.T, cmap="RdBu_r", vmin=-reach, vmax=reach, rasterized=True)
        veil = np.ones((*shares.T.shape, 4))
        veil[..., 3] = 0.7 * (shares.T == 0)
        ax.pcolormesh(*coarse, veil, rasterized=True)
        if not smooth[1]:
            ax.invert_yaxis()
        ax.spines[:].set_visible(True)
        ax.spines[:].set_color("0.8")
        _name(ax.set_xlabel, self.axes[0].variable)
        _name(ax.set_ylabel, ", ".join(axis.variable for axis in self.axes[1:]))
        self.bar = ax.figure.colorbar(mesh, cax=ax.inset_axes((1.03, 0, 0.04, 1)))
        self.bar.outline.set_visible(False)
        self.bar.ax.tick_params(labelsize="x-small", length=0, labelcolor="0.25")
        scale.label(self.bar.ax.yaxis)


def _name(setter: Callable[..., Any], text: str) -> None:
    setter(canvas.short(text, 40), fontsize="small", color="0.25", **canvas.LITERAL)


def _names(axis: Axis) -> list[str]:
    labels = replace(axis, gap=False).labels()
    return [f"{each:.6g}" if isinstance(each, float) else str(each) for each in labels] + [
        "(missing)"
    ] * axis.gap


def _has_order(axis: Axis) -> bool:
    levels = list(axis.levels or ())
    if axis.factor is not None or not any(isinstance(level, str) for level in levels):
        return True
    return levels != sorted(levels, key=level_order) or axis.kind != "text"


def _joined(names: list[str], ordered: bool) -> str:
    if len(names) == 1:
        return canvas.short(names[0], 20)
    if ordered:
        return f"{canvas.short(names[0], 10)} \N{EN DASH} {canvas.short(names[-1], 10)}"
    count = max(int((np.cumsum([len(name) + 2 for name in names]) <= 20).sum()), 1)
    return canvas.short(", ".join(names[:count]), 18) + f" +{len(names) - count:,}" * (count < len(names))


def _spread_out(count: int, most: int) -> np.ndarray:
    return np.arange(count) if count <= most else np.linspace(0, count - 1, most - 2).round().astype(int)


def _places(axis: Axis) -> np.ndarray:
    """Where an axis's numbers, dates or durations in days are drawn."""
    values = replace(axis, gap=False).values()
    if isinstance(values, pd.DatetimeIndex):
        return np.asarray(date2num(values.tz_localize(None).to_numpy()))
    return np.asarray(values if axis.points is None else axis.points, dtype=float)


def _edges(points: np.ndarray) -> np.ndarray:
    return np.r_[points[0], points[1:] / 2 + points[:-1] / 2, points[-1]]


def _along(ax: Axes, side: str, axis: Axis, shares: np.ndarray) -> None:
    """Choose a side's scale and ticks. It is logarithmic if a long tail would squeeze most rows together."""
    points, ticks = _places(axis), getattr(ax, f"{side}axis")
    if axis.kind.startswith("date"):
        ticks.set_major_locator(dates := AutoDateLocator(minticks=2, maxticks=5))
        ticks.set_major_formatter(ConciseDateFormatter(dates, show_offset=np.ptp(points) < 366))
        return
    below = np.cumsum(shares[: len(points)])
    bulk = points[np.searchsorted(below, 0.8 * below[-1])]
    if len(points) > 6 and points[0] >= 0 and points[-1] - points[0] > 0 and bulk < 0.12 * points[-1]:
        unit = 10.0 ** np.round(np.log10(points[0] or points[1]))
        getattr(ax, f"set_{side}scale")(
            *(["log"] if points[0] else ["symlog"]),
            **({} if points[0] else {"linthresh": unit, "linscale": 0.5}),
        )
        decades = np.log10(points[-1] / unit)
        marks = np.outer(
            unit * 10.0 ** np.arange(-1, decades + 1, max(decades // 3, 1)), [1, 3] if decades < 2.3 else [1]
        ).ravel()
        ticks.set_major_locator(
            FixedLocator([*([] if points[0] else [0]), *marks[marks >= (points[0] or unit)]])
        )
        ticks.set_minor_locator(NullLocator())
    else:
        ticks.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=not np.any(points % 1)))
    label_numbers(ticks)
    if axis.kind == "duration":
        _name(getattr(ax, f"set_{side}label"), "days")


def _mark_gap(ax: Axes, effect: float, colour: Any) -> None:
    low, high = ax.get_ylim()
    ax.plot(
        1.09,
        np.clip(effect, low, high),
        "D",
        color=colour,
        ms=5,
        transform=ax.get_yaxis_transform(),
        clip_on=False,
    )
