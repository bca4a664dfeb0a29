"""Compiled code on disk, in a folder outside the package.

Numba's own cache watches only the file that defines a function, fails on a damaged file, and leaves files
in site-packages that pip does not remove. Here each compiled function is one file, named by a digest of
everything that its machine code depends on. So an entry is never out of date, and installations share it.
"""

from __future__ import annotations

import hashlib
import os
import pickle
import sys
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import serialize
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target

UNUSED_SECONDS = 30 * 24 * 3600  # after which an entry is deleted


def folder() -> Path:
    if numba.config.CACHE_DIR:
        return Path(numba.config.CACHE_DIR, "penreg")
    from platformdirs import user_cache_path

    return user_cache_path("penreg", appauthor=False)


def digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@cache
def code_digest(function: FunctionType) -> str:
    """Of a function's bytecode, and of the functions and constants that it refers to, at any depth."""
    return digest(function.__module__, function.__qualname__, *_contents(function, set()))


def _contents(value: Any, seen: set[Any], names: tuple[str, ...] = ()) -> Iterator[Any]:
    value = getattr(value, "py_func", value)
    if isinstance(value, FunctionType):
        yield value.__qualname__
        if value not in seen and not value.__module__.startswith("penreg.compiled."):  # see `_toolchain`
            seen.add(value)
            yield value.__defaults__
            for cell in value.__closure__ or ():
                yield from _contents(cell.cell_contents, seen)
            yield from _code_contents(value.__code__, value.__globals__, seen)
    elif isinstance(value, ModuleType):
        for name in names if value.__name__.startswith("penreg") else ():
            yield from _contents(getattr(value, name, None), seen)
    else:
        yield (value.dtype, value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value


def _code_contents(code: CodeType, scope: dict[str, Any], seen: set[Any]) -> Iterator[Any]:
    yield code.co_code, code.co_names, code.co_argcount
    for constant in code.co_consts:
        yield from _code_contents(constant, scope, seen) if isinstance(constant, CodeType) else [constant]
    for name in code.co_names:
        yield from _contents(scope.get(name), seen, code.co_names)


@cache
def _toolchain() -> str:
    """Of what compiles a function: this folder's source, the libraries, and Numba's settings."""
    sources = [file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))]
    versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    return digest(sources, versions, int(numba.config.OPT), numba.config.BOUNDSCHECK)


class DiskCache:
    """Stands in for Numba's cache of one function. Whatever cannot be read or written is compiled."""

    def __init__(self, function: Any) -> None:
        self.function = function

    @property
    def cache_path(self) -> str:
        return str(folder())

    def _file(self, signature: Any, codegen: Any) -> Path:
        processor = codegen.magic_tuple()
        key = digest(_toolchain(), processor, code_digest(self.function), str(signature))
        return folder() / f"{self.function.__name__}-{key}.compiled"

    def has(self, signature: Any) -> bool:
        return os.path.exists(self._file(signature, cpu_target.target_context.codegen()))

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        try:
            file = self._file(signature, context.codegen())
            content = zlib.decompress(file.read_bytes())  # whose checksum finds any damage
        except (OSError, zlib.error):
            return None
        with suppress(OSError):
            os.utime(file)  # marks it as in use
        return CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # it holds addresses that are valid only in this process
            return
        file = self._file(signature, compiled.codegen)
        with suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            _delete_unused(file.parent)
            unfinished = file.with_name(f"unfinished-{uuid.uuid4().hex}.compiled")
            unfinished.write_bytes(zlib.compress(serialize.dumps(compiled._reduce()), 1))
            unfinished.replace(file)


@cache
def _delete_unused(entries: Path) -> None:
    for file in entries.glob("*.compiled"):
        with suppress(OSError):  # another process may be deleting it too
            if file.stat().st_mtime < time.time() - UNUSED_SECONDS:
                file.unlink()
