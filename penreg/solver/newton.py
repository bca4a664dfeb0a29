"""Newton steps on single coefficients, by a Cholesky factor that is updated along the path."""

from __future__ import annotations

import numpy as np

from penreg.compiled import as_int, inner
from penreg.compiled.structs import Failures, Floats, aligned, routine
from penreg.compiled.vectors import add_multiple, clear, copy, dot, forward_rows
from penreg.penalties import Lasso
from penreg.solver.quadratic import (
    LARGE,
    LEAST_PIVOT,
    LINEAR,
    MODEL_ITERATIONS,
    NEVER,
    OUTSIDE,
    QUADRATIC,
    START,
    TIME_SLICE,
    Cholesky,
    QuadraticModel,
    Trace,
    minimize,
    piece_at,
    set_shape,
    stride_for,
    use_sweeps,
)

STALE_CURVATURE = 0.05  # of a pivot: a penalty's curvature that drifts further spoils the preconditioner
MOST_CONJUGATE_STEPS = 8  # on an outdated factor; then it is better to sweep, and to bring it up to date
CHOLESKY_PANEL = 48  # rows that join a factor together, so that BLAS reads it once for them all


# A Cholesky factor of the Hessian on the nonzero coefficients, which gains and loses rows along the path.


@inner
def forward(factor: Cholesky, first: int, vector: Floats) -> None:
    """Solve lower @ x = vector in place, given the entries before `first`."""
    for i in range(first, factor.size):
        row = factor.lower + i * factor.stride
        vector[i] = (vector[i] - dot(row, vector, i)) / row[i]


@inner
def backward(factor: Cholesky, vector: Floats) -> None:
    """Solve lower.T @ x = vector in place."""
    for i in range(factor.size - 1, -1, -1):
        row = factor.lower + i * factor.stride
        vector[i] /= row[i]
        add_multiple(vector, row, -vector[i], i)


def append(factor: Cholesky, count: int) -> float:
    """Add the queued coefficients, except any that depend on the members.

    Return the last pivot. If that coefficient was refused, its solved row is left after the factor.
    """
    lower, stride, members, pivot = factor.lower, factor.stride, factor.members, 0.0
    for top in range(0, count, CHOLESKY_PANEL):
        base, rows = factor.size, min(CHOLESKY_PANEL, count - top)
        for k in range(rows):
            source, row = factor.hessian + factor.queue[top + k] * stride, lower + (base + k) * stride
            for i in range(base):
                row[i] = source[members[i]]
        solved = base if rows > 2 and base > 32 else 0
        if solved:
            forward_rows(lower, stride, base, rows, factor.integers)
        for k in range(rows):
            j, size = factor.queue[top + k], factor.size
            source, row = factor.hessian + j * stride, lower + size * stride
            if size < base + k:
                copy(row, lower + (base + k) * stride, base)
            for i in range(base, size):
                row[i] = source[members[i]]
            forward(factor, solved, row)
            pivot = source[j] - dot(row, row, size)
            curvature = factor.curvature[j]
            least = LEAST_PIVOT * source[j]
            if pivot < -least:  # earlier concave members took too much of it
                curvature = max(curvature, -2 * pivot)
            elif curvature <= -0.9 * pivot:  # a concave piece would make the factor indefinite, or nearly
                curvature = max(curvature, 0.0)
            factor.factored_curvature[j], pivot = curvature, pivot + curvature
            if pivot > least + 1e-100:
                row[size] = pivot**0.5
                members[size], factor.position[j], factor.size = j, size, size + 1
    return pivot


