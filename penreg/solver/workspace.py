"""The memory and the functions that the compiled steps need for a working set."""

from __future__ import annotations

from contextlib import closing
from functools import partial
from typing import Any, cast

import numpy as np

from penreg import parallel
from penreg.compiled.structs import Failures, aligned, routine
from penreg.compiled.vectors import LANES
from penreg.families.base import Family
from penreg.problem import Problem
from penreg.solver import dense_columns, loop
from penreg.solver.conjugate import conjugate_step, norms_patience, solve_norms
from penreg.solver.groups import measure_blocks, scratch_for, sweep_blocks
from penreg.solver.loop import EXPANSION, FIRST, START, Batch, PathState, Reweighting
from penreg.solver.newton import append, cholesky_step, line_search, mark_face, remove, use_cholesky_steps
from penreg.solver.objective import Objective, RowLoss, WorkingSet
from penreg.solver.passes import RowBlock, block_hessian, dense_hessian
from penreg.solver.proximal_newton import (
    ANDERSON_DEPTH,
    MOST_GUARDED_STEPS,
    MOST_UNKNOWNS,
    reweight,
    solve_batch,
    solve_guarded,
)
from penreg.solver.quadratic import (
    IN_CACHE,
    LARGE,
    MOST_GRAM,
    NEVER,
    Cholesky,
    Conjugate,
    QuadraticModel,
    Trace,
    best_value,
    measure_singles,
    minimize,
    set_shape,
    stride_for,
    use_sweeps,
)

KEPT_WHILE_PAUSED = 1 << 16  # entries of X


def expected_routines(family: Family, problem: Problem) -> list[Any]:
    """The larger ones that a first fit will compile, for `compiling_ahead`: the longest and last first."""
    path: list[Any] = [
        cholesky_step,
        loop.walk,
        remove,
        append,
        line_search,
        mark_face,
        measure_singles,
        best_value,
    ]
    if family.quadratic:
        return path
    rescales = problem.rescale and problem.penalty._rescales and not family.location
    guarded: list[Any] = [reweight, solve_guarded] if rescales else []
    return [solve_batch, *guarded, block_hessian, dense_hessian, *path]


