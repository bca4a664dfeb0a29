"""The panels of `plot_terms` (bars, curves and heat maps), with their scales and ticks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.ticker import FixedLocator, FuncFormatter, Locator, MaxNLocator, NullLocator

from penreg.explain.effects import equal_levels, is_discrete, is_straight
from penreg.explain.training_summary import Axis
from penreg.results.plots import canvas

_LETTERS = [(1e9, "B"), (1e6, "M"), (1e3, "k")]
RARE = 0.005  # of the weight, at each end
SMALL, MOST_MAGNIFIED = 0.3, 20  # an effect that spans less of the shared scale gets its own
FEW_ROWS = 20  # a cell with fewer is drawn paler
TAIL_ROOM = 1.6  # how far the effects of the rarest rows may widen the scale


class Extent(NamedTuple):
    """The least and the greatest effect: among all but the rarest rows, and among all."""

    common: tuple[float, float]
    whole: tuple[float, float]


def extent_of(effect: np.ndarray, shares: np.ndarray, rare: float = RARE) -> Extent | None:
    values, weights = effect.ravel(), np.repeat(shares.ravel(), effect.shape[-1])
    if not (seen := np.isfinite(values) & (weights > 0)).any():
        return None
    order = np.argsort(values[seen])
    values, below = values[seen][order], np.cumsum(weights[seen][order])
    low, high = values[np.searchsorted(below, np.array([rare, 1 - rare]) * below[-1])]
    return Extent((low, high), (values[0], values[-1]))


class EffectScale:
    """With `ratios`, an effect is still drawn as it is, but its ticks are labelled with its exponential."""

    def __init__(self, extents: Sequence[Extent | None], ratios: bool) -> None:
        self.ratios = ratios
        ends = np.array([[(0.0, 0.0)] * 2, *filter(None, extents)])
        (low, least), (high, greatest) = ends[..., 0].min(axis=0), ends[..., 1].max(axis=0)
        if greatest - least > TAIL_ROOM * (high - low) > 0:
            room = (TAIL_ROOM - 1) * (high - low) / 2
            least, greatest = max(least, low - room), min(greatest, high + room)
        margin = 0.07 * (greatest - least) or 1.0
        self.limits = float(least - margin), float(greatest + margin)

    def magnified(self, extent: Extent | None) -> EffectScale:
        """This scale, or a finer one if the effect would look flat on it."""
        span = self.limits[1] - self.limits[0]
        if extent is None or not 0 < max(extent.whole[1], 0) - min(extent.whole[0], 0) < SMALL * span:
            return self
        least = (-span / MOST_MAGNIFIED / 2, span / MOST_MAGNIFIED / 2)
        return EffectScale([extent, Extent(least, least)], self.ratios)

    def spelt(self, effect: float) -> str:
        if self.ratios:
            return f"\N{MULTIPLICATION SIGN}{np.exp(effect):{'.2f' if abs(effect) < 2.3 else '.3g'}}"
        return "+" * bool(effect > 0) + brief(effect)

    def label(self, axis: Any) -> None:
        if self.ratios:
            axis.set_major_locator(_RatioLocator())
            axis.set_major_formatter(
                FuncFormatter(lambda value, _: f"\N{MULTIPLICATION SIGN}{np.exp(value):.4g}")
            )
        else:
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            label_numbers(axis)


def brief(value: float, digits: int = 2) -> str:
    """Rounded, with a letter for thousands, millions or billions."""
    value = float(f"{value:.{digits}g}")
    size, letter = next((each for each in _LETTERS if each[0] <= abs(value) < 1e12), (1, ""))
    return f"{value / size:.10g}{letter}".replace("-", "\N{MINUS SIGN}")


class _RatioLocator(Locator):
    def __call__(self) -> Any:
        low, high = np.clip(self.axis.get_view_interval(), -300, 300)  # type: ignore[union-attr]
        if high - low < 1.0:
            ratios = np.asarray(
                MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]).tick_values(np.exp(low), np.exp(high))
            )
            return np.log(ratios[ratios > 0])
        if high - low < 2.2:
            ratios = np.outer(10.0 ** (np.arange(2) + low // np.log(10)), [1, 1.5, 2, 3, 5, 7])
            return np.log(ratios.ravel())
        bases = [2.0, 3.0, *10.0 ** np.arange(1, 100)]
        base = next(each for each in bases if (high - low) / np.log(each) < 6)
        powers = np.arange(np.ceil(low / np.log(base)), high / np.log(base))
        rounded = {3.0: lambda k: 10.0 ** (k // 2) * 3.0 ** (k % 2)}.get(base, lambda k: base**k)
        return np.log(rounded(powers))


def label_numbers(axis: Any) -> None:
    """Spell out each tick, since an offset or a power in the corner would run into the title."""

    def spelt(value: float, _: Any) -> str:
        low, high = sorted(axis.get_view_interval())
        if axis.get_scale() == "linear":
            value = round(value, 6 - int(np.log10(high - low))) + 0.0
        if max(-low, high) < 1e4 or high - low < 1e3:  # years and the like stay whole
            return f"{value:.10g}".replace("-", "\N{MINUS SIGN}")
        return brief(value, 10)

    axis.set_major_formatter(FuncFormatter(spelt))


def label_side(setter: Callable[..., Any], text: str) -> None:
    setter(canvas.short(text, 40), fontsize="small", color="0.25", loc="center", **canvas.LITERAL)


def level_names(axis: Axis) -> list[str]:
    labels = replace(axis, has_missing=False).labels()
    return [f"{each:.6g}" if isinstance(each, float) else str(each) for each in labels] + [
        "(missing)"
    ] * axis.has_missing


def places_of(axis: Axis) -> np.ndarray:
    """Where an axis's numbers, dates or durations in days are drawn."""
    values = replace(axis, has_missing=False).values()
    if isinstance(values, pd.DatetimeIndex):
        return np.asarray(date2num(values.tz_localize(None).to_numpy()))
    return np.asarray(values if axis.points is None else axis.points, dtype=float)


