"""A working set: the blocks that may be nonzero, and the kernels applied to them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from penreg import parallel
from penreg.penalties.piecewise import Pieces
from penreg.solver import norms
from penreg.solver.kernels import shapes
from penreg.solver.kernels.coordinates import Blocks, Point, Singles, Terms, measure_each
from penreg.solver.kernels.descent import Batch, descend
from penreg.solver.kernels.factor import empty_factor
from penreg.solver.kernels.hessians import IN_CACHE, Gram
from penreg.solver.kernels.krylov import empty_krylov
from penreg.solver.losses import MOST_GRAM, Evaluation, Hessian, Loss, entries_of
from penreg.solver.problem import Problem

ROUGH_ENTRIES = 40_000
NEVER = 1 << 60


class Objective:
    """A loss and the penalty on each of its blocks."""

    def __init__(self, loss: Loss, problem: Problem) -> None:
        self.loss, self.problem, self.outputs = loss, problem, len(loss.origin)
        basis, penalty = loss.basis, problem.penalty
        self.sizes = np.diff(basis.starts)
        self.singles = self.outputs == 1 and len(self.sizes) == basis.starts[-1]
        self.rescales = (
            problem.rescale and penalty._rescales and problem.selects and not loss.family.quadratic
        )
        factors = np.sqrt(self.sizes)
        if problem.factors is not None:
            factors *= np.append(0.0, problem.factors)[basis.leaders]
        factors[0] = 0.0
        self.usable = np.isfinite(factors) & (basis.scale[basis.leaders] > 0)
        self.factors = factors = np.where(self.usable, factors, 0.0)
        lower, upper = np.full(len(factors), -np.inf), np.full(len(factors), np.inf)
        if problem.bounds is not None:
            scale = np.where(self.usable, basis.scale[basis.leaders], 1.0)[1:]
            lower[1:], upper[1:] = problem.bounds[:, basis.leaders[1:] - 1] / scale
        if not problem.intercept:
            lower[0] = upper[0] = 0.0
        shape = penalty._shape
        if not isinstance(shape, Pieces):
            shapes.expose(shape)
        l1, l2 = penalty.l1_ratio * factors, (1 - penalty.l1_ratio) * factors
        self.terms = Terms(shape, l1, l2, lower, upper, basis.spread, loss.family.quadratic)
        self.free = np.flatnonzero(self.usable & (factors == 0))
        self.always_resists = self.rescales or (isinstance(shape, Pieces) and shape.linear[-1] > 0)

    @property
    def width(self) -> int:
        return int(self.loss.basis.starts[-1]) * self.outputs


class WorkingSet:
    """`blocks` rise, and begin with the intercept's. Arrays of coefficients here hold only theirs."""

    def __init__(self, objective: Objective, blocks: np.ndarray) -> None:
        self.objective, self.blocks, self.loss = objective, blocks, objective.loss
        sizes = objective.sizes[blocks]
        starts = np.append(0, np.cumsum(sizes))
        coordinates = blocks
        if self.loss.basis.mixing is not None:
            coordinates = np.repeat(self.loss.basis.starts[blocks] - starts[:-1], sizes) + np.arange(
                starts[-1]
            )
        self.focus = self.loss.focus(coordinates)
        self.entries = entries_of(coordinates, objective.outputs)
        self.layout = (Singles if objective.singles else Blocks)(starts * objective.outputs)
        whole = objective.terms
        self.terms = Terms._make((whole.shape, *(values[blocks] for values in whole[1:-1]), whole.exact))
        self._factor: Any = None
        self._factored: Any = None

    @property
    def spread(self) -> np.ndarray:
        """By entry."""
        return np.repeat(self.terms.spread, np.diff(self.layout.starts))

    @property
    def affords_rough(self) -> bool:
        """Whether float32 passes are allowed here, and large enough to repay a second copy of the tiles."""
        if self.loss.partitioned:  # no tile outlives a pass
            return False
        return self.loss.family.single_precision and self.loss.n_rows * len(self.entries) > ROUGH_ENTRIES

    def evaluate(
        self, coefs: np.ndarray, deviance: bool = False, everywhere: bool = False, rough: bool = False
    ) -> Evaluation:
        focus = self.focus.rough if rough else self.focus
        return self.loss.evaluate(focus, coefs, self.objective.rescales, deviance, everywhere)

    def hessian(self, coefs: np.ndarray, rough: bool = False) -> Hessian:
        return self.loss.hessian(self.focus.rough if rough else self.focus, coefs)

    def observed_hessian(self, coefs: np.ndarray) -> Hessian:
        return self.loss.hessian(replace(self.focus, observed=True), coefs)

    def stretch(self, curvature: Any, fits: int) -> np.ndarray:
        """Adaptive rescaling's factor for each fit and block."""
        if not self.objective.rescales:
            return np.ones((fits, len(self.blocks)))
        if not self.objective.singles:
            curvature = np.add.reduceat(curvature, self.layout.starts[:-1], axis=1) / np.diff(
                self.layout.starts
            )
        return np.maximum(curvature, 1e-100)

    def sizes(self, coefs: np.ndarray) -> np.ndarray:
        """Each block's norm; or its signed value, where all blocks are single coefficients."""
        if self.objective.singles:
            return coefs
        return np.sqrt(np.add.reduceat(coefs * coefs, self.layout.starts[:-1], axis=-1))

    def identified(self, coefs: np.ndarray) -> np.ndarray:
        """Of the coefficients with the same loss, those with the least penalty. Only they are certified."""
        by_output = coefs.reshape(len(coefs), -1, self.objective.outputs)
        return self.loss.family.identify(by_output).reshape(coefs.shape)

    def penalty(self, coefs: np.ndarray, lambda_: float, stretch: np.ndarray) -> float:
        sizes, terms = self.sizes(coefs), self.terms
        with np.errstate(all="ignore"):  # a step that overflows is caught by its result
            shaped = terms.shape.value(np, stretch * sizes, terms.l1 * lambda_) / stretch
            return float(shaped.sum() + lambda_ * (terms.l2 @ sizes**2) / 2)

    def residuals(
        self, coefs: np.ndarray, gradients: np.ndarray, lambdas: np.ndarray, stretch: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The signed optimality residuals of each fit, and the worst of them."""
        residuals, worst = np.empty_like(coefs), np.empty(len(coefs))
        measure_each(self.layout, self.terms, coefs, gradients, lambdas, stretch, residuals, worst)
        return residuals, worst

    def batch(
        self, lambdas: np.ndarray, coefs: np.ndarray, gradient: np.ndarray, stretch: np.ndarray
    ) -> Batch:
        """A batch whose every row starts at the same point."""
        count = len(lambdas)
        rows = (values.reshape(1, -1).repeat(count, axis=0) for values in (coefs, gradient, stretch))
        return Batch._make((lambdas, *rows, np.zeros(count, dtype=np.int64)))

    def minimize(
        self,
        hessian: Hessian,
        batch: Batch,
        rows: np.ndarray,
        targets: np.ndarray,
        max_iter: int,
        chain: bool = False,
    ) -> None:
        """Minimize the penalized quadratic for these rows of the batch, in place."""
        width = len(self.entries)
        exactly = self.objective.singles and isinstance(self.terms.shape, Pieces) and width <= MOST_GRAM
        if self._factored is not hessian:
            self._factor = (
                empty_factor(width) if exactly and isinstance(hessian, Gram) else empty_krylov(hessian)
            )
            self._factored = hessian
        direct = not self.objective.singles and self.objective.problem.selects and width <= MOST_GRAM
        first, later = norms.patience(width) if direct else (NEVER, NEVER)
        done, scratch, pauses, whole = 0, np.empty(width), batch.iterations[rows] + first, None
        while done < len(rows):
            parallel.checkpoint()
            problem = self.layout, hessian, self.terms, self._factor
            done = descend(*problem, batch, rows, targets, done, chain, max_iter, pauses, scratch)
            if done < len(rows) and batch.iterations[k := rows[done]] >= pauses[done]:
                at = Point(batch.coefs[k], batch.gradients[k], batch.lambdas[k], batch.stretch[k])
                whole = hessian.whole() if whole is None else whole
                active = norms.solve(whole, self.layout.starts, self.terms, at, targets[done])
                # Later lambdas will crawl too, so they go to this method sooner while it is cheap.
                pauses[done:] = batch.iterations[rows[done:]] + (later if active <= IN_CACHE else first)
                pauses[done] += max(batch.iterations[k] // 2, 4)
        if self.objective.outputs > 1:
            batch.coefs[rows] = self.identified(batch.coefs[rows])
