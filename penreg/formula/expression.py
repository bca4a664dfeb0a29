"""A column, or a calculation on columns, that can be repeated on new rows. Nothing is passed to eval."""

from __future__ import annotations

import ast
import operator
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from penreg.formula.functions import (
    BUILT_IN,
    COMPARING,
    OPERATORS,
    TAKE_COLUMNS,
    TAKE_DAYS,
    arithmetic,
    comparable,
    compare,
    real,
    truth,
    usage,
)
from penreg.formula.patsy_internals import stateful_class
from penreg.formula.syntax import call, call_name, column_name, columns_in, dotted_name, literal, names_in
from penreg.formula.transforms import Summarize, Transform
from penreg.tables import times
from penreg.tables.columns import Column, read_column


def capture(formula: str, depth: int) -> dict[str, object]:
    """Return the variables that a formula mentions, `depth` frames above the function that calls this."""
    check_formula_type(formula)
    frame = sys._getframe(depth + 1)
    words = set(re.findall(r"[^\W\d]\w*", formula))
    scopes = (frame.f_globals, frame.f_locals)
    return {word: scope[word] for scope in scopes for word in words if word in scope}


def check_formula_type(formula: object) -> None:
    """Refuse a formula that is not text."""
    if not isinstance(formula, str):
        raise TypeError(
            f'formula must be a string such as "y ~ x + z", not {type(formula).__name__}. '
            "For arrays, use penreg.Model(endog, exog, penalty=...)."
        )


class Captured(dict[str, Any]):
    """The caller's objects by name. It can be pickled even if it holds lambdas or modules."""

    def __reduce__(self) -> tuple[Any, ...]:
        if not self:
            return Captured, ()
        from joblib import wrap_non_picklable_objects

        return Captured, (wrap_non_picklable_objects(dict(self), keep_wrapper=False),)


# The version of the rules for evaluating code. A saved design keeps the one that it was fitted under. In
# version 1, that of release 1.0.0, a date counts its column's own units, and float32 is widened to compare.
CODE_VERSION = 2


