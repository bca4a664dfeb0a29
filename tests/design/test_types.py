"""Dates, narrow floats and odd columns mean the same in every library, and old files keep their meaning."""

import datetime
import json
import operator
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import penreg
from tests.design.checks import assert_same_fit, built, fitted, names, reloaded
from tests.design.timed_table import VARIANTS, timed_table

K = np.array([3, 40, 11, 200, 75, 1, 90, 130])
DAYS = 18262.0 + K  # 2020-01-01 is day 18262
DATES = pd.DataFrame(
    {"y": np.sin(K), "day": pd.to_datetime(DAYS, unit="D"), "end": pd.to_datetime(DAYS + K % 7, unit="D")}
).assign(span=lambda d: d.end - d.day)


def changed(change, names=("day", "end")):
    return lambda d: d.assign(**{name: change(d[name]) for name in names})


FORMS = {
    **{
        unit: changed(lambda s, unit=unit: s.dt.as_unit(unit), ("day", "span"))
        for unit in ("s", "ms", "us", "ns")
    },
    "zoned": changed(lambda s: s.dt.tz_localize("UTC").dt.tz_convert("America/New_York")),
    "date objects": changed(lambda s: s.dt.date),
    "datetime objects": changed(lambda s: s.astype(object), ("day", "end", "span")),
    "one of each": changed(lambda s: s.dt.date, ("day",)),
    "arrow dtypes": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "arrow dates": changed(lambda s: s.astype(pd.ArrowDtype(pa.date32()))),
    "arrow table": pa.Table.from_pandas,
    "polars": pl.from_pandas,
    "polars dates": lambda d: pl.from_pandas(d).cast({"day": pl.Date, "span": pl.Duration("ms")}),
    "polars zoned": lambda d: pl.from_pandas(FORMS["zoned"](d)),
    "numpy days": lambda d: {
        **d,
        "day": d.day.to_numpy().astype("M8[D]"),
        "span": d.span.to_numpy().astype("m8[h]"),
    },
    "lists": lambda d: {name: d[name].tolist() for name in d},
}
TIMED = (
    "y ~ as.numeric(day) + as.numeric(span) + as.numeric((end - day) / 7) + center(day) + I(day - min(day))"
    " + as.numeric(span, units='hours') + difftime(end, day, units='weeks') + as.numeric(span > 2)"
    " + as.numeric(pmax(day, end))"
)
IN_DAYS = np.c_[DAYS, K % 7, K % 7 / 7, K - K.mean(), K - 1, K % 7 * 24, K % 7 / 7, K % 7 > 2, DAYS + K % 7]


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_times_count_days_in_fitting_and_predicting(form):
    np.testing.assert_allclose(built(TIMED, form(DATES)).exog, IN_DAYS, rtol=1e-9)
    design = reloaded(built(TIMED, DATES).design)
    for rows in slice(2, 6), slice(3, 4):
        np.testing.assert_allclose(design.transform(form(DATES[rows])).exog, IN_DAYS[rows], rtol=1e-9)


@pytest.mark.parametrize("form", ["s", "ns", "zoned", "date objects"])
def test_times_count_days_on_dask(form):
    data, formula = FORMS[form](DATES), "y ~ as.numeric(span) + center(day)"
    result, expected = fitted(formula, dd.from_pandas(data, npartitions=2)), fitted(formula, DATES)
    np.testing.assert_allclose(result.params, expected.params, rtol=1e-7)
    np.testing.assert_allclose(
        expected.predict(dd.from_pandas(data, npartitions=2)).compute(), expected.fittedvalues
    )


@pytest.mark.parametrize("form", ["s", "date objects", "arrow dates", "polars dates"])
def test_dates_compare_with_dates_written_as_text(form):
    formula = "y ~ I(day > '2020-02-10') + I(day %in% c('2020-01-04', '2020-02-10'))"
    formula += " + as.numeric(day - as.Date('2020-01-01'))"
    np.testing.assert_array_equal(
        built(formula, FORMS[form](DATES)).exog, np.c_[K > 40, np.isin(K, [3, 40]), K]
    )


