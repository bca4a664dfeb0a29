"""What sets the price of a delivery, when the records are in more files than one would want to load?

The files here are small and made up, so that the true effects are known. The calls are the same for a
billion rows: only sums leave the partitions.
"""

import tempfile
from pathlib import Path

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import penreg

FIGURES = Path("figures")
SURCHARGES = {"central": 0.0, "north": 0.0, "south": 1.5, "islands": 6.0}


def deliveries(month, rows=10_000):
    rng = np.random.default_rng(month)
    table = pd.DataFrame(rng.normal(size=(rows, 20))).add_prefix("sensor")  # none of them matters
    table["km"], table["kg"] = rng.gamma(2, 10, rows), rng.lognormal(size=rows)
    # The islands were first served in December, so only the last file has that level.
    table["region"] = rng.choice(list(SURCHARGES)[: 4 if month == 12 else 3], rows)
    price = 4 + 0.3 * table["km"] + 2 * np.log(table["kg"]) + table["region"].map(SURCHARGES)
    return table.assign(price=price + rng.normal(scale=3, size=rows), month=month)


with tempfile.TemporaryDirectory() as folder:
    for month in range(1, 13):
        deliveries(month).to_parquet(Path(folder, f"month-{month:02}.parquet"))
    data = dd.read_parquet(folder)

    # One pass finds the regions. A second gives the whole path, and the CV with each month held out in turn.
    # Inside `with distributed.Client(...)`, the same line runs on that client's cluster.
    res = penreg.mcp("price ~ . - month - kg + np.log(kg)", data=data).fit(cv="month", select="bic")
    print(res.summary())
    print(f"\nPasses over the files: {res.n_passes}")

    # Predictions are lazy, so they can be summarized, or written back to files, without being gathered.
    errors = data.assign(error=(data["price"] - res.predict(data)).abs())
    print("\nMean absolute error by region:")
    print(errors.groupby("region")["error"].mean().compute().sort_index().round(2))

FIGURES.mkdir(exist_ok=True)
figure, (left, right) = plt.subplots(1, 2, figsize=(12, 5), layout="constrained")
res.plot_path(ax=left)
res.plot_cv(ax=right)
figure.savefig(FIGURES / "out_of_core.png", dpi=150)
