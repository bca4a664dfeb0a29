"""The exact finish for a piecewise quadratic penalty on single coefficients.

While every nonzero coefficient keeps its sign and piece (its "face"), the objective is quadratic,
and one solve with the factor minimizes it. When pieces change on the way, the same factor
preconditions conjugate gradients. Each step stops at the first minimum along its line, so the
objective only falls and the fit stays in the basin that it started in.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from penreg.compiled import inner, typed_int
from penreg.solver.kernels import cholesky, shapes
from penreg.solver.kernels.coordinates import Point, Terms
from penreg.solver.kernels.factor import OFF_FACE, OUTSIDE, Factor, append, is_stale, remove, remove_stale
from penreg.solver.kernels.hessians import Gram, add_multiple, clear, dot

MOST_CONJUGATE_STEPS = 8  # then it is better to sweep, and to bring the factor up to date


@inner
def survey(work: Factor, terms: Terms, at: Point) -> float:
    """Note each coefficient's piece. Return the cost of factoring that face, in multiplications."""
    on_face = missing = 0
    for j in range(len(at.coefs)):
        b, t = at.coefs[j], terms.l1[j] * at.lambda_
        work.piece[j] = OFF_FACE
        if (b != 0 or t == 0) and terms.lower[j] < b < terms.upper[j]:
            piece = shapes.piece_at(terms.shape, at.stretch[j] * abs(b), t)
            work.piece[j], work.sign[j] = piece, 1 if b > 0 else -1
            work.bend[j] = terms.l2[j] * at.lambda_ + at.stretch[j] * terms.shape.quadratic[piece]
            on_face += 1
            missing += work.position[j] == OUTSIDE or is_stale(work, j)
    return missing * on_face * (on_face / 12 + 4)


@inner
def face_slope(work: Factor, terms: Terms, at: Point, j: int, gradient: float) -> float:
    linear = terms.shape.linear[work.piece[j]] * terms.l1[j] * at.lambda_
    return gradient + work.bend[j] * at.coefs[j] + work.sign[j] * linear


@inner
def line_search(work: Factor, terms: Terms, at: Point, count: int, least_curvature: float) -> int:
    """Move the first `count` positions along `direction`, through any knots, to the first minimum.

    Return the position that stopped it earlier by reaching zero or a bound, or else OUTSIDE.
    """
    shape, coefs = terms.shape, at.coefs
    for _ in range(4 * count + 1):
        falling = curvature = 0.0
        step, blocker, landing, next_piece = np.inf, OUTSIDE, 0.0, OFF_FACE
        for i in range(count):
            j, heading = work.members[i], work.direction[i]
            falling -= work.tilt[i] * heading
            curvature += heading * (work.image[i] + (work.bend[j] - work.factored_bend[j]) * heading)
            edge, beyond = terms.upper[j] if heading > 0 else terms.lower[j], OFF_FACE
            t, outward = terms.l1[j] * at.lambda_, heading * work.sign[j] > 0
            if t > 0 and not (outward and work.piece[j] == 2):
                knot = shape.start[work.piece[j] + outward] * t / at.stretch[j]
                if not outward or knot < abs(edge):
                    edge = work.sign[j] * knot if knot else 0.0
                    beyond = work.piece[j] + (1 if outward else -1) if knot else OFF_FACE
            if abs(heading) * step > abs(edge - coefs[j]):
                step, blocker, landing, next_piece = abs((edge - coefs[j]) / heading), i, edge, beyond
        if not falling > 0:
            break
        if max(curvature, least_curvature) * step > falling:
            step, blocker = falling / max(curvature, least_curvature), OUTSIDE
        if step == np.inf:
            break
        for i in range(count):
            j, heading = work.members[i], work.direction[i]
            new = (
                landing
                if i == blocker
                else min(max(coefs[j] + step * heading, terms.lower[j]), terms.upper[j])
            )
            work.moved[j] += new - coefs[j]
            work.tilt[i] += step * (work.image[i] + (work.bend[j] - work.factored_bend[j]) * heading)
            coefs[j] = new
        if blocker == OUTSIDE:
            break
        j = work.members[blocker]
        work.piece[j] = next_piece
        if next_piece == OFF_FACE:
            return blocker
        work.bend[j] = terms.l2[j] * at.lambda_ + at.stretch[j] * shape.quadratic[next_piece]
    return OUTSIDE


