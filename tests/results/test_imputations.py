"""Multiply imputed tables, against stacking by hand and Rubin's rules written out."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.model_selection import KFold, TimeSeriesSplit

import penreg
from penreg.penalties import Lasso

N, M, FEW = 120, 4, {"n_lambdas": 4, "cv": 3, "n_jobs": 1}


@pytest.fixture(scope="module")
def tables():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(N, 3)), 1000 - np.arange(N), ["x", "z", "noise"])
    data = data.assign(
        g=rng.choice(list("abc"), N), y=data.x + data.z + rng.normal(size=N), site=np.arange(N) % 24
    )
    data = data.assign(ill=data.y > 0, time=rng.exponential(np.exp(-data.x)), amount=np.exp(data.y / 3))
    data = data.assign(w=1 + np.arange(N) % 2)
    gaps, unknown = np.arange(N) % 3 == 0, np.arange(N) % 7 == 0
    return [
        data.assign(z=data.z + gaps * rng.normal(size=N), g=data.g.mask(unknown, rng.choice(list("abc"), N)))
        for _ in range(M)
    ]


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("y", {"weights": "w"}),
        ("ill", {"family": "binomial"}),
        ("Surv(time, ill)", {"family": "cox", "ties": "breslow"}),
    ],
    ids=str,
)
def test_the_path_is_that_of_the_stacked_tables_and_everything_follows(tables, response, options, tmp_path):
    formula = f"{response} ~ x + z + noise + g"
    res = penreg.lasso(formula, tables, **options).fit(**FEW)
    by_hand = penreg.lasso(formula, pd.concat(tables), **options).fit(lambdas=res.lambdas, cv=None)
    assert_allclose(res.coef_path, by_hand.coef_path, atol=1e-5)
    assert res.nobs == N and "4 imputed tables" in str(res.summary())
    each = [res.predict(table) for table in tables]
    pd.testing.assert_series_equal(res.fittedvalues, sum(each) / M)
    for by_row in res.resid, res.folds, res.explain(), res.validate(cv=2).predictions:
        assert by_row.index.equals(tables[0].index)
    assert res.validate(data=tables[0]).scores.se.notna().any()
    assert res.stability(2, n_splits=4, threshold=1).index[0] in ("x", "z")
    res.save(tmp_path / "fit")
    assert str(penreg.load(tmp_path / "fit").summary()) == str(res.summary())


@pytest.mark.parametrize(
    ("response", "family"), [("y", "gaussian"), ("ill", "binomial"), ("amount", "gamma")]
)
def test_criteria_count_one_table(tables, response, family):
    """Copies that differ by next to nothing must give what one table does."""
    nearly = [tables[0].assign(z=tables[0].z + 1e-9 * k * (tables[0].site < 9)) for k in range(M)]
    res, one = (
        penreg.lasso(f"{response} ~ x + z", each, family=family).fit(0.02) for each in (nearly, tables[0])
    )
    assert_allclose([res.llf, res.bic, res.df_resid], [one.llf, one.bic, one.df_resid], 1e-6)
    assert_allclose(res.effects().se, one.effects().se, 1e-6)
    if family != "gamma":
        assert_allclose(res.mfdr(), one.mfdr(), atol=1e-6)


def test_effects_follow_rubins_rules(tables):
    res = penreg.lasso("y ~ x + z + g", tables).fit(0.1)
    fits = [smf.ols("y ~ g + x + z", each).fit(cov_type="HC2") for each in tables]
    values = pd.DataFrame([each.params for each in fits]).drop(columns="Intercept")
    within, between = sum(each.bse**2 for each in fits)[values.columns] / M, values.var() * (1 + 1 / M)
    complete = sum(penreg.lasso("y ~ x + z + g", each).fit(0.1).effects().df for each in tables) / M
    share = between / (within + between)
    df = 1 / (share**2 / (M - 1) + (complete + 3) / ((complete + 1) * complete * (1 - share)))
    found = res.effects()
    assert_allclose(found.estimate, values.mean())
    assert_allclose(found.se, np.sqrt(within + between))
    assert_allclose(found.df, df)
    assert_allclose(found.upper, found.estimate + stats.t.ppf(0.975, df) * found.se)
    assert_allclose(found.missing_information, share + (1 - share) * 2 / (df + 3))
    assert_allclose(res.contrast({"z": 1}, {"z": 0}).se, found.se["z"])
    tests = res.test_terms()
    assert tests.pvalue["z"] == pytest.approx(found.pvalue["z"], rel=1e-9, abs=0)
    levels, covariance = values.iloc[:, :2], sum(each.cov_params().iloc[1:3, 1:3] for each in fits) / M
    increase = (1 + 1 / M) * np.trace(np.linalg.solve(covariance, levels.cov())) / 2
    wald = levels.mean() @ np.linalg.solve(covariance, levels.mean())
    assert tests.statistic["g"] == pytest.approx(wald / (1 + increase))


def test_uncertain_values_raise_the_false_discovery_rate(tables):
    rng = np.random.default_rng(1)
    # In each table the noise is tilted toward the response or away from it, and on average it is not.
    tilted = [
        tables[0].assign(noise=tables[0].noise + tilt * tables[0].y * (tables[0].site < 8))
        for tilt in (-1, 1) * 2
    ]
    shuffled = [
        each.assign(noise=tables[0].noise + rng.permuted(each.noise - tables[0].noise)) for each in tilted
    ]
    high, low = (
        penreg.lasso("y ~ x + noise", each).fit(0.3).mfdr()["mfdr"].iloc[-1] for each in (tilted, shuffled)
    )
    assert high > 3 * low


def test_the_forms_that_imputers_give(tables):
    tables = [each[["y", "x", "z"]] for each in tables]
    expected = penreg.lasso("y ~ .", tables).fit(**FEW)
    long = pd.concat(
        [tables[0].assign(z=np.nan), *tables], keys=range(M + 1), names=[".imp", ".id"]
    ).reset_index()

    def in_place(table=tables[0].copy()):  # noqa: B008
        for each in tables:
            table["z"] = each.z
            yield table

    for data in long, in_place(), dict(enumerate(tables)), [each.to_dict("list") for each in tables]:
        assert_allclose(penreg.lasso("y ~ .", data).fit(**FEW).path.cv_mean, expected.path.cv_mean)
    arrays = penreg.Model(tables[0].y, [each[["x", "z"]].to_numpy() for each in tables], penalty=Lasso())
    assert_allclose(arrays.fit(**FEW).effects(), expected.effects())
    assert len(arrays.fit(**FEW).resid) == N


def test_arguments_for_the_rows_are_those_of_one_table(tables):
    one, formula = tables[0], "y ~ x + z"
    named = penreg.lasso(formula, tables, weights="w", cluster="site", offset="noise").fit(**FEW)
    given = penreg.lasso(
        formula, tables, weights=one.w[::-1], cluster=one.site.to_numpy(), offset=one.noise
    ).fit(**FEW)
    assert_allclose(named.path.cv_mean, given.path.cv_mean)
    assert_allclose(named.effects(), given.effects())
    assert (named.folds.groupby(one.site).nunique() == 1).all()
    model = penreg.lasso(formula, tables)
    for cv in KFold(3), list(KFold(3).split(one)), np.arange(N) // 40:
        assert model.fit(cv=cv, n_lambdas=3).folds.tolist() == list(np.arange(N) // 40)
    forward = model.fit(cv=TimeSeriesSplit(3), n_lambdas=3).validate(cv=2).predictions
    assert not forward.reindex(one.index[:40]).notna().any(axis=None)
    narrow = [each[["y", "x", "z", "site"]] for each in tables]
    assert "site" not in penreg.lasso("y ~ .", narrow).fit(cv_groups="site", **FEW).params
    gaps = penreg.lasso(formula, [each.assign(y=each.y.mask(each.site == 0)) for each in tables]).fit(0.1)
    assert gaps.nobs == N - 5 and "Dropped 5 rows with missing values, in y (5)" in str(gaps.summary())


def test_curves_absorbed_factors_and_proportional_hazards(tables):
    res = penreg.lasso("y ~ s(z) + x + absorb(site)", tables).fit(**FEW)
    assert res.nobs == N and res.test_terms(cluster=False).pvalue["s(z)"] < 0.01
    cox, one = (
        penreg.lasso("Surv(time, ill) ~ x", each, family="cox").fit(0) for each in (tables, tables[0])
    )
    assert_allclose(cox.test_ph(), one.test_ph(), 1e-6)
    assert f"Events: {tables[0].ill.sum()} " in " ".join(str(cox.summary()).split())


def test_tables_that_differ_are_refused_by_name(tables):
    a, b = (each[["y", "x", "z", "g", "site"]] for each in tables[:2])
    for other, message in [
        (b.drop(columns="x"), "table 1 has the column 'x' and table 2 does not"),
        (b[1:], "table 2 has 119 rows and table 1 has 120"),
        (b[::-1], "table 2 has the row 881 where table 1 has the row 1000"),
        (b[::-1].set_axis(a.index), "do not look like imputations"),
        (b.assign(z=b.z.mask(b.index == 990)), "'z' is missing in row 990"),
        (b.assign(x=b.x.astype(str)), "'x' has float64 in table 1"),
        (a, "same table more than once"),
    ]:
        with pytest.raises(ValueError, match=message):
            penreg.lasso("y ~ x", [a, other])
    for formula, options, message in [
        ("y ~ x", {"cluster": "g"}, "g differs between the imputed tables"),
        ("y ~ x", {"freq_weights": "site"}, "Repeat the rows before imputing"),
        ("y ~ x", {"weights": np.ones(5)}, "each imputed table has 120"),
        ("y ~ lag(x)", {}, "Make it a column"),
    ]:
        with pytest.raises(ValueError, match=message):
            penreg.lasso(formula, [a, b], **options)
