"""The fits of a solved path on some rows: their linear predictors, and what follows from those."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from penreg import parallel
from penreg.dataset import Chunk, Dataset, Rows, Selection
from penreg.matrices import Tile
from penreg.solver.passes import RowSums, predictor
from penreg.solver.path import Path, Segment, family_params


def linear_predictors(dataset: Dataset, segments: Sequence[Segment], most: int = 0) -> Iterator[np.ndarray]:
    """The linear predictor on every row, as (fits, outputs, rows), for a few fits or the `most` at a time."""
    most = most or max((1 << 20) // (dataset.shape[0] * dataset.outputs), 1)
    for segment in segments:
        used = np.flatnonzero(segment.coefs.any(axis=(0, 2)) | (segment.columns == 0))
        selection = Selection.raw(segment.columns[used], dataset.outputs)
        for some in parallel.spans(len(segment.coefs), most):
            coefs = segment.coefs[some, used].reshape(some.stop - some.start, -1)
            visit = partial(_listed_predictor, coefs, dataset.outputs)
            eta = np.concatenate(dataset.over_chunks(selection, visit, len(selection)), axis=-1)
            if dataset.absorbed and segment.effects is not None:
                eta[:, 0] += dataset.absorbed.times(segment.effects[some])
            if dataset.offset is not None:
                eta += dataset.offset
            yield eta
            del eta  # before the next is made


def _listed_predictor(coefs: np.ndarray, outputs: int, _: Chunk, tile: Tile) -> list[np.ndarray]:
    return [predictor(tile, coefs, outputs, None)]


def evaluate(
    dataset: Dataset, segments: Sequence[Segment], measure: Callable[[Dataset, np.ndarray], Any]
) -> Any:
    """`measure(dataset, eta)`, which gives a value for each fit, at all of the segments' fits."""
    with np.errstate(all="ignore"):
        return np.concatenate([measure(*each) for each in fits_along(dataset, segments)], axis=-1)


def fits_along(dataset: Dataset, segments: Sequence[Segment]) -> Iterator[tuple[Dataset, np.ndarray]]:
    """`linear_predictors`, each after the dataset with the family's parameters fixed at those fits' own."""
    left = family_params(segments, 0)
    for eta in linear_predictors(dataset, segments):
        yield replace(dataset, family=dataset.family.at(left[: len(eta)])) if left.size else dataset, eta
        left = left[len(eta) :]


def with_family_params(path: Path, rows: Rows) -> Path:
    """The path, with the family's parameters for each fit on these training rows."""
    family = rows.family
    if not family.parameter_names or not path.segments:
        return path
    if not family.intercept:  # the parameters take up the constant that centred the columns
        shifted = (each._replace(coefs=each.coefs * (each.columns > 0)[:, None]) for each in path.segments)
        path = replace(path, segments=list(shifted))
    if family.n_estimated:
        coefs = path.sparse_coefs(rows.width)
        used = np.union1d(0, coefs.indices).astype(np.int64)
        found = RowSums(cast(Dataset, rows), Selection.raw(used, 1)).family_params(coefs[:, used].toarray())
    else:
        found = np.tile(family.parameters, (len(path.lambdas), 1))
    own = (segment._replace(family_params=found[span]) for span, segment in path.spans())
    return replace(path, segments=list(own))


def deviance(dataset: Dataset, eta: np.ndarray) -> np.ndarray:
    return dataset.family.deviance(dataset.target, eta)
