"""Ordinary input that could get a wrong answer, or trouble that could go unnamed."""

import tracemalloc
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import penreg
from penreg.families.survival import tied
from penreg.penalties import Lasso, Ridge
from penreg.results.diagnostics import duplicates
from tests.cases import simulate

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(RNG.normal(size=(120, 3)), columns=["y", "x", "z"]).eval("y = y + x")


def blurred(times, seed=0):
    shifts = np.random.default_rng(seed).uniform(1000, 2000, np.shape(times)) * np.max(times)
    return (times + shifts) - shifts


@pytest.mark.parametrize("unit", [1e-12, 0.1, 1e7 / 3])
@pytest.mark.parametrize("family", ["cox", "breslow", "late-entry"])
def test_times_that_differ_by_rounding_are_tied(family, unit):
    case = simulate(family)
    rounded = case.but(y=np.column_stack([blurred(case.y[:, :-1] * unit), case.y[:, -1]]))
    assert len(np.unique(rounded.y[:, -2])) > len(np.unique(case.y[:, -2]))
    res, expected = (each.fit(cv=4, scoring="concordance", n_lambdas=3) for each in (rounded, case))
    assert_allclose(res.path[["deviance", "cv_mean"]], expected.path[["deviance", "cv_mean"]])
    times = np.arange(1.0, 12)
    assert_allclose(
        res.predict_survival(times=blurred(times * unit, 1)), expected.predict_survival(times=times)
    )
    assert_allclose(
        res.predict_survival(times=(times - 1e-5) * unit), expected.predict_survival(times=times - 1)
    )


@pytest.mark.parametrize(
    "times",
    [
        np.logspace(-30, 3, 50),
        1.7e9 + np.arange(50) / 100,
        np.append(1.7e9 + np.arange(50), 0),
        1.7e15 + np.arange(50),
    ],
    ids=["tiny", "timestamps", "seconds", "microseconds"],
)
def test_distinct_times_stay_distinct(times):
    assert_array_equal(tied(times[None])[0], times)


def test_a_time_that_should_be_zero_is():
    assert_array_equal(tied(np.array([[0.3 - 0.1 - 0.2, 0.1 + 0.2 - 0.3, 0, 1]])), [[0, 0, 0, 1]])


@pytest.mark.parametrize("idle", ["early", "between", "alone", "no events"])
def test_rows_in_no_risk_set_change_no_inference(idle):
    case = simulate("late-entry", weighted=True, standardize=False)
    y = {"early": [-2, -1, 0], "between": [2.2, 2.4, 0], "alone": [0, 3, 1], "no events": [0, 9, 0]}[idle]
    strata = {"alone": 2 + np.arange(200), "no events": np.full(200, 2)}.get(idle, np.zeros(200, int))
    padded = case.but(
        X=np.vstack([case.X, RNG.normal(5, size=(200, 6))]),
        y=np.vstack([case.y, np.tile(y, (200, 1))]),
        weights=np.append(case.w, np.full(200, 0.05)),
        strata=np.append(case.strata, strata),
    )
    res, expected = padded.fit(0.2 * case.w.sum() / padded.w.sum()), case.fit(0.2)  # the loss is a mean
    assert_allclose(res.effects(), expected.effects(), atol=1e-6)
    assert 0 < res.mfdr()["mfdr"].iloc[-1] == pytest.approx(expected.mfdr()["mfdr"].iloc[-1])


