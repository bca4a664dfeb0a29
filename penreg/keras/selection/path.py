"""The path from all inputs to none, and the choice among its sets of inputs."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from penreg.keras.selection.rows import Rows
from penreg.keras.selection.trainer import State, Trainer
from penreg.progress import Progress

FIRST_LAMBDA = 0.25  # over the root of the number of rows: well under the gradient of a useless input
GROWTH = 1.3
MOST_LAMBDAS = 80
WARM_UP_ROUNDS = 2
RIDGE = 0.05  # times lambda, on every layer, so that later layers pay for growing
RIDGE_DECAY = 2.5  # from one round of a refit to the next
MOST_REFIT_ROUNDS = 8
REFIT_SPEED = 0.5  # times the learning rate


class Path(NamedTuple):
    lambdas: np.ndarray
    norms: np.ndarray  # lambdas by inputs
    states: dict[int, State]  # the last network of each size

    @property
    def sizes(self) -> np.ndarray:
        return np.count_nonzero(self.norms, axis=1)

    def strongest(self, size: int) -> np.ndarray:
        """A mask of the inputs that last longest. Those that leave together rank by their norms before."""
        kept = np.zeros(self.norms.shape[1], bool)
        kept[np.lexsort(-self.norms)[:size]] = True
        return kept


class Refit(NamedTuple):
    losses: np.ndarray  # of each held-out row
    ridge: float
    state: State


def walk(trainer: Trainer, rows: Rows, progress: Progress) -> Path:
    """Raise lambda until no input is left. Going the other way would miss inputs with no linear effect."""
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
            return Path(np.array(lambdas), np.array(norms), states)
    raise ValueError(
        f"{kept.sum()} inputs are left at a lambda of {lambdas[-1]:.3g}. Does a constraint on the first "
        "layer keep its weights from zero?"
    )


def refit(trainer: Trainer, path: Path, size: int, training: Rows, held_out: Rows) -> Refit:
    """Train the strongest inputs without the group penalty, easing the ridge while the held-out loss falls.

    The path's own networks are shrunk too far, or fit the noise, to compare sets of inputs by.
    """
    start = np.flatnonzero(path.sizes >= min(size + 1, path.sizes[0]))[-1]
    trainer.restore(path.states[path.sizes[start]])
    ridge, best = RIDGE * max(path.lambdas[start], path.lambdas[1]) / 2, None
    for _ in range(MOST_REFIT_ROUNDS):
        trainer.train(training, path.strongest(size), ridge=ridge, speed=REFIT_SPEED)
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
    trainer: Trainer, path: Path, training: Rows, held_out: Rows, standard_errors: float, progress: Progress
) -> tuple[int, dict[int, Refit]]:
    """The fewest inputs that do about as well as the best. Sizes that the path skipped there are bisected."""
    refits: dict[int, Refit] = {}
    pending = set(path.states)
    while True:
        progress.total = progress.done + len(pending)
        for size in sorted(pending):
            progress.note(f"refitting {size} inputs")
            refits[size] = refit(trainer, path, size, training, held_out)
            progress.advance(1)
        sizes, means, errors = compare(refits, held_out.weights)
        at = int(np.argmax(means - means.min() <= standard_errors * errors))
        pending = {int(sizes[at] + other) // 2 for other in sizes[max(at - 1, 0) : at + 2]} - set(refits)
        if not pending:
            return int(sizes[at]), refits
