"""`select_inputs` on simulated tables: the inputs it finds, its error on new rows, and its cost.

Each draw has 1,000 rows and 30 inputs, and the network has 32 ReLU units. Beside it runs an ordinary training
of the same network (Adam, 100 epochs, batches of 32, standardized data). With --lassonet, that package runs
in its place, on Friedman's function. It prints the tables of docs/simulations.md.
Times are CPU seconds, compiling included. KERAS_BACKEND chooses the backend.
"""

import argparse
import os
import time

os.environ.setdefault("KERAS_BACKEND", "jax")

import keras
import numpy as np
import pandas as pd
from scipy.special import expit, xlogy

from penreg.keras import select_inputs

ROWS, NEW_ROWS, INPUTS, UNITS = 1000, 2000, 30, 32


def uniform(rng):
    return rng.random((ROWS + NEW_ROWS, INPUTS))


def normal(rng):
    return rng.normal(size=(ROWS + NEW_ROWS, INPUTS))


def correlated(rng):
    """Neighbours in a chain have correlation 0.8. The first five columns are every third link."""
    chain = np.concatenate([np.arange(start, INPUTS, 3) for start in range(3)])
    return normal(rng) @ np.linalg.cholesky(0.8 ** np.abs(chain[:, None] - chain)).T


def friedman(x):
    return 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]


# The title, the inputs, how many of the first matter, and the mean response (for "classes", the log odds).
SIGNALS = {
    "friedman": ("Friedman's first function", uniform, 5, friedman),
    "products": (
        "Products only, of two and three inputs",
        normal,
        5,
        lambda x: 1.5 * x[0] * x[1] + x[2] * x[3] * x[4],
    ),
    "correlated": (
        "Nonlinear, with neighbours correlated 0.8",
        correlated,
        5,
        lambda x: x[0] * x[1] + x[2] ** 2 + 2 * np.tanh(x[3]) + x[4],
    ),
    "classes": ("Two classes", normal, 4, lambda x: 2.5 * x[0] * x[1] + 1.5 * (x[2] ** 2 - 1) + 1.5 * x[3]),
    "weak": (
        "Linear, with slopes from 1 down to 0.3",
        normal,
        5,
        lambda x: x[:5].T @ [1, 0.7, 0.5, 0.4, 0.3],
    ),
    "noise": ("Pure noise", normal, 0, lambda x: 0 * x[0]),
}


def network(binary):
    last = keras.layers.Dense(1, "sigmoid" if binary else None)
    model = keras.Sequential([keras.Input((INPUTS,)), keras.layers.Dense(UNITS, "relu"), last])
    model.compile("adam", "binary_crossentropy" if binary else "mse")
    return model


def selection(x, y, new, binary):
    found = select_inputs(network(binary), x, y, progress=False)
    return found.selected, found.predict(new), found.path.inputs


def ordinary(x, y, new, binary):
    model = network(binary)
    model.fit(x, y, epochs=100, verbose=0)
    return range(INPUTS), model.predict(new, len(new), verbose=0).ravel(), []


def lassonet(x, y, new, binary):
    """Its default path, and the network on it with the least loss on a fifth of the rows."""
    from lassonet import LassoNetClassifier, LassoNetRegressor

    kind = LassoNetClassifier if binary else LassoNetRegressor
    peer = kind(hidden_dims=(UNITS,), val_size=0.2, verbose=0, random_state=0, torch_seed=0)
    path = peer.path(x, y.astype(int) if binary else y, return_state_dicts=True)
    best = min(path, key=lambda step: step.val_loss)
    peer.load(best.state_dict)
    predicted = peer.predict_proba(new)[:, 1] if binary else peer.predict(new).ravel()
    return np.flatnonzero(best.selected), predicted, [np.flatnonzero(step.selected) for step in path]


def trial(method, signal, draw):
    _, inputs, count, mean = SIGNALS[signal]
    rng, binary = np.random.default_rng(draw), signal == "classes"
    x = inputs(rng)
    y = 1.0 * (rng.random(len(x)) < expit(mean(x.T))) if binary else mean(x.T) + rng.normal(size=len(x))
    x = (x - x[:ROWS].mean(axis=0)) / x[:ROWS].std(axis=0)
    centre, spread = (0, 1) if binary else (y[:ROWS].mean(), y[:ROWS].std())
    keras.utils.set_random_seed(draw)
    start = time.process_time()
    selected, predicted, path = method(x[:ROWS], (y[:ROWS] - centre) / spread, x[ROWS:], binary)
    seconds = time.process_time() - start
    predicted, y, true = centre + spread * predicted.astype(float), y[ROWS:], set(range(count))
    if binary:
        predicted = predicted.clip(1e-7, 1 - 1e-7)
    errors = -xlogy(y, predicted) - xlogy(1 - y, 1 - predicted) if binary else (y - predicted) ** 2
    return {
        "exact": set(selected) == true,
        "on path": any(set(each) == true for each in path),
        "false": len(set(selected) - true),
        "error": errors.mean(),
        "seconds": seconds,
    }


def means(method, signal, draws):
    """Its shares of the draws are counted, as in "3 of 5"."""
    trials = pd.DataFrame(trial(method, signal, draw) for draw in range(draws))
    return dict(trials.mean()) | {name: f"{trials[name].sum()} of {draws}" for name in ("exact", "on path")}


def beside_ordinary_training(draws):
    print("| Signal | Exactly the true inputs | Error | Error of an ordinary training", end=" ")
    print("| Time, in ordinary trainings |")
    print("|---" * 5 + "|")
    for signal, (title, *_) in SIGNALS.items():
        plain, ours = (means(method, signal, draws) for method in (ordinary, selection))
        cells = f"{ours['error']:.2f} | {plain['error']:.2f} | {ours['seconds'] / plain['seconds']:.1f}"
        print(f"| {title} | {ours['exact']} | {cells} |", flush=True)


def beside_lassonet(draws):
    print("| Method | True set on the path | True set chosen | False inputs | Error | Seconds |")
    print("|---" * 6 + "|")
    for title, method in {"`select_inputs`": selection, "lassonet (PyTorch)": lassonet}.items():
        cells = "{on path} | {exact} | {false:.1f} | {error:.2f} | {seconds:.1f}"
        print("|", title, "|", cells.format_map(means(method, "friedman", draws)), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--lassonet", action="store_true", help="needs `pip install lassonet`")
    options = parser.parse_args()
    (beside_lassonet if options.lassonet else beside_ordinary_training)(options.draws)
