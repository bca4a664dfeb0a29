"""The functions that make a factor."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from penreg.formula.limits import MAX_SEQUENCE, whole_number
from penreg.formula.transforms import Arguments, ColumnSummary, Settings, Summarize, Transform
from penreg.tables import times
from penreg.tables.columns import Column, Level, read_column


@dataclass(frozen=True)
class Relevel:
    """The level that ``relevel`` moves to the front."""

    level: Level


def factor(x: Any, levels: Sequence[Any] | None = None, labels: Any = None, ordered: bool = False) -> Column:
    """R's ``factor``. A value that is not among `levels` is left missing, with the reason."""
    column = _as_category(x)
    if levels is not None:
        wanted, found = pd.Index(list(levels)), column.labels.tolist()
        narrow = wanted.dtype.kind == "f" and column.labels.dtype == np.float32
        listed = (wanted.astype(np.float32) if narrow else wanted).tolist()
        positions = {level: position for position, level in enumerate(listed)}
        if len(positions) < len(wanted):
            raise ValueError("its levels must all differ")
        codes = np.array([*(positions.get(label, -1) for label in found), -1], dtype=np.intp)[column.values]
        reason = column.reason
        if column.missing is None and (codes < 0).any():
            reason = f"the value {found[column.values[np.argmin(codes)]]!r} is not among its levels"
        column = Column("category", codes, codes < 0 if (codes < 0).any() else None, wanted, reason=reason)
    if labels is not None:
        column = _labelled(column, labels)
    return replace(column, ordered=True) if ordered else column


class FactorFunction(Transform):
    """``factor`` with `labels` must give them to the levels of the training rows, whichever rows it gets."""

    def __call__(self, x: Any, *others: Any, **settings: Any) -> Any:
        return factor(x, *others, **settings)

    def learn(self, summarize: Summarize, arguments: list[Any], keywords: Settings) -> Arguments:
        given = inspect.signature(factor).bind(*arguments, **keywords).arguments
        if given.get("labels") is None or given.get("levels") is not None:
            return arguments, keywords
        column = _as_category(given.pop("x"))
        levels = column.levels()
        seen = np.unique(summarize(column.values).values("levels=c(...) beside labels="))
        return arguments[:1], given | {"levels": [levels[code] for code in seen]}


def _labelled(column: Column, labels: Any) -> Column:
    labels = np.atleast_1d(labels).tolist()
    if len(labels) != len(column.labels):
        raise ValueError(f"it has {len(column.labels)} levels, but {len(labels)} labels were given")
    merged, distinct = _distinct(*labels)
    return replace(column, kind="category", values=merged[column.values], labels=distinct)


@lru_cache(maxsize=128, typed=True)
def _distinct(*labels: Level) -> tuple[np.ndarray, pd.Index]:
    """Return each label's code, then -1 for missing values, and the labels. As in R, equal ones merge."""
    codes, distinct = pd.factorize(pd.Index(labels))
    return np.append(codes, -1), distinct


def ordered(x: Any, levels: Sequence[Any] | None = None, labels: Any = None) -> Column:
    if levels is None:
        raise ValueError("give the levels in their order, as in ordered(g, c('low', 'high'))")
    column = _as_category(x)
    return factor(replace(column, labels=pd.Index(column.levels(), dtype=object)), levels, labels, True)


def marked_as_factor(x: Any, contrast: Any = None, levels: Sequence[Any] | None = None) -> Column:
    if contrast is not None:
        raise ValueError("a contrast belongs in the outermost call, as in C(x, Sum)")
    return factor(x, levels)


def relevel(*arguments: Any, **keywords: Any) -> Column:
    raise ValueError('relevel must be the outermost call, as in relevel(x, ref="b")')


def interaction(*parts: Any, drop: bool = True, sep: str = ", ") -> Column:
    """R's `drop` and `sep` change nothing: only the combinations seen are levels, and labels never clash."""
    first, *others = map(_as_category, parts)
    if not others:
        return first
    columns = [first, *others]
    if any(column.missing is not None for column in columns):
        raise ValueError("some of its values are missing")
    combinations, codes = np.unique(
        np.column_stack([each.values for each in columns]), axis=0, return_inverse=True
    )
    levels = [column.levels() for column in columns]
    labels = [", ".join(_spelled(levels[j][code]) for j, code in enumerate(row)) for row in combinations]
    return Column("text", codes.ravel(), None, pd.Index(labels))