def edges_of(points: np.ndarray) -> np.ndarray:
    return np.r_[points[0], points[1:] / 2 + points[:-1] / 2, points[-1]]


def scale_side(ax: Axes, side: str, axis: Axis, shares: np.ndarray | None) -> None:
    """Choose a side's scale and ticks. With `shares`, a long tail makes it logarithmic."""
    points, ticks = places_of(axis), getattr(ax, f"{side}axis")
    if axis.kind.startswith("date"):
        ticks.set_major_locator(dates := AutoDateLocator(minticks=2, maxticks=5))
        ticks.set_major_formatter(ConciseDateFormatter(dates, show_offset=np.ptp(points) < 366))
        return
    below = np.cumsum(np.ones(len(points)) if shares is None else shares[: len(points)])
    bulk = points[np.searchsorted(below, 0.8 * below[-1])]
    if shares is not None and len(points) > 6 and points[0] >= 0 and bulk < 0.12 * points[-1]:
        least = points[0]
        if least:
            getattr(ax, f"set_{side}scale")("log")
        else:  # straight up to where the values that are not zero begin
            least = 10.0 ** np.round(
                np.log10(points[max(np.searchsorted(below, 0.9 * below[0] + 0.1 * below[-1]), 1)])
            )
            getattr(ax, f"set_{side}scale")("symlog", linthresh=least, linscale=0.5)
        decades = np.log10(points[-1] / least)
        powers = 10.0 ** np.arange(np.floor(np.log10(least)), np.log10(points[-1]), max(decades // 2.5, 1))
        marks = np.outer(powers, [1, 3] if decades < 2.4 else [1]).ravel()
        ticks.set_major_locator(FixedLocator([0] * (not points[0]) + marks[marks >= least].tolist()))
        ticks.set_minor_locator(NullLocator())
    else:
        ticks.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=not np.any(points % 1)))
    label_numbers(ticks)
    if axis.kind == "duration":
        label_side(getattr(ax, f"set_{side}label"), "days")


MOST_NAMED = 14  # levels along one side of a panel

Evaluate = Callable[[Sequence[Axis]], np.ndarray]  # gives an axis for each, and a last one for the outputs


