"""Ridge solutions from one eigendecomposition, on the smaller side of X.

They are offered to the path loop as guesses, which it checks, and improves if it must.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from penreg import parallel
from penreg.dataset import Dataset
from penreg.matrices import Dense, in_lanes, inner_products
from penreg.penalties import Ridge
from penreg.problem import Problem
from penreg.solver import passes
from penreg.solver.grid import NullModel
from penreg.solver.objective import Objective, RowLoss, WorkingSet
from penreg.solver.path import Path, Segment
from penreg.solver.quadratic import MOST_GRAM

NEGLIGIBLE = 1e-13  # of the largest eigenvalue

# It may offer solutions at some lambdas, on all the usable blocks. They are checked like any others.
Guess = Callable[[np.ndarray], np.ndarray | None]


def ridge_guess(
    objective: Objective, null: NullModel, lambdas: np.ndarray, solve: Callable[[Dataset, Problem], Path]
) -> Guess | None:
    """`solve` gives the path at `lambdas` for a smaller problem."""
    problem, loss = objective.problem, objective.loss
    if (
        problem.penalty.l1_ratio > 0
        or problem.bounds is not None
        or not objective.factors.any()
        or not null.largest_gradient
    ):
        return None
    working = WorkingSet(objective, np.flatnonzero(objective.usable))
    if is_wide(working):
        rotation = Rotation(working)
        solved = solve(rotation.dataset, rotation.problem)
        reduced = np.concatenate(
            [rotation.coefficients(segment) for segment in solved.segments] or [np.zeros(0)]
        )

        def expand(ahead: np.ndarray) -> np.ndarray | None:
            first = np.count_nonzero(lambdas > ahead[0])
            return rotation.expand(reduced[first : first + len(ahead)]) if first < len(reduced) else None

        return expand
    if loss.family.quadratic and len(working.subspace.coordinates) <= MOST_GRAM:
        return _spectral(working, null)
    return None


def ridge_weights(working: WorkingSet) -> np.ndarray:
    """Each coordinate's ridge part, per unit of lambda."""
    return np.repeat(working.penalties.l2, working.objective.sizes[working.blocks])


def is_wide(working: WorkingSet) -> bool:
    loss = working.loss
    in_memory = isinstance(loss, RowLoss) and isinstance(loss.rows, Dataset)
    return in_memory and loss.n_rows < min(int(np.count_nonzero(ridge_weights(working))), MOST_GRAM + 1)


