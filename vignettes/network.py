"""Which inputs does a neural network need, and can the MCP prune its weights without hurting the fit?

`select_inputs` answers the first question on a table of breast masses. Three simulated networks then show
the parts that it is made of: one that ends in a repeated-weight layer, a single linear layer that the exact
solver can check, and a nonlinear network in which only 3 of 50 inputs matter.

The table is Wolberg, Street and Mangasarian's Breast Cancer Wisconsin (Diagnostic), under CC BY 4.0.
"""

import os
from pathlib import Path

os.environ.setdefault("KERAS_BACKEND", "jax")

import keras
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import penreg
from penreg.keras import Penalty, Proximal, RepeatedDense, select_inputs
from penreg.penalties import MCP

FIGURES = Path("figures")
RATE = 0.01


def show_selection():
    """Diagnose from 30 measurements, beside 30 decoys: the same columns with their rows shuffled."""
    table = penreg.datasets.load("breast_cancer")
    diagnosis = table.pop("diagnosis")
    table = table.join(table.sample(frac=1, random_state=0, ignore_index=True).add_prefix("decoy_"))
    new = table.index % 4 == 0

    layers = [keras.Input((60,)), keras.layers.Dense(32, "relu"), keras.layers.Dense(1, "sigmoid")]
    model = keras.Sequential(layers)
    model.compile("adam", "binary_crossentropy")
    found = select_inputs(model, table[~new], diagnosis[~new])

    print("Of 30 measurements of a breast mass and 30 decoys, the network keeps:", ", ".join(found.selected))
    print(found.path.drop(columns="inputs").round(3).to_string(index=False))
    malignant = found.predict(table.loc[new, found.selected]) > 0.5
    right = np.mean(malignant == (diagnosis[new] == found.classes[1]))
    print(f"From those alone it diagnoses {right:.0%} of {new.sum()} new masses rightly.\n")
    found.plot_path().figure.savefig(FIGURES / "network_path.png", dpi=150)
    found.plot_loss().figure.savefig(FIGURES / "network_loss.png", dpi=150)


def descend(model, x, y, steps):
    """Take full-batch steps."""
    model.fit(((x, y) for _ in range(steps)), steps_per_epoch=steps, shuffle=False, verbose=0)


def squared_error(model, x, y):
    """The mean squared error alone: the loss that Keras reports would include a regularizer."""
    return float(np.mean((keras.ops.convert_to_numpy(model(x)) - y) ** 2))


def train_repeated(seed, **penalizing):
    """Train a linear Dense(10) into a repeated-weight layer. Return its error and that layer's weights."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(10_000, 30)).astype("float32")
    y = x @ rng.uniform(-2, 2, size=(30, 2)) + rng.normal(size=(10_000, 2))
    keras.utils.set_random_seed(seed)
    output = RepeatedDense(2, **penalizing)
    model = keras.Sequential([keras.Input((30,)), keras.layers.Dense(10), output])
    model.compile(keras.optimizers.SGD(RATE), "mse", steps_per_execution=20)
    descend(model, x, y, 100)
    return squared_error(model, x, y), output.get_weights()[0].ravel()


def sparse_regression(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(50, 100))
    return x, x[:, :4] @ [1, 2, 3, -4] + rng.normal(size=50)


def train_linear(x, y, **penalizing):
    """Train one bias-free layer from zero, on half the mean squared error as penreg does."""
    layer = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros", **penalizing)
    model = keras.Sequential([keras.Input(x.shape[1:]), layer])
    model.compile(keras.optimizers.SGD(RATE), "mse", loss_weights=0.5, steps_per_execution=20)
    descend(model, x, y[:, None], 3000)
    return layer.get_weights()[0].ravel()


def train_nonlinear(seed, **penalizing):
    """Train a ReLU network on 50 inputs. Return its error on new rows and each input's weight norm."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3000, 50)).astype("float32")
    y = 2 * np.abs(x[:, :1]) + 2 * np.tanh(2 * x[:, 1:2]) * x[:, 2:3] + 0.3 * rng.normal(size=(3000, 1))
    keras.utils.set_random_seed(seed)
    first = keras.layers.Dense(32, "relu", **penalizing)
    # Unbounded, the last layer would grow so that the first could shrink and dodge the penalty.
    last = keras.layers.Dense(1, kernel_constraint=keras.constraints.MaxNorm(2))
    model = keras.Sequential([keras.Input((50,)), first, last])
    model.compile(keras.optimizers.SGD(RATE, momentum=0.9), "mse", steps_per_execution=20)
    descend(model, x[:600], y[:600], 1000)
    return squared_error(model, x[600:], y[600:]), np.linalg.norm(first.get_weights()[0], axis=1)


