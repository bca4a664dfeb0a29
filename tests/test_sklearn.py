import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import sklearn
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.base import clone
from sklearn.ensemble import BaggingClassifier
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import Lasso, LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import penreg
from penreg.penalties import MCP, SCAD, ElasticNet
from penreg.sklearn import PenalizedClassifier, PenalizedRegressor


def split(name, response):
    x = penreg.datasets.load(name)
    y = x.pop(response)
    return x, y


@pytest.mark.filterwarnings("ignore::UserWarning")  # the checks' data are often separable, or pure noise
@parametrize_with_checks([PenalizedRegressor(), PenalizedClassifier(alpha=0.01)])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("arguments", "penalty"),
    [
        ({}, MCP()),
        ({"penalty": "scad", "r": 4, "l1_ratio": 0.9}, SCAD(4, 0.9)),
        ({"penalty": "elastic_net"}, ElasticNet(0.5)),
        ({"penalty": MCP(r=2), "r": 9}, MCP(r=2)),
    ],
)
def test_it_is_the_same_fit_as_a_models(arguments, penalty):
    x, y = split("diabetes", "progression")
    estimator = PenalizedRegressor(**arguments, penalty_factor={"age": 0}).fit(x, y)
    res = penreg.Model(y, x, penalty=penalty, penalty_factor={"age": 0}).fit()
    assert estimator.alpha_ == pytest.approx(res.lambda_) and estimator.results_.selected == res.selected
    assert_allclose([estimator.intercept_, *estimator.coef_], res.params)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_lasso_is_scikit_learns(fit_intercept):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(60, 5)), rng.uniform(0, 2, 60)
    y = x[:, 0] + 2 + rng.normal(size=60)
    peer = Lasso(0.1, fit_intercept=fit_intercept, tol=1e-12).fit(x, y, weights)
    ours = PenalizedRegressor("lasso", 0.1, fit_intercept=fit_intercept, standardize=False)
    assert_allclose(ours.fit(sp.csr_array(x), y, weights).coef_, peer.coef_, atol=1e-7)
    assert_allclose(ours.predict(x), peer.predict(x), atol=1e-7)


@pytest.mark.parametrize("rows", [slice(None), slice(50, None)], ids=["three classes", "two"])
def test_ridge_classification_is_scikit_learns(rows):
    x, y = (part[rows] for part in split("iris", "species"))
    peer = LogisticRegression(C=1 / (0.1 * len(y)), solver="newton-cg", tol=1e-12).fit(x, y)
    ours = PenalizedClassifier("ridge", 0.1, standardize=False).fit(x, y)
    assert_allclose(ours.coef_, peer.coef_, atol=1e-6)
    assert_allclose(ours.predict_proba(x), peer.predict_proba(x), atol=1e-6)
    assert_allclose(ours.decision_function(x), x @ ours.coef_.T.squeeze() + ours.intercept_, atol=1e-9)
    assert ours.predict(x).tolist() == peer.predict(x).tolist()


def test_folds_as_a_splitter_a_list_or_a_generator():
    x, y = split("diabetes", "progression")
    truth = penreg.Model(y, x, penalty=MCP()).fit(cv=np.arange(442) >= 221).path["cv_mean"]
    for cv in (KFold(2), list(KFold(2).split(x)), KFold(2).split(x)):
        assert_allclose(PenalizedRegressor(cv=cv).fit(x, y).results_.path["cv_mean"], truth)


def test_in_a_pipeline_a_search_and_a_selector():
    x, y = split("diabetes", "progression")
    pipeline = make_pipeline(StandardScaler(), PenalizedRegressor())
    search = GridSearchCV(pipeline, {"penalizedregressor__alpha": [30, 2, 100]}, cv=3).fit(x, y)
    assert search.best_estimator_[-1].alpha_ == 2
    selector = SelectFromModel(PenalizedRegressor(alpha=10), threshold=1e-12).fit(x, y)
    assert list(selector.get_feature_names_out()) == penreg.Model(y, x, penalty=MCP()).fit(10).selected


