"""Counts and positive amounts, with a log link."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from penreg.families.base import CALIBRATION, Family, Outcome, Target, log_gamma, x_log_x


@dataclass(frozen=True)
class LogLinear(Family):
    link = "log"
    single_precision = True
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

    def derivatives(self, target: Target, eta: np.ndarray, curvature: bool) -> tuple[np.ndarray, Any]:
        mu = np.exp(eta, out=eta)
        if curvature:
            return target.weigh(mu - target.y), target.weigh(mu)
        mu -= target.y
        return target.weigh(mu), None

    def deviance(self, target: Target, eta: np.ndarray) -> np.ndarray:
        loss = np.exp(eta)
        loss -= target.y * eta
        loss += x_log_x(target.y) - target.y
        return 2 * target.total(loss)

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

    def derivatives(self, target: Target, eta: np.ndarray, curvature: bool) -> tuple[np.ndarray, Any]:
        slope = 1 - target.y * np.exp(-eta)
        return target.weigh(slope), target.weigh(np.ones_like(eta)) if curvature else None

    def deviance(self, target: Target, eta: np.ndarray) -> np.ndarray:
        log_ratio = np.log(target.y) - eta
        return 2 * target.total(np.expm1(log_ratio) - log_ratio)

    def log_likelihood(self, target: Target, eta: np.ndarray, scale: float) -> float:
        shape = np.asarray(1.0 if target.weights is None else target.weights) / scale
        scaled = shape * target.y * np.exp(-eta)
        return float((shape * np.log(scaled) - scaled - log_gamma(shape) - np.log(target.y)).sum())
