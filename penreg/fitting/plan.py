"""All that a fit does, apart from its rows and its problem; and the checks on the arguments that say so."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from penreg import checks
from penreg.families.base import Family
from penreg.fitting.criteria import CV_RULES, RULES
from penreg.fitting.folds import FoldPlan
from penreg.fitting.scores import for_tuning
from penreg.fitting.training import Training
from penreg.penalties import Penalty, checked_penalty
from penreg.problem import Convergence, Problem
from penreg.solver.solver import Solver

MOST_LAMBDAS = 100_000
MOST_CANDIDATES = 1000
GAMMAS = (1.0, 0.75, 0.5, 0.25, 0.0)  # of relax=True


@dataclass(frozen=True)
class Grid:
    """Which lambdas to solve."""

    last: float | None = None  # end here, and show it
    given: np.ndarray | None = None
    count: int = 100
    ratio: float | None = None

    @property
    def is_open(self) -> bool:
        """Whether the caller left its end to be chosen."""
        return self.given is None and self.last is None and self.ratio is None and self.count > 1

    def lambdas(self, solver: Solver, adaptive: bool) -> np.ndarray:
        if self.given is not None:
            return self.given
        made = solver.grid(self.count, self.ratio)
        if adaptive and self.ratio is None and solver.objective.problem.selects:
            made *= made / made[0]  # a column now enters at a lambda in step with the square of its effect
        return made if self.last is None else np.append(made[made > self.last * (1 + 1e-12)], self.last)


@dataclass(frozen=True)
class Plan:
    grid: Grid
    convergence: Convergence
    max_df: int | None = None
    cv: FoldPlan | None = None
    scoring: str = "deviance"
    rule: str | None = None  # None is the default for these rows
    gammas: tuple[float, ...] | None = None  # for a relaxed fit, the shares of the penalized fit to try
    adaptive: bool = False
    threads: int = 1


def values_to_try(name: str, given: Any) -> list[Any]:
    """The values to try of an argument that is one value or a list of them."""
    is_array = hasattr(given, "__array__") and np.ndim(given) > 0
    if isinstance(given, str) or not (isinstance(given, Sequence) or is_array):
        return [given]
    if not 0 < len(given) <= MOST_CANDIDATES:
        found = f"has {len(given):,}" if len(given) else "is empty"
        raise ValueError(f"A list for {name} needs 1 to {MOST_CANDIDATES:,} values to try, but it {found}.")
    return list(given)


def checked_penalties(given: Any) -> list[Penalty]:
    return list(dict.fromkeys(map(checked_penalty, values_to_try("penalty", given))))


def checked_grid(lambda_: Any, lambdas: Any, n_lambdas: Any, ratio: Any) -> Grid:
    if lambda_ is not None and lambdas is not None:
        raise ValueError("Give lambda_ or lambdas, not both. To see a path at one lambda, use results.at(x).")
    if lambda_ is not None and np.ndim(lambda_):
        raise TypeError("lambda_ must be one number; for several, use lambdas=.")
    return Grid(
        None if lambda_ is None else checks.number("lambda_", lambda_, at_least=0),
        None if lambdas is None else _falling(lambdas),
        checks.integer("n_lambdas", n_lambdas, at_least=1, at_most=MOST_LAMBDAS),
        None if ratio is None else checks.number("lambda_min_ratio", ratio, above=0, below=1),
    )


def _falling(lambdas: Any) -> np.ndarray:
    values = np.atleast_1d(np.asarray(lambdas))
    if values.dtype.kind not in "fiu":
        raise TypeError("lambdas must be numbers.")
    if values.ndim > 1 or not 0 < len(values) <= MOST_LAMBDAS:
        raise ValueError(
            f"lambdas must be a list of 1 to {MOST_LAMBDAS:,} numbers; its shape is {values.shape}."
        )
    if values[0] < np.inf and values[-1] >= 0 and (values[1:] < values[:-1]).all():
        return values.astype(float)  # sorting would be a visible share of a small fit
    if not (valid := np.isfinite(values) & (values >= 0)).all():
        raise ValueError(f"lambdas must be finite and at least 0; got {values[~valid][0]}.")
    return np.unique(values.astype(float))[::-1].copy()


def checked_gammas(given: Any, training: Training) -> tuple[float, ...] | None:
    """What `relax` asks for, falling, so that a tie goes to the fit that is relaxed least."""
    if isinstance(given, bool | np.bool_):
        if not given:
            return None
        given = GAMMAS
    elif not np.ndim(given):
        raise TypeError(f"relax must be True, False or a list of gammas such as [0, 0.5]; got {given!r}.")
    if training.partitioned and not training.family.quadratic:
        raise ValueError(
            "On Dask data, relax is only for the gaussian family: each refit of another would read all the "
            "partitions several times. Call .compute() on the data."
        )
    values = {checks.number("relax", each, at_least=0, at_most=1) for each in values_to_try("relax", given)}
    return tuple(sorted(values, reverse=True))


def with_swaps(problem: Problem, training: Training) -> Problem:
    penalty = problem.penalty
    if not penalty._shape.concavity(np, penalty.l1_ratio) > 0:
        return problem  # a convex problem's minimum already beats every exchange
    reasons = {
        f"{type(penalty).__name__}, which selects no columns": not problem.selects,
        "groups, since it exchanges single coefficients": problem.groups is not None,
        "several responses or classes, since it exchanges single coefficients": training.outputs > 1,
        "Dask data, since each exchange would read all the partitions": training.partitioned,
    }
    for reason, applies in reasons.items():
        if applies:
            raise ValueError(f"swaps=True cannot be used with {reason}. Leave it out.")
    return replace(problem, swaps=True)


def checked_scoring(scoring: Any, family: Family) -> str:
    if checks.choice("scoring", scoring, for_tuning()) not in for_tuning(family):
        fitting = ", ".join(map(repr, for_tuning(family)))
        raise ValueError(f"scoring={scoring!r} does not suit the {family.name} family. Use one of {fitting}.")
    return scoring


def checked_rule(select: Any, grid: Grid, has_cv: bool) -> str | None:
    if select is None:
        return None
    checks.choice("select", select, RULES)
    if grid.last is not None:
        raise ValueError("Give lambda_ or select, not both: each says which lambda to show.")
    if select in CV_RULES and not has_cv:
        raise ValueError(f'select={select!r} needs cross-validation. Give cv=10, or select="bic".')
    return select


def thread_count(n_jobs: Any) -> int:
    """As in joblib: -1 is every core, -2 all but one, and None what `joblib.parallel_config` says."""
    if n_jobs is None:
        import joblib

        return joblib.effective_n_jobs(None)
    if checks.integer("n_jobs", n_jobs) == 0:
        raise ValueError("n_jobs must not be 0. Use 1 for one thread, or -1 for every core.")
    return int(n_jobs) if n_jobs > 0 else max(_cores() + 1 + int(n_jobs), 1)


@cache
def _cores() -> int:
    import joblib

    return joblib.cpu_count()
