"""The path on each fold's training rows, and its scores on the rows held out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any, cast

import numpy as np

from penreg.fitting import adaptive, relax
from penreg.fitting.folds import Folds, SampleFolds
from penreg.fitting.plan import Plan
from penreg.fitting.scores import SCORES
from penreg.fitting.searched import Searched
from penreg.matrices import Dense
from penreg.matrices.moments import ColumnMoments, Moments
from penreg.solver import passes
from penreg.solver.absorption import infinite_effects
from penreg.solver.losses import Loss, MomentLoss, make_loss, prefers_moments
from penreg.solver.problem import CollinearError, Problem
from penreg.solver.record import Path
from penreg.solver.sample import Rows, Sample

Report = Callable[[int], object] | None


class FoldPaths:
    """One set of folds, of `sets` in all. It serves every candidate penalty.

    One pass over the rows serves the full fit and all the folds: it gives squared error all its inner
    products, and any other loss its columns' means and spreads.
    """

    def __init__(self, rows: Rows, folds: Folds, sets: int = 1) -> None:
        self.rows, self.folds = rows, folds
        self.designs: dict[int, Any] = {}  # by fold, where each searches for its own
        # Nothing is shared if each fold has its own columns, or takes absorbed factors out in its own way.
        apart = isinstance(rows, Searched) or (isinstance(rows, Sample) and rows.absorbed is not None)
        shares = prefers_moments(rows) and not apart
        self.cells: Sequence[Moments] = (folds.moments(sets) if shares else None) or ()
        self.whole = reduce(add, self.cells) if self.cells else None
        self.columns = None if self.cells or apart else _column_moments(folds)

    def full_loss(self, problem: Problem) -> Loss:
        if self.whole is None:
            return make_loss(self.rows, problem, self.columns and self.columns[-1])
        return MomentLoss(self.rows, self.whole, problem)

    def coded(self, fold: int) -> Folds:
        """The folds, with the columns that this one's training rows choose."""
        rows, folds = self.rows, self.folds
        if not isinstance(rows, Searched):
            return folds
        assert isinstance(folds, SampleFolds)
        if fold not in self.designs:
            self.designs[fold] = rows.chosen_by(folds.splits.training(fold))
        return replace(folds, sample=rows.under(self.designs[fold]))

    def each_coded(
        self,
        problem: Problem,
        plan: Plan,
        lambdas: np.ndarray,
        visit: Callable[[Any, int, list[Path]], Any],
        report: Report = None,
    ) -> list[Any]:
        """`visit(folds, fold, paths)` for every fold. There is one path, or one for each of the gammas."""

        def solve(fold: int) -> Any:
            with np.errstate(all="ignore"):  # a thread does not inherit this
                try:
                    folds = self.coded(fold)
                    rows = folds.training(fold)
                    own = rows.problem(problem) if isinstance(rows, Searched) else problem
                    solver = adaptive.solver(self._training_loss(fold, rows, own), own, plan)
                    path = solver.path(lambdas, None, report)
                    if not len(path.lambdas):
                        raise ValueError(f"No lambda can be fitted, because {path.reason}.")
                except CollinearError:
                    raise
                except ValueError as error:
                    raise ValueError(
                        f"Cross-validation cannot train without fold {self.folds.names[fold]!r}. {error} "
                        "Use other folds, or cv=None."
                    ) from None
                return visit(folds, fold, relax.blends(solver, path, plan.gammas) if plan.gammas else [path])

        return list(self.folds.each(solve))

    def scores(
        self, problem: Problem, plan: Plan, lambdas: np.ndarray, report: Report
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The scores, as (gammas, folds, lambdas); the folds' weights; and where each fold converged."""
        count = len(self.folds.names)
        scores = np.full((len(plan.gammas or [1]), count, len(lambdas)), np.nan)
        weights, converged = np.zeros(count), np.ones((count, len(lambdas)), dtype=bool)

        def score(folds: Folds, fold: int, paths: list[Path]) -> None:
            for k, path in enumerate(paths):
                reached = len(path.lambdas)
                scores[k, fold, :reached], weights[fold] = self._score(folds, fold, path, plan.scoring)
                converged[fold, :reached] &= path.converged

        self.each_coded(problem, plan, lambdas, score, report)
        return scores, weights, converged

    def _training_loss(self, fold: int, rows: Rows, problem: Problem) -> Loss:
        if self.whole is None:
            return make_loss(rows, problem, self.columns and self.columns[fold])
        others = [cell for k, cell in enumerate(self.cells) if k != fold]
        moments = self.whole.without(self.cells[fold], others)
        return MomentLoss(rows, moments, problem)

    def _score(self, folds: Folds, fold: int, path: Path, scoring: str) -> tuple[np.ndarray, float]:
        """A fold's score at each lambda, and its weight: 0 if it cannot be scored."""
        if self.cells and scoring == "deviance":
            cell = self.cells[fold]
            weight = cell.products[0, 0]
            errors = [cell.squared_errors(segment.columns, segment.coefs) for segment in path.segments]
            return np.concatenate(errors) / (weight or 1.0), weight
        held_out = folds.held_out(fold)
        if isinstance(held_out, Sample) and held_out.absorbed:
            # A level with an infinite effect in training has the same prediction at every lambda.
            infinite = infinite_effects(cast(Sample, folds.training(fold)))[0]
            finite = held_out.absorbed.times(np.abs(infinite)) == 0
            if not finite.any():
                return np.zeros(len(path.lambdas)), 0.0
            held_out = held_out if finite.all() else held_out.subset(np.flatnonzero(finite))
        if scoring == "deviance" and self.rows.family.survival:
            # Verweij and van Houwelingen: what the fold adds to the deviance, so its risk sets are full ones.
            assert isinstance(folds, SampleFolds)
            if np.isnan(path.deviance).any():
                path = relax.with_deviance(path, folds.training(fold))
            whole = passes.along_path(folds.both(fold), path.segments, passes.deviance)
            weight = held_out.total(_weight)
            return (whole - path.deviance) / weight, weight
        (totals, divisors), weight = held_out.total(_measure, path.segments, scoring) or (
            np.zeros((2, 1)),
            0.0,
        )
        return (totals / divisors, weight) if divisors[0] > 0 else (totals, 0.0)


def _column_moments(folds: Folds) -> Any:
    """Those of each fold's training rows, and last those of all the rows; if they are worth sharing."""
    if not (isinstance(folds, SampleFolds) and isinstance(matrix := folds.sample.matrix, Dense)):
        return None
    count, (n, p) = len(folds.names), matrix.shape
    if prefers_moments(folds.sample) or 4 * count > min(n, p):  # they would take a share of X's own memory
        return None
    weights = np.zeros((count + 1, n))
    for fold in range(count):
        weights[fold, folds.splits.training(fold)] = 1.0
    weights[count] = 1.0
    return ColumnMoments.of_each(
        matrix, weights if folds.sample.weights is None else weights * folds.sample.weights
    )


def _measure(sample: Sample, segments: list, scoring: str) -> tuple[np.ndarray, float]:
    return passes.along_path(sample, segments, SCORES[scoring].measure), sample.weight


def _weight(sample: Sample) -> float:
    return sample.weight
