"""`effects`, `test_terms` and `contrast`, against statsmodels, R and derivatives taken numerically.

The simulations of their coverage and size are in benchmarks/effect_coverage.py.
"""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.multitest import multipletests

import penreg
from penreg.inference.estimates import Unpenalized
from penreg.inference.sample import EstimationSample
from penreg.inference.tables import clustered_rows
from penreg.penalties import MCP, Lasso, Ridge
from penreg.solver.newton import SmallLasso

LIMITS = ["estimate", "se", "lower", "upper"]
QUICK = {"n_lambdas": 1, "cv": None, "n_jobs": 1}
SHAPES = pytest.mark.parametrize("shape", [(400, 4), (120, 70)], ids=["every control", "selected controls"])


def fit(formula, data, **options):
    return penreg.lasso(formula, data, **options).fit(**QUICK)


def table(n, p, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, p))).add_prefix("x").assign(g=rng.choice(list("abcd"), n))
    return data.assign(y=data.x0 + (data.g == "b") / 2 + rng.normal(size=n) * np.exp(data.x1 / 3))


def test_a_small_gaussian_model_is_least_squares_with_hc2():
    data = table(200, 3).assign(w=1 + np.arange(200) % 3)
    res = fit("y ~ x0 + x1 + g + offset(x2)", data, weights="w")
    truth = smf.wls("I(y - x2) ~ x0 + x1 + g", data, weights=data.w).fit(cov_type="HC2")
    found, terms = res.effects(), res.test_terms()
    assert list(found) == [*LIMITS, "pvalue", "qvalue", "df"]
    assert_allclose(found.estimate, truth.params[found.index], 1e-10)
    assert_allclose(found.se, truth.bse[found.index], 1e-10)
    assert_allclose(found.qvalue, multipletests(found.pvalue, method="fdr_bh")[1])
    assert_allclose(terms.statistic["g"], truth.wald_test(np.eye(6)[1:4], scalar=True).statistic)
    assert terms.df["g"] == 3
    assert_allclose(terms.pvalue[["x0", "x1"]], found.pvalue[["x0", "x1"]])
    gap, expected = res.contrast({"g": "b"}, {"g": "d"}), truth.t_test([0, 1, 0, -1, 0, 0])
    assert_allclose(gap[["estimate", "se"]].iloc[0], [expected.effect.item(), expected.sd.item()])
    moved = res.contrast({"x0": 1, "x2": 5}, {"x0": 0, "x2": 2})
    assert_allclose(moved.estimate, truth.params["x0"] + 3)


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
@pytest.mark.parametrize("clustered", [False, True])
@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "probit"])
def test_many_rows_approach_statsmodels_robust_errors(family, clustered):
    rng, data = np.random.default_rng(1), table(5000, 3)
    site = rng.integers(250, size=5000)
    eta = data.x0 / 2 + rng.normal(size=250)[site] / 2
    y = {"gaussian": data.y + eta, "poisson": rng.poisson(np.exp(eta))}.get(family, data.y + eta > 0) * 1.0
    data = data.assign(y=y, x1=data.x1 + rng.normal(size=250)[site], w=rng.uniform(1, 2, 5000))
    source = sm.families.Binomial(sm.families.links.Probit())
    source = source if family == "probit" else getattr(sm.families, family.title())()
    robust = {"cov_type": "cluster", "cov_kwds": {"groups": site}} if clustered else {"cov_type": "HC0"}
    truth = smf.glm("y ~ x0 + x1 + g", data, family=source, var_weights=data.w).fit(**robust)
    res = fit("y ~ x0 + x1 + g", data, family=source if family == "probit" else family, weights="w")
    found = res.effects(cluster=site if clustered else None)
    # They differ by the bias correction, which is of the order of columns over rows.
    assert_allclose(found.estimate, truth.params[found.index], 3 * 6 / 5000, 1 / 5000)
    assert_allclose(found.se, truth.bse[found.index], 0.03 if family == "probit" else 0.01)
    assert ("ratio" in found) == (family in ("binomial", "poisson"))
    if "ratio" in found:
        assert_allclose(
            found[["ratio", "ratio_lower", "ratio_upper"]], np.exp(found[["estimate", "lower", "upper"]])
        )


