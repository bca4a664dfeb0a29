"""The objective: a mean loss in standardized coordinates, and the penalty on each block of them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple, cast

import numpy as np
import scipy.sparse as sp

from penreg import parallel
from penreg.dataset import Dataset, Rows, Selection
from penreg.families.base import Family
from penreg.matrices import Sparse, SparseTile
from penreg.matrices.moments import ColumnMoments, Moments
from penreg.matrices.rounded import Limits
from penreg.penalties import Pieces
from penreg.problem import NonFiniteError, Problem
from penreg.solver import passes
from penreg.solver.absorption import Absorption, has_levels
from penreg.solver.passes import RowSums
from penreg.solver.quadratic import IN_CACHE, MOST_GRAM, Columns

# The coordinates that the penalty acts on: centred, scaled and, in a whole group, orthonormal.
#
# A column in several groups has coordinates in each, and its coefficient is the sum of their parts.


CONSTANT = 1e-15  # a spread under this share of a column's own size is a few units of rounding
DEPENDENT = 1e-11  # an eigenvalue of a group's correlations under this share of the largest is too

GroupProducts = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Basis:
    """Coordinate 0 is the intercept. Block k is the coordinates from starts[k] up to starts[k + 1]."""

    centre: np.ndarray  # by column
    scale: np.ndarray  # by column: 1 over the divisor, or 0 for a constant column
    remoteness: float  # the largest ratio of a centre to its spread
    starts: np.ndarray
    leaders: np.ndarray  # by block: one of its columns
    spread: np.ndarray  # by block: a coordinate's root mean square
    mixing: Any = None  # with groups, sparse: each coordinate's weights on the scaled columns
    labels: Any = None  # with groups: that of each block after the intercept's
    plain: Basis | None = None  # without the groups, if some of a group's columns can be selected alone

    @classmethod
    def of(cls, moments: ColumnMoments, problem: Problem, products: GroupProducts) -> Basis:
        """`products(groups, centre, scale)` gives the mean inner products within each row of `groups`."""
        if not np.isfinite(moments.squares).all():
            raise NonFiniteError("A predictor has values too large to square (over 1e150). Rescale it.")
        drift, second = moments.sums / moments.weight, moments.squares / moments.weight
        centre = moments.centre + drift
        variance = second - drift * drift
        variance[variance <= 1e-13 * second + (CONSTANT * centre) ** 2] = 0.0
        if not problem.centred:
            variance += centre * centre
            centre[:] = 0.0
        centre[0], variance[0] = 0.0, 1.0
        varies = variance > 0
        spread = np.sqrt(np.where(varies, variance, 1.0))
        divisor = _pooled(spread, varies, problem.scale_groups) if problem.standardize else 1.0
        remoteness = float(np.max(np.abs(centre) * varies / spread))
        count = len(centre)
        basis = cls(
            centre, varies / divisor, remoteness, np.arange(count + 1), np.arange(count), spread / divisor
        )
        return basis._grouped(problem, products) if problem.grouped else basis

    def _grouped(self, problem: Problem, products: GroupProducts) -> Basis:
        order, labels = np.hstack([[[-1], [-1]], problem.members]) + np.array([[1], [0]])
        pairs = np.flatnonzero(self.scale[order])
        pairs = pairs[np.lexsort((order[pairs], labels[pairs]))]
        order, (labels, firsts, sizes) = order[pairs], np.unique(labels[pairs], True, return_counts=True)
        if problem.within:
            count = len(order)
            starts = np.append(firsts, count)
            mixing = sp.csr_array((np.ones(count), order, np.arange(count + 1)), (count, len(self.scale)))
        else:
            starts, mixing = self._orthonormal(order, firsts, sizes, products)
        plain = self if problem.within or problem.overlaps is not None else None
        blocks = starts, order[firsts], np.ones(len(sizes))
        return Basis(self.centre, self.scale, self.remoteness, *blocks, mixing, labels[1:], plain)

    def _orthonormal(
        self, order: np.ndarray, firsts: np.ndarray, sizes: np.ndarray, products: GroupProducts
    ) -> tuple[np.ndarray, Any]:
        """`starts` and `mixing`, for groups that are runs of the columns in `order`."""
        ranks, parts = np.ones(len(sizes), dtype=int), []
        for size in np.unique(sizes):
            which = np.flatnonzero(sizes == size)
            members = order[firsts[which, None] + np.arange(size)]
            grams = products(members, self.centre, self.scale) if size > 1 else np.ones((len(which), 1, 1))
            values, vectors = np.linalg.eigh(grams)
            group, axis = np.nonzero(values > DEPENDENT * values[:, -1:])
            ranks[which] = np.bincount(group)
            weights = vectors[group, :, axis] / np.sqrt(values[group, axis])[:, None]
            parts.append(
                (np.repeat(which[group], size), np.repeat(size - 1 - axis, size), members[group], weights)
            )
        starts = np.append(0, np.cumsum(ranks))
        block, within, columns, weights = (
            np.concatenate([part[k].ravel() for part in parts]) for k in range(4)
        )
        mixing = sp.csr_array((weights, (starts[block] + within, columns)), (starts[-1], len(self.scale)))
        return starts, mixing

    def select(self, coordinates: np.ndarray, origin: np.ndarray) -> Selection:
        columns, mixing = coordinates, None
        if self.mixing is not None:
            firsts = self.mixing.indptr[coordinates]
            counts = self.mixing.indptr[coordinates + 1] - firsts
            starts = np.append(0, np.cumsum(counts))
            stored = np.repeat(firsts - starts[:-1], counts) + np.arange(starts[-1])
            used, own = np.zeros(len(self.scale), dtype=bool), self.mixing.indices[stored]
            used[own] = True
            columns, positions = np.flatnonzero(used), (np.cumsum(used) - 1)[own]
            mixing = sp.csr_array(
                (self.mixing.data[stored], positions, starts), (len(coordinates), len(columns))
            )
        return Selection(columns, self.centre[columns], self.scale[columns], origin, mixing)

    def mix(self, by_column: np.ndarray) -> np.ndarray:
        """Turn products with the scaled columns, a row for each, into products with the coordinates."""
        return by_column if self.mixing is None else self.mixing @ by_column


def _pooled(spread: np.ndarray, varies: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
    """Each column's spread, or the root mean square of the spreads of those that share its label."""
    if labels is None:
        return spread
    shared, pooled = 1 + np.flatnonzero((labels >= 0) & varies[1:]), spread.copy()
    codes = labels[shared - 1]
    pooled[shared] = np.sqrt(np.bincount(codes, spread[shared] ** 2)[codes] / np.bincount(codes)[codes])
    return pooled


