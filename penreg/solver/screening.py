"""Which blocks to work on next, and whether any that were left out should have been in."""

from __future__ import annotations

import numpy as np

from penreg.compiled import kernel
from penreg.compiled.vectors import LANES
from penreg.dataset import Dataset
from penreg.matrices import Dense
from penreg.matrices.rounded import Limits
from penreg.solver.loop import PathState
from penreg.solver.objective import Objective, WorkingSet
from penreg.solver.quadratic import LARGE

MARGIN = 0.3  # a column is taken on when its gradient is expected within this share of its threshold
LEAST_ROOM = 48  # columns that may join at once: so few cost less than one more check
IDLE_SHARE = 0.2  # of a working set, before dropping its idle columns repays copying the Hessian
UNSCREENED_GRAM = 400  # coefficients of a quadratic loss that are as cheap to sweep as to choose among
UNSCREENED_ENTRIES = 60_000  # of X: a pass over so few costs less than a call to Python


TINY = 1e-100  # stands in for a lambda of zero as a divisor


def screens(objective: Objective) -> bool:
    """Whether leaving blocks out can save more than it costs to choose among them."""
    loss, width = objective.loss, objective.width
    if not objective.selects or width <= 24:
        return False
    if objective.penalties.exact:
        return width > (UNSCREENED_GRAM if loss.stored else min(UNSCREENED_GRAM, 4 * loss.n_rows))
    return width * max(loss.n_rows, 4 * width) > UNSCREENED_ENTRIES and not loss.is_cheap_whole()


def entry_thresholds(objective: Objective, largest_lambda: float) -> np.ndarray:
    """The size of each block's gradient, per unit of lambda, up to which it stays zero."""
    penalties = objective.penalties
    if (
        penalties.exact
        and objective.piecewise
        and penalties.spread.min() ** 2 < penalties.shape.concavity(np, 1.0)
    ):
        return penalties.l1 * penalties.shape.threshold(penalties.spread**2)
    thresholds = penalties.l1 * penalties.shape.kink
    if (
        penalties.exact and not objective.piecewise
    ):  # where a coordinate is not convex, only its prox can tell
        thresholds[penalties.spread**2 <= penalties.shape.concavity(np, penalties.l1 * largest_lambda)] = 0.0
    return thresholds


