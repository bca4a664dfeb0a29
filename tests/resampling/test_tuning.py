"""Candidates, groups, repeats and the mFDR rule, against fits made one at a time."""

import inspect

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn import model_selection

import penreg
from penreg.fitting.folds import assign_group_folds
from penreg.penalties import MCP, SCAD, ElasticNet, Heaviside, Lasso, Ridge
from tests.cases import simulate
from tests.fitting.test_cross_validation import FOLDS, score, splits_of
from tests.optimality import coefficient_path

DIABETES = penreg.datasets.load("diabetes")
PENALTIES = [Ridge(), Lasso(), MCP(r=6)]


@pytest.mark.parametrize(
    ("family", "scoring"),
    [("gaussian", "deviance"), ("binomial", "auc"), ("multinomial", "deviance"), ("cox", "concordance")],
)
def test_each_candidate_is_its_own_fit_and_the_best_wins(family, scoring):
    case, arguments = simulate(family, weighted=True), {"cv": 4, "scoring": scoring, "n_lambdas": 6}
    res = case.but(penalty=PENALTIES).fit(**arguments)
    alone = [case.but(penalty=penalty).fit(**arguments) for penalty in PENALTIES]
    table, scores = res.candidates, [each.path["cv_mean"][each.lambda_] for each in alone]
    assert table["penalty"].tolist() == PENALTIES
    assert_allclose(table[["lambda", "score"]].T, [[each.lambda_ for each in alone], scores])
    assert table["size"].tolist() == [len(each.selected) for each in alone]
    winner = (np.argmin if scoring == "deviance" else np.argmax)(np.round(scores, 7))
    assert res.penalty == PENALTIES[winner]
    assert_frame_equal(res.path, alone[winner].path)
    assert_allclose(table["difference"], np.subtract(scores, scores[winner]), atol=1e-12)


def test_the_difference_is_paired_by_fold():
    case = simulate("gaussian", p=20)
    table = case.but(penalty=[Ridge(), Lasso()]).fit(cv=FOLDS).candidates
    by_fold = [
        [
            score(
                case.rows(held),
                "deviance",
                coefficient_path(case, case.but(penalty=penalty).rows(rest).fit(at))[-1],
            )
            for rest, held in splits_of(FOLDS)
        ]
        for penalty, at in zip(table["penalty"], table["lambda"], strict=True)
    ]
    assert_allclose(sorted(table["difference_se"]), [0, np.diff(by_fold, axis=0).std(ddof=1) / 2], rtol=1e-5)


def test_lists_are_crossed_and_unseeded_folds_are_still_shared():
    model = penreg.scad("progression ~ .", DIABETES, r=np.array([3, 4, 3]), l1_ratio=(0.5, 1))
    assert model.penalty == [SCAD(3, 0.5), SCAD(3, 1), SCAD(4, 0.5), SCAD(4, 1)]
    assert penreg.elastic_net("progression ~ .", DIABETES, l1_ratio=[0.2]).penalty == ElasticNet(0.2)
    twins = penreg.Model.from_formula("progression ~ .", DIABETES, penalty=[ElasticNet(1), Lasso()])
    res = twins.fit(random_state=None, n_lambdas=5)
    assert res.penalty == ElasticNet(1)
    assert_allclose(res.candidates[["difference", "difference_se"]], 0, atol=1e-6)


