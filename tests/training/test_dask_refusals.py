"""What cannot be done on Dask data is an error that gives the reason."""

import threading

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold

import penreg
from tests.training.shops import TABLE, partitioned

pytestmark = pytest.mark.usefixtures("one_thread")
LASSO = penreg.penalties.Lasso()


def unreadable(_):
    raise AssertionError("The data was read.")


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda data: penreg.lasso("Surv(spent, visits) ~ town", data, family="cox"), "does not add across"),
        (lambda data: penreg.lasso("y ~ nope", data), "no column 'nope'"),
        (lambda data: penreg.lasso("y ~ a", data, weights="nope"), "no column 'nope'"),
        (lambda data: penreg.lasso("y ~ a", data, weights=np.ones(600)), "weights is in memory"),
        (lambda data: penreg.lasso("y ~ a", data, offset=partitioned(edges=[0, 600])["o"]), "1 partitions"),
        (lambda data: penreg.lasso("y ~ a", data.values), "needs a Dask DataFrame"),
        (lambda data: penreg.lasso("y ~ a", data).fit(cv=KFold()), "splitter"),
        (lambda data: penreg.lasso("y ~ a", data).fit(cv="a"), "also a predictor"),
        (lambda data: penreg.lasso("y ~ a", data).fit(cv="nope"), "no column 'nope'"),
        (lambda data: penreg.lasso("y ~ a", data).fit(cv=101), "over 100 folds"),
        (lambda data: penreg.Model(np.ones(5), da.ones((6, 2)), penalty=LASSO), "each of the 6 rows"),
        (lambda data: penreg.lasso("y ~ a", TABLE).fit(0.1).predict(data[["b"]]), "no column 'a'"),
        (lambda data: penreg.lasso("y ~ I(a.cumsum())", TABLE).fit(0.1).predict(data), "other rows"),
    ],
)
def test_refused_before_any_row_is_read(attempt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        attempt(partitioned(read=unreadable))


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("bs(a, df=5)", "every row at once.*knots="),
        ("poly(a, 2)", "raw=True"),
        ("I(a - a.mean())", "summarizes all rows"),
        ("I(a.rank())", "other rows"),
        ("np.log(a)", "partition .: np.log.a. is undefined"),
    ],
)
def test_terms_that_partitions_cannot_learn(term, message):
    with pytest.raises(ValueError, match=message):
        penreg.lasso(f"y ~ {term}", partitioned())


@pytest.mark.parametrize(
    ("changes", "options", "fit", "message"),
    [
        ({"a": np.nan}, {}, {}, "'a' is missing in every row"),
        ({}, {"missing": "raise"}, {}, "'a' is missing"),
        ({"w": 0.0}, {"weights": "w"}, {}, "zero in every"),
        ({"w": -1.0}, {"weights": "w"}, {}, "negative"),
        ({"fold": 1}, {}, {"cv": "fold"}, "same fold"),
        ({"fold": TABLE["fold"].where(TABLE.index != 40)}, {}, {"cv": "fold"}, "no fold label for row 40"),
        ({}, {}, {"cv": "spent"}, "over 100 folds"),
        ({}, {"family": "poisson"}, {}, "negative values"),
        ({"y": TABLE["grade"]}, {"family": "binomial"}, {}, "3 different values"),
        ({"y": TABLE["sold"]}, {"family": "binomial"}, {"scoring": "auc"}, "does not add across"),
    ],
)
def test_bad_data(changes, options, fit, message):
    with pytest.raises(ValueError, match=message):
        penreg.lasso("y ~ a", partitioned(TABLE.assign(**changes)), **options).fit(**fit)


def test_what_needs_the_rows_in_memory():
    res = penreg.lasso("y ~ a", partitioned()).fit()
    for attempt in (lambda: res.refit(TABLE), res.plot_fit, lambda: res.resid):
        with pytest.raises(ValueError, match="needs the rows in memory"):
            attempt()
    assert res.folds is None
    assert res.refit().params.to_numpy() == pytest.approx(
        np.polyfit(*TABLE[["a", "y"]].dropna().to_numpy().T, 1)[::-1]
    )


def test_rows_that_move_between_passes_are_noticed():
    rng = np.random.default_rng(0)
    data = partitioned(read=lambda piece: piece.sample(frac=1, random_state=rng))
    with pytest.raises(ValueError, match="changed between two passes"):
        penreg.lasso("y ~ a", data).fit(scoring="mae")


def test_a_fold_that_cannot_train_ends_the_others():
    table = TABLE.assign(visits=TABLE["visits"] * (TABLE["fold"] == "one"))
    with pytest.raises(ValueError, match="without fold 'one'"):
        penreg.lasso("visits ~ a", partitioned(table, [0, 600]), family="poisson").fit(cv="fold", n_lambdas=2)
    assert not any(thread.name.startswith("penreg-fold") for thread in threading.enumerate())


def test_columns_taken_apart_after_a_merge_must_be_persisted_first():
    x = np.random.default_rng(0).normal(size=400)
    left, right = pd.DataFrame({"id": range(400), "x": x}), pd.DataFrame({"id": range(400), "y": 2 * x})
    merged = dd.from_pandas(left, 4).merge(dd.from_pandas(right[::-1].reset_index(drop=True), 4), on="id")
    for endog, exog in [(merged.y, merged[["x"]]), (merged.y.values, merged[["x"]].values)]:
        with pytest.raises(ValueError, match="persist"):
            penreg.Model(endog, exog, penalty=penreg.penalties.Lasso())
    kept = merged.persist()
    res = penreg.Model(kept.y, kept[["x"]], penalty=penreg.penalties.Lasso()).fit(0)
    assert res.params["x"] == pytest.approx(2)
