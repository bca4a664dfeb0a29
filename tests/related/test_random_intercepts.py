import sqlite3

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import penreg
from penreg.solver import variances
from tests.related.tables import R, table

FORMULA = "y ~ x + z + noise + (1 | school)"


def pupils(schools=30, n=400, seed=0, spread=1.0):
    rng = np.random.default_rng(seed)
    school = rng.integers(schools, size=n)
    room = 3 * school + rng.integers(3, size=n)
    data = pd.DataFrame({"school": school, "room": room, "year": rng.integers(5, size=n)})
    data = data.assign(x=rng.normal(size=n), z=rng.normal(size=schools)[school], noise=rng.normal(size=n))
    effects = spread * (rng.normal(size=schools)[school] + rng.normal(size=3 * schools)[room] / 2)
    eta = 2 + data.x - data.z + effects + np.sin(data.year)
    return data.assign(
        y=eta + rng.normal(size=n), amount=rng.gamma(2, np.exp(eta / 2) / 2), w=rng.integers(1, 4, n)
    )


def covariance(data, found, weights=1.0):
    noise = np.eye(len(data)) * found["Residual"] / np.asarray(weights)
    return noise + sum(
        found[name] * np.equal.outer(*[data[name].to_numpy()] * 2) for name in found.index[:-1]
    )


def marginal(data, res, found, weights=1.0):
    residuals = data.y - res.predict(data.assign(school=-1, room=-1, year=-1))
    return stats.multivariate_normal(cov=covariance(data, found, weights)).logpdf(residuals)


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("schools", "n", "nested"), [(30, 400, False), (400, 1000, False), (30, 400, True)])
def test_without_a_penalty_it_is_mixedlm(schools, n, nested):
    data = pupils(schools, n)
    res = penreg.lasso(FORMULA + " + (1 | room)" * nested, data).fit(lambda_=0)
    parts = {"re_formula": "1", "vc_formula": {"room": "0 + C(room)"}} if nested else {}
    expected = smf.mixedlm("y ~ x + z + noise", data, groups="school", **parts).fit(reml=False, gtol=1e-7)
    np.testing.assert_allclose(res.params, expected.fe_params, atol=1e-5)
    np.testing.assert_allclose(
        res.variances, [*expected.cov_re.iloc[0], *expected.vcomp, expected.scale], rtol=1e-4
    )
    effects = pd.Series({level: each.iloc[0] for level, each in expected.random_effects.items()})
    np.testing.assert_allclose(res.random_effects("school"), effects, atol=1e-4)
    np.testing.assert_allclose(res.fittedvalues, expected.fittedvalues, atol=1e-4)
    assert res.llf == pytest.approx(expected.llf, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "formula", "family"),
    [
        ("cbpp", "cbind(incidence, size - incidence) ~ C(period) + (1 | herd)", "binomial"),
        ("logit", "y ~ x + z + (1 | subject) + (1 | item)", "binomial"),
        ("poisson", "count ~ x + z + (1 | item) + (1 | subject)", "poisson"),
        ("negative_binomial", "count ~ x + z + (1 | subject)", "negative_binomial"),
        ("crossed", "amount ~ x + z + (1 | subject) + (1 | item)", "gaussian"),
    ],
)
def test_without_a_penalty_it_is_lme4(name, formula, family):
    res = penreg.mcp(formula, table("cbpp" if name == "cbpp" else "made"), family=family).fit(lambda_=0)
    # glmer.nb has the Fisher weights in its determinant, where penreg has the observed ones.
    expected, close = R[name], 2e-2 if name == "negative_binomial" else 2e-5
    np.testing.assert_allclose(res.params, expected["params"], atol=close)
    assert res.variances.to_dict() == pytest.approx(expected["variances"], abs=close)
    assert res.llf == pytest.approx(expected["llf"], abs=10 * close)
    assert res.family_params.get("alpha") == pytest.approx(expected.get("alpha"), abs=close)
    for factor, effects in expected["effects"].items():
        np.testing.assert_allclose(res.random_effects(factor), effects, atol=close)
    if name not in ("cbpp", "poisson"):  # those are overdispersed, which only a sandwich allows for
        found = res.effects()
        np.testing.assert_allclose(found.estimate, res.params[1:], atol=1e-5)
        np.testing.assert_allclose(found.se, expected["se"][1:], rtol=0.3)


