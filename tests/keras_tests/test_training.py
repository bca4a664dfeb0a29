"""Training reaches the optimum that the penalty defines."""

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from penreg.keras import Penalty, Proximal
from penreg.penalties import MCP, Heaviside, Lasso, Ridge

# With orthonormal columns and no noise, the optimum is the proximal map of the true coefficients.
X = np.linalg.qr(np.random.default_rng(0).normal(size=(32, 5)))[0] * np.sqrt(32)
TRUTH = np.array([[2.5], [-0.8], [0.3], [0.0], [1.2]])


def trained(layer, optimizer, *, truth=TRUTH, loss_weight=0.5, steps=150):
    model = keras.Sequential([keras.Input((5,)), layer])
    model.set_weights([np.zeros_like(truth)])
    model.compile(optimizer, "mse", loss_weights=loss_weight)
    for _ in range(steps):
        model.train_on_batch(X, X @ truth)
    return model.get_weights()[0]


def linear(units=1, **options):
    return keras.layers.Dense(units, use_bias=False, **options)


@pytest.mark.parametrize("penalty", [MCP(), Heaviside(delta=3.0)], ids=repr)
def test_proximal_descent_reaches_the_optimum(penalty):
    weights = trained(
        linear(kernel_constraint=Proximal(penalty, 0.5, 0.5)), keras.optimizers.SGD(0.5), steps=50
    )
    assert_allclose(weights, penalty.prox(TRUTH, 0.5), atol=1e-5)
    assert_array_equal(weights == 0, penalty.prox(TRUTH, 0.5) == 0)


def test_unhalved_mse_takes_twice_the_mcp():
    doubled = Proximal(MCP(r=3 / 2), 2 * 0.5, step=0.1)
    weights = trained(linear(kernel_constraint=doubled), keras.optimizers.SGD(0.1), loss_weight=1.0)
    assert_allclose(weights, MCP(r=3).prox(TRUTH, 0.5), atol=1e-5)


def test_momentum_lengthens_the_step():
    layer = linear(kernel_constraint=Proximal(MCP(), 0.5, step=0.1 / (1 - 0.5)))
    weights = trained(layer, keras.optimizers.SGD(0.1, momentum=0.5))
    assert_allclose(weights, MCP().prox(TRUTH, 0.5), atol=1e-5)


def test_under_adam_a_lambda_above_one_holds_every_weight_at_zero():
    weights = trained(linear(kernel_constraint=Proximal(Lasso(), 1.1, 0.01)), keras.optimizers.Adam(0.01))
    assert_array_equal(weights, 0)


def test_smooth_penalty_in_the_loss_reaches_the_optimum():
    weights = trained(linear(kernel_regularizer=Penalty(Ridge(), 0.5)), keras.optimizers.SGD(0.1))
    assert_allclose(weights, TRUTH / 1.5, atol=1e-5)


def test_add_loss_equals_a_regularizer():
    class SelfPenalizing(keras.layers.Dense):
        def call(self, inputs):
            self.add_loss(Penalty(Ridge(), 0.5)(self.kernel))
            return super().call(inputs)

    weights = trained(SelfPenalizing(1, use_bias=False), keras.optimizers.SGD(0.1))
    assert_allclose(weights, TRUTH / 1.5, atol=1e-5)


def test_axis_one_drops_inputs_and_axis_zero_drops_units():
    truth = np.full((5, 3), 0.1)
    truth[0, 0] = 5.0
    kept_row, kept_column = np.zeros((2, 5, 3), dtype=bool)
    kept_row[0, :] = kept_column[:, 0] = True
    for axis, kept in [(1, kept_row), (0, kept_column)]:
        layer = linear(3, kernel_constraint=Proximal(MCP(), 0.3, 0.5, axis=axis))
        assert_array_equal(trained(layer, keras.optimizers.SGD(0.5), truth=truth, steps=50) != 0, kept)
