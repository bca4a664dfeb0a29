"""Measures how penreg's memory and time grow with the problem, against the project's targets.

    python benchmarks/scale.py [CASE ...] [--size 0.01]

Each case has its own process. The largest input takes 1.6 GB, and the targets are meant for --size 1.
"""

import argparse
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import psutil
from workloads import dense, sparse

import penreg


def fit(problem, **options):
    model = penreg.Model(problem.y, problem.X, penalty=penreg.penalties.Lasso())
    return certified(model.fit(progress=False, **options))


def certified(result):
    if not result.path["converged"].all():
        raise RuntimeError("The fit did not converge, so its cost means nothing.")
    return result


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def scaled(count, size):
    return max(round(count * size), 100)


def gaussian(shape, size):
    """Return a problem whose long side is multiplied by `size`."""
    rows, columns = shape
    if rows > columns:
        return dense(scaled(rows, size), columns, "gaussian", 1e-3)
    return dense(rows, scaled(columns, size), "gaussian", 5e-2)


def dense_memory(shape, size):
    """The process's peak less what it held before the fit, which can only overstate what the fit takes."""
    fit(dense(*(min(side, 200) if side == min(shape) else 2000 for side in shape), "gaussian", 1))
    problem = gaussian(shape, size)
    before = psutil.Process().memory_info().rss
    fit(problem)
    what = "{:,} x {:,} with CV: peak beyond the input, over X's size".format(*problem.X.shape)
    return what, (peak_bytes() - before) / problem.X.nbytes


def sparse_memory(size):
    problem = sparse(scaled(100_000, size), scaled(1_000_000, size), 10, 5e-2)
    fit(problem, max_df=scaled(2000, size))
    what = "{:,} x {:,} with {:,} entries".format(*problem.X.shape, problem.X.nnz)
    return f"{what}, max_df and CV: the process's peak, GB", peak_bytes() / 1e9


def factor_memory(size):
    rng, levels = np.random.default_rng(1), scaled(20_000, size)
    codes, x = rng.permutation(10 * levels) % levels, rng.normal(size=10 * levels)
    effects = rng.normal(scale=2, size=levels) * (rng.random(levels) < 0.05)
    y = x + effects[codes] + rng.normal(size=len(x))
    table = pd.DataFrame({"y": y, "x": x, "shop": [f"shop{code}" for code in codes]})
    certified(penreg.lasso("y ~ .", table).fit(progress=False))
    return f"{levels:,} levels on {len(table):,} rows with CV: the process's peak, GB", peak_bytes() / 1e9


def seconds(problem, **options):
    """Return the best of four runs, the first of which may compile."""
    times = []
    for _ in range(4):
        start = time.perf_counter()
        fit(problem, **options)
        times.append(time.perf_counter() - start)
    return min(times)


def growth(shape, size):
    labels, times = [], []
    for share in (size, size / 10):
        problem = gaussian(shape, share)
        times.append(seconds(problem, cv=None))
        labels.append("{:,} x {:,} ({:.3g} s)".format(*problem.X.shape, times[-1]))
    return " over ".join(labels), times[0] / times[1]


def cv_cost(size):
    problem = gaussian((100_000, 200), size)
    path, cv = seconds(problem, cv=None), seconds(problem, cv=10)
    return "{:,} x {:,}: ten-fold CV ({:.3g} s) over one path".format(*problem.X.shape, cv), cv / path


CASES = {
    "memory-tall": (partial(dense_memory, (1_000_000, 200)), 0.25),
    "memory-wide": (partial(dense_memory, (1000, 200_000)), 0.75),
    "memory-sparse": (sparse_memory, 2),
    "memory-factor": (factor_memory, 2),
    "rows": (partial(growth, (1_000_000, 200)), 12),
    "columns": (partial(growth, (1000, 200_000)), 12),
    "cv": (cv_cost, 2.5),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=" ".join(CASES))
    parser.add_argument("--size", type=float, default=1, help="multiplies the long side of each problem")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()!r}; choose from {', '.join(CASES)}")
    print("| Case | Measure | Value | At most | Met |\n|---|---|--:|--:|---|")
    for name in options.cases or CASES:
        measure, target = CASES[name]
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            what, value = pool.submit(measure, options.size).result()
        print(
            f"| {name} | {what} | {value:.2f} | {target} | {'yes' if value <= target else 'no'} |", flush=True
        )


if __name__ == "__main__":
    main()
