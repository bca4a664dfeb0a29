"""The compiled path loop, and the state that its steps share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Self

import numpy as np

from penreg.compiled.structs import Floats, Ints, Struct, struct
from penreg.compiled.vectors import LANES, copy
from penreg.solver.passes import RowBlock
from penreg.solver.quadratic import OUTSIDE, QUADRATIC, QuadraticModel

RECORD_EVERY = 24  # lambdas between calls to Python, which cost as much as solving a few small ones
RETRIES = 2  # from a fresh gradient, for a lambda that the check finds short of its target


# The rows of the arrays of fits: where the next lambda starts, the solution before that, where the
# Hessian was taken, room for trials, and then the lambdas that are solved and not yet recorded.
START, BEFORE, EXPANSION, TRIAL, FIRST = 0, 1, 2, 3, 3 + LANES


@struct
class Batch(Struct):
    """What `proximal_newton.solve_batch` keeps from one round, and from one batch, to the next."""

    history: Floats  # for Anderson's method
    ages: Ints  # by lambda of the batch, as are the next two: the rounds in its history
    worst: Floats  # its latest residual
    least: Floats  # and its smallest so far
    model_gradient: Floats  # a row for each fit: the quadratic model's at its last solution, over `scale`
    stiffness: Floats  # a row for each fit: the curvature that `set_stiffness` adds to the model
    scale: Floats  # by fit: the multiple of the Hessian that models the loss there
    stiffens: int  # whether any is added, as it is once a batch has failed
    excess_rounds: float  # rounds that a fresh Hessian would have saved
    failures: int  # batches in a row that solved nothing
    postponed: int  # batches that are left to guarded steps, before the shared Hessian is tried again


@struct
class Reweighting(Struct):
    """What `proximal_newton.reweight` keeps between guarded steps, under adaptive rescaling."""

    weights: Floats  # by `penalty_part`: those of the lasso that stands in for the rescaled penalty
    gap: Floats  # likewise: the penalty's slope less that weight
    step: int  # guarded steps so far at this lambda
    newton: int  # the last step was Newton's
    misses: int  # Newton steps that did not shrink the gap
    pause: int  # steps before Newton's is tried again
    relaxation: float  # the length of the other steps

    has_jacobian: int  # there is room for the arrays below
    unknowns: Ints  # pairs of a nonzero coefficient and its block
    jacobian: Floats  # of the optimality conditions in those
    derivatives: Floats  # row j holds the derivatives of every coefficient's `curvature` in coefficient j
    passes: int  # in which derivatives were taken
    taken_at: Ints  # by coefficient: the pass that its row is from, or 0 if there is none
    probed: Ints  # the coefficient that is moved in each lane of the present pass
    spare_lanes: int  # fits that can be added to a pass at no cost


@struct
class PathState(Struct):
    """A path in progress: its settings, its place in the lambdas, its recent fits, and its steps."""

    model: QuadraticModel
    outputs: int
    centres_outputs: int  # adding the same to every output changes no loss
    majorizes: int  # the Hessian is only an upper bound on the loss's curvature
    rescales: int
    max_iter: int
    largest_gradient: float  # at the null model
    largest_l1: float
    precision: float  # the family's
    saturated: float  # a deviance below this ends the path

    n_lambdas: int
    lambdas: Floats
    targets: Floats  # for the residual of each
    aims: Floats  # the residuals that the steps try to reach, which may be smaller
    done: int  # lambdas accepted so far
    first: int  # the row of lambda number `done`
    size: int  # of the batch
    least_size: int
    largest_size: int
    solved: int  # lambdas of the batch that are solved on the working set
    accepted: int  # those of them that pass the check of all columns
    screens: int  # some blocks are left out of the working set
    checks: int  # the gradients must be computed again before a solution is accepted
    batched: int  # the last pass was at the batch's solutions
    last: int  # the place in the batch of the fit that the next one starts from, or -1
    swaps: int  # `improve` looks for a better exchange of columns at each lambda
    has_ridge: int  # which changes a Cholesky factor at every lambda
    margin: float  # the share of its aim that a quadratic loss is solved to

    width: int
    l1: Floats  # by block, per unit of lambda, as is the next
    l2: Floats
    coefs: Floats  # a row for each fit, as have the next three
    gradient: Floats
    curvature: Floats  # the Hessian's diagonal, for adaptive rescaling
    rescaling: Floats  # by block
    lambda_: Floats  # a number for each fit, as have the next five
    deviance: Floats
    mass: Floats  # the mean Fisher weight
    inside: Floats  # the worst optimality residual in the working set
    outside: Floats  # and the worst beyond it
    iterations: Ints
    scratch: Floats

    known: int  # columns of the Hessian
    hessian_cost: float  # in rounds of a batch
    batch: Batch
    reweighting: Reweighting
    run: int  # lambdas that `guarded` may solve in one call
    most_steps: int  # at each of them
    follows_guarded: int  # it solved the lambda before these too
    cycles: int  # at the last of them, no solution of the rescaled conditions was found

    block: RowBlock  # if one holds all the rows
    per_weight: float  # 1 over their total weight
    pass_cost: float
    row: int  # the fits that `evaluate` is asked about
    count: int

    solve: Callable[[Self], int]
    guarded: Callable[[Self], int]
    evaluate: Callable[[Self], None]
    hessian: Callable[[Self], None]
    complete_hessian: Callable[[Self], None]
    screen: Callable[[Self], None]
    check: Callable[[Self], None]
    improve: Callable[[Self], int]
    record: Callable[[Self], None]
    diverges: Callable[[Self], int]
    reweight: Callable[[Self], None]
    set_model: Callable[[Self, int, float], None]
    residual: Callable[[Self, int], float]
    descend: Callable[[Self, int, float, int], None]
    copy_fit: Callable[[Self, int, int], None]


def copy_fit(state: PathState, target: int, source: int) -> None:
    to, origin, width = target * state.width, source * state.width, state.width
    for values in state.coefs, state.gradient, state.curvature:
        copy(values + to, values + origin, width)
    for values in state.lambda_, state.deviance, state.mass:
        values[target] = values[source]


def set_model(state: PathState, row: int, scale: float) -> None:
    """Give the model a fit's coefficients, and its penalty over `scale`."""
    model, lambda_ = state.model, state.lambda_[row] / scale
    copy(model.coefs, state.coefs + row * state.width, state.width)
    for j in range(model.width if model.within else 0):
        k = model.owners[j]
        model.own_threshold[j] = state.l1[k] * lambda_ / np.sqrt(model.starts[k + 1] - model.starts[k])
    for k in range(model.blocks):
        model.threshold[k] = t = state.l1[k] * lambda_
        model.ridge[k] = state.l2[k] * lambda_
        if not model.piecewise:
            model.rescaling[k], model.concavity[k] = 1.0, model.shape_concavity(model.shape, t)
            continue
        model.rescaling[k] = (state.rescaling[row * state.width + k] if state.rescales else 1.0) / scale
        model.concavity[k] = -min(model.pieces[QUADRATIC], model.pieces[QUADRATIC + 1]) if t > 0 else 0.0


