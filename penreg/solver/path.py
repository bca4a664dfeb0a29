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
from penreg.solver.basis import to_data_units
from penreg.solver.grid import with_stepping_stones
from penreg.solver.null import Null
from penreg.solver.problem import Effort
from penreg.solver.record import Path, Segment
from penreg.solver.screening import Screen
from penreg.solver.separation import runs_away
from penreg.solver.working import Objective, WorkingSet

BATCH = 16
BATCH_ENTRIES = 1 << 24  # of residuals or gradients held at once
SATURATED = 0.001  # of the null deviance left
RETRIES = 2  # from a fresh gradient, for a lambda that the check finds short of its target
LAST_DIGITS = 1e-3  # the last lambda may be the one that was asked for, or zero, so it is solved further

Guess = Callable[[WorkingSet, np.ndarray], np.ndarray | None]


class Point(NamedTuple):
    """A solution, over all coordinates."""

    lambda_: float
    coefs: np.ndarray
    gradient: np.ndarray


class Checked(NamedTuple):
    """A batch of candidate solutions, with a row for each lambda."""

    coefs: np.ndarray  # on the working set
    gradients: np.ndarray  # over all coordinates
    deviance: np.ndarray
    inside: np.ndarray  # the worst optimality residual in the working set
    outside: np.ndarray


