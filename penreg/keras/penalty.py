"""A penalty as a term of the loss."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from penreg import checks, penalties
from penreg.keras.tensors import checked_axis, norms, widened
from penreg.penalties import checked_penalty, penalty_from_record, penalty_to_record


@keras.saving.register_keras_serializable(package="penreg")
class Penalty(keras.regularizers.Regularizer):
    """A regularizer that adds a penreg penalty, summed over a weight tensor, to the loss.

    Call it on a tensor to use it with `add_loss` or in a custom training loop. Its gradient is finite
    at zero. Gradient descent brings weights near zero but not onto it: for exact zeros, use `Proximal`.

    Parameters
    ----------
    penalty : penreg.penalties.Penalty
        For example ``penreg.penalties.MCP(r=3)``.
    lambda_ : float
        The penalty's strength, at least 0. Keras's ``"mse"`` is twice penreg's gaussian loss, so it
        takes twice the penalty to give the same fit.
    axis : int or sequence of int, optional
        Penalize the Euclidean norms taken along this axis, in place of single weights. On a `Dense`
        kernel, 1 gives one norm per input and 0 gives one per unit.

    Examples
    --------
    >>> from penreg.keras import Penalty
    >>> weights = np.array([[3.0, -4.0], [0.0, 0.0]])
    >>> float(Penalty(penreg.penalties.Lasso(), 1.0)(weights))
    7.0
    >>> float(Penalty(penreg.penalties.Lasso(), 1.0, axis=1)(weights))
    5.0
    """

    def __init__(
        self, penalty: penalties.Penalty, lambda_: float, axis: int | Sequence[int] | None = None
    ) -> None:
        self.penalty = checked_penalty(penalty)
        self.lambda_ = checks.number("lambda_", lambda_, at_least=0)
        self.axis = checked_axis(axis)

    def __call__(self, x: Any) -> Any:
        weights, lambda_ = widened(x, self.lambda_)
        penalized = weights if self.axis is None else norms(weights, self.axis)
        return ops.sum(self.penalty._value(ops, penalized, lambda_))

    def get_config(self) -> dict[str, Any]:
        return {"penalty": penalty_to_record(self.penalty), "lambda_": self.lambda_, "axis": self.axis}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Penalty:
        return cls(**{**config, "penalty": penalty_from_record(config["penalty"])})
