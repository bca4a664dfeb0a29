"""The variances of random intercepts, by maximum likelihood under Laplace's approximation.

With Q the least sum of the deviance and the ridge on the effects, and phi the family's scale, -2 log L is
Q / phi + log det(I + Z'WZ / ridge) and a function of phi alone. For a gaussian response that is exact. A
factor's `ratio` is its variance over phi, and its ridge is the inverse of that.

The determinant covers any fixed factors too. As in REML, that allows for the estimation of their effects.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from penreg.compiled.structs import Floats, Ints, Struct, routine, struct
from penreg.compiled.vectors import LANES, LaneArray, every_lane, log
from penreg.families.base import Family, Target
from penreg.matrices.cells import Cells, Equations, System

# The scale, and the deviance that the solver is given. That is an increasing function of -2 log L, and is the
# family's own deviance where the variances are 0.


@dataclass(frozen=True)
class KnownScale:
    """For counts and classes. It is the weight of one observation."""

    value: float = 1.0
    saturated: float = 0.0  # the log-likelihood at a deviance of 0

    def at(self, deviance: np.ndarray) -> np.ndarray:
        return np.full(np.shape(deviance), self.value)

    def marginal(self, deviance: np.ndarray, log_det: np.ndarray) -> np.ndarray:
        return deviance + self.value * log_det

    def log_likelihood(self, marginal: np.ndarray) -> np.ndarray:
        return self.saturated - marginal / 2


@dataclass(frozen=True)
class NormalScale:
    """For a deviance that is the scale times a chi-square."""

    df: float
    log_weights: float = 0.0

    def at(self, deviance: np.ndarray) -> np.ndarray:
        return np.maximum(deviance / self.df, 1e-300)

    def marginal(self, deviance: np.ndarray, log_det: np.ndarray) -> np.ndarray:
        return deviance * np.exp(log_det / self.df)

    def log_likelihood(self, marginal: np.ndarray) -> np.ndarray:
        return (self.log_weights - self.df * (np.log(2 * np.pi * self.at(marginal)) + 1)) / 2


class TabulatedScale:
    """For any other family. -2 log L at the best scale is a smooth function of the deviance's logarithm."""

    def __init__(self, family: Family, target: Target, largest: float, fixed_levels: int) -> None:
        from scipy.interpolate import CubicHermiteSpline, CubicSpline

        logs = np.log(largest) + np.arange(-16, 4.1, 0.5)
        exact = np.log(np.maximum(target.y, 1e-300))
        saturated = np.array([family.log_likelihood(target, exact, scale) for scale in np.exp(logs)])
        own = CubicSpline(logs, -2 * saturated - fixed_levels * logs)
        slopes = own(logs, 1)  # the deviance at which each scale is the best, over that scale
        self.curve = CubicHermiteSpline(logs + np.log(slopes), own(logs) + slopes, slopes)

    def at(self, deviance: np.ndarray) -> np.ndarray:
        return deviance / self.curve(np.log(deviance), 1)

    def marginal(self, deviance: np.ndarray, log_det: np.ndarray) -> np.ndarray:
        wanted = self.curve(found := np.log(deviance)) + log_det
        for _ in range(5):  # Newton's method, on a curve that is nearly straight
            found = found + (wanted - self.curve(found)) / self.curve(found, 1)
        return np.exp(found)

    def log_likelihood(self, marginal: np.ndarray) -> np.ndarray:
        return -self.curve(np.log(marginal)) / 2


Scale = KnownScale | NormalScale | TabulatedScale


# The determinant, and the parts of the inverse of Z'WZ + ridge that its derivatives need.
#
# The first factor is eliminated. What is left has a dense block for each set of levels that rows connect:
# one level each if two factors are nested. Where crossed factors would make a block too costly, the entries
# that join different blocks of a finer partition are left out.


EXACT_WORK = 2_000_000  # multiplications that the blocks may take, or else so many for each cell
EXACT_WORK_BY_CELL = 40
FLAT = 1e-6  # of a fixed level's weight: two fixed factors would otherwise have a determinant of 0


