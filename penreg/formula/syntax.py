"""The syntax trees of terms, in which a column is ``Q('name')``."""

from __future__ import annotations

import ast
from typing import Any

import numpy as np

from penreg.formula.functions import OPERATORS
from penreg.formula.limits import MAX_SEQUENCE, check_size

SYNTAX = (
    *OPERATORS,
    *(ast.Not, ast.Invert, ast.In, ast.NotIn, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.Call),
    *(ast.keyword, ast.Constant, ast.Name, ast.Attribute, ast.Load, ast.List, ast.Tuple, ast.Dict),
    *(ast.Subscript, ast.Slice),
)
DOT = ast.Constant(...)  # the dot as an argument, as in s(.)
OTHER_SYNTAX = "A term can hold columns, constants, operators and calls. Move anything else into a function."


def call(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


def call_name(tree: ast.AST) -> str:
    """Return the name of the function that a tree calls last, or ""."""
    return (isinstance(tree, ast.Call) and dotted_name(tree.func)) or ""


def dotted_name(node: ast.AST) -> str | None:
    """Return "a.b.c" for a chain of attributes that starts at a name."""
    if isinstance(node, ast.Attribute) and (owner := dotted_name(node.value)):
        return f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def column_name(node: ast.AST) -> str | None:
    """Return the name in ``Q('name')``."""
    if type(node) is not ast.Call or getattr(node.func, "id", None) != "Q":
        return None
    if len(node.args) != 1 or node.keywords:
        return None
    name = node.args[0].value if type(node.args[0]) is ast.Constant else None
    return name if type(name) is str else None


def columns_in(tree: ast.AST) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for node in ast.walk(tree) if (name := column_name(node)) is not None))


def names_in(tree: ast.AST) -> list[str]:
    """Return the whole dotted names that a tree looks up."""
    if column_name(tree) is not None:
        return []
    if name := dotted_name(tree):
        return [name]
    return [name for child in ast.iter_child_nodes(tree) for name in names_in(child)]


def literal(value: Any) -> ast.expr | None:
    """Return code for a plain constant, or None if the value is anything else."""
    if isinstance(value, np.number | np.bool_ | np.str_) and value.dtype.kind != "m":
        value = value.item()
    if value is None or type(value) in (bool, int, float, str):
        # Parsing makes a negative number a unary minus, which keeps its brackets when it is written out.
        return ast.parse(ast.unparse(ast.Constant(value)), mode="eval").body
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiubUO":
        items = literal(value.tolist())
        return items and ast.Call(ast.Name("np.array", ast.Load()), [items], [])
    if type(value) is range:
        check_size(len(value), MAX_SEQUENCE, "values in one range")
    if type(value) in (list, tuple, range, dict):
        parts = [literal(item) for item in ([*value, *value.values()] if type(value) is dict else value)]
        known = [part for part in parts if part is not None]
        if len(known) < len(parts):
            return None
        if type(value) is dict:
            return ast.Dict(list(known[: len(value)]), known[len(value) :])
        return (ast.Tuple if type(value) is tuple else ast.List)(known, ast.Load())
    return None
