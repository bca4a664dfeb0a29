"""Pointers, lanes and structs as Python objects, so that NUMBA_DISABLE_JIT=1 runs the code that is compiled.

It is thousands of times slower, but a debugger and a coverage tool see every line, and indices are checked.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np


class Lanes(np.ndarray):
    """Several floats that act as one number. So `+=` makes a new value, and leaves other names alone."""

    __iadd__, __isub__, __imul__ = np.ndarray.__add__, np.ndarray.__sub__, np.ndarray.__mul__  # type: ignore[assignment]


class Cursor:
    """A pointer to entry `start` of a flat array, of which each entry is so many `numbers`."""

    def __init__(self, array: np.ndarray, start: int = 0, numbers: int = 1) -> None:
        self.array, self.start, self.numbers = array, start, numbers

    @classmethod
    def at_start_of(cls, array: np.ndarray, numbers: int) -> Cursor:
        if array.flags.c_contiguous:
            return cls(array.reshape(-1), 0, numbers)
        reach = (np.array(array.shape) - 1) * array.strides // array.itemsize
        lowest = np.flip(array, tuple(np.flatnonzero(reach < 0)))
        flat = np.lib.stride_tricks.as_strided(lowest, (np.abs(reach).sum() + 1,), (array.itemsize,))
        return cls(flat, -int(reach[reach < 0].sum()))

    def __add__(self, count: int) -> Cursor:
        return Cursor(self.array, self.start + count * self.numbers, self.numbers)

    def run(self, count: int, index: int = 0) -> np.ndarray:
        """A view of `count` numbers, from entry `index` on."""
        first = self.start + index * self.numbers
        if not 0 <= first <= len(self.array) - count:
            raise IndexError(f"{count} numbers from {first} on are outside an array of {len(self.array)}.")
        return self.array[first : first + count]

    def __getitem__(self, index: int) -> Any:
        values = self.run(self.numbers, index)
        return values.item() if self.numbers == 1 else values.copy().view(Lanes)

    def __setitem__(self, index: int, value: Any) -> None:
        self.run(self.numbers, index)[:] = value


class _Fields:
    """A struct whose arrays read as pointers."""

    def __init__(self, struct: Any) -> None:
        vars(self)["_struct"] = struct

    def __getattr__(self, name: str) -> Any:
        struct = self._struct
        if name in getattr(struct, "methods", ()):
            return partial(struct.methods[name], self)
        hint, value = struct.hints[name], getattr(struct, name, None)  # None is a null pointer
        if isinstance(value, np.ndarray):
            return Cursor.at_start_of(value, hint.numbers)
        return getattr(value, "function", None) or seen_from_inside(value)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Cursor):
            value = value.run(len(value.array) - value.start)
        setattr(self._struct, name, int(value) if self._struct.hints[name] is int else value)


def seen_from_inside(value: Any) -> Any:
    """A struct or a number, as a compiled function gets it."""
    return _Fields(value) if hasattr(value, "hints") else value
