"""Calibration, observed over expected and net benefit, against statsmodels and direct formulas."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats
from statsmodels.duration.survfunc import CumIncidenceRight, SurvfuncRight
from statsmodels.nonparametric.smoothers_lowess import lowess
from statsmodels.stats.proportion import proportion_confint

import penreg
from penreg.families import FineGray
from penreg.fitting.censoring import pseudo_values

IRIS = penreg.datasets.load("iris")


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


def cohort(seed, n=600, hazard=1.0):
    """Times are tied, a second cause competes, and one site is censored much sooner than the other."""
    rng = np.random.default_rng(seed)
    x, site = rng.normal(size=n), rng.choice(["east", "west"], n)
    ends = rng.exponential([np.where(site == "east", 8, 40), 10 * np.exp(-x) / hazard, np.full(n, 20)])
    return pd.DataFrame(
        {"x": x, "site": site, "time": np.ceil(ends.min(axis=0)), "cause": ends.argmin(axis=0)}
    )


def risk_by(rows, time, competing):
    if competing:
        curve = CumIncidenceRight(rows.time, rows.cause)
        return curve.cinc[0][curve.times <= time][-1]
    curve = SurvfuncRight(rows.time, rows.cause == 1)
    return 1 - curve.surv_prob[curve.surv_times <= time][-1]


@pytest.mark.filterwarnings("ignore::RuntimeWarning:statsmodels")
@pytest.mark.parametrize("competing", [False, True])
def test_survival_figures_are_those_of_kaplan_meier_and_aalen_johansen(competing):
    formula, family = (
        ("Surv(time, cause) ~ x", FineGray(1)) if competing else ("Surv(time, cause == 1) ~ x", "cox")
    )
    res, new = penreg.lasso(formula, cohort(0), family=family).fit(0), cohort(1, hazard=2)
    found, risk = res.validate(data=new, times=[3, 5]), res.predict_incidence(new, 5)[5]
    ratio = found.scores.loc["observed_expected_5"]
    assert ratio.estimate == pytest.approx(risk_by(new, 5, competing) / risk.mean())
    assert ratio.estimate == res.score(new, times=5)["observed_expected_5"] and ratio.lower > 1.2

    table = found.calibration("site", time=5)
    assert_allclose(table.observed, [risk_by(rows, 5, competing) for _, rows in new.groupby("site")])
    assert_allclose(table.expected, risk.groupby(new.site).mean())

    benefit = found.net_benefit([0.2, 0.5, 0.9999999], time=5)
    for threshold in (0.2, 0.5):
        for name, rows in {"model": new[risk >= threshold], "all": new}.items():
            ill = risk_by(rows, 5, competing)
            wanted = len(rows) / len(new) * (ill - (1 - ill) * threshold / (1 - threshold))
            assert benefit.loc[threshold, name] == pytest.approx(wanted)
    assert benefit["model"].iloc[-1] == 0
    assert_allclose(
        found.plot_decision_curve(thresholds=[0.2, 0.5], time=5).lines[0].get_ydata(), benefit.model[:2]
    )


def test_pseudo_values_give_greenwoods_variance():
    rows = cohort(0)
    y = np.stack([np.full(600, -np.inf), rows.time, rows.cause == 1])
    curve, values = SurvfuncRight(rows.time, rows.cause == 1), pseudo_values(y, np.ones(600), 7)
    assert values.std() / 600**0.5 == pytest.approx(curve.surv_prob_se[curve.surv_times == 7].item())


def test_a_group_that_is_not_followed_long_enough_has_no_risk():
    rows = cohort(0)
    found = penreg.lasso("Surv(time, cause == 1) ~ x", rows, family="cox").fit(0).validate(data=rows, times=9)
    assert found.calibration(rows.time < 5).observed.isna().tolist() == [False, True]


def test_net_benefit_counts_weighted_positives():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=300), "w": rng.uniform(0.5, 2, 300)})
    rows["y"] = rng.logistic(rows.x) > 0
    found = penreg.lasso("y ~ x", rows, family="binomial", weights="w").fit(0).validate(3)
    treated, shares = found.predictions >= 0.3, rows.w / rows.w.sum()
    wanted = [shares[some & rows.y].sum() - shares[some & ~rows.y].sum() * 3 / 7 for some in (treated, True)]
    assert_allclose(found.net_benefit(0.3).loc[0.3, ["model", "all"]], wanted)
    assert len(found.net_benefit()) == 99


def test_actual_against_expected_respects_exposure():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=900), "years": rng.uniform(0.02, 2, 900)})
    rows["region"] = rng.choice(["north", "south", None], 900)
    rows["claims"] = rng.poisson(rows.years * np.exp(rows.x / 2) * (rows.region != "south"))
    res = penreg.lasso("claims ~ x + offset(log(years))", rows, family="poisson").fit(0)
    found = res.validate(data=rows)
    table, sums = (
        found.calibration("region"),
        rows.assign(fitted=res.predict()).groupby("region", dropna=False).sum(),
    )
    assert_allclose(table[["observed", "expected"]], sums[["claims", "fitted"]].div(sums.years, axis=0))
    # The score interval for a Poisson count of 0 ends at z squared.
    assert_allclose(table.loc["south", ["lower", "upper"]], [0, 1.96**2 / sums.years["south"]], rtol=1e-3)
    assert_frame_equal(found.calibration(rows.region.sample(frac=1, random_state=0)), table)
    ax = found.plot_calibration(by="region")
    assert [label.get_text() for label in ax.get_xticklabels()] == ["north", "south", "(missing)"]
    assert_allclose(ax.lines[0].get_ydata(), table.observed)


def test_limits_are_students_and_wilsons():
    res = penreg.lasso("sepal_length ~ petal_width", IRIS).fit(0)
    row, errors = res.validate(data=IRIS).calibration("species").loc["setosa"], res.resid[:50]
    assert_allclose(
        row[["lower", "upper"]] - row.expected, stats.ttest_1samp(errors, 0).confidence_interval()
    )
    res = penreg.lasso("I(petal_length > 3) ~ sepal_width", IRIS, family="binomial").fit(9)
    row = res.validate(data=IRIS).calibration("species").loc["setosa"]
    assert_allclose(row[["lower", "upper"]], proportion_confint(0, 50, method="wilson"), atol=1e-7)


def test_numbers_are_cut_into_ranges_and_classes_have_a_table_each():
    rows = IRIS.assign(width=IRIS.sepal_width.where(IRIS.index != 3))
    found = penreg.lasso("species ~ sepal_length", rows, family="multinomial").fit(0.01).validate(3)
    table = found.calibration("width", bins=3)
    assert len(table) == 12 and len(found.calibration("petal_length").loc["setosa"]) == 10
    for (name, group), observed in table.observed.items():
        inside = rows.width.isna() if pd.isna(group) else rows.width.between(group.left, group.right)
        assert observed == pytest.approx((rows.species[inside] == name).mean())
    found.plot_calibration(by="width", bins=3).figure.savefig(io.BytesIO())


def test_the_smooth_curve_is_loess():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=2000)})
    rows["y"] = rng.normal(rows.x + rows.x**2 / 4)
    res = penreg.lasso("y ~ x", rows).fit(0)
    x, y = res.validate(data=rows).plot_calibration().lines[1].get_data()
    assert_allclose(y, lowess(rows.y, res.predict(), frac=0.75, it=0, xvals=x), atol=0.02)


def test_requests_that_cannot_be_met():
    found = penreg.lasso("sepal_length ~ petal_width", IRIS).fit(0).validate(2)
    binary = penreg.lasso("I(sepal_length > 6) ~ petal_width", IRIS, family="binomial").fit(0).validate(2)
    for call, message in [
        (found.net_benefit, "binomial or survival"),
        (lambda: found.calibration("specie"), "species"),
        (lambda: found.calibration([1, 2]), "150 rows"),
        (lambda: found.calibration("species", bins=2), "Leave out bins"),
        (lambda: binary.net_benefit([0.5, 1]), "less than 1"),
        (lambda: binary.net_benefit(time=3), "survival fit"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_the_band_holds_up_where_predictions_near_one():
    rng = np.random.default_rng(0)
    x = rng.exponential(2.5, 600) - 2
    data = pd.DataFrame({"x": x, "y": rng.logistic(x) > 0})
    ax = penreg.lasso("y ~ x", data, family="binomial").fit(0.001).validate(data=data).plot_calibration()
    band = max((each.get_paths()[0].vertices for each in ax.collections), key=len)
    assert band[:, 0].max() > 0.999 and band[band[:, 0] > 0.95, 1].min() > 0.85