class Workspace:
    """For batches of up to `size` lambdas. Closing it raises what any Python step raised."""

    working: WorkingSet
    prepared = paused = False
    dense: dense_columns.DenseColumns | None = None  # if they stand for the Hessian
    collinear = False  # sweeps have been found too slow

    def __init__(self, objective: Objective, size: int, max_iter: int, unrecorded: int = 0) -> None:
        self.objective, loss, family = objective, objective.loss, objective.loss.family
        self.model, self.factor, self.trace = QuadraticModel(), Cholesky(), Trace()
        model, self.n_fits = self.model, FIRST + unrecorded + size
        self.failures = Failures(partial(setattr, model, "halted", 1))
        self.state = state = PathState(max_iter=max_iter, first=FIRST, size=size, largest_size=size)
        state.outputs, state.rescales = objective.outputs, objective.rescales
        state.run, state.most_steps = 1, MOST_GUARDED_STEPS
        state.majorizes = family.n_estimated > 0 and not family.coupled  # its Hessian holds those fixed
        state.precision = family.precision
        state.centres_outputs = family.free_outputs(objective.outputs) < objective.outputs
        state.has_ridge, state.per_weight = objective.problem.penalty.l1_ratio < 1, 1 / loss.weight
        state.saturated, state.largest_gradient = -np.inf, np.inf
        state.largest_l1 = objective.penalties.l1.max()
        state.model = model
        state.allocate((self.n_fits, "lambda_ deviance mass inside outside iterations"))
        state.use(copy_fit=loop.copy_fit, set_model=loop.set_model, residual=loop.residual)
        state.use(descend=loop.descend, complete_hessian=loop.complete_hessian)
        self.solve = loop.solve_quadratic if family.quadratic else solve_batch
        state.reweighting = Reweighting(spare_lanes=(LANES - 1) * family.compiled)
        if not family.quadratic:
            state.batch = Batch()
            state.batch.allocate((self.n_fits, "scale ages worst least"))
            state.use_if_needed(self.failures, guarded=solve_guarded, reweight=reweight)
            state.delegate(self.failures, diverges=int)  # false, unless the driver has a test
        model.exact, model.patience = family.quadratic, NEVER
        model.set(within=objective.within, slack=1.0, trace=self.trace, factor=self.factor)
        set_shape(model, objective.penalties.shape)
        model.use(minimize=minimize)
        model.delegate(self.failures, poll=self._poll)
        if objective.singles:
            use_sweeps(model)
        else:
            model.use(best_value=best_value, measure=measure_blocks, sweep=sweep_blocks)
            model.delegate(self.failures, solve_norms=self._solve_norms)

    def close(self) -> None:
        self.state.release()
        self.model.release()
        self.failures.check()

    def pause(self) -> None:
        """Let go of the copy of the working set's dense columns, which is large and quick to make again."""
        if (
            self.prepared
            and (sums := self.working.subspace.sums)
            and not sums.sparse
            and sums.work > KEPT_WHILE_PAUSED
        ):
            self.working.subspace.sums, self.paused = None, True
            self.state.block = RowBlock()

    def resume(self) -> None:
        if self.paused:
            self._choose_passes()

    def fits(self, name: str) -> np.ndarray:
        """One of the state's arrays that have a row for each fit."""
        return getattr(self.state, name)[: self.n_fits * self.state.width].reshape(self.n_fits, -1)

    def set_working_set(
        self, working: WorkingSet, kept: np.ndarray | None = None, solves: bool = True
    ) -> None:
        """Turn to a working set that begins with the entries `kept` of the last. All fits become zero."""
        state, model, penalties, width = self.state, self.model, working.penalties, len(working.entries)
        if kept is not None and state.known:
            kept, expansion = kept[kept < state.known], self.fits("coefs")[EXPANSION]
            # New columns can join a Hessian only if the rows' weights can be computed again as they were.
            state.known = 0 if np.count_nonzero(expansion) > np.count_nonzero(expansion[kept]) else len(kept)
            expansion, diagonal = expansion[kept], model.diagonal[kept]
        self.working, state.width, model.width, model.blocks = working, width, width, len(working.blocks)
        state.set(l1=penalties.l1, l2=penalties.l2)
        model.set(
            starts=working.starts, lower=penalties.lower, upper=penalties.upper, spread=penalties.spread
        )
        model.allocate((width, "coefs gradient residuals diagonal threshold ridge rescaling concavity"))
        if model.within:
            model.set(
                own_threshold=np.zeros(width), owners=np.repeat(np.arange(model.blocks), working.counts)
            )
        fits = self.n_fits * width
        if penalties.exact:
            state.allocate((fits, "coefs gradient curvature"), (width, "scratch"))
        else:
            state.allocate((fits, "coefs gradient curvature rescaling"), (3 * width, "scratch"))
            history = 3 * width * (ANDERSON_DEPTH + 1) * state.largest_size
            state.batch.allocate((fits, "model_gradient stiffness"), (history, "history"))
        if state.known:
            self.fits("coefs")[EXPANSION, : state.known] = expansion
            model.diagonal[: state.known] = diagonal
        if solves:
            self.prepare(kept)

    def prepare(self, kept: np.ndarray | None) -> None:
        """Choose the Hessian's form and the passes. Only measuring residuals needs neither."""
        self.prepared, loss = True, self.objective.loss
        if (not self.collinear or self.model.width > MOST_GRAM) and dense_columns.suits(self.working):
            self.dense = self.dense or dense_columns.DenseColumns(cast(RowLoss, loss))
        else:
            self.dense = None
        by_columns = bool(self.dense) or loss.prefers_columns(self.working.subspace)
        self.state.known *= not (by_columns or self.model.by_columns)
        self.model.by_columns = by_columns
        if not self.objective.singles:
            self._choose_block_sweeps()
        self._choose_newton_step(kept)
        self._choose_passes()
        if self.state.rescales:
            work, width = self.state.reweighting, self.state.width
            work.has_jacobian = not by_columns and width <= 2 * MOST_UNKNOWNS
            work.allocate((width + LANES, "taken_at probed"), (2 * width, "weights gap unknowns"))
            work.allocate((width * (width + 1) * work.has_jacobian, "derivatives jacobian"))

    def _choose_block_sweeps(self) -> None:
        model = self.model
        model.block_sweeps = work = scratch_for(self.working.counts, bool(model.by_columns))
        large = not model.by_columns and model.width > IN_CACHE
        rounds = large and not self.collinear and dense_columns.fits_float32(self.working)
        if rounds:
            model.columns = dense_columns.rounded_matrix(model.width)
        work.in_float32 = rounds or bool(self.dense)
        model.slack = 16.0 if work.in_float32 else 1.0

    def _choose_newton_step(self, kept: Any) -> None:
        model, objective, width = self.model, self.objective, self.model.width
        model.factored = (
            objective.singles and objective.piecewise and width <= MOST_GRAM and not model.by_columns
        )
        if not model.by_columns:
            self._resize_hessian(kept if self.state.known else np.zeros(0, dtype=int))
            model.sweep_cost = width * width
        # Where a factor or a small matrix holds a quadratic loss, more digits cost next to nothing.
        self.state.margin = 0.01 if model.factored or (width <= IN_CACHE and not model.by_columns) else 0.5
        if model.factored:
            use_cholesky_steps(model)
            return
        work, factor = Conjugate(), Cholesky()
        work.allocate((width, "radial around typical free own unit residual scaled search product step"))
        if width <= LARGE and not model.by_columns:
            factor.stride = width
            factor.allocate((width * width, "lower"), (width, "members"))
        work.factor = factor
        model.conjugate = work
        model.use(newton_step=conjugate_step)
        direct = not (objective.singles or objective.within) and objective.selects and width <= MOST_GRAM
        model.patience = norms_patience(width)[0] if direct else NEVER

    def _resize_hessian(self, kept: np.ndarray) -> None:
        """Make room for the working set, with the rows of the Hessian and of its factor that it keeps."""
        model, factor, count = self.model, self.factor, len(kept)
        in_place = not count or kept[-1] == count - 1
        if in_place and model.width + LANES <= model.stride and (factor.stride or not model.factored):
            return
        old, width = self._matrix() if count else None, model.width
        room = width + (width // 2 if self.state.screens else 0)
        model.stride = stride = stride_for(
            min(room, max(self.objective.width, width), width + MOST_GRAM // 4)
        )
        model.matrix = aligned(stride * stride)
        if old is not None:
            self._matrix()[:count, :count] = old[:count, :count] if in_place else old[kept].take(kept, axis=1)
        if model.factored:
            factor.move_to(model.matrix, stride, kept)
        else:
            factor.size = factor.stride = 0

    def _matrix(self) -> np.ndarray:
        return self.model.matrix.reshape(self.model.stride, -1)

    @property
    def _is_rough(self) -> bool:
        """Whether the Hessian may be rounded: it only guides the steps, and none of them has failed."""
        return not (self.model.exact or self.trace.guarded_steps) and dense_columns.fits_float32(self.working)

    def _choose_passes(self) -> None:
        """Compiled code reads the rows by itself if one block holds them; otherwise it asks Python."""
        state, loss, width = self.state, self.objective.loss, self.state.width
        state.hessian_cost, self.paused = 1.0, False
        if not (isinstance(loss, RowLoss) and not loss.partitioned):
            state.delegate(self.failures, evaluate=self._evaluate, hessian=self._hessian)
            return
        sums = loss.sums(self.working.subspace)
        state.pass_cost = 2 * LANES * sums.work
        # In multiplications: a round also solves the model for each lambda, and a Hessian must be factored.
        products = 0 if sums.sparse else loss.n_rows * width * width / 2
        products /= 2 if sums.suits_blas() and self._is_rough else 1
        state.hessian_cost = 0.6 + (products + width**3) / (state.pass_cost + 100 * width * width)
        if self.dense:
            state.hessian_cost = 2.0
        state.hessian_cost += 3.0 * (loss.absorption is not None)  # its effects must be found first
        whole = len(sums.spans) == 1 and loss.family.compiled
        whole = whole and (not loss.family.quadratic or bool(self.model.factored))
        if whole:
            state.block = (block := sums.block(sums.spans[0]))
            sums.prepare(block, *("cross_squares",) * state.rescales)
        if whole and not loss.family.quadratic:
            state.use(evaluate=loop.evaluate_in_block)
        else:
            state.delegate(self.failures, evaluate=self._evaluate)
        if whole and not (
            self.model.by_columns or sums.suits_blas() or (sums.sparse and loss.family.coupled)
        ):
            sums.prepare(block, "add_hessian")
            block.use(hessian=block_hessian)
            state.use(hessian=loop.hessian_in_block)
        else:
            state.delegate(self.failures, hessian=self._hessian)

    def _evaluate(self) -> None:
        rows = slice(self.state.row, self.state.row + self.state.count)
        self.store(rows, *self.working.evaluate(self.fits("coefs")[rows]))

    def store(self, rows: slice, *found: np.ndarray) -> None:
        """Put an Evaluation on the working set into the state."""
        self.fits("gradient")[rows], self.fits("curvature")[rows] = found[:2]
        self.state.deviance[rows], self.state.mass[rows] = found[2:]
        self.trace.passes += not self.objective.loss.stored

    def _hessian(self) -> None:
        state, model, loss, subspace = self.state, self.model, self.objective.loss, self.working.subspace
        expansion, first, width = self.fits("coefs")[EXPANSION], state.known, state.width
        if self.dense:
            model.columns, diagonal, state.mass[EXPANSION] = self.dense.hessian(subspace, expansion)
            model.sweep_cost = float(loss.n_rows * width)
        elif model.by_columns:
            assert isinstance(loss, RowLoss)
            columns, diagonal = loss.columns(subspace, expansion)
            model.columns = columns
            model.sweep_cost = (8.0 * len(columns.data) + columns.n_rows) * columns.outputs
            state.mass[EXPANSION] = columns.mass.sum() if not loss.family.coupled else state.mass[START]
        else:
            copies, matrix = state.outputs if model.exact else 1, self._matrix()
            new, state.mass[EXPANSION] = loss.hessian(
                subspace, expansion, first // copies, True, self._is_rough
            )
            for k in range(copies):
                matrix[k:width:copies, first + k : width : copies] = new
                matrix[first + k : width : copies, k:first:copies] = new[: first // copies].T
            diagonal = matrix.diagonal()[:width]
        model.diagonal[:width] = np.maximum(diagonal, 1e-100)

    def _poll(self) -> None:
        self.model.work = 0.0
        parallel.checkpoint()

    def _solve_norms(self) -> None:
        model, width = self.model, self.model.width
        if self.dense:
            self.collinear = True
            self.prepare(None)
            routine(loop.complete_hessian)(self.state)
        matrix = model.columns.whole() if model.by_columns else self._matrix()[:width, :width]
        active = solve_norms(model, self.objective.penalties.shape, matrix)
        # Later lambdas will be slow too, so they go to this method sooner while it is cheap.
        model.patience = norms_patience(width)[active <= IN_CACHE]

    def residual(self, coefs: np.ndarray, gradient: np.ndarray, lambda_: float) -> float:
        """The worst optimality residual of a fit without rescaling."""
        self.fits("coefs")[START], self.fits("gradient")[START] = coefs, gradient
        self.state.lambda_[START] = lambda_
        return routine(loop.residual)(self.state, START)


def refine(
    working: WorkingSet, coefs: np.ndarray, lambda_: float, target: float, max_iter: int
) -> np.ndarray:
    """Solve one lambda on a working set by guarded steps from `coefs`."""
    with closing(Workspace(working.objective, 1, max_iter)) as space:
        space.set_working_set(working)
        space.fits("coefs")[START], space.state.lambda_[FIRST] = coefs, lambda_
        space.state.set(aims=np.array([target]), targets=np.array([target]))
        space.state.delegate(space.failures, diverges=int)
        routine(solve_guarded)(space.state)
        return space.fits("coefs")[FIRST].copy()