@struct
class _Blocks(Struct):
    """An entry is a cell and one of its later levels. A group's entries share a first level and a block."""

    n_groups: int
    n_blocks: int
    groups: Ints  # where each begins among the entries
    cells: Ints  # by entry, as are the next two
    rows: Ints  # where its level's row of `matrix` begins
    places: Ints  # its level's place in the block
    sizes: Ints  # by block
    diagonal: Ints  # by later level: its place in `matrix`
    base: Floats  # by level: the weight of a fixed one, which its pivot is measured against
    matrix: LaneArray
    leverage: LaneArray  # by cell: z' inverse z
    inverse: LaneArray  # by level: the inverse's diagonal
    modes: LaneArray  # by level, as is the next
    adjoint: LaneArray
    sums: LaneArray  # four for each factor, and then the log determinant


class FactorSums(NamedTuple):
    """Factors by lanes. A level's share is the part of its own rows' mean that its effect keeps."""

    squares: np.ndarray  # of the effects
    adjoint: np.ndarray  # their products with the adjoint
    shares: np.ndarray
    squared_shares: np.ndarray


class Determinant:
    def __init__(self, cells: Cells, base: np.ndarray) -> None:
        """`base` has a typical weight for each fixed level, and 0 for a random one."""
        first, self.base = int(cells.starts[1]), base
        self.n_later, self.layout = len(cells.levels) - first, {}
        if not self.n_later:
            return
        cell, factor = np.nonzero(cells.free[cells.codes[:, 1:]])
        owner, level = cells.codes[cell, 0].astype(np.int64), cells.codes[cell, factor + 1] - np.int64(first)
        budget = max(EXACT_WORK, EXACT_WORK_BY_CELL * len(cells.codes))
        # Levels are joined through a first level; failing that, only within a cell; failing that, not at all.
        for joins in (np.where(cells.free[owner] > 0, owner, first + cell), cell, np.arange(len(cell))):
            blocks = _connected(level, joins, self.n_later)
            sizes = np.bincount(blocks)
            order = np.argsort(keys := owner * len(sizes) + blocks[level], kind="stable")
            groups = np.flatnonzero(np.diff(keys[order], prepend=-1, append=-1))
            if (sizes**3.0).sum() / 2 + (np.diff(groups) ** 2.0).sum() <= budget:
                break
        places = np.empty(self.n_later, np.int64)
        places[np.argsort(blocks, kind="stable")] = np.arange(self.n_later)
        places -= (np.cumsum(sizes) - sizes)[blocks]
        rows, level = (np.cumsum(sizes**2) - sizes**2)[blocks] + places * sizes[blocks], level[order]
        self.layout = {"groups": groups, "cells": cell[order], "rows": rows[level], "places": places[level]}
        self.layout |= {"sizes": sizes, "diagonal": rows + places}

    def workspace(self, equations: Equations, n_cells: int) -> _Blocks:
        system, layout = equations.system, self.layout
        blocks = _Blocks(len(layout["groups"]) - 1, len(layout["sizes"])) if layout else _Blocks()
        blocks.set(base=self.base, **layout)
        blocks.allocate((system.n_levels * LANES, "modes adjoint"))
        blocks.allocate(((4 * system.n_factors + 1) * LANES, "sums"))
        if layout:
            blocks.allocate((int((layout["sizes"] ** 2).sum()) * LANES, "matrix"))
            blocks.allocate((n_cells * LANES, "leverage"), (system.n_levels * LANES, "inverse"))
        else:  # a cell is a level
            blocks.allocate((n_cells * LANES, "inverse"))
            blocks.leverage = blocks.inverse
        return blocks


def _connected(levels: np.ndarray, joins: np.ndarray, count: int) -> np.ndarray:
    """A label for each of so many levels, shared by those that a chain of equal `joins` connects."""
    from scipy.sparse import csgraph

    size = count + int(joins.max(initial=0)) + 1
    links = sp.coo_array((np.ones(len(levels), bool), (levels, count + joins)), (size, size))
    return np.unique(csgraph.connected_components(links, directed=False)[1][:count], return_inverse=True)[1]


