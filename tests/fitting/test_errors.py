"""Bad input is an error that names the argument or column, and the cure."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm

import penreg
from penreg.penalties import Lasso

N = 12
ROWS = np.arange(N)
TABLE = pd.DataFrame(
    {
        "y": np.sin(ROWS),
        "a": np.cos(ROWS),
        "b": np.cos(2 * ROWS),
        "g": list("pqr") * 4,
        "two": list("uv") * 6,
        "count": ROWS % 4,
        "time": ROWS + 1,
        "event": ROWS % 2,
        "zero": 0,
    },
    index=ROWS + 100,
)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"wieghts": "count"}, TypeError, "no option 'wieghts'.*weights"),
        ({"cv": 5}, TypeError, r"fit\(cv="),
        ({"family": "logistic"}, ValueError, "family must be one of.*binomial"),
        ({"family": sm.families.Poisson}, TypeError, "family must be.*object"),
        ({"ties": "breslow"}, ValueError, "ties.*cox"),
        ({"standardize": "False"}, TypeError, "standardize must be True or False"),
        ({"missing": "skip"}, ValueError, "missing"),
        ({"weights": "y"}, ValueError, "weights.*negative"),
        ({"weights": "zero"}, ValueError, "weight.*(zero|0)"),
        ({"weights": np.ones(5)}, ValueError, "weights.*12"),
        ({"offset": np.full(N, np.inf)}, ValueError, "offset"),
        ({"penalty_factor": {"c": 0}}, ValueError, "penalty_factor.*'c'"),
        ({"penalty_factor": {"a": -1}}, ValueError, "penalty_factor.*'a'.*at least 0"),
        ({"penalty_factor": [1, 1]}, ValueError, "penalty_factor.*4 columns"),
        ({"penalty_factor": [1, 1, np.nan, 1]}, ValueError, "penalty_factor.*finite"),
        ({"bounds": (1, 2)}, ValueError, "bounds must contain zero"),
        ({"bounds": {"a": 1}}, TypeError, "bounds.*'a'.*pair"),
        ({"bounds": (np.nan, 1)}, ValueError, "bounds"),
        ({"groups": "term"}, ValueError, "groups.*terms"),
        ({"groups": [0, 0, 1]}, ValueError, "groups.*4 columns"),
        ({"groups": [0, 0, None, 1]}, ValueError, "groups has no label"),
        ({"groups": "terms", "standardize": False}, ValueError, "groups.*standardize=False"),
        ({"groups": "terms", "bounds": (0, None)}, ValueError, r"bounds cannot hold 'g\[T.q\]'"),
        ({"groups": "terms", "penalty_factor": {"g[T.q]": 2}}, ValueError, "same within a group"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, dict) else "",
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        penreg.lasso("y ~ a + b + g", TABLE, **options)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"lambda_": -1}, ValueError, "lambda_ must be at least 0"),
        ({"lambda_": np.nan}, ValueError, "lambda_ must be finite"),
        ({"lambda_": [1, 2]}, TypeError, "lambdas="),
        ({"lambdas": [1, -1]}, ValueError, "lambdas.*at least 0"),
        ({"lambdas": [1, np.nan]}, ValueError, "lambdas must be finite"),
        ({"lambdas": []}, ValueError, "lambdas"),
        ({"lambda_": 1, "lambdas": [1]}, ValueError, "not both"),
        ({"lambda_": 1, "select": "bic"}, ValueError, "not both"),
        ({"n_lambdas": 0}, ValueError, "n_lambdas"),
        ({"n_lambdas": 2.5}, TypeError, "n_lambdas"),
        ({"lambda_min_ratio": 1}, ValueError, "lambda_min_ratio"),
        ({"max_df": -1}, ValueError, "max_df"),
        ({"tol": 0}, ValueError, "tol"),
        ({"max_iter": 0}, ValueError, "max_iter"),
        ({"n_jobs": 0}, ValueError, "n_jobs"),
        ({"progress": "yes"}, (TypeError, ValueError), "progress"),
        ({"random_state": 0.5}, TypeError, "random_state"),
        ({"select": "best"}, ValueError, "select.*1se"),
        ({"select": "1se", "cv": None}, ValueError, "needs cross-validation"),
        ({"scoring": "auc"}, ValueError, "auc.*gaussian.*deviance"),
        ({"cv": 1}, ValueError, "cv must be at least 2"),
        ({"cv": True}, TypeError, "cv"),
        ({"cv": 13}, ValueError, "cv=13.*12 rows"),
        ({"cv": "a"}, ValueError, "'a' is also a predictor"),
        ({"cv": "site"}, ValueError, "'site'"),
        ({"cv": "zero"}, ValueError, "same fold"),
        ({"cv": [0, 1]}, ValueError, "cv.*12 rows"),
        ({"cv": [0, 1] * 5 + [0, None]}, ValueError, "no fold label for row 111"),
        ({"cv": TABLE["count"].reset_index(drop=True)}, ValueError, "index of cv"),
        ({"cv": [(ROWS, ROWS[:2])]}, ValueError, "cv: split 0"),
        ({"cv": [(ROWS[2:], [12])]}, ValueError, "cv.*12 rows"),
        ({"cv": [(ROWS[2:-1], [-1])]}, ValueError, "cv.*row numbers"),
        ({"cv": [(ROWS > 3, ROWS <= 3)]}, ValueError, "cv.*row numbers"),
        ({"cv": iter(ROWS % 2)}, TypeError, "cv.*pair"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, dict) else "",
)
def test_bad_arguments_of_fit(arguments, error, message):
    with pytest.raises(error, match=message):
        penreg.lasso("y ~ a + b", TABLE).fit(**arguments)


@pytest.mark.parametrize(
    ("response", "family", "message"),
    [
        ("two", "gaussian", "'two' holds labels.*binomial"),
        ("g", "poisson", "'g' holds labels.*multinomial"),
        ("g", "binomial", "'g' has 3 different.*multinomial"),
        ("count", "binomial", "'count' has 4 different.*poisson"),
        ("zero", "binomial", "class"),
        ("zero", "multinomial", "'zero' has only the class"),
        ("zero", "poisson", "0 in every row"),
        ("y", "multinomial", "'y'.*gaussian"),
        ("y", "poisson", "'y' has negative values in rows 104, 105.*gaussian"),
        ("y", sm.families.Tweedie(var_power=1.5), "'y' has negative values"),
        ("count", "gamma", "'count'.*not positive in rows 100, 104, 108.*poisson"),
        ("count + time", "poisson", "one response"),
        ("time", "cox", r"Surv\(time, event\)"),
        ("Surv(time, event)", "gaussian", 'family="cox"'),
        ("Surv(time, count)", "cox", "event.*0"),
        ("Surv(y, event)", "cox", "negative time in rows 104"),
        ("Surv(time, zero)", "cox", "no events"),
        ("Surv(zero, count, event)", "cox", "start.*stop in rows 100, 104, 108"),
    ],
)
def test_a_response_that_does_not_fit_its_family(response, family, message):
    with pytest.raises(ValueError, match=message):
        penreg.lasso(f"{response} ~ a", TABLE, family=family).fit()


@pytest.mark.parametrize(
    ("call", "formula", "options", "message"),
    [
        (penreg.lasso, "y + b ~ a + g", {"groups": "terms"}, "groups needs a single response"),
        (penreg.lasso, "y + b ~ a", {"bounds": (0, 1)}, "bounds cannot hold 'a'"),
        (penreg.heaviside, "y + b ~ a", {}, "Heaviside acts on single coefficients"),
        (penreg.lasso, "g ~ a + offset(b)", {"family": "multinomial"}, "offset.*multinomial"),
        (penreg.lasso, "y ~ a + strata(g)", {}, "strata.*cox"),
    ],
)
def test_refused_combinations(call, formula, options, message):
    with pytest.raises(ValueError, match=message):
        call(formula, TABLE, **options)


@pytest.mark.parametrize("kind", [np.asarray, sp.csc_array])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "x2"), (np.inf, "x2"), (1e200, "too large")])
def test_a_predictor_that_is_not_finite(kind, family, value, message):
    X = TABLE[["a", "b"]].to_numpy(copy=True)
    X[3, 1] = value
    with pytest.raises(ValueError, match=message):
        penreg.Model(ROWS, kind(X), penalty=Lasso(), family=family).fit()


def test_a_response_too_large_to_square():
    with pytest.raises(ValueError, match="too large"):
        penreg.lasso("I(1e200 * y) ~ a", TABLE).fit()


def test_an_exposure_given_without_its_logarithm():
    with pytest.raises(ValueError, match=r"offset.*logarithm"):
        penreg.lasso("count ~ a + offset(1000 * time)", TABLE, family="poisson").fit()


@pytest.mark.parametrize(
    "labels", [["no", "yes"], [False, True], [-1, 1], [1, 2], pd.Categorical(["z", "a"], ["z", "a"])], ids=str
)
def test_two_labels_model_the_second(labels):
    table = TABLE.assign(label=pd.Series(labels).iloc[TABLE["event"]].array)
    res, expected = (
        penreg.lasso(f"{y} ~ a + b", table, family="binomial").fit(0) for y in ("label", "event")
    )
    assert res.params.equals(expected.params)
    assert list(res.predict(which="class")) == [labels[k] for k in expected.predict(which="class")]
