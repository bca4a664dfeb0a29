"""Groups, several outputs, bounds and penalty factors."""

from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import lsq_linear

import penreg
from penreg.penalties import MCP, SCAD, ElasticNet, Heaviside, Lasso, Ridge
from penreg.solver import dense_columns
from penreg.solver.quadratic import Columns
from tests.cases import simulate
from tests.optimality import assert_optimal, coefficient_path, kkt_residuals
from tests.tables import FAMILIES

one_output = pytest.mark.parametrize("family", [row for row in FAMILIES if row.outputs == 1], ids=repr)
GROUPS = np.array([0, 1, 0, 2, 2, 2, 1, 3])


@one_output
@pytest.mark.parametrize("penalty", [Lasso(), ElasticNet(), MCP(), MCP(r=0.5), SCAD()], ids=repr)
def test_groups_are_optimal_and_enter_whole(family, penalty):
    factors = np.array([1, 2, 1, 0])[GROUPS]
    case = simulate(family, 100, 8, penalty=penalty, groups=GROUPS, penalty_factor=factors, weighted=True)
    res = case.fit()
    assert_optimal(case, res)
    selected = (res.coef_path.iloc[:, -8:] != 0).T.groupby(GROUPS)
    assert selected.all().equals(selected.any())


@pytest.mark.parametrize("family", ["gaussian", "binomial", "cox"])
@pytest.mark.parametrize("kind", [np.asarray, sp.csc_array])
def test_only_the_span_of_a_group_matters(family, kind):
    case = simulate(family, 100, 8, groups=GROUPS, density=0.5, penalty=MCP())
    redundant = np.column_stack([case.X, case.X[:, 0] - 3 * case.X[:, 2], np.full(100, 5.0), case.X[:, 7]])
    redundant[:, 1] = 1e6 * (redundant[:, 1] + redundant[:, 6])
    other = case.but(X=redundant, groups=[*GROUPS, 0, 2, 3])
    res, expected = other.fit(exog=kind(redundant), tol=1e-10), case.fit(tol=1e-10)
    assert_optimal(other, res)
    assert_allclose(res.lambdas, expected.lambdas)
    assert_allclose(res.path["deviance"], expected.path["deviance"])
    assert_allclose(res.path["df"], expected.path["df"])


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("call", [penreg.lasso, penreg.mcp, penreg.ridge])
def test_group_predictions_ignore_the_reference_level(family, call):
    case = simulate(family, 120, 3)
    table = pd.DataFrame({"y": case.y, "x": case.X[:, 1], "g": pd.qcut(case.X[:, 0], 4, list("abcd"))})
    first, second = (
        call(f"y ~ x + C(g, Treatment({level!r}))", table, family=family, groups="terms").fit(
            n_lambdas=10, cv=3, tol=1e-10
        )
        for level in "ac"
    )
    assert_allclose(first.path["cv_mean"], second.path["cv_mean"])
    for lambda_ in first.lambdas[[1, 5]]:
        assert_allclose(first.at(lambda_).predict(table), second.at(lambda_).predict(table), atol=1e-7)


def test_groups_of_one_are_no_groups():
    case = simulate("poisson", penalty=MCP())
    assert_allclose(case.but(groups=list("fedcba")).fit().coef_path, case.fit().coef_path, atol=1e-6)


@pytest.mark.parametrize("family", ["responses", "multinomial"])
def test_a_column_is_selected_for_all_outputs_at_once(family):
    case = simulate(family, p=10)
    res = case.fit(0.1)
    nonzero = res.params.iloc[1:] != 0
    assert 0 < len(res.selected) < 10
    assert nonzero.all(axis=1).equals(nonzero.any(axis=1))
    assert_allclose(res.predict(case.X, "linear"), sm.add_constant(case.X) @ res.params.to_numpy())


def test_two_multinomial_classes_are_a_binomial_fit():
    case = simulate("binomial")
    both = penreg.Model(case.y, case.X, penalty=Lasso(), family="multinomial").fit(0.03 * np.sqrt(2))
    assert_allclose(both.params[1] - both.params[0], case.fit(0.03).params, atol=1e-7)


BOUNDS = {"x1": (-np.inf, 0.15), "x2": (0, np.inf), "x3": (-0.1, 0.1), "x4": (0, 0), "x5": (-np.inf, 0)}


@one_output
@pytest.mark.parametrize("penalty", [Lasso(), Ridge(), MCP(), MCP(r=0.5), Heaviside(0.1, 5.0)], ids=repr)
def test_bounded_paths_are_optimal(family, penalty):
    case = simulate(family, penalty=penalty, bounds=BOUNDS, penalty_factor=[1, 1, 0, 1, 1, 1], weighted=True)
    res = case.fit()
    assert_optimal(case, res)
    assert res.coef_path["x1"].iloc[-1] == pytest.approx(0.15)


