"""Threads for one fit.

Work is cut into tasks by its size alone and results are combined in order, while BLAS is held to
one thread. So the number of threads never changes an answer, and cores are never oversubscribed.
"""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, reduce
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_TASKS = 16
SMALL_PROBLEM = 50_000  # entries of X. A smaller fit is mostly Python, and threads would queue for the GIL
TASK_SIZE = 200_000  # array entries: about the least work that repays handing it to a thread


class _ThreadContext(threading.local):
    pool: ThreadPoolExecutor | None = None
    stop: threading.Event | None = None


_context = _ThreadContext()


class _BlasLimit:
    """BLAS's thread count is global, so it is restored when the last of any concurrent fits ends."""

    def __init__(self) -> None:
        self.lock, self.fits = threading.Lock(), 0
        self.original: list[int] = []

    def __enter__(self) -> None:
        with self.lock:
            if not self.fits:
                self.original = [library.num_threads for library in _libraries()]
                _set_threads([1] * len(self.original))
            self.fits += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.fits -= 1
            if not self.fits:
                _set_threads(self.original)


def _set_threads(counts: list[int]) -> None:
    for library, count in zip(_libraries(), counts, strict=True):
        # threadpoolctl 3.8 ignores all threads but the one that last set a limit, until that is cleared.
        clear = getattr(library, "clear_controlling_thread", lambda force: None)
        clear(force=True)
        library.set_num_threads(count)
        clear(force=True)


@cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


_blas_limit = _BlasLimit()


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Let `each` use `count` threads. Leaving, as on Ctrl-C, stops their tasks at the next `checkpoint`."""
    outer = _context.pool, _context.stop
    stop = threading.Event()
    pool = ThreadPoolExecutor(count, "penreg", _watch, (stop,)) if count > 1 else None
    _context.pool = pool
    with _blas_limit:
        try:
            yield
        finally:
            stop.set()
            _context.pool, _context.stop = outer
            if pool:
                pool.shutdown(cancel_futures=True)


def _watch(stop: threading.Event) -> None:
    _context.stop = stop


def checkpoint() -> None:
    if _context.stop is not None and _context.stop.is_set():
        raise CancelledError


def each(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map`, in threads. Inside a task it runs in that task's own thread."""
    if _context.pool is None or len(items) < 2:
        return map(function, items)
    return _context.pool.map(function, items)


def run(function: Callable[[Item], object], items: Sequence[Item]) -> None:
    for _ in each(function, items):
        pass


def add(first: Any, second: Any) -> Any:
    """Add two results of the same build: tuples entry by entry, and None as nothing."""
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, tuple):
        return tuple(map(add, first, second))
    return operator.add(first, second)


def total(function: Callable[[Item], Any], items: Sequence[Item], entries: float) -> Any:
    """The sum of `function` over `items`, which together work through about `entries` array entries."""
    if len(items) == 1:
        checkpoint()
        return function(items[0])

    def subtotal(share: slice) -> Any:
        result = None
        for item in items[share]:
            checkpoint()
            result = add(result, function(item))
        return result

    return reduce(add, each(subtotal, shares(len(items), entries)))


def shares(count: int, entries: float, most: int = MOST_TASKS) -> list[slice]:
    """Cut `count` items into even runs, one for each task that `entries` of work deserves."""
    tasks = max(1, min(count, most, int(entries // TASK_SIZE)))
    tasks = 1 << (tasks.bit_length() - 1)  # a power of two divides evenly among most machines' cores
    return [slice(count * k // tasks, count * (k + 1) // tasks) for k in range(tasks)]


def spans(stop: int, width: int, start: int = 0) -> list[slice]:
    """Cut a range into even slices, none longer than `width`."""
    length = stop - start
    count = max(1, -(-length // width))
    return [slice(start + length * k // count, start + length * (k + 1) // count) for k in range(count)]
