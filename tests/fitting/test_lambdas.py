"""The grid, where a path ends, and how a lambda is chosen without CV."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import penreg
from penreg.penalties import MCP, SCAD, ElasticNet, Lasso, Ridge
from tests.cases import simulate
from tests.optimality import CERTIFIED, assert_optimal, coefficient_path, kkt_residuals
from tests.penalties.formulas import documented_value
from tests.tables import FAMILIES, PENALTIES


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
@pytest.mark.parametrize("penalty", [Lasso(), ElasticNet(0.3), MCP(), MCP(r=0.5), SCAD()], ids=repr)
def test_the_first_lambda_is_the_least_that_selects_nothing(family, penalty):
    case = simulate(family, penalty=penalty, weighted=True, with_offset=True)
    res = case.fit(n_lambdas=2, lambda_min_ratio=0.9999)
    assert (res.path["n_nonzero"] > 0).tolist() == [False, True]


@pytest.mark.parametrize(("n", "ratio"), [(21, 0.001), (20, 0.05)])
def test_the_default_grid(n, ratio):
    lambdas = simulate("gaussian", n, 20).model().fit(cv=None).lambdas
    assert_allclose(lambdas, np.geomspace(lambdas[0], ratio * lambdas[0], 100))


@pytest.mark.parametrize("penalty", PENALTIES, ids=repr)
@pytest.mark.parametrize("standardize", [True, False])
def test_a_gaussian_fit_is_a_minimum_along_every_coordinate(penalty, standardize):
    case = simulate("gaussian", 30, 40, penalty=penalty, standardize=standardize)
    case = case.but(X=case.X / 3)
    res, unit = case.fit(n_lambdas=8), case.X.std(axis=0) if standardize else 1.0
    X, others = (case.X - case.X.mean(axis=0)) / unit, np.linspace(-5, 5, 401)[:, None]
    for lambda_, coefs in zip(res.lambdas, res.coef_path.to_numpy(), strict=True):
        b, residuals = coefs[1:] * unit, case.y - coefs[0] - case.X @ coefs[1:]
        rise = X.var(axis=0) * (others - b) ** 2 / 2 - (others - b) * (residuals @ X) / 30
        rise += documented_value(penalty, others, lambda_) - documented_value(penalty, b, lambda_)
        assert rise.min() > -1e-6


@pytest.mark.parametrize("family", ["gaussian", "poisson", "cox"])
@pytest.mark.parametrize("lambdas", [[0.01, 0.1, 50], [0.1, 0.1, 0.2], [0.1], 0.1, [0, 0.1], [1e-9]], ids=str)
def test_any_lambdas_are_sorted_and_solved(family, lambdas):
    case = simulate(family, penalty=MCP())
    res = case.fit(lambdas=lambdas)
    assert_array_equal(res.lambdas, np.unique(lambdas)[::-1])
    assert_optimal(case, res)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "multinomial", "cox"])
@pytest.mark.parametrize("penalty", [Lasso(), Ridge(), MCP()], ids=repr)
def test_a_lambda_off_the_grid_is_solved(family, penalty):
    case = simulate(family, penalty=penalty)
    res = case.fit(n_lambdas=5)
    for lambda_ in (3 * res.lambdas[0], 0.6 * res.lambdas[0], 0.5 * res.lambdas[-1], 0):
        view = res.at(lambda_)
        coefs = view.params.to_numpy().reshape(1, -1, case.family.outputs)
        coefs = coefs if case.intercept else np.pad(coefs, [(0, 0), (1, 0), (0, 0)])
        assert view.lambda_ == lambda_
        assert kkt_residuals(case, [lambda_], coefs) <= CERTIFIED
        assert view.aic == pytest.approx(case.fit(lambda_, n_lambdas=5).aic)
        assert_array_equal(view.lambdas, res.lambdas)


def test_one_lambda_is_the_end_of_a_path_with_no_cv():
    res = simulate("gaussian").model().fit(0.05)
    assert res.lambda_ == res.lambdas[-1] == 0.05
    assert len(res.lambdas) > 1
    assert res.lambda_min is None


def test_max_df_ends_the_path():
    case = simulate("gaussian", p=20)
    whole, short = case.fit(n_lambdas=40), case.fit(n_lambdas=40, max_df=4, cv=3)
    assert_allclose(short.lambdas, whole.lambdas[: np.argmax(whole.path["n_nonzero"] > 4)])
    with pytest.raises(ValueError, match=r"max_df=4.*last lambda reached"):
        case.fit(1e-4, max_df=4)


@pytest.mark.parametrize(("n", "p", "default"), [(80, 10, "bic"), (40, 100, "ebic")])
def test_information_criteria(n, p, default):
    res = simulate("gaussian", n, p).fit(n_lambdas=30)
    path = res.path
    misfit = n * (np.log(2 * np.pi * path["deviance"] / n) + 1)
    criteria = {"aic": misfit + 2 * (path["df"] + 1), "bic": misfit + np.log(n) * (path["df"] + 1)}
    criteria["ebic"] = criteria["bic"] + [2 * math.log(math.comb(p, s)) for s in path["n_nonzero"]]
    for rule, values in criteria.items():
        assert_allclose(path[rule], values)
        assert res.at(rule).lambda_ == values[(path["df"] <= n / np.log(n)) | (n > p)].idxmin()
    assert res.lambda_ == res.at(default).lambda_


@pytest.mark.parametrize("penalty", [Lasso(), MCP()], ids=repr)
def test_almost_nothing_is_selected_from_noise(penalty):
    rng = np.random.default_rng(0)
    models = [
        penreg.Model(rng.normal(size=40), rng.normal(size=(40, 400)), penalty=penalty) for _ in range(9)
    ]
    assert np.mean([len(model.fit(cv=None).selected) for model in models]) < 1


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_too_few_iterations_are_marked_with_one_warning(family):
    case = simulate(family, 60, 30)
    with pytest.warns(penreg.ConvergenceWarning, match="max_iter=1 ") as caught:
        res = case.fit(max_iter=1, cv=3, lambda_min_ratio=0.05)
    path, true_kkt = res.path, kkt_residuals(case, res.lambdas, coefficient_path(case, res))
    assert len(caught) == 1
    assert_array_equal(path["converged"], true_kkt <= 1e-7)
    assert all(f"{lambda_:.4g}" in str(caught[0].message) for lambda_ in path.index[~path["converged"]])


def separable(family, **settings):
    case = simulate(family, 40, 3, **settings)
    ranks = case.X[:, 0].argsort().argsort()
    if case.family.survival:
        return case.but(y=np.column_stack([40.0 - ranks, np.ones(40)]))
    return case.but(y=ranks * max(case.family.outputs, 2) // 40)


@pytest.mark.parametrize("family", ["binomial", "probit", "multinomial", "cox"])
@pytest.mark.parametrize(
    "settings",
    [{}, {"penalty": MCP()}, {"penalty": MCP(), "rescale": False}],
    ids=["lasso", "mcp", "as-written"],
)
def test_a_separated_path_ends_early_and_says_why(family, settings):
    case = separable(family, **settings)
    with pytest.warns(UserWarning, match="ends early.*separated") as caught:
        res = case.fit(n_lambdas=40, lambda_min_ratio=1e-9)
    assert len(caught) == 1
    assert len(res.lambdas) < 40
    assert np.isfinite(res.path["deviance"]).all()
    assert_optimal(case, res)
    with pytest.raises(ValueError, match=r"separated.*last lambda reached"):
        case.fit(0)


@pytest.mark.parametrize("family", ["binomial", "cox"])
def test_a_level_with_no_events_has_no_unpenalized_fit(family):
    case = simulate(family, p=3)
    level = (case.y.reshape(80, -1)[:, -1] == 0) & (np.arange(80) < 30)
    with pytest.raises(ValueError, match="no finite value"):
        case.but(X=np.column_stack([case.X, level])).fit(0)


def test_cox_risks_past_a_floats_range_are_refused_only_where_they_fill_a_risk_set():
    case = simulate("cox", p=3)
    time, event = case.y.T
    early_and_censored = np.arange(80) == np.argmin(np.where(event, np.inf, time))
    harmless = case.but(offset=-1000.0 * early_and_censored).fit(0)
    without = case.but(X=case.X[~early_and_censored], y=case.y[~early_and_censored]).fit(0)
    assert_allclose(harmless.params, without.params, rtol=1e-6)
    with pytest.raises(ValueError, match="too large to compute"):
        case.but(offset=-1000.0 * (time > np.median(time))).fit(0.01)


def test_a_free_column_that_separates_is_an_error():
    with pytest.raises(ValueError, match="separated"):
        separable("binomial", penalty_factor=[0, 1, 1]).fit()


def test_a_ridge_part_or_a_bound_keeps_a_separated_fit_finite():
    for settings in ({"penalty": MCP(l1_ratio=0.5)}, {"bounds": dict.fromkeys(["x1", "x2", "x3"], (-2, 2))}):
        case = separable("binomial", rescale=False, **settings)
        assert_optimal(case, case.fit(1e-3))
