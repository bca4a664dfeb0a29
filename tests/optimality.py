"""The optimality conditions of the documented objective, with none of the solver's code.

Functions take a `tests.cases.Case`. Coefficients are in the data's units, as columns by outputs,
with the intercept's row first (zero if there is none).
"""

from typing import NamedTuple

import numpy as np

from penreg.penalties import Heaviside, Lasso
from tests.likelihoods import logistic
from tests.penalties.formulas import SLOPES

CERTIFIED = 1e-6


class Block(NamedTuple):
    """Coefficients that are penalized together."""

    columns: np.ndarray
    basis: np.ndarray  # rows by coordinates: the columns that the penalty sees
    to_basis: np.ndarray  # from the columns' coefficients to the coordinates'
    spread: float
    factor: float
    low: float
    high: float


def blocks_of(case):
    """The blocks that can be nonzero. The rest are constant, or kept out."""
    w, p = case.w / case.w.sum(), case.X.shape[1]
    X = case.X - (w @ case.X if case.intercept or not case.family.intercept else 0)
    spreads = np.sqrt(w @ X**2)
    varies = spreads > 1e-13 * np.sqrt(w @ case.X**2)
    labels = np.arange(p) if case.groups is None else np.asarray(case.groups)
    factors = np.ones(p) if case.penalty_factor is None else np.asarray(case.penalty_factor)
    for label in np.unique(labels[varies & np.isfinite(factors)]):
        columns = np.flatnonzero((labels == label) & varies)
        j, scaled = columns[0], X[:, columns] / spreads[columns]
        if len(columns) == 1:
            unit = spreads[j] if case.standardize else 1.0
            low, high = (case.bounds or {}).get(f"x{j + 1}", (-np.inf, np.inf))
            basis = X[:, columns] / unit
            yield Block(columns, basis, np.array([[unit]]), spreads[j] / unit, factors[j], low, high)
            continue
        if case.within:
            factor = factors[j] * np.sqrt(len(columns))
            yield Block(columns, scaled, np.diag(spreads[columns]), 1.0, factor, -np.inf, np.inf)
            continue
        _, values, vectors = np.linalg.svd(np.sqrt(w)[:, None] * scaled, full_matrices=False)
        rank = np.count_nonzero(values > 1e-7 * values[0])
        basis = scaled @ vectors[:rank].T / values[:rank]
        to_basis = values[:rank, None] * vectors[:rank] * spreads[columns]
        yield Block(columns, basis, to_basis, 1.0, factors[j] * np.sqrt(rank), -np.inf, np.inf)


def linear_predictor(case, coefs):
    return coefs[0] + case.X @ coefs[1:] + (0 if case.offset is None else case.offset[:, None])


def slope_of_step(penalty, b, t):
    def bump(z):
        return t * penalty.delta * logistic(penalty.delta * z) * logistic(-penalty.delta * z)

    return bump(b - penalty.theta) - penalty.two_sided * bump(-b - penalty.theta)


def rescaling_of(case, block, information):
    """Adaptive rescaling's v."""
    if not case.rescale or case.family.options["family"] == "gaussian":
        return 1.0
    return case.family.likelihood.curvature or (block.basis.T**2 @ information).mean()


def sparse_group_residual(case, block, raw, gradient, v, lambda_):
    b, penalty, share = block.to_basis @ raw, case.penalty, case.within
    whole, each, slope = (
        block.factor * lambda_,
        block.factor * lambda_ / np.sqrt(len(b)),
        SLOPES[type(penalty)],
    )
    gradient = gradient + (1 - penalty.l1_ratio) * ((1 - share) * whole + share * each) * b
    whole, each, size = penalty.l1_ratio * whole, penalty.l1_ratio * each, np.linalg.norm(b)
    for j, value in enumerate(b[:, 0]):
        if value:
            gradient[j] += share * slope(penalty, v * abs(value), each) * np.sign(value)
            gradient[j] += (1 - share) * slope(penalty, v * size, whole) * value / size
        else:
            gradient[j] = max(abs(gradient[j, 0]) - share * each, 0)
    return max(np.linalg.norm(gradient) - (0 if size else (1 - share) * whole), 0)


