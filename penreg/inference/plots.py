"""Effects as a forest plot, and selection frequencies as bars."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator, PercentFormatter

from penreg import checks
from penreg.results.description import Description
from penreg.results.plots import canvas
from penreg.results.wording import response_name

LARGEST_LOG_RATIO = 14  # beyond a ratio of a million, the coefficients are easier to read


def effects(
    about: Description, table: pd.DataFrame, ax: Axes | None, max_rows: int, standardized: bool
) -> Axes:
    _check_table(table, ["estimate", "lower", "upper", "pvalue"], "effects() or contrast()")
    shown = table.iloc[np.sort(np.argsort(table["pvalue"].to_numpy(), kind="stable")[: _most(ax, max_rows)])]
    limits = shown[["estimate", "lower", "upper"]].to_numpy().T
    if checks.flag("standardized", standardized):
        positions = pd.Index(about.design.names).get_indexer(shown.index)
        if (positions < 0).any():
            raise ValueError("standardized=True needs a table whose rows are the model's columns.")
        limits = limits * about.spreads[positions]
    ratios = None if (np.abs(limits) > LARGEST_LOG_RATIO).any() else about.family.ratio
    (value, lower, upper), neutral = (np.exp(limits), 1.0) if ratios else (limits, 0.0)
    ax = _rows(ax, shown.index)
    rows, clear = np.arange(len(shown)), (lower > neutral) | (upper < neutral)
    ax.axvline(neutral, color=canvas.INK, linewidth=0.8)
    ax.hlines(rows, lower, upper, color=canvas.colour(0))
    ax.scatter(
        value,
        rows,
        28,
        [canvas.colour(0) if each else "white" for each in clear],
        edgecolors=canvas.colour(0),
        zorder=3,
    )
    if ratios:
        _log_axis(ax)
    else:
        ax.locator_params(axis="x", nbins=6)
    texts = [
        "not estimable" if np.isnan(row[0]) else "{} ({} to {})".format(*_figures(row))
        for row in zip(value, lower, upper, strict=True)
    ]
    right = ax.secondary_yaxis("right")
    right.set_yticks(rows, texts, fontsize="small", color=canvas.INK)
    right.tick_params(length=0)
    right.spines["right"].set_visible(False)
    quantity = f"{ratios[0].upper()}{ratios[1:]}" if ratios else f"Effect on {response_name(about)}"
    if not ratios and about.family.link != "identity":
        quantity = f"Effect on the {about.family.link} scale"
    level = f", with {100 * table.attrs['level']:g}% interval" if "level" in table.attrs else ""
    cut = f"\n(the {len(shown):,} least p-values of {len(table):,})" * (len(shown) < len(table))
    ax.set_xlabel(f"{canvas.short(quantity, 50)}{' per SD' * standardized}{level}{cut}", **canvas.LITERAL)
    return ax


def stability(table: pd.DataFrame, ax: Axes | None, max_rows: int) -> Axes:
    _check_table(table, ["frequency", "stable"], "stability()")
    shown = table.nlargest(_most(ax, max_rows), "frequency")
    shown = shown[shown["frequency"] > 0]
    ax = _rows(ax, shown.index)
    colours = [canvas.colour(0) if each else canvas.FAINT for each in shown["stable"]]
    ax.barh(np.arange(len(shown)), shown["frequency"], 0.7, color=colours)
    ax.set_xlim(0, 1)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    text = "Share of the halves that select it" + f" (the top {len(shown):,} of {len(table):,})" * (
        len(shown) < len(table)
    )
    if {"threshold", "bound"} <= table.attrs.keys():
        ax.axvline(table.attrs["threshold"], color=canvas.INK, linewidth=0.8, linestyle="--")
        text += f"\nExpected false selections beyond the line: at most {table.attrs['bound']:.2g}"
    ax.set_xlabel(text)
    return ax


def _check_table(table: Any, columns: list[str], source: str) -> None:
    if not isinstance(table, pd.DataFrame) or not set(columns) <= set(table.columns):
        raise TypeError(f"The table to draw must come from {source}, with the columns {', '.join(columns)}.")


def _most(ax: Axes | None, max_rows: int) -> int:
    return canvas.most_rows(ax, checks.integer("max_rows", max_rows, at_least=1))


def _rows(ax: Axes | None, names: Sequence[Any]) -> Axes:
    """Axes with a named row for each, from the top down."""
    ax = canvas.axes(ax, max(1.2 + 0.26 * len(names), 2.0))
    canvas.name_rows(ax, names)
    return ax


def _log_axis(ax: Axes) -> None:
    ax.set_xscale("log")
    ax.autoscale(axis="x")
    decades = np.ptp(np.log10(ax.get_xlim()))
    ticks = (
        MaxNLocator(5) if decades < 0.8 else LogLocator(subs=(1, 2, 5) if decades < 2.5 else (1,), numticks=7)
    )
    ax.xaxis.set(
        major_locator=ticks, minor_locator=NullLocator(), major_formatter=FuncFormatter(lambda x, _: f"{x:g}")
    )


def _figures(values: Sequence[float]) -> list[str]:
    """In three digits, or as many more as tell them apart."""
    for digits in range(3, 9):
        texts = [f"{x:,.0f}" if 10 ** (digits - 1) <= abs(x) < 1e7 else f"{x:#.{digits}g}" for x in values]
        if len(set(texts)) == len(set(values)):
            break
    return [text.replace("-", "\N{MINUS SIGN}") for text in texts]
