"""Named sets that may overlap, and selection within groups."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

import penreg
from penreg.penalties import MCP, SCAD, ElasticNet, Lasso
from tests.cases import simulate
from tests.optimality import assert_optimal
from tests.tables import FAMILIES

SETS = {"a": [0, 1, 3], "b": [1, 2, 3, 4], "c": [4, 5, 6], "inside c": [5, 6]}  # and column 7 is in none


def named(sets):
    return {name: [f"x{j + 1}" for j in columns] for name, columns in sets.items()}


def with_copies(case, sets):
    """The same problem with a copy of a column for each of its sets; and the matrix that adds them up."""
    alone = np.setdiff1d(np.arange(case.X.shape[1]), np.concatenate(list(sets.values())))
    parts = [*sets.values(), *alone[:, None]]
    columns, groups = np.concatenate(parts), np.repeat(np.arange(len(parts)), [*map(len, parts)])
    return case.but(X=case.X[:, columns], groups=groups), np.eye(case.X.shape[1])[columns]


@pytest.mark.parametrize("family", [row for row in FAMILIES if row.outputs == 1], ids=repr)
@pytest.mark.parametrize("penalty", [ElasticNet(0.8), MCP(), SCAD()], ids=repr)
def test_sparse_groups_are_optimal(family, penalty):
    groups = np.array([0, 1, 0, 2, 2, 2, 1, 3, 0, 1])
    factors = np.array([1, 2, 1, 0])[groups]
    case = simulate(family, 100, 10, penalty=penalty, groups=groups, within=0.6, weighted=True)
    res = (case := case.but(penalty_factor=factors)).fit(n_lambdas=8, lambda_min_ratio=0.05)
    assert_optimal(case, res)
    selected = (res.coef_path.iloc[:, -10:] != 0).T.groupby(groups)
    assert not selected.all().equals(selected.any())


@pytest.mark.parametrize("family", ["gaussian", "binomial", "cox"])
@pytest.mark.parametrize(("penalty", "within"), [(Lasso(), 0.1), (Lasso(), 0.9), (MCP(), 0.5)], ids=repr)
def test_wide_sparse_groups_are_optimal_from_the_first_lambda(family, penalty, within):
    case = simulate(family, 70, 600, penalty=penalty, groups=np.arange(600) // 15, within=within)
    res = case.fit(n_lambdas=10, lambda_min_ratio=0.1 if penalty == Lasso() else 0.65)
    assert_optimal(case, res)
    assert not res.at(res.lambdas[0]).selected and res.at(0.9999 * res.lambdas[0]).selected


@pytest.mark.parametrize("family", ["gaussian", "binomial", "cox"])
@pytest.mark.parametrize("within", [0, 0.5])
@pytest.mark.parametrize(("penalty", "kind"), [(Lasso(), sp.csc_array), (MCP(r=8), np.asarray)], ids=repr)
def test_an_overlap_is_a_copy_of_the_column(family, within, penalty, kind):
    case = simulate(family, 150, 8, penalty=penalty, within=within, density=0.6)
    copied, add = with_copies(case, SETS)
    res = case.but(groups=named(SETS)).fit(exog=kind(case.X), lambda_min_ratio=0.1)
    expected = copied.fit(lambda_min_ratio=0.1)
    assert_optimal(copied, expected)
    assert_allclose(res.lambdas, expected.lambdas)
    assert_allclose(res.coef_path.iloc[:, -8:], expected.coef_path.iloc[:, -len(add) :] @ add, atol=2e-5)
    for lambda_ in res.lambdas if penalty == Lasso() else ():
        parts = np.bincount(copied.groups, expected.at(lambda_).params.iloc[-len(add) :] != 0)
        assert res.at(lambda_).selected_groups == [name for name, n in zip(SETS, parts, strict=False) if n]


@settings(max_examples=10, deadline=None, derandomize=True)
@given(
    st.lists(st.sets(st.integers(0, 5), min_size=1).map(sorted), min_size=1, max_size=4),
    st.floats(0.05, 0.95),
    st.floats(0.02, 0.5),
)
def test_a_general_solver_finds_the_same_minimum(members, within, lambda_):
    case, sets = simulate("gaussian", 40, 6, within=within), dict(enumerate(members))
    copied, add = with_copies(case, sets)
    Z, y, groups = (
        (copied.X - copied.X.mean(axis=0)) / copied.X.std(axis=0),
        case.y - case.y.mean(),
        copied.groups,
    )

    def objective(signed):
        b = signed[: len(add)] - signed[len(add) :]
        norms = np.sqrt(np.bincount(groups) * (np.bincount(groups, b * b) + 1e-12))
        return np.mean((y - Z @ b) ** 2) / 2 + lambda_ * ((1 - within) * norms.sum() + within * signed.sum())

    start, limits = np.full(2 * len(add), 0.1), [(0, None)] * 2 * len(add)
    found = minimize(
        objective, start, method="SLSQP", bounds=limits, options={"ftol": 1e-14, "maxiter": 500}
    ).x
    expected = (found[: len(add)] - found[len(add) :]) @ add
    res = case.but(groups=named(sets)).fit(lambda_)
    assert_allclose(res.params.iloc[1:] * case.X.std(axis=0), expected, atol=2e-4)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_within_one_is_the_plain_penalty(family):
    case = simulate(family, 100, 8, penalty=MCP())
    res = case.but(groups=named(SETS), within=1).fit(cv=3)
    assert_array_equal(res.coef_path, case.fit(cv=3).coef_path)
    assert res.selected_groups == [name for name, own in named(SETS).items() if set(own) & set(res.selected)]


@pytest.fixture(scope="module")
def genes():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(120, 40))).add_prefix("g").rename(columns={"g3": "HLA-A"})
    table = table.assign(site=rng.choice(list("abc"), 120), age=rng.normal(size=120))
    sets = {f"set {j}": [*table.columns[j : j + 8]] for j in range(0, 35, 5)}
    sets |= {"clinic": ["site", "g39", "TP53"], "other species": ["Trp53", "TP53"]}
    return table.assign(y=table.g0 + table["HLA-A"] + table.age + rng.normal(size=120)), sets


@pytest.fixture(scope="module")
def tuned(genes):
    return penreg.lasso("y ~ .", genes[0], groups=genes[1], within=[0, 0.5, 1]).fit(cv=4, n_lambdas=20)


def test_a_list_is_tuned_as_its_own_fits_would_be(genes, tuned):
    assert tuned.candidates["within"].tolist() == [0, 0.5, 1]
    fits = [
        penreg.lasso("y ~ .", genes[0], groups=genes[1], within=w).fit(cv=4, n_lambdas=20)
        for w in (0, 0.5, 1)
    ]
    scores = [each.path["cv_mean"].min() for each in fits]
    assert_allclose(tuned.candidates["score"], scores)
    assert tuned.within == fits[np.argmin(scores)].within
    assert tuned.model.penalty == Lasso() and "within=0.5" in str(tuned.summary())


def test_absent_names_are_skipped_and_counted(genes):
    res = penreg.lasso("y ~ .", genes[0], groups=pd.Series(genes[1]), within=0.5).fit(0.3)
    assert res.selected_groups == ["set 0"] and {"g0", "age"} < set(res.selected)
    text = " ".join(str(res.summary()).split())
    assert "Sets selected: 1 of 8" in text and "Skipped: 2 names" in text and "Skipped: 1 set " in text


@pytest.mark.parametrize("within", [0, [0.3, 0.6], 1])
def test_sets_are_saved(genes, within, tmp_path):
    res = penreg.mcp("y ~ .", genes[0], groups=genes[1], within=within).fit(cv=3, n_lambdas=10).at(0.123)
    res.save(tmp_path / "fit")
    loaded = penreg.load(tmp_path / "fit")
    assert str(loaded.summary()) == str(res.summary()) and loaded.within == res.within
    pd.testing.assert_frame_equal(loaded.candidates, res.candidates)
    for lambda_ in res.lambdas:
        assert loaded.at(lambda_).selected_groups == res.at(lambda_).selected_groups


@pytest.mark.parametrize("within", [0, 0.5])
def test_stability_counts_whole_sets_or_else_columns(genes, within):
    res = penreg.lasso("y ~ .", genes[0], groups=genes[1], within=within).fit(0.1)
    found = res.stability(false_selections=2, n_splits=5)
    assert found.loc[["age", "g0" if within else "set 0"], "stable"].all()
    assert len(found) == (43 if within else 10)


@pytest.mark.parametrize("within", [0, 0.5, 1])
@pytest.mark.parametrize("n", [25, 120])
def test_a_refit_has_just_the_selected_columns(within, n):
    case = simulate("gaussian", n, 60, groups=named(SETS), within=within)
    res = case.fit(0.25)
    X = np.column_stack([np.ones(n), case.X[:, res.params.iloc[1:] != 0]])
    assert_allclose(res.refit().predict(case.X), X @ np.linalg.lstsq(X, case.y)[0], atol=1e-6)


def test_a_ridge_part_counts_only_the_selected_columns():
    case = simulate("gaussian", 50, 12, penalty=ElasticNet(0.7), groups=np.arange(12) // 4, within=0.8)
    res = case.fit(0.2)
    Z = ((case.X - case.X.mean(axis=0)) / case.X.std(axis=0))[:, res.params.iloc[1:] != 0]
    values = np.linalg.eigvalsh(Z.T @ Z / 50)
    assert len(values) % 4
    assert res.path["df"].iloc[-1] == pytest.approx((values / (values + 0.2 * 0.3 * (0.2 * 2 + 0.8))).sum())


def test_adaptive_sets_weigh_each_by_its_pilot_coefficients():
    case = simulate("gaussian", 100, 8, groups=named(SETS), within=0.5)
    res, (copied, add) = case.fit(adaptive=True), with_copies(case, SETS)
    sizes = add @ res._view.about.problem.factors**-2
    factors = (np.bincount(copied.groups, sizes) / np.bincount(copied.groups))[copied.groups] ** -0.5
    expected = copied.but(penalty_factor=factors).fit(lambdas=res.lambdas)
    assert_allclose(res.path["deviance"], expected.path["deviance"], rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"within": 0.5}, "needs groups"),
        ({"groups": named(SETS), "within": 1.5}, "within must be"),
        ({"groups": {"a": ["X1"]}}, "names none of the model's columns.*x1"),
        ({"groups": {"a": [0, 1]}}, "names none"),
        ({"groups": {"x1": 0}}, "is a list of columns"),
        ({"groups": {"a": ["x1"], "b": ["x1"]}, "bounds": {"x1": (0, 1)}}, "bounds cannot hold 'x1'"),
        ({"groups": {"a": ["x1"], "b": ["x1", "x2"]}, "penalty_factor": {"x1": 0}}, "same within a group"),
    ],
)
def test_what_has_no_meaning_is_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        simulate("gaussian", p=8, **options).model()
