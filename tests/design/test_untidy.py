"""Missing values, unseen levels, codings without a reference, and lags."""

from unittest import mock

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import penreg
from penreg.design import from_arrays
from penreg.design import terms as matrix
from tests.design.checks import built, fitted, names, reloaded, with_value

IMPUTE = {"missing": "impute"}
LASSO = penreg.penalties.Lasso()


def dense(exog):
    return exog.toarray() if sparse.issparse(exog) else exog


@pytest.fixture
def incomplete(df):
    row = df.index
    return df.assign(
        x=df.x.mask(row % 7 == 0),
        g=df.g.mask(row % 9 == 1),
        k=df.k.mask(row % 11 == 2),
        y=df.y.mask(row == 5),
    )


@pytest.mark.parametrize(
    "form", [lambda d: d, lambda d: d.convert_dtypes(), pl.from_pandas, lambda d: d.astype({"g": "category"})]
)
def test_imputation_is_that_done_by_hand(incomplete, form):
    seen, rows = built("y ~ g + C(k) + log(x) + x:z", form(incomplete), IMPUTE), incomplete.drop(5)
    x = rows.x.fillna(rows.x.median())
    expected = {
        "g[T.b]": rows.g == "b",
        "g[T.c]": rows.g == "c",
        "g[T.(missing)]": rows.g.isna(),
        "C(k)[T.2]": rows.k == 2,
        "C(k)[T.3]": rows.k == 3,
        "C(k)[T.(missing)]": rows.k.isna(),
        "log(x)": np.log(x),
        "x:z": x * rows.z,
        "x[missing]": rows.x.isna(),
    }
    assert (seen.design.names, seen.dropped) == (list(expected), {"y": 1})
    np.testing.assert_allclose(seen.exog, np.column_stack(list(expected.values())))
    design = reloaded(seen.design)
    np.testing.assert_allclose(design.transform(form(rows)).exog, seen.exog)
    for row in range(3):
        np.testing.assert_allclose(design.transform(incomplete.iloc[row].to_dict()).exog[0], seen.exog[row])


def test_column_that_was_complete_is_imputed_in_new_rows(df):
    result = fitted("y ~ x + I(x > 3) + g", df, missing="impute")
    assert list(result.params.index[1:]) == names("y ~ x + I(x > 3) + g", df)
    by_level = result.predict({"x": df.x.median(), "g": ["a", "b", "c"]})
    expected = by_level @ df.g.value_counts(normalize=True).sort_index().to_numpy()
    np.testing.assert_allclose(result.predict({"x": None, "g": None}), expected)


def test_text_dates_and_flags_under_a_function_are_imputed(df):
    day = pd.to_datetime(df.k, unit="D").dt.tz_localize("UTC")
    data = df.assign(day=day, span=day - day.min(), flag=(df.z > -1).astype("boolean"))
    data.loc[0, ["day", "span", "flag", "g"]] = None
    formula = "y ~ as.numeric(day) + as.numeric(span) + I(2 * flag) + ifelse(g == g0, 1, 0)"
    seen = built(formula, data, IMPUTE, g0=data.g.mode()[0])
    expected = [df.k[1:].median(), df.k[1:].median() - 1, 2, 1, 1, 1, 1, 1]
    np.testing.assert_allclose(seen.exog[0], expected)
    for rows in data[:1], data[:4]:
        np.testing.assert_allclose(reloaded(seen.design).transform(rows).exog[0], expected)


def test_only_predictors_are_imputed_and_only_from_rows_that_count(df):
    data = with_value(with_value(df.assign(w=1.0 * (df.x < 4)), "z", None, 1), "x", None, 2)
    seen = built("y ~ x + z + offset(z)", data, {**IMPUTE, "weights": "w"})
    assert seen.dropped == {"z": 1}
    assert seen.exog[1, 0] == pytest.approx(data.drop(1).query("w > 0").x.median())
    assert seen.design.transform(data[:3]).complete.tolist() == [True, False, True]


