"""The BLAS routines that kernels call. BLAS takes numbers by address, so callers lend `integers`."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite.binding import add_symbol
from numba import types
from numba.extending import get_cython_function_address

from penreg.compiled import inner


def _routine(name: str, arguments: int) -> Any:
    # Reached by name, since Numba cannot cache code that holds a function's address.
    add_symbol(f"penreg_{name}", get_cython_function_address("scipy.linalg.cython_blas", name))
    return types.ExternalFunction(f"penreg_{name}", types.void(*[types.uintp] * arguments))


_dtrsm, _dsymv, _ssymv = _routine("dtrsm", 11), _routine("dsymv", 10), _routine("ssymv", 10)
_FLAGS = np.frombuffer(b"LUTN", dtype=np.uint8)
_ONE, _ROUGH_ONE = np.ones(1), np.ones(1, dtype=np.float32)


@inner
def forward_rows(factor: np.ndarray, size: int, count: int, integers: np.ndarray) -> None:
    """Solve factor @ x = row in place, for each of the `count` rows that follow a lower triangular factor."""
    integers[0], integers[1], integers[2] = size, count, factor.shape[1]
    flag, number, byte = _FLAGS.ctypes.data, integers.ctypes.data, np.uintp(1)
    word = np.uintp(integers.itemsize)
    stride = number + word + word
    _dtrsm(
        flag,
        flag + byte,
        flag + byte + byte,
        flag + byte + byte + byte,
        number,
        number + word,
        _ONE.ctypes.data,
        factor.ctypes.data,
        stride,
        factor[size].ctypes.data,
        stride,
    )


@inner
def add_symmetric_product(
    matrix: np.ndarray, vector: np.ndarray, out: np.ndarray, integers: np.ndarray
) -> None:
    """out += matrix @ vector, reading one triangle. All are contiguous, and all float64 or all float32."""
    integers[0], integers[1] = len(vector), 1
    flag, size = _FLAGS.ctypes.data, integers.ctypes.data
    step, a, x, y = (
        size + np.uintp(integers.itemsize),
        matrix.ctypes.data,
        vector.ctypes.data,
        out.ctypes.data,
    )
    if matrix.itemsize == 8:
        _dsymv(flag, size, _ONE.ctypes.data, a, size, x, step, _ONE.ctypes.data, y, step)
    else:
        _ssymv(flag, size, _ROUGH_ONE.ctypes.data, a, size, x, step, _ROUGH_ONE.ctypes.data, y, step)
