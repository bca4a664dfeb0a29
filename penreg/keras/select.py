"""The one call that selects a network's inputs."""

from __future__ import annotations

from typing import Any, Literal

import keras
import numpy as np
import pandas as pd

from penreg import checks
from penreg.design import Table, is_table
from penreg.keras.examples import Examples, Scaling, check_enough, read_rows, split
from penreg.keras.network import (
    check_model,
    compiled_loss,
    for_raw_data,
    fresh_copy,
    last_activation,
    uncompiled,
)
from penreg.keras.response import coded, response_scaling
from penreg.keras.result import InputSelection
from penreg.keras.training import REFIT_RATE, Trainer, choose, compare, walk
from penreg.penalties import MCP, Penalty, checked_penalty
from penreg.progress import Progress


def select_inputs(
    model: Any,
    X: Any,
    y: Any,
    *,
    penalty: Penalty = MCP(),  # noqa: B008
    sample_weight: Any = None,
    validation_data: tuple[Any, ...] | None = None,
    validation_split: float = 0.2,
    standard_errors: float = 1.25,
    steps: int | None = None,
    batch_size: int = 256,
    learning_rate: float = 0.05,
    random_state: int | np.random.Generator | None = 0,
    progress: bool | Literal["auto"] = "auto",
) -> InputSelection:
    """Find the inputs that a network needs, and train it on those alone.

    A copy of the network is trained while a group penalty on each input's weights rises, until no input is
    left. The sets of inputs on that path are refitted, and held-out rows choose among them.

    Parameters
    ----------
    model : keras.Model
        A compiled Sequential or functional model whose first layer is `Dense`. It is left unchanged. Its
        layers and loss are used; its optimizer and trainable weights are not.
    X : array_like or DataFrame
        Numeric inputs, in any units. They are standardized.
    y : array_like
        What the loss takes, or class labels. It is standardized under ``"mse"`` and its like.
    penalty : penreg.penalties.Penalty, default MCP()
        Applied to the norm of each input's weights. It must be one that gives zeros.
    sample_weight : array_like, optional
        One weight for each row, at least 0.
    validation_data : tuple, optional
        ``(X, y)`` or ``(X, y, sample_weight)`` to choose on. These rows are never trained on.
    validation_split : float, default 0.2
        Without `validation_data`, the share of rows to hold out at random. They rejoin the others for the
        last training of the chosen network.
    standard_errors : float, default 1.25
        The choice is the smallest set whose held-out loss is within this many standard errors of the least.
        0 takes the least, which keeps more of the weak inputs and some useless ones.
    steps : int, optional
        Batches at each lambda. The default is 100, and rises to 1,000 between 5,000 and 50,000 rows.
    batch_size : int, default 256
        Rows in a batch.
    learning_rate : float, default 0.05
        As Adam's: about how far a weight moves in a step.
    random_state : int, Generator or None, default 0
        Seeds the split, the starting weights, dropout and the batches.
    progress : bool or "auto", default "auto"
        As in `penreg.Model.fit`.

    Returns
    -------
    InputSelection

    Notes
    -----
    Only the first layer may read the inputs, and frozen layers keep their weights. Each column is selected
    alone, even among the dummies of one factor. Another `random_state` can give another set.

    The inputs are standardized. So is each column of the response, if the loss depends on the errors alone
    (`"mse"`, `"mae"`, Huber's, or your own) and the last activation is linear. After ReLU, softplus or an
    exponential it is scaled but not centred. Huber's `delta` and the losses in `path` are then in the scaled
    units.

    The inputs are chosen in five steps.

    1. Some rows are held out. If rows are grouped or ordered in time, pass them as `validation_data`.
    2. The network is trained on all inputs. Lambda then rises by 30% at a time, with warm starts, until no
       input is left. A path from the sparse end would miss inputs with no linear effect, since their gradient
       at zero is only noise.
    3. After each batch, the step of `Proximal` shrinks each input's weights as a group. Every kernel also has
       a ridge penalty in proportion to lambda, so later layers cannot undo the penalty by growing. The loss
       is first scaled to give its gradient a standard size, so lambda here is not on the scale of
       `Proximal`'s.
    4. Each set of inputs on the path is refitted without the group penalty. Where several inputs dropped out
       at one lambda near the best set, the sizes in between are tried too.
    5. The choice is the smallest set whose held-out loss is within `standard_errors` of the least, by
       the standard error of the paired difference. Its network is trained a little longer, on all rows unless
       you passed `validation_data`.

    Examples
    --------
    >>> import keras
    >>> from penreg.keras import select_inputs
    >>> rng = np.random.default_rng(0)
    >>> X, noise = rng.normal(size=(500, 8)), rng.normal(0, 0.3, size=500)
    >>> model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(16, "relu"), keras.layers.Dense(1)])
    >>> model.compile("adam", "mse")
    >>> select_inputs(model, X, X[:, 2] * X[:, 5] + noise).selected
    [2, 5]
    """
    check_model(model)
    if not checked_penalty(penalty).l1_ratio * penalty._shape.kink:
        raise ValueError(
            f"{penalty!r} sets no weight to zero, so it selects nothing. Use MCP, SCAD or Lasso."
        )
    share = checks.number("validation_split", validation_split, above=0, below=1)
    standard_errors = checks.number("standard_errors", standard_errors, at_least=0)
    batch_size = checks.integer("batch_size", batch_size, at_least=1)
    learning_rate = checks.number("learning_rate", learning_rate, above=0)
    rng = np.random.default_rng(checks.seed(random_state))
    bar = Progress(progress)

    rows, names, classes = read_rows(X, y, sample_weight)
    if steps is None:
        steps = 50 * int(np.clip(len(rows.x) // 2500, 2, 20))
    steps = checks.integer("steps", steps, at_least=10)
    network, loss = fresh_copy(model, rows.x.shape[1], rng), compiled_loss(model)
    n_outputs = network.outputs[0].shape[1]
    rows = rows._replace(y=coded(rows.y, classes, loss, n_outputs))
    if validation_data is None:
        training, held_out = split(rows, share, rng)
    else:
        training, held_out = rows, _read_validation(validation_data, names, classes, rows.x.shape[1])
        held_out = held_out._replace(y=coded(held_out.y, classes, loss, n_outputs))
    check_enough(training, held_out)

    inputs = Scaling.of(training.x, training.weights)
    response = response_scaling(training, loss, n_outputs, last_activation(network))

    def scaled(part: Examples) -> Examples:
        y = part.y.astype(keras.config.floatx()) if response is None else response.apply(part.y)
        return Examples(inputs.apply(part.x), y, part.weights)

    training, held_out = scaled(training), scaled(held_out)
    trainer = Trainer(
        network, loss, penalty, rng, steps=steps, batch_size=batch_size, learning_rate=learning_rate
    )
    with bar:
        path = walk(trainer, training, bar)
        size, refits = choose(trainer, path, training, held_out, standard_errors, bar)
        kept = path.last_inputs(size)
        trainer.restore(refits[size].state)
        if validation_data is None:
            everything = Examples(*map(np.concatenate, zip(training, held_out, strict=True)))
            for rate in (REFIT_RATE, REFIT_RATE / 4):
                trainer.train(everything, kept, ridge=refits[size].ridge, relative_rate=rate)

    labels = X.columns if isinstance(X, pd.DataFrame) else pd.Index(names or range(len(kept)))
    sizes, losses, errors = compare(refits, held_out.weights)
    table = {
        "lambda": [path.lambdas[np.argmax(path.sizes <= each)] for each in sizes],
        "n_selected": sizes,
        "loss": losses,
        "difference": losses - losses.min(),
        "difference_se": errors,
        "chosen": sizes == size,
        "inputs": [labels[path.last_inputs(each)].tolist() for each in sizes],
    }
    inputs, network = inputs._replace(factor=inputs.factor * kept), uncompiled(network)
    return InputSelection(
        selected=labels[kept].tolist(),
        model=for_raw_data(network, model, inputs, response),
        path=pd.DataFrame(table)[::-1].reset_index(drop=True),
        classes=None if classes is None else list(classes),
        _norms=pd.DataFrame(path.norms, path.lambdas, labels),
        _names=names,
        _network=network,
        _inputs=inputs,
        _response=response,
    )


def _read_validation(data: Any, names: list[str] | None, classes: Any, n_inputs: int) -> Examples:
    if not isinstance(data, tuple | list) or len(data) not in (2, 3):
        raise TypeError("validation_data must be a tuple (X, y) or (X, y, sample_weight).")
    X = Table(data[0]).select(names) if names and is_table(data[0]) else data[0]
    rows, _, own_classes = read_rows(X, *data[1:], classes=classes, where=" of validation_data")
    if rows.x.shape[1] != n_inputs:
        raise ValueError(f"X of validation_data has {rows.x.shape[1]} columns, but X has {n_inputs}.")
    if classes is None and own_classes is not None:
        raise ValueError(
            f"y of validation_data holds labels such as {own_classes[0]!r}, but y holds numbers."
        )
    return rows
