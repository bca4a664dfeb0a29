"""The finish for every other case: a Newton step on the nonzero blocks, by conjugate gradients.

It needs only products with the Hessian, so it serves groups, smooth penalties and sparse columns.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from penreg.compiled import inner
from penreg.solver.kernels import blas, shapes
from penreg.solver.kernels.coordinates import Terms, norm
from penreg.solver.kernels.hessians import IN_CACHE, Gram, add_multiple, add_product, clear, dot, sweep_cost


class Krylov(NamedTuple):
    """Scratch space. On a block, the penalty's Hessian is `radial` along `unit` and `around` across it."""

    free: np.ndarray  # by block, as are the next three
    radial: np.ndarray
    around: np.ndarray
    typical: np.ndarray  # the loss's mean curvature
    unit: np.ndarray
    residual: np.ndarray
    scaled: np.ndarray
    search: np.ndarray
    product: np.ndarray
    step: np.ndarray
    integers: np.ndarray  # room for BLAS's arguments
    rounded: np.ndarray  # the Hessian in float32, or empty
    rounded_vectors: np.ndarray


def empty_krylov(hessian: Any) -> Krylov:
    count, diagonal = len(hessian.diagonal), hessian.diagonal
    rounds = isinstance(hessian, Gram) and count > IN_CACHE and 1e-8 < diagonal.min() <= diagonal.max() < 1e8
    rounded = hessian.matrix.astype(np.float32) if rounds else np.empty((0, 0), np.float32)
    integers, vectors = np.zeros(2, dtype=np.int64), np.zeros((2, count), np.float32)
    return Krylov._make((*np.zeros((len(Krylov._fields) - 3, count)), integers, rounded, vectors))


@inner
def multiply(work: Krylov, hessian: Any, vector: np.ndarray) -> None:
    clear(work.product)
    add_product(hessian, vector, work.product, work.integers)


@inner
def multiply_roughly(work: Krylov, hessian: Any, vector: np.ndarray) -> None:
    """Good enough to choose a direction. `take_step` judges it, and moves the gradient, in float64."""
    if not len(work.rounded):
        multiply(work, hessian, vector)
        return
    source, product = work.rounded_vectors[0], work.rounded_vectors[1]
    for j in range(len(vector)):
        source[j], product[j] = vector[j], 0.0
    blas.add_symmetric_product(work.rounded, source, product, work.integers)
    for j in range(len(vector)):
        work.product[j] = product[j]


@inner
def apply_blocks(work: Krylov, starts: np.ndarray, vector: np.ndarray, out: np.ndarray, invert: bool) -> None:
    """Add the penalty's Hessian times `vector` to `out`; or, to `invert`, precondition it into `out`."""
    for k in range(len(starts) - 1):
        first, last = starts[k], starts[k + 1]
        radial, around, keep = work.radial[k], work.around[k], work.free[k]
        if invert:
            radial, around, keep = (
                1 / (work.typical[k] + max(radial, 0.0)),
                1 / (work.typical[k] + around),
                0.0,
            )
        along = 0.0
        for j in range(first, last):
            along += work.unit[j] * vector[j]
        for j in range(first, last):
            own = around * (vector[j] - along * work.unit[j]) + radial * along * work.unit[j]
            out[j] = keep * out[j] + work.free[k] * own


@inner
def linearize(
    work: Krylov,
    starts: np.ndarray,
    hessian: Any,
    terms: Terms,
    coefs: np.ndarray,
    gradient: np.ndarray,
    lambda_: float,
    stretch: np.ndarray,
) -> None:
    for k in range(len(starts) - 1):
        first, last, t, ridge = starts[k], starts[k + 1], terms.l1[k] * lambda_, terms.l2[k] * lambda_
        single = last - first == 1
        size = coefs[first] if single else norm(coefs, first, last)
        work.free[k] = (size != 0 or shapes.kink(terms.shape) * t == 0) and terms.lower[
            k
        ] < size < terms.upper[k]
        pull = shapes.slope(terms.shape, stretch[k] * size, t)
        work.radial[k] = ridge + stretch[k] * shapes.curvature(terms.shape, stretch[k] * size, t)
        work.around[k] = ridge + (pull / size if size and not single else 0.0)
        work.typical[k] = 0.0
        for j in range(first, last):
            work.typical[k] += hessian.diagonal[j] / (last - first)
            work.unit[j] = 1.0 if single else coefs[j] / size if size else 0.0
            work.residual[j] = -work.free[k] * (gradient[j] + ridge * coefs[j] + pull * work.unit[j])


