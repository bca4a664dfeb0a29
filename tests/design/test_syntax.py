"""What a formula can say."""

import re
import warnings

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm

import penreg
from penreg.design import mentions
from tests.design.checks import assert_least_squares, assert_same_fit, built, fitted, names


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y ~ .", "x z k"),
        ("y~.", "x z k"),
        ("y ~ . - x", "z k"),
        ("y ~ .-x-k", "z"),
        ("y ~ . - `x` - Q('k')", "z"),
        ("y ~ .^2", "x z k x:z x:k z:k"),
        ("y ~ .**2 - z:x", "x z k x:k z:k"),
        ("y ~ (. - k)^2", "x z x:z"),
        ("y ~ .*x", "x z k z:x k:x"),
        ("y ~ x:.", "x x:z x:k"),
        ("y ~ . + np.log(x)", "x z k np.log(x)"),
        ("y ~ k + .", "k x z"),
        ("log(x) ~ .", "y z k"),
        ("y + z ~ .", "x k"),
        ("cbind(y, z) ~ .", "x k"),
        ("(y + z) + k ~ .", "x"),
        ("y ~ (x + z + k)^2", "x z k x:z x:k z:k"),
        ("y ~ x/z", "x x:z"),
        ("y ~ (x) + ((z)):k", "x z:k"),
        ("y ~ x +\n z", "x z"),
    ],
)
def test_terms_expand_as_in_r(df, formula, expected):
    assert names(formula, df.drop(columns="g")) == expected.split()


@pytest.mark.parametrize("formula", ["y ~ 0 + g", "y ~ g - 1", "y ~ -1 + g"])
def test_no_intercept_keeps_every_level(df, formula):
    np.testing.assert_allclose(fitted(formula, df).params, df.groupby("g").y.mean())


def test_dot_leaves_out_columns_used_only_as_weights_offset_or_strata(df):
    df = df.drop(columns="g")
    assert names("y ~ .", df, weights="x", offset="z") == ["k"]
    assert names("y ~ . + offset(log(x))", df) == ["z", "k"]
    assert sorted(names("y ~ . + x", df, weights="x")) == ["k", "x", "z"]
    cox = penreg.lasso("Surv(x, z > 0) ~ . + strata(k)", df, family="cox")
    assert cox.exog_names == ["y"]


def test_offset_term_is_subtracted(df):
    assert_least_squares(fitted("y ~ z + offset(log(x))", df), df.y - np.log(df.x), df.z)


@pytest.mark.parametrize("formula", ["y ~ . - wieght", "y ~ wieght", "y ~ log(wieght)", "wieght ~ x"])
def test_typo_is_underlined_and_the_nearest_column_offered(df, formula):
    with pytest.raises(ValueError, match=r"no column 'wieght'. Did you mean 'weight'\?") as error:
        names(formula, df.assign(weight=df.x**2))
    _, text, carets = str(error.value).split("\n")
    assert "wieght" in text[carets.index("^") : len(carets)]


@pytest.mark.parametrize("term", ["I(n^2)", "I(n**2)", "I(n * n)", "np.square(n)"])
@pytest.mark.parametrize(
    ("dtype", "unit"), [("int8", 40), ("uint8", 80), ("int32", 10**5), ("int64", 10**10)]
)
def test_integer_powers_neither_xor_nor_overflow(df, term, dtype, unit):
    result = fitted(f"y ~ {term}", df.assign(n=(df.k * unit).astype(dtype)))
    np.testing.assert_allclose(result.params * [1, float(unit) ** 2], np.polyfit(df.k**2, df.y, 1)[::-1])


def test_integer_levels_keep_their_labels(df):
    expected = ["C(k)[T.2]", "C(k)[T.3]"]
    assert names("y ~ C(k)", df.astype({"k": "int8"})) == expected
    assert names("y ~ C(k)", df.assign(k=df.k.where(df.index != 3))) == expected


def test_bare_power_warns_that_it_is_not_a_square(df):
    with pytest.warns(UserWarning, match=r"write I\(x\^2\)"):
        assert names("y ~ x^2", df) == ["x"]


@pytest.mark.parametrize(
    "name",
    [
        "Sepal.Length",
        "blood pressure",
        "class",
        "1B",
        "소득(원)",
        7,
        "a-b",
        "50%",
        "it's",
        "C",
        "I",
        "Q",
        "np",
    ],
)
@pytest.mark.parametrize("spelling", [".", "{}", "`{}`", 'Q("{}")'])
def test_any_column_name_works_however_it_is_spelt(df, name, spelling):
    result = fitted("y ~ " + spelling.format(name), pd.DataFrame({"y": df.y, name: df.x}))
    assert list(result.params.index) == ["Intercept", str(name)]
    assert_least_squares(result, df.y, df.x)


