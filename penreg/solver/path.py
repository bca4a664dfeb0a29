"""The path loop, for every penalty, family and kind of matrix.

It solves a batch of lambdas on a working set, checks them all against every column in one pass,
keeps those before the first violation, and goes on from there with a better working set.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from penreg import parallel
from penreg.solver import newton
from penreg.solver.certificate import Checked, check
from penreg.solver.grid import with_stepping_stones
from penreg.solver.null import Null
from penreg.solver.problem import Effort
from penreg.solver.record import Path
from penreg.solver.recorder import Recorder, first_true
from penreg.solver.screening import Screen
from penreg.solver.working import Objective, WorkingSet

BATCH = 16
PARTITIONED_BATCH = 50  # reading partitions costs more than the steps that a long batch wastes
BATCH_ENTRIES = 1 << 24  # of residuals or gradients held at once
RETRIES = 2  # from a fresh gradient, for a lambda that the check finds short of its target
LAST_DIGITS = 1e-3  # of `tol`, for a lambda that was asked for by itself, and for zero

Guess = Callable[[WorkingSet, np.ndarray], np.ndarray | None]


class Point(NamedTuple):
    """A solution, over all coordinates."""

    lambda_: float
    coefs: np.ndarray
    gradient: np.ndarray
    stretch: np.ndarray  # by block; NaN where it is not known


def walk(
    objective: Objective,
    null: Null,
    top: float,
    lambdas: np.ndarray,
    effort: Effort,
    max_df: int | None = None,
    report: Callable[[int], object] | None = None,
    guess: Guess | None = None,
    polish_last: bool = False,
) -> Path:
    """Solve at the falling `lambdas`. `guess` may offer solutions, which are checked like any others."""
    reported = np.ones(len(lambdas), dtype=bool)
    if objective.problem.selects:
        lambdas, reported = with_stepping_stones(lambdas, top)
    goal = effort.tol * null.pull if null.pull else np.inf
    targets = np.full(len(lambdas), max(goal, null.rounding))
    aims = targets.copy()
    if polish_last or lambdas[-1] == 0 or np.count_nonzero(reported) == 1:
        aims[-1] = max(min(goal, max(LAST_DIGITS * goal, 1e3 * null.rounding)), null.rounding)
    screen, recorder = Screen(objective, max(top, lambdas[0])), Recorder(objective, null, goal, max_df)
    largest = size = _batch_size(objective, screen, len(lambdas))
    least = 8 if objective.terms.exact else 2  # a check of fewer costs no less, but their solving may
    here = before = start = Point(
        top if objective.problem.selects else np.inf,
        null.coefs,
        null.gradient,
        np.full(len(objective.sizes), np.nan),
    )
    working, keep = None, objective.free
    done = retries = 0
    while done < len(lambdas) and not recorder.stop:
        parallel.checkpoint()
        ahead = lambdas[done : done + size]
        expected = _expected_gradients(before, here, start, ahead[-1])
        blocks = screen.choose(keep, expected, ahead[-1], len(ahead) / largest)
        if working is None or not np.array_equal(blocks, working.blocks):
            working = WorkingSet(objective, blocks)

        offered = guess(working, ahead) if guess and not retries else None
        if offered is None:
            anchor = _anchor(before if size == largest else here, here, start, working)
            solved = newton.solve(working, anchor, ahead, aims[done : done + size], null, effort.max_iter)
        else:
            solved = newton.Solved(offered, np.zeros(len(offered)))
        coefs = solved.coefs
        checked = check(working, screen, coefs, ahead[: len(coefs)], solved.evaluation)

        wanted = targets[done : done + len(coefs)]
        escaped = checked.outside > wanted / 2
        settled = (checked.inside <= wanted) | (solved.iterations >= effort.max_iter)
        settled[0] |= retries >= RETRIES
        count = first_true(escaped | ~settled)
        size = min(2 * size, largest) if count == len(ahead) else min(size, max(size // 2, 2 * count, least))
        keep = working.blocks
        if count:
            kept = recorder.keep(working, checked, ahead[:count], reported[done : done + count])
            before, here = here, _point(working, checked, count - 1, ahead[count - 1])
            keep = working.blocks[working.sizes(coefs[count - 1 :]).any(axis=0)]
            done, retries, start = done + count, 0, here
            if report:
                report(kept)
        if count < len(coefs) and np.isfinite(checked.inside[count]):
            # Going on from the failed candidate, and not from before it, keeps the objective falling.
            start = _point(working, checked, count, ahead[count])
            keep = np.union1d(keep, screen.violators(working, checked.gradients[count:], ahead[count:]))
        retries += count == 0 and not escaped[0]
        del checked, solved  # on a very wide problem, their gradients are most of the memory in use
    return recorder.path(ended_early=bool(reported[recorder.solved :].any()))


def _batch_size(objective: Objective, screen: Screen, count: int) -> int:
    loss = objective.loss
    rows_held = 0 if loss.partitioned else loss.n_rows
    room = max(BATCH_ENTRIES // max(rows_held * objective.outputs, objective.width), 2)
    if loss.family.quadratic and screen.always is objective.usable:
        return count if loss.stored else room  # nothing can be missed, so nothing can be wasted
    if loss.partitioned:
        return min(PARTITIONED_BATCH, room)
    # On a small problem a round's fixed cost matters more than how well one Hessian fits the batch.
    small = loss.n_rows * objective.width <= parallel.SMALL_PROBLEM
    return min(-(-count // -(-count // (2 * BATCH if small else BATCH))), room)


def _expected_gradients(before: Point, here: Point, start: Point, lambda_: float) -> np.ndarray:
    """Gradients that the batch ending at `lambda_` may reach: in step with lambda, or by their trend."""
    if not (np.isfinite(before.lambda_) and before.lambda_ > here.lambda_ > 0):
        return start.gradient[None]
    expected = np.empty((2, len(here.gradient)))
    np.multiply(start.gradient, lambda_ / (start.lambda_ or 1.0), out=expected[0])
    np.subtract(here.gradient, before.gradient, out=expected[1])
    expected[1] *= min((start.lambda_ - lambda_) / (before.lambda_ - here.lambda_), 1.0)
    expected[1] += start.gradient
    return expected


def _anchor(before: Point, here: Point, start: Point, working: WorkingSet) -> newton.Anchor:
    entries = working.entries
    trend = np.zeros(len(entries))
    if np.isfinite(before.lambda_) and before.lambda_ > here.lambda_:
        trend = (here.coefs[entries] - before.coefs[entries]) / (here.lambda_ - before.lambda_)
    return newton.Anchor(
        start.lambda_, start.coefs[entries], start.gradient[entries], start.stretch[working.blocks], trend
    )


def _point(working: WorkingSet, checked: Checked, row: int, lambda_: float) -> Point:
    coefs, stretch = np.zeros(working.objective.width), np.full(len(working.objective.sizes), np.nan)
    coefs[working.entries], stretch[working.blocks] = checked.coefs[row], checked.stretch[row]
    return Point(lambda_, coefs, checked.gradients[row].copy(), stretch)
