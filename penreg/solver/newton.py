"""From a quadratic model to the loss itself, on one working set."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from penreg.solver.kernels.descent import Batch
from penreg.solver.kernels.hessians import Gram
from penreg.solver.kernels.mixing import empty_history, mix
from penreg.solver.working import WorkingSet

MOST_ROUNDS = 16
MOST_GUARDED_STEPS = 400
INEXACT = 0.01  # a model is solved until it keeps this share of the residual: it is wrong by more


class Anchor(NamedTuple):
    """The last solution, on the working set."""

    lambda_: float
    coefs: np.ndarray
    gradient: np.ndarray
    trend: np.ndarray  # the coefficients' recent change per unit of lambda


def solve(
    working: WorkingSet, anchor: Anchor, lambdas: np.ndarray, targets: np.ndarray, max_iter: int
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients and iteration counts at the first of `lambdas`, and at as many more as come easily."""
    quadratic = working.terms.exact
    midway = anchor.coefs
    if not quadratic and np.isfinite(anchor.lambda_):
        midway = midway + anchor.trend * (lambdas[len(lambdas) // 2] - anchor.lambda_)
    hessian = working.hessian(midway)
    batch = working.batch(lambdas, anchor.coefs, anchor.gradient, working.stretch(hessian.diagonal[None], 1))
    rows = np.arange(len(lambdas))
    if quadratic:
        # The model is the loss. With a Gram matrix, digits beyond the target cost next to nothing.
        margin = 0.01 if isinstance(hessian, Gram) else 0.5
        working.minimize(hessian, batch, rows, margin * targets, max_iter, chain=True)
        return batch.coefs, batch.iterations
    rough = np.maximum(1e-3 * lambdas * working.terms.l1.max(), targets)
    working.minimize(hessian, batch, rows, rough, max_iter, chain=True)
    count = _chase(working, hessian, batch, targets, max_iter)
    if count:
        return batch.coefs[:count], batch.iterations[:count]
    coefs, iterations = solve_guarded(working, anchor.coefs, lambdas[0], targets[0], max_iter)
    return coefs[None], np.array([iterations])


def _chase(working: WorkingSet, hessian: Gram, batch: Batch, targets: np.ndarray, max_iter: int) -> int:
    """Correct all the lambdas together, with exact gradients and one shared Hessian.

    A pass over the rows then serves the whole batch. Nothing guarantees that this converges, so it
    returns how many lambdas, from the first on, did.
    """
    count, width = batch.coefs.shape
    live, history, age = np.arange(count), empty_history(count, width), 0
    least, refreshes = np.full(count, np.inf), 0
    for _ in range(MOST_ROUNDS):
        coefs = batch.coefs[live]
        gradients, curvature, _ = working.evaluate(coefs)
        stretch = working.stretch(curvature, len(live))
        residuals, worst = working.residuals(coefs, gradients, batch.lambdas[live], stretch)
        lost = ~(worst < 30 * least[live]) | (batch.iterations[live] >= max_iter) & (worst > targets[live])
        count = min(count, live[lost][0]) if lost.any() else count
        keep = (worst > 0.9 * targets[live]) & (live < count)
        if not keep.all():
            live, worst, residuals, gradients, stretch = (
                a[keep] for a in (live, worst, residuals, gradients, stretch)
            )
            if not len(live):
                return count
        rate = np.exp(np.log(worst / least[live]).mean()) if age >= 2 else 0.0
        least[live] = np.minimum(worst, least[live])
        if rate > 0.3 and refreshes < 2:
            hessian, age, refreshes = working.hessian(batch.coefs[live[len(live) // 2]]), 0, refreshes + 1
        mix(history, age, batch, live, residuals, gradients, stretch)
        age += 1
        working.minimize(hessian, batch, live, np.maximum(INEXACT * worst, 0.1 * targets[live]), max_iter)
    return int(live[0])


def solve_guarded(
    working: WorkingSet, coefs: np.ndarray, lambda_: float, target: float, max_iter: int
) -> tuple[np.ndarray, int]:
    """Proximal Newton steps at one lambda, each shortened until it lowers the objective."""
    lambdas, only = np.array([lambda_], dtype=float), np.zeros(1, dtype=np.int64)
    here = working.evaluate(coefs[None], deviance=True)
    stretch = working.stretch(here.curvature, 1)
    relaxation, iterations, stalled, least = _Relaxation(), 0, 0, np.inf
    for _ in range(MOST_GUARDED_STEPS):
        true_stretch = working.stretch(here.curvature, 1)
        worst = working.residuals(coefs[None], here.gradient, lambdas, true_stretch)[1][0]
        least, stalled = (worst, 0) if worst < least else (least, stalled + 1)
        if worst <= 0.9 * target or iterations >= max_iter or stalled > (3 if least < 1e3 * target else 60):
            break
        if working.objective.rescales:
            stretch = relaxation.step(stretch, true_stretch, working.sizes(coefs) != 0)
        hessian = working.hessian(coefs)
        height = here.deviance[0] / 2 + working.penalty(coefs, lambda_, stretch[0])
        # Stiffening the model halves the step, and unlike a line search it keeps the zeros exact.
        for halvings in (0, 1, 2, 3, 5, 8, 12, 18, 26, 40, 80, 200):
            trial = working.batch(lambdas, coefs, here.gradient, stretch)
            model = hessian.times(2.0**halvings) if halvings else hessian
            aim = np.array([max(INEXACT * worst, 0.1 * target)])
            working.minimize(model, trial, only, aim, min(max_iter - iterations, 2000))
            iterations += int(trial.iterations[0])
            there = working.evaluate(trial.coefs, deviance=True)
            with np.errstate(all="ignore"):
                reached = there.deviance[0] / 2 + working.penalty(trial.coefs[0], lambda_, stretch[0])
                # The deviance is rounded, so near the solution only the gradient can tell a good step.
                change = (here.gradient[0] + there.gradient[0]) @ (trial.coefs[0] - coefs) / 2
                by_slope = here.deviance[0] / 2 + change + reached - there.deviance[0] / 2
            if reached <= height * (1 + 1e-14) or max(by_slope, reached - 1e-9 * height) <= height * (
                1 + 1e-15
            ):
                coefs, here = trial.coefs[0], there
                break
        else:
            break
    return coefs, iterations


class _Relaxation:
    """Aitken's rule for how far the stretch should follow the curvature. All the way can oscillate."""

    def __init__(self) -> None:
        self.share = 1.0
        self.gap: np.ndarray | None = None

    def step(self, stretch: np.ndarray, wanted: np.ndarray, active: np.ndarray) -> np.ndarray:
        gap = np.log(wanted / stretch)[0]
        if self.gap is not None and (change := (gap - self.gap) * active).any():
            estimate = -self.share * (self.gap @ change) / (change @ change)
            self.share = float(np.clip(estimate if estimate > 0 else 1.0, 0.02, min(1.5 * self.share, 1.0)))
        self.gap = gap
        return stretch * np.exp(np.where(active, self.share, 1.0) * gap)
