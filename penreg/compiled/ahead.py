"""Compiling in other processes while this one compiles too, which threads cannot do.

The processes share only the cache. This one compiles whatever it needs and does not find there, and never
waits for them. So one that fails, or cannot start, costs nothing but the time that it would have saved.
"""

from __future__ import annotations

import os
import pkgutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numba

from penreg.compiled import cache, watching_compiler
from penreg.compiled.structs import is_compiled, routine

FUNCTIONS_EACH = 6  # fewer do not repay starting a process
MOST_PROCESSES = 3


@contextmanager
def compiling_ahead(functions: Sequence[Callable[..., Any]], cores: int) -> Iterator[None]:
    """If the block has to compile anything, let spare cores compile `functions` until it ends.

    They start from the front, so those that the block needs last, or that take longest, should come first.
    """
    started: list[bool] = []
    with ExitStack() as processes:

        def start() -> None:
            if not started:
                started.append(True)
                missing = [
                    f"{each.__module__}:{each.__name__}" for each in functions if not is_compiled(each)
                ]
                count = min(cores - 1, len(missing) // FUNCTIONS_EACH, MOST_PROCESSES)
                for k in range(count if _can_help() else 0):
                    with suppress(OSError):
                        process = processes.enter_context(_start(missing[k::count]))
                        processes.callback(process.kill)  # an entry appears in the cache whole, or not at all

        if cores > 1:
            processes.enter_context(watching_compiler(start))
        yield


def _can_help() -> bool:
    """Whether they could share the cache. In a frozen or embedded program, the executable is not Python."""
    with suppress(OSError):
        cache.folder().mkdir(parents=True, exist_ok=True)
    return os.access(cache.folder(), os.W_OK) and Path(sys.executable or "").name.lower().startswith("python")


def _start(names: Sequence[str]) -> subprocess.Popen[bytes]:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    if folder := numba.config.CACHE_DIR:
        environment["NUMBA_CACHE_DIR"] = folder
    quiet = subprocess.DEVNULL
    command = [sys.executable, "-P", "-c", f"from {__name__} import main; main()", *names]
    return subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, env=environment)


def main() -> None:
    if hasattr(os, "nice"):
        os.nice(19)  # on a busy machine it must not take time from the fit
    for name in sys.argv[1:]:
        routine(pkgutil.resolve_name(name))