@inner
def take_step(
    work: Krylov,
    starts: np.ndarray,
    hessian: Any,
    terms: Terms,
    coefs: np.ndarray,
    gradient: np.ndarray,
    lambda_: float,
    stretch: np.ndarray,
) -> None:
    """Follow `step`, stopping each block at zero or its bound, and shorten it until the objective falls."""
    change, trial, length, count = work.search, work.scaled, 1.0, len(coefs)
    for _ in range(12):
        penalty = rounding = 0.0
        first_edge = length
        for k in range(len(starts) - 1):
            first, last, t = starts[k], starts[k + 1], terms.l1[k] * lambda_
            before, inward = norm(coefs, first, last), 0.0
            for j in range(first, last):
                inward -= coefs[j] * work.step[j]
            crosses = shapes.kink(terms.shape) * t > 0 and length * inward >= before * before > 0
            if crosses:
                first_edge = min(first_edge, before * before / inward)
            for j in range(first, last):
                new = 0.0 if crosses else coefs[j] + length * work.step[j]
                trial[j] = min(max(new, terms.lower[k]), terms.upper[k])
                change[j] = trial[j] - coefs[j]
                penalty += terms.l2[k] * lambda_ * change[j] * (coefs[j] + change[j] / 2)
            old, new = (
                (coefs[first], trial[first]) if last - first == 1 else (before, norm(trial, first, last))
            )
            if new != old:
                height = shapes.value(terms.shape, stretch[k] * old, t) / stretch[k]
                penalty += shapes.value(terms.shape, stretch[k] * new, t) / stretch[k] - height
                rounding += 1e-15 * height
        multiply(work, hessian, change)
        if dot(gradient, change, count) + dot(work.product, change, count) / 2 + penalty <= rounding:
            for j in range(count):
                coefs[j] = trial[j]
                gradient[j] += work.product[j]
            return
        length = max(length / 4, first_edge * (1 + 1e-9)) if first_edge < 0.9 * length else length / 4


@inner
def finish(
    work: Krylov,
    starts: np.ndarray,
    hessian: Any,
    terms: Terms,
    coefs: np.ndarray,
    gradient: np.ndarray,
    lambda_: float,
    stretch: np.ndarray,
    reduction: float,
) -> float:
    """Take one Newton step, solved until its residual shrinks by `reduction`. Return the cost."""
    count, cost = len(coefs), 0.0
    linearize(work, starts, hessian, terms, coefs, gradient, lambda_, stretch)
    clear(work.step)
    clear(work.search)
    initial = previous = 0.0
    unknowns = 0
    for k in range(len(starts) - 1):
        unknowns += int(work.free[k]) * (starts[k + 1] - starts[k])
    for iteration in range(3 * unknowns + 10):
        apply_blocks(work, starts, work.residual, work.scaled, True)
        size = dot(work.residual, work.scaled, count)
        initial = initial if iteration else size
        if size <= reduction * reduction * initial or cost > 1e9:
            break
        for j in range(count):
            work.search[j] = work.scaled[j] + (size / previous * work.search[j] if iteration else 0.0)
        multiply_roughly(work, hessian, work.search)
        cost += sweep_cost(hessian)
        apply_blocks(work, starts, work.search, work.product, False)
        bend = dot(work.search, work.product, count)
        if bend <= 1e-12 * size:
            # Flat or concave this way: offer a long step, which `take_step` will cut to fit.
            reach = np.sqrt(dot(coefs, coefs, count) / dot(work.search, work.search, count))
            add_multiple(work.step, work.search, min(reach / 4, 1e6), count)
            break
        add_multiple(work.step, work.search, size / bend, count)
        add_multiple(work.residual, work.product, -size / bend, count)
        previous = size
    take_step(work, starts, hessian, terms, coefs, gradient, lambda_, stretch)
    return cost + sweep_cost(hessian)
