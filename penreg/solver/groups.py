"""Block coordinate descent, for coefficients that are selected together: groups, responses or classes.

A block of K coefficients has the penalty (1 - within) P(|b|; t) + within sum_j P(b_j; t / sqrt(K)). Sweeps
run over the blocks that are nonzero or about to be, and Anderson's method extrapolates them.
"""

from __future__ import annotations

import numpy as np

from penreg.compiled import as_bool, inner
from penreg.compiled.structs import Floats, Ints
from penreg.compiled.vectors import add_multiple, copy, dot
from penreg.solver.quadratic import (
    TIME_SLICE,
    BlockSweeps,
    QuadraticModel,
    block_penalty,
    jump_size,
    norm,
    prox,
    single_residual,
    slope,
)

DEPTH = 6  # differences between sweeps that an extrapolation combines
PERIOD = 3  # sweeps between extrapolations, each of which costs half a sweep
MOST_SWEEPS = 60  # before the blocks are chosen again
MARGIN = 0.1  # a zero whose gradient is within this share of its threshold may enter, so it is swept too
MOST_REDUCTION = 1e-5  # of the residual, by one series of sweeps: float32 columns keep few more digits
MOST_BLOCK_STEPS = 4  # on one block's own Hessian, at one visit
POWER_STEPS = 20  # for a block's largest eigenvalue. Steps descend if they find over half of it


def scratch_for(counts: np.ndarray, by_columns: bool) -> BlockSweeps:
    """Room for blocks of these sizes."""
    work, width = BlockSweeps(), int(counts.sum())
    work.allocate((width + 1, "blocks ends entries listings bounds known start start_gradient"))
    work.allocate((int(counts.max()), "slopes thresholds new changes"), (2 * width, "latest previous"))
    work.allocate((2 * width * DEPTH, "history"))
    areas = counts * counts * by_columns
    work.set(corners=np.cumsum(areas) - areas, squares=np.zeros(areas.sum()))
    return work


@inner
def soft(z: float, t: float) -> float:
    return z - min(max(z, -t), t)


@inner
def block_residual(
    model: QuadraticModel, k: int, count: int, b: Floats, slopes: Floats, each: Floats, out: Floats
) -> float:
    """Put the least subgradient at `b` in `out`, and return its norm. The rest of block k is zero.

    `each` holds those coefficients' own thresholds, which only a sparse group has.
    """
    t, v, within, spread = model.threshold[k], model.rescaling[k], model.within, model.spread[k]
    size = steepness = 0.0
    for i in range(count):
        out[i] = slopes[i]
        if within and b[i]:
            out[i] += within * slope(model, v * b[i], each[i])
        elif within:
            out[i] = soft(out[i], within * model.kink * each[i])
        size, steepness = size + b[i] * b[i], steepness + out[i] * out[i]
    size, share, own, total = size**0.5, 1 / spread, 0.0, 0.0
    if size:
        own = (model.ridge[k] + (1 - within) * slope(model, v * size, t) / size) / spread
    elif steepness:
        share *= max(1 - (1 - within) * model.kink * t / steepness**0.5, 0.0)
    for i in range(count):
        out[i] = share * out[i] + own * b[i]
        total += out[i] * out[i]
    return total**0.5


def measure_blocks(model: QuadraticModel) -> float:
    """Fill in the signed optimality residuals. Return the largest norm of a block's, or inf for a NaN."""
    worst, coefs, gradient, residuals = 0.0, model.coefs, model.gradient, model.residuals
    for k in range(model.blocks):
        first, last, spread = model.starts[k], model.starts[k + 1], model.spread[k]
        if last - first == 1 or model.lower[k] == model.upper[k]:
            for j in range(first, last):
                residuals[j] = single_residual(model, k, j)
        else:
            t, ridge = model.threshold[k], model.ridge[k]
            each = model.own_threshold + first if model.within else residuals
            left = block_residual(
                model, k, last - first, coefs + first, gradient + first, each, residuals + first
            )
            if model.exact and not model.within and spread * spread + ridge <= model.concavity[k]:
                size = norm(coefs, first, last)
                along = left * spread if size else -norm(gradient, first, last)
                jump = jump_size(model, k, size, along - slope(model, size, t), spread * spread + ridge)
                if abs(jump) > 2 * spread * left:
                    residuals[first] = jump / spread
        size = norm(residuals, first, last)
        worst = max(worst, size) if size == size else np.inf
    return worst


