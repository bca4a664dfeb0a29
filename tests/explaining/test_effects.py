"""explain, importance and term_table, against predictions and brute force."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import penreg
from penreg.penalties import Lasso
from tests.cases import simulate
from tests.explaining.tables import mixed
from tests.results.test_saving import KEPT, altered
from tests.tables import FAMILIES

DATA, GAPPY, NEW = mixed(), mixed(gaps=True), mixed(30, seed=1)
TERMS = [
    *(
        "x",
        "log(z)",
        "g",
        "C(k)",
        "flag",
        "C(h, Sum)",
        "ns(year, 3)",
        "poly(x, 2)",
        "cut(z, c(0, 1, 2, Inf))",
    ),
    *(
        "x:g",
        "g:h",
        "x:year",
        "ns(x, 2):C(h, Helmert)",
        "I(x * z)",
        "x:z:h",
        "as.numeric(day)",
        "offset(log(w))",
    ),
]


def ridge(terms, data=DATA, **options):
    return penreg.ridge(f"y ~ {terms}", data, **options).fit(0.05, n_lambdas=2)


def check_parts(res, new, weights=None, **options):
    parts = res.explain(new, **options)
    own = res.explain().drop(columns=["Baseline", "Offset"], errors="ignore")
    assert_allclose(parts.sum(axis=1, skipna=False), res.predict(new, "linear", **options), atol=1e-9)
    assert_allclose(np.average(own, axis=0, weights=weights), 0, atol=1e-10)
    deviations = np.sqrt(np.average(own**2, axis=0, weights=weights))
    assert_allclose(res.importance[own.columns], deviations, rtol=1e-7, atol=1e-10)
    assert (np.diff(res.importance) <= 1e-7).all()


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(TERMS), min_size=1, max_size=4, unique=True),
    st.sampled_from(["treatment", "levels"]),
    st.sampled_from(["0 + ", ""]),
    st.booleans(),
)
def test_the_parts_are_centred_and_sum_to_the_linear_predictor(terms, coding, intercept, gaps):
    formula = intercept + " + ".join(["z", *terms])
    res = ridge(formula, GAPPY if gaps else DATA, weights="w", coding=coding, missing="impute")
    new = mixed(30, seed=1, gaps=True).replace({"g": {"f": "new"}, "h": {"u": "new"}})
    check_parts(res, new, DATA.w, unseen="average")


def test_columns_are_named_as_in_the_data_and_incomplete_rows_give_nan():
    res = ridge("log(z) + I(z^2) + x * g + offset(log(w))", GAPPY)
    new = mixed(30, seed=1, gaps=True).replace({"g": {"f": "new"}}).set_axis(range(100, 70, -1))
    parts = res.explain(new, unseen="missing")
    assert set(parts) == {"Baseline", "z", "x", "g", "x:g", "Offset"}
    assert parts.isna().all(axis=1).equals(res.predict(new, unseen="missing").isna())
    check_parts(res, new, unseen="missing")
    assert res.explain(new[:0]).shape == (0, 6)
    with pytest.raises(ValueError, match="never saw"):
        res.explain(new)


def test_names_that_would_clash_are_told_apart():
    data = DATA.assign(Baseline=DATA.year, **{"x:z": DATA.w})
    res = ridge("Baseline + `x:z` + x:log(z)", data)
    assert set(res.explain(data)) == {"Baseline", 'Q("Baseline")', 'Q("x:z")', "x", "z", "x:z"}
    assert res.term_table("Baseline").index.name == "Baseline"


def test_a_variables_effect_is_its_partial_dependence():
    res = ridge("g * ns(x, 3) + x:year + h", weights="w")
    for name in ("g", "year"):
        table = res.term_table(name)
        averages = [
            np.average(res.predict(DATA.assign(**{name: value})), weights=DATA.w) for value in table.index
        ]
        assert_allclose(np.diff(table["effect"]), np.diff(averages), atol=1e-10)


def test_nothing_depends_on_a_reference_level_a_contrast_or_an_origin():
    formulas = [
        "g * h + year * x + g:x",
        "relevel(g, ref='f') * C(h, Sum) + I(year - 2000) * x + relevel(g, ref='f'):x",
    ]
    first, second = (penreg.lasso(f"y ~ {each}", DATA).fit(0, n_lambdas=2) for each in formulas)
    assert_series_equal(first.importance, second.importance, rtol=1e-6)
    assert_frame_equal(first.explain(NEW), second.explain(NEW), atol=1e-6, check_like=True)


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_every_family_from_arrays(family):
    case = simulate(family, weighted=True, with_offset=True)
    res = case.model().fit(n_lambdas=4, lambda_min_ratio=0.2, cv=None)
    res = res.at(res.lambdas[-1])
    parts, linear = res.explain(case.X, offset=case.offset), res.predict(case.X, "linear", case.offset)
    sums = parts.sum(axis=1) if linear.ndim == 1 else parts.T.groupby(level="response").sum().T
    assert_allclose(sums, linear, atol=1e-10)
    family = res._view.about.family
    has_exposure = family.link == "log" and not family.survival
    weights = case.weights * np.exp(case.offset) if has_exposure else case.weights
    spread = np.sqrt(np.cov(case.X[:, 0], aweights=weights, ddof=0))
    assert_allclose(res.importance.loc["x1"], abs(res.params.loc["x1"]) * spread)
    table = res.term_table("x1")
    centred = table.index.to_numpy() - np.average(case.X[:, 0], weights=weights)
    assert_allclose(table["effect"], np.multiply.outer(centred, np.asarray(res.params.loc["x1"])), atol=1e-10)


def test_sparse_and_imputed_matrices():
    X = DATA[["x", "z"]].where(DATA[["x", "z"]] > 0.3, 0).mask(DATA.k == 0).to_numpy()
    dense, sparse = (
        penreg.Model(DATA.y, each, penalty=Lasso(), missing="impute").fit(0.01)
        for each in (X, sp.csr_array(X))
    )
    check_parts(dense, X)
    assert_frame_equal(sparse.explain(sp.csr_array(X)), dense.explain(X), atol=1e-6)
    assert dense.term_table("x1")["share"].iloc[-1] == pytest.approx((DATA.k == 0).mean())


def test_a_rating_table():
    formula = "count ~ g + cut(z, c(0, 1, 2, Inf)) + k + size + x + offset(log(w))"
    res = penreg.lasso(formula, GAPPY, family="poisson", weights="w", missing="impute").fit(0, n_lambdas=2)
    table, labels = res.term_table("g"), GAPPY.g.fillna("(missing)")
    assert list(table.index) == ["a", "b, c", "d'e", "f", "(missing)"]
    masses = GAPPY.w**2  # the weight times the exposure
    assert_allclose(table["share"], (masses.groupby(labels).sum() / masses.sum())[table.index])
    assert table.loc["f", "ratio"] / table.loc["a", "ratio"] == pytest.approx(np.exp(res.params["g[T.f]"]))
    assert_allclose(table["effect"][labels], res.explain()["g"])
    assert list(res.term_table("size").index) == ["small", "mid", "large"]
    assert list(res.term_table("z").index) == ["(0,1]", "(1,2]", "(2, Inf]", "(missing)"]
    assert_allclose(res.term_table("k").index, [0, 1, 2, 3, 4, 5, np.nan])
    grid = res.term_table("x").iloc[:-1]
    assert (grid.index[0], grid.index[-1]) == (GAPPY.x.min(), GAPPY.x.max())
    known = GAPPY.dropna(subset="x")
    nearest = np.abs(np.subtract.outer(known.x.to_numpy(), grid.index.to_numpy())).argmin(axis=1)
    assert_allclose(grid["share"], np.bincount(nearest, known.w**2, len(grid)) / masses.sum())


@pytest.mark.parametrize(
    ("terms", "name"),
    [
        ("x * g", "g:x"),
        ("interaction(g, k)", ["g", "k"]),
        ("bs(z, df=5)", "bs(z, df=5)"),
        ("ns(day, 3)", "day"),
        ("x:z:flag", "x:z:flag"),
        ("I(size >= 'mid'):k", "size:k"),
    ],
)
def test_a_table_agrees_with_explain_on_its_own_rows(terms, name):
    res = ridge(terms)
    table = res.term_table(name)
    parts = res.explain(table.index.to_frame(index=False), unseen="missing")
    assert_allclose(parts[":".join(table.index.names)], table["effect"], atol=1e-10)
    assert table["share"].sum() == pytest.approx(1)


def test_a_grid_of_times_keeps_its_ends_to_the_nanosecond():
    at = DATA.day.min() + pd.to_timedelta(DATA.w, "D")
    assert ridge("bs(at, df=4)", DATA.assign(at=at)).term_table("at")["effect"].notna().all()


def test_a_table_is_nan_where_a_term_is_undefined():
    table = ridge("log(z - x)", DATA[DATA.z > DATA.x]).term_table("z:x").reset_index()
    assert table["effect"].isna().equals(table.z <= table.x)


def test_lags_and_absorbed_factors_are_variables():
    res = ridge("lag(x, 1:2) + z")
    check_parts(res, NEW)
    assert set(res.importance.index) == {"lag(x, 1)", "lag(x, 2)", "z"}
    assert_allclose(
        np.diff((table := res.term_table("lag(x, 2)")).effect) / np.diff(table.index), res.params.iloc[2]
    )
    new = NEW.replace({"k": {2: 9}})
    check_parts(ridge("x + absorb(k) + absorb(g:h)"), new, unseen="average")
    data = DATA.assign(count=DATA["count"].where(DATA.k > 0, 0))  # so one level has no finite effect
    res = penreg.lasso("count ~ x + absorb(k)", data, family="poisson").fit(0.01, n_lambdas=2)
    assert_allclose(
        res.explain(new, unseen="average").sum(axis=1), res.predict(new, "linear", unseen="average")
    )
    assert_allclose(res.term_table("k")["effect"][data.k], res.explain()["k"])


def test_a_loaded_fit_explains_as_the_original_does(tmp_path):
    data = GAPPY.assign(day=GAPPY.day.dt.tz_localize("Europe/Oslo"))
    formula = "kind ~ g * x + cut(z, 3) + ns(day, 2) + C(k) + year"
    res = (
        penreg.lasso(formula, data, family="multinomial", missing="impute")
        .fit(n_lambdas=5, lambda_min_ratio=0.02, cv=None)
        .at(0.011)
    )
    res.save(file := tmp_path / "fit")
    for copy in (penreg.load(file), pickle.loads(pickle.dumps(penreg.load(file)))):
        for lambda_ in (0.011, *res.lambdas[[0, 3]]):
            ours, theirs = res.at(lambda_), copy.at(lambda_)
            assert_frame_equal(theirs.explain(data[:20]), ours.explain(data[:20]), atol=1e-12)
            assert_frame_equal(theirs.importance, ours.importance, atol=1e-12)
        for name in ("g", "x:g", "z", "day", "k", "year"):
            assert_frame_equal(theirs.term_table(name), ours.term_table(name), atol=1e-12)
    for name in ("means", "moments", "points", "shares"):
        altered(file, tmp_path / "damaged", arrays={f"explanations/{name}": np.zeros(2)})
        with pytest.raises(ValueError, match="damaged"):
            penreg.load(tmp_path / "damaged").term_table("x")


def test_a_wide_fit_saves_the_tables_that_matter(tmp_path):
    X = np.random.default_rng(0).normal(size=(40, 520))
    penreg.Model(X[:, -1], X, penalty=Lasso()).fit(0.3).save(tmp_path / "fit")
    loaded = penreg.load(tmp_path / "fit")
    assert loaded.term_table("x520")["effect"].is_monotonic_increasing
    with pytest.raises(ValueError, match="holds no table for 'x519'"):
        loaded.term_table("x519")


def test_dask_data_gives_the_same():
    formula = "y ~ g * x + C(k // 2) + k:flag + log(z)"
    ours, theirs = (
        penreg.ridge(formula, each, weights="w").fit(0.05) for each in (DATA, dd.from_pandas(DATA, 3))
    )
    assert_frame_equal(theirs.explain(NEW), ours.explain(NEW), atol=1e-7)
    for name in ("g:x", "z", "k"):
        assert_frame_equal(theirs.term_table(name), ours.term_table(name), atol=1e-7)


def test_refusals_name_the_cause():
    with pytest.raises(ValueError, match="Did you mean 'year'"):
        ridge("year + x").term_table("yaer")
    with pytest.raises(ValueError, match="depends on which other rows"):
        ridge("x.rank()").term_table("x")
    with pytest.raises(ValueError, match="holds nothing about them"):
        penreg.load(KEPT / "multinomial-1.penreg").importance  # noqa: B018


def test_explaining_new_rows_reads_the_training_rows_only_once(monkeypatch):
    res = ridge("ns(x, 2) * h")
    first = res.explain(DATA[:3])
    monkeypatch.delattr("penreg.explain.components.Inputs.of_training")
    assert_frame_equal(res.explain(DATA[:3]), first)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_grid_is_no_finer_than_the_data(dtype):
    data = DATA.assign(z=np.exp(DATA.x / 2).round(1).astype(dtype))
    tenths = 10 * ridge("z", data).term_table("z").index
    assert data.z.nunique() > 21 >= len(tenths) > 10
    assert_allclose(tenths, np.round(tenths), atol=1e-5)


def test_a_curves_table_interpolates_to_its_predictions():
    data = DATA.assign(count=np.random.default_rng(0).poisson(np.exp(np.sin(2 * DATA.x))))
    res = penreg.lasso("count ~ s(x)", data, family="poisson").fit(0.01, n_lambdas=3)
    table, baseline = res.term_table("x"), res.explain(data[:1])["Baseline"].iloc[0]
    assert_allclose(baseline + np.interp(data.x, table.index, table["effect"]), res.predict(which="linear"))
    assert f"baseline of {np.exp(baseline):.3f}" in " ".join(str(res.summary()).split())


@pytest.mark.parametrize("form", ["formula", "option", "dask", "absorbed"])
def test_shares_and_centring_count_exposure(form, tmp_path):
    data = DATA.assign(years=np.where(DATA.h == "u", 0.02, DATA.w) * (1 + (DATA.x > 0)))
    data = data.assign(span=np.log(data.years), count=data["count"] + 1)
    terms = "x + absorb(h)" if form == "absorbed" else "x * h + z"
    formula = f"count ~ {terms}" + " + offset(log(years))" * (form != "option")
    rows = dd.from_pandas(data, npartitions=2) if form == "dask" else data
    model = penreg.ridge(
        formula, rows, family="poisson", weights="w", offset="span" if form == "option" else None
    )
    model.fit(0.05, n_lambdas=2).save(tmp_path / "fit")
    res, mass = penreg.load(tmp_path / "fit"), data.w * data.years / (data.w @ data.years)
    shares, parts = mass.groupby(data.h).sum(), res.explain(data).drop(columns=["Baseline", "Offset"])
    assert_allclose(res.term_table("h")["share"], shares)
    assert_allclose(mass @ parts, 0, atol=1e-12)
    assert_allclose(res.importance[parts.columns], np.sqrt(mass @ parts**2))
    by_level = res.predict(data.iloc[[0, 0, 0, 0]].assign(h=[*"uvw", "new"]), "linear", unseen="average")
    assert_allclose(by_level.iloc[3], by_level.iloc[:3] @ shares.to_numpy())


@pytest.mark.parametrize("method", ["explain", "predict_interval"])
def test_tables_by_row_map_over_partitions(method):
    res = penreg.lasso("y ~ log(z) + h + C(k) + size + g", DATA).fit(cv=3, n_lambdas=5)
    call, rows = getattr(res, method), dd.from_pandas(DATA, npartitions=3)
    for lazy in rows.map_partitions(call), call(rows):
        assert_frame_equal(lazy.compute(scheduler="synchronous"), call(DATA))
    with pytest.raises(ValueError, match="never saw"):
        call(DATA[:2].assign(g="new"))


def test_limits_of_an_unpenalized_fit_are_those_of_least_squares():
    res = penreg.lasso("y ~ x + h", DATA).fit(lambda_=0)
    table, fit = res.term_table("x", level=0.9), res.effects("x", level=0.9).iloc[0]
    distances = np.abs(table.index - table.share @ table.index)
    assert_allclose(table.upper - table.lower, distances * (fit.upper - fit.lower), rtol=1e-6)
    gappy = penreg.lasso("count ~ x + g", GAPPY, missing="impute", family="poisson").fit(0.01)
    for name in "xg":
        assert gappy.term_table(name, level=0.9)["ratio_upper"].isna().tolist()[-2:] == [False, True]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_limits_of_curves_hold_the_truth_beside_nested_factors_and_gaps(family):
    rng, n = np.random.default_rng(0), 1500
    rows = pd.DataFrame({"x": rng.uniform(-2, 2, n), "town": rng.zipf(1.5, n).clip(max=60)})
    rows = rows.assign(region=(rows.town % 4).map("r{}".format), town=rows.town.map("t{}".format))
    rows["seldom"] = np.where(rng.random(n) < 0.01, rng.normal(size=n), np.nan)
    eta = 0.5 * np.sin(2 * rows.x) + 0.4 * (rows.region == "r1")
    rows["y"] = rng.normal(eta, 0.5) if family == "gaussian" else rng.poisson(np.exp(1 + eta))
    res = penreg.lasso("y ~ s(.) + pairs(.)", rows, family=family, missing="impute").fit(cv=2)
    table = res.term_table("x", level=0.95)
    truth = 0.5 * (np.sin(2 * table.index) - np.sin(2 * rows.x).mean())
    assert np.mean((table.lower <= truth) & (truth <= table.upper)) > 0.85
    assert (table.upper - table.lower).mean() < 0.3
    assert np.isfinite(res.term_table("region", level=0.95)[["lower", "upper"]]).all(axis=None)
