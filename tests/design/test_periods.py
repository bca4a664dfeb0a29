"""Lags that count the periods of a time column, and lags that would cross units."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from penreg.design import period_order
from penreg.tables.columns import read_column
from tests.design.checks import built, reloaded

N = 40
TIME = {"time": "t"}
FREQUENCIES = ["D", "2D", "W", "28D", "MS", "ME", "BME", "BMS", "QS", "QE", "YS", "5YE", "B", "h", "15min"]
CALENDARS = {
    **{each: pd.date_range("2020-01-06", periods=N, freq=each) for each in FREQUENCIES},
    "days over summer time": pd.date_range("2021-03-10", periods=N, tz="Europe/Paris"),
    "hours over summer time": pd.date_range("2021-10-30 12:00", periods=N, freq="h", tz="Europe/Paris"),
    "closed on Sundays": pd.bdate_range("2020-01-06", periods=N, freq="C", weekmask="1111110"),
    "periods": pd.period_range("2020Q1", periods=N, freq="Q"),
    "date objects": pd.date_range("2020-01-15", periods=N, freq=pd.DateOffset(months=1)).date,
    "text": pd.date_range("2020-01-06", periods=N, freq="W").strftime("%Y-%m-%d"),
    "durations": pd.to_timedelta(np.arange(N) * 12, "h"),
    "years": 1900 + np.arange(N),
    "every fifth year": 1800.0 + 5 * np.arange(N),
    "rounded fractions of a year": (1990 + np.arange(N) / 12).round(2),
    "labels": pd.Categorical.from_codes(np.arange(N), [f"wave {j}" for j in range(N)], ordered=True),
}


@pytest.mark.parametrize("calendar", CALENDARS)
def test_a_lag_counts_periods_in_any_order_of_rows(calendar):
    """x is the period's number. Periods 7, 20 and 21 are absent."""
    whole = pd.DataFrame({"t": CALENDARS[calendar], "x": np.arange(N), "y": np.arange(N) % 3})
    data = whole.drop([7, 20, 21]).sample(frac=1, random_state=0)
    seen = built("y ~ . + lag(x, 2)", data, TIME)
    assert seen.design.names == ["x", "lag(x, 2)"]
    assert sorted(set(data.index) - set(seen.index)) == [0, 1, 9, 22, 23]
    assert_allclose(seen.exog[:, 1], seen.index - 2)
    assert (period_order("t", read_column(data.t, "t")) == data.x.rank() - 1).all()
    new = reloaded(seen.design).transform(whole.loc[[32, 34, 30, 33]])
    assert new.exog.tolist() == [[32, 30], [34, 32]]


@settings(derandomize=True, deadline=None, database=None, max_examples=25)
@given(st.integers(0, 2**32 - 1), st.integers(1, 3))
def test_lags_of_an_unbalanced_panel_are_those_of_a_merge(seed, k):
    """Each unit's weeks start on a day of its own."""
    data = pd.DataFrame({"g": np.repeat(list("abcd"), 15), "week": np.tile(np.arange(15), 4)})
    data = data.assign(x=np.arange(60.0), y=1.0).sample(frac=0.8, random_state=seed).reset_index(drop=True)
    data["t"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * data.week + data.x // 15, "D")
    earlier = data[["g", "week"]].merge(data.assign(week=data.week + k), how="left").x.dropna()
    seen = built(f"y ~ lag(x, {k}, by=g)", pl.from_pandas(data), TIME)
    assert (seen.index.tolist(), seen.exog[:, 0].tolist()) == (earlier.index.tolist(), earlier.tolist())


def test_an_absent_period_is_a_missing_value():
    data = pd.DataFrame({"t": [1, 2, 3, 5, 6], "x": [1.0, 2, 3, 5, 6], "y": [1, 0, 1, 0, 1]})
    with pytest.raises(ValueError, match=r"'lag\(x, 1\)' is missing \(NaN\) in row 3"):
        built("y ~ lag(x)", data, TIME | {"missing": "raise"})
    imputed = built("y ~ lag(x)", data, TIME | {"missing": "impute"})
    assert imputed.exog.tolist() == [[1, 0], [2, 0], [2, 1], [5, 0]]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([1, 2, 2, 3, 4], r"Rows 1 and 2 are in the same period: 't' is 2.*by="),
        ([1, 2, None, 4, 5], "'t' is missing in row 2"),
        ([202311, 202312, 202401, 202402, 202403], "dates in digits"),
        ([2023.3, 2023.4, 2024.1, 2024.2, 2024.3], "dates in digits"),
        (["Jan", "Feb", "Mar", "Apr", "May"], "order in time is unknown"),
        ([0.0, 1.0, 2.6, 3.6, 6.1], "needs regular periods"),
        ([0, 2, 5, 9, 14], "If the times are irregular"),
    ],
)
def test_a_time_column_that_is_unclear_is_refused(times, message):
    with pytest.raises(ValueError, match=message):
        built("y ~ lag(x)", pd.DataFrame({"t": times, "x": range(5), "y": [1, 0, 1, 0, 1]}), TIME)


def test_a_weekend_is_refused_by_a_fit_of_business_days():
    data = pd.DataFrame({"t": CALENDARS["B"], "x": np.arange(N), "y": np.arange(N) % 3})
    with pytest.raises(ValueError, match="not one of the fit's periods"):
        built("y ~ lag(x)", data, TIME).design.transform(data.assign(t=CALENDARS["D"]))


def test_a_lag_never_crosses_absorbed_units():
    data = pd.DataFrame({"firm": np.arange(40) // 5, "t": np.arange(40) % 5, "x": np.arange(40.0), "y": 1})
    data["region"] = data.firm // 2
    for lag in "lag(x)", "lag(x, by=region)":
        with pytest.raises(ValueError, match=r"one level of 'firm' into the next.*by=firm"):
            built(f"y ~ {lag} + absorb(t, firm)", data)
        with pytest.raises(ValueError, match="same period"):
            built(f"y ~ {lag} + absorb(t, firm)", data, TIME)
    assert len(built("y ~ lag(x, by=firm) + absorb(t, firm, region:t)", data).index) == 32
    assert len(built("y ~ lag(x, by=NULL) + absorb(t)", data).index) == 39
    assert len(built("y ~ lag(x) + absorb(t)", data, {"time": "x"}).index) == 39


def test_a_term_that_spans_rows_is_not_blamed_on_the_data(df):
    with pytest.raises(ValueError, match="depends on other rows, and has no value in the first 6 rows"):
        built("y ~ lag(y.rolling(7).mean())", df)
    with pytest.raises(ValueError, match="across any groups"):
        built("y ~ lag(x.cumsum(), by=g)", df)
