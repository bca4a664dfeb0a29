"""Data of the kinds that have broken other packages."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import penreg
from penreg.penalties import MCP, Heaviside, Lasso, Ridge
from tests.cases import simulate
from tests.optimality import assert_optimal

some_families = pytest.mark.parametrize("family", ["gaussian", "binomial", "multinomial", "cox"])
some_penalties = pytest.mark.parametrize("penalty", [Lasso(), MCP(r=0.5), Ridge(), Heaviside()], ids=repr)
both_kinds = pytest.mark.parametrize("kind", [np.asarray, sp.csc_array])
FOLDS = np.arange(80) % 4


def assert_null_model(model, mean):
    with pytest.warns(UserWarning, match="null model"):
        res = model.fit(n_lambdas=5)
    assert res.selected == []
    assert res.converged
    assert_allclose(res.fittedvalues, mean)
    assert np.isfinite(res.path.to_numpy(float)).all()


@some_penalties
@both_kinds
@pytest.mark.parametrize(
    ("family", "value"), [("gaussian", 0), ("gaussian", 0.1), ("poisson", 3), ("gamma", 0.7)]
)
def test_a_constant_response_gives_the_null_model(penalty, kind, family, value):
    case = simulate(family, penalty=penalty, weighted=True).but(y=np.full(80, value))
    assert_null_model(case.model(kind(case.X)), value)


@some_penalties
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ unrelated", "y ~ constant"])
def test_nothing_to_explain_with_gives_the_null_model(penalty, family, formula):
    table = pd.DataFrame({"y": [0, 0, 1, 1] * 10, "unrelated": [0.1, 0.7] * 20, "constant": 0.3})
    assert_null_model(penreg.Model.from_formula(formula, table, penalty=penalty, family=family), 0.5)


@both_kinds
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_response_or_column_that_is_constant_in_one_training_set(family, kind):
    case = simulate(family)
    case.X[FOLDS != 0, 0] = 0.3
    for each in (case, case.but(y=np.where(FOLDS != 1, 2.0, case.y))):
        res = each.fit(exog=kind(case.X), cv=FOLDS)
        assert_optimal(each, res)
        assert res.path["cv_mean"].max() < 3 * res.null_deviance / 80


@some_families
@both_kinds
@pytest.mark.parametrize("value", [0, 0.1, 1e9 + 0.1])
def test_a_constant_column_gets_zero(family, kind, value):
    case = simulate(family, weighted=True)
    case.weights[:5] = 0
    X = np.column_stack([case.X, np.full(80, value), np.where(case.weights > 0, value, 7)])
    path = case.but(X=X).fit(exog=kind(X), lambdas=[0.1, 0]).coef_path
    expected = case.fit(lambdas=[0.1, 0]).coef_path
    assert_allclose(path[expected.columns], expected, atol=1e-6)
    assert not path.drop(columns=expected.columns).to_numpy().any()


@some_families
@both_kinds
@pytest.mark.parametrize("p", [6, 250])
def test_a_columns_units_and_origin_change_only_its_coefficient(family, kind, p):
    case = simulate(family, p=p)
    case.X[:, 2] = (case.X[:, 2] + 1e9) - 1e9
    units, shift = np.append([1e-10, 1e10], np.ones(p - 2)), 1e9 * (np.arange(p) == 2)
    arguments = {"cv": FOLDS, "n_lambdas": 4, "lambda_min_ratio": 0.2}
    res, expected = case.fit(exog=kind(case.X * units + shift), **arguments), case.fit(**arguments)
    slopes = [
        each.coef_path.to_numpy().reshape(4, case.family.outputs, -1)[..., -p:] for each in (res, expected)
    ]
    assert_allclose(slopes[0] * units, slopes[1], atol=1e-5)
    assert_allclose(res.path["cv_mean"], expected.path["cv_mean"], rtol=1e-5)


@pytest.mark.parametrize("p", [6, 250])
@pytest.mark.parametrize(("unit", "origin"), [(1e-12, 0), (1e12, 0), (1, 1e9)])
def test_the_units_and_origin_of_a_response_do_not_matter(unit, origin, p):
    case = simulate("gaussian", p=p, penalty=MCP(r=8))
    res, expected = case.but(y=case.y * unit + origin).fit(n_lambdas=4), case.fit(n_lambdas=4)
    assert_allclose(res.coef_path.iloc[:, 1:] / unit, expected.coef_path.iloc[:, 1:], atol=1e-5)


@some_families
@pytest.mark.parametrize("penalty", [Lasso(), Ridge(), MCP()], ids=repr)
def test_unstandardized_columns_of_very_different_sizes(family, penalty):
    case = simulate(family, penalty=penalty, standardize=False)
    case = case.but(X=case.X * [1e-4, 1e5, 1, 1e-2, 1e3, 1])
    assert_optimal(case, case.fit(lambdas=np.geomspace(1e4, 1e-7, 12)))


@some_families
@pytest.mark.parametrize("penalty", [Lasso(), Ridge(), MCP()], ids=repr)
def test_duplicated_and_collinear_columns(family, penalty):
    case = simulate(family, penalty=penalty)
    wider = case.but(X=np.column_stack([case.X, case.X[:, 0], case.X[:, 1] - case.X[:, 2]]))
    res = wider.fit(0)
    assert_optimal(wider, res)
    assert_allclose(res.fittedvalues, case.fit(0).fittedvalues, rtol=1e-6, atol=1e-8)


@some_families
@pytest.mark.parametrize("penalty", [Lasso(), Ridge(), MCP()], ids=repr)
def test_far_more_columns_than_rows(family, penalty):
    case = simulate(family, 24, 500, penalty=penalty)
    assert_optimal(case, case.fit(n_lambdas=4, lambda_min_ratio=0.2))


@some_penalties
@pytest.mark.parametrize("n", [3, 30])
def test_one_predictor_three_rows_and_one_new_row(penalty, n):
    table = pd.DataFrame({"x": np.arange(n) * 1.0, "y": np.arange(n) + np.resize([0.1, -0.1], n)})
    res = penreg.Model.from_formula("y ~ x", table, penalty=penalty).fit(n_lambdas=8)
    predicted = res.predict(pd.DataFrame({"x": [2.0]}, ["new"]))
    assert res.selected == ["x"]
    assert res.coef_path.shape == (8, 2)
    assert res.folds.nunique() == min(n, 10)
    assert predicted.to_dict() == {"new": pytest.approx(res.params["Intercept"] + 2 * res.params["x"])}


@pytest.mark.parametrize("family", ["gaussian", "gamma", "binomial", "multinomial", "late-entry"])
def test_rows_of_zero_weight_are_left_out_but_predicted(family):
    case, kept = simulate(family, weighted=True, with_offset=True), np.arange(80) % 7 > 0
    res, expected = case.but(weights=case.weights * kept).fit(cv=FOLDS), case.rows(kept).fit(cv=FOLDS[kept])
    assert res.nobs == kept.sum()
    assert_allclose(res.path.to_numpy(float), expected.path.to_numpy(float), atol=1e-7)
    assert_allclose(res.fittedvalues, expected.predict(case.X, offset=case.offset))
    assert_allclose(res.resid[kept], expected.resid, atol=1e-10)


@some_families
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_weights_are_relative(family, unit):
    case = simulate(family, weighted=True, penalty=MCP())
    res, expected = case.but(weights=case.weights * unit).fit(cv=FOLDS), case.fit(cv=FOLDS)
    assert_allclose(res.coef_path, expected.coef_path, atol=1e-5)
    assert res.lambda_ == pytest.approx(expected.lambda_)


def test_an_offset_is_used_in_predictions_and_must_be_given_again():
    case = simulate("poisson", with_offset=True)
    res = case.fit(0.05)
    expected = np.exp(res.params.iloc[0] + case.X @ res.params.iloc[1:] + case.offset)
    assert_allclose(res.fittedvalues, expected)
    assert_allclose(res.predict(case.X, offset=case.offset), expected)
    with pytest.raises(ValueError, match="offset"):
        res.predict(case.X)


@pytest.mark.parametrize("family", ["poisson", "negbin", "gamma"])
@pytest.mark.parametrize("penalty", [Lasso(), MCP(), Ridge()], ids=repr)
def test_large_effects_on_a_log_scale(family, penalty):
    case = simulate(family, 200, penalty=penalty)
    case = case.but(y=case.family.draw(np.random.default_rng(0), 4 * case.X[:, 0] / case.X[:, 0].std()))
    assert_optimal(case, case.fit(n_lambdas=20))


@pytest.mark.parametrize("penalty", [Lasso(), MCP()], ids=repr)
def test_one_percent_positives(penalty):
    case = simulate("binomial", 1000, penalty=penalty)
    risk = case.X[:, 0] + np.random.default_rng(0).logistic(size=1000)
    case = case.but(y=1.0 * (risk > np.quantile(risk, 0.99)))
    assert_optimal(case, case.fit(cv=5))


@pytest.mark.parametrize("family", ["cox", "breslow", "late-entry"])
def test_cox_ignores_row_order_time_units_and_a_columns_origin(family):
    case, order = simulate(family, penalty=MCP(), weighted=True), np.random.default_rng(0).permutation(80)
    units = np.append(np.full(case.y.shape[1] - 1, 1000), 1)
    moved = case.but(X=case.X + 100 * (np.arange(6) == 0), y=case.y * units).rows(order)
    assert_allclose(moved.fit().coef_path, case.fit().coef_path, atol=1e-6)
    assert_allclose(moved.fit(0.02).resid, case.fit(0.02).resid[order], atol=1e-6)


def test_each_subjects_curve_ignores_them_too():
    case = simulate("cox", p=2)
    table = pd.DataFrame(np.hstack([case.X, case.y]), columns=["a", "b", "time", "event"])
    moved = table.assign(a=table["a"] + 100, time=table["time"] * 1000)
    fits = [penreg.mcp("Surv(time, event) ~ a + b", t, family="cox").fit(0.02) for t in (table, moved[::-1])]
    curves = fits[0].predict_survival(table, [1, 5, 9]), fits[1].predict_survival(moved, [1000, 5000, 9000])
    assert_allclose(*curves, atol=1e-7)


def test_an_event_at_time_zero():
    case = simulate("cox")
    assert_array_equal(case.y[:, 0].min(), 1)
    assert_allclose(case.but(y=case.y - [1, 0]).fit().coef_path, case.fit().coef_path)
