"""What is particular to the robust, overdispersed, ordinal and competing-risks families."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import gammaln
from sklearn.linear_model import QuantileRegressor
from sklearn.metrics import mean_pinball_loss
from statsmodels.miscmodels.ordinal_model import OrderedModel

import penreg
from penreg.families import FineGray, Huber, NegativeBinomial, Quantile, Tweedie
from penreg.families.base import Target
from penreg.penalties import MCP, Lasso, Ridge
from penreg.sklearn import PenalizedClassifier, PenalizedRegressor
from tests.cases import simulate
from tests.optimality import assert_optimal
from tests.tables import EFRON, FAMILY_NAMED

GRADES = ["poor", "fair", "good", "fine"]


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 240
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=list("abc"))
    eta, trials = (0.8 * data.a - 0.5 * data.b).to_numpy(), rng.integers(0, 7, n)
    wins = rng.binomial(trials, 1 / (1 + np.exp(-eta)))
    return data.assign(
        y=eta + rng.standard_t(3, n),
        count=rng.poisson(rng.gamma(2, 3 * np.exp(eta))),
        even=rng.binomial(5, 1 / (1 + np.exp(-eta))),
        cost=rng.gamma(rng.poisson(np.exp(eta))),
        grade=pd.cut(rng.logistic(eta), [-99, -1, 0, 1, 99], labels=GRADES),
        wins=wins,
        losses=trials - wins,
        time=np.ceil(8 * rng.exponential(np.exp(-eta))),
        status=rng.choice(["alive", "relapse", "death"], n),
        w=rng.uniform(0.5, 2, n),
    )


def unpenalized(response, data, family, **options):
    return penreg.lasso(f"{response} ~ a + b + c", data, family=family, **options).fit(lambda_=0)


def test_negative_binomial_is_statsmodels(table):
    res = unpenalized("count", table, "negative_binomial")
    expected = smf.negativebinomial("count ~ a + b + c", table).fit(method="newton", disp=0)
    assert_allclose([*res.params, res.family_params["alpha"]], expected.params, rtol=1e-6)
    assert_allclose([res.llf, res.aic], [expected.llf, expected.aic])
    fixed = unpenalized("count", table, NegativeBinomial(res.family_params["alpha"]))
    assert_allclose([*fixed.params, fixed.llf, fixed.aic + 2], [*res.params, res.llf, res.aic], rtol=1e-7)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.floats(-2, 12), st.floats(-4, 2), st.booleans())
def test_the_compiled_negative_binomial_loss_is_the_least_over_alpha(seed, level, log_alpha, whole):
    rng, shape = np.random.default_rng(seed), np.exp(-log_alpha)
    eta = level + rng.normal(size=(1, 1, 40))
    y = rng.poisson(rng.gamma(shape, np.exp(eta[0]) / shape)) * (1.0 if whole else 0.7)
    size, mu = np.exp(np.linspace(-8, 9, 3000))[:, None], np.exp(eta[0])
    terms = gammaln(y + size) - gammaln(size) - size * np.log1p(mu / size) - y * np.log1p(size / mu)
    poisson = (y * eta - mu).sum()
    best = max(terms.sum(axis=1).max(), poisson) - gammaln(y + 1).sum()
    if y.any():
        assert NegativeBinomial().log_likelihood(Target(y, None), eta[0], 1.0) == pytest.approx(
            best, abs=1e-3
        )


def test_counts_with_no_overdispersion_get_poissons_fit(table):
    res, poisson = (unpenalized("even", table, name) for name in ("negative_binomial", "poisson"))
    assert res.family_params["alpha"] == 0 and "alpha is 0" in res.summary().as_text()
    assert_allclose([*res.params, res.llf], [*poisson.params, poisson.llf], rtol=1e-6)


def test_a_poisson_summary_names_overdispersion_only_where_it_is_plain(table, tmp_path):
    res = unpenalized("count", table, "poisson")
    res.save(tmp_path / "fit")
    for each in res, penreg.load(tmp_path / "fit"):
        assert "overdispersed" in str(each.summary()) and "negative_binomial" in str(each.summary())
    for seed in range(10):
        assert "overdispersed" not in str(simulate("poisson", seed=seed).fit().summary())


@pytest.mark.parametrize(("power", "copies"), [(1.1, 1), (1.5, 4), (1.8, 1)])
def test_tweedie_is_statsmodels(table, power, copies):
    data = pd.concat([table] * copies, ignore_index=True)  # enough rows for the likelihood's spline
    res, family = unpenalized("cost", data, Tweedie(power), weights="w"), sm.families.Tweedie(var_power=power)
    expected = smf.glm("cost ~ a + b + c", data, family=family, var_weights=data.w).fit(tol=1e-13)
    assert_allclose([*res.params, res.deviance], [*expected.params, expected.deviance], rtol=1e-6)
    assert res.llf == pytest.approx(expected.llf, rel=1e-7)


def test_ordinal_is_statsmodels(table):
    res = unpenalized("grade", table, "ordinal")
    peer = OrderedModel(table.grade, table[list("abc")], distr="logit")
    expected = peer.fit(method="newton", disp=0)
    assert_allclose(res.params, expected.params[:3], atol=1e-5)
    assert_allclose(res.family_params, peer.transform_threshold_params(expected.params)[1:-1], atol=1e-5)
    assert_allclose([res.llf, res.aic], [expected.llf, expected.aic])
    assert list(res.family_params.index) == ["poor|fair", "fair|good", "good|fine"]
    assert list(res.predict(table).columns) == GRADES
    assert_allclose(res.predict(table), expected.predict(), atol=1e-5)
    assert res.predict(table, "class").tolist() == res.predict(table).idxmax(axis=1).tolist()


def test_two_ordered_classes_are_logistic_regression():
    case = simulate("binomial", penalty=MCP())
    ordinal, binomial = case.but(family=FAMILY_NAMED["ordinal"]).fit(), case.fit()
    assert_allclose(ordinal.coef_path, binomial.coef_path.iloc[:, 1:], atol=1e-5)
    assert ordinal.family_params.item() == pytest.approx(-binomial.params["Intercept"], abs=1e-5)


@pytest.mark.parametrize("lone", [-1, 1.5, 7])
def test_a_class_that_a_fold_lacks_is_scored_with_its_neighbour(table, lone):
    data = table.assign(grade=table.grade.cat.codes.mask(table.index == 0, lone))
    res = penreg.lasso("grade ~ a + b + c", data, family="ordinal").fit(cv=3, n_lambdas=10)
    assert np.isfinite(res.path[["cv_mean", "cv_se"]]).all(axis=None) and {"a", "b"} <= set(res.selected)
    found = res.validate(cv=3)
    assert np.isfinite(found.scores["estimate"]).all() and found.predictions.loc[0, lone] == 0
    assert_allclose(found.predictions.sum(axis=1), 1)


def test_successes_and_failures_are_statsmodels(table):
    res, tried = unpenalized("cbind(wins, losses)", table, "binomial"), table.query("wins + losses > 0")
    expected = smf.glm("wins + losses ~ a + b + c", tried, family=sm.families.Binomial()).fit()
    assert_allclose([*res.params, res.deviance, res.aic], [*expected.params, expected.deviance, expected.aic])
    assert res.nobs == len(tried) and len(res.predict()) == len(table)
    assert res.score(table)["deviance"] == pytest.approx(res.deviance / (tried.wins + tried.losses).sum())
    weighted = unpenalized("cbind(wins, losses)", tried, "binomial", weights="w")
    shares = tried.assign(
        share=tried.wins / (tried.wins + tried.losses), w=tried.w * (tried.wins + tried.losses)
    )
    assert_allclose(weighted.params, unpenalized("share", shares, "binomial", weights="w").params)


def test_fine_gray_is_cmprsk_on_tied_times():
    expected = json.loads((Path(__file__).parent / "reference/fine_gray.json").read_text())
    data = pd.DataFrame(expected["data"])
    res = penreg.lasso("Surv(time, status) ~ a + b", data, family=FineGray(1), ties="breslow").fit(lambda_=0)
    assert_allclose([*res.params, res.llf], [*expected["params"], expected["llf"]], rtol=1e-7)
    assert_allclose(res.predict_incidence(data[:3], expected["times"]), expected["incidence"], rtol=1e-7)


def test_fine_gray_with_strata_and_efrons_ties():
    row = FAMILY_NAMED["fine-gray"]._replace(
        options={"family": FineGray(1)}, likelihood=EFRON, stratified=True
    )
    case = simulate(row, weighted=True, penalty=MCP())
    case.weights[::7] = 0
    assert_optimal(case, case.fit())


def test_without_censoring_the_incidence_scores_are_plain_ones(table, tmp_path):
    data = table.query("status != 'alive'")
    with pytest.warns(UserWarning, match="No row has the status censored='alive'"):
        unpenalized("Surv(time, status)", data, FineGray("relapse", "alive")).save(tmp_path / "fit")
    res, failed = penreg.load(tmp_path / "fit"), (data.status == "relapse") & (data.time <= 5)
    brier = ((res.predict_incidence(data, 5)[5] - failed) ** 2).mean()
    assert res.score(data, times=5)["brier_5"] == pytest.approx(brier)
    with pytest.raises(ValueError, match="Use predict_incidence"):
        res.predict_survival(data)


@pytest.mark.parametrize("family", ["huber", Quantile(0.8)], ids=str)
@pytest.mark.parametrize("penalty", [Lasso(), MCP(), Ridge()], ids=repr)
def test_the_responses_units_only_rescale_a_robust_fit(table, family, penalty):
    def fit(y):
        model = penreg.Model(y, table[list("abc")], penalty=penalty, family=family)
        return model.fit(cv=3, n_lambdas=15, adaptive=penalty == Lasso())

    res = fit(table.y)
    for factor in 1e-6, 1e6:
        other = fit(factor * (table.y + 1000))
        assert_allclose(other.predict() / factor - 1000, res.predict(), atol=1e-5)
        assert_allclose(other.family_params / factor, res.family_params, rtol=1e-6)


@pytest.mark.parametrize("size", [30, 1e9])
def test_gross_outliers_leave_hubers_fit_alone(table, size):
    data = table.assign(y=table.y + size * (table.index % 10 == 0))
    clean, res = (penreg.mcp("y ~ a + b + c", each, family="huber").fit(cv=4) for each in (table, data))
    assert_allclose(res.params[["a", "b"]], clean.params[["a", "b"]], atol=0.1)
    assert res.family_params["delta"] < 1.3 * clean.family_params["delta"]


@pytest.mark.parametrize(("response", "rows"), [("y", 240), ("y", 20), ("cost", 240), ("count", 60)])
@pytest.mark.parametrize("tau", [0.1, 0.5, 0.95])
def test_the_quantile_objective_is_within_a_percent_of_the_linear_programs(table, response, rows, tau):
    X, y = table[list("abc")][:rows].to_numpy(), table[response][:rows].to_numpy()
    res = penreg.Model(y, X, penalty=Lasso(), family=Quantile(tau), standardize=False).fit(0.01)
    exact = QuantileRegressor(quantile=tau, alpha=0.01).fit(X, y)
    own = mean_pinball_loss(y, res.predict(X), alpha=tau) + 0.01 * res.params[1:].abs().sum()
    assert own <= 1.01 * (
        mean_pinball_loss(y, exact.predict(X), alpha=tau) + 0.01 * np.abs(exact.coef_).sum()
    )
    assert res.score(X, y)["pinball"] == pytest.approx(mean_pinball_loss(y, res.predict(X), alpha=tau))


@pytest.mark.parametrize(
    "family", ["huber", Quantile(0.9), "negative_binomial", "tweedie", "ordinal"], ids=str
)
def test_a_response_that_is_mostly_one_value(table, family):
    data = table.assign(count=table["count"].where(table["count"] > 12, 0))
    res = penreg.lasso("count ~ a + b + c", data, family=family).fit(cv=3, n_lambdas=20)
    assert (data["count"] == 0).mean() > 0.75 and res.path["converged"].all() and res.params["a"] > 0


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("y", Huber(1.0)),
        ("count", NegativeBinomial(0.5)),
        ("cost", "tweedie"),
        ("cbind(wins, losses)", "binomial"),
    ],
    ids=str,
)
def test_dask_gives_the_same_fit(table, response, family):
    res, expected = (unpenalized(response, each, family) for each in (dd.from_pandas(table, 2), table))
    assert_allclose([*res.params, res.deviance], [*expected.params, expected.deviance], rtol=1e-6)
    assert "Deviance" in res.summary().as_text()


@pytest.mark.parametrize(
    ("response", "family"),
    [("count", NegativeBinomial(0.5)), ("cost", "tweedie"), ("cbind(wins, losses)", "binomial")],
    ids=str,
)
def test_absorbed_levels_are_unpenalized_indicators(table, response, family):
    res, expected = (
        penreg.lasso(f"{response} ~ a + b + {term}", table, family=family).fit(lambda_=0)
        for term in ("absorb(status)", "status")
    )
    assert_allclose(res.predict(table), expected.predict(table), rtol=1e-6)
    assert res.aic == pytest.approx(expected.aic) and res.family_params.equals(expected.family_params)


@pytest.mark.parametrize(
    ("response", "family"),
    [("y", "huber"), ("y", "quantile"), ("count", "negative_binomial"), ("grade", "ordinal")],
)
def test_what_needs_all_the_rows_is_refused_on_dask_and_with_absorb(table, response, family):
    with pytest.raises(ValueError, match=r"cannot be fitted on Dask data: .* all the rows"):
        unpenalized(response, dd.from_pandas(table, 2), family)
    with pytest.raises(ValueError, match=r"absorb\(\) is not available"):
        penreg.lasso(f"{response} ~ a + absorb(status)", table, family=family)


@pytest.mark.parametrize(
    ("response", "family", "message"),
    [
        ("y", "negative_binomial", "negative values in rows"),
        ("y", "tweedie", "negative values in rows"),
        ("cbind(wins, losses - 1)", "binomial", "negative number of failures in rows"),
        ("cbind(wins, losses)", "poisson", 'needs family="binomial"'),
        ("status", "ordinal", "with no order"),
        ("C(status)", "ordinal", "with no order"),
        ("y", "ordinal", "at most 200"),
        ("Surv(time, status)", FineGray("cure", "alive"), "cause 'cure' never occurs in 'status'"),
        ("Surv(time - 1, time, status)", FineGray("death", "alive"), "late entry"),
        ("Surv(time, status)", "cox", "FineGray"),
        ("Surv(time, status)", "fine_gray", "Say which status"),
    ],
)
def test_a_response_that_does_not_suit(table, response, family, message):
    with pytest.raises(ValueError, match=message):
        unpenalized(response, table, family)


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        (Quantile, 1, "tau must be less than 1"),
        (Quantile, -0.1, "tau must be greater than 0"),
        (Huber, 0, "delta must be greater than 0"),
        (NegativeBinomial, -1, "alpha must be at least 0"),
        (Tweedie, 2, "power must be between 1 and 2"),
        (FineGray, 0, "cause and censored are both 0"),
    ],
)
def test_a_setting_out_of_range(kind, value, message):
    with pytest.raises(ValueError, match=message):
        kind(value)


def test_the_estimators_take_the_families(table):
    X = table[list("abc")]
    for response, family in (
        ("y", "huber"),
        ("y", Quantile(0.9)),
        ("count", "negative_binomial"),
        ("cost", "tweedie"),
    ):
        fitted = PenalizedRegressor("lasso", 0, family=family).fit(X, table[response])
        assert_allclose(fitted.predict(X), unpenalized(response, table, family).predict(), atol=1e-8)
    fitted = PenalizedClassifier("lasso", 0, family="ordinal").fit(X, table.grade)
    res = unpenalized("grade", table, "ordinal")
    assert fitted.classes_.tolist() == sorted(GRADES) and fitted.coef_.shape == (1, 3)
    assert_allclose(fitted.predict_proba(X), res.predict()[sorted(GRADES)], atol=1e-8)
    assert (fitted.classes_[fitted.decision_function(X).argmax(axis=1)] == fitted.predict(X)).all()
    with pytest.raises(ValueError, match="ordered=True"):
        PenalizedClassifier(family="ordinal").fit(X, table.status)
    with pytest.raises(ValueError, match="does not fit"):
        PenalizedRegressor(family=FineGray(1)).fit(X, table.y)
