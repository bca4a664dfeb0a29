"""The adaptive lasso (Zou, 2006): penalty factors from a pilot ridge fit on the same rows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from penreg.fitting.plan import Plan
from penreg.penalties import Ridge
from penreg.solver.objective import Loss
from penreg.solver.problem import Convergence, Problem
from penreg.solver.solver import Solver

LARGEST_FACTOR = 1e8  # for a column whose pilot coefficient is zero


def solver(loss: Loss, problem: Problem, plan: Plan) -> Solver:
    """The solver of a problem, with adaptive factors if the plan asks for them."""
    if plan.adaptive:
        problem = replace(problem, factors=_factors(loss, problem, plan.convergence))
    return Solver(loss, problem, plan.convergence)


def _factors(loss: Loss, problem: Problem, convergence: Convergence) -> np.ndarray:
    """The given factors, each times the largest pilot coefficient over its own."""
    scale = loss.basis.scale[1:]
    given = np.ones(len(scale)) if problem.factors is None else problem.factors
    penalized = (given > 0) & np.isfinite(given) & (scale > 0)
    if not penalized.any():
        return given
    # The pilot shrinks standardized columns alike, even where the penalty is in the data's units.
    variances = 1.0 if problem.standardize else loss.basis.spread[1:] ** 2
    factors = np.where((given > 0) & np.isfinite(given), variances, given)
    pilot = replace(problem, penalty=Ridge(), factors=factors, bounds=None, swaps=False)
    # p / n is the normal prior under which the columns together move the linear predictor as much as the
    # noise does. It vanishes as rows are added, and does not depend on the response.
    ridge = Solver(loss, pilot, convergence)
    unit = ridge.objective.loss.family.curvature or 1.0  # a quantile loss's depends on the response's units
    path = ridge.path(np.array([unit * np.count_nonzero(penalized) / loss.n_rows]))
    if not len(path.lambdas):
        raise ValueError(f"adaptive=True has no pilot fit, because {path.reason}.")
    squares = np.zeros(len(scale) + 1)
    squares[path.segments[0].columns] = np.square(path.segments[0].coefs[0]).sum(axis=1)
    squares = np.divide(squares[1:], scale**2, out=np.zeros(len(scale)), where=penalized)
    if problem.groups is not None:
        squares = (np.bincount(problem.groups, squares) / np.bincount(problem.groups))[problem.groups]
    if not squares.any():
        return given
    return given / np.maximum(np.sqrt(squares / squares.max()), 1 / LARGEST_FACTOR)
