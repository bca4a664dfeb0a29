"""The number of columns that noise alone would get selected (Breheny 2019; Miller and Breheny 2019)."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from penreg import parallel
from penreg.matrices.tiles import Tile
from penreg.results.fit import Solutions
from penreg.results.sampling import BLOCK_ENTRIES, Sampling
from penreg.solver import passes
from penreg.solver.record import Path, Segment
from penreg.solver.sample import Chunk, Sample, Selection


def n_selected(solutions: Solutions) -> np.ndarray:
    """The number of penalized columns selected at each lambda. A free column is no discovery."""
    factors = solutions.description.problem.factors
    if factors is None:
        return solutions.n_nonzero
    return (solutions.coefs[:, 1 + np.flatnonzero(factors)] != 0).sum(axis=1)


def expected_false(solutions: Solutions, sampling: Sampling, position: int | None = None) -> np.ndarray:
    """At every lambda, or only at the one in `position`."""
    from scipy.special import ndtr

    path, some = solutions.path, slice(None)
    if position is not None:
        path, some = path.at(position), slice(position, position + 1)
    objective = sampling.objective
    terms = objective.terms
    sides = (terms.lower < 0).astype(float) + (terms.upper > 0)  # a bound at zero shuts one of them
    penalized = np.flatnonzero((objective.factors > 0) & (sides > 0))
    df_resid = sampling.n - solutions.n_nonzero[some] - objective.problem.intercept
    dispersion = sampling.dispersion(path.deviance, df_resid)[:, None]
    expected = np.zeros(len(path.lambdas))
    for blocks, curvature in _curvatures(sampling, path, penalized):
        threshold = path.lambdas[:, None] * terms.l1[blocks]
        if terms.exact:  # where its own problem is not convex, a column leaps in before the kink gives way
            threshold *= terms.shape.threshold(curvature + path.lambdas[:, None] * terms.l2[blocks])
        with np.errstate(divide="ignore", invalid="ignore"):
            z = threshold * np.sqrt(sampling.n / (dispersion * curvature))
        expected += ndtr(-np.nan_to_num(z)) @ sides[blocks]
    return np.minimum(expected, n_selected(solutions)[some])


def _curvatures(
    sampling: Sampling, path: Path, blocks: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some of the blocks at a time, each of one column, with the loss's curvature in them at every lambda."""
    loss, rows = sampling.objective.loss, sampling.rows
    whole = not loss.family.by_rows and isinstance(rows, Sample) and not sampling.sparse
    depth = max(len(path.lambdas), loss.n_rows if whole else 1)
    for span in parallel.spans(len(blocks), max(BLOCK_ENTRIES // depth, 1)) if len(blocks) else ():
        some = blocks[span]
        if loss.family.quadratic:
            yield some, loss.basis.spread[some] ** 2
        else:
            selection = sampling.select(loss.basis.leaders[some])
            yield some, rows.total(_weighted_squares, path.segments, selection) / loss.weight


def _weighted_squares(sample: Sample, segments: list[Segment], selection: Selection) -> np.ndarray:
    def visit(weights: np.ndarray, chunk: Chunk, tile: Tile) -> np.ndarray:
        return tile.cross_squares(weights[:, chunk.rows])

    def measure(sample: Sample, eta: np.ndarray) -> np.ndarray:
        weights = sample.family.derivatives(sample.target, eta, True)[1][:, 0]
        return sample.over_chunks(selection, partial(visit, weights), len(selection)).T

    return passes.along_path(sample, segments, measure).T
