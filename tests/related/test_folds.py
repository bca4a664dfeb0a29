"""What the call says of the rows, and the folds that follow from it."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn.model_selection import TimeSeriesSplit

import penreg

FEW = {"n_lambdas": 8, "lambda_min_ratio": 0.05}


@pytest.fixture(scope="module")
def panel():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"firm": np.repeat(np.arange(20), 12), "year": np.tile(2000 + np.arange(12), 20)})
    data = data.assign(x=rng.normal(size=240), z=rng.normal(size=240), sector=data.firm // 2)
    return data.assign(y=data.x + rng.normal(size=20)[data.firm] + rng.normal(size=240))


def related(res):
    return res._view.about.related


def test_folds_keep_a_cluster_whole_and_the_dot_leaves_it_out(panel):
    res = penreg.lasso("y ~ . - year - sector", panel, cluster="firm").fit(**FEW)
    assert list(res.params.index) == ["Intercept", "x", "z"]
    assert (res.folds.groupby(panel.firm).nunique() == 1).all()


@pytest.mark.parametrize(
    ("formula", "options", "fitting", "clusters", "together"),
    [
        ("y ~ x", {}, {}, {}, {}),
        ("y ~ x", {}, {"cv_groups": "firm"}, {"firm": 20}, {"firm": 20}),
        ("y ~ x", {"cluster": "sector"}, {"cv_groups": "firm"}, {"sector": 10}, {"firm": 20}),
        ("y ~ x", {"cluster": ["firm", "year"]}, {}, {"firm": 20, "year": 12}, {"firm": 20}),
        ("y ~ x + cluster(firm)", {}, {}, {"firm": 20}, {"firm": 20}),
        ("y ~ x + absorb(year) + absorb(sector)", {}, {}, {"sector": 10}, {}),
        ("y ~ x + absorb(firm)", {"cluster": "sector"}, {}, {"sector": 10}, {}),
        ("y ~ x + absorb(firm)", {"cluster": False}, {}, {}, {}),
        ("y ~ x + C(firm)", {"cluster": "firm"}, {}, {"firm": 20}, {}),
        ("y ~ lag(x, by=firm)", {}, {}, {"firm": 20}, {}),
        ("Surv(exp(y), z > -1) ~ x + strata(firm)", {"family": "cox"}, {}, {"strata": 20}, {"strata": 20}),
    ],
)
def test_clusters_are_inferred(panel, formula, options, fitting, clusters, together):
    found = related(penreg.lasso(formula, panel, **options).fit(**FEW, **fitting))
    assert (found.clusters, found.together) == (clusters, together)


@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ x", {"time": "year"}), ("y ~ x + lag(x, by=firm)", {})],
    ids=["time", "lag"],
)
def test_folds_only_predict_later_rows(panel, formula, options):
    data = panel.sample(frac=1, random_state=0) if options else panel
    res = penreg.lasso(formula, data, **options).fit(**FEW)
    years = data.year.loc[res.folds.index].to_numpy()
    (splits,) = res._view.fit.splits
    assert len(splits.names) >= 5
    assert all(years[training].max() < years[held].min() for training, held in splits)
    later = penreg.lasso(formula, data.assign(y=data.y + 9 * (data.year == 2011)), **options).fit(**FEW)
    first, second = (each.validate().predictions[data.year < 2011] for each in (res, later))
    assert first.notna().any()
    assert_allclose(first, second, rtol=1e-5)


def test_outer_folds_keep_the_gap_of_the_fits_own(panel):
    res = penreg.lasso("y ~ x", panel).fit(cv=TimeSeriesSplit(3, gap=7), **FEW)
    fit = res._view.fit
    (outer,) = type(fit.plan.cv).of(4, 1, 0).outer(fit.rows("folds"), fit.plan.cv)
    assert [held.min() - training.max() - 1 for training, held in outer.splits] == [7] * 4


@pytest.mark.parametrize(
    ("change", "options", "fitting", "message"),
    [
        (
            {"firm": lambda d: d.firm.where(d.index != 3)},
            {"cluster": "firm"},
            {},
            "no cluster label for row 3",
        ),
        ({"year": lambda d: d.year.where(d.index != 3)}, {"time": "year"}, {}, "no period label for row 3"),
        ({"firm": 1}, {"cluster": "firm"}, {}, "same cluster"),
        ({}, {"cluster": ["firm", "year", "sector"]}, {}, "one column or two"),
        ({}, {"time": "year"}, {"cv": 12}, "more folds than the 11 periods"),
        ({"count": 1.5}, {"freq_weights": "count"}, {}, "whole numbers"),
    ],
)
def test_refusals(panel, change, options, fitting, message):
    with pytest.raises(ValueError, match=message):
        penreg.lasso("y ~ x", panel.assign(**change), **options).fit(**fitting)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x + z", "gaussian"),
        ("I(y > 0) ~ x + z", "binomial"),
        ("exp(y / 3) ~ x + z", "gamma"),
        ("y ~ x + z", "huber"),
        ("Surv(exp(y), z > -1) ~ x", "cox"),
    ],
)
@pytest.mark.parametrize("weights", [None, "w"])
def test_freq_weights_give_the_fit_of_the_repeated_rows(panel, formula, family, weights):
    data = panel.assign(count=panel.index % 4, w=1 + panel.index % 3)
    options = {"family": family, "weights": weights}
    res = penreg.mcp(formula, data, freq_weights="count", **options).fit(**FEW)
    repeated = penreg.mcp(formula, data.loc[data.index.repeat(data["count"])], **options).fit(**FEW)
    assert (res.nobs, res.df_resid) == (repeated.nobs, repeated.df_resid)
    columns = ["deviance", "aic", "bic", "cv_mean", "cv_se"]
    assert_allclose(res.path[columns], repeated.path[columns], rtol=1e-5)


def test_a_table_of_large_counts_is_not_expanded():
    table = pd.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": np.array([5, 3, 2, 6]) * 10**9})
    res = penreg.lasso("y ~ x", table, family="binomial", freq_weights="n").fit(lambda_=0, cv=5)
    wanted = smf.glm("y ~ x", table, family=sm.families.Binomial(), freq_weights=table.n).fit()
    assert_allclose([*res.params, res.aic, res.df_resid], [*wanted.params, wanted.aic, wanted.df_resid], 1e-6)
    assert_allclose(res.path.cv_mean.iloc[-1], wanted.deviance / table.n.sum(), 1e-4)


def test_a_lag_does_not_cross_clusters(panel):
    with pytest.raises(ValueError, match="from one cluster of 'firm' into the next"):
        penreg.lasso("y ~ x + lag(y)", panel, cluster="firm").fit(**FEW)
    res = penreg.lasso("y ~ x + lag(y, by=firm)", panel, cluster="firm").fit(**FEW)
    assert res.nobs == 220 and "no earlier row" in " ".join(str(res.summary()).split())
