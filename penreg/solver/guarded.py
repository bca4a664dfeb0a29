"""Proximal Newton steps at one lambda, each checked to lower the objective. Slow but sure."""

from __future__ import annotations

import numpy as np

from penreg.solver.losses import Evaluation
from penreg.solver.rescaling import solve_conditions
from penreg.solver.working import WorkingSet

MOST_STEPS = 400
NEWTON_EVERY = 8  # steps, under rescaling, between tries at solving the conditions directly
HALVINGS = (0, 1, 2, 3, 5, 8, 12, 18, 26, 40, 80, 200)
INEXACT = 0.01  # a model is solved until it keeps this share of the residual: it is wrong by more


def solve_guarded(
    working: WorkingSet, coefs: np.ndarray, lambda_: float, target: float, max_iter: int
) -> tuple[np.ndarray, int]:
    """The coefficients, and the iterations that they took."""
    lambdas, only = np.array([lambda_], dtype=float), np.zeros(1, dtype=np.int64)
    here = working.evaluate(coefs[None], deviance=True)
    stretch = working.stretch(here.curvature, 1)
    relaxation, iterations, stalled, least = _Relaxation(), 0, 0, np.inf
    nearest, nearest_worst = coefs, np.inf
    for step in range(1, MOST_STEPS):
        true_stretch = working.stretch(here.curvature, 1)
        worst = working.residuals(coefs[None], here.gradient, lambdas, true_stretch)[1][0]
        least, stalled = (worst, 0) if worst < least else (least, stalled + 1)
        if worst <= 0.9 * target or iterations >= max_iter or stalled > (5 if least < 30 * target else 100):
            break
        if working.objective.rescales:
            if worst < nearest_worst:
                nearest, nearest_worst = coefs, worst
            if step % NEWTON_EVERY == 0:
                if (solution := solve_conditions(working, nearest, lambda_, target)) is not None:
                    return solution, iterations
                nearest_worst = np.inf
            stretch = relaxation.step(stretch, true_stretch, working.sizes(coefs) != 0)
        hessian, aim = working.hessian(coefs), np.array([max(INEXACT * worst, 0.1 * target)])
        # Stiffening the model halves the step, and unlike a line search it keeps the zeros exact.
        for halvings in HALVINGS:
            trial = working.batch(lambdas, coefs, here.gradient, stretch)
            model = hessian.times(2.0**halvings) if halvings else hessian
            working.minimize(model, trial, only, aim, min(max_iter - iterations, 2000))
            iterations += int(trial.iterations[0])
            there = working.evaluate(trial.coefs, deviance=True)
            penalties = [working.penalty(each, lambda_, stretch[0]) for each in (coefs, trial.coefs[0])]
            if _is_no_higher(here, there, trial.coefs[0] - coefs, *penalties):
                coefs, here = trial.coefs[0], there
                break
        else:
            break
    return coefs, iterations


def _is_no_higher(here: Evaluation, there: Evaluation, step: np.ndarray, before: float, after: float) -> bool:
    height = here.deviance[0] / 2 + before
    rise = there.deviance[0] / 2 + after - height
    if abs(rise) < 1e-9 * height:  # the deviance is rounded, so the gradients know a small change better
        rise = (here.gradient[0] + there.gradient[0]) @ step / 2 + after - before
    return bool(rise <= 1e-15 * height and np.isfinite(there.gradient).all())


class _Relaxation:
    """Aitken's rule for how far the stretch should follow the curvature. All the way can oscillate."""

    def __init__(self) -> None:
        self.share = 1.0
        self.gap: np.ndarray | None = None

    def step(self, stretch: np.ndarray, wanted: np.ndarray, active: np.ndarray) -> np.ndarray:
        gap = np.log(wanted / stretch)[0]
        if self.gap is not None and (change := (gap - self.gap) * active).any():
            estimate = -self.share * (self.gap @ change) / (change @ change)
            self.share = float(np.clip(estimate if estimate > 0 else 1.0, 0.1, min(1.5 * self.share, 1.0)))
        self.gap = gap
        return stretch * np.exp(np.where(active, self.share, 1.0) * gap)