def test_candidates_at_a_given_lambda_and_on_sparse_rows():
    case = simulate("poisson", density=0.4, penalty=PENALTIES)
    res = case.model(sp.csc_array(case.X)).fit(0.1, n_lambdas=8)
    assert res.candidates["lambda"].tolist() == [0.1] * 3
    assert_allclose(res.params, case.but(penalty=res.penalty).fit(0.1).params, atol=1e-6)
    assert case.but(penalty=Lasso()).fit().candidates is None


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_repeats_are_the_mean_of_single_draws_with_their_error(family):
    case, generator = simulate(family), np.random.default_rng(3)
    res = case.fit(cv=4, cv_repeats=3, random_state=3, n_lambdas=5)
    draws = [case.fit(cv=4, random_state=generator, n_lambdas=5).path for _ in range(3)]
    means, errors = (np.array([each[name] for each in draws]) for name in ("cv_mean", "cv_se"))
    assert_allclose(res.path["cv_mean"], means.mean(axis=0), rtol=1e-6)
    assert_allclose(res.path["cv_se"] ** 2, (errors**2).mean(axis=0) + means.var(axis=0) / 3, rtol=1e-5)
    assert res.folds is None and "drawn 3 times" in " ".join(str(res.summary()).split())


def test_no_way_of_repeating_folds_shrinks_the_error():
    case, arguments = simulate("gaussian", n=300), {"lambdas": [0.1]}
    once = list(model_selection.TimeSeriesSplit(5, test_size=20).split(case.X))
    assert_frame_equal(case.fit(cv=once * 7, **arguments).path, case.fit(cv=once, **arguments).path)
    res = case.fit(cv=model_selection.ShuffleSplit(100, test_size=0.1, random_state=0), **arguments)
    assert res.path["cv_se"].item() == pytest.approx(np.std(res.resid**2) / np.sqrt(300), rel=0.2)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 30), min_size=2, max_size=40), st.integers(2, 10), st.integers(0, 99))
def test_dealt_groups_stay_whole_and_fill_every_fold(sizes, count, seed):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(len(sizes)), sizes)
    count = min(count, len(sizes))
    codes = assign_group_folds(rng.integers(0, 3, len(groups)), groups, count, rng)
    assert pd.Series(codes).groupby(groups).nunique().max() == 1
    assert set(codes) == set(range(count))


def test_grouped_folds_are_stratified():
    patient = np.repeat(np.arange(40), 2)
    res = simulate("binomial").but(y=(patient < 10) * 1.0).fit(cv=5, cv_groups=patient, n_lambdas=3)
    assert pd.crosstab(res.folds, patient < 10).to_numpy().tolist() == [[12, 4]] * 5


