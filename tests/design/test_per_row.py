"""Every argument with a value for each row takes a column's name, an array, or a Series matched by label."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import penreg

rng = np.random.default_rng(0)
ORDERED = pd.DataFrame({"x": rng.normal(size=60), "w": rng.uniform(1, 3, 60), "g": np.arange(60) // 5})
ORDERED["y"] = ORDERED.x + rng.normal(size=12)[ORDERED.g] + rng.normal(size=60)
ORDERED.loc[7, "x"] = np.nan
DATA = ORDERED.sample(frac=1, random_state=0)


def fit(data=DATA, **options):
    return penreg.lasso("y ~ x", data, **options).fit(lambda_=0.1)


def cv(**options):
    return penreg.lasso("y ~ x", DATA).fit(lambdas=[0.5, 0.1], n_jobs=1, **options)


USES = {
    "weights": ("w", lambda given: fit(weights=given).params),
    "weights of a dict": ("w", lambda given: fit(dict(DATA.items()), weights=given).params),
    "offset": ("w", lambda given: fit(offset=given).params),
    "new offset": ("w", lambda given: fit(offset="w").predict(DATA, offset=given)),
    "cv": ("g", lambda given: cv(cv=given).path.cv_mean),
    "cv_groups": ("g", lambda given: cv(cv=3, cv_groups=given).path.cv_mean),
    "cluster": ("g", lambda given: fit().effects("x", cluster=given).se),
    "weights of score": ("w", lambda given: fit().score(DATA.fillna(0), weights=given)),
}


@pytest.mark.filterwarnings("ignore:.*clusters")
@pytest.mark.parametrize("use", USES)
def test_a_name_an_array_and_a_reordered_series_agree(use):
    name, call = USES[use]
    wanted = call(DATA[name].to_numpy())
    assert_allclose(call(name), wanted)
    assert_allclose(call(ORDERED[name]), wanted)
    with pytest.raises(ValueError, match=r"index of .* lacks the label"):
        call(ORDERED[name].set_axis(ORDERED.index + 1))


def test_a_response_is_matched_by_label():
    def params(endog):
        model = penreg.Model(endog, DATA[["x"]], penalty=penreg.penalties.Lasso(), missing="drop")
        return model.fit(lambda_=0.1).params

    assert_allclose(params(ORDERED.y), params(DATA.y.to_numpy()))
    assert_allclose(params(ORDERED[["y", "w"]]), params(DATA[["y", "w"]].to_numpy()))


def test_a_series_may_have_only_the_complete_rows():
    assert_allclose(cv(cv=ORDERED.dropna().g).path.cv_mean, cv(cv="g").path.cv_mean)


def test_repeated_labels_match_only_in_the_same_order():
    data = DATA.set_index(DATA.g.to_numpy())
    assert_allclose(fit(data, weights=data.w).params, fit(weights="w").params)
    with pytest.raises(ValueError, match=r"index of weights .* a label is repeated"):
        fit(data, weights=data.w.sort_index())
