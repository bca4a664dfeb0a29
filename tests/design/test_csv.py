"""One table, saved as people and spreadsheets save it, and read with plain read_csv."""

import io
import re

import pandas as pd
import pytest

from tests.design.checks import assert_same_fit, fitted, names


def read(text, **options):
    return pd.read_csv(io.BytesIO(text.encode()), **options)


def csv(df, **options):
    return df.to_csv(index=False, lineterminator="\n", **options)


def rows_ending_in(ending, df):
    header, *rows = csv(df).splitlines()
    return "\n".join([header, *(row + ending for row in rows)])


HARMLESS = {
    "byte-order mark and CRLF": lambda d: "\ufeff" + csv(d).replace("\n", "\r\n"),
    "all quoted": lambda d: csv(d, quoting=1),
    "blank lines": lambda d: csv(d).replace("\n", "\n\n"),
    "many rows of separators": lambda d: csv(d) + ",,,,\n" * 500,
    "whole numbers with a point": lambda d: csv(d.astype({"k": float})),
    "exponents": lambda d: csv(d, float_format="%.6E"),
}
HARMFUL = {
    "semicolons": (lambda d: csv(d, sep=";"), "sep=';'"),
    "semicolons and decimal commas": (lambda d: csv(d, sep=";", decimal=","), "decimal=','"),
    "quoted decimal commas": (lambda d: csv(d, decimal=","), "decimal=','"),
    "tabs": (lambda d: csv(d, sep="\t"), r"sep='\t'"),
    "sep line": (lambda d: "sep=,\n" + csv(d), "skiprows=1"),
    "padded headers": (lambda d: csv(d.rename(columns=" {} ".format)), "str.strip()"),
    "title line": (lambda d: "Survey of 2024\n" + csv(d), "title line"),
    "padded title line": (lambda d: "Survey of 2024,,,,\n,,,,\n" + csv(d), "title line"),
    "no header": (lambda d: csv(d, header=False), "header=None"),
    "repeated header": (lambda d: csv(d) + csv(d), "repeats the header"),
    "row of units": (lambda d: csv(d).replace("\n", "\nkg,cm,s,,\n", 1), "units"),
    "footnote": (lambda d: csv(d) + "Source: our survey\n", "'Source: our survey'"),
    "totals": (lambda d: csv(d) + f"{d.y.sum()},{d.x.sum()},{d.z.sum()},{d.k.sum()},Total", "row of totals"),
    "error cell": (lambda d: csv(d) + "1,#DIV/0!,1,1,a", "'#DIV/0!'"),
    "minus signs": (lambda d: csv(d).replace("-", "\u2212"), "such as '\u2212"),
    "trailing minus": (lambda d: re.sub(r"-([\d.]+)", r"\1-", csv(d)), "-'"),
    "rows end in a separator": (lambda d: rows_ending_in(",", d), "index_col=False"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("save", HARMLESS.values(), ids=HARMLESS)
def test_harmless_form_gives_the_clean_fit(df, save):
    assert_same_fit(fitted("y ~ .", read(save(df))), fitted("y ~ .", df))


@pytest.mark.parametrize("formula", ["y ~ .", "y ~ x + z + k + g"])
@pytest.mark.parametrize(("save", "cause"), HARMFUL.values(), ids=HARMFUL)
def test_misread_file_names_its_cause(df, save, cause, formula):
    data = read(save(df))
    with pytest.raises(ValueError, match=re.escape(cause)):
        names(formula, data)


@pytest.mark.parametrize(
    ("save", "cause"),
    [(lambda d: d.to_csv(), "index_col=0"), (lambda d: csv(d).replace("\n", ",\n"), "separator at the end")],
)
def test_stray_column_matters_only_under_the_dot(df, save, cause):
    data = read(save(df))
    with pytest.raises(ValueError, match=cause):
        names("y ~ .", data)
    assert_same_fit(fitted("y ~ x + z + k + g", data), fitted("y ~ .", df))


def test_half_taken_advice_leads_to_the_other_half(df):
    text = csv(df, sep=";", decimal=",")
    with pytest.raises(ValueError, match="decimal=','"):
        names("y ~ .", read(text, sep=";"))
    assert_same_fit(fitted("y ~ .", read(text, sep=";", decimal=",")), fitted("y ~ .", df))


def test_space_after_each_separator_is_named(df):
    with pytest.warns(UserWarning, match="skipinitialspace=True"):
        names("y ~ .", read(csv(df).replace(",", ", ")))