@pytest.mark.parametrize("form", [pd.DataFrame, lambda rows: rows.to_dict("list")])
def test_the_dot_leaves_out_the_group_column(form):
    rows = DIABETES[:120].assign(**{"patient id": np.arange(120) // 4})
    model = penreg.lasso("progression ~ .", form(rows))
    res = model.fit(cv_groups="patient id", n_lambdas=5)
    expected = penreg.lasso("progression ~ .", DIABETES[:120]).fit(cv_groups=rows["patient id"], n_lambdas=5)
    assert_frame_equal(res.path, expected.path)
    assert res.predict(DIABETES[:2]).notna().all() and len(model.exog_names) == len(res.params) + 1
    assert "age" in penreg.lasso("progression ~ age + bmi", rows).fit(cv_groups="age", n_lambdas=2).params


def test_a_splitter_is_given_the_groups_and_must_respect_them():
    case, groups = simulate("gaussian"), np.arange(80) % 16
    res = case.fit(cv=model_selection.GroupKFold(4), cv_groups=groups, n_lambdas=2)
    assert res.folds.groupby(groups).nunique().max() == 1
    with pytest.raises(ValueError, match="only part of a group"):
        case.fit(cv=np.arange(80) // 20, cv_groups=groups)


def test_the_mfdr_rule():
    model = simulate("binomial", n=500, p=30).model()
    res = model.fit(select="mfdr", cv=None, n_lambdas=20)
    rates = res.mfdr()["mfdr"]
    assert res.lambda_ == rates.index[rates <= 0.1].min() == res.at("bic").at("mfdr").lambda_ < res.lambdas[0]
    with pytest.raises(ValueError, match="No lambda on the path has an mFDR"):
        model.fit(select="mfdr", cv=None, lambdas=[1e-3]).summary()


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"penalty": []}, {}, "penalty.*empty"),
        ({"penalty": [Lasso(), "mcp"]}, {}, "penalty must be an object"),
        ({"penalty": PENALTIES}, {"cv": None}, "needs cross-validation"),
        ({}, {"relax": True, "cv": None}, "needs cross-validation"),
        ({}, {"relax": []}, "relax.*empty"),
        ({}, {"relax": [2]}, "relax must be at most 1"),
        ({}, {"relax": 0.5}, "list of gammas"),
        ({}, {"adaptive": "yes"}, "True or False"),
        ({}, {"cv": 5, "cv_groups": FOLDS}, "more folds than the 4 groups"),
        ({}, {"cv_groups": np.zeros(80)}, "same group"),
        ({}, {"cv_groups": FOLDS[1:]}, "cv_groups must have one value"),
        ({}, {"cv_groups": np.where(FOLDS, FOLDS, np.nan)}, "no group label for row 0"),
        ({}, {"cv_repeats": 0}, "cv_repeats must be at least 1"),
        ({}, {"cv": FOLDS, "cv_repeats": 2}, "needs a count"),
        ({"penalty": PENALTIES}, {"cv": 3, "select": "mfdr"}, "mfdr.*Ridge"),
        ({}, {"adaptive": True, "select": "mfdr"}, "mfdr.*adaptive"),
        ({"penalty": Heaviside()}, {"swaps": True}, "swaps.*Heaviside"),
        ({"penalty": MCP(), "groups": [0, 0, 1, 1, 2, 2]}, {"swaps": True}, "swaps.*groups"),
    ],
)
def test_bad_requests(settings, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        simulate("gaussian", **settings).fit(**arguments)


def test_exog_is_a_copy_that_gives_the_predictions():
    iris = penreg.datasets.load("iris")
    iris.loc[3, "petal_width"] = np.nan
    model = penreg.lasso("sepal_length ~ species * petal_width", iris)
    res, exog = model.fit(0.01), model.exog
    assert_allclose(exog @ res.params, res.fittedvalues)
    assert exog.index.equals(res.fittedvalues.index) and list(exog) == model.exog_names
    exog.iloc[:] = 0.0
    assert model.exog.to_numpy().any()
    case = simulate("cox", density=0.3)
    assert_allclose(case.model(sp.csr_array(case.X)).exog.toarray(), case.X)


def test_the_column_of_groups_never_stays_in_the_dots_interactions():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(60, 3)), columns=["y", "a", "b"]).assign(id=np.arange(60) // 3)
    arguments = {"cv": 2, "cv_groups": "id", "n_lambdas": 3}
    assert list(penreg.lasso("y ~ .**2", data).fit(**arguments).params.index[1:]) == ["a", "b", "a:b"]


def test_leaving_out_the_column_of_groups_keeps_the_weights_that_the_model_was_given():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(60, 2)), columns=["y", "a"]).assign(id=np.arange(60) // 3)
    model = penreg.lasso("y ~ .", data, weights=(weights := np.ones(60)))
    weights[:30] = 9
    assert model.fit(0, cv_groups="id").params.tolist() == pytest.approx(np.polyfit(data.a, data.y, 1)[::-1])


def test_an_argument_of_fit_that_is_given_to_the_model_is_pointed_to_fit():
    for name in list(inspect.signature(penreg.Model.fit).parameters)[1:]:
        with pytest.raises(TypeError, match=rf"write \.fit\({name}="):
            penreg.lasso("y ~ x", {"y": [1, 2], "x": [1, 3]}, **{name: 1})


@pytest.mark.parametrize(("name", "hint"), [("exposure", "offset"), ("alpha", "l1_ratio"), ("gamma", "is r")])
def test_another_librarys_name_for_an_option_is_translated(name, hint):
    with pytest.raises(TypeError, match=hint):
        penreg.mcp("y ~ x", {"y": [1, 2], "x": [1, 3]}, **{name: 1})
