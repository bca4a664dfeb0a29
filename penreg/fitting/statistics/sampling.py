"""What the false discovery rate and the intervals both assume of a fit and of its noise."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from penreg.families.base import Family
from penreg.families.registry import FAMILIES
from penreg.fitting.fit import Fit
from penreg.matrices import Sparse
from penreg.solver.objective import Objective, make_loss
from penreg.solver.problem import Problem
from penreg.solver.sample import Rows, Sample, Selection

BLOCK_ENTRIES = 1 << 22  # the most to hold at once of anything that has an entry for each column


def why_no_inference(family: Family, problem: Problem, outputs: int) -> str | None:
    """Why such a fit has no mFDR or intervals, and what to do; None if it has them."""
    if not family.has_inference:
        others = ", ".join(repr(name) for name, kind in FAMILIES.items() if kind.has_inference)
        return f"the {family.name} family with the {family.link} link. Use one of the families {others}"
    if outputs > 1:
        return "several responses. Fit each on its own"
    if problem.data_driven:
        return "s(), pairs() or fuse(), whose columns the response helped to choose. Use validate()"
    if problem.absorbs:
        return "absorb(). Use effects() or stability()"
    if not problem.selects:
        return f"{problem.penalty}, which selects no columns. Use the lasso, the elastic net, MCP or SCAD"
    if problem.groups is not None and np.bincount(problem.groups).max(initial=0) > 1:
        return "groups of columns. Fit without groups"
    return None


class Sampling:
    """A fit's rows and standardized columns, with the sample size and dispersion that its tests use."""

    def __init__(self, fit: Fit) -> None:
        self.fit = fit

    @cached_property
    def rows(self) -> Rows:
        return self.fit.rows("mfdr()")

    @cached_property
    def objective(self) -> Objective:
        kept, problem = self.fit.kept_solver, self.fit.problem
        return kept.objective if kept else Objective(make_loss(self.rows, problem), problem)

    @property
    def sparse(self) -> bool:
        return isinstance(self.rows, Sample) and isinstance(self.rows.matrix, Sparse)

    @cached_property
    def _informative(self) -> Sample | None:
        """The rows that bear on the coefficients, if some do not: those in a risk set, for survival."""
        rows, family = self.rows, self.objective.loss.family
        if family.by_rows or not isinstance(rows, Sample):
            return None
        mask = family.informative(rows.target)
        return None if mask is None or mask.all() or not mask.any() else rows.subset(np.flatnonzero(mask))

    @cached_property
    def n(self) -> float:
        """The total weight, counted in observations.

        Weights are relative, so an observation has the mean weight of the informative rows. But a
        proportion's weight is its number of trials.
        """
        loss, informative = self.objective.loss, self._informative
        if loss.family.labels is not None and self.rows.total(_has_trials):
            return loss.weight
        return loss.n_rows if informative is None else loss.weight * informative.shape[0] / informative.weight

    @property
    def n_informative(self) -> float:
        return self.n if self._informative is None else self._informative.shape[0]

    def dispersion(self, deviance: np.ndarray, df_resid: np.ndarray) -> np.ndarray:
        """The variance of an observation of average weight, over its family's own; inf if it is unknown."""
        loss = self.objective.loss
        if not loss.family.quadratic:
            return np.ones(len(deviance))
        squares = np.maximum(deviance, 0) * (self.n / loss.weight)
        return np.where(df_resid > 0, squares / np.maximum(df_resid, 1), np.inf)

    @cached_property
    def _centre(self) -> np.ndarray:
        if self._informative is None:
            return self.objective.loss.basis.centre
        problem = Problem(self.fit.problem.penalty, intercept=False)
        return make_loss(self._informative, problem).basis.centre

    def select(self, columns: np.ndarray) -> Selection:
        return Selection(
            columns, self._centre[columns], self.objective.loss.basis.scale[columns], np.zeros(1)
        )


def _has_trials(sample: Sample) -> int:
    return int(sample.family.weights_are_trials(sample.y))
