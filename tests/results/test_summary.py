"""What a summary says, in each of its forms."""

import re
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import penreg
from penreg.penalties import MCP, Ridge
from tests.cases import simulate
from tests.tables import FAMILIES

IRIS = penreg.datasets.load("iris")
AWKWARD = ["<b>", "$x$", "_x", "a&b_%", "[1]", "a\\b^c~{d}#"]


def flat(res, **options):
    return " ".join(str(res.summary(**options)).split())


def figure(text, label):
    return float(re.search(rf"{re.escape(label)} (\S+)", text)[1].replace(",", ""))


@pytest.fixture(scope="module")
def awkward():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(30, len(AWKWARD))), columns=AWKWARD)
    return penreg.Model(X.sum(axis=1).rename("<i>y"), X, penalty=MCP()).fit(0.01).summary()


def test_the_figures_at_lambda_zero_are_those_of_least_squares():
    formula = "sepal_length ~ species + petal_width"
    text, ols = flat(penreg.mcp(formula, IRIS).fit(0)), smf.ols(formula, IRIS).fit()
    expected = {
        "Observations:": ols.nobs,
        "Df model:": ols.df_model,
        "Df residuals:": ols.df_resid,
        "R-squared:": ols.rsquared,
        "Residual SD:": np.sqrt(ols.scale),
        "Log-likelihood:": ols.llf,
        "AIC:": ols.aic,
        "BIC:": ols.bic,
        **ols.params,
    }
    notes = text.index("Formula:")
    assert {label: figure(text[:notes], label) for label in expected} == pytest.approx(expected, rel=1e-3)
    slope = ols.params["petal_width"]
    assert f"petal_width {slope:.4f} {slope * IRIS['petal_width'].std(ddof=0):.4f}" in text


def test_it_lists_absorbed_factors_and_what_they_leave_out():
    data = IRIS.assign(count=(IRIS.petal_length // 2).astype(int), tall=(IRIS.species == "virginica") * 1.0)
    text = flat(
        penreg.lasso("count ~ sepal_width + tall + absorb(species)", data, family="poisson").fit(0.01)
    )
    assert "Absorbed: species (3)" in text
    assert "Set aside 50 rows" in text
    assert "Constant within the absorbed factors, so left out: tall." in text
    assert "Within R-squared" in flat(
        penreg.lasso("sepal_length ~ sepal_width + absorb(species)", data).fit(0.01)
    )


def test_it_says_how_lambda_was_chosen():
    res = penreg.mcp("sepal_length ~ .", IRIS, r=2).fit(cv=5, n_lambdas=20)
    rules = {"min": "cross-validation", "1se": "CV, within one SE", "ebic": "least EBIC", 0.1: "request"}
    for rule, words in rules.items():
        assert f"Chosen by: {words}" in flat(res.at(rule))
    view = res.at("1se")
    text, row = flat(view), view.path.loc[view.lambda_]
    assert "Penalty: MCP(r=2)" in text
    assert f"5-fold cross-validation scores best at lambda {res.lambda_min:.4g}" in text
    assert figure(text, "CV squared error:") == pytest.approx(row["cv_mean"], rel=1e-3)
    held = res.at("mfdr")
    assert figure(flat(held).replace(". At", " "), "Marginal FDR:") == pytest.approx(
        res.mfdr()["mfdr"][held.lambda_], abs=1e-3
    )
    assert "CV squared error" not in flat(res.at(0.1))
    assert repr(view) == (
        f"<penreg.Results: gaussian, MCP(r=2), lambda {view.lambda_:.4g} (1se), "
        f"{len(view.selected)} of 5 columns selected>"
    )


def test_it_accounts_for_rows_and_columns():
    data = IRIS.assign(w=np.arange(150) % 50, flat=1.0, known=0.5)
    data.loc[1:3, "sepal_width"] = data.loc[3:4, "petal_width"] = np.nan
    options = {"penalty_factor": {"species": np.inf, "sepal_width": 0}, "bounds": {"petal_length": (0, 0.1)}}
    text = flat(penreg.lasso("sepal_length ~ .", data, weights="w", offset="known", **options).fit(0.01))
    for words in [
        "Observations: 143",
        "Dropped 4 rows with missing values, in sepal_width (3), petal_width (2).",
        "Dropped 3 rows of zero weight.",
        "Unpenalized: sepal_width.",
        "Kept out: species[T.versicolor], species[T.virginica].",
        "Constant, so left out: flat.",
        "At a bound: petal_length.",
        "Offset: known.",
    ]:
        assert words in text


def test_it_reports_an_early_end_and_a_missed_tolerance():
    model = penreg.lasso("progression ~ .", penreg.datasets.load("diabetes"))
    assert "ends early, because more than max_df=2" in flat(model.fit(max_df=2, cv=None))
    assert "The fit converged at every lambda." in flat(model.fit(cv=None))
    assert "a smaller one may do better" in flat(model.fit(cv=None, lambda_min_ratio=0.5))
    with pytest.warns(penreg.ConvergenceWarning):
        res = simulate("poisson").fit(0.001, max_iter=1, tol=1e-12)
    assert "NOT CONVERGED" in flat(res)
    assert f"WARNING: {(~res.path['converged']).sum()} lambda" in flat(res)
    assert "not converged" in repr(res)


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_each_family_has_its_own_statistics(family):
    case = simulate(family)
    res = case.fit(0.05)
    text = flat(res)
    assert figure(text, "Columns selected:") == len(res.selected)
    assert figure(text, "AIC:") == pytest.approx(res.aic, rel=1e-4)
    assert ("R-squared" in text) == (family.options["family"] == "gaussian")
    assert "FDR" not in text and "KKT" not in text
    assert ("Intercept" in text) == family.intercept
    if family.survival:
        assert figure(text, "Events:") == (case.y[:, -1] == 1).sum()
        assert f" {np.exp(res.params['x1']):.3f} " in text


def test_it_names_classes_and_terms():
    two = IRIS[50:]
    assert "virginica (against versicolor)" in flat(
        penreg.lasso("species ~ .", two, family="binomial").fit(0.1)
    )
    assert "setosa versicolor virginica" in flat(
        penreg.lasso("species ~ .", IRIS, family="multinomial").fit(0.1)
    )
    text = flat(penreg.lasso("petal_length ~ species + sepal_width", IRIS, groups="terms").fit(0.5))
    assert re.search(r"Terms selected: 1 of 2 columns -+ species 2 =", text)
    assert "Not selected: sepal_width." in text
    text = flat(simulate("gaussian", groups=["b", "b", "b", "a", "a", "a"]).fit(0.2))
    assert re.search(r"-+ b 3 =", text)
    assert "Not selected: a." in text


def test_it_stays_short_at_ten_thousand_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 10_000))
    X[:, 7777] *= 1000  # its coefficient is tiny, and yet it matters most
    res = penreg.Model(X[:, 7777], X, penalty=Ridge()).fit(lambdas=[10.0], cv=None)
    lines = str(res.summary()).splitlines()
    assert len(lines) < 60
    assert max(map(len, lines)) <= 80
    assert next(line for line in lines if line.startswith("x")).startswith("x7778 ")
    assert "the 30 largest of 10,000" in flat(res)
    assert len(str(res.summary(max_rows=None)).splitlines()) > 10_000


