"""The whole fit, as one function of rows, a problem and a plan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from penreg import parallel
from penreg.fitting import adaptive, relax
from penreg.fitting.cv.curve import CVCurve
from penreg.fitting.cv.folds import SampleFolds, Splits
from penreg.fitting.cv.paths import CrossValidation, cross_validate
from penreg.fitting.data_driven import DataDrivenSample, with_hierarchy
from penreg.fitting.plan import Plan
from penreg.fitting.statistics import mfdr
from penreg.fitting.statistics.criteria import CV_RULES, best_by_criterion, with_tied_minimum
from penreg.fitting.statistics.fit_data import FitData, HeldRows, Source, check_reached
from penreg.fitting.statistics.solutions import Setting, Solutions
from penreg.penalties import Penalty
from penreg.progress import Progress
from penreg.solver.objective import make_loss
from penreg.solver.path import Path
from penreg.solver.problem import Problem
from penreg.solver.sample import Rows
from penreg.solver.solver import Solver


@dataclass(frozen=True)
class Candidate:
    """A penalty, with a gamma if it is relaxed, and how it fared in cross-validation."""

    penalty: Penalty
    gamma: float | None
    lambdas: np.ndarray
    curve: CVCurve
    position: int  # of the lambda at which it is compared with the others
    size: int  # the columns selected there
    difference: tuple[float, float] = (0.0, 0.0)  # its score less the winner's, and the paired SE of that


@dataclass(frozen=True)
class Run:
    """How a fit came about. A saved fit has none of this."""

    problem: Problem  # as it was given, before any adaptive factors
    plan: Plan
    splits: Sequence[Splits]  # for each repeat, if the rows are in memory
    converged_in_folds: np.ndarray | None  # by lambda
    explains_nothing: bool
    diverges: bool = False  # at the chosen lambda, some coefficient has no finite value


@dataclass(frozen=True)
class Fit:
    solutions: Solutions
    spreads: np.ndarray  # each column's standard deviation; without an intercept, its root mean square
    candidates: Sequence[Candidate]  # none without cross-validation
    winner: int
    rule: str | None  # that chooses the lambda; None if that was given, and so is the path's last
    run: Run | None

    @property
    def curve(self) -> CVCurve | None:
        return self.candidates[self.winner].curve if self.candidates else None

    def position(self, rule: str | None) -> int:
        """Where on the path a rule's choice is. A criterion can cost more than the path did."""
        solutions, setting = self.solutions, self.solutions.setting
        if rule is None:
            return len(solutions.path.lambdas) - 1
        if rule in CV_RULES:
            return self.candidates[self.winner].curve.position(rule)
        if rule == "mfdr":
            return mfdr.position(solutions)
        return best_by_criterion(solutions.criteria[rule], solutions.df, setting.n_rows, setting.n_columns)


class FitProgress:
    """Expects each of the fits still to come to be as long as the present one."""

    def __init__(self, bar: Progress, fits: int) -> None:
        self.bar, self.left, self.before = bar, fits + 1, 0

    @classmethod
    def silent(cls) -> FitProgress:
        return cls(Progress(False), 1)

    def start_fit(self) -> None:
        self.left, self.before = self.left - 1, self.bar.done

    def expect(self, lambdas: int) -> None:
        self.bar.total = self.before + lambdas * self.left


