"""What a summary points out about the training rows: overdispersed counts and duplicate columns."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from penreg import parallel
from penreg.fitting.fit import Fit
from penreg.matrices import LazyArray

LEAST_RATIO = 1.5  # of the counts' variance to Poisson's
LEAST_SCORE = 4.0  # standard errors
PROJECTIONS = 8
TOLERANCE = 1e-5  # on the angle between two columns, which allows for one of them being float32 or rounded


def excess(fit: Fit, position: int) -> float | None:
    """Pearson's dispersion of one fit, if it is both large and far beyond chance; otherwise None."""
    dataset, df = fit.rows("The dispersion"), fit.df_resid[position]
    y, n = dataset.y[0], dataset.shape[0]
    if (y % 1).any() or df < 1:  # rates and amounts have no variance to be held to
        return None
    mean = np.maximum(np.exp(fit.linear_predictor(dataset, position)[0]), 1e-100)
    weights = np.ones(n) if dataset.weights is None else dataset.weights / dataset.weights.mean()
    squares = (y - mean) ** 2 * (n / df)
    # The score test of Dean and Lawless (1989), which a few tiny means cannot drive as they can Pearson's.
    score = weights @ (squares - y) / np.sqrt(2 * np.square(weights * mean).sum())
    ratio = float(weights @ (squares / mean) / n)
    return ratio if ratio > LEAST_RATIO and score > LEAST_SCORE else None


def duplicates(exog: Any, rows: np.ndarray, centred: bool) -> np.ndarray:
    """By column, a label that its copies on these rows share; -1 if it has none.

    A copy may differ in scale and sign and, if `centred`, by a shift. Copies are found by sorting a few
    random projections.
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
    if isinstance(exog, LazyArray):  # its columns are what must be read in order
        products = vectors @ exog[rows]
        return products * (np.abs(products).max(axis=0) > 1e-13 * len(rows) * np.abs(exog[rows[0]]))
    origin = exog[rows[0]].astype(float) * centred  # a column far from 0 would otherwise lose its digits
    blocks = parallel.spans(len(rows), max((1 << 20) // max(exog.shape[1], 1), 1))
    return sum((vectors[:, some] @ (exog[rows[some]] - origin) for some in blocks), np.zeros(1))
