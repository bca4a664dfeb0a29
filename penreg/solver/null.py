"""The null model, where every path starts: the intercept, the offset and the unpenalized columns."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from penreg.solver.guarded import solve_guarded
from penreg.solver.working import Objective, WorkingSet


@dataclass(frozen=True)
class Null:
    coefs: np.ndarray  # over all coordinates, as is the gradient
    gradient: np.ndarray
    deviance: float  # the mean unit deviance without the unpenalized columns
    curvature: float  # the mean Fisher weight
    pull: float  # the largest gradient per unit of spread, which KKT residuals are divided by; or 0
    rounding: float  # a gradient this small is noise
    explains_nothing: bool  # no column is related to the response


def fit_null(objective: Objective, max_iter: int) -> Null:
    loss, terms = objective.loss, objective.terms
    working = WorkingSet(objective, np.zeros(1, dtype=np.int64))
    coefs = np.zeros(objective.width)
    coefs[working.entries] = loss.start
    at = loss.evaluate(
        working.focus, coefs[None, working.entries], curvature=True, deviance=True, everywhere=True
    )
    if not np.isfinite(at.deviance[0]):
        if loss.family.quadratic:
            raise ValueError("The response or the offset is too large to square (over 1e150). Rescale it.")
        raise ValueError(
            f"The {loss.family.name} loss is not finite at the null model. Check that the offset is on the "
            f"scale of the {loss.family.link} link (an exposure needs its logarithm), and keep the intercept."
        )

    def settle(working: WorkingSet) -> None:
        nonlocal at
        scale = np.sqrt(at.curvature[0, 0] * at.deviance[0])
        start = coefs[working.entries]
        worst = working.residuals(
            start[None], at.gradient[:, working.entries].copy(), np.zeros(1), _ones(working)
        )[1]
        if worst[0] > 1e-13 * scale:
            coefs[working.entries] = solve_guarded(working, start, 0.0, 1e-13 * scale, max(max_iter, 1000))[0]
            at = loss.evaluate(working.focus, coefs[None, working.entries], True, True, True)

    def largest_pull() -> float:
        squares = np.add.reduceat(at.gradient[0] ** 2, loss.basis.starts[:-1] * objective.outputs)
        return float((np.sqrt(squares) / terms.spread * objective.usable)[1:].max(initial=0.0))

    settle(working)
    deviance, curvature, plain_pull = float(at.deviance[0]), float(at.curvature[0, 0]), largest_pull()
    residual_size = np.sqrt(curvature * deviance)
    level = np.abs(loss.origin + coefs[working.entries]).max()
    noise = 1e-13 * residual_size + 1e-15 * curvature * level
    pull = plain_pull
    if len(objective.free) > 1 and plain_pull > noise:
        settle(WorkingSet(objective, objective.free))
        # With nothing left for the penalized columns to explain, the intercept-only model sets the scale.
        pull = largest_pull() if largest_pull() > 1e-7 * plain_pull else plain_pull
    flat = plain_pull <= noise
    return Null(
        coefs, at.gradient[0], deviance, curvature, 0.0 if flat else pull, 1e-15 * residual_size, flat
    )


def _ones(working: WorkingSet) -> np.ndarray:
    return np.ones((1, len(working.blocks)))