def input_selector():
    # axis=1 takes one norm per input. Momentum of 0.9 makes each step ten times as long.
    return Proximal(MCP(r=10), lambda_=0.2, step=10 * RATE, axis=1)


def save_bars(name, bars, xlabel, ylabel):
    """Draw one panel of bars per entry, marking the exact zeros, which a bar cannot show."""
    figure, axes = plt.subplots(
        len(bars), sharex=True, sharey=True, figsize=(7, 1 + 1.5 * len(bars)), layout="constrained"
    )
    for ax, (title, values) in zip(axes, bars.items(), strict=True):
        positions, zero = np.arange(1, len(values) + 1), values == 0
        ax.axhline(0, color="0.8", linewidth=0.8, zorder=0)
        ax.bar(positions, values)
        ax.plot(positions[zero], values[zero], ".", color="C3", markersize=4, clip_on=False, in_layout=False)
        ax.set_title(f"{title}: {zero.sum()} exact zeros", loc="left", fontsize="medium")
    axes[-1].set_xlabel(f"{xlabel} (a red dot is an exact zero)")
    figure.supylabel(ylabel, fontsize="medium")
    figure.savefig(FIGURES / f"network_{name}.png", dpi=150)


def show_repeated():
    mcp = MCP(r=1)
    fits = {
        "No penalty": train_repeated(0),
        "MCP in the loss, lambda 10": train_repeated(0, kernel_regularizer=Penalty(mcp, 10)),
        "Proximal step, lambda 10": train_repeated(0, kernel_constraint=Proximal(mcp, 10, RATE)),
        "Proximal step, lambda 1.5": train_repeated(0, kernel_constraint=Proximal(mcp, 1.5, RATE)),
    }
    print("The repeated-weight network. Its two outputs are equal, so its error has a floor.")
    for name, (error, weights) in fits.items():
        print(f"  {name:28} error {error:6.2f}, {np.sum(weights == 0):2} of 10 weights exactly zero")
    bars = {f"{name} (error {error:.1f})": weights for name, (error, weights) in fits.items()}
    save_bars("repeated", bars, "Hidden unit", "Shared weight")


def show_linear():
    x, y = sparse_regression(0)
    mcp = MCP(r=2)
    exact = penreg.Model(y, x, penalty=mcp, intercept=False, standardize=False).fit(lambda_=0.5)
    fits = {
        "The exact solver": exact.params.to_numpy(),
        "MCP in the loss": train_linear(x, y, kernel_regularizer=Penalty(mcp, 0.5)),
        "Proximal step": train_linear(x, y, kernel_constraint=Proximal(mcp, 0.5, RATE)),
    }
    table = pd.DataFrame(fits, index=exact.params.index)
    print("\nA bias-free linear layer. The true coefficients are 1, 2, 3, -4 and 96 zeros.")
    print(table.head(6).round(5))
    print("Exact zeros:", (table == 0).sum().to_dict())
    save_bars("linear", fits, "Column", "Coefficient")


def show_nonlinear():
    fits = {
        "No penalty": train_nonlinear(0),
        "Proximal step by input": train_nonlinear(0, kernel_constraint=input_selector()),
    }
    print("\nA ReLU network for y = 2 |x1| + 2 tanh(2 x2) x3 + noise of variance 0.09.")
    for name, (error, sizes) in fits.items():
        kept = "all 50 inputs" if sizes.all() else f"inputs {np.flatnonzero(sizes) + 1}"
        print(f"  {name:28} error on new rows {error:.2f}, using {kept}")
    bars = {f"{name} (error on new rows {error:.2f})": sizes for name, (error, sizes) in fits.items()}
    save_bars("inputs", bars, "Input", "Norm of its weights")


if __name__ == "__main__":
    FIGURES.mkdir(exist_ok=True)
    show_selection()
    show_repeated()
    show_linear()
    show_nonlinear()