def invert(blocks: _Blocks, system: System) -> np.ndarray:
    """Fill in `inverse` and `leverage`, after the equations were begun. Return the log determinant."""
    routine(_invert_first)(blocks, system)
    if system.n_factors > 1:
        routine(_invert_later)(blocks, system)
    return blocks.sums[-LANES:].copy()


def _invert_first(blocks: _Blocks, system: System) -> None:
    log_det = every_lane(0.0)
    for g in range(system.n_first):
        blocks.inverse[g] = own = system.inverse[g]
        reference = system.ridge[0] * system.copies[g] + blocks.base[g]
        log_det -= system.copies[g] * log(own * reference + (1 - system.free[g]))
    blocks.sums[4 * system.n_factors] = log_det


def _invert_later(blocks: _Blocks, system: System) -> None:
    matrix, weights, cells, places = blocks.matrix, system.weights, blocks.cells, blocks.places
    first, count, log_det, zero = system.n_first, system.n_factors, every_lane(0.0), every_lane(0.0)
    start = 0
    for block in range(blocks.n_blocks):
        start += blocks.sizes[block] * blocks.sizes[block]
    for entry in range(start):
        matrix[entry] = zero
    for k in range(1, count):
        for j in range(system.starts[k], system.starts[k + 1]):
            flat = blocks.base[j] * (FLAT if system.free[j] else 1.0)
            matrix[blocks.diagonal[j - first]] = system.ridge[k] + flat
            log_det -= log(system.ridge[k] + blocks.base[j])

    # The Schur complement.
    for group in range(blocks.n_groups):
        low, high = blocks.groups[group], blocks.groups[group + 1]
        inverse = system.inverse[system.codes[cells[low] * count]]
        for a in range(low, high):
            row, own = matrix + blocks.rows[a], weights[cells[a]]
            share = own * inverse
            for b in range(low, high):
                row[places[b]] -= (
                    share * weights[cells[b]] - own if cells[a] == cells[b] else share * weights[cells[b]]
                )

    # Each block's inverse, by Gauss and Jordan's method.
    start = 0
    for block in range(blocks.n_blocks):
        size = blocks.sizes[block]
        for k in range(size):
            pivot_row = matrix + (start + k * size)
            log_det += log(pivot_row[k])
            inverse, pivot_row[k] = 1 / pivot_row[k], every_lane(1.0)
            for j in range(size):
                pivot_row[j] *= inverse
            for i in range(size):
                if i != k:
                    row = matrix + (start + i * size)
                    share, row[k] = row[k], zero
                    for j in range(size):
                        row[j] -= share * pivot_row[j]
        start += size * size
    blocks.sums[4 * count] += log_det

    # Back to the first factor's levels, and to the cells.
    for j in range(first, system.n_levels):
        blocks.inverse[j] = matrix[blocks.diagonal[j - first]]
    for cell in range(system.bounds[first]):
        blocks.leverage[cell] = zero
    for group in range(blocks.n_groups):
        low, high = blocks.groups[group], blocks.groups[group + 1]
        g = system.codes[cells[low] * count]
        for a in range(low, high):
            row, across, own = matrix + blocks.rows[a], zero, zero
            for b in range(low, high):
                across += row[places[b]] * weights[cells[b]]
                if cells[a] == cells[b]:
                    own += row[places[b]]
            across *= system.inverse[g]
            blocks.leverage[cells[a]] += own - 2 * across
            blocks.inverse[g] += across * weights[cells[a]] * system.inverse[g]
    for g in range(first):
        for cell in range(system.bounds[g], system.bounds[g + 1]):
            blocks.leverage[cell] += blocks.inverse[g]


def sum_by_factor(blocks: _Blocks, system: System) -> FactorSums:
    routine(_sum_by_factor)(blocks, system)
    return FactorSums(*blocks.sums[:-LANES].reshape(-1, 4, LANES).swapaxes(0, 1))


