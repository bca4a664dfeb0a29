"""The exact finish for a piecewise quadratic penalty on single coefficients.

While every nonzero coefficient keeps its sign and piece (its "face"), the objective is quadratic
and one linear solve minimizes it. A step is cut where it first leaves the face, so the objective
only falls and the fit stays in the basin that it started in.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from penreg.compiled import inner
from penreg.solver.kernels import cholesky, shapes
from penreg.solver.kernels.coordinates import Terms
from penreg.solver.kernels.hessians import Gram, add_multiple, clear, dot

OFF_FACE = -1
OUTSIDE = -1  # the position of a coefficient that is not in the factor
LEAST_PIVOT = 1e-11  # as a share of the diagonal; a smaller one marks a dependent or concave direction
PANEL = 48


class Factor(NamedTuple):
    """The Cholesky factor of the face's Hessian, kept from one lambda to the next, and its scratch space."""

    lower: np.ndarray
    size: np.ndarray  # one entry
    members: np.ndarray  # the coefficient at each position
    position: np.ndarray  # by coefficient, as are the next six
    piece: np.ndarray
    bend: np.ndarray  # the penalty's curvature on the face
    factored_bend: np.ndarray  # the same, when the coefficient joined the factor
    slope: np.ndarray  # the whole objective's slope
    moved: np.ndarray  # changes not yet in the gradient
    sign: np.ndarray
    queue: np.ndarray
    direction: np.ndarray
    spare: np.ndarray
    integers: np.ndarray


def empty_factor(count: int) -> Factor:
    members, position, piece, queue = np.full((4, count + 1), OUTSIDE)
    bend, factored, slope, moved, sign, direction, spare = np.zeros((7, count + 1))
    lower = np.empty((count + 1, count + 1))
    size, integers = np.zeros(1, dtype=np.int64), np.zeros(3, dtype=np.int64)
    return Factor(
        lower,
        size,
        members,
        position,
        piece,
        bend,
        factored,
        slope,
        moved,
        sign,
        queue,
        direction,
        spare,
        integers,
    )


@inner
def survey(work: Factor, terms: Terms, coefs: np.ndarray, lambda_: float, stretch: np.ndarray) -> float:
    """Note each coefficient's piece. Return the cost of factoring that face, in multiplications."""
    on_face = missing = 0
    for j in range(len(coefs)):
        b, t = coefs[j], terms.l1[j] * lambda_
        work.piece[j] = OFF_FACE
        if (b != 0 or t == 0) and terms.lower[j] < b < terms.upper[j]:
            work.piece[j], work.sign[j] = (
                shapes.piece_at(terms.shape, stretch[j] * abs(b), t),
                1 if b > 0 else -1,
            )
            work.bend[j] = terms.l2[j] * lambda_ + stretch[j] * terms.shape.quadratic[work.piece[j]]
            on_face += 1
            missing += work.position[j] == OUTSIDE or work.bend[j] != work.factored_bend[j]
    return missing * on_face * (on_face / 12 + 4)


@inner
def remove(work: Factor, position: int) -> None:
    size = work.size[0]
    cholesky.delete_row(work.lower, size, position, work.direction, work.spare)
    work.position[work.members[position]] = OUTSIDE
    for i in range(position, size - 1):
        work.members[i] = work.members[i + 1]
        work.position[work.members[i]] = i
    work.size[0] = size - 1


@inner
def remove_stale(work: Factor) -> None:
    """Take out members that left the face or changed piece: one by one, or with the whole tail if cheaper."""
    size = work.size[0]
    keep, least, rotations = size, 0.0, 0.0
    for position in range(size - 1, -1, -1):
        j = work.members[position]
        if work.piece[j] == OFF_FACE or work.bend[j] != work.factored_bend[j]:
            rotations += (size - position) * (size - position / 2)
            saving = rotations - (size - position - 1) * size * (size / 8 + 4)
            if saving > least:
                keep, least = position, saving
    work.size[0] = keep
    for position in range(size - 1, -1, -1):
        j = work.members[position]
        if position >= keep:
            work.position[j] = OUTSIDE
        elif work.piece[j] == OFF_FACE or work.bend[j] != work.factored_bend[j]:
            remove(work, position)


@inner
def append(work: Factor, hessian: Gram, count: int) -> float:
    """Add the queued coefficients, except any that would make the factor indefinite.

    Return the last pivot. If that one was refused, its solved row is left after the factor.
    """
    lower, pivot = work.lower, 0.0
    for top in range(0, count, PANEL):
        base, rows = work.size[0], min(PANEL, count - top)
        for k in range(rows):
            source, row = hessian.matrix[work.queue[top + k]], lower[base + k]
            for i in range(base):
                row[i] = source[np.uint64(work.members[i])]
        solved = base if rows > 2 and base > 32 else 0
        if solved:
            cholesky.forward_rows(lower, base, rows, work.integers)
        for k in range(rows):
            j, size = work.queue[top + k], work.size[0]
            row = lower[size]
            if size < base + k:
                for i in range(base):
                    row[i] = lower[base + k, i]
            for i in range(base, size):
                row[i] = hessian.matrix[j, work.members[i]]
            cholesky.forward(lower, solved, size, row)
            pivot = hessian.diagonal[j] + work.bend[j] - dot(row, row, size)
            if pivot > LEAST_PIVOT * hessian.diagonal[j]:
                row[size], work.factored_bend[j] = np.sqrt(pivot), work.bend[j]
                work.members[size], work.position[j], work.size[0] = j, size, size + 1
    return pivot


