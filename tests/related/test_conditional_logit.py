import sqlite3
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import penreg
from penreg.families.conditional import ConditionalLogit
from penreg.penalties import Lasso
from tests.related.tables import R, table

INFERT = "case ~ spontaneous + induced + strata(stratum)"


def panel(units=300, periods=2, seed=0):
    rng, unit = np.random.default_rng(seed), np.repeat(np.arange(units), periods)
    own = rng.normal(size=units)[unit]
    data = pd.DataFrame(rng.normal(size=(len(unit), 2)) + own[:, None], columns=["x", "noise"])
    data = data.assign(unit=unit, period=np.tile(np.arange(periods), units), age=own)
    return data.assign(y=rng.binomial(1, special.expit(data.x + own + np.sin(data.period))))


def enumerated(y, eta, sets):
    """The log-likelihood, and each row's chance of being a case."""
    llf, chances = 0.0, np.zeros(len(y))
    for rows in pd.Series(sets).groupby(sets).indices.values():
        ways = np.array([np.isin(rows, each) for each in combinations(rows, int(y[rows].sum()))])
        llf += y[rows] @ eta[rows] - special.logsumexp(ways @ eta[rows])
        chances[rows] = special.softmax(ways @ eta[rows]) @ ways
    return llf, chances


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("infert", INFERT),
        ("sets", "y ~ x + strata(subject)"),
        ("sets", "y ~ x + absorb(subject)"),
        ("large_sets", "y ~ x + z + strata(item)"),
        ("two_way", "y ~ x + strata(subject) + absorb(item)"),
        ("two_way", "y ~ x + absorb(item, subject)"),
    ],
)
def test_without_a_penalty_it_is_clogit(name, formula):
    res = penreg.mcp(formula, table("infert" if name == "infert" else "made"), family="binomial").fit(
        lambda_=0
    )
    params, found = res.params.drop("Intercept", errors="ignore"), res.effects()
    expected = {key: np.ravel(each)[: len(params)] for key, each in R[name].items()}
    np.testing.assert_allclose(params, expected["params"], atol=1e-7)
    np.testing.assert_allclose(found.estimate, expected["params"], atol=1e-6)
    np.testing.assert_allclose(found.se, expected["se"], rtol=0.25)
    assert res.llf == pytest.approx(expected["llf"][0])
    assert res.aic == pytest.approx(2 * np.size(R[name]["params"]) - 2 * res.llf)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from([0.1, 3, 300]))
def test_the_recursion_is_the_sum_over_all_choices_of_cases(seed, spread):
    rng, family = np.random.default_rng(seed), ConditionalLogit()
    sets, y, eta = rng.integers(5, size=24), rng.integers(2, size=24) * 1.0, spread * rng.standard_t(2, 24)
    target, (llf, chances) = (
        family.prepare(y[None], None, sets),
        enumerated(y, eta := eta.clip(-900, 900), sets),
    )
    assert family.log_likelihood(target, eta[None], 1.0) == pytest.approx(llf, abs=1e-9)
    np.testing.assert_allclose(family.residuals(target, eta[None])[0], y - chances, atol=1e-12)


def test_a_large_set_gives_the_conditional_odds_ratio_of_its_table():
    counts = np.array([[400, 200], [250, 450]])
    data = pd.DataFrame({"x": [1, 1, 0, 0], "y": [1, 0, 1, 0], "n": counts.ravel(), "set": 1})
    res = penreg.lasso("y ~ x + strata(set)", data, family="binomial", freq_weights="n").fit(lambda_=0)
    assert np.exp(res.params["x"]) == pytest.approx(stats.contingency.odds_ratio(counts).statistic)


@pytest.mark.parametrize("term", ["strata", "absorb"])
def test_every_lambda_is_optimal(term):
    data = panel(30, 5)
    res = penreg.lasso(f"y ~ x + noise + age + {term}(unit)", data, family="binomial").fit(
        cv=None, n_lambdas=6
    )
    data = data[data.groupby("unit").y.transform("nunique") > 1]
    X = (data[["x", "noise"]] - data.groupby("unit")[["x", "noise"]].transform("mean")).to_numpy()
    for lambda_ in res.lambdas:
        coefs = res.at(lambda_).params[["x", "noise"]].to_numpy()
        chances = enumerated(data.y.to_numpy(), X @ coefs, data.unit.to_numpy())[1]
        gradient, signs = (data.y - chances) @ X / X.std(axis=0) / len(X), np.sign(coefs)
        assert np.where(signs, np.abs(gradient - lambda_ * signs), np.abs(gradient) - lambda_).max() < 1e-7
        assert res.at(lambda_).params["age"] == 0


