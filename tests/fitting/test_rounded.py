"""Products in 8-bit integers may clear a column only if its true products are within the limits."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import penreg
from penreg.matrices.rounded import Limits, Rounded
from penreg.penalties import MCP, Lasso

COLUMNS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "heavy tails far from zero": lambda rng, shape: 1e6 + rng.standard_t(1, shape),
    "float32": lambda rng, shape: rng.exponential(size=shape).astype(np.float32),
    "int8": lambda rng, shape: rng.choice([-128, 0, 127], shape).astype(np.int8),
    "bool": lambda rng, shape: np.asfortranarray(rng.random(shape) < 0.3),
}


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.sampled_from(list(COLUMNS)), st.sampled_from([9, 48, 70, 8300]), st.integers(1, 16), st.integers(0, 99)
)
def test_no_column_past_its_limit_is_cleared(kind, n, count, seed):
    rng = np.random.default_rng(seed)
    X = COLUMNS[kind](rng, (n, 41))
    centre, scale = X.mean(axis=0, dtype=float), 1 / (X.std(axis=0, dtype=float) + 0.1)
    vectors = np.zeros((n, 16))
    vectors[:, :count] = X[:, :1] * scale[0] - centre[0] * scale[0] + rng.normal(size=(n, 1))
    vectors[:, :count] += 10.0 ** -(seed % 4) * rng.normal(size=(n, count))
    by_vector = rng.uniform(0.5, 2, count)
    ratios = (np.abs(((X - centre) * scale).T @ vectors[:, :count]) / by_vector).max(axis=1)
    rounded, out = Rounded.of(X), np.empty((41, 16))
    just_under = Limits(ratios * (1 - 1e-7) - 1e-12, by_vector)
    assert len(rounded.cross(vectors, centre, scale, just_under, out)) == 41
    far_over = Limits(2 * ratios + np.linalg.norm(vectors, axis=0).max() * n**0.5, by_vector)
    assert len(rounded.cross(vectors, centre, scale, far_over, out)) <= 4


@pytest.mark.parametrize("penalty", [Lasso(), MCP()])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_wide_path_leaves_out_no_column_that_should_enter(family, penalty):
    rng = np.random.default_rng(0)
    X, weights = rng.exponential(size=(125, 8000)), rng.uniform(0.5, 2, 125)
    eta = X[:, :4].sum(axis=1) - 4 + rng.logistic(size=125)
    weights[0] = 0.0  # so that the rows are a subset, as a fold's are
    y, weights = eta if family == "gaussian" else 1.0 * (eta > 0), weights / weights.sum()
    model = penreg.Model(y, X, penalty=penalty, family=family, weights=weights)
    assert model._training.rows().matrix.repays_rounding
    res = model.fit(n_lambdas=30, lambda_min_ratio=0.2, cv=None)
    coefs = res.coef_path.to_numpy()
    fitted = coefs[:, :1] + coefs[:, 1:] @ X.T
    residuals = y - (fitted if family == "gaussian" else expit(fitted))
    centred = X - weights @ X
    gradients = (residuals * weights) @ centred / np.sqrt(weights @ centred**2)
    excess = (np.abs(gradients) - res.lambdas[:, None])[coefs[:, 1:] == 0]
    assert res.path.n_nonzero.iloc[-1] > 10
    assert excess.max() <= 1e-7 * res.lambdas[0]