def remove(factor: Cholesky, position: int) -> None:
    """Drop one member, and restore the triangle by plane rotations."""
    lower, stride, size = factor.lower, factor.stride, factor.size - 1
    cosines, sines = factor.newton, factor.former
    factor.position[factor.members[position]], factor.size = OUTSIDE, size
    for i in range(position, size):
        copy(lower + i * stride, lower + (i + 1) * stride, position)
        factor.members[i], factor.slope[i] = factor.members[i + 1], factor.slope[i + 1]
        factor.position[factor.members[i]] = i
    # Four rows advance together, because each rotation in one row must wait for the one before.
    for top in range(position, size, 4):
        rows, out = min(4, size - top), lower + top * stride
        a, b = out + stride, out + min(2, rows) * stride
        c, d = out + min(3, rows) * stride, out + rows * stride
        carry_a, carry_b, carry_c, carry_d = a[position], b[position], c[position], d[position]
        for k in range(position, top):
            cos, sin, x_a, x_b, x_c, x_d = cosines[k], sines[k], a[k + 1], b[k + 1], c[k + 1], d[k + 1]
            c[k], carry_d = cos * carry_d + sin * x_d, cos * x_d - sin * carry_d
            b[k], carry_c = cos * carry_c + sin * x_c, cos * x_c - sin * carry_c
            a[k], carry_b = cos * carry_b + sin * x_b, cos * x_b - sin * carry_b
            out[k], carry_a = cos * carry_a + sin * x_a, cos * x_a - sin * carry_a
        for i in range(top, top + rows):
            new, old, carry = lower + i * stride, lower + (i + 1) * stride + 1, carry_a
            carry_a, carry_b, carry_c = carry_b, carry_c, carry_d
            for k in range(top, i):
                new[k], carry = cosines[k] * carry + sines[k] * old[k], cosines[k] * old[k] - sines[k] * carry
            new[i] = (carry * carry + old[i] * old[i]) ** 0.5
            cosines[i], sines[i] = carry / new[i], old[i] / new[i]


# The exact Newton step for a piecewise quadratic penalty on single coefficients.
#
# While every nonzero coefficient keeps its sign and piece (its "face"), the objective is quadratic, and one
# solve with the factor minimizes it. When pieces change on the way, the same factor preconditions conjugate
# gradients. Each step stops at the first minimum along its line, so the objective only falls and the fit
# stays in the basin that it started in.


OFF_FACE = -1  # the piece of a coefficient that is at zero or at a bound


def use_cholesky_steps(model: QuadraticModel) -> None:
    model.use(mark_face=mark_face, newton_step=cholesky_step, line_search=line_search)
    model.factor.use(append=append, remove=remove)


@inner
def drift_of(factor: Cholesky, j: int) -> float:
    """The part of the penalty's curvature that the factor lacks."""
    return factor.curvature[j] - factor.factored_curvature[j]


@inner
def is_stale(factor: Cholesky, j: int) -> bool:
    """Whether a member has left the face, or its curvature has drifted too far for a good preconditioner."""
    root, drift = factor.lower[factor.position[j] * (factor.stride + 1)], drift_of(factor, j)
    return factor.piece[j] == OFF_FACE or abs(drift) > STALE_CURVATURE * root * root


def mark_face(model: QuadraticModel) -> float:
    """Note each coefficient's piece. Return the cost of factoring that face, in multiplications."""
    factor, on_face, missing = model.factor, 0, 0
    for j in range(model.width):
        b, t, v = model.coefs[j], model.threshold[j], model.rescaling[j]
        factor.piece[j] = OFF_FACE
        if (b != 0 or t == 0) and model.lower[j] < b < model.upper[j]:
            factor.piece[j] = piece = piece_at(model.pieces, v * abs(b), t)
            factor.sign[j] = 1.0 if b > 0 else -1.0
            factor.curvature[j] = model.ridge[j] + v * model.pieces[QUADRATIC + piece]
            on_face += 1
            missing += factor.position[j] == OUTSIDE or is_stale(factor, j)
    return missing * on_face * (on_face / 12 + 4)


@inner
def remove_stale(factor: Cholesky) -> None:
    """Take out the stale members: one by one, or with the whole tail if that is cheaper to factor again."""
    size = keep = factor.size
    count, best, rotations = 0, 0.0, 0.0
    for position in range(size - 1, -1, -1):
        if is_stale(factor, factor.members[position]):
            factor.queue[count] = position
            count += 1
            rotations += (size - position) * (size - position / 2)
            saving = rotations - (size - position - count) * size * (size / 10 + 4)
            if saving >= best:
                keep, best = position, saving
    for position in range(keep, size):
        factor.position[factor.members[position]] = OUTSIDE
    factor.size = keep
    for k in range(count):
        if factor.queue[k] < keep:
            factor.remove(factor, factor.queue[k])