def test_a_treatment_of_equal_clusters_is_a_t_test_of_their_means():
    site = np.arange(240) // 10
    data = table(240, 2).assign(treated=1.0 * (site < 12))
    means = data.y.groupby(site).mean()
    found = fit("y ~ treated", data).effects(cluster=site).iloc[0]
    truth = stats.ttest_ind(means[:12], means[12:])
    assert_allclose(found.estimate / found.se, truth.statistic)
    assert_allclose(found[["lower", "upper"]], truth.confidence_interval())


def melanoma():
    data, i = penreg.datasets.load("melanoma"), np.arange(205)
    stop = np.ceil(data.time / 365)
    return data.assign(stop=stop, start=np.where(i % 3, 0, np.minimum(stop - 1, 2)), w=1 + i % 4, site=i % 41)


def unpenalized(res, cluster=None):
    data = EstimationSample(clustered_rows(res._view, "effects()", cluster), res._view.about.problem)
    return Unpenalized(data, np.arange(data.p), data.null.eta)


@pytest.mark.parametrize(
    ("ties", "from_r"),
    [  # coxph(..., weights=w, cluster=site): the coefficients, and their robust errors
        ("efron", [0.13638866469, 0.01553570195, 0.03383012392, 0.01101484401]),
        ("breslow", [0.13052117493, 0.01504494647, 0.03117495542, 0.01057762509]),
    ],
)
def test_cox_scores_are_those_of_r(ties, from_r):
    data = melanoma()
    res = fit(
        "Surv(start, stop, died) ~ thickness + age + strata(sex)", data, family="cox", weights="w", ties=ties
    )
    plain = unpenalized(res, data.site.to_numpy())
    scores = plain.data.by_cluster(plain.at.scores(plain.whitening @ plain.basis))
    assert_allclose(np.ravel([plain.coefs, np.linalg.norm(scores, axis=1)] * plain.units), from_r, 1e-6)
    found = res.effects(cluster="site")
    assert (abs(found.estimate - from_r[:2]) < 0.25 * found.se).all()
    assert (found.se / from_r[2:]).between(1, 1.25).all()


@pytest.mark.parametrize(("left", "family"), [("Surv(start, stop, died)", "cox"), ("died", "binomial")])
def test_the_bias_correction_follows_the_hessians_log_determinant(left, family):
    plain = unpenalized(fit(f"{left} ~ thickness + age + ulcer", melanoma(), family=family, weights="w"))

    def log_det(eta):
        at = plain.data.curvature(eta)
        columns = plain.basis if family == "cox" else np.vstack([plain.basis, np.ones(205)])
        return np.linalg.slogdet(at.times(columns) @ columns.T)[1]

    slopes = [
        (log_det(plain.at.eta + 1e-4 * each) - log_det(plain.at.eta - 1e-4 * each)) / 2e-4
        for each in plain.basis
    ]
    assert_allclose(plain.unbiased - plain.coefs, plain.whitening @ slopes * plain.at.dispersion / 2, 1e-5)