def test_survival_curves_need_little_more_than_their_own_memory():
    case = simulate("cox", n=1200).but(y=np.column_stack([RNG.random(1200), np.ones(1200)]))
    res, rows = case.fit(0.1), case.X.copy()
    rows[7] = np.nan
    res.predict_survival(rows[:1])
    tracemalloc.start()
    size = res.predict_survival(rows).to_numpy().nbytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * size


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("I(y * 1e150) ~ .", "gaussian"),
        ("I(y * 1e-160) ~ .", "gaussian"),
        ("I(0 * y) ~ .", "gaussian"),
        ("I(exp(8 * y)) ~ .", "poisson"),
        ("I(exp(8 * y)) ~ .", "gamma"),
        ("Surv(exp(-y), z > -9) ~ I(x + 1e5)", "cox"),
    ],
)
def test_no_numpy_warning_leaks(formula, family, tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", RuntimeWarning)
        res = penreg.lasso(formula, ROWS, family=family).fit(n_lambdas=5, cv=3)
        assert np.isfinite(res.path["cv_se"].iloc[0])
        far = ROWS.assign(x=1e200)
        res.summary(), res.resid, res.predict(far), res.validate(3).summary(), res.save(tmp_path / "fit")
        res.predict_survival(far) if family == "cox" else res.predict_interval(far)
        res.plot_cv(), res.plot_fit()
    plt.close("all")


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 7), min_size=1, max_size=20), st.booleans(), st.integers(0, 99))
def test_duplicates_are_the_columns_that_correlate_perfectly(sources, sparse, seed):
    rng = np.random.default_rng(seed)
    columns = rng.normal(size=(30, 8))
    columns[:, 6], columns[:, 7] = columns[:, 0] + 1e-3 * columns[:, 1], 0.1  # a near copy, and a constant
    scales = rng.choice([-1, 1], len(sources)) * 10 ** rng.uniform(-9, 9, len(sources))
    x = (columns[:, sources] + rng.normal(0, 1e3, len(sources))) * scales
    x[0] = rng.normal(size=len(sources))  # a row of no weight
    labels = duplicates(sp.csc_array(x) if sparse else x, np.arange(1, 30), centred=True)
    others = ~np.eye(len(sources), dtype=bool)
    expected = np.equal.outer(sources, sources) & np.not_equal(sources, 7)
    assert_array_equal(np.equal.outer(labels, labels) & (labels >= 0) & others, expected & others)


def test_the_summary_names_duplicates():
    rows = ROWS.assign(feet=(ROWS["x"] / 0.3048).astype("float32"), tall=ROWS["z"] > 0, short=ROWS["z"] <= 0)
    text = " ".join(str(penreg.ridge("y ~ .", rows).fit(0.1).summary()).split())
    assert "duplicates, up to scale, shift or sign: {tall[T.True], short[T.True]}, {x, feet}." in text
    assert "duplicate" not in str(penreg.ridge("y ~ .", ROWS).fit(0.1).summary())


@pytest.mark.parametrize("term", ["firm", "C(firm, Sum)", "x:firm"])
@pytest.mark.parametrize("level", ["a", "c"])  # the reference level has no column
def test_a_fold_that_holds_out_a_whole_free_level(term, level):
    firm, folds = np.resize(list("abc"), 120), np.arange(120) % 4
    model = penreg.lasso(f"y ~ z + {term}", ROWS.assign(firm=firm), penalty_factor={term: 0})
    with pytest.warns(UserWarning, match="every row of 1 unpenalized level of .*firm"):
        model.fit(cv=np.where(firm == level, 0, folds), n_lambdas=2)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model.fit(cv=folds, n_lambdas=2)


def test_a_class_with_no_rows_is_named():
    iris = penreg.datasets.load("iris")
    y, x = iris.pop("species"), iris
    with pytest.raises(ValueError, match="class 'versicolor' has no row"):
        penreg.Model(y, x, penalty=Lasso(), family="multinomial", weights=1.0 * (y != "versicolor")).fit()
    with pytest.raises(ValueError, match=r"without fold 'setosa'.*class 'setosa' has no row"):
        penreg.Model(y, x, penalty=Ridge(), family="multinomial").fit(cv=y, lambdas=[1])
    with pytest.raises(ValueError, match="none in the class 'setosa'"):
        penreg.Model(y[:100], x[:100], penalty=Lasso(), family="binomial", weights=np.arange(100) // 50).fit()


@pytest.mark.parametrize(("value", "nearly"), [(5.4e-79, 0), (-1e-17, 0), (1 + 2e-16, 1)])
def test_a_code_that_is_nearly_0_or_1(value, nearly):
    exact = ROWS.assign(died=np.where(ROWS.index == 4, nearly, ROWS["y"] > 0), w=np.arange(120) % 3 + 1)
    rows = exact.assign(died=np.where(ROWS.index == 4, value, exact["died"]))
    with pytest.raises(ValueError, match=f"row 4. 'died' is {value} there. That is nearly {nearly}.*Round"):
        penreg.lasso("Surv(exp(z), died) ~ x", rows, family="cox")
    res, expected = (
        penreg.lasso("died ~ x", each, family="binomial", weights="w").fit(0) for each in (rows, exact)
    )
    assert_allclose(res.effects(), expected.effects())
