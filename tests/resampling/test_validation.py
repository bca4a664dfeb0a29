"""validate() and predict_interval() against plain loops over fits."""

import io
import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal
from sklearn import model_selection
from sklearn.metrics import roc_auc_score

import penreg
from penreg.penalties import MCP, Lasso, Ridge
from tests.cases import simulate
from tests.fitting.test_cross_validation import FOLDS, splits_of
from tests.tables import FAMILIES

MELANOMA, IRIS = (penreg.datasets.load(name) for name in ("melanoma", "iris"))
SHORT = {"n_lambdas": 5, "lambda_min_ratio": 0.05}


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


def by_hand(case, arguments, view=lambda res: res):
    predicted = np.empty(80)
    for rest, held in splits_of(FOLDS):
        predicted[held] = view(case.rows(rest).fit(**arguments)).predict(case.X[held])
    return predicted


@pytest.mark.parametrize(
    ("penalty", "arguments"),
    [
        ([Lasso(), Ridge(), MCP(6)], {"cv": 3, "select": "1se"}),
        (Lasso(), {"cv": 3, "relax": True, "adaptive": True}),
        (Lasso(), {"cv": 3, "cv_repeats": 2, "scoring": "auc", "max_df": 3}),
        (Lasso(), {"cv": model_selection.TimeSeriesSplit(2)}),
        (Lasso(), {"select": "mfdr"}),
        (Ridge(), {"select": "aic"}),
        (Lasso(), {"lambda_": 0.04}),
    ],
)
def test_every_choice_is_made_again(penalty, arguments):
    case, arguments = simulate("binomial", weighted=True, penalty=penalty), SHORT | arguments
    assert_allclose(case.fit(**arguments).validate(FOLDS).predictions, by_hand(case, arguments), atol=1e-6)


@pytest.mark.parametrize("place", ["1se", "bic", 0.07])
def test_it_validates_the_view(place):
    case, arguments = simulate("gaussian", weighted=True), SHORT | {"cv": 3}
    found = case.fit(**arguments).at(place).validate(FOLDS)
    assert_allclose(found.predictions, by_hand(case, arguments, lambda res: res.at(place)), atol=1e-6)


def test_estimates():
    case = simulate("binomial")
    res = case.fit(0.02)
    found = res.validate(FOLDS)
    scores, predicted = found.scores, found.predictions.to_numpy()
    assert list(scores) == ["apparent", "estimate", "se", "lower", "upper"]
    assert_allclose(scores["apparent"], res.score(case.X, case.y), atol=1e-12)
    assert scores.loc["brier", "estimate"] == pytest.approx(np.mean((case.y - predicted) ** 2))
    known = scores.dropna()
    assert ((known.lower < known.estimate) & (known.estimate < known.upper)).all()
    folds = [(case.y[k == FOLDS], predicted[k == FOLDS]) for k in range(4)]
    pairs = [y.sum() * (1 - y).sum() for y, _ in folds]
    assert scores.loc["auc", "estimate"] == pytest.approx(
        np.average([roc_auc_score(*fold) for fold in folds], weights=pairs)
    )


def test_errors_allow_for_the_training_rows_that_folds_share():
    """Where much of the variance comes from the fits, the formula for independent rows is too small."""
    rng, ratios = np.random.default_rng(0), []
    for _ in range(6):
        x, y = rng.normal(size=(100, 30)), rng.normal(size=100)
        found = penreg.Model(y, x, penalty=Lasso()).fit(0).validate()
        ratios.append(found.scores.se["deviance"] / ((y - found.predictions) ** 2).sem())
    assert 1.15 < np.mean(ratios) < 1.8
    x = rng.normal(size=(2000, 2))  # but a steady fit adds nothing
    y = rng.normal(x[:, 0])
    found = penreg.Model(y, x, penalty=Lasso()).fit(0).validate()
    assert found.scores.se["deviance"] == pytest.approx(((y - found.predictions) ** 2).sem(), rel=0.3)


def test_errors_on_many_rows():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30_000, 1)), rng.normal(size=30_000)
    res = penreg.Model(y + x[:, 0], x, penalty=Lasso()).fit(0)
    for found in (res.validate(3), res.validate(data=x, endog=y + x[:, 0])):
        wanted = np.array([2**0.5, 1, 1]) / 30_000**0.5
        assert_allclose(
            found.scores.se[["deviance", "calibration_intercept", "calibration_slope"]], wanted, rtol=0.35
        )


