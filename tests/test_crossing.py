"""Random combinations of features. Each is a certified, usable fit or a documented refusal.

Set PENREG_DRAWS for more draws than the quick sample.
"""

import os
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import penreg
from penreg.penalties import MCP, SCAD, Heaviside, Lasso
from tests.cases import simulate
from tests.optimality import assert_optimal, linear_predictor
from tests.tables import FAMILIES, PENALTIES

DRAWS = int(os.environ.get("PENREG_DRAWS", "42"))
# Singular Hessians, a tail that statsmodels clips, and a multinomial block that drifts from a zero sum.
HARD_DRAWS = [639, 698, 1982]
CYCLE = (
    10  # of this many draws, one is plotted, two are compared with a dense matrix, and one gets covariates
)
MATRICES = [np.asarray, np.asfortranarray, np.float32, sp.csc_array, sp.csr_matrix]


def draw(seed):
    """A case, its matrix, and the arguments of its fit."""
    rng = np.random.default_rng(seed)

    def pick(choices):
        return choices[rng.integers(len(choices))]

    def chance(share):
        return bool(rng.random() < share)

    family = pick(FAMILIES[:13] if seed in HARD_DRAWS else FAMILIES)
    (n, p) = pick([(60, 1), (60, 5), (60, 5), (150, 12), (150, 30), (40, 60)])
    labels = rng.integers(0, p // 2 + 1, p) if chance(0.25) else None
    factors = np.append(pick([0, 1]), rng.choice([0.5, 1, 1, 3, np.inf], p))
    limits = [(0, np.inf), (-np.inf, 0), (-0.2, 0.3)]
    case = simulate(
        family,
        n,
        p,
        seed=seed,
        density=pick([1, 0.4]),
        weighted=chance(0.5),
        with_offset=chance(0.4),
        penalty=pick(PENALTIES),
        groups=labels,
        penalty_factor=factors[np.arange(p) if labels is None else labels] if p > 1 and chance(0.3) else None,
        bounds={f"x{j + 1}": pick(limits) for j in rng.integers(0, p, 3)} if chance(0.2) else None,
        standardize=chance(0.8),
        rescale=chance(0.6),
        wants_intercept=chance(0.8),
    )
    if case.weights is not None and chance(0.3):
        case.weights[::9] = 0
    case = case.but(X=case.X.astype(np.float32).astype(float))
    cv = pick([None, 3, np.arange(n) % 3])
    scores = {"binomial": "auc", "probit": "class", "multinomial": "class"}
    other = "concordance" if family.survival else scores.get(family.name, "mae")
    arguments = {"cv": cv, "scoring": pick(["deviance", other]), "n_lambdas": pick([6, 15])}
    exog = pick(MATRICES)(case.X)
    if seed not in HARD_DRAWS and chance(0.3):
        tuning = [{"swaps": True}, {"adaptive": True}, {"relax": [0.5]}]
        folding = [{"cv_repeats": 2}, {"cv_groups": np.arange(n) // 2}, {"relax": [0, 1]}]
        arguments |= pick(tuning + folding * isinstance(cv, int))
    elif seed not in HARD_DRAWS and cv is not None and chance(0.1):
        arguments["rival"] = Lasso()
    if labels is not None and seed not in HARD_DRAWS:
        case = case.but(within=pick([0.0, 0.0, 0.3, 0.8]))
    return case, exog, arguments


def refusal(case):
    """The words of the error, if the documentation rules this case out."""
    together = np.full(case.X.shape[1], case.family.outputs > 1)
    if case.groups is not None:
        if case.family.outputs > 1:
            return "groups needs a single response"
        if not case.standardize:
            return "cannot be used with standardize=False"
        together = np.bincount(case.groups)[case.groups] > 1
    if together.any() and isinstance(case.penalty, Heaviside):
        return "Heaviside acts on single coefficients"
    if any(together[int(name[1:]) - 1] for name in case.bounds or ()):
        return "bounds cannot hold"
    return None


def refusal_of_fit(case, arguments):
    concave = isinstance(case.penalty, MCP | SCAD | Heaviside)
    single = case.groups is None and case.family.outputs == 1 and not isinstance(case.penalty, Heaviside)
    return "swaps=True cannot" if "swaps" in arguments and concave and not single else None


def assert_covariates_are_unpenalized_columns(case, exog):
    """The first column moves to the end, so only the predictions compare."""
    free = np.append(0, np.ones(case.X.shape[1] - 1))
    plain = case.but(penalty=Lasso(), groups=None, within=0.0, bounds=None, penalty_factor=free)
    expected = plain.fit(n_lambdas=3, lambda_min_ratio=0.5, select="aic")
    rows = {"weights": case.weights, "offset": case.offset, "strata": case.strata} | case.family.options
    beside, rest = pd.DataFrame({"first": case.X[:, 0]}), exog[:, 1:]
    options = {"intercept": case.wants_intercept, "standardize": case.standardize}
    model = penreg.Model(case.y, rest, covariates=beside, penalty=Lasso(), **rows, **options)
    found = model.fit(lambdas=expected.lambdas, cv=None).at(expected.lambda_)
    predicted = found.predict(rest, "linear", case.offset, covariates=beside)
    assert_allclose(predicted, expected.predict(exog, "linear", case.offset), atol=1e-4)


def assert_same_on_any_matrix(case, res, exog, clusters):
    """What follows a fit reads the matrix again, and must not depend on how it is stored."""
    rows = {"offset": case.offset, "strata": case.strata, "weights": case.weights}
    assert_allclose(res.score(exog, case.y, **rows), res.score(case.X, case.y, **rows), rtol=1e-6, atol=1e-8)
    assert_allclose(res.explain(exog, offset=case.offset), res.explain(case.X, offset=case.offset), atol=1e-9)
    if case.family.name in ("gaussian", "binomial", "poisson", "gamma", "cox", "late-entry"):
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of effects that are NaN
            expected = case.fit(n_lambdas=1).effects("x1", cluster=clusters)
            assert_allclose(res.effects("x1"), expected, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("seed", sorted({*range(DRAWS), *HARD_DRAWS}))
def test_a_draw(seed, tmp_path):
    case, exog, arguments = draw(seed)
    if words := refusal(case):
        with pytest.raises(ValueError, match=words):
            case.model(exog)
        return
    if words := refusal_of_fit(case, arguments):
        with pytest.raises(ValueError, match=words):
            case.fit(exog=exog, **arguments)
        return
    penalties = [case.penalty, arguments.pop("rival", case.penalty)]
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        warnings.filterwarnings("ignore", "The path ends early.*separated")
        try:
            res = case.but(penalty=penalties).fit(exog=exog, **arguments)
        except ValueError as error:
            # A penalty that levels off cannot hold back wide data, or slopes that a cap drives below zero.
            wide = case.X.shape[1] > len(case.X) and case.penalty.l1_ratio == 1 and case.penalty != Lasso()
            if not (wide or getattr(case.penalty, "theta", 0) < 0):
                raise
            assert "separated" in str(error)
            return
    if {"relax", "adaptive"} & set(
        arguments
    ):  # their objectives rest on other fits, and have their own tests
        assert res.path["converged"].all()
    else:
        assert_optimal(case.but(penalty=res.penalty), res)
    assert np.isfinite(res.path[["df", "deviance", "aic", "ebic"]]).all(axis=None)

    coefs = res.params.to_numpy().reshape(-1, case.family.outputs)
    eta = linear_predictor(case, coefs if case.intercept else np.pad(coefs, [(1, 0), (0, 0)]))
    predicted = res.predict(exog, offset=case.offset)
    assert_allclose(predicted, case.given(res).family.likelihood.mean(eta).squeeze(), rtol=1e-9, atol=1e-12)

    summary = res.summary().as_text()
    assert f"{res.nobs}" in summary
    res.save(tmp_path / "fit")
    loaded = penreg.load(tmp_path / "fit")
    assert loaded.predict(exog, offset=case.offset).equals(predicted)
    assert loaded.path.equals(res.path)
    assert loaded.summary().as_text() == summary

    if seed % CYCLE in (1, 2):
        assert_same_on_any_matrix(case, res, exog, arguments.get("cv_groups"))
    if seed % CYCLE == 3 and case.X.shape[1] > 1:
        assert_covariates_are_unpenalized_columns(case, exog)
    if seed % CYCLE == 0:
        for plot in [res.plot_path, res.plot_coef] + [res.plot_cv] * (arguments["cv"] is not None):
            ax = Figure().subplots()
            assert plot(ax=ax) is ax
            ax.figure.draw_without_rendering()
