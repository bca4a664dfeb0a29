"""Survival curves of a Cox fit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from penreg.design import NewRows
from penreg.families.cox import Cox
from penreg.solver import passes
from penreg.solver.record import Path
from penreg.solver.sample import Sample


@dataclass(frozen=True)
class Baseline:
    """The cumulative hazard of a subject whose linear predictor is 0.

    It is kept as a logarithm, since that subject can be so far from the data that the hazard overflows.
    """

    times: np.ndarray  # of events, by stratum and then rising
    strata: np.ndarray  # by time
    log_hazard: np.ndarray  # fits by times
    ends: np.ndarray  # by stratum: the last time that any row was followed to

    @classmethod
    def of(cls, sample: Sample, path: Path, n_strata: int) -> Baseline:
        family, sets = sample.family, sample.target
        assert isinstance(family, Cox)
        # The solver centres its linear predictors with an intercept, which a Cox fit does not report.
        centres = np.concatenate([segment.coefs[:, 0, 0] for segment in path.segments])
        fits = (eta for batch in passes.linear_predictors(sample, path.segments) for eta in batch)
        log_hazard = np.array([family.baseline(sets, eta) for eta in fits]) + centres[:, None]
        ends = np.full(n_strata, sample.y[1].min())
        np.maximum.at(
            ends, np.zeros(sample.shape[0], int) if sample.strata is None else sample.strata, sample.y[1]
        )
        return cls(sets.times, sets.strata, log_hazard, ends)

    def span(self, stratum: int) -> slice:
        return slice(*np.searchsorted(self.strata, [stratum, stratum + 1]))

    def survival(self, eta: np.ndarray, stratum: int, times: np.ndarray) -> np.ndarray:
        """Subjects by times, for a baseline of one fit. An event at a time counts by that time."""
        span = self.span(stratum)
        steps = np.append(-np.inf, self.log_hazard[0, span])
        with np.errstate(over="ignore"):
            return np.exp(
                -np.exp(eta[:, None] + steps[np.searchsorted(self.times[span], times, side="right")])
            )


def strata_of(rows: NewRows) -> np.ndarray:
    return np.zeros(rows.exog.shape[0], dtype=int) if rows.strata is None else rows.strata


def table(baseline: Baseline, rows: NewRows, eta: np.ndarray, times: Any) -> pd.DataFrame:
    times = np.unique(baseline.times) if times is None else _checked_times(times)
    values, strata = np.full((len(rows.index), len(times)), np.nan), strata_of(rows)
    for stratum in np.unique(strata):
        members = strata == stratum
        values[np.flatnonzero(rows.complete)[members]] = baseline.survival(eta[members], stratum, times)
    return pd.DataFrame(values, rows.index, pd.Index(times, name="time"), copy=False)


def _checked_times(times: Any) -> np.ndarray:
    values = np.atleast_1d(np.asarray(times))
    if values.dtype.kind not in "fiu":
        raise TypeError("times must be numbers, in the units of the fit's own times.")
    if values.ndim > 1 or np.isnan(values).any():
        raise ValueError("times must be one number or a flat list of them, with none missing.")
    return values
