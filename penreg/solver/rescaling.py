"""Newton's method on the optimality conditions themselves, for adaptive rescaling.

Rescaled conditions are not those of any objective, because the stretch moves with the coefficients.
Their solution can be a saddle of the objective with the stretch held fixed, and then descent circles
it for ever. Newton's method, with the stretch's own derivatives, does not mind a saddle.
"""

from __future__ import annotations

import numpy as np

from penreg import parallel
from penreg.solver.working import WorkingSet

MOST_STEPS = 12
MOST_UNKNOWNS = 2000
NUDGE = 1e-7  # the forward difference, in units of the linear predictor


def solve_conditions(
    working: WorkingSet, coefs: np.ndarray, lambda_: float, target: float
) -> np.ndarray | None:
    """A solution near `coefs`, if Newton's method finds one."""
    sizes = np.diff(working.layout.starts)
    lower, upper, kinked = (
        np.repeat(each, sizes) for each in (*working.terms[3:5], working.terms.l1 * lambda_ > 0)
    )
    alone = np.repeat(sizes == 1, sizes)

    def conditions(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gradients, curvature, _ = working.evaluate(points)
        stretch = working.stretch(curvature, len(points))
        return working.residuals(points, gradients, np.full(len(points), lambda_), stretch)

    (residual,), _ = conditions(coefs[None])
    for _ in range(MOST_STEPS):
        # A zero that wants to move is probed on the side that it wants, clear of the penalty's kink.
        unknown = np.flatnonzero((residual != 0) | (coefs != 0) & (lower < coefs) & (coefs < upper))
        if len(unknown) > MOST_UNKNOWNS:
            return None
        side = np.where(coefs != 0, np.sign(coefs), -np.sign(residual))
        nudges = (
            NUDGE * np.where((coefs == lower) | (coefs == upper), -np.sign(residual), side) / working.spread
        )
        base = coefs + np.where(coefs == 0, 1e-3 * nudges * np.abs(residual) / np.abs(residual).max(), 0.0)
        points = np.tile(base, (len(unknown) + 1, 1))
        points[np.arange(len(unknown)), unknown] += nudges[unknown]
        probed = np.vstack(
            [conditions(points[some])[0][:, unknown] for some in parallel.spans(len(points), 64)]
        )
        jacobian = (probed[:-1] - probed[-1]).T / NUDGE
        if not np.isfinite(jacobian).all():
            return None
        step = np.zeros_like(coefs)
        damping = (
            1e-7 * np.median(np.abs(jacobian.diagonal())) * np.eye(len(unknown))
        )  # columns may be collinear
        step[unknown] = np.linalg.solve(jacobian + damping, -probed[-1]) * nudges[unknown] / NUDGE
        lengths = 0.5 ** np.arange(8)[:, None]
        trials = np.clip(coefs + lengths * step, lower, upper)
        against = np.add.reduceat(
            trials * np.where(alone | (coefs == 0), side, coefs), working.layout.starts[:-1], 1
        )
        trials[kinked & np.repeat(against < 0, sizes, axis=1)] = 0.0
        residuals, worst = conditions(trials)
        norms = np.nan_to_num(np.linalg.norm(residuals, axis=1), nan=np.inf)
        best = int(np.argmin(norms))
        if worst[best] <= 0.9 * target:
            return trials[best]
        if norms[best] > 0.98 * np.linalg.norm(residual):
            return None
        coefs, residual = trials[best], residuals[best]
    return None