class Interpreter:
    """Evaluates expressions row by row, as R would: arithmetic is in floats and logic is elementwise.

    Numbers are arrays, which are faster, unless the code needs `series` for a method or the user's function.
    """

    def __init__(
        self,
        columns: Mapping[str, Column],
        captured: Mapping[str, Any],
        *,
        series: bool = True,
        code_version: int = CODE_VERSION,
    ) -> None:
        self.columns = columns
        self.captured = dict(captured)
        self.series = series
        self.current = code_version > 1
        self.comparing = False  # float32 keeps its precision within a comparison, as in pandas

    def evaluate(self, node: ast.expr) -> Any:
        if type(node) is ast.Constant:  # the commonest nodes come before the slower match
            return node.value
        if type(node) is ast.Call:
            name = column_name(node)
            return self._call(node) if name is None else self.column(node, name)
        match node:
            case ast.Name() | ast.Attribute() if name := dotted_name(node):
                return self.captured[name] if name in self.captured else BUILT_IN[name]
            case ast.BinOp():
                left, right = self.operand(node.left), self.operand(node.right)
                return arithmetic(node.op, *self._paired(node.op, left, right))
            case ast.List() | ast.Tuple():
                return (list if isinstance(node, ast.List) else tuple)(map(self.evaluate, node.elts))
            case ast.Compare():
                return self._comparison(node)
            case ast.UnaryOp(ast.Not() | ast.Invert() as word, operand):
                return ~truth(self.operand(operand), of_numbers=isinstance(word, ast.Not))
            case ast.UnaryOp(sign, operand):
                return arithmetic(sign, self.operand(operand))
            case ast.BoolOp(word, operands):
                sides = [self.operand(each) for each in operands]
                # As in R, a nonzero value is true. But x & 4 is meant as a bit mask, and is refused.
                return reduce(
                    OPERATORS[type(word)], [truth(side, of_numbers=np.ndim(side) > 0) for side in sides]
                )
            case ast.Dict(keys, values):
                return {self.evaluate(k): self.evaluate(v) for k, v in zip(keys, values, strict=True) if k}
            case ast.Attribute(owner, attribute):
                return getattr(self.operand(owner), attribute)
            case ast.Subscript(owner, key):
                return self.operand(owner)[self.evaluate(key)]
            case ast.Slice(lower, upper, step):
                return slice(*(part and self.evaluate(part) for part in (lower, upper, step)))
        raise ValueError(f"{ast.unparse(node)} cannot be used in a formula")

    def operand(self, node: ast.expr) -> Any:
        """Return a node's value, with a factor as a Categorical."""
        value = self.evaluate(node)
        if isinstance(value, Column):
            if value.missing is not None:
                raise ValueError(value.reason or "some of its values are missing")
            return value.series()
        return value

    def column(self, node: ast.Call, name: str) -> Any:
        column = self.columns[name]
        if self.series or column.kind not in ("number", "bool"):
            return column.series(narrow=self.comparing)
        return column.array(narrow=self.comparing)

    def call(self, node: ast.Call, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        return function(*arguments, **keywords)

    def _paired(self, symbol: ast.AST, left: Any, right: Any) -> tuple[Any, Any]:
        return comparable(symbol, left, right) if self.current else (left, right)

    def _comparison(self, node: ast.Compare) -> Any:
        outer, self.comparing = self.comparing, self.current
        sides = [self._side(side) for side in (node.left, *node.comparators)]
        self.comparing = outer
        links = zip(node.ops, sides, sides[1:], strict=False)
        return reduce(operator.and_, [compare(link[0], *self._paired(*link)) for link in links])

    def _side(self, node: ast.expr) -> Any:
        """As in R, c(0.1) is just a number, which takes the precision of the column."""
        value = self.operand(node)
        is_list = (
            type(value) is np.ndarray and value.dtype.kind == "f" and call_name(node) in ("c", "np.array")
        )
        return value.item() if self.current and is_list and value.size == 1 else value

    def _call(self, node: ast.Call) -> Any:
        outer = self.comparing
        word = node.func.attr if isinstance(node.func, ast.Attribute) else getattr(node.func, "id", "")
        self.comparing = outer or (self.current and word in COMPARING and word not in self.captured)
        function = self.evaluate(node.func)
        arguments = [self._argument(part, id(function) in TAKE_COLUMNS) for part in node.args]
        keywords = {keyword.arg: self.operand(keyword.value) for keyword in node.keywords if keyword.arg}
        self.comparing = outer
        if isinstance(function, np.ufunc):
            if len(arguments) != function.nin:  # NumPy would take one more as the place to write to
                raise ValueError(f"{function.__name__} takes {function.nin} argument(s)")
            if _takes_floats(function):
                arguments = [real(argument) for argument in arguments]
        elif self.current and id(function) in TAKE_DAYS:
            arguments = [_in_days(argument) for argument in arguments]
        try:
            value = self.call(node, function, arguments, keywords)
        except TypeError as error:  # Python's words would name private functions and types
            if BUILT_IN.get(name := call_name(node)) is not function:
                raise
            raise ValueError(f"these arguments do not suit {usage(name)}") from error
        return float(value) if type(value) is np.float64 else value  # NumPy's would widen a float32 column

    def _argument(self, node: ast.expr, as_column: bool) -> Any:
        if not as_column:
            return self.operand(node)
        name = column_name(node)
        return self.evaluate(node) if name is None else self.columns[name]


@cache
def _takes_floats(function: np.ufunc) -> bool:
    return "d" * function.nin + "->d" in function.types


def _in_days(value: Any) -> Any:
    if type(value) is np.ndarray and value.dtype.kind == "f":
        return value
    return times.days(value) if times.is_time(value) or times.is_iso_text(value) else value


class Learner(Interpreter):
    """Evaluates on training rows, and notes what to write into the code so that new rows get the same.

    ``center(x)`` becomes ``center(x, mean=3.2)``, and ``x - x.mean()`` becomes ``x - 3.2``. The second
    needs the `whole_data`, and is refused on a partition.
    """

    def __init__(
        self,
        columns: Mapping[str, Column],
        captured: Mapping[str, Any],
        summarize: Summarize,
        n_rows: int,
        whole_data: bool,
        series: bool,
    ) -> None:
        super().__init__(columns, captured, series=series)
        self.summarize = summarize
        self.n_rows = n_rows
        self.whole_data = whole_data
        self.constants: dict[ast.AST, ast.expr] = {}

    def evaluate(self, node: ast.expr) -> Any:
        value = super().evaluate(node)
        for operand in _read_by_rank(node):
            self._fix_levels(operand)
        computed = isinstance(node, ast.Call | ast.Subscript | ast.Attribute) and call_name(node) != "_range"
        if not computed or isinstance(value, Column):
            return value
        uses_rows = bool(columns_in(node))
        if uses_rows and self._is_per_row(value):
            return value
        if constant := literal(value.to_numpy() if uses_rows and isinstance(value, pd.Series) else value):
            if uses_rows and not self.whole_data:
                raise ValueError("it summarizes all rows. Use center() or standardize(), or write the number")
            self.constants[node] = constant
        return value

    def _is_per_row(self, value: Any) -> bool:
        if hasattr(value, "shape") and not isinstance(value, type):
            return np.shape(value)[:1] == (self.n_rows,)
        return isinstance(value, list) and len(value) == self.n_rows

    def _fix_levels(self, node: ast.expr) -> None:
        """New rows may hold a Categorical's levels in another order, or as text."""
        name = column_name(node)
        if name is not None and self.columns[name].kind == "category":
            levels = ast.List([ast.Constant(level) for level in self.columns[name].levels()], ast.Load())
            self.constants[node] = call("ordered", node, levels)

    def column(self, node: ast.Call, name: str) -> Any:
        """New rows may hold a float32 column's values as float64, and must compare as these do."""
        dtype = self.columns[name].values.dtype
        if self.comparing and dtype.kind == "f" and dtype.itemsize < 8:
            self.constants[node] = call("_narrow", node, ast.Constant(dtype.name))
        return super().column(node, name)

    def call(self, node: ast.Call, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if isinstance(function, Transform):
            arguments, keywords = function.learn(self.summarize, arguments, keywords)
            node.args = node.args[: len(arguments)]
            typed = {keyword.arg: keyword.value for keyword in node.keywords}
            node.keywords = [
                ast.keyword(name, literal(value) or typed[name]) for name, value in keywords.items()
            ]
        elif stateful := stateful_class(function):
            if not self.whole_data:
                raise ValueError("it learns from all rows. Compute it beforehand, as a column")
            state = stateful()
            state.memorize_chunk(*arguments, **keywords)
            state.memorize_finish()
            # Values are cached by their code, which must therefore still tell two transforms apart.
            name = re.sub(r"\W", "_", f"_learned{len(self.captured)}_{ast.unparse(node.func)}")
            node.func = ast.Name(name, ast.Load())
            self.captured[name] = function = state.transform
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


_NOTHING = Captured()


@dataclass(slots=True)
class Expression:
    """`code` is Python in which a column is ``Q('name')``; it is empty for a plain column.

    `captured` holds the caller's functions. `rowwise` is False if a row's value depends on the other rows.
    """

    label: str
    columns: tuple[str, ...]
    code: str = ""
    captured: Captured = field(default_factory=lambda: _NOTHING)
    rowwise: bool = True
    code_version: int = CODE_VERSION
    _parsed: tuple[ast.expr, bool] | None = field(default=None, init=False, repr=False, compare=False)

    @classmethod
    def of_column(cls, name: str) -> Expression:
        return cls(column_label(name), (name,))

    def tree(self) -> ast.expr:
        return ast.parse(self.code or f"Q({self.columns[0]!r})", mode="eval").body

    @property
    def names_levels(self) -> bool:
        """Whether the code only turns its argument into a factor, as ``C(k)`` does."""
        return bool(self.code) and call_name(self._parse()[0]) in ("C", "factor", "ordered", "interaction")

    @property
    def lone_column(self) -> str | None:
        """The column whose own values these are, as in ``g`` and ``C(g)``."""
        if not self.code:
            return self.columns[0]
        match self._parse()[0]:
            case ast.Call(ast.Name("C" | "factor"), [argument], []) if not self.captured:
                return column_name(argument)
        return None

    def _parse(self) -> tuple[ast.expr, bool]:
        """Return a tree that must not be changed, and whether it needs pandas for methods or functions."""
        if self._parsed is None:
            tree = self.tree()
            series = bool(self.captured) or any(map(_is_method, ast.walk(tree)))
            for node in () if series else ast.walk(tree):
                if isinstance(node, ast.keyword):  # what a transform learned is read once
                    with suppress(ValueError, TypeError):
                        node.value = ast.Constant(ast.literal_eval(node.value))
            self._parsed = tree, series
        return self._parsed

    def evaluate(self, columns: Mapping[str, Column]) -> Column:
        """Return the values on complete rows."""
        if not self.code:
            return columns[self.columns[0]]
        return self._run(lambda: self.compute(columns), columns)

    def compute(self, columns: Mapping[str, Column]) -> Any:
        """Return whatever the code gives, or let it raise, with none of the checks of `evaluate`."""
        tree, series = self._parse()
        interpreter = Interpreter(columns, self.captured, series=series, code_version=self.code_version)
        return interpreter.evaluate(tree)

    def learn(
        self, columns: Mapping[str, Column], summarize: Summarize, *, whole_data: bool = True
    ) -> tuple[Expression, Column]:
        """Return the expression with what it takes from these rows written into its code, and its values."""
        if not self.code:
            return self, columns[self.columns[0]]
        n = len(columns[self.columns[0]].values)
        learner = Learner(columns, self.captured, summarize, n, whole_data, series=self._parse()[1])
        tree = self.tree()
        values = self._run(partial(learner.evaluate, tree), columns)
        tree = learner.rewrite(tree)
        captured = Captured(
            {name: learner.captured[name] for name in names_in(tree) if name in learner.captured}
        )
        learned = replace(self, code=ast.unparse(tree), captured=captured, columns=columns_in(tree))
        if captured or any(map(_may_span_rows, ast.walk(tree))):
            # One row twice over has no range or spread, which a larger subset may share with the whole.
            subsets = np.arange(1, min(n - 1, 100), 2), np.array([0, 0]), np.array([n - 1, n - 1])
            learned.rowwise = not n or all(learned._agrees_on(rows, columns, values) for rows in subsets)
        return learned, values

    def check_rowwise(self) -> None:
        if not self.rowwise:
            raise ValueError(
                f"{self.label} depends on which other rows are present, so partitions would disagree. "
                "Use center() or standardize(), or compute it beforehand as a column."
            )

    def _run(self, compute: Callable[[], Any], columns: Mapping[str, Column]) -> Column:
        n_rows = len(columns[self.columns[0]].values)
        try:
            with np.errstate(all="ignore"):  # the caller reports NaN and inf, with their row
                result = as_column(compute(), self.label)
        except Exception as error:  # the user's own functions may raise anything
            text = [name for name in self.columns if columns[name].kind == "text"]
            note = f" Column {text[0]!r} holds text, such as {columns[text[0]].labels[0]!r}." if text else ""
            raise ValueError(
                f"Cannot compute {self.label}: {str(getattr(error, 'message', error)).rstrip('.')}.{note}"
            ) from error
        if len(result.values) != n_rows:
            raise ValueError(
                f"{self.label} must give one value per row, but gave {len(result.values)} for {n_rows} rows."
            )
        return result

    def _agrees_on(self, rows: np.ndarray, columns: Mapping[str, Column], values: Column) -> bool:
        expected = values.take(rows)
        if not len(expected.values):
            return True
        try:
            found = self.evaluate({name: columns[name].take(rows) for name in self.columns})
        except ValueError:
            return False
        if found.missing is not None or (found.kind == "number") != (expected.kind == "number"):
            return False
        if found.kind != "number":
            return bool(found.series().tolist() == expected.series().tolist())
        if found.values.shape != expected.values.shape:
            return False
        with np.errstate(all="ignore"):
            return np.allclose(found.values, expected.values, rtol=1e-6, atol=0, equal_nan=True)


def column_label(name: str) -> str:
    """Return a plain column's label: its name, unless the intercept has that."""
    return 'Q("Intercept")' if name == "Intercept" else name


def _is_method(node: ast.AST) -> bool:
    return isinstance(node, ast.Subscript) or (isinstance(node, ast.Attribute) and not dotted_name(node))


def _may_span_rows(node: ast.AST) -> bool:
    if isinstance(node, ast.Compare) and isinstance(node.ops[-1], ast.In | ast.NotIn):
        return bool(columns_in(node.comparators[-1]))
    return isinstance(node, ast.Attribute | ast.Subscript)


def as_column(value: Any, label: str) -> Column:
    if isinstance(value, Column):
        return value
    if type(value) is np.ndarray and value.ndim == 1:
        return read_column(value, label)
    if isinstance(value, pd.Series | pd.DataFrame) and not value.index.is_monotonic_increasing:
        value = value.sort_index()  # the inputs were numbered in order
    if not isinstance(value, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        value = np.asarray(value)
        if value.ndim not in (1, 2) or value.shape[1:] == (0,):
            raise ValueError("it must give one value, or one row of numbers, per row of the data")
        if value.ndim == 2:
            value = value[:, 0] if value.shape[1] == 1 else value.astype(float)
    return read_column(value, label)