@inner
def conjugate_direction(work: Factor, previous: float) -> float:
    """Set the next direction by Polak and Ribiere's rule. Pass what this last returned, or 0 to restart."""
    size = work.integers[0]
    for i in range(size):
        work.former[i], work.newton[i] = work.newton[i], -work.tilt[i]
    cholesky.forward(work.lower, 0, size, work.newton)
    cholesky.backward(work.lower, size, work.newton)
    decrement = -dot(work.tilt, work.newton, size)
    carry = max((decrement + dot(work.tilt, work.former, size)) / previous, 0.0) if previous > 0 else 0.0
    for i in range(size):
        work.direction[i] = work.newton[i] + carry * work.direction[i]
        work.image[i] = carry * work.image[i] - work.tilt[i]
    return decrement


@inner
def dependent_direction(work: Factor, j: int, slope: float, pivot: float) -> None:
    """Trade a coefficient that the factor just refused against the members that it depends on, downhill."""
    size, heading = work.integers[0], -1.0 if slope > 0 else 1.0
    for i in range(size):
        work.direction[i], work.image[i] = -heading * work.lower[size, i], 0.0
    cholesky.backward(work.lower, size, work.direction)
    work.members[size], work.direction[size], work.image[size] = j, heading, pivot * heading


def finish(
    work: Factor, layout: Any, hessian: Gram, terms: Terms, at: Point, target: float, worst: float
) -> float:
    """Descend to the minimum of the face that `survey` noted, or of one next to it. Return the cost."""
    width, queued = len(at.coefs), typed_int(0)
    remove_stale(work)
    clear(work.moved)
    for piece in range(2, -1, -1):  # the last piece's coefficients seldom change, so they go first
        for j in range(width):
            if work.piece[j] == piece and work.position[j] == OUTSIDE:
                work.queue[queued] = j
                queued += 1
    expected = work.integers[0] + queued
    append(work, hessian, queued)
    for i in range(work.integers[0]):
        work.tilt[i] = face_slope(work, terms, at, work.members[i], at.gradient[work.members[i]])
    cost, previous, steps = queued * expected**2 / 12, 0.0, 0
    candidate = 0 if work.integers[0] < expected else width
    while cost < 5e8 and steps < MOST_CONJUGATE_STEPS:  # the cost is capped for the sake of Ctrl-C
        size = count = work.integers[0]
        cost += size * size + 100
        unsettled, least_curvature = False, 0.0
        for i in range(size):
            unsettled |= abs(work.tilt[i]) > 0.3 * target * terms.spread[work.members[i]]
        if unsettled:
            previous, steps = conjugate_direction(work, previous), steps + 1
        else:
            while candidate < width and (work.piece[candidate] == OFF_FACE or work.position[candidate] >= 0):
                candidate += 1
            if candidate == width:
                break
            j, candidate, previous = candidate, candidate + 1, 0.0
            gradient = at.gradient[j] + dot(hessian.matrix[j], work.moved, width)
            work.tilt[size], work.queue[0] = face_slope(work, terms, at, j, gradient), j
            if abs(work.tilt[size]) <= 0.3 * target * terms.spread[j]:
                continue
            pivot = append(work, hessian, typed_int(1))
            if work.position[j] != OUTSIDE:
                continue
            dependent_direction(work, j, work.tilt[size], pivot)
            count, least_curvature = size + 1, 1e-14 * hessian.diagonal[j]
        blocker = line_search(work, terms, at, count, least_curvature)
        if blocker != OUTSIDE:
            previous, steps, candidate = 0.0, 0, candidate - (count > size)
            if blocker < size:
                remove(work, blocker)
    for j in range(width):
        if work.moved[j] != 0:
            add_multiple(at.gradient, hessian.matrix[j], work.moved[j], width)
    return cost + work.integers[0] * width
