"""The way in: a loss and a problem, ready to be solved at any lambdas."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from penreg.solver import grid
from penreg.solver.losses import Loss, make_loss
from penreg.solver.null import fit_null
from penreg.solver.path import walk
from penreg.solver.problem import Effort, Problem
from penreg.solver.record import Path
from penreg.solver.ridge import ridge_guess
from penreg.solver.sample import Sample
from penreg.solver.working import Objective


class Solver:
    def __init__(self, loss: Loss, problem: Problem, effort: Effort) -> None:
        self.objective, self.effort = Objective(loss, problem), effort
        self.null = fit_null(self.objective, effort.max_iter)
        self.top = grid.top_lambda(self.objective, self.null)

    def grid(self, count: int, ratio: float | None) -> np.ndarray:
        ratio = ratio or grid.default_ratio(self.objective, self.null, self.top)
        return self.top * ratio ** np.linspace(0, 1, count)

    def path(
        self,
        lambdas: np.ndarray,
        max_df: int | None = None,
        report: Callable[[int], object] | None = None,
        polish_last: bool = False,
    ) -> Path:
        """Solve at the falling, distinct `lambdas`. `report` is told how many more are done."""

        def solve_smaller(sample: Sample, problem: Problem) -> Path:
            finer = replace(self.effort, tol=self.effort.tol / 10)  # a rotation can gather residuals
            return Solver(make_loss(sample, problem), problem, finer).path(lambdas)

        guess = ridge_guess(self.objective, self.null, lambdas, solve_smaller)
        return walk(
            self.objective, self.null, self.top, lambdas, self.effort, max_df, report, guess, polish_last
        )
