"""One coefficient, or one block of them: its best value given the rest, and its optimality residual."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from penreg.compiled import by_type, inner, kernel, typed_bool, variant
from penreg.solver.kernels import shapes
from penreg.solver.kernels.hessians import block_bound, current, flush, move


class Terms(NamedTuple):
    """How each block of coefficients is penalized: P(s |b|; l1 lambda) / s + l2 lambda |b|^2 / 2.

    The stretch s is 1 except under adaptive rescaling.
    """

    shape: Any
    l1: np.ndarray
    l2: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    spread: np.ndarray  # residuals are measured per unit of it
    # The loss is exactly quadratic, so a block may leap to the global minimum of its own problem.
    exact: bool


class Point(NamedTuple):
    """The state of the descent at one lambda."""

    coefs: np.ndarray
    gradient: np.ndarray  # the quadratic's
    lambda_: float
    stretch: np.ndarray  # by block


class Singles(NamedTuple):
    """Every block is one coefficient."""

    starts: np.ndarray


class Blocks(NamedTuple):
    """Block k is the coefficients from starts[k] up to starts[k + 1]."""

    starts: np.ndarray


@inner
def rise(shape: Any, b: float, new: float, g: float, a: float, t: float, stretch: float) -> float:
    """The objective's change in moving from b to `new`, given the smooth part's slope g and curvature a."""
    penalty = shapes.value(shape, stretch * new, t) - shapes.value(shape, stretch * b, t)
    return (new - b) * (g + a * (new - b) / 2) + penalty / stretch


@inner
def best_value(
    shape: Any, b: float, g: float, a: float, t: float, stretch: float, lower: float, upper: float, leap: bool
) -> float:
    """The minimizer along one coordinate. Without `leap`, a non-convex problem gets a local step."""
    concavity = shapes.concavity(shape, t) * stretch
    best = b
    for attempt in range(3 if leap and a <= concavity else 1):
        curvature = a if attempt or a > concavity else 1.01 * concavity
        step = stretch / curvature
        new = shapes.prox(shape, stretch * b - step * g, t, step) / stretch if attempt < 2 else 0.0
        new = min(max(new, lower), upper)
        if attempt == 0 or rise(shape, best, new, g + a * (best - b), a, t, stretch) < 0:
            best = new
    return best


@inner
def leap_size(shape: Any, b: float, g: float, a: float, t: float, lower: float, upper: float) -> float:
    """The distance to a clearly lower minimum along this coordinate, in units of the gradient."""
    new = best_value(shape, b, g, a, t, 1.0, lower, upper, typed_bool(True))
    return a * (b - new) if rise(shape, b, new, g, a, t, 1.0) < -1e-10 * a * (b - new) ** 2 else 0.0


@inner
def single_residual(terms: Terms, k: int, b: float, g: float, lambda_: float, stretch: float) -> float:
    shape, t, ridge = terms.shape, terms.l1[k] * lambda_, terms.l2[k] * lambda_
    g += ridge * b
    residual = g + shapes.slope(shape, stretch * b, t)
    if b == 0:
        edge = shapes.kink(shape) * t
        residual -= min(max(residual, -edge), edge)
    if (b <= terms.lower[k] and residual > 0) or (b >= terms.upper[k] and residual < 0):
        residual = 0.0
    a = terms.spread[k] ** 2 + ridge
    if terms.exact and a <= shapes.concavity(shape, t):
        leap = leap_size(shape, b, g, a, t, terms.lower[k], terms.upper[k])
        residual = leap if abs(leap) > abs(residual) else residual
    return residual / terms.spread[k]


@inner
def norm(values: np.ndarray, first: int, last: int) -> float:
    total = 0.0
    for j in range(first, last):
        total += values[j] * values[j]
    return np.sqrt(total)


@by_type
def measure(
    layout: Any,
    terms: Terms,
    coefs: np.ndarray,
    gradient: np.ndarray,
    lambda_: float,
    stretch: np.ndarray,
    residuals: np.ndarray,
) -> float:
    """Fill in the signed optimality residuals. Return the largest block's norm, or inf for a NaN."""
    worst = 0.0
    for j in range(len(coefs)):
        residuals[j] = single_residual(terms, j, coefs[j], gradient[j], lambda_, stretch[j])
        worst = max(worst, abs(residuals[j])) if residuals[j] == residuals[j] else np.inf
    return worst


