"""The claims of the three experiment vignettes, tested on the vignettes' own code."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

# The vignettes choose Keras's backend, so they must be imported before penreg.keras.
from vignettes import network, smooth_cap, variable_selection

# isort: split
import penreg
from penreg.keras import Penalty, Proximal
from penreg.penalties import MCP, Lasso

# Slope and intercept of sepal_length ~ petal_width, computed without penreg.
IRIS_LINES = {
    "Least squares": (0.8885803, 4.7776294),
    "Lasso": (0.5420396, 5.1932472),
    "Ridge": (0.3251653, 5.4533518),
    "Smooth cap": (0.6994245, 5.0044902),
}


@pytest.mark.examples
def test_mcp_recovers_four_of_a_hundred_coefficients():
    fits = (penreg.mcp("y ~ .", data=variable_selection.simulate(seed), r=2).fit() for seed in range(200))
    assert np.median([variable_selection.score(fit)["squared error"] for fit in fits]) <= 0.13


@pytest.mark.parametrize(
    ("name", "make", "options", "lambda_"),
    [
        ("Least squares", penreg.lasso, {}, 0),
        ("Lasso", penreg.lasso, {"standardize": False}, 0.2),
        ("Ridge", penreg.ridge, {"standardize": False}, 1),
        ("Smooth cap", penreg.heaviside, {}, 49.5),
    ],
)
def test_solver_matches_the_iris_lines(name, make, options, lambda_):
    fit = make("sepal_length ~ petal_width", penreg.datasets.load("iris"), **options).fit(lambda_=lambda_)
    assert_allclose(fit.params[["petal_width", "Intercept"]], IRIS_LINES[name], rtol=0, atol=1e-6)


def test_mini_batch_descent_reaches_the_iris_lines():
    last = smooth_cap.descend(penreg.datasets.load("iris")).iloc[-1]
    for name, line in IRIS_LINES.items():
        assert_allclose(last[name], line, rtol=0, atol=0.02, err_msg=name)


@pytest.mark.parametrize("penalty", [Lasso(), MCP(r=2)], ids=repr)
def test_proximal_layer_has_the_solvers_coefficients_and_zeros(penalty):
    x, y = network.sparse_regression(0)
    exact = penreg.Model(y, x, penalty=penalty, intercept=False, standardize=False).fit(lambda_=0.5).params
    weights = network.train_linear(x, y, kernel_constraint=Proximal(penalty, 0.5, network.RATE))
    assert_allclose(weights, exact, rtol=0, atol=1e-4)
    assert_array_equal(weights == 0, exact == 0)


@pytest.mark.examples
def test_half_the_repeated_weights_are_pruned_at_no_cost_on_most_seeds():
    successes = 0
    for seed in range(10):
        unpenalized, _ = network.train_repeated(seed)
        error, weights = network.train_repeated(seed, kernel_constraint=Proximal(MCP(r=1), 1.5, network.RATE))
        successes += np.sum(weights == 0) >= 5 and error <= 1.01 * unpenalized
    assert successes > 5


def test_lambda_ten_ruins_the_fit_and_only_the_proximal_step_gives_zeros():
    unpenalized, _ = network.train_repeated(0)
    jittering_error, jittering = network.train_repeated(0, kernel_regularizer=Penalty(MCP(r=1), 10))
    zeroed_error, zeroed = network.train_repeated(0, kernel_constraint=Proximal(MCP(r=1), 10, network.RATE))
    assert jittering.all()
    assert not zeroed.any()
    assert min(jittering_error, zeroed_error) > 1.5 * unpenalized


def test_nonlinear_network_keeps_only_its_three_relevant_inputs():
    error, sizes = network.train_nonlinear(0, kernel_constraint=network.input_selector())
    assert_array_equal(np.flatnonzero(sizes), [0, 1, 2])
    assert error < 2 * 0.3**2  # twice the noise's variance
