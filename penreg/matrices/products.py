"""Matrix products, cut to the shapes that BLAS does best."""

from __future__ import annotations

import numpy as np

from penreg import parallel

PANEL = 512
# BLAS copies its operands before a large product, which doubles the time when one of them is thin.
# OpenBLAS multiplies in place up to these sizes, and other libraries lose little by them.
SMALL_PRODUCT = 10**6
SMALL_RESULT = 1200
THIN = 64


def thin_cross(vectors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """vectors @ rows.T, for few vectors."""
    (count, length), total = vectors.shape, len(rows)
    if not 1 < count <= THIN or (vectors.size * total <= SMALL_PRODUCT and count * total <= SMALL_RESULT):
        return vectors @ rows.T
    width = min(SMALL_RESULT // count // 8 * 8, 48, total)
    whole = total - total % width
    result = np.zeros((count, total), vectors.dtype)
    blocks = result[:, :whole].reshape(count, -1, width).transpose(1, 0, 2)
    for span in parallel.spans(length, SMALL_PRODUCT // (count * width)):
        blocks += vectors[:, span] @ rows[:whole, span].reshape(len(blocks), width, -1).transpose(0, 2, 1)
        if whole < total:
            result[:, whole:] += vectors[:, span] @ rows[whole:, span].T
    return result


def thin_times(vectors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """vectors @ rows, for few vectors."""
    count, length = len(vectors), rows.shape[1]
    width = min(SMALL_PRODUCT // max(vectors.size, 1) // 64 * 64, 128)
    if not 1 < count <= THIN or not width or vectors.size * length <= SMALL_PRODUCT or length < width:
        return vectors @ rows
    whole = length - length % width
    result = np.empty((count, length), vectors.dtype)
    blocks = (each[:, :whole].reshape(len(each), -1, width).transpose(1, 0, 2) for each in (rows, result))
    np.matmul(vectors, *blocks)
    np.matmul(vectors, rows[:, whole:], out=result[:, whole:])
    return result


def inner_products(vectors: np.ndarray) -> np.ndarray:
    """vectors @ vectors.T, in panels that threads share when there are many vectors."""
    if len(vectors) <= PANEL:
        return vectors @ vectors.T
    result = np.empty((len(vectors), len(vectors)), vectors.dtype)
    panels = parallel.spans(len(vectors), PANEL)

    def fill(pair: tuple[slice, slice]) -> None:
        parallel.checkpoint()
        left, right = pair
        np.matmul(vectors[left], vectors[right].T, out=result[left, right])
        if left != right:
            result[right, left] = result[left, right].T

    parallel.run(fill, [(left, right) for k, left in enumerate(panels) for right in panels[k:]])
    return result
