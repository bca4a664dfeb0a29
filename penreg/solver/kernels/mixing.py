"""Anderson mixing, which makes up for a Hessian that was taken somewhere else.

A lambda's next quadratic is set by its gradient and stretch. Of the last few that were tried, mixing
takes the combination whose optimality residuals come nearest to cancelling.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from penreg.compiled import kernel
from penreg.solver.kernels.coordinates import Terms, measure
from penreg.solver.kernels.descent import Batch
from penreg.solver.kernels.hessians import add_multiple, dot

DEPTH = 4


class History(NamedTuple):
    """For each lambda, DEPTH differences between rounds, and then the last round itself.

    Each is a row of residuals, a row of gradient corrections and a row of stretches. The differences
    are kept with orthonormal residuals, so that the least-squares fit is a projection.
    """

    rounds: np.ndarray
    ages: np.ndarray  # the rounds that each lambda has had
    residuals: np.ndarray  # each lambda's latest
    worst: np.ndarray  # the largest of those
    least: np.ndarray  # the least that this has been
    scratch: np.ndarray


def empty_history(lambdas: int, width: int) -> History:
    rounds, ages = np.zeros((lambdas, DEPTH + 1, 3 * width)), np.zeros(lambdas, dtype=np.int64)
    worst, least = np.full((2, lambdas), np.inf)
    return History(rounds, ages, np.empty((lambdas, width)), worst, least, np.zeros(3 * width))


@kernel
def review(
    layout: Any,
    terms: Terms,
    batch: Batch,
    rows: np.ndarray,
    gradients: np.ndarray,
    stretch: np.ndarray,
    targets: np.ndarray,
    max_iter: int,
    history: History,
) -> tuple[int, int, int]:
    """Given these rows' true gradients, move the rows that need another round to the front.

    Return their count, how many of them are gaining slowly, and the first row that is given up.
    """
    count = slow = 0
    for i in range(len(rows)):
        k, residuals = rows[i], history.residuals[rows[i]]
        worst = measure(layout, terms, batch.coefs[k], gradients[i], batch.lambdas[k], stretch[i], residuals)
        if worst <= 0.9 * targets[k]:
            continue
        if not worst < 30 * history.least[k] + 1e3 * targets[k] or batch.iterations[k] >= max_iter:
            return count, slow, k
        slow += worst > 0.3 * history.least[k]
        history.worst[k], history.least[k] = worst, min(worst, history.least[k])
        for j in range(gradients.shape[1]):
            gradients[count, j] = gradients[i, j]
        for j in range(stretch.shape[1]):
            stretch[count, j] = stretch[i, j]
        rows[count] = k
        count += 1
    return count, slow, len(targets)


@kernel
def mix(history: History, batch: Batch, rows: np.ndarray, gradients: np.ndarray, stretch: np.ndarray) -> None:
    """Replace the batch's modelled gradients and stretches, given the true ones that were just reviewed."""
    width, blocks, now = gradients.shape[1], stretch.shape[1], history.scratch
    length = 2 * width + blocks
    for i in range(len(rows)):
        k = rows[i]
        age, history.ages[k] = history.ages[k], history.ages[k] + 1
        past, last = history.rounds[k], history.rounds[k, DEPTH]
        # The middle row is the true gradient less the modelled one. `last` holds what mixing added
        # to the model, negated, so the difference is the change in the part that the Hessian misses.
        for j in range(width):
            now[j], now[width + j] = history.residuals[k, j], gradients[i, j] - batch.gradients[k, j]
        for j in range(blocks):
            now[2 * width + j] = stretch[i, j]
        known = min(age, DEPTH)
        if age:
            slot = (age - 1) % DEPTH
            newest = past[slot]
            for j in range(length):
                newest[j] = now[j] - last[j]
            before = dot(newest, newest, width)
            for other in range(known):
                if other != slot:
                    add_multiple(newest, past[other], -dot(newest, past[other], width), length)
            after = dot(newest, newest, width)
            scale = 1 / np.sqrt(after) if after > 1e-8 * before else 0.0
            for j in range(length):
                newest[j] *= scale
        for j in range(length):
            last[j] = now[j]
        for j in range(width):
            now[width + j] = 0.0
        for other in range(known):
            add_multiple(now, past[other], -dot(now, past[other], width), length)
        for j in range(width):
            batch.gradients[k, j] = gradients[i, j] + now[width + j]
            last[width + j] = -now[width + j]
        for j in range(blocks):
            batch.stretch[k, j] = min(max(now[2 * width + j], stretch[i, j] / 2), 2 * stretch[i, j])
