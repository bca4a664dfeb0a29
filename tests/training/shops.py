"""A table with every awkwardness that partitions can have, and ways to compare fits on it."""

from itertools import pairwise

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

# An empty partition, one of a single row, and one (rows 300 to 310) with no complete row.
EDGES = [0, 0, 150, 151, 300, 310, 450, 600]
PARTITIONS = len(EDGES) - 1


def make_table():
    rng, n = np.random.default_rng(0), EDGES[-1]
    table = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abcd"), index=np.arange(n) * 2)
    table["town"] = rng.choice(["north", "south", "west"], n)
    table.iloc[500:540, 4] = "east"  # the reference level, which only the last partition holds
    table["size"] = rng.integers(1, 4, n) + (np.arange(n) < 100)
    eta = 0.8 * table["a"] - 0.5 * table["b"] + 0.6 * (table["town"] == "south")
    table["y"] = eta + rng.normal(size=n)
    table["sold"] = np.where(rng.logistic(size=n) < eta, "yes", "no")
    table["visits"] = rng.poisson(np.exp(eta / 2))
    table["spent"] = rng.gamma(4, np.exp(eta / 2) / 4)
    table["grade"] = np.digitize(eta + rng.logistic(size=n), [-1, 1]) * 10
    table["w"] = rng.uniform(0.5, 2, n) * (rng.random(n) > 0.05)
    table["o"] = rng.normal(size=n) / 5
    table["fold"] = np.where(np.arange(n) >= 560, "last", rng.choice(["one", "two"], n))
    table.iloc[[5, 200, *range(300, 310), 470], 0] = np.nan
    return table


TABLE = make_table()


def partitioned(table=TABLE, edges=EDGES, read=None):
    """`read` is called on each partition whenever Dask computes it."""
    pieces = [dask.delayed(table.iloc[a:b], traverse=False) for a, b in pairwise(edges)]
    if read is not None:
        pieces = [dask.delayed(read, pure=False)(piece) for piece in pieces]
    return dd.from_delayed(pieces, meta=table.iloc[:0])


def assert_same_fit(found, expected, tolerance=1e-9):
    assert list(found.coef_path.columns) == list(expected.coef_path.columns)
    assert found.nobs == expected.nobs
    assert_allclose(found.lambdas, expected.lambdas, rtol=1e-9)
    assert_allclose(found.coef_path, expected.coef_path, rtol=tolerance, atol=tolerance)
    ours, theirs = found.path, expected.path
    assert ours["converged"].all()
    for name in theirs.columns.intersection(["deviance", "bic", "cv_mean", "cv_se"]):
        assert_allclose(ours[name], theirs[name], rtol=tolerance, atol=tolerance, err_msg=name)
