import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st

import penreg
from penreg.matrices.indicators import Indicators

FORMULA = "y ~ x1 + x2 + x3 + absorb(firm) + absorb(year) + offset(shift)"
FAMILIES = {
    "gaussian": sm.families.Gaussian(),
    "binomial": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
}


def panel(family="gaussian", n=600, firms=15, seed=0):
    rng = np.random.default_rng(seed)
    firm, year, level = rng.integers(firms, size=n), rng.integers(2001, 2006, size=n), rng.normal(size=firms)
    data = pd.DataFrame(rng.normal(size=(n, 3)) + level[firm, None], columns=["x1", "x2", "x3"])
    data = data.assign(firm=[f"f{k}" for k in firm], year=year, shift=rng.normal(size=n) / 4)
    eta = (0.5 * data.x1 - 0.4 * data.x2 + level[firm] / 2 + (year - 2003) / 5 + data["shift"]).to_numpy()
    draws = {
        "gaussian": lambda: eta + rng.normal(size=n),
        "binomial": lambda: rng.binomial(1, 1 / (1 + np.exp(-eta))),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "gamma": lambda: rng.gamma(3, np.exp(eta) / 3),
    }
    return data.assign(y=draws[family](), w=rng.integers(1, 4, size=n))


def dummies(data):
    return pd.get_dummies(data[["firm", "year"]].astype(str)).to_numpy(float)


@pytest.mark.parametrize("family", FAMILIES)
def test_without_a_penalty_it_is_the_fit_with_indicators(family):
    data = panel(family)
    res = penreg.lasso(FORMULA, data, family=family, weights="w").fit(lambda_=0)
    expected = smf.glm(
        "y ~ x1 + x2 + x3 + C(firm) + C(year)",
        data,
        family=FAMILIES[family],
        offset=data["shift"],
        var_weights=data.w,
    ).fit(tol=1e-13)
    assert list(res.params.index) == ["Intercept", "x1", "x2", "x3"]
    np.testing.assert_allclose(res.params[1:], expected.params[res.params.index[1:]], atol=1e-7)
    np.testing.assert_allclose(res.predict(data), expected.fittedvalues, rtol=1e-6, atol=1e-7)
    np.testing.assert_allclose(res.resid, expected.resid_response, atol=1e-5)
    assert res.deviance == pytest.approx(expected.deviance) and res.df_resid == expected.df_resid


@pytest.mark.parametrize("family", FAMILIES)
def test_every_lambda_is_optimal_in_the_columns_and_in_the_levels(family):
    data = panel(family)
    res = penreg.lasso(FORMULA, data, family=family).fit(cv=None, n_lambdas=12)
    X, D = data[["x1", "x2", "x3"]].to_numpy(), dummies(data)
    spread = (X - D @ np.linalg.lstsq(D, X, rcond=None)[0]).std(axis=0)
    assert not res.at(res.lambdas[0]).selected and res.at(res.lambdas[0] * 0.999).selected
    for lambda_ in res.lambdas:
        at = res.at(lambda_)
        score = at.resid.to_numpy() / (at.fittedvalues.to_numpy() if family == "gamma" else 1) / len(data)
        gradient, signs = score @ X / spread, np.sign(at.params.to_numpy()[1:])
        assert np.abs(score @ D).max() < 1e-9
        assert np.where(signs, np.abs(gradient - lambda_ * signs), np.abs(gradient) - lambda_).max() < 1e-7


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("whole", [["f0"], [f"f{k}" for k in range(15)]])
def test_each_fold_learns_its_own_levels_and_fits_the_others_on_the_rows_held_out(family, whole):
    data, lambdas = panel(family, n=200).eval("y = y + 1"), [0.2, 0.02]
    data["fold"] = np.where(data.firm.isin(whole), data.firm.str[1:].astype(int), np.arange(200)) % 3
    res = penreg.lasso(FORMULA, data, family=family).fit(cv="fold", lambdas=lambdas)
    total = np.zeros(2)
    for _, held_out in data.groupby("fold"):
        part = penreg.lasso(FORMULA, data.drop(held_out.index), family=family).fit(cv=None, lambdas=lambdas)
        new = pd.get_dummies(held_out.firm).filter(whole).astype(float)
        for k, lambda_ in enumerate(lambdas):
            eta = part.at(lambda_).predict(held_out, which="linear", unseen="average")
            if new.size:
                eta += new @ sm.GLM(held_out.y, new, FAMILIES[family], offset=eta).fit(tol=1e-12).params
            total[k] += FAMILIES[family].deviance(held_out.y, FAMILIES[family].link.inverse(eta))
    np.testing.assert_allclose(res.path["cv_mean"], total / 200, rtol=1e-6)


def test_a_shock_to_each_held_out_year_does_not_change_the_choice_of_lambda():
    data = panel()
    shocked = data.assign(y=data.y + 50 * np.sin(data.year))
    plain, other = (penreg.lasso(FORMULA, each, time="year").fit(n_lambdas=10) for each in (data, shocked))
    np.testing.assert_allclose(other.path["cv_mean"], plain.path["cv_mean"], rtol=1e-8)


