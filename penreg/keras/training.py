"""Training along the path, by proximal gradient descent that finds its own step."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from penreg.keras.examples import Examples
from penreg.keras.network import first_dense, outputs_of, row_losses
from penreg.keras.proximal import proximal_step
from penreg.penalties import Penalty
from penreg.progress import Progress

BETA_1, BETA_2 = 0.9, 0.99  # Adam's decay rates, of the mean gradient and of its mean square
FIRST_RIDGE = 6.0  # times that of later layers: it keeps the first weights where a concave penalty is steep
WIDE_LAYER = 32  # inputs of a later layer, past which its steps shrink so that their sum does not grow


class ProximalAdam(keras.optimizers.Optimizer):
    """Adam with one second moment for each tensor, followed by the proximal steps of the penalties.

    All weights of a tensor then share a step size. Unlike with Adam itself, the fixed points are therefore
    stationary for ``loss / unit``, plus the penalty on the norms of the `first` kernel's rows, plus a ridge.
    The rate falls to zero in the second half of each round of `steps`, which averages out the batches' noise.

    `lambda_`, `ridge`, `unit` and `kept` are variables, so changing them compiles nothing.
    """

    def __init__(self, first: Any, penalty: Penalty, steps: int) -> None:
        super().__init__(learning_rate=0.0, name="proximal_adam")
        self.first_path, self.penalty, self.steps = first.path, penalty, steps
        self.n_inputs = first.shape[0]

    def build(self, variables: list[Any]) -> None:
        if self.built:
            return
        super().build(variables)
        self.first = [each.path for each in variables].index(self.first_path)
        self.momentums = [self.add_variable_from_reference(each, "mean") for each in variables]
        self.velocities = [self.add_variable((), dtype=each.dtype, name="square") for each in variables]
        dtype = variables[self.first].dtype
        self.lambda_ = self.add_variable((), dtype=dtype, name="lambda")
        self.ridge = self.add_variable((), dtype=dtype, name="ridge")
        self.unit = self.add_variable((), "ones", dtype=dtype, name="unit")
        self.kept = self.add_variable((self.n_inputs, 1), "ones", dtype=dtype, name="kept")

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        position = self._get_variable_index(variable)
        gradient = gradient / self.unit.value
        mean = BETA_1 * self.momentums[position].value + (1 - BETA_1) * gradient
        square = BETA_2 * self.velocities[position].value + (1 - BETA_2) * ops.mean(gradient * gradient)
        self.assign(self.momentums[position], mean)
        self.assign(self.velocities[position], square)

        done = ops.cast(self.iterations % self.steps, variable.dtype) / self.steps
        rate = ops.cast(learning_rate, variable.dtype) * ops.minimum(2 - 2 * done, 1.0)
        is_kernel = len(variable.shape) > 1
        if is_kernel and position != self.first:
            rate = rate * min(WIDE_LAYER / variable.shape[0], 1) ** 0.5
        step = rate / (ops.sqrt(square) + 1e-8)
        moved = variable.value - step * mean
        if is_kernel or variable.name == "gamma":
            moved = moved / (1 + step * self.ridge.value * (FIRST_RIDGE if position == self.first else 1))
        if position == self.first:
            rows, lambda_ = moved * self.kept.value, self.lambda_.value
            moved = ops.cond(
                lambda_ > 0, lambda: proximal_step(rows, self.penalty, lambda_, step, 1), lambda: rows
            )
        self.assign(variable, moved)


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


FIRST_LAMBDA = 0.25  # over the root of the number of rows: well under the gradient of a useless input
GROWTH = 1.3
MOST_LAMBDAS = 80
WARM_UP_ROUNDS = 2
RIDGE = 0.05  # times lambda, on every layer, so that later layers cannot undo the penalty by growing
RIDGE_DECAY = 2.5  # from one round of a refit to the next
MOST_REFIT_ROUNDS = 8
REFIT_RATE = 0.5  # times the learning rate


class LassoPath(NamedTuple):
    lambdas: np.ndarray
    norms: np.ndarray  # lambdas by inputs
    states: dict[int, Snapshot]  # the last network of each size

    @property
    def sizes(self) -> np.ndarray:
        return np.count_nonzero(self.norms, axis=1)

    def last_inputs(self, size: int) -> np.ndarray:
        """A mask of the last `size` inputs to leave the path. Ties go to the larger norm before."""
        kept = np.zeros(self.norms.shape[1], bool)
        kept[np.lexsort(-self.norms)[:size]] = True
        return kept

    def start(self, size: int) -> tuple[Snapshot, float]:
        """Where a refit starts: the last network with more inputs, and half of its ridge."""
        at = np.flatnonzero(self.sizes >= min(size + 1, self.sizes[0]))[-1]
        return self.states[self.sizes[at]], RIDGE * self.lambdas[max(at, 1)] / 2


class Refit(NamedTuple):
    losses: np.ndarray  # of each held-out row
    ridge: float
    state: Snapshot


def walk(trainer: Trainer, rows: Examples, progress: Progress) -> LassoPath:
    """Raise lambda until no input is left. Lowering it would miss inputs with no linear effect."""
    trainer.calibrate(rows)
    kept, first = np.ptp(rows.x, axis=0) > 0, FIRST_LAMBDA / math.sqrt(len(rows.x))
    for _ in range(WARM_UP_ROUNDS):
        trainer.train(rows, kept, ridge=RIDGE * first)
    lambdas, norms, states = [], [], {}
    for lambda_ in [0.0, *first * GROWTH ** np.arange(MOST_LAMBDAS)]:
        if lambda_:
            trainer.train(rows, kept, lambda_=lambda_, ridge=RIDGE * lambda_)
        lambdas.append(lambda_)
        norms.append(trainer.norms())
        kept = norms[-1] > 0
        states[int(kept.sum())] = trainer.save()
        # The end is not known ahead. It usually comes before a lambda of 1, and the refits follow.
        ahead = max(round(-math.log(lambda_ or first, GROWTH)), 1)
        progress.total = progress.done + ahead + len(states)
        progress.note(f"{kept.sum()} inputs left")
        progress.advance(1)
        if not kept.any():
            return LassoPath(np.array(lambdas), np.array(norms), states)
    raise ValueError(
        f"{kept.sum()} inputs are left at a lambda of {lambdas[-1]:.3g}. Does a constraint on the first "
        "layer keep its weights from zero?"
    )


def refit(
    trainer: Trainer, kept: np.ndarray, state: Snapshot, ridge: float, training: Examples, held_out: Examples
) -> Refit:
    """Train the kept inputs without the group penalty, lowering the ridge while the held-out loss falls.

    The path's own networks are shrunk too far, or fit the noise, to compare sets of inputs by.
    """
    trainer.restore(state)
    best = None
    for _ in range(MOST_REFIT_ROUNDS):
        trainer.train(training, kept, ridge=ridge, relative_rate=REFIT_RATE)
        losses = trainer.losses(held_out)
        if best is not None and held_out.weights @ (losses - best.losses) >= 0:
            break
        best = Refit(losses, ridge, trainer.save())
        ridge /= RIDGE_DECAY
    assert best is not None
    return best


def compare(refits: dict[int, Refit], weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sizes, rising, with their held-out losses and the standard errors of their excess over the least."""
    sizes, shares = np.array(sorted(refits)), weights / weights.sum()
    losses = np.array([refits[size].losses for size in sizes])
    means = losses @ shares
    excess = losses - losses[means.argmin()]
    return sizes, means, np.sqrt((excess - (excess @ shares)[:, None]) ** 2 @ shares**2)