# The blocks to sweep, and the Hessian within each.


@inner
def list_blocks(model: QuadraticModel) -> None:
    work, count, within = model.block_sweeps, 0, model.within
    work.count = 0
    for k in range(model.blocks):
        first, last, begin, squares = model.starts[k], model.starts[k + 1], count, 0.0
        nearly = (1 - MARGIN / np.sqrt(1 if within else last - first)) * model.kink
        for j in range(first, last):
            excess = soft(model.gradient[j], within * nearly * model.own_threshold[j] if within else 0.0)
            squares += excess * excess
            if excess or model.coefs[j] or model.residuals[j] or not within:
                work.entries[count], count = j, count + 1
        moves = norm(model.coefs, first, last) + norm(model.residuals, first, last) > 0
        if (moves or squares**0.5 > (1 - within) * nearly * model.threshold[k]) and model.lower[
            k
        ] < model.upper[k]:
            work.blocks[work.count], work.ends[work.count + 1] = k, count
            work.count += 1
        else:
            count = begin


@inner
def is_isotropic(model: QuadraticModel, k: int) -> bool:
    """Whether the block's Hessian is a multiple of the identity, so that one step minimizes over it."""
    return model.starts[k + 1] - model.starts[k] == 1 or (model.exact > 0 and not model.within)


@inner
def block_row(model: QuadraticModel, k: int, j: int) -> Floats:
    """Row j of the Hessian, from block k's first column on."""
    first, work = model.starts[k], model.block_sweeps
    if model.by_columns:
        return work.squares + (work.corners[k] + (j - first) * (model.starts[k + 1] - first))
    return model.matrix + (j * model.stride + first)


@inner
def add_block_product(model: QuadraticModel, k: int, entries: Ints, count: int, vector: Floats) -> None:
    """Add the Hessian among these entries of block k, times `vector`, to `slopes`."""
    slopes, first = model.block_sweeps.slopes, model.starts[k]
    for i in range(count):
        row = block_row(model, k, entries[i])
        if count == model.starts[k + 1] - first:
            slopes[i] += dot(row, vector, count)
        else:
            for other in range(count):
                slopes[i] += row[entries[other] - first] * vector[other]


@inner
def bound_curvature(model: QuadraticModel, k: int, entries: Ints, count: int) -> None:
    """By the power method, unless the block has the same entries and Hessian as the last time."""
    work, first, hessian = model.block_sweeps, model.starts[k], model.trace.hessians + 1
    listing = hessian
    for i in range(count):
        j = entries[i]
        listing = (31 * listing + j) % 1_000_000_007
        if model.by_columns and work.known[j] != hessian:
            row, work.known[j] = block_row(model, k, j), hessian
            row[j - first] = model.diagonal[j]  # sparse columns leave out the coupling of outputs
            if work.in_float32:
                model.columns.products(model.columns, j, first, model.starts[k + 1], row)
    if listing == work.listings[k]:
        return
    size = 1.0
    for i in range(count):
        work.slopes[i] = (0.618034 * (i + 1) * (i + 2)) % 1 - 0.4  # unlike any pattern in the columns
    for _ in range(POWER_STEPS):
        for i in range(count):
            work.new[i], work.slopes[i] = work.slopes[i] / size, 0.0
        add_block_product(model, k, entries, count, work.new)
        size = max(dot(work.slopes, work.slopes, count) ** 0.5, 1e-100)
    work.listings[k], work.bounds[k] = listing, size


# One visit to a block.


@inner
def move_entries(model: QuadraticModel, entries: Ints, count: int, values: Floats) -> None:
    changes, columns, moves = model.block_sweeps.changes, model.columns, False
    for i in range(count):
        changes[i], model.coefs[entries[i]] = values[i] - model.coefs[entries[i]], values[i]
        moves |= changes[i] != 0
    if moves and model.block_sweeps.in_float32:
        columns.move_block(columns, entries, count, changes)
        return
    for i in range(count):
        if changes[i] and model.by_columns:
            columns.move(columns, entries[i], changes[i])
        elif changes[i]:
            add_multiple(model.gradient, model.matrix + entries[i] * model.stride, changes[i], model.width)


