"""Collecting accepted solutions, and deciding where a path ends."""

from __future__ import annotations

import numpy as np

from penreg.solver.basis import to_data_units
from penreg.solver.certificate import Checked
from penreg.solver.null import Null
from penreg.solver.record import Path, Segment, Stop
from penreg.solver.separation import SATURATED, overflows, runs_away
from penreg.solver.working import Objective, WorkingSet


def first_true(mask: np.ndarray) -> int:
    return int(np.argmax(mask)) if mask.any() else len(mask)


class Recorder:
    def __init__(self, objective: Objective, null: Null, goal: float, max_df: int | None) -> None:
        self.objective, self.null, self.goal, self.max_df = objective, null, goal, max_df
        self.segments: list[Segment] = []
        self.figures = [np.zeros((3, 0))]
        self.solved = 0
        self.stop: Stop | None = None

    def keep(self, working: WorkingSet, checked: Checked, lambdas: np.ndarray, reported: np.ndarray) -> int:
        """Take in the first lambdas of a batch, up to any end of the path. Return how many are reported."""
        selection, family, count = working.focus.selection, self.objective.loss.family, len(lambdas)
        coefs = checked.coefs[:count]
        raw = to_data_units(selection, coefs)
        if self.max_df is not None:
            crowded = np.count_nonzero(raw[:, 1:].any(axis=2), axis=1) > self.max_df
            if crowded.any():
                count, self.stop = (
                    first_true(crowded),
                    Stop.MAX_DF,
                )
        if family.separates and count and self.null.pull:
            saturated = checked.deviance[:count] < SATURATED * self.null.deviance
            if saturated.any():
                last = first_true(saturated)
                count = last + bool(checked.inside[last] <= self.goal)
                self.stop = Stop.SATURATED if count > last else Stop.NEXT_SATURATED
            while count and overflows(working, coefs[count - 1]):
                count -= 1
                self.stop = Stop.OVERFLOWS
            while count and runs_away(working, self.null, coefs[count - 1], lambdas[count - 1]):
                count, self.stop = count - 1, Stop.DIVERGES
        self.solved += count
        rows = np.flatnonzero(reported[:count])
        if len(rows):
            raw = self._bounded(raw[rows], selection.columns)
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
            self.max_df,
        )