def test_other_kinds_of_time():
    data = {
        "y": [1, 2],
        "at": [datetime.time(6), datetime.time(18)],
        "month": pd.period_range("1970-01", periods=2, freq="M"),
    }
    np.testing.assert_allclose(
        built("y ~ as.numeric(at) + as.numeric(month)", data).exog, [[0.25, 0], [0.75, 31]]
    )
    design = built("y ~ as.numeric(day)", DATES).design
    for day in "2020-01-02", datetime.date(2020, 1, 2), np.datetime64("2020-01-02"):
        assert design.transform({"day": day}).exog.item() == 18263
    with pytest.raises(ValueError, match="01/02/2020"):
        design.transform({"day": "01/02/2020"})


def test_a_foreign_table_keeps_its_time_zone():
    data = FORMS["zoned"](DATES)
    for convert in pl.from_pandas, pa.Table.from_pandas:
        np.testing.assert_array_equal(built("y ~ I(day.dt.hour)", convert(data)).exog[:, 0], data.day.dt.hour)


@pytest.mark.parametrize(
    ("term", "cure"),
    [("I(day > 2020)", "as '2024-01-31'"), ("cut(day, 3)", "as.numeric"), ("span", "as.numeric")],
)
def test_ambiguous_use_of_a_time_is_refused(term, cure):
    with pytest.raises(ValueError, match=cure):
        built(f"y ~ {term}", DATES)


DOSES = pd.DataFrame({"y": np.sin(K), "dose": np.float32([0, 0.1, 0.2, 0.3, 0.7, 0.1, 0.3, 0.6])})
SIGNS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@pytest.mark.parametrize("sign", SIGNS)
@pytest.mark.parametrize("form", [lambda d: d, lambda d: d.astype({"dose": "Float32"}), pl.from_pandas])
def test_float32_compares_as_in_pandas(sign, form):
    dose, holds = DOSES.dose, SIGNS[sign]
    terms = {
        f"dose {sign} 0.1": holds(dose, 0.1),
        f"0.7 {sign} dose": holds(0.7, dose),
        f"-dose {sign} -0.3": holds(-dose, -0.3),
        f"dose * 10 {sign} 3": holds(dose * 10, 3),
        f"abs(dose) {sign} 1 / 10": holds(dose.abs(), 1 / 10),
        f"pmin(dose, 1) {sign} 0.3": holds(dose, 0.3),
    }
    seen = built("y ~ " + " + ".join(f"as.numeric({term})" for term in terms), form(DOSES))
    np.testing.assert_array_equal(seen.exog, np.column_stack(list(terms.values())))
    for new in DOSES, DOSES.astype(float), DOSES.astype(float).round(3), DOSES[:2], DOSES[1:2]:
        np.testing.assert_array_equal(reloaded(seen.design).transform(new).exog, seen.exog[new.index])


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(dose %in% c(0.1, 0.7))", [1, 4, 5]),
        ("I(dose not in [0, 0.1, 0.2, 0.3])", [4, 7]),
        ("I(dose.between(0.1, 0.3))", [1, 2, 3, 5, 6]),
        ("I(dose == c(0.1))", [1, 5]),
        ("I(dose == np.float64(0.1))", [1, 5]),
        ("np.equal(dose, 0.3)", [3, 6]),
        ("ifelse(dose == 0.1, 1, 0)", [1, 5]),
        ("cut(dose, c(-1, 0.3, 1))", [4, 7]),
    ],
)
def test_float32_in_other_comparisons(term, expected):
    assert np.flatnonzero(built(f"y ~ {term}", DOSES).exog[:, 0]).tolist() == expected
    design = built(f"y ~ {term}", DOSES.astype(float).round(3)).design
    assert np.flatnonzero(design.transform(DOSES).exog[:, 0]).tolist() == expected


