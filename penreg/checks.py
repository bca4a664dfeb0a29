"""Checks on scalar arguments, worded alike wherever they are made."""

from __future__ import annotations

import math
import operator
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from penreg.messages import nearest


def number(
    name: str,
    value: Any,
    *,
    above: float | None = None,
    at_least: float | None = None,
    below: float | None = None,
    at_most: float | None = None,
) -> float:
    """Return `value` as a finite float within the given limits."""
    if isinstance(value, bool) or not isinstance(value, (float, int, Real)):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}.")
    result = float(value)
    if not math.isfinite(result):
        raise ValueError(f"{name} must be finite; got {value}.")
    for wording, limit, holds in (
        ("greater than", above, operator.gt),
        ("at least", at_least, operator.ge),
        ("less than", below, operator.lt),
        ("at most", at_most, operator.le),
    ):
        if limit is not None and not holds(result, limit):
            raise ValueError(f"{name} must be {wording} {limit}; got {value}.")
    return result


def integer(name: str, value: Any, *, at_least: int | None = None, at_most: int | None = None) -> int:
    """Return `value` as an int within the given limits."""
    if isinstance(value, bool) or not isinstance(value, (int, Integral)):
        raise TypeError(f"{name} must be a whole number, not {type(value).__name__}.")
    number(name, value, at_least=at_least, at_most=at_most)
    return int(value)


def flag(name: str, value: Any) -> bool:
    """Return `value` as a bool. Text is refused, since "False" would count as true."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def choice(name: str, value: Any, choices: Collection[str]) -> str:
    """Return `value` if it is one of `choices`."""
    if isinstance(value, str) and value in choices:
        return value
    message = f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}."
    if not isinstance(value, str):
        raise TypeError(message)
    raise ValueError(message + (f" Did you mean {near!r}?" if (near := nearest(value, choices)) else ""))


def seed(random_state: Any) -> int | np.random.Generator | None:
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return random_state
    return integer("random_state", random_state, at_least=0)