def block_residual(case, block, raw, gradient, v, lambda_):
    """How far the block is from having zero among its subgradients."""
    if case.within and len(raw) > 1:
        return sparse_group_residual(case, block, raw, gradient, v, lambda_)
    b, penalty = block.to_basis @ raw, case.penalty
    t, size = penalty.l1_ratio * block.factor * lambda_, np.linalg.norm(b)
    gradient, kink = gradient + (1 - penalty.l1_ratio) * block.factor * lambda_ * b, 0.0
    if isinstance(penalty, Heaviside):
        gradient = gradient + slope_of_step(penalty, b, t)
    elif size:
        gradient = gradient + SLOPES[type(penalty)](penalty, v * size, t) * b / size
    else:
        kink = t
    if raw.min() < block.low or raw.max() > block.high:
        return np.inf
    if raw.min() <= block.low * (1 - 1e-12):
        gradient = np.minimum(gradient, 0)
    if raw.max() >= block.high * (1 - 1e-12):
        gradient = np.maximum(gradient, 0)
    return max(np.linalg.norm(gradient) - kink, 0) / block.spread


def null_predictor(case, blocks):
    """Fit the intercept and the unpenalized columns, by Fisher scoring."""
    likelihood, outputs = case.family.likelihood, case.family.outputs
    eta = linear_predictor(case, np.zeros((case.X.shape[1] + 1, outputs)))
    free = [block.basis for block in blocks if block.factor == 0]
    design = np.kron(np.hstack([np.ones((len(eta), int(case.intercept))), *free]), np.eye(outputs))
    for _ in range(100 if design.size else 0):
        hessian = design.T @ likelihood.hessian(case, eta) @ design
        step = np.linalg.lstsq(hessian, design.T @ likelihood.slope(case, eta).ravel(), rcond=1e-12)[0]
        change = (design @ step).reshape(eta.shape)
        eta = eta - change / (1 if case.family.options["family"] == "gaussian" else max(abs(change).max(), 1))
        if abs(change).max() < 1e-10:
            break
    return eta


def null_gradients(case, blocks):
    """The size of each block's gradient at the null model."""
    slope = case.family.likelihood.slope(case, null_predictor(case, blocks)) / case.w.sum()
    return np.array([np.linalg.norm(block.basis.T @ slope) for block in blocks])


def coefficient_path(case, res):
    """As lambdas by columns by outputs."""
    path = res.coef_path.to_numpy().reshape(len(res.lambdas), case.family.outputs, -1).transpose(0, 2, 1)
    return path if case.intercept else np.pad(path, [(0, 0), (1, 0), (0, 0)])


def slope_in_params(case, eta):
    """The largest of the loss's, in the family's estimated parameters. One that is 0 is at its bound."""
    make, params, slopes = case.family.make, np.array(case.family.example), [0.0]
    for step in np.eye(len(params)) if case.family.estimates else ():
        losses = [
            make(*(params + k * 1e-4 * step)).loss(case, eta)
            for k in ((-2, -1, 1, 2) if params @ step else (0, 1))
        ]
        slopes.append(abs(np.dot([1, -8, 8, -1], losses)) / 12 if params @ step else losses[0] - losses[1])
    return max(slopes) / 1e-4 / case.w.sum()


def kkt_residuals(case, lambdas, path, res=None):
    """At each lambda, the worst violation over the largest gradient at the null model.

    A family's own parameters are read from `res`.
    """
    case = case.given(case.but(penalty=Lasso()).fit(n_lambdas=1) if case.family.estimates else res)
    blocks, weight = list(blocks_of(case)), case.w.sum()
    unused = np.setdiff1d(np.arange(case.X.shape[1]), [j for block in blocks for j in block.columns])
    spreads = [block.spread for block in blocks]
    scale = max(null_gradients(case, blocks) / spreads)
    if scale < 1e-9:  # every column is free
        scale = max(null_gradients(case, [block._replace(factor=1) for block in blocks]) / spreads)
    worst = []
    for k, (lambda_, coefs) in enumerate(zip(lambdas, path, strict=True)):
        case = case.given(res, res.lambdas[k]) if case.family.estimates else case
        eta, likelihood = linear_predictor(case, coefs), case.family.likelihood
        slope, information = likelihood.slope(case, eta) / weight, likelihood.information(case, eta) / weight
        found = [np.linalg.norm(slope.sum(axis=0)) * case.intercept, np.inf if coefs[1 + unused].any() else 0]
        found.append(slope_in_params(case, eta) / 10)  # differences keep fewer digits
        for block in blocks:
            raw, v = (
                coefs[1 + block.columns],
                rescaling_of(case, block, information),
            )
            found.append(block_residual(case, block, raw, block.basis.T @ slope, v, lambda_))
        worst.append(np.max(found) / scale)
    return np.array(worst)


def assert_optimal(case, res):
    residuals = kkt_residuals(case, res.lambdas, coefficient_path(case, res), res)
    assert residuals.max() <= CERTIFIED, f"KKT residuals by lambda: {residuals}"
