"""The path on all the rows, and on each fold's training rows at the same lambdas."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from penreg.matrices.moments import Moments
from penreg.selection.criteria import with_level_minimum
from penreg.selection.folds import Folds, SampleFolds
from penreg.selection.scores import SCORES
from penreg.solver import passes
from penreg.solver.losses import Loss, MomentLoss, make_loss, prefers_moments
from penreg.solver.problem import Effort, Problem
from penreg.solver.record import Path
from penreg.solver.sample import Rows, Sample
from penreg.solver.solver import Solver


@dataclass(frozen=True)
class Curve:
    """The cross-validated score at each lambda; NaN beyond the lambdas that every fold reached."""

    scoring: str
    n_folds: int
    mean: np.ndarray
    se: np.ndarray

    def position(self, rule: str) -> int:
        """Of the best score ("min"), or of the largest lambda within one standard error of it ("1se")."""
        losses = -self.mean if SCORES[self.scoring].ranks else self.mean
        losses = np.where(np.isnan(losses), np.inf, losses)
        best = int(np.argmin(losses))
        return (
            best if rule == "min" else int(np.argmax(losses <= losses[best] + np.nan_to_num(self.se[best])))
        )


class CrossValidation:
    """Squared error shares one pass over the rows among the full fit and all the folds."""

    def __init__(self, rows: Rows, folds: Folds, problem: Problem) -> None:
        self.rows, self.folds, self.problem = rows, folds, problem
        self.cells: Sequence[Moments] = (folds.moments() if prefers_moments(rows) else None) or ()
        self.whole = reduce(add, self.cells) if self.cells else None

    def full_loss(self) -> Loss:
        if self.whole is None:
            return make_loss(self.rows, self.problem)
        return MomentLoss(self.rows.family, self.whole, self.rows.shape, self.problem)

    def run(
        self, lambdas: np.ndarray, scoring: str, effort: Effort, report: Callable[[int], object]
    ) -> tuple[Curve, np.ndarray]:
        """The curve, and whether each lambda converged in every fold."""
        scores = np.full((len(self.folds.names), len(lambdas)), np.nan)
        weights, converged = np.zeros(len(scores)), np.ones(scores.shape, dtype=bool)

        def score_fold(fold: int) -> None:
            try:
                path = Solver(self._training_loss(fold), self.problem, effort).path(lambdas, None, report)
                if not len(path.lambdas):
                    raise ValueError(f"No lambda can be fitted, because {path.stop}.")
            except ValueError as error:
                raise ValueError(
                    f"Cross-validation cannot train without fold {self.folds.names[fold]!r}. {error} "
                    "Use other folds, or cv=None."
                ) from None
            reached = len(path.lambdas)
            scores[fold, :reached], weights[fold] = self._score(fold, path, scoring)
            converged[fold, :reached] = path.converged

        for _ in self.folds.each(score_fold):
            pass
        scored = weights > 0
        if np.count_nonzero(scored) < min(2, len(scores)):
            raise ValueError(
                f'scoring="{scoring}" needs rows to compare within at least two folds. Use fewer folds, '
                'or scoring="deviance".'
            )
        scores, shares = scores[scored], weights[scored] / weights.sum()
        with np.errstate(all="ignore"):
            mean = shares @ scores
            se = np.sqrt(shares @ (scores - mean) ** 2 / (len(scores) - 1))
        sign = -1 if SCORES[scoring].ranks else 1
        mean = sign * with_level_minimum(sign * mean, min(10 * effort.tol, 1e-6))
        return Curve(scoring, len(self.folds.names), mean, se), np.asarray(converged.all(axis=0))

    def _training_loss(self, fold: int) -> Loss:
        if self.whole is None:
            return make_loss(self.folds.training(fold), self.problem)
        others = [cell for k, cell in enumerate(self.cells) if k != fold]
        moments = self.whole.without(self.cells[fold], others)
        return MomentLoss(self.rows.family, moments, self.rows.shape, self.problem)

    def _score(self, fold: int, path: Path, scoring: str) -> tuple[np.ndarray, float]:
        """A fold's score at each lambda, and its weight: 0 if it cannot be scored."""
        if self.cells and scoring == "deviance":
            cell = self.cells[fold]
            weight = cell.products[0, 0]
            errors = [cell.squared_errors(segment.columns, segment.coefs) for segment in path.segments]
            return np.concatenate(errors) / (weight or 1.0), weight
        held_out = self.folds.held_out(fold)
        if scoring == "deviance" and not self.rows.family.by_rows:
            # Verweij and van Houwelingen: what the fold adds to the deviance, so its risk sets are full ones.
            assert isinstance(self.folds, SampleFolds)
            whole = passes.along_path(self.folds.both(fold), path.segments, passes.deviance)
            weight = held_out.total(_weight)
            return (whole - path.deviance) / weight, weight
        (totals, divisors), weight = held_out.total(_measure, path.segments, scoring) or (
            np.zeros((2, 1)),
            0.0,
        )
        return (totals / divisors, weight) if divisors[0] > 0 else (totals, 0.0)


def _measure(sample: Sample, segments: list, scoring: str) -> tuple[np.ndarray, float]:
    return passes.along_path(sample, segments, SCORES[scoring].measure), sample.weight


def _weight(sample: Sample) -> float:
    return sample.weight
