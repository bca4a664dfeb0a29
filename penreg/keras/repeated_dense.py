"""The layer whose units all share one set of weights."""

from __future__ import annotations

from typing import Any

import keras
from keras import activations, constraints, initializers, ops, regularizers

from penreg import checks

Shape = tuple[int | None, ...]


@keras.saving.register_keras_serializable(package="penreg")
class RepeatedDense(keras.layers.Layer):
    """A dense layer with one weight column and one scalar bias, shared by all of its units.

    Every output is ``activation(inputs @ kernel + bias)``, where `kernel` has shape (inputs, 1). A
    penalty on the kernel therefore counts each weight once, however many units there are.

    Parameters
    ----------
    units : int
        The number of outputs, which are all equal.
    activation : str or callable, optional
        As in `keras.layers.Dense`. The default is linear.
    use_bias : bool, default True
        Whether to add the bias.
    kernel_initializer, bias_initializer : str or keras.Initializer
        As in `keras.layers.Dense`.
    kernel_regularizer, bias_regularizer : keras.Regularizer, optional
        For example a `Penalty`.
    kernel_constraint, bias_constraint : keras.constraints.Constraint, optional
        For example a `Proximal`.
    **kwargs
        What every Keras layer takes, such as `name` and `dtype`.

    Examples
    --------
    >>> from penreg.keras import RepeatedDense
    >>> layer = RepeatedDense(2)
    >>> tuple(layer(np.ones((5, 10))).shape), layer.count_params()
    ((5, 2), 11)
    """

    def __init__(
        self,
        units: int,
        activation: Any = None,
        *,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units = checks.integer("units", units, at_least=1)
        self.activation = activations.get(activation)
        self.use_bias = checks.flag("use_bias", use_bias)
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.bias_initializer = initializers.get(bias_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)
        self.bias_regularizer = regularizers.get(bias_regularizer)
        self.kernel_constraint = constraints.get(kernel_constraint)
        self.bias_constraint = constraints.get(bias_constraint)
        self.input_spec = keras.InputSpec(min_ndim=2)
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        self.kernel = self.add_weight(
            name="kernel",
            shape=(input_shape[-1], 1),
            initializer=self.kernel_initializer,
            regularizer=self.kernel_regularizer,
            constraint=self.kernel_constraint,
        )
        self.bias = None
        if self.use_bias:
            self.bias = self.add_weight(
                name="bias",
                shape=(),
                initializer=self.bias_initializer,
                regularizer=self.bias_regularizer,
                constraint=self.bias_constraint,
            )
        self.input_spec = keras.InputSpec(min_ndim=2, axes={-1: input_shape[-1]})

    def call(self, inputs: Any) -> Any:
        shared = ops.matmul(inputs, self.kernel)
        if self.bias is not None:
            shared = ops.add(shared, self.bias)
        return self.activation(ops.repeat(shared, self.units, axis=-1))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "units": self.units,
            "activation": activations.serialize(self.activation),
            "use_bias": self.use_bias,
            "kernel_initializer": initializers.serialize(self.kernel_initializer),
            "bias_initializer": initializers.serialize(self.bias_initializer),
            "kernel_regularizer": regularizers.serialize(self.kernel_regularizer),
            "bias_regularizer": regularizers.serialize(self.bias_regularizer),
            "kernel_constraint": constraints.serialize(self.kernel_constraint),
            "bias_constraint": constraints.serialize(self.bias_constraint),
        }
