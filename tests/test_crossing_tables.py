"""Random combinations of terms, families, tuning and what follows a fit, from an untidy table.

Each step gives a checked answer, or a refusal that docs/combinations.md lists. Set PENREG_DRAWS for more.
"""

import os
import re
import sqlite3
import warnings
from contextlib import closing
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import penreg
from penreg.families import FineGray, Huber, NegativeBinomial, Quantile, Tweedie
from penreg.penalties import MCP, Lasso

DRAWS = int(os.environ.get("PENREG_DRAWS", "40")) * 2 // 5
HARD_DRAWS = [616, 624]  # collinear columns in a Cox refit; a dot and cv_groups on a Polars table
# Before any comma, a name is that of a row of the manual's table.
OUTCOMES = {
    "gaussian": ("amount", "gaussian"),
    "gaussian, of changes": ("I(amount - lag(amount, by=NULL))", "gaussian"),
    "several responses": ("amount + count", "gaussian"),
    "binomial": ("flag", "binomial"),
    "binomial, of trials": ("cbind(count, failures)", "binomial"),
    "Poisson": ("count", "poisson"),
    "gamma": ("time", "gamma"),
    "multinomial": ("grade", "multinomial"),
    "Cox": ("Surv(time, status == 1)", "cox"),
    "Cox, with late entry": ("Surv(entry, entry + time, status == 1)", "cox"),
    "Huber": ("amount", "huber"),
    "Huber, given": ("amount", Huber(1.0)),
    "quantile": ("amount", "quantile"),
    "quantile, given": ("amount", Quantile(0.7, bandwidth=0.3)),
    "negative binomial": ("count", "negative_binomial"),
    "negative binomial, given": ("count", NegativeBinomial(alpha=0.4)),
    "Tweedie": ("I(count * time)", "tweedie"),
    "Tweedie, given": ("I(count * time)", Tweedie(1.2)),
    "ordinal": ("grade", "ordinal"),
    "ordinal, of numbers": ("pmin(count, 3)", "ordinal"),
    "Fine-Gray": ("Surv(time, status)", FineGray(1)),
    "Fine-Gray, recoded": ("Surv(time, 9 - status)", FineGray(8, censored=9)),
    "statsmodels' own": ("flag", sm.families.Binomial(sm.families.links.Probit())),
}
TERMS = {
    "a": [
        *["a"] * 4,
        *["s(a)", "s(a, monotone='increasing')", "s(exp(-a), monotone='decreasing')"],
        *["poly(a, 2)", "cut(a, c(-Inf, 0, 1, Inf))"],
    ],
    "b": [*["b"] * 4, "s(b)", "b + lag(b, by=NULL)", "lag(b, 0:2, by=site)", "b + a:b", "ns(b, df=3)"],
    "g": [*["g"] * 4, "fuse(g)", "g + g:c", "g + fuse(size)", "g + fuse(size, monotone='increasing')"],
    "more": [
        *["c"] * 3,
        *["c + pairs(a, b, g)", "c + offset(shift)", "c + s(dose)", "c + s(day)", "c + as.numeric(day)"],
        *["c + absorb(site)", "c + absorb(site) + absorb(year)", "c + absorb(site:year)"],
    ],
}
DOTS = [".", "s(.)", "fuse(.)", "s(.) + fuse(.)", ". + pairs(.)", "s(.) + fuse(.) + pairs(.)"]
MAKERS = {
    "lasso": penreg.lasso,
    "elastic net": penreg.elastic_net,
    "elastic net, candidates": partial(penreg.elastic_net, l1_ratio=[0.3, 1]),
    "ridge": penreg.ridge,
    "heaviside": penreg.heaviside,
    "concave": penreg.mcp,
    "concave, SCAD": penreg.scad,
    "concave, candidates": partial(penreg.mcp, r=[1.5, 3]),
    "concave, mixed candidates": partial(penreg.Model.from_formula, penalty=[Lasso(), MCP(r=2)]),
}
RELATED = {  # what each adds to the formula and to the options
    "cluster": ("", {"cluster": "subject"}),
    "two ways": ("", {"cluster": ["subject", "week"]}),
    "period": ("", {"time": "week"}),
    "copies": ("", {"freq_weights": "copies"}),
    "random": (" + (1 | team)", {}),
    "sets": (" + strata(team)", {}),
    "imputed": ("", {}),
}
SEARCHED = r"\b(s|pairs|fuse)\("
SURVIVAL, CLASSES = ("Cox", "Fine-Gray"), ("binomial", "multinomial", "ordinal", "statsmodels' own")


