"""Small public tables for examples and tests."""

from __future__ import annotations

from importlib.resources import files

import pandas as pd

from penreg import checks

__all__ = ["load"]

_NAMES = ("breast_cancer", "diabetes", "doctors", "iris", "melanoma")


def load(name: str) -> pd.DataFrame:
    """Read one of the example tables that come with penreg.

    Parameters
    ----------
    name : str
        - ``"iris"``: four measurements and the `species` of 150 flowers.
        - ``"diabetes"``: `progression` of the disease in 442 patients, with ten predictors.
        - ``"breast_cancer"``: a two-class `diagnosis` of 569 tumours, with 30 predictors.
        - ``"doctors"``: counts of `deaths` over `person_years`, by age and smoking.
        - ``"melanoma"``: survival `time` of 205 patients, and whether they `died` of it.

    Returns
    -------
    DataFrame
        A fresh copy. ``penreg/data/README.md`` gives each table's units, source and licence.

    Examples
    --------
    >>> list(penreg.datasets.load("iris"))
    ['sepal_length', 'sepal_width', 'petal_length', 'petal_width', 'species']
    """
    with (files("penreg.data") / f"{checks.choice('name', name, _NAMES)}.csv").open("rb") as table:
        return pd.read_csv(table)
