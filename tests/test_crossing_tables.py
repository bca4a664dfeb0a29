"""Random combinations of terms, families, tuning and what follows a fit, from an untidy table.

Each step gives a checked answer, or a refusal that docs/combinations.md lists. Set PENREG_DRAWS for more.
"""

import os
import sqlite3
import warnings
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import penreg
from penreg.families import FineGray, Quantile
from penreg.penalties import MCP, SCAD, ElasticNet, Lasso, Ridge

DRAWS = int(os.environ.get("PENREG_DRAWS", "40")) * 2 // 5
OUTCOMES = {
    "gaussian": ("amount", "gaussian"),
    "several responses": ("amount + count", "gaussian"),
    "binomial": ("flag", "binomial"),
    "binomial, of trials": ("cbind(count, failures)", "binomial"),
    "Poisson": ("count", "poisson"),
    "gamma": ("time", "gamma"),
    "multinomial": ("grade", "multinomial"),
    "Cox": ("Surv(time, status == 1)", "cox"),
    "Huber": ("amount", "huber"),
    "quantile": ("amount", Quantile(0.7)),
    "negative binomial": ("count", "negative_binomial"),
    "Tweedie": ("I(count * time)", "tweedie"),
    "ordinal": ("grade", "ordinal"),
    "Fine-Gray": ("Surv(time, status)", FineGray(1)),
}
TERMS = {
    "a": ["a", "a", "s(a)", "s(a, monotone='increasing')", "poly(a, 2)", "cut(a, c(-Inf, 0, 1, Inf))"],
    "b": ["b", "b", "s(b)", "b + lag(b)", "b + a:b"],
    "g": ["g", "g", "fuse(g)", "g + g:c"],
    "more": ["c", "c", "c + pairs(a, b, g)", "c + absorb(site)", "c + offset(shift)"],
}
PENALTIES = [Lasso(), Lasso(), MCP(), MCP(), SCAD(), ElasticNet(), Ridge(), [Lasso(), MCP(r=2)]]


