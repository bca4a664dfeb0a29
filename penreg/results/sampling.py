"""What the false discovery rate and the intervals both assume of a fit and of its noise."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from penreg.matrices import Sparse
from penreg.results.engine import Engine
from penreg.results.fit import Description
from penreg.solver.losses import make_loss
from penreg.solver.sample import Rows, Sample, Selection
from penreg.solver.working import Objective

FAMILIES = ("gaussian", "binomial", "poisson", "cox")
BLOCK_ENTRIES = 1 << 22  # the most to hold at once of anything that has an entry for each column


def obstacle(about: Description) -> str | None:
    """Why this fit has no mFDR or intervals, and what to do; None if it has them."""
    problem, family = about.problem, about.family
    if family.name not in FAMILIES:
        return (
            f"the {family.name} family with the {family.link} link. "
            f"Use one of the families {', '.join(map(repr, FAMILIES))}"
        )
    if about.outputs > 1:
        return "several responses. Fit each on its own"
    if not problem.selects:
        return f"{problem.penalty}, which selects no columns. Use the lasso, the elastic net, MCP or SCAD"
    if problem.groups is not None and np.bincount(problem.groups).max(initial=0) > 1:
        return "groups of columns. Fit without groups"
    return None


class Sampling:
    """A fit's rows and standardized columns, and how much they say."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    @cached_property
    def rows(self) -> Rows:
        return self.engine.training.rows()

    @cached_property
    def objective(self) -> Objective:
        kept, problem = self.engine.kept_solver, self.engine.problem
        return kept.objective if kept else Objective(make_loss(self.rows, problem), problem)

    @property
    def sparse(self) -> bool:
        return isinstance(self.rows, Sample) and isinstance(self.rows.matrix, Sparse)

    @cached_property
    def n(self) -> float:
        """The number of observations. Weights are relative, except that a proportion's are its trials."""
        loss = self.objective.loss
        if loss.family.name == "binomial" and self.rows.total(_count_proportions):
            return loss.weight
        return loss.n_rows

    def dispersion(self, deviance: np.ndarray, df_resid: np.ndarray) -> np.ndarray:
        """The variance of an observation of average weight, over its family's own; inf if it is unknown."""
        loss = self.objective.loss
        if not loss.family.quadratic:
            return np.ones(len(deviance))
        squares = np.maximum(deviance, 0) * self.n / loss.weight
        return np.where(df_resid > 0, squares / np.maximum(df_resid, 1), np.inf)

    def select(self, columns: np.ndarray) -> Selection:
        basis = self.objective.loss.basis
        return Selection(columns, basis.centre[columns], basis.scale[columns], np.zeros(1))


def _count_proportions(sample: Sample) -> int:
    return int(np.count_nonzero(sample.y * (1 - sample.y)))
