"""Newton's method on the optimality conditions themselves, for adaptive rescaling.

Rescaled conditions are not those of any objective, because the stretch moves with the coefficients.
Their solution can be a saddle of the objective with the stretch held fixed, and then descent circles
it for ever. Newton's method, with the stretch's own derivatives, does not mind a saddle.
"""

from __future__ import annotations

import numpy as np

from penreg import parallel
from penreg.solver.working import WorkingSet

MOST_JACOBIANS = 12
MOST_UNKNOWNS = 2000
NUDGE = 1e-7  # the forward difference, in units of the linear predictor


def solve_conditions(
    working: WorkingSet, coefs: np.ndarray, lambda_: float, target: float
) -> np.ndarray | None:
    """A solution near `coefs`, if Newton's method finds one."""
    conditions = _Conditions(working, lambda_)
    (residual,), _ = conditions.at(coefs[None])
    for _ in range(MOST_JACOBIANS):
        unknown = conditions.unknown(coefs, residual)
        if len(unknown) > MOST_UNKNOWNS:
            return None
        jacobian, values = conditions.linearize(coefs, residual, unknown)
        if not np.isfinite(jacobian).all():
            return None
        inverse, fresh = np.linalg.inv(jacobian), True
        while True:  # a Jacobian is kept for as long as its steps gain quickly
            step = np.zeros_like(coefs)
            step[unknown] = -inverse @ values
            trial, after, worst = conditions.search(coefs, residual, step, 8 if fresh else 1)
            if worst <= 0.9 * target:
                return trial
            left = np.linalg.norm(after) / np.linalg.norm(residual)
            if left <= 0.98:
                coefs, residual, values = trial, after, after[unknown]
            elif fresh:
                return None
            if not (left < 0.5 and np.array_equal(unknown, conditions.unknown(coefs, residual))):
                break
            fresh = False
    return None


class _Conditions:
    """The optimality residuals at one lambda, as a function of the coefficients."""

    def __init__(self, working: WorkingSet, lambda_: float) -> None:
        self.working, self.lambda_, terms = working, lambda_, working.terms
        self.sizes = np.diff(working.layout.starts)
        self.lower, self.upper, self.kinked, self.alone = (
            np.repeat(each, self.sizes)
            for each in (terms.lower, terms.upper, terms.l1 * lambda_ > 0, self.sizes == 1)
        )

    def at(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gradients, curvature, _ = self.working.evaluate(points)
        stretch = self.working.stretch(curvature, len(points))
        return self.working.residuals(points, gradients, np.full(len(points), self.lambda_), stretch)

    def unknown(self, coefs: np.ndarray, residual: np.ndarray) -> np.ndarray:
        return np.flatnonzero((residual != 0) | (coefs != 0) & (self.lower < coefs) & (coefs < self.upper))

    def linearize(
        self, coefs: np.ndarray, residual: np.ndarray, unknown: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The Jacobian in the `unknown` coefficients, and their residuals where it was taken."""
        # A zero that wants to move is probed on the side that it wants, clear of the penalty's kink.
        stuck = (coefs == 0) | (coefs == self.lower) | (coefs == self.upper)
        nudges = NUDGE * np.sign(np.where(stuck, -residual, coefs)) / self.working.spread
        base = coefs + np.where(coefs == 0, 1e-3 * nudges * np.abs(residual) / np.abs(residual).max(), 0.0)
        points = np.tile(base, (len(unknown) + 1, 1))
        points[np.arange(len(unknown)), unknown] += nudges[unknown]
        probed = np.vstack([self.at(points[some])[0][:, unknown] for some in parallel.spans(len(points), 32)])
        jacobian = (probed[:-1] - probed[-1]).T / NUDGE
        damping = 1e-7 * np.median(np.abs(jacobian.diagonal()))  # columns may be collinear
        return (jacobian + damping * np.eye(len(unknown))) * NUDGE / nudges[unknown], probed[-1]

    def search(
        self, coefs: np.ndarray, residual: np.ndarray, step: np.ndarray, tries: int
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """The best of `step` and its halvings, with its residuals and their worst. Blocks stop at zero."""
        trials = np.clip(coefs + 0.5 ** np.arange(tries)[:, None] * step, self.lower, self.upper)
        heading = np.where(coefs == 0, -np.sign(residual), np.where(self.alone, np.sign(coefs), coefs))
        against = np.add.reduceat(trials * heading, self.working.layout.starts[:-1], 1)
        trials[self.kinked & np.repeat(against < 0, self.sizes, axis=1)] = 0.0
        trials = self.working.identified(trials)
        residuals, worst = self.at(trials)
        best = np.argmin(np.nan_to_num(np.linalg.norm(residuals, axis=1), nan=np.inf))
        return trials[best], residuals[best], worst[best]