@pytest.mark.parametrize("term", ["strata", "absorb"])
@pytest.mark.parametrize("splits_sets", [False, True])
def test_a_folds_score_is_what_its_rows_add_to_the_deviance(term, splits_sets):
    data, formula = panel(9 if splits_sets else 40, 6), f"y ~ x + noise + {term}(unit)"
    data["fold"] = (data.period if splits_sets else data.unit) % 3
    res, total = penreg.lasso(formula, data, family="binomial").fit(cv="fold", lambdas=[0.02]), 0.0
    for fold in range(3):
        part = penreg.lasso(formula, data[data.fold != fold], family="binomial").fit(lambda_=0.02)
        eta = data[["x", "noise"]] @ part.params[["x", "noise"]]
        total += 2 * (part.llf - enumerated(data.y.to_numpy(), eta.to_numpy(), data.unit.to_numpy())[0])
    assert res.path["cv_mean"].item() == pytest.approx(total / len(data))


def test_a_short_panel_is_not_biased_and_still_predicts_each_units_rate():
    data = panel(3000)
    res = penreg.mcp("y ~ x + noise + absorb(unit, period)", data, family="binomial").fit(cv=3, n_lambdas=8)
    assert res.params["x"] == pytest.approx(1, abs=0.15) and "conditional" in str(res.summary())
    assert res.folds.groupby(data.unit).nunique().max() == 1
    np.testing.assert_allclose(res.resid.groupby(data.unit).sum(), 0, atol=1e-6)


def test_it_predicts_and_scores_new_sets_and_is_saved(tmp_path):
    data = table("infert")
    res = penreg.lasso(INFERT, data, family="binomial").fit(cv=4, n_lambdas=8, relax=[0, 1])
    new = data.assign(stratum=data.stratum + 1000)
    odds = np.exp(data[res.params.index] @ res.params)
    np.testing.assert_allclose(res.predict(new.drop(columns="stratum")), odds)
    np.testing.assert_allclose(res.resid, data.case - odds / odds.groupby(data.stratum).transform("sum"))
    np.testing.assert_allclose(res.explain(new).sum(axis=1), np.log(odds), atol=1e-12)
    cases = odds[data.case == 1].set_axis(data.stratum[data.case == 1])[data.stratum[data.case == 0]]
    ranked = np.sign(cases.to_numpy() - odds[data.case == 0]).mean() / 2 + 0.5
    assert res.score(new)[["deviance", "concordance"]].tolist() == pytest.approx([res.deviance / 248, ranked])
    validation = res.validate(cv=4)
    for needs_probabilities in validation.calibration, validation.net_benefit, res.plot_fit:
        with pytest.raises(ValueError, match="no probabilities"):
            needs_probabilities()
    scores = validation.scores.loc["deviance"]
    assert scores["apparent"] < scores["estimate"] < 1.2 * scores["apparent"]
    new.to_sql("rows", database := sqlite3.connect(":memory:"))
    found = pd.read_sql(f"SELECT {res.to_sql('sqlite')} AS p FROM rows", database).p
    database.close()
    np.testing.assert_allclose(found, odds)
    res.save(tmp_path / "fit")
    loaded = penreg.load(tmp_path / "fit")
    assert loaded.score(new).equals(res.score(new)) and str(loaded.summary()) == str(res.summary())


def test_a_matrix_takes_its_sets_as_an_argument():
    data = table("infert")
    X = data[["spontaneous", "induced"]]
    res = penreg.Model(data.case, X, family="binomial", strata=data.stratum, penalty=Lasso()).fit(lambda_=0)
    np.testing.assert_allclose(res.params, R["infert"]["params"])
    assert res.score(X, endog=data.case, strata=data.stratum)["deviance"] == pytest.approx(res.deviance / 248)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + strata(unit)", {"weights": np.arange(1, 601)}, "same weight"),
        ("cbind(y, 2 - y) ~ x + strata(unit)", {}, "two classes"),
        ("I(y / 2) ~ x + strata(unit)", {}, "two classes"),
        ("y ~ x + strata(noise)", {}, "constant within each set"),
        ("y ~ x + strata(period)", {"freq_weights": np.full(600, 20)}, "absorb"),
        ("y ~ x + strata(unit) + (1 | period)", {}, "without strata"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(ValueError, match=message):
        penreg.lasso(formula, panel(), family="binomial", **options).fit()


@pytest.mark.parametrize("term", ["strata", "absorb"])
def test_imputed_copies_are_not_compared_with_each_other(term):
    tables = [panel(), panel().eval("x = x + (period == 0) / 10")]
    with pytest.raises(ValueError, match="its own copies"):
        penreg.lasso(f"y ~ x + {term}(unit)", tables, family="binomial").fit()
