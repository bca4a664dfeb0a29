"""`Model` on Dask arrays gives what it gives in memory."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import penreg
from penreg.penalties import MCP, Lasso, Ridge
from tests.training.shops import TABLE, assert_same_fit, partitioned

pytestmark = pytest.mark.usefixtures("one_thread")
EXACT = {"n_lambdas": 5, "lambda_min_ratio": 0.1, "tol": 1e-10}
RNG = np.random.default_rng(1)
X = RNG.normal(size=(200, 6))
Y = X[:, 0] - X[:, 1] + RNG.normal(size=200)
WEIGHTS = RNG.uniform(size=200) * (np.arange(200) >= 50)
OFFSET, FOLDS = RNG.normal(size=200), np.arange(200) % 3
BLOCKS = da.from_array(X, ((50, 0, 80, 70), -1))


@pytest.mark.parametrize("penalty", [MCP(), Ridge()])
@pytest.mark.parametrize("lazy", [np.asarray, lambda values: da.from_array(values, 33)])
def test_vectors_may_be_in_memory_or_chunked_otherwise(penalty, lazy):
    found = penreg.Model(lazy(Y), BLOCKS, penalty=penalty, weights=lazy(WEIGHTS), offset=lazy(OFFSET))
    expected = penreg.Model(Y, X, penalty=penalty, weights=WEIGHTS, offset=OFFSET)
    found, expected = found.fit(cv=lazy(FOLDS), **EXACT), expected.fit(cv=FOLDS, **EXACT)
    assert_same_fit(found, expected)
    assert found.n_passes == 1
    assert_allclose(found.predict().compute(), expected.predict())


@pytest.mark.parametrize(
    "blocks", [da.from_array(X, (70, 4)), BLOCKS.map_blocks(sp.csr_matrix)], ids=["columns split", "sparse"]
)
def test_kinds_of_block(blocks):
    fits = (penreg.Model(Y, exog, penalty=Lasso()).fit(cv=FOLDS, **EXACT) for exog in (blocks, X))
    assert_same_fit(*fits)


def test_frames_and_their_arrays_of_unknown_length():
    data, names = partitioned(), list("abc")
    options = {"penalty": MCP(), "missing": "drop"}
    expected = penreg.Model(TABLE["y"], TABLE[names], **options).fit(cv=TABLE["fold"], **EXACT)
    assert_same_fit(penreg.Model(data["y"], data[names], **options).fit(cv=data["fold"], **EXACT), expected)
    found = penreg.Model(data["y"].values, data[names].values, **options).fit(cv=data["fold"], **EXACT)
    assert_allclose(found.coef_path, expected.coef_path, atol=1e-9)
    assert_allclose(found.predict(data[names].values).compute(), expected.predict(TABLE[names]))


def test_classes_that_no_partition_holds_together():
    order = np.argsort(Y > 0, kind="stable")
    labels = pd.Series(pd.Categorical(np.where(Y[order] > 0, "high", "low"), ["low", "high"]))
    blocks = da.from_array(X[order], ((np.sum(Y <= 0), np.sum(Y > 0)), -1))
    found, expected = (
        penreg.Model(labels, exog, penalty=Lasso(), family="binomial").fit(cv=None, **EXACT)
        for exog in (blocks, X[order])
    )
    assert_same_fit(found, expected, 1e-7)
    classes = found.predict(BLOCKS, which="class")
    assert isinstance(classes, da.Array)
    assert classes.compute().tolist() == expected.predict(X, which="class").tolist()


def test_a_long_partition_is_taken_in_runs_of_rows(monkeypatch):
    monkeypatch.setattr("penreg.dask.rows.MOST_ROWS", 45)
    models = (penreg.Model(Y > 0, exog, penalty=Lasso(), family="binomial") for exog in (BLOCKS, X))
    assert_same_fit(*(model.fit(cv=FOLDS, **EXACT) for model in models), 1e-7)


def test_several_responses():
    endog = np.column_stack([Y, OFFSET])
    found = penreg.Model(da.from_array(endog, (60, 1)), BLOCKS, penalty=Lasso()).fit(cv=FOLDS, **EXACT)
    expected = penreg.Model(endog, X, penalty=Lasso()).fit(cv=FOLDS, **EXACT)
    assert_same_fit(found, expected)
    assert_allclose(found.predict(BLOCKS).compute(), expected.predict(X))


def test_an_array_too_wide_for_its_cross_products_is_fitted_by_passes():
    wide = np.random.default_rng(2).normal(size=(60, 4200))
    y, fit = 3 * wide[:, 4100] + OFFSET[:60], EXACT | {"cv": FOLDS[:60], "lambda_min_ratio": 0.3}
    found = penreg.Model(y, da.from_array(wide, (25, -1)), penalty=Lasso()).fit(**fit)
    assert_same_fit(found, penreg.Model(y, wide, penalty=Lasso()).fit(**fit), 1e-7)
    assert found.n_passes > 2


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "is missing"), (np.inf, "is inf")])
def test_a_bad_value_is_named(family, value, message):
    large = np.random.default_rng(3).normal(size=(20_000, 10))
    large[10_007, 2] = value
    model = penreg.Model(np.arange(20_000) % 3, da.from_array(large, 10_000), penalty=Lasso(), family=family)
    with pytest.raises(ValueError, match=f"partition 1: 'x3' {message}.* row 7"):
        model.fit()