def to_data_units(selection: Selection, coefs: np.ndarray) -> np.ndarray:
    """Coefficients of the selection's raw columns, as (fits, columns, outputs)."""
    fits, outputs = len(coefs), len(selection.origin)
    if selection.mixing is not None:
        coefs = (selection.mixing.T @ coefs.T.reshape(len(selection), -1)).reshape(-1, fits).T
    raw = coefs.reshape(fits, -1, outputs) * selection.scale[:, None]
    raw[:, 0] += selection.origin - selection.centre @ raw
    return raw


# The mean loss as a function of the coordinates: from stored moments, or from passes over the rows.


class Evaluation(NamedTuple):
    """A row for each fit."""

    gradient: np.ndarray
    curvature: np.ndarray  # the Hessian's diagonal as adaptive rescaling defines it, where asked for
    deviance: np.ndarray  # the mean unit deviance
    mass: np.ndarray  # the mean Fisher weight, summed over outputs


@dataclass(eq=False)
class Subspace:
    """The coordinates that the next calls are about, the intercept's first. All others are zero."""

    coordinates: np.ndarray
    selection: Selection
    in_order: bool
    sums: RowSums | None = None  # their columns, once rows in memory have been read


class Loss(ABC):
    stored = False  # whether it is known without reading rows
    partitioned = False  # whether it reads them afresh at every pass, a partition at a time
    absorption: Absorption | None = None  # `rows` are then its `within`
    rows: Rows
    family: Family
    basis: Basis
    n_rows: int
    weight: float
    origin: np.ndarray  # by output: the part of the intercept that the coordinates leave out
    start: np.ndarray  # by output: a guess at the rest of it

    @cached_property
    def ungrouped(self) -> Loss:
        """The same loss, in the basis's `plain` coordinates."""
        other = copy(self)
        other._rebase(cast(Basis, self.basis.plain))
        return other

    def _rebase(self, basis: Basis) -> None:
        self.basis = basis

    def subspace(self, coordinates: np.ndarray) -> Subspace:
        in_order = not np.count_nonzero(coordinates[1:] < coordinates[:-1])
        return Subspace(coordinates, self.basis.select(coordinates, self.origin), in_order)

    @abstractmethod
    def evaluate(
        self,
        subspace: Subspace,
        coefs: np.ndarray,
        curvature: bool = False,
        everywhere: bool | Limits = False,
    ) -> Evaluation:
        """With `everywhere`, the gradient covers all coordinates in their order, and not the subspace's.

        If that is a `Limits`, an entry within them may be approximate.
        """

    @abstractmethod
    def hessian(
        self,
        subspace: Subspace,
        coefs: np.ndarray,
        first: int = 0,
        observed: bool = False,
        rough: bool = False,
    ) -> tuple[np.ndarray, float]:
        """The Hessian's columns from `first` on, and the `mass`. For a quadratic loss, that of one output.

        It is the Fisher information, unless `observed`. A `rough` one may be formed in float32.
        """

    def matrices(self, subspace: Subspace, coefs: np.ndarray) -> Iterator[np.ndarray]:
        """The whole Hessian at each of several fits."""
        return repeat(self.hessian(subspace, coefs[0])[0], len(coefs))

    def is_cheap_whole(self) -> bool:
        """Whether a pass over all the columns costs little more than one over a few."""
        return False

    def prefers_columns(self, subspace: Subspace) -> bool:
        """Whether `columns` are cheaper to sweep than the Hessian."""
        return False