@variant(measure, Blocks)
def _measure_blocks(
    layout: Blocks,
    terms: Terms,
    coefs: np.ndarray,
    gradient: np.ndarray,
    lambda_: float,
    stretch: np.ndarray,
    residuals: np.ndarray,
) -> float:
    worst, shape = 0.0, terms.shape
    for k in range(len(terms.l1)):
        first, last = layout.starts[k], layout.starts[k + 1]
        if last - first == 1 or terms.lower[k] == terms.upper[k]:
            for j in range(first, last):
                residuals[j] = single_residual(terms, k, coefs[j], gradient[j], lambda_, stretch[k])
        else:
            t, ridge, size = terms.l1[k] * lambda_, terms.l2[k] * lambda_, norm(coefs, first, last)
            pull = norm(gradient, first, last)
            own = ridge + shapes.slope(shape, stretch[k] * size, t) / size if size else 0.0
            share = 1.0 if size or not pull else max(1 - shapes.kink(shape) * t / pull, 0.0)
            for j in range(first, last):
                residuals[j] = (share * gradient[j] + own * coefs[j]) / terms.spread[k]
            a = terms.spread[k] ** 2 + ridge
            if terms.exact and a <= shapes.concavity(shape, t):
                along = -pull if size == 0 else norm(residuals, first, last) * terms.spread[k]
                along -= shapes.slope(shape, size, t)
                leap = leap_size(shape, size, along, a, t, -np.inf, np.inf) / terms.spread[k]
                if abs(leap) > 2 * norm(residuals, first, last):
                    residuals[first] = leap
        size = norm(residuals, first, last)
        worst = max(worst, size) if size == size else np.inf
    return worst


@inner
def update_single(
    hessian: Any,
    terms: Terms,
    k: int,
    j: int,
    coefs: np.ndarray,
    gradient: np.ndarray,
    lambda_: float,
    stretch: float,
) -> None:
    b, ridge = coefs[j], terms.l2[k] * lambda_
    g, a, t = current(hessian, gradient, j) + ridge * b, hessian.diagonal[j] + ridge, terms.l1[k] * lambda_
    new = best_value(terms.shape, b, g, a, t, stretch, terms.lower[k], terms.upper[k], terms.exact)
    if new != b:
        coefs[j] = new
        move(hessian, gradient, j, new - b)


@by_type
def sweep(
    layout: Any,
    hessian: Any,
    terms: Terms,
    coefs: np.ndarray,
    gradient: np.ndarray,
    lambda_: float,
    stretch: np.ndarray,
    residuals: np.ndarray,
    ignore: float,
) -> int:
    """Update each block whose residual is over `ignore`, and return the number of coefficients visited."""
    visited = 0
    for j in range(len(coefs)):
        if abs(residuals[j]) > ignore:
            update_single(hessian, terms, j, j, coefs, gradient, lambda_, stretch[j])
            visited += 1
    flush(hessian, gradient)
    return visited


@variant(sweep, Blocks)
def _sweep_blocks(
    layout: Blocks,
    hessian: Any,
    terms: Terms,
    coefs: np.ndarray,
    gradient: np.ndarray,
    lambda_: float,
    stretch: np.ndarray,
    residuals: np.ndarray,
    ignore: float,
) -> int:
    visited = 0
    for k in range(len(terms.l1)):
        first, last = layout.starts[k], layout.starts[k + 1]
        if norm(residuals, first, last) <= ignore:
            continue
        visited += last - first
        if last - first == 1:
            update_single(hessian, terms, k, first, coefs, gradient, lambda_, stretch[k])
            continue
        # Under a curvature the same in every direction, the block's problem is its norm's problem.
        ridge = terms.l2[k] * lambda_
        a = ridge + (hessian.diagonal[first] if terms.exact else block_bound(hessian, first, last))
        t = terms.l1[k] * lambda_
        if not terms.exact:
            a = max(a, 1.01 * shapes.concavity(terms.shape, t) * stretch[k])
        free = residuals  # spent, so it can hold the block's unpenalized minimizer
        for j in range(first, last):
            free[j] = coefs[j] - (current(hessian, gradient, j) + ridge * coefs[j]) / a
        reach = norm(free, first, last)
        size = shapes.prox(terms.shape, stretch[k] * reach, t, stretch[k] / a) / stretch[k]
        for j in range(first, last):
            new = free[j] * size / reach if size else 0.0
            if new != coefs[j]:
                move(hessian, gradient, j, new - coefs[j])
                coefs[j] = new
    flush(hessian, gradient)
    return visited


@kernel
def measure_each(
    layout: Any,
    terms: Terms,
    coefs: np.ndarray,
    gradients: np.ndarray,
    lambdas: np.ndarray,
    stretch: np.ndarray,
    residuals: np.ndarray,
    worst: np.ndarray,
) -> None:
    for k in range(len(lambdas)):
        worst[k] = measure(layout, terms, coefs[k], gradients[k], lambdas[k], stretch[k], residuals[k])
