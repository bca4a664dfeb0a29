"""Dates and durations of any library and unit, as pandas' own types or as days."""

from __future__ import annotations

import datetime
import re
from typing import Any

import numpy as np
import pandas as pd

DURATIONS = (datetime.timedelta, np.timedelta64, datetime.time)
TIMES = (datetime.date, np.datetime64, pd.Period, *DURATIONS)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ].*)?")


def is_time(value: Any) -> bool:
    """Tell whether a value, or an array of them, is a date or a duration."""
    if type(value) in (int, float):
        return False
    dtype = getattr(value, "dtype", None)
    if dtype is None:
        return isinstance(_first(value), TIMES)
    if dtype.kind != "O" or isinstance(dtype, pd.CategoricalDtype):
        return dtype.kind in "mM"
    return isinstance(_first(value), TIMES)


def is_duration(value: Any) -> bool:
    return isinstance(_first(value), DURATIONS)


def is_iso_text(value: Any) -> bool:
    """Tell whether text starts with a date such as 2024-01-31, the one spelling that is unambiguous."""
    first = _first(value)
    return isinstance(first, str) and bool(_ISO_DATE.fullmatch(first))


def as_pandas(value: Any) -> Any:
    """Return a Series of datetime64 or timedelta64, or one such value. A time of day is a duration."""
    if not pd.api.types.is_list_like(value):
        return as_pandas([value]).iloc[0]
    series = pd.Series(value)
    if isinstance(series.dtype, pd.ArrowDtype):
        series = series.array.__arrow_array__().to_pandas(date_as_object=False).set_axis(series.index)
    if series.dtype.kind not in "mM":
        series = _from_objects(series)
    # A duration in whole seconds would be rounded when it is divided.
    return series if series.dt.unit == "ns" else series.dt.as_unit("us")


def days(value: Any) -> Any:
    """Return a duration in days, or a date in days since 1970. A time zone's dates count from 1970 in UTC."""
    if not pd.api.types.is_list_like(value):
        return float(days([value])[0])
    series = as_pandas(value)
    if isinstance(series.dtype, pd.DatetimeTZDtype):
        series = series.dt.tz_convert(None)
    ticks = series.to_numpy()
    per_day = np.timedelta64(1, "D") // np.timedelta64(1, series.dt.unit)
    whole, rest = np.divmod(ticks.view(np.int64), per_day)  # so that every unit rounds to the same float
    return np.where(np.isnat(ticks), np.nan, whole + rest / per_day)


def _from_objects(series: pd.Series) -> pd.Series:
    first = _first(series)
    if isinstance(first, pd.Period):
        return pd.Series(pd.PeriodIndex(series).to_timestamp(), series.index)
    if isinstance(first, datetime.time):
        return pd.to_timedelta(series.map(datetime.time.isoformat))
    if isinstance(first, DURATIONS):
        return pd.to_timedelta(series)
    if isinstance(first, str):
        zoned = pd.Timestamp(first).tzinfo is not None
        return pd.to_datetime(series.astype(object), format="ISO8601", utc=zoned)
    zone = getattr(first, "tzinfo", None)
    return pd.to_datetime(series) if zone is None else pd.to_datetime(series, utc=True).dt.tz_convert(zone)


def _first(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.flat[0] if value.size else None
    if isinstance(value, pd.Series):
        value = value.array
    if isinstance(value, list | tuple | pd.Index | pd.api.extensions.ExtensionArray):
        return value[0] if len(value) else None
    return value
