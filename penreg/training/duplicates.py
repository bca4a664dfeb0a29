"""Columns that are copies of each other, found from a few random projections and a sort."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from penreg import parallel

PROJECTIONS = 8
TOLERANCE = 1e-5  # on the angle between two columns, which allows for one of them being float32 or rounded


def duplicates(exog: Any, rows: np.ndarray, centred: bool) -> np.ndarray:
    """By column, a label that its copies on these rows share; -1 if it has none.

    A copy may differ in scale and sign and, if `centred`, by a shift.
    """
    projections = _projections(exog, rows, centred)
    sizes = np.hypot.reduce(projections)
    columns = np.flatnonzero(sizes > 0)
    labels = np.zeros(len(columns), dtype=np.int64)
    for keys in np.abs(projections) / np.where(sizes > 0, sizes, 1):
        order = np.lexsort((keys[columns], labels))
        columns, labels = columns[order], labels[order]
        new = (np.diff(keys[columns], prepend=-1) > TOLERANCE) | (np.diff(labels, prepend=-1) != 0)
        labels = np.cumsum(new)
        shared = np.bincount(labels)[labels] > 1
        columns, labels = columns[shared], labels[shared]
    found = np.full(exog.shape[1], -1)
    found[columns] = labels
    return found


def _projections(exog: Any, rows: np.ndarray, centred: bool) -> np.ndarray:
    """Each column's products with the same random vectors; exactly 0 for one that is constant."""
    vectors = np.random.default_rng(0).standard_normal((PROJECTIONS, len(rows)))
    if centred:
        vectors -= vectors.mean(axis=1, keepdims=True)
    if sp.issparse(exog):
        used = exog if len(rows) == exog.shape[0] else exog[rows]
        products = vectors @ used
        return products * (np.abs(products).max(axis=0) > 1e-13 * np.ravel(abs(used).sum(axis=0)))
    origin = exog[rows[0]].astype(float) * centred  # a column far from 0 would otherwise lose its digits
    blocks = parallel.spans(len(rows), max((1 << 20) // max(exog.shape[1], 1), 1))
    return sum((vectors[:, some] @ (exog[rows[some]] - origin) for some in blocks), np.zeros(1))