@pytest.mark.parametrize("form", [np.array, sparse.csr_array, pd.DataFrame])
def test_arrays_are_imputed(form, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(41, 3)) * (rng.random((41, 3)) < [0.9, 0.2, 0.7])
    y = X.sum(axis=1) + rng.normal(size=41)
    X[::5, 0] = X[::6, 1] = y[3] = np.nan
    given, kept = form(X), np.delete(X, 3, axis=0)
    medians = np.nanmedian(kept, axis=0)
    expected = np.c_[np.where(np.isnan(kept), medians, kept), np.isnan(kept[:, :2])]
    np.testing.assert_allclose(dense(from_arrays(y, given, missing="impute").exog), expected)
    np.testing.assert_array_equal(dense(given), X)
    result = penreg.Model(y, given, penalty=LASSO, missing="impute", penalty_factor=[1, np.inf, 0]).fit(
        lambda_=0.01
    )
    assert (result.params.iloc[[2, 5]] == 0).all()
    result.save(tmp_path / "fit")
    new = penreg.load(tmp_path / "fit").predict(form(np.full((1, 3), np.nan)))
    np.testing.assert_allclose(new, result.params @ np.r_[1, medians, 1, 1])


def test_what_cannot_be_imputed_is_named(df):
    with pytest.raises(ValueError, match="'x', 'z'"):
        built("y ~ .", df.assign(x=np.nan, z=np.nan), IMPUTE)
    with pytest.raises(ValueError, match="'x', 'z'"):
        from_arrays(df.y, df[["x", "z", "k"]].assign(x=np.nan, z=np.nan), missing="impute")
    with pytest.raises(ValueError, match="'x' is inf in row 3"):
        built("y ~ x", with_value(with_value(df, "x", np.inf), "x", np.nan, 1), IMPUTE)


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("coding", ["treatment", "levels"])
@pytest.mark.parametrize(
    "terms",
    [
        "g * h + g:x",
        "C(g, Sum) * h + poly(z, 2):h",
        "g:h + relevel(g, 'c'):x",
        "0 + C(g, levels=['c', 'b', 'a']):h",
    ],
)
def test_average_level_is_the_weighted_mean_of_the_levels(df, terms, coding, is_sparse):
    data = df.assign(h=np.resize(["u", "v"], 60))
    design = reloaded(built(f"y ~ {terms}", data, {"weights": data.k, "coding": coding}).design)
    shares = {name: data.groupby(name).k.sum() / data.k.sum() for name in "gh"}
    new = data[:4].assign(g=["a", "new", "c", "new"], h=["u", "v", "new", "new"])
    expected = [
        sum(
            p * q * design.transform({**row, "g": g, "h": h}).exog[0]
            for g, p in (shares["g"].items() if row["g"] == "new" else [(row["g"], 1)])
            for h, q in (shares["h"].items() if row["h"] == "new" else [(row["h"], 1)])
        )
        for row in new.to_dict("records")
    ]
    with mock.patch.multiple(matrix, _SPARSE_FROM_CELLS=0, _SPARSE_BELOW_DENSITY=float(is_sparse)):
        np.testing.assert_allclose(dense(design.transform(new, unseen="average").exog), expected, atol=1e-12)


def test_unseen_level_raises_or_gives_nan(df):
    result = fitted("y ~ g + cut(x, 3) + offset(z)", df)
    new = df[:5].assign(g=["a", "new", None, "b", "c"], x=[2, 2, 2, 50, 3])
    for column, message in [("x", "'g' has the level 'new'"), ("g", "50 is in none of its intervals")]:
        with pytest.raises(ValueError, match=f'{message}.*unseen="missing".*unseen="average"'):
            result.predict(new.assign(**{column: df[column]}))
    predicted = result.predict(new, unseen="missing")
    pd.testing.assert_series_equal(predicted.dropna(), result.predict(new.loc[[0, 4]]))
    assert result.predict(new, unseen="average").isna().tolist() == [False, False, True, False, False]
    assert result.predict(new[1:2], unseen="missing").isna().all()
    with pytest.raises(ValueError, match="unseen must be one of"):
        result.predict(df[:1], unseen="drop")


