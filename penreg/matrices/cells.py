"""The normal equations of some factors' effects, (Z'WZ + ridge) u = b, for eight right sides at once.

The factor with the most levels has a diagonal block, so it is eliminated exactly. Conjugate gradients then
solve for the other factors' effects, on the Schur complement.
"""

from __future__ import annotations

from copy import copy
from itertools import pairwise
from typing import Any, Self

import numpy as np

from penreg import parallel
from penreg.compiled import inner, kernel
from penreg.compiled.structs import Floats, Indices, Ints, Struct, routine, struct
from penreg.compiled.vectors import LANES, LaneArray, as_floats, every_lane, maximum, minimum

ACCURACY = 1e-12  # of the residual's projection on the indicators, as a share of the vector's own norm
MOST_ITERATIONS = 100_000
ENTRIES_PER_CALL = 1 << 25  # between chances for Python to hear Ctrl-C
NEARLY_ONE = 0.999  # keeps a pivot positive where the first factor explains all of another


class Cells:
    """The combinations of levels that occur, sorted by the factor with the most levels, which comes first.

    Only the levels that occur are numbered. The given code `pinned` is a level whose effect is always 0.
    """

    def __init__(self, given: np.ndarray, pinned: int) -> None:
        """`given` is rows by factors, with levels numbered through all the factors."""
        present = [np.flatnonzero(np.bincount(column)) for column in given.T]
        self.factors = np.argsort([-len(each) for each in present], kind="stable")  # their given positions
        self.levels = np.concatenate([present[k] for k in self.factors])  # their given codes
        self.starts = np.cumsum([0, *(len(present[k]) for k in self.factors)])
        self.free, self.pinned = (self.levels != pinned) * 1.0, pinned
        self.copies = np.ones(len(self.levels))  # the first factor's levels may each stand for several
        codes, numbers = np.empty(given.shape[::-1], np.uint32), np.zeros(pinned + 1, np.uint32)
        for own, k, span in zip(codes, self.factors, self.spans, strict=True):
            numbers[present[k]] = np.arange(span.start, span.stop)
            own[:] = numbers[given[:, k]]
        order = places = np.arange(len(given))
        for own in codes[::-1]:  # a stable sort: NumPy sorts numbers far faster than it finds their order
            order = order[np.sort(own[order].astype(np.int64) << 32 | places) & 0xFFFFFFFF]
        codes = codes[:, order]
        new = np.append(True, (codes[:, 1:] != codes[:, :-1]).any(axis=0))
        self.codes = np.ascontiguousarray(codes[:, new].T)  # cells by factors
        self.bounds = np.append(0, np.cumsum(np.bincount(self.codes[:, 0])))  # of each first level's cells
        self.order = order  # of the rows, by cell
        self.of_row = np.empty(len(given), np.uint32)
        self.of_row[order] = np.cumsum(new) - 1

    @property
    def spans(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(self.starts.tolist())]

    def of_sorted_rows(self) -> Self:
        """The same cells, for the rows taken in `order`."""
        other = copy(self)
        other.of_row = self.of_row[self.order]
        del other.order
        return other

    def as_given(self, effects: np.ndarray) -> np.ndarray:
        """From these levels by fits, to fits by the given levels."""
        every = np.zeros((effects.shape[1], self.pinned + 1))
        every[:, self.levels] = effects.T
        return every


@struct
class System(Struct):
    n_first: int
    n_levels: int
    n_factors: int
    shares_weights: int  # all lanes have the weights `common`
    damping: float  # this multiple of the right side's size is added to the diagonal
    codes: Indices
    bounds: Ints
    starts: Ints
    free: Floats
    copies: Floats
    common: Floats  # by cell, as is the next
    weights: LaneArray
    ridge: LaneArray  # by factor
    residual: LaneArray  # by level, as are the next five. It starts as the right side
    solution: LaneArray
    inverse: LaneArray  # of the first factor's diagonal, and about that of the Schur complement
    added: LaneArray
    direction: LaneArray
    product: LaneArray
    sums: LaneArray  # b'u so far; the preconditioned residual's squared size; and the target for that


