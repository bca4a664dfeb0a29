"""Formulas on Dask DataFrames give what they give in memory."""

import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import penreg
from tests.training.shops import EDGES, PARTITIONS, TABLE, assert_same_fit, partitioned

pytestmark = pytest.mark.usefixtures("one_thread")
EXACT = {"n_lambdas": 6, "lambda_min_ratio": 0.05, "tol": 1e-10}


def both(formula, make=penreg.mcp, table=TABLE, fit=None, edges=EDGES, **options):
    fit = {"cv": "fold"} | EXACT | (fit or {})
    return [make(formula, data, **options).fit(**fit) for data in (partitioned(table, edges), table)]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "w", "offset": "o"},
        {"penalty_factor": {"c": 0, "town": 2}, "bounds": {"a": (None, 0.3)}},
        {"groups": "terms", "weights": "w"},
        {"standardize": False, "l1_ratio": 0.5},
    ],
    ids=str,
)
def test_gaussian_options(options):
    assert_same_fit(*both("y ~ a + b + c + town + C(size)", **options))


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 0 + a * town",
        "y + spent ~ a + b + town",
        "y ~ center(a) + standardize(b):town + np.log(spent) + offset(o / 2)",
        "y ~ bs(a, knots=[-1, 1.5]) + ns(b, knots=[0]) + poly(c, 2, raw=True)",
        "y ~ I(center(a) * scale(b)) + scale(center(c) ** 2) + C(center(spent) > 0)",
        "I(y > 0) ~ a + C(town, Sum) + I(b > 0)",
    ],
)
def test_terms_are_learned_over_all_partitions(formula):
    assert_same_fit(*both(formula, penreg.lasso, weights="w"), 1e-7)


@pytest.mark.parametrize(
    ("response", "family", "options", "scoring"),
    [
        ("sold", "binomial", {"weights": "w", "offset": "o"}, "deviance"),
        ("I(1 + (y > 0))", "binomial", {"groups": "terms"}, "class"),
        ("visits", "poisson", {"penalty_factor": {"b": 0}}, "mae"),
        ("spent", "gamma", {"weights": "w"}, "deviance"),
        ("grade", "multinomial", {}, "deviance"),
        ("y", "gaussian", {}, "mae"),
    ],
)
def test_families_and_scores(response, family, options, scoring):
    fit = {"scoring": scoring, "n_lambdas": 3, "lambda_min_ratio": 0.3}
    # Every pass reads each partition, so only one family gets all the awkward ones.
    edges, formula = EDGES if response == "sold" else [0, 450, 600], f"{response} ~ a + b + town"
    assert_same_fit(*both(formula, penreg.lasso, family=family, fit=fit, edges=edges, **options), 1e-7)


def test_unpenalized_fit_is_statsmodels():
    found = penreg.lasso("y ~ a + b + town", partitioned()).fit(lambda_=0)
    expected = smf.ols("y ~ a + b + town", TABLE).fit()
    assert_allclose(found.params[expected.params.index], expected.params, rtol=1e-9)
    assert_allclose([found.llf, found.rsquared], [expected.llf, expected.rsquared], rtol=1e-9)