class MomentLoss(Loss):
    """Squared error, from one pass's inner products. Only `conditioning` may read the rows again."""

    stored = True

    def __init__(self, rows: Rows, moments: Moments, problem: Problem) -> None:
        self.rows, self.family, (self.n_rows, p) = rows, rows.family, rows.shape
        self.weight, outputs = float(moments.products[0, 0]), len(moments.centre) - p

        def products(groups: np.ndarray, _: np.ndarray, scale: np.ndarray) -> np.ndarray:
            scaled = moments.standardized(problem.intercept, np.append(scale, np.ones(outputs)))
            return scaled[groups[:, :, None], groups[:, None, :]]

        self.basis = Basis.of(moments.columns(p), problem, products)
        self.origin = (moments.centre[p:] + moments.products[0, p:] / self.weight) * problem.intercept
        self.start, mix = np.zeros(outputs), self.basis.mix
        scaled = moments.standardized(problem.intercept, np.concatenate([self.basis.scale, self.start + 1]))
        self.products, self.responses = mix(mix(scaled[:p, :p]).T).T, mix(scaled[:p, p:])
        self.total_squares = scaled[p:, p:].trace()
        self._unmixed = None if self.basis.plain is None else scaled[:p]

    def _rebase(self, basis: Basis) -> None:
        assert self._unmixed is not None
        self.basis, (self.products, self.responses) = basis, np.hsplit(self._unmixed, [len(self._unmixed)])

    def evaluate(
        self,
        subspace: Subspace,
        coefs: np.ndarray,
        curvature: bool = False,
        everywhere: bool | Limits = False,
    ) -> Evaluation:
        fits, outputs = len(coefs), len(self.origin)
        chosen: Any = subspace.coordinates
        by_column = coefs.T.reshape(len(chosen), -1)
        if len(chosen) == len(self.products) and subspace.in_order:
            gradient, chosen = self.products @ by_column, slice(None)
        else:
            used = np.flatnonzero(by_column.any(axis=1))
            spans = parallel.spans(len(used), max((1 << 16) // len(self.products), 32))
            rows, weights = chosen[used], by_column[used]
            gradient = parallel.total(lambda some: self.products[rows[some]].T @ weights[some], spans, 0)
        gradient = gradient.reshape(-1, outputs, fits)
        gradient -= self.responses[:, :, None]
        own = gradient[chosen]
        products = by_column.reshape(own.shape) * (own - self.responses[chosen, :, None])
        squares = np.maximum(self.total_squares + products.sum(axis=(0, 1)), 0)
        diagonal = (
            self.products.diagonal()[chosen].repeat(outputs)[None].repeat(fits if curvature else 1, axis=0)
        )
        gradient = (gradient if everywhere else own).reshape(-1, fits).T
        return Evaluation(gradient, diagonal, squares, np.zeros(fits) + outputs)

    def hessian(
        self,
        subspace: Subspace,
        coefs: np.ndarray,
        first: int = 0,
        observed: bool = False,
        rough: bool = False,
    ) -> tuple[np.ndarray, float]:
        chosen, mass = subspace.coordinates, float(len(self.origin))
        if len(chosen) == len(self.products) and subspace.in_order:
            return self.products[first:].T, mass
        return self.products[chosen[first:]].take(chosen, axis=1).T, mass


class RowLoss(Loss):
    """Any family's loss, by passes over the rows."""

    def __init__(
        self,
        rows: Rows,
        problem: Problem,
        moments: ColumnMoments | None = None,
        grams: GroupProducts | None = None,
    ) -> None:
        """`moments` are the columns', and `grams` gives the groups', if they are not to be found here."""
        self.rows, self.family, self.partitioned = rows, rows.family, not isinstance(rows, Dataset)
        found, response, offset = rows.total(passes.column_moments, moments is None)
        moments = moments or found
        self.n_rows, self.weight = rows.shape[0], moments.weight

        def products(groups: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
            return rows.total(passes.group_products, groups, centre, scale) / self.weight

        self.basis = Basis.of(moments, problem, grams or products)
        self._means = response / self.weight, offset / self.weight, problem.intercept
        self._guess_intercept()

    def _guess_intercept(self) -> None:
        response, offset, intercept = self._means
        guess = (self.family.start(response) - offset) * intercept
        zeros = np.zeros_like(guess)
        # With an estimated dispersion, the curvature can grow so much along the path that the last digit of
        # a large intercept would outweigh the tolerance.
        is_shifted = self.family.location or (self.family.n_estimated and not self.family.coupled)
        self.origin, self.start = (guess, zeros) if is_shifted else (zeros, guess)

    def with_family(self, family: Family) -> RowLoss:
        """Another loss on the same rows in memory, which shares their basis."""
        other = copy(self)
        other.rows, other.family = replace(cast(Dataset, self.rows), family=family), family
        other._guess_intercept()
        return other

    @cached_property
    def _scaling(self) -> tuple[np.ndarray, np.ndarray, float]:
        return self.basis.centre, self.basis.scale / self.weight, self.basis.remoteness

    def _scaling_for(self, limits: bool | Limits) -> tuple[Any, ...]:
        """The arguments of the matrix's `cross`."""
        return (*self._scaling, limits) if isinstance(limits, Limits) else self._scaling

    def sums(self, subspace: Subspace) -> RowSums:
        """For rows in memory."""
        subspace.sums = subspace.sums or RowSums(
            cast(Dataset, self.rows), subspace.selection, self._is_partial(subspace)
        )
        return subspace.sums

    def _is_partial(self, subspace: Subspace) -> bool:
        return len(subspace.coordinates) < self.basis.starts[-1]

    def evaluate(
        self,
        subspace: Subspace,
        coefs: np.ndarray,
        curvature: bool = False,
        everywhere: bool | Limits = False,
    ) -> Evaluation:
        beyond = everywhere and self._is_partial(subspace)
        question = coefs, curvature, self._scaling_for(everywhere) if beyond else None
        if beyond and not curvature and (mixing := subspace.selection.mixing) is not None:
            # Only the predictor is needed, and it is cheaper to mix the coefficients than the columns.
            own, by_column = subspace.selection, coefs @ mixing
            used = np.flatnonzero(by_column.any(axis=0) | (own.columns == 0))
            unmixed = Selection(own.columns[used], own.centre[used], own.scale[used], own.origin)
            gradient, _, deviance, mass = self.rows.total(
                passes.evaluate, unmixed, by_column[:, used], *question[1:]
            )
            diagonal = np.zeros_like(coefs)
        elif self.partitioned:
            gradient, diagonal, deviance, mass = self.rows.total(
                passes.evaluate, subspace.selection, *question
            )
        else:
            gradient, diagonal, deviance, mass = self.sums(subspace).evaluate(*question)
        if beyond:
            gradient = self.basis.mix(gradient).T[: len(coefs)]
        else:
            order = (
                np.argsort(entries_of(subspace.coordinates, len(self.origin))) if everywhere else slice(None)
            )
            gradient = gradient[:, order] / self.weight
        return Evaluation(
            gradient, diagonal / self.weight, np.maximum(deviance, 0) / self.weight, mass / self.weight
        )

    def latest_gradient(self, subspace: Subspace, limits: bool | Limits) -> np.ndarray | None:
        """The gradient in all coordinates at the last eight fits evaluated, if their slopes were kept."""
        if subspace.sums is None or subspace.sums.slopes is None:
            return None
        return self.basis.mix(subspace.sums.gradient_from(subspace.sums.slopes, self._scaling_for(limits))).T

    def _hessians(
        self, subspace: Subspace, coefs: np.ndarray, first: int, observed: bool, rough: bool = False
    ) -> Iterator[tuple[np.ndarray, float]]:
        if self.partitioned:
            found = self.rows.total(passes.hessians, subspace.selection, coefs, first, observed, rough)
        else:
            found = (self.sums(subspace).hessian(fit, first, observed, rough) for fit in coefs)
        for columns, mass in found:
            square = columns[first:]
            square[:] = np.where(np.tri(len(square), dtype=bool), square.T, square)
            columns /= self.weight
            yield columns, mass / self.weight

    def hessian(
        self,
        subspace: Subspace,
        coefs: np.ndarray,
        first: int = 0,
        observed: bool = False,
        rough: bool = False,
    ) -> tuple[np.ndarray, float]:
        if len(coefs) > 4 * MOST_GRAM and self.partitioned:
            raise ValueError(
                f"The fit needs {len(coefs):,} coefficients at once, and partitioned data allows "
                f"{4 * MOST_GRAM:,}. Stop the path earlier with max_df or lambda_min_ratio."
            )
        return next(self._hessians(subspace, coefs[None], first, observed, rough))

    def matrices(self, subspace: Subspace, coefs: np.ndarray) -> Iterator[np.ndarray]:
        if self.family.quadratic:
            yield from super().matrices(subspace, coefs)
            return
        # One pass serves as many fits as memory allows.
        for some in parallel.spans(len(coefs), max(MOST_GRAM**2 // 16 // coefs.shape[1] ** 2, 1)):
            yield from (matrix for matrix, _ in self._hessians(subspace, coefs[some], 0, False))

    def columns(self, subspace: Subspace, coefs: np.ndarray) -> tuple[Columns, np.ndarray]:
        """The Hessian, less any coupling of rows or outputs, and its diagonal."""
        tiles = passes.weighted_tiles(cast(Dataset, self.rows), subspace.selection, coefs)
        weights = np.hstack([weight for _, weight in tiles]) / self.weight
        diagonal = sum(tile.cross_squares(weight) for tile, weight in tiles) / self.weight
        tile = tiles[0][0]
        if not isinstance(tile, SparseTile):
            stored = sp.hstack([sp.csr_array(part.dense()) for part, _ in tiles], format="csr")
            tile = SparseTile(stored, np.zeros(len(subspace.coordinates)))
        return Columns.of(tile.stored, tile.centre, weights), np.ravel(diagonal, order="F")

    def is_cheap_whole(self) -> bool:
        if not isinstance(dataset := self.rows, Dataset) or not isinstance(dataset.matrix, Sparse):
            return False
        few_in_a_row = dataset.matrix.values.nnz <= 16 * self.n_rows and self.basis.mixing is None
        return (
            few_in_a_row and not self.family.coupled and dataset.width**2 <= max(2 * self.n_rows, IN_CACHE**2)
        )

    def prefers_columns(self, subspace: Subspace) -> bool:
        if not isinstance(dataset := self.rows, Dataset):
            return False
        stored = float(self.n_rows * len(subspace.coordinates))
        width = len(subspace.coordinates) * len(self.origin)
        if dataset.stays_sparse(subspace.selection):
            if self.family.coupled and self.n_rows * width > 3e7:  # the coupling is dense
                return True
            stored = np.diff(cast(Sparse, dataset.matrix).values.indptr)[subspace.selection.columns].sum()
        return width > 256 and width * width > int(stored) * (
            12 * len(self.origin) if width <= MOST_GRAM else 1
        )


def make_loss(rows: Rows, problem: Problem, columns: ColumnMoments | None = None) -> Loss:
    if isinstance(rows, Dataset) and has_levels(rows):
        absorption = Absorption(rows, problem.centred)
        if random := absorption.random:
            loss: Loss = RowLoss(
                absorption.within, problem, random.column_moments(problem.centred), random.group_products
            )
        else:
            loss = make_loss(absorption.within, problem)
        loss.absorption = absorption
        return loss
    if prefers_moments(rows):
        return MomentLoss(rows, rows.total(passes.moments)[0], problem)
    return RowLoss(rows, problem, columns)


def prefers_moments(rows: Rows) -> bool:
    """Whether all the inner products, which the folds of a CV can share, cost less than passes."""
    if not rows.family.quadratic or rows.width * rows.outputs > MOST_GRAM:
        return False
    if not isinstance(rows, Dataset):
        return True  # any pass over partitions costs more than the arithmetic
    return not sp.issparse(rows.matrix.values) and rows.width <= max(1.5 * rows.shape[0], 200)


def entries_of(coordinates: np.ndarray, outputs: int) -> np.ndarray:
    """Where the coordinates' coefficients lie in a row that has each one's outputs side by side."""
    return coordinates if outputs == 1 else (coordinates[:, None] * outputs + np.arange(outputs)).ravel()


# The objective, and a working set: the blocks that may be nonzero.


class BlockPenalties(NamedTuple):
    """How each block is penalized: P(v |b|; l1 lambda) / v + l2 lambda |b|^2 / 2, with v its rescaling.

    The objective's `within` moves a share of the first part to the single coefficients: see `groups`.
    """

    shape: Any
    l1: np.ndarray
    l2: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    spread: np.ndarray  # residuals are measured per unit of it
    exact: bool  # the loss is quadratic, so a block takes the global minimum of its own problem


class Objective:
    """A loss and the penalty on each of its blocks."""

    def __init__(self, loss: Loss, problem: Problem) -> None:
        self.loss, self.problem, self.outputs = loss, problem, len(loss.origin)
        basis, penalty = loss.basis, problem.penalty
        self.sizes, shape = basis.starts[1:] - basis.starts[:-1], penalty._shape
        self.width = int(basis.starts[-1]) * self.outputs
        self.singles = self.width == len(self.sizes)
        self.selects = problem.selects
        self.rescales = problem.rescale and self.selects and not loss.family.quadratic and penalty._rescales
        if self.rescales and (v := loss.family.curvature) is not None:
            self.rescales = False  # P(v b) / v is then a penalty like any other, with its knots moved
            start, level, linear, quadratic = np.array(shape)
            shape = Pieces(*(tuple(row.tolist()) for row in (start / v, level / v, linear, quadratic * v)))
        self.within = problem.within if basis.mixing is not None else 0.0
        factors, self.usable = np.sqrt(self.sizes), basis.scale[basis.leaders] > 0
        factors[0] = 0.0
        if problem.factors is not None:
            factors[1:] *= _factors_by_block(problem, basis)
            self.usable &= np.isfinite(factors)
        factors[~self.usable] = 0.0
        upper = np.full(len(factors), np.inf)
        lower = -upper
        if problem.bounds is not None:
            scale = np.where(self.usable, basis.scale[basis.leaders], 1.0)[1:]
            lower[1:], upper[1:] = problem.bounds[:, basis.leaders[1:] - 1] / scale
        if not problem.intercept:
            lower[0] = upper[0] = 0.0
        l1, l2 = penalty.l1_ratio * factors, (1 - penalty.l1_ratio) * factors
        if self.within:
            l2 *= 1 - self.within + self.within / np.sqrt(self.sizes)
        self.penalties = BlockPenalties(shape, l1, l2, lower, upper, basis.spread, loss.family.quadratic)
        self.factors, self.free = factors, (self.usable & (factors == 0)).nonzero()[0]
        self.piecewise = isinstance(shape, Pieces)


def _factors_by_block(problem: Problem, basis: Basis) -> np.ndarray:
    factors = cast(np.ndarray, problem.factors)
    if problem.overlaps is None or basis.mixing is None:
        return factors[basis.leaders[1:] - 1]
    # Only adaptive factors differ within a group. They divide by a size, here the root mean square one.
    columns, labels = problem.members
    with np.errstate(divide="ignore"):
        return (np.bincount(labels, factors[columns] ** -2.0) / np.bincount(labels))[basis.labels] ** -0.5


class WorkingSet:
    """`blocks` begin with the intercept's. Arrays of coefficients here hold only theirs, in their order."""

    def __init__(self, objective: Objective, blocks: np.ndarray) -> None:
        self.objective, self.blocks, self.loss = objective, blocks, objective.loss
        sizes, starts, self.coordinates = objective.sizes[blocks], np.zeros(len(blocks) + 1, np.int64), blocks
        sizes.cumsum(out=starts[1:])
        if self.loss.basis.mixing is not None:
            shifts = self.loss.basis.starts[blocks] - starts[:-1]
            self.coordinates = np.repeat(shifts, sizes) + np.arange(starts[-1])
        self.entries = entries_of(self.coordinates, objective.outputs)
        self.starts, self.counts = starts * objective.outputs, sizes * objective.outputs  # of entries

    @cached_property
    def subspace(self) -> Subspace:
        return self.loss.subspace(self.coordinates)

    @cached_property
    def penalties(self) -> BlockPenalties:
        whole = self.objective.penalties
        return BlockPenalties._make(
            (whole.shape, *(values[self.blocks] for values in whole[1:-1]), whole.exact)
        )

    def evaluate(self, coefs: np.ndarray, everywhere: bool | Limits = False) -> Evaluation:
        return self.loss.evaluate(self.subspace, coefs, self.objective.rescales, everywhere)

    def rescaling(self, coefs: np.ndarray) -> np.ndarray:
        """Adaptive rescaling's v, for each fit and block."""
        if not self.objective.rescales:
            return np.ones((len(coefs), len(self.blocks)))
        sums = np.add.reduceat(self.evaluate(coefs).curvature, self.starts[:-1], axis=1)
        return np.maximum(sums / self.counts, 1e-100)

    def sizes(self, coefs: np.ndarray) -> np.ndarray:
        """Each block's norm; or its signed value, where all blocks are single coefficients."""
        if self.objective.singles:
            return coefs
        return np.sqrt(np.add.reduceat(coefs * coefs, self.starts[:-1], axis=-1))
