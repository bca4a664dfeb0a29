"""Rows whose fitted values are far out in a tail, where a careless formula loses them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import log_ndtr
from statsmodels.genmod import families

import penreg
from tests.cases import simulate
from tests.optimality import assert_optimal
from tests.tables import FAMILY_NAMED

links = families.links
LOG_CHANCES = {  # of a failure and of a success
    links.Logit: lambda eta: (-np.log1p(np.exp(eta)), -np.log1p(np.exp(-eta))),
    links.Probit: lambda eta: (log_ndtr(-eta), log_ndtr(eta)),
    links.CLogLog: lambda eta: (-np.exp(eta), np.log(-np.expm1(-np.exp(eta)))),
    links.LogLog: lambda eta: (np.log(-np.expm1(-np.exp(-eta))), -np.exp(-eta)),
    links.Cauchy: lambda eta: (np.log(np.arctan2(1, eta) / np.pi), np.log(np.arctan2(1, -eta) / np.pi)),
}


@pytest.mark.parametrize(
    ("link", "far"),
    [(links.Logit, 50), (links.Probit, 12), (links.CLogLog, 5), (links.LogLog, -5), (links.Cauchy, 30)],
)
def test_a_row_that_its_link_calls_impossible_still_pulls(link, far):
    row = FAMILY_NAMED["probit"]._replace(options={"family": families.Binomial(link())})
    case = simulate(row, n=300, p=2).but(offset=np.zeros(300), weights=np.ones(300))
    case.y[0], case.offset[0], case.weights[0], case.X[0] = far < 0, far, 0.1, 0.1

    def loss(coefs):
        failure, success = LOG_CHANCES[link](coefs[0] + case.X @ coefs[1:] + case.offset)
        return -case.weights @ np.where(case.y > 0, success, failure)

    res, theirs = case.fit(0), minimize(loss, np.zeros(3), jac="3-point", tol=1e-9)
    assert_allclose(res.params, theirs.x, atol=1e-6)
    assert res.deviance == pytest.approx(2 * theirs.fun)
    assert res.llf == pytest.approx(-theirs.fun)


@pytest.mark.parametrize(("name", "count", "offset"), [("negbin", 3, -50), ("tweedie", 0, -600)])
def test_a_count_whose_mean_is_all_but_zero(name, count, offset):
    case = simulate(name, with_offset=True)
    case.y[0], case.offset[0] = count, offset
    assert_optimal(case, case.fit())


@pytest.mark.parametrize("name", ["breslow", "late-entry"])
def test_late_entrants_of_enormous_risk_leave_earlier_risk_sets_intact(name):
    case = simulate(name)
    case = case.but(offset=20.0 * case.y[:, 0])
    res = case.fit()
    assert len(res.lambdas) == 12
    assert_optimal(case, res)


@pytest.mark.parametrize("seed", [0, 1])
def test_huge_counts_and_extreme_quantiles_meet_the_tolerance(seed):
    exog = np.random.default_rng(0).normal(size=(500, 10))
    rng, eta = np.random.default_rng(seed), 0.5 * exog[:, 0] - 0.3 * exog[:, 1]
    counts, lasso = rng.poisson(1e8 * np.exp(eta)), penreg.penalties.Lasso()
    for y, family in (
        (counts, "negative_binomial"),
        (eta + rng.normal(size=500), penreg.families.Quantile(0.999)),
    ):
        assert penreg.Model(y, exog, penalty=lasso, family=family).fit(cv=None).converged
