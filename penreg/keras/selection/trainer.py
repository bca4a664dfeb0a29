"""Rounds of training on one compiled copy of the network."""

from __future__ import annotations

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from penreg.keras.selection.network import first_dense, outputs_of, row_losses
from penreg.keras.selection.optimizer import BETA_2, ProximalAdam
from penreg.keras.selection.rows import Examples
from penreg.penalties import Penalty

Snapshot = list[np.ndarray]

GRADIENT_SPREAD = 2.0  # about that of squared error on a standardized response, in a new network
DIVERGED = 1e6  # times the size of the loss at the start


class Trainer:
    """Every round has the same shapes, so the backend compiles one training function for the whole path."""

    def __init__(
        self,
        network: Any,
        loss: Any,
        penalty: Penalty,
        rng: np.random.Generator,
        *,
        steps: int,
        batch_size: int,
        learning_rate: float,
    ) -> None:
        self.network, self.loss, self.rng = network, loss, rng
        self.steps, self.batch_size, self.learning_rate = steps, batch_size, learning_rate
        self.kernel = first_dense(network).kernel
        self.optimizer = ProximalAdam(self.kernel, penalty, steps)
        self.optimizer.build(network.trainable_variables)
        # Several steps to a call are faster where the backend compiles. Keras before 3.7 would unroll them.
        steps_per_call = 1 if keras.backend.backend() == "torch" else math.gcd(steps, 50)
        network.compile(self.optimizer, loss, steps_per_execution=steps_per_call)
        self.limit = math.inf

    def calibrate(self, rows: Examples) -> None:
        """Give the loss's gradient a standard spread, so that lambda means the same for any loss."""
        optimizer = self.optimizer
        loss = self.train(rows, np.ones(self.kernel.shape[0], bool), relative_rate=0)
        for square in optimizer.velocities:
            square.assign(square.value / (1 - BETA_2**self.steps))
        mean, square = (
            ops.convert_to_numpy(each[optimizer.first])
            for each in (optimizer.momentums, optimizer.velocities)
        )
        variance = max(square - np.mean(mean**2), 0.01 * square)
        unit = math.sqrt(variance * self.batch_size * self.kernel.shape[1]) / GRADIENT_SPREAD
        if not unit > 0:
            raise ValueError(
                "The loss has no gradient in the first layer's weights, so there is nothing to select by. "
                "Check that the loss suits the last layer, and that no layer's kernel starts at zero."
            )
        optimizer.unit.assign(unit)
        for mean, square in zip(optimizer.momentums, optimizer.velocities, strict=True):
            mean.assign(mean.value / unit)
            square.assign(square.value / unit**2)
        self.limit = DIVERGED * max(abs(loss), unit)

    def train(
        self,
        rows: Examples,
        kept: np.ndarray,
        *,
        lambda_: float = 0.0,
        ridge: float = 0.0,
        relative_rate: float = 1.0,
    ) -> float:
        """Train for one round, with the inputs that are not `kept` at zero. Return the mean loss."""
        self.optimizer.learning_rate = relative_rate * self.learning_rate
        self.optimizer.lambda_.assign(lambda_)
        self.optimizer.ridge.assign(ridge)
        self.optimizer.kept.assign(kept[:, None].astype(self.kernel.dtype))
        drawn = rows.draw(self.steps * self.batch_size, self.rng).reshape(self.steps, -1)
        batches = ((rows.x[batch], rows.y[batch]) for batch in drawn)
        history = self.network.fit(batches, steps_per_epoch=self.steps, shuffle=False, verbose=0).history
        if not abs(loss := history["loss"][-1]) < self.limit:
            raise ValueError(
                f"The loss diverged: it reached {loss:.3g} in training. Check that it suits y and the last "
                "layer's activation (a Poisson loss needs a positive output, for one), or pass a "
                f"learning_rate below {self.learning_rate:g}."
            )
        return loss

    def losses(self, rows: Examples) -> np.ndarray:
        losses = row_losses(self.loss, rows.y, outputs_of(self.network, rows.x))
        if not np.isfinite(losses).all():
            raise ValueError(
                "The loss diverged on held-out rows, though not in training. Look for extreme values in "
                "them, and check that the loss suits the last layer's activation."
            )
        return losses

    def norms(self) -> np.ndarray:
        return np.linalg.norm(ops.convert_to_numpy(self.kernel).astype(float), axis=1)

    def save(self) -> Snapshot:
        return [np.array(ops.convert_to_numpy(each)) for each in self._variables()]

    def restore(self, state: Snapshot) -> None:
        for variable, value in zip(self._variables(), state, strict=True):
            variable.assign(value)

    def _variables(self) -> list[Any]:
        return [*self.network.weights, *self.optimizer.momentums, *self.optimizer.velocities]
