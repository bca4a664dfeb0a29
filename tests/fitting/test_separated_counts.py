"""Zero counts and amounts that some columns pick out, so that a coefficient has no finite value."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import penreg

FAMILIES = ["poisson", "negative_binomial", "tweedie", sm.families.NegativeBinomial(alpha=0.5)]


def visits(n=400):
    """Shop 0 is small and closed. Its rows are also those where `a` is over `b`."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n), "a": rng.normal(size=n)})
    rows["closed"] = np.arange(n) < 12
    rows["shop"] = np.where(rows.closed, 0, rng.integers(1, 6, n))
    rows["region"], rows["b"] = rng.integers(0, 8, n), rows.a - rows.closed * rng.uniform(1, 2, n)
    rows["mean"] = np.exp(1 + 0.4 * rows.x + 0.1 * rows.z) * ~rows.closed
    return rows.assign(y=rng.poisson(rows["mean"]))


@pytest.mark.parametrize("family", FAMILIES, ids=["poisson", "negative_binomial", "tweedie", "statsmodels"])
@pytest.mark.parametrize("terms", ["closed", "C(shop)", "a + b"])
def test_there_is_no_unpenalized_fit(family, terms):
    with pytest.raises(ValueError, match=r"separated.*no finite value"):
        penreg.lasso(f"y ~ x + {terms}", visits(), family=family).fit(0)


def test_nor_is_there_beside_absorbed_factors():
    with pytest.raises(ValueError, match=r"separated.*no finite value"):
        penreg.lasso("y ~ x + closed + absorb(region)", visits(), family="poisson").fit(0)


def test_a_path_ends_where_mcp_lets_go_of_such_a_column():
    with pytest.warns(UserWarning, match="ends early.*no finite value"):
        res = penreg.mcp("y ~ x + z + closed", visits(), family="poisson", rescale=False).fit(cv=None)
    assert res.coef_path.abs().max(axis=None) < 10


@pytest.mark.parametrize("terms", ["both_ways", "small"])
def test_zeros_or_small_counts_that_are_not_separated_have_their_fit(terms):
    rows = visits().assign(both_ways=lambda rows: rows.closed * rows.z, small=lambda rows: rows.region == 0)
    rows["y"] *= np.where(rows.small | (terms != "small"), 1, 10**8)
    wanted = smf.poisson(f"y ~ {terms}", rows).fit(disp=0, method="newton", maxiter=500).predict(rows)
    found = penreg.lasso(f"y ~ {terms}", rows, family="poisson").fit(0, tol=1e-12).predict(rows)
    assert_allclose(found, wanted, rtol=1e-3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("call", [penreg.lasso, penreg.mcp])
def test_the_default_fit_is_good_with_a_level_of_zeros(call):
    rows = visits()
    with pytest.warns(UserWarning, match="ends early") if call is penreg.mcp else nullcontext():
        res = call("y ~ x + z + closed + C(region)", rows, family="poisson").fit()
    assert res.coef_path.abs().max(axis=None) < 20
    assert res.converged and res.params.abs().max() < 10
    assert np.sqrt(np.mean((res.predict(rows) - rows["mean"]) ** 2)) < 0.3


def test_a_fold_that_alone_is_separated_does_not_stop_the_fit():
    rows = visits()
    rows.loc[0, "y"] = 1
    res = penreg.lasso("y ~ x + z + closed", rows, family="poisson", penalty_factor={"closed": 0}).fit(cv=5)
    assert len(res.lambdas) == 100 and res.params["x"] == pytest.approx(0.4, abs=0.1)