def test_float32_arithmetic_is_still_done_in_float64():
    np.testing.assert_array_equal(
        built("y ~ I(dose * 1e300)", DOSES).exog[:, 0], DOSES.dose.astype(float) * 1e300
    )


class Unreadable:
    def __len__(self):
        return len(K)

    def __iter__(self):
        raise AssertionError("an unused column was converted")


@pytest.mark.parametrize(
    "table",
    [
        lambda d: pl.from_pandas(d).with_columns(odd=pl.lit(2**100, dtype=pl.Int128), more=pl.struct("y")),
        lambda d: pa.Table.from_pandas(d).append_column(
            "odd", pa.array([(1, 2, 3)] * 8, pa.month_day_nano_interval())
        ),
        lambda d: {**d, "odd": Unreadable(), "more": np.ones((8, 2))},
        lambda d: d.assign(odd=[[1, 2]] * 8, more=1j),
    ],
)
def test_unused_column_is_never_converted(table):
    result = fitted("y ~ dose", table(DOSES))
    assert_same_fit(result, fitted("y ~ dose", DOSES))
    by_array = penreg.Model(DOSES.y, DOSES[["dose"]], penalty=penreg.penalties.Ridge()).fit(lambda_=0)
    for each in result, by_array:
        np.testing.assert_allclose(each.predict(table(DOSES)), result.fittedvalues, rtol=1e-5)
    with pytest.raises(ValueError, match="Did you mean 'dose'"):
        built("y ~ dosse", table(DOSES))


def test_wide_integers_can_be_used():
    data = pl.DataFrame({"y": np.sin(K), "k": pl.Series(K, dtype=pl.Int128)})
    np.testing.assert_array_equal(built("y ~ k", data).exog[:, 0], K)


@pytest.mark.parametrize(
    "fields",
    [[("dead", bool), ("days", float)], [("Status", int), ("t", float)], [("days", float), ("dead", bool)]],
)
def test_records_of_event_and_time_in_either_order(df, fields):
    event, time = df.z > -1, df.x
    records = np.empty(len(df), fields)
    for name, kind in fields:
        records[name] = time if kind is float else event
    ours, plain = (
        penreg.Model(endog, df[["y"]], penalty=penreg.penalties.Lasso(), family="cox").fit(lambda_=0)
        for endog in (records, np.c_[time, event])
    )
    assert_same_fit(ours, plain)


FOLDER = Path(__file__).parent / "reference"
RELEASED = json.loads((FOLDER / "predictions-1.json").read_text())


@pytest.mark.parametrize("name", RELEASED)
def test_fit_saved_by_the_first_release_predicts_as_it_did(name, tmp_path):
    result = penreg.load(FOLDER / f"{name}-1.penreg")
    result.save(tmp_path / "again")
    for each in result, penreg.load(tmp_path / "again"):
        for variant, expected in RELEASED[name].items():
            np.testing.assert_allclose(
                each.predict(VARIANTS[variant](timed_table()[:6])), expected, rtol=1e-13
            )


def test_first_release_has_no_shares_to_average():
    result = penreg.load(FOLDER / "bases-1.penreg")
    new = timed_table()[:2].assign(g=["a", "new"])
    assert result.predict(new, unseen="missing").isna().tolist() == [False, True]
    with pytest.raises(ValueError, match=r"saved by penreg 1\.0\.0"):
        result.predict(new, unseen="average")


@pytest.mark.parametrize("ordered", [False, True])
def test_a_declared_order_of_levels_survives_every_library(df, ordered):
    data = df.assign(g=pd.Categorical(df.g, ["c", "a", "b"], ordered=ordered))
    arrow, enum = pa.Table.from_pandas(data), pl.from_pandas(df).cast({"g": pl.Enum(["c", "a", "b"])})
    for each in data, arrow, arrow.to_pandas(types_mapper=pd.ArrowDtype), enum, enum.to_arrow():
        assert names("y ~ g", each) == ["g[T.a]", "g[T.b]"]
