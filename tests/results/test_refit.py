"""`refit` against statsmodels' formulas, and against penreg's own unpenalized fits."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import penreg
from penreg.penalties import Lasso


def draw(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(150, 4)), range(500, 650), ["a", "b", "noise", "shift"])
    eta = 0.7 * data.a - 0.6 * data.b
    return data.assign(
        shift=data["shift"] / 10,
        amount=np.exp(eta + rng.normal(size=150) / 3),
        count=rng.poisson(np.exp(eta)),
        label=np.where(eta + rng.logistic(size=150) > 0, "yes", "no"),
        kind=pd.cut(eta + rng.logistic(size=150), [-99, -1, 1, 99], labels=["low", "mid", "high"]),
        start=(start := rng.integers(0, 3, 150)),
        stop=start + np.ceil(3 * rng.exponential(np.exp(-eta))),
        event=rng.random(150) < 0.8,
        site=rng.choice(["p", "q"], 150),
        w=rng.integers(0, 4, 150),
    )


@pytest.fixture
def table():
    return draw(0)


@pytest.fixture
def other():
    return draw(1)


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("amount", {"weights": "w"}),
        ("count", {"family": "poisson", "offset": "shift"}),
        ("kind", {"family": "ordinal"}),
        ("Surv(stop, event)", {"family": "cox"}),
    ],
    ids=str,
)
def test_without_data_it_is_the_unpenalized_fit_and_has_no_pvalues(table, other, response, options, tmp_path):
    res = penreg.lasso(f"{response} ~ a + noise + b", table, **options).fit(cv=3, n_lambdas=5, tol=1e-10)
    refit = res.at({"amount": 0.3, "kind": 0.06}.get(response, 0.12)).refit()
    truth = penreg.lasso(f"{response} ~ a + b", table, **options).fit(0, tol=1e-10)
    assert refit.selected == ["a", "b"] and not hasattr(refit, "pvalues")
    assert_allclose(refit.predict(other), truth.predict(other), 1e-6)
    assert "penalty only selected the columns" in str(refit.summary())
    assert_allclose(refit.effects().se, res.effects().se, 1e-6)  # which still knows of every column
    refit.save(tmp_path / "fit")
    assert penreg.load(tmp_path / "fit").predict(other).equals(refit.predict(other))


@pytest.mark.parametrize("weighted", [False, True])
def test_least_squares(table, other, weighted):
    other.loc[503, "noise"] = other.loc[504, "amount"] = np.nan
    res = penreg.lasso("amount ~ a + noise + b", table, weights="w" if weighted else None).fit(0.3)
    rows = other.dropna().query("w > 0") if weighted else other.dropna()
    truth = smf.wls("amount ~ a + b", rows, weights=rows.w) if weighted else smf.ols("amount ~ a + b", rows)
    refit = res.refit(other)
    assert type(refit.model) is type(truth) and refit.model.endog_names == "amount"
    for name in ("params", "bse", "resid"):
        pd.testing.assert_series_equal(getattr(refit, name), getattr(truth.fit(), name))


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("amount", "gaussian"),
        ("amount", "gamma"),
        ("count", "poisson"),
        ("count", sm.families.NegativeBinomial(alpha=0.5)),
        ("label", "binomial"),
        ("label", sm.families.Binomial(sm.families.links.Probit())),
    ],
)
def test_glms_keep_their_weights_offset_and_link(table, other, response, family):
    options = {"family": family, "weights": "w", "offset": "shift"}
    refit = penreg.lasso(f"{response} ~ a + noise + b", table, **options).fit(0.1).refit(other)
    truth = penreg.lasso(f"{response} ~ a + b", other, **options).fit(0, tol=1e-10)
    assert isinstance(refit.model, sm.GLM) and refit.nobs == truth.nobs
    pd.testing.assert_series_equal(refit.params, truth.params, atol=1e-5)
    assert refit.deviance == pytest.approx(truth.deviance)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("response", ["Surv(stop, event)", "Surv(start, stop, event)"])
def test_cox_keeps_its_risk_sets(table, other, response, ties):
    options = {"family": "cox", "ties": ties, "offset": "shift"}
    refit = (
        penreg.lasso(f"{response} ~ a + noise + b + strata(site)", table, **options)
        .fit(0.15)
        .refit(other.assign(site=other.site + "2"))
    )
    truth = penreg.lasso(f"{response} ~ a + b + strata(site)", other, **options).fit(0, tol=1e-10)
    assert refit.model.exog_names == ["a", "b"]
    assert_allclose(refit.params, truth.params, atol=1e-7)
    assert refit.llf == pytest.approx(truth.llf)


def test_multinomial(table, other):
    res = penreg.lasso("kind ~ a + b", other, family="multinomial").fit(0, tol=1e-10)
    refit = penreg.lasso("kind ~ a + b", table, family="multinomial").fit(0.01).refit(other)
    assert_allclose(refit.predict(), res.predict(), atol=1e-7)
    assert "high" in refit.summary().as_text()


def test_sparse_columns_without_an_intercept(table):
    x = table[["a", "noise", "b"]].clip(0).to_numpy()
    y = x @ [3, 0, -3] + table["shift"].to_numpy()
    refit = penreg.Model(y[:75], sp.csr_array(x[:75]), penalty=Lasso(), intercept=False).fit(0.3)
    refit = refit.refit(sp.csr_array(x[75:]), endog=y[75:])
    assert list(refit.params.index) == ["x1", "x3"]
    assert_allclose(refit.params, np.linalg.lstsq(x[75:, [0, 2]], y[75:], rcond=None)[0])


def test_nothing_selected(table):
    refit = penreg.lasso("amount ~ a", table).fit(99).refit()
    assert refit.params.to_dict() == pytest.approx({"Intercept": table.amount.mean(), "a": 0})


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("amount + count ~ a", {}, "one response"),
        ("kind ~ a", {"family": "multinomial", "weights": "w"}, "weights to statsmodels' MNLogit"),
        ("Surv(stop, event) ~ a", {"family": "cox", "weights": "w"}, "weights to statsmodels' PHReg"),
        ("Surv(stop, event) ~ a", {"family": "cox"}, "no column is selected"),
    ],
)
def test_models_that_statsmodels_lacks(table, other, formula, options, message):
    with pytest.raises(ValueError, match=message):
        penreg.lasso(formula, table, **options).fit(0.1 if "weights" in options else 99).refit(other)


def test_more_columns_than_rows(table, other):
    with pytest.raises(ValueError, match="too many for 3 rows"):
        penreg.ridge("amount ~ a + b + noise", table[:3]).fit(1).refit()
    with pytest.raises(ValueError, match="more coefficients than rows"):
        penreg.ridge("amount ~ a + b + noise", table).fit(1).refit(other[:3])


@pytest.mark.parametrize("formula", ["amount ~ a + b", "event ~ site"])
def test_the_training_rows_are_refused(table, other, formula):
    res = penreg.lasso(formula, table).fit(0)
    for rows in table, table.sample(40, random_state=0), pd.concat([table, other]):
        with pytest.raises(ValueError, match="chose the columns"):
            res.refit(rows)
    assert res.refit(other).nobs == 150
    with pytest.raises(ValueError, match="no errors or p-values for 'cov_type'"):
        res.refit(cov_type="HC3")


def test_classes_keep_the_fits_order(table, other):
    res = penreg.lasso("label ~ a + b", table, family="binomial").fit(0)
    flipped = other.assign(label=pd.Categorical(other.label, ["yes", "no"]))
    assert_allclose(res.refit(flipped).params, res.refit(other).params)


def test_options_reach_statsmodels_with_groups_on_the_rows_used(table, other):
    data = table.assign(a=table.a.mask(table.index < 505), clinic=[f"c{i % 15}" for i in range(150)])
    res, used = penreg.lasso("amount ~ a + b", other).fit(lambda_=0), data.dropna()
    plain, codes = smf.ols("amount ~ a + b", used), pd.factorize(used.clinic)[0]
    assert_allclose(res.refit(data, cov_type="HC3").bse, plain.fit(cov_type="HC3").bse)
    for groups in "clinic", data.clinic, codes:
        found = res.refit(data, cov_type="cluster", cov_kwds={"groups": groups})
        assert_allclose(found.bse, plain.fit(cov_type="cluster", cov_kwds={"groups": codes}).bse)
    clustered = penreg.lasso("amount ~ a + b", other.assign(clinic=data.clinic), cluster="clinic").fit(0)
    assert_allclose(clustered.refit(data).bse, found.bse)
    with pytest.raises(ValueError, match="rows are related"):
        clustered.refit(data.drop(columns="clinic"))
    cox = penreg.lasso("Surv(stop, event) ~ a + b", other, family="cox").fit(lambda_=0)
    truth = sm.PHReg(used.stop, used[["a", "b"]], used.event, ties="efron").fit(groups=codes)
    assert_allclose(cox.refit(data, cov_type="cluster", cov_kwds={"groups": "clinic"}).bse, truth.bse)
    with pytest.raises(ValueError, match="For a Cox fit, cov_type is"):
        cox.refit(data, cov_type="HC3")


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1"])
def test_absorbed_factors_count_as_their_indicators(table, other, cov_type):
    data = table.assign(firm=np.arange(150) % 20, w=table.w + 1)
    other = other.assign(firm=np.arange(150) % 9 + 15)
    res = penreg.lasso("amount ~ a + b + absorb(firm) + absorb(site)", other, weights="w").fit(lambda_=0)
    found = res.refit(data, cov_type=cov_type)
    truth = smf.wls("amount ~ a + b + C(firm) + site", data, weights=data.w).fit(cov_type=cov_type)
    assert_allclose(found.conf_int(), truth.conf_int().loc[["a", "b"]])
    with pytest.raises(ValueError, match="leverage of absorb"):
        res.refit(data, cov_type="HC3")
    with pytest.raises(ValueError, match="cannot pass absorb"):
        penreg.lasso("count ~ a + absorb(site)", other, family="poisson").fit(lambda_=0).refit(data)
