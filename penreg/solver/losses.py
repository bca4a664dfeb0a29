"""The mean loss as a function of the coordinates: from stored moments, or from passes over the rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple, cast

import numpy as np
import scipy.sparse as sp

from penreg import parallel
from penreg.families.base import Family
from penreg.matrices import Sparse
from penreg.matrices.dense import gather, read_only
from penreg.matrices.moments import Moments
from penreg.matrices.tiles import SparseTile
from penreg.solver import passes
from penreg.solver.basis import Basis
from penreg.solver.kernels.hessians import Columns, Gram
from penreg.solver.problem import Problem
from penreg.solver.sample import Rows, Sample, Selection

MOST_GRAM = 4096  # coefficients in a Hessian held whole: 128 MB
Hessian = Gram | Columns


class Evaluation(NamedTuple):
    """A row for each fit."""

    gradient: np.ndarray
    curvature: Any  # the Hessian's diagonal as adaptive rescaling defines it, where asked for
    deviance: Any  # the mean unit deviance, where asked for


@dataclass(frozen=True, eq=False)
class Focus:
    """The coordinates that the next calls are about. All others are zero."""

    coordinates: np.ndarray
    selection: Selection
    observed: bool = False  # Hessians are the loss's own, and not the Fisher information

    @property
    def rough(self) -> Focus:
        """The same, for passes in float32: twice as fast, and good to about seven digits."""
        return Focus(self.coordinates, self.selection.rough)


class Loss(ABC):
    stored = False  # whether it is known without reading rows
    partitioned = False  # whether it reads them afresh at every pass, a partition at a time
    family: Family
    basis: Basis
    n_rows: int
    weight: float
    origin: np.ndarray  # by output: the part of the intercept that the coordinates leave out
    start: np.ndarray  # by output: a guess at the rest of it

    def focus(self, coordinates: np.ndarray) -> Focus:
        return Focus(coordinates, self.basis.select(coordinates, self.origin))

    @abstractmethod
    def evaluate(
        self,
        focus: Focus,
        coefs: np.ndarray,
        curvature: bool = False,
        deviance: bool = False,
        everywhere: bool = False,
    ) -> Evaluation:
        """With `everywhere`, the gradient covers all coordinates and not only those in focus."""

    @abstractmethod
    def matrix(self, focus: Focus, coefs: np.ndarray) -> np.ndarray:
        """The Hessian at one fit, whole. For a quadratic loss, that of one output."""

    def matrices(self, focus: Focus, coefs: np.ndarray) -> Iterator[np.ndarray]:
        """`matrix` at each of several fits."""
        return repeat(self.matrix(focus, coefs[0]), len(coefs))

    def hessian(self, focus: Focus, coefs: np.ndarray) -> Hessian:
        """The Hessian at one fit, in the form that is cheapest to sweep."""
        matrix, outputs = self.matrix(focus, coefs), len(self.origin)
        if len(matrix) < len(coefs):
            matrix = np.kron(matrix, np.eye(outputs))
        return Gram(_floored(matrix.diagonal()), np.ascontiguousarray(matrix))


class MomentLoss(Loss):
    """Squared error, from one pass's inner products. The rows are never read again."""

    stored = True

    def __init__(self, family: Family, moments: Moments, shape: tuple[int, int], problem: Problem) -> None:
        self.family, (self.n_rows, p) = family, shape
        sums = moments.columns()
        self.weight = sums.weight
        mean = sums.centre + sums.sums / sums.weight
        mean[0] = 0.0
        # Centred on the exact mean: `mean` itself is rounded when it is large.
        about = moments.centred() if problem.intercept else moments.about(np.zeros_like(mean)).products

        def products(groups: np.ndarray, _: np.ndarray, scale: np.ndarray) -> np.ndarray:
            rows, columns = groups[:, :, None], groups[:, None, :]
            return about[rows, columns] * scale[rows] * scale[columns] / self.weight

        self.basis = Basis.of(moments.columns(p), problem, products)
        self.origin = mean[p:] * problem.intercept
        self.start = np.zeros_like(self.origin)
        scale, mix = self.basis.scale, self.basis.mix
        self.gram = _submatrix(about, np.arange(p), scale / self.weight)
        self.gram *= scale
        if self.basis.mixing is not None:
            self.gram = mix(mix(self.gram).T)
        self.pull = mix(about[p:, :p] * scale / self.weight).T.ravel()
        self.total_squares = about[p:, p:].trace() / self.weight

    def evaluate(
        self,
        focus: Focus,
        coefs: np.ndarray,
        curvature: bool = False,
        deviance: bool = False,
        everywhere: bool = False,
    ) -> Evaluation:
        fits, outputs = len(coefs), len(self.origin)
        stacked = coefs.reshape(fits, -1, outputs).transpose(0, 2, 1).reshape(fits * outputs, -1)
        used = np.flatnonzero(stacked.any(axis=0))
        gradient = (
            passes.side_by_side(stacked[:, used] @ self.gram[focus.coordinates[used]], outputs) - self.pull
        )
        entries = entries_of(focus.coordinates, outputs)
        own = gradient.take(entries, axis=1)
        squares = np.maximum(self.total_squares + (coefs * (own - self.pull[entries])).sum(axis=1), 0)
        bend = (
            np.tile(np.repeat(self.gram.diagonal()[focus.coordinates], outputs), (fits, 1))
            if curvature
            else None
        )
        return Evaluation(gradient if everywhere else own, bend, squares)

    def matrix(self, focus: Focus, coefs: np.ndarray) -> np.ndarray:
        return (
            self.gram
            if len(focus.coordinates) == len(self.gram)
            else _submatrix(self.gram, focus.coordinates)
        )