def test_odd_names_work_in_calls_and_as_the_response(df):
    data = df.rename(columns={"y": "Petal.Width", "x": "blood pressure", "z": "class"})
    result = fitted("Petal.Width ~ log(`blood pressure`) + I(class^2)", data)
    assert_least_squares(result, df.y, np.log(df.x), df.z**2)


def test_integer_labels_are_not_the_intercept_switch(df):
    data = pd.DataFrame(df[["x", "z", "y"]].to_numpy())
    assert names("2 ~ .", data) == names("`2` ~ `0` + Q(1)", data) == ["0", "1"]
    with pytest.raises(ValueError, match="both a column and the intercept switch"):
        names("2 ~ 0 + 1", data)


def test_columns_do_not_hide_functions(df):
    data = pd.DataFrame({"y": df.y, "C": df.k, "I": df.z, "np": df.x, "Intercept": df.x * df.z})
    result = fitted("y ~ C(C) + I(I^2) + np.log(np) + Intercept", data)
    assert result.params.index[-1] == 'Q("Intercept")'
    assert_least_squares(result, df.y, df.k == 2, df.k == 3, df.z**2, np.log(df.x), df.x * df.z)


def test_name_that_is_also_a_formula_needs_backticks(df):
    with pytest.raises(ValueError, match="Write `x-z` for the column"):
        names("y ~ x-z", df.assign(**{"x-z": df.k}))


def test_column_names_are_never_executed(df):
    calls = []

    def f(*arguments):
        calls.append(arguments)

    data = df[["y", "x", "z"]].set_axis(["y", "f()", "f(y)"], axis=1)
    for formula in ["y ~ .", "y ~ " + " + ".join(data.columns[1:])]:
        assert penreg.lasso(formula, data).exog_names == ["Intercept", "f()", "f(y)"]
    assert not calls


@pytest.mark.parametrize(
    ("term", "columns"),
    [
        ("log(x)", lambda d: [np.log(d.x)]),
        ("log(x, 2)", lambda d: [np.log2(d.x)]),
        ("exp(z) + sqrt(x)", lambda d: [np.exp(d.z), np.sqrt(d.x)]),
        ("np.tanh(z)", lambda d: [np.tanh(d.z)]),
        ("factor(k)", lambda d: [d.k == 2, d.k == 3]),
        ("as.factor(k)", lambda d: [d.k == 2, d.k == 3]),
        ("relevel(g, ref='c')", lambda d: [d.g == "a", d.g == "b"]),
        ("poly(x, 2, raw=TRUE)", lambda d: [d.x, d.x**2]),
        ("ifelse(x > 3 & z < 0, x, 0)", lambda d: [d.x * ((d.x > 3) & (d.z < 0))]),
        ("I(g %in% c('a', 'c'))", lambda d: [d.g != "b"]),
        ("I(!(g == 'a') | k == 1)", lambda d: [(d.g != "a") | (d.k == 1)]),
        ("pmax(z, 0)", lambda d: [d.z.clip(lower=0)]),
        ("I((x - mean(x)) / sd(x))", lambda d: [(d.x - d.x.mean()) / d.x.std()]),
        ("standardize(x)", lambda d: [(d.x - d.x.mean()) / d.x.std(ddof=0)]),
        ("scale(x)", lambda d: [(d.x - d.x.mean()) / d.x.std(ddof=0)]),
    ],
)
def test_built_in_functions(df, term, columns):
    assert_least_squares(fitted(f"y ~ {term}", df), df.y, *columns(df))


def test_poly_is_orthonormal_as_in_r(df):
    q, r = np.linalg.qr(np.vander(df.x - df.x.mean(), 4, increasing=True))
    assert_least_squares(fitted("y ~ poly(x, 3)", df), df.y, (q * np.sign(np.diag(r)))[:, 1:])


def test_ns_spans_the_natural_splines(df):
    basis = patsy.dmatrix("cr(x, knots=[2, 4]) - 1", df)
    expected = sm.OLS(df.y, np.asarray(basis)).fit().fittedvalues
    np.testing.assert_allclose(fitted("y ~ ns(x, knots=c(2, 4))", df).fittedvalues, expected)


def test_callers_functions_and_constants_are_seen_and_kept(df):
    def hinge(values, at):
        return np.maximum(values - at, 0)

    knot = 3
    result = penreg.ridge("y ~ hinge(x, knot)", df).fit(lambda_=0, tol=1e-10)
    assert_least_squares(result, df.y, hinge(df.x, knot))
    knot = 5
    np.testing.assert_allclose(result.predict(df), result.fittedvalues)


def test_callers_variable_never_stands_in_for_a_column(df):
    outside = df.x.to_numpy()  # noqa: F841
    for formula in ["y ~ outside", "y ~ I(z * outside)"]:
        with pytest.raises(ValueError, match="add it to the data"):
            penreg.lasso(formula, df)


