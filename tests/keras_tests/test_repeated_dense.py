"""The layer with one shared weight column."""

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

from penreg.keras import Penalty, RepeatedDense
from penreg.penalties import Lasso

KERNEL = np.array([[1.0], [-2.0], [0.5]])


@pytest.mark.parametrize("shape", [(6, 3), (6, 2, 3)])
def test_every_unit_gives_the_shared_output(shape):
    inputs = np.random.default_rng(0).normal(size=shape)
    model = keras.Sequential([keras.Input(shape[1:]), RepeatedDense(4, "tanh")])
    model.set_weights([KERNEL, np.array(0.25)])
    assert model.output_shape == (None, *shape[1:-1], 4)
    expected = np.tanh(inputs @ KERNEL + 0.25).repeat(4, axis=-1)
    assert_allclose(model.predict_on_batch(inputs), expected, atol=1e-6)


def test_bias_is_optional():
    model = keras.Sequential([keras.Input((3,)), RepeatedDense(2, use_bias=False)])
    model.set_weights([KERNEL])
    assert_allclose(model.predict_on_batch(np.ones((1, 3))), [[-0.5, -0.5]])


def test_each_weight_is_penalized_once():
    layer = RepeatedDense(4, kernel_regularizer=Penalty(Lasso(), 1), bias_regularizer=Penalty(Lasso(), 2))
    layer.build((None, 3))
    layer.set_weights([KERNEL, np.array(0.25)])
    assert [float(keras.ops.stop_gradient(loss)) for loss in layer.losses] == [3.5, 0.5]


def test_input_of_another_width_is_refused():
    layer = RepeatedDense(2)
    layer(np.ones((1, 3)))
    with pytest.raises(ValueError, match="expected axis -1"):
        layer(np.ones((1, 4)))
