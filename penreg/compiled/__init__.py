"""How penreg's code is compiled. Numba's extension and private interfaces are used only in this folder."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import event
from numba.core.ccallback import CFunc

from penreg.compiled.cache import DiskCache

Function = TypeVar("Function", bound=Callable[..., Any])

INTERPRETED = bool(numba.config.DISABLE_JIT)  # NUMBA_DISABLE_JIT=1: see `interpreted`

# Compiled code works in memory that its caller owns, so reference counting is off.
# It has no array expressions either, and looking for them takes a twentieth of the time to compile.
OPTIONS: dict[str, Any] = {
    "_nrt": False,
    "no_rewrites": True,
    "error_model": "numpy",
    "fastmath": {"contract"},
}

# A literal has a type of its own, so passing one bare would compile the callee a second time.
as_int: Any = int if INTERPRETED else np.int64
as_bool: Any = bool if INTERPRETED else np.bool_


def kernel(function: Function) -> Function:
    """Compile a function of arrays that Python calls. It releases the GIL and is cached on disk."""
    compiled = numba.njit(nogil=True, no_cfunc_wrapper=True, **OPTIONS)(function)
    compiled._cache = DiskCache(function)
    return compiled


def c_function(function: Callable[..., Any], signature: Any, **options: Any) -> Any:
    """`numba.cfunc`, cached on disk."""
    compiled = CFunc(function, (signature.args, signature.return_type), {}, OPTIONS | options)
    compiled._cache = DiskCache(function)
    compiled.compile()
    return compiled


def inner(function: Function) -> Function:
    """Compile a function that only compiled code calls."""
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)(function)


class _Listener(event.Listener):
    def __init__(self, callback: Callable[[], object]) -> None:
        self.callback = callback

    def on_start(self, _: Any) -> None:
        self.callback()

    def on_end(self, _: Any) -> None:
        pass


@contextmanager
def watching_compiler(notify: Callable[[], object]) -> Iterator[None]:
    """Call `notify` whenever a function must be compiled, and not when one is read from the cache."""
    with event.install_listener("numba:run_pass", _Listener(notify)):
        yield