def test_unseen_stratum_has_no_average(df):
    formula = built("Surv(x, z > 0) ~ y + strata(g)", df).design
    array = from_arrays(df.y, df[["x"]], strata=df.g).design
    new = df[:2].assign(g=["new", "b"])
    for design, strata in (formula, None), (array, new.g):
        rows = design.transform(new, strata=strata, unseen="missing")
        assert (rows.complete.tolist(), rows.strata.tolist(), len(rows.exog)) == ([False, True], [1], 1)
        with pytest.raises(ValueError, match="no average"):
            design.transform(new, strata=strata, unseen="average")


def test_levels_coding_has_a_column_for_each_level_and_one_scale_for_each_term(df):
    design = reloaded(built("y ~ g * x + C(k, Sum)", df, {"coding": "levels"}).design)
    assert design.names == [
        "g[a]",
        "g[b]",
        "g[c]",
        "C(k, Sum)[S.1]",
        "C(k, Sum)[S.2]",
        "x",
        "g[a]:x",
        "g[b]:x",
        "g[c]:x",
    ]
    assert design.scale_groups.tolist() == [0, 0, 0, -1, -1, -1, 3, 3, 3]
    with pytest.raises(ValueError, match="use a formula"):
        penreg.Model(df.y, df[["x"]], penalty=LASSO, coding="levels")


@pytest.mark.parametrize("make", [penreg.lasso, penreg.ridge])
def test_renaming_levels_changes_nothing(df, make):
    renamed = df.assign(g=df.g.map({"a": "z", "b": "a", "c": "m"}))
    first, second = (
        make("y ~ g * x + z", data, coding="levels").fit(lambda_=0.05, tol=1e-10) for data in (df, renamed)
    )
    np.testing.assert_allclose(first.fittedvalues, second.fittedvalues, atol=1e-7)


def test_thin_levels_shrink_most():
    g = np.repeat(["thin", "thick", "rest"], [4, 40, 160])
    result = penreg.ridge("y ~ g", {"y": 1.0 * (g != "rest"), "g": g}, coding="levels").fit(lambda_=0.5)
    assert 0 < result.params["g[thin]"] < result.params["g[thick]"] / 2


def test_lags_are_pandas_shifts_taken_before_rows_are_dropped(incomplete):
    data = incomplete.sample(frac=1, random_state=0)
    by_g = incomplete.sample(frac=1, random_state=0).groupby("g")
    seen = built("y ~ lag(y, 1:2) + lag(z, by=g) + lag(log(x), k=3) + lag(lag(z), 1, by=c(g, k))", data)
    lagged = data.assign(z=data.z.shift()).groupby(["g", "k"]).z.shift()
    expected = pd.concat(
        [data.y, data.y.shift(), data.y.shift(2), by_g.z.shift(), np.log(data.x).shift(3), lagged], axis=1
    ).dropna()
    assert seen.design.names[:4] == ["lag(y, 1)", "lag(y, 2)", "lag(z, 1, by=g)", "lag(log(x), k=3)"]
    assert len(expected) > 10 and seen.index.equals(expected.index)
    np.testing.assert_allclose(np.c_[seen.response.values, seen.exog], expected)
    new = reloaded(seen.design).transform(data)
    np.testing.assert_allclose(new.exog[seen.kept[new.complete]], seen.exog)


def test_lagged_factor_and_lagged_response(df):
    seen = built("I(y - lag(y)) ~ . + lag(g, 0:1)", df[["y", "g"]], {"missing": "raise"})
    np.testing.assert_allclose(seen.response.values[:, 0], df.y.diff()[1:])
    np.testing.assert_array_equal(
        seen.exog, np.c_[df.g == "b", df.g == "c", df.g.shift() == "b", df.g.shift() == "c"][1:]
    )


