"""Tuning and validating on partitioned rows: the same as in memory, or refused with the reason."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import penreg

dd = pytest.importorskip("dask.dataframe")

ROWS = penreg.datasets.load("diabetes")[["progression", "bmi", "bp", "age", "sex"]]
ROWS = ROWS.assign(fold=np.arange(442) % 3, high=ROWS["progression"] > 150)
PARTITIONED = dd.from_pandas(ROWS, npartitions=2)
GAUSSIAN, BINOMIAL = ("progression ~ bmi + bp + age", "gaussian"), ("high ~ bmi + bp + age", "binomial")


def fit(data, kind=GAUSSIAN, r=4, **arguments):
    return penreg.mcp(kind[0], data, family=kind[1], r=r).fit(n_lambdas=3, lambda_min_ratio=0.2, **arguments)


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [(GAUSSIAN, {"r": [2, 9], "relax": True, "adaptive": True}), (BINOMIAL, {"r": [4, 9], "select": "mfdr"})],
)
def test_tuning_is_as_in_memory(kind, arguments):
    res, expected = (fit(data, kind, cv="fold", **arguments) for data in (PARTITIONED, ROWS))
    assert_allclose(res.candidates.iloc[:, 1:], expected.candidates.iloc[:, 1:], rtol=1e-4, atol=1e-6)
    assert_allclose(res.params, expected.params, rtol=1e-4)
    assert_allclose(res.validate(data=ROWS).scores["estimate"], expected.score(ROWS), atol=1e-4, rtol=1e-4)


def test_candidates_share_their_pass_and_each_repeat_takes_one():
    one, several, repeated = fit(PARTITIONED), fit(PARTITIONED, r=[2, 3, 4]), fit(PARTITIONED, cv_repeats=3)
    assert several.n_passes == one.n_passes == repeated.n_passes - 2
    assert_allclose(repeated.path["cv_mean"], one.path["cv_mean"], rtol=0.03)


def test_refusals():
    res = fit(PARTITIONED)
    for call in [
        lambda: fit(PARTITIONED, cv_groups="fold"),
        lambda: fit(PARTITIONED, swaps=True),
        lambda: fit(PARTITIONED, BINOMIAL, relax=True),
        lambda: res.score(PARTITIONED),
        lambda: res.predict_interval(ROWS),
        lambda: res.model.exog,
        res.validate,
    ]:
        with pytest.raises(ValueError, match="Dask"):
            call()


def test_a_row_of_totals_is_refused():
    rows = ROWS[["progression", "bmi", "bp", "age"]]
    with pytest.raises(ValueError, match="total"):
        fit(dd.from_pandas(pd.concat([rows, rows.sum().to_frame().T], ignore_index=True), npartitions=3))
