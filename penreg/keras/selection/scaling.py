"""Standardizing columns."""

from __future__ import annotations

from typing import NamedTuple

import keras
import numpy as np


class Scaling(NamedTuple):
    """``(values - centre) * factor``. A column that does not vary has a factor of zero."""

    centre: np.ndarray
    factor: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray, *, centred: bool = True) -> Scaling:
        centre = np.average(values, axis=0, weights=weights) * centred
        spread = np.sqrt(np.average((values - centre) ** 2, axis=0, weights=weights))
        return cls(centre, np.divide(1, spread, out=np.zeros_like(spread), where=np.ptp(values, axis=0) > 0))

    def apply(self, values: np.ndarray) -> np.ndarray:
        return ((values - self.centre) * self.factor).astype(keras.config.floatx())
