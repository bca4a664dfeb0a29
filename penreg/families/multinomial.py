from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from penreg.families.base import Family, Outcome, Target
from penreg.families.binomial import labels_of

MOST_CLASSES = 200


@dataclass(frozen=True)
class Multinomial(Family):
    name = "multinomial"
    link = "softmax"
    scores = ("deviance", "mae", "class")
    separates = True
    single_precision = True
    coupled = True
    measures = ("deviance", "auc", "brier", "accuracy")
    per_class = True
    statsmodels_model = "MNLogit"

    def classes(self, outcome: Outcome) -> tuple[Any, ...]:
        self.check_shape(outcome)
        labels = labels_of(outcome)
        if len(labels) < 2:
            raise ValueError(f"The response {outcome.name} has only the class {labels[0]!r}; two are needed.")
        if len(labels) > MOST_CLASSES or (outcome.levels is None and (outcome.values % 1).any()):
            raise ValueError(
                f"The response {outcome.name} has {len(labels)} different values, but the multinomial "
                f"family takes at most {MOST_CLASSES} labels or whole numbers. "
                'For a measurement, use family="gaussian".'
            )
        return labels

    def encode(self, outcome: Outcome, classes: tuple[Any, ...] | None) -> np.ndarray:
        codes = np.array(classes) if outcome.levels is None else np.arange(len(outcome.levels))
        return (codes[:, None] == outcome.values.T).astype(float)

    def kinds(self, y: np.ndarray) -> np.ndarray:
        return y.argmax(axis=0)

    def free_outputs(self, outputs: int) -> int:
        return outputs - 1

    def start(self, mean: np.ndarray) -> np.ndarray:
        if not mean.all():
            labels = self.labels or range(len(mean))
            absent = [repr(labels[k]) for k in np.flatnonzero(mean == 0)]
            raise ValueError(
                f"The class {absent[0]} has no row of positive weight; every class "
                "needs one. Merge it with another, or drop its rows."
                if len(absent) == 1
                else f"The classes {', '.join(absent)} have no row of positive weight; every class needs "
                "one. Merge them with others, or drop their rows."
            )
        return np.log(mean) - np.log(mean).mean()

    def mean(self, eta: np.ndarray) -> np.ndarray:
        odds = eta - eta.max(axis=-2, keepdims=True)
        np.exp(odds, out=odds)
        odds *= 1 / odds.sum(axis=-2, keepdims=True)
        return odds

    def derivatives(self, target: Target, eta: np.ndarray, curvature: bool) -> tuple[np.ndarray, Any]:
        chances = self.mean(eta)
        weight = target.weigh(chances * (1 - chances)) if curvature else None
        chances -= target.y
        return target.weigh(chances), weight

    def deviance(self, target: Target, eta: np.ndarray) -> np.ndarray:
        eta = eta - eta.max(axis=-2, keepdims=True)
        return 2 * (
            target.total(np.log(np.exp(eta).sum(axis=-2, keepdims=True))) - target.total(target.y * eta)
        )

    def log_likelihood(self, target: Target, eta: np.ndarray, scale: float) -> float:
        return float(-self.deviance(target, eta) / 2)

    def identify(self, coefs: np.ndarray) -> np.ndarray:
        return coefs - coefs.mean(axis=2, keepdims=True)

    def coupling(
        self, target: Target, eta: np.ndarray, directions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        chances = self.mean(eta)
        rooted = chances if target.weights is None else chances * np.sqrt(target.weights)
        return target.weigh(chances.copy()), (directions[:, None] * rooted).reshape(-1, eta.shape[-1])
