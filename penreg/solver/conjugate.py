"""Newton steps for groups, smooth penalties and sparse columns, where no Cholesky factor is kept."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from penreg import parallel
from penreg.compiled import as_bool, as_int, inner
from penreg.compiled.structs import Floats
from penreg.compiled.vectors import add_multiple, clear, copy, dot
from penreg.solver.newton import backward, forward
from penreg.solver.quadratic import (
    LEAST_PIVOT,
    TIME_SLICE,
    QuadraticModel,
    add_hessian_product,
    block_penalty,
    curvature,
    norm,
    slope,
)

NORMS_WORK = 2e10  # in cubes of the active coefficients: about a second of Newton steps on the norms
NORMS_ENTERING = 3  # blocks let in at such a step: nearly equal ones all want in together, and few stay


# The Newton step for every other case: on the nonzero blocks, by conjugate gradients.
#
# It needs only products with the Hessian, so it serves groups, smooth penalties and sparse columns. On a
# block, the penalty's Hessian is `radial` along `unit` and `around` across it, plus the diagonal `own`.


@inner
def apply_blocks(model: QuadraticModel, vector: Floats, out: Floats, invert: bool) -> None:
    """Add the penalty's Hessian times `vector` to `out`; or, to `invert`, precondition it into `out`."""
    work = model.conjugate
    for k in range(model.blocks):
        first, last = model.starts[k], model.starts[k + 1]
        radial, around, along = work.radial[k], work.around[k], 0.0
        if invert:
            radial, around = 1 / (work.typical[k] + max(radial, 0.0)), 1 / (work.typical[k] + around)
        for j in range(first, last):
            along += work.unit[j] * vector[j]
        for j in range(first, last):
            product = around * (vector[j] - along * work.unit[j]) + radial * along * work.unit[j]
            out[j] = work.free[j] * (product if invert else out[j] + product + work.own[j] * vector[j])


@inner
def linearize(model: QuadraticModel) -> int:
    """Return the number of unknowns."""
    work, coefs, unknowns = model.conjugate, model.coefs, 0
    for k in range(model.blocks):
        first, last = model.starts[k], model.starts[k + 1]
        t, ridge, v, single = model.threshold[k], model.ridge[k], model.rescaling[k], last - first == 1
        size = coefs[first] if single else norm(coefs, first, last)
        free = (size != 0 or model.kink * t == 0) and model.lower[k] < size < model.upper[k]
        within = 0.0 if single else model.within
        steepness = (1 - within) * slope(model, v * size, t)
        work.radial[k] = ridge + (1 - within) * v * curvature(model, v * size, t)
        work.around[k] = ridge + (steepness / size if size and not single else 0.0)
        work.typical[k] = 0.0
        for j in range(first, last):
            work.typical[k] += model.diagonal[j] / (last - first)
            work.unit[j] = 1.0 if single else coefs[j] / size if size else 0.0
            work.free[j], work.own[j] = (
                free and (coefs[j] != 0 or not within or model.own_threshold[j] == 0),
                0.0,
            )
            total = model.gradient[j] + ridge * coefs[j] + steepness * work.unit[j]
            if within:
                total += within * slope(model, v * coefs[j], model.own_threshold[j])
                work.own[j] = within * v * curvature(model, v * coefs[j], model.own_threshold[j])
            work.residual[j], unknowns = -work.free[j] * total, unknowns + (work.free[j] > 0)
            work.step[j] = work.search[j] = work.scaled[j] = 0.0
    return unknowns


@inner
def take_step(model: QuadraticModel) -> None:
    """Follow `step`, stopping each block at zero or its bound, and shorten it until the objective falls."""
    work, coefs, count, length = model.conjugate, model.coefs, model.width, 1.0
    change, trial = work.search, work.scaled
    for _ in range(12):
        penalty = rounding = 0.0
        first_edge = length
        for k in range(model.blocks):
            first, last, t = model.starts[k], model.starts[k + 1], model.threshold[k]
            before, inward = norm(coefs, first, last), -dot(coefs + first, work.step + first, last - first)
            crosses, moves = model.kink * t > 0 and length * inward >= before * before > 0, False
            if crosses:
                first_edge = min(first_edge, before * before / inward)
            for j in range(first, last):
                new = 0.0 if crosses else coefs[j] + length * work.step[j]
                if model.within and model.own_threshold[j] > 0 and new * coefs[j] < 0:
                    new, first_edge = 0.0, min(first_edge, -coefs[j] / work.step[j])
                trial[j] = min(max(new, model.lower[k]), model.upper[k])
                change[j], moves = trial[j] - coefs[j], moves or trial[j] != coefs[j]
            if moves:
                former = block_penalty(model, k, coefs)
                penalty += block_penalty(model, k, trial) - former
                rounding += 1e-15 * former
        clear(work.product, count)
        add_hessian_product(model, change, work.product)
        if dot(model.gradient, change, count) + dot(work.product, change, count) / 2 + penalty <= rounding:
            copy(coefs, trial, count)
            add_multiple(model.gradient, work.product, 1.0, count)
            return
        length = max(length / 4, first_edge * (1 + 1e-9)) if first_edge < 0.9 * length else length / 4