def residual(state: PathState, row: int) -> float:
    """The worst optimality residual of an evaluated fit, which the model is left holding."""
    model, at = state.model, row * state.width
    for k in range(model.blocks * state.rescales):
        total = 0.0
        for j in range(model.starts[k], model.starts[k + 1]):
            total += state.curvature[at + j]
        state.rescaling[at + k] = max(total / (model.starts[k + 1] - model.starts[k]), 1e-100)
    state.set_model(state, row, 1.0)
    copy(model.gradient, state.gradient + at, state.width)
    return model.measure(model)


def descend(state: PathState, row: int, target: float, max_iter: int) -> None:
    """Minimize the model, and put its solution in `row`."""
    model, outputs = state.model, state.outputs
    model.target = target
    state.iterations[row] += model.minimize(model, max_iter)
    for first in range(0, state.width * state.centres_outputs, outputs):
        mean = 0.0  # of the coefficients with the same loss, those that sum to zero have the least penalty
        for j in range(first, first + outputs):
            mean += model.coefs[j] / outputs
        for j in range(first, first + outputs):
            model.coefs[j] -= mean
    copy(state.coefs + row * state.width, model.coefs, state.width)


def evaluate_in_block(state: PathState) -> None:
    """`evaluate`, without a call to Python. There are at most LANES fits."""
    block, at = state.block, state.row * state.width
    block.fits, block.factor = state.count, state.per_weight
    block.wants_gradient, block.wants_curvature = 1, state.rescales
    block.coefs, block.gradient, block.curvature = state.coefs + at, state.gradient + at, state.curvature + at
    block.deviance, block.mass = state.deviance + state.row, state.mass + state.row
    block.evaluate(block)
    state.model.trace.passes += 1
    state.model.work += state.pass_cost


