"""The path on each fold's training rows, and its scores on the rows held out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from penreg.dataset import Dataset, Rows
from penreg.fitting import new_levels
from penreg.fitting.criteria import with_tied_minimum
from penreg.fitting.folds import DatasetFolds, Folds
from penreg.fitting.plan import Plan
from penreg.fitting.scores import SCORES, Predictions
from penreg.fitting.variants import blends, make_solver, with_deviance
from penreg.problem import CollinearError, Problem
from penreg.solver import along_path
from penreg.solver.objective import Loss, MomentLoss, make_loss
from penreg.solver.path import Path
from penreg.solver.solver import PathSolver

MOST_PAUSED_ENTRIES = 1 << 25  # held by all the folds while they wait for the next lambdas: 256 MB
Report = Callable[[int], object] | None


class FoldScores(NamedTuple):
    scores: np.ndarray  # folds by lambdas
    weights: np.ndarray  # by fold
    repeats: float  # how many times over the rows were held out

    def mean_and_error(self) -> tuple[np.ndarray, np.ndarray]:
        """The standard error is that of one repeat: further repeats hold out no new rows."""
        shares, count = self.weights / self.weights.sum(), len(self.weights)
        mean = shares @ self.scores
        deviations = self.scores - mean
        unit = np.maximum(
            np.abs(deviations).max(axis=0), np.finfo(float).tiny
        )  # their squares could overflow
        divisor = max(count / self.repeats - 1, 1) if count > 1 else np.nan
        return mean, unit * np.sqrt(shares @ (deviations / unit) ** 2 / divisor)


@dataclass(frozen=True)
class CVCurve:
    """The score at each lambda; NaN beyond the lambdas that every fold reached."""

    scoring: str
    n_folds: int  # in each repeat
    mean: np.ndarray
    se: np.ndarray
    repeats: int = 1
    by_fold: FoldScores | None = None  # a saved fit has none
    paths: Sequence[Sequence[Sequence[Path]]] = ()  # by repeat and fold, in parts; see `FoldPaths.kept`

    @classmethod
    def of(
        cls, scoring: str, by_fold: FoldScores, n_folds: int, repeats: int, tol: float, robust: bool = False
    ) -> CVCurve:
        mean, se = by_fold.mean_and_error()
        sign = -1 if SCORES[scoring].ranks else 1
        precision, scored = min(10 * tol, 1e-6), mean[np.isfinite(mean)]
        if robust and len(scored) and scored.min() > 0:  # outliers can make up all but a trace of the score
            precision *= min(10 * np.ptp(scored) / scored.min(), 1.0)
        mean = sign * with_tied_minimum(sign * mean, precision)
        return cls(scoring, n_folds, mean, se, repeats, by_fold)

    def head(self, count: int) -> CVCurve:
        """That of the first lambdas."""
        by_fold = self.by_fold and self.by_fold._replace(scores=self.by_fold.scores[:, :count])
        return replace(self, mean=self.mean[:count], se=self.se[:count], by_fold=by_fold)

    @property
    def losses(self) -> np.ndarray:
        """The scores, turned so that less is better."""
        losses = -self.mean if SCORES[self.scoring].ranks else self.mean
        return np.where(np.isnan(losses), np.inf, losses)

    def position(self, rule: str) -> int:
        """Of the best score ("min"), or of the largest lambda within one standard error of it ("1se")."""
        losses = self.losses
        best = int(np.argmin(losses))
        return (
            best if rule == "min" else int(np.argmax(losses <= losses[best] + np.nan_to_num(self.se[best])))
        )


class FoldFit(NamedTuple):
    folds: Folds  # with this fold's columns
    fold: int
    loss: Loss
    paths: list[Path]  # one, or one for each of the plan's gammas


class CrossValidation:
    """One set of folds, of `repeats` in all. It serves every candidate penalty.

    One pass over the rows serves the full fit and all the folds: it gives squared error all its inner
    products, and any other loss its columns' means and spreads.
    """

    def __init__(self, rows: Rows, folds: Folds, repeats: int = 1) -> None:
        self.rows, self.folds = rows, folds
        self.by_fold = folds.moments(repeats)
        self.whole = reduce(add, self.by_fold) if self.by_fold else None
        self.columns = () if self.by_fold else folds.column_moments()

    def full_loss(self, problem: Problem) -> Loss:
        if self.whole is None:
            return make_loss(self.rows, problem, self.columns[-1] if self.columns else None)
        return MomentLoss(self.rows, self.whole, problem)

    def training_loss(self, fold: int, rows: Rows, problem: Problem) -> Loss:
        if self.whole is None:
            return make_loss(rows, problem, self.columns[fold] if self.columns else None)
        others = [each for k, each in enumerate(self.by_fold) if k != fold]
        return MomentLoss(rows, self.whole.without(self.by_fold[fold], others), problem)

    def over_folds(
        self, visit: Callable[[FoldFit], Any], problem: Problem, plan: Plan, lambdas: np.ndarray
    ) -> list[Any]:
        """Fit each fold at all the lambdas, and keep only what `visit` makes of it."""
        return FoldPaths(self, problem, plan, lambdas, None).advance(len(lambdas), visit)

    def score(self, fit: FoldFit, path: Path, scoring: str) -> tuple[np.ndarray | float, float]:
        """A fold's score at each lambda, and its weight: 0 if it cannot be scored."""
        folds, fold = fit.folds, fit.fold
        if self.by_fold and scoring == "deviance":
            moments = self.by_fold[fold]
            weight = moments.products[0, 0]
            errors = [moments.squared_errors(segment.columns, segment.coefs) for segment in path.segments]
            return np.concatenate(errors) / (weight or 1.0), weight
        if fit.loss.absorption:
            assert isinstance(folds, DatasetFolds)
            return new_levels.score(fit.loss.absorption, folds, fold, path, scoring)
        held_out = folds.held_out(fold)
        if scoring == "deviance" and self.rows.family.survival:
            # Verweij and van Houwelingen: what the fold adds to the deviance, so its risk sets are full ones.
            assert isinstance(folds, DatasetFolds) and isinstance(held_out, Dataset)
            if np.isnan(path.deviance).any():
                path = with_deviance(path, folds.training(fold))
            whole = along_path.evaluate(folds.both(fold), path.segments, along_path.deviance)
            return (whole - path.deviance) / held_out.weight, held_out.weight
        if (sums := held_out.total(_measure, path.segments, scoring)) is None:
            return 0.0, 0.0
        totals, weight = sums
        has_no_pairs = SCORES[scoring].ranks and np.isnan(totals[0])
        return (0.0, 0.0) if has_no_pairs else (totals / weight, weight)


