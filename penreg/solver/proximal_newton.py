"""Solving a loss that is not quadratic, by a sequence of penalized quadratic models."""

from __future__ import annotations

import math

import numpy as np

from penreg.compiled import as_int, inner
from penreg.compiled.structs import Floats
from penreg.compiled.vectors import LANES, add_multiple, clear, copy, dot
from penreg.solver.loop import BEFORE, EXPANSION, START, TRIAL, PathState
from penreg.solver.quadratic import (
    MODEL_ITERATIONS,
    QuadraticModel,
    add_hessian_product,
    block_penalty,
    curvature,
    norm,
    slope,
)

ANDERSON_DEPTH = 4  # a batch seldom takes more rounds than one over this
MOST_ROUNDS = 16  # of a batch; what is unsolved by then is cheaper to start again from nearer
FEWEST_ROUNDS = 3  # that a fresh Hessian needs; more than these are charged to a stale one
SLOW_RATE = 0.3  # a round that keeps this share of the residual has a poor Hessian
INEXACT = 0.003  # a quadratic model is solved until it keeps this share of the residual: it is wrong by more
MOST_GUARDED_STEPS = 600  # at one lambda; leaving a saddle point has taken a few hundred
MAJORIZER_LIFE = 4  # guarded steps on one Hessian, if even a fresh one only majorizes the loss
RESTARTS = 3  # of a batch on such a Hessian, where the path jumps
STEPS_TO_RESTART = 8  # guarded ones, which mostly cross such a jump
GRACE = 20  # guarded steps before a search may be called divergent: an early one can overshoot
DAMPING = 1e-5  # of a typical curvature: limits a shortened step along a singular Hessian's null space
SATURATED_STEPS = 6  # in a row past 99.9% of the deviance; fewer may be an overshoot
RESCALED_INEXACT = 1e-5  # in place of INEXACT: near separation, the slopes magnify a small error in the fit
RELAXATION_GROWTH = 1.2  # of a step in the weights that keeps its direction; faster growth leads to cycles
MOST_RELAXATION = 8.0  # longer steps overshoot the penalty's knots
SMOOTH_STEPS = 10  # guarded steps at a lambda; more mean that the path has jumped
JACOBIAN_LIFE = 5  # steps other than Newton's between differences, which cost a pass for eight unknowns
MOST_UNKNOWNS = 2000  # in a Jacobian of the rescaled conditions, which is dense and not symmetric


# From a quadratic model to the loss itself, for a batch of lambdas on one working set.
#
# All the lambdas share one Hessian, each times the ratio of its mean Fisher weight to that Hessian's. They
# are predicted along the path and then corrected together, so one pass over the rows gives a true gradient to
# each. Nothing guarantees that this converges: a lambda that does not ends the batch, and if it is the first,
# it gets guarded steps.