class Screen:
    """A block's ratio is the size of its gradient over the size at which it would leave zero."""

    def __init__(self, objective: Objective, largest_lambda: float) -> None:
        self.objective, penalties = objective, objective.penalties
        self.starts = objective.loss.basis.starts * objective.outputs
        self.threshold = entry_thresholds(objective, largest_lambda)
        self.always = objective.usable & (self.threshold == 0)
        candidates = objective.usable & ~self.always
        inverse = candidates / np.where(candidates, self.threshold, 1.0)
        self.rising, self.falling = inverse * (penalties.upper > 0), inverse * (penalties.lower < 0)
        self.block_width = objective.width / len(inverse)
        self.usable_count = int(objective.usable.sum())
        # The norm of a block's gradient wanders less than a single entry does.
        self.nearly = 1 - MARGIN / np.sqrt(self.block_width)
        # The more columns a failed check must read again, the more it is worth taking on to avoid one.
        self.room = max(
            LEAST_ROOM, int((2 if penalties.exact else 1) * np.sqrt(objective.width) / objective.sizes.mean())
        )
        self.violators = np.zeros(0, dtype=int)
        # Under rescaling, nearly all groups may be close to entering, and later most leave again.
        self.shrinks = objective.rescales and objective.loss.basis.mixing is not None

    def limits(self, working: WorkingSet, lambdas: np.ndarray) -> Limits | bool:
        """Within which a gradient need not be exact, since its column stays zero; or True, if all must be."""
        objective, rows = self.objective, self.objective.loss.rows
        rounds = isinstance(rows, Dataset) and isinstance(rows.matrix, Dense) and rows.matrix.repays_rounding
        plain = objective.singles and objective.loss.basis.mixing is None and not objective.problem.swaps
        if not (rounds and plain and lambdas.all()):
            return True
        by_column = np.where(objective.usable, self.threshold, np.inf)
        by_column[working.blocks] = -np.inf
        return Limits(by_column, lambdas)

    def ratios(self, gradients: np.ndarray, lambdas: np.ndarray) -> np.ndarray:
        """Each block's highest ratio over these fits."""
        by_block = np.empty(len(self.rising))
        fits = gradients.T[:, ::-1], 1 / np.maximum(lambdas[::-1], TINY)
        if within := self.objective.within:
            _sparse_group_ratios(*fits, self.starts, self.rising, self.falling, within, by_block)
        else:
            _ratios(*fits, self.starts, self.rising, self.falling, by_block)
        return by_block

    def expected(
        self, before: np.ndarray, start: np.ndarray, earlier: float, now: float, ahead: float
    ) -> np.ndarray:
        """The ratios at the lambda `ahead`, if gradients keep in step with it or follow their trend."""
        if not np.inf > earlier > now > 0:
            return self.ratios(np.array([start, start]), np.array([ahead, ahead]))
        trend = start + (start - before) * min((now - ahead) / (earlier - now), 1.0)
        return self.ratios(np.array([start, trend]), np.array([now, ahead]))

    def choose(
        self, blocks: np.ndarray, nonzero: np.ndarray, ratios: np.ndarray, failed: bool, state: PathState
    ) -> tuple[np.ndarray, np.ndarray]:
        """A mask of the `blocks` that stay, and those that join: fewer, for a short batch."""
        active, share = int(nonzero.sum()), state.size / state.largest_size
        ratios[self.always] = np.inf
        growth = max(self.room, min(active, max(active // 3, int(LARGE / 2 / self.block_width))))
        chosen = self.always.copy()
        chosen[blocks[nonzero]] = True
        if failed:
            chosen[self.violators[: growth // 2]] = True
        # Without progress the set must only grow, or the search could cycle. Where much of it is in use,
        # those that left would soon return.
        if failed and (not state.accepted or 3 * active > len(blocks)):
            chosen[blocks] = True
        ratios[chosen] = 0.0
        chosen[_highest(ratios, self.nearly, int(max(growth * min(1.5 * share, 1.0), 16)))] = True
        stay = chosen[blocks]
        if np.count_nonzero(stay) >= (1 - IDLE_SHARE) * len(blocks):
            stay[:] = chosen[blocks] = True
        # With every block in, nothing can escape. That repays a somewhat larger Hessian, unless it is huge.
        enough = 0.7 if self.objective.width <= LARGE else 0.9
        if np.count_nonzero(chosen) > enough * self.usable_count and not self.shrinks:
            chosen, stay[:] = self.objective.usable.copy(), True
        chosen[blocks] = False
        return stay, np.flatnonzero(chosen)

    def check(self, working: WorkingSet, gradients: np.ndarray, lambdas: np.ndarray) -> np.ndarray:
        """Each fit's worst optimality residual outside the working set. It also notes the violators."""
        ratios = self.ratios(gradients, lambdas)
        ratios[working.blocks] = 0.0
        self.violators = over = np.flatnonzero(ratios > 1)
        if not len(over):
            return np.zeros(len(lambdas))
        sizes = self.starts[over + 1] - self.starts[over]
        starts = np.append(0, np.cumsum(sizes))
        slopes = gradients[:, np.repeat(self.starts[over] - starts[:-1], sizes) + np.arange(starts[-1])]
        allowed = np.where(slopes[:, starts[:-1]] < 0, self.rising[over], self.falling[over]) > 0
        thresholds = np.outer(lambdas, self.threshold[over])
        if within := self.objective.within:
            slopes = np.maximum(np.abs(slopes) - np.repeat(within * thresholds / np.sqrt(sizes), sizes, 1), 0)
        norms = np.sqrt(np.add.reduceat(slopes * slopes, starts[:-1], axis=1)) * allowed
        beyond = (norms - (1 - within) * thresholds) / self.objective.penalties.spread[over]
        entering = np.argmax(beyond > 0, axis=0)
        # Those that enter at the largest lambda come first, and among them the worst.
        self.violators = over[np.lexsort((-beyond[entering, np.arange(len(over))], entering))]
        return beyond.max(axis=1, initial=0.0)


def _highest(ratios: np.ndarray, above: float, most: int) -> np.ndarray:
    found = np.flatnonzero(ratios > above)
    return found if len(found) <= most else found[np.argpartition(-ratios[found], most)[:most]]


@kernel
def _ratios(
    gradients: np.ndarray,
    per_lambda: np.ndarray,
    starts: np.ndarray,
    rising: np.ndarray,
    falling: np.ndarray,
    by_block: np.ndarray,
) -> None:
    for k in range(len(rising)):
        first, last, highest = np.uint64(starts[k]), np.uint64(starts[k + 1]), 0.0
        for fit in range(len(per_lambda)):
            size = gradients[first, fit]
            if last > first + 1:
                size = 0.0
                for j in range(first, last):
                    size += gradients[j, fit] * gradients[j, fit]
                size = size**0.5
            highest = max(highest, per_lambda[fit] * max(-size * rising[k], size * falling[k]))
        by_block[k] = highest


@kernel
def _sparse_group_ratios(
    gradients: np.ndarray,
    per_lambda: np.ndarray,
    starts: np.ndarray,
    rising: np.ndarray,
    falling: np.ndarray,
    within: float,
    by_block: np.ndarray,
) -> None:
    """K coefficients leave zero at the t where (1 - within) t is the norm of their gradient, once that is
    soft-thresholded by within t / sqrt(K). The difference is convex in t, so Newton's method rises to it.
    """
    for k in range(len(rising)):
        first, last, highest = starts[k], starts[k + 1], 0.0
        each = within / (last - first) ** 0.5
        for fit in range(len(per_lambda)):
            per_size = per_lambda[fit] * (rising[k] if gradients[first, fit] < 0 else falling[k])
            t = highest / per_size
            for _ in range(100 if per_size else 0):
                total = squares = 0.0
                for j in range(first, last):
                    excess = max(abs(gradients[j, fit]) - each * t, 0.0)
                    total, squares = total + excess, squares + excess * excess
                step = (squares**0.5 - (1 - within) * t) / (each * total / squares**0.5 + 1 - within)
                if not step > 1e-16 * t:
                    break
                t += step
                highest = t * per_size
        by_block[k] = highest


# Exchanges of one selected column for one other (Hazimeh and Mazumder, 2020).
#
# An exchange sets a selected coefficient to zero, and gives the newcomer its best value with the rest held.
# Under squared error the objective's change is exact. Otherwise a quadratic model ranks the exchanges, and
# the best are tried on the loss itself, with the rescaling held.


MOST_SWAPS = 100  # at one lambda: each lowers the objective, but under rescaling that changes as they go
NEWTON_STEPS = 2  # for a newcomer's value, where the loss is not quadratic
LEAST_GAIN = 1e-9  # of the deviance; less may be the solver's own error


class Swaps:
    def __init__(self, objective: Objective) -> None:
        self.objective, self.lambda_, self.count = objective, np.nan, 0
        self.thresholds = entry_thresholds(objective, 0.0)
        self.columns: dict[int, np.ndarray] = {}  # of the Gram matrix, for columns that have been selected

    @staticmethod
    def apply_to(objective: Objective) -> bool:
        concave = objective.piecewise and objective.penalties.shape.concavity(np, 1.0) > 0
        return objective.problem.swaps and objective.singles and objective.selects and concave

    def find(
        self, working: WorkingSet, coefs: np.ndarray, gradient: np.ndarray, deviance: float, lambda_: float
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Blocks and coefficients after an exchange, if one is better. `gradient` is in all blocks."""
        objective, penalties = self.objective, self.objective.penalties
        self.lambda_, self.count = lambda_, self.count * (lambda_ == self.lambda_) + 1
        leaving = np.flatnonzero((coefs != 0) & (working.penalties.l1 > 0))
        if not len(leaving) or self.count > MOST_SWAPS:
            return None
        b, blocks, v = coefs[leaving], working.blocks[leaving], working.rescaling(coefs[None])[0, leaving]
        if penalties.exact:
            slopes, mass = gradient - b[:, None] * self._gram_rows(working, leaving), np.ones(len(b))
            removal = b * (b * penalties.spread[blocks] ** 2 / 2 - gradient[blocks])
        else:
            without = np.tile(coefs, (len(b), 1))
            without[np.arange(len(b)), leaving] = 0.0
            slopes, _, deviances, mass = working.evaluate(without, everywhere=True)
            removal = (deviances - deviance) / 2
        saved = self._penalty(blocks, b, v, lambda_)

        # Only a gradient that could repay the removal is worth a prox: the gain is at most slope^2 / 2a.
        open_ = objective.usable.copy()
        open_[working.blocks[coefs != 0]] = open_[0] = False
        least = (
            np.sqrt(2 * mass * np.maximum(removal - saved, 0))[:, None]
            * penalties.spread
            * (1 if penalties.exact else 0.5)
        )
        out, new = np.nonzero((np.abs(slopes) > np.maximum(least, lambda_ * self.thresholds)) & open_)
        if not len(out):
            return None
        values, penalty, change = self._enter(
            new, np.zeros(len(new)), slopes[out, new], mass[out] * penalties.spread[new] ** 2, lambda_
        )
        tried = np.argsort(change + (removal - saved)[out])[: 1 if penalties.exact else LANES]
        out, new, values, penalty, change = (each[tried] for each in (out, new, values, penalty, change))
        joined = WorkingSet(objective, np.append(working.blocks, np.setdiff1d(new, working.blocks)))
        trials, rows = np.zeros((len(new), len(joined.blocks))), np.arange(len(new))
        entering = rows, np.argmax(joined.blocks == new[:, None], axis=1)
        trials[:, : len(coefs)] = coefs
        trials[rows, leaving[out]], trials[entering], change = 0.0, values, change + (removal - saved)[out]
        for step in range(0 if penalties.exact else NEWTON_STEPS + 1):
            found = objective.loss.evaluate(joined.subspace, trials, curvature=True)
            change = (found.deviance - deviance) / 2 + penalty - saved[out]
            if step < NEWTON_STEPS:
                slope, curvature = found.gradient[entering], np.maximum(found.curvature[entering], 1e-100)
                trials[entering], penalty, _ = self._enter(new, trials[entering], slope, curvature, lambda_)
        best = np.argmin(np.nan_to_num(change, nan=np.inf))
        return (joined.blocks, trials[best]) if change[best] < -LEAST_GAIN * deviance else None

    def _enter(
        self, blocks: np.ndarray, b: np.ndarray, slope: np.ndarray, curvature: np.ndarray, lambda_: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """On the quadratic model at b: the best values, their penalty, and it plus the change in loss."""
        penalties, v = self.objective.penalties, curvature if self.objective.rescales else np.ones(len(b))
        a = curvature + lambda_ * penalties.l2[blocks]
        values = (
            penalties.shape.prox(np, v * (curvature * b - slope) / a, lambda_ * penalties.l1[blocks], v / a)
            / v
        )
        values = np.clip(values, penalties.lower[blocks], penalties.upper[blocks])
        penalty = self._penalty(blocks, values, v, lambda_)
        return values, penalty, penalty + (values - b) * (slope + curvature * (values - b) / 2)

    def _penalty(self, blocks: np.ndarray, b: np.ndarray, v: np.ndarray, lambda_: float) -> np.ndarray:
        penalties = self.objective.penalties
        return (
            penalties.shape.value(np, v * b, lambda_ * penalties.l1[blocks]) / v
            + lambda_ * penalties.l2[blocks] * b * b / 2
        )

    def _gram_rows(self, working: WorkingSet, places: np.ndarray) -> np.ndarray:
        """From the gradient, which is linear in the coefficients, at zero and at unit vectors."""
        blocks = working.blocks[places].tolist()
        self.columns = {block: self.columns[block] for block in blocks if block in self.columns}
        if new := [k for k, block in enumerate(blocks) if block not in self.columns]:
            size = np.sqrt(working.evaluate(np.zeros((1, len(working.blocks)))).deviance[0])
            probes = np.zeros((len(new) + 1, len(working.blocks)))
            steps = probes[np.arange(len(new)), places[new]] = size / working.penalties.spread[places[new]]
            gradients = working.evaluate(probes, everywhere=True).gradient
            rows = (gradients[:-1] - gradients[-1]) / steps[:, None]
            self.columns |= {blocks[k]: row for k, row in zip(new, rows, strict=True)}
        return np.array([self.columns[block] for block in blocks])