class FoldPaths:
    """The paths of one set of folds. They advance together, each from its own previous lambda."""

    def __init__(
        self, shared: CrossValidation, problem: Problem, plan: Plan, lambdas: np.ndarray, report: Report
    ) -> None:
        self.shared, self.problem, self.plan, self.lambdas = shared, problem, plan, lambdas
        self.report, self.done, count = report, 0, len(shared.folds.names)
        self.paused: dict[int, tuple[Folds, PathSolver]] = {}
        self.latest: dict[int, Path] = {}
        self.scores = np.full((len(plan.gammas or [1]), count, len(lambdas)), np.nan)
        self.weights, self.converged = np.zeros(count), np.ones((count, len(lambdas)), dtype=bool)
        # By gamma and fold, so that prediction intervals need not solve the folds again. Absorbed effects
        # would take too much room, and learned terms have columns of their own.
        data = getattr(shared.folds, "data", None)
        keeps = (
            isinstance(data, Dataset) and data.family.response_range and not (data.absorbed or data.learner)
        )
        self.kept: list[list[list[Path]]] = [[[] for _ in range(count)] for _ in self.scores] if keeps else []

    def advance(self, count: int, visit: Callable[[FoldFit], Any], last: bool = True) -> list[Any]:
        """Solve every fold up to this many lambdas, and give `visit` the part of its path that is new."""
        names = self.shared.folds.names

        def solve(fold: int) -> Any:
            if fold in self.latest and self.latest[fold].stop:
                return None
            context = f"Cross-validation cannot train without fold {names[fold]!r}."
            with np.errstate(all="ignore"):  # a thread does not inherit this
                with explaining_errors(context, " Use other folds, or cv=None."):
                    folds, running = self.paused.pop(fold) if fold in self.paused else self._start(fold)
                    self.latest[fold] = path = running.advance(count)
                    if not len(path.lambdas) and not self.done:
                        raise ValueError(f"No lambda can be fitted, because {path.reason}.")
                if (
                    not last
                    and len(names) * (running.entries_held + folds.entries_learned) <= MOST_PAUSED_ENTRIES
                ):
                    self.paused[fold] = folds, running
                else:
                    running.close()
                if not len(path.lambdas):
                    return None
                paths = blends(running.solver, path, self.plan.gammas or [1.0])
                return visit(FoldFit(folds, fold, running.solver.objective.loss, paths))

        found = list(self.shared.folds.each(solve))
        self.done = count
        return found

    def _start(self, fold: int) -> tuple[Folds, PathSolver]:
        """From the first lambda; or, if the fold was too large to keep, from the fit that it ended at."""
        folds, (own,) = self.shared.folds.prepare(fold, [self.problem])
        solver = make_solver(self.shared.training_loss(fold, folds.training(fold), own), own, self.plan)
        before = self.latest.get(fold)
        return folds, PathSolver(solver, self.lambdas, None, self.report, only_predicts=True, after=before)

    def score_up_to(self, count: int, last: bool) -> None:
        if (first := self.done) == count:
            return

        def score(fit: FoldFit) -> None:
            for k, path in enumerate(fit.paths):
                new = slice(first, first + len(path.lambdas))
                self.scores[k, fit.fold, new], self.weights[fit.fold] = self.shared.score(
                    fit, path, self.plan.scoring
                )
                self.converged[fit.fold, new] &= path.converged
                if self.kept:
                    segments = [
                        each._replace(standardized=np.empty((len(each.coefs), 0))) for each in path.segments
                    ]
                    self.kept[k][fit.fold].append(replace(path, segments=segments))

        self.advance(count, score, last)
        if np.count_nonzero(self.weights) < min(2, len(self.weights)):
            raise ValueError(
                f'scoring="{self.plan.scoring}" needs rows to compare within at least two folds. Use fewer '
                'folds, or scoring="deviance".'
            )

    def close(self) -> None:
        while self.paused:
            self.paused.popitem()[1][1].close()