def trim_side(ax: Axes, side: str, axis: Axis, shares: np.ndarray) -> str:
    """Leave out an end whose few rows would take a fifth of the side. Return a note of how far it goes."""
    points, ticks = places_of(axis), getattr(ax, f"{side}axis")
    below, shown = np.cumsum(shares[: len(points)]), ticks.get_transform().transform(points)
    low, high = shown[np.searchsorted(below, np.array([RARE, 1 - RARE]) * below[-1])]
    cut = np.array([low - shown[0], shown[-1] - high]) > 0.25 * (high - low)
    if not cut.any() or high == low or axis.kind != "number":
        return ""
    margin = 0.02 * (high - low)
    ends = np.where(cut, [low - 2 * margin, high + 2 * margin], [shown[0] - margin, shown[-1] + margin])
    getattr(ax, f"set_{side}lim")(ticks.get_transform().inverted().transform(ends))
    return "a few rows reach " + " and ".join(brief(each, 3) for each in points[[0, -1]][cut])


class Panel(ABC):
    """`effect` is at the entries of `axes`, which hold these `shares` of the weight."""

    horizontal = False  # whether the effect runs along x
    first_colour = 0  # for levels, since outputs may have taken the first few
    limits: np.ndarray | None = None  # of the effect, with a last axis for the lower and the upper
    n_rows, are_rows = 0, False  # of the training data, and whether the shares count those alone

    def __init__(self, axes: Sequence[Axis], shares: np.ndarray, evaluate: Evaluate) -> None:
        self.axes, self.shares, self.evaluate, self.effect = axes, shares, evaluate, evaluate(axes)

    def extent(self) -> Extent | None:
        """None for a panel that has a scale of its own."""
        return self._with_limits(extent_of(self.effect, self.shares))

    def _with_limits(self, extent: Extent | None) -> Extent | None:
        """The limits of the rarest rows may run off the scale."""
        if extent is None or self.limits is None or not (ends := extent_of(self.limits, self.shares, 0.05)):
            return extent
        low, high = ends.common
        return Extent(*((min(each[0], low), max(each[1], high)) for each in extent))

    def size_of(self, share: float) -> str:
        """A share of the weight; or, where it is small, the number of rows."""
        if share >= 0.0095:
            return f"{share:.0%}"
        return f"n={share * self.n_rows:,.0f}" if self.are_rows else f"{100 * share:.1g}%"

    def groups(self, side: int) -> list[tuple[str, list[int]]]:
        """The levels of one axis, with those that have the same effects joined under one name."""
        axis, effect = self.axes[side], np.moveaxis(self.effect, side, 0)
        names, ordered = level_names(axis), axis.ordered
        shares = np.moveaxis(self.shares, side, 0).reshape(len(names), -1).sum(axis=1)
        if len(names) <= (MOST_NAMED if ordered and len(self.axes) == 1 else 2):
            return [(canvas.short(name, 20), [level]) for level, name in enumerate(names)]
        groups = sorted(equal_levels(effect.reshape(len(names), -1), neighbours=ordered))
        if not ordered:
            groups = [sorted(group, key=lambda level: -shares[level]) for group in groups]
        return [(_joined([names[level] for level in group], ordered), group) for group in groups]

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


def _joined(names: list[str], ordered: bool) -> str:
    if len(names) == 1:
        return canvas.short(names[0], 20)
    if ordered:
        return f"{canvas.short(names[0], 10)} \N{EN DASH} {canvas.short(names[-1], 10)}"
    count = max(int((np.cumsum([len(name) + 2 for name in names]) <= 20).sum()), 1)
    return canvas.short(", ".join(names[:count]), 18) + f" +{len(names) - count:,}" * (count < len(names))


BACKING = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85, "pad": 0.5}  # of text over a bar or line


