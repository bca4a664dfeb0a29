"""Anderson mixing, which makes up for a Hessian that was taken somewhere else.

A lambda's next quadratic is set by its gradient and stretch. Of the last few that were tried, mixing
takes the combination whose optimality residuals come nearest to cancelling.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from penreg.compiled import kernel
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
    scratch: np.ndarray


def empty_history(lambdas: int, width: int) -> History:
    return History(
        np.zeros((lambdas, DEPTH + 1, 3 * width)), np.zeros(lambdas, dtype=np.int64), np.zeros(3 * width)
    )


@kernel
def mix(
    history: History,
    batch: Batch,
    rows: np.ndarray,
    residuals: np.ndarray,
    gradients: np.ndarray,
    stretch: np.ndarray,
) -> None:
    """Replace the batch's modelled gradients and stretches, given the true ones."""
    width, blocks, now = gradients.shape[1], stretch.shape[1], history.scratch
    length = 2 * width + blocks
    for i in range(len(rows)):
        k = rows[i]
        age, history.ages[k] = history.ages[k], history.ages[k] + 1
        past, last = history.rounds[k], history.rounds[k, DEPTH]
        # The middle row is the true gradient less the modelled one. `last` holds what mixing added
        # to the model, negated, so the difference is the change in the part that the Hessian misses.
        for j in range(width):
            now[j], now[width + j] = residuals[i, j], gradients[i, j] - batch.gradients[k, j]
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
