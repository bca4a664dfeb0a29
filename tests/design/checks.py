"""Comparisons of an unpenalized fit with least squares on columns that were built by other means."""

import json

import numpy as np
import pandas as pd

import penreg
from penreg.design import design_from_record, from_formula


def names(formula, data, **options):
    """Return the labels after the intercept."""
    first, *others = penreg.lasso(formula, data, **options).exog_names
    assert first == "Intercept"
    return others


def fitted(formula, data, **options):
    return penreg.ridge(formula, data, **options).fit(lambda_=0, tol=1e-10)


def assert_least_squares(result, y, *columns):
    matrix = np.column_stack([np.ones(len(y)), *columns]).astype(float)
    expected = np.linalg.lstsq(matrix, np.asarray(y, dtype=float), rcond=None)[0]
    np.testing.assert_allclose(result.params, expected, rtol=1e-6, atol=1e-9)


def assert_same_fit(result, expected):
    pd.testing.assert_series_equal(result.params, expected.params, rtol=1e-9)
    assert result.nobs == expected.nobs


def with_value(data, column, value, row=3):
    """Return a copy with one cell replaced."""
    values = data[column].tolist()
    values[row] = value
    return data.assign(**{column: values})


def built(formula, data, options=None, **environment):
    """Return the observations of a formula, with no fit."""
    return from_formula(formula, data, environment=environment, **(options or {}))


def reloaded(design):
    return design_from_record(json.loads(json.dumps(design.to_record(), allow_nan=False)))