def laplace(data, eta, variance, log_density):
    total = 0.0
    for _, rows in data.groupby("school").indices.items():

        def loss(u, rows=rows):
            return u * u / (2 * variance) - log_density(rows, eta[rows] + u).sum()

        best = optimize.minimize_scalar(loss, tol=1e-10)
        total -= (
            best.fun
            + np.log(variance * (loss(best.x + 1e-3) + loss(best.x - 1e-3) - 2 * best.fun) / 1e-6) / 2
        )
    return total


@pytest.mark.parametrize("family", ["gamma", "negative_binomial", "probit"])
def test_other_families_maximize_laplaces_approximation(family):
    data = pupils(8, 120)
    y = {"gamma": data.amount, "probit": (data.y > 2) * 1.0}.get(family, data.amount.round()).to_numpy()
    given = sm.families.Binomial(sm.families.links.Probit()) if family == "probit" else family
    res = penreg.lasso("y ~ x + (1 | school)", data.assign(y=y), family=given).fit(lambda_=0)

    def llf(intercept, slope, variance, own=None):
        density = {
            "gamma": lambda rows, eta: stats.gamma.logpdf(y[rows], 1 / own, scale=np.exp(eta) * own),
            "negative_binomial": lambda rows, eta: stats.nbinom.logpmf(
                y[rows], 1 / own, 1 / (1 + own * np.exp(eta))
            ),
            "probit": lambda rows, eta: stats.norm.logcdf((2 * y[rows] - 1) * eta),
        }
        return laplace(data, intercept + slope * data.x.to_numpy(), variance, density[family])

    best = np.array([*res.params, *res.variances, *res.family_params])
    assert res.llf == pytest.approx(llf(*best), abs=1e-3)
    for step in 1e-3 * np.eye(len(best)):
        assert abs(llf(*best + step) - llf(*best - step)) / 2e-3 < 0.02


@settings(max_examples=6, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from([["school"], ["room", "year"], ["year", "school", "room"]]))
def test_every_lambda_is_optimal_in_the_columns_and_in_the_variances(seed, factors):
    data = pupils(10, 90, seed, spread=seed % 3)
    formula = "y ~ x + z + noise" + "".join(f" + (1 | {name})" for name in factors)
    res = penreg.lasso(formula, data, weights="w", standardize=False).fit(cv=None, n_lambdas=5)
    for lambda_ in res.lambdas:
        at = res.at(lambda_)
        found, signs = at.variances, np.sign(at.params.to_numpy()[1:])
        assert at.llf == pytest.approx(marginal(data, at, found, data.w))
        for name in found.index:
            for change in 1e-3, -min(1e-3, found[name]):
                assert marginal(data, at, found + change * (found.index == name), data.w) <= at.llf + 1e-7
        X = data[["x", "z", "noise"]].to_numpy()
        scores = np.linalg.solve(
            covariance(data, found, data.w), data.y - at.params.iloc[0] - X @ at.params[1:]
        )
        gradient = scores @ X * at.deviance / len(data) / data.w.sum()
        assert abs(scores.sum()) < 1e-4
        assert np.where(signs, np.abs(gradient - lambda_ * signs), np.abs(gradient) - lambda_).max() < 1e-6


def test_without_variance_it_is_the_plain_fit():
    data = pupils().assign(y=lambda d: d.y - d.groupby("school").y.transform("mean"))
    data["x"] -= data.groupby("school").x.transform("mean")
    mixed, plain = (penreg.mcp(each, data).fit(lambda_=0.3) for each in ("y ~ x + (1 | school)", "y ~ x"))
    assert mixed.variances["school"] == 0 and not mixed.random_effects().any() and plain.variances.empty
    np.testing.assert_allclose(mixed.params, plain.params, atol=1e-6)


def test_large_crossed_factors_are_close_to_the_exact_fit(monkeypatch):
    data = pupils(n=2000).assign(rater=np.arange(2000) % 80).eval("y = y + sin(rater)")
    model = penreg.lasso("y ~ x + z + (1 | room) + (1 | rater)", data)
    exact = model.fit(lambda_=0)
    monkeypatch.setattr(variances, "EXACT_WORK", 0)
    rough = model.fit(lambda_=0)
    assert 0 < (rough.variances / exact.variances - 1).abs().max() < 0.02
    np.testing.assert_allclose(rough.params, exact.params, atol=1e-3)


def test_fixed_effects_beside_random_ones_are_allowed_for_as_in_reml():
    data = pupils()
    res = penreg.lasso("y ~ x + absorb(year) + (1 | school)", data).fit(lambda_=0)
    left = data.assign(y=data.y - res.params["x"] * data.x)
    expected = smf.mixedlm("y ~ C(year)", left, groups="school").fit(reml=True, gtol=1e-7)
    np.testing.assert_allclose(res.variances, [expected.cov_re.iloc[0, 0], expected.scale], rtol=1e-4)
    np.testing.assert_allclose(res.resid, expected.resid, atol=1e-4)


