"""The response as the loss and the last layer need it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from penreg.keras.examples import Examples, Scaling
from penreg.keras.network import loss_name, row_losses

POSITIVE = ("relu", "softplus", "exponential")


def coded(y: np.ndarray, classes: Sequence[Any] | None, loss: Any, n_outputs: int) -> np.ndarray:
    """Check y against the model, since Keras would broadcast a wrong shape and accept a wrong label."""
    name = loss_name(loss)
    takes_codes = "sparse" in name
    if classes is not None:
        if _depends_on_errors_only(loss, n_outputs):
            raise ValueError(
                f"y holds labels such as {classes[0]!r}, but the loss is for numbers. Convert y, or compile "
                "with a cross-entropy."
            )
        if len(classes) != max(n_outputs, 2):
            raise ValueError(f"y has {len(classes)} classes, but the model's output has width {n_outputs}.")
        if n_outputs > 1 and not takes_codes:
            y = np.eye(n_outputs)[y[:, 0].astype(int)]
    if y.shape[1] != (1 if takes_codes else n_outputs):
        raise ValueError(
            f"y has shape {y.shape}, but the model's output has width {n_outputs}. A "
            "sparse_categorical_crossentropy takes one column of class numbers; other losses take a column "
            "for each output."
        )
    if takes_codes and len(wrong := y[~np.isin(y, np.arange(n_outputs))]):
        raise ValueError(f"y must hold class numbers from 0 to {n_outputs - 1}, but it has {wrong[0]:g}.")
    if not takes_codes and "crossentropy" in name and len(wrong := y[(y < 0) | (y > 1)]):
        raise ValueError(f"For {name}, y must lie between 0 and 1, but it has {wrong[0]:g}.")
    return y


def response_scaling(rows: Examples, loss: Any, n_outputs: int, activation: str | None) -> Scaling | None:
    """Only a loss of the errors allows rescaling. An output that must be positive allows no centring."""
    if activation not in ("linear", *POSITIVE) or not _depends_on_errors_only(loss, n_outputs):
        return None
    centre, factor = Scaling.of(rows.y, rows.weights, centred=activation == "linear")
    return Scaling(centre, np.where(factor > 0, factor, 1.0))


def _depends_on_errors_only(loss: Any, n_outputs: int) -> bool:
    """Whether shifting response and output alike leaves the loss as it is: a test for any loss."""
    if "crossentropy" in loss_name(loss):
        return False
    y, outputs = np.random.default_rng(0).random((2, 4, n_outputs)).astype(keras.config.floatx())
    return np.allclose(row_losses(loss, y, outputs), row_losses(loss, y + 1, outputs + 1), rtol=1e-3, atol=0)
