"""Evaluate the Python inside a term by walking its syntax tree. Nothing is passed to eval."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from penreg.design.columns import Column
from penreg.design.functions import BUILT_IN, TAKE_COLUMNS, real, truth
from penreg.design.transforms import Sample, Transform

_OPERATORS: dict[type, Callable[..., Any]] = {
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
SYNTAX = (
    *_OPERATORS,
    *(ast.Not, ast.Invert, ast.In, ast.NotIn, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.Call),
    *(ast.keyword, ast.Constant, ast.Name, ast.Attribute, ast.Load, ast.List, ast.Tuple, ast.Dict),
    *(ast.Subscript, ast.Slice),
)


def dotted_name(node: ast.AST) -> str | None:
    """Return "a.b.c" for a chain of attributes that starts at a name."""
    if isinstance(node, ast.Attribute) and (owner := dotted_name(node.value)):
        return f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def column_name(node: ast.AST) -> str | None:
    """Return the name in ``Q('name')``."""
    match node:
        case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))], keywords=[]):
            return name
    return None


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
    if type(value) in (list, tuple, range, dict):
        parts = [literal(item) for item in ([*value, *value.values()] if type(value) is dict else value)]
        known = [part for part in parts if part is not None]
        if len(known) < len(parts):
            return None
        if type(value) is dict:
            return ast.Dict(list(known[: len(value)]), known[len(value) :])
        return (ast.Tuple if type(value) is tuple else ast.List)(known, ast.Load())
    return None


class Interpreter:
    """Evaluates expressions row by row, as R would: arithmetic is in floats and logic is elementwise."""

    def __init__(self, columns: Mapping[str, Column], captured: Mapping[str, Any]) -> None:
        self.columns = columns
        self.captured = dict(captured)

    def evaluate(self, node: ast.expr) -> Any:
        if (name := column_name(node)) is not None:
            return self.columns[name].series()
        if name := dotted_name(node):
            return self.captured[name] if name in self.captured else BUILT_IN[name]
        match node:
            case ast.Constant(value):
                return value
            case ast.List(items) | ast.Tuple(items):
                return (list if isinstance(node, ast.List) else tuple)(map(self.evaluate, items))
            case ast.Dict(keys, values):
                return {self.evaluate(k): self.evaluate(v) for k, v in zip(keys, values, strict=True) if k}
            case ast.Attribute(owner, attribute):
                return getattr(self.evaluate(owner), attribute)
            case ast.Subscript(owner, key):
                return self.evaluate(owner)[self.evaluate(key)]
            case ast.Slice(lower, upper, step):
                return slice(*(part and self.evaluate(part) for part in (lower, upper, step)))
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return ~truth(self.evaluate(operand))
            case ast.UnaryOp(sign, operand):
                return _arithmetic(sign, self.evaluate(operand))
            case ast.BinOp(left, symbol, right):
                return _arithmetic(symbol, self.evaluate(left), self.evaluate(right))
            case ast.BoolOp(word, operands):
                return reduce(_OPERATORS[type(word)], (truth(self.evaluate(each)) for each in operands))
            case ast.Compare(first, symbols, others):
                sides = [self.evaluate(side) for side in (first, *others)]
                return reduce(operator.and_, map(_compare, symbols, sides, sides[1:]))
            case ast.Call():
                return self.call(node, self.evaluate(node.func))
        raise ValueError(f"{ast.unparse(node)} cannot be used in a formula")

    def call(self, node: ast.Call, function: Any) -> Any:
        arguments, keywords = self.arguments(node, function)
        return function(*arguments, **keywords)

    def arguments(self, node: ast.Call, function: Any) -> tuple[list[Any], dict[str, Any]]:
        takes_columns = any(function is each for each in TAKE_COLUMNS)
        arguments = [
            self.columns[name]
            if takes_columns and (name := column_name(part)) is not None
            else self.evaluate(part)
            for part in node.args
        ]
        if isinstance(function, np.ufunc):
            if len(arguments) != function.nin:  # NumPy would take one more as the place to write to
                raise ValueError(f"{function.__name__} takes {function.nin} argument(s)")
            if "d" * function.nin + "->d" in function.types:
                arguments = [real(argument) for argument in arguments]
        return arguments, {
            keyword.arg: self.evaluate(keyword.value) for keyword in node.keywords if keyword.arg
        }


class Learner(Interpreter):
    """Evaluates on training rows, and notes what to write into the code so that new rows get the same.

    ``center(x)`` becomes ``center(x, mean=3.2)``, and ``x - x.mean()`` becomes ``x - 3.2``.
    """

    def __init__(
        self,
        columns: Mapping[str, Column],
        captured: Mapping[str, Any],
        sample: Callable[[np.ndarray], Sample],
        n_rows: int,
        may_summarize: bool,
    ) -> None:
        super().__init__(columns, captured)
        self.sample = sample
        self.n_rows = n_rows
        self.may_summarize = may_summarize
        self.constants: dict[ast.AST, ast.expr] = {}

    def evaluate(self, node: ast.expr) -> Any:
        value = super().evaluate(node)
        for operand in _read_by_rank(node):
            self._fix_levels(operand)
        if isinstance(node, ast.Call | ast.Subscript | ast.Attribute) and not isinstance(value, Column):
            uses_rows = bool(columns_in(node))
            per_row = (
                np.shape(value)[:1] == (self.n_rows,)
                if hasattr(value, "shape")
                else isinstance(value, list) and len(value) == self.n_rows
            )
            if not (uses_rows and per_row):
                plain = value.to_numpy() if uses_rows and isinstance(value, pd.Series) else value
                if constant := literal(plain):
                    if uses_rows and not self.may_summarize:
                        raise ValueError(
                            "it summarizes all rows. Use center() or standardize(), or write the number"
                        )
                    self.constants[node] = constant
        return value

    def _fix_levels(self, node: ast.expr) -> None:
        """New rows may hold a Categorical's levels in another order, or as text."""
        name = column_name(node)
        if name is not None and self.columns[name].kind == "category":
            levels = ast.List([ast.Constant(level) for level in self.columns[name].levels()], ast.Load())
            self.constants[node] = ast.Call(ast.Name("ordered", ast.Load()), [node, levels], [])

    def call(self, node: ast.Call, function: Any) -> Any:
        arguments, keywords = self.arguments(node, function)
        if isinstance(function, Transform):
            arguments, keywords = function.learn(self.sample, arguments, keywords)
            node.args = node.args[: len(arguments)]
            node.keywords = [
                ast.keyword(name, literal(value) or ast.Constant(None)) for name, value in keywords.items()
            ]
        elif stateful := getattr(function, "__patsy_stateful_transform__", None):
            if not self.may_summarize:
                raise ValueError("it learns from all rows. Compute it beforehand, as a column")
            state = stateful()
            state.memorize_chunk(*arguments, **keywords)
            state.memorize_finish()
            function, node.func = state.transform, ast.Name(f"_learned{len(self.captured)}", ast.Load())
            self.captured[node.func.id] = function
        return function(*arguments, **keywords)

    def rewrite(self, tree: ast.expr) -> ast.expr:
        """Return the evaluated tree with its constants written out."""
        constants = self.constants

        class Rewriter(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> Any:
                return constants.get(node) or self.generic_visit(node)

        return ast.parse(ast.unparse(Rewriter().visit(tree)), mode="eval").body


def _read_by_rank(node: ast.expr) -> list[ast.expr]:
    """Return the operands whose order of levels would matter, if they were Categoricals."""
    match node:
        case ast.Compare(first, symbols, others) if isinstance(
            symbols[0], ast.Lt | ast.LtE | ast.Gt | ast.GtE
        ):
            return [first, *others]
        case ast.Attribute(owner, "cat"):
            return [owner]
    return []


def _arithmetic(symbol: ast.AST, *operands: Any) -> Any:
    apply = _OPERATORS[type(symbol)]
    if not isinstance(symbol, ast.Pow) and all(type(operand) in (int, float) for operand in operands):
        return apply(*operands)  # an argument such as df=k + 1 stays whole
    if any(isinstance(operand, str | list | tuple) or _is_text(operand) for operand in operands):
        raise ValueError("arithmetic needs numbers")
    if isinstance(symbol, ast.FloorDiv | ast.Mod):
        return apply(*operands)
    return apply(*map(real, operands))


def _compare(symbol: ast.cmpop, left: Any, right: Any) -> Any:
    membership = isinstance(symbol, ast.In | ast.NotIn)
    if (
        isinstance(left, pd.Series)
        and isinstance(left.dtype, pd.CategoricalDtype)
        and isinstance(symbol, ast.Eq | ast.NotEq)
    ):
        left, right = left.astype(object), right.astype(object) if isinstance(right, pd.Series) else right
    if (_is_text(left) and _is_number(right)) or (_is_number(left) and _is_text(right)):
        raise ValueError("it compares text with a number")
    if membership:
        return np.isin(left, right, invert=isinstance(symbol, ast.NotIn))
    if _is_text(left) and _is_text(right) and not isinstance(symbol, ast.Eq | ast.NotEq):
        raise ValueError("text has no order. Use ==, or a list with in")
    return _OPERATORS[type(symbol)](left, right)


def _is_text(value: Any) -> bool:
    return _inferred(value) == "string"


def _is_number(value: Any) -> bool:
    return _inferred(value) in ("integer", "floating", "mixed-integer-float", "boolean")


def _inferred(value: Any) -> str:
    return str(pd.api.types.infer_dtype(value if pd.api.types.is_list_like(value) else [value]))