@inner
def face_slope(model: QuadraticModel, j: int) -> float:
    factor = model.factor
    linear = model.pieces[LINEAR + factor.piece[j]] * model.threshold[j]
    return model.gradient[j] + factor.curvature[j] * model.coefs[j] + factor.sign[j] * linear


def line_search(model: QuadraticModel, count: int, least_curvature: float) -> int:
    """Move the first `count` positions along `direction`, through any knots, to the first minimum.

    Return the position that stopped it earlier by reaching zero or a bound, or else OUTSIDE.
    """
    factor, coefs = model.factor, model.coefs
    for _ in range(4 * count + 1):
        falling = curvature = 0.0
        step, blocker, landing, next_piece = np.inf, OUTSIDE, 0.0, OFF_FACE
        for i in range(count):
            j, heading = factor.members[i], factor.direction[i]
            falling -= factor.slope[i] * heading
            curvature += heading * (factor.image[i] + drift_of(factor, j) * heading)
            edge, beyond = model.upper[j] if heading > 0 else model.lower[j], OFF_FACE
            t, piece, outward = model.threshold[j], factor.piece[j], heading * factor.sign[j] > 0
            if t > 0 and not (outward and piece == 2):
                knot = model.pieces[START + piece + outward] * t / model.rescaling[j]
                if not outward or knot < abs(edge):
                    edge, beyond = (
                        (factor.sign[j] * knot, piece + 2 * outward - 1) if knot else (0.0, OFF_FACE)
                    )
            if abs(heading) * step > abs(edge - coefs[j]):
                step, blocker, landing, next_piece = abs((edge - coefs[j]) / heading), i, edge, beyond
        curvature = max(curvature, least_curvature)
        if curvature * step > falling:
            step, blocker = falling / curvature, OUTSIDE
        if not (falling > 0 and step < np.inf):
            break
        for i in range(count):
            j, heading = factor.members[i], factor.direction[i]
            new = (
                landing
                if i == blocker
                else min(max(coefs[j] + step * heading, model.lower[j]), model.upper[j])
            )
            factor.moved[j] += new - coefs[j]
            factor.slope[i] += step * (factor.image[i] + drift_of(factor, j) * heading)
            coefs[j] = new
        if blocker == OUTSIDE:
            break
        j = factor.members[blocker]
        factor.piece[j] = next_piece
        if next_piece == OFF_FACE:
            return blocker
        factor.curvature[j] = model.ridge[j] + model.rescaling[j] * model.pieces[QUADRATIC + next_piece]
    return OUTSIDE


@inner
def conjugate_direction(factor: Cholesky, previous: float) -> float:
    """Set the next direction by Polak and Ribiere's rule. Pass what this last returned, or 0 to restart."""
    size, slope, newton = factor.size, factor.slope, factor.newton
    overlap = dot(slope, newton, size)
    for i in range(size):
        newton[i] = -slope[i]
    forward(factor, as_int(0), newton)
    backward(factor, newton)
    decrement = -dot(slope, newton, size)
    carry = max((decrement + overlap) / previous, 0.0) if previous > 0 else 0.0
    for i in range(size):
        factor.direction[i] = newton[i] + carry * factor.direction[i] if carry else newton[i]
        factor.image[i] = carry * factor.image[i] - slope[i] if carry else -slope[i]
    return decrement


