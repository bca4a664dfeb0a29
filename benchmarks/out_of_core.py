"""Times fits of Parquet data that is larger than the memory of the Dask workers.

    python benchmarks/out_of_core.py [--size 1.0] [--logistic-size 0.012]

At size 1 the design matrix is four times the two workers' combined memory limit. The gaussian path with
10-fold CV is timed against one Dask pass that reads and sums every column; the target is three times that.
The logistic path makes dozens of passes, so it is timed on a part of the files, beside dask-glm at one
lambda if that is installed.
"""

import argparse
import importlib.util
import math
import tempfile
import time
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster, wait

import penreg

WORKERS, MEMORY_LIMIT = 2, 800e6  # bytes for each worker
COLUMNS, PARTITION_ROWS = 100, 25_000
NAMES = [f"x{j}" for j in range(COLUMNS)]
TRUTH = np.append(np.linspace(1, 0.1, 10), np.zeros(COLUMNS - 10))
PARTITION_BYTES = 8 * COLUMNS * PARTITION_ROWS
TARGET = 3.0
ADMM_STEPS = 25  # its default of 250 would take most of the run


def write_partition(path, seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((COLUMNS, PARTITION_ROWS))
    x[1:] += 0.5 * x[:-1]
    eta = TRUTH @ x
    table = pd.DataFrame(x.T, columns=NAMES, copy=False).assign(
        y=eta + rng.normal(size=PARTITION_ROWS), bought=1.0 * (rng.logistic(size=PARTITION_ROWS) < eta)
    )
    table.to_parquet(path, use_dictionary=False)


def timed(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def gaussian(files):
    data = dd.read_parquet(files, columns=[*NAMES, "y"])
    reading, _ = timed(lambda: data.sum().compute())
    fitting, res = timed(lambda: penreg.mcp("y ~ .", data=data).fit(progress=False))
    return [
        f"Read and sum every column: {reading:.1f} s",
        f"Gaussian MCP, 100 lambdas and 10-fold CV: {fitting:.1f} s, {described(res)}",
        f"Ratio: {fitting / reading:.2f} (target: at most {TARGET:g})",
    ]


def logistic(files):
    data = dd.read_parquet(files, columns=[*NAMES, "bought"])
    model = penreg.lasso("bought ~ .", data=data, family="binomial", standardize=False)
    seconds, res = timed(lambda: model.fit(cv=None, progress=False))
    yield f"Logistic lasso on {res.nobs:,} rows, 100 lambdas: {seconds:.1f} s, {described(res)}"
    if importlib.util.find_spec("dask_glm") is None:
        yield "dask-glm is not installed."
        return
    from dask_glm.algorithms import admm, proximal_grad

    # dask-glm penalizes every column that it is given, so neither side has an intercept here.
    # It also expects the arrays to be held by the workers, so both sides get them that way.
    values = data.to_dask_array(lengths=[PARTITION_ROWS] * len(files), optimize=False)
    x, y = wait_for(values[:, :-1], values[:, -1])
    lambda_, lasso = res.lambdas[50], penreg.penalties.Lasso()
    model = penreg.Model(y, x, penalty=lasso, family="binomial", intercept=False, standardize=False)
    theirs = {"regularizer": "l1", "lamduh": lambda_ * len(y), "normalize": False}
    solvers = {
        "penreg": lambda: model.fit(lambda_, progress=False).params,
        "dask-glm's proximal gradient": lambda: proximal_grad(x, y, **theirs),
        f"dask-glm's ADMM, held to {ADMM_STEPS} steps,": lambda: admm(x, y, max_iter=ADMM_STEPS, **theirs),
    }
    for name, solve in solvers.items():
        seconds, coefs = timed(solve)
        residual = kkt_residual(x, y, np.asarray(coefs), lambda_)
        yield f"{name} at the one lambda {lambda_:.3g}: {seconds:.1f} s, KKT residual {residual:.0e}"


def wait_for(*arrays):
    held = dask.persist(*arrays)
    wait(held)
    return held


def kkt_residual(x, y, coefs, lambda_):
    gradient, null = dask.compute((1 / (1 + np.exp(-(x @ coefs))) - y) @ x / len(y), (0.5 - y) @ x / len(y))
    excess = np.where(coefs == 0, np.abs(gradient) - lambda_, np.abs(gradient + lambda_ * np.sign(coefs)))
    return max(excess.max(), 0) / np.abs(null).max()


def described(res):
    kkt = res._view.fit.path.kkt.max()  # res.path would make passes for its other columns
    return f"{res.n_passes} pass{'es' * (res.n_passes > 1)}, worst KKT residual {kkt:.0e}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=float, default=1.0, help="the share of the full data to make")
    parser.add_argument("--logistic-size", type=float, default=0.012, help="the share for the logistic fits")
    arguments = parser.parse_args()
    full = 4 * WORKERS * MEMORY_LIMIT / PARTITION_BYTES
    count, fewer = (max(math.ceil(full * share), 2) for share in (arguments.size, arguments.logistic_size))
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=1,
            memory_limit=int(MEMORY_LIMIT),
            host="127.0.0.1",
            dashboard_address=None,
            local_directory=folder,
        ) as cluster,
        Client(cluster),
    ):
        files = [str(Path(folder, f"part-{k:04}.parquet")) for k in range(count)]
        dask.compute(*(dask.delayed(write_partition)(path, seed) for seed, path in enumerate(files)))
        size = count * PARTITION_BYTES
        print(
            f"{count * PARTITION_ROWS:,} rows by {COLUMNS} columns in {count} files: a design matrix of "
            f"{size / 1e9:.2f} GB, {size / (WORKERS * MEMORY_LIMIT):.2f} times the workers' memory"
        )
        gaussian(files[:4])  # imports, and loads the compiled code, on the workers
        print(*gaussian(files), sep="\n", flush=True)
        for line in logistic(files[:fewer]):
            print(line, flush=True)


if __name__ == "__main__":
    main()