@inner
def proximal_step(model: QuadraticModel, k: int, count: int, a: float) -> None:
    """Move `new` down `slopes`, under a curvature of `a` in every direction. Leave the move in `changes`."""
    work, t, v, within = model.block_sweeps, model.threshold[k], model.rescaling[k], model.within
    before = reach = 0.0
    for i in range(count):
        b = work.new[i]
        free = b - (work.slopes[i] + model.ridge[k] * b) / a
        if within:  # a concave penalty is replaced by its tangent, which lies above it
            each = work.thresholds[i]
            free = soft(free, within * (slope(model, v * abs(b), each) if b else model.kink * each) / a)
        work.changes[i], before, reach = free, before + b * b, reach + free * free
    reach = reach**0.5
    if within:
        size = soft(
            reach, (1 - within) * (slope(model, v * before**0.5, t) if before else model.kink * t) / a
        )
    else:
        size = prox(model, v * reach, t, v / a) / v
    share = size / reach if size else 0.0
    for i in range(count):
        new = share * work.changes[i] + 0.0
        work.changes[i], work.new[i] = new - work.new[i], new


@inner
def visit(model: QuadraticModel, k: int, entries: Ints, count: int) -> float:
    """Move these entries of block k towards their best values. Return the residual that they had."""
    work, columns, isotropic = model.block_sweeps, model.columns, is_isotropic(model, k)
    if work.in_float32:
        columns.block_changes(columns, entries, count, work.slopes)
    else:
        for i in range(count):
            work.slopes[i] = columns.change(columns, entries[i]) if model.by_columns else 0.0
    for i in range(count):
        work.slopes[i] += model.gradient[entries[i]]
        work.new[i] = model.coefs[entries[i]]
        work.thresholds[i] = model.own_threshold[entries[i]] if model.within else 0.0
    a = model.ridge[k] + (model.diagonal[entries[0]] if isotropic else work.bounds[k])
    if model.starts[k + 1] - model.starts[k] == 1:
        b = work.new[0]
        work.new[0] = model.best_value(model, k, b, work.slopes[0] + model.ridge[k] * b, a)
        residual = a * abs(work.new[0] - b) / model.spread[k]
    else:
        residual = block_residual(model, k, count, work.new, work.slopes, work.thresholds, work.changes)
        if residual == 0 and not (model.exact and a <= model.concavity[k]):
            return 0.0
        if not (isotropic or model.within):
            a = max(a, 1.01 * model.concavity[k] * model.rescaling[k])
        # Further steps on the block's own Hessian are taken while they cost less than the move itself.
        cheap = int(model.sweep_cost / model.width / (4 * count + 60))
        for step in range(1 if isotropic else min(1 + cheap, MOST_BLOCK_STEPS)):
            if step:
                add_block_product(model, k, entries, count, work.changes)
            proximal_step(model, k, count, a)
    move_entries(model, entries, count, work.new)
    return residual


# A series of sweeps.


@inner
def remember(work: BlockSweeps, length: int, age: int) -> None:
    """Keep the difference between the last two sweeps, in their moves and then in their results.

    The moves' differences are made orthonormal, so that least squares on them is a projection.
    """
    slot = (age - 1) % DEPTH
    newest = work.history + 2 * length * slot
    for i in range(2 * length):
        newest[i] = work.latest[i] - work.previous[i]
    before = dot(newest, newest, length)
    for other in range(min(age, DEPTH)):
        if other != slot:
            past = work.history + 2 * length * other
            add_multiple(newest, past, -dot(newest, past, length), 2 * length)
    after = dot(newest, newest, length)
    factor = after**-0.5 if after > 1e-10 * before else 0.0
    for i in range(2 * length):
        newest[i] *= factor