def table(rng, n):
    a, b, c = rng.normal(size=(3, n))
    g, site = rng.integers(4, size=n), rng.permutation(n) % 6
    eta = 0.6 * a + 0.3 * np.abs(b) - 0.5 * (g > 1) + site / 10
    data = pd.DataFrame({"a": a, "b": b, "c": 1000 + 50 * c, "g": np.array(["n'1", "e", "s", "w $"])[g]})
    data = data.assign(site=site, shift=rng.normal(0, 0.2, n), w=rng.uniform(0.5, 2, n))
    data = data.assign(
        subject=rng.integers(n // 3, size=n),
        amount=rng.normal(eta),
        flag=rng.logistic(eta) > 0.3,
        count=rng.poisson(rng.gamma(3, np.exp(eta) / 2)),
        failures=1 + rng.poisson(2, n),
        time=np.ceil(20 * rng.exponential(np.exp(-eta))) / 10,
        status=rng.choice(3, n, p=[0.2, 0.6, 0.2]),
        grade=pd.cut(rng.logistic(eta), [-np.inf, -0.3, 1, np.inf], labels=["low", "mid", "high"]),
    )
    for name in "b", "g":
        data.loc[rng.random(n) < 0.08, name] = None
    return data


def draw(seed):
    rng = np.random.default_rng(seed)

    def pick(choices):
        return choices[rng.integers(len(choices))]

    def some(**shares):
        return {name: value for name, (share, value) in shares.items() if rng.random() < share}

    outcome = pick(list(OUTCOMES))
    (left, family), right = OUTCOMES[outcome], " + ".join(pick(choices) for choices in TERMS.values())
    options = {"family": family, "penalty": pick(PENALTIES)} | some(
        missing=(0.5, "impute"), coding=(0.25, "levels"), weights=(0.4, "w"), groups=(0.1, "terms")
    )
    arguments = {"cv": 3, "n_lambdas": 6, "lambda_min_ratio": 0.02} | some(
        swaps=(0.15, True),
        relax=(0.12, [0, 1]),
        adaptive=(0.12, True),
        cv_groups=(0.2, "subject"),
        cv_repeats=(0.1, 2),
        select=(0.3, pick(["1se", "bic", "mfdr"])),
    )
    steps = [STEPS[k] for k in rng.choice(len(STEPS), 3, replace=False)]
    data = table(rng, pick([200, 300]))
    return SimpleNamespace(**locals(), formula=f"{left} ~ {right}", new=table(rng, 90))


def scored(res, case):
    assert np.isfinite(res.score(case.new)["deviance"])


def validated(res, case):
    found = res.validate(cv=2)
    assert np.isfinite(found.scores.loc["deviance"]).all() and "deviance" in found.summary().as_text()


def bounded(res, case):
    limits = res.predict_interval(case.new, 0.8).dropna()
    assert len(limits) and (limits["lower"] <= limits["upper"]).all(axis=None)


def estimated(res, case):
    found = res.effects("c", cluster="subject" if case.seed % 2 else None).iloc[0]
    if "g:c" in case.formula and "coding" in case.options:  # the levels' own slopes add up to that of c
        assert found[["estimate", "lower", "upper"]].isna().all()
        return
    assert found["lower"] < found["estimate"] < found["upper"] and 0 <= found["pvalue"] <= 1


def jointly_tested(res, case):
    assert res.test_terms()["pvalue"].dropna().between(0, 1).all()


def contrasted(res, case):
    row = case.new.dropna()[:1]
    there, back = res.contrast(row.assign(c=1100), row), res.contrast(row, row.assign(c=1100))
    assert np.ravel(there["estimate"])[0] == pytest.approx(-np.ravel(back["estimate"])[0])


def stable(res, case):
    assert res.stability(4, threshold=1, pairs=2)["frequency"].between(0, 1).all()


def explained(res, case):
    parts, linear = res.explain(case.new), res.predict(case.new, which="linear")
    total = (
        parts.sum(axis=1, skipna=False)
        if linear.ndim == 1
        else parts.T.groupby(level=0, sort=False).sum(min_count=1).T
    )
    assert_allclose(total, linear, atol=1e-8)
    assert (res.importance >= 0).all(axis=None) and len(res.term_table("c"))


def deployed(res, case):
    new = case.new[["a", "b", "c", "g", "site", "shift"]]
    expected, expressions = res.predict(new, which="linear"), res.to_sql("sqlite", which="linear")
    with closing(sqlite3.connect(":memory:")) as database:
        new.to_sql("new", database)
        listed = expressions if isinstance(expressions, str) else ", ".join(dict(expressions).values())
        found = pd.read_sql(f"SELECT {listed} FROM new", database)
    # SQL cannot see the row before, whose gaps make a prediction missing even if no lag is selected.
    rows = expected.notna().to_numpy().reshape(len(new), -1)[:, 0] | ("lag(" not in case.formula)
    assert_allclose(found.to_numpy(float).squeeze()[rows], expected[rows], atol=1e-8)


def drawn(res, case):
    for plot in res.plot_path, res.plot_cv, res.plot_coef:
        ax = Figure().subplots()
        assert plot(ax=ax) is ax


STEPS = [
    scored,
    validated,
    bounded,
    estimated,
    jointly_tested,
    contrasted,
    stable,
    explained,
    deployed,
    drawn,
]


def offered(outcome):
    """The features that the manual's table marks with a plain yes for this family."""
    lines = (Path(__file__).parents[1] / "docs" / "combinations.md").read_text("utf-8").splitlines()
    rows = {
        cells[0]: cells
        for line in lines
        if len(cells := [each.strip(" `") for each in line.split("|")[1:-1]]) > 3
    }
    return {
        name for name, cell in zip(rows["Family"], rows[outcome.split(",")[0]], strict=True) if cell == "yes"
    }


def refusals(case, res=None):
    """By step, the words of each error that the manual allows for this draw."""
    has, offers = case.formula.__contains__, offered(case.outcome)
    asks = {*case.options, *case.arguments, case.arguments.get("select")}
    blocks, ridge = case.outcome in ("several responses", "multinomial"), case.options["penalty"] == Ridge()
    concave = not isinstance(case.options["penalty"], Lasso | ElasticNet | Ridge)
    searched = has(" s(") or has("pairs(") or has("fuse(")
    inference = {"is not available": "effects" not in offers or has("pairs(")}
    rules = {
        None: {
            "absorb.. is not available": has("absorb(") and "absorb" not in offers,
            "needs a single response": blocks and ("groups" in asks or has("monotone")),
            "swaps=True cannot": "swaps" in asks and concave and (blocks or "groups" in asks),
            "An offset would add": has("offset(") and case.outcome == "multinomial",
            "which a pair could undo": has("monotone") and has("pairs("),
            "mfdr. is not available": "mfdr" in asks
            and (
                "mfdr" not in offers
                or ridge
                or searched
                or has("absorb(")
                or bool({"groups", "adaptive"} & asks)
            ),
        },
        bounded: {"is for a measured response": "predict_interval" not in offers},
        estimated: inference,
        jointly_tested: inference,
        contrasted: inference | {"under lag": has("lag(")},
        stable: {"is not available": ridge or has("pairs(")},
        deployed: {"lag": res is not None and any("lag(" in name for name in res.selected)},
    }
    return {step: "|".join(words for words, holds in each.items() if holds) for step, each in rules.items()}


@pytest.mark.parametrize("seed", range(DRAWS))
def test_a_draw(seed, tmp_path):
    case = draw(seed)
    before = case.data.copy()

    def fit():
        return penreg.Model.from_formula(case.formula, case.data, **case.options).fit(**case.arguments)

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", "The scores leave out|.* cannot be estimated|The path ends early")
        if words := refusals(case)[None]:
            with pytest.raises(ValueError, match=words):
                fit()
            return
        res = fit()
        assert res.path["converged"].all()
        for step in case.steps:
            if words := refusals(case, res).get(step):
                with pytest.raises(ValueError, match=words):
                    step(res, case)
            else:
                step(res, case)
        res.save(tmp_path / "fit")
        loaded = penreg.load(tmp_path / "fit")
        assert loaded.predict(case.new).equals(res.predict(case.new))
        assert loaded.path.equals(res.path) and loaded.summary().as_text() == res.summary().as_text()
    assert case.data.equals(before)
