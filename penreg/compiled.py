"""How penreg's kernels are compiled and cached."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, overload

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels work in arrays that their callers own, so reference counting is off: it would cost an
# atomic operation for every array handed to an inner function.
OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "fastmath": {"contract"}}

# A literal has a type of its own, so passing one bare would compile the callee a second time.
typed_int: Any = np.int64
typed_bool: Any = np.bool_


def _source_digest() -> str:
    package = Path(__file__).parent
    sources = [
        Path(__file__),
        *sorted(package.glob("solver/kernels/*.py")),
        *sorted(package.glob("penalties/*.py")),
    ]
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:10]


_DIGEST = _source_digest()


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    # Numba watches only the function's own file. Its cache is filed by name, so a digest in the
    # name also retires code whose callees in other files have changed.
    function.__qualname__ += f"_{_DIGEST}"
    try:
        return numba.njit(cache=True, nogil=True, no_cfunc_wrapper=True, **OPTIONS)(function)
    except RuntimeError:  # there is no writable folder for the cache
        return numba.njit(nogil=True, no_cfunc_wrapper=True, **OPTIONS)(function)


def inner(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)(function)


def summing(function: Function) -> Function:
    """`inner`, for a sum over contiguous entries, which vectorizes only if it may be reordered.

    Other loops are not given that freedom: over indexed entries it brings in slow gather instructions.
    """
    options = OPTIONS | {"fastmath": {"contract", "reassoc"}}
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)(function)


def by_type(default: Function) -> Function:
    """Let kernels choose a function by the NamedTuple class of its first argument.

    The choice is made while compiling, so a fit compiles only the variants that it uses.
    Register a variant with `@variant(function, SomeClass)`; `default` serves every other class.
    """
    variants: dict[type, Callable[..., Any]] = {}

    def choose(*types: Any) -> Callable[..., Any]:
        return variants.get(types[0].instance_class, default)

    overload(default, jit_options=OPTIONS, strict=False)(choose)
    default.__dict__["variants"] = variants
    return default


def variant(function: Callable[..., Any], kind: type) -> Callable[[Function], Function]:
    def register(implementation: Function) -> Function:
        function.__dict__["variants"][kind] = implementation
        return implementation

    return register


def prefetch(array: np.ndarray) -> None:
    """In a kernel, start loading the array's first cache line, and do not wait for it."""


@overload(prefetch, jit_options=OPTIONS, strict=False)
def _compiled_prefetch(array: Any) -> Any:
    return lambda array: _prefetch(array)


@intrinsic
def _prefetch(typing_context: Any, array: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, integer = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, integer, integer, integer])
        address = builder.bitcast(context.make_array(array)(context, builder, arguments[0]).data, pointer)
        read, keep, data = integer(0), integer(3), integer(1)
        builder.call(
            builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind), [address, read, keep, data]
        )

    return numba.void(array), emit
