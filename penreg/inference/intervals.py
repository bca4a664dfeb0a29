"""Debiased estimates and their projection standard errors (Dai 2019; Harris and Breheny 2025).

Everything here is in the solver's standardized columns, and comes from the Hessian's diagonal and
its rows for the selected columns. No matrix has a side of n, or two sides of p.
"""

from __future__ import annotations

import numpy as np

from penreg import parallel
from penreg.fitting.statistics.sampling import BLOCK_ENTRIES, Sampling
from penreg.inference.curvature import DEPENDENT, whiten
from penreg.matrices import Tile
from penreg.solver import along_path
from penreg.solver.path import Path, Segment
from penreg.solver.sample import Chunk, Sample, Selection

MOST_SELECTED = 5000


def debiased(sampling: Sampling, fit: Path) -> tuple[np.ndarray, np.ndarray]:
    """Each column's estimate and standard error, in the data's units, from a path of one lambda."""
    loss, intercept = sampling.objective.loss, sampling.objective.problem.intercept
    coefs = fit.sparse_coefs(len(loss.basis.scale)).toarray()[0, 1:]
    selected = 1 + np.flatnonzero(coefs)
    _check_size(len(selected), intercept, sampling.n_informative)
    held = np.append(0, selected)
    projection = Projection(_derivatives(sampling, fit, held, held[:0])[2], intercept)

    columns = np.flatnonzero(loss.basis.scale)[1:]
    step, information = np.zeros(len(coefs) + 1), np.zeros(len(coefs) + 1)
    depth = max(len(held), 1 if loss.family.by_rows else loss.n_rows)
    width = max(BLOCK_ENTRIES // depth, len(held))
    for span in parallel.spans(len(columns), width) if len(columns) else ():
        some = columns[span]
        gradient, diagonal, products = (
            part[..., len(held) :] for part in _derivatives(sampling, fit, held, some)
        )
        marginal, partial = projection.information(diagonal, products)
        step[some] = np.divide(-gradient, marginal, out=np.zeros(len(some)), where=marginal > 0)
        information[some] = partial
    information[selected] = projection.own_information()

    dispersion = sampling.dispersion(fit.deviance, np.array([sampling.n - len(selected)]))[0]
    scale, known = loss.basis.scale[1:], information[1:] > 0
    errors = np.full(len(coefs), np.inf)
    errors[known] = scale[known] * np.sqrt(dispersion / (sampling.n * information[1:][known]))
    return coefs + scale * step[1:], errors


def _check_size(selected: int, intercept: bool, n: float) -> None:
    cure = "Look at a larger lambda, as in res.at(value).intervals()."
    if selected + intercept >= n:
        raise ValueError(
            f"intervals() needs rows to spare, but {selected} columns are selected from {n:.0f} rows. {cure}"
        )
    if selected > MOST_SELECTED:
        raise ValueError(
            f"intervals() takes at most {MOST_SELECTED:,} selected columns; got {selected:,}. {cure}"
        )


class Projection:
    """Regression on the intercept and the selected columns, weighted by the loss's curvature."""

    def __init__(self, hessian: np.ndarray, intercept: bool) -> None:
        """Row and column 0 are the intercept's, whether or not the model has one."""
        self.inverse_total = 1 / hessian[0, 0] if intercept else 0.0
        self.means = hessian[1:, 0] * self.inverse_total
        centred = hessian[1:, 1:] - np.outer(self.means, hessian[0, 1:])
        spread = np.sqrt(np.maximum(centred.diagonal(), np.finfo(float).tiny))
        whitening, aliased = whiten(centred / spread / spread[:, None])
        self.whitening, self.spanned = whitening / spread[:, None], np.square(aliased).sum(axis=1) > DEPENDENT

    def information(self, diagonal: np.ndarray, products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The curvature that other columns keep after the intercept, and after the selected columns too."""
        marginal = diagonal - products[0] ** 2 * self.inverse_total
        explained = self.whitening.T @ (products[1:] - np.outer(self.means, products[0]))
        partial = marginal - np.square(explained).sum(axis=0)
        floor = DEPENDENT * diagonal
        return np.where(marginal > floor, marginal, 0), np.where(partial > floor, partial, 0)

    def own_information(self) -> np.ndarray:
        """The curvature that each selected column keeps after all the others."""
        return 1 / np.where(self.spanned, np.inf, np.square(self.whitening).sum(axis=1))


def _derivatives(sampling: Sampling, fit: Path, held: np.ndarray, others: np.ndarray) -> list[np.ndarray]:
    """In both sets of columns: the mean loss's gradient, its Hessian's diagonal, and the rows for `held`."""
    selection = sampling.select(np.append(held, others))
    sums = sampling.rows.total(_sum_derivatives, fit.segments, selection, len(held))
    return [part / sampling.objective.loss.weight for part in sums]


def _sum_derivatives(
    sample: Sample, segments: list[Segment], selection: Selection, held: int
) -> tuple[np.ndarray, ...]:
    family, eta = sample.family, next(along_path.linear_predictors(sample, segments))
    with np.errstate(over="ignore"):
        slope, weights = (values[0] for values in family.derivatives(sample.target, eta.copy(), True))

    def visit(chunk: Chunk, tile: Tile) -> tuple[np.ndarray, ...]:
        own, coupling = weights[:, chunk.rows], np.zeros((len(selection), 0))
        if family.coupled:
            own, coupling = family.coupling(sample.target, eta[0], tile.dense())
        squares = tile.cross_squares(own)[0]
        diagonal = squares - np.square(coupling).sum(axis=1)
        diagonal[diagonal <= DEPENDENT * squares] = 0.0  # such as a column that is constant in each stratum
        products = tile.gram(own[0], np.arange(held)) - coupling[:held] @ coupling.T
        return tile.cross(slope[:, chunk.rows])[0], diagonal, products

    return sample.over_chunks(selection, visit, held * len(selection) / 25)
