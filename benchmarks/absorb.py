"""Time and memory of fixed and random effects, beside the same fit without them.

Name any of the jobs to run only those. With --memory it gives the peak memory, and not the time.
"""

import sys
import time
import tracemalloc

import numpy as np
import pandas as pd

import penreg

COLUMNS = 10
ONE, TWO = ["absorb(firm) - year", "(1 | firm) - year"], ["absorb(firm, year)", "(1 | firm) + (1 | year)"]
JOBS = {  # rows, family, folds, terms
    "gaussian": (10**6, "gaussian", None, ONE),
    "gaussian-cv": (10**6, "gaussian", 10, ONE),
    "poisson": (10**6, "poisson", None, ONE),
    "two-way": (10**6, "gaussian", None, TWO[:1]),
    "two-way-poisson": (10**5, "poisson", None, TWO),
    "two-way-gaussian": (10**5, "gaussian", None, TWO),
    "logit": (10**5, "binomial", None, ONE),
}


def panel(n, family):
    """Ten rows to a firm on average, in no order, and twenty years."""
    rng = np.random.default_rng(0)
    firm, year, level = rng.integers(n // 10, size=n), rng.integers(20, size=n), rng.normal(size=(2, n // 10))
    data = pd.DataFrame(rng.normal(size=(n, COLUMNS)) + level[0, firm, None]).add_prefix("x")
    eta = (data.x0 - data.x1 + level[1, firm] + year / 20) / 2
    y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.normal(eta)
    return data.assign(firm=firm, year=year, y=y > 0 if family == "binomial" else y)


def measure(formula, data, family, cv, traces):
    """Tracing memory slows Python, so time and memory come from separate runs."""
    penreg.lasso(formula, panel(3000, family), family=family).fit(cv=cv, n_lambdas=9)  # compile
    if traces:
        tracemalloc.start()
    start, cpu = time.perf_counter(), time.process_time()
    penreg.lasso(formula, data, family=family).fit(cv=cv)
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    peak = tracemalloc.get_traced_memory()[1] / (8 * COLUMNS * len(data))
    tracemalloc.stop()
    return f"{peak:5.1f} times the columns' bytes" if traces else f"{seconds:6.2f} s ({cpu:.2f} s of CPU)"


if __name__ == "__main__":
    for name in [each for each in sys.argv[1:] if each != "--memory"] or JOBS:
        n, family, cv, terms = JOBS[name]
        print(f"{name}: a lasso on {n:,} rows of {n // 10:,} firms, cv={cv}")
        data = panel(n, family)
        for formula in "y ~ . - firm - year", *(f"y ~ . + {each}" for each in terms):
            print(f"  {formula:36}{measure(formula, data, family, cv, '--memory' in sys.argv)}", flush=True)
