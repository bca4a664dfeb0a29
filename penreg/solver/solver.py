"""The way in: a loss and a problem, ready to be solved at any lambdas."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from penreg import parallel
from penreg.compiled.structs import routine
from penreg.compiled.vectors import LANES
from penreg.dataset import Dataset
from penreg.families.base import Family
from penreg.penalties import Lasso
from penreg.problem import Convergence, Problem
from penreg.solver import along_path, grid
from penreg.solver.curvature import (
    SATURATED,
    can_diverge,
    check_conditioning,
    is_divergent,
    overflows,
    unpenalized_blocks,
)
from penreg.solver.grid import NullModel, fit_null
from penreg.solver.loop import BEFORE, FIRST, RECORD_EVERY, START, walk
from penreg.solver.objective import Loss, Objective, RowLoss, WorkingSet, make_loss, to_data_units
from penreg.solver.path import Path, Segment, Stop
from penreg.solver.ridge import ridge_guess
from penreg.solver.screening import Screen, Swaps, screens
from penreg.solver.workspace import Workspace

QUADRATIC_BATCH = 16  # lambdas to a check: beyond this many, a product with X costs the same for each
PARTITIONED_BATCH = 48  # reading partitions costs more than the steps that a long batch wastes
BATCH_ENTRIES = 1 << 24  # of residuals or gradients held at once: 128 MB
LAST_DIGITS = 1e-3  # of `tol`, for a lambda that was asked for by itself, and for zero


class Solver:
    def __init__(self, loss: Loss, problem: Problem, convergence: Convergence) -> None:
        if (family := loss.family.learn(Pilot(loss, problem, Solver))) is not loss.family:
            loss = cast(RowLoss, loss).with_family(family)
        self.objective, self.convergence = Objective(loss, problem), convergence
        self.null = fit_null(self.objective, convergence.max_iter)
        self.lambda_max = grid.lambda_max(self.objective, self.null)

    def grid(self, count: int, ratio: float | None) -> np.ndarray:
        ratio = ratio or grid.default_ratio(self.objective, self.null, self.lambda_max)
        return self.lambda_max * ratio ** np.linspace(0, 1, count)

    def path(
        self,
        lambdas: np.ndarray,
        max_df: int | None = None,
        report: Callable[[int], object] | None = None,
        polish_last: bool = False,
        after: Path | None = None,
    ) -> Path:
        """Solve at all the `lambdas` at once. The arguments are those of `PathSolver`."""
        with closing(PathSolver(self, lambdas, max_df, report, polish_last, after=after)) as running:
            return running.advance(len(lambdas))

    @property
    def can_diverge_unseen(self) -> bool:
        """Whether one class or one level can be separated and the path not end.

        That happens under a rescaled penalty. The path goes on, since its predictions still improve.
        """
        objective = self.objective
        family = objective.loss.family
        return objective.rescales and can_diverge(family) and (family.separates or not objective.singles)

    def diverges_at(self, path: Path, position: int) -> bool:
        objective, lambda_ = self.objective, path.lambdas[position]
        segment = path.at(position).segments[0]
        working, coefs = WorkingSet(objective, segment.blocks), segment.standardized[0]
        unpenalized = unpenalized_blocks(working, coefs, lambda_, rescaled=True)
        return is_divergent(working, self.null, coefs, lambda_, unpenalized)

    def completed(self, path: Path) -> Path:
        """With the effects of any absorbed factors, or the family's parameters."""
        loss = self.objective.loss
        return (
            loss.absorption.restore(path)
            if loss.absorption
            else along_path.with_family_params(path, loss.rows)
        )


# Rough fits on the training rows, from which a family can learn the scale of the noise.


HASHED_COLUMNS = 32


