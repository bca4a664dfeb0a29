"""With 50 rows and 100 columns, of which four matter, does the MCP find them better than the lasso?

The lasso shrinks large coefficients as much as small ones, so cross-validation gives it a small lambda,
which lets noise in. The MCP flattens out, so it can keep noise out and leave the signal unshrunk.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import penreg
from penreg.penalties import MCP, Lasso

FIGURES = Path("figures")
TRUTH = pd.Series([1.0, 2.0, 3.0, -4.0] + [0.0] * 96, index=[f"x{j}" for j in range(1, 101)])
REPEATS = 30


def simulate(seed):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(50, 100)), columns=TRUTH.index)
    return pd.concat([x, (x @ TRUTH + rng.normal(size=50)).rename("y")], axis=1)


def fit_all(data):
    return {
        "Lasso, cross-validated": penreg.lasso("y ~ .", data).fit(),
        "MCP, cross-validated": penreg.mcp("y ~ .", data, r=2).fit(),
        # RSS + MCP(lambda 5, r 2), divided by 2n. A lambda that looks large beside the RSS is small.
        "MCP, lambda 5 on the RSS": penreg.mcp("y ~ . - 1", data, r=200, standardize=False).fit(lambda_=0.05),
        "Least squares on x1 to x4": penreg.lasso("y ~ x1 + x2 + x3 + x4", data).fit(lambda_=0),
    }


def score(fit):
    estimate = fit.params.reindex(TRUTH.index, fill_value=0.0)
    return {
        "squared error": ((estimate - TRUTH) ** 2).sum(),
        "noise columns kept": np.count_nonzero(estimate[TRUTH == 0]),
    }


def save_shapes():
    figure, ax = plt.subplots(layout="constrained")
    penreg.plot_penalty(MCP(r=1), Lasso(), lambda_=3, ax=ax)
    ax.set(xlim=(-5, 5), ylim=(0, 15))
    figure.savefig(FIGURES / "variable_selection_shapes.png", dpi=150)


def save_coefficients(fits):
    figure, axes = plt.subplots(1, 2, figsize=(10, 5), layout="constrained")
    for ax, name in zip(axes, ["Lasso, cross-validated", "MCP, cross-validated"], strict=True):
        fits[name].plot_coef(ax=ax).set_title(name)
    figure.savefig(FIGURES / "variable_selection_coefficients.png", dpi=150)


if __name__ == "__main__":
    trials = [fit_all(simulate(seed)) for seed in range(REPEATS)]
    print(trials[0]["MCP, cross-validated"].summary())
    scores = pd.DataFrame([{"fit": name, **score(fit)} for fits in trials for name, fit in fits.items()])
    print(f"\nMedians over {REPEATS} data sets:")
    print(scores.groupby("fit", sort=False).median().round(3))

    FIGURES.mkdir(exist_ok=True)
    save_shapes()
    save_coefficients(trials[0])
