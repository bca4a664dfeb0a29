"""A Cholesky factor of the Hessian on the nonzero coefficients, kept from one lambda to the next."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from penreg.compiled import inner
from penreg.solver.kernels import blas, cholesky
from penreg.solver.kernels.hessians import Gram, dot

OFF_FACE = -1  # the piece of a coefficient that is at zero or at a bound
OUTSIDE = -1  # the position of a coefficient that is not in the factor
LEAST_PIVOT = 1e-11  # as a share of the diagonal; a smaller one marks a dependent column
PANEL = 48


class Factor(NamedTuple):
    lower: np.ndarray
    integers: np.ndarray  # the factor's size, and then room for BLAS's arguments
    members: np.ndarray  # the coefficient at each position
    queue: np.ndarray  # coefficients about to join
    position: np.ndarray  # by coefficient, as are the next five
    piece: np.ndarray
    bend: np.ndarray  # the penalty's curvature on that piece
    factored_bend: np.ndarray  # the curvature that the factor holds in its place
    sign: np.ndarray
    moved: np.ndarray  # changes not yet in the gradient
    tilt: np.ndarray  # by position from here on: the whole objective's slope
    direction: np.ndarray
    image: np.ndarray  # the factored matrix times the direction
    newton: np.ndarray
    former: np.ndarray  # the previous `newton`


def empty_factor(count: int) -> Factor:
    lower, integers = np.empty((count + 1, count + 1)), np.zeros(4, dtype=np.int64)
    return Factor(lower, integers, *np.full((4, count + 1), OUTSIDE), *np.zeros((9, count + 1)))


@inner
def is_stale(work: Factor, j: int) -> bool:
    """Whether a member has left the face, or its curvature has drifted too far for a good preconditioner."""
    root = work.lower[work.position[j], work.position[j]]
    return work.piece[j] == OFF_FACE or abs(work.bend[j] - work.factored_bend[j]) > 0.05 * root * root


@inner
def remove(work: Factor, position: int) -> None:
    size = work.integers[0] - 1
    cholesky.delete_row(work.lower, size + 1, position, work.newton, work.former)
    work.position[work.members[position]] = OUTSIDE
    for i in range(position, size):
        work.members[i], work.tilt[i] = work.members[i + 1], work.tilt[i + 1]
        work.position[work.members[i]] = i
    work.integers[0] = size


@inner
def remove_stale(work: Factor) -> None:
    """Take out the stale members: one by one, or with the whole tail if that is cheaper to factor again."""
    size = keep = work.integers[0]
    count, best, rotations = 0, 0.0, 0.0
    for position in range(size - 1, -1, -1):
        if is_stale(work, work.members[position]):
            work.queue[count] = position
            count += 1
            rotations += (size - position) * (size - position / 2)
            saving = rotations - (size - position - count) * size * (size / 10 + 4)
            if saving >= best:
                keep, best = position, saving
    for position in range(keep, size):
        work.position[work.members[position]] = OUTSIDE
    work.integers[0] = keep
    for k in range(count):
        if work.queue[k] < keep:
            remove(work, work.queue[k])


@inner
def append(work: Factor, hessian: Gram, count: int) -> float:
    """Add the queued coefficients, except any that depend on the members.

    Return the last pivot. If that coefficient was refused, its solved row is left after the factor.
    """
    lower, pivot = work.lower, 0.0
    for top in range(0, count, PANEL):
        base, rows = work.integers[0], min(PANEL, count - top)
        for k in range(rows):
            source, row = hessian.matrix[work.queue[top + k]], lower[base + k]
            for i in range(base):
                row[i] = source[np.uint64(work.members[i])]
        solved = base if rows > 2 and base > 32 else 0
        if solved:
            blas.forward_rows(lower, base, rows, work.integers[1:])
        for k in range(rows):
            j, size = work.queue[top + k], work.integers[0]
            row = lower[size]
            for i in range(base if size < base + k else 0):
                row[i] = lower[base + k, i]
            for i in range(base, size):
                row[i] = hessian.matrix[j, work.members[i]]
            cholesky.forward(lower, solved, size, row)
            pivot = hessian.diagonal[j] - dot(row, row, size)
            # A concave piece is left out of the factor if it would make that indefinite, or nearly.
            work.factored_bend[j] = work.bend[j] if work.bend[j] > -0.9 * pivot else max(work.bend[j], 0.0)
            if pivot < -LEAST_PIVOT * hessian.diagonal[j]:  # earlier concave members overdrew it
                work.factored_bend[j] = max(work.bend[j], -2 * pivot)
            pivot += work.factored_bend[j]
            if pivot > LEAST_PIVOT * hessian.diagonal[j]:
                row[size] = np.sqrt(pivot)
                work.members[size], work.position[j], work.integers[0] = j, size, size + 1
    return pivot
