"""Arithmetic, comparison and logic on columns, as R does them."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from penreg.design.tables import times

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.And: operator.and_,
    ast.Or: operator.or_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def real(value: Any) -> Any:
    """Return integers and booleans as floats, which neither overflow nor add as a logical or."""
    if isinstance(value, int):
        return float(value)
    return value.astype(float) if _kind(value) in ("i", "u", "b") else value


def truth(value: Any, *, of_numbers: bool = False) -> np.ndarray:
    """Return conditions as booleans. Other numbers are refused where Python would work on their bits."""
    array = np.asarray(value)
    if array.dtype.kind == "b":
        return array
    is_number = of_numbers and array.dtype.kind in "fiu" and not np.isnan(array).any()
    if not is_number and not np.isin(array, (0, 1)).all():
        raise ValueError("&, |, ! and ifelse need conditions, such as x > 0")
    return array.astype(bool)


def arithmetic(symbol: ast.AST, *operands: Any) -> Any:
    apply = OPERATORS[type(symbol)]
    if isinstance(operands[0], int | float) and isinstance(operands[-1], int | float):
        result = float(apply(*map(np.float64, operands)))
        whole = all(isinstance(operand, int) for operand in operands) and result.is_integer()
        # An argument such as df=k + 1 stays whole.
        return apply(*operands) if whole and not isinstance(symbol, ast.Pow | ast.Div) else result
    for operand in operands:
        if isinstance(operand, str | list | tuple) or _is_text(operand):
            raise ValueError("arithmetic needs numbers")
    if isinstance(symbol, ast.FloorDiv | ast.Mod) and np.all(operands[1] != 0):
        return apply(*(each.astype(np.int64) if _kind(each) == "b" else each for each in operands))
    return apply(*map(real, operands))


def compare(symbol: ast.cmpop, left: Any, right: Any) -> Any:
    equality = isinstance(symbol, ast.Eq | ast.NotEq)
    if equality and isinstance(left, pd.Series) and isinstance(left.dtype, pd.CategoricalDtype):
        left, right = left.astype(object), right.astype(object) if isinstance(right, pd.Series) else right
    text = _is_text(left), _is_text(right)
    if (text[0] and _is_number(right)) or (text[1] and _is_number(left)):
        raise ValueError("it compares text with a number")
    if isinstance(symbol, ast.In | ast.NotIn):
        return np.isin(left, right, invert=isinstance(symbol, ast.NotIn))
    if all(text) and not equality:
        raise ValueError("text has no order. Use ==, or a list with in")
    return OPERATORS[type(symbol)](left, right)


def comparable(symbol: ast.AST, left: Any, right: Any) -> tuple[Any, Any]:
    """Return two operands in types that go together, whatever their precision, unit or library."""
    membership = isinstance(symbol, ast.In | ast.NotIn)
    if not (times.is_time(left) or times.is_time(right)):
        if membership and _kind(left) == "f" and _is_number(right):
            right = np.asarray(right, dtype=left.dtype)  # as == does with one number
        return left, right
    time = left if times.is_time(left) else right
    other = right if time is left else left
    if _is_number(other) and isinstance(symbol, ast.cmpop) and not times.is_duration(time):
        raise ValueError(
            "it compares a date with a number. Write the date as '2024-01-31', or use as.numeric()"
        )
    in_days = membership or (_is_number(other) and not isinstance(symbol, ast.Mult | ast.Div))
    convert = times.days if in_days else times.as_pandas
    left, right = (
        convert(each) if times.is_time(each) or (in_days and times.is_iso_text(each)) else each
        for each in (left, right)
    )
    return left, right


def _kind(value: Any) -> str | None:
    return getattr(getattr(value, "dtype", None), "kind", None)


def _is_text(value: Any) -> bool:
    return _inferred(value) == "string"


def _is_number(value: Any) -> bool:
    return _inferred(value) in ("integer", "floating", "mixed-integer-float", "boolean")


def _inferred(value: Any) -> str:
    if isinstance(value, int | float) or _kind(value) in ("f", "i", "u", "b"):
        return "floating"
    return str(pd.api.types.infer_dtype(value if pd.api.types.is_list_like(value) else [value]))
