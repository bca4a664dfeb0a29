"""Two variants of any penalty: adaptive (Zou, 2006) and relaxed (Meinshausen, 2007).

An adaptive fit takes its penalty factors from a pilot ridge fit on the same rows. A relaxed one is gamma
times a fit, plus 1 - gamma times the unpenalized refit of its selected columns.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from penreg.dataset import Rows
from penreg.fitting.plan import Plan
from penreg.penalties import Lasso, Ridge
from penreg.problem import Convergence, Problem
from penreg.solver import along_path
from penreg.solver.objective import Loss
from penreg.solver.path import Path
from penreg.solver.solver import Solver

LARGEST_FACTOR = 1e8  # for a column whose pilot coefficient is zero


def make_solver(loss: Loss, problem: Problem, plan: Plan) -> Solver:
    """The solver of a problem, with adaptive factors if the plan asks for them."""
    if plan.adaptive:
        problem = replace(problem, factors=_adaptive_factors(loss, problem, plan.convergence))
    return Solver(loss, problem, plan.convergence)


def _adaptive_factors(loss: Loss, problem: Problem, convergence: Convergence) -> np.ndarray:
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
    path = ridge.path(
        np.array([unit * np.count_nonzero(penalized) / getattr(loss.rows, "nobs", loss.n_rows)])
    )
    if not len(path.lambdas):
        raise ValueError(f"adaptive=True has no pilot fit, because {path.reason}.")
    squares = np.zeros(len(scale) + 1)
    squares[path.segments[0].columns] = np.square(path.segments[0].coefs[0]).sum(axis=1)
    squares = np.divide(squares[1:], scale**2, out=np.zeros(len(scale)), where=penalized)
    if (
        problem.groups is not None and problem.grouped and problem.overlaps is None
    ):  # else the solver pools them
        squares = (np.bincount(problem.groups, squares) / np.bincount(problem.groups))[problem.groups]
    if not squares.any():
        return given
    return given / np.maximum(np.sqrt(squares / squares.max()), 1 / LARGEST_FACTOR)


def blends(solver: Solver, path: Path, gammas: Sequence[float]) -> list[Path]:
    """A path for each gamma. Only its coefficients are blended, and its deviance is NaN until asked for."""
    if min(gammas) == 1:
        return [path for _ in gammas]
    known: dict[bytes, Path | None] = {}
    refits, kkt = [], path.kkt.copy()
    for span, segment in path.spans():
        refits.append(segment.coefs.copy())
        for k, coefs in enumerate(refits[-1], span.start):
            support = segment.columns[coefs.any(axis=1) & (segment.columns > 0)]
            if (key := support.tobytes()) not in known:
                known[key] = unpenalized_fit(solver, support)
            if (refit := known[key]) is not None:
                own = refit.segments[0]
                _, here, there = np.intersect1d(segment.columns, own.columns, return_indices=True)
                coefs[:] = 0.0
                coefs[here], kkt[k] = own.coefs[0, there], max(kkt[k], refit.kkt[0])

    def blend(gamma: float) -> Path:
        pairs = zip(path.segments, refits, strict=True)
        segments = [each._replace(coefs=gamma * each.coefs + (1 - gamma) * refit) for each, refit in pairs]
        return solver.completed(replace(path, segments=segments, deviance=np.full(len(kkt), np.nan), kkt=kkt))

    return [path if gamma == 1 else blend(gamma) for gamma in gammas]


def with_deviance(path: Path, rows: Rows) -> Path:
    if not np.isnan(path.deviance).any():  # finding the effects of absorbed factors gave it
        return path
    return replace(path, deviance=rows.total(along_path.evaluate, path.segments, along_path.deviance))


def unpenalized_fit(solver: Solver, support: np.ndarray) -> Path | None:
    """The unpenalized fit on these columns, counted from 1. None if it is not finite and determined."""
    loss, problem = solver.objective.loss, solver.objective.problem
    if len(support) > loss.n_rows - 3:  # glmnet's limit
        return None
    kept = np.zeros(len(loss.basis.scale) - 1, dtype=bool)
    kept[support - 1] = True
    if loss.basis.plain or not problem.grouped:
        loss = loss.ungrouped if loss.basis.plain else loss
        problem = replace(problem, groups=None, overlaps=None, within=0.0)
    if problem.groups is not None:
        kept = np.isin(problem.groups, problem.groups[kept])
    unpenalized = replace(problem, penalty=Lasso(), factors=np.where(kept, 1.0, np.inf), swaps=False)
    try:
        refit = Solver(loss, unpenalized, solver.convergence).path(np.zeros(1))
    except ValueError:  # the columns are collinear
        return None
    return refit if len(refit.lambdas) and refit.converged[0] else None
