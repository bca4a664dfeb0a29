"""A selected pair comes with both of its variables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from penreg.solver.record import Path
from penreg.solver.solver import Solver


def with_parents(
    solver: Solver,
    path: Path,
    last: int,
    parents: Sequence[tuple[range, range]],
    max_df: int | None,
    polish_last: bool,
) -> tuple[Solver, Path]:
    """Solve again until no pair lacks a variable at any lambda up to position `last`.

    `parents` has the columns of a pair and of one of its variables. One that is lacking has the penalty
    taken off its cheapest column, unless the path would then end sooner, as it does under separation.
    """
    basis = solver.objective.loss.basis
    while parents:
        problem, coefs = solver.objective.problem, path.sparse_coefs(len(basis.scale))[: last + 1]
        used = coefs.toarray().reshape(coefs.shape[0], len(basis.scale), -1).any(axis=2)[:, 1:]
        assert problem.factors is not None
        factors = problem.factors.copy()
        for pair, own in parents:
            if (used[:, pair].any(axis=1) & ~used[:, own].any(axis=1)).any():
                scales = basis.scale[1:][own]  # of equally cheap indicators, the most frequent is best
                lead = own[np.lexsort((scales, problem.factors[own], scales == 0))[0]]
                factors[lead if problem.groups is None else problem.groups == problem.groups[lead]] = 0.0
        if np.array_equal(factors, problem.factors):
            break
        freer = Solver(solver.objective.loss, replace(problem, factors=factors), solver.effort)
        again = freer.path(path.lambdas, max_df, None, polish_last)
        if len(again.lambdas) <= last:
            break
        solver, path = freer, again
    return solver, path
