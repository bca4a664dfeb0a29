"""The whole fit, as one function of the rows, the candidate problems and a plan.

It takes no table and issues no warning, so validation and stability selection are loops over it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any, cast

import numpy as np

from penreg import parallel
from penreg.compiled.ahead import compiling_ahead
from penreg.dataset import Rows
from penreg.fitting import mfdr
from penreg.fitting.criteria import CV_RULES, best_by_criterion, with_tied_minimum
from penreg.fitting.cross_validation import CrossValidation, CVCurve, FoldPaths, curves_of
from penreg.fitting.fit import Candidate, Fit, check_reached
from penreg.fitting.folds import DatasetFolds
from penreg.fitting.grid_end import GridEnd
from penreg.fitting.plan import Grid, Plan
from penreg.fitting.variants import blends, make_solver, with_deviance
from penreg.problem import CollinearError, Problem
from penreg.progress import Progress
from penreg.solver.objective import make_loss
from penreg.solver.path import Path
from penreg.solver.solver import PathSolver, Solver
from penreg.solver.workspace import expected_routines


class FitProgress:
    """Expects each of the fits still to come to be as long as the present one."""

    def __init__(self, bar: Progress, fits: int) -> None:
        self.bar, self.left, self.before = bar, fits + 1, 0

    @classmethod
    def silent(cls) -> FitProgress:
        return cls(Progress(False), 1)

    def start_fit(self) -> None:
        self.left, self.before = self.left - 1, self.bar.done

    def expect(self, lambdas: int, folds: Sequence[FoldPaths]) -> None:
        paths = 1 + sum(len(each.weights) for each in folds)
        self.bar.total = self.before + lambdas * paths * self.left


def fit(
    data: Any,
    problems: Sequence[Problem],
    plan: Plan,
    source: Callable[[], Rows] | None = None,
    progress: FitProgress | None = None,
) -> Fit:
    """Solve and cross-validate each problem on the same folds, and return the fit that scores best.

    `data` is a `Dataset`, or rows in Dask partitions. `source` gives it again later; without one, the
    result holds `data` itself.
    """
    progress, source = progress or FitProgress.silent(), source or (lambda: data)
    with (
        compiling_ahead(expected_routines(data.family, problems[0]), plan.threads),
        parallel.threads(plan.threads),
        np.errstate(all="ignore"),  # an overflow is caught by its result
    ):
        folds = plan.cv.split(data) if plan.cv else ()
        if not folds and (len(problems) * len(plan.gammas or [1]) > 1 or plan.rule in CV_RULES):
            raise ValueError("There are too few rows or groups to cross-validate; at least two are needed.")
        repeats = [CrossValidation(data, each, len(folds)) for each in folds]
        candidates: list[Candidate] = []
        winner = 0
        for problem in problems:
            latest, before = _fit_one(data, problem, plan, repeats, source, progress), len(candidates)
            within = problem.within if any(each.within for each in problems) else None
            candidates += [replace(each, within=within) for each in latest.candidates]
            if not before or _best([candidates[winner], candidates[before + latest.winner]]):
                leader, winner = latest, before + latest.winner  # only the leader's path is kept
        if len(candidates) > 1:
            candidates = [_compared(each, candidates[winner]) for each in candidates]
    leader.candidates, leader.winner, leader.problems = candidates, winner, problems
    leader.splits = [each.splits for each in folds if isinstance(each, DatasetFolds)]
    return leader


def position(fit: Fit, rule: str | None) -> int:
    """Where on the path a rule's choice is. A criterion can cost more than the path did."""
    if rule is None:
        return len(fit.path.lambdas) - 1
    if rule in CV_RULES:
        return fit.candidates[fit.winner].curve.position(rule)
    if rule == "mfdr":
        return mfdr.position(fit)
    df = fit.df / fit.family.free_outputs(fit.outputs) if fit.n_columns < fit.n_rows else fit.df
    return best_by_criterion(fit.criteria[rule], fit.llf, fit.weight_unit, df, fit.n_rows, fit.n_columns)


def _fit_one(
    data: Any,
    problem: Problem,
    plan: Plan,
    repeats: Sequence[CrossValidation],
    source: Callable[[], Rows],
    progress: FitProgress,
) -> Fit:
    progress.start_fit()
    loss = repeats[0].full_loss(problem) if repeats else make_loss(data, problem)
    solver, grid = make_solver(loss, problem, plan), plan.grid
    if data.learner and grid.is_open and problem.selects and solver.lambda_max:
        last = data.learner.last_lambda / problem.penalty.l1_ratio
        grid = replace(grid, ratio=min(last / solver.lambda_max, 0.1))
    lambdas, polish = grid.lambdas(solver, plan.adaptive), grid.last is not None
    by_cv = repeats and plan.rule in (None, *CV_RULES) and grid.is_open and problem.selects
    end = GridEnd.of(solver, lambdas) if by_cv else None
    lambdas, report = end.lambdas if end else lambdas, progress.bar.advance
    with ExitStack() as stack:
        running = stack.enter_context(closing(PathSolver(solver, lambdas, plan.max_df, report, polish)))
        folds = [stack.enter_context(closing(FoldPaths(r, problem, plan, lambdas, report))) for r in repeats]
        path = _to_the_end(running, folds, end, progress) if end else _whole(running, folds, grid, progress)
    curves = curves_of(folds, len(path.lambdas))
    converged = np.all([each.converged.all(axis=0) for each in folds], axis=0) if folds else None
    found = _assembled(data, source, plan, solver, path, curves)
    found.converged_in_folds = None if converged is None else converged[: len(path.lambdas)]
    found.diverges = solver.can_diverge_unseen and solver.diverges_at(path, position(found, found.rule))
    return found


