"""Stability selection. The simulation of its bound is in benchmarks/effect_coverage.py."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import penreg
from penreg.dataset import Labels, Relations
from penreg.inference.stability import bound, halves

QUICK = {"n_lambdas": 1, "cv": None, "n_jobs": 1}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 40))).add_prefix("x").assign(g=rng.choice(list("abc"), 200))
    return data.assign(y=data.x0 - data.x1 + 2 * (data.g == "b") + rng.normal(size=200))


def test_the_bound_is_shah_and_samworths():
    meinshausen = 20**2 / 1000
    expected = [np.inf, 1 / (2 * 0.19), 1 / (2 * 0.49), 4 * 0.11 / 1.02]
    assert_allclose(bound(np.array([0.5, 0.6, 0.75, 0.9]), 20, 1000, 50) / meinshausen, expected)
    assert bound(0.9, 6, 10, 50) == np.inf


def test_the_real_columns_are_stable(data):
    res = penreg.mcp("y ~ .", data).fit(**QUICK)
    found = res.stability(0.3, n_splits=10)
    assert set(found.index[found.stable]) == {"x0", "x1", "g[T.b]"}
    assert found.frequency.is_monotonic_decreasing
    assert found.attrs["size"] - 1 < found.frequency.sum() <= found.attrs["size"] + 1e-9
    assert (
        found.bound[found.stable].max()
        <= found.attrs["bound"]
        <= 0.3
        < bound(0.75, found.attrs["size"] + 1, 42, 10)
    )
    first, again, other = (res.stability(2, n_splits=3, threshold=1, random_state=seed) for seed in (0, 0, 1))
    assert first.equals(again) and not first.equals(other)
    ax = res.plot_stability(first, max_rows=5)
    assert [bar.get_width() for bar in ax.patches] == first.frequency[:5].tolist()


def test_groups_are_candidates_and_free_columns_are_not(data):
    options = {"groups": "terms", "penalty_factor": {"x0": 0, "x5": np.inf}}
    found = penreg.lasso("y ~ .", data, **options).fit(**QUICK).stability(n_splits=5, threshold=0.9)
    assert set(found.index[:2]) == {"x1", "g"} and len(found) == 39
    assert found.frequency.sum() <= found.attrs["size"] + 1e-9


def test_an_absorbed_factor_is_in_every_half(data):
    shifted = data.assign(x9=data.x9 / 10 + (data.g == "b"))
    found = penreg.lasso("y ~ . + absorb(g)", shifted).fit(**QUICK).stability(0.1, n_splits=5, threshold=0.9)
    assert set(found.index[found.stable]) == {"x0", "x1"}


def test_halves_are_complementary_and_keep_clusters_whole(data):
    sample = penreg.lasso("I(y > 2) ~ x0", data, family="binomial")._training.rows()
    site = np.arange(200) // 5
    (_, first), (_, second) = halves(sample, 1, 0)
    assert sorted([*first, *second]) == list(range(200))
    assert abs(sample.y[0, first].sum() - sample.y[0, second].sum()) <= 1
    sample.related = Relations((Labels("site", site),))
    (_, first), (_, second) = halves(sample, 1, 0)
    assert len(first) == len(second) == 100 and not set(site[first]) & set(site[second])


def test_refusals(data, tmp_path):
    res = penreg.lasso("y ~ .", data).fit(**QUICK)
    res.save(tmp_path / "fit")
    for call, message in [
        (penreg.load(tmp_path / "fit").stability, "needs the training data"),
        (penreg.ridge("y ~ .", data).fit(**QUICK).stability, "selects no columns"),
        (penreg.lasso("y ~ x0", data).fit(**QUICK).stability, "at least two"),
        (lambda: res.stability(0.001), "Raise false_selections to 0.0244"),
        (lambda: res.stability(threshold=0.5), "threshold"),
        (lambda: res.stability(cluster="g"), "four clusters"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_searched_terms_count_whole(data):
    bent = data[["x0", "x2", "x3", "x4", "x5", "g"]].assign(y=data.y + data.x1 - data.x0 + data.x0**2)
    found = penreg.lasso("y ~ s(.) + fuse(.)", bent).fit(**QUICK).stability(0.5, n_splits=3, threshold=1)
    assert set(found.index[:2]) == {"s(x0)", "fuse(g)"} and len(found) == 6