def test_partitions_far_apart_and_far_from_zero_merge_stably():
    table = TABLE.assign(b=np.round(TABLE["b"] * 1024) / 1024 + np.arange(len(TABLE)) // 150, d=7.1)
    far = penreg.lasso("y ~ a + b + d", partitioned(table.assign(b=table["b"] + 2.0**30)))
    far, near = far.fit(cv="fold", **EXACT), penreg.lasso("y ~ a + b + d", table).fit(cv="fold", **EXACT)
    assert_allclose(far.coef_path.iloc[:, 1:], near.coef_path.iloc[:, 1:], atol=1e-10)
    assert_allclose(far.path["cv_mean"], near.path["cv_mean"], rtol=1e-6)


def test_a_declared_order_of_levels_is_kept():
    table = TABLE.assign(town=pd.Categorical(TABLE["town"], ["west", "unused", "south", "north", "east"]))
    assert_same_fit(*both("y ~ a + town", table=table))


def test_values_may_be_dask_series():
    data = partitioned()
    found = penreg.mcp("y ~ a + town", data, weights=data["w"] * 2, offset=data["o"])
    expected = penreg.mcp("y ~ a + town", TABLE, weights=TABLE["w"] * 2, offset=TABLE["o"])
    found, expected = found.fit(cv=data["size"], **EXACT), expected.fit(cv=TABLE["size"], **EXACT)
    assert_same_fit(found, expected)
    assert_allclose(found.fittedvalues.compute().dropna(), expected.fittedvalues)


@pytest.mark.parametrize(
    ("formula", "cv", "passes"),
    [
        ("y ~ a + b", None, 1),
        ("y ~ a + b", "auto", 1),
        ("y ~ a + b", "fold", 1),
        ("y ~ center(a) * town + bs(b, knots=[0]) + I(scale(c) * scale(d))", "fold", 2),
    ],
)
def test_gaussian_path_and_cv_take_at_most_two_passes(formula, cv, passes):
    reads = []
    res = penreg.mcp(formula, partitioned(read=lambda piece: reads.append(1) or piece)).fit(cv=cv)
    text = res.summary().as_text()
    assert res.path["converged"].all() and res.at(0.0123).converged
    assert len(reads) == passes * PARTITIONS and res.n_passes == passes
    assert f"took {passes} pass" in text


def test_a_pass_serves_many_lambdas_and_all_folds():
    reads = []
    data = partitioned(edges=[0, 600], read=lambda piece: reads.append(1) or piece)
    res = penreg.lasso("visits ~ a + b + c + d", data, family="poisson").fit()
    assert len(reads) == res.n_passes < len(res.lambdas)


def test_made_folds_depend_only_on_the_seed_and_the_partitions():
    def curve(formula="y ~ a + b", **fit):
        model = penreg.lasso(formula, partitioned(), penalty_factor=[1, 1, np.inf][: formula.count("+") + 1])
        return model.fit(lambdas=[0.3, 0.1], **fit).path["cv_mean"].to_numpy()

    assert np.array_equal(curve(), curve(n_jobs=1))
    assert_allclose(curve(), curve("y ~ a + b + c"), rtol=1e-12)
    assert not np.array_equal(curve(), curve(random_state=1))


def test_as_many_made_folds_as_rows_leave_one_out():
    table = TABLE.iloc[10:22]
    found = penreg.lasso("y ~ a + b", partitioned(table, [0, 12])).fit(cv=12, **EXACT)
    assert_same_fit(found, penreg.lasso("y ~ a + b", table).fit(cv=12, **EXACT))


def test_later_questions_are_answered_from_the_partitions():
    fit = {"cv": None, "n_lambdas": 3}
    found, expected = both("visits ~ a + b + c", family="poisson", fit=fit, edges=[0, 0, 300, 600])
    assert_allclose(found.at(0.1).params, expected.at(0.1).params, atol=1e-8)
    assert_allclose(found.mfdr(), expected.mfdr(), atol=1e-7)
    assert expected.n_passes is None


def test_dropped_rows_are_counted():
    found, expected = (res.summary().as_text() for res in both("y ~ a + b", weights="w"))
    dropped = [line for line in expected.splitlines() if "Dropped" in line]
    assert len(dropped) == 2 and all(line in found for line in dropped)


def test_predictions_are_lazy():
    reads = []
    data = partitioned(read=lambda piece: reads.append(1) or piece)
    res = penreg.lasso("sold ~ a + town", TABLE, family="binomial", offset="o").fit(lambda_=0.02)
    chances, classes = res.predict(data), res.predict(data, which="class")
    assert isinstance(chances, dd.Series) and not reads
    pd.testing.assert_series_equal(data.assign(p=chances).compute()["p"].rename(None), res.predict(TABLE))
    assert classes.dropna().compute().tolist() == res.predict(TABLE, which="class").dropna().tolist()
    several = penreg.lasso("y + spent ~ a", TABLE).fit(lambda_=0.1)
    pd.testing.assert_frame_equal(several.predict(data).compute(), several.predict(TABLE))


def test_progress_names_the_pass(capsys):
    penreg.lasso("y ~ a + town", partitioned()).fit(progress=True)
    assert "pass 2 over the data" in capsys.readouterr().err


def test_importing_penreg_does_not_import_dask():
    subprocess.run([sys.executable, "-c", "import sys, penreg; assert 'dask' not in sys.modules"], check=True)