@inner
def extrapolate(model: QuadraticModel, length: int, age: int) -> None:
    """Go to the combination of the last sweeps' results whose moves come nearest to cancelling."""
    work, ahead = model.block_sweeps, 0.0
    for other in range(min(age, DEPTH)):
        past = work.history + 2 * length * other
        add_multiple(work.latest, past, -dot(work.latest, past, length), 2 * length)
    for i in range(length):
        result = work.previous[length + i]
        if result == 0:
            work.latest[length + i] = 0.0
        ahead += work.previous[i] * (work.latest[length + i] - result + work.previous[i])
    # A point behind the last sweep's start may be a saddle point, from which the sweeps are moving away.
    for place in range(work.count if ahead > 0 else 0):
        begin, count = work.ends[place], work.ends[place + 1] - work.ends[place]
        move_entries(model, work.entries + begin, count, work.latest + (length + begin))


@inner
def run_sweeps(model: QuadraticModel, most: int, extrapolates: bool) -> int:
    """Sweep the listed blocks until their residuals are small. Return the number of sweeps."""
    work, length, age = model.block_sweeps, model.block_sweeps.ends[model.block_sweeps.count], 0
    goal, before = max(model.target, MOST_REDUCTION * model.worst), np.inf
    for sweeps in range(1, most + 1):
        worst = 0.0
        for i in range(length):
            work.latest[i] = model.coefs[work.entries[i]]
        for place in range(work.count):
            begin, count = work.ends[place], work.ends[place + 1] - work.ends[place]
            worst = max(worst, visit(model, work.blocks[place], work.entries + begin, count))
        model.unfinished = worst > goal
        if not model.unfinished or sweeps == most:
            return sweeps
        for i in range(length):
            work.latest[length + i] = result = model.coefs[work.entries[i]]
            work.latest[i] = result - work.latest[i]
        moved = dot(work.latest, work.latest, length)
        if moved > before:  # the extrapolation did harm, as it does after the zeros have changed
            age = 0
        if age:
            remember(work, length, age)
        copy(work.previous, work.latest, 2 * length)
        before = np.inf
        if extrapolates and age and age % PERIOD == PERIOD - 1:
            extrapolate(model, length, age)
            before = moved
        age += 1
    return most


@inner
def has_risen(model: QuadraticModel) -> bool:
    """Whether the objective is higher than at `start`, by more than rounding."""
    work, rise, rounding = model.block_sweeps, 0.0, 0.0
    for place in range(work.count):
        k = work.blocks[place]
        former = block_penalty(model, k, work.start)
        rise, rounding = rise + (block_penalty(model, k, model.coefs) - former), rounding + 1e-14 * former
        for j in range(model.starts[k], model.starts[k + 1]):
            slopes = model.gradient[j] + work.start_gradient[j]
            rise += (model.coefs[j] - work.start[j]) * slopes / 2
    return not rise <= rounding


def sweep_blocks(model: QuadraticModel) -> int:
    """Return the number of visits to a coefficient."""
    work, width, visits = model.block_sweeps, model.width, 0
    list_blocks(model)
    if work.in_float32 and not model.by_columns and work.rounded != model.trace.hessians + 1:
        work.rounded = model.trace.hessians + 1
        model.columns.round(model.columns, model.matrix, model.stride)
    for place in range(work.count):
        k, begin = work.blocks[place], work.ends[place]
        if not is_isotropic(model, k):
            bound_curvature(model, k, work.entries + begin, work.ends[place + 1] - begin)
    length = work.ends[work.count]
    most = min(MOST_SWEEPS, 2 + int(TIME_SLICE * width / (model.sweep_cost * length + 1)))
    if model.conjugate.factor.stride:  # a Newton step by a Cholesky factor costs about so many
        most = min(most, 2 if model.conjugate.direct else 12 + length // 4)
    copy(work.start, model.coefs, width)
    copy(work.start_gradient, model.gradient, width)
    for attempt in range(2):  # plain sweeps never raise the objective
        sweeps = run_sweeps(model, most, as_bool(attempt == 0))
        visits += sweeps * length
        model.trace.sweeps += sweeps
        if model.by_columns or work.in_float32:
            model.columns.flush(model.columns, model.gradient)
        if attempt or sweeps <= PERIOD or not has_risen(model):
            break
        copy(model.coefs, work.start, width)
        copy(model.gradient, work.start_gradient, width)
    return visits