@pytest.mark.parametrize("levels", [(False, True), ("no", "yes")])
def test_two_level_response_models_its_second_level(df, levels):
    high = df.y > df.y.median()
    result = fitted("high ~ z", df.assign(high=np.array(levels)[high.astype(int)]), family="binomial")
    expected = sm.Logit(high, sm.add_constant(df.z)).fit(disp=False)
    np.testing.assert_allclose(result.params, expected.params, rtol=1e-6)
    assert str(levels[1]) in result.summary().as_text()


def test_contrasts_are_patsys(df):
    for term in ["C(g, Sum)", "C(g, Treatment('b'))", "C(g, Helmert)", "C(k, Poly)", "C(g, Diff)"]:
        expected = sm.formula.ols(f"y ~ {term}", df).fit().params
        pd.testing.assert_series_equal(fitted(f"y ~ {term}", df).params, expected, check_names=False)


def test_fifty_thousand_columns_by_dot_and_thousands_by_name():
    labels = [f"v{j}" for j in range(50_000)]
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(5, 50_001)), columns=["y", *labels])
    assert names("y ~ .", data) == labels
    assert names("y ~ " + " + ".join(labels[:3000]), data.iloc[:, :3001]) == labels[:3000]


def test_formula_layer_is_silent_on_an_ordinary_table(df):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_same_fit(fitted("y ~ .", df), fitted("y ~ x + z + k + g", df))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + y", "'y' is also on the right"),
        ("y ~ x + I(y^2)", "'y' is also on the right"),
        ("log(x) ~ z:x", "also on the right"),
        ("x + z", "needs a response, a tilde"),
        ("~ x", "needs a response, a tilde"),
        ("", "needs a response, a tilde"),
        ("y ~ x ~ z", "one tilde"),
        ("y ~ x +", "Cannot read the formula"),
        ("y ~ x z", "put + between them"),
        ("y ~ log(x", "never closed"),
        ("y ~ `x", "never closed"),
        ("y ~ z | g | x ~ k", "instruments"),
        ("y ~ z + [x ~ k]", "instruments"),
        ("y ~ x | g", "absorb(a, b) for fixed effects"),
        ("y ~ x + (x | g)", "Random slopes"),
        ("y ~ x + (1 + x || g)", "Random slopes"),
        ("y ~ x + frailty(g)", "A frailty is not supported"),
        ("y ~ x:(1 | g)", "cannot be part of an interaction"),
        ("y ~ log(.)", "The dot can be a term"),
        ("y ~ s(. - x)", "write s(.) - x"),
        ("y ~ x)", "out of place"),
        ("y ~ lgo(x)", "no function 'lgo'"),
        ("y ~ log(g)", "Column 'g' holds text"),
        ("y ~ (x + z)^0.5", "positive whole number"),
        ("y ~ -x", "nothing to remove"),
        ("y ~ x:offset(z)", "cannot be part of an interaction"),
        ("y ~ I(x.mean())", "one value"),
        ("y ~ I([v for v in x])", "Move anything else into a function"),
        ("y ~ relevel(g, ref='d')", "not among its levels"),
        ("y ~ " + "(" * 3000 + "x" + ":z)" * 3000, "nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_formula_says_what_is_wrong(df, formula, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        names(formula, df)


def test_formula_must_be_text(df):
    with pytest.raises(TypeError, match="formula must be a string"):
        penreg.lasso(df.y, df)


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("pairs(.) - z:x", {"xk", "zk"}),
        ("pairs(x, z, k) - x:k - k:z", {"xz"}),
        ("pairs(.) - k:(x + z) + pairs(k, z)", {"xz", "zk"}),
    ],
)
def test_subtracted_pair_is_not_searched(df, terms, expected):
    shaping = built(f"y ~ {terms}", df.drop(columns="g")).shaping
    labels = [each.expression.label for each in shaping.paired.values()]
    assert {labels[i] + labels[j] for i, j in np.argwhere(shaping.allowed)} == expected


def test_fuse_takes_numbers_that_a_transform_made(df):
    design = built("y ~ fuse(round(center(x)))", df).design
    assert design.predictors[0].levels == tuple(np.unique((df.x - df.x.mean()).round()))


def test_the_dot_leaves_out_excluded_columns_everywhere_unless_they_are_named(df):
    data, options = df.drop(columns="g"), {"exclude": ["k"]}
    assert built("y ~ .^2", data, options).design.names == ["x", "z", "x:z"]
    assert built("y ~ . + k", data, options).design.names == ["x", "z", "k"]


def test_mentions_finds_names_but_not_those_of_arguments():
    found = mentions(
        "y ~ . + bs(blood pressure, df=knots.size) - `a b`", ["y", "blood pressure", "a b", "df"]
    )
    assert found == {"y", ".", "bs", "blood pressure", "knots", "a b"}
