"""A direct method for blocks of nearly collinear columns, where sweeps and conjugate gradients crawl.

A penalty w |b| is the least of w (|b|^2 / s + s) / 2 over s >= 0. Given every block's s, the
coefficients solve a ridge problem. What remains is smooth and convex in s, and a block leaves by
reaching the plain bound s = 0, so Newton's method serves, whatever the conditioning.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from penreg import parallel
from penreg.solver.kernels.coordinates import Point, Terms

MOST_WORK = 2e10  # in cubes of the active coefficients, summed over the steps
MOST_STEPS = 300
NEWCOMERS = 3  # blocks let in at a step: nearly equal ones all want in together, and few stay
ANCHOR = 1e-13  # of the diagonal: a pull towards the start, for directions that nothing else fixes


class _Trial(NamedTuple):
    norms: np.ndarray
    coefs: np.ndarray
    gradient: np.ndarray  # the quadratic's
    height: float
    active: np.ndarray  # coefficients
    system: np.ndarray  # their ridge problem's matrix


def patience(width: int) -> tuple[int, int]:
    """The iterations at a lambda before this method repays its cost: at first, and once it was needed."""
    overhead = int(1e7 / (3 * width**3 + 3000 * width))  # what its calls into NumPy cost, in iterations
    return overhead + 25 + width // 50, overhead


def solve(matrix: np.ndarray, starts: np.ndarray, terms: Terms, at: Point, target: float) -> int:
    """Move `at` downhill, with a concave penalty's slopes held as they are. Return the active count."""
    problem = _Problem(matrix, starts, terms, at)
    here, work = problem.at(problem.start), 0.0
    for _ in range(MOST_STEPS):
        parallel.checkpoint()
        work += len(here.active) ** 3
        if work > MOST_WORK or (there := problem.step(here, target)) is None:
            break
        here = there
    if here.height <= problem.rounding:
        at.coefs[:], at.gradient[:] = here.coefs, here.gradient
    return len(here.active)


class _Problem:
    """Blocks with bounds stay where they are, for the sweeps to move."""

    def __init__(self, matrix: np.ndarray, starts: np.ndarray, terms: Terms, at: Point) -> None:
        self.matrix, self.origin, self.spread, self.sizes = matrix, at, terms.spread, np.diff(starts)
        self.firsts, t = starts[:-1], terms.l1 * at.lambda_
        self.start, self.ridge = self._norms(at.coefs), np.repeat(terms.l2 * at.lambda_, self.sizes)
        slopes = terms.shape.slope(np, at.stretch * self.start, t)
        self.weights = np.where(self.start > 0, slopes, terms.shape.kink * t)
        self.movable = np.isinf(terms.lower) & np.isinf(terms.upper)
        self.penalized = self.movable & (self.weights > 0)
        self.rounding = 1e-14 * float(self.weights @ self.start)

    def _norms(self, values: np.ndarray) -> np.ndarray:
        return np.sqrt(np.add.reduceat(values * values, self.firsts))

    def at(self, norms: np.ndarray) -> _Trial:
        """The best coefficients for these norms. Heights are measured from the start."""
        matrix, origin, shrunk = self.matrix, self.origin, self.penalized & (norms > 0)
        stiffness = np.divide(self.weights, norms, out=np.zeros_like(norms), where=shrunk)
        bend = self.ridge + np.repeat(stiffness, self.sizes)
        active = np.flatnonzero(np.repeat(shrunk | self.movable & ~self.penalized, self.sizes))
        change = np.where(np.repeat(self.penalized & ~shrunk, self.sizes), -origin.coefs, 0.0)
        system = matrix[np.ix_(active, active)]
        system.flat[:: len(active) + 1] += bend[active] + ANCHOR * system.diagonal() + 1e-100
        slope = origin.gradient + bend * origin.coefs + matrix @ change
        change[active] = -np.linalg.solve(system, slope[active])
        coefs, gradient = origin.coefs + change, origin.gradient + matrix @ change
        height = change @ (origin.gradient + gradient + self.ridge * (origin.coefs + coefs)) / 2
        penalties = stiffness * self._norms(coefs) ** 2 + self.weights * (norms - 2 * self.start)
        return _Trial(norms, coefs, gradient, height + penalties[self.penalized].sum() / 2, active, system)

    def step(self, here: _Trial, target: float) -> _Trial | None:
        """None once the norms are optimal, or nothing lower is found."""
        pulls = here.gradient + self.ridge * here.coefs
        excess = np.where(self.penalized, self._norms(pulls) - self.weights, 0.0) / self.spread
        inside, waiting = self.penalized & (here.norms > 0), np.where(here.norms > 0, 0.0, excess)
        if max(np.abs(excess[inside]).max(initial=0.0), waiting.max()) <= target / 2:
            return None
        newcomers = np.argsort(-waiting)[:NEWCOMERS]
        inside[newcomers[waiting[newcomers] > target / 2]] = True
        goal = self._newton(here, pulls, np.flatnonzero(inside))
        for length in 0.25 ** np.arange(10):
            there = self.at((1 - length) * here.norms + length * goal)
            if there.height <= here.height + self.rounding:
                return there
        return None

    def _newton(self, here: _Trial, pulls: np.ndarray, blocks: np.ndarray) -> np.ndarray:
        """The norms that a quadratic model in these blocks leads to."""
        weights, ends = self.weights[blocks], np.append(self.firsts, len(pulls))
        # A row for each block: how its coefficients would move with its norm, were the others held.
        moves = sp.diags(1 / weights) @ sp.csr_array((pulls, np.arange(len(pulls)), ends))[blocks]
        images = moves @ self.matrix + moves.toarray() * self.ridge
        alone, shared = moves @ images.T, images[:, here.active]
        hessian = alone - shared @ np.linalg.solve(here.system, shared.T)
        hessian.flat[:: len(blocks) + 1] += ANCHOR * alone.diagonal() + 1e-100
        descent = (self._norms(pulls)[blocks] ** 2 / weights - weights) / 2
        goal = here.norms.copy()
        goal[blocks] = _descend_above_zero(hessian, descent, here.norms[blocks])
        return goal


def _descend_above_zero(hessian: np.ndarray, descent: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Head for a quadratic's minimum. An entry that reaches zero stays there, and the rest go on."""
    kept = np.arange(len(values))
    for _ in range(max(int(MOST_WORK / 100 / len(values) ** 3), 1)):
        heading = np.linalg.solve(hessian[np.ix_(kept, kept)], descent[kept])
        reach = np.divide(values[kept], -heading, out=np.full_like(heading, np.inf), where=heading < 0)
        length = reach.min(initial=1.0)
        values[kept] = np.where(reach <= length, 0.0, values[kept] + length * heading)
        if length == 1:
            break
        descent = descent - hessian[:, kept] @ (length * heading)
        # Of several newcomers that would turn back, one may go forward once the others are out.
        blocked = np.flatnonzero(reach <= length)
        kept = np.delete(kept, blocked[np.argmin(descent[kept[blocked]])])
    return values
