"""The path from all inputs to none, and the choice among its sets of inputs."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from penreg.keras.selection.rows import Examples
from penreg.keras.selection.trainer import Snapshot, Trainer
from penreg.progress import Progress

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