def solve_batch(state: PathState) -> int:
    """Return how many lambdas of the batch, from the first on, are solved."""
    batch, solved, state.follows_guarded, state.batched = state.batch, 0, not state.batched, 1
    if state.majorizes and state.follows_guarded:  # the path has just jumped, so it has no trend to follow
        state.lambda_[BEFORE], batch.postponed = np.inf, 0
    if batch.postponed:
        batch.postponed -= 1
    else:
        for attempt in range(1 + RESTARTS * state.majorizes):
            if attempt:  # guarded steps then converge only linearly, so they just bring the batch nearer
                state.most_steps, state.run = STEPS_TO_RESTART, 1
                state.guarded(state)
                state.copy_fit(state, START, state.first)
                state.most_steps, state.cycles, state.lambda_[BEFORE] = MOST_GUARDED_STEPS, 0, np.inf
            predict(state)
            solved = 0 if state.model.halted else correct(state)
            if solved or state.model.halted:
                break
        batch.failures = 0 if solved else batch.failures + 1
        batch.postponed = min(batch.failures // 3, 1)
        batch.stiffens |= state.rescales and not solved
    if solved or state.model.halted:
        return solved
    state.batched, state.run = 0, 1 if state.majorizes else min(state.size, batch.failures * batch.failures)
    return state.guarded(state)


@inner
def steps_to(state: PathState, lambda_: float) -> float:
    """How far `lambda_` lies past the start, in units of the last step along the path; 0 if there is none."""
    here, before = state.lambda_[START], state.lambda_[BEFORE]
    if not 0 < lambda_ < here < before < np.inf:
        return 0.0
    return min(math.log(here / lambda_) / math.log(before / here), 1.5 * state.size)


@inner
def refresh(state: PathState) -> None:
    """Compute the Hessian at the point of expansion."""
    state.known, state.batch.excess_rounds = 0, 0.0
    state.complete_hessian(state)


@inner
def scale_of(state: PathState, mass: float) -> float:
    return min(max(mass / state.mass[EXPANSION], 1e-3), 1e3)


@inner
def set_stiffness(state: PathState, row: int) -> None:
    """The model holds the rescaling v fixed. If v falls as |b| grows, the model is too concave in b.

    So the share of the concavity that this fall cancelled, over the path's last step, is added back.
    """
    model, width, stiffness = state.model, state.width, state.batch.stiffness + row * state.width
    clear(stiffness, width)
    for k in range(model.blocks * state.batch.stiffens):
        first, last, v = model.starts[k], model.starts[k + 1], state.rescaling[row * width + k]
        size = norm(state.coefs + row * width, first, last)
        now = norm(state.coefs + START * width, first, last)
        growth = now - norm(state.coefs + BEFORE * width, first, last)
        fall = 1 - state.rescaling[START * width + k] / state.rescaling[BEFORE * width + k]
        if size > 0 and growth > 0 and fall > 0:
            concavity = -v * curvature(model, v * size, state.l1[k] * state.lambda_[row])
            for j in range(first, last):
                stiffness[j] = concavity * min(fall * now / growth, 1.0)


@inner
def descend_from(state: PathState, row: int, scale: float, centre: Floats, target: float) -> None:
    """Minimize the model plus stiffness (b - centre)^2 / 2. Their sum's gradient goes in `model_gradient`."""
    model, stiffness = state.model, state.batch.stiffness + row * state.width
    state.set_model(state, row, scale)
    for k in range(model.blocks * state.batch.stiffens):
        model.ridge[k] += stiffness[model.starts[k]] / scale
    for j in range(state.width):
        model.gradient[j] -= stiffness[j] / scale * centre[j]
    state.descend(state, row, target / scale, min(state.max_iter, MODEL_ITERATIONS))
    for j in range(state.width):
        state.batch.model_gradient[row * state.width + j] = (
            model.gradient[j] + stiffness[j] / scale * model.coefs[j]
        )
        model.gradient[j] += stiffness[j] / scale * centre[j]


@inner
def predict(state: PathState) -> None:
    """Solve each lambda on the model, which the last step's gradients correct along the path."""
    model, batch, width, first = state.model, state.batch, state.width, state.first
    for row in range(BEFORE + 1 if state.rescales else 0):
        state.residual(state, row)  # for its rescaling
    start, before = state.coefs + START * width, state.coefs + BEFORE * width
    trend, mismatch, base = state.scratch, state.scratch + width, state.scratch + 2 * width
    for j in range(width):
        trend[j], mismatch[j], base[j], model.gradient[j] = start[j] - before[j], 0.0, 0.0, 0.0
    if not state.known or batch.excess_rounds >= state.hessian_cost:
        # It is taken where the middle of the batch is expected to be, but not far from the start.
        reach = (dot(start, start, width) / (dot(trend, trend, width) + 1e-300)) ** 0.5 / 2
        copy(state.coefs + EXPANSION * width, start, width)
        add_multiple(
            state.coefs + EXPANSION * width,
            trend,
            min(steps_to(state, state.lambda_[first + state.size // 2]), reach),
            width,
        )
        refresh(state)
    state.complete_hessian(state)
    if model.halted:
        return
    add_hessian_product(model, trend, mismatch)
    mass, growth = state.mass[START], state.mass[START] / state.mass[BEFORE]
    gradient, scale = state.gradient + START * width, scale_of(state, (mass + state.mass[BEFORE]) / 2)
    for j in range(width):
        mismatch[j] = gradient[j] - state.gradient[BEFORE * width + j] - scale * mismatch[j]
    model.reuse = 1.0 if state.has_ridge else 4.0 * state.size
    centre = batch.history  # which the first round does not read
    for row in range(first, first + state.size):
        steps, at = steps_to(state, state.lambda_[row]), row * width
        scale = scale_of(state, mass * (1 + min(max(steps * (growth - 1), -0.5), 1.0) / 2))
        for j in range(width):
            shift = (gradient[j] + steps * mismatch[j]) / scale
            model.gradient[j], base[j] = model.gradient[j] + shift - base[j], shift
        for k in range(model.blocks * state.rescales):
            now, earlier = state.rescaling[START * width + k], state.rescaling[BEFORE * width + k]
            state.rescaling[at + k] = min(max(now + steps * (now - earlier), now / 2), 2 * now)
        copy(state.coefs + at, start if row == first else state.coefs + (at - width), width)
        set_stiffness(state, row)
        for j in range(width):
            centre[j] = start[j] + steps * trend[j]
        loose = 1e-4 * model.slack * state.largest_l1 * state.lambda_[row]
        loose = max(loose, state.aims[state.done + row - first])
        descend_from(state, row, scale, centre, loose)


@inner
def correct(state: PathState) -> int:
    """Return how many lambdas, from the first on, are solved."""
    model, batch, width, first, count = state.model, state.batch, state.width, state.first, state.size
    budget, refreshes, solved = min(state.max_iter, MODEL_ITERATIONS), 0, 0
    for k in range(count):
        batch.ages[k], batch.least[k] = 0, np.inf
    for round_ in range(MOST_ROUNDS):
        state.row, state.count = first, count
        state.evaluate(state)
        solved, live, slow = count, 0, 0
        for k in range(0 if model.halted else count):
            row, aim = first + k, state.aims[state.done + k]
            batch.worst[k] = worst = state.residual(state, row)
            if worst <= 0.9 * aim:
                continue
            solved = min(solved, k)
            if not worst < 10 * batch.least[k] + 1e3 * aim or state.iterations[row] >= budget:
                count = k
                break
            live, slow = live + 1, slow + (worst > SLOW_RATE * batch.least[k])
            batch.least[k] = min(worst, batch.least[k])
        if solved == count or round_ == MOST_ROUNDS - 1:
            break
        batch.excess_rounds += (round_ + 1 >= FEWEST_ROUNDS) * (1.0 + (2 * slow > live))
        # A fresh Hessian clears Anderson's history, which alone makes up for one that majorizes.
        if (
            2 * slow > live
            and round_ >= 2
            and batch.excess_rounds >= state.hessian_cost
            and not state.majorizes
        ):
            if refreshes == 2:
                break
            copy(state.coefs + EXPANSION * width, state.coefs + (first + solved + live // 3) * width, width)
            refresh(state)
            refreshes += 1
            for k in range(count):
                batch.ages[k] = 0
        for k in range(solved, 0 if model.halted else count):
            row, aim = first + k, state.aims[state.done + k]
            if batch.worst[k] > 0.9 * aim:
                batch.scale[row] = batch.scale[row] if batch.ages[k] else scale_of(state, state.mass[row])
                state.residual(state, row)
                if not batch.ages[k]:
                    set_stiffness(state, row)
                mix(state, k)
                copy(state.scratch, state.coefs + row * width, width)
                accuracy = max(INEXACT * model.slack * batch.worst[k], 0.1 * aim)
                descend_from(state, row, batch.scale[row], state.scratch, accuracy)
    for k in range(solved):  # a loss that is not convex can have a flat spot far out, which is no solution
        if not state.deviance[first + k] <= 1.01 * state.deviance[first + k - 1 if k else START]:
            return k
    return solved


@inner
def project_out(target: Floats, unit: Floats, width: int) -> None:
    add_multiple(target, unit, -dot(target, unit, width), 3 * width)


@inner
def mix(state: PathState, k: int) -> None:
    """Set the model's gradient and a lambda's rescaling by Anderson's method, which makes up for the Hessian.

    Of the last few rounds, it takes the combination whose optimality residuals come nearest to cancelling.
    A round is three runs: the residuals, the part of the gradient that the model missed, and the rescaling.
    Differences between rounds are kept with orthonormal residuals, so that least squares is a projection.
    """
    model, width, row, now = state.model, state.width, state.first + k, state.scratch
    batch = state.batch
    length, at, age, inverse = 3 * width, row * width, batch.ages[k], 1 / batch.scale[row]
    past = batch.history + k * (ANDERSON_DEPTH + 1) * length
    last, known, batch.ages[k] = past + ANDERSON_DEPTH * length, min(age, ANDERSON_DEPTH), age + 1
    for j in range(width):
        now[j], now[2 * width + j] = model.residuals[j], state.rescaling[at + j]
        now[width + j] = inverse * state.gradient[at + j] - batch.model_gradient[at + j]
    if age:
        slot = (age - 1) % ANDERSON_DEPTH
        newest = past + slot * length
        for j in range(length):
            newest[j] = now[j] - last[j]
        before = dot(newest, newest, width)
        for other in range(known):
            if other != slot:
                project_out(newest, past + other * length, width)
        after = dot(newest, newest, width)
        factor = after**-0.5 if after > 1e-8 * before else 0.0
        for j in range(length):
            newest[j] *= factor
    copy(last, now, length)
    clear(now + width, width)
    for other in range(known):
        project_out(now, past + other * length, width)
    for j in range(width):
        # `last` keeps what mixing adds to the model, negated, so that the next difference leaves it out.
        model.gradient[j] = inverse * state.gradient[at + j] + now[width + j]
        last[width + j] = -now[width + j]
        state.rescaling[at + j] = min(
            max(now[2 * width + j], state.rescaling[at + j] / 2), 2 * state.rescaling[at + j]
        )


# Proximal Newton steps at one lambda, each checked to lower the objective.


def solve_guarded(state: PathState) -> int:
    """Solve up to `run` lambdas in turn, and return how many. The last is left evaluated, solved or not.

    It stops after a jump in the path, which is when columns outside the working set are likely to enter.
    """
    solved, smooth = 0, True
    while solved < state.run and smooth:
        smooth, state.follows_guarded = solve_lambda(state, solved > 0), 1
        solved, state.first, state.done = solved + 1, state.first + 1, state.done + 1
    state.first, state.done = state.first - solved, state.done - solved
    return solved


@inner
def solve_lambda(state: PathState, continues: bool) -> bool:
    """From the start, or from the row before if it `continues`. Return whether a few steps solved it."""
    model, width, row, aim = state.model, state.width, state.first, state.aims[state.done]
    lambda_, least, stalled, idle, saturated = state.lambda_[row], np.inf, 0, 0, 0
    work, rescales, previous = state.reweighting, state.rescales > 0 and lambda_ > 0, 0.0
    state.copy_fit(state, row, row - 1 if continues else START)
    state.lambda_[row] = state.lambda_[TRIAL] = lambda_
    state.row, state.count, state.iterations[row], model.reuse = row, 1, 0, 1.0
    if not continues:
        state.known *= model.exact  # a batch that failed may have taken its Hessian far from here
        state.evaluate(state)
    for step in range(state.most_steps):
        worst = state.residual(state, row)
        least, stalled = (worst, 0) if worst < least else (least, stalled + 1)
        if worst <= 0.9 * aim and state.deviance[row] >= state.saturated:
            return step <= SMOOTH_STEPS
        if worst <= 0.9 * aim or state.iterations[row] >= state.max_iter or model.halted:
            break
        if stalled > (200 if rescales or worst >= 3 * aim else 5) or idle > 4 * rescales:
            break
        saturated = saturated + 1 if state.deviance[row] < state.saturated else 0
        if saturated > SATURATED_STEPS or (step % GRACE == GRACE - 1 and state.diverges(state)):
            break
        model.trace.guarded_steps += 1
        # The Hessian is kept while, at the present rate, finishing costs less than another one would.
        slow = (
            (worst / previous) ** (1.5 + 0.7 * state.hessian_cost) > aim / worst if step else not state.known
        )
        slow, previous = slow or step >= SMOOTH_STEPS or (step > 1 and rescales and not work.newton), worst
        if slow and not (state.majorizes and step % MAJORIZER_LIFE):  # a fresh Hessian would be little better
            copy(state.coefs + EXPANSION * width, state.coefs + row * width, width)
            state.known *= model.exact
        state.complete_hessian(state)
        if rescales and not model.halted:
            work.step = step
            state.reweight(state)
        accuracy = RESCALED_INEXACT * max(worst, 3 * aim) if rescales else max(INEXACT * worst, 0.1 * aim)
        if not damped_step(state, rescales, accuracy):
            if slow:
                break
            continue  # with a fresh Hessian, since the residual has not fallen
        # The weights may need a few steps to catch up, but no other model that stands still will move later.
        idle += 1
        for j in range(width):
            idle *= state.coefs[row * width + j] == state.coefs[TRIAL * width + j]
        state.copy_fit(state, row, TRIAL)
    # Under rescaling no objective falls, so starting again would only repeat the search.
    unsolved = rescales and state.residual(state, row) > max(
        state.targets[state.done], 1e-9 * state.largest_gradient
    )
    state.cycles = unsolved and state.iterations[row] < state.max_iter
    return False


@inner
def set_objective(state: PathState, rescales: bool, scale: float) -> None:
    """Under rescaling it is the weighted lasso that `reweight` chose, which is convex.

    A rescaling near 0 turns the penalty into that lasso: its slope is everywhere what it is at zero.
    """
    model = state.model
    state.set_model(state, state.first, scale)
    for k in range(model.blocks * rescales):
        model.threshold[k], model.rescaling[k] = state.reweighting.weights[k] / scale, 1e-30
    for j in range(model.width * rescales if model.within else 0):
        model.own_threshold[j] = state.reweighting.weights[model.blocks + j] / scale


@inner
def penalty(model: QuadraticModel, coefs: Floats) -> float:
    total = 0.0
    for k in range(model.blocks):
        total += block_penalty(model, k, coefs)
    return total


@inner
def damped_step(state: PathState, rescales: bool, target: float) -> bool:
    """Try ever shorter steps, and leave in the trial's row the first that does not raise the objective.

    A step is shortened by a larger multiple of the Hessian. Unlike a line search, that keeps the zeros exact.
    """
    model, width, row = state.model, state.width, state.first
    coefs, gradient = state.coefs + row * width, state.gradient + row * width
    trial, after, change = state.coefs + TRIAL * width, state.gradient + TRIAL * width, state.scratch
    work = state.reweighting
    spare = work.spare_lanes * work.has_jacobian * rescales
    typical, halvings = state.mass[EXPANSION] / state.outputs, 0
    while halvings <= 200 and not model.halted:
        scale = 2.0**halvings
        set_objective(state, rescales, scale)
        for k in range(model.blocks):
            # No multiple of a singular Hessian shortens a step along its flat directions, so a ridge joins.
            damping = DAMPING * typical * model.spread[k] * model.spread[k] if halvings else 0.0
            model.ridge[k] += damping
            for j in range(model.starts[k], model.starts[k + 1]):
                model.gradient[j] = gradient[j] / scale - damping * coefs[j]
        state.iterations[TRIAL] = 0
        state.descend(
            state, TRIAL, target / scale, min(state.max_iter - state.iterations[row], MODEL_ITERATIONS)
        )
        state.iterations[row] += state.iterations[TRIAL]
        probes = place_probes(state, trial, as_int(1), spare, work.passes + 1)
        state.row, state.count = TRIAL, 1 + probes
        state.evaluate(state)
        set_objective(state, rescales, 1.0)
        before = penalty(model, coefs)
        objective, added = state.deviance[row] / 2 + before, penalty(model, trial) - before
        for j in range(width):
            change[j] = trial[j] - coefs[j]
        rise, along = (state.deviance[TRIAL] - state.deviance[row]) / 2 + added, dot(after, change, width)
        if (
            abs(rise) < state.precision * objective
        ):  # the loss rounds so small a change, but its gradients do not
            rise = (dot(gradient, change, width) + along) / 2 + added
        if rise <= 1e-15 * objective and abs(along) < np.inf:
            take_differences(state, as_int(TRIAL), as_int(1), probes)
            return True
        for probe in range(probes):
            work.taken_at[work.probed[probe]] = 0
        halvings += 1 + halvings // 2
    return False


# Adaptive rescaling's conditions, as a fixed point in the weights of a lasso.
#
# The conditions are not those of any objective, because the rescaling moves with the coefficients. With it
# held fixed the objective may be concave where the conditions are stable, and descent then cycles. But a
# solution is also that of the lasso whose weights u are the penalty's slopes there, and a lasso is convex.
#
# So the weights move towards the slopes P'(v |b|), which are linearized about the fit. Newton's method
# expects the slopes to follow both v and |b|. It is safe only near a stable solution. Elsewhere the slopes
# follow v alone, which leaves the descent step of the local linear approximation (Zou and Li, 2008), and that
# is lengthened while it keeps its direction and shortened when it turns back.


INCREMENT = 1e-7  # the forward difference, in units of the linear predictor


@inner
def penalty_part(model: QuadraticModel, part: int) -> tuple[int, int, int, float]:
    """Its block, the range of the coefficients whose norm it penalizes, and its threshold.

    The first parts are the blocks. With sparse groups, one for each coefficient follows.
    """
    if part < model.blocks:
        return part, model.starts[part], model.starts[part + 1], model.threshold[part]
    j = part - model.blocks
    return model.owners[j], j, j + 1, model.own_threshold[j]


def reweight(state: PathState) -> None:
    """Move the weights one step. The model holds the fit, its true penalty and its Hessian."""
    model, work, count = state.model, state.reweighting, 0
    parts, step = model.blocks + model.width * (model.within > 0), work.step
    overlap = before = now = 0.0
    for part in range(parts):
        k, first, last, t = penalty_part(model, part)
        size = norm(model.coefs, first, last)
        wanted = slope(model, model.rescaling[k] * size, t) if size else t
        work.weights[part] = work.weights[part] if step and size else wanted
        gap = wanted - work.weights[part]
        overlap = overlap + gap * work.gap[part]
        before = before + work.gap[part] * work.gap[part]
        now = now + gap * gap
        work.gap[part] = gap
        finest = part >= model.blocks or not model.within
        if finest and (size or t == 0) and model.lower[k] < model.coefs[first] < model.upper[k]:
            for j in range(first, last):
                work.unknowns[2 * count], work.unknowns[2 * count + 1] = j, k
                count += 1
    if step == 0:
        work.relaxation, work.misses, work.pause = 1.0, 0, 0
    elif not work.newton and overlap < 0:
        work.relaxation = min(work.relaxation, 1.0) / 2
    elif not work.newton:
        work.relaxation = min(RELAXATION_GROWTH * work.relaxation, MOST_RELAXATION)
    elif step > 1 and now > before / 2:  # each Newton step that fails makes the next wait longer
        work.misses += 1
        work.pause = 2 * work.misses

    change, linearized = state.scratch + state.width, work.has_jacobian and count <= MOST_UNKNOWNS
    work.newton, work.pause = linearized and not work.pause, max(work.pause - 1, 0)
    if linearized:
        late = step >= (SMOOTH_STEPS if work.spare_lanes else 2)
        stuck = late and now > before / 25 and (work.newton or step % JACOBIAN_LIFE == 0)
        differentiate(state, stuck or (step == 0 and not state.follows_guarded))
    # Near a saddle the linearized step points uphill, so less is linearized: v alone, and then nothing.
    while linearized and not solve_step(state, count, change):
        linearized, work.newton = work.newton > 0, 0
    for part in range(parts):
        expected, share = 0.0, 1.0 if work.newton else work.relaxation
        if linearized and slope_derivatives(state, count, part, state.scratch):
            expected = dot(state.scratch, change, count)
        moved = work.weights[part] + share * (work.gap[part] + (expected if abs(expected) < np.inf else 0.0))
        work.weights[part] = min(max(moved, 0.0), penalty_part(model, part)[3])


@inner
def place_probes(state: PathState, coefs: Floats, skip: int, most: int, older_than: int) -> int:
    """Copy `coefs` to the trial rows after `skip`, each with one unknown moved. Return how many there are.

    The unknowns are those whose derivatives are the oldest, and from before the pass `older_than`.
    """
    model, work, width, count = state.model, state.reweighting, state.width, 0
    work.passes += 1
    while count < most:
        oldest, entry, block = older_than, -1, 0
        for k in range(model.blocks):
            for j in range(model.starts[k], model.starts[k + 1]):
                if (coefs[j] != 0 or state.l1[k] == 0) and work.taken_at[j] < oldest:
                    oldest, entry, block = work.taken_at[j], j, k
        if entry < 0:
            break
        probe = state.coefs + (TRIAL + skip + count) * width
        copy(probe, coefs, width)
        probe[entry] += INCREMENT / model.spread[block]
        work.probed[count], work.taken_at[entry], count = entry, work.passes, count + 1
    return count


@inner
def take_differences(state: PathState, row: int, skip: int, count: int) -> None:
    """The curvature's derivatives, from the probes around the fit in `row`, once they are evaluated."""
    work, width, here = state.reweighting, state.width, row * state.width
    for probe in range(count):
        j, there = work.probed[probe], (TRIAL + skip + probe) * width
        inverse, derivatives = (
            1 / (state.coefs[there + j] - state.coefs[here + j] + 1e-300),
            work.derivatives + j * width,
        )
        for e in range(width):
            derivatives[e] = (state.curvature[there + e] - state.curvature[here + e]) * inverse


@inner
def differentiate(state: PathState, afresh: bool) -> None:
    """Take the derivatives that are missing, or all `afresh`. Each step renews a few in its spare lanes."""
    older_than = state.reweighting.passes + 1 if afresh else 1
    while not state.model.halted:
        state.row, state.count = (
            TRIAL,
            place_probes(state, state.model.coefs, as_int(0), as_int(LANES), older_than),
        )
        if not state.count:
            break
        state.evaluate(state)
        take_differences(state, state.first, as_int(0), state.count)


@inner
def slope_derivatives(state: PathState, count: int, part: int, out: Floats) -> bool:
    """Those of a part's slope in each unknown. Return whether it has any; if not, `out` is left alone."""
    model, work = state.model, state.reweighting
    k, first, last, t = penalty_part(model, part)
    size, v = norm(model.coefs, first, last), model.rescaling[k]
    concavity = curvature(model, v * size, t) if size else 0.0
    for a in range(count if concavity else 0):
        j, total = work.unknowns[2 * a], 0.0
        for e in range(model.starts[k], model.starts[k + 1]):
            total += work.derivatives[j * state.width + e]
        own = v * model.coefs[j] / size if work.newton and first <= j < last else 0.0
        out[a] = concavity * (size * total / (model.starts[k + 1] - model.starts[k]) + own)
    return concavity != 0


@inner
def solve_step(state: PathState, count: int, change: Floats) -> bool:
    """The coefficients' change. Return whether its matrix's determinant is positive."""
    model, work, stride, slopes, positive = state.model, state.reweighting, count + 1, state.scratch, True
    share, follows = 1.0 if work.newton else work.relaxation, False
    for a in range(count):
        j, k, row = work.unknowns[2 * a], work.unknowns[2 * a + 1], work.jacobian + a * stride
        first, last = model.starts[k], model.starts[k + 1]
        size = norm(model.coefs, first, last) or 1.0
        whole = 1 - model.within
        unit, around = model.coefs[j] / size, whole * work.weights[k] / size if last - first > 1 else 0.0
        if a == 0 or k != work.unknowns[2 * a - 1]:
            follows = slope_derivatives(state, count, k, slopes)
        for b in range(count):
            other = work.unknowns[2 * b]
            row[b] = model.matrix[j * model.stride + other] + (
                whole * share * unit * slopes[b] if follows else 0.0
            )
            row[b] -= around * unit * model.coefs[other] / size if first <= other < last else 0.0
        row[a] += around + model.ridge[k] + 1e-10 * model.diagonal[j]  # columns may be collinear
        row[count] = -(
            model.gradient[j]
            + model.ridge[k] * model.coefs[j]
            + whole * unit * (work.weights[k] + share * work.gap[k])
        )
        if model.within:
            part, own = model.blocks + j, state.scratch + 2 * state.width
            signed = model.within if model.coefs[j] > 0 else -model.within
            if slope_derivatives(state, count, part, own):
                add_multiple(row, own, share * signed, count)
            row[count] -= signed * (work.weights[part] + share * work.gap[part])
    for a in range(count):  # Gaussian elimination, with partial pivoting
        row = best = work.jacobian + a * stride
        swapped = False
        for b in range(a + 1, count):
            if abs(work.jacobian[b * stride + a]) > abs(best[a]):
                best, swapped = work.jacobian + b * stride, True
        for b in range(a, stride * swapped):
            row[b], best[b] = best[b], row[b]
        positive ^= swapped ^ (row[a] < 0)
        for b in range(a + 1, count):
            below = work.jacobian + (b * stride + a)
            add_multiple(below + 1, row + (a + 1), -below[0] / row[a], count - a)
    for a in range(count - 1, -1, -1):
        row = work.jacobian + a * stride
        change[a] = (row[count] - dot(row + (a + 1), change + (a + 1), count - 1 - a)) / row[a]
    model.work += count * count * count / 3
    return positive