def table(rng, n):
    a, b, c = rng.normal(size=(3, n))
    g, site = rng.integers(4, size=n), rng.permutation(n) % 6
    eta = 0.6 * a + 0.3 * np.abs(b) - 0.5 * (g > 1) + site / 10
    data = pd.DataFrame({"a": a, "b": b, "c": 1000 + 50 * c, "g": np.array(["n'1", "e", "s", "w $"])[g]})
    data = data.assign(
        size=pd.Categorical.from_codes(rng.integers(3, size=n), ["S", "M", "L"], ordered=True),
        dose=rng.choice([0, 0.5, 2], n, p=[0.7, 0.2, 0.1]),
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(400, size=n), "D"),
        site=site,
        year=rng.integers(2020, 2022, n),
        ward=rng.choice(["x", "y"], n),
        shift=rng.normal(0, 0.2, n),
        w=rng.uniform(0.5, 2, n),
        subject=rng.integers(n // 3, size=n),
        amount=rng.normal(eta),
        flag=rng.logistic(eta) > 0.3,
        count=rng.poisson(rng.gamma(3, np.exp(eta) / 2)),
        failures=1 + rng.poisson(2, n),
        entry=rng.integers(3, size=n) / 4,
        time=np.ceil(20 * rng.exponential(np.exp(-eta))) / 10,
        status=rng.choice(3, n, p=[0.2, 0.6, 0.2]),
        grade=pd.cut(rng.logistic(eta), [-np.inf, -0.3, 1, np.inf], labels=["low", "mid", "high"]),
    )
    for name in "b", "g":
        data.loc[rng.random(n) < 0.08, name] = None
    return data.assign(week=data.index // 7, team=data.index % 25, copies=1 + data.index % 3)


def limited(right):
    """With the options that cap what a search may find."""
    for plain, capped in [
        ("s(b)", "s(b, knots=c(-0.5, 0.5))"),
        ("fuse(g)", "fuse(g, max_groups=2)"),
        ("pairs(a, b, g)", "pairs(a, b, g, max=1)"),
    ]:
        right = right.replace(plain, capped)
    return right


def draw(seed):
    rng = np.random.default_rng(seed)

    def pick(choices):
        return choices[rng.integers(len(choices))]

    def some(**shares):
        return {name: value for name, (share, value) in shares.items() if rng.random() < share}

    outcome, maker = pick(list(OUTCOMES)), pick([*MAKERS, "lasso", "lasso", "concave"])
    (left, family), kind, dotted = OUTCOMES[outcome], outcome.split(",")[0], rng.random() < 0.15
    right = f"{pick(DOTS)} - c + c" if dotted else " + ".join(pick(choices) for choices in TERMS.values())
    options = {"family": family} | some(
        missing=(0.5, "impute"),
        coding=(0.25, "levels"),
        weights=(0.4, "w"),
        offset=(0.1, "shift"),
        groups=(0.1, "terms"),
        penalty_factor=(0.15, {"c": pick([0, 3])}),
        bounds=(0.1, {"c": (0, None)}),
        standardize=(0.05, False),
        rescale=(0.1, False),
        ties=(0.3 * (kind in SURVIVAL), "breslow"),
    )
    right += " + strata(ward)" * (kind in SURVIVAL and rng.random() < 0.3)
    other_score = "concordance" if kind in SURVIVAL else "class" if kind in CLASSES else "mae"
    arguments = {"cv": 3, "n_lambdas": 6, "lambda_min_ratio": 0.02, "n_jobs": 1} | some(
        swaps=(0.15, True),
        relax=(0.12, pick([[0, 1], [0.5], True])),
        adaptive=(0.12, True),
        cv_groups=(0.2, "subject"),
        cv_repeats=(0.1, 2),
        scoring=(0.2, other_score),
        select=(0.3, pick(["1se", "bic", "mfdr"])),
        max_df=(0.05 * (maker not in ("ridge", "heaviside")), 8),
    )
    steps = [STEPS[k] for k in rng.choice(len(STEPS), 3, replace=False)] + [followed] * (kind in SURVIVAL)
    data = table(rng, pick([200, 300]))
    subjects, new = data["subject"], table(rng, 90)
    related = None if seed in HARD_DRAWS else pick([*RELATED, None, None, None])
    if related == "sets" and outcome != "binomial":
        related = "cluster"
    if related in ("cluster", "two ways") and "by=NULL" in left + right:
        related = "copies"
    if related in ("imputed", "period") and "lag(" in left + right:
        related = "copies"
    if related == "imputed" and outcome == "binomial" and "absorb(" in right:  # which may be conditional
        related = "cluster"
    right += RELATED.get(related, ("",))[0]
    options |= RELATED.get(related, ("", {}))[1]
    if seed not in HARD_DRAWS:
        right = pick([right, limited(right)])
        steps.append(pick([banded, calibrated, proportional if kind in SURVIVAL else weighed]))
    if "groups" in options and not re.search(SEARCHED, right) and seed not in HARD_DRAWS:
        options.pop("penalty_factor", None)
        options.pop("bounds", None)
        sets = {"first": ["g", "c", "absent"], "second": ["c", "b"]}
        options |= {"groups": pick(["terms", sets]), "within": pick([0, 0.5, [0.2, 1]])}
    formula = f"{left} ~ {right}"
    if dotted:
        named = {*"abcg", *re.findall(r"\w+", formula), *re.findall(r"\w+", str(options | arguments))}
        data = data[[name for name in data if name in named]]
    ordered = "size" in right or left == "grade"  # Polars would lose their order
    given = pl.from_pandas(data) if rng.random() < 0.15 and not ordered else data
    if related == "imputed":
        given = [data.fillna({"b": each, "g": "e"}) for each in (-0.3, 0.4)]
    return SimpleNamespace(**locals(), times=[0.5, 1] if kind in SURVIVAL else None)


def axes():
    return Figure().subplots()


def moved(res, case):
    between = res.at(np.sqrt(res.lambdas[0] * res.lambdas[-1]))
    assert between.converged and np.isfinite(between.family_params).all()
    assert res.candidates["difference"].abs().min() == 0
    assert res.at("1se").lambda_ >= res.at("min").lambda_


def multiplied(res, case):
    exog, linear = res.model.exog, res.predict(which="linear")
    assert list(exog) == list(res.params.index)
    rest = linear.loc[exog.index] - exog @ res.params
    if not any(word in case.formula for word in ("absorb(", "offset(", "|")) and "offset" not in case.options:
        assert_allclose(rest, 0, atol=1e-7)


def unfamiliar(res, case):
    new = case.new.dropna().assign(g="never seen")
    with pytest.raises(ValueError, match="unseen="):
        res.predict(new)
    assert res.predict(new, unseen="missing").isna().all(axis=None)
    assert np.isfinite(res.predict(new, unseen="average")[-10:]).all(axis=None)


def scored(res, case):
    found = res.score(case.new, times=case.times)
    assert np.isfinite(found["deviance"])
    held_out = res.validate(data=case.new, times=case.times)
    assert_allclose(held_out.scores["estimate"], found, atol=1e-9)


def validated(res, case):
    late = "late" in case.outcome
    found = res.validate(cv=2, times=None if late else case.times)
    assert (
        np.isfinite(found.scores.loc["deviance", :"estimate"]).all()
        and "deviance" in found.summary().as_text()
    )
    plots = [found.plot_calibration, found.plot_lift, found.plot_roc, found.plot_risk_groups]
    offers = plots[3:] if late else plots[: 4 if case.times else 3 if case.kind in CLASSES else 2]
    if case.related != "sets":  # whose fit predicts no probabilities
        assert case.pick(offers)(ax := axes()) is ax


def bounded(res, case):
    limits = res.predict_interval(case.new, 0.8).dropna()
    assert len(limits) and (limits["lower"] <= limits["upper"]).all(axis=None)
    assert case.loaded.predict_interval(case.new, 0.8).dropna().equals(limits)


def followed(res, case):
    incidence = res.predict_incidence(case.new, [0.5, 1]).dropna()
    assert len(incidence) and (np.diff(incidence, prepend=0, append=1) >= 0).all()
    assert_allclose(case.loaded.predict_incidence(case.new, [0.5, 1]).dropna(), incidence, 1e-12)
    assert_allclose(res.predict_survival(case.new, [0.5, 1]).dropna(), 1 - incidence, atol=1e-12)
    if "lag(" not in case.right:
        query = f"SELECT {res.to_sql(time=1)} FROM new"
        found = duckdb.from_df(case.new).query("new", query).df().squeeze().dropna()
        assert_allclose(found, 1 - incidence[1], atol=1e-8)


def estimated(res, case):
    table = res.effects("c", cluster=case.subjects.to_numpy() if case.seed % 2 else None)
    found = table.iloc[0]
    # With a slope for every level among the controls, those slopes add up to that of c.
    slopes = {name for name in res.params.index if name.startswith("g[") and name.endswith(":c")}
    if slopes and "coding" in case.options and slopes <= set(table.attrs["controls"].get("c", slopes)):
        assert found[["estimate", "lower", "upper"]].isna().all()
        return
    assert found["lower"] < found["estimate"] < found["upper"] and 0 <= found["pvalue"] <= 1
    assert res.plot_effects(table, ax := axes()) is ax


def jointly_tested(res, case):
    pvalues = res.test_terms()["pvalue"].dropna()
    assert len(pvalues) and pvalues.between(0, 1).all()


def contrasted(res, case):
    row = case.new.dropna()[:1]
    there, back = res.contrast(row.assign(c=1100), row), res.contrast(row, row.assign(c=1100))
    assert np.ravel(there["estimate"])[0] == pytest.approx(-np.ravel(back["estimate"])[0])


def stable(res, case):
    found = res.stability(4, threshold=1, n_splits=2)
    assert found["frequency"].between(0, 1).all() and res.plot_stability(found, ax := axes()) is ax


def screened(res, case):
    assert res.mfdr()["mfdr"].between(0, 1).all()


def refitted(res, case):
    last = res.at(res.lambdas[-1])
    try:
        found = last.refit()
    except ValueError as error:
        if "no single, finite unpenalized fit" not in str(error):
            raise
        singular = np.linalg.matrix_rank(last.model.exog[last.selected].diff()[1:]) < len(last.selected)
        assert singular or last._view.about.design.absorbed or last._view.about.family.separates
        return
    assert set(found.selected) <= set(last.selected) and found.deviance <= last.deviance * (1 + 1e-6)


def explained(res, case):
    parts, linear = res.explain(case.new), res.predict(case.new, which="linear")
    total = (
        parts.sum(axis=1, skipna=False)
        if linear.ndim == 1
        else parts.T.groupby(level=0, sort=False).sum(min_count=1).T
    )
    assert_allclose(total, linear, atol=1e-8)
    assert (res.importance >= 0).all(axis=None) and len(res.term_table("c"))
    assert_allclose(case.loaded.explain(case.new), parts, atol=1e-12)
    assert_allclose(case.loaded.importance.loc[res.importance.index], res.importance, atol=1e-12)


def deployed(res, case):
    dialect = case.pick(["sqlite", "duckdb"])
    which = "linear" if case.kind == "statsmodels' own" else case.pick(["linear", "mean"])
    new = case.new.assign(g=case.new["g"].mask(case.new.index % 9 == 0, "never seen"))
    unseen = case.pick(["missing", "average"])
    expected = res.predict(new, which=which, unseen=unseen)
    expressions = res.to_sql(dialect, which=which, unseen=unseen)
    query = (
        f"SELECT {expressions if isinstance(expressions, str) else ', '.join(expressions.values())} FROM new"
    )
    if dialect == "duckdb":
        found = duckdb.from_df(new).query("new", query).df()
    else:
        with closing(sqlite3.connect(":memory:")) as database:
            new.to_sql("new", database)
            found = pd.read_sql(query, database)
    # SQL cannot see the row before, whose gaps make a prediction missing even if no lag is selected.
    rows = expected.notna().to_numpy().reshape(len(new), -1)[:, 0] | ("lag(" not in case.right)
    assert_allclose(found.to_numpy(float).squeeze()[rows], expected[rows], atol=1e-8)


def banded(res, case):
    found = res.term_table("c", level=0.9).dropna()
    assert ((found["lower"] <= found["effect"] + 1e-9) & (found["effect"] <= found["upper"] + 1e-9)).all()


def held_out(res, case):
    return res.validate(data=case.new, times=case.times and case.times[0])


def calibrated(res, case):
    found = held_out(res, case).calibration(by="ward").dropna()
    assert len(found) and (found["lower"] <= found["upper"]).all()


def weighed(res, case):
    found = held_out(res, case).net_benefit([0.2, 0.5])
    assert list(found) == ["model", "all"] and (found <= 1).all(axis=None)


def proportional(res, case):
    last = res.at(res.lambdas[-1])
    try:
        assert last.test_ph()["pvalue"].dropna().between(0, 1).all()
    except ValueError as error:  # as for `refitted`; or under max_df, nothing is selected
        assert re.search("collinear|selected", str(error))


def drawn(res, case):
    plots = [
        res.plot_path,
        res.plot_cv,
        res.plot_coef,
        partial(res.plot_terms, "a" if case.seed % 2 else "c"),
    ]
    ax = axes()
    assert case.pick(plots)(ax=ax) in (ax, ax.figure)


STEPS = [
    *[moved, multiplied, unfamiliar, scored, validated, bounded, estimated, jointly_tested],
    *[contrasted, stable, screened, refitted, explained, deployed, drawn],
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
    has, offers, kind = case.right.__contains__, offered(case.outcome), case.kind
    asks = {*case.options, *case.arguments, case.arguments.get("select")}
    blocks, penalty = kind in ("several responses", "multinomial"), case.maker.split(",")[0]
    selects, step = penalty not in ("ridge", "heaviside"), penalty == "heaviside"
    searched = bool(re.search(SEARCHED, case.right))
    absorbs = "absorb" in offers or case.outcome == "negative binomial, given"
    random, sets, late = case.related == "random", case.related == "sets", "late" in case.outcome
    smooth = kind not in (*SURVIVAL, "several responses", "multinomial", "ordinal", "Huber", "quantile")
    absorbs |= random and smooth
    no_rate = "mfdr" not in offers or not selects or searched or has("absorb(") or "groups" in asks
    no_rate |= random or sets
    inference = {"is not available": "effects" not in offers or has("pairs(")}
    two_classes = kind in ("binomial", "statsmodels' own")
    rules = {
        None: {
            "absorb.. is not available": has("absorb(") and not absorbs,
            "is not available for": random and not smooth,
            "needs a single response": blocks and ("groups" in asks or has("monotone")),
            "bounds cannot hold": blocks and "bounds" in asks,
            "Heaviside acts on single": step and blocks,
            "cannot be used with standardize=False": "groups" in asks and (step or "standardize" in asks),
            "swaps=True cannot": "swaps" in asks
            and (step or (penalty == "concave" and (blocks or "groups" in asks))),
            "An offset would add": (has("offset(") or "offset" in asks) and kind == "multinomial",
            "which a pair could undo": has("pairs(") and bool(re.search(r"a\)?, monotone", case.right)),
            "mfdr. is not available": "mfdr" in asks and (no_rate or "adaptive" in asks),
        },
        scored: {"enter late": late},
        banded: {"is not available": "effects" not in offers},
        calibrated: {"enter late": late, "conditional logit": sets},
        weighed: {"Net benefit needs|conditional logit": not two_classes or sets},
        bounded: {"is for a measured response": "predict_interval" not in offers},
        followed: {"predict_incidence": kind == "Fine-Gray"},
        estimated: inference,
        jointly_tested: inference,
        contrasted: inference,
        stable: {"is not available": not selects or has("pairs(")},
        screened: {"is not available": no_rate or "adaptive" in asks},
        deployed: {"lag": res is not None and any("lag(" in name for name in res.selected)},
    }
    return {step: "|".join(words for words, holds in each.items() if holds) for step, each in rules.items()}


@pytest.mark.parametrize("seed", sorted({*range(DRAWS), *HARD_DRAWS}))
def test_a_draw(seed, tmp_path):
    case = draw(seed)
    print(case.maker, case.formula, case.options, case.arguments)
    before = case.data.copy()

    def fit():
        return MAKERS[case.maker](case.formula, case.given, **case.options).fit(**case.arguments)

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings(
            "ignore",
            "There are only .* clusters|The scores leave out|.* cannot be estimated|The path ends early",
        )
        warnings.filterwarnings("ignore", ".*cv_groups")  # advice on rows that may be dependent
        if words := refusals(case)[None]:
            with pytest.raises(ValueError, match=words):
                fit()
            return
        res = fit()
        assert res.path["converged"].all()
        res.save(tmp_path / "fit")
        case.loaded = loaded = penreg.load(tmp_path / "fit")
        assert loaded.predict(case.new).equals(res.predict(case.new))
        assert loaded.path.equals(res.path) and loaded.summary().as_text() == res.summary().as_text()
        assert loaded.family_params.equals(res.family_params) and loaded.candidates.equals(res.candidates)
        for step in case.steps:
            if words := refusals(case, res).get(step):
                with pytest.raises(ValueError, match=words):
                    step(res, case)
            else:
                step(res, case)
    assert case.data.equals(before)