def profiled(
    matrix: np.ndarray, weights: np.ndarray, pinned: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A Hessian on the penalized coordinates, in units of their ridge weights, with the free ones following.

    The first `pinned` are held at zero. Also returned are the free coordinates, and how they follow.
    """
    free, held = np.flatnonzero(weights == 0)[pinned:], np.flatnonzero(weights)
    root = 1 / np.sqrt(weights[held])
    cross = matrix[np.ix_(free, held)] * root
    unit = 1 / np.sqrt(np.maximum(matrix[free, free], 1e-300))[:, None]
    follow = unit * np.linalg.lstsq(unit * matrix[np.ix_(free, free)] * unit.T, unit * cross, rcond=1e-12)[0]
    return matrix[np.ix_(held, held)] * np.outer(root, root) - cross.T @ follow, free, follow


def _spectral(working: WorkingSet, null: NullModel) -> Guess:
    outputs, weights = working.objective.outputs, ridge_weights(working)
    start, gradient = (values[working.entries].reshape(-1, outputs) for values in (null.coefs, null.gradient))
    gram = working.loss.hessian(working.subspace, start.ravel())[0]
    matrix, free, follow = profiled(gram, weights, 0 if working.objective.problem.intercept else 1)
    values, vectors = np.linalg.eigh(matrix)
    real = values > NEGLIGIBLE * values[-1]
    values, vectors, root = values[real], vectors[:, real], 1 / np.sqrt(weights[weights > 0, None])
    projected = vectors.T @ (-gradient[weights > 0] * root)

    def solutions(lambdas: np.ndarray) -> np.ndarray:
        shrunk = projected[:, None] / (values[:, None] + lambdas)[:, :, None]
        held = vectors @ shrunk.reshape(len(values), -1)
        coefs = np.tile(start, len(lambdas))
        coefs[weights > 0] = held * root
        coefs[free] -= follow @ held
        return np.ascontiguousarray(coefs.reshape(len(start), -1, outputs).transpose(1, 0, 2)).reshape(
            len(lambdas), -1
        )

    return solutions


class Rotation:
    """A ridge part does not change when its columns are rotated, and n rotated columns span them all."""

    def __init__(self, working: WorkingSet) -> None:
        assert isinstance(working.loss, RowLoss) and isinstance(working.loss.rows, Dataset)
        self.working, self.source, self.weights = working, working.loss.rows, ridge_weights(working)
        n, held = working.loss.n_rows, np.flatnonzero(self.weights)
        self.free = np.flatnonzero(self.weights == 0)

        def products(span: slice) -> np.ndarray:
            return inner_products((self._columns(held[span]) / np.sqrt(self.weights[held[span], None])).T)

        spans = parallel.spans(len(held), max(n, 2048))
        values, vectors = np.linalg.eigh(parallel.total(products, spans, len(held) * n if n <= 512 else 0))
        real = values > NEGLIGIBLE * values[-1]
        self.dual = (vectors[:, real] / np.sqrt(values[real])).T
        features = np.vstack([self._columns(self.free)[1:], self.dual * values[real, None]])
        self.dataset = replace(self.source, matrix=Dense.of(features.T))
        factors = np.append(np.zeros(len(self.free) - 1), np.ones(len(self.dual)))
        source = working.objective.problem
        self.problem = Problem(Ridge(), source.intercept, source.centred, standardize=False, factors=factors)

    def _columns(self, some: np.ndarray) -> np.ndarray:
        selection = self.working.loss.subspace(self.working.subspace.coordinates[some]).selection
        values = self.source.matrix.tile(slice(None), selection.columns, selection.centre, selection.scale)
        return values if selection.mixing is None else selection.mixing @ values

    def coefficients(self, segment: Segment) -> np.ndarray:
        """A segment of the smaller problem's path, over all its columns."""
        coefs = np.zeros((len(segment.coefs), self.dataset.shape[1], segment.coefs.shape[2]))
        coefs[:, segment.columns] = segment.coefs
        return coefs

    def expand(self, reduced: np.ndarray) -> np.ndarray:
        """From (fits, the smaller problem's columns, outputs) to the working set's coefficients."""
        loss, (fits, _, outputs) = self.working.loss, reduced.shape
        rotated, dual = reduced[:, len(self.free) :].T.swapaxes(0, 1), in_lanes(loss.n_rows, outputs * fits)
        dual[:, : outputs * fits] = self.dual.T @ rotated.reshape(len(self.dual), -1)
        products = self.source.matrix.cross(dual, loss.basis.centre, loss.basis.scale, loss.basis.remoteness)
        products = loss.basis.mix(products)[self.working.coordinates, : outputs * fits]
        coefs = products.reshape(-1, outputs, fits).transpose(2, 0, 1)
        coefs /= np.where(self.weights > 0, self.weights, 1.0)[:, None]
        coefs[:, self.free] = reduced[:, : len(self.free)]
        coefs[:, 0] -= loss.origin
        return coefs.reshape(fits, -1)

    def reduce(self, coefs: np.ndarray, smaller: WorkingSet) -> np.ndarray:
        """The coefficients that give the same fits on `smaller`, which holds all of the smaller problem."""
        loss, outputs = self.working.loss, self.working.objective.outputs
        coefs = coefs.reshape(len(coefs), -1, outputs)
        held = (coefs * (self.weights > 0)[:, None]).reshape(len(coefs), -1)
        parts = self.source.over_chunks(
            self.working.subspace.selection,
            lambda _, tile: [passes.predictor(tile, held, outputs, None)],
            len(self.weights),
        )
        rotated = (np.concatenate(parts, axis=-1) @ self.dual.T).transpose(0, 2, 1)
        reduced = np.concatenate([coefs[:, self.free], rotated], axis=1)
        reduced[:, 0] += loss.origin - smaller.loss.origin + smaller.loss.basis.centre @ reduced
        return reduced.reshape(len(coefs), -1)