def hessian_in_block(state: PathState) -> None:
    """`hessian`, without a call to Python."""
    block, model, stride = state.block, state.model, state.model.stride
    block.coefs, block.mass = state.coefs + EXPANSION * state.width, state.mass + EXPANSION
    block.first, block.matrix, block.stride = state.known, model.matrix + state.known, stride
    block.observed, block.factor = 1, state.per_weight
    block.hessian(block)
    for j in range(state.known, state.width):
        row = model.matrix + j * stride
        for i in range(j):
            row[i] = model.matrix[i * stride + j]
        model.diagonal[j] = max(row[j], 1e-100)  # a coordinate with no curvature must still get a finite step
    model.work += state.pass_cost * state.hessian_cost


def complete_hessian(state: PathState) -> None:
    """Add the columns from `known` on, at the point of expansion."""
    model, factor, outputs = state.model, state.model.factor, state.outputs
    if not state.known:
        model.trace.hessians += 1
        for i in range(factor.size):
            factor.position[factor.members[i]] = OUTSIDE
        factor.size = 0
    if state.known < state.width:
        state.hessian(state)
    if model.halted:
        return
    for first in range(state.known, state.width * state.centres_outputs * (not model.by_columns), outputs):
        # No solution moves along the loss's flat direction, so curvature there only keeps rounding out.
        added = 0.0
        for j in range(first, first + outputs):
            added += model.diagonal[j] / (outputs * outputs)
        for j in range(first, first + outputs):
            model.diagonal[j] += added
            for i in range(first, first + outputs):
                model.matrix[j * model.stride + i] += added
    state.known = state.width


# The path loop, for every penalty, family and kind of matrix.
#
# It solves a batch of lambdas on a working set, checks them all against every column, keeps those before the
# first violation, and goes on from there with a better working set. It is compiled, and runs without the GIL.
# The steps that it calls are compiled or in Python as the data allow: see `driver`.


def walk(state: PathState) -> None:
    model, retries = state.model, 0
    while state.done < state.n_lambdas and not model.halted:
        # 1. Choose the working set.
        state.size = min(state.size, state.n_lambdas - state.done)
        if state.screens:
            state.screen(state)
        if model.halted:
            break
        first, targets = state.first, state.targets + state.done
        for k in range(state.size):
            state.lambda_[first + k], state.iterations[first + k] = state.lambdas[state.done + k], 0
            state.outside[first + k] = 0.0

        # 2. Solve the first lambda on it, and as many more as come easily.
        state.cycles = 0
        state.solved = state.solve(state)
        model.trace.batches += 1

        # 3. Check the optimality conditions, with gradients computed afresh over all columns.
        if state.checks:
            state.check(state)
        accepted, ends = 0, False
        while accepted < state.solved and not (ends or model.halted):
            row = first + accepted
            state.inside[row] = state.residual(state, row)
            exhausted = state.iterations[row] >= state.max_iter or (accepted == 0 and retries >= RETRIES)
            cycles = state.cycles > 0 and accepted == state.solved - 1
            exhausted |= cycles
            if state.outside[row] > targets[accepted] / 2 or not (
                state.inside[row] <= targets[accepted] or exhausted
            ):
                break
            if state.swaps and not exhausted and state.improve(state):
                break
            accepted, ends = accepted + 1, state.deviance[row] < state.saturated or cycles

        # 4. Keep the lambdas before the first violation. The next batch starts from the failed
        # candidate, if there is one, so that the objective keeps falling.
        retries = 0 if accepted else retries + (state.inside[first] > targets[0] >= 2 * state.outside[first])
        last = first + accepted - 1
        if accepted < state.solved and state.inside[last + 1] < np.inf:
            last += 1
        if last >= first:
            state.copy_fit(state, BEFORE, last - 1 if last > first else START)
            state.copy_fit(state, START, last)
        state.last, state.done, state.first = last - first, state.done + accepted, first + accepted
        state.accepted = accepted
        if ends or state.first - FIRST >= RECORD_EVERY or state.screens:
            state.record(state)
        if accepted == state.size:
            state.size = min(2 * state.size, state.largest_size)
        else:
            state.size = min(state.size, max(state.size // 2, 2 * accepted, state.least_size))


def solve_quadratic(state: PathState) -> int:
    """The model is the loss, so each lambda is one descent from the one before."""
    model, width = state.model, state.width
    state.complete_hessian(state)
    copy(model.gradient, state.gradient + START * width, width)
    for k in range(0 if model.halted else state.size):
        row = state.first + k
        copy(state.coefs + row * width, state.coefs + (row - 1 if k else START) * width, width)
        state.set_model(state, row, 1.0)
        model.reuse = 1.0 if state.has_ridge else 4.0 * (state.n_lambdas - state.done - k)
        state.descend(state, row, state.margin * state.aims[state.done + k], state.max_iter)
        copy(state.gradient + row * width, model.gradient, width)
    return state.size
