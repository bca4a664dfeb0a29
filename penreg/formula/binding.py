"""Decide what each name in a term means: a column, a built-in function, or something of the caller's."""

from __future__ import annotations

import ast
import copy
import math
import re
from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from penreg.formula.expression import Captured, Expression, Interpreter
from penreg.formula.functions import BUILT_IN
from penreg.formula.levels import Relevel
from penreg.formula.limits import MAX_BASIS_COLUMNS, check_size, whole_number
from penreg.formula.syntax import call, call_name, column_name, columns_in, dotted_name, literal
from penreg.messages import nearest, typed
from penreg.tables import times
from penreg.tables.lags import Lag
from penreg.tables.table import Table


def _range(*arguments: Any) -> Any:
    """R's, the least and greatest value, for a column; and Python's for whole numbers."""
    if len(arguments) == 1 and np.ndim(arguments[0]):
        values = times.days(*arguments) if times.is_time(*arguments) else arguments[0]
        return np.array([BUILT_IN[name](values) for name in ("min", "max")])
    return range(*arguments)


_FALLBACKS = {
    "np": np,
    "pd": pd,
    **{each.__name__: each for each in (bool, float, int, len, list, str)},
    "range": _range,
}
_FIXED = {"C", "I", "Q", "_range", "_narrow"}
_CONSTANTS = {"T": True, "F": False, "Inf": math.inf, "NULL": None}
_MISPLACED = {"Surv": "the whole response", "cbind": "the response"}
_OVERRIDABLE = ("absorb", "cluster", "s", "pairs", "fuse")  # by a function of the caller's
_MISPLACED |= dict.fromkeys(("offset", "strata", *_OVERRIDABLE), "a term")
_HANDLE_MISSING = {"fillna", "isna", "isnull", "notna", "notnull", "isnan", "nan_to_num", "ffill", "bfill"}
_INSTEAD = {
    "lead": "For a lead, make a column of the data with shift(-1).",
    **dict.fromkeys(["diff", "d"], "For a difference, write I(x - lag(x))."),
    "l": "For a lag, write lag(x, 1, by=unit).",
    "i": "For a factor write C(g), and for a slope in each of its levels, C(g):x.",
    **dict.fromkeys(
        ["frailty", "frailty.gamma", "frailty.gaussian"],
        "A frailty is not supported. Write strata(g) for a baseline hazard in each level, or cluster(g) for "
        "errors that allow for dependence within levels.",
    ),
    "pspline": "For a penalized curve, write s(x).",
    "tt": "For an effect that changes with time, split the rows in time and write Surv(start, stop, event).",
}
_FACTOR_FUNCTIONS = ("C", "factor", "ordered", "interaction")
_CROSSING = {ast.Add: "+", ast.Mult: "*", ast.Div: "/", ast.Pow: "^"}