@dataclass
class Pilot:
    loss: Loss
    problem: Problem
    solver: Any  # the class

    @property
    def dataset(self) -> Dataset | None:
        """The rows, if they are in memory."""
        return self.loss.rows if isinstance(self.loss.rows, Dataset) else None

    def shape(self) -> tuple[int, int]:
        """The distinct rows, so that weights and repeated rows count alike; and the usable coordinates."""
        dataset, basis = cast(Dataset, self.dataset), self.loss.basis
        n, usable = dataset.shape[0], np.flatnonzero(basis.scale)[1:]
        ranks = np.unique(dataset.y[0], return_inverse=True)[1]
        if ranks.max() + 1 < n:
            some, key = usable[:: len(usable) // HASHED_COLUMNS + 1], ranks * 1.0
            columns = dataset.matrix.tile(slice(None), some, basis.centre[some], basis.scale[some])
            for column, factor in zip(columns, 1 + np.random.default_rng(0).random(len(some)), strict=True):
                key += factor * column
            n = len(np.unique(key))
        return n, max(len(usable), 1)

    def residuals(self, family: Family, lambda_: float) -> tuple[np.ndarray, int]:
        """Those of a lasso on standardized columns, and the number that it selects."""
        loss, problem = cast(RowLoss, self.loss).with_family(family), self.problem
        factors = np.ones(len(loss.basis.scale) - 1) if problem.standardize else loss.basis.spread[1:]
        if problem.factors is not None:  # only those that free a column or keep it out
            factors = np.where((problem.factors > 0) & (problem.factors < np.inf), factors, problem.factors)
        lasso = replace(problem, penalty=Lasso(), factors=factors, swaps=False)
        dataset = cast(Dataset, loss.rows)
        path = self.solver(loss, lasso, Convergence(1e-3)).path(np.array([lambda_]))
        eta = next(along_path.linear_predictors(dataset, path.segments))
        return dataset.y[0] - eta[0, 0], int(np.count_nonzero(path.segments[0].standardized[0, 1:]))


# Running the path loop: its lambdas, and the steps that it leaves to Python.


class PathSolver:
    """A path that is solved a part at a time, at the falling and distinct `lambdas`.

    `report` is told how many more are done. With `after`, it starts from that path's last fit. A path that
    `only_predicts`, as a fold's does, goes on where zero counts are separated: their means are then 0, and
    the other rows' are right.
    """

    def __init__(
        self,
        solver: Solver,
        lambdas: np.ndarray,
        max_df: int | None = None,
        report: Callable[[int], object] | None = None,
        polish_last: bool = False,
        only_predicts: bool = False,
        after: Path | None = None,
    ) -> None:
        objective, null, convergence = solver.objective, solver.null, solver.convergence
        self.solver, self.objective, self.null, self.asked = solver, objective, null, lambdas

        def solve_smaller(dataset: Dataset, problem: Problem) -> Path:
            finer = replace(convergence, tol=convergence.tol / 10)  # a rotation can gather residuals
            return Solver(make_loss(dataset, problem), problem, finer).path(lambdas)

        start = solver.lambda_max if objective.selects else np.inf
        self.skipped = 0 if after is None else int(np.count_nonzero(lambdas >= after.lambdas[-1]))
        lambdas = lambdas[self.skipped :]
        start = start if after is None else min(start, after.lambdas[-1])
        self.guess = ridge_guess(objective, null, lambdas, solve_smaller)
        solved, reported = lambdas, np.ones(len(lambdas), dtype=bool)
        if objective.selects:
            solved, reported = grid.with_gaps_filled(lambdas, start)
        goal = convergence.tol * null.largest_gradient or np.inf
        targets = np.full(len(solved), max(goal, null.rounding))
        aims = targets.copy()
        if polish_last or solved[-1] == 0 or len(self.asked) == 1:
            aims[-1] = max(min(goal, max(LAST_DIGITS * goal, 1e3 * null.rounding)), null.rounding)
        solved, family = np.ascontiguousarray(solved, float), objective.loss.family
        self.recorder = Recorder(objective, null, solved, reported, goal, max_df, report)
        self.recorder.ends_if_divergent = family.separates if only_predicts else can_diverge(family)
        self.screen = Screen(objective, solved[0]) if screens(objective) else None
        self.swaps = Swaps(objective) if Swaps.apply_to(objective) else None
        size = self._batch_size(count := len(solved))
        self.space = Workspace(
            objective, size, convergence.max_iter, min(RECORD_EVERY, count - min(size, count))
        )
        # Over all coordinates: the gradients at the start and before it, and those of the last batch.
        self.start = self.before = null.gradient
        self.gradients = np.zeros((0, objective.width))
        self._begin(start, targets, aims, after)

    @property
    def least_stage(self) -> int:
        """The fewest lambdas that are worth a call to `advance`."""
        return PARTITIONED_BATCH if self.objective.loss.partitioned else 1

    @property
    def entries_held(self) -> int:
        """Roughly, between calls to `advance`."""
        loss = self.objective.loss
        rows, copied = loss.rows, loss.stored * loss.rows.width**2
        if isinstance(rows, Dataset):
            copied += 8 * rows.shape[0] + rows.matrix.entries_copied
        return copied + 20 * self.objective.width + 3 * self.space.state.width**2 // 2

    def advance(self, count: int) -> Path:
        """Solve until this many lambdas are done, or the path ends, and return the part that is new."""
        space, state, recorder, null = self.space, self.space.state, self.recorder, self.null
        first = recorder.solved
        state.n_lambdas, state.size = recorder.ends[count - self.skipped - 1], state.largest_size
        if not state.screens:
            space.resume()
        routine(walk)(state)
        if not space.model.halted:
            self._record()
        space.failures.check()
        self._keep_gradients()
        space.pause()
        path = recorder.path(first, {name: getattr(space.trace, name) for name in space.trace.hints})
        if path.segments and null.largest_gradient:
            check_conditioning(self.objective, path.segments[-1], path.lambdas[-1], null.largest_gradient)
        return self.solver.completed(path)

    def close(self) -> None:
        self.space.close()

    def _batch_size(self, count: int) -> int:
        loss = self.objective.loss
        rows_held = 0 if loss.partitioned or loss.stored else loss.n_rows
        room = max(BATCH_ENTRIES // max(rows_held * self.objective.outputs, self.objective.width), 2)
        if self.swaps:
            return 1
        if loss.family.quadratic and not self.screen:
            return min(count, room)  # nothing can be missed, so nothing can be wasted
        return min(
            PARTITIONED_BATCH if loss.partitioned else QUADRATIC_BATCH if loss.family.quadratic else LANES,
            room,
        )

    def _begin(self, lambda_: float, targets: np.ndarray, aims: np.ndarray, after: Path | None) -> None:
        space, state, null, objective = self.space, self.space.state, self.null, self.objective
        family = objective.loss.family
        state.set(lambdas=self.recorder.lambdas, targets=targets, aims=aims)
        state.least_size = LANES if family.quadratic else 2
        state.screens, state.swaps = self.screen is not None, self.swaps is not None
        state.checks = state.screens or family.quadratic or self.guess is not None
        state.largest_gradient = null.largest_gradient or np.inf
        if family.separates and null.largest_gradient:
            state.saturated = SATURATED * null.deviance
        state.delegate(space.failures, record=self._record)
        for name, step, needed in (
            ("screen", self._screen, state.screens),
            ("check", self._check, state.checks),
            ("improve", self._improve, state.swaps),
            ("diverges", self._diverges, family.survival),
        ):
            if needed:
                state.delegate(space.failures, **{name: step})
        if self.guess:
            state.delegate(space.failures, solve=self._solve)
        else:
            state.use(solve=space.solve)

        blocks = objective.free if self.screen else objective.usable.nonzero()[0]
        coefs, figures = null.coefs, (lambda_, null.fitted_deviance, null.mass)
        if after is not None:
            segment, coefs = after.segments[-1], np.zeros(objective.width)
            coefs[WorkingSet(objective, segment.blocks).entries] = segment.standardized[-1]
            blocks = np.union1d(blocks, segment.blocks)
        working = WorkingSet(objective, blocks)
        space.set_working_set(working, solves=self.guess is None)
        if after is not None:
            at = working.evaluate(coefs[None, working.entries], everywhere=bool(state.screens))
            self.start = self.before = np.zeros(objective.width)
            self.start[slice(None) if state.screens else working.entries] = at.gradient[0]
            figures = lambda_, at.deviance[0], at.mass[0]
        for values, value in zip((state.lambda_, state.deviance, state.mass), figures, strict=True):
            values[: BEFORE + 1] = value
        space.fits("coefs")[: BEFORE + 1] = coefs[working.entries]
        space.fits("gradient")[: BEFORE + 1] = self.start[working.entries]
        self._guess_curvature(0)

    def _guess_curvature(self, first: int) -> None:
        """For the entries from `first` on, at the start and before: as if all Fisher weights were alike."""
        space, working = self.space, self.space.working
        if self.objective.rescales:
            masses = space.state.mass[: BEFORE + 1, None] / self.objective.outputs
            space.fits("curvature")[: BEFORE + 1, first:] = (
                masses * np.repeat(working.penalties.spread**2, working.counts)[first:]
            )

    def _solve(self) -> int:
        state = self.space.state
        assert self.guess
        retry = state.solved > 0 and not state.accepted
        offered = None if retry else self.guess(self.recorder.lambdas[state.done : state.done + state.size])
        if offered is None:
            if not self.space.prepared:  # the first miss: until now there was no need of a Hessian
                self.space.prepare(None)
            return routine(self.space.solve)(state)
        self.space.fits("coefs")[state.first : state.first + len(offered)], state.batched = offered, False
        return len(offered)

    def _check(self) -> None:
        space, state, loss = self.space, self.space.state, self.objective.loss
        working, rows = space.working, slice(state.first, state.first + state.solved)
        space.trace.checks += 1
        self.gradients = self.gradients[:0].copy()  # freed now: on a wide problem they are most of the memory
        wanted = self.screen.limits(working, state.lambda_[rows]) if state.screens and self.screen else False
        latest = None
        if state.batched and isinstance(loss, RowLoss):
            latest = loss.latest_gradient(working.subspace, wanted)
        if latest is None:
            found = working.evaluate(space.fits("coefs")[rows], wanted)
            latest = found.gradient
            space.store(rows, latest[:, working.entries] if state.screens else latest, *found[1:])
        if state.screens and self.screen:
            self.gradients = latest[: state.solved]
            state.outside[rows] = self.screen.check(working, self.gradients, state.lambda_[rows])

    def _keep_gradients(self) -> None:
        """Keep only those of the two fits that the next batch starts from, since they can be large."""
        if len(self.gradients) and (last := self.space.state.last) >= 0:
            self.before = self.gradients[last - 1].copy() if last else self.start
            self.start = self.gradients[last].copy()
        self.gradients = self.gradients[:0].copy()

    def _screen(self) -> None:
        space, state, old = self.space, self.space.state, self.space.working
        assert self.screen
        rejected = range(FIRST + state.accepted, FIRST + len(self.gradients))
        self._keep_gradients()
        lambdas = state.lambda_
        nonzero = np.asarray(old.sizes(space.fits("coefs")[[START, BEFORE, *rejected]]).any(axis=0))
        ahead = self.recorder.lambdas[state.done + state.size - 1]
        ratios = self.screen.expected(self.before, self.start, lambdas[BEFORE], lambdas[START], ahead)
        stay, joining = self.screen.choose(old.blocks, nonzero, ratios, bool(rejected), state)
        if len(joining) or not stay.all():
            self._change_working_set(stay, joining)
            state.screens = len(space.working.blocks) < self.screen.usable_count or self.screen.shrinks
            state.checks = state.screens or self.objective.penalties.exact
        space.resume()

    def _change_working_set(self, stay: np.ndarray, joining: np.ndarray) -> None:
        """Change the working set, and carry over the start and the solution before it."""
        space, old = self.space, self.space.working
        kept = np.flatnonzero(np.repeat(stay, old.counts))
        fits = {name: space.fits(name)[: BEFORE + 1, kept] for name in ("coefs", "curvature")}
        space.set_working_set(
            working := WorkingSet(self.objective, np.concatenate([old.blocks[stay], joining])), kept
        )
        for name, values in fits.items():
            space.fits(name)[: BEFORE + 1, : len(kept)] = values
        space.fits("gradient")[START] = self.start[working.entries]
        space.fits("gradient")[BEFORE] = self.before[working.entries]
        self._guess_curvature(len(kept))

    def _improve(self) -> bool:
        """Make an exchange in the one fit of the batch, if that is better. It must then be solved again."""
        space, state, old = self.space, self.space.state, self.space.working
        assert self.swaps
        row, gradient = state.first, np.zeros(self.objective.width)
        gradient[old.entries] = space.fits("gradient")[row]
        gradient = self.gradients[0] if state.screens else gradient
        figures = (getattr(state, name)[row] for name in ("deviance", "lambda_"))
        found = self.swaps.find(old, space.fits("coefs")[row], gradient, *figures)
        if found is None:
            return False
        if len(found[0]) > len(old.blocks):
            self._change_working_set(np.ones(len(old.blocks), dtype=bool), found[0][len(old.blocks) :])
        space.fits("coefs")[row], state.batched = found[1], False
        space.trace.swaps += 1
        self._check()
        return True

    def _diverges(self) -> bool:
        return overflows(self.space.working, self.space.fits("coefs")[self.space.state.first])

    def _record(self) -> None:
        space, state = self.space, self.space.state
        parallel.checkpoint()
        rows, state.first = slice(FIRST, state.first), FIRST
        if rows.stop > FIRST:
            worst = np.maximum(state.inside[rows], state.outside[rows])
            self.recorder.keep(
                space.working,
                space.fits("coefs")[rows],
                state.deviance[rows],
                worst,
                bool(state.cycles),
            )
            space.model.halted = self.recorder.stop is not None


# Collecting accepted solutions, and deciding where a path ends.


def first_true(mask: np.ndarray) -> int:
    return int(np.argmax(mask)) if mask.any() else len(mask)


class Recorder:
    """Of `lambdas`, only the `reported` ones are kept; `report` is told how many more there are."""

    def __init__(
        self,
        objective: Objective,
        null: NullModel,
        lambdas: np.ndarray,
        reported: np.ndarray,
        goal: float,
        max_df: int | None,
        report: Callable[[int], object] | None,
    ) -> None:
        self.objective, self.null, self.goal, self.max_df = objective, null, goal, max_df
        self.lambdas, self.reported, self.report = lambdas, reported, report
        self.segments: list[Segment] = []
        self.deviance, self.worst = np.zeros((2, len(lambdas)))
        self.solved = 0
        self.ends = (reported.nonzero()[0] + 1).tolist()  # how many are solved once each reported one is
        self.stop: Stop | None = None
        self.ends_if_divergent = False
        self.finite: set[int] = set()  # blocks that were found to have a finite fit without a penalty

    def keep(
        self, working: WorkingSet, coefs: np.ndarray, deviance: np.ndarray, worst: np.ndarray, cycles: bool
    ) -> None:
        """Take in the next lambdas, up to any end of the path. If the last one `cycles`, it is the end."""
        selection, span = working.subspace.selection, slice(self.solved, self.solved + len(coefs))
        self.deviance[span], self.worst[span] = deviance, worst
        raw, count = to_data_units(selection, coefs), len(coefs)
        if cycles and worst[-1] > self.goal:
            saturated = deviance[-1] < SATURATED * self.null.deviance
            count, self.stop = count - 1, Stop.NEXT_SATURATED if saturated else Stop.NO_SOLUTION
        if self.max_df is not None:
            crowded = np.count_nonzero(raw[:count, 1:].any(axis=2), axis=1) > self.max_df
            if crowded.any():
                count, self.stop = first_true(crowded), Stop.MAX_DF
        if self.ends_if_divergent and count and self.null.largest_gradient:
            count = self._before_separation(working, coefs[:count])
        self.solved += count
        rows = self.reported[span][:count].nonzero()[0]
        if len(rows):
            columns, blocks, raw, coefs = selection.columns, working.blocks, raw[rows], coefs[rows]
            if not working.subspace.in_order:
                order = np.argsort(columns)
                columns, raw = columns[order], raw[:, order]
                blocks = np.sort(blocks)
                coefs = coefs[:, np.argsort(working.entries)]
            if (bounds := self.objective.problem.bounds) is not None:  # scaling may change their last digit
                raw[:, 1:] = np.clip(raw[:, 1:], *bounds[:, columns[1:] - 1, None])
            starts = None
            if self.objective.problem.overlaps is not None:
                starts = np.cumsum(sizes := self.objective.sizes[blocks]) - sizes
            self.segments.append(Segment(columns, raw, blocks, coefs, starts))
        if self.report:
            self.report(len(rows))

    def _before_separation(self, working: WorkingSet, coefs: np.ndarray) -> int:
        count, lambdas = len(coefs), self.lambdas[self.solved :]
        saturated = self.deviance[self.solved :][:count] < SATURATED * self.null.deviance
        if self.objective.loss.family.separates and saturated.any():
            last = first_true(saturated)
            count = last + bool(self.worst[self.solved + last] <= self.goal)
            self.stop = Stop.SATURATED if count > last else Stop.NEXT_SATURATED
        while count and overflows(working, coefs[count - 1]):
            count, self.stop = count - 1, Stop.OVERFLOWS
        while count and self._diverges(working, coefs[count - 1], lambdas[count - 1]):
            count, self.stop = count - 1, Stop.DIVERGES
        return count

    def _diverges(self, working: WorkingSet, coefs: np.ndarray, lambda_: float) -> bool:
        objective = self.objective
        # Under rescaling, a classifier's path goes on: see `Solver.can_diverge_unseen`.
        goes_on = objective.rescales and (objective.loss.family.separates or not objective.singles)
        always_penalized = goes_on or (objective.piecewise and objective.penalties.shape.linear[-1] > 0)
        if lambda_ > 0 and len(objective.free) == 1 and always_penalized:
            return False
        if lambda_ > 0 and len(objective.free) == 1 and objective.rescales:
            # The test costs passes over the rows, and a mean cannot vanish unless some coefficient is large.
            scale = working.subspace.selection.scale
            if (
                objective.loss.basis.mixing is None
                and (np.abs(coefs) * np.maximum(scale / 8, 1))[1:].max(initial=0) < 1
            ):
                return False
        unpenalized = unpenalized_blocks(working, coefs, lambda_, rescaled=not goes_on)
        if (blocks := set(working.blocks[unpenalized].tolist())) <= self.finite:
            return False
        if is_divergent(working, self.null, coefs, lambda_, unpenalized):
            return True
        self.finite = blocks
        return False

    def path(self, first: int, trace: dict[str, int]) -> Path:
        """Hand over what was solved of the lambdas from `first` on."""
        kept = first + self.reported[first : self.solved].nonzero()[0]
        segments, self.segments = self.segments, []
        weight = self.objective.loss.weight
        unit = self.null.largest_gradient
        worst, stop = self.worst[kept], self.stop if self.reported[self.solved :].any() else None
        if stop is Stop.SATURATED and not self.reported[self.solved - 1]:
            stop = Stop.NEXT_SATURATED
        figures = np.maximum(self.deviance[kept], 0) * weight, worst / (unit or np.inf), worst <= self.goal
        return Path(
            self.lambdas[kept], segments, *figures, self.null.deviance * weight, stop, self.max_df, trace
        )
