"""A column of periods or dates: the order of its values, and the spacing between them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg.messages import listing, shown
from penreg.tables import times
from penreg.tables.columns import Column, Level, read_column

UNITS = ("number", "level", "month", "day", "microsecond")
EVERY_DAY = "1111111"
_SLACK_DAYS = 3  # by which a weekend and a holiday can move the first or last working day of a month
_SLACK_SHARE = 0.15  # of a period: months as fractions of a year are often rounded to two decimals


def period_order(name: str, column: Column) -> np.ndarray:
    """Number the distinct times of complete rows from 0, from the earliest."""
    return pd.factorize(_as_times(name, column), sort=True)[0]


class Spacing(NamedTuple):
    """One period of a `column` is `step` of some `unit`.

    A "number" is counted in multiples of `size`, a "day" only on the `weekdays` marked from Monday on, and a
    "level" by its place among the `levels`.
    """

    column: str
    unit: str
    step: int = 1
    size: float = 1.0
    weekdays: str = EVERY_DAY
    levels: tuple[Level, ...] = ()

    @classmethod
    def learn(cls, name: str, column: Column, groups: np.ndarray) -> Spacing:
        """Find the longest period that divides every interval between the rows of a group."""
        known = np.flatnonzero((groups >= 0) & (True if column.missing is None else ~column.missing))
        if not len(known):
            raise ValueError(
                f"No row has both a value of {name!r}, the time column, and a group for its lags."
            )
        values = _as_times(name, column := column.take(known))
        if values.dtype == "category":
            return cls(name, "level", levels=tuple(column.levels()))
        order = np.lexsort([pd.factorize(values, sort=True)[0], groups[known]])
        before, after = (values.iloc[each].reset_index(drop=True) for each in (order[:-1], order[1:]))
        follows = (np.diff(groups[known][order]) == 0) & (before != after).to_numpy()
        before, after = before[follows], after[follows]
        if values.dtype.kind in "mM":
            spacing = cls(name, "microsecond") if values.dtype.kind == "m" else _of_dates(name, before, after)
        else:
            spacing = cls(name, "number", size=_size_of_numbers(name, values))
        intervals = np.diff(spacing.ticks(column)[order])[follows]
        return spacing._replace(step=int(np.gcd.reduce(intervals)) or 1)

    def ticks(self, column: Column) -> np.ndarray:
        """Return the times of complete rows as whole numbers of the unit. Only their differences count."""
        if self.unit == "level":
            column = column.as_category()
            places = pd.Index(self.levels).get_indexer(column.levels())[column.values]
            if places.min() < 0:
                raise self._misfit(
                    column.levels()[column.values[places.argmin()]], f"one of {listing(self.levels)}"
                )
            return places
        values = _as_times(self.column, column)
        if values.dtype.kind not in {"number": "fiu", "microsecond": "mM"}.get(self.unit, "M"):
            raise self._misfit(values.iloc[0], "a number" if self.unit == "number" else "a date or time")
        if self.unit == "microsecond":
            return ((values - values.min()) // pd.Timedelta(1, "us")).to_numpy()
        if self.unit == "month":
            return (12 * values.dt.year + values.dt.month).to_numpy(dtype=np.int64)
        if self.unit == "day":
            days = _calendar_days(values)
            if not (counted := np.is_busday(days, self.weekdays)).all():
                raise self._misfit(values.iloc[counted.argmin()], "on a day of the week that has rows")
            return np.busday_count(days.min(), days, self.weekdays)
        if values.dtype.kind != "f" and self.size == 1:
            return values.to_numpy(dtype=np.int64)
        exact = ((values - values.min()) / self.size).to_numpy()
        if not (fits := np.abs(exact - exact.round()) <= _SLACK_SHARE).all():
            raise self._misfit(values.iloc[fits.argmin()], f"a multiple of {self.size:g} from the others")
        return exact.round().astype(np.int64)

    def _misfit(self, value: Any, expected: str) -> ValueError:
        return ValueError(
            f"The time column {self.column!r} holds {shown(value)}, which is not one of the fit's periods: "
            f"it should be {expected}. A lag needs regular periods. Correct the value, or number the periods "
            "1, 2, 3 and so on, and fit with that column as time=."
        )


def _as_times(name: str, column: Column) -> pd.Series:
    """Return complete rows as numbers, dates, durations or an ordered Categorical."""
    if column.kind == "number":
        if not np.isfinite(column.values).all():
            raise ValueError(f"The time column {name!r} holds an infinity. Correct it, or drop the row.")
        return column.series()
    used, codes = np.unique(column.values, return_inverse=True)
    labels = column.labels.take(used)
    if times.is_time(labels) or all(map(times.is_iso_text, labels)):
        return times.as_pandas(labels).iloc[codes].reset_index(drop=True)
    if column.kind == "category" and labels.dtype.kind in "fiu":
        return read_column(np.asarray(labels), name).series().iloc[codes].reset_index(drop=True)
    if column.ordered:
        return column.series()
    raise ValueError(
        f"The time column {name!r} holds {shown(labels[0])}, whose order in time is unknown. Convert it with "
        "pd.to_datetime, or to numbers, or to a Categorical with ordered=True."
    )


def _calendar_days(dates: pd.Series) -> np.ndarray:
    """By the local clock, so that a change to summer time moves no date."""
    return dates.dt.tz_localize(None).to_numpy().astype("datetime64[D]")


def _of_dates(name: str, before: pd.Series, after: pd.Series) -> Spacing:
    """Choose the unit from pairs of consecutive dates."""
    first, second = _calendar_days(before), _calendar_days(after)
    days = (second - first).astype(np.int64)
    if len(days) and days.min() == 0:
        return Spacing(name, "microsecond")
    drift = after.dt.day - before.dt.day
    drift = np.minimum(drift.abs(), (drift - after.dt.days_in_month + before.dt.days_in_month).abs())
    four_weekly = len(days) > 2 and np.gcd.reduce(days) == 28
    if len(days) and days.min() >= 28 - _SLACK_DAYS and drift.max() <= _SLACK_DAYS and not four_weekly:
        return Spacing(name, "month")
    if np.gcd.reduce(days) != 1 or days.max() == 1:
        return Spacing(name, "day")
    # Days of the week that never have a row are not periods. A short series can show that only of weekends.
    seen = np.isin(np.arange(7), np.r_[before.dt.day_of_week, after.dt.day_of_week])
    seen[:5] |= second.max() - first.min() < np.timedelta64(21, "D")
    return Spacing(name, "day", weekdays="".join(map(str, seen.astype(int))))


def _size_of_numbers(name: str, values: pd.Series) -> float:
    distinct = np.unique(values)
    for scale in (1, 10, 100, 10_000):  # as in 2024.3, 20243, 202403 and 20240331
        years, within = np.divmod(distinct / scale, 1)
        in_first_half = ((within > 0) & (within < 0.45)).all() and len(np.unique(within.round(6))) > 1
        if 1800 <= years[0] < years[-1] <= 2200 and in_first_half:
            raise ValueError(
                f"The time column {name!r} seems to spell dates in digits, such as {shown(distinct[0])}, so "
                "a new year would look like absent periods. Convert it with pd.to_datetime, or number the "
                "periods 1, 2, 3 and so on."
            )
    if len(distinct) < 2 or not (distinct % 1).any():
        return 1.0
    gaps = np.diff(distinct)
    single = gaps[gaps < 1.5 * gaps.min()].mean()
    return float((distinct[-1] - distinct[0]) / np.round(gaps / single).sum())
