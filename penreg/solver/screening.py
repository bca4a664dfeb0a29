"""Which blocks to work on next, and whether any that were left out should have been in."""

from __future__ import annotations

import numpy as np

from penreg.compiled import kernel
from penreg.penalties.piecewise import Pieces
from penreg.solver.working import Objective, WorkingSet

NEARLY = 0.9  # a block is taken on when its pull is expected to reach this share of its threshold


class Screen:
    """A zero block stays zero while its pull, the size of its gradient, is within threshold * lambda."""

    def __init__(self, objective: Objective, top: float) -> None:
        self.objective = objective
        terms, loss = objective.terms, objective.loss
        self.starts = loss.basis.starts * objective.outputs
        self.threshold = terms.l1 * terms.shape.kink
        if terms.exact and isinstance(terms.shape, Pieces):
            if terms.spread.min() ** 2 < terms.shape.concavity(np, 1.0):
                self.threshold = terms.l1 * terms.shape.threshold(terms.spread**2)
        elif terms.exact:  # only the kernel can tell when a coordinate that is not convex leaps
            self.threshold[terms.spread**2 <= terms.shape.concavity(np, terms.l1 * top)] = 0.0
        self.always = objective.usable & (self.threshold == 0)
        candidates = objective.usable & ~self.always
        inverse = candidates / np.where(candidates, self.threshold, 1.0)
        self.rising, self.falling = inverse * (terms.upper > 0), inverse * (terms.lower < 0)
        # Where sweeping every block is as cheap as choosing among them, nothing is screened.
        few = min(400, max(4 * loss.n_rows, 32)) if terms.exact else 24
        if objective.width <= few or (loss.stored and objective.singles):
            self.always = objective.usable
        self.usable_count = np.count_nonzero(objective.usable)

    def levels(self, gradients: np.ndarray, skip: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The lambda at which each block would enter, at its highest over the fits; and each fit's highest."""
        by_block, by_fit = np.zeros(len(self.rising)), np.empty(len(gradients))
        rising, falling = self.rising, self.falling
        if skip is not None:
            rising, falling = rising.copy(), falling.copy()
            rising[skip] = falling[skip] = 0.0
        _levels(gradients, self.starts, rising, falling, by_block, by_fit)
        return by_block, by_fit

    def choose(self, keep: np.ndarray, gradients: np.ndarray, lambda_: float, room: int) -> np.ndarray:
        """`keep`, and up to `room` more blocks that these expected gradients would bring in by `lambda_`."""
        chosen = self.always.copy()
        chosen[keep] = True
        if np.count_nonzero(chosen) < self.usable_count:
            levels = self.levels(gradients)[0]
            levels[chosen] = 0.0
            wanted = np.flatnonzero(levels > NEARLY * lambda_)
            if len(wanted) > room:
                wanted = wanted[np.argpartition(-levels[wanted], room)[:room]]
            chosen[wanted] = True
        if np.count_nonzero(chosen) > 0.85 * self.usable_count:
            chosen = self.objective.usable
        return np.flatnonzero(chosen)

    def excess(self, working: WorkingSet, gradients: np.ndarray, lambdas: np.ndarray) -> np.ndarray:
        """For each fit, the worst optimality residual among the blocks outside the working set."""
        excess = np.zeros(len(lambdas))
        if len(working.blocks) < self.usable_count:
            for fit in np.flatnonzero(~(self.levels(gradients, working.blocks)[1] <= lambdas)):
                beyond = self.levels(gradients[fit : fit + 1], working.blocks)[0] - lambdas[fit]
                excess[fit] = np.max(beyond * self.threshold / self.objective.terms.spread)
        return excess


@kernel
def _levels(
    gradients: np.ndarray,
    starts: np.ndarray,
    rising: np.ndarray,
    falling: np.ndarray,
    by_block: np.ndarray,
    by_fit: np.ndarray,
) -> None:
    for fit in range(len(gradients)):
        gradient, highest = gradients[fit], 0.0
        for k in range(len(rising)):
            if len(gradient) == len(rising):
                level = max(-gradient[k] * rising[k], gradient[k] * falling[k])
            elif starts[k + 1] - starts[k] == 1:
                level = max(-gradient[starts[k]] * rising[k], gradient[starts[k]] * falling[k])
            else:
                squares = 0.0
                for j in range(starts[k], starts[k + 1]):
                    squares += gradient[j] * gradient[j]
                level = np.sqrt(squares) * rising[k]
            by_block[k], highest = max(by_block[k], level), max(highest, level)
        by_fit[fit] = highest
