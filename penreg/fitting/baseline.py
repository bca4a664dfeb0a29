"""The baseline hazard of a survival fit."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from penreg import parallel
from penreg.dataset import Dataset
from penreg.families.survival import matched
from penreg.solver import along_path
from penreg.solver.path import Path

BLOCK_ENTRIES = 1 << 14  # of survival curves worked out at once


@dataclass(frozen=True)
class Baseline:
    """The cumulative hazard of a subject whose linear predictor is 0.

    It is kept as a logarithm, since that subject can be so far from the data that the hazard overflows.
    """

    times: np.ndarray  # of events, by stratum and then rising
    strata: np.ndarray  # by time
    log_hazard: np.ndarray  # fits by times
    ends: np.ndarray  # by stratum: the last time that any row was followed to
    ties_rounding: bool = True  # a fit saved in format 1 compares times exactly

    @classmethod
    def of(cls, dataset: Dataset, path: Path, n_strata: int) -> Baseline:
        family, sets = dataset.family, dataset.target
        # The solver centres its linear predictors with an intercept, which a survival fit does not report.
        centres = np.concatenate([segment.coefs[:, 0, 0] for segment in path.segments])
        fits = (eta for batch in along_path.linear_predictors(dataset, path.segments) for eta in batch)
        log_hazard = np.array([family.baseline(sets, eta) for eta in fits]) + centres[:, None]
        ends = np.full(n_strata, dataset.y[1].min())
        np.maximum.at(
            ends, np.zeros(dataset.shape[0], int) if dataset.strata is None else dataset.strata, dataset.y[1]
        )
        return cls(sets.times, sets.strata, log_hazard, ends)

    def span(self, stratum: int) -> slice:
        return slice(*np.searchsorted(self.strata, [stratum, stratum + 1]))

    def log_hazard_at(self, stratum: int, times: np.ndarray) -> np.ndarray:
        """For a baseline of one fit. An event at a time counts by that time."""
        span = self.span(stratum)
        times = matched(times, self._distinct_times) if self.ties_rounding else times
        steps = np.append(-np.inf, self.log_hazard[0, span])
        return steps[np.searchsorted(self.times[span], times, side="right")]

    @cached_property
    def _distinct_times(self) -> np.ndarray:
        return np.unique(self.times)

    def survival(
        self, eta: np.ndarray, strata: np.ndarray | None, times: np.ndarray, among: np.ndarray | None = None
    ) -> np.ndarray:
        """Subjects by times, for a baseline of one fit.

        `among` is a mask that puts the subjects among other rows, which get NaN.
        """
        places = np.arange(len(eta)) if among is None else np.flatnonzero(among)
        values = np.full((len(eta) if among is None else len(among), len(times)), np.nan)
        strata = np.zeros(len(eta), dtype=int) if strata is None else strata
        for stratum in np.unique(strata):
            steps, members = self.log_hazard_at(stratum, times), np.flatnonzero(strata == stratum)
            for some in parallel.spans(len(members), max(BLOCK_ENTRIES // max(len(times), 1), 1)):
                block = eta[members[some], None] + steps
                np.negative(np.exp(block, out=block), out=block)
                values[places[members[some]]] = np.exp(block, out=block)
        return values