def test_separable_classes_stop_early_with_a_warning():
    x, y = np.arange(20.0)[:, None], np.arange(20) >= 10
    with pytest.warns(UserWarning, match="ends early"):
        estimator = PenalizedClassifier("lasso", alpha=0).fit(100 * y[:, None] + x, y)
    assert estimator.alpha_ > 0 and estimator.score(100 * y[:, None] + x, y) == 1


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (PenalizedRegressor("l1"), "penalty must be one of"),
        (PenalizedRegressor(alpha=-1), "alpha must be at least 0"),
        (PenalizedRegressor(alpha=1, tol=-1), "tol"),
        (PenalizedRegressor(family="cox"), "penreg.Model for survival"),
        (PenalizedClassifier(family="poisson"), "family must be one of"),
    ],
)
def test_bad_arguments(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(np.eye(4), [0, 1, 0, 1])


def test_without_scikit_learn_the_error_says_how_to_install_it():
    code = "import sys; sys.modules['sklearn'] = None; import penreg.sklearn"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'penreg[sklearn]'" in run.stderr


def test_a_scalar_weight_changes_nothing():
    x, y = split("diabetes", "progression")
    weighted = PenalizedRegressor(cv=3).fit(x, y, sample_weight=2.0)
    assert_allclose(weighted.coef_, PenalizedRegressor(cv=3).fit(x, y).coef_, rtol=1e-5)


@pytest.mark.parametrize("absent", ["setosa", "versicolor", "virginica"])
def test_weights_that_empty_a_class(absent):
    x, y = split("iris", "species")
    kept, estimator = (y != absent).to_numpy(), PenalizedClassifier("lasso", alpha=0.05, family="multinomial")
    expected = clone(estimator).fit(x[kept], y[kept]).predict_proba(x)
    chances = estimator.fit(x, y, sample_weight=kept * 1.0).predict_proba(x)
    assert_allclose(chances[:, estimator.classes_ != absent], expected, atol=1e-6)
    assert_allclose(estimator.decision_function(x), x.to_numpy() @ estimator.coef_.T + estimator.intercept_)
    assert_allclose(softmax(estimator.decision_function(x), axis=1), chances, atol=1e-12)
    for labels in (y, y == absent):
        alone = PenalizedClassifier().fit(x, labels, sample_weight=1.0 * ~kept)
        assert set(alone.predict(x)) == set(labels[~kept]) and (alone.predict_proba(x).max(axis=1) == 1).all()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_bagging_with_a_rare_class():
    x, y = split("iris", "species")
    bagged = BaggingClassifier(PenalizedClassifier("ridge", cv=2), 6, random_state=1).fit(x[98:], y[98:])
    counts = {np.count_nonzero(np.unique(rows) < 2) for rows in bagged.estimators_samples_}
    assert counts >= {0, 1} and bagged.score(x[98:], y[98:]) > 0.9


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks([PenalizedRegressor("lasso", alpha=0.01, formula=".")])
def test_scikit_learns_own_checks_with_a_formula(estimator, check):
    check(estimator)


def test_a_formula_on_text_and_gaps():
    x, y = split("iris", "sepal_length")
    x = x.rename(columns={"sepal_width": "y"}).set_index(np.arange(150)[::-1])
    x.loc[3, "y"], before = np.nan, list(x)
    options = {"missing": "impute", "coding": "levels"}
    estimator = PenalizedRegressor(
        r=[2, 4], formula="y + species * petal_width", unseen="average", **options
    ).fit(x, y)
    expected = penreg.mcp(
        "length ~ y + species * petal_width", x.assign(length=y.to_numpy()), r=[2, 4], **options
    ).fit()
    new = x[:5].assign(species="hybrid")
    assert_allclose(estimator.predict(new), expected.predict(new, unseen="average"))
    assert list(x) == before == list(estimator.feature_names_in_)
    for arguments, message in [
        ({"formula": "y ~ ."}, "right-hand side"),
        ({"missing": "impute"}, "need a formula"),
    ]:
        with pytest.raises(ValueError, match=message):
            PenalizedRegressor(**arguments).fit(x, y)
    with pytest.raises(ValueError, match="missing value"):
        PenalizedClassifier(alpha=0.1, formula="y").fit(x.fillna(3), y > 6).predict(x)


def test_without_names_a_formulas_columns_go_by_position():
    x, y = (part.to_numpy() for part in split("diabetes", "progression"))
    expected = PenalizedRegressor(alpha=1).fit(x, y).predict(x)
    for fitted, new in (x, pd.DataFrame(x)), (pd.DataFrame(x), x):
        assert_allclose(PenalizedRegressor(alpha=1, formula=".").fit(fitted, y).predict(new), expected)


def test_a_formula_reads_a_polars_table():
    x, y = split("iris", "sepal_length")
    expected = PenalizedRegressor(alpha=0.01, formula=".").fit(x, y).predict(x)
    table = pl.from_pandas(x)
    assert_allclose(PenalizedRegressor(alpha=0.01, formula=".").fit(table, y).predict(table), expected)


def test_a_formula_may_negate_with_a_tilde():
    x, y = pd.DataFrame({"flag": [True, False] * 3}), [1, 5] * 3
    assert_allclose(PenalizedRegressor(alpha=0, formula="I(~flag)").fit(x, y).coef_, [4])


def test_a_random_state_object_seeds_the_folds():
    x, y = split("diabetes", "progression")
    seeds = (np.random.RandomState(seed) for seed in (1, 1, 2))
    first, again, other = (PenalizedRegressor(cv=2, random_state=each).fit(x, y).results_ for each in seeds)
    assert first.folds.equals(again.folds) and not first.folds.equals(other.folds)


def test_importances_do_not_depend_on_units_or_the_reference_level():
    x, y = split("iris", "sepal_length")
    estimator = PenalizedRegressor(
        alpha=0, formula="species + petal_length + I(petal_length^2) + petal_width"
    )
    found = estimator.fit(x, y).feature_importances_
    other = x.assign(
        petal_length=1000 * x["petal_length"] + 5, species=x["species"].astype(str).str[::-1].str[1:]
    )
    assert_allclose(estimator.fit(other, y / 7).feature_importances_, found, rtol=1e-5)
    assert found[0] == 0 and found.sum() == pytest.approx(1)
    plain = PenalizedRegressor(alpha=0).fit(x := x.drop(columns="species"), y)
    sizes = abs(plain.coef_) * x.std()
    assert_allclose(plain.feature_importances_, sizes / sizes.sum())


def test_groups_and_offsets_are_routed():
    x, y = split("diabetes", "progression")
    given = {"groups": np.arange(442) // 13, "offset": np.log(x.pop("age").to_numpy())}
    with sklearn.config_context(enable_metadata_routing=True):
        estimator = PenalizedRegressor("lasso", family="poisson", cv=3)
        estimator.set_fit_request(groups=True, offset=True).set_score_request(offset=True)
        found = cross_validate(
            estimator, x, y, cv=GroupKFold(2), params=given, return_estimator=True, return_indices=True
        )
    rows, res = found["indices"]["train"][0], found["estimator"][0].results_
    model = penreg.Model(
        y[rows],
        x.iloc[rows],
        penalty=penreg.penalties.Lasso(),
        family="poisson",
        offset=given["offset"][rows],
    )
    assert_allclose(res.params, model.fit(cv=3, cv_groups=given["groups"][rows]).params)
    assert np.isfinite(found["test_score"]).all()


def test_scorers_read_the_probabilities_of_ordered_classes():
    x, y = split("diabetes", "progression")
    grade = pd.qcut(y, 3, ["low", "mid", "high"])
    estimator = PenalizedClassifier("lasso", alpha=0.01, family="ordinal").fit(x, grade)
    chances = estimator.results_.predict(x).to_numpy()[np.arange(len(y)), grade.cat.codes]
    assert get_scorer("neg_log_loss")(estimator, x, grade) == pytest.approx(np.log(chances).mean())


def test_a_series_of_weights_in_another_order_is_matched_by_label():
    x, y = split("diabetes", "progression")
    by_label, by_position = (PenalizedRegressor(alpha=1).fit(x, y, w) for w in (y[::-1], y.to_numpy()))
    assert_allclose(by_label.coef_, by_position.coef_)
