"""No exchange of one selected column for one other lowers the objective: by brute force."""

import numpy as np
import pytest
import scipy.sparse as sp

from penreg.penalties import MCP
from tests.cases import simulate
from tests.optimality import assert_optimal
from tests.penalties.formulas import documented_value

VALUES = np.linspace(-4, 4, 321)
LOSSES = {
    "gaussian": lambda y, eta: (y - eta) ** 2 / 2,
    "binomial": lambda y, eta: np.logaddexp(0, eta) - y * eta,
}


def near_twins(family, p, penalty):
    case, rng = simulate(family, 70, p, penalty=penalty, rescale=False), np.random.default_rng(3)
    for j in range(1, p):
        case.X[:, j] = 0.9 * case.X[:, j - 1] + 0.44 * rng.normal(size=70)
    X = (case.X - case.X.mean(axis=0)) / case.X.std(axis=0)
    return case.but(X=X, y=case.family.draw(rng, X[:, 1:16:4].sum(axis=1) / (1 + (family != "gaussian"))))


def best_gain(case, res, loss):
    gains = [0.0]
    for lambda_, (intercept, *coefs) in zip(res.lambdas, res.coef_path.to_numpy(), strict=True):
        coefs = np.array(coefs)
        eta = intercept + case.X @ coefs
        for i in np.flatnonzero(coefs):
            now = loss(case.y, eta).mean() + documented_value(case.penalty, coefs[i], lambda_)
            trials = eta - coefs[i] * case.X[:, i] + VALUES[:, None, None] * case.X.T[coefs == 0]
            after = loss(case.y, trials).mean(axis=2) + documented_value(
                case.penalty, VALUES[:, None], lambda_
            )
            gains.append(now - after.min())
    return max(gains)


@pytest.mark.parametrize(
    ("family", "p", "penalty", "kind"),
    [
        ("gaussian", 30, MCP(1.1), np.asarray),
        ("gaussian", 30, MCP(1.2, l1_ratio=0.99), sp.csc_array),
        ("gaussian", 300, MCP(1.1), np.asarray),
        ("binomial", 30, MCP(3), np.asarray),
    ],
)
def test_no_exchange_is_better(family, p, penalty, kind):
    case = near_twins(family, p, penalty)
    plain, swapped = (
        case.fit(
            exog=kind(case.X),
            n_lambdas=8,
            lambda_min_ratio=0.08 if family == "gaussian" else 0.2,
            swaps=swaps,
        )
        for swaps in (False, True)
    )
    assert_optimal(case, swapped)
    assert best_gain(case, swapped, LOSSES[family]) < 1e-7 < best_gain(case, plain, LOSSES[family])


@pytest.mark.parametrize("family", ["poisson", "cox", "probit"])
def test_exchanges_leave_a_rescaled_fit_optimal(family):
    case = near_twins(family, 30, MCP(1.5)).but(rescale=True, bounds={"x3": (0, 0.1)})
    assert_optimal(case, case.fit(swaps=True, lambda_min_ratio=0.2))