def cholesky_step(model: QuadraticModel) -> float:
    """Descend to the minimum of the face that `mark_face` noted, or of one next to it. Return the cost."""
    factor, width, queued, enough = model.factor, model.width, 0, 0.3 * model.target
    remove_stale(factor)
    clear(factor.moved, width)
    for piece in range(2, -1, -1):  # the last piece's coefficients seldom change, so they go first
        for j in range(width):
            if factor.piece[j] == piece and factor.position[j] == OUTSIDE:
                factor.queue[queued] = j
                queued += 1
    expected = factor.size + queued
    factor.append(factor, queued)
    for i in range(factor.size):
        factor.slope[i] = face_slope(model, factor.members[i])
    cost, previous, steps = queued * expected * expected / 12, 0.0, 0
    candidate = 0 if factor.size < expected else width
    while cost < 2 * TIME_SLICE and steps < MOST_CONJUGATE_STEPS:
        size = count = factor.size
        cost += size * size + 100
        unsettled, least_curvature = False, 0.0
        for i in range(size):
            unsettled |= abs(factor.slope[i]) > enough * model.spread[factor.members[i]]
        if unsettled:
            previous, steps = conjugate_direction(factor, previous), steps + 1
            model.trace.cholesky_steps += 1
        else:
            while candidate < width and (
                factor.piece[candidate] == OFF_FACE or factor.position[candidate] >= 0
            ):
                candidate += 1
            if candidate == width:
                break
            j, candidate, previous = candidate, candidate + 1, 0.0
            slope = face_slope(model, j) + dot(model.matrix + j * model.stride, factor.moved, width)
            factor.slope[size], factor.queue[0] = slope, j
            if abs(slope) <= enough * model.spread[j]:
                continue
            pivot = factor.append(factor, 1)
            if factor.position[j] != OUTSIDE:
                continue
            # The factor refused it, so it is traded downhill against the members that it depends on.
            heading = -1.0 if slope > 0 else 1.0
            for i in range(size):
                factor.direction[i], factor.image[i] = -heading * factor.lower[size * factor.stride + i], 0.0
            backward(factor, factor.direction)
            factor.members[size], factor.direction[size], factor.image[size] = j, heading, pivot * heading
            count, least_curvature = size + 1, 1e-14 * model.diagonal[j]
        blocker = model.line_search(model, count, least_curvature)
        if blocker != OUTSIDE:
            previous, steps, candidate = 0.0, 0, candidate - (count > size)
            if blocker < size:
                factor.remove(factor, blocker)
    if width > LARGE // 2 and 2 * factor.size > width:
        # Reading the Hessian is the cost, and a member's slope has been kept up to date without it.
        for j in range(width):
            if factor.position[j] == OUTSIDE:
                model.gradient[j] += dot(model.matrix + j * model.stride, factor.moved, width)
            else:
                model.gradient[j] += factor.slope[factor.position[j]] - face_slope(model, j)
        return cost + (width - factor.size) * width
    for j in range(width):
        if factor.moved[j] != 0:
            add_multiple(model.gradient, model.matrix + j * model.stride, factor.moved[j], width)
    return cost + factor.size * width


# The descent on its own, for many small lassos whose Hessians are already known.


class SmallLasso:
    """Minimizes b'Hb / 2 - c'b + sum(t |b|) over up to `most` coefficients. One allocation serves all."""

    def __init__(self, most: int) -> None:
        stride = stride_for(most)
        self.model = model = QuadraticModel(stride=stride, exact=True, factored=True, reuse=1.0, target=1e-8)
        self.factor = factor = Cholesky()
        model.set(matrix=aligned(stride * stride), factor=factor, trace=Trace())
        model.allocate((stride, "coefs gradient residuals diagonal threshold ridge concavity"))
        model.set(starts=np.arange(stride + 1), rescaling=np.ones(stride), spread=np.ones(stride))
        model.set(lower=np.full(stride, -np.inf), upper=np.full(stride, np.inf))
        model.patience = NEVER
        set_shape(model, Lasso()._shape)
        use_sweeps(model)
        use_cholesky_steps(model)
        self.failures = Failures()
        model.delegate(self.failures, poll=int)
        factor.move_to(model.matrix, stride, kept=np.zeros(0, dtype=int))

    def solve(self, hessian: np.ndarray, linear: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        model, width = self.model, len(linear)
        model.width = model.blocks = width
        model.sweep_cost, model.work = width * width, 0.0
        model.matrix.reshape(model.stride, -1)[:width, :width] = hessian
        given = {"diagonal": hessian.diagonal(), "gradient": -linear, "threshold": thresholds, "coefs": 0.0}
        for name, values in given.items():
            getattr(model, name)[:width] = values
        self.factor.size, self.factor.position[:] = 0, OUTSIDE
        routine(minimize)(model, MODEL_ITERATIONS)
        self.failures.check()
        return model.coefs[:width].copy()
