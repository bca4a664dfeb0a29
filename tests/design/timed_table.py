"""The table behind the fits that release 1.0.0 saved in reference/. It must not change."""

import numpy as np
import pandas as pd
import polars as pl


def timed_table():
    row = np.arange(60)
    k, x, z = row * 37 % 59 + 1, 1 + row * 11 % 31 / 8, np.sin(row)
    day = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(k, unit="D")).dt.as_unit("s")
    end = (day + pd.to_timedelta(row % 7 * 36, unit="h")).dt.as_unit("s")
    dose, g = (row % 4 / 10).astype("float32"), np.array(["a", "b", "c"])[row % 3]
    y = x + k / 10 + 5 * dose + np.cos(3.0 * row)
    return pd.DataFrame({"y": y, "k": k, "x": x, "z": z, "day": day, "end": end, "dose": dose, "g": g})


VARIANTS = {
    "same": lambda d: d,
    "milliseconds": lambda d: d.assign(day=d.day.dt.as_unit("ms"), end=d.end.dt.as_unit("ms")),
    "polars": pl.from_pandas,
    "one row": lambda d: d[1:2],
}
