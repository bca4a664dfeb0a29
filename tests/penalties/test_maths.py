"""Every penalty's value, derivative and proximal map, against independent calculations."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from penreg.penalties import MCP, SCAD, ElasticNet, Heaviside, Lasso, Ridge
from tests.penalties.formulas import documented_value
from tests.tables import PENALTIES

every_penalty = pytest.mark.parametrize("penalty", PENALTIES, ids=repr)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)

POINTS = np.random.default_rng(0).uniform(-5, 5, 60)

ratios = st.floats(0, 1)
kinked_penalties = st.one_of(
    st.builds(ElasticNet, ratios),
    st.builds(MCP, st.floats(0.05, 20), ratios),
    st.builds(SCAD, st.floats(2.01, 20), ratios),
)
caps = st.one_of(
    st.builds(Heaviside, st.floats(-3, 3), st.floats(0.1, 100)),
    st.builds(Heaviside, st.floats(0.01, 3), st.floats(0.1, 100), st.just(True)),
)


def assert_prox_beats_a_grid(penalty, z, lambda_, step):
    def objective(b):
        return (b - z[:, None]) ** 2 / 2 + step * documented_value(penalty, b, lambda_)

    # No point further away than this can beat staying at z.
    reach = np.sqrt(2 * objective(z[:, None]))
    grid = np.hstack([z[:, None] + reach * np.linspace(-1, 1, 4001), np.zeros_like(reach)])
    found = penalty.prox(z, lambda_, step)[:, None]
    excess = objective(found)[:, 0] - objective(grid).min(axis=1)
    assert excess.max() <= 1e-11


@every_penalty
@pytest.mark.parametrize("lambda_", [0.0, 0.4, 3.0])
def test_value_is_the_documented_formula(penalty, lambda_):
    b = np.concatenate([POINTS, [0.0, lambda_, -3 * lambda_, 0.9]])
    assert_allclose(penalty.value(b, lambda_), documented_value(penalty, b, lambda_), rtol=1e-13, atol=1e-13)


@every_penalty
@pytest.mark.parametrize("lambda_", [0.4, 3.0])
def test_derivative_is_the_central_difference(penalty, lambda_):
    b = np.concatenate([POINTS, [0.0, 0.88, -0.93]])  # at a kink, the central difference is zero too
    numerical = (penalty.value(b + 1e-6, lambda_) - penalty.value(b - 1e-6, lambda_)) / 2e-6
    assert_allclose(penalty.derivative(b, lambda_), numerical, atol=1e-7)


@every_penalty
@pytest.mark.parametrize(("lambda_", "step"), [(0.7, 0.01), (0.7, 1.0), (1.0, 3.0), (0.3, 12.0), (49.5, 1.7)])
def test_prox_is_the_global_minimum(penalty, lambda_, step):
    assert_prox_beats_a_grid(penalty, POINTS, lambda_, step)


@seeded
@given(kinked_penalties | caps, st.floats(0, 20), st.floats(0, 10))
def test_prox_is_the_global_minimum_for_any_settings(penalty, lambda_, step):
    assert_prox_beats_a_grid(penalty, POINTS[:12], lambda_, step)


@every_penalty
@pytest.mark.parametrize("step", [0.01, 1.3, 12.0])
def test_prox_is_stationary_to_full_precision(penalty, step):
    b = penalty.prox(POINTS, 0.7, step)
    gradient = b - POINTS + step * penalty.derivative(b, 0.7)
    assert_allclose(gradient[b != 0], 0, atol=1e-11)


@seeded
@given(kinked_penalties | caps, st.floats(0, 20), st.floats(0, 10))
def test_prox_keeps_order(penalty, lambda_, step):
    assert np.diff(penalty.prox(np.sort(POINTS), lambda_, step)).min() >= 0


@seeded
@given(kinked_penalties, st.floats(-50, 50), st.floats(0, 20), st.floats(0, 10))
def test_prox_shrinks_both_signs_alike(penalty, z, lambda_, step):
    b = penalty.prox(abs(z), lambda_, step)
    assert 0 <= b <= abs(z) + 1e-12
    assert penalty.prox(-abs(z), lambda_, step) == -b


@pytest.mark.parametrize(("r", "step"), [(1.0, 1.0), (0.5, 1.0), (2.0, 8.0)])
def test_mcp_with_a_long_step_is_a_hard_threshold(r, step):
    under, over = 0.7 * np.sqrt(r * step) * np.array([1 - 1e-9, 1 + 1e-9])
    assert_array_equal(MCP(r).prox([under, over, -over], 0.7, step), [0, over, -over])


def test_the_limits_of_the_elastic_net_are_the_lasso_and_ridge():
    assert_array_equal(ElasticNet(1).prox(POINTS, 2), Lasso().prox(POINTS, 2))
    assert_array_equal(ElasticNet(0).prox(POINTS, 2), Ridge().prox(POINTS, 2))
    assert_allclose(Ridge().prox(POINTS, 2), POINTS / 3)


@every_penalty
def test_no_strength_or_no_step_changes_nothing(penalty):
    assert_array_equal(penalty.prox(POINTS, 0.0), POINTS)
    assert_array_equal(penalty.prox(POINTS, 1.0, step=0.0), POINTS)


@every_penalty
@pytest.mark.parametrize("method", ["value", "derivative", "prox"])
def test_methods_are_elementwise(penalty, method):
    apply = getattr(penalty, method)
    assert isinstance(apply(1, 2), float)
    one_by_one = [[apply(b, lambda_) for lambda_ in (0.1, 2.0)] for b in (-3, 0, 1)]
    assert_allclose(apply([[-3], [0], [1]], [0.1, 2.0]), one_by_one, rtol=1e-14)


@every_penalty
@pytest.mark.filterwarnings("error")
def test_huge_coefficients_do_not_overflow(penalty):
    b = np.array([-1e100, 1e100])
    assert np.isfinite([penalty.value(b, 2), penalty.derivative(b, 2), penalty.prox(b, 2)]).all()
