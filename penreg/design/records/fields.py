"""Checks that a record's values have the types that they should."""

from __future__ import annotations

import math
import sys
from typing import Any

from penreg.design.tables.columns import Level


class MalformedRecord(ValueError):
    def __init__(self, problem: str) -> None:
        super().__init__(f"The saved design is damaged, or was not written by penreg: {problem}.")


def expect(value: Any, kind: type, what: str) -> Any:
    """Return a value that must be of exactly this JSON type."""
    if type(value) is not kind:
        raise MalformedRecord(f"{what} is not of type {kind.__name__}")
    return value


def expect_list(values: Any, kind: type, what: str) -> list[Any]:
    return [expect(value, kind, f"an item of {what}") for value in expect(values, list, what)]


def expect_numbers(values: Any, count: int, what: str) -> list[float]:
    if len(expect(values, list, what)) != count or not all(map(_is_number, values)):
        raise MalformedRecord(f"{what} does not hold {count} finite numbers")
    return values


def is_level(value: Any) -> bool:
    return type(value) in (str, bool, int) or (type(value) is float and math.isfinite(value))


def read_levels(record: Any) -> tuple[Level, ...]:
    levels = tuple(expect(record, list, "levels"))
    if not levels or not all(map(is_level, levels)) or len(set(levels)) < len(levels):
        raise MalformedRecord("levels must be distinct strings, numbers or booleans")
    return levels


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max
