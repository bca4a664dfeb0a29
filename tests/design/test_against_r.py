"""Terms beside the values that R gives them, which reference/terms.R wrote."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.design.checks import built, names, reloaded

R = json.loads((Path(__file__).parent / "reference" / "terms.json").read_text())
DATA = pd.DataFrame(R["data"]).assign(y=np.arange(8.0))


def test_generated_expressions_have_rs_precedence():
    for text, expected in R["generated"].items():
        found = built(f"y ~ as.numeric({text})", DATA).exog[:, 0]
        np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-11, err_msg=text)


@pytest.mark.parametrize("term", R["calls"])
def test_call_has_rs_columns_also_on_one_new_row(term):
    seen = built(f"y ~ {term}", DATA)
    np.testing.assert_allclose(seen.exog, R["calls"][term], atol=1e-11)
    np.testing.assert_allclose(reloaded(seen.design).transform(DATA[4:5]).exog, seen.exog[4:5], atol=1e-13)


@pytest.mark.parametrize("term", R["factors"])
def test_factor_has_rs_levels_also_on_few_new_rows(term):
    levels, values = R["factors"][term].values()
    seen = built(f"y ~ 0 + {term}", DATA)
    (label,) = seen.design.terms
    assert seen.design.names == [f"{label}[{level}]" for level in levels]
    np.testing.assert_array_equal(seen.exog, np.equal.outer(np.array(values), np.array(levels)))
    for rows in slice(4, 5), slice(6, 8):
        np.testing.assert_array_equal(reloaded(seen.design).transform(DATA[rows]).exog, seen.exog[rows])


@pytest.mark.parametrize(
    "text",
    [
        "10 * a // 3",
        "2 * a % 3",
        "-a ** 2",
        "2 ** -b * a",
        "(1 < b) * a",
        "a * 1_0 + 0x2",
        "a.clip(2, 5) + 1",
    ],
)
def test_pythons_own_operators_keep_pythons_precedence(text):
    expected = eval(text, dict(DATA.astype(float).items()))
    np.testing.assert_allclose(built(f"y ~ I({text})", DATA).exog[:, 0], expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2 < a <= 7", lambda d: d.a.between(3, 7)),
        ("a + 1 not in (2, 3) and not b > 4", lambda d: (d.a > 2) & (d.b <= 4)),
        ("b.map({1: 1, 2: 0, 3: 0, 4: 1, 5: 0, 6: 0})", lambda d: d.b.isin([1, 4])),
        ("a.astype(str).str[:1] == '1'", lambda d: d.a.isin([1, 11])),
    ],
)
def test_pythons_chains_dicts_and_slices(text, expected):
    np.testing.assert_array_equal(built(f"y ~ I({text})", DATA).exog[:, 0], expected(DATA))


def test_nesting_with_in_and_labels_of_ranges():
    assert names("y ~ a + b %in% a + I(a %in% 1:3)", DATA) == [
        "I(a %in% 1:3)[T.True]",
        "a",
        "b:a",
    ]


def test_t_and_f_yield_to_a_column_or_a_number_but_not_to_a_module():
    np.testing.assert_allclose(built("y ~ I(a * T)", DATA.assign(T=DATA.b)).exog[:, 0], DATA.a * DATA.b)
    np.testing.assert_allclose(built("y ~ I(a * T)", DATA, T=300).exog[:, 0], DATA.a * 300)
    np.testing.assert_allclose(
        built("y ~ poly(x, 3, raw=F)", DATA, F=np).exog, built("y ~ poly(x, 3)", DATA).exog
    )


def test_rs_contrasts():
    for ours, theirs in [("Sum", "contr.sum"), ("Helmert", "contr = contr.helmert"), ("Poly", "contr.poly")]:
        np.testing.assert_array_equal(*(built(f"y ~ C(b, {each})", DATA).exog for each in (ours, theirs)))


@pytest.mark.parametrize("name", ["cut", "lag", "seq", "quantile"])
def test_callers_function_wins(name):
    seen = built(f"y ~ {name}(a, 1:2)", DATA, **{name: lambda values, orders: values * orders.sum()})
    np.testing.assert_allclose(seen.exog[:, 0], 3 * DATA.a)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("cut(a, c(1, 5, 11))", "1 is in none of its intervals.*include.lowest=TRUE"),
        ("cut(a, c(0, 5, 5, 11))", "all differ"),
        ("cut(a, 1)", "number of intervals"),
        ("cut(a, c(0, 5, 11), labels='one')", "2 intervals, but 1 labels"),
        ("cut(a)", "do not suit cut"),
        ("I(a & 4)", "need conditions"),
        ("I(a:b)", "For a product of columns, use"),
        ("I(a %in% seq(1, 5, -1))", "do not lead"),
        ("C(a, b, x)", r"C\(a\) \+ C\(b\) \+ C\(x\).*interaction\(a, b, x\)"),
        ("factor(a, b)", r"takes one column.*interaction\(a, b\)"),
    ],
)
def test_bad_call_says_what_is_wrong(term, message):
    with pytest.raises(ValueError, match=message):
        built(f"y ~ {term}", DATA)