class Binder(ast.NodeTransformer):
    """Turns syntax trees into expressions that no longer need the caller's environment."""

    def __init__(self, table: Table, environment: Mapping[str, object]) -> None:
        self.table = table
        self.environment = environment
        self.captured = Captured()
        self.lags: dict[str, Lag] = {}
        self.ungrouped: set[str] = set()  # the names of the lags that were given no by=

    def bind(self, tree: ast.expr) -> Expression:
        if (name := column_name(tree)) is not None:
            self.table.position(name)
            return Expression.of_column(name)
        _check_no_slopes(tree)
        label = label_of(tree)
        tree = self._resolved(tree)
        if (name := column_name(tree)) is not None:  # a lag
            return Expression.of_column(name)
        if not columns_in(tree):
            raise ValueError(
                f"{label} uses no column of the data. Put backticks around a name that is a number."
            )
        return Expression(label, columns_in(tree), ast.unparse(tree), self.captured)

    def is_callers(self, name: str) -> bool:
        """Tell whether the caller has a function of this name, which then overrides a built-in term."""
        return callable(self.environment.get(name))

    def constant(self, tree: ast.expr, role: str = "A contrast") -> Any:
        """Return the value of an argument that does not involve the data."""
        outer, tree = self.captured, self._resolved(copy.deepcopy(tree))
        captured, self.captured = self.captured, outer
        if columns := columns_in(tree):
            advice = " Put quotes around a level." if role == "A contrast" else ""
            raise ValueError(f"{role} cannot use the column {columns[0]!r}.{advice}")
        try:
            return Interpreter({}, captured).evaluate(tree)
        except Exception as error:  # the user's own functions may raise anything
            raise ValueError(f"Cannot compute {ast.unparse(tree)}: {error}") from error

    def for_each_lag(self, tree: ast.expr) -> dict[int | None, ast.expr]:
        """Return a term that has ``lag(x, 1:3)`` as one tree for each order, and any other under None."""
        several = [
            (parts[1], orders)
            for node in ast.walk(tree)
            if (parts := self._lag_arguments(node)) and len(orders := self._orders(parts[1])) > 1
        ]
        if not several:
            return {None: tree}
        if any(orders != several[0][1] for _, orders in several):
            raise ValueError("The lags in one term must be single numbers, or all the same list.")
        # Deepcopy puts what its memo holds in place of each list of orders.
        return {
            k: copy.deepcopy(tree, {id(node): ast.Constant(k) for node, _ in several}) for k in several[0][1]
        }

    def _lag_arguments(self, node: ast.AST) -> tuple[ast.expr, ast.expr, ast.expr | None] | None:
        """Return x, k and by, if this is a call of the built-in ``lag``."""
        if not isinstance(node, ast.Call) or call_name(node) != "lag" or self.is_callers("lag"):
            return None
        given = dict(zip(("x", "k", "by"), node.args, strict=False))
        given |= {"k" if each.arg == "n" else str(each.arg): each.value for each in node.keywords}
        repeated = len(given) < len(node.args) + len(node.keywords)
        if repeated or "x" not in given or given.keys() - {"x", "k", "by"}:
            raise ValueError("Write lag(x), lag(x, 2), lag(x, 1:12) or lag(x, 1, by=group).")
        return given["x"], given.get("k", ast.Constant(1)), given.get("by")

    def _orders(self, tree: ast.expr) -> list[int]:
        orders = np.ravel(self.constant(tree, "The order of a lag"))
        check_size(len(orders), MAX_BASIS_COLUMNS, "lags in one term")
        if orders.dtype.kind in "fi" and (orders < 0).any():
            raise ValueError(f"The order of a lag cannot be negative. {_INSTEAD['lead']}")
        if not len(orders) or orders.dtype.kind not in "fiu" or not np.isin(orders % 1, 0).all():
            raise ValueError("The order of a lag must be a whole number, or a list of them such as 1:3.")
        return list(dict.fromkeys(whole_number("The order of a lag", k, 0, 10**9) for k in orders.tolist()))

    def _lagged(self, x: ast.expr, order: ast.expr, groups: ast.expr | None) -> ast.expr:
        """Shift the columns that x is made of, which shifts x."""
        k, *others = self._orders(order)
        if others:
            raise ValueError("Several lags at once can only be predictors. Give one order here.")
        by, x = self._group_columns(groups), self.visit(x)
        for node in ast.walk(x):
            if k and (name := column_name(node)) is not None:
                lag = Lag(name, k, by)
                if lag.name in self.table.positions:
                    raise ValueError(
                        f"The data has a column named {lag.name!r}. Rename it, or use it in backticks."
                    )
                self.lags[lag.name] = lag
                self.ungrouped |= {lag.name} if groups is None else set()
                node.args = [ast.Constant(lag.name)]  # type: ignore[attr-defined]
        return x

    def _group_columns(self, tree: ast.expr | None) -> tuple[str, ...]:
        if tree is None:
            return ()
        if _factor_operator(tree):
            parts = [part for each in crossings(tree) for part in each]
            return tuple(dict.fromkeys(name for part in parts for name in self._group_columns(part)))
        if isinstance(tree, ast.List | ast.Tuple) or call_name(tree) in ("c", "interaction"):
            parts = getattr(tree, "elts", None) or getattr(tree, "args", [])
            return tuple(name for part in parts for name in self._group_columns(part))
        name = column_name(tree)
        given = [name] if name else self.constant(tree, "by=, which takes columns as they are,")
        names = () if given is None else tuple(map(str, np.ravel(given)))
        for name in names:
            self.table.position(name)
        return names

    def crossed(self, parts: list[Expression]) -> Expression | None:
        """Return the strata: a level for each combination of the parts."""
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
            if isinstance(node, ast.Constant) and node.value is ...:
                raise ValueError(
                    "The dot can be a term, or the argument of s(), fuse() or pairs(). Name a column here."
                )
            if (getattr(node, "attr", None) or getattr(node, "id", None)) in _HANDLE_MISSING:
                raise ValueError(
                    "Missing values are dropped or imputed before terms are computed. Fill or flag them in "
                    'the data, or pass missing="impute", which does both.'
                )
        self.captured = Captured()
        return self.visit(tree)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if call_name(node) == "Q":
            name = self.visit(node.args[0]) if len(node.args) == 1 else None
            if not isinstance(name, ast.Constant):
                raise ValueError('Q() takes the name of a column, as in Q("blood pressure").')
            self.table.position(str(name.value))
            return call("Q", ast.Constant(str(name.value)))
        if parts := self._lag_arguments(node):
            return self._lagged(*parts)
        if name := dotted_name(node.func):
            node.func = self._lookup(name, called=True)
            if name in BUILT_IN and name not in self.captured:
                _check_one_column(node)
                _unname_first_argument(node)
                if name in _FACTOR_FUNCTIONS:
                    count = len(node.args) if name == "interaction" else 1
                    node.args[:count] = [one_factor(name, each) for each in node.args[:count]]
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
        if name in _MISPLACED and called and not (name in _OVERRIDABLE and self.is_callers(name)):
            raise ValueError(f"{name}() must stand alone as {_MISPLACED[name]}.")
        if name in _CONSTANTS and not called and not _is_data(self.environment.get(name)):
            return ast.Constant(_CONSTANTS[name])
        root, *attributes = name.split(".")
        scope: Any = self.environment if root in self.environment and root != "np" else _FALLBACKS
        try:
            value = reduce(getattr, attributes, scope[root])
        except (KeyError, AttributeError):
            if name in BUILT_IN and (called or not _is_function(name)):
                return _name(name)
            if called:
                raise ValueError(f"There is no function {name!r}. {self._advice(name)}") from None
            raise ValueError(self.table.absence(name)) from None
        if name in BUILT_IN and _built_in_wins(name, value, called):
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

    def _advice(self, function: str) -> str:
        if function in _INSTEAD:
            return _INSTEAD[function]
        known = [*BUILT_IN, *_MISPLACED, "lag", *self.table.names]
        if similar := nearest(function, (name for name in known if not name.startswith("_"))):
            return f"Did you mean {similar!r}?"
        return "Define or import it where the model is made, or compute the term as a column of the data."


