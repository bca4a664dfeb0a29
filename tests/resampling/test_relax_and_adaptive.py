"""Relaxed fits against glmnet's, and adaptive ones against their definition."""

import json
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import penreg
from penreg.penalties import MCP, ElasticNet, Lasso, Ridge
from tests.cases import simulate
from tests.fitting.test_cross_validation import FOLDS, assert_same_curve, looped, splits_of
from tests.tables import FAMILIES

R = json.loads(Path(__file__).with_name("from_r.json").read_text())
DIABETES, MELANOMA = (penreg.datasets.load(name) for name in ("diabetes", "melanoma"))


def as_in_r(family):
    if family == "cox":
        x = MELANOMA[["age", "year", "thickness"]]
        return penreg.Model(MELANOMA[["time", "died"]], x, penalty=Lasso(), family="cox", ties="breslow")
    x, y = DIABETES[["age", "bmi", "bp", "ldl", "hdl", "glu"]], DIABETES["progression"]
    return penreg.Model(y > 150 if family == "binomial" else y, x - x.mean(), penalty=Lasso(), family=family)


@pytest.mark.parametrize("family", R["relaxed"])
def test_blends_are_glmnets(family):
    model, expected = as_in_r(family), R["relaxed"][family]
    for gamma, coefs in zip(R["gammas"], expected["coefs"], strict=True):
        res = model.fit(lambdas=expected["lambdas"], relax=[gamma], cv=None, tol=1e-10)
        assert_allclose(res.coef_path, coefs, rtol=2e-4, atol=1e-7)


def test_the_choice_of_a_blend_is_glmnets():
    model = as_in_r("gaussian")
    arguments = {"lambdas": R["relaxed"]["gaussian"]["lambdas"], "cv": np.arange(442) % 5}
    for gamma, curve in zip(R["gammas"], R["curves"], strict=True):
        path = model.fit(relax=[gamma], **arguments).path
        assert_allclose(path[["cv_mean", "cv_se"]].T, [curve["mean"], curve["se"]], rtol=1e-5)
    res = model.fit(relax=True, **arguments)
    assert (res.gamma, res.lambda_) == (R["gamma_min"], R["lambda_min"])
    assert res.candidates["gamma"].tolist() == R["gammas"][::-1]


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_gamma_zero_is_the_unpenalized_fit_of_the_selected_columns(family):
    case = simulate(family, weighted=True, with_offset=True, density=0.7, penalty=ElasticNet(0.9))
    path = case.fit(relax=[0], exog=sp.csc_array(case.X), n_lambdas=3, lambda_min_ratio=0.2)
    res = path.at(path.lambdas[0] / 1.5)
    kept = np.isin([f"x{j}" for j in range(1, 7)], res.selected)
    assert 0 < kept.sum() < 6
    if family.likelihood.curvature:  # the refit keeps the scale that was learned with all the columns
        case = case.but(family=family._replace(options={"family": res._view.about.family}))
    expected = case.but(penalty=Lasso(), penalty_factor=np.where(kept, 1, np.inf)).fit(0)
    assert_allclose(res.params, expected.params, atol=1e-5)
    assert_allclose([res.deviance, res.aic], [expected.deviance, expected.aic], rtol=1e-6)
    if family.survival:
        assert_allclose(res.predict_incidence(), expected.predict_incidence(), atol=1e-5)


def test_a_refit_keeps_bounds_and_groups_and_is_skipped_where_there_is_none():
    assert simulate("gaussian", bounds={"x1": (0, 0.1)}).fit(0.05, relax=[0]).params["x1"] == 0.1
    grouped = simulate("gaussian", groups=[0, 0, 0, 1, 1, 1])
    assert_allclose(
        grouped.fit(0.2, relax=[0]).params[:4], grouped.but(X=grouped.X[:, :3], groups=None).fit(0).params
    )
    wide = simulate("gaussian", n=12, p=40)
    assert_allclose(wide.fit(1e-3, relax=[0]).params, wide.fit(1e-3).params)
    separable = simulate("binomial").but(y=(simulate("binomial").X[:, 0] > 0) * 1.0)
    assert_allclose(separable.fit(0.1, relax=[0]).params, separable.fit(0.1).params)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "cox"])
@pytest.mark.parametrize("variant", [{"relax": [0.25]}, {"adaptive": True}], ids=["relax", "adaptive"])
def test_each_fold_does_it_again_on_its_own_rows(family, variant, monkeypatch):
    case = simulate(family, weighted=True)
    plain = type(case).fit
    monkeypatch.setattr(type(case), "fit", lambda self, **arguments: plain(self, **arguments, **variant))
    res = case.fit(cv=FOLDS, lambdas=[0.15, 0.03], tol=1e-10)
    assert_same_curve(res, looped(case, splits_of(FOLDS), res.lambdas))


@pytest.mark.parametrize("family", ["gaussian", "responses", "poisson", "multinomial", "cox"])
def test_adaptive_factors_come_from_a_ridge_fit(family):
    given = np.array([1, 2, 1, 0, np.inf, 1])
    case = simulate(family, penalty=MCP(8), penalty_factor=given)
    pilot = case.but(penalty=Ridge(), penalty_factor=np.where(given == 2, 1, given)).fit(4 / 80)
    sizes = np.linalg.norm(pilot.params.to_numpy()[-6:].reshape(6, -1), axis=1) * case.X.std(axis=0)
    sizes[[3, 4]] = sizes[[0, 1, 2, 5]].max()
    expected = case.but(penalty_factor=given * sizes.max() / sizes).fit(0.04)
    assert_allclose(case.fit(0.04, adaptive=True).params, expected.params, atol=1e-5)


@pytest.mark.parametrize("settings", [{}, {"standardize": False}, {"groups": [0, 0, 1, 2, 2, 3]}], ids=str)
def test_an_adaptive_path_does_not_depend_on_units(settings):
    case, units = simulate("gaussian", **settings), np.logspace(-2, 2, 6)
    res, scaled = (each.fit(adaptive=True, tol=1e-10) for each in (case, case.but(X=case.X * units)))
    assert_allclose(scaled.coef_path.to_numpy()[:, 1:] * units, res.coef_path.to_numpy()[:, 1:], atol=1e-6)
