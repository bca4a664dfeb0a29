"""Expressions as JSON values, and back."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from penreg.design.expressions.environment import Captured
from penreg.design.expressions.expression import Expression
from penreg.design.expressions.functions import BUILT_IN
from penreg.design.expressions.syntax import SYNTAX, column_name, columns_in, dotted_name, names_in
from penreg.design.records.fields import MalformedRecord, expect, expect_list

Functions = Mapping[str, Callable[..., Any]]


class Context(NamedTuple):
    """What gives a record's code its meaning: the user's own functions, and the record's `reading`."""

    functions: Functions
    reading: int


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
        return Expression.of_column(expect(record["column"], str, "column"))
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
    return Expression(label, columns_in(tree), code, captured, rowwise, context.reading)


def _forbidden(tree: ast.expr, own: Collection[str]) -> str | None:
    """Describe the first thing in a tree that a saved design may not do."""
    for node in ast.walk(tree):
        if not isinstance(node, SYNTAX) or (isinstance(node, ast.keyword) and node.arg in (None, "out")):
            return f"the syntax {type(node).__name__}"
        if isinstance(node, ast.Attribute) and not dotted_name(node):
            return f"the attribute .{node.attr}"
        if isinstance(node, ast.Call) and column_name(node) is None and not dotted_name(node.func):
            return (
                f"the method .{node.func.attr}()"
                if isinstance(node.func, ast.Attribute)
                else "a computed function"
            )
    return next(
        (f"the name {name!r}" for name in names_in(tree) if name not in BUILT_IN and name not in own), None
    )