def test_errors_allow_for_the_share_of_a_class_that_stratified_folds_hide():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(1000, 1)), rng.random(1000) < 0.1
    scores = penreg.Model(y, x, penalty=Lasso(), family="binomial").fit(1).validate().scores
    assert scores.se["accuracy"] == pytest.approx(pd.Series(y).sem(), rel=0.3)


@pytest.mark.parametrize("held_out", [False, True])
def test_copies_of_a_row_in_its_group_do_not_narrow_the_limits(held_out):
    rows = pd.concat([IRIS.assign(plant=range(150))] * 9, ignore_index=True)
    res = penreg.lasso("sepal_length ~ petal_width", rows).fit(0, cv=3, cv_groups="plant")
    found = res.validate(data=rows) if held_out else res.validate()
    assert found.scores.se["mae"] == pytest.approx(res.resid[:150].abs().sem(), rel=0.3)
    table, errors = found.calibration("species"), res.resid[:150].groupby(IRIS.species).sem()
    assert_allclose(table.upper - table.observed, 2.01 * errors, rtol=0.1)
    assert "within plant" in " ".join(str(found.summary()).split())


def test_held_out_rows_must_say_which_clusters_they_are_in():
    rows = IRIS.assign(plot=np.arange(150) // 5)
    res = penreg.lasso("sepal_length ~ petal_width", rows, cluster="plot").fit(0)
    with pytest.warns(UserWarning, match="Pass cluster="):
        assert res.validate(data=IRIS).scores.lower.isna().all()
    assert_frame_equal(res.validate(data=IRIS, cluster=rows["plot"]).scores, res.validate(data=rows).scores)
    plain = penreg.lasso("sepal_length ~ petal_width", IRIS).fit(0).validate(data=IRIS)
    assert_frame_equal(res.validate(data=IRIS, cluster=False).scores, plain.scores)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "cox"])
def test_frequencies_count_as_repeated_rows(family, tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=60), "n": rng.integers(0, 20, 60), "w": rng.uniform(1, 2, 60)})
    rows["y"] = rng.poisson(np.exp(1 + rows.x / 2)) + 1
    repeated, formula = (
        rows.loc[rows.index.repeat(rows.n)],
        "Surv(y, w > 1.2) ~ x" if family == "cox" else "y ~ x",
    )
    counted = penreg.lasso(formula, rows, family=family, weights="w", freq_weights="n").fit(0.01, cv=4)
    plain = penreg.lasso(formula, repeated.reset_index(drop=True), family=family, weights="w").fit(0.01, cv=4)
    counted.save(tmp_path / "fit")
    nested = counted.validate(4), plain.validate(4)
    for own, wanted in (
        nested,
        (penreg.load(tmp_path / "fit").validate(data=rows), plain.validate(data=repeated)),
    ):
        assert_allclose(own.scores.estimate, wanted.scores.estimate, rtol=1e-5, atol=1e-6)
        assert 0.6 < (own.scores.se / wanted.scores.se).median() < 1.6
        assert_allclose(own.calibration(bins=2), wanted.calibration(bins=2), rtol=1e-5)
    means = nested[1].predictions.groupby(repeated.index.to_numpy()).mean()
    assert_allclose(nested[0].predictions, means.reindex(rows.index), rtol=1e-5)
    if family != "cox":
        own, wanted = (
            (each.upper - each.lower).mean()
            for each in (counted.predict_interval(rows), plain.predict_interval(rows))
        )
        assert own == pytest.approx(wanted, rel=0.2)
        assert counted.predict_interval(rows, 0.99).notna().all(axis=None)  # 60 rows alone are too few


