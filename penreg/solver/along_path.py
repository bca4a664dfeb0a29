"""The fits of a solved path on some rows: their linear predictors, and what follows from those."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from penreg import parallel
from penreg.matrices import Tile
from penreg.solver.passes import RowSums, predictor
from penreg.solver.path import Path, Segment, family_params
from penreg.solver.sample import Chunk, Rows, Sample, Selection


def linear_predictors(sample: Sample, segments: Sequence[Segment], most: int = 0) -> Iterator[np.ndarray]:
    """The linear predictor on every row, as (fits, outputs, rows), for a few fits or the `most` at a time."""
    most = most or max((1 << 20) // (sample.shape[0] * sample.outputs), 1)
    for segment in segments:
        used = np.flatnonzero(segment.coefs.any(axis=(0, 2)) | (segment.columns == 0))
        selection = Selection.raw(segment.columns[used], sample.outputs)
        for some in parallel.spans(len(segment.coefs), most):
            coefs = segment.coefs[some, used].reshape(some.stop - some.start, -1)
            visit = partial(_listed_predictor, coefs, sample.outputs)
            eta = np.concatenate(sample.over_chunks(selection, visit, len(selection)), axis=-1)
            if sample.absorbed and segment.effects is not None:
                eta[:, 0] += sample.absorbed.times(segment.effects[some])
            if sample.offset is not None:
                eta += sample.offset
            yield eta
            del eta  # before the next is made


def _listed_predictor(coefs: np.ndarray, outputs: int, _: Chunk, tile: Tile) -> list[np.ndarray]:
    return [predictor(tile, coefs, outputs, None)]


def evaluate(
    sample: Sample, segments: Sequence[Segment], measure: Callable[[Sample, np.ndarray], Any]
) -> Any:
    """`measure(sample, eta)`, which gives a value for each fit, at all of the segments' fits."""
    with np.errstate(all="ignore"):
        return np.concatenate([measure(*each) for each in fits_along(sample, segments)], axis=-1)


def fits_along(sample: Sample, segments: Sequence[Segment]) -> Iterator[tuple[Sample, np.ndarray]]:
    """`linear_predictors`, each after the sample with the family's parameters fixed at those fits' own."""
    left = family_params(segments, 0)
    for eta in linear_predictors(sample, segments):
        yield replace(sample, family=sample.family.at(left[: len(eta)])) if left.size else sample, eta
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
        found = RowSums(cast(Sample, rows), Selection.raw(used, 1)).family_params(coefs[:, used].toarray())
    else:
        found = np.tile(family.parameters, (len(path.lambdas), 1))
    own = (segment._replace(family_params=found[span]) for span, segment in path.spans())
    return replace(path, segments=list(own))


def deviance(sample: Sample, eta: np.ndarray) -> np.ndarray:
    return sample.family.deviance(sample.target, eta)
