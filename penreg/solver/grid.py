"""Where a path starts, and its lambdas."""

from __future__ import annotations

import math
from contextlib import closing
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from penreg.solver.objective import Evaluation, Objective, WorkingSet
from penreg.solver.screening import Screen
from penreg.solver.workspace import Workspace, refine

LONGEST_STEP = 0.6  # a warm start from a lambda further above than this ratio is a poor one
MOST_STEPS_IN_A_GAP = 20  # bounds the extra lambdas on the way to one that is nearly zero


# The null model, where every path starts: the intercept, the offset and the unpenalized columns.


class NullModel(NamedTuple):
    coefs: np.ndarray  # over all coordinates, as is the gradient
    gradient: np.ndarray
    deviance: float  # the mean unit deviance without the unpenalized columns
    fitted_deviance: float  # and with them
    curvature: float  # the loss's, in the intercept
    mass: float
    largest_gradient: float  # per unit of spread, which KKT residuals are divided by; or 0
    rounding: float  # a gradient this small is noise
    explains_nothing: bool  # no column is related to the response


def fit_null(objective: Objective, max_iter: int) -> NullModel:
    loss, outputs = objective.loss, objective.outputs
    coefs = np.zeros(objective.width)
    coefs[:outputs] = loss.start

    def evaluate(working: WorkingSet) -> Evaluation:
        return loss.evaluate(
            working.subspace, coefs[None, working.entries], loss.family.survival, everywhere=True
        )

    def curvature_of(at: Evaluation) -> float:
        return float(at.curvature[0, 0] if loss.family.survival else at.mass[0] / outputs)

    def minimize(working: WorkingSet, at: Evaluation) -> Evaluation:
        # Each evaluation of a marginal likelihood is itself a search, which leaves more than rounding.
        accuracy = 1e-10 if loss.absorption and loss.absorption.random else 1e-13
        target = accuracy * math.sqrt(curvature_of(at) * at.deviance[0])
        fitted = working.entries[0 if objective.problem.intercept else outputs :]
        if len(working.blocks) == 1 and np.abs(at.gradient[0, fitted]).max(initial=0.0) <= target:
            return at
        coefs[working.entries] = refine(working, coefs[working.entries], 0.0, target, max(max_iter, 1000))
        return evaluate(working)

    def largest_gradient(at: Evaluation) -> float:
        squares = np.add.reduceat(at.gradient[0] ** 2, loss.basis.starts[:-1] * outputs)
        return float((np.sqrt(squares) / loss.basis.spread * objective.usable)[1:].max(initial=0.0))

    at = evaluate(working := WorkingSet(objective, objective.free[:1]))
    if not math.isfinite(at.deviance[0]):
        if loss.family.quadratic:
            raise ValueError("The response or the offset is too large to square (over 1e150). Rescale it.")
        raise ValueError(
            f"The {loss.family.name} loss is not finite at the null model. Check that the offset is on the "
            f"scale of the {loss.family.link} link (an exposure needs its logarithm), and keep the intercept."
        )
    at = minimize(working, at)
    deviance, curvature, largest = float(at.deviance[0]), curvature_of(at), largest_gradient(at)
    residual_size = math.sqrt(curvature * deviance)
    flat = largest <= 1e-13 * residual_size + 1e-15 * curvature * np.abs(loss.origin + coefs[:outputs]).max()
    if len(objective.free) > 1 and not flat:
        at = minimize(WorkingSet(objective, objective.free), at)
        # With nothing left for the penalized columns to explain, the intercept-only model sets the scale.
        largest = largest_gradient(at) if largest_gradient(at) > 1e-7 * largest else largest
    figures = deviance, float(at.deviance[0]), curvature, float(at.mass[0])
    return NullModel(
        coefs,
        np.ascontiguousarray(at.gradient[0]),
        *figures,
        0.0 if flat else largest,
        1e-15 * residual_size,
        bool(flat),
    )


# The lambdas of a path.


def lambda_max(objective: Objective, null: NullModel) -> float:
    """The smallest lambda at which every penalized coefficient is zero, or its stand-in if there is none."""
    penalties, penalized = objective.penalties, objective.factors > 0
    if null.explains_nothing or not penalized.any():
        return 1.0
    if objective.problem.penalty.l1_ratio == 0:
        # The Hessian's trace bounds its eigenvalues, so every direction shrinks at least a hundredfold.
        return 100 * float(_ridge_scales(objective, null) @ objective.sizes[penalized])
    if not objective.selects:
        # No coefficient can gain from crossing a step that is higher than the whole loss.
        return null.deviance / float(objective.factors[penalized].min())
    if objective.singles and objective.problem.bounds is None:
        largest = (
            float((np.abs(null.gradient[penalized]) / penalties.l1[penalized]).max()) / penalties.shape.kink
        )
    else:
        largest = float(Screen(objective, 0.0).expected(null.gradient, null.gradient, 1.0, 1.0, 1.0).max())
    factor, spread = penalties.l1.max(), penalties.spread.min()
    if largest * factor <= 1e-12 * null.largest_gradient * spread:
        return 1.0
    if not penalties.exact or spread**2 > penalties.shape.concavity(np, factor * largest):
        return largest
    return _search(objective, null, largest)


def _search(objective: Objective, null: NullModel, guess: float) -> float:
    """By bisection, where a coordinate's problem is not convex and zero may be only a local minimum."""
    working = WorkingSet(objective, np.flatnonzero(objective.usable))
    gradient = null.gradient[working.entries] * np.repeat(working.penalties.l1 > 0, working.counts)
    with closing(Workspace(objective, 1, 1)) as space:
        space.set_working_set(working, solves=False)

        def moves(lambda_: float) -> bool:
            return space.residual(null.coefs[working.entries], gradient, lambda_) > 0

        low = high = guess
        while moves(high):
            high *= 2
        while not moves(low):
            low /= 2
        for _ in range(45):
            middle = np.sqrt(low) * np.sqrt(high)
            low, high = (middle, high) if moves(middle) else (low, middle)
    return float(high)


def _ridge_scales(objective: Objective, null: NullModel) -> np.ndarray:
    """The lambda that halves each block, if it were alone."""
    penalized = objective.factors > 0
    return null.curvature * objective.penalties.spread[penalized] ** 2 / objective.factors[penalized]


def default_ratio(objective: Objective, null: NullModel, largest: float) -> float:
    """The last lambda of a made grid over the first."""
    loss = objective.loss
    tall = loss.n_rows > len(loss.basis.scale) - 1
    if objective.selects or null.explains_nothing or not objective.factors.any():
        return 0.001 if tall else 0.05
    if objective.problem.penalty.l1_ratio == 0:
        return (1e-6 if tall else 1e-2) * float(_ridge_scales(objective, null).min()) / largest
    return 1e-5


def with_gaps_filled(lambdas: np.ndarray, largest: float) -> tuple[np.ndarray, np.ndarray]:
    """`lambdas` with each long gap below `largest` filled in, and a mask of the ones that were asked for."""
    stops = np.append(largest, np.minimum(lambdas, largest))
    if (stops[1:] >= LONGEST_STEP * stops[:-1]).all():
        return lambdas, np.ones(len(lambdas), dtype=bool)
    filled = [lambdas]
    for high, low in pairwise(stops):
        if 0 < low < LONGEST_STEP * high:
            count = min(int(np.log(low / high) / np.log(0.8)), MOST_STEPS_IN_A_GAP)
            filled.append(np.geomspace(high, low, count + 2)[1:-1])
    every = np.sort(np.concatenate(filled))[::-1].copy()
    return every, np.isin(every, lambdas)
