"""The tensor maths against penreg.penalties. Keras computes in float32, which sets the tolerances."""

import keras
import numpy as np
import pytest
from keras import ops
from numpy.testing import assert_allclose, assert_array_equal

from penreg.keras import Penalty, Proximal
from penreg.penalties import MCP, Heaviside, Lasso
from tests.tables import PENALTIES

every_penalty = pytest.mark.parametrize("penalty", PENALTIES, ids=repr)

WEIGHTS = np.random.default_rng(0).normal(size=(12, 4)) * np.geomspace(0.02, 3, 12)[:, None]
WEIGHTS = WEIGHTS.astype("float32")
WEIGHTS[3] = 0
ROW_NORMS = np.linalg.norm(WEIGHTS, axis=1, keepdims=True)
DIRECTIONS = WEIGHTS / np.where(ROW_NORMS > 0, ROW_NORMS, 1)


@pytest.fixture(scope="module")
def gradients():
    """Gradients at WEIGHTS by (penalty, axis), on any backend: one unit step of SGD on a flat loss."""
    # One model holds them all, since compiling is what takes the time.
    layers = {
        (penalty, axis): keras.layers.Dense(4, use_bias=False, kernel_regularizer=Penalty(penalty, 0.7, axis))
        for penalty in PENALTIES
        for axis in (None, 1)
    }
    inputs = keras.Input((12,))
    model = keras.Model(inputs, keras.layers.add([layer(inputs) for layer in layers.values()]))
    model.set_weights([WEIGHTS] * len(layers))
    model.compile(keras.optimizers.SGD(1.0), "mse")
    model.train_on_batch(np.zeros((1, 12)), np.zeros((1, 4)))
    return {key: WEIGHTS - layer.get_weights()[0] for key, layer in layers.items()}


@every_penalty
def test_value_matches(penalty):
    assert_allclose(float(Penalty(penalty, 0.7)(WEIGHTS)), penalty.value(WEIGHTS, 0.7).sum(), rtol=1e-5)
    by_row = float(Penalty(penalty, 0.7, axis=1)(WEIGHTS))
    assert_allclose(by_row, penalty.value(ROW_NORMS, 0.7).sum(), rtol=1e-5)


@every_penalty
def test_gradient_matches_even_at_zero(penalty, gradients):
    assert_allclose(gradients[penalty, None], penalty.derivative(WEIGHTS, 0.7), atol=1e-4)


@every_penalty
def test_gradient_by_row_matches_even_at_a_zero_row(penalty, gradients):
    expected = penalty.derivative(ROW_NORMS, 0.7) * DIRECTIONS
    assert_allclose(gradients[penalty, 1], expected, atol=1e-4)


@every_penalty
@pytest.mark.parametrize("step", [0.0, 0.01, 3.0])
def test_proximal_step_matches(penalty, step):
    shrunk = ops.convert_to_numpy(Proximal(penalty, 0.7, step)(WEIGHTS))
    expected = penalty.prox(WEIGHTS, 0.7, step)
    assert_allclose(shrunk, expected, atol=1e-5)
    assert_array_equal(shrunk[expected == 0], 0)


@every_penalty
def test_proximal_step_by_row_is_the_best_rescaling_of_each_row(penalty):
    shrunk = ops.convert_to_numpy(Proximal(penalty, 0.7, 0.5, axis=1)(WEIGHTS))
    sizes = np.linspace(0, 8, 80_001)
    objective = (sizes - ROW_NORMS) ** 2 / 2 + 0.5 * penalty.value(sizes, 0.7)
    assert_allclose(shrunk, sizes[objective.argmin(axis=1), None] * DIRECTIONS, atol=1e-4)


@pytest.mark.parametrize(("shape", "axis"), [((12, 4), -1), ((2, 6, 4), [0, -1])])
def test_axis_means_what_it_does_in_keras(shape, axis):
    kernel = WEIGHTS.reshape(shape)
    # The lasso's proximal step removes the projection onto a ball.
    expected = kernel - ops.convert_to_numpy(keras.constraints.MaxNorm(2.0, axis=axis)(kernel))
    shrunk = Proximal(Lasso(), 2.0, 1.0, axis=axis)(kernel)
    assert_allclose(ops.convert_to_numpy(shrunk), expected, atol=1e-5)


def test_half_precision_does_not_overflow():
    weights = ops.convert_to_tensor([[300.0, 400.0]], "float16")
    assert float(Penalty(Lasso(), 1000.0, axis=1)(weights)) == pytest.approx(500_000)
    shrunk = Proximal(Lasso(), 250.0, 1.0, axis=1)(weights)
    assert ops.dtype(shrunk) == "float16"
    assert_array_equal(ops.convert_to_numpy(shrunk), [[150, 200]])


def test_whole_numbers_are_not_truncated():
    assert_array_equal(ops.convert_to_numpy(Proximal(Lasso(), 0.5, 1.0)([1, -2])), [0.5, -1.5])


@pytest.mark.parametrize("penalty", [MCP(), Heaviside()], ids=repr)
@pytest.mark.parametrize("axis", [None, 1])
def test_diverged_weights_are_not_passed_off_as_zeros(penalty, axis):
    shrunk = Proximal(penalty, 0.7, 0.1, axis=axis)(np.full_like(WEIGHTS, np.nan))
    assert np.isnan(ops.convert_to_numpy(shrunk)).all()
