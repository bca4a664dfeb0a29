"""A penalty as a step after each update."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from penreg import checks, penalties
from penreg.keras.tensors import Axis, checked_axis, norms, widened
from penreg.penalties import checked_penalty, penalty_from_record, penalty_to_record


@keras.saving.register_keras_serializable(package="penreg")
class Proximal(keras.constraints.Constraint):
    """A constraint that takes a penalty's proximal step after each update, which gives exact zeros.

    With plain SGD this is proximal gradient descent on the loss plus the penalty. Use it in place of
    `Penalty`, not beside it. The loss that Keras reports leaves the penalty out. Under ``use_ema=True``
    the final weights are averages, and their zeros may not be exact.

    Parameters
    ----------
    penalty : penreg.penalties.Penalty
        For example ``penreg.penalties.MCP(r=3)``.
    lambda_ : float
        The penalty's strength, at least 0. Keras's ``"mse"`` is twice penreg's gaussian loss, so it
        takes twice the penalty to give the same fit.
    step : float
        The optimizer's learning rate; for SGD with momentum, ``learning_rate / (1 - momentum)``. Adam
        rescales each gradient, so there the zeros are still exact but `lambda_` has another scale.
        Keras applies constraints after every batch, so divide by any ``gradient_accumulation_steps``.
    axis : int or sequence of int, optional
        Shrink the Euclidean norms taken along this axis, so that whole slices become zero. On a
        `Dense` kernel, 1 drops inputs and 0 drops units.

    Notes
    -----
    With small batches, noise in the gradient can lift a weight off zero for a step; finish with large batches
    to settle the zeros.

    To get the solver's fit under plain `"mse"`, double `lambda_`, and for MCP halve `r` too. SCAD has no such
    conversion: compile with `loss_weights=0.5`, which serves for any penalty. `"mse"` also averages over the
    outputs. Under a penalty that is not convex, descent and the solver can end in different local minima.

    For `Heaviside`, prefer `Penalty`: it sets nothing to zero, and its proximal step is slow to compile.

    The learning rate must be small enough for training to converge without the penalty. `step` is a constant:
    if a schedule halves the learning rate, the penalty in effect doubles.

    Adam divides each gradient by its typical size, so a steady gradient, large or small, moves a weight by
    about the learning rate. `lambda_` then measures how steady a gradient must be to keep a weight nonzero.
    Above 1 it tends to hold every small weight at zero. Tune it between 0 and 1 on held-out data.

    Bound or penalize the next layer too, such as by `MaxNorm`. Otherwise it can grow while the penalized
    layer shrinks, which evades the penalty and makes training unstable. A dropped unit keeps its bias, so its
    output is constant. An axis that the weight does not have is a `ValueError`, raised when training first
    applies the penalty.

    Examples
    --------
    >>> import keras
    >>> from penreg.keras import Proximal
    >>> shrink = Proximal(penreg.penalties.MCP(r=2), lambda_=1.0, step=1.0)
    >>> keras.ops.convert_to_numpy(shrink(np.array([0.5, 1.5, 5.0]))).tolist()
    [0.0, 1.0, 5.0]
    >>> layer = keras.layers.Dense(8, kernel_constraint=shrink)
    """

    def __init__(
        self, penalty: penalties.Penalty, lambda_: float, step: float, axis: int | Sequence[int] | None = None
    ) -> None:
        self.penalty = checked_penalty(penalty)
        self.lambda_ = checks.number("lambda_", lambda_, at_least=0)
        self.step = checks.number("step", step, at_least=0)
        self.axis = checked_axis(axis)

    def __call__(self, w: Any) -> Any:
        return proximal_step(w, self.penalty, self.lambda_, self.step, self.axis)

    def get_config(self) -> dict[str, Any]:
        record = penalty_to_record(self.penalty)
        return {"penalty": record, "lambda_": self.lambda_, "step": self.step, "axis": self.axis}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Proximal:
        return cls(**{**config, "penalty": penalty_from_record(config["penalty"])})


def proximal_step(w: Any, penalty: penalties.Penalty, lambda_: Any, step: Any, axis: Axis | None) -> Any:
    """`lambda_` and `step` may be tensors, so that they can change within one compiled function."""
    w = ops.convert_to_tensor(w)
    weights, lambda_, step = widened(w, lambda_, step)
    if axis is None:
        shrunk = penalty._prox(ops, weights, lambda_, step)
    else:
        sizes = norms(weights, axis)
        # A one-sided cap can push a number below zero, but a norm must stop there.
        new_sizes = ops.relu(penalty._prox(ops, sizes, lambda_, step))
        shrunk = weights * ops.divide_no_nan(new_sizes, sizes)
    return ops.cast(shrunk, w.dtype) if keras.backend.is_float_dtype(w.dtype) else shrunk
