"""Survival curves, against sums over risk sets and against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from statsmodels.duration.hazard_regression import PHReg

import penreg
from tests.cases import simulate

TIMES = np.array([9.0, 0.5, 1, 2, 3.5, 6, 1e6])
PATIENTS = penreg.datasets.load("melanoma")
FORMULA = "Surv(time, died) ~ age + thickness + ulcer + strata(sex)"


def by_definition(case, coefs, times):
    *start, stop, event = case.y.T
    start = start[0] if start else np.full(len(stop), -np.inf)
    strata = np.zeros(len(stop)) if case.strata is None else case.strata
    risk = np.exp(case.X @ coefs + (0 if case.offset is None else case.offset))
    hazard = np.zeros((len(stop), len(times)))
    for stratum, time in {(s, t) for s, t, e, w in zip(strata, stop, event, case.w, strict=True) if e * w}:
        own = (strata == stratum) & (case.w > 0)
        at_risk, failing = own & (start < time) & (stop >= time), own & (stop == time) & (event == 1)
        total, tied, count = case.w[at_risk] @ risk[at_risk], case.w[failing] @ risk[failing], failing.sum()
        gone = np.arange(count) / count * (case.family.options.get("ties") != "breslow")
        step = case.w[failing].mean() * np.sum(1 / (total - gone * tied))
        hazard += step * np.outer(strata == stratum, times >= time)
    return np.exp(-hazard * risk[:, None])


def curves(res, case, times=TIMES):
    return res.predict_survival(case.X, times, offset=case.offset, strata=case.strata)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.sampled_from(["cox", "breslow", "late-entry"]), st.booleans(), st.booleans(), st.integers(0, 99))
def test_curves_follow_their_definition(family, weighted, with_offset, seed):
    case = simulate(family, n=50, p=4, seed=seed, weighted=weighted, with_offset=with_offset)
    if weighted:
        case.weights[:4] = 0
    res = case.fit(n_lambdas=5)
    for view in (res.at(res.lambdas[0]), res.at(res.lambdas[3]), res.at(0.0123)):
        expected = by_definition(case, view.params.to_numpy(), TIMES)
        assert_allclose(curves(view, case), expected, atol=1e-11)
        assert_allclose(view.predict_survival(times=TIMES), expected, atol=1e-11)


def test_breslow_curves_equal_phreg():
    case = simulate("breslow")
    start, stop, event = case.y.T
    theirs = PHReg(stop, case.X, event, entry=start + 0.5, strata=case.strata, ties="breslow").fit()
    res = case.fit(0)
    for stratum, (times, hazard, _) in enumerate(theirs.baseline_cumulative_hazard):
        # statsmodels gives the hazard just before each time.
        ours = res.predict_survival(np.zeros((1, 6)), times - 0.25, strata=[stratum])
        assert_allclose(ours.iloc[0], np.exp(-hazard), atol=1e-7)


def test_curves_ignore_row_order_time_units_and_column_origins():
    case = simulate("late-entry", weighted=True, with_offset=True)
    expected = curves(case.fit(0.02), case)
    shuffled = case.rows(np.random.default_rng(0).permutation(80))
    assert_allclose(curves(shuffled.fit(0.02), case), expected, atol=1e-8)
    slower = case.but(y=case.y * [365.25, 365.25, 1])
    assert_allclose(curves(slower.fit(0.02), case, TIMES * 365.25), expected, atol=1e-8)
    shifted = case.but(X=case.X + 1e5)  # the hazard at zero would overflow
    assert_allclose(curves(shifted.fit(0.02), shifted), expected, atol=1e-7)
    assert_allclose(curves(case.fit(0.02, exog=sp.csc_array(case.X)), case), expected, atol=1e-8)


def test_no_predictors_give_the_nelson_aalen_curve():
    data = {"time": [1, 2, 3, 4], "died": [1, 0, 1, 1]}
    with pytest.warns(UserWarning, match="null model"):
        res = penreg.lasso("Surv(time, died) ~ 1", data, family="cox").fit(cv=None)
    table = res.predict_survival()
    assert table.columns.tolist() == [1, 3, 4]
    assert_allclose(table.iloc[0], np.exp(-np.cumsum([1 / 4, 1 / 2, 1])))


def test_a_stratum_without_events_never_fails():
    data = PATIENTS.assign(died=PATIENTS["died"] * (PATIENTS["sex"] == "male"))
    lasting = penreg.lasso(FORMULA, data, family="cox").fit(0.01).predict_survival(data, 5000)[5000]
    assert (lasting == 1).equals(data["sex"] == "female")


def test_the_table_keeps_the_index_and_marks_incomplete_rows():
    res = penreg.lasso(FORMULA, PATIENTS, family="cox").fit(0.01)
    new = PATIENTS.iloc[[5, 50, 100]].set_axis(["a", "b", "c"]).assign(age=[40, np.nan, 60])
    table = res.predict_survival(new, [2000, 0, 1000])
    assert table.index.tolist() == ["a", "b", "c"]
    assert table.columns.tolist() == [2000, 0, 1000]
    assert table.loc["b"].isna().all()
    pd.testing.assert_frame_equal(table.loc[["c"]], res.predict_survival(new.loc[["c"]], [2000, 0, 1000]))
    assert res.predict_survival(new.iloc[:0], 1000).shape == (0, 1)


def test_bad_requests_name_the_cure():
    case = simulate("late-entry", with_offset=True)
    res = case.fit(0.05)
    with pytest.raises(ValueError, match="Pass strata="):
        res.predict_survival(case.X, 1, offset=case.offset)
    with pytest.raises(ValueError, match="Pass offset="):
        res.predict_survival(case.X, 1, strata=case.strata)
    with pytest.raises(ValueError, match="pass data too"):
        res.predict_survival(strata=case.strata)
    with pytest.raises(ValueError, match="none missing"):
        curves(res, case, [1, np.nan])
    with pytest.raises(TypeError, match="times must be numbers"):
        curves(res, case, ["1"])
    with pytest.raises(ValueError, match='family="cox"'):
        simulate("poisson").fit().predict_survival(case.X, 1)


def test_curves_are_named_by_all_the_levels_of_the_index():
    patients = penreg.datasets.load("melanoma")
    res = penreg.lasso("Surv(time, died) ~ age + ulcer", patients, family="cox").fit(0.01, n_lambdas=2)
    rows = pd.DataFrame({"age": [55, 70], "ulcer": "absent"}).set_index(["age", "ulcer"], drop=False)
    legend = res.plot_survival(rows, Figure().subplots()).get_legend()
    assert [text.get_text() for text in (legend.get_title(), *legend.get_texts())] == [
        "age, ulcer",
        "55, absent",
        "70, absent",
    ]
    with pytest.raises(ValueError, match="use predict_survival"):
        res.predict(rows, "survival")


def test_a_validation_has_each_rows_incidence():
    patients = penreg.datasets.load("melanoma")
    res = penreg.lasso("Surv(time, died) ~ age + ulcer", patients[::2], family="cox").fit(0.01, n_lambdas=2)
    test = patients[1::2].assign(age=patients["age"].mask(patients.index == 3))
    with pytest.warns(UserWarning, match="leave out 1 row"):
        incidence = res.validate(data=test, times=[1000.0, 2000.0]).incidence
    pd.testing.assert_frame_equal(incidence, res.predict_incidence(test, [1000.0, 2000.0]))
    with pytest.raises(ValueError, match=r"write validate\(data="):
        res.validate(test)


def test_a_time_past_all_follow_up_is_not_silent():
    patients = penreg.datasets.load("melanoma")
    res = penreg.lasso("Surv(time, died) ~ ulcer", patients, family="cox").fit(0.01)
    for ask in (lambda time: res.predict_survival(patients, time), lambda time: res.to_sql(time=time)):
        with pytest.warns(UserWarning, match="followed past 5565"):
            ask(9000)


def test_a_column_that_its_bound_holds_at_zero():
    patients = penreg.datasets.load("melanoma")
    res = penreg.lasso("Surv(time, died) ~ thickness", patients, family="cox", bounds=(None, 0)).fit()
    assert not res.coef_path.any(axis=None)
