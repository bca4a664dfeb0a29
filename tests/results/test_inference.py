"""The marginal FDR, against its definition written out densely, and by simulation."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from scipy.stats import norm

import penreg
from penreg.fitting import mfdr
from penreg.penalties import MCP, ElasticNet, Lasso, Ridge
from tests import cases

FAMILIES = ["gaussian", "binomial", "poisson", "cox"]
SIGNAL = np.array([0.6, -0.5, 0.4])


def respond(family, eta, rng):
    if family == "gaussian":
        return eta + rng.normal(size=len(eta))
    if family == "binomial":
        return rng.binomial(1, 1 / (1 + np.exp(-eta)))
    if family == "poisson":
        return rng.poisson(np.exp(eta))
    return np.column_stack([rng.exponential(np.exp(-eta)), rng.random(len(eta)) < 0.8])


def simulate(family, n=120, p=8, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p))
    return respond(family, x[:, :3] @ SIGNAL, rng), x


def fit(y, x, lambda_=0.08, penalty=None, **options):
    return penreg.Model(y, x, penalty=penalty or Lasso(), **options).fit(lambda_, tol=1e-10)


def rate(res):
    return res.mfdr()["mfdr"].iloc[-1]


def fisher_weights(family, y, eta, weights):
    mu = np.exp(eta)
    if family == "cox":
        shares = (y[None, :, 0] >= y[:, None, 0]) * weights * mu
        shares /= shares.sum(axis=1, keepdims=True)
        return (weights * y[:, 1]) @ (shares * (1 - shares))
    return weights * {"gaussian": 1, "binomial": mu / (1 + mu) ** 2, "poisson": mu}[family]


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("family", FAMILIES)
def test_expected_false_follows_its_definition(family, standardize):
    y, x = simulate(family)
    rng, n = np.random.default_rng(1), len(x)
    x = x * rng.uniform(0.5, 2, 8) + 3
    x[:, 7] = 5
    weights, factors = rng.uniform(1, 9, n), np.array([1, 0.5, 1, 0, 2, np.inf, 1, 1])
    options = {"weights": weights, "offset": rng.normal(size=n) / 5, "penalty_factor": factors}
    res = fit(y, x, 0.2, ElasticNet(0.6), family=family, standardize=standardize, **options)
    weights, counted = weights / weights.mean(), [0, 1, 2, 4, 6]
    z = (x - weights @ x / n)[:, counted]
    z /= np.sqrt(weights @ z**2 / n) if standardize else 1
    variance = fisher_weights(family, y, res.predict(which="linear").to_numpy(), weights) @ z**2 / n
    if family == "gaussian":
        variance *= weights @ res.resid**2 / (n - len(res.selected) - 1)
    variance = np.maximum(
        variance, (weights * res.resid) ** 2 @ z**2 / (n - len(res.selected) - (family != "cox"))
    )
    expected = 2 * norm.cdf(-0.2 * 0.6 * factors[counted] * np.sqrt(n / variance)).sum()
    selected = len(res.selected) - 1
    assert 0 < expected < selected
    assert_allclose(res.mfdr().iloc[-1], [selected, expected, expected / selected])


def test_mfdr_runs_from_zero_to_one():
    rates = fit(*simulate("gaussian"), 0).mfdr()
    assert list(rates) == ["n_selected", "expected_false", "mfdr"]
    assert rates.iloc[[0, -1]].to_numpy().tolist() == [[0, 0, 0], [8, 8, 1]]


def test_a_bound_at_zero_halves_the_chance():
    y, x = simulate("gaussian")
    x[:, 1] *= -1
    free, bounded = fit(y, x, 0.25), fit(y, x, 0.25, bounds=(0, None))
    assert_allclose(free.params, bounded.params)
    assert rate(bounded) == pytest.approx(rate(free) / 2)


def test_a_hard_threshold_lets_more_noise_in():
    y, x = simulate("gaussian")
    res = fit(y, np.where(x > np.median(x, axis=0), 1.0, -1.0), 0.4, MCP(r=0.25))
    sigma = np.sqrt(res.deviance / res.df_resid)
    expected = 8 * 2 * norm.cdf(-np.sqrt(120) * 0.4 * np.sqrt(0.25) / sigma)
    assert res.mfdr()["expected_false"].iloc[-1] == pytest.approx(expected)


def test_proportions_count_their_trials():
    y, x = simulate("binomial")
    x = np.repeat(x[:30, :4], 4, axis=0)
    y = respond("binomial", x[:, :3] @ SIGNAL, np.random.default_rng(2))
    single = fit(y, x, 0.06, family="binomial")
    pooled = fit(y.reshape(30, 4).mean(axis=1), x[::4], 0.06, family="binomial", weights=np.full(30, 4))
    assert rate(pooled) == pytest.approx(rate(single), rel=0.25)  # each has empirical variances of its own


@pytest.mark.parametrize("family", FAMILIES)
def test_storage_units_blocks_and_weightless_rows_change_nothing(family, monkeypatch):
    y, x = simulate(family, p=20)
    x[np.abs(x) < 0.8] = 0
    plain = fit(y[:100], x[:100], family=family)
    rates = plain.mfdr()
    monkeypatch.setattr(mfdr, "BLOCK_ENTRIES", 200)
    units, weights = np.logspace(-9, 9, 20), 7.0 * (np.arange(120) < 100)
    for exog in (sp.csr_array(x * units), (x + 1e4) * units):
        other = fit(y, exog, family=family, weights=weights)
        assert_allclose(other.mfdr(), rates, atol=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_an_empty_selection(family):
    res = fit(*simulate(family), 10, family=family)
    assert rate(res) == 0


def test_a_large_sparse_matrix_stays_sparse():
    rng = np.random.default_rng(0)
    x = sp.random_array((10_000, 10_000), density=0.002, format="csc", random_state=rng)
    y = respond("poisson", x[:, :3] @ np.full(3, 3.0), rng)
    res = penreg.Model(y, x, penalty=Lasso(), family="poisson").fit(
        n_lambdas=4, lambda_min_ratio=0.5, cv=None
    )
    tracemalloc.start()
    rates = res.mfdr()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rates["n_selected"].max() > 0
    assert peak < 40e6  # the dense matrix would take 800 MB


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": Ridge()}, "selects no columns"),
        ({"groups": [0, 0, 1, 1, 2, 2, 3, 3]}, "groups"),
        ({"outputs": 2}, "several responses"),
    ],
)
def test_unsupported_fits_say_why(options, message):
    y, x = simulate("poisson")
    options = dict(options)
    res = fit(np.column_stack([y + 1] * options.pop("outputs", 1)), x, **options)
    with pytest.raises(ValueError, match=message):
        res.mfdr()


@pytest.mark.parametrize("family", ["gamma", "tweedie", "negbin", "huber", "quantile", "ordinal", "probit"])
def test_other_families_expect_about_as_many_noise_columns_as_they_select(family):
    expected = false = 0
    for seed in range(4):
        case, noise = cases.simulate(family, 300, 3, seed=seed), np.random.default_rng(9 + seed)
        case = case.but(X=np.hstack([case.X, noise.normal(size=(300, 80))]))
        res = case.fit(n_lambdas=12, lambda_min_ratio=0.1)
        rates = res.mfdr()["expected_false"]
        lambda_ = rates.index[rates < 12][-1]
        assert case.fit(lambda_).mfdr()["expected_false"].iloc[-1] == pytest.approx(rates[lambda_], rel=1e-3)
        expected += rates[lambda_]
        false += len(set(res.at(lambda_).selected) - {"x1", "x2", "x3"})
    assert 0.3 * expected < false < 1.4 * expected


def test_a_saturated_fit():
    res = fit(*simulate("gaussian", n=10, p=40), 1e-3)
    assert rate(res) == 1


@pytest.mark.parametrize("family", FAMILIES)
def test_the_false_share_on_independent_columns(family):
    expected, false = 0, 0
    for seed in range(40):
        lambda_ = 0.06 if family == "binomial" else 0.12
        res = fit(*simulate(family, 200, 40, seed), lambda_, MCP(), family=family)
        expected += rate(res) * len(res.selected)
        false += np.count_nonzero(res.params.iloc[-37:])
    assert expected / 2 < false <= expected + 2 * np.sqrt(expected)  # the count is about Poisson


def noise_selected(y, x, **options):
    res = penreg.Model(y, x, penalty=Lasso(), **options).fit(
        cv=None, select="mfdr", n_lambdas=15, lambda_min_ratio=0.1
    )
    return len(res.selected) > 0


@pytest.mark.parametrize("fault", ["overdispersed", "uneven", "clustered", "two-way", "serial"])
def test_noise_is_kept_out_when_the_models_variance_is_wrong(fault):
    """With the model's variance alone, each of these selects some column most of the time."""
    found, site, year = [], np.arange(300) // 10, np.arange(300) % 10
    for rng in map(np.random.default_rng, range(25)):
        y, x, options = rng.normal(size=300), rng.normal(size=(300, 20)), {}
        if fault == "overdispersed":
            y, options = rng.poisson(rng.gamma(1, 10, 300)), {"family": "poisson"}
        elif fault == "uneven":
            scale = np.where(site < 3, 5, 1)
            y, x = y * scale, x * scale[:, None]
        elif fault == "serial":
            y, x = (lfilter([1], [1, -0.8], each, axis=0) for each in (y, x))
            options = {"time": np.arange(300)}
        else:
            y, x, options = y[site], x[site], {"cluster": site if fault == "clustered" else [year, site]}
        found.append(noise_selected(y, x, **options))
    assert np.mean(found) <= 0.25


def test_clusters_of_one_row_and_sparse_storage_change_nothing():
    y, x = simulate("poisson")
    x[np.abs(x) < 0.8] = 0
    rates = fit(y, x, 0.2, family="poisson").mfdr()
    for exog in x, sp.csc_array(x):
        assert_allclose(fit(y, exog, 0.2, family="poisson", cluster=np.arange(120)).mfdr(), rates, atol=1e-7)


@pytest.mark.parametrize("family", FAMILIES[:3])
def test_frequencies_count_as_repeated_rows(family):
    (y, x), counts = simulate(family), 1 + np.arange(120) % 4
    repeated = fit(y.repeat(counts), x.repeat(counts, axis=0), family=family)
    assert_allclose(fit(y, x, family=family, freq_weights=counts).mfdr(), repeated.mfdr(), atol=1e-7)
