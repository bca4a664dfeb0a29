from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from penreg.families.base import Family, Outcome, Target


@dataclass(frozen=True)
class Gaussian(Family):
    name = "gaussian"
    link = "identity"
    quadratic = True
    location = True
    estimates_scale = True
    has_inference = True
    statsmodels_model = "OLS"
    response_range = (-np.inf, np.inf)

    def encode(self, outcome: Outcome, classes: tuple[Any, ...] | None) -> np.ndarray:
        return self.numbers(outcome, several=True)

    def start(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return eta

    def pointwise(self, y: Any, eta: Any) -> tuple[Any, Any, Any]:
        error = eta - y
        return error, 1 + 0 * error, 0.5 * error * error

    def log_likelihood(self, target: Target, eta: np.ndarray, scale: float) -> float:
        log_weights = 0.0 if target.weights is None else len(eta) * np.log(target.weights).sum()
        return (
            float(log_weights - eta.size * np.log(2 * np.pi * scale) - self.deviance(target, eta) / scale) / 2
        )