@inner
def factorize(model: QuadraticModel) -> None:
    """The Cholesky factor of the Newton system without its concave parts, as a preconditioner."""
    work, size = model.conjugate, 0
    factor = work.factor
    for k in range(model.blocks):
        first, last, excess = model.starts[k], model.starts[k + 1], max(work.radial[k], 0.0) - work.around[k]
        for j in range(first, last):
            if not work.free[j]:
                continue
            row, factor.members[size] = factor.lower + size * factor.stride, j
            for i in range(size + 1):
                other = factor.members[i]
                row[i] = model.matrix[j * model.stride + other] + (
                    excess * work.unit[j] * work.unit[other] if other >= first else 0.0
                )
            factor.size, diagonal = size, row[size] + work.around[k]
            forward(factor, as_int(0), row)
            pivot = diagonal - dot(row, row, size)
            row[size] = (pivot if pivot > LEAST_PIVOT * diagonal else diagonal + 1e-100) ** 0.5
            size = size + 1
    factor.size = size


@inner
def precondition(model: QuadraticModel) -> None:
    work, factor = model.conjugate, model.conjugate.factor
    for i in range(factor.size):
        work.product[i] = work.residual[factor.members[i]]
    forward(factor, as_int(0), work.product)
    backward(factor, work.product)
    for i in range(factor.size):
        work.scaled[factor.members[i]] = work.product[i]


def conjugate_step(model: QuadraticModel) -> float:
    """Take one Newton step, solved as far as the target asks. Return the cost."""
    work, count, cost = model.conjugate, model.width, model.sweep_cost
    reduction, initial, previous = max(0.2 * model.target / model.worst, 1e-3), 0.0, np.inf
    unknowns = linearize(model)
    if work.direct:
        factorize(model)
        cost += unknowns * unknowns * unknowns / 6
    for iteration in range(3 * unknowns + 10):
        if work.direct:
            precondition(model)
        else:
            apply_blocks(model, work.residual, work.scaled, as_bool(True))
        size = dot(work.residual, work.scaled, count)
        initial = initial if iteration else size
        if size <= reduction * reduction * initial or cost > 3 * TIME_SLICE:
            break
        for j in range(count):
            work.search[j], work.product[j] = work.scaled[j] + size / previous * work.search[j], 0.0
        add_hessian_product(model, work.search, work.product)
        cost += model.sweep_cost
        model.trace.conjugate_gradient_steps += 1
        apply_blocks(model, work.search, work.product, as_bool(False))
        along = dot(work.search, work.product, count)
        if along <= 1e-12 * size:
            # Flat or concave this way: offer a long step, which `take_step` will cut to fit.
            reach = (dot(model.coefs, model.coefs, count) / dot(work.search, work.search, count)) ** 0.5
            add_multiple(work.step, work.search, min(reach / 4, 1e6), count)
            break
        add_multiple(work.step, work.search, size / along, count)
        add_multiple(work.residual, work.product, -size / along, count)
        previous = size
    # Once iterating has cost more than factoring would, it is not tried again on this working set.
    work.direct |= work.factor.stride > 0 and cost > (4 + unknowns / 4) * model.sweep_cost
    take_step(model)
    return cost


# A direct method for blocks of nearly collinear columns, where sweeps and conjugate gradients are slow.
#
# A penalty w |b| is the least of w (|b|^2 / s + s) / 2 over s >= 0. Given every block's s, the coefficients
# solve a ridge problem. What remains is smooth and convex in s, and a block leaves by reaching the plain
# bound s = 0, so Newton's method serves, whatever the conditioning.


JITTER = 1e-13  # of the diagonal: a ridge about the start, for directions that nothing else fixes


class _Trial(NamedTuple):
    norms: np.ndarray
    coefs: np.ndarray
    gradient: np.ndarray  # the quadratic's
    objective: float
    active: np.ndarray  # coefficients
    system: np.ndarray  # their ridge problem's matrix


def norms_patience(width: int) -> tuple[int, int]:
    """The iterations at a lambda before this method repays its cost: at first, and once it was needed."""
    overhead = int(5e7 / (3 * width**3 + 3000 * width))  # what its calls into NumPy cost, in iterations
    return overhead + 25 + width // 50, overhead


def solve_norms(model: QuadraticModel, shape: Any, matrix: np.ndarray) -> int:
    """Move the model's point downhill, with a concave penalty's slopes held. Return the active count."""
    problem = _NormProblem(model, shape, matrix)
    here, work = problem.at(problem.start), 0.0
    while (work := work + len(here.active) ** 3 + NORMS_WORK / 300) <= NORMS_WORK:
        parallel.checkpoint()
        model.trace.norm_steps += 1
        if (there := problem.step(here, model.target)) is None:
            break
        here = there
    if here.objective <= problem.rounding:
        problem.coefs[:], problem.gradient[:] = here.coefs, here.gradient
    return len(here.active)


