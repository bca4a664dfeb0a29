"""Likely mistakes are named, clean tables pass in silence, and NumPy says nothing."""

import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import penreg
from tests.design.checks import built, with_value

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("convert", [lambda values: values, lambda values: values.astype(str)])
def test_numbers_with_one_label(df, convert):
    ages = pd.Series(np.arange(60) % 20 + 56, dtype=object)
    data = df.assign(age=pd.Categorical(convert(ages.where(ages < 75, "75 or over"))))
    with pytest.warns(UserWarning, match=r"'age' holds numbers apart from '75 or over'.*C\(age\)"):
        built("y ~ x + age", data)
    assert built("y ~ C(age)", data).design.n_columns == 19


@pytest.mark.parametrize("formula", ["y ~ .", "y ~ name"])
def test_text_that_is_nearly_an_identifier(df, formula):
    with pytest.warns(UserWarning, match="'name' is nearly an ID: 40 of 60"):
        built(formula, df.assign(name=[f"car {min(row, 40)}" for row in df.index]))
    built(formula, df.assign(name=[f"pair {row // 2}" for row in df.index]))


@pytest.mark.parametrize(
    "stray",
    [
        "off white.",
        "off white*",
        "'off white'",
        "off white?",
        "off white-",
        "off  white",
        "off\xa0white",
        "off-white",
        "offwhite",
        "<b>off white</b>",
        "\x1b[31moff white\x1b[0m",
        "off white\u200b",
        "o\ufb00 white",
    ],
)
def test_level_with_a_stray_mark(df, stray):
    with pytest.warns(UserWarning, match=f"'g' has levels that differ only.*{re.escape(repr(stray))}"):
        built("y ~ g", with_value(df.replace({"g": {"a": "off white"}}), "g", stray))


@pytest.mark.parametrize(
    "levels",
    [
        ["A", "A+", "A-", "A*"],
        ["BBB", "BBB-", "BBB+"],
        ["C", "C#", "C++"],
        ["<5 km", ">5 km", "5 km", ".5 km"],
        ["?", ".", "-"],
        ["1.1a", "11a"],
    ],
)
def test_marks_that_carry_meaning_are_left_alone(df, levels):
    assert built("y ~ g", df.assign(g=np.resize(levels, 60))).design.n_columns == len(levels) - 1


@pytest.mark.parametrize("form", [lambda d: d, lambda d: dd.from_pandas(d, npartitions=3)])
def test_all_empty_columns_are_named_at_once(df, form):
    with pytest.raises(ValueError, match="3 columns is missing in every row: 'x', 'week_8', 'week_9'"):
        penreg.lasso("y ~ .", form(df.assign(x=np.nan, week_8=np.nan, week_9=np.nan)))


@pytest.mark.parametrize("columns", [["y", "x", "z", "k"], ["y", "x", "z", "k", "g"]])
def test_totals_are_noticed_across_partitions(df, columns):
    data = pd.concat([df, pd.DataFrame([{**df.sum(numeric_only=True), "g": "Total"}])], ignore_index=True)
    with pytest.raises(ValueError, match="Row 60 looks like a row of totals"):
        penreg.lasso("y ~ .", dd.from_pandas(data[columns], npartitions=4)).fit(lambda_=0.1)


def test_repeated_header_is_noticed_in_a_partition(df):
    data = pd.concat(
        [df.astype(str), pd.DataFrame([list(df)], columns=list(df)), df.astype(str)], ignore_index=True
    )
    with pytest.raises(ValueError, match="Row 60 repeats the header"):
        penreg.lasso("y ~ .", dd.from_pandas(data, npartitions=4))


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("huge:I(huge)", "overflows"),
        ("scale(huge)", "too large to square"),
        ("poly(huge, 2)", "too large to square"),
        ("poly(huge, 2, raw=T)", "undefined or infinite"),
        ("offset(huge * 2e7) + offset(huge * 2.1e7)", "'the offset' is inf"),
        ("I(k %/% 0)", "undefined or infinite"),
        ("I(k %% (k - 1))", "undefined or infinite"),
        ("I(x / sd(x[:1]))", "undefined or infinite"),
        ("I(x - mean(x[:0]))", "no value to summarize"),
        ("C(g, Treatment(log(-1)))", "not among its levels"),
    ],
)
def test_overflow_is_an_error_and_never_a_numpy_warning(df, terms, message):
    with pytest.raises(ValueError, match=message):
        built(f"y ~ {terms}", df.assign(huge=df.x * 1e300))


def test_extreme_numbers_pass_in_silence(df):
    data = df.assign(huge=df.x * 2e307, small=df.x.astype("float32"))
    design = built("y ~ huge + x:z + I(small < 1e300)", data).design
    for new in data[:1], data[:2]:
        with pytest.raises(ValueError, match="overflows"):
            design.transform(new.assign(x=1e200, z=1e200))
