"""Times `predict` on one row, for formulas of several kinds and for each way to pass the row.

    python benchmarks/predict.py

It uses only public names, so PYTHONPATH can point it at another release.
"""

import time

import numpy as np
import pandas as pd

import penreg


def mixed_table(numeric, text, rows=1000):
    rng = np.random.default_rng(0)
    numbers = {f"x{j}": rng.uniform(1, 5, rows) for j in range(numeric)}
    levels = {f"g{j}": rng.choice(list("abcdef"), rows) for j in range(text)}
    return pd.DataFrame({"y": numbers["x0"] + rng.normal(size=rows), **numbers, **levels})


def cases():
    yield "iris", "sepal_length ~ .", penreg.datasets.load("iris")
    yield "diabetes", "progression ~ .", penreg.datasets.load("diabetes")
    yield "functions", "y ~ g0 * x0 + log(x1) + I(x2^2) + I(x3 > 2) + C(g1, Sum)", mixed_table(4, 2)
    yield "splines", "y ~ ns(x0, df=4) + bs(x1, df=5) + poly(x2, 3) + g0", mixed_table(3, 1)
    yield "pairs", "y ~ .^2", mixed_table(8, 4)
    yield "35 numbers, 40 factors", "y ~ .", mixed_table(35, 40)


def best_time(predict, row):
    times = []
    while len(times) < 20 or sum(times) < 0.3:
        start = time.perf_counter()
        predict(row)
        times.append(time.perf_counter() - start)
    return min(times)


def main():
    print("| Model | DataFrame | dict | Series |\n|---|--:|--:|--:|")
    for name, formula, data in cases():
        result = penreg.lasso(formula, data).fit(lambda_=0.01)
        rows = data[:1], data.iloc[0].to_dict(), data.iloc[0]
        times = " | ".join(f"{1000 * best_time(result.predict, row):.3f} ms" for row in rows)
        print(f"| {name} | {times} |", flush=True)


if __name__ == "__main__":
    main()