def test_a_score_without_trustworthy_limits_has_none():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(80, 60)), np.column_stack([rng.exponential(size=80), np.ones(80)])
    found = penreg.Model(y, x, penalty=Lasso(), family="cox").fit(0.1).validate()
    assert found.scores.upper.isna().to_dict() == {
        "deviance": True,
        "concordance": False,
        "calibration_slope": True,
    }
    assert "slope has no limits" in " ".join(str(found.summary()).split())


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_levels_with_no_finite_effect_are_left_out_of_the_scores(family):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=2400), "shop": np.arange(2400) % 58})
    eta = 0.7 * rows.x - 2 + rng.normal(size=60)[rows.shop]
    rows["y"] = rng.poisson(np.exp(eta)) if family == "poisson" else 1 * (rng.logistic(eta) > 0)
    train, new = rows[:1800], rows[1800:]
    res = penreg.lasso("y ~ x + absorb(shop)", train, family=family).fit(0.001)
    empty = new.shop.map(train.groupby("shop").y.sum()) == 0
    assert new.y[empty].any()
    with pytest.warns(UserWarning, match=f"leave out {empty.sum()} rows of 600 whose absorbed level"):
        assert_series_equal(res.score(new), res.score(new[~empty]))
    for found in (res.validate(5), res.validate(data=new)):
        assert found.scores.estimate["deviance"] < 1 and found.scores.estimate["calibration_slope"] > 0.6
        assert found.predictions.notna().all() and "no finite effect" in " ".join(
            str(found.summary()).split()
        )


def test_a_null_model_is_no_worse_than_chance():
    scores = simulate("binomial", n=83).fit(10).validate().scores["estimate"]
    assert scores["auc"] == 0.5 and np.isnan(scores["calibration_slope"])


@pytest.mark.parametrize("together", ["cv_groups", "cv"])
def test_repeated_rows_of_one_subject_give_no_signal(together):
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(40), 4)
    x = rng.normal(size=(40, 60))[subject] + 0.05 * rng.normal(size=(160, 60))
    y = rng.normal(size=40)[subject]
    model = penreg.Model(y, x, penalty=Ridge())
    arguments = {"cv": 4, "cv_groups": subject} if together == "cv_groups" else {"cv": subject % 12}
    assert model.fit(n_lambdas=5, cv=4).validate(5).scores.loc["rsquared", "estimate"] > 0.8
    assert model.fit(n_lambdas=5, **arguments).validate(5).scores.loc["rsquared", "estimate"] < 0.05


def test_folds_that_follow_time_are_kept():
    found = simulate("gaussian").fit(cv=model_selection.TimeSeriesSplit(3), **SHORT).validate()
    assert found.predictions.isna().tolist() == [True] * 20 + [False] * 60


def test_a_number_of_outer_folds_keeps_the_time_order():
    case, folds = simulate("gaussian"), model_selection.TimeSeriesSplit(3)
    first = case.fit(cv=folds, **SHORT).validate(3).predictions
    case.y[-5:] += 50
    assert first[:60].notna().any() and first[:20].isna().all()
    assert_series_equal(case.fit(cv=folds, **SHORT).validate(3).predictions[:60], first[:60])


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_every_family_has_scores_and_plots(family):
    case = simulate(family, weighted=True, with_offset=True, density=0.6)
    case.weights[5] = 0
    res = case.fit(0.03, exog=sp.csc_array(case.X))
    found = pickle.loads(pickle.dumps(res.validate(3)))
    assert (
        np.isfinite(found.scores[["apparent", "estimate"]]).all(axis=None)
        and "3 outer folds" in repr(found) + found.summary().as_html()
    )
    assert found.predictions.shape == res.predict().shape and np.isnan(found.predictions.iloc[5]).all()
    timed, classes = not family.stratified, res._view.about.classes is not None
    offered = {
        "calibration": timed,
        "lift": timed,
        "roc": timed and (classes or family.survival),
        "risk_groups": family.survival,
    }
    ax = plt.gca()
    for name, works in offered.items():
        if works:
            assert getattr(found, f"plot_{name}")(ax) is ax and ax.lines
        else:
            with pytest.raises(ValueError, match=r"needs|enter late"):
                getattr(found, f"plot_{name}")(ax)