class RowLoss(Loss):
    """Any family's loss, by passes over the rows."""

    def __init__(self, rows: Rows, problem: Problem) -> None:
        self.rows, self.family, self.partitioned = rows, rows.family, not isinstance(rows, Sample)
        moments, response, offset = rows.total(passes.column_moments)
        self.n_rows, self.weight = rows.shape[0], moments.weight

        def products(groups: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
            return rows.total(passes.group_products, groups, centre, scale) / self.weight

        self.basis = Basis.of(moments, problem, products)
        guess = (self.family.start(response / self.weight) - offset / self.weight) * problem.intercept
        zeros = np.zeros_like(guess)
        self.origin, self.start = (guess, zeros) if self.family.quadratic else (zeros, guess)
        self._known = np.zeros(0, dtype=int), np.zeros((0, 0))

    @cached_property
    def _mean_scale(self) -> np.ndarray:
        return self.basis.scale / self.weight

    def evaluate(
        self,
        focus: Focus,
        coefs: np.ndarray,
        curvature: bool = False,
        deviance: bool = False,
        everywhere: bool = False,
    ) -> Evaluation:
        basis = self.basis
        beyond = everywhere and len(focus.coordinates) < basis.starts[-1]
        scaling = (basis.centre, self._mean_scale, basis.remoteness) if beyond else None
        gradient, bend, loss = self.rows.total(
            passes.evaluate, focus.selection, coefs, curvature, deviance, scaling
        )
        return Evaluation(
            basis.mix(gradient) if beyond else np.divide(gradient, self.weight, dtype=float),
            np.divide(bend, self.weight, dtype=float) if curvature else None,
            np.maximum(loss, 0) / self.weight if deviance else None,
        )

    def matrix(self, focus: Focus, coefs: np.ndarray) -> np.ndarray:
        if not self.family.quadratic:
            return next(self.matrices(focus, coefs[None]))
        # The Gram matrix never changes, so only the rows of new coordinates are computed.
        (known, gram), wanted = self._known, focus.coordinates
        places = np.minimum(np.searchsorted(known, wanted), len(known) - 1)
        new = np.flatnonzero(known[places] != wanted) if len(known) else np.arange(len(wanted))
        if 2 * len(new) > len(wanted):
            gram = self.rows.total(passes.gram, focus.selection, None) / self.weight
        else:
            gram = _submatrix(gram, places)
            if len(new):
                gram[new] = fresh = self.rows.total(passes.gram, focus.selection, new) / self.weight
                gram[:, new] = fresh.T
        self._known = wanted, gram
        return gram

    def matrices(self, focus: Focus, coefs: np.ndarray) -> Iterator[np.ndarray]:
        if self.family.quadratic:
            yield from super().matrices(focus, coefs)
            return
        # One pass serves as many fits as memory allows.
        for some in parallel.spans(len(coefs), max(MOST_GRAM**2 // 16 // coefs.shape[1] ** 2, 1)):
            for matrix in self.rows.total(passes.hessians, focus.selection, coefs[some], focus.observed):
                matrix = matrix.astype(float, copy=False) / self.weight
                if focus.selection.precise is not None:  # rounding must not make it indefinite
                    matrix.flat[:: len(matrix) + 1] *= 1 + 1e-6
                yield matrix

    def hessian(self, focus: Focus, coefs: np.ndarray) -> Hessian:
        if not (isinstance(self.rows, Sample) and self._columns_are_cheaper(self.rows, focus, len(coefs))):
            if len(coefs) > 4 * MOST_GRAM:
                raise ValueError(
                    f"The fit needs {len(coefs):,} coefficients at once, and partitioned data allows "
                    f"{4 * MOST_GRAM:,}. Stop the path earlier with max_df or lambda_min_ratio."
                )
            return super().hessian(focus, coefs)
        tiles = passes.weighted_tiles(
            self.rows, focus.selection.precise or focus.selection, coefs, focus.observed
        )
        weights = np.hstack([weight for _, weight in tiles]) / self.weight
        diagonal = sum(tile.cross_squares(weight) for tile, weight in tiles) / self.weight
        tile = tiles[0][0]
        if not isinstance(tile, SparseTile):
            stored = sp.hstack([sp.csr_array(part.dense()) for part, _ in tiles], format="csr")
            tile = SparseTile(stored, np.zeros(len(focus.coordinates)))
        return Columns.of(_floored(np.ravel(diagonal, order="F")), tile.stored, tile.centre, weights)

    def _columns_are_cheaper(self, sample: Sample, focus: Focus, width: int) -> bool:
        stored = float(self.n_rows * len(focus.coordinates))
        if sample.stays_sparse(focus.selection):
            if self.family.coupled and self.n_rows * width > 3e7:  # the coupling is dense
                return True
            stored = np.diff(cast(Sparse, sample.matrix).values.indptr)[focus.selection.columns].sum()
        crowded = width * width > stored * (12 * len(self.origin) if width <= MOST_GRAM else 1)
        return width > 256 and crowded


def make_loss(rows: Rows, problem: Problem) -> Loss:
    if prefers_moments(rows):
        return MomentLoss(rows.family, rows.total(passes.moments)[0], rows.shape, problem)
    return RowLoss(rows, problem)


def prefers_moments(rows: Rows) -> bool:
    """Whether all the inner products, which the folds of a CV can share, cost less than passes."""
    if not rows.family.quadratic or rows.width * rows.outputs > MOST_GRAM:
        return False
    if not isinstance(rows, Sample):
        return True  # any pass over partitions costs more than the arithmetic
    return not sp.issparse(rows.matrix.values) and rows.width <= max(1.5 * rows.shape[0], 200)


def entries_of(coordinates: np.ndarray, outputs: int) -> np.ndarray:
    """Where the coordinates' coefficients lie in a row that has each one's outputs side by side."""
    return coordinates if outputs == 1 else (coordinates[:, None] * outputs + np.arange(outputs)).ravel()


def _submatrix(symmetric: np.ndarray, chosen: np.ndarray, row_scale: np.ndarray | None = None) -> np.ndarray:
    result, ones = np.empty((len(chosen), len(chosen))), np.ones(len(chosen))
    gather(
        read_only(symmetric.T), chosen, chosen + 1, 0 * ones, ones if row_scale is None else row_scale, result
    )
    return result


def _floored(diagonal: np.ndarray) -> np.ndarray:
    """A coordinate with no curvature left must still get a finite step."""
    return np.maximum(diagonal, 1e-100)
