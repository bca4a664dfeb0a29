"""At lambda 0, a fit is statsmodels' own."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from penreg.penalties import MCP, SCAD, Heaviside, Lasso, Ridge
from tests.cases import simulate
from tests.tables import FAMILY_NAMED

families, links = sm.families, sm.families.links
plain_and_weighted = pytest.mark.parametrize("weighted", [False, True], ids=["plain", "weighted"])
GLMS = [
    ("binomial", families.Binomial()),
    ("proportions", families.Binomial()),
    ("poisson", families.Poisson()),
    ("gamma", families.Gamma(links.Log())),
    ("probit", families.Binomial(links.Probit())),
    ("probit", families.Binomial(links.CLogLog())),
    ("negbin", families.NegativeBinomial(alpha=0.5)),
    ("tweedie", families.Tweedie(var_power=1.5)),
    ("gamma", families.InverseGaussian(links.Log())),
    ("gamma", families.Gaussian(links.Log())),
]


def assert_same(res, theirs, **names):
    for own, other in names.items():
        assert_allclose(getattr(res, own), getattr(theirs, other), rtol=1e-6, atol=1e-7, err_msg=own)


def alike(names):
    return {name: name for name in names.split()}


@plain_and_weighted
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("penalty", [Lasso(), Ridge(), MCP(r=0.5), SCAD(), Heaviside()], ids=repr)
def test_least_squares(penalty, intercept, weighted):
    case = simulate("gaussian", penalty=penalty, weighted=weighted, wants_intercept=intercept)
    theirs = sm.WLS(case.y, sm.add_constant(case.X) if intercept else case.X, case.w).fit()
    names = alike("params fittedvalues resid nobs df_model df_resid llf aic bic rsquared")
    assert_same(case.fit(0), theirs, deviance="ssr", **names)


@plain_and_weighted
@pytest.mark.parametrize(
    ("name", "family"), GLMS, ids=[f"{name}-{type(f).__name__}-{type(f.link).__name__}" for name, f in GLMS]
)
def test_glm(name, family, weighted):
    row = FAMILY_NAMED[name]._replace(options={"family": family})
    case = simulate(row, n=150, weighted=weighted, with_offset=True, penalty=MCP())
    model = sm.GLM(case.y, sm.add_constant(case.X), family, case.offset, var_weights=case.w)
    theirs = model.fit(tol=1e-13, tol_criterion="params", maxiter=500)
    names = alike("params fittedvalues nobs df_model df_resid deviance null_deviance llf aic")
    assert_same(case.fit(0), theirs, resid="resid_response", bic="bic_llf", **names)


@pytest.mark.parametrize("name", ["cox", "breslow", "late-entry"])
def test_cox(name):
    case = simulate(name, with_offset=True, penalty=MCP())
    # PHReg counts a row as at risk at its entry time.
    entry = case.y[:, 0] + 0.01 if case.y.shape[1] == 3 else None
    ties = case.family.options.get("ties", "efron")
    theirs = sm.PHReg(case.y[:, -2], case.X, case.y[:, -1], entry, case.strata, case.offset, ties).fit()
    res = case.fit(0)
    assert_same(res, theirs, **alike("params llf"))
    assert res.df_model == 6
    assert res.aic == pytest.approx(12 - 2 * theirs.llf)
    assert res.null_deviance - res.deviance == pytest.approx(
        2 * (theirs.llf - theirs.model.loglike(np.zeros(6)))
    )
    eta = (case.X @ res.params + case.offset)[:, None]
    assert_allclose(res.resid, -case.family.likelihood.slope(case, eta)[:, 0], atol=1e-10)


def test_multinomial():
    case = simulate("multinomial", n=150)
    res, theirs = case.fit(0), sm.MNLogit(case.y, sm.add_constant(case.X)).fit(disp=False)
    params = res.params.to_numpy()
    assert_allclose(params[:, 1:] - params[:, :1], theirs.params, atol=1e-7)
    assert_allclose(params.sum(axis=1), 0, atol=1e-12)
    assert_allclose(res.predict(), theirs.predict(), atol=1e-8)
    assert_allclose(res.predict(which="class"), theirs.predict().argmax(axis=1))
    assert_same(res, theirs, **alike("llf aic bic df_model"))


def test_several_responses():
    case = simulate("responses", weighted=True, with_offset=True)
    res = case.fit(0)
    each = [sm.WLS(y - case.offset, sm.add_constant(case.X), case.w).fit() for y in case.y.T]
    assert_allclose(res.params.T, [one.params for one in each], atol=1e-8)
    assert_allclose(res.resid.T, [one.resid for one in each], atol=1e-8)
    assert res.deviance == pytest.approx(sum(one.ssr for one in each))


def tweedie(name, **settings):
    return simulate(FAMILY_NAMED[name]._replace(options={"family": families.Tweedie(**settings)}))


def test_tweedie_at_powers_0_and_1_is_gaussian_and_poisson():
    case = tweedie("gaussian", var_power=0, link=links.Identity())
    assert case.y.min() < 0
    assert_same(case.fit(0), simulate("gaussian").fit(0), **alike("params deviance"))
    assert_same(tweedie("poisson", var_power=1).fit(), simulate("poisson").fit(), **alike("params bic"))


def test_a_criterion_does_not_choose_without_a_likelihood():
    res = tweedie("gamma", var_power=3).fit()
    with pytest.raises(ValueError, match="log-likelihood is not finite"):
        res.summary()
    assert res.at(0.0123).selected