def choose(
    trainer: Trainer,
    path: LassoPath,
    training: Examples,
    held_out: Examples,
    standard_errors: float,
    progress: Progress,
) -> tuple[int, dict[int, Refit]]:
    """The fewest inputs that do about as well as the best. Sizes that the path skipped there are bisected.

    A set may win only because its training went better. So the choice is also tried without its weakest
    input, starting from its own weights.
    """
    refits: dict[int, Refit] = {}
    pending, tried_smaller = {size: path.start(size) for size in path.states}, {0}
    while pending:
        progress.total = progress.done + len(pending)
        for size, start in sorted(pending.items()):
            progress.note(f"refitting {size} inputs")
            new = refit(trainer, path.last_inputs(size), *start, training, held_out)
            refits[size] = min(refits.get(size, new), new, key=lambda each: held_out.weights @ each.losses)
            progress.advance(1)
        sizes, means, errors = compare(refits, held_out.weights)
        at = int(np.argmax(means - means.min() <= standard_errors * errors))
        chosen = int(sizes[at])
        halfway = {int(chosen + other) // 2 for other in sizes[max(at - 1, 0) : at + 2]}
        pending = {size: path.start(size) for size in halfway - set(refits)}
        if not pending and chosen not in tried_smaller:
            tried_smaller.add(chosen)
            pending = {chosen - 1: (refits[chosen].state, refits[chosen].ridge)}
    return chosen, refits
