"""The JSON values that a saved design is made of, and the checks on reading them. Reading runs no code."""

from __future__ import annotations

import ast
import math
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from penreg.formula.expression import Captured, Expression
from penreg.formula.functions import BUILT_IN
from penreg.formula.syntax import SYNTAX, column_name, columns_in, dotted_name, names_in
from penreg.tables.columns import Level

Functions = Mapping[str, Callable[..., Any]]


class Context(NamedTuple):
    """What gives a record's code its meaning: the user's own functions, and the record's `code_version`."""

    functions: Functions
    code_version: int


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


def expect_or_none(value: Any, kind: type, what: str) -> Any:
    return None if value is None else expect(value, kind, what)


def expect_numbers(values: Any, count: int, what: str) -> np.ndarray:
    finite = (
        type(each) in (int, float) and abs(each) <= sys.float_info.max for each in expect(values, list, what)
    )
    if len(values) != count or not all(finite):
        raise MalformedRecord(f"{what} does not hold {count} finite numbers")
    return np.array(values, dtype=float)


def is_level(value: Any) -> bool:
    return type(value) in (str, bool, int) or (type(value) is float and math.isfinite(value))


def read_levels(record: Any) -> tuple[Level, ...]:
    levels = tuple(expect(record, list, "levels"))
    if not levels or not all(map(is_level, levels)) or len(set(levels)) < len(levels):
        raise MalformedRecord("levels must be distinct strings, numbers or booleans")
    return levels


def expression_record(expression: Expression) -> dict[str, Any]:
    if not expression.code:
        return {"column": expression.columns[0]}
    problem = _forbidden(expression.tree(), expression.captured)
    for name, value in expression.captured.items():
        if not callable(value) or name.startswith("_learned"):
            problem = "a transform with its own state" if callable(value) else f"the object {name!r}"
    if problem:
        raise ValueError(
            f"{expression.label} cannot be saved, because it uses {problem}. Compute it as a column of the "
            "data, or move it into a function of your own and pass that to load."
        )
    record: dict[str, Any] = {"label": expression.label, "code": expression.code}
    if expression.captured:
        record["functions"] = sorted(expression.captured)
    if not expression.rowwise:
        record["rowwise"] = False
    return record


def read_expression(record: Any, context: Context) -> Expression:
    functions = context.functions
    if "column" in expect(record, dict, "a variable"):
        plain = Expression.of_column(expect(record["column"], str, "column"))
        return replace(plain, label=expect(record.get("label", plain.label), str, "label"))
    label, code = expect(record.get("label"), str, "label"), expect(record.get("code"), str, "code")
    needed = expect_list(record.get("functions", []), str, "functions")
    try:
        tree = ast.parse(code, mode="eval").body
        problem = _forbidden(tree, needed) or (None if columns_in(tree) else "no column")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        problem = "code that cannot be read"
    if problem:
        raise MalformedRecord(f"{label} uses {problem}")
    for name in needed:
        if name not in functions:
            raise ValueError(
                f"{label} calls {name}, which a saved file does not hold. Pass it to load: "
                f"functions={{{name!r}: {name}}}."
            )
        if not callable(functions[name]):
            raise TypeError(f"functions[{name!r}] must be a function, not {type(functions[name]).__name__}.")
    captured = Captured({name: functions[name] for name in needed})
    rowwise = expect(record.get("rowwise", True), bool, "rowwise")
    return Expression(label, columns_in(tree), code, captured, rowwise, context.code_version)


def _forbidden(tree: ast.expr, own: Collection[str]) -> str | None:
    """Describe the first thing in a tree that a saved design may not do."""
    for node in ast.walk(tree):
        if not isinstance(node, SYNTAX) or (isinstance(node, ast.keyword) and node.arg in (None, "out")):
            return f"the syntax {type(node).__name__}"
        if isinstance(node, ast.Attribute) and not dotted_name(node):
            return f"the attribute .{node.attr}"
        if isinstance(node, ast.Call) and column_name(node) is None and not dotted_name(node.func):
            method = getattr(node.func, "attr", None)
            return f"the method .{method}()" if method else "a computed function"
    unknown = [name for name in names_in(tree) if name not in BUILT_IN and name not in own]
    return f"the name {unknown[0]!r}" if unknown else None