def _spelled(level: Level) -> str:
    """Spell a level so that 2 and 2.0 agree, and so that different combinations never do."""
    if isinstance(level, str):
        return repr(level) if "," in level else level
    return str(int(level) if isinstance(level, float) and level.is_integer() else level)


def _as_category(x: Any) -> Column:
    if not isinstance(x, Column):
        x = read_column(x if hasattr(x, "dtype") else np.asarray(x), "the factor")
        x.whole = True  # arithmetic is done in floats, and C(k + 1) should still have the level 2
    return x.as_category()


class Cut(Transform):
    """R's ``cut``. It learns from the rows only if it is given a number of intervals."""

    def __call__(self, x: Any, **settings: Any) -> Any:
        return self.apply(_cut_values(x), **settings)

    def summary(self, summarize: Summarize, x: Any) -> Callable[[], ColumnSummary]:
        return lambda: summarize(_cut_values(x).astype(float))

    def settings(
        self,
        x: Callable[[], ColumnSummary],
        /,
        breaks: Any,
        labels: Any = None,
        include_lowest: bool = False,
        right: bool = True,
        dig_lab: int = 3,
        ordered_result: bool = False,
    ) -> Settings:
        breaks = np.sort(np.asarray(breaks, dtype=float).ravel())
        if len(breaks) == 1:
            breaks = _even_breaks(whole_number("the number of intervals", breaks[0], 2, MAX_SEQUENCE), x())
        if len(breaks) < 2 or not (breaks[1:] > breaks[:-1]).all():
            raise ValueError("its breaks must be two or more numbers that all differ")
        if labels is None:
            labels = _interval_labels(breaks, whole_number("dig.lab", dig_lab, 1, 17), right, include_lowest)
        return {
            "breaks": breaks.tolist(),
            "labels": labels if labels is False else np.atleast_1d(labels).tolist(),
            "include_lowest": bool(include_lowest),
            "right": bool(right),
            "ordered_result": bool(ordered_result),
        }

    def apply(
        self,
        x: np.ndarray,
        breaks: list[float],
        labels: Any,
        include_lowest: bool,
        right: bool,
        ordered_result: bool,
    ) -> Column:
        ends = np.asarray(breaks, dtype=x.dtype)  # so that a float32 value can equal a break
        count = len(ends) - 1
        codes = np.searchsorted(ends, x, side="left" if right else "right") - 1
        if include_lowest:
            codes[x == ends[0 if right else -1]] = 0 if right else count - 1
        outside = (codes < 0) | (codes >= count)
        missing, reason = None, ""
        if outside.any():
            codes[outside], missing = -1, outside
            reason = (
                f"{x[outside][0]:.10g} is in none of its intervals, which run from {breaks[0]:.10g} to "
                f"{breaks[-1]:.10g}. Widen the breaks (-Inf and Inf are allowed), or pass include.lowest=TRUE"
            )
        if labels is False:
            return Column("number", codes + 1, missing, whole=True, reason=reason)
        if len(labels) != count:
            raise ValueError(f"it has {count} intervals, but {len(labels)} labels were given")
        merged, distinct = _distinct(*labels)
        return Column("category", merged[codes], missing, distinct, ordered=ordered_result, reason=reason)


def _cut_values(x: Any) -> np.ndarray:
    if times.is_time(x):
        raise ValueError("it needs numbers. For days, write cut(as.numeric(x), ...)")
    values = np.asarray(x)
    return values if values.dtype.kind == "f" else values.astype(float)


def _even_breaks(count: int, x: ColumnSummary) -> np.ndarray:
    """The outer ones move out by a thousandth of the range, so that both extremes are inside."""
    margin = (x.high - x.low or abs(x.low) or 1) / 1000
    if x.low == x.high:
        return np.linspace(x.low - margin, x.high + margin, count + 1)
    return np.r_[x.low - margin, np.linspace(x.low, x.high, count + 1)[1:-1], x.high + margin]


def _interval_labels(breaks: np.ndarray, digits: int, right: bool, include_lowest: bool) -> list[str]:
    for precision in range(digits, 18):
        ends = [{np.inf: " Inf", -np.inf: "-Inf"}.get(end, f"{end + 0.0:.{precision}g}") for end in breaks]
        if len(set(ends)) == len(ends):
            break
    labels = [f"({low},{high}]" if right else f"[{low},{high})" for low, high in pairwise(ends)]
    if include_lowest:
        outer = 0 if right else -1
        labels[outer] = f"[{labels[outer][1:-1]}]"
    return labels
