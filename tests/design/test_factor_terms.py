"""Operators inside the terms that take factors, and which combinations of absorbed levels are identified."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import penreg
from tests.design.checks import built, fitted, names, reloaded


@pytest.fixture
def panel():
    """Both factors are small numbers, so that arithmetic on them would merge levels."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": np.arange(120) % 4, "b": np.arange(120) // 40})
    cell = rng.normal(size=(4, 3))[data.a, data.b]
    data["x"] = cell + rng.normal(size=120)
    return data.assign(y=data.x + 3 * cell + rng.normal(size=120))


@pytest.mark.parametrize(
    ("inside", "indicators"),
    [
        *((each, "C(a) + C(b)") for each in ["a + b", "C(a) + factor(b)", "(a + b)"]),
        *((each, "C(a):C(b)") for each in ["a^b", "a**b", "a:b", "a*b", "a/b", "b %in% a", "a + a^b"]),
        *((each, "C(a + b)") for each in ["I(a + b)"]),
        ("a %/% 2", "C(a // 2)"),
        ("b:(a %/% 2)", "C(b):C(a // 2)"),
        ("a - b", "C(a - b)"),
    ],
)
def test_operators_in_absorb_are_those_of_a_formula(panel, inside, indicators):
    expected = smf.ols(f"y ~ x + {indicators}", panel).fit().params["x"]
    assert fitted(f"y ~ x + absorb({inside})", panel).params["x"] == pytest.approx(expected)


@pytest.mark.parametrize("inside", ["a + b", "a*b", "a:b", "a^b", "a/b"])
def test_operators_in_strata_and_by_give_the_combinations(panel, inside):
    strata = built(f"Surv(exp(y), x > 0) ~ 1 + strata({inside})", panel).strata
    assert (strata == 3 * panel.a + panel.b).all()
    expected = panel.groupby(["a", "b"]).x.shift().dropna()
    assert_allclose(built(f"y ~ lag(x, by={inside})", panel).exog[:, 0], expected)


@pytest.mark.parametrize("term", ["C(a:b)", "factor(a:b)", "C(a:b, Sum)", "interaction(a:b)", "fuse(a:b)"])
def test_a_colon_in_one_factor_gives_the_combinations(panel, term):
    assert len(built(f"y ~ {term}", panel).design.predictors[0].levels) == 12


@pytest.mark.parametrize(
    ("term", "message"),
    [
        *((f"{name}(a {sign} b)", "Put arithmetic inside I") for name in ("C", "fuse") for sign in "+*/^"),
        ("relevel(factor(a + b), 1)", "write factor(a:b)"),
        ("absorb(a * 10 + b)", "mixes arithmetic"),
        *(
            (each, "C(a):x")
            for each in ["absorb(a[x])", "absorb(b + a[[x]])", "a[x]", "C(a[x])", "(1 | a[x])"]
        ),
        ("a^b", "absorb(a:b)"),
        ("cluster(a:b)", "Make this a column"),
        ("absorb(a) + (1 | a)", "Keep one of them"),
    ],
)
def test_other_spellings_are_refused_by_name(panel, term, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        names(f"y ~ x + {term}", panel)


def test_arithmetic_that_no_formula_would_mean_stays(panel):
    assert len(names("y ~ C(a * 10 + b)", panel)) == 11
    assert len(names("y ~ C(a + 1)", panel)) == 3
    assert len(names("y ~ I(x - mean(x[a == 1]))", panel)) == 1


@pytest.mark.parametrize(
    ("terms", "labels"),
    [
        ("(1 | a) + (1 | b)", ["a", "b"]),
        ("(1 | a/b)", ["a", "a:b"]),
        ("(1 | a:b)", ["a:b"]),
        ("(1 || a + b)", ["a", "b"]),
    ],
)
def test_random_intercepts_are_absorbed_factors_that_the_dot_leaves_out(panel, terms, labels):
    design = reloaded(built(f"y ~ . + {terms}", panel).design)
    assert [each.expression.label for each in design.absorbed] == sorted(design.random) == labels
    assert design.names == ["x"]


def test_a_new_level_of_a_random_factor_has_no_effect(panel):
    design = built("y ~ x + (1 | a) + absorb(b)", panel).design
    assert design.transform(panel[:1].assign(a=99)).absorbed.codes.tolist() == [[0, -1]]
    with pytest.raises(ValueError, match="'b' has the level 99"):
        design.transform(panel.assign(b=99))


def test_cluster_names_its_columns(panel):
    design = built("y ~ . + cluster(a + b)", panel).design
    assert (design.clusters, design.names) == (("a", "b"), ["x"])


def test_levels_that_no_rows_connect_count_as_unseen(panel, tmp_path):
    """Levels 0 and 1 of a meet only levels 0 and 1 of b, and a = 0 never meets b = 1."""
    data = panel[((panel.a < 2) == (panel.b < 2)) & ~((panel.a == 0) & (panel.b == 1))]
    result = fitted("y ~ x + absorb(a, b)", data)
    result.save(tmp_path / "fit")
    new = pd.DataFrame({"x": 1.0, "a": [0, 0], "b": [1, 2]})
    identified = smf.ols("y ~ x + C(a) + C(b)", data).fit().predict(new)[0]
    for each in result, penreg.load(tmp_path / "fit"):
        with pytest.raises(ValueError, match="level 0 of 'a' with the level 2 of 'b'"):
            each.predict(new)
        assert_allclose(each.predict(new, unseen="missing"), [identified, np.nan])
        assert_allclose(each.predict(new, unseen="average"), [identified, result.params.sum()])
        assert_allclose(each.explain(new, unseen="average").sum(axis=1), [identified, result.params.sum()])