def test_what_the_plots_show():
    found = (
        penreg.lasso("Surv(time, died) ~ ulcer", MELANOMA, family="cox")
        .fit(0)
        .validate(data=MELANOMA, times=1826)
    )
    ax = found.plot_risk_groups(groups=2)
    counts = [text.get_text() for text in ax.texts]
    assert counts[:4] == [
        "At risk",
        "Low",
        "115",
        str(((MELANOMA["ulcer"] == "absent") & (MELANOMA["time"] >= 1000)).sum()),
    ]
    from statsmodels.duration.survfunc import SurvfuncRight

    ulcerated = MELANOMA[MELANOMA["ulcer"] == "present"]
    assert ax.lines[1].get_ydata()[-1] == pytest.approx(
        SurvfuncRight(ulcerated["time"], ulcerated["died"]).surv_prob[-1]
    )
    x, y = found.plot_roc().lines[0].get_data()
    assert np.diff(x) @ (y[1:] + y[:-1]) / 2 == pytest.approx(found.scores.loc["auc_1826", "estimate"])
    ax = penreg.lasso("sepal_length ~ species", IRIS).fit(0).validate(data=IRIS).plot_calibration()
    assert_allclose(ax.lines[0].get_data(), [IRIS.groupby("species")["sepal_length"].mean()] * 2)
    ax.figure.savefig(io.BytesIO())


