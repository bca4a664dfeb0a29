"""Factors and expressions as JSON values, and back. Reading runs no code."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from penreg.design.columns import Level
from penreg.design.environment import Captured
from penreg.design.expression import Expression
from penreg.design.factors import Contrast, Factor
from penreg.design.functions import BUILT_IN
from penreg.design.interpreter import SYNTAX, column_name, columns_in, dotted_name, names_in

Functions = Mapping[str, Callable[..., Any]]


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


def read_expression(record: Any, functions: Functions) -> Expression:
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
    return Expression(
        label, columns_in(tree), code, captured, expect(record.get("rowwise", True), bool, "rowwise")
    )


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


def factor_record(factor: Factor) -> str | dict[str, Any]:
    if factor.levels is None and not factor.expression.code:
        return factor.expression.columns[0]
    record = expression_record(factor.expression)
    if factor.levels is None:
        return record | {"width": factor.width}
    record["levels"] = list(factor.levels)
    if factor.contrasts is None:
        return record | {"reference": factor.reference}
    return record | {
        key: {"matrix": contrast.matrix.tolist(), "suffixes": list(contrast.suffixes)}
        for key, contrast in zip(("full", "reduced"), factor.contrasts, strict=True)
    }


def read_factor(record: Any, functions: Functions) -> Factor:
    if type(record) is str:
        return Factor(Expression.of_column(record))
    expression = read_expression(record, functions)
    if "levels" not in record:
        if expect(record.get("width"), int, "width") < 1:
            raise MalformedRecord("a width is not positive")
        return Factor(expression, record["width"])
    levels = read_levels(record["levels"])
    if "full" in record:
        full, reduced = (_read_contrast(record.get(key), len(levels)) for key in ("full", "reduced"))
        return Factor(expression, 1, levels, contrasts=(full, reduced))
    if not 0 <= expect(record.get("reference"), int, "reference") < len(levels):
        raise MalformedRecord("a reference is not one of the levels")
    return Factor(expression, 1, levels, record["reference"])


def read_levels(record: Any) -> tuple[Level, ...]:
    levels = tuple(expect(record, list, "levels"))
    plain = all(
        type(level) in (str, bool, int) or (type(level) is float and math.isfinite(level)) for level in levels
    )
    if not levels or not plain or len(set(levels)) < len(levels):
        raise MalformedRecord("levels must be distinct strings, numbers or booleans")
    return levels


def _read_contrast(record: Any, n_levels: int) -> Contrast:
    suffixes = expect_list(expect(record, dict, "a contrast").get("suffixes"), str, "suffixes")
    rows = expect_list(record.get("matrix"), list, "matrix")
    numeric = all(type(entry) in (int, float) and abs(entry) < 1e300 for row in rows for entry in row)
    if not numeric or [len(row) for row in rows] != [len(suffixes)] * n_levels:
        raise MalformedRecord("a contrast does not have a number for each level and suffix")
    return Contrast(np.array(rows, dtype=float), tuple(suffixes))
