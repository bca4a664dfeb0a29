"""The arguments of one `fit`, checked."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from penreg import checks
from penreg.families.base import Family
from penreg.selection.criteria import CRITERIA, CV_RULES
from penreg.selection.scores import SCORES
from penreg.solver.solver import Solver

MOST_LAMBDAS = 100_000


@dataclass(frozen=True)
class Grid:
    """Which lambdas to solve."""

    last: float | None
    given: np.ndarray | None
    count: int
    ratio: float | None

    @classmethod
    def of(cls, lambda_: Any, lambdas: Any, n_lambdas: Any, ratio: Any) -> Grid:
        if lambda_ is not None and lambdas is not None:
            raise ValueError(
                "Give lambda_ or lambdas, not both. To see a path at one lambda, use results.at(x)."
            )
        if np.ndim(lambda_):
            raise TypeError("lambda_ must be one number; for several, use lambdas=.")
        return cls(
            None if lambda_ is None else checks.number("lambda_", lambda_, at_least=0),
            None if lambdas is None else _falling(lambdas),
            checks.integer("n_lambdas", n_lambdas, at_least=1, at_most=MOST_LAMBDAS),
            None if ratio is None else checks.number("lambda_min_ratio", ratio, above=0, below=1),
        )

    def lambdas(self, solver: Solver) -> np.ndarray:
        if self.given is not None:
            return self.given
        made = solver.grid(self.count, self.ratio)
        return made if self.last is None else np.append(made[made > self.last * (1 + 1e-12)], self.last)


def _falling(lambdas: Any) -> np.ndarray:
    values = np.atleast_1d(np.asarray(lambdas))
    if values.dtype.kind not in "fiu":
        raise TypeError("lambdas must be numbers.")
    if values.ndim > 1 or not 0 < len(values) <= MOST_LAMBDAS:
        raise ValueError(
            f"lambdas must be a list of 1 to {MOST_LAMBDAS:,} numbers; its shape is {values.shape}."
        )
    if not (valid := np.isfinite(values) & (values >= 0)).all():
        raise ValueError(f"lambdas must be finite and at least 0; got {values[~valid][0]}.")
    return np.unique(values.astype(float))[::-1].copy()


def checked_scoring(scoring: Any, family: Family) -> str:
    if checks.choice("scoring", scoring, SCORES) not in family.scores:
        fitting = ", ".join(map(repr, family.scores))
        raise ValueError(f"scoring={scoring!r} does not suit the {family.name} family. Use one of {fitting}.")
    return scoring


def checked_rule(select: Any, grid: Grid, has_cv: bool) -> str | None:
    if select is None:
        return None
    checks.choice("select", select, CV_RULES + CRITERIA)
    if grid.last is not None:
        raise ValueError("Give lambda_ or select, not both: each says which lambda to show.")
    if select in CV_RULES and not has_cv:
        raise ValueError(f'select={select!r} needs cross-validation. Give cv=10, or select="bic".')
    return select


def random_generator(random_state: Any) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    if random_state is not None and not isinstance(random_state, np.random.Generator):
        checks.integer("random_state", random_state, at_least=0)
    return np.random.default_rng(random_state)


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
