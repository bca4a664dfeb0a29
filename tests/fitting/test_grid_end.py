"""Where cross-validation ends the default grid, and the folds that advance together."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import penreg
from penreg.fitting import cross_validation
from penreg.penalties import MCP, Lasso


def drawn(n, p, signal, family="gaussian", seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    eta = signal(X, rng)
    return (eta + rng.normal(size=n) if family == "gaussian" else eta > rng.logistic(size=n)), X


def plain(X, _):
    return X[:, :5].sum(axis=1)


def twins(X, rng):
    X[:, 1] = X[:, 0] + 0.01 * rng.normal(size=len(X))
    return 100 * (X[:, 0] - X[:, 1]) + X[:, 5]


def on_its_grid(model, res, count, **arguments):
    lambdas = res.lambdas[0] * (res.lambdas[1] / res.lambdas[0]) ** np.arange(count)
    return model.fit(lambdas=lambdas, **arguments)


@pytest.mark.parametrize("penalty", [Lasso(), MCP()])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_it_ends_soon_after_the_turn_with_the_whole_grids_answer(penalty, family):
    model = penreg.Model(*drawn(700, 110, plain, family), penalty=penalty, family=family)
    res = model.fit(cv=4)
    whole = on_its_grid(model, res, 80, cv=4)
    count = len(res.lambdas)
    assert np.argmin(res.path.cv_mean) + 5 < count <= 64
    assert len(whole.lambdas) == 80
    assert res.lambda_ == pytest.approx(whole.lambda_)
    assert_allclose(res.path[["cv_mean", "cv_se"]], whole.path[["cv_mean", "cv_se"]][:count], rtol=1e-5)
    assert_allclose(res.at(whole.lambdas[-1]).params, whole.coef_path.iloc[-1], atol=1e-5)


@pytest.mark.parametrize("penalty", [Lasso(), MCP()])
def test_it_goes_on_past_a_dominant_column(penalty):
    y, X = drawn(1200, 300, lambda X, _: 50 * X[:, 0] + 0.7 * X[:, 1:7].sum(axis=1))
    res = penreg.Model(y[:150], X[:150], penalty=penalty).fit(cv=5)
    assert np.mean((y[150:] - res.predict(X[150:])) ** 2) < 1.7  # the usual grid gives over 3.9


def test_a_smooth_wide_curve_ends_sooner_and_chooses_the_same_lambda(monkeypatch):
    model = penreg.Model(*drawn(600, 900, plain), penalty=Lasso())
    patient = model.fit(cv=5)
    monkeypatch.setattr("penreg.fitting.grid_end.SMOOTH_ROWS", 0)
    res = model.fit(cv=5)
    assert np.argmin(res.path.cv_mean) + 6 < len(res.lambdas) < len(patient.lambdas)
    assert res.lambda_ == pytest.approx(patient.lambda_)


def test_it_waits_for_columns_that_help_only_together():
    y, X = drawn(600, 120, twins)
    res = penreg.Model(y, X, penalty=Lasso()).fit(cv=5)
    scores = res.path.cv_mean.to_numpy()
    assert scores[60] > scores[:60].min() + res.path.cv_se.iloc[60]  # it had turned long before
    assert scores.min() < 0.8 * scores[:60].min()


@pytest.mark.parametrize(
    "arguments",
    [{"lambda_min_ratio": 1e-3}, {"cv": None}, {"select": "aic"}],
    ids=lambda each: next(iter(each)),
)
def test_other_grids_are_solved_whole(arguments):
    assert len(penreg.Model(*drawn(300, 110, plain), penalty=Lasso()).fit(**arguments).lambdas) == 100


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_neither_threads_nor_dropping_the_paused_folds_changes_it(family, monkeypatch):
    model = penreg.Model(*drawn(150, 500, plain, family), penalty=Lasso(), family=family)
    one, two = (model.fit(cv=3, n_jobs=count) for count in (1, 2))
    assert_array_equal(one.path.cv_mean, two.path.cv_mean)
    monkeypatch.setattr(cross_validation, "MOST_PAUSED_ENTRIES", 0)
    assert_allclose(model.fit(cv=3).path.cv_mean, one.path.cv_mean, rtol=1e-5)


@pytest.mark.parametrize(("family", "p"), [("gaussian", 8000), ("binomial", 300)])
def test_held_out_rows_do_not_choose_a_folds_local_minimum(family, p):
    y, X = drawn(150, p, plain, family)
    X[:, 5:10] += 2 * X[:, :5]
    folds, options = np.arange(150) % 3, {"penalty": MCP(r=1.5), "family": family}
    res = penreg.Model(y, X, **options).fit(cv=folds)
    scores = []
    for k in range(3):
        alone = penreg.Model(y[folds != k], X[folds != k], **options).fit(lambdas=res.lambdas[:40], cv=None)
        scores.append(
            [alone.at(each).score(X[folds == k], y[folds == k])["deviance"] for each in alone.lambdas[:40:8]]
        )
    assert_allclose(res.path.cv_mean[:40:8], np.mean(scores, axis=0), rtol=1e-4)
