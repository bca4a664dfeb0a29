"""Time and memory of absorbed factors on a million rows, beside the same fit without them."""

import time
import tracemalloc

import numpy as np
import pandas as pd

import penreg

COLUMNS = 10


def panel(n, family):
    rng = np.random.default_rng(0)
    firm, year, level = rng.integers(n // 10, size=n), rng.integers(20, size=n), rng.normal(size=n // 10)
    data = pd.DataFrame(rng.normal(size=(n, COLUMNS)) + level[firm, None]).add_prefix("x")
    eta = (data.x0 - data.x1 + level[firm] + year / 20) / 2
    return data.assign(
        firm=firm, year=year, y=rng.poisson(np.exp(eta)) if family == "poisson" else rng.normal(eta)
    )


def measure(formula, data, family, **options):
    tracemalloc.start()
    start = time.perf_counter()
    penreg.lasso(formula, data, family=family).fit(**options)
    figures = time.perf_counter() - start, tracemalloc.get_traced_memory()[1] / (8 * COLUMNS * len(data))
    tracemalloc.stop()
    return figures


if __name__ == "__main__":
    print("Seconds, and peak memory as a multiple of the other columns' bytes")
    for n, family, cv in (10**6, "gaussian", None), (10**6, "gaussian", 10), (10**5, "poisson", None):
        formulas = "y ~ . + absorb(firm) + absorb(year)", "y ~ . - firm - year"
        for formula in formulas:
            measure(formula, panel(5000, family), family, cv=cv)  # compile
        data = panel(n, family)
        (seconds, memory), (plain, least) = (measure(each, data, family, cv=cv) for each in formulas)
        print(
            f"{family}, {n:,} rows, {n // 10:,} and 20 levels, cv={cv}: {seconds:.1f} s and {memory:.1f}x; "
            f"without the factors, {plain:.1f} s and {least:.1f}x"
        )