def test_held_out_rows(tmp_path):
    res, test = penreg.lasso("sepal_length ~ .", IRIS[::2]).fit(0.01), IRIS[1::2]
    found = res.validate(data=test)
    assert_allclose(found.scores["estimate"], res.score(test))
    assert_series_equal(found.predictions, res.predict(test))
    errors = (test["sepal_length"] - res.predict(test)).abs()
    assert found.scores.loc["mae", "se"] == pytest.approx(errors.sem(), rel=0.25)
    res.save(tmp_path / "fit")
    loaded = penreg.load(tmp_path / "fit")
    assert_frame_equal(loaded.validate(data=test).scores, found.scores.assign(apparent=np.nan))
    for call, message in [
        (loaded.validate, "needs the training data"),
        (lambda: res.validate(5, data=test), "not both"),
        (lambda: res.validate(None), "outer folds or held-out rows"),
        (lambda: res.validate(76), "more folds"),
        (lambda: res.validate(model_selection.RepeatedKFold()), "no row twice"),
        (lambda: res.validate(weights="petal_width"), "pass data too"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_progress_is_shown(capsys):
    simulate("gaussian").fit().validate(3, progress=True)
    assert "lambdas" in capsys.readouterr().err


@pytest.mark.parametrize(("family", "power"), [("gaussian", 0), ("poisson", 0.5), ("gamma", 1)])
@pytest.mark.parametrize("variant", [{}, {"relax": [0.5], "adaptive": True}], ids=["plain", "relaxed"])
def test_prediction_intervals_are_order_statistics_of_the_residuals(family, power, variant):
    case = simulate(family)
    res = case.fit(cv=FOLDS, lambdas=[0.2, 0.02], **variant).at(0.05)
    predicted = by_hand(case, {"lambda_": 0.05} | variant)
    residuals = np.sort((case.y - predicted) / predicted**power)
    mean = res.predict(case.X[:3]).to_numpy()[:, None]
    expected = mean + mean**power * residuals[[3, 76]]  # the rank is 81 * 0.95, rounded up, from each end
    assert_allclose(res.predict_interval(case.X[:3]), expected.clip(0 if power else -np.inf), rtol=1e-4)


def test_prediction_intervals_cover():
    held = []
    for seed in range(12):
        case = simulate("responses", n=1100, p=30, seed=seed)
        limits = case.rows(slice(100)).fit(cv=5).predict_interval(case.X[100:], 0.8)
        held.append((limits["lower"] <= case.y[100:]) & (case.y[100:] <= limits["upper"]))
    assert 0.78 < np.mean(held) < 0.85


def held_by(res, new, **options):
    limits = res.predict_interval(new, **options)
    return new.y.between(limits.lower, limits.upper)


@pytest.mark.parametrize("cause", ["x0", "mean"])
def test_the_width_follows_the_noise(cause, tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(11_000, 30))).add_prefix("x")
    rows["mean"] = rows.sum(axis=1) / 30**0.5
    rows["y"] = rng.normal(5 * rows["mean"], np.exp(rows[cause] / 2))
    res, new = penreg.lasso("y ~ . - mean", rows[:1000]).fit(cv=5, n_lambdas=5), rows[1000:]
    by_size = held_by(res, new).groupby(pd.qcut(new[cause], 5), observed=True).mean()
    assert by_size.between(0.86, 0.95).all(), by_size  # one width for all holds 68% of the noisiest fifth
    res.save(tmp_path / "fit")
    assert_frame_equal(penreg.load(tmp_path / "fit").predict_interval(new), res.predict_interval(new))
    far = res.predict_interval(new[:1] * 1000).iloc[0]
    assert far.upper - far.lower < 50


@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma"])
@pytest.mark.parametrize("term", ["absorb(g)", "g", "g:x"])
def test_an_interval_covers_in_a_level_that_the_fit_never_saw(family, term, tmp_path):
    rng, g = np.random.default_rng(0), np.append(np.arange(1200) % 80, np.arange(80, 3080))
    rows = pd.DataFrame({"x": rng.uniform(-2, 2, len(g)), "g": pd.Categorical(g)})
    mean = np.exp(1 + rows.x / 5 + 0.7 * rng.normal(size=len(g))[g] * (rows.x if term == "g:x" else 1))
    responses = {"gaussian": rng.normal(np.log(mean), 0.3), "poisson": rng.poisson(mean)}
    rows["y"] = responses.get(family, rng.gamma(8, mean))
    res = penreg.lasso(f"y ~ x + {term}", rows[:1200], family=family).fit(cv=4, n_lambdas=4)
    assert 0.85 < held_by(res, rows[1200:], unseen="average").mean() < 0.96
    res.save(tmp_path / "fit")
    mixed = penreg.load(tmp_path / "fit").predict_interval(rows[1190:1210], unseen="average")
    assert_frame_equal(mixed[:10], res.predict_interval(rows[1190:1200]))
    assert_frame_equal(mixed[10:], res.predict_interval(rows[1200:1210], unseen="average"))


def test_intervals_that_cannot_be_given():
    res = simulate("gaussian").fit(cv=4)
    for call, message in [
        (lambda: res.predict_interval(level=1), "level must be less than 1"),
        (lambda: res.predict_interval(level=0.99), "about 200 rows.*at most 0.975"),
        (simulate("gaussian").fit().predict_interval, "needs cross-validation"),
        (simulate("binomial").fit(cv=4).predict_interval, "measured response"),
        (simulate("cox").fit(cv=4).predict_interval, "predict_survival"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_all_of_it_is_saved(tmp_path):
    rows = IRIS.assign(plot=np.arange(150) // 5, twice=2 * IRIS["petal_width"])
    model = penreg.mcp("sepal_length ~ .", rows, r=[2, 5], l1_ratio=0.9)
    res = model.fit(cv=3, cv_groups="plot", cv_repeats=2, relax=[0, 0.5], adaptive=True, swaps=True, **SHORT)
    for original in (res, res.at(0.0123)):
        original.save(tmp_path / "first")
        penreg.load(tmp_path / "first").save(tmp_path / "second")
        assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
        loaded = penreg.load(tmp_path / "second")
        assert (loaded.penalty, loaded.gamma, str(loaded.summary())) == (
            res.penalty,
            res.gamma,
            str(original.summary()),
        )
        assert_frame_equal(loaded.candidates, res.candidates)
        assert_frame_equal(loaded.predict_interval(rows, 0.68), original.predict_interval(rows, 0.68))
        assert_frame_equal(loaded.at("1se").predict_interval(rows), res.at("1se").predict_interval(rows))
        assert_series_equal(loaded.score(rows), original.score(rows))
    assert sum("gamma" in text.get_text() for text in loaded.plot_cv().get_legend().get_texts()) == 4


def test_levels_with_no_counts_in_a_fold_do_not_widen_every_interval():
    rng, held = np.random.default_rng(0), []
    for _ in range(5):  # one fit's coverage has a standard deviation of 0.02
        data = pd.DataFrame({"x": rng.uniform(-1, 1, 1200), "id": np.arange(1200) % 200})
        data["y"] = rng.poisson(np.exp(data.x - 1))
        res = penreg.lasso("y ~ x + absorb(id)", data[:600], family="poisson").fit(cv=5, n_lambdas=2)
        assert res.predict_interval(data[600:]).upper.quantile(0.99) < 10
        held.append(held_by(res, data[600:]).mean())
    assert np.mean(held) > 0.88