def _whole(running: PathSolver, folds: Sequence[FoldPaths], grid: Grid, progress: FitProgress) -> Path:
    """The path at all its lambdas, and then the folds' at those that it reached."""
    lambdas = running.asked
    progress.expect(len(lambdas), folds)
    path = running.advance(len(lambdas))
    running.close()
    if grid.last is not None or not len(path.lambdas):
        check_reached(path, lambdas[0] if grid.last is None else grid.last)
    progress.expect(len(path.lambdas), folds)
    for each in folds:
        each.score_up_to(len(path.lambdas), last=True)
    return path


def _to_the_end(running: PathSolver, folds: Sequence[FoldPaths], end: GridEnd, progress: FitProgress) -> Path:
    """Advance the path and its folds together, until cross-validation ends the grid."""
    parts: list[Path] = []
    scored, place, length = 0, end.after(0), end.after(0)  # the last is the next to be judged
    while True:
        progress.expect(max(place, end.usual), folds)
        try:
            parts.append(running.advance(place))
            path = Path.joined(parts)
            if not len(path.lambdas):
                check_reached(path, end.lambdas[0])
            is_last = path.stop is not None or place == len(end.lambdas)
            can_wait = end.still_improves(path) or place - scored < running.least_stage
            if not is_last and place < end.usual and can_wait:
                place = end.after(place)
                continue
            for each in folds:
                each.score_up_to(len(path.lambdas), is_last)
        except CollinearError:
            if scored < end.usual:
                raise
            return path.head(scored)
        # Past the usual grid, a lambda that cannot be solved is no fault of the call. It ends the grid.
        count = len(path.lambdas)
        sound = np.all([path.converged, *(each.converged[:, :count].all(axis=0) for each in folds)], axis=0)
        count = count if sound[end.usual :].all() else end.usual + int(np.argmin(sound[end.usual :]))
        while length <= count:
            curve = min(curves_of(folds, length), key=lambda each: each.losses.min())
            if end.is_reached(path.head(length), curve):
                return path.head(length)
            length = end.after(length, curve)
        if is_last or count < place:
            return path if count < end.usual else path.head(count)
        scored, place = place, length


def _assembled(
    data: Any,
    source: Callable[[], Rows],
    plan: Plan,
    solver: Solver,
    penalized: Path,
    curves: Sequence[CVCurve],
) -> Fit:
    """The fit of one penalty, with its best gamma if it is relaxed."""
    path, loss, problem = penalized, solver.objective.loss, solver.objective.problem
    gammas, given, candidates = plan.gammas or (None,), plan.grid.last is not None, []
    for gamma, curve in zip(gammas, curves, strict=False):
        at = len(path.lambdas) - 1 if given else curve.position("min")
        size = np.count_nonzero(path.at(at).segments[0].coefs[0, 1:].any(axis=1))
        candidates.append(Candidate(problem.penalty, gamma, path.lambdas, curve, at, int(size)))
    winner = _best(candidates)
    if (gamma := gammas[winner]) is not None and gamma < 1:
        path = with_deviance(blends(solver, path, [gamma])[0], data)
    nobs = cast(Any, loss.rows).nobs  # without the rows of any absorbed level that has no finite effect
    criterion, absorption = "bic" if nobs >= data.width else "ebic", loss.absorption
    return Fit(
        data.family,
        problem,
        plan,
        nobs,
        _spreads(solver),
        data.outputs,
        penalized,
        path,
        gamma,
        absorbed_df=absorption.df if absorption else 0,
        conditioned=absorption.indicators.conditioned if absorption and absorption.units else None,
        scale=absorption.scale if absorption else None,
        candidates=candidates,
        winner=winner,
        rule=plan.rule or (None if given else "min" if curves else criterion),
        source=source,
        explains_nothing=solver.null.explains_nothing,
        log_weights=data.log_weights,
        kept_solver=solver if loss.stored else None,
    )


def _best(candidates: Sequence[Candidate]) -> int:
    """The position of the winner. Of those that differ only by the solver's tolerance, it is the first."""
    losses = np.array([each.curve.losses[each.position] for each in candidates])
    return int(np.argmin(with_tied_minimum(losses, 1e-7))) if len(losses) > 1 else 0


def _spreads(solver: Solver) -> np.ndarray:
    """The unit in which each column's coefficient is a standardized one; 0 for a constant column."""
    basis = solver.objective.loss.basis
    scaled = basis.spread if basis.mixing is None else 1.0
    return np.divide(scaled, basis.scale, out=np.zeros(len(basis.scale)), where=basis.scale > 0)[1:]


def _compared(candidate: Candidate, winner: Candidate) -> Candidate:
    own, others = candidate.curve.by_fold, winner.curve.by_fold
    assert own and others
    differences = own.scores[:, [candidate.position]] - others.scores[:, [winner.position]]
    error = own._replace(scores=differences).mean_and_error()[1][0]
    difference = candidate.curve.mean[candidate.position] - winner.curve.mean[winner.position]
    return replace(candidate, difference=(float(difference), float(error)))
