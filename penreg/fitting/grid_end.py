"""Where cross-validation ends a grid: once no smaller lambda is likely to score better.

The rule is applied at a few places on the grid. It uses only the path up to there, and so does the choice of
the next place. So the end depends on neither the clock, the threads, nor how far ahead the path was solved.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from penreg.fitting.cross_validation import CVCurve
from penreg.solver import curvature
from penreg.solver.path import Path
from penreg.solver.solver import Solver

LEAST_RATIO = 1e-5  # of a lambda to the first. The default tol is a hundredth of it
PATIENCE = 1.7  # the factor by which lambda falls past the best score before the grid may end
# With thousands of rows and more columns, a convex penalty's curve is smooth. Past its minimum the selected
# columns double every few lambdas, and the work grows as their square.
WIDE_PATIENCE, SMOOTH_ROWS = 1.27, 2000
TESTED_WAIT = 0.6  # of that wait, where a score test can show that nothing is left to gain
SMOOTH_WAIT = 0.75  # of it, which will do for a smooth curve, in place of one more stage
FEWEST_STRIDES = 2  # so that a plot shows a curve, even where nothing is selected
CHEAP_COLUMNS = 100  # of a least-squares fit, whose whole grid takes a few milliseconds
CHEAP_ENTRIES = 10_000  # of X, for the same under any other loss
MOST_TESTED = 1500  # coefficients in the score test, which factors their Hessian
NEGLIGIBLE = 1e-3  # a share of the score that is not worth a longer grid than the usual one


@dataclass
class GridEnd:
    solver: Solver
    lambdas: np.ndarray  # the usual grid, and then more at the same spacing
    usual: int  # the length of the usual grid
    stride: int  # lambdas between the places where the grid may end
    is_smooth: bool

    @classmethod
    def of(cls, solver: Solver, grid: np.ndarray) -> GridEnd:
        step = math.log(grid[0] / grid[1])
        least = grid[0] * max(LEAST_RATIO, 100 * solver.convergence.tol)
        more = grid[-1] * np.exp(-step * np.arange(1, int(math.log(grid[-1] / least) / step) + 1))
        loss, width = solver.objective.loss, solver.objective.width
        is_convex = not solver.objective.penalties.shape.concavity(np, 1.0) > 0
        is_smooth = is_convex and SMOOTH_ROWS <= loss.n_rows < width
        stride = math.log(WIDE_PATIENCE if is_smooth else PATIENCE) / step
        batches = round(stride / 8)  # the solver takes eight lambdas at a time
        return cls(solver, np.append(grid, more), len(grid), 8 * batches or max(round(stride), 3), is_smooth)

    def after(self, length: int, curve: CVCurve | None = None) -> int:
        """The next length that the grid may have. `curve` is the score up to this one, if that is known."""
        place = next((each for each in self._places if each > length), length + 1)
        if curve is None or self._is_testable:
            return place
        # The last lambdas of a wide path cost the most, so none is solved beyond the end of the wait.
        waited = int(np.argmin(curve.losses)) + 1 + self.stride
        return waited if length < waited < place - 1 else place

    @cached_property
    def _places(self) -> list[int]:
        loss, width = self.solver.objective.loss, self.solver.objective.width
        few = width <= min(CHEAP_COLUMNS, loss.n_rows) if loss.family.quadratic else False
        cheap = few or width * loss.n_rows <= CHEAP_ENTRIES
        early = (
            () if cheap else range(FEWEST_STRIDES * self.stride, self.usual - self.stride // 2, self.stride)
        )
        return [*early, *range(self.usual, len(self.lambdas), self.stride), len(self.lambdas)]

    def still_improves(self, path: Path) -> bool:
        """Whether the last stride gained so much on the training rows that the folds need not be asked yet.

        This is the extended BIC, which stops sooner than cross-validation does. It only saves time.
        """
        objective = self.solver.objective
        price = math.log(objective.loss.n_rows) + 2 * math.log(objective.width)
        gains = (path.deviance[0] - path.deviance) / self._noise(path, -1) - price * _sizes(path)
        return bool(np.argmax(gains) >= len(gains) - TESTED_WAIT * self.stride)

    def is_reached(self, path: Path, curve: CVCurve) -> bool:
        """Whether the grid ends with this path, whose cross-validated score is `curve`."""
        losses, last = curve.losses, len(path.lambdas) - 1
        if not np.isfinite(losses[last]):  # a fold's path has ended, so nothing further can be scored
            return True
        is_long, least = last + 1 >= self.usual, losses.min()
        best = int(np.argmax(losses <= least + is_long * NEGLIGIBLE * abs(least)))
        # A concave penalty keeps one fit over a run of lambdas. The wait starts where that run ends.
        best = int(np.flatnonzero(losses == losses[best])[-1])
        wait = self.stride * (TESTED_WAIT if self._is_testable else SMOOTH_WAIT if self.is_smooth else 1)
        has_turned, rise, sizes = last - best >= wait, losses[last] - least, _sizes(path)
        if not (has_turned or is_long):
            return False
        has_risen = has_turned and rise > np.nan_to_num(curve.se[best], nan=np.inf)
        if has_turned and self.is_smooth and curve.by_fold:  # the folds' own levels are no part of the rise
            rises = curve.by_fold._replace(scores=np.diff(curve.by_fold.scores[:, [best, last]]))
            has_risen |= rise > 2 * rises.mean_and_error()[1][0]
        if has_risen and is_long:
            return True
        if self._is_testable:
            # A column can help only once its near twin is in, long after the curve has turned. So go on
            # until all that an unpenalized fit would gain is within what noise gives, or the score has lost.
            allowed = (self.solver.objective.width - 1 - sizes[best]) * self._noise(path, last)
            if curve.scoring == "deviance":
                allowed = max(allowed, rise * self.solver.objective.loss.weight)
            return self._gain_left(path) <= max(has_turned * allowed, self._noise(path, last))
        fits_noise = path.deviance[last] < path.deviance[best] / 2 or sizes[last] > 2 * sizes[best] + 40
        is_falling = losses[last] < losses[last - self.stride // 2] - NEGLIGIBLE * abs(least)
        return has_turned and not is_falling and (has_risen or fits_noise)

    @property
    def _is_testable(self) -> bool:
        """Whether the columns are few enough for `_gain_left`."""
        objective = self.solver.objective
        return objective.width <= min(MOST_TESTED, 0.8 * objective.loss.n_rows * objective.outputs)

    def _gain_left(self, path: Path) -> float:
        """The deviance that a fit without a penalty would gain."""
        objective = self.solver.objective
        segment = path.at(len(path.lambdas) - 1).segments[0]
        return objective.loss.weight * curvature.score_statistic(objective, segment)

    def _noise(self, path: Path, position: int) -> float:
        """About the deviance that one coefficient gains from a column of noise."""
        loss: Any = self.solver.objective.loss
        family, n = loss.family, loss.rows.nobs
        if family.separates or family.survival:
            return loss.weight / n
        return max(path.deviance[position], 1e-12 * path.null_deviance) / (n * self.solver.objective.outputs)


def _sizes(path: Path) -> np.ndarray:
    """The number of nonzero coefficients at each lambda, besides the intercept."""
    outputs = path.segments[0].coefs.shape[2]
    return np.concatenate(
        [np.count_nonzero(each.standardized[:, outputs:], axis=1) for each in path.segments]
    )
