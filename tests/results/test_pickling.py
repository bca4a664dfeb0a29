"""Models and results cross processes."""

import copy
import pickle

import joblib
import numpy as np
import pytest
import scipy.sparse as sp
from joblib.externals.loky import get_reusable_executor
from pandas.testing import assert_frame_equal, assert_series_equal

import penreg
from penreg.penalties import MCP
from tests.cases import simulate
from tests.tables import FAMILIES

IRIS = penreg.datasets.load("iris")
COPIES = [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]


def model_with_a_local_function():
    def root(x):
        return x**0.5

    formula = "sepal_length ~ root(petal_length) + bs(sepal_width, df=4) + species * np.log(petal_width)"
    return penreg.mcp(formula, IRIS, groups="terms")


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_copies_fit_and_solve_alike(family):
    case = simulate(family, n=60, p=4, penalty=MCP(), weighted=True)
    model, arguments = case.model(), {"n_lambdas": 5, "lambda_min_ratio": 0.1, "cv": None}
    res = model.fit(**arguments)
    for duplicate in COPIES:
        assert_frame_equal(duplicate(model).fit(**arguments).coef_path, res.coef_path, check_exact=True)
        twin = duplicate(res)
        assert str(twin.summary()) == str(res.summary())
        assert twin.resid.equals(res.resid)
        np.testing.assert_allclose(twin.at(0.07).params, res.at(0.07).params, atol=1e-10)


@pytest.mark.parametrize("duplicate", COPIES)
def test_formulas_sparse_data_and_loaded_fits_are_copied(duplicate, tmp_path):
    res = model_with_a_local_function().fit(n_lambdas=8, cv=3).at(0.05)
    assert_series_equal(duplicate(res).predict(IRIS), res.predict(IRIS), check_exact=True)
    assert duplicate(res).folds.equals(res.folds)
    assert duplicate(res.summary()).as_html() == res.summary().as_html()
    case = simulate("binomial", density=0.3)
    res = case.fit(exog=sp.csc_array(case.X))
    res.save(tmp_path / "fit")
    for twin in (duplicate(res), duplicate(penreg.load(tmp_path / "fit"))):
        assert_frame_equal(twin.path, res.path, check_exact=True)


def test_other_processes_give_the_same_numbers():
    # Large enough that joblib hands over the matrix as a read-only memory map.
    models = [model_with_a_local_function(), simulate("gaussian", n=3000, p=50).model()]
    local = [model.fit(n_lambdas=8, cv=3) for model in models]
    jobs = [joblib.delayed(model.fit)(n_lambdas=8, cv=3) for model in models]
    jobs += [joblib.delayed(res.at)(0.05) for res in local]
    try:
        remote = joblib.Parallel(2, backend="loky")(jobs)
    finally:
        get_reusable_executor().shutdown()
    for ours, theirs in zip([*local, *(res.at(0.05) for res in local)], remote, strict=True):
        assert_frame_equal(theirs.path, ours.path, rtol=1e-10, atol=1e-10)
        assert_series_equal(theirs.predict(), ours.predict(), rtol=1e-10)
