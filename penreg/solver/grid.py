"""The lambdas of a path."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from penreg.solver.null import Null
from penreg.solver.screening import Screen
from penreg.solver.working import Objective, WorkingSet

LONGEST_STEP = 0.6  # a warm start from a lambda further above than this ratio is a poor one
MOST_STEPS_IN_A_GAP = 20


def top_lambda(objective: Objective, null: Null) -> float:
    """The smallest lambda at which every penalized coefficient is zero, or its stand-in if there is none."""
    terms, penalized = objective.terms, objective.factors > 0
    if null.explains_nothing or not penalized.any():
        return 1.0
    if objective.problem.penalty.l1_ratio == 0:
        # The Hessian's trace bounds its eigenvalues, so every direction shrinks at least a hundredfold.
        return 100 * float(_ridge_scales(objective, null) @ objective.sizes[penalized])
    if not objective.problem.selects:
        # No coefficient can gain from crossing a step that is higher than the whole loss.
        return null.deviance / float(objective.factors[penalized].min())
    levels = Screen(objective, 0.0).levels(null.gradient[None], np.ones(1))
    top = float(levels.max())
    if top * terms.l1.max() <= 1e-12 * null.pull * terms.spread.min():
        return 1.0
    if not terms.exact or terms.spread.min() ** 2 > terms.shape.concavity(np, terms.l1.max() * top):
        return top
    return _top_with_leaps(objective, null, top)


def _top_with_leaps(objective: Objective, null: Null, guess: float) -> float:
    """Search for the top where a coordinate can leap from zero to a minimum further off."""
    working = WorkingSet(objective, np.flatnonzero(objective.usable))
    zero, ones = null.coefs[None, working.entries], np.ones((1, len(working.blocks)))
    gradient = null.gradient[working.entries] * np.repeat(
        working.terms.l1 > 0, np.diff(working.layout.starts)
    )

    def moves(lambda_: float) -> bool:
        return working.residuals(zero.copy(), gradient[None], np.array([lambda_]), ones)[1][0] > 0

    low = high = guess
    while moves(high):
        high *= 2
    while not moves(low):
        low /= 2
    for _ in range(45):
        middle = np.sqrt(low * high)
        low, high = (middle, high) if moves(middle) else (low, middle)
    return float(high)


def _ridge_scales(objective: Objective, null: Null) -> np.ndarray:
    """The lambda that halves each block, if it were alone."""
    penalized = objective.factors > 0
    return null.curvature * objective.terms.spread[penalized] ** 2 / objective.factors[penalized]


def default_ratio(objective: Objective, null: Null, top: float) -> float:
    """The last lambda of a made grid over the first."""
    loss = objective.loss
    tall = loss.n_rows > len(loss.basis.scale) - 1
    if objective.problem.selects or null.explains_nothing or not objective.factors.any():
        return 0.001 if tall else 0.05
    if objective.problem.penalty.l1_ratio == 0:
        return (1e-6 if tall else 1e-2) * float(_ridge_scales(objective, null).min()) / top
    return 1e-5


def with_stepping_stones(lambdas: np.ndarray, top: float) -> tuple[np.ndarray, np.ndarray]:
    """`lambdas` with each long gap below `top` filled in, and a mask of the ones that were asked for."""
    stops = np.append(top, np.minimum(lambdas, top))
    if (stops[1:] >= LONGEST_STEP * stops[:-1]).all():
        return lambdas, np.ones(len(lambdas), dtype=bool)
    stones = [lambdas]
    for high, low in pairwise(stops):
        if 0 < low < LONGEST_STEP * high:
            count = min(int(np.log(low / high) / np.log(0.8)), MOST_STEPS_IN_A_GAP)
            stones.append(np.geomspace(high, low, count + 2)[1:-1])
    every = np.sort(np.concatenate(stones))[::-1].copy()
    return every, np.isin(every, lambdas)