class Equations:
    """Fill in `ridge`, the weights and `right`. Then call `begin` and `finish`, and read `solution`."""

    def __init__(self, cells: Cells, weights: np.ndarray | None = None) -> None:
        """`weights` has one for each cell. Without it, `system.weights` must be given one for each lane."""
        count, factors = len(cells.levels), cells.codes.shape[1]
        self.system = system = System(int(cells.starts[1]), count, factors, weights is not None)
        system.set(**{name: getattr(cells, name) for name in ("codes", "bounds", "starts", "free", "copies")})
        system.allocate((count * LANES, "residual solution inverse"), (3 * LANES, "sums"))
        system.allocate(
            (count * LANES * (factors > 1), "added direction product"), (factors * LANES, "ridge")
        )
        if weights is not None:
            system.common = weights
        self.ridge, self.right, self.solution, self.inverse, self.sums = (
            getattr(system, name).reshape(-1, LANES)
            for name in ("ridge", "residual", "solution", "inverse", "sums")
        )
        self.steps = max(ENTRIES_PER_CALL // cells.codes.size, 1)

    def begin(self) -> np.ndarray:
        """Eliminate the first factor, and return an estimate of b'u."""
        routine(_begin)(self.system)
        return self.sums[0] + self.sums[1]

    def finish(self, target: np.ndarray) -> np.ndarray:
        """Iterate until about `target` of b'u is left to gain, and return b'u."""
        self.sums[2] = target
        for _ in range(0, MOST_ITERATIONS, self.steps):
            if self.system.n_factors == 1 or routine(_iterate)(self.system, min(self.steps, MOST_ITERATIONS)):
                return self.sums[0].copy()
            parallel.checkpoint()
        raise ValueError(
            "The absorbed factors share too few rows for their effects to be told apart. Absorb fewer."
        )


@inner
def _weight(system: System, cell: int) -> Any:
    return every_lane(system.common[cell]) if system.shares_weights else system.weights[cell]


def _begin(system: System) -> None:
    count, bounds, codes, zero = system.n_factors, system.bounds, system.codes, every_lane(0.0)
    residual, inverse, solution = system.residual, system.inverse, system.solution
    gained = size = zero
    for k in range(1, count):
        for j in range(system.starts[k], system.starts[k + 1]):
            inverse[j] = system.ridge[k] + system.damping * maximum(residual[j], 0 - residual[j])
            system.added[j], solution[j] = inverse[j], zero
    for g in range(system.n_first):
        total = system.ridge[0] * system.copies[g] + system.damping * maximum(residual[g], 0 - residual[g])
        for cell in range(bounds[g], bounds[g + 1]):
            total += _weight(system, cell)
        share = system.free[g] / total
        own = share * residual[g]
        inverse[g], solution[g], gained = share, own, gained + own * residual[g]
        for k in range(1, count):
            for cell in range(bounds[g], bounds[g + 1]):
                weight, j = _weight(system, cell), codes[cell * count + k]
                residual[j] -= weight * own
                inverse[j] += weight * (1 - NEARLY_ONE * share * weight)
    for j in range(system.n_first, system.n_levels):
        inverse[j] = system.free[j] / inverse[j]
        system.direction[j] = inverse[j] * residual[j]
        size += system.direction[j] * residual[j]
    system.sums[0], system.sums[1] = gained, size


@inner
def sum_of_levels(values: LaneArray, codes: Indices, count: int) -> Any:
    total = values[codes[0]]
    for k in range(1, count):
        total += values[codes[k]]
    return total


def _iterate(system: System, steps: int) -> int:
    """Return whether every lane has converged. One that has stands still."""
    count, bounds, codes, first = system.n_factors, system.bounds, system.codes, system.n_first
    residual, inverse, direction, product = system.residual, system.inverse, system.direction, system.product
    for _ in range(steps):
        unsolved = 0
        for lane in range(LANES):
            unsolved += as_floats(system.sums + 1)[lane] > as_floats(system.sums + 2)[lane]
        if not unsolved:
            return 1
        for j in range(first, system.n_levels):
            product[j] = system.added[j] * direction[j]
        for g in range(first):
            own = every_lane(0.0)
            for cell in range(bounds[g], bounds[g + 1]):
                own -= _weight(system, cell) * sum_of_levels(direction, codes + (cell * count + 1), count - 1)
            direction[g] = own = own * inverse[g]
            for cell in range(bounds[g], bounds[g + 1]):
                levels = codes + cell * count
                weighted = _weight(system, cell) * (own + sum_of_levels(direction, levels + 1, count - 1))
                product[levels[1]] += weighted
                for k in range(2, count):
                    product[levels[k]] += weighted
        before, curvature, size = system.sums[1], every_lane(0.0), every_lane(0.0)
        for j in range(first, system.n_levels):
            curvature += direction[j] * product[j]
        moves = minimum(maximum((before - system.sums[2]) * 1e300 * 1e300, 0.0), 1.0)
        moves *= minimum(maximum(curvature * 1e300 * 1e300, 0.0), 1.0)  # else only rounding is left
        step = moves * before / maximum(curvature, 1e-300)
        for j in range(system.n_levels):
            system.solution[j] += step * direction[j]
        for j in range(first, system.n_levels):
            residual[j] -= step * product[j]
            size += moves * inverse[j] * residual[j] * residual[j]
        kept = size / maximum(before, 1e-300)
        for j in range(first, system.n_levels):
            direction[j] = inverse[j] * residual[j] + kept * direction[j]
        system.sums[0], system.sums[1] = system.sums[0] + step * before, size
    return 0


class LeastSquares:
    """Weighted least squares on the factors, with a ridge for each in the order of `cells`."""

    def __init__(self, cells: Cells, weights: np.ndarray, ridge: Any = 0.0) -> None:
        self.cells, self.weights = cells, np.require(weights, float, ["C", "W"])
        self.equations = Equations(cells, np.bincount(cells.of_row, self.weights) + 1e-300)
        self.equations.ridge[:] = np.reshape(ridge, (-1, 1))

    def remove(self, columns: np.ndarray, accuracy: float = ACCURACY) -> np.ndarray:
        """Replace each row of `columns` by its residuals. Return the effects, as levels by columns."""
        cells, equations = self.cells, self.equations
        effects = np.empty((len(cells.levels), len(columns)))
        for first in range(0, len(columns), LANES):
            some, squares = columns[first : first + LANES], np.zeros(LANES)
            equations.right[:] = 0.0
            _add_by_level(some, self.weights, cells.of_row, cells.codes, equations.right, squares)
            equations.begin()
            equations.finish(accuracy**2 * squares)
            _subtract(some, cells.of_row, cells.codes, equations.solution)
            effects[:, first : first + LANES] = equations.solution[:, : len(some)]
        return effects


@kernel
def _add_by_level(
    columns: np.ndarray,
    weights: np.ndarray,
    of_row: np.ndarray,
    codes: np.ndarray,
    sums: np.ndarray,
    squares: np.ndarray,
) -> None:
    for i in range(len(of_row)):
        for j in range(len(columns)):
            squares[j] += weights[i] * columns[j, i] * columns[j, i]
        for k in range(codes.shape[1]):
            level = codes[of_row[i], k]
            for j in range(len(columns)):
                sums[level, j] += weights[i] * columns[j, i]


@kernel
def _subtract(columns: np.ndarray, of_row: np.ndarray, codes: np.ndarray, effects: np.ndarray) -> None:
    for i in range(len(of_row)):
        for k in range(codes.shape[1]):
            level = codes[of_row[i], k]
            for j in range(len(columns)):
                columns[j, i] -= effects[level, j]