def label_of(tree: ast.expr) -> str:
    return re.sub(r"Q\('([^'\\]*)'\)", r"\1", ast.unparse(tree))


def crossings(tree: ast.expr, *, finest: bool = False) -> list[list[ast.expr]]:
    """Return the factors that ``a + b``, ``a:b`` and the like stand for, each as the parts that it crosses.

    The operators are those of a formula, and ``a^b`` is ``a:b``, as in fixest. With `finest`, ``a*b`` and
    ``a/b`` give only ``a:b``, which spans the rest.
    """
    if not (found := _factor_operator(tree)):
        _check_no_slopes(tree)
        return [[tree]]
    symbol, *sides = found
    if symbol != ":" and any(isinstance(each, ast.BinOp) and not _factor_operator(each) for each in sides):
        raise ValueError(
            f"{label_of(tree)} mixes arithmetic with an operator between factors. Put the arithmetic "
            "inside I(...)."
        )
    left, right = (crossings(each, finest=finest) for each in sides)
    if symbol == "+":
        return left + right
    if symbol == "/":
        nested = [[part for each in left for part in each] + inner for inner in right]
        return nested if finest else left + nested
    crossed = [first + second for first in left for second in right]
    return left + right + crossed if symbol == "*" and not finest else crossed


def one_factor(function: str, tree: ast.expr) -> ast.expr:
    """Return the argument of a function that makes one factor, in which ``a:b`` is the combinations."""
    _check_no_slopes(tree)
    if not (found := _factor_operator(tree)) or found[0] == "%in%":
        return tree
    if found[0] == ":" and len(factors := crossings(tree)) == 1:
        return call("interaction", *factors[0])
    if names := _bare_columns(tree):
        parts = list(map(typed, dict.fromkeys(names)))
        raise ValueError(
            f"In {function}(), {found[0]} between columns may mean arithmetic or several factors. For a "
            f"level for each combination, write {function}({':'.join(parts)}); for a factor of each, "
            f"{' + '.join(f'{function}({part})' for part in parts)}. Put arithmetic inside I(...)."
        )
    return tree


