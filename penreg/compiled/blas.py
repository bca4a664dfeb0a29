"""The BLAS routines that compiled code calls. BLAS takes numbers by address, so callers lend `integers`."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite.binding import add_symbol
from numba import types
from numba.extending import get_cython_function_address, intrinsic

from penreg.compiled.functions import inner
from penreg.compiled.structs import Floats, Ints


def _routine(name: str, arguments: int) -> Any:
    # Reached by name, since Numba cannot cache code that holds a function's address.
    add_symbol(f"penreg_{name}", get_cython_function_address("scipy.linalg.cython_blas", name))
    return types.ExternalFunction(f"penreg_{name}", types.void(*[types.intp] * arguments))


@intrinsic
def _address(_: Any, pointer: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(values[0], context.get_value_type(types.intp))

    return types.intp(pointer), emit


_at: Any = _address
_dtrsm, _ssymv = _routine("dtrsm", 11), _routine("ssymv", 10)
_LEFT, _UPPER, _TRANSPOSED, _NOT_UNIT = b"LUTN"
_ONE, _SINGLE_ONE = int(np.float64(1).view(np.int64)), int(np.float32(1).view(np.int32))


@inner
def forward_rows(factor: Floats, stride: int, size: int, count: int, integers: Ints) -> None:
    """Solve factor @ x = row in place, for each of the `count` rows that follow a lower triangular factor."""
    integers[0], integers[1], integers[2], integers[3] = _LEFT, _UPPER, _TRANSPOSED, _NOT_UNIT
    integers[4], integers[5], integers[6], integers[7] = size, count, _ONE, stride
    k, rows = _at(integers), _at(factor + size * stride)
    _dtrsm(k, k + 8, k + 16, k + 24, k + 32, k + 40, k + 48, _at(factor), k + 56, rows, k + 56)


@inner
def add_symmetric_product(matrix: Any, stride: int, size: int, vector: Any, out: Any, integers: Ints) -> None:
    """out += matrix @ vector in float32, reading one triangle."""
    integers[0], integers[1], integers[2], integers[3], integers[4] = _LEFT, size, _SINGLE_ONE, stride, 1
    k = _at(integers)
    _ssymv(k, k + 8, k + 16, _at(matrix), k + 24, _at(vector), k + 32, k + 16, _at(out), k + 32)