@pytest.mark.parametrize("vanishes", [False, True])
def test_cross_validation_scores_the_likelihood_of_new_levels(vanishes):
    data, lambdas = pupils(n=150), np.geomspace(1, 0.01, 10)
    if vanishes:  # z explains all that the schools differ by
        data["y"] = data.noise - data.groupby("school").noise.transform("mean") + data.z
        data["noise"] = data.w
    res = penreg.lasso(FORMULA, data.assign(fold=data.school % 3)).fit(cv="fold", lambdas=lambdas)
    total = np.zeros(10)
    for _, held in data.groupby(data.school % 3):
        part = penreg.lasso(FORMULA, data.drop(held.index)).fit(cv=None, lambdas=lambdas)
        for k, at in enumerate(map(part.at, lambdas)):
            relative, errors = (
                covariance(held, at.variances / at.variances["Residual"]),
                held.y - at.predict(held),
            )
            total[k] += (
                errors @ np.linalg.solve(relative, errors) * np.linalg.det(relative) ** (1 / len(held))
            )
    np.testing.assert_allclose(res.path["cv_mean"], total / len(data), rtol=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_frequencies_are_repeated_rows_and_weights_are_relative(family):
    data = pupils(n=150).assign(y=lambda d: d.amount.round())
    fits = [
        penreg.lasso(FORMULA, rows, family=family, **options).fit(lambda_=0.02)
        for rows, options in [
            (data, {"freq_weights": "w"}),
            (data.loc[data.index.repeat(data.w)], {}),
            (data, {"weights": data.w}),
            (data, {"weights": 7.5 * data.w}),
        ]
    ]
    for first, second in fits[:2], fits[2:]:
        np.testing.assert_allclose(first.params, second.params, atol=1e-6)
        assert first.variances["school"] == pytest.approx(second.variances["school"], rel=1e-5)
    assert fits[0].llf == pytest.approx(fits[1].llf)


def test_it_selects_predicts_and_is_saved(tmp_path):
    data = pupils(80, 800)
    res = penreg.mcp(FORMULA, data).fit(cv=5, n_lambdas=15, relax=[0, 1])
    assert res.at("bic").selected == ["x", "z"] and "school SD:" in str(res.summary())
    new = pd.concat([data[:1], data[:1].assign(school=-1)], ignore_index=True)
    assert -res.predict(new).diff()[1] == pytest.approx(res.random_effects("school")[data.school[0]])
    known, unknown = res.predict_interval(new, level=0.9).diff(axis=1)["upper"] / (2 * 1.645)
    assert known == pytest.approx(res.variances["Residual"] ** 0.5, rel=0.15)
    assert unknown == pytest.approx(res.variances.sum() ** 0.5, rel=0.15)
    assert res.validate(cv=3).scores.loc["rmse", "estimate"] == pytest.approx(unknown, rel=0.15)
    np.testing.assert_allclose(res.explain(new).sum(axis=1), res.predict(new))
    new.to_sql("rows", database := sqlite3.connect(":memory:"))
    found = pd.read_sql(f"SELECT {res.to_sql('sqlite')} AS p FROM rows", database).p
    database.close()
    np.testing.assert_allclose(found, res.predict(new))
    res.save(tmp_path / "fit")
    loaded = penreg.load(tmp_path / "fit")
    assert loaded.variances.equals(res.variances) and loaded.random_effects().equals(res.random_effects())
    assert loaded.predict_interval(new).equals(res.predict_interval(new))
    assert str(loaded.summary()) == str(res.summary())


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("Surv(amount, y > 0) ~ x + (1 | school)", "cox", "not available for the Cox"),
        ("y ~ x + (1 | school)", "huber", "not available for the Huber"),
        ("y + z ~ x + (1 | school)", "gaussian", "several responses"),
        ("y ~ x + (1 | noise)", "gaussian", "a level for each row"),
        ("y ~ x + (1 | school) + absorb(room)", "gaussian", "leaves it no variance"),
        ("y ~ x + (1 | school) + (1 | z)", "gaussian", "group the rows alike"),
    ],
)
def test_refusals(formula, family, message):
    with pytest.raises(ValueError, match=message):
        penreg.lasso(formula, pupils(), family=family).fit()
