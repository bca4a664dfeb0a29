"""Proximal Newton steps at one lambda, each checked to lower the objective. Slow but sure."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy

import numpy as np

from penreg.solver.kernels.descent import Batch
from penreg.solver.losses import Evaluation, Hessian
from penreg.solver.rescaling import solve_conditions
from penreg.solver.working import WorkingSet

MOST_STEPS = 600
MOST_ITERATIONS = 200  # on one quadratic model: where it is nearly singular, it may have no minimum
GRACE = 20  # steps before a search may be called hopeless: an early one can overshoot
NEWTON_EVERY = 4  # steps, under rescaling, between the first tries at solving the conditions directly
HALVINGS = (0, 1, 2, 3, 5, 8, 12, 18, 26, 40, 80, 200)
DAMPING = 1e-5  # of a stiffened model's typical curvature
INEXACT = 0.01  # a model is solved until it keeps this share of the residual: it is wrong by more
NO_STRETCH = 1e-30  # leaves only a penalty's slope at zero


def solve_guarded(
    working: WorkingSet,
    coefs: np.ndarray,
    lambda_: float,
    target: float,
    max_iter: int,
    is_hopeless: Callable[[np.ndarray, float], bool] | None = None,
) -> tuple[np.ndarray, int]:
    """The coefficients, and the iterations that they took. `is_hopeless(coefs, deviance)` ends the search."""
    lambdas = np.array([lambda_], dtype=float)
    here = working.evaluate(coefs[None], deviance=True)
    rescales = working.objective.rescales and lambda_ > 0
    tangent, least, next_try = _Tangent(working, lambda_), np.inf, NEWTON_EVERY
    iterations = stalled = idle = 0
    for step in range(1, MOST_STEPS):
        surrogate, stretch = working, working.stretch(here.curvature, 1)
        worst = working.residuals(coefs[None], here.gradient, lambdas, stretch)[1][0]
        least, stalled = (worst, 0) if worst < least else (least, stalled + 1)
        if worst <= 0.9 * target or iterations >= max_iter or stalled > (5 if worst < 3 * target else 200):
            break
        if step > GRACE and is_hopeless and is_hopeless(coefs, here.deviance[0]):
            break
        if rescales:
            if step == next_try:
                if (solution := solve_conditions(working, coefs, lambda_, target)) is not None:
                    return solution, iterations
                next_try += NEWTON_EVERY + step // 2
            surrogate, stretch = tangent.at(coefs, stretch[0]), np.full_like(stretch, NO_STRETCH)
        hessian, aim = working.observed_hessian(coefs), max(INEXACT * worst, 0.1 * target)
        for halvings in HALVINGS:
            budget = min(max_iter - iterations, MOST_ITERATIONS)
            trial = _step(
                surrogate, hessian, coefs, here.gradient[0], lambda_, stretch, halvings, aim, budget
            )
            iterations += int(trial.iterations[0])
            there = working.evaluate(trial.coefs, deviance=True)
            penalties = [surrogate.penalty(each, lambda_, stretch[0]) for each in (coefs, trial.coefs[0])]
            if _is_no_higher(here, there, trial.coefs[0] - coefs, *penalties):
                break
        else:
            break
        # A tangent may need a few steps to catch up, but no other model that stands still will move later.
        idle = idle + 1 if np.array_equal(coefs, trial.coefs[0]) else 0
        coefs, here = trial.coefs[0], there
        if idle > 4 * rescales:
            break
    return coefs, iterations


def _step(
    working: WorkingSet,
    hessian: Hessian,
    coefs: np.ndarray,
    gradient: np.ndarray,
    lambda_: float,
    stretch: np.ndarray,
    halvings: int,
    aim: float,
    budget: int,
) -> Batch:
    """Minimize the model, stiffened to halve the step. Unlike a line search, that keeps the zeros exact."""
    if halvings:
        # No multiple of a singular Hessian holds back a step along its flat directions, so a ridge
        # about `coefs` joins it. Lambda moves into the terms, since it may be zero.
        hessian, terms = hessian.times(2.0**halvings), working.terms
        damping = DAMPING * np.median(hessian.diagonal / working.spread**2)
        working = copy(working)
        working.terms = terms._replace(
            l1=terms.l1 * lambda_, l2=terms.l2 * lambda_ + damping * terms.spread**2
        )
        gradient, lambda_ = gradient - damping * working.spread**2 * coefs, 1.0
    batch = working.batch(np.array([lambda_], dtype=float), coefs, gradient, stretch)
    working.minimize(hessian, batch, np.zeros(1, dtype=np.int64), np.array([aim]), budget)
    return batch


def _is_no_higher(here: Evaluation, there: Evaluation, step: np.ndarray, before: float, after: float) -> bool:
    if not np.isfinite(there.gradient).all():
        return False
    height = here.deviance[0] / 2 + before
    rise = there.deviance[0] / 2 + after - height
    if abs(rise) < 1e-9 * height:  # the deviance is rounded, so the gradients know a small change better
        rise = (here.gradient[0] + there.gradient[0]) @ step / 2 + after - before
    return bool(rise <= 1e-15 * height)


class _Tangent:
    """The lasso whose weights are a rescaled penalty's slopes.

    With the stretch held fixed the objective may be concave where the rescaled conditions are stable,
    and descent then leaps to and fro. This one is convex. Aitken's rule sets how far its weights follow.
    """

    def __init__(self, working: WorkingSet, lambda_: float) -> None:
        self.working, self.lambda_, self.share, self.steps = working, lambda_, 1.0, 0
        self.weights: np.ndarray | None = None
        self.gap: np.ndarray | None = None

    def at(self, coefs: np.ndarray, stretch: np.ndarray) -> WorkingSet:
        terms, sizes = self.working.terms, np.abs(self.working.sizes(coefs))
        slopes = terms.shape.slope(np, stretch * sizes, terms.l1 * self.lambda_) / self.lambda_
        wanted = np.where(sizes > 0, slopes, terms.l1)
        if self.weights is not None:
            gap = wanted - self.weights
            if self.gap is not None and (change := gap - self.gap) @ change > 0:
                estimate = -self.share * (self.gap @ change) / (change @ change)
                # A search that goes on and on is circling, and may follow ever more slowly.
                self.steps += 1
                least, most = 0.2 / max(self.steps / GRACE, 1), min(2 * self.share, 8.0)
                self.share = float(np.clip(estimate, least, most)) if estimate > 0 else most
            self.gap = gap
            wanted = np.clip(self.weights + self.share * gap, 0, terms.l1)
        self.weights = wanted
        surrogate = copy(self.working)
        surrogate.terms = terms._replace(l1=wanted)
        return surrogate
