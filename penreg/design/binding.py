"""Decide what each name in a term means: a column, a built-in function, or something of the caller's."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from penreg.design.environment import Captured
from penreg.design.expression import Expression
from penreg.design.functions import BUILT_IN, Baseline
from penreg.design.interpreter import SYNTAX, Interpreter, column_name, columns_in, dotted_name, literal
from penreg.design.messages import suggestion
from penreg.design.table import Table

_FALLBACKS = {
    "np": np,
    "pd": pd,
    **{each.__name__: each for each in (bool, float, int, len, list, range, str)},
}
_FIXED = {"C", "I", "Q"}
_MISPLACED = {"Surv": "the whole response", "cbind": "the response", "offset": "a term", "strata": "a term"}
_SEE_MISSING = {"fillna", "isna", "isnull", "notna", "notnull", "isnan", "nan_to_num", "ffill", "bfill"}


def call_name(tree: ast.expr) -> str:
    """Return the name of the function that a tree calls last, or ""."""
    return (isinstance(tree, ast.Call) and dotted_name(tree.func)) or ""


class Binder(ast.NodeTransformer):
    """Turns syntax trees into expressions that no longer need the caller's environment."""

    def __init__(self, table: Table, environment: Mapping[str, object]) -> None:
        self.table = table
        self.environment = environment
        self.captured = Captured()

    def bind(self, tree: ast.expr) -> Expression:
        if (name := column_name(tree)) is not None:
            self.table.position(name)
            return Expression.of_column(name)
        label = re.sub(r"Q\('([^'\\]*)'\)", r"\1", ast.unparse(tree))
        tree = self._resolved(tree)
        if not columns_in(tree):
            raise ValueError(
                f"{label} uses no column of the data. Put backticks around a name that is a number."
            )
        return Expression(label, columns_in(tree), ast.unparse(tree), self.captured)

    def constant(self, tree: ast.expr) -> Any:
        """Return the value of an argument that does not involve the data."""
        tree = self._resolved(tree)
        if columns := columns_in(tree):
            raise ValueError(f"A contrast cannot use the column {columns[0]!r}. Put quotes around a level.")
        try:
            return Interpreter({}, self.captured).evaluate(tree)
        except Exception as error:  # the user's own functions may raise anything
            raise ValueError(f"Cannot compute {ast.unparse(tree)}: {error}") from error

    def crossed(self, parts: list[Expression]) -> Expression | None:
        """Return the factor that has a level for each combination of the parts."""
        if not parts:
            return None
        return Expression(
            f"strata({', '.join(part.label for part in parts)})",
            tuple(dict.fromkeys(name for part in parts for name in part.columns)),
            f"interaction({', '.join(ast.unparse(part.tree()) for part in parts)})",
            Captured({name: value for part in parts for name, value in part.captured.items()}),
        )

    def _resolved(self, tree: ast.expr) -> ast.expr:
        for node in ast.walk(tree):
            unpacks = (isinstance(node, ast.keyword) and not node.arg) or (
                isinstance(node, ast.Dict) and None in node.keys
            )
            if unpacks or not isinstance(node, SYNTAX):
                raise ValueError(
                    "A term can hold columns, constants, operators and calls. Move anything else into a "
                    "function."
                )
            if (getattr(node, "attr", None) or getattr(node, "id", None)) in _SEE_MISSING:
                raise ValueError(
                    "Incomplete rows are dropped before terms are computed. Fill or flag missing values in "
                    "the data."
                )
        self.captured = Captured()
        return self.visit(tree)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if call_name(node) == "Q":
            name = self.visit(node.args[0]) if len(node.args) == 1 else None
            if not isinstance(name, ast.Constant):
                raise ValueError('Q() takes the name of a column, as in Q("blood pressure").')
            self.table.position(str(name.value))
            return ast.Call(node.func, [ast.Constant(str(name.value))], [])
        if name := dotted_name(node.func):
            node.func = self._lookup(name, called=True)
        else:
            node.func = self.visit(node.func)
        node.args = [self.visit(argument) for argument in node.args]
        for keyword in node.keywords:
            name = dotted_name(keyword.value)
            keyword.value = self._lookup(name, option=True) if name else self.visit(keyword.value)
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return self._lookup(node.id)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        name = dotted_name(node)
        return self._lookup(name) if name else self.generic_visit(node)

    def _lookup(self, name: str, *, called: bool = False, option: bool = False) -> ast.expr:
        if name in _MISPLACED and called:
            raise ValueError(f"{name}() must stand alone as {_MISPLACED[name]}.")
        root, *attributes = name.split(".")
        scope: Mapping[str, Any] = (
            self.environment if root in self.environment and root != "np" else _FALLBACKS
        )
        try:
            value = reduce(getattr, attributes, scope[root])
        except (KeyError, AttributeError):
            if name in BUILT_IN and (called or not _is_function(name)):
                return _name(name)
            if called:
                known = [*BUILT_IN, *self.table.names]
                raise ValueError(f"There is no function {name!r}.{suggestion(name, known)}") from None
            raise ValueError(self.table.absence(name)) from None
        if name in BUILT_IN and _yields_to_built_in(name, value, called):
            return _name(name)
        if callable(value) and BUILT_IN.get(own := f"np.{getattr(value, '__name__', '')}") is value:
            return _name(own)
        is_array = isinstance(value, np.ndarray | pd.Series | pd.DataFrame)
        if is_array and not option and value.shape[:1] == (len(self.table),):
            # It would be out of step once rows are dropped, and would stand in for the column of new rows.
            raise ValueError(f"{self.table.absence(name)} To use your variable, add it to the data.")
        if constant := literal(value):
            return ast.parse(ast.unparse(constant), mode="eval").body
        self.captured[name] = value
        return _name(name)


def split_contrast(tree: ast.expr, binder: Binder) -> tuple[ast.expr, Any]:
    """Take the coding out of ``C(x, Sum)`` or ``relevel(x, "b")``: it does not depend on the rows."""
    function = call_name(tree)
    if not isinstance(tree, ast.Call) or function not in ("C", "relevel"):
        return tree, None
    option = "contrast" if function == "C" else "ref"
    given = tree.args[1:2] + [keyword.value for keyword in tree.keywords if keyword.arg == option]
    if len(given) != 1:
        return tree, None
    contrast = binder.constant(given[0])
    others = [keyword for keyword in tree.keywords if keyword.arg != option]
    bare = ast.Call(
        _name("C"), tree.args[:1], [*others, *(ast.keyword("levels", each) for each in tree.args[2:])]
    )
    return bare, contrast if function == "C" else Baseline(contrast)


def _is_function(name: str) -> bool:
    """Tell functions from constants and contrasts, so that a misspelt column is never taken for one."""
    return callable(BUILT_IN[name]) and not isinstance(BUILT_IN[name], type) and not name.startswith("np.")


def _yields_to_built_in(name: str, value: object, called: bool) -> bool:
    """The caller's own function wins; a variable, or a namesake from these libraries, does not."""
    if name in _FIXED or value is BUILT_IN[name] or not callable(value):
        return called or value is BUILT_IN[name]
    library = (getattr(value, "__module__", None) or type(value).__module__).partition(".")[0]
    return library in ("patsy", "numpy", "math")


def _name(name: str) -> ast.expr:
    return ast.parse(name, mode="eval").body