class _NormProblem:
    """Blocks with bounds stay where they are, for the sweeps to move."""

    def __init__(self, model: QuadraticModel, shape: Any, matrix: np.ndarray) -> None:
        by_block = "threshold", "ridge", "rescaling", "lower", "upper", "spread", "starts"
        t, ridge, v, lower, upper, self.spread, self.firsts = (
            getattr(model, name)[: model.blocks] for name in by_block
        )
        self.coefs, self.gradient = (getattr(model, name)[: model.width] for name in ("coefs", "gradient"))
        self.matrix, self.sizes = matrix, np.diff(self.firsts, append=model.width)
        self.start, self.ridge = self._norms(self.coefs), np.repeat(ridge, self.sizes)
        self.weights = np.where(self.start > 0, shape.slope(np, v * self.start, t), shape.kink * t)
        self.movable = np.isinf(lower) & np.isinf(upper)
        self.penalized = self.movable & (self.weights > 0)
        self.rounding = 1e-14 * float(self.weights @ self.start)

    def _norms(self, values: np.ndarray) -> np.ndarray:
        return np.sqrt(np.add.reduceat(values * values, self.firsts))

    def at(self, norms: np.ndarray) -> _Trial:
        """The best coefficients for these norms. The objective is measured from the start."""
        matrix, shrunk = self.matrix, self.penalized & (norms > 0)
        shrinkage = np.divide(self.weights, norms, out=np.zeros_like(norms), where=shrunk)
        ridge = self.ridge + np.repeat(shrinkage, self.sizes)
        active = np.flatnonzero(np.repeat(shrunk | self.movable & ~self.penalized, self.sizes))
        change = np.where(np.repeat(self.penalized & ~shrunk, self.sizes), -self.coefs, 0.0)
        system = matrix[np.ix_(active, active)]
        system.flat[:: len(active) + 1] += ridge[active] + JITTER * system.diagonal() + 1e-100
        slope = self.gradient + ridge * self.coefs + matrix @ change
        change[active] = -np.linalg.solve(system, slope[active])
        coefs, gradient = self.coefs + change, self.gradient + matrix @ change
        objective = change @ (self.gradient + gradient + self.ridge * (self.coefs + coefs)) / 2
        penalties = shrinkage * self._norms(coefs) ** 2 + self.weights * (norms - 2 * self.start)
        return _Trial(norms, coefs, gradient, objective + penalties[self.penalized].sum() / 2, active, system)

    def step(self, here: _Trial, target: float) -> _Trial | None:
        """None once the norms are optimal, or nothing lower is found."""
        slopes = here.gradient + self.ridge * here.coefs
        excess = np.where(self.penalized, self._norms(slopes) - self.weights, 0.0) / self.spread
        inside, violations = self.penalized & (here.norms > 0), np.where(here.norms > 0, 0.0, excess)
        if max(np.abs(excess[inside]).max(initial=0.0), violations.max()) <= target / 2:
            return None
        entering = np.argsort(-violations)[:NORMS_ENTERING]
        inside[entering[violations[entering] > target / 2]] = True
        goal = self._newton(here, slopes, np.flatnonzero(inside))
        for length in 0.25 ** np.arange(10):
            there = self.at((1 - length) * here.norms + length * goal)
            if there.objective <= here.objective + self.rounding:
                return there
        return None

    def _newton(self, here: _Trial, slopes: np.ndarray, blocks: np.ndarray) -> np.ndarray:
        """The norms that a quadratic model in these blocks leads to."""
        weights, rows = self.weights[blocks], np.repeat(np.arange(len(self.sizes)), self.sizes)
        # A row for each block: how its coefficients would move with its norm, were the others held.
        moves = (rows == blocks[:, None]) * slopes / weights[:, None]
        images = moves @ self.matrix + moves * self.ridge
        alone, shared = moves @ images.T, images[:, here.active]
        hessian = alone - shared @ np.linalg.solve(here.system, shared.T)
        hessian.flat[:: len(blocks) + 1] += JITTER * alone.diagonal() + 1e-100
        descent = (self._norms(slopes)[blocks] ** 2 / weights - weights) / 2
        goal = here.norms.copy()
        goal[blocks] = _descend_above_zero(hessian, descent, here.norms[blocks])
        return goal


def _descend_above_zero(hessian: np.ndarray, descent: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Head for a quadratic's minimum. An entry that reaches zero stays there, and the rest go on."""
    kept = np.arange(len(values))
    for _ in range(max(int(NORMS_WORK / 100 / len(values) ** 3), 1)):
        heading = np.linalg.solve(hessian[np.ix_(kept, kept)], descent[kept])
        reach = np.divide(values[kept], -heading, out=np.full_like(heading, np.inf), where=heading < 0)
        length = reach.min(initial=1.0)
        values[kept] = np.where(reach <= length, 0.0, values[kept] + length * heading)
        if length == 1:
            break
        descent = descent - hessian[:, kept] @ (length * heading)
        # Of several entering that would turn back, one may go forward once the others are out.
        blocked = np.flatnonzero(reach <= length)
        kept = np.delete(kept, blocked[np.argmin(descent[kept[blocked]])])
    return values
