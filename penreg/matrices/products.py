"""Matrix products, cut to the shapes that BLAS does best."""

from __future__ import annotations

from typing import Any

import numpy as np

from penreg import parallel

PANEL = 512
# BLAS copies its operands before a large product, which doubles the time when one of them is thin.
# OpenBLAS multiplies in place up to these sizes, and other libraries lose little by them.
SMALL_PRODUCT = 10**6
SMALL_RESULT = 1200
THIN = 64
CACHE_LINE = 64  # bytes


def aligned_rows(count: int, length: int, dtype: Any = np.float64) -> np.ndarray:
    """An empty array that starts on a cache line. A vector load that straddles two costs double."""
    itemsize = np.dtype(dtype).itemsize
    buffer = np.empty(count * length + CACHE_LINE // itemsize, dtype)
    start = -buffer.ctypes.data % CACHE_LINE // itemsize
    return buffer[start : start + count * length].reshape(count, length)


def interleaved(vectors: np.ndarray) -> np.ndarray:
    """vectors.T, with columns of zeros added to make each row whole cache lines."""
    across = aligned_rows(vectors.shape[1], _padded_count(vectors), vectors.dtype)
    across[:, len(vectors) :] = 0.0
    across[:, : len(vectors)] = vectors.T
    return across


def _padded_count(vectors: np.ndarray) -> int:
    return len(vectors) + -len(vectors) % (CACHE_LINE // vectors.itemsize)


def thin_cross(vectors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """vectors @ rows.T, for few vectors."""
    count, total = len(vectors), len(rows)
    if not 1 < count <= THIN or (vectors.size * total <= SMALL_PRODUCT and count * total <= SMALL_RESULT):
        return vectors @ rows.T
    repays_copy = total * vectors.itemsize >= 20 * max(count, 12) and 3 * count > 2 * _padded_count(vectors)
    return (_cross_side_by_side if repays_copy else _cross_by_dots)(vectors, rows)


def _cross_by_dots(vectors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    (count, length), total = vectors.shape, len(rows)
    width = min(SMALL_RESULT // count // 8 * 8, 48, total)
    whole = total - total % width
    result = np.zeros((count, total), vectors.dtype)
    blocks = result[:, :whole].reshape(count, -1, width).transpose(1, 0, 2)
    for span in parallel.spans(length, SMALL_PRODUCT // (count * width)):
        blocks += vectors[:, span] @ rows[:whole, span].reshape(len(blocks), width, -1).transpose(0, 2, 1)
        if whole < total:
            result[:, whole:] += vectors[:, span] @ rows[whole:, span].T
    return result


def _cross_side_by_side(vectors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Each entry of `rows` is read once, and multiplies all the vectors in one instruction."""
    (count, length), total = vectors.shape, len(rows)
    across = interleaved(vectors)
    lanes = across.shape[1]
    height = min(max(SMALL_PRODUCT // across.size // 24, 2) * 24, total)
    whole = total - total % height
    result: Any = None
    for span in parallel.spans(length, SMALL_PRODUCT // (lanes * height)):
        part = np.empty((total, lanes), vectors.dtype)
        blocks = rows[:whole, span].reshape(whole // height, height, -1)
        np.matmul(blocks, across[span], out=part[:whole].reshape(-1, height, lanes))
        if whole < total:
            np.matmul(rows[whole:, span], across[span], out=part[whole:])
        result = parallel.add(result, part)
    return np.ascontiguousarray(result[:, :count].T)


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
