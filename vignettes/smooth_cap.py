"""How does a smooth cap on a slope differ from the lasso and ridge, and can gradient descent find it?

Each is fitted to iris's sepal length against petal width, first by the exact solver and then by
mini-batch gradient descent in Keras. The lasso and ridge pull any slope towards zero. The cap leaves
a slope alone until it nears theta = 0.9.
"""

import os
from pathlib import Path

os.environ.setdefault("KERAS_BACKEND", "jax")

import keras
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import penreg
from penreg.keras import Penalty
from penreg.penalties import Heaviside, Lasso, Ridge

FIGURES = Path("figures")
SETTINGS = {
    "Least squares": (Lasso(), 0.0),
    "Lasso": (Lasso(), 0.2),
    "Ridge": (Ridge(), 1.0),
    "Smooth cap": (Heaviside(theta=0.9, delta=50), 49.5),
}
STEPS, EARLY, RECORD_EVERY = 15_000, 1_500, 75


def solve(iris):
    """Each setting's exact fit."""
    return {
        name: penreg.Model.from_formula(
            "sepal_length ~ petal_width", iris, penalty=penalty, standardize=False
        ).fit(lambda_=lambda_)
        for name, (penalty, lambda_) in SETTINGS.items()
    }


def descend(iris):
    """Each setting's slope and intercept by step, from SGD at rate 0.001 on batches of 50."""
    x, y = iris[["petal_width"]].to_numpy("float32"), iris[["sepal_length"]].to_numpy("float32")
    # Keras's "mse" is twice penreg's loss, so the lambdas double.
    lines = [
        keras.layers.Dense(1, kernel_initializer="zeros", kernel_regularizer=Penalty(penalty, 2 * lambda_))
        for penalty, lambda_ in SETTINGS.values()
    ]
    # The lines share no weights, so one model can train them side by side on the same batches.
    width = keras.Input((1,))
    model = keras.Model(width, keras.ops.concatenate([line(width) for line in lines], axis=1))
    # "mse" averages over the lines, and the weight turns that into their sum.
    model.compile(keras.optimizers.SGD(0.001), "mse", loss_weights=float(len(lines)), steps_per_execution=25)

    history = {}

    def record(epoch, logs):
        history[(epoch + 1) * RECORD_EVERY] = [weight.item() for weight in model.get_weights()]

    # Each epoch runs over enough copies of the rows to last from one record to the next.
    rows = np.resize(np.arange(len(x)), 50 * RECORD_EVERY)
    keras.utils.set_random_seed(0)
    model.fit(
        x[rows],
        y[rows].repeat(len(lines), axis=1),
        batch_size=50,
        epochs=STEPS // RECORD_EVERY,
        callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=record)],
        verbose=0,
    )
    columns = pd.MultiIndex.from_product([SETTINGS, ["slope", "intercept"]])
    return pd.DataFrame(history, index=columns).T


def objective(iris, name, slope, intercept):
    penalty, lambda_ = SETTINGS[name]
    residuals = iris.sepal_length.to_numpy() - intercept - slope * iris.petal_width.to_numpy()
    return np.mean(residuals**2) / 2 + penalty.value(slope, lambda_)


def save_lines(iris, fits, history):
    figure, axes = plt.subplots(2, 2, sharex=True, sharey=True, figsize=(8, 6.5), layout="constrained")
    ends = np.array([iris.petal_width.min(), iris.petal_width.max()])
    for ax, (name, fit) in zip(axes.flat, fits.items(), strict=True):
        fit.plot_fit(ax=ax)
        for step, style in [(EARLY, ":"), (STEPS, "--")]:
            slope, intercept = history[name].loc[step]
            ax.plot(ends, intercept + slope * ends, f"k{style}", zorder=4, label=f"Descent, {step:,} steps")
        ax.set_title(f"{name}: exact slope {fit.params['petal_width']:.3f}")
        ax.label_outer()
    axes[0, 0].legend()
    figure.savefig(FIGURES / "smooth_cap_lines.png", dpi=150)


def save_losses(iris, fits, history):
    figure, ax = plt.subplots(layout="constrained")
    for name, fit in fits.items():
        losses = [objective(iris, name, *line) for line in history[name].to_numpy()]
        (curve,) = ax.loglog(history.index, losses, label=name)
        least = objective(iris, name, fit.params["petal_width"], fit.params["Intercept"])
        ax.axhline(least, color=curve.get_color(), linestyle=":", linewidth=1)
    ax.set(
        xlabel="Step", ylabel="Half the MSE, plus the penalty", title="Descent to the exact minima (dotted)"
    )
    ax.legend()
    figure.savefig(FIGURES / "smooth_cap_losses.png", dpi=150)


def save_steps():
    figure, ax = plt.subplots(layout="constrained")
    penreg.plot_penalty(*(Heaviside(theta=0.9, delta=delta) for delta in (0.1, 1, 5, 50)), lambda_=1, ax=ax)
    figure.savefig(FIGURES / "smooth_cap_shapes.png", dpi=150)


if __name__ == "__main__":
    iris = penreg.datasets.load("iris")
    fits, history = solve(iris), descend(iris)
    exact = [fit.params[term] for fit in fits.values() for term in ("petal_width", "Intercept")]
    table = pd.DataFrame(
        {"exact": exact, **{f"{step:,} steps": history.loc[step] for step in (EARLY, STEPS)}}
    )
    print(table.round(4))

    FIGURES.mkdir(exist_ok=True)
    save_lines(iris, fits, history)
    save_losses(iris, fits, history)
    save_steps()