def test_an_unseen_level_follows_the_option():
    data = panel()
    res, new = penreg.mcp(FORMULA, data, weights="w").fit(), data[:1].assign(firm="new")
    with pytest.raises(ValueError, match="'firm' has the level 'new'"):
        res.predict(new)
    assert res.predict(pd.concat([new, data[1:2]]), unseen="missing").isna().tolist() == [True, False]
    as_each_row = res.predict(new.loc[new.index.repeat(len(data))].assign(firm=data.firm.to_numpy()))
    assert res.predict(new, unseen="average").item() == pytest.approx(np.average(as_each_row, weights=data.w))


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_level_with_no_finite_effect_changes_no_coefficient(family):
    data = panel(family)
    data.loc[data.firm == "f1", "y"] = 0
    whole, rest = (
        penreg.lasso(FORMULA, rows, family=family).fit(lambda_=0.01)
        for rows in (data, data[data.firm != "f1"])
    )
    np.testing.assert_allclose(whole.params, rest.params, atol=1e-8)
    assert whole.predict(data[data.firm == "f1"]).max() < 1e-12
    assert penreg.lasso(FORMULA, data, family=family).fit(cv=3, n_lambdas=5).path["cv_mean"].max() < 2


def test_a_column_that_the_factors_explain_gets_no_coefficient():
    data = panel().assign(age=lambda d: 1e6 + d.year / 7 - d.firm.str.len() * np.pi)
    res = penreg.lasso(FORMULA + " + age", data).fit(lambda_=0)
    assert res.params["age"] == 0
    np.testing.assert_allclose(res.params[:4], penreg.lasso(FORMULA, data).fit(lambda_=0).params)


def test_spellings():
    data = panel().drop(columns=["w", "shift"])
    expected = penreg.lasso("y ~ x1 + x2 + x3 + absorb(firm) + absorb(year)", data).fit(lambda_=0.1).params
    for formula in "y ~ . + absorb(firm, year)", "y ~ 0 + . + absorb(year) + absorb(firm, firm)":
        np.testing.assert_allclose(penreg.lasso(formula, data).fit(lambda_=0.1).params, expected)
    crossed = penreg.lasso("y ~ . + absorb(firm:year)", data).fit(lambda_=0)
    np.testing.assert_allclose(
        crossed.fittedvalues, smf.ols("y ~ x1 + x2 + x3 + firm:C(year)", data).fit().fittedvalues
    )

    def absorb(x):
        return x**2

    assert penreg.lasso("y ~ absorb(x1)", data).exog_names == ["Intercept", "absorb(x1)"]


def test_it_is_relaxed_validated_and_saved(tmp_path):
    data = panel("poisson")
    res = penreg.lasso(FORMULA, data, family="poisson").fit(cv=3, n_lambdas=6, relax=[0]).at(0.3)
    kept = penreg.lasso(
        f"y ~ {' + '.join(res.selected)} + absorb(firm, year) + offset(shift)", data, family="poisson"
    )
    np.testing.assert_allclose(res.fittedvalues, kept.fit(lambda_=0).fittedvalues, rtol=1e-6)
    res.save(tmp_path / "fit")
    loaded = penreg.load(tmp_path / "fit")
    assert loaded.predict(data).equals(res.predict(data)) and loaded.df_resid == res.df_resid
    assert loaded.at("min").score(data).equals(res.at("min").score(data))
    scores = res.at("min").validate(cv=3).scores.loc["deviance"]
    assert scores["apparent"] < scores["estimate"] < 1.3 * scores["apparent"]


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("Surv(w, y > 0) ~ x1 + absorb(firm)", "cox", r"Use strata\(\)"),
        ("year ~ x1 + absorb(firm)", "multinomial", "not available for the multinomial"),
        ("y + x2 ~ x1 + absorb(firm)", "gaussian", "several responses"),
        ("y ~ x1:absorb(firm)", "gaussian", "cannot be part of an interaction"),
        ("I(year > 2002) ~ x1 + absorb(year)", "binomial", "response"),
    ],
)
def test_refusals(formula, family, message):
    with pytest.raises(ValueError, match=message):
        penreg.lasso(formula, panel(), family=family).fit()


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.lists(st.integers(1, 25), min_size=1, max_size=3), st.integers(5, 60))
def test_least_squares_on_codes_is_that_on_indicators(seed, sizes, n):
    rng, starts = np.random.default_rng(seed), np.cumsum([0, *sizes])
    codes = (rng.integers(sizes, size=(n, len(sizes))) + starts[:-1]).astype(np.int32)
    indicators, values, root = Indicators(codes, starts), rng.normal(size=n), rng.uniform(0.3, 3, n)
    D = np.eye(starts[-1])[codes].sum(axis=1)
    expected = values - D @ np.linalg.lstsq(D * root[:, None], values * root, rcond=None)[0]
    np.testing.assert_allclose(indicators.residuals(values, root**2), expected, atol=1e-9)
    excess = indicators.rank() + 1 - np.linalg.matrix_rank(D)
    assert excess == 0 or (excess > 0 and len(sizes) > 2)