def test_names_stay_text(awkward):
    assert repr(awkward) == str(awkward) == awkward.as_text()
    assert all(f"\n{name} " in awkward.as_text() for name in AWKWARD)

    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(awkward._repr_html_())
    assert {*AWKWARD, "<i>y"} <= set(texts)
    assert not tags & {"b", "i"}
    assert "mathjax_ignore" in awkward.as_html()

    for escaped in [
        r"\textless{}b\textgreater{}",
        r"\$x\$",
        r"\_x",
        r"a\&b\_\%",
        "{[}1{]}",
        r"a\textbackslash{}b\textasciicircum{}c\textasciitilde{}\{d\}\#",
    ]:
        assert f"\n{escaped} & " in awkward.as_latex()


def test_wide_letters_and_line_breaks_keep_the_table_aligned():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), columns=["身長", "a\nb"])
    lines = str(penreg.Model(X.sum(axis=1), X, penalty=MCP()).fit(0.01).summary()).splitlines()
    wide, broken = (next(line for line in lines if line.startswith(name)) for name in ("身長", "a\\nb"))
    assert len(wide) + 2 == len(broken) == len(lines[1])


def test_summarizing_and_saving_load_no_heavy_library(tmp_path):
    script = """
import sys, penreg
penreg.mcp("sepal_length ~ .", penreg.datasets.load("iris")).fit(n_lambdas=5, cv=3).save(sys.argv[1])
penreg.load(sys.argv[1]).summary().as_html()
print(penreg.__version__, sorted({"matplotlib", "sqlglot", "statsmodels"} & set(sys.modules)))
"""
    shown = subprocess.check_output([sys.executable, "-c", script, tmp_path / "fit"], text=True)
    assert shown.split() == [penreg.__version__, "[]"]


def test_a_relaxed_or_adaptive_fit_says_so():
    iris = penreg.datasets.load("iris")
    res = penreg.lasso("sepal_length ~ .", iris).fit(n_lambdas=3, cv=3, relax=[0.5], adaptive=True)
    assert "adaptive Lasso, relaxed (gamma=0.5)" in repr(res)
    assert res.score(iris)["calibration_intercept"] == 0


def test_it_says_how_the_rows_are_related():
    data, quick = IRIS.assign(site=np.arange(150) % 30, day=np.arange(150)), {"cv": 3, "n_lambdas": 3}
    text = flat(penreg.lasso("sepal_length ~ petal_length", data, cluster="site").fit(**quick))
    assert "30 groups of rows together, by site" in text and "clustering by site (30 clusters)" in text
    text = flat(penreg.lasso("sepal_length ~ petal_length", data, time="day").fit(**quick))
    assert "later rows from earlier ones, by day" in text and "correlation over time" in text


def test_a_column_of_a_spline_has_no_ratio():
    patients = penreg.datasets.load("melanoma")
    res = penreg.lasso("Surv(time, died) ~ bs(age, df=3) + thickness", patients, family="cox").fit(0)
    cells = {line.split()[0]: line.split("]")[-1].split() for line in str(res.summary()).splitlines()}
    assert len(cells["bs(age,"]) == 2
    assert float(cells["thickness"][3]) == pytest.approx(np.exp(res.params["thickness"]), rel=1e-3)