def fit(
    rows: Rows,
    problem: Problem,
    plan: Plan,
    repeats: Sequence[CrossValidation] | None = None,
    source: Source | None = None,
    progress: FitProgress | None = None,
) -> Fit:
    """Solve the path, cross-validate it, and choose a gamma if it is relaxed.

    `repeats`, from `make_folds`, lets several fits on the same rows share their folds. `source` gives the
    rows again later; without one, the result holds `rows` itself.
    """
    progress = progress or FitProgress.silent()
    progress.start_fit()
    data_driven = rows if isinstance(rows, DataDrivenSample) else None
    with parallel.threads(plan.threads), np.errstate(all="ignore"):  # an overflow is caught by its result
        repeats = make_folds(rows, plan) if repeats is None else repeats
        loss = repeats[0].full_loss(problem) if repeats else make_loss(rows, problem)
        solver, grid = adaptive.solver(loss, problem, plan), plan.grid
        if data_driven and grid.given is None and grid.ratio is None and problem.selects:
            grid = replace(grid, ratio=data_driven.search.lambda_min_ratio(data_driven, solver))
        lambdas, polish = grid.lambdas(solver, plan.adaptive), grid.last is not None
        n_paths = 1 + sum(len(each.folds.names) for each in repeats)
        progress.expect(len(lambdas) * n_paths)
        path = solver.path(lambdas, plan.max_df, progress.bar.advance, polish)
        if grid.last is not None or not len(path.lambdas):
            check_reached(path, lambdas[0] if grid.last is None else grid.last)

        converged = None
        curves: list[CVCurve] = []
        if repeats:
            progress.expect(len(path.lambdas) * n_paths)
            curves, converged = cross_validate(repeats, problem, plan, path.lambdas, progress.bar.advance)
        splits = [each.folds.splits for each in repeats if isinstance(each.folds, SampleFolds)]
        run = Run(problem, plan, splits, converged, solver.null.explains_nothing)
        found = _assembled(rows, source, solver, path, curves, run)
        if data_driven and (parents := data_driven.design.parents):
            # This needs the chosen lambda, so it comes after cross-validation and the folds go without it.
            last = max([found.position(found.rule), *(each.position for each in found.candidates)])
            solver, path = with_hierarchy(solver, path, last, parents, plan.max_df, polish)
            if path is not found.solutions.penalized:
                count = len(path.lambdas)
                run = replace(run, converged_in_folds=None if converged is None else converged[:count])
                found = _assembled(rows, source, solver, path, [each.head(count) for each in curves], run)
        if solver.can_diverge_unseen and solver.diverges_at(path, found.position(found.rule)):
            found = replace(found, run=replace(run, diverges=True))
    return found


def _assembled(
    rows: Rows, source: Source | None, solver: Solver, penalized: Path, curves: Sequence[CVCurve], run: Run
) -> Fit:
    plan, path, loss = run.plan, penalized, solver.objective.loss
    gammas, given, candidates = plan.gammas or (None,), plan.grid.last is not None, []
    for gamma, curve in zip(gammas, curves, strict=False):
        at = len(path.lambdas) - 1 if given else curve.position("min")
        size = np.count_nonzero(path.at(at).segments[0].coefs[0, 1:].any(axis=1))
        candidates.append(Candidate(run.problem.penalty, gamma, path.lambdas, curve, at, int(size)))
    winner = best(candidates)
    if (gamma := gammas[winner]) is not None and gamma < 1:
        path = relax.with_deviance(relax.blends(solver, path, [gamma])[0], rows)
    solved, n, p = solver.objective.problem, loss.n_rows, rows.width - 1
    fit_data = FitData(
        source or HeldRows(rows), solved, plan.convergence, plan.threads, solver if loss.stored else None
    )
    setting = Setting(rows.family, solved, n, p, rows.outputs, plan.adaptive, gamma)
    if loss.absorption:
        setting = replace(setting, absorbed=loss.absorption.indicators.rank())
    rule = plan.rule or (None if given else "min" if curves else "bic" if n > p else "ebic")
    return Fit(Solutions(setting, penalized, path, fit_data), _spreads(solver), candidates, winner, rule, run)


def make_folds(rows: Rows, plan: Plan) -> list[CrossValidation]:
    """The plan's folds of these rows, for each repeat."""
    repeats = plan.cv.split(rows) if plan.cv else ()
    if not repeats and (len(plan.gammas or ()) > 1 or plan.rule in CV_RULES):
        raise ValueError("There are too few rows or groups to cross-validate; at least two are needed.")
    return [CrossValidation(rows, folds, len(repeats)) for folds in repeats]


def best(candidates: Sequence[Candidate]) -> int:
    """The position of the winner. Of those that differ only by the solver's tolerance, it is the first."""
    losses = np.array([each.curve.losses[each.position] for each in candidates])
    return int(np.argmin(with_tied_minimum(losses, 1e-7))) if len(losses) > 1 else 0


def _spreads(solver: Solver) -> np.ndarray:
    """The unit in which each column's coefficient is a standardized one; 0 for a constant column."""
    basis = solver.objective.loss.basis
    scaled = basis.spread if basis.mixing is None else 1.0
    return np.divide(scaled, basis.scale, out=np.zeros(len(basis.scale)), where=basis.scale > 0)[1:]