def test_rows_that_a_lag_empties_are_not_imputed(incomplete):
    seen = built("z ~ lag(x, 2)", incomplete, IMPUTE)
    lagged = incomplete.x.shift(2)[2:]
    np.testing.assert_allclose(seen.exog, np.c_[lagged.fillna(lagged.median()), lagged.isna()])


def test_lag_in_a_row_without_a_group_is_a_missing_value(df):
    data = with_value(df, "g", None, 30)
    with pytest.raises(ValueError, match=r"missing \(NaN\) in row 30"):
        built("y ~ lag(x, by=g)", data, {"missing": "raise"})
    seen = built("y ~ lag(x, by=g)", data, IMPUTE)
    assert (len(seen.index), seen.index[seen.exog[:, 1] == 1].tolist()) == (57, [30])


def test_lags_can_be_named_as_they_were_typed(df):
    design = built("y ~ z + lag(x, 0:2, by=g) + log(lag(k, 1:2)) + lag(z)", df).design
    typed = ["lag(x, 0:2, by = g)", "log(lag(k, 1:2))", "lag(z)", "lag(z,1)"]
    assert [design.columns_of(key) for key in typed] == [[1, 2, 3], [4, 5], [6], [6]]


def test_float32_levels_match_the_numbers_that_they_stand_for(df):
    wide, narrow = df.assign(k=df.k / 10), df.assign(k=(df.k / 10).astype("float32"))
    for training, new in (wide, narrow), (narrow, wide):
        rows = built("y ~ C(k)", training).design.transform(new, unseen="missing")
        np.testing.assert_array_equal(rows.exog, np.c_[df.k == 2, df.k == 3])
    near = built("y ~ C(k)", df).design.transform({"k": 1 + 1e-9}, unseen="missing")
    assert not near.complete.any()


def test_forecast_from_history_or_from_the_lags_themselves(df):
    result = fitted("y ~ lag(y, 1:2)", df, penalty_factor={"y": 2})
    expected = result.params @ [1, 5, 4]
    np.testing.assert_allclose(result.predict({"y": [4, 5, None]}), [np.nan, np.nan, expected])
    np.testing.assert_allclose(result.predict({"lag(y, 1)": 5, "lag(y, 2)": 4}), expected)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("lag(x, -2:2)", r"cannot be negative. For a lead, .* shift\(-1\)"),
        ("lead(x)", "For a lead"),
        ("diff(x)", r"I\(x - lag\(x\)\)"),
        ("lag(x, 1.5)", "must be a whole number"),
        ("lag(x, k)", "cannot use the column 'k'"),
        ("lag(x, by='site')", "no column 'site'"),
        ("lag(x, default=0)", r"Write lag\(x\)"),
        ("lag(y, 0:1)", "also on the right"),
        ("lag(x, 60)", r"no value in any of the 60 rows"),
        ("lag(x, 1:5000)", "5,000 lags in one term"),
        ("offset(lag(x, 1:2))", "only be predictors"),
    ],
)
def test_bad_lag_is_named(df, term, message):
    with pytest.raises(ValueError, match=message):
        built(f"y ~ {term}", df)