def _sum_by_factor(blocks: _Blocks, system: System) -> None:
    for k in range(system.n_factors):
        squares = products = shares = squared_shares = every_lane(0.0)
        for j in range(system.starts[k], system.starts[k + 1]):
            copies, mode = system.copies[j] * system.free[j], blocks.modes[j]
            share = 1 - copies * system.ridge[k] * blocks.inverse[j]
            squares, products = squares + copies * mode * mode, products + copies * mode * blocks.adjoint[j]
            shares, squared_shares = shares + copies * share, squared_shares + copies * share * share
        sums = blocks.sums + 4 * k
        sums[0], sums[1], sums[2], sums[3] = squares, products, shares, squared_shares


# The search for the best ratios.


SETTLED = 3e-8  # a step, as a share of the ratio plus the one that shrinks a typical level by half
LEAST_RATIO, MOST_RATIO = 1e-8, 1e12  # in units of the latter. The least stands for 0


class Scoring:
    """Fisher's scoring on each parameter alone, corrected by the BFGS formula for what that leaves out.

    Arrays are lanes by parameters. The correction is kept from one fit to the next.
    """

    def __init__(self, values: np.ndarray, least: np.ndarray, most: np.ndarray) -> None:
        self.values, self.least, self.most = np.tile(values, (LANES, 1)), least, most
        self.correction = np.tile(np.eye(len(values)), (LANES, 1, 1))
        self.restart()

    def restart(self) -> None:
        """Before another fit, whose scores tell nothing of the last one's."""
        self.moved: Any = None
        self.scores, self.trust = np.zeros_like(self.values), np.ones((LANES, 1))

    @property
    def estimates(self) -> np.ndarray:
        return np.where(self.values > self.least, self.values, 0.0)

    def step(self, excess: np.ndarray, shares: np.ndarray, squared_shares: np.ndarray) -> np.ndarray:
        """Move once, and return which lanes have settled. `excess` is the slope of 2 log L in the logs."""
        root = np.sqrt(np.maximum(squared_shares, 1e-300))
        scores, doubling = excess / root, np.maximum(shares / root, 1e-3)
        free = np.where(scores > 0, self.values < self.most, self.values > self.least)
        free &= np.isfinite(scores).all(axis=1, keepdims=True)
        scores = np.where(free, scores, 0.0)
        if self.moved is not None:
            self._correct(self.moved * free, (self.scores - scores) * free)
            overshot = (scores * self.scores).sum(axis=1) < -0.7 * np.square(self.scores).sum(axis=1)
            self.trust[overshot] /= 2
        move = (self.correction @ scores[:, :, None])[:, :, 0] * free
        relative = np.where(free, move / doubling, 0.0)
        longest = np.maximum(relative / 10, relative / -0.8).max(axis=1, keepdims=True)
        move /= np.maximum(longest / self.trust, 1.0)
        values = np.clip(self.values * (1 + np.where(free, move / root, 0.0)), self.least, self.most)
        size = np.abs(relative).max(axis=1, keepdims=True)
        # So short a move would measure only rounding.
        self.moved = np.where(free & (size > 10 * SETTLED), (values / self.values - 1) * root, 0.0)
        self.values, self.scores = values, scores
        return size[:, 0] <= SETTLED

    def _correct(self, moved: np.ndarray, fall: np.ndarray) -> None:
        products, squares = (moved * fall).sum(axis=1), np.square(moved).sum(axis=1)
        curved = (products > 1e-3 * squares) & (np.square(fall).sum(axis=1) < 1e2 * products)
        moved = np.where(curved[:, None], moved, 0.0)[:, :, None]
        scaled = moved / np.where(curved, products, 1.0)[:, None, None]
        keeps = np.eye(fall.shape[1]) - scaled * fall[:, None]
        self.correction = keeps @ self.correction @ keeps.swapaxes(1, 2) + scaled * moved.swapaxes(1, 2)


@dataclass
class Variances:
    """What a loss needs to integrate its random effects out. Without `scoring`, the ridges are given."""

    random: np.ndarray  # a mask of the factors, in the order of the cells
    determinant: Determinant
    scale: Scale
    scoring: Scoring | None  # the random factors' ratios, and then any parameter of the family
