"""The caller's model: what it must be, a copy to train, and that copy wrapped for raw data."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np
from keras import ops

from penreg.design import listing
from penreg.keras.examples import Scaling

MOST_MOMENTUM = 0.9  # of batch normalization, whose moving statistics must catch up within a round


def check_model(model: Any) -> None:
    if not isinstance(model, keras.Model):
        raise TypeError(f"model must be a compiled Keras model, not {type(model).__name__}.")
    if not getattr(model, "compiled", False) or model.loss is None:
        raise ValueError(
            'The model is not compiled with a loss. Call model.compile("adam", "mse"), or the like.'
        )
    if not isinstance(model, keras.Sequential):
        if not isinstance(model, keras.Function):
            raise ValueError(
                "A subclass of keras.Model does not show which layer reads the inputs. Build the model with "
                "keras.Sequential or keras.Model(inputs, outputs)."
            )
        if len(model.inputs) != 1 or len(model.outputs) != 1:
            raise ValueError(
                f"The model must have one input and one output tensor; it has {len(model.inputs)} and "
                f"{len(model.outputs)}."
            )
    first = first_dense(model)
    if not isinstance(first, keras.layers.Dense):
        raise ValueError(
            f"The model's first layer must be Dense, but it is {type(first).__name__}. Inputs are "
            "standardized for you, so no layer is needed for that."
        )
    if not first.trainable:
        raise ValueError(f"The first layer, {first.name!r}, is frozen. Set its trainable to True.")
    if not isinstance(model, keras.Sequential):
        _check_one_reader(model, first.name)


def _check_one_reader(model: Any, first: str) -> None:
    config = model.get_config()
    source = model.layers[0].name
    readers = [
        layer["name"]
        for layer in config["layers"]
        for call in layer["inbound_nodes"]
        if source in keras.tree.flatten(call)
    ]
    if readers != [first]:
        raise ValueError(
            f"Only the first Dense layer may read the inputs, but they go to {listing(readers)}. Otherwise "
            "a dropped input could still reach the output."
        )


def first_dense(model: Any) -> Any:
    return next((layer for layer in model.layers if not isinstance(layer, keras.layers.InputLayer)), None)


def compiled_loss(model: Any) -> Any:
    return keras.losses.get(keras.tree.flatten(model.loss)[0])


def loss_name(loss: Any) -> str:
    """That of the function, which Keras's loss classes wrap."""
    return getattr(getattr(loss, "fn", loss), "__name__", "")


def last_activation(model: Any) -> str | None:
    """Its name, or None if the last layer is of a kind that has none."""
    passive = (keras.layers.Flatten, keras.layers.Reshape, keras.layers.Identity, keras.layers.Dropout)
    last = [layer for layer in model.layers if not isinstance(layer, passive)][-1]
    if isinstance(last, keras.layers.ReLU) and last.max_value is None:
        return "relu"
    if isinstance(last, keras.Model):
        return last_activation(last)
    return getattr(getattr(last, "activation", None), "__name__", None)


def outputs_of(network: Any, x: np.ndarray) -> np.ndarray:
    parts = (network(x[start : start + 8192], training=False) for start in range(0, len(x), 8192))
    return np.concatenate([ops.convert_to_numpy(part) for part in parts])


def row_losses(loss: Any, y: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    unreduced = loss.call if isinstance(loss, keras.losses.Loss) else loss

    def of(rows: Any) -> np.ndarray:
        pair = (ops.convert_to_tensor(each[rows], keras.config.floatx()) for each in (y, outputs))
        return np.asarray(ops.convert_to_numpy(unreduced(*pair)), float)

    losses = of(slice(None))
    if not losses.ndim:  # the caller's function averages over the batch itself
        losses = np.array([of([row]) for row in range(len(y))])
    return losses.reshape(len(y), -1).mean(axis=1)


def fresh_copy(model: Any, n_inputs: int, rng: np.random.Generator) -> Any:
    """The same layers with new weights, drawn from `rng` alone. Frozen layers keep theirs."""
    if model.built and tuple(model.inputs[0].shape[1:]) != (n_inputs,):
        raise ValueError(
            f"X has {n_inputs} columns, but the model takes rows of shape {tuple(model.inputs[0].shape[1:])}."
        )

    def seeded(config: Any) -> Any:
        if not isinstance(config, dict):
            return config
        return {
            key: int(rng.integers(2**30)) if key == "seed" else seeded(value) for key, value in config.items()
        }

    pairs = []

    def copied(layer: Any) -> Any:
        # Cloning a compiled model would also rebuild its loss, which fails for a function of the caller's.
        if isinstance(layer, keras.Sequential):
            return keras.Sequential([copied(each) for each in layer.layers], name=layer.name)
        if isinstance(layer, keras.Function):
            graph = keras.Model(layer.input, layer.outputs[0] if len(layer.outputs) == 1 else layer.outputs)
            return keras.models.clone_model(graph, clone_function=copied)
        copy = type(layer).from_config(seeded(layer.get_config()))
        if isinstance(copy, keras.layers.BatchNormalization):
            copy.momentum = min(copy.momentum, MOST_MOMENTUM)
        pairs.append((layer, copy))
        return copy

    network = copied(model)
    if not network.built:
        network.build((None, n_inputs))
    for layer, copy in pairs:
        if getattr(layer, "weights", None) and not layer.trainable_weights:
            copy.set_weights(layer.get_weights())
            if isinstance(copy, keras.layers.Normalization):
                copy.finalize_state()
    if len(shape := tuple(network.outputs[0].shape)) != 2:
        raise ValueError(f"The model's output must have rows and columns, but its shape is {shape}.")
    return network


def uncompiled(network: Any) -> Any:
    """The same layers without the path's optimizer, which Keras could not save or load."""
    if isinstance(network, keras.Sequential):
        return keras.Sequential([keras.Input(network.input_shape[1:]), *network.layers])
    return keras.Model(network.inputs[0], network.outputs[0])


def _affine(scale: np.ndarray, shift: np.ndarray, name: str) -> Any:
    """A frozen layer for ``x * scale + shift``, by column.

    Keras's `Rescaling` takes a vector for an image's channels, and `Normalization` has a least variance.
    """
    layer = keras.layers.EinsumDense(
        "ab,b->ab", len(scale), bias_axes="b", trainable=False, dtype=keras.config.floatx(), name=name
    )
    layer.build((None, len(scale)))
    layer.set_weights([scale, shift])
    return layer


def for_raw_data(network: Any, original: Any, inputs: Scaling, response: Scaling | None) -> Any:
    """The network between layers that do and undo the scaling, compiled as the original is."""
    layers = [
        keras.Input(inputs.centre.shape),
        _affine(inputs.factor, -inputs.centre * inputs.factor, "penreg_inputs"),
        *(network.layers if isinstance(network, keras.Sequential) else [network]),
    ]
    if response is not None:
        layers.append(_affine(1 / response.factor, response.centre, "penreg_response"))
    model = keras.Sequential(layers)
    try:
        model.compile_from_config(original.get_compile_config())
    except (TypeError, ValueError):  # Keras cannot rebuild a loss or metric that was never registered
        optimizer = type(original.optimizer).from_config(original.optimizer.get_config())
        model.compile(optimizer, compiled_loss(original))
        optimizer.build(model.trainable_variables)
    return model
