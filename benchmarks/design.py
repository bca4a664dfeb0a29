"""Times the design of ``y ~ .`` beside plain Patsy, on a wide table and a tall one, and at ten times each.

    python benchmarks/design.py [--size 0.1] [--limit 60]

Each timing has its own process. Patsy has no dot and cannot parse 500 terms, so it is given them as objects.
"""

import argparse
import multiprocessing
import time

import numpy as np
import pandas as pd
import patsy

from penreg.design import from_formula

# Rows, numeric columns, text columns, and the target in seconds.
CASES = [(200, 10_000, 0, 0.3), (200, 100_000, 0, 3), (1_000_000, 18, 2, 1), (10_000_000, 18, 2, 10)]


def make_table(rows, numeric, text):
    rng = np.random.default_rng(0)
    labels = ["y", *(f"x{j}" for j in range(numeric))]
    table = pd.DataFrame(rng.random((numeric + 1, rows)).T, columns=labels, copy=False)
    colours = pd.Series(["red", "green", "blue", "black", "white"])
    return table.assign(**{f"g{j}": colours.array.take(rng.integers(5, size=rows)) for j in range(text)})


def with_penreg(table):
    from_formula("y ~ .", table, environment={})


def with_patsy(table):
    response, *terms = (patsy.Term([patsy.EvalFactor(name)]) for name in table.columns)
    patsy.dmatrices(patsy.ModelDesc([response], [patsy.INTERCEPT, *terms]), table)


def best_time(build, shape):
    """Return the least CPU time of up to five runs."""
    table, times = make_table(*shape), []
    while len(times) < 5 and sum(times) < 3:
        start = time.process_time()
        build(table)
        times.append(time.process_time() - start)
    return min(times)


def timed(build, shape, limit):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            return f"{pool.apply_async(best_time, (build, shape)).get(limit):.3g} s"
        except multiprocessing.TimeoutError:
            return f"no answer in {limit:g} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", type=float, default=1, help="multiplies the long side of each table")
    parser.add_argument("--limit", type=float, default=60, help="seconds allowed for each timing")
    options = parser.parse_args()
    print("| Table | penreg | Target | Patsy |\n|---|--:|--:|--:|")
    for rows, numeric, text, target in CASES:
        if rows > numeric:
            rows = round(rows * options.size)
        else:
            numeric = round(numeric * options.size)
        ours, theirs = (
            timed(build, (rows, numeric, text), options.limit) for build in (with_penreg, with_patsy)
        )
        label = f"{rows:,} x {numeric + text:,}" + f", {text} of them text" * bool(text)
        print(f"| {label} | {ours} | {target * options.size:g} s | {theirs} |", flush=True)


if __name__ == "__main__":
    main()
