"""The floating-point type in which penalties are computed."""

from __future__ import annotations

from typing import Any

from keras import ops


def widened(weights: Any, *settings: Any) -> list[Any]:
    """The weights and the settings as tensors of one type, at least float32.

    Half precision would overflow in the smooth step, and lose small weights when they are squared.
    """
    weights = ops.convert_to_tensor(weights)
    dtype = "float64" if ops.dtype(weights) == "float64" else "float32"
    return [ops.cast(weights, dtype), *(ops.convert_to_tensor(setting, dtype) for setting in settings)]