def confounded(seed, n=150, p=200):
    """The dose has the effect 0.5. Its confounders move the response too little to be selected for that."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p))
    x[:, 0] += x[:, 1:4].sum(axis=1)
    return x[:, 0] / 2 + x[:, 1:4].sum(axis=1) / 5 + x[:, 9] + rng.normal(size=n), x


def test_confounders_are_found_and_the_answer_is_their_regression():
    y, x = confounded(0)
    found = penreg.Model(y, x, penalty=Lasso()).fit(**QUICK).effects("x1")
    controls = [int(name[1:]) - 1 for name in found.attrs["controls"]["x1"]]
    assert {1, 2, 3, 9} <= set(controls) and len(controls) < 15
    truth = sm.OLS(y, sm.add_constant(x[:, [0, *controls]])).fit(cov_type="HC2")
    assert_allclose(found[["estimate", "se"]].iloc[0], [truth.params[1], truth.bse[1]])


def test_the_dose_is_estimated_without_bias():
    fits = (penreg.Model(*confounded(seed), penalty=Lasso()).fit(**QUICK) for seed in range(40))
    found = pd.concat([each.effects("x1") for each in fits])
    z = (found.estimate - 0.5) / found.se
    assert abs(z.mean()) < 0.45 and 0.7 < z.std() < 1.35


def test_the_answer_depends_on_neither_the_penalty_nor_the_other_terms_asked_for():
    y, x = confounded(1, 80, 30)
    whole = penreg.Model(y, x, penalty=Lasso()).fit(**QUICK).effects()
    for penalty in MCP(), Ridge():
        some = penreg.Model(y, x, penalty=penalty).fit(0.1, cv=None).effects(["x7", "x1"])
        assert_allclose(some[LIMITS], whole.loc[["x7", "x1"], LIMITS])


@pytest.mark.parametrize("clustered", [False, True])
def test_sparse_and_very_wide_columns_give_the_dense_answer(clustered, monkeypatch):
    y, x = confounded(2, 120, 80)
    x[abs(x) < 0.8], site = 0, np.arange(120) // 4 if clustered else None
    x[:, 5] = np.arange(120) // 4 % 2

    def effects(exog):
        res = penreg.Model(y, exog, penalty=Lasso(), weights=1 + np.arange(120) % 2).fit(**QUICK)
        return res.effects(["x1", "x2", "x6"], cluster=site)

    dense = effects(x)
    assert_allclose(effects(sp.csc_array(x)), dense, 1e-8)
    monkeypatch.setattr("penreg.inference.controls.MOST_GRAM", 10)
    assert_allclose(effects(x), dense, 1e-8)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.floats(-6, 6), st.floats(-6, 6), st.booleans())
def test_units_origins_order_and_the_scale_of_weights_do_not_matter(seed, units, heavy, binary):
    (y, x), rng = confounded(seed, 120, 40), np.random.default_rng(seed)
    weights, order = rng.uniform(1, 2, 120), rng.permutation(120)
    y = (y + 3 * rng.normal(size=120) > 0) if binary else y

    def effect(y, x, weights):
        model = penreg.Model(
            y, x, penalty=Lasso(), weights=weights, family="binomial" if binary else "gaussian"
        )
        return model.fit(**QUICK).effects("x1")[LIMITS]

    moved = effect(y[order], (x[order] + 50) * 10**units, weights[order] * 10**heavy)
    assert_allclose(moved * 10**units, effect(y, x, weights), 1e-5)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(2, 60))
def test_a_small_lasso_meets_its_optimality_conditions(seed, width):
    rng, lasso = np.random.default_rng(seed), SmallLasso(60)
    for _ in range(2):  # the second starts from what the first left behind
        x = rng.normal(size=(30, width)) + rng.normal(size=(30, 1))
        hessian, linear, thresholds = x.T @ x, x.T @ rng.normal(size=30), rng.uniform(1, 4, width)
        coefs = lasso.solve(hessian, linear, thresholds)
        pull = linear - hessian @ coefs
        assert (abs(pull) <= thresholds + 1e-7).all()
        assert_allclose(pull[coefs != 0], (np.sign(coefs) * thresholds)[coefs != 0], atol=1e-7)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("cluster", [False, "firm", "pair", "across"])
def test_an_absorbed_factor_is_its_indicators(family, cluster):
    rng, i = np.random.default_rng(0), np.arange(360)
    data = table(360, 2).assign(firm=i // 15, pair=i // 3, across=i % 22)
    data["y"] = rng.poisson(np.exp(data.x0 / 2 + data.firm / 20))
    absorbed = fit("y ~ x0 + x1 + absorb(firm)", data, family=family)
    plain = fit("y ~ x0 + x1 + C(firm)", data, family=family, penalty_factor={"firm": 0, "x0": 0, "x1": 0})
    found, expected = (each.effects(["x0", "x1"], cluster=cluster) for each in (absorbed, plain))
    assert_allclose(found[LIMITS], expected[LIMITS], 1e-5)


def test_two_absorbed_factors_and_levels_that_say_nothing():
    rng, i = np.random.default_rng(0), np.arange(400)
    data = table(400, 2).assign(firm=i // 10, year=i % 10)
    plain = smf.ols("y ~ x0 + x1 + C(firm) + C(year)", data).fit(cov_type="HC2")
    found = fit("y ~ x0 + x1 + absorb(firm) + absorb(year)", data).effects(cluster=False)
    assert_allclose(found.estimate, plain.params[found.index])
    assert_allclose(found.se, plain.bse[found.index], 1e-3)
    data["y"] = rng.poisson(np.exp(data.x0 / 2), 400) * (data.firm > 4)
    whole, rest = (fit("y ~ x0 + absorb(firm)", rows, family="poisson") for rows in (data, data[50:]))
    assert_allclose(whole.effects(cluster="firm"), rest.effects(cluster="firm"), 1e-6)
    with pytest.raises(ValueError, match="differ in an absorbed factor"):
        whole.contrast({"x0": 1, "firm": 7}, {"x0": 0, "firm": 8})
    assert_allclose(whole.contrast({"x0": 1}, {"x0": 0}), whole.effects())
    probit = sm.families.Binomial(sm.families.links.Probit())  # it has no conditional likelihood
    with pytest.raises(ValueError, match=r"levels of only 2\.0 observations"):
        fit("y ~ x1 + absorb(pair)", data.assign(y=i % 2, pair=i // 2), family=probit).effects()


@pytest.mark.parametrize("family", ["huber", penreg.families.Quantile(0.7)], ids=str)
def test_robust_effects_cover_under_heavy_and_uneven_noise(family):
    held, widths = [], []
    for seed in range(25):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(400, 5))
        y = x[:, 1:] @ [1, -1, 0, 0.5] + rng.standard_t(1.5, 400) * (1 + (x[:, 0] > 0))
        model = penreg.Model(y, x, family=family, penalty=penreg.penalties.Lasso())
        found = model.fit(n_lambdas=1, cv=None).effects(level=0.8)[1:]
        held += [(found.lower < [1, -1, 0, 0.5]) & (found.upper > [1, -1, 0, 0.5])]
        widths += [found.upper - found.lower]
    assert 0.7 < np.mean(held) < 0.9 and np.mean(widths) < 0.45


def test_a_persistent_series_gets_longer_blocks():
    from scipy.signal import lfilter

    def df(rho):
        x, y = lfilter([1], [1, -rho], np.random.default_rng(0).normal(size=(2, 1600)))
        return fit("y ~ x", pd.DataFrame({"x": x, "y": y}), time=np.arange(1600)).effects().df.item()

    assert df(0.95) < 7 and df(0.0) > 30


def reasons(res, terms, method="effects", **options):
    with pytest.warns(UserWarning, match="cannot be estimated"):
        found = getattr(res, method)(terms, **options)
    assert list(found.index[found.isna().all(axis=1)]) == list(found.attrs["reasons"])
    assert found.drop(list(found.attrs["reasons"])).notna().all(axis=None)
    return found.attrs["reasons"]


@SHAPES
def test_what_cannot_be_estimated_is_nan_with_the_reason(shape):
    data, i = table(*shape), np.arange(shape[0])
    data = data.assign(
        twin=2 * data.x1 + 1, total=data.x2 + data.x3, same=3.0, once=1.0 * (i == 5), out=i % 7
    )
    res = fit("y ~ .", data, penalty_factor={"out": np.inf})
    assert reasons(res, ["x0", "x1", "total", "same", "once", "out"]) == {
        "x1": "it is a copy or a combination of 'twin'",
        "total": "it is a copy or a combination of 'x2', 'x3'",
        "same": "it is constant",
        "once": "it rests on a single row, whose noise cannot be measured",
        "out": "its penalty_factor of inf keeps it out",
    }
    assert "fits exactly" in reasons(fit("y ~ .", data.assign(y=data.x0)), "x0")["x0"]


@SHAPES
def test_clusters_and_absorbed_levels_can_hide_an_effect(shape):
    site = np.arange(shape[0]) % 24
    data = table(*shape).assign(site=site, treated=1.0 * (site == 0))
    assert (
        "single cluster" in reasons(fit("y ~ . - site", data), ["x0", "treated"], cluster="site")["treated"]
    )
    assert "absorbed factor" in reasons(fit("y ~ . + absorb(site)", data), ["x0", "treated"])["treated"]
    assert list(reasons(fit("y ~ x0 + C(site)", data), None, "test_terms", cluster="site")) == ["C(site)"]
    with pytest.warns(UserWarning) as caught:
        fit("y ~ bs(x0, df=6)", data).test_terms(cluster="g")
    assert "only 4 clusters" in str(caught[0].message) and "so few clusters" in str(caught[1].message)


@SHAPES
@pytest.mark.parametrize(("left", "family"), [("y", "binomial"), ("y", "poisson"), ("Surv(t, y)", "cox")])
def test_a_separated_level_spoils_only_its_own_effect(shape, left, family):
    data = table(*shape)
    data = data.assign(y=1 * ((data.y > 0) & (data.g != "c")), t=np.random.default_rng(1).random(len(data)))
    res = fit(f"{left} ~ .", data, family=family)
    found = reasons(res, ["x0", "g"])
    assert list(found) == ["g[T.c]"] and "separated" in found["g[T.c]"]
    assert list(reasons(res, ["x0", "g"], "test_terms")) == ["g"]


def test_complete_separation_leaves_no_effect():
    data = table(200, 3)
    assert len(reasons(fit("y ~ .", data.assign(y=data.x0 > 0), family="binomial"), None)) == 6


def test_levels_without_a_reference_are_compared_with_their_mean():
    data = table(300, 2)
    levels, plain = fit("y ~ .", data, coding="levels"), fit("y ~ .", data)
    gaps = np.append(0, plain.effects("g").estimate)
    assert_allclose(
        levels.effects("g").estimate, gaps - gaps @ data.g.value_counts(normalize=True).sort_index()
    )
    assert_allclose(levels.test_terms("g"), plain.test_terms("g"))


def test_a_joint_test_leaves_out_a_level_of_one_row():
    data = table(300, 2)
    found = fit("y ~ .", data.assign(g=data.g.mask(data.index == 0, "e"))).test_terms("g")
    assert_allclose(found, fit("y ~ .", data[1:]).test_terms("g"), 1e-5)


def test_a_contrast_under_a_spline_and_an_interaction():
    data, formula = table(400, 3), "y ~ bs(x0, df=4) * x1 + x2"
    a, b = data[["x0", "x1", "x2"]][:3].assign(x1=1, x2=0), {"x0": 0.0, "x1": 1}
    res, truth = fit(formula, data), smf.ols(formula, data).fit()
    found = res.contrast(a.drop(columns="x2"), b)
    assert_allclose(found.estimate, truth.predict(a) - truth.predict(a.assign(x0=0.0)))
    assert res.contrast(b, b)[LIMITS].to_numpy().tolist() == [[0, 0, 0, 0]]
    for first, second, message in [
        ({"x0": 1}, {"x0": 0}, "depends on 'x1'"),
        ({"x00": 1}, {"x00": 0}, "no variable 'x00'. Did you mean 'x0'"),
        ({"g": "a"}, {"g": "b"}, "no variable 'g'"),
        ({"x2": 1}, b, "Only one of a and b"),
        ({"x2": np.nan}, {"x2": 0}, "a has a missing value"),
        (data[:2], data[:3], "a has 2 rows and b has 3"),
    ]:
        with pytest.raises(ValueError, match=message):
            res.contrast(first, second)


def test_clusters_follow_the_rows_that_are_used():
    data = table(300, 3).assign(site=np.arange(300) // 10, w=1.0)
    gaps = data.assign(x1=data.x1.mask(data.index < 7), w=1.0 * (data.index < 280))
    expected = fit("y ~ x0 + x1", data[7:280]).effects(cluster="site")
    for cluster in "site", data.site, data.site.astype(str).tolist():
        assert_allclose(fit("y ~ x0 + x1", gaps, weights="w").effects(cluster=cluster), expected)


def test_refusals(tmp_path):
    data = table(60, 3)
    res = fit("y ~ .", data)
    res.save(tmp_path / "fit")
    loaded = penreg.load(tmp_path / "fit")
    for call, message in [
        (lambda: res.effects("x00"), "Did you mean 'x0'"),
        (lambda: res.effects("Intercept"), "not an effect"),
        (lambda: res.effects(level=95), "level"),
        (lambda: res.effects(cluster=np.zeros(60)), "same cluster"),
        (lambda: res.effects(cluster=data.g.mask(data.index == 3)), "no cluster label for row 3"),
        (loaded.effects, r"effects\(\) needs the training data"),
        (loaded.test_terms, "needs the training data"),
        (lambda: loaded.contrast({"x0": 1}, {"x0": 0}), "needs the training data"),
        (fit("g ~ x0", data, family="multinomial").effects, "multinomial family"),
        (fit("y + x1 ~ x0", data).effects, "several responses"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_the_forest_plot_draws_the_table():
    res = fit("Surv(time, died) ~ age + ulcer + thickness", melanoma(), family="cox")
    found, ax = res.effects(level=0.9), res.plot_effects(level=0.9)
    assert (ax.get_xscale(), ax.get_xlabel()) == ("log", "Hazard ratio, with 90% interval")
    assert [label.get_text() for label in ax.get_yticklabels()] == list(found.index)
    assert_allclose(
        [ends[:, 0] for ends in ax.collections[0].get_segments()], found[["ratio_lower", "ratio_upper"]]
    )
    ax = res.plot_effects(found, max_rows=1, standardized=True)
    name = found.pvalue.idxmin()
    spread = res.model.exog[name].std(ddof=0)
    assert_allclose(ax.collections[1].get_offsets()[0, 0], found.ratio[name] ** spread)
    with pytest.raises(ValueError, match="drawn as it is"):
        res.plot_effects(found, cluster="site")


def test_curves_and_merged_levels_use_columns_that_the_response_did_not_choose():
    data = table(600, 3).assign(age=np.random.default_rng(1).uniform(20, 80, 600))
    data["y"] += ((data.age - 40) / 20) ** 2
    res = fit("y ~ x0 + s(age) + fuse(g)", data)
    gap = res.contrast({"age": 60}, {"age": 40}).iloc[0]
    assert gap.lower < 1 < gap.upper < gap.lower + 1
    # With columns that ignore the response the estimate is linear in it, which no search would be.
    parts = [fit("y ~ x0 + s(age) + fuse(g)", data.assign(y=y)) for y in (data.x2, data.y - data.x2)]
    for method, arguments in ("contrast", [{"age": 60}, {"age": 40}]), ("effects", []):
        whole, *summands = (getattr(each, method)(*arguments).estimate for each in (res, *parts))
        assert_allclose(whole, sum(summands))
    assert list(res.effects().index) == [*(f"fuse(g)[{level}]" for level in "abcd"), "x0"]
    assert res.test_terms().df.to_dict() == {"fuse(g)": 3, "x0": 1, "s(age)": 10}
    with pytest.raises(ValueError, match="curve has no single effect"):
        res.effects("age")
    with pytest.raises(ValueError, match="not available under pairs"):
        fit("y ~ pairs(x0, x1, x2)", data).effects()


def test_dask_data_is_refused_and_progress_counts_terms(capsys):
    dd, data = pytest.importorskip("dask.dataframe"), table(60, 3).drop(columns="g")
    res = fit("y ~ .", dd.from_pandas(data, 2))
    for call in res.effects, res.stability:
        with pytest.raises(ValueError, match="needs the rows in memory"):
            call()
    fit("y ~ .", data).effects(progress=True)
    assert "terms" in capsys.readouterr().err


@pytest.mark.parametrize("idle", [0, 60], ids=["all are controls", "controls are selected"])
@pytest.mark.parametrize("matrix", [np.asarray, sp.csc_array])
def test_clustering_keeps_the_indicators_of_the_clusters_as_controls(idle, matrix, monkeypatch):
    rng, firm = np.random.default_rng(0), np.repeat(np.arange(30), 8)
    quality = rng.normal(size=30)[firm]
    price, dummies = quality + 0.5 * rng.normal(size=240), np.eye(30)[firm, 1:]
    y = 2 * quality + 0.5 * rng.normal(size=240)  # the price has no effect, but follows the quality
    x = np.column_stack([price, dummies, rng.normal(size=(240, idle))])
    res = penreg.Model(y, matrix(x), penalty=penreg.penalties.Lasso()).fit(n_lambdas=1, cv=None)
    found, within = res.effects("x1", cluster=firm).iloc[0], sm.OLS(y, sm.add_constant(x[:, :30])).fit()
    assert found["estimate"] == pytest.approx(within.params[1], abs=0.05 if idle else 1e-9)
    assert found["se"] == pytest.approx(within.bse[1], rel=0.3)
    monkeypatch.setattr("penreg.inference.controls.MOST_ENTRIES", 1000)
    with pytest.raises(ValueError, match=r"29 columns are always controls.*absorb"):
        res.effects("x1", cluster=firm)
