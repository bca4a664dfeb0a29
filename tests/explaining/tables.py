"""A table with every kind of column."""

import numpy as np
import pandas as pd

SIZES = ["small", "mid", "large"]


def mixed(n=240, seed=0, gaps=False):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "z": rng.lognormal(size=n),
            "k": rng.integers(0, 6, n),
            "year": rng.uniform(1990, 2020, n),
            "flag": rng.random(n) < 0.4,
            "g": rng.choice(["a", "b, c", "d'e", "f"], n, p=[0.4, 0.3, 0.2, 0.1]),
            "h": rng.choice(["u", "v", "w"], n),
            "size": pd.Categorical(rng.choice(SIZES, n), SIZES, ordered=True),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n), "D"),
            "w": rng.uniform(0.2, 3, n),
        }
    )
    eta = 0.6 * table.x + 0.3 * np.log(table.z) + 0.8 * (table.g == "a") - 0.5 * table.x * (table.h == "u")
    table = table.assign(
        y=eta + rng.normal(size=n),
        count=rng.poisson(np.exp(eta / 2)),
        kind=np.array(["p", "q'", "r"])[rng.gumbel(np.outer(eta, [1, 0, -1])).argmax(axis=1)],
        yes=np.where(rng.logistic(eta) > 0, "it's so", "no"),
        time=rng.exponential(np.exp(-eta)),
        died=rng.random(n) < 0.7,
    )
    for name in ("x", "z", "k", "g", "day") if gaps else ():
        table[name] = table[name].mask(rng.random(n) < 0.1)
    return table