def curves_of(repeats: Sequence[FoldPaths], count: int) -> list[CVCurve]:
    """The score at the first lambdas: a curve for each gamma."""
    if not repeats:
        return []
    plan, folds = repeats[0].plan, [each.shared.folds for each in repeats]
    weights, times_held_out = (
        np.concatenate([each.weights for each in repeats]),
        sum(f.repeats for f in folds),
    )
    by_gamma = (
        FoldScores(each[weights > 0], weights[weights > 0], times_held_out)
        for each in np.hstack([each.scores[:, :, :count] for each in repeats])
    )
    n_folds, family = len(folds[0].names), repeats[0].shared.rows.family
    robust = family.location and not family.quadratic  # an outlier adds much to every fit's loss alike
    return [
        replace(
            CVCurve.of(plan.scoring, each, n_folds, len(repeats), plan.convergence.tol, robust),
            paths=[repeat.kept[k] for repeat in repeats if repeat.kept],
        )
        for k, each in enumerate(by_gamma)
    ]


@contextmanager
def explaining_errors(context: str, advice: str = "") -> Iterator[None]:
    """Say which of many fits failed. A CollinearError passes, since its columns are yet to be named."""
    try:
        yield
    except CollinearError:
        raise
    except ValueError as error:
        raise ValueError(f"{context} {error}{advice}") from None


def _measure(dataset: Dataset, segments: list, scoring: str) -> tuple[np.ndarray, float]:
    """The score times the weight, and the weight: both add across partitions."""
    function = SCORES[scoring].function
    scores = along_path.evaluate(dataset, segments, lambda part, eta: function(Predictions.of(part, eta)))
    return scores * dataset.weight, dataset.weight
