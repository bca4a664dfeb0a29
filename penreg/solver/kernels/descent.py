"""Coordinate descent at a run of lambdas. Sweeps find the nonzero blocks, and Newton steps solve them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from penreg.compiled import by_type, kernel, variant
from penreg.solver.kernels import active_set, krylov
from penreg.solver.kernels.coordinates import Point, Terms, measure, sweep
from penreg.solver.kernels.factor import Factor
from penreg.solver.kernels.hessians import IN_CACHE, sweep_cost

TIME_SLICE = 3e8  # multiplications between returns to Python, where Ctrl-C is heard
PATIENCE = 1000  # iterations without a better residual, which mean that rounding has the last word


class Batch(NamedTuple):
    """Several lambdas solved together, a row for each."""

    lambdas: np.ndarray
    coefs: np.ndarray
    gradients: np.ndarray  # the quadratic's, at `coefs`
    stretch: np.ndarray
    iterations: np.ndarray


@by_type
def finish_is_due(work: Any, terms: Terms, at: Point, sweeps: int, spent: float, rate: float) -> bool:
    """Whether to finish now, after `sweeps` that each kept `rate` of the residual and in all cost `spent`."""
    if len(at.coefs) > IN_CACHE:  # a product with a large matrix costs half a sweep
        return sweeps >= 1 and rate > 0.15
    return sweeps >= 3 and rate > 0.4


@variant(finish_is_due, Factor)
def _factor_is_due(work: Factor, terms: Terms, at: Point, sweeps: int, spent: float, rate: float) -> bool:
    # Sweeping until that has cost as much as factoring is never worse than twice the better choice.
    return active_set.survey(work, terms, at) <= spent


@by_type
def finish(
    work: Any, layout: Any, hessian: Any, terms: Terms, at: Point, target: float, worst: float
) -> float:
    reduction = max(0.2 * target / worst, 1e-3)
    return krylov.finish(
        work, layout.starts, hessian, terms, at.coefs, at.gradient, at.lambda_, at.stretch, reduction
    )


variant(finish, Factor)(active_set.finish)  # a wrapper would have all of it optimized once more


@kernel
def descend(
    layout: Any,
    hessian: Any,
    terms: Terms,
    work: Any,
    batch: Batch,
    rows: np.ndarray,
    targets: np.ndarray,
    resume: int,
    chain: bool,
    max_iter: int,
    pauses: np.ndarray,
    residuals: np.ndarray,
) -> int:
    """Solve `rows` of the batch from `resume` on. Return how many are done when the time slice ends.

    It also returns at a row whose count of iterations reaches its entry in `pauses`. A long
    finish brings that forward.
    With `chain`, each solution starts the next row; otherwise every row starts where it stands.
    """
    cost, width = 0.0, len(residuals)
    per_visit, has_ridge = sweep_cost(hessian) / width + 30, False
    for ridge in terms.l2:
        has_ridge |= ridge > 0
    for done in range(resume, len(rows)):
        k = rows[done]
        at = Point(batch.coefs[k], batch.gradients[k], batch.lambdas[k], batch.stretch[k])
        # A factor also serves the lambdas to come, unless a ridge part changes its diagonal.
        reuse = 1.0 if has_ridge else 4.0 * (len(rows) - done)
        spent, sweeps, stalled, finished = 0.0, 0, 0, False
        best = previous = np.inf
        while batch.iterations[k] < max_iter and stalled < PATIENCE:
            worst = measure(layout, terms, at.coefs, at.gradient, at.lambda_, at.stretch, residuals)
            if worst <= targets[done] or worst == np.inf:
                break
            if batch.iterations[k] >= pauses[done] or cost > (4 if sweeps else 1) * TIME_SLICE:
                return done
            best, stalled = (worst, 0) if worst < 0.9 * best else (best, stalled + 1)
            batch.iterations[k] += 1
            credit = reuse * (spent + width * per_visit / 2)
            finished = not finished and finish_is_due(work, terms, at, sweeps, credit, worst / previous)
            if finished:
                effort = finish(work, layout, hessian, terms, at, targets[done], worst)
                pauses[done] -= int(effort / (25 * width * per_visit))
                cost, spent, sweeps = cost + effort, 0.0, 0
            else:
                ignore = targets[done] / 4
                visits = sweep(
                    layout, hessian, terms, at.coefs, at.gradient, at.lambda_, at.stretch, residuals, ignore
                )
                spent, cost, sweeps = (
                    spent + visits * per_visit,
                    cost + visits * per_visit + 30 * width,
                    sweeps + 1,
                )
            previous = worst
        if chain and done + 1 < len(rows):
            for j in range(width):
                batch.coefs[k + 1, j], batch.gradients[k + 1, j] = at.coefs[j], at.gradient[j]
    return len(rows)
