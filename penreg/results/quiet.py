"""Keeps NumPy's warnings from the caller. An overflow shows in the result, as inf or NaN."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from inspect import isfunction
from typing import Any, TypeVar

import numpy as np

Class = TypeVar("Class", bound=type)


def quiet(cls: Class) -> Class:
    """Run each public method and property of a class with floating-point errors ignored."""
    for name, member in list(vars(cls).items()):
        if isinstance(member, property) and member.fget:
            setattr(cls, name, property(_quietly(member.fget)))
        elif isfunction(member) and (name == "__repr__" or not name.startswith("_")):
            setattr(cls, name, _quietly(member))
    return cls


def _quietly(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def run(*arguments: Any, **keywords: Any) -> Any:
        with np.errstate(all="ignore"):
            return function(*arguments, **keywords)

    return run
