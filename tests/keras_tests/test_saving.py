"""Configs and saved models."""

import json

import keras
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from penreg.keras import Penalty, Proximal, RepeatedDense
from penreg.penalties import MCP, SCAD, Lasso
from tests.tables import PENALTIES


@pytest.mark.parametrize("penalty", PENALTIES, ids=repr)
def test_settings_survive_json(penalty):
    for original in [Penalty(penalty, np.float32(0.5), axis=np.int64(1)), Proximal(penalty, 2, 0.1, (0, 1))]:
        text = json.dumps(keras.saving.serialize_keras_object(original))
        restored = keras.saving.deserialize_keras_object(json.loads(text))
        assert type(restored) is type(original)
        assert vars(restored) == vars(original)


def test_saved_model_predicts_and_trains_as_the_original_does(tmp_path):
    hidden = keras.layers.Dense(3, kernel_constraint=Proximal(MCP(r=2), 0.5, 0.1, axis=1))
    output = RepeatedDense(
        2,
        "tanh",
        kernel_regularizer=Penalty(SCAD(), 0.3),
        kernel_constraint=Proximal(Lasso(), 0.2, 0.1),
        bias_regularizer=Penalty(Lasso(), 0.1),
        bias_constraint=Proximal(Lasso(), 0.01, 0.1),
    )
    model = keras.Sequential([keras.Input((4,)), hidden, output])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    x, y = np.random.default_rng(0).normal(size=(8, 4)), np.ones((8, 2))
    model.train_on_batch(x, y)

    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")

    assert_array_equal(loaded.predict_on_batch(x), model.predict_on_batch(x))
    model.train_on_batch(x, y)
    loaded.train_on_batch(x, y)
    for ours, theirs in zip(model.get_weights(), loaded.get_weights(), strict=True):
        assert_array_equal(ours, theirs)