def test_on_dask_each_works_or_is_refused(df, incomplete):
    parts = dd.from_pandas(df, npartitions=3)
    formula, options = "y ~ g + cut(x, 3) + cut(z, c(-Inf, 0, Inf))", {"coding": "levels", "weights": "k"}
    ours, expected = (penreg.ridge(formula, data, **options).fit(lambda_=0.1) for data in (parts, df))
    pd.testing.assert_series_equal(ours.params, expected.params, rtol=1e-6)
    new = with_value(df, "g", "new")
    predicted = ours.predict(dd.from_pandas(new, npartitions=2), unseen="average").compute()
    np.testing.assert_allclose(predicted, expected.predict(new, unseen="average"), rtol=1e-6)
    imputed = fitted("y ~ .", incomplete, missing="impute")
    np.testing.assert_allclose(
        imputed.predict(dd.from_pandas(incomplete, npartitions=3)).compute(), imputed.predict(incomplete)
    )
    with pytest.raises(ValueError, match="a median needs all"):
        penreg.lasso("y ~ x", parts, missing="impute")
    with pytest.raises(ValueError, match="a median needs all"):
        penreg.Model(parts.y, parts[["x"]], penalty=LASSO, missing="impute")
    with pytest.raises(ValueError, match="another partition"):
        penreg.lasso("y ~ lag(x)", parts)
    with pytest.raises(ValueError, match="another partition"):
        fitted("y ~ lag(x)", df).predict(parts)


def test_on_dask_one_factor_keeps_the_label_of_each_contrast(df):
    formula = "y ~ C(g, Sum) + C(g, Helmert):x"
    assert names(formula, dd.from_pandas(df, npartitions=2)) == names(formula, df)


def test_indicator_of_a_matrix_joins_the_group_of_its_column(incomplete):
    by_name, in_order = (
        penreg.Model(
            incomplete.y, incomplete[["x", "z", "k"]], penalty=LASSO, missing="impute", groups=groups
        ).fit(lambda_=0.2)
        for groups in (pd.Series({"z": 1, "k": 1, "x": 0}), [0, 1, 1, 0, 1])
    )
    pd.testing.assert_series_equal(by_name.params, in_order.params)


@pytest.mark.parametrize(("code", "dtype"), [(-127, "int8"), (-128, "int8"), (-9, "int8"), (255, "uint8")])
def test_one_code_for_a_missing_genotype_is_refused(code, dtype):
    clean = np.random.default_rng(0).binomial(2, 0.3, (200, 30)).astype(dtype)
    calls, y = clean.copy(), clean[:, 0] + 0.5
    calls[150, 17] = code
    table = pd.DataFrame(calls).add_prefix("v").assign(y=y)
    design = from_arrays(y, clean).design
    for call in lambda: from_arrays(y, calls), lambda: built("y ~ .", table), lambda: design.transform(calls):
        with pytest.raises(ValueError, match=f"holds {code} among counts"):
            call()
    calls[0, 17] = 50  # so the column is a measurement
    assert from_arrays(y, calls).exog is calls


def test_minus_one_among_genotypes_gives_a_warning():
    calls = np.random.default_rng(0).integers(-1, 3, (50, 30), dtype=np.int8)
    with pytest.warns(UserWarning, match="holds -1 among counts"):
        from_arrays(np.arange(50), calls)


@pytest.mark.parametrize("function", ["ns(x, 3)", "bs(x, 5)", "ns(x, 6)", "bs(x, 8)", "ns(-x, 3)"])
@pytest.mark.parametrize("zeros", [0.4, 0.9])
def test_a_spline_of_a_column_that_is_mostly_zeros_has_full_rank(function, zeros):
    x = np.r_[np.zeros(int(300 * zeros)), np.linspace(1, 9, 300 - int(300 * zeros))]
    basis = built(f"y ~ {function}", {"x": x, "y": np.sin(x)}).exog
    assert np.linalg.matrix_rank(np.c_[np.ones(300), basis]) == int(function[-2]) + 1


def test_a_knot_on_the_boundary_moves_as_in_r():
    x = np.r_[np.zeros(5), 1, 2, 2, 3, 9]  # its terciles are 0 and 2
    found, expected = (
        built(f"y ~ ns(x, {each})", {"x": x, "y": x % 2}) for each in ("3", "knots=c(0.25, 2)")
    )
    np.testing.assert_allclose(found.exog, expected.exog)


def test_an_empty_column_is_not_blamed_on_the_rows_under_impute(df):
    with pytest.raises(ValueError, match=r"^Column 'z' is missing in every row\. Drop it"):
        built("y ~ .", df.assign(z=np.nan), IMPUTE)
