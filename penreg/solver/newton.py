"""From a quadratic model to the loss itself, for a batch of lambdas on one working set."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from penreg.solver.guarded import INEXACT, MOST_ITERATIONS, solve_guarded
from penreg.solver.kernels.descent import Batch
from penreg.solver.kernels.hessians import IN_CACHE, Gram
from penreg.solver.kernels.mixing import empty_history, mix, review
from penreg.solver.losses import Evaluation, Hessian
from penreg.solver.null import Null
from penreg.solver.recorder import first_true
from penreg.solver.separation import is_hopeless
from penreg.solver.working import WorkingSet

MOST_ROUNDS = 16
SINGLE_PRECISION = 3e-6  # of the null model's pull: a smaller residual may be float32's rounding


class Anchor(NamedTuple):
    """Where a batch starts, on the working set."""

    lambda_: float
    coefs: np.ndarray
    gradient: np.ndarray
    stretch: np.ndarray  # NaN for a block that has just joined
    trend: np.ndarray  # the coefficients' recent change per unit of lambda


class Solved(NamedTuple):
    coefs: np.ndarray
    iterations: np.ndarray
    evaluation: Evaluation | None = None  # at `coefs` and over all columns, if that came for free


def solve(
    working: WorkingSet, anchor: Anchor, lambdas: np.ndarray, targets: np.ndarray, null: Null, max_iter: int
) -> Solved:
    """Solve the first of `lambdas`, and as many more as come easily."""
    rows = np.arange(len(lambdas))
    if working.terms.exact:
        # The model is the loss. Where a factor or a small matrix holds it, more digits cost next to nothing.
        hessian = working.hessian(anchor.coefs)
        batch = working.batch(lambdas, anchor.coefs, anchor.gradient, np.ones(len(working.blocks)))
        cheap = isinstance(hessian, Gram) and (working.objective.singles or len(working.entries) <= IN_CACHE)
        margin = 0.01 if cheap else 0.5
        working.minimize(hessian, batch, rows, margin * targets, max_iter, chain=True)
        return Solved(batch.coefs, batch.iterations)
    # The Hessian is taken where the middle of the batch is expected to be.
    middle, midway = len(lambdas) // 2, anchor.coefs
    if anchor.trend.any():
        move = anchor.trend * (lambdas[middle] - anchor.lambda_)
        reach = np.linalg.norm(move * working.spread) / (np.linalg.norm(midway * working.spread) + 1e-300)
        midway = midway + move / max(2 * reach, 1.0)
    hessian = working.hessian(midway, rough=working.affords_rough)
    stretch = working.stretch(hessian.diagonal[None], 1)
    batch = working.batch(lambdas, anchor.coefs, anchor.gradient, stretch)
    if working.objective.rescales:
        drift = np.where(np.isnan(anchor.stretch), 1.0, anchor.stretch / stretch)
        batch.stretch[:] *= drift ** (1 - (rows[:, None] + 1) / (middle + 1))
    loose = np.maximum(1e-3 * lambdas * working.terms.l1.max(), targets)
    budget = min(max_iter, MOST_ITERATIONS)
    working.minimize(hessian, batch, rows, loose, budget, chain=True)
    solved = _Chase(working, hessian, batch, targets, budget).run(SINGLE_PRECISION * null.pull)
    if solved and not working.loss.family.convex:
        solved = _while_falling(working, anchor, solved)
    if solved:
        return solved
    hopeless = partial(is_hopeless, working, null) if working.loss.family.separates else None
    coefs, iterations = solve_guarded(working, anchor.coefs, lambdas[0], targets[0], max_iter, hopeless)
    return Solved(coefs[None], np.array([iterations]))


def _while_falling(working: WorkingSet, anchor: Anchor, solved: Solved) -> Solved | None:
    """The solutions before any whose deviance leaps up. A loss that is not convex has flat spots far out."""
    deviance = working.evaluate(np.vstack([anchor.coefs, solved.coefs]), deviance=True).deviance
    count = first_true(~(deviance[1:] <= 1.01 * deviance[:-1]))
    return Solved(solved.coefs[:count], solved.iterations[:count]) if count else None


class _Chase:
    """Corrects all the lambdas together, with true gradients and one shared Hessian.

    A pass over the rows then serves the whole batch. Nothing guarantees that this converges, so
    `count` is cut back to the lambdas before the first that does not.
    """

    def __init__(
        self, working: WorkingSet, hessian: Hessian, batch: Batch, targets: np.ndarray, max_iter: int
    ):
        self.working, self.hessian, self.batch, self.targets = working, hessian, batch, targets
        self.max_iter, self.count = max_iter, len(targets)
        self.refreshes = self.age = self.waste = 0
        self.history, self.rough = empty_history(*batch.coefs.shape), working.affords_rough

    def run(self, single_precision: float) -> Solved | None:
        working, batch, everywhere = self.working, self.batch, None
        if self.rough:
            self._run_roughly(single_precision)
            # Few float64 rounds are left, so the certificate's pass may as well be one of them.
            if 3 * len(working.entries) > working.objective.width:
                everywhere = _empty_evaluation(self.count, working)
        live = np.arange(self.count)
        for _ in range(MOST_ROUNDS):
            if not len(live):
                break
            found = working.evaluate(batch.coefs[live], bool(everywhere), bool(everywhere))
            if everywhere:
                for kept, values in zip(everywhere, found, strict=True):
                    kept[live] = 0.0 if values is None else values
                found = found._replace(gradient=found.gradient.take(working.entries, axis=1))
            live = self._correct(live, found)
        count = int(live[0]) if len(live) else self.count
        everywhere = everywhere and Evaluation(*(values[:count] for values in everywhere))
        return Solved(batch.coefs[:count], batch.iterations[:count], everywhere) if count else None

    def _run_roughly(self, floor: float) -> None:
        live, worst = np.arange(self.count), self.history.worst
        for _ in range(MOST_ROUNDS):
            before = worst.copy()
            live = self._correct(live, self._evaluate_roughly(self.batch.coefs[live]))
            now, rate = worst[live], np.maximum(worst[live] / before[live], 0.01)
            gaining = (now > floor / 10) & (rate < 0.2) & (now * rate > 0.2 * self.targets[live])
            live = live[(now > floor) | gaining]
            if not len(live):
                break
        # What is left is mostly rounding, which says nothing about the Hessian.
        self.history.ages[:], self.age, self.waste, self.rough = 0, 0, 0, False

    def _evaluate_roughly(self, coefs: np.ndarray) -> Evaluation:
        found = self.working.evaluate(coefs, rough=True)
        if isinstance(self.hessian, Gram):  # rounding the coefficients is the one error that all rows share
            found.gradient[:] += (coefs - coefs.astype(np.float32)) @ self.hessian.matrix
        # Rounding must not tilt the model along a direction in which the loss is flat.
        return found._replace(gradient=self.working.identified(found.gradient))

    def _correct(self, live: np.ndarray, found: Evaluation) -> np.ndarray:
        """Step every lambda that needs it, and return those."""
        working, batch, history = self.working, self.batch, self.history
        truth = found.gradient, working.stretch(found.curvature, len(live))
        enough = self.targets / 5 if self.rough else self.targets
        count, slow, lost = review(
            working.layout, working.terms, batch, live, *truth, enough, self.max_iter, history
        )
        live, self.count = live[:count], min(self.count, lost)
        if not count:
            return live
        # A new Hessian costs about as much as a round with a quarter as many lambdas as coefficients.
        self.waste += max(count, 8) if self.age >= 2 and 2 * slow > count else 0
        if self.refreshes < 2 and 8 * self.waste > len(working.entries):
            self.hessian = working.hessian(batch.coefs[live[count // 2]], rough=self.rough)
            self.age, self.waste, self.refreshes, history.ages[:] = 0, 0, self.refreshes + 1, 0
        mix(history, batch, live, *truth)
        self.age += 1
        aims = np.maximum(INEXACT * history.worst[live], 0.1 * self.targets[live])
        working.minimize(self.hessian, batch, live, aims, self.max_iter)
        return live


def _empty_evaluation(fits: int, working: WorkingSet) -> Evaluation:
    return Evaluation(
        np.empty((fits, working.objective.width)), np.empty((fits, len(working.entries))), np.empty(fits)
    )
