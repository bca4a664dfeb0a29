"""Selecting a network's inputs. How often it is right is measured by benchmarks/network.py."""

import pickle

import keras
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras.layers import Dense
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import ElasticNet

from penreg.keras import select_inputs
from penreg.keras.examples import Examples, Scaling, split
from penreg.keras.network import for_raw_data, fresh_copy, last_activation
from penreg.keras.response import response_scaling
from penreg.keras.training import FIRST_RIDGE, Trainer
from penreg.penalties import Heaviside, Lasso, Ridge

NAMES = ["$a$", "b c", "_d", "e", "f", "g", "h", "constant"]
ARRAY = np.random.default_rng(0).normal(size=(100, 8))


def network(loss="mse", outputs=1, activation=None, first=None):
    model = keras.Sequential([keras.Input((8,)), first or Dense(16, "relu"), Dense(outputs, activation)])
    if loss:
        model.compile("adam", loss, metrics=["mae"])
    return model


def houses(n, seed):
    """Columns in wild units. None of the three that matter has a linear effect, and the noise has sd 300."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(n, 8))
    X = pd.DataFrame(z * [1e3, 1e-9, 1, 1, 1, 1e4, 1, 0] + [5e3, 0, 0, 0, 0, 0, 0, 0.1], columns=NAMES)
    return X, 1e5 + 1e3 * (z[:, 0] * z[:, 1] + np.abs(z[:, 2]) + 0.3 * rng.normal(size=n))


@pytest.fixture(scope="module")
def regression():
    """Beside the real rows are as many of almost no weight, in which only `g` matters."""
    X, y = houses(1200, 0)
    y[600:] = 1e5 + X.g[600:] / 2
    model = network()
    before = model.get_weights(), model.get_config(), X.copy()
    return select_inputs(model, X, y, sample_weight=np.repeat([1, 1e-6], 600)), model, X, before


def test_it_finds_inputs_with_no_linear_effect_and_predicts_in_raw_units(regression):
    X, y = houses(1000, 1)
    assert regression[0].selected == NAMES[:3]
    assert np.sqrt(np.mean((regression[0].predict(X) - y) ** 2)) < 400


def test_the_callers_model_and_table_are_unchanged(regression):
    _, model, X, (weights, config, table) = regression
    assert all(map(np.array_equal, model.get_weights(), weights))
    assert model.get_config() == config
    assert not model.optimizer.built
    assert X.equals(table)


def test_the_path_runs_from_all_inputs_to_none_and_dropped_weights_are_zero(regression):
    found = regression[0]
    assert found.path.n_selected.iloc[[0, -1]].tolist() == [7, 0]
    assert found.path["lambda"].is_monotonic_increasing
    assert found.path.inputs[found.path.chosen].tolist() == [found.selected]
    assert_array_equal(found.model.layers[1].get_weights()[0].any(axis=1), np.arange(8) < 3)


def test_predict_needs_only_the_selected_columns(regression):
    found, (X, _) = regression[0], houses(5, 1)
    expected = found.predict(X.to_numpy())
    assert_array_equal(found.predict(X[found.selected[::-1]]), expected)
    X.loc[0, "_d"] = X.loc[1, "e"] = np.nan
    assert_allclose(found.predict(X), [np.nan, *expected[1:]], rtol=1e-6)
    with pytest.raises(ValueError, match="no column '_d'"):
        found.predict(X.drop(columns="_d"))
    with pytest.raises(ValueError, match="must have 8 columns"):
        found.predict(np.ones((2, 3)))


def test_the_saved_model_takes_raw_inputs(regression, tmp_path):
    found, (X, _) = regression[0], houses(5, 1)
    found.model.save(tmp_path / "found.keras")
    loaded = keras.saving.load_model(tmp_path / "found.keras")
    assert_allclose(loaded.predict(X, verbose=0)[:, 0], found.predict(X), rtol=1e-6)
    assert loaded.loss == "mse"


def test_the_result_can_be_pickled(regression):
    found, (X, _) = regression[0], houses(5, 1)
    assert_array_equal(pickle.loads(pickle.dumps(found)).predict(X), found.predict(X))


def test_the_scaling_layers_ignore_the_format_of_images(request):
    request.addfinalizer(lambda: keras.config.set_image_data_format("channels_last"))
    keras.config.set_image_data_format("channels_first")
    model, inputs = network(), Scaling.of(ARRAY, np.ones(100))
    raw = for_raw_data(model, model, inputs, Scaling(np.array([5.0]), np.array([0.5])))
    assert_allclose(raw(ARRAY), 5 + 2 * model(inputs.apply(ARRAY)), atol=1e-5)


def test_the_plots_show_the_path(regression):
    found = regression[0]
    ax = found.plot_path()
    ax.figure.canvas.draw()
    assert {text.get_text() for text in ax.get_legend().get_texts()} >= {*NAMES[:3], "5 dropped"}
    assert_array_equal(found.plot_loss().lines[0].get_ydata(), found.path.loss[::-1])
    plt.close("all")


@pytest.mark.filterwarnings("error:Skipping variable loading")
def test_a_functional_classifier_with_labels_and_validation_data(capsys, tmp_path):
    X = np.random.default_rng(0).normal(size=(900, 8))
    y = np.where(X[:, 6] > 0.6, "high", np.where(X[:, 1] * X[:, 4] > 0, "same", "opposite"))
    inputs = keras.Input((8,))
    model = keras.Model(inputs, Dense(3)(Dense(16, "relu")(inputs)))
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    found = select_inputs(model, X[:500], y[:500], validation_data=(X[500:700], y[500:700]), progress=True)
    assert found.selected == [1, 4, 6]
    assert np.mean(np.take(found.classes, found.predict(X[700:]).argmax(axis=1)) == y[700:]) > 0.9
    assert "inputs left" in capsys.readouterr().err
    found.model.save(tmp_path / "found.keras")
    loaded = keras.saving.load_model(tmp_path / "found.keras")
    assert_allclose(loaded.predict(X[:5], verbose=0), found.predict(X[:5]), atol=1e-3)


@pytest.mark.examples
def test_noise_selects_nothing_and_a_seed_repeats_it():
    X, y = houses(500, 0)[0], np.random.default_rng(1).normal(5, 1, 500)
    first, again = (select_inputs(network(), X, y, random_state=3) for _ in range(2))
    assert first.selected == []
    assert_allclose(first.predict(X), y.mean(), atol=0.05)
    assert first.path.equals(again.path)


def test_training_a_linear_layer_reaches_the_elastic_net():
    y = ARRAY[:, :2] @ [2.0, -1.0] + np.random.default_rng(1).normal(size=100)
    layer, rng = Dense(1, use_bias=False, kernel_initializer="zeros"), np.random.default_rng(0)
    model = keras.Sequential([keras.Input((8,)), layer])
    trainer = Trainer(
        model, keras.losses.get("mse"), Lasso(), rng, steps=200, batch_size=4000, learning_rate=0.02
    )
    trainer.optimizer.unit.assign(2.0)  # which halves the squared error, as penreg does
    rows = Examples(ARRAY.astype("float32"), y[:, None].astype("float32"), np.ones(100))
    trainer.train(rows, np.ones(8, bool), lambda_=0.4, ridge=0.1 / FIRST_RIDGE)
    exact = ElasticNet(alpha=0.5, l1_ratio=0.8, fit_intercept=False).fit(ARRAY, y).coef_
    weights = layer.get_weights()[0].ravel()
    assert_allclose(weights, exact, atol=0.01)
    assert_array_equal(weights == 0, exact == 0)


def test_a_copy_depends_on_the_seed_alone_and_keeps_frozen_weights():
    models = [network(), network(pinball), network()]
    models[2].layers[-1].trainable = False
    first, second, frozen = (fresh_copy(each, 8, np.random.default_rng(0)).get_weights() for each in models)
    assert all(map(np.array_equal, first, second))
    assert not np.array_equal(first[0], fresh_copy(models[0], 8, np.random.default_rng(1)).get_weights()[0])
    assert_array_equal(frozen[2], models[2].get_weights()[2])


def pinball(y, output):
    return keras.ops.mean(keras.ops.maximum(0.9 * (y - output), 0.1 * (output - y)))


@pytest.mark.parametrize(
    ("loss", "activation", "centre"),
    [
        ("mse", None, 2),
        (keras.losses.Huber(), None, 2),
        (pinball, None, 2),
        ("mae", "softplus", 0),
        ("mse", "sigmoid", None),
        ("poisson", "exponential", None),
        (keras.losses.BinaryCrossentropy(from_logits=True), None, None),
    ],
)
def test_the_response_is_scaled_only_where_that_keeps_the_model(loss, activation, centre):
    rows = Examples(ARRAY[:2], np.array([[1.0], [3.0]]), np.ones(2))
    scaling = response_scaling(rows, keras.losses.get(loss), 1, last_activation(network(None, 1, activation)))
    assert (None if scaling is None else scaling.centre[0]) == centre


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.floats(1e-3, 1e3), min_size=1, max_size=30), st.integers(1, 500))
def test_rows_are_drawn_as_often_as_their_weights_say(weights, count):
    weights = np.array(weights)
    drawn = Examples(weights, weights, weights).draw(count, np.random.default_rng(0))
    assert_allclose(np.bincount(drawn, minlength=len(weights)), count * weights / weights.sum(), atol=1.001)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(5, 50))
def test_a_rare_class_has_its_share_of_the_held_out_rows(seed, rare):
    rng = np.random.default_rng(seed)
    y = rng.permutation(200)[:, None] < rare
    training, held_out = split(Examples(np.arange(200), y, np.ones(200)), 0.2, rng)
    assert sorted([*training.x, *held_out.x]) == list(range(200))
    assert abs(held_out.y.sum() - rare / 5) < 1


def with_a_bypass():
    inputs = keras.Input((8,))
    model = keras.Model(inputs, Dense(1)(keras.layers.Concatenate()([Dense(4)(inputs), inputs])))
    model.compile("adam", "mse")
    return model


def with_a_gap(values, row=7):
    values = values.copy()
    values[row] = np.nan
    return values


@pytest.mark.parametrize(
    ("model", "changes", "message"),
    [
        (lambda: network(None), {}, "not compiled"),
        (lambda: network(first=keras.layers.Dropout(0.1)), {}, "must be Dense, but it is Dropout"),
        (lambda: network(first=Dense(4, trainable=False)), {}, "is frozen"),
        (with_a_bypass, {}, "Only the first Dense layer may read"),
        (network, {"X": ARRAY[:, :5]}, r"X has 5 columns, but the model takes rows of shape \(8,\)"),
        (network, {"y": ARRAY[:50, 0]}, "y must have one value for each of the 100 rows"),
        (network, {"y": ARRAY[:, :2]}, "output has width 1"),
        (lambda: network(outputs=2), {}, "output has width 2"),
        (network, {"X": pd.DataFrame(with_a_gap(ARRAY, (7, 3)), columns=NAMES)}, "'e' is missing .* row 7"),
        (network, {"y": with_a_gap(ARRAY[:, 0])}, "'y' is missing .* row 7"),
        (network, {"X": pd.DataFrame(ARRAY, columns=NAMES).assign(e="text")}, "'e' of X is not numeric"),
        (network, {"y": ["a", "b"] * 50}, "the loss is for numbers"),
        (network, {"y": np.ones(100)}, "y is the same in every"),
        (network, {"X": ARRAY[:20], "y": ARRAY[:20, 0]}, "16 rows to train on and 4 held out"),
        (network, {"sample_weight": -np.ones(100)}, "must not be negative"),
        (network, {"validation_data": (ARRAY[:, :3], ARRAY[:, 0])}, "validation_data has 3 columns"),
        (network, {"penalty": Ridge()}, "selects nothing"),
        (network, {"penalty": Heaviside()}, "selects nothing"),
        (lambda: network("binary_crossentropy"), {"y": [1, 2] * 50}, "between 0 and 1, but it has 2"),
        (lambda: network("binary_crossentropy"), {"y": list("abcd") * 25}, "y has 4 classes"),
        (lambda: network("sparse_categorical_crossentropy", 2), {"y": [1, 2] * 50}, "from 0 to 1"),
        (lambda: network("poisson"), {"y": np.arange(100), "steps": 11}, "loss diverged"),
    ],
)
def test_errors_name_the_cause(model, changes, message):
    with pytest.raises(ValueError, match=message):
        select_inputs(model(), **{"X": ARRAY, "y": ARRAY[:, 0], **changes})
