"""Every family with every penalty."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from penreg.families.registry import checked_family
from penreg.penalties import MCP, SCAD, ElasticNet, Heaviside, Lasso
from tests.cases import simulate
from tests.optimality import assert_optimal, coefficient_path, kkt_residuals
from tests.tables import EFRON, FAMILIES, PENALTIES

every_family = pytest.mark.parametrize("family", FAMILIES, ids=repr)
PAIRS = [
    pytest.param(family, penalty, id=f"{family}-{penalty}")
    for family in FAMILIES
    for penalty in PENALTIES
    if family.outputs == 1 or not isinstance(penalty, Heaviside)
]


def differences(function, eta):
    steps = 1e-5 * np.eye(eta.size).reshape(-1, *eta.shape)
    return np.array([function(eta + step) - function(eta - step) for step in steps]) / 2e-5


@every_family
def test_derivatives_are_those_of_the_deviance(family):
    case, plain = simulate(family, n=30, weighted=True), family.likelihood
    eta = np.random.default_rng(1).normal(size=(30, family.outputs))
    own = checked_family(family.options["family"], family.options.get("ties"))
    own = own.at(np.array(family.example))
    target = own.prepare(case.model()._training.y, case.weights, case.strata)
    slope, information = own.derivatives(target, eta.T[None].copy(), True)

    assert_allclose(slope[0].T.ravel(), differences(lambda at: plain.loss(case, at), eta), atol=1e-7)
    assert_allclose(
        slope[0].T.ravel(), differences(lambda at: own.deviance(target, at.T) / 2, eta), atol=1e-7
    )
    assert_allclose(slope[0].T, plain.slope(case, eta), atol=1e-12)
    if plain.curvature:  # it is the loss's own, but for a floor
        curvature = differences(lambda at: plain.slope(case, at).ravel(), eta).diagonal()
        assert_allclose(information[0, 0], curvature, atol=1e-2)
        return
    assert_allclose(information[0].T, plain.information(case, eta), atol=1e-12)

    # The information is the curvature where the response equals its mean, or anywhere if it ignores y.
    expected = case if family.survival or own.multiclass else case.but(y=plain.mean(eta))
    curvature = differences(lambda at: plain.slope(expected, at).ravel(), eta)
    assert_allclose(plain.hessian(case, eta), curvature, atol=1e-7)
    assert_allclose(information[0].T.ravel(), curvature.diagonal(), atol=1e-7)


@pytest.mark.parametrize(("family", "penalty"), PAIRS)
def test_path_is_optimal(family, penalty):
    case = simulate(family, penalty=penalty, weighted=True, with_offset=True)
    assert_optimal(case, case.fit())


@pytest.mark.parametrize(("family", "penalty"), [p for p in PAIRS if p.values[0].likelihood is not EFRON])
def test_integer_weights_are_repeated_rows(family, penalty):
    case, counts = simulate(family, penalty=penalty), np.random.default_rng(2).integers(1, 4, 80)
    # Splitting a row changes the diagonal of Cox's Hessian, and with it rescaling and ridge's grid.
    case = case.but(rescale=not family.survival)
    lambdas = [10, 1, 0.01] if family.survival and penalty.l1_ratio == 0 else None
    weighted = case.but(weights=counts).fit(lambdas=lambdas, n_lambdas=6, tol=1e-10)
    repeated = case.rows(np.repeat(np.arange(80), counts)).fit(lambdas=lambdas, n_lambdas=6, tol=1e-10)
    assert_allclose(weighted.lambdas, repeated.lambdas, rtol=1e-9)
    assert_allclose(weighted.coef_path, repeated.coef_path, atol=1e-6)


@every_family
@pytest.mark.parametrize(
    "settings",
    [
        {"penalty": MCP(), "rescale": False},
        {"penalty": SCAD(), "rescale": False},
        {"penalty": MCP(), "standardize": False},
        {"penalty": MCP(), "wants_intercept": False},
        {"penalty": ElasticNet(), "penalty_factor": [0, 2, 0.5, np.inf, 1, 1]},
    ],
    ids=["mcp-as-written", "scad-as-written", "unstandardized", "no-intercept", "factors"],
)
def test_options_keep_the_path_optimal(family, settings):
    case = simulate(family, seed=1, weighted=True, with_offset=True, **settings)
    assert_optimal(case, case.fit())


@every_family
@pytest.mark.parametrize("penalty", [Lasso(), MCP()], ids=repr)
def test_the_check_notices_a_small_error(family, penalty):
    case = simulate(family, penalty=penalty)
    res = case.fit(n_lambdas=5)
    path = coefficient_path(case, res)
    assert kkt_residuals(case, res.lambdas * 0.999, path, res)[0] > 1e-6
    assert kkt_residuals(case, res.lambdas, path * 1.001, res)[1:].min() > 1e-6
