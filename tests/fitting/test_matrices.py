"""The same numbers in any container give the same fit, and are left as they were."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from penreg.penalties import MCP, ElasticNet, Lasso, Ridge
from tests.cases import simulate
from tests.optimality import assert_optimal


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def unsorted_with_duplicates(X):
    """Each entry is stored as two halves, with the rows in reverse."""
    rows = np.tile(np.arange(len(X))[::-1], 2)
    starts = np.arange(X.shape[1] + 1) * len(rows)
    return sp.csc_array(((X[rows] / 2).T.ravel(), np.tile(rows, X.shape[1]), starts), X.shape)


CONTAINERS = {
    "bool": lambda X: X.astype(bool),
    "int8": lambda X: X.astype(np.int8),
    "uint64": lambda X: X.astype(np.uint64),
    "float16": lambda X: X.astype(np.float16),
    "float32": lambda X: X.astype(np.float32),
    "big-endian": lambda X: X.astype(">f8"),
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(np.repeat(X, 2, axis=0), 3, axis=1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": read_only,
    "lists": np.ndarray.tolist,
    "frame": lambda X: pd.DataFrame(X).astype({0: bool, 1: "Int64"}),
    "csr": sp.csr_matrix,
    "coo-bool": lambda X: sp.coo_array(X.astype(bool)),
    "csc-float32": lambda X: sp.csc_array(X.astype(np.float32)),
    "csc-unsorted": unsorted_with_duplicates,
}
ARGUMENTS = {"cv": 2, "n_lambdas": 4, "lambda_min_ratio": 0.2, "tol": 1e-10}


def assert_same_fit(case, exog):
    res, expected = case.fit(exog=exog, **ARGUMENTS), case.fit(**ARGUMENTS)
    assert_allclose(res.coef_path, expected.coef_path, atol=1e-7)
    assert_allclose(res.path[["df", "cv_mean"]], expected.path[["df", "cv_mean"]], rtol=1e-7)
    assert_allclose(res.predict(exog, offset=case.offset), expected.fittedvalues, atol=1e-7)
    return res


@pytest.mark.parametrize(("family", "p"), [("gaussian", 6), ("gaussian", 220), ("poisson", 6)])
@pytest.mark.parametrize("container", CONTAINERS)
def test_types_and_layouts(container, family, p):
    case = simulate(family, p=p, weighted=True, with_offset=True)
    case = case.but(X=(np.median(case.X, axis=0) < case.X) * 1.0)
    exog = CONTAINERS[container](case.X)
    before = pickle.dumps([contents(exog), case.y, case.weights, case.offset])
    assert_same_fit(case, exog)
    assert pickle.dumps([contents(exog), case.y, case.weights, case.offset]) == before


def contents(exog):
    if sp.issparse(exog):
        return exog.data.tolist(), exog.tocoo().row.tolist()
    return np.asarray(exog).tolist()


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_memory_mapped_file(family, tmp_path):
    case = simulate(family)
    np.save(tmp_path / "X.npy", case.X)
    assert_same_fit(case, np.load(tmp_path / "X.npy", mmap_mode="r"))


@pytest.mark.parametrize("family", ["gaussian", "responses", "binomial", "multinomial", "late-entry"])
@pytest.mark.parametrize(
    "settings",
    [
        {"penalty": Lasso(), "p": 100},
        {"penalty": Ridge(), "p": 100},
        {"penalty": ElasticNet(), "wants_intercept": False, "standardize": False},
        {"penalty": MCP(r=20), "penalty_factor": [0, 1, 1, 2, np.inf, 1]},
    ],
    ids=["wide", "ridge", "raw", "mcp"],
)
def test_sparse_is_dense(family, settings):
    case = simulate(family, density=0.3, weighted=True, with_offset=True, **settings)
    assert_optimal(case, assert_same_fit(case, sp.csc_array(case.X)))


@pytest.mark.parametrize(
    ("family", "n", "p", "density"),
    [
        ("gaussian", 400, 900, 0.02),
        ("binomial", 400, 900, 0.02),
        ("multinomial", 100, 150, 0.05),
        ("cox", 300, 600, 0.02),
        ("binomial", 1200, 60, 1),
        ("poisson", 1200, 60, 1),
        ("multinomial", 400, 60, 1),
    ],
)
def test_problems_large_enough_for_the_solvers_other_methods(family, n, p, density):
    case = simulate(family, n, p, density=density, weighted=True, penalty=ElasticNet(0.3))
    exog = case.X if density == 1 else sp.csc_array(case.X)
    assert_optimal(case, case.fit(exog=exog, n_lambdas=3, lambda_min_ratio=0.05))
