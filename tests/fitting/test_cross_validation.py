"""CV against a plain loop over the folds."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection
from sklearn.metrics import roc_auc_score

import penreg
from penreg.penalties import MCP, Ridge
from tests.cases import simulate
from tests.optimality import coefficient_path, linear_predictor
from tests.tables import FAMILIES

FOLDS = np.arange(80) % 4


def deviance(case, coefs):
    return 2 * case.family.likelihood.loss(case, linear_predictor(case, coefs))


def concordance(case, eta):
    stop, event = np.where(case.y[:, -1] == 2, np.inf, case.y[:, -2]), case.y[:, -1] == 1
    start = case.y[:, 0] if case.y.shape[1] == 3 else np.full(len(stop), -np.inf)
    time, strata = stop[:, None], np.zeros(len(stop)) if case.strata is None else case.strata
    outlasts = (stop > time) | (stop == time) & ~event
    pairs = np.outer(case.w * event, case.w) * (outlasts & (start < time) & (strata[:, None] == strata))
    return (pairs * (np.sign(eta - eta.T) + 1) / 2).sum() / pairs.sum()


def score(case, scoring, coefs):
    eta = linear_predictor(case, coefs)
    if scoring == "deviance":
        return deviance(case, coefs) / case.w.sum()
    if scoring == "auc":
        return roc_auc_score(case.y, eta[:, 0], sample_weight=case.w)
    if scoring == "concordance":
        return concordance(case, eta)
    mean, several = case.family.likelihood.mean(eta), case.family.name in ("multinomial", "ordinal")
    if scoring == "class":
        return np.average((mean.argmax(axis=1) if several else mean[:, 0] > 0.5) != case.y, weights=case.w)
    observed = np.eye(mean.shape[1])[case.y] if several else case.y.reshape(mean.shape)
    return np.average(abs(observed - mean).sum(axis=1), weights=case.w)


def looped(case, splits, lambdas, scoring="deviance", repeats=1):
    scores, weights = [], []
    for training, held_out in splits:
        trained, held = case.rows(training), case.rows(held_out)
        fit = trained.fit(lambdas=lambdas, tol=1e-10)
        if case.family.survival and scoring == "deviance":  # what the fold adds to the deviance of the rest
            both = case.rows(np.union1d(training, held_out))
            null = np.zeros((case.X.shape[1] + 1, 1))
            saturated = both.fit(n_lambdas=1).null_deviance - deviance(both, null)
            added = [deviance(both, coefs) + saturated for coefs in coefficient_path(case, fit)]
            scores.append((added - fit.path["deviance"].to_numpy()) / held.w.sum())
        else:
            fits = zip(fit.lambdas, coefficient_path(case, fit), strict=True)
            scores.append([score(held.given(fit, lambda_), scoring, coefs) for lambda_, coefs in fits])
        weights.append(held.w.sum())
    mean = np.average(scores, axis=0, weights=weights)
    return mean, np.sqrt(
        np.average((scores - mean) ** 2, axis=0, weights=weights) / (len(scores) / repeats - 1)
    )


def splits_of(labels):
    return [(np.flatnonzero(labels != name), np.flatnonzero(labels == name)) for name in np.unique(labels)]


def assert_same_curve(res, curve):
    assert_allclose(res.path[["cv_mean", "cv_se"]].T, curve, rtol=1e-6, atol=1e-9)


SCORED = [(family, "deviance") for family in FAMILIES] + [
    (name, scoring)
    for scoring, names in {
        "mae": "gaussian responses binomial poisson multinomial tweedie ordinal",
        "class": "binomial probit multinomial ordinal",
        "auc": "binomial probit",
        "concordance": "cox late-entry fine-gray",
    }.items()
    for name in names.split()
]


@pytest.mark.parametrize(("family", "scoring"), SCORED, ids=str)
@pytest.mark.parametrize("weighted", [False, True], ids=["plain", "weighted"])
def test_scores_and_rules(family, scoring, weighted):
    case = simulate(family, weighted=weighted, with_offset=weighted)
    res = case.fit(cv=FOLDS, scoring=scoring, n_lambdas=6, lambda_min_ratio=0.02, tol=1e-10)
    mean, se = looped(case, splits_of(FOLDS), res.lambdas, scoring)
    assert_same_curve(res, (mean, se))
    loss = (-mean if scoring in ("auc", "concordance") else mean).round(10)
    assert res.lambda_ == res.lambda_min == res.lambdas[loss.argmin()]
    assert res.lambda_1se == res.lambdas[loss <= loss.min() + se[loss.argmin()]].max()


@pytest.mark.parametrize(
    "settings",
    [
        {"penalty": MCP()},
        {"penalty": Ridge(), "p": 250},
        {"p": 250},
        {"wants_intercept": False},
        {"groups": [0, 0, 1, 1, 1, 2]},
        {"standardize": False, "bounds": {"x1": (0, 0.1)}, "penalty_factor": [1, 0, 1, 1, np.inf, 2]},
    ],
    ids=["mcp", "wide-ridge", "wide", "no-intercept", "groups", "limits"],
)
def test_folds_solve_the_same_problem(settings):
    case = simulate("gaussian", weighted=True, with_offset=True, **settings)
    res = case.fit(cv=FOLDS, n_lambdas=5, tol=1e-10)
    assert_same_curve(res, looped(case, splits_of(FOLDS), res.lambdas))


@pytest.mark.parametrize("family", ["gaussian", "binomial", "cox"])
@pytest.mark.parametrize(
    "splitter",
    [
        model_selection.KFold(3, shuffle=True, random_state=0),
        model_selection.RepeatedKFold(n_splits=2, n_repeats=2, random_state=0),
        model_selection.ShuffleSplit(3, train_size=0.6, test_size=0.2, random_state=0),
        model_selection.TimeSeriesSplit(3, test_size=10),
        model_selection.PredefinedSplit(FOLDS - 1),
    ],
    ids=lambda splitter: type(splitter).__name__,
)
def test_splitters_and_lists_of_splits(family, splitter):
    case = simulate(family, weighted=True)
    splits, lambdas = list(splitter.split(case.X)), [0.2, 0.05]
    curve = looped(case, splits, lambdas, repeats=getattr(splitter, "n_repeats", 1))
    for cv in (splitter, splits, splitter.split(case.X)):
        assert_same_curve(case.fit(lambdas=lambdas, cv=cv, tol=1e-10), curve)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "cox"])
def test_of_lambdas_that_give_the_same_fit_the_largest_is_chosen(family):
    res = simulate(family, 300, 3, penalty=MCP()).fit(cv=5, n_lambdas=30)
    for rule, column in [("min", "cv_mean"), ("aic", "aic"), ("bic", "bic")]:
        values = res.path[column]
        level = values.index[np.isclose(values, values.min(), rtol=1e-6)]
        assert len(level) > 5
        assert res.at(rule).lambda_ == level[0] == values.idxmin()


def test_a_stratified_splitter_sees_the_classes():
    case = simulate("multinomial")
    splitter = model_selection.StratifiedKFold(3)
    res = case.fit(lambdas=[0.1], cv=splitter, tol=1e-10)
    assert_same_curve(res, looped(case, splitter.split(case.X, case.y), [0.1]))


@pytest.fixture
def table():
    case = simulate("gaussian", p=2)
    table = pd.DataFrame({"y": case.y, "a": case.X[:, 0], "b": case.X[:, 1]}, index=np.arange(80)[::-1] * 2)
    return table.assign(site=np.array(list("pqrs"))[FOLDS], a=table["a"].mask(np.arange(80) % 9 == 7))


def test_labels_and_splits_count_the_rows_that_are_dropped(table):
    model, complete = penreg.lasso("y ~ a + b", table), table.dropna()
    expected = penreg.lasso("y ~ a + b", complete).fit(cv=complete["site"].to_numpy(), n_lambdas=4)
    splitter = model_selection.PredefinedSplit(FOLDS)
    for cv in ("site", table["site"], FOLDS, list(FOLDS), splitter, splits_of(FOLDS), expected.folds):
        assert_allclose(model.fit(cv=cv, n_lambdas=4).path["cv_mean"], expected.path["cv_mean"])
    assert model.fit(cv="site", n_lambdas=4).folds.to_dict() == complete["site"].to_dict()


@pytest.mark.parametrize("family", ["gaussian", "binomial", "multinomial", "cox"])
def test_made_folds_are_even_and_are_the_ones_scored(family):
    case = simulate(family)
    res = case.fit(cv="auto", lambdas=[0.1], tol=1e-10)
    kinds = {"gaussian": np.zeros(80), "cox": case.y.T[-1]}.get(family, case.y)
    counts = pd.crosstab(res.folds, kinds)
    assert len(counts) == 10
    assert (counts.max() - counts.min()).max() <= 1
    assert_same_curve(res, looped(case, splits_of(res.folds.to_numpy()), [0.1]))


def test_folds_come_from_a_local_generator():
    case, before = simulate("gaussian"), np.random.get_state()  # noqa: NPY002
    first, again, other = (case.fit(cv=5, random_state=seed).folds for seed in (1, 1, 2))
    case.fit(cv=5, random_state=None)
    assert first.equals(again)
    assert not first.equals(other)
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002


@pytest.mark.parametrize("family", ["gaussian", "binomial", "cox"])
def test_leave_one_out(family):
    case = simulate(family, n=16, p=3)
    res = case.fit(cv=16, lambdas=[0.2, 0.1], tol=1e-10)
    assert_same_curve(res, looped(case, splits_of(np.arange(16)), res.lambdas))


@pytest.mark.parametrize("family", ["gaussian", "binomial", "multinomial", "breslow"])
def test_integer_weights_are_repeated_rows_in_the_same_fold(family):
    case, counts = simulate(family), np.random.default_rng(0).integers(0, 4, 80)
    rows = np.repeat(np.arange(80), counts)
    weighted, repeated = case.but(weights=counts).fit(cv=FOLDS), case.rows(rows).fit(cv=FOLDS[rows])
    assert_allclose(weighted.lambdas, repeated.lambdas)
    assert_allclose(weighted.path["cv_mean"], repeated.path["cv_mean"], rtol=1e-5)


def test_rare_classes_and_events_work_while_every_training_set_has_them():
    rare = np.isin(np.arange(80), [3, 7])
    binomial, cox = simulate("binomial").but(y=rare * 1.0), simulate("cox")
    cox = cox.but(y=np.column_stack([cox.y[:, 0], np.isin(np.arange(80), [3, 7, 11])]))
    for case, cause in [(binomial, "same class"), (cox, "no events")]:
        assert np.isfinite(case.fit(cv=10, lambda_min_ratio=0.3).path["cv_mean"]).all()
        with pytest.raises(ValueError, match=f"fold 3.*{cause}"):
            case.fit(cv=FOLDS, lambda_min_ratio=0.3)


def test_folds_with_nothing_to_rank_are_an_error():
    with pytest.raises(ValueError, match=r"auc.*fewer folds"):
        simulate("binomial", n=16, p=2).fit(cv=16, scoring="auc", lambdas=[0.1])


def test_folds_are_compared_only_where_all_of_them_reach():
    case = simulate("binomial", p=3)
    y = (case.X[:, 0] > np.median(case.X[:, 0])) * 1.0
    y[case.X[:, 0].argmax()] = 0  # the fold without this row separates
    case, lambdas = case.but(y=y), np.geomspace(0.3, 1e-7, 20)
    res = case.fit(cv=FOLDS, lambdas=lambdas)
    with pytest.warns(UserWarning, match="ends early"):
        reached = min(len(case.rows(rows).fit(lambdas=lambdas).lambdas) for rows, _ in splits_of(FOLDS))
    assert reached < len(res.lambdas) == 20
    assert_array_equal(res.path["cv_mean"].notna(), np.arange(20) < reached)
    assert res.lambda_1se >= res.lambda_min >= lambdas[reached - 1]


def test_splits_may_be_tuples_or_lists():
    model, rows = simulate("gaussian").model(), np.arange(80)
    pairs = [(rows[rows % 3 != k], rows[rows % 3 == k]) for k in range(3)]
    expected = model.fit(cv=rows % 3, n_lambdas=5).path["cv_mean"]
    for splits in (tuple(pairs), [list(pair) for pair in pairs]):
        assert_allclose(model.fit(cv=splits, n_lambdas=5).path["cv_mean"], expected)


def test_a_splitter_that_needs_groups_is_told_what_to_do():
    selection = pytest.importorskip("sklearn.model_selection")
    with pytest.raises(ValueError, match="column of fold labels"):
        simulate("gaussian").fit(cv=selection.GroupKFold(3))


def test_a_criterion_chooses_a_nearly_saturated_fit_only_on_strong_evidence():
    res = simulate("gaussian", n=60, p=58).fit(lambdas=[0.3, 0.0], select="aic")
    assert res.path["aic"].idxmin() == 0 and res.lambda_ == 0.3
    case = simulate("gaussian", n=60, p=40)
    assert case.but(y=case.y + 20 * case.X.sum(axis=1)).fit(lambdas=[0.3, 0.0], select="aic").lambda_ == 0


@pytest.mark.parametrize("family", ["binomial", "poisson", "cox", "multinomial"])
def test_the_scale_of_relative_weights_does_not_change_a_criterions_choice(family, tmp_path):
    case = simulate(family, 300, 20, weighted=True)
    plain, survey = (case.but(weights=case.weights * scale).fit() for scale in (1, 5000))
    survey.save(tmp_path / "fit")
    assert survey.selected == plain.selected == penreg.load(tmp_path / "fit").at("bic").selected
    assert 0 < len(survey.selected) < 12


def test_trials_count_in_a_criterions_choice():
    case, rng = simulate("binomial", 40, 5), np.random.default_rng(0)
    shares = rng.binomial(5000, 1 / (1 + np.exp(-0.05 * case.X.sum(axis=1)))) / 5000
    assert len(case.but(y=shares, weights=np.full(40, 5000)).fit().selected) == 5
