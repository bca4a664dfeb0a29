"""Counts and positive amounts, with a log link."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from penreg.compiled.lanes import exp
from penreg.families.base import CALIBRATION, Family, Outcome, Target, log_gamma, x_log_x


@dataclass(frozen=True)
class LogLinear(Family):
    link = "log"
    measures = ("deviance", "rmse", "mae", "rsquared", "gini", *CALIBRATION)
    statsmodels_model = "GLM"
    response_range = (0.0, np.inf)

    def kinds(self, y: np.ndarray) -> np.ndarray:
        return (y[0] > 0).astype(np.int8)

    def start(self, mean: np.ndarray) -> np.ndarray:
        if not mean[0] > 0:
            raise ValueError(
                "The response is 0 in every row of positive weight, so its rate has no logarithm."
            )
        return np.log(mean)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return np.exp(eta)


@dataclass(frozen=True)
class Poisson(LogLinear):
    name = "poisson"
    ratio = "rate ratio"
    has_inference = True

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def encode(self, outcome: Outcome, classes: tuple[Any, ...] | None) -> np.ndarray:
        y = self.numbers(outcome)
        outcome.refuse_rows(y[0] < 0, "negative values", 'Counts cannot be negative; use family="gaussian".')
        return y

    def pointwise(self, y: Any, eta: Any) -> tuple[Any, Any, Any]:
        mean = exp(eta)
        return mean - y, mean, mean - y * eta

    def loss_offset(self, target: Target) -> float:
        return float(target.total(x_log_x(target.y) - target.y))

    def log_likelihood(self, target: Target, eta: np.ndarray, scale: float) -> float:
        return float(target.total(target.y * eta - np.exp(eta) - log_gamma(target.y + 1)))


@dataclass(frozen=True)
class Gamma(LogLinear):
    name = "gamma"
    estimates_scale = True
    canonical = False

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean * mean

    def encode(self, outcome: Outcome, classes: tuple[Any, ...] | None) -> np.ndarray:
        y = self.numbers(outcome)
        cure = (
            'The gamma family needs positive amounts; use family="poisson", "gaussian" or a Tweedie family.'
        )
        outcome.refuse_rows(y[0] <= 0, "values that are not positive", cure)
        return y

    def pointwise(self, y: Any, eta: Any) -> tuple[Any, Any, Any]:
        ratio = y * exp(0 - eta)
        return 1 - ratio, 1 + 0 * eta, ratio + eta

    def loss_offset(self, target: Target) -> float:
        return -float(target.total(np.log(target.y) + 1))

    def log_likelihood(self, target: Target, eta: np.ndarray, scale: float) -> float:
        shape = np.asarray(1.0 if target.weights is None else target.weights) / scale
        scaled = shape * target.y * np.exp(-eta)
        return float((shape * np.log(scaled) - scaled - log_gamma(shape) - np.log(target.y)).sum())