class BarPanel(Panel):
    """Levels with one effect share a bar. They are sorted by it, unless they have an order of their own."""

    horizontal = True

    def _draw(self, ax: Axes, scale: EffectScale) -> None:
        rows, others = self._rows()
        (low, high), count = scale.limits, self.effect.shape[1]
        effect, places = self.effect[[levels[0] for _, levels in rows]], np.arange(len(rows))
        step, drawn, thickness = -(-len(rows) // MOST_NAMED), places != others, 0.68 / count
        for k in range(count):
            shifted, colour = places + (k - (count - 1) / 2) * thickness, canvas.colour(k)
            ax.barh(shifted[drawn], effect[drawn, k], thickness, color=colour)
            if others is not None:
                rest = self.effect[rows[others][1], k]
                ax.barh(shifted[others], np.ptp(rest), thickness, rest.min(), color=colour, alpha=0.3)
        ends = np.c_[effect[:, 0], effect[:, 0]]
        if self.limits is not None:
            limits = np.array([np.average(self.limits[own], 0, self.shares[own] + 1e-300) for _, own in rows])
            ax.hlines(places[drawn], *limits[drawn].T, color="0.15", linewidth=1)
            ends = np.where(np.isnan(limits), ends, limits)
        small: dict[str, Any] = {"textcoords": "offset points", "va": "center", "fontsize": "x-small"}
        for place, (_, levels) in enumerate(rows if step == 1 else ()):
            share, value = self.shares[levels].sum(), effect[place, 0]
            text = self.size_of(share)
            ax.annotate(
                text,
                (1, place),
                (0, 0),
                ("axes fraction", "data"),
                ha="right",
                color="0.5",
                bbox=BACKING,
                **small,
            )
            if count == 1 and drawn[place]:  # across zero from its bar, if there is room
                left = -low > 0.2 * (high - low) and (value > 0 or high < 0.2 * (high - low))
                start = max(min(ends[place, 0], 0), low) if left else min(max(ends[place, 1], 0), high)
                inside = start < low + 0.16 * (high - low) if left else start > high - 0.16 * (high - low)
                side: dict[str, Any] = (
                    {"xytext": (-3, 0), "ha": "right"} if left != inside else {"xytext": (3, 0)}
                )
                ax.annotate(scale.spelt(value), (start, place), color="0.25", bbox=BACKING, **side, **small)
        canvas.name_rows(ax, [name for name, _ in rows], step)
        ax.set_xlim(low, high + 0.12 * (high - low))
        scale.label(ax.xaxis)
        ax.axvline(0, color="0.45", linewidth=0.7)
        ax.grid(axis="x", color="0.93", linewidth=0.6)
        ax.tick_params(axis="y", labelsize="small" if len(rows) <= 10 else "x-small")

    def _rows(self) -> tuple[list[tuple[str, list[int]]], int | None]:
        """Each bar's name and levels; and the place of the one for all between the extremes, if any."""
        rows = self.groups(0)
        if self.axes[0].ordered:
            return rows, None
        rows.sort(key=lambda row: -self.effect[row[1][0], 0])
        if len(rows) <= MOST_NAMED:
            return rows, None
        ends = (MOST_NAMED - 1) // 2
        between = [level for _, levels in rows[ends:-ends] for level in levels]
        return [*rows[:ends], (f"({len(between):,} others)", between), *rows[-ends:]], ends


STRIP = 0.13  # the share of a panel's height that shows the weight
WEIGHT = "0.86"
MISSING_AT = 1.15  # where a missing value's effect is drawn, in widths of the panel: clear of the last tick


class CurvePanel(Panel):
    @cached_property
    def line(self) -> tuple[np.ndarray, np.ndarray]:
        """Many places along the first axis, and the effect at each."""
        fine = replace(self.axes[0], has_missing=False).refined(300)
        return places_of(fine), self.evaluate([fine, *self.axes[1:]])

    def extent(self) -> Extent | None:
        """A rare level's curve, and the effect of a missing value, stay in view."""
        (x, effect), points = self.line, places_of(self.axes[0])
        shares = self.shares[np.searchsorted(edges_of(points)[1:-1], x)]
        shares = shares / np.maximum(shares.sum(axis=0), 1e-300)
        if self.axes[0].has_missing:
            effect, shares = np.r_[effect, self.effect[-1:]], np.r_[shares, 0.1 * (self.shares[-1:] > 0)]
        return self._with_limits(extent_of(effect, shares))

    def _draw(self, ax: Axes, scale: EffectScale) -> None:
        (axis,), (x, effect), points = self.axes, self.line, places_of(self.axes[0])
        for k, own in enumerate(effect.T):
            if axis.levels is None:
                ax.plot(x, own, color=canvas.colour(k), linewidth=2, solid_joinstyle="round")
            if axis.levels is not None or (axis.all_values and len(points) <= 12):
                size = 4.5 if len(points) <= 40 else 2.5
                ax.plot(points, self.effect[: len(points), k], "o", color=canvas.colour(k), ms=size)
        if self.limits is not None:
            ax.fill_between(
                points, *self.limits[: len(points)].T, color=canvas.colour(0), alpha=0.18, linewidth=0
            )
        self._frame(ax, scale, self.shares)
        for k, own in enumerate(self.effect[-1] if axis.has_missing else ()):
            _mark_missing(ax, own, canvas.colour(k))

    def _frame(self, ax: Axes, scale: EffectScale, shares: np.ndarray) -> None:
        """The axes, and a strip along the bottom that shows where the weight is."""
        axis, (low, high) = self.axes[0], scale.limits
        points = places_of(axis)
        scale_side(ax, "x", axis, None if is_straight(points, self.effect[: len(points)]) else shares)
        shown = ax.xaxis.get_transform().transform(points)
        style: dict[str, Any] = {
            "color": WEIGHT,
            "linewidth": 0,
            "transform": ax.get_xaxis_transform(),
            "zorder": 0.6,
        }
        if len(points) > 1 and (axis.all_values or axis.levels is not None):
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
            to_shown, bins = ax.xaxis.get_transform(), np.linspace(shown[0], shown[-1], 31)
            below = np.cumsum([0, *shares[: len(points)]])
            heights = np.diff(np.interp(bins, to_shown.transform(edges_of(points)), below))
            edges = to_shown.inverted().transform(bins)
            ax.fill_between(edges, STRIP * np.r_[heights, 0] / heights.max(), step="post", **style)
        ax.margins(x=0.02)
        if note := trim_side(ax, "x", axis, shares):
            ax.set_xlabel(note, fontsize="x-small", color="0.45", loc="right")
        ax.set_ylim(low - (high - low) * STRIP / (1 - STRIP), high)
        scale.label(ax.yaxis)
        ax.axhline(0, color="0.6", linewidth=0.7, zorder=0.9)
        ax.grid(axis="y", color="0.93", linewidth=0.6)
        ax.spines["left"].set_visible(False)
        ax.tick_params(axis="y", length=0)
        if axis.has_missing:
            ax.annotate(
                "missing",
                (MISSING_AT, 0),
                (0, -7),
                "axes fraction",
                "offset points",
                ha="center",
                va="top",
                fontsize="x-small",
                color="0.25",
            )


class CurvesByLevel(CurvePanel):
    """A curve for each level of the second variable, which is faint where that level has no rows."""

    def _draw(self, ax: Axes, scale: EffectScale) -> None:
        first, (x, effect), edges = self.axes[0], self.line, edges_of(places_of(self.axes[0]))
        lines = []
        for rank, (name, levels) in enumerate(self.groups(1), self.first_colour):
            seen = np.flatnonzero(self.shares[: len(edges) - 1, levels].any(axis=1))
            within = (edges[seen[0]] <= x) & (x <= edges[seen[-1] + 1]) if len(seen) else False
            own, colour = effect[:, levels[0], 0], canvas.colour(rank)
            ax.plot(x, own, color=colour, linewidth=1, alpha=0.3)
            lines += ax.plot(x, np.where(within, own, np.nan), color=colour, linewidth=2, label=name)
            if self.limits is not None:
                points = places_of(first)
                ends = self.limits[: len(points), levels[0]].T
                has_rows = self.shares[: len(points), levels[0]] * self.n_rows > FEW_ROWS / 4
                ax.fill_between(points, ends[0], ends[1], has_rows, color=colour, alpha=0.1, linewidth=0)
            if first.has_missing:
                _mark_missing(ax, self.effect[-1, levels[0], 0], colour)
        self._frame(ax, scale, self.shares.sum(axis=1))
        label_side(ax.set_xlabel, first.variable)
        columns = min(max(28 // (4 + max(len(str(line.get_label())) for line in lines)), 1), len(lines))
        tight = {"handlelength": 1.1, "handletextpad": 0.5, "columnspacing": 1.0, "labelspacing": 0.25}
        title = canvas.short(self.axes[1].variable, 24)
        small = {"fontsize": "x-small", "title_fontsize": "x-small"}
        canvas.legend(ax, lines, ncols=columns, title=title, edgecolor="none", **small, **tight)


def _mark_missing(ax: Axes, effect: float, colour: Any) -> None:
    low, high = ax.get_ylim()
    ax.plot(
        MISSING_AT,
        np.clip(effect, low, high),
        "D",
        color=colour,
        ms=5,
        transform=ax.get_yaxis_transform(),
        clip_on=False,
    )


class HeatMap(Panel):
    """Colour shows the effect, and is paler where there are few rows. A third variable joins the second."""

    def extent(self) -> None:
        return None

    def name_scale(self, ax: Axes, quantity: str) -> None:
        label_side(self.bar.set_label, quantity)

    def _draw(self, ax: Axes, scale: EffectScale) -> None:
        smooth = [
            not is_discrete(axis) and (k == 0 or len(self.axes) == 2) for k, axis in enumerate(self.axes)
        ]
        grid = [
            replace(axis, has_missing=False).refined(120) if own else axis
            for axis, own in zip(self.axes, smooth, strict=True)
        ]
        effect = self.evaluate(grid)[..., 0].reshape(len(grid[0]), -1)
        shares = self.shares[
            tuple(
                slice(len(axis) - (axis.has_missing and own))
                for axis, own in zip(self.axes, smooth, strict=True)
            )
        ]
        shares = shares.reshape(len(shares), -1)
        edges = []
        for k, side in enumerate("xy"):
            if smooth[k]:
                scale_side(ax, side, self.axes[k], shares.sum(axis=1 - k))
                edges.append(edges_of(places_of(grid[k])))
                continue
            groups = self._ordered_groups(k, effect)
            effect = effect.take([levels[0] for _, levels in groups], k)
            shares = np.stack([shares.take(levels, k).sum(axis=k) for _, levels in groups], k)
            ticks = getattr(ax, f"{side}axis")
            canvas.name_ticks(ticks, [name for name, _ in groups], MOST_NAMED if k else 10, 34)
            ticks.set_tick_params(length=0, labelsize="small" if len(groups) <= 8 else "x-small")
            edges.append(np.arange(len(groups) + 1) - 0.5)
        ends = extent_of(self.effect, self.shares)
        limit = 1.05 * float(np.abs(ends.common if ends else 0).max()) or 1.0
        mesh = ax.pcolormesh(*edges, effect.T, cmap="RdBu_r", vmin=-limit, vmax=limit, rasterized=True)
        seen = np.sqrt(np.minimum(shares * self.n_rows / FEW_ROWS, 1))
        for k in np.flatnonzero(smooth).tolist():
            spread = partial(np.interp, places_of(grid[k]), places_of(self.axes[k]))
            seen = np.apply_along_axis(spread, k, seen)
        mask = np.ones((*seen.T.shape, 4))
        mask[..., 3] = 0.92 * (1 - seen.T)
        ax.pcolormesh(*edges, mask, rasterized=True)
        for k in np.flatnonzero(smooth).tolist():
            trim_side(ax, "xy"[k], self.axes[k], shares.sum(axis=1 - k))
        if not any(smooth) and len(effect) <= 4 and effect.shape[1] <= 10:
            for column, row in np.argwhere(shares > 0).tolist():
                ink = (
                    "white" if abs(value := effect[column, row]) * seen[column, row] > 0.6 * limit else "0.25"
                )
                few = shares[column, row] < 0.0095
                text = scale.spelt(value) + f" ({self.size_of(shares[column, row])})" * bool(few)
                ax.text(column, row, text, ha="center", va="center", fontsize="x-small", color=ink)
        if not smooth[1]:
            ax.invert_yaxis()
        ax.spines[:].set_visible(True)
        ax.spines[:].set_color("0.8")
        label_side(ax.set_xlabel, self.axes[0].variable)
        label_side(ax.set_ylabel, ", ".join(axis.variable for axis in self.axes[1:]))
        self.bar = ax.figure.colorbar(mesh, cax=ax.inset_axes((1.03, 0, 0.04, 1)))
        self.bar.outline.set_visible(False)
        self.bar.ax.tick_params(labelsize="x-small", length=0, labelcolor="0.25")
        scale.label(self.bar.ax.yaxis)

    def _ordered_groups(self, side: int, effect: np.ndarray) -> list[tuple[str, list[int]]]:
        """The levels along one side. Those with no order of their own follow the leading singular vector."""
        if len(self.axes) > 2:
            crossed = product(*map(level_names, self.axes[1:]))
            return [(", ".join(each), [j]) for j, each in enumerate(crossed)] if side else self.groups(0)
        if self.axes[side].ordered:
            return self.groups(side)
        leading = np.linalg.svd(np.nan_to_num(effect), full_matrices=False)
        scores = (leading.Vh[0] if side else leading.U[:, 0]).round(9)
        return sorted(self.groups(side), key=lambda group: scores[group[1][0]])
