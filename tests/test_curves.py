"""s(), pairs() and fuse(), against the truths that made the data."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import penreg
from penreg.curves.levels import partitions
from penreg.matrices.binned import BinnedArray, locate
from penreg.penalties import MCP, SCAD, Lasso, Ridge

QUICK = {"cv": 3, "n_lambdas": 20, "n_jobs": 1}
EVERYTHING = "y ~ s(.) + fuse(.) + pairs(.)"


def table(n=400, seed=0, noise=0.3):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({name: rng.uniform(-1, 1, n) for name in ("bent", "line", "idle")})
    data["g"] = rng.choice(list("abcdef"), n)
    eta = np.sin(3 * data.bent) + data.line + data.g.isin(["b", "e"])
    return data.assign(y=rng.normal(eta, noise)), eta


def selected_terms(res):
    return set(res.importance.index[res.importance > 0])


def test_a_variable_is_dropped_straight_or_curved_and_like_levels_merge():
    (data, _), (new, eta) = table(1000), table(seed=1)
    res = penreg.mcp("y ~ s(.) + fuse(g)", data).fit(select="1se", **QUICK)
    assert [name for name in res.selected if "bent" not in name and "fuse" not in name] == ["s(line)[linear]"]
    effects = res.term_table("g")["effect"].round(9)
    assert effects["b"] == effects["e"] and effects.nunique() == 2
    assert np.mean((res.predict(new) - eta) ** 2) < 0.01


@pytest.mark.parametrize(
    "interaction",
    [
        lambda d: 2 * d.line * d.idle,
        lambda d: np.cos(np.pi * d.line) * np.cos(np.pi * d.idle),  # no product of the two sees it
        lambda d: (d.g.isin(["a", "c"]) - 1 / 3) * np.abs(d.idle) * 3,
    ],
)
def test_a_pair_is_found_and_brings_both_variables(interaction):
    (data, _), (new, eta) = table(800), table(seed=1)
    res = penreg.mcp("y ~ pairs(.)", data.assign(y=data.y + interaction(data))).fit(**QUICK)
    assert np.mean((res.predict(new) - eta - interaction(new)) ** 2) < 0.4 * interaction(new).var()
    for view in res, res.at("1se"):
        pairs = [name.split(":") for name in selected_terms(view) if ":" in name]
        assert any("idle" in pair for pair in pairs)
        for name in itertools.chain(*pairs):
            assert any(each.startswith((f"s({name})", f"{name}[T.")) for each in view.selected)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.sampled_from(["increasing", "decreasing"]), st.sampled_from([2, 3, 10, 1000]))
def test_monotone_holds_everywhere(seed, direction, distinct):
    rng = np.random.default_rng(seed)
    x, z = rng.integers(distinct, size=120) * (rng.random(120) < rng.uniform(0.2, 1)), rng.normal(size=120)
    data = {"x": x, "z": z, "w": rng.normal(size=120), "y": np.sin(7 * x / distinct) * (1 + z)}
    res = penreg.lasso(f"y ~ s(x, monotone='{direction}') + pairs(.)", data).fit(0.003)
    grid = np.concatenate([[-1e9], np.linspace(-1, distinct, 300), [1e9]])
    fitted = res.predict(pd.DataFrame({"x": grid, "z": rng.normal(), "w": 0.0}))
    assert (np.diff(fitted) * (1 if direction == "increasing" else -1) >= -1e-12).all()
    assert fitted.iloc[0] == pytest.approx(fitted.iloc[1]) and fitted.iloc[-1] == pytest.approx(
        fitted.iloc[-2]
    )


def test_an_ordered_factor_merges_only_neighbours_and_its_gaps_stay_apart():
    rng = np.random.default_rng(0)
    codes = rng.integers(-1, 6, 1400)
    size = pd.Categorical.from_codes(codes, list("uzavbw"), ordered=True)
    data = pd.DataFrame({"size": size, "y": rng.normal(np.array([0, 0, 1, 1, 0.2, 0.2, -1])[codes], 0.3)})
    free, rising = (
        penreg.mcp(formula, data, missing="impute").fit(select="1se", **QUICK).term_table("size")["effect"]
        for formula in ("y ~ fuse(size)", "y ~ fuse(size, monotone='increasing')")
    )
    assert pd.factorize(free.round(9))[0].tolist() == [0, 0, 1, 1, 2, 2, 3]
    assert pd.factorize(rising.round(9))[0].tolist() == [0, 0, 1, 1, 1, 1, 2]
    assert rising.iloc[-1] < rising.iloc[0] < rising.iloc[2]


def test_levels_are_ordered_by_their_rates_and_not_by_their_exposures():
    rng = np.random.default_rng(0)
    region = rng.integers(100, size=4000)
    years = rng.uniform(0.5, 1, 4000) * (1 + region / 10)
    data = pd.DataFrame({"region": region, "years": years, "y": rng.poisson(years * (1 + 2 * (region % 2)))})
    res = penreg.mcp("y ~ fuse(region) + offset(log(years))", data, family="poisson")
    rates = res.fit(select="1se", **QUICK).predict({"region": np.arange(100), "years": np.ones(100)})
    assert np.allclose(rates, 1 + 2 * (np.arange(100) % 2), rtol=0.05) and rates.round(9).nunique() == 2


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(1, 7))
def test_each_partition_of_a_chain_is_the_best_of_its_size(seed, count):
    values, weights = np.random.default_rng(seed).random((2, count))

    def squares(starts):
        runs = zip(np.split(values, starts), np.split(weights, starts), strict=True)
        return sum(w @ (v - np.average(v, weights=w)) ** 2 for v, w in runs)

    found = list(partitions(values, weights))
    assert [len(starts) for _, starts in found] == list(range(count))
    for cost, starts in found:
        least = min(map(squares, itertools.combinations(range(1, count), len(starts))))
        assert (cost, squares(starts)) == pytest.approx((least, least), abs=1e-12)


@pytest.mark.parametrize("right", ["s(.) + pairs(.) - g", "fuse(g)"])
def test_noise_scores_no_better_than_the_null_model(right):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(300, 12))).add_prefix("x")
    data = data.assign(g=pd.Categorical(rng.integers(60, size=300)), y=rng.normal(size=300))
    res = penreg.lasso(f"y ~ {right}", data).fit(**QUICK)
    assert res.path["cv_mean"].min() > 0.98 * data.y.var()
    assert res.validate(cv=2).scores.loc["rsquared", "estimate"] < 0.02


def test_folds_score_as_models_that_never_saw_the_held_out_rows():
    data, formula = table(600)[0].eval("y = y + 2 * line * (g == 'a')"), EVERYTHING
    data.loc[0, "line"] = 99  # one fold never sees it, and must code it as `predict` would
    folds, lambdas, errors = np.arange(600) % 2, [0.3, 0.1, 0.03], []
    for fold in 0, 1:
        held = data[folds == fold]
        res = penreg.lasso(formula, data[folds != fold]).fit(lambdas=lambdas, cv=None)
        errors.append([held.y - res.at(each).predict(held) for each in lambdas])
    res = penreg.lasso(formula, data).fit(lambdas=lambdas, cv=folds)
    assert np.allclose(res.path["cv_mean"], np.square(errors).mean(axis=(0, 2)), rtol=1e-5)
    outer = penreg.lasso(formula, data).fit(0.1).validate(cv=folds).scores.loc["deviance", "estimate"]
    assert outer == pytest.approx(res.path["cv_mean"].iloc[1], rel=1e-5)


def test_the_fit_is_the_lasso_of_its_own_columns():
    model = penreg.lasso(EVERYTHING, data := table()[0])
    res, X = model.fit(**QUICK), model.exog.drop(columns="Intercept")
    gradient = (X - X.mean()).T @ (data.y - res.predict(data)) / X.std(ddof=0) / len(X)
    limits, signs = res.lambda_ * res._view.about.problem.factors, np.sign(res.params.iloc[1:])
    assert (gradient.abs() <= limits + 1e-6).all()
    assert np.allclose(gradient[signs != 0], (limits * signs)[signs != 0], atol=1e-6)


def test_units_and_rows_without_weight_change_nothing():
    data = table()[0]
    expected = penreg.lasso(EVERYTHING, data).fit(**QUICK).predict(data)
    wild = table(50, seed=2)[0].assign(y=1e3, bent=50.0)
    changed = (
        pd.concat([data, wild]).assign(w=[7.0] * 400 + [0.0] * 50).eval("line = 1e6 * line\ny = y / 100")
    )
    res = penreg.lasso(EVERYTHING, changed, weights="w").fit(**QUICK)
    assert np.allclose(100 * res.predict(changed[:400]), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("family", "left", "penalty"),
    [
        *(("gaussian", "y", each) for each in (SCAD(), Ridge(), [Lasso(), MCP()])),
        *((each, "y", Lasso()) for each in ("huber", "quantile")),
        *((each, "exp(y)", Lasso()) for each in ("gamma", "tweedie")),
        *((each, "floor(exp(y))", Lasso()) for each in ("poisson", "negative_binomial")),
        *(
            (each, "cut(y, c(-9, 0, 1, 9), ordered_result=True)", Lasso())
            for each in ("multinomial", "ordinal")
        ),
        ("binomial", "I(y > 0.3)", Lasso()),
        ("cox", "Surv(exp(-y), y > -1)", Lasso()),
    ],
)
def test_every_family_and_penalty_follows_the_curve(family, left, penalty):
    data = table(200, noise=0.6)[0].eval("y = y - sin(3 * bent) + 3 * bent**2 - 1")
    model = penreg.Model.from_formula(EVERYTHING.replace("y", left), data, penalty=penalty, family=family)
    res = model.fit(**QUICK | {"n_lambdas": 8})
    new = data[:3].assign(bent=[-0.9, 0, 0.9], line=0, idle=0, g="a")
    fitted = np.reshape(res.predict(new, which="linear"), (3, -1))[:, -1]
    assert res.converged and min(fitted[[0, 2]]) > fitted[1] + 0.5


def test_gaps_unseen_levels_and_saving(tmp_path):
    data = table()[0].eval("y = y + 2 * line * (g == 'a')")
    gappy = data.mask(np.random.default_rng(0).random(data.shape) < 0.1)
    res = penreg.lasso(EVERYTHING, gappy, missing="impute").fit(**QUICK)
    res.save(tmp_path / "fit")
    loaded, new = penreg.load(tmp_path / "fit"), gappy.replace({"g": {"f": "new"}})
    assert "line:g" in selected_terms(res) and loaded.params.equals(res.params)
    assert np.allclose(loaded.predict(new, unseen="average"), res.predict(new, unseen="average"))
    assert res.predict(new, unseen="missing").isna().equals(new.g == "new")
    assert np.allclose([res.predict(data[k : k + 1]).item() for k in range(5)], res.predict(data[:5]))
    limits = res.predict_interval(fresh := table(seed=3)[0].eval("y = y + 2 * line * (g == 'a')"), level=0.5)
    assert 0.4 < fresh.y.between(limits.lower, limits.upper).mean() < 0.75


def test_one_wild_cell_and_a_long_tail_do_no_harm():
    (data, _), (new, eta) = table(500), table(seed=1)
    data.loc[0, "line"] = 99
    res = penreg.lasso("y ~ s(.)", data).fit(**QUICK)
    assert np.mean((res.predict(new) - eta) ** 2) < 0.01
    assert res.term_table("line").index.max() <= 1
    rng = np.random.default_rng(0)
    x = np.exp(1.8 * rng.normal(size=8000))
    rates = penreg.lasso("y ~ s(x)", {"x": x, "y": rng.poisson(0.3 * x**0.1)}, family="poisson").fit(**QUICK)
    assert 0.5 < rates.predict({"x": [x.max()]}).item() / (0.3 * x.max() ** 0.1) < 1.4
    straight = penreg.lasso("y ~ s(x)", {"x": x[:900], "y": rng.normal(x[:900])}).fit(**QUICK)
    assert straight.predict({"x": [x[:900].max()]}).item() == pytest.approx(x[:900].max(), rel=0.02)


def test_a_curve_is_smooth_unless_the_data_show_a_step():
    data = table(3000)[0].eval("y = y + (line > 0.3)")
    res = penreg.lasso("y ~ s(.)", data).fit(**QUICK)
    steps = [name for name in res.selected if " to " in name]
    assert steps and all(name.startswith("s(line)[0.") for name in steps)
    assert np.count_nonzero(np.diff(np.sign(np.diff(res.term_table("bent")["effect"])))) == 2


def test_a_cell_with_a_few_outliers_gets_no_effect():
    data = table(1500)[0].assign(h=lambda d: np.where(d.index % 30 == 0, "rare", "usual"))
    data.loc[0, "y"] += 30
    data.loc[1, ["g", "y"]] = "lone", -30
    res = penreg.lasso("y ~ s(.) + pairs(.)", data).fit(**QUICK)
    assert (res.predict(data[:2]) - table(1500)[1][:2]).abs().max() < 1.2


def test_a_twin_stays_only_if_it_matters():
    data = table(3000)[0].eval("twin = bent + 0.03 * idle")
    for size, kept in (0.1, 1), (2.0, 2):
        res = penreg.lasso("y ~ s(.) - idle", data.eval(f"y = y + {size} * idle")).fit(**QUICK)
        assert len({"bent", "twin"} & selected_terms(res)) == kept


def test_four_bands_stay_four():
    rng = np.random.default_rng(0)
    codes = rng.integers(40, size=8000)
    data = {"k": pd.Categorical(codes, ordered=True), "g": pd.Categorical(rng.permutation(40)[codes])}
    data["y"] = rng.poisson(np.array([0.5, 1, 1.6, 2.6])[codes // 10])
    for name in "kg":
        res = penreg.lasso(f"y ~ fuse({name})", data, family="poisson").fit(**QUICK)
        assert res.term_table(name)["group"].max() == 4


def test_knots_and_limits_are_kept():
    data = table(1500)[0].eval("y = y + 2 * line * idle + bent * line + (g == 'a') / 2 - (g == 'c')")
    res = penreg.lasso("y ~ s(bent, knots=c(-0.5, 0.5)) + fuse(g, max_groups=3) + pairs(., max=1)", data).fit(
        **QUICK
    )
    assert res.term_table("bent").index.tolist() == [data.bent.min(), -0.5, 0.5, data.bent.max()]
    assert res.term_table("bent")["effect"].diff().gt(0).tolist() == [False, False, True, False]
    assert res.term_table("g")["effect"].round(9).nunique() == 3
    assert [name for name in selected_terms(res) if ":" in name] == ["line:idle"]


@pytest.mark.parametrize("option", ["weights", "freq_weights"])
def test_whole_weights_equal_repeated_rows(option):
    data = table()[0].eval("y = y + 2 * line * idle").assign(n=np.random.default_rng(1).integers(1, 5, 400))
    weighted = penreg.lasso(EVERYTHING, data, **{option: "n"}).fit(0.01)
    repeated = penreg.lasso(EVERYTHING, data.loc[data.index.repeat(data.n)].drop(columns="n")).fit(0.01)
    assert np.allclose(weighted.predict(data), repeated.predict(data), atol=1e-4)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_matrix_held_as_codes_gives_the_same_fit(family, monkeypatch):
    data = table(600)[0].eval("y = floor(exp(y / 2 + line * (g == 'a') + bent * line))")
    formula, new = "y ~ s(.) + pairs(.) - idle + poly(idle, 2):g", data.replace({"g": {"f": "new"}})
    dense = penreg.lasso(formula, data, family=family).fit(**QUICK)
    monkeypatch.setattr("penreg.curves.search.MOST_HELD", 0)
    monkeypatch.setattr("penreg.solver.solver.screens", lambda _: True)
    coded = (model := penreg.lasso(formula, data, family=family)).fit(**QUICK)
    assert isinstance(model._training.observations.exog, BinnedArray) and "line:g" in selected_terms(coded)
    assert np.allclose(coded.path["cv_mean"], dense.path["cv_mean"], rtol=1e-3)
    assert np.allclose(coded.predict(), dense.predict(data), rtol=1e-3) and coded.summary()
    design = model._training.design
    frame = design.frame(design.table(new), design.inputs, np.ones(len(new), dtype=bool))
    held, lazy = (design.encode(frame, "average", most).exog for most in (10**9, 0))
    assert np.allclose(lazy[:], held) and np.allclose(lazy[5:9, [7, 2]], held[5:9, [7, 2]])


def test_limits_hold_the_true_effect():
    held = []
    for seed in range(6):
        data = table(500, seed, noise=1)[0].eval("y = y + 2 * line * idle")
        res = penreg.lasso("y ~ s(.) + pairs(line, idle)", data).fit(0.05, n_lambdas=3)
        curve, levels = res.term_table("bent", level=0.8), res.term_table("g", level=0.8)
        truths = np.sin(3 * curve.index) - np.sin(3 * data.bent).mean()
        high = levels.index.isin(["b", "e"]) - data.g.isin(["b", "e"]).mean()
        held += [
            *(curve.lower.lt(truths) & curve.upper.gt(truths)),
            *(levels.lower.lt(high) & levels.upper.gt(high)),
        ]
        assert (
            curve.effect.between(curve.lower, curve.upper).all() and (curve.upper - curve.lower).mean() < 0.5
        )
    assert 0.7 < np.mean(held) < 0.93
    assert res.term_table("line:idle", level=0.8).eval("upper > lower").all()
    assert res.plot_terms("bent", level=0.8)[0].collections


@settings(max_examples=50, deadline=None, derandomize=True)
@given(*[st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=80)] * 2)
def test_a_numbers_code_is_the_last_knot_at_or_below_it(knots, numbers):
    knots, numbers = np.unique(knots), np.append(numbers, knots)
    assert (locate(numbers, knots) == np.maximum(np.searchsorted(knots, numbers, "right") - 1, 0)).all()


def test_a_date_counts_days():
    data = table()[0].assign(bent=lambda d: (100 * d.bent).round())
    dated = data.assign(bent=pd.to_datetime(data.bent, unit="D"))
    numbers, dates = (
        penreg.lasso("y ~ s(bent) + pairs(bent, g)", d).fit(0.02).predict(d) for d in (data, dated)
    )
    assert np.allclose(numbers, dates) and dates.std() > 0.5


def test_a_relaxed_curve_stays_monotone():
    res = penreg.lasso("y ~ s(bent, monotone='increasing')", table()[0]).fit(relax=[0], **QUICK)
    assert (np.diff(res.predict({"bent": np.linspace(-1, 1, 200)})) >= -1e-12).all()


@pytest.mark.parametrize("distinct", [2, 3, 1000])
def test_an_unpenalized_curve_is_least_squares_on_independent_columns(distinct, tmp_path):
    data = table()[0].assign(bent=lambda d: np.floor((d.bent + 1) / 2 * distinct))
    model = penreg.lasso("y ~ s(bent) + s(idle)", data, penalty_factor={"bent": 0})
    res, X = model.fit(lambda_=10), model.exog.filter(regex="Intercept|bent")
    coefs, _, rank, _ = np.linalg.lstsq(X, data.y, rcond=None)
    assert rank == X.shape[1] >= min(distinct, 17)
    assert np.allclose(res.explain(data).sum(axis=1), X @ coefs, atol=1e-5)
    assert res.test_terms().loc["s(bent)", "pvalue"] < 1e-6
    res.save(tmp_path / "fit")
    assert np.allclose(penreg.load(tmp_path / "fit").predict(data), X @ coefs, atol=1e-5)


def test_a_variable_that_is_kept_out_stays_out_of_pairs():
    data = table()[0].eval("y = y + 3 * line * idle")
    res = penreg.lasso(EVERYTHING, data, penalty_factor={"idle": np.inf}).fit(**QUICK)
    assert res.selected and not any("idle" in name for name in res.selected)


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        ("s(.) - idle", "g s(bent) s(line)"),
        ("fuse(.) - idle", "fuse(g) bent line"),
        ("s(.) - line + line - idle", "g s(bent) line"),
        ("s(exp(line)) + line:g + fuse(g)", "fuse(g) s(exp(line)) line:g"),
        ("pairs(.) - idle - g + line", "line s(bent)"),
    ],
)
def test_the_terms_of_a_formula(right, terms):
    names = penreg.lasso(f"y ~ {right}", table(60)[0]).exog_names[1:]
    labels = {name.split("[")[0] for name in names if "]:" not in name}
    assert labels == set(terms.split())


def test_the_callers_own_function_wins():
    def s(x):
        return x * x

    assert penreg.lasso("y ~ s(line)", table(60)[0]).exog_names == ["Intercept", "s(line)"]


@pytest.mark.parametrize(
    ("right", "options", "message"),
    [
        ("s(g)", {}, "For a factor, use fuse"),
        ("s(line, k=5)", {}, "chooses the knots"),
        ("s(line, bent)", {}, "write pairs"),
        ("pairs(line)", {}, "two or more"),
        ("s(. - idle)", {}, r"write s\(\.\) - x"),
        ("s(line):g", {}, "part of an interaction"),
        ("s(., knots=0)", {}, "belong to one variable"),
        ("s(line, knots=c(0, 5))", {}, "knot at 5, outside its range"),
        ("s(line, knots='a')", {}, "finite numbers"),
        ("fuse(g, max_groups=1)", {}, "max_groups must be"),
        ("log(s(line))", {}, "stand alone"),
        ("s(line, monotone='up')", {}, '"increasing" or'),
        ("s(line) + fuse(line)", {}, "two different shapes"),
        ("s(poly(line, 2))", {}, "one number for each row"),
        ("fuse(g, monotone='increasing')", {}, "have an order"),
        ("s(line, monotone='increasing') + pairs(line, g)", {}, "a pair could undo"),
        ("s(line)", {"bounds": {"line": (0, None)}}, "monotone= instead"),
        ("s(line)", {"penalty_factor": [1.0]}, "dict by term"),
        ("s(line)", {"groups": [0]}, 'only be "terms"'),
    ],
)
def test_refusals(right, options, message):
    with pytest.raises(ValueError, match=message):
        penreg.lasso(f"y ~ {right}", table(60)[0], **options)


def test_too_wide_a_search_and_dask_are_refused():
    wide = pd.DataFrame(np.eye(502)).add_prefix("x")
    with pytest.raises(ValueError, match="at most 500 variables"):
        penreg.lasso("x0 ~ pairs(.)", wide)
    dask = pytest.importorskip("dask.dataframe")
    with pytest.raises(ValueError, match="cannot be fitted on Dask data"):
        penreg.lasso("y ~ s(.)", dask.from_pandas(table(60)[0], 2))


def test_a_few_unrounded_values_get_no_knots():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 3000)
    x[40:] = x[40:].round()
    res = penreg.lasso("y ~ s(x)", {"x": x, "y": np.sin(2 * x) + rng.normal(size=3000)}).fit(**QUICK)
    found = res.predict({"x": np.arange(0, 10.5, 0.5)}).to_numpy()
    assert np.ptp(found) > 1
    assert np.abs(found[1::2] - (found[:-1:2] + found[2::2]) / 2).max() < 1e-9
