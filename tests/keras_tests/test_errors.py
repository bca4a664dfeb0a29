"""Bad settings, and a missing Keras."""

import subprocess
import sys

import keras
import numpy as np
import pytest

from penreg.keras import Penalty, Proximal, RepeatedDense
from penreg.penalties import MCP


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Penalty("mcp", 1.0), TypeError, "penalty must be an object such as"),
        (lambda: Proximal(MCP, 1.0, 0.1), TypeError, "penalty must be an object such as"),
        (lambda: Penalty(MCP(), -1.0), ValueError, "lambda_ must be at least 0"),
        (lambda: Penalty(MCP(), np.nan), ValueError, "lambda_ must be finite"),
        (lambda: Proximal(MCP(), -1.0, 0.1), ValueError, "lambda_ must be at least 0"),
        (lambda: Proximal(MCP(), 1.0, -0.1), ValueError, "step must be at least 0"),
        (lambda: Proximal(MCP(), 1.0, "0.1"), TypeError, "step must be a number"),
        (lambda: Penalty(MCP(), 1.0, axis=0.5), TypeError, "axis must be a whole number"),
        (lambda: Penalty(MCP(), 1.0, axis="rows"), TypeError, "axis must be a whole number"),
        (lambda: Proximal(MCP(), 1.0, 0.1, axis=()), ValueError, "axis is empty"),
        (lambda: RepeatedDense(0), ValueError, "units must be at least 1"),
        (lambda: RepeatedDense(2.0), TypeError, "units must be a whole number"),
        (lambda: RepeatedDense(2, use_bias="no"), TypeError, "use_bias must be True or False"),
    ],
)
def test_bad_setting_is_named(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize(
    ("axis", "shape", "message"),
    [
        (2, (3, 2), r"axis=2 is out of range for weights of shape \(3, 2\). Use an axis from -2 to 1"),
        ((0, -3), (3, 2), "out of range"),
        (0, (), "Use axis=None"),
        ((1, -1), (3, 2), "names an axis twice"),
    ],
)
def test_axis_must_fit_the_weights(axis, shape, message):
    for apply in [Penalty(MCP(), 1.0, axis), Proximal(MCP(), 1.0, 0.1, axis)]:
        with pytest.raises(ValueError, match=message):
            apply(np.ones(shape))


def test_axis_error_reaches_the_caller_of_fit():
    layer = keras.layers.Dense(1, kernel_constraint=Proximal(MCP(), 1.0, 0.1, axis=2))
    model = keras.Sequential([keras.Input((3,)), layer])
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match="axis=2 is out of range"):
        model.fit(np.ones((2, 3)), np.ones(2), verbose=0)


def test_penreg_imports_without_keras_and_says_how_to_get_it():
    script = "import sys; sys.modules['keras'] = None; import penreg; print('imported'); import penreg.keras"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout == "imported\n"
    assert "pip install 'penreg[keras]'" in run.stderr.splitlines()[-1]
