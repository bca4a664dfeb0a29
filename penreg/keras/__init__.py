"""penreg's penalties on the weights of Keras 3 networks, under any backend."""

try:
    import keras as _keras  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"penreg.keras needs Keras 3 and a backend, but {error.name!r} is not installed. Run "
        "`pip install 'penreg[keras]' jax` and set the environment variable KERAS_BACKEND=jax "
        "(or install and name tensorflow or torch).",
        name=error.name,
    ) from error

from penreg.keras.penalty import Penalty
from penreg.keras.proximal import Proximal
from penreg.keras.repeated_dense import RepeatedDense
from penreg.keras.result import InputSelection
from penreg.keras.select import select_inputs

__all__ = ["InputSelection", "Penalty", "Proximal", "RepeatedDense", "select_inputs"]
