"""How contrasts and clusters read what they are given."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import penreg
from tests.explaining.tables import mixed

DATA = mixed()


def fitted(formula, **arguments):
    return penreg.lasso(formula, DATA).fit(0.05, n_lambdas=2, **arguments)


def test_the_rows_of_a_dict_are_labelled_by_what_varies():
    table = fitted("y ~ x + h").contrast({"x": [1, 2], "h": "u"}, {"x": 0, "h": "u"})
    assert (table.index.name, table.index.tolist()) == ("x", [1, 2])


def test_a_lag_is_a_variable_of_its_own():
    res = fitted("y ~ x + lag(x) + lag(y) + lag(h):z")
    slopes = res.effects(["x", "lag(x, 1)"])["estimate"]
    table = res.contrast({"x": 1, "lag(x, 1)": [0, 1]}, {"x": 0, "lag(x, 1)": 0})
    assert_allclose(table["estimate"], np.cumsum(slopes))
    with pytest.raises(ValueError, match=r"under lag\(\) needs 'lag\(x, 1\)'"):
        res.contrast({"x": 1}, {"x": 0})
    with pytest.raises(ValueError, match=r"depends on 'lag\(h, 1\)'"):
        res.contrast({"z": 1}, {"z": 0})


def test_dependent_rows_and_absorbed_factors_are_named():
    res = fitted("y ~ x + absorb(g)", cv=3, cv_groups="k")
    with pytest.warns(UserWarning, match="only 6 clusters by k"):
        res.effects("x")
    with pytest.raises(ValueError, match="one column or two"):
        res.effects("x", cluster=["g", "k", "h"])
    with pytest.raises(ValueError, match="'g' is absorbed"):
        res.effects("g", cluster=np.arange(len(DATA)) // 4)