def walk(
    objective: Objective,
    null: Null,
    top: float,
    lambdas: np.ndarray,
    effort: Effort,
    max_df: int | None = None,
    report: Callable[[int], object] | None = None,
    guess: Guess | None = None,
) -> Path:
    """Solve at the falling `lambdas`. `guess` may offer solutions, which are checked like any others."""
    reported = np.ones(len(lambdas), dtype=bool)
    if objective.problem.selects:
        lambdas, reported = with_stepping_stones(lambdas, top)
    goal = effort.tol * null.pull if null.pull else np.inf
    targets = np.full(len(lambdas), max(goal, null.rounding))
    aims = np.append(
        targets[:-1], max(min(goal, max(LAST_DIGITS * goal, 1e3 * null.rounding)), null.rounding)
    )
    screen, recorder = Screen(objective, max(top, lambdas[0])), _Recorder(objective, null, goal, max_df)
    largest = size = _batch_size(objective, screen, len(lambdas))
    here = before = Point(top if objective.problem.selects else np.inf, null.coefs, null.gradient)
    working, keep = None, objective.free
    missed: np.ndarray | None = None
    done = retries = 0
    while done < len(lambdas) and not recorder.stop:
        parallel.checkpoint()
        ahead = lambdas[done : done + size]
        expected = _expected_gradients(before, here, ahead[-1], missed)
        blocks = screen.choose(
            keep, expected, ahead[-1], max(48, len(keep) if missed is None else len(keep) // 2)
        )
        if working is None or not np.array_equal(blocks, working.blocks):
            working = WorkingSet(objective, blocks)

        coefs = guess(working, ahead) if guess and not retries else None
        spent = np.zeros(len(ahead), dtype=bool)
        if coefs is None:
            anchor = _anchor(before, here, working.entries)
            coefs, iterations = newton.solve(
                working, anchor, ahead, aims[done : done + size], effort.max_iter
            )
            spent = iterations >= effort.max_iter
        size = min(2 * size, largest) if len(coefs) == len(ahead) else max(len(coefs), size // 2)
        checked = _check(working, screen, coefs, ahead[: len(coefs)])

        wanted = targets[done : done + len(coefs)]
        escaped = checked.outside > wanted / 2
        settled = (checked.inside <= wanted) | spent[: len(coefs)]
        settled[0] |= retries >= RETRIES
        count = _first(escaped | ~settled)
        missed = checked.gradients[count:][escaped[count:]][:3] if escaped[count:].any() else None
        if count:
            kept = recorder.keep(working, checked, ahead[:count], reported[done : done + count])
            before, here = here, _point(working, checked, count - 1, ahead[count - 1])
            keep = working.blocks[working.sizes(coefs[count - 1 :]).any(axis=0)]
            done, retries = done + count, 0
            if report:
                report(kept)
        else:
            keep = working.blocks
            if not escaped[0]:
                before = here = _point(working, checked, 0, ahead[0])
                retries += 1
    return recorder.path(ended_early=reported[recorder.solved :].any())


def _batch_size(objective: Objective, screen: Screen, count: int) -> int:
    loss = objective.loss
    room = max(BATCH_ENTRIES // max(loss.n_rows * objective.outputs, objective.width), 2)
    if loss.family.quadratic and screen.always is objective.usable:
        return count if loss.stored else room  # nothing can be missed, so nothing can be wasted
    return min(BATCH, room)


def _expected_gradients(before: Point, here: Point, lambda_: float, missed: np.ndarray | None) -> np.ndarray:
    """Gradients that the coming batch may reach: by the recent trend, and as a failed check found them."""
    rows = [here.gradient]
    if np.isfinite(before.lambda_) and before.lambda_ > here.lambda_ > 0:
        onward = here.gradient - before.gradient
        onward *= min((here.lambda_ - lambda_) / (before.lambda_ - here.lambda_), 3.0)
        onward += here.gradient
        rows = [here.gradient * (lambda_ / here.lambda_), onward]
    return np.vstack(rows if missed is None else [*rows, missed])


def _anchor(before: Point, here: Point, entries: np.ndarray) -> newton.Anchor:
    coefs, span = here.coefs[entries], here.lambda_ - before.lambda_ if np.isfinite(before.lambda_) else 0.0
    trend = (coefs - before.coefs[entries]) / span if span < 0 else np.zeros_like(coefs)
    return newton.Anchor(here.lambda_, coefs, here.gradient[entries], trend)


def _check(working: WorkingSet, screen: Screen, coefs: np.ndarray, lambdas: np.ndarray) -> Checked:
    """The certificate: optimality residuals from gradients computed afresh, over all columns."""
    gradients, curvature, deviance = working.evaluate(coefs, deviance=True, everywhere=True)
    own = gradients.take(working.entries, axis=1)
    inside = working.residuals(coefs, own, lambdas, working.stretch(curvature, len(coefs)))[1]
    return Checked(coefs, gradients, deviance, inside, screen.excess(working, gradients, lambdas))


def _point(working: WorkingSet, checked: Checked, row: int, lambda_: float) -> Point:
    coefs = np.zeros(working.objective.width)
    coefs[working.entries] = checked.coefs[row]
    return Point(lambda_, coefs, checked.gradients[row].copy())


def _first(mask: np.ndarray) -> int:
    return int(np.argmax(mask)) if mask.any() else len(mask)


class _Recorder:
    """Collects accepted solutions, and decides where the path ends."""

    def __init__(self, objective: Objective, null: Null, goal: float, max_df: int | None) -> None:
        self.objective, self.null, self.goal, self.max_df = objective, null, goal, max_df
        self.segments: list[Segment] = []
        self.figures = [np.zeros((3, 0))]
        self.solved = 0
        self.stop: str | None = None

    def keep(self, working: WorkingSet, checked: Checked, lambdas: np.ndarray, reported: np.ndarray) -> int:
        """Take in the first lambdas of a batch, up to any end of the path. Return how many are reported."""
        selection, family, count = working.focus.selection, self.objective.loss.family, len(lambdas)
        coefs = checked.coefs[:count]
        raw = to_data_units(selection, coefs)
        if self.max_df is not None:
            crowded = np.count_nonzero(raw[:, 1:].any(axis=2), axis=1) > self.max_df
            if crowded.any():
                count, self.stop = (
                    _first(crowded),
                    f"more than max_df={self.max_df} columns would be selected",
                )
        if family.separates and count and self.null.pull:
            saturated = checked.deviance[:count] < SATURATED * self.null.deviance
            if saturated.any():
                count, self.stop = (
                    _first(saturated) + 1,
                    "the data are separated: 99.9% of the deviance is explained",
                )
            while count and runs_away(working, self.null, coefs[count - 1], lambdas[count - 1]):
                count, self.stop = count - 1, "the data are separated: some coefficient has no finite value"
        self.solved += count
        rows = np.flatnonzero(reported[:count])
        if len(rows):
            raw = family.identify(self._bounded(raw[rows], selection.columns))
            self.segments.append(Segment(selection.columns, raw, working.blocks, coefs[rows]))
            worst = np.maximum(checked.inside, checked.outside)
            self.figures.append(np.stack([lambdas[rows], checked.deviance[rows], worst[rows]]))
        return len(rows)

    def _bounded(self, raw: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """A bound that was scaled and scaled back may be off in its last digit."""
        if (bounds := self.objective.problem.bounds) is not None:
            raw[:, 1:] = np.clip(raw[:, 1:], *bounds[:, columns[1:] - 1, None])
        return raw

    def path(self, ended_early: bool) -> Path:
        lambdas, deviance, worst = np.hstack(self.figures)
        weight, pull = self.objective.loss.weight, self.null.pull
        kkt = worst / pull if pull else np.zeros_like(worst)
        stop = self.stop if ended_early else None
        return Path(
            lambdas,
            self.segments,
            deviance * weight,
            kkt,
            worst <= self.goal,
            self.null.deviance * weight,
            stop,
        )
