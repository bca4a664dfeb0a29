"""Predictions beside what was observed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from penreg.families.base import Family
from penreg.validation import censoring


class Comparison(NamedTuple):
    """One response, one class, or the event by one time. Each array has an entry for each row."""

    observed: np.ndarray
    predicted: np.ndarray
    ranked: np.ndarray  # rises with the prediction, and compares across folds
    weights: np.ndarray


@dataclass(frozen=True)
class Predictions:
    """The last axis of every array is the rows."""

    family: Family
    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray | None
    strata: np.ndarray | None
    eta: np.ndarray  # outputs by rows, with the offset
    # Holding out high responses lowers a fold's intercept, so pooled predictions would be worse than chance
    # where there is no signal. Here every fold's fit is shifted to have the same mean on its training rows.
    aligned: np.ndarray
    folds: np.ndarray | None = None  # rows are ranked only against others that the same fit predicted
    times: tuple[float, ...] = ()
    survival: np.ndarray | None = None  # times by rows
    families: tuple[Family, ...] = ()  # by fold, if each has its own parameters

    def by_family(self) -> Iterator[tuple[Family, Any]]:
        """Each family that made predictions, with its rows."""
        if not self.families or self.folds is None:
            yield self.family, slice(None)
        else:
            yield from ((self.families[k], self.folds == k) for k in np.unique(self.folds))

    def mean(self, eta: np.ndarray) -> np.ndarray:
        parts = [(rows, family.mean(eta[:, rows])) for family, rows in self.by_family()]
        means = np.empty((len(parts[0][1]), eta.shape[1]))
        for rows, values in parts:
            means[:, rows] = values
        return means

    def subset(self, rows: np.ndarray) -> Predictions:
        arrays: dict[str, Any] = {
            name: values for name, values in vars(self).items() if isinstance(values, np.ndarray)
        }
        return replace(self, **{name: values[..., rows].copy() for name, values in arrays.items()})

    @property
    def has_exposure(self) -> bool:
        """Under a log link, an offset is the logarithm of one."""
        return self.offset is not None and self.family.link == "log" and self.family.labels is None

    def comparisons(self) -> Iterator[Comparison]:
        """By output. With an exposure these are rates, weighted by it."""
        family, y, weights, eta, aligned = self.family, self.y, self.weights, self.eta, self.aligned
        if self.offset is not None and self.has_exposure:
            exposure = np.exp(self.offset)
            y, weights = y / exposure, weights * exposure
            eta, aligned = eta - self.offset, aligned - self.offset
        for each in zip(y, self.mean(eta), family.mean(aligned), strict=True):
            yield Comparison(*each, weights)

    def by_time(self, position: int) -> Comparison:
        """Whether the event came by one of `times`. Rows censored before it pass their weight to the rest."""
        assert self.survival is not None
        failed, weights = censoring.weighted_status(self.y, self.weights, self.times[position])
        risk = 1 - self.survival[position]
        return Comparison(failed, risk, self.aligned[0] if self.strata is None else risk, weights)