def test_bounded_least_squares():
    case = simulate("gaussian")
    res = penreg.Model(case.y, case.X, penalty=Lasso(), bounds=(0, 0.3)).fit(0)
    limits = [-np.inf, *[0] * 6], [np.inf, *[0.3] * 6]
    assert_allclose(res.params, lsq_linear(sm.add_constant(case.X), case.y, limits, "bvls").x, atol=1e-8)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "cox"])
def test_free_columns_are_fitted_before_the_grid_is_set(family):
    case = simulate(family, penalty_factor=[0, 0, 1, 1, 1, 1])
    res, alone = case.fit(), case.but(X=case.X[:, :2], penalty_factor=None).fit(0)
    top = res.at(res.lambdas[0])
    assert top.selected == ["x1", "x2"]
    assert_allclose(top.params[alone.params.index], alone.params, atol=1e-7)
    assert len(res.at(0.999 * top.lambda_).selected) == 3


@pytest.mark.parametrize("family", ["gaussian", "binomial", "multinomial", "cox"])
@pytest.mark.parametrize("penalty", [MCP(), Ridge()], ids=repr)
def test_all_columns_free_is_the_unpenalized_fit(family, penalty):
    case = simulate(family, penalty=penalty)
    assert_allclose(case.but(penalty_factor=np.zeros(6)).fit(cv=3).params, case.fit(0).params, atol=1e-7)


def test_factors_are_used_as_given():
    case = simulate("gaussian")
    res, doubled = case.fit(), case.but(penalty_factor=np.full(6, 2)).fit()
    assert_allclose(doubled.lambdas, res.lambdas / 2)
    named = case.but(penalty_factor={"x2": 0, "x1": np.inf}).fit()
    assert_array_equal(named.coef_path, case.but(penalty_factor=[np.inf, 0, 1, 1, 1, 1]).fit().coef_path)


def test_a_series_of_factors_is_matched_to_columns_named_by_integers():
    case = simulate("gaussian", p=3)
    model = case.but(penalty_factor=pd.Series({0: np.inf, 1: 1, 2: 1})).model(
        pd.DataFrame(case.X, columns=[2, 0, 1])
    )
    assert model.fit(0.01).selected == ["2", "1"]


@pytest.mark.parametrize(
    ("family", "n", "kind", "settings"),
    [
        ("responses", 200, np.asarray, {}),
        ("responses", 12, sp.csc_array, {"weighted": True}),
        ("responses", 200, np.asarray, {"penalty": SCAD(), "wants_intercept": False}),
        ("multinomial", 200, np.asarray, {}),
        (
            "gaussian",
            200,
            sp.csc_array,
            {"groups": np.append(50, np.arange(149) % 50), "bounds": {"x1": (0, 0.1)}},
        ),
    ],
)
def test_blocks_of_spectra_converge_in_few_iterations(family, n, settings, kind):
    case, rng = simulate(family, n, 150, **settings), np.random.default_rng(0)
    bands = np.exp(-(((np.linspace(0, 1, 150) - np.linspace(0, 1, 12)[:, None]) / 0.3) ** 2))
    case = case.but(X=case.X[:, :12] @ bands + 1e-4 * rng.normal(size=(n, 150)))
    res = case.fit(exog=kind(case.X), lambda_min_ratio=1e-3, max_iter=300)
    assert res.path["converged"].all()
    assert_optimal(case, res)


def test_a_hessian_held_as_columns_can_be_made_whole():
    rng = np.random.default_rng(0)
    stored, centre, weights = rng.poisson(0.5, (4, 9)) * 1.0, rng.normal(size=4), rng.random((2, 9))
    columns = stored - centre[:, None]
    expected = sum(
        np.kron(columns * w @ columns.T, np.diag(own)) for w, own in zip(weights, np.eye(2), strict=True)
    )
    assert_allclose(Columns.of(sp.csr_array(stored), centre, weights).whole(), expected)


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_wide_blocks_are_swept_as_columns(family, monkeypatch):
    sizes = np.repeat([9, 1, 4, 2], 13)
    groups = np.arange(52).repeat(sizes) if family.outputs == 1 else None
    case = simulate(family, 45, 208, groups=groups, weighted=True, with_offset=True)
    made = Mock(wraps=dense_columns.DenseColumns)
    monkeypatch.setattr(dense_columns, "DenseColumns", made)
    res = case.fit(n_lambdas=8, lambda_min_ratio=0.05)
    assert made.called and res.path["converged"].all()
    assert_optimal(case, res)


@pytest.mark.parametrize("n", [60, 600])
@pytest.mark.parametrize("unit", [1e-45, 1, 1e45])
def test_float32_sweeps_limit_neither_the_digits_nor_the_units(n, unit):
    case = simulate("gaussian", n, 240, groups=np.arange(240) // 4)
    res = case.but(y=case.y * unit).fit(lambda_min_ratio=0.02, tol=1e-12)
    assert res.path["converged"].all()
    assert kkt_residuals(case, res.lambdas / unit, coefficient_path(case, res) / unit).max() < 2e-12
