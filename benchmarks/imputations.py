"""Simulates the coverage of effects pooled over imputed tables, and times the fit of twenty tables.

    python benchmarks/imputations.py [--repeats 100]

It prints the tables of docs/simulations.md. A confounder is missing at random, more often where the response
is high. The imputer draws from a Bayesian regression on the other columns and the response.
"""

import argparse
import time

import numpy as np
import pandas as pd
from effect_coverage import autoregressive, response

import penreg

TRUTH = pd.Series({"x0": 0.0, "x1": 1.0})  # a treatment with no effect, and its confounder


def incomplete(rng, n, p, family):
    data = pd.DataFrame(autoregressive(rng, n, p, 0.7)).add_prefix("x")
    data["y"] = y = response(rng, data["x1"].to_numpy(), family)
    return data.assign(x1=data["x1"].mask(rng.random(n) < np.where(y > y.mean(), 0.5, 0.1)))


def imputed(rng, data):
    gaps, others = data["x1"].isna().to_numpy(), data.drop(columns="x1").assign(one=1.0).to_numpy()
    known, values = others[~gaps], data["x1"].to_numpy(copy=True)
    coefs, (squares,), rank, _ = np.linalg.lstsq(known, values[~gaps], rcond=None)
    noise = np.sqrt(squares / rng.chisquare(len(known) - rank))
    coefs = rng.multivariate_normal(coefs, noise**2 * np.linalg.inv(known.T @ known))
    values[gaps] = others[gaps] @ coefs + noise * rng.standard_normal(gaps.sum())
    return data.assign(x1=values)


def covered(rng, family):
    data = incomplete(rng, 300, 4, family)
    tables = [imputed(rng, data) for _ in range(10)]
    for given in tables, tables[0], data:
        found = penreg.lasso("y ~ .", given, family=family).fit(n_lambdas=1, cv=None, n_jobs=1)
        found = found.effects(list(TRUTH.index), level=0.9)
        yield (found["lower"] <= TRUTH) & (found["upper"] >= TRUTH)


def seconds(data, family):
    start = time.process_time()
    penreg.lasso("y ~ .", data, family=family).fit(n_jobs=1, progress=False)
    return time.process_time() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=100)
    seeds = range(parser.parse_args().repeats)
    print("| Family | Ten tables, pooled | One table | Complete rows |\n" + "|---" * 4 + "|")
    for family in "gaussian", "binomial":
        shares = np.mean([list(covered(np.random.default_rng(seed), family)) for seed in seeds], axis=0)
        print(
            "|", " | ".join([family, *("{:.0%}, {:.0%}".format(*each) for each in shares)]), "|", flush=True
        )
    print(
        "\n| Family | Incomplete rows | One table, s | Twenty tables, in fits of one |\n" + "|---" * 4 + "|"
    )
    for family in "gaussian", "binomial":
        data = incomplete(rng := np.random.default_rng(0), 2000, 30, family)
        tables = [imputed(rng, data) for _ in range(20)]
        one, twenty = (min(seconds(each, family) for _ in range(3)) for each in (tables[0], tables))
        print(f"| {family} | {data['x1'].isna().mean():.0%} | {one:.2f} | {twenty / one:.1f} |", flush=True)