@inner
def advance(
    work: Factor,
    terms: Terms,
    coefs: np.ndarray,
    lambda_: float,
    stretch: np.ndarray,
    count: int,
    step: float,
) -> tuple[float, int]:
    """Move the first `count` members along `direction`, by `step` or to the edge of the face.

    Return the step taken, and the coefficient that reached an edge (or OUTSIDE).
    """
    shape, blocker, landing, next_piece = terms.shape, OUTSIDE, 0.0, OFF_FACE
    for i in range(count):
        j, heading = work.members[i], work.direction[i]
        edge, beyond, t = terms.upper[j] if heading > 0 else terms.lower[j], OFF_FACE, terms.l1[j] * lambda_
        outward = heading * work.sign[j] > 0
        if t > 0 and not (outward and work.piece[j] == 2):
            knot = shape.start[work.piece[j] + outward] * t / stretch[j]
            if not outward or knot < abs(edge):
                edge = work.sign[j] * knot if knot else 0.0
                beyond = work.piece[j] + (1 if outward else -1) if knot else OFF_FACE
        if abs(heading) * step > abs(edge - coefs[j]):
            step, blocker, landing, next_piece = abs((edge - coefs[j]) / heading), j, edge, beyond
    for i in range(count):
        j = work.members[i]
        new = landing if j == blocker else coefs[j] + step * work.direction[i]
        new = min(max(new, terms.lower[j]), terms.upper[j])
        work.moved[j] += new - coefs[j]
        coefs[j] = new
    if blocker != OUTSIDE:
        work.piece[blocker] = next_piece
        work.bend[blocker] = terms.l2[blocker] * lambda_ + stretch[blocker] * shape.quadratic[next_piece]
    return step, blocker


@inner
def face_slope(work: Factor, terms: Terms, j: int, b: float, g: float, lambda_: float) -> float:
    return g + work.bend[j] * b + work.sign[j] * terms.shape.linear[work.piece[j]] * terms.l1[j] * lambda_


@inner
def finish(
    work: Factor,
    hessian: Gram,
    terms: Terms,
    coefs: np.ndarray,
    gradient: np.ndarray,
    lambda_: float,
    stretch: np.ndarray,
    target: float,
) -> float:
    """Descend to the minimum of the face that `survey` noted, or of one next to it. Return the cost."""
    width = len(coefs)
    remove_stale(work)
    clear(work.moved)
    # Coefficients on the last piece seldom change, so they go first and are seldom rotated.
    queued = 0
    for piece in range(2, -1, -1):
        for j in range(width):
            if work.piece[j] == piece:
                work.slope[j] = face_slope(work, terms, j, coefs[j], gradient[j], lambda_)
                if work.position[j] == OUTSIDE:
                    work.queue[queued] = j
                    queued += 1
    cost = queued * (work.size[0] + queued) ** 2 / 12
    settled, stray = False, 0
    for _ in range(4 * width + 8):
        pivot = append(work, hessian, queued)
        size = work.size[0]
        cost += size * size
        if settled and work.position[work.queue[0]] == OUTSIDE:
            # Along a refused coefficient, with the members following, the objective is flat or
            # concave. So go downhill that way, which leaves the members' own slopes as they are.
            j = work.queue[0]
            heading = -1.0 if work.slope[j] > 0 else 1.0
            for i in range(size):
                work.direction[i] = -heading * work.lower[size, i]
            work.members[size], work.direction[size] = j, heading
            count, step = size + 1, abs(work.slope[j]) / max(pivot, 1e-3 * LEAST_PIVOT * hessian.diagonal[j])
        else:
            for i in range(size):
                work.direction[i] = -work.slope[work.members[i]]
            cholesky.forward(work.lower, 0, size, work.direction)
            count, step = size, 1.0
        cholesky.backward(work.lower, size, work.direction)
        step, blocker = advance(work, terms, coefs, lambda_, stretch, count, step)
        if count == size:
            for i in range(size):
                work.slope[work.members[i]] *= 1 - step
        settled, queued = blocker == OUTSIDE, 0
        if cost > 5e8:  # hand back in time for Ctrl-C
            break
        if not settled:
            if work.position[blocker] != OUTSIDE:
                remove(work, work.position[blocker])
            stray = 0
        else:
            blocker = width
        # Queue the blocker on its new piece or, once the members have settled, a refused coefficient.
        for j in range(stray if settled else blocker, width if settled else blocker + 1):
            if work.piece[j] != OFF_FACE and work.position[j] == OUTSIDE:
                g = gradient[j] + dot(hessian.matrix[j], work.moved, width)
                work.slope[j] = face_slope(work, terms, j, coefs[j], g, lambda_)
                if not settled or abs(work.slope[j]) > 0.1 * target * terms.spread[j]:
                    work.queue[0], queued, stray = j, 1, j + 1 if settled else 0
                    break
        if settled and not queued:
            break
    for j in range(width):
        if work.moved[j] != 0:
            add_multiple(gradient, hessian.matrix[j], work.moved[j], width)
    return cost + work.size[0] * width
