"""Nearly collinear columns give the right answer or a refusal, and exact copies are still fitted."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose

import penreg
from penreg.penalties import MCP, SCAD, ElasticNet, Heaviside, Lasso, Ridge

POWERS = ["year", "I(year^2)", "I(year^3)", "I(year^4)"]
PENALTIES = [Lasso(), Ridge(), ElasticNet(), MCP(), SCAD(), Heaviside()]


def years(first, last, family="gaussian"):
    year, rng = np.repeat(np.arange(first, last, dtype=float), 8), np.random.default_rng(0)
    eta = np.cos((year - year.mean()) / np.ptp(year) * 6)
    draws = {
        "gaussian": eta + 0.01 * rng.normal(size=len(year)),
        "poisson": rng.poisson(np.exp(2 + eta)),
        "binomial": 1.0 * (2 * eta > rng.logistic(size=len(year))),
    }
    return pd.DataFrame({"year": year, "other": rng.normal(size=len(year)), "y": draws[family]})


def assert_right_or_refused(fit, data, degree, family="gaussian"):
    """Cubics must be solved. A quartic may be refused, since its Gram matrix has a condition over 1e13."""
    basis = np.vander((data.year - data.year.mean()) / data.year.std(), degree + 1)
    best = sm.GLM(data.y, np.column_stack([basis, data.other]), getattr(sm.families, family.title())()).fit()
    try:
        res = fit()
    except ValueError as error:
        assert degree > 3, error
        assert "collinear" in str(error) and "year" in str(error) and "other" not in str(error)
    else:
        assert res.deviance == pytest.approx(best.deviance, rel=1e-4)
        assert_allclose(res.fittedvalues, best.fittedvalues, atol=2e-3)


@pytest.mark.parametrize("penalty", PENALTIES, ids=repr)
@pytest.mark.parametrize("span", [(2005, 2018), (1990, 2021), (1900, 2021)])
@pytest.mark.parametrize("degree", [3, 4])
def test_raw_powers_at_lambda_zero(penalty, span, degree):
    data = years(*span)
    model = penreg.Model.from_formula(f"y ~ other + {'+'.join(POWERS[:degree])}", data, penalty=penalty)
    assert_right_or_refused(lambda: model.fit(0), data, degree)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial"])
@pytest.mark.parametrize(
    ("options", "lambda_"),
    [
        ({}, 0),
        ({"standardize": False}, 0),
        ({"groups": [0, 1, 1, 1, 1]}, 0),
        ({"penalty_factor": [1e-9, 0, 0, 0, 0]}, 0.01),
    ],
    ids=str,
)
def test_raw_powers_in_other_families_groups_and_free_columns(family, options, lambda_):
    data = years(2005, 2018, family)
    model = penreg.mcp(f"y ~ other + {'+'.join(POWERS)}", data, family=family, **options)
    assert_right_or_refused(lambda: model.fit(lambda_), data, 4, family)


def test_a_penalty_that_holds_the_coefficients_needs_no_refusal():
    for call in penreg.lasso, penreg.ridge, penreg.mcp:
        assert call(f"y ~ {'+'.join(POWERS)}", years(2005, 2018)).fit().converged


@pytest.mark.parametrize("kind", [np.asarray, sp.csc_array])
def test_columns_computed_from_others_are_exact_copies(kind):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 3)) + np.array([0, 1e4, 0]), rng.normal(size=30)
    wider = np.column_stack([X, X[:, 1] * 1.8 + 32, X.sum(axis=1) / 3])
    res = penreg.Model(y, kind(wider), penalty=Lasso()).fit(0)
    assert_allclose(res.deviance, sm.OLS(y, sm.add_constant(X)).fit().ssr, rtol=1e-7)


@pytest.mark.parametrize("kind", [np.asarray, sp.csc_array])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_narrow_column_far_from_zero_is_not_constant(kind, family):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 1))
    y = 1.0 * (x[:, 0] > rng.logistic(size=200))
    far, near = (
        penreg.Model(y, kind(each), penalty=Lasso(), family=family).fit(0) for each in (1e9 + 1e-5 * x, x)
    )
    assert far.deviance == pytest.approx(near.deviance, rel=0.01)
