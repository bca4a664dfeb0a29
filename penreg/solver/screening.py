"""Which blocks to work on next, and whether any that were left out should have been in."""

from __future__ import annotations

import numpy as np

from penreg.compiled import kernel
from penreg.penalties.piecewise import Pieces
from penreg.solver.working import Objective, WorkingSet

MARGIN = 0.3  # a column is taken on when its pull is expected within this share of its threshold
LARGE = 1000  # coefficients whose Hessian no longer stays in cache
TINY = 1e-100  # stands in for a lambda of zero as a divisor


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
        self.block_width = objective.width / len(objective.sizes)
        # The norm of a block's gradient wanders less than a single entry does.
        self.nearly = 1 - MARGIN / np.sqrt(self.block_width)
        self.usable_count = np.count_nonzero(objective.usable)
        # The more columns a failed check must read again, the more it is worth taking on to avoid one.
        self.room = max(
            48, int((2.0 if terms.exact else 1.0) * np.sqrt(objective.width) / objective.sizes.mean())
        )

    def levels(
        self, gradients: np.ndarray, lambdas: np.ndarray, skip: np.ndarray | None = None
    ) -> np.ndarray:
        """Each block's pull over its threshold, at its highest over these fits. Blocks in `skip` get 0."""
        by_block = np.zeros(len(self.rising))
        rising, falling = self.rising, self.falling
        if skip is not None:
            rising, falling = rising.copy(), falling.copy()
            rising[skip] = falling[skip] = 0.0
        _levels(gradients, 1 / np.maximum(lambdas, TINY), self.starts, rising, falling, by_block)
        return by_block

    def choose(self, keep: np.ndarray, gradients: np.ndarray, lambda_: float, share: float) -> np.ndarray:
        """`keep`, and the blocks that these expected gradients would bring in, or nearly, by `lambda_`.

        A batch that is only a `share` of the usual length lets in fewer.
        """
        chosen = self.always.copy()
        chosen[keep] = True
        if np.count_nonzero(chosen) < self.usable_count:
            levels = self.levels(gradients, np.full(len(gradients), lambda_))
            levels[chosen] = 0.0
            most = max(self._growth(len(keep)) * min(1.5 * share, 1.0), 16)
            chosen[_highest(levels, self.nearly, int(most))] = True
        # With every block in, nothing can escape. That repays a somewhat larger Hessian, unless it is huge.
        if np.count_nonzero(chosen) > (0.7 if self.objective.width <= LARGE else 0.9) * self.usable_count:
            chosen = self.objective.usable
        return np.flatnonzero(chosen)

    def _growth(self, blocks: int) -> int:
        """How many more may join so many blocks at once."""
        return max(self.room, min(blocks, max(blocks // 3, int(LARGE / 2 / self.block_width))))

    def violators(self, working: WorkingSet, gradients: np.ndarray, lambdas: np.ndarray) -> np.ndarray:
        """The blocks left out that most want in at the first of these fits, and at the rest."""
        most = self._growth(len(working.blocks)) // 2
        found = (
            self.levels(gradients[:count], lambdas[:count], working.blocks) for count in (1, len(gradients))
        )
        return np.concatenate([_highest(levels, 1.0, most) for levels in found])

    def excess(self, working: WorkingSet, gradients: np.ndarray, lambdas: np.ndarray) -> np.ndarray:
        """For each fit, the worst optimality residual among the blocks outside the working set."""
        if len(working.blocks) == self.usable_count:
            return np.zeros(len(lambdas))
        over = np.flatnonzero(self.levels(gradients, lambdas, working.blocks) > 1)
        if not len(over):
            return np.zeros(len(lambdas))
        sizes = self.starts[over + 1] - self.starts[over]
        starts = np.append(0, np.cumsum(sizes))
        slopes = gradients.take(
            np.repeat(self.starts[over] - starts[:-1], sizes) + np.arange(starts[-1]), axis=1
        )
        allowed = np.where(slopes[:, starts[:-1]] < 0, self.rising[over], self.falling[over]) > 0
        pulls = np.sqrt(np.add.reduceat(slopes * slopes, starts[:-1], axis=1)) * allowed
        beyond = (pulls - np.outer(lambdas, self.threshold[over])) / self.objective.terms.spread[over]
        return beyond.max(axis=1, initial=0.0)


def _highest(levels: np.ndarray, above: float, most: int) -> np.ndarray:
    found = np.flatnonzero(levels > above)
    return found if len(found) <= most else found[np.argpartition(-levels[found], most)[:most]]


@kernel
def _levels(
    gradients: np.ndarray,
    per_lambda: np.ndarray,
    starts: np.ndarray,
    rising: np.ndarray,
    falling: np.ndarray,
    by_block: np.ndarray,
) -> None:
    for fit in range(len(gradients)):
        gradient, scale = gradients[fit], per_lambda[fit]
        if len(gradient) == len(rising):
            for k in range(len(rising)):
                level = scale * max(-gradient[k] * rising[k], gradient[k] * falling[k])
                by_block[k] = max(by_block[k], level)
            continue
        for k in range(len(rising)):
            squares = 0.0
            for j in range(starts[k], starts[k + 1]):
                squares += gradient[j] * gradient[j]
            by_block[k] = max(
                by_block[k], scale * np.sqrt(squares) * (rising if gradient[starts[k]] < 0 else falling)[k]
            )