def _factor_operator(tree: ast.expr) -> tuple[str, ast.expr, ast.expr] | None:
    """Return the symbol and the sides of a formula's operator. Beside a constant, it is arithmetic."""
    match tree:
        case ast.BinOp(left, symbol, right) if type(symbol) in _CROSSING:
            found = _CROSSING[type(symbol)], left, right
        case ast.Call(ast.Name("_range"), [left, right]):
            found = ":", left, right
        case ast.Compare(left, [ast.In()], [right]) if column_name(right):
            found = "%in%", left, right
        case _:
            return None
    return found if columns_in(left) and columns_in(right) else None


def _bare_columns(tree: ast.expr) -> list[str]:
    """Return the columns of a tree that holds nothing else but factors and the operators between them."""
    if found := _factor_operator(tree):
        left, right = map(_bare_columns, found[1:])
        return left + right if left and right else []
    return list(columns_in(tree)) if call_name(tree) in ("Q", *_FACTOR_FUNCTIONS) else []


def _check_no_slopes(tree: ast.expr) -> None:
    """fixest writes a slope for each unit as ``unit[x]``, which Python would run as indexing."""
    if (
        isinstance(tree, ast.Subscript)
        and (unit := column_name(tree.value))
        and (names := columns_in(tree.slice))
    ):
        raise ValueError(
            f"{label_of(tree)} asks for a slope in each level, which cannot be absorbed. Add the term "
            f"C({typed(unit)}):{typed(names[0])}, with a penalty_factor of 0 to leave those slopes free."
        )


def split_contrast(tree: ast.expr, binder: Binder) -> tuple[ast.expr, Any]:
    """Take the coding out of ``C(x, Sum)`` or ``relevel(x, "b")``: it does not depend on the rows."""
    function = call_name(tree)
    if not isinstance(tree, ast.Call) or function not in ("C", "relevel"):
        return tree, None
    _unname_first_argument(tree)
    _check_one_column(tree)
    option = ("contrast", "contr") if function == "C" else ("ref",)
    given = tree.args[1:2] + [keyword.value for keyword in tree.keywords if keyword.arg in option]
    if len(given) != 1:
        return tree, None
    contrast = binder.constant(given[0])
    others = [keyword for keyword in tree.keywords if keyword.arg not in option]
    bare = ast.Call(
        _name("C"), tree.args[:1], [*others, *(ast.keyword("levels", each) for each in tree.args[2:])]
    )
    return bare, contrast if function == "C" else Relevel(contrast)


def _unname_first_argument(node: ast.Call) -> None:
    """R lets the column be named, as in ``poly(x = age, degree = 2)``."""
    for keyword in node.keywords:
        if keyword.arg in ("x", "object") and call_name(node) != "xor":
            node.args.insert(0, keyword.value)
            node.keywords.remove(keyword)
            return


def _check_one_column(node: ast.Call) -> None:
    names = [name for part in node.args if (name := column_name(part)) is not None]
    if call_name(node) in ("C", "factor") and len(names) == len(node.args) > 1:
        parts = list(map(typed, names))
        raise ValueError(
            f"{call_name(node)}() takes one column, but was given {', '.join(map(repr, names))}. For a "
            f"factor of each, write {' + '.join(f'C({part})' for part in parts)}; for a level for "
            f"each combination, interaction({', '.join(parts)}). If these are levels and not columns, put "
            "quotes around them."
        )


def _is_data(value: object) -> bool:
    """The caller's T may be a temperature. A module or a type variable of that name is not what is meant."""
    return np.isscalar(value) or isinstance(value, list | tuple | np.ndarray | pd.Series)


def _is_function(name: str) -> bool:
    """Tell functions from constants and contrasts, so that a misspelt column is never taken for one."""
    return callable(BUILT_IN[name]) and not isinstance(BUILT_IN[name], type) and not name.startswith("np.")


def _built_in_wins(name: str, value: object, called: bool) -> bool:
    """The caller's own function wins; a variable, or a namesake from these libraries, does not."""
    if name in _FIXED or value is BUILT_IN[name] or not callable(value):
        return called or value is BUILT_IN[name]
    library = (getattr(value, "__module__", None) or type(value).__module__).partition(".")[0]
    return library in ("patsy", "numpy", "math")


def _name(name: str) -> ast.expr:
    return ast.parse(name, mode="eval").body
