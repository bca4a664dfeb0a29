"""Everything that the solver reads from the rows. Each result adds across Samples.

Coefficients come as (fits, columns * outputs), with a column's outputs side by side.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from penreg import parallel
from penreg.families.base import Family
from penreg.matrices.moments import ColumnMoments, Moments, moments_by_cell
from penreg.matrices.products import inner_products
from penreg.matrices.tiles import Tile
from penreg.solver.record import Segment
from penreg.solver.sample import Chunk, Sample, Selection


def predictor(tile: Tile, coefs: np.ndarray, outputs: int, offset: np.ndarray | None) -> np.ndarray:
    fits = len(coefs)
    if outputs > 1:
        coefs = coefs.reshape(fits, -1, outputs).transpose(0, 2, 1).reshape(fits * outputs, -1)
    eta = tile.times(coefs).reshape(fits, outputs, -1)
    if offset is not None:
        eta += offset
    return eta


def side_by_side(products: np.ndarray, outputs: int) -> np.ndarray:
    """From a row for each fit and output to the coefficients' layout."""
    if outputs == 1:
        return products
    return (
        products.reshape(-1, outputs, products.shape[1])
        .transpose(0, 2, 1)
        .reshape(len(products) // outputs, -1)
    )


def column_moments(sample: Sample) -> tuple[ColumnMoments, np.ndarray, float]:
    """Each column's moments, and the weighted sums of the response and of the offset."""
    weights = np.ones(sample.shape[0]) if sample.weights is None else np.array(sample.weights)
    offset = 0.0 if sample.offset is None else float(sample.offset @ weights)
    return ColumnMoments.of(sample.matrix, weights), (sample.y * weights).sum(axis=1), offset


def moments(sample: Sample, cells: np.ndarray | None = None, count: int = 1) -> tuple[Moments, ...]:
    y = sample.y if sample.offset is None else sample.y - sample.offset
    return moments_by_cell(sample.matrix, y, sample.weights, cells, count)


def group_products(sample: Sample, groups: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The inner products within each group. `groups` has a row of column numbers for each."""
    n, size = sample.shape[0], groups.shape[1]

    def of_some(some: slice) -> np.ndarray:
        columns = groups[some].ravel()

        def visit(rows: slice) -> np.ndarray:
            tile = sample.matrix.tile(rows, columns, centre[columns], scale[columns])
            if sample.weights is not None:
                tile *= np.sqrt(sample.weights[rows])
            stacked = tile.reshape(-1, size, tile.shape[1])
            return stacked @ stacked.transpose(0, 2, 1)

        return parallel.total(visit, parallel.spans(n, 2048), 0)

    count = max(1, (1 << 17) // (size * min(n, 2048)))
    return np.concatenate(list(parallel.each(of_some, parallel.spans(len(groups), count))))


def evaluate(
    sample: Sample,
    selection: Selection,
    coefs: np.ndarray,
    curvature: bool,
    deviance: bool,
    everywhere: Any = None,
) -> tuple[np.ndarray, Any, Any]:
    """The gradient in the selected columns and, where asked, their curvature and the deviance.

    With `everywhere`, the arguments of the matrix's `cross`, the gradient is in all columns instead.
    """
    family, outputs, n = sample.family, sample.outputs, sample.shape[0]
    slopes = np.empty((len(coefs) * outputs, n if everywhere else 0))

    def visit(chunk: Chunk, tile: Tile) -> tuple[Any, ...]:
        eta = predictor(tile, coefs, outputs, chunk.offset)
        loss = family.deviance(chunk.target, eta) if deviance else None
        slope, weight = family.derivatives(chunk.target, eta, curvature)
        bend = tile.cross_squares(weight.reshape(len(slopes), -1)) if curvature else None
        if not everywhere:
            return tile.cross(slope.reshape(len(slopes), -1)), bend, loss
        slopes[:, chunk.rows] = slope.reshape(len(slopes), -1)
        return None, bend, loss

    gradient, bend, loss = sample.over_chunks(selection, visit, len(slopes) * (8 + len(selection) / 6))
    if everywhere:
        gradient = sample.matrix.cross(slopes, *everywhere)
    return side_by_side(gradient, outputs), side_by_side(bend, outputs) if curvature else None, loss


def gram(sample: Sample, selection: Selection, some: np.ndarray | None) -> np.ndarray:
    """The weighted inner products of the selected columns, or of `some` of them with all."""
    width = len(selection)
    cost = width * (width if some is None else 2 * len(some)) / 50
    return sample.over_chunks(selection, lambda chunk, tile: tile.gram(chunk.target.weights, some), cost)


def _row_weights(family: Family, chunk: Chunk, eta: np.ndarray, observed: bool) -> np.ndarray:
    """One fit's curvature in each output and row: the loss's own if `observed`, and otherwise Fisher's."""
    if observed and not family.canonical:
        return family.observed_weights(chunk.target, eta)[0]
    return family.derivatives(chunk.target, eta, True)[1][0]


def hessians(
    sample: Sample, selection: Selection, coefs: np.ndarray, observed: bool
) -> tuple[np.ndarray, ...]:
    family, outputs, width = sample.family, sample.outputs, coefs.shape[1]

    def visit(chunk: Chunk, tile: Tile) -> tuple[np.ndarray, ...]:
        return tuple(at_one(fit, chunk, tile) for fit in coefs)

    def at_one(fit: np.ndarray, chunk: Chunk, tile: Tile) -> np.ndarray:
        eta = predictor(tile, fit[None], outputs, chunk.offset)
        if not family.coupled:
            return tile.gram(_row_weights(family, chunk, eta, observed)[0])
        weights, coupling = family.coupling(chunk.target, eta[0], tile.dense())
        result = inner_products(coupling)
        np.negative(result, out=result)
        for k in range(outputs):
            result[k::outputs, k::outputs] += tile.gram(np.maximum(weights[k], 0))
        return result

    return sample.over_chunks(selection, visit, width + width * width / 50)


def weighted_tiles(
    sample: Sample, selection: Selection, coefs: np.ndarray, observed: bool
) -> list[tuple[Tile, np.ndarray]]:
    """Every tile, with its rows' weights for each output."""

    def visit(chunk: Chunk, tile: Tile) -> list[tuple[Tile, np.ndarray]]:
        eta = predictor(tile, coefs[None], sample.outputs, chunk.offset)
        return [(tile, _row_weights(sample.family, chunk, eta, observed))]

    return sample.over_chunks(selection, visit, 0)


def linear_predictors(sample: Sample, segments: Sequence[Segment]) -> Iterator[np.ndarray]:
    """The linear predictor on every row, as (fits, outputs, rows), for a few fits at a time."""
    for segment in segments:
        used = np.flatnonzero(segment.coefs.any(axis=(0, 2)) | (segment.columns == 0))
        selection = Selection.raw(segment.columns[used], sample.outputs)
        for some in parallel.spans(
            len(segment.coefs), max((1 << 20) // (sample.shape[0] * sample.outputs), 1)
        ):
            coefs = segment.coefs[some, used].reshape(some.stop - some.start, -1)
            parts = sample.over_chunks(
                selection, partial(_listed_predictor, coefs, sample.outputs), len(selection)
            )
            eta = np.concatenate(parts, axis=-1)
            yield eta if sample.offset is None else eta + sample.offset


def _listed_predictor(coefs: np.ndarray, outputs: int, _: Chunk, tile: Tile) -> list[np.ndarray]:
    return [predictor(tile, coefs, outputs, None)]


def along_path(
    sample: Sample, segments: Sequence[Segment], measure: Callable[[Sample, np.ndarray], Any]
) -> Any:
    """`measure(sample, eta)`, which gives a value for each fit, at all of the segments' fits."""
    with np.errstate(all="ignore"):
        return np.concatenate([measure(sample, eta) for eta in linear_predictors(sample, segments)], axis=-1)


def deviance(sample: Sample, eta: np.ndarray) -> np.ndarray:
    return sample.family.deviance(sample.target, eta)
