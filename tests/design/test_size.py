"""Large designs: built sparse, or refused before the memory is taken."""

import tracemalloc
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

import penreg


@contextmanager
def memory_below(megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 1e6
    finally:
        tracemalloc.stop()


def numbers(rows, columns):
    values = np.random.default_rng(0).normal(size=(rows, columns + 1))
    return pd.DataFrame(values, columns=["y", *(f"v{j}" for j in range(columns))])


def factors(rows, levels, count):
    rng = np.random.default_rng(0)
    codes = {name: pd.Categorical(rng.permutation(rows) % levels) for name in "abcdefghi"[:count]}
    return pd.DataFrame({"y": rng.normal(size=rows), **codes})


@pytest.mark.parametrize(
    ("formula", "make", "what"),
    [
        ("y ~ .^4", lambda: numbers(10, 2000), "terms"),
        ("y ~ .*.*.", lambda: numbers(10, 2000), "terms"),
        ("y ~ .^1000000000", lambda: numbers(10, 40), "terms"),
        ("y ~ .^5", lambda: numbers(20_000, 30), "numbers in its design"),
        ("y ~ a:b", lambda: factors(10_000, 2000, 2), "columns"),
        ("y ~ C(a, Sum):C(b, Sum)", lambda: factors(100_000, 200, 2), "numbers in its design"),
        ("y ~ te(cr(v0, df=900), cr(v1, df=900))", lambda: numbers(20_000, 2), "numbers in its design"),
        ("y ~ te(bs(v0, 200), cc(v1, 200), ns(v2, 200))", lambda: numbers(2000, 3), "columns"),
        (
            "y ~ bs(v0, df=900):ns(v1, knots=1:900 / 1000)",
            lambda: numbers(20_000, 2),
            "numbers in its design",
        ),
        ("y ~ cr(v0, knots=1:5000 / 10000)", lambda: numbers(20_000, 1), "knots in one spline"),
        ("y ~ I(v0 %in% 1:1e10)", lambda: numbers(10, 1), "values in one range"),
        ("y ~ I(v0 in range(10000000000))", lambda: numbers(10, 1), "values in one range"),
        ("y ~ a:b:c:d:e:f:g:h:i", lambda: factors(20, 2, 9), "factors in one interaction"),
    ],
)
def test_huge_formula_is_refused_before_the_memory_is_taken(formula, make, what):
    data = make()
    with memory_below(30), pytest.raises(ValueError, match=f"{what}, and the limit is"):
        penreg.lasso(formula, data)


def test_dense_contrasts_of_many_levels_are_refused():
    with pytest.raises(ValueError, match="3,000 levels; past 2,000, use the default coding"):
        penreg.lasso("y ~ C(a, Sum)", factors(6000, 3000, 1))


def test_many_levels_cost_memory_by_row_and_not_by_level():
    data = factors(50_000, 5000, 1)
    with memory_below(30):  # dense, the design would take 2,000 MB
        model = penreg.lasso("y ~ a", data)
    assert len(model.exog_names) == 5000


def test_sparse_design_fits_and_predicts_the_level_means():
    data = factors(10_000, 500, 1)
    result = penreg.lasso("y ~ 0 + a", data).fit(lambdas=[1e-12], cv=None)
    means = data.groupby("a", observed=True).y.transform("mean")
    np.testing.assert_allclose(result.predict(data), means, atol=1e-6)
    np.testing.assert_allclose(result.predict(data[:3]), means[:3], atol=1e-6)
