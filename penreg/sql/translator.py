"""From a term's code to SQL. It reads the code as `Interpreter` does."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from penreg.formula.expression import Expression, Interpreter
from penreg.formula.functions import BUILT_IN, IN_SQL
from penreg.formula.syntax import call_name, column_name, columns_in
from penreg.sql import functions
from penreg.sql.functions import Basis
from penreg.sql.syntax import Dialect, Inexpressible, Sql, case, chain
from penreg.tables import times

_ARITHMETIC: dict[type, Callable[..., Sql]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: functions.divide,
    ast.FloorDiv: functions.floor_divide,
    ast.Mod: functions.remainder,
}
_COMPARISONS: dict[type, Callable[..., Sql]] = {
    ast.Eq: lambda left, right: left.equals(right),
    ast.NotEq: lambda left, right: left.differs(right),
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_PER_DAY = {"secs": 86_400, "mins": 1440, "hours": 24}
_LEVEL = (
    r"""('(?:[^'\\]|\\.)*,(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*,(?:[^"\\]|\\.)*"|[^,]*)"""  # in an interaction
)

Crossed = tuple[Sql, ...]  # the parts of an interaction()


class Translator:
    """A value is SQL, a `Basis`, the parts of an interaction(), or a constant.

    `needed` collects what must hold for a factor to have a value at all, even one that is no level. Only
    code that `is_template`, from `IN_SQL`, may call the database's own functions.
    """

    def __init__(
        self,
        dialect: Dialect,
        column: Callable[[str], Sql],
        expression: Expression,
        is_template: bool = False,
    ) -> None:
        self.dialect, self.column, self.expression, self.is_template = (
            dialect,
            column,
            expression,
            is_template,
        )
        self.needed: list[Sql] = []

    def translate(self) -> Any:
        return self.value(self.expression.tree())

    def value(self, node: ast.expr) -> Any:
        if (name := column_name(node)) is not None:
            value = self.column(name)
            if self.expression.code and self.expression.code_version < 2 and is_time(value):
                raise Inexpressible("a fit saved by penreg 1.0 counts time in its column's own units")
            return value
        if not columns_in(node):
            return Interpreter({}, self.expression.captured).evaluate(node)
        match node:
            case ast.Call():
                return self._call(node)
            case ast.BinOp(left, symbol, right):
                return self._arithmetic(symbol, self.value(left), self.value(right))
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return ~self.scalar(self.value(operand)).truth()
            case ast.UnaryOp(sign, operand):
                number = self.number(self.value(operand))
                return -number if isinstance(sign, ast.USub) else number
            case ast.BoolOp(word, operands):
                join = operator.and_ if isinstance(word, ast.And) else operator.or_
                return chain(join, [self.scalar(self.value(each)).truth() for each in operands])
            case ast.Compare(first, symbols, others):
                sides = [self.value(each) for each in (first, *others)]
                return reduce(operator.and_, map(self._compare, symbols, sides, sides[1:]))
        raise Inexpressible(f"SQL has nothing for {ast.unparse(node):.60}")

    def scalar(self, value: Any) -> Sql:
        if isinstance(value, Basis) and value.width == 1:
            self.needed += value.defined
            value = value.combine(np.ones(1))
        if isinstance(value, Basis) or (isinstance(value, tuple) and any(isinstance(v, Sql) for v in value)):
            raise Inexpressible("it computes with several columns at once")
        if times.is_time(value):
            return replace(
                self.dialect.of(times.days(value)), kind="duration" if times.is_duration(value) else "date"
            )
        value = self.dialect.of(value.item() if isinstance(value, np.ndarray) and value.size == 1 else value)
        if value.may_lack_level:  # only the outermost factor may take the average level
            self.needed.append(~value.is_null())
        return replace(value, may_lack_level=False)

    def number(self, value: Any) -> Sql:
        """Return a double. A constant that is spelled like a date counts its days."""
        if isinstance(value, Sql) or not isinstance(value, int | float):
            return self.scalar(times.days(value) if times.is_iso_text(value) else value).number()
        return self.dialect.of(float(value))

    def _operand(self, value: Any) -> Sql:
        """A constant is cast, since a function would otherwise work on it as an integer or a decimal."""
        return self.scalar(value) if isinstance(value, Sql | Basis) else self.number(value).double()

    def _double(self, value: Any) -> Sql:
        return self._operand(value).number()

    def basis(self, value: Any) -> Basis:
        return value if isinstance(value, Basis) else functions.single(self.number(value))

    def _days(self, value: Any) -> Sql:
        if isinstance(value, Sql) and value.kind == "text":
            stamp = value if self.dialect.name == "sqlite" else value.cast("TIMESTAMP", "date")
            return self.dialect.days(stamp, "date")
        return self.scalar(times.as_pandas(value) if times.is_iso_text(value) else value)

    def _arithmetic(self, symbol: ast.operator, left: Any, right: Any) -> Sql:
        if isinstance(symbol, ast.FloorDiv | ast.Mod) and getattr(left, "kind", "") == "integer":
            if type(right) is not int or not right:
                raise Inexpressible("it divides integers that a double cannot hold. Divide by a whole number")
            return left.divmod(right)[isinstance(symbol, ast.Mod)]
        x, y = self.number(left), self.number(right)
        if isinstance(symbol, ast.Pow):
            return functions.power(x, right if isinstance(right, int | float) else y)
        constant = isinstance(symbol, ast.Div) and isinstance(right, int | float) and right
        result = x / y if constant else _ARITHMETIC[type(symbol)](x, y)
        timed = [self.scalar(each).kind for each in (left, right) if is_time(each) or times.is_time(each)]
        dates = [kind for kind in timed if kind != "duration"]
        if len(timed) == 2 and isinstance(symbol, ast.Add | ast.Sub):
            return replace(result, kind=dates[0] if len(dates) == 1 else "duration")
        is_scaled = timed == ["duration"] and isinstance(symbol, ast.Mult | ast.Div)
        return replace(result, kind="duration") if is_scaled else result

    def _compare(self, symbol: ast.cmpop, left: Any, right: Any) -> Sql:
        if isinstance(symbol, ast.In | ast.NotIn):
            if isinstance(right, Sql | Basis):
                raise Inexpressible("it looks a value up among other rows")
            subject = self.scalar(left)
            listed = np.atleast_1d(np.array(right, dtype=object)).tolist()
            if subject.kind == "integer" and float in map(type, listed):  # NumPy then compares doubles
                subject = subject.number()
            found = subject.among([self._like(subject, each) for each in listed])
            return ~found if isinstance(symbol, ast.NotIn) else found
        order = getattr(left, "order", None) or getattr(right, "order", None)
        if order and not isinstance(symbol, ast.Eq | ast.NotEq):
            left, right = (self._rank(each, order) for each in (left, right))
        subject = self.scalar(left if isinstance(left, Sql | Basis) else right)
        x, y = (self._like(subject, each) for each in (left, right))
        is_exact = subject.kind == "integer" and int in (type(left), type(right))
        if x.kind != y.kind and {"bool", "integer"} & {x.kind, y.kind} and not is_exact:
            x, y = x.number(), y.number()
        if (x.kind == "text") != (y.kind == "text"):
            raise Inexpressible("it compares text with a time. Convert the text with as.Date")
        return _COMPARISONS[type(symbol)](x, y)

    def _like(self, subject: Sql, value: Any) -> Sql:
        """Return a value as it is compared with the subject."""
        if isinstance(value, Sql | Basis):
            return self.scalar(value)
        if subject.kind.startswith("date ") and times.as_pandas(value).tz is None:
            value = times.as_pandas(value).tz_localize(subject.kind.removeprefix("date "))
        if subject.kind == "float32":
            return self.dialect.of(float(np.float32(value)))
        if subject.kind == "bool" and value in (0, 1):
            return self.dialect.of(bool(value))
        return self.number(value) if is_time(subject) or subject.kind == "number" else self.scalar(value)

    def _rank(self, value: Any, order: tuple[Any, ...]) -> Any:
        if not isinstance(value, Sql):
            return order.index(value)
        value = self.scalar(value)
        return case([(matches(value, [level]), rank) for rank, level in enumerate(order)])

    def _call(self, node: ast.Call) -> Any:
        name = call_name(node)
        arguments = [self.value(each) for each in node.args] if self.is_template else []
        if self.is_template and name.isupper():
            return self._of_database(name, arguments)
        function = self.expression.captured.get(name, BUILT_IN.get(name))
        if name in self.expression.captured or name not in BUILT_IN:
            name = next((known for known, each in BUILT_IN.items() if each is function), "")
        if not name:
            raise Inexpressible(f"SQL has nothing for {ast.unparse(node.func).rpartition('.')[2]}()")
        name = name.removeprefix("np.")
        arguments = arguments or [self.value(each) for each in node.args]
        keywords = {each.arg: self.value(each.value) for each in node.keywords if each.arg}
        if function in IN_SQL:
            return self._expand(IN_SQL[function], *arguments)
        if name in ("bs", "ns", "cr", "cc"):
            return functions.spline(name, self.number(arguments[0]), **keywords)
        if (method := getattr(self, f"_call_{name}", None)) is None:
            raise Inexpressible(f"SQL has nothing for {name}()")
        return method(*arguments, **keywords)

    def _expand(self, template: str, *arguments: Any) -> Sql:
        """Translate a function's definition in `IN_SQL`, with these values for its x and y."""
        values = {name: self._operand(each) for name, each in zip("xy", arguments, strict=False)}
        code = re.sub(r"\b[xy]\b", r"Q('\g<0>')", template)
        return Translator(
            self.dialect, values.__getitem__, Expression("", ("x", "y"), code), True
        ).translate()

    def _of_database(self, name: str, arguments: list[Any]) -> Sql:
        if name == "CASE":
            values = [self._operand(each) for each in arguments]
            branches = list(zip(values[::2], map(Sql.number, values[1::2]), strict=False))
            return case(branches, values[-1].number() if len(values) % 2 else None)
        first, *others = map(self._double, arguments)
        return first.double() if name == "DOUBLE" else first.call(name, *others)

    def _call_log(self, x: Any, base: Any = None) -> Sql:
        return (
            self._expand("np.log(x)", x) if base is None else self._expand("np.log(x) / np.log(y)", x, base)
        )

    def _call_pmax(self, *values: Any, na_rm: bool = False, pick: Any = Sql.greatest) -> Sql:
        result = functions.extreme(pick, [self._double(each) for each in values], na_rm)
        return replace(result, kind=values[0].kind) if is_time(values[0]) else result

    def _call_pmin(self, *values: Any, na_rm: bool = False) -> Sql:
        return self._call_pmax(*values, na_rm=na_rm, pick=Sql.least)

    def _call_clip(self, x: Any, a_min: Any = None, a_max: Any = None) -> Sql:
        x = self.number(x) if a_min is None else self._call_pmax(x, a_min)
        return x if a_max is None else self._call_pmin(x, a_max)

    def _call_I(self, x: Any) -> Any:
        return x

    def _call_round(self, x: Any, *others: Any, **settings: Any) -> Sql:
        return functions.round_to(self.number(x), *others, **settings)

    def _call_signif(self, x: Any, digits: int = 6) -> Sql:
        return functions.signif(self.number(x), digits)

    def _call_ifelse(self, test: Any, yes: Any, no: Any) -> Sql:
        return functions.choose(*map(self.scalar, (test, yes, no)))

    def _call__narrow(self, x: Any, dtype: str) -> Sql:
        if dtype != "float32" or self.dialect.name == "sqlite":
            raise Inexpressible(f"it compares a {dtype} column, and {self.dialect.name} has no such type")
        return replace(self.number(x).cast("REAL", "number").double(), kind="float32")

    def _call_numeric(self, x: Any, units: str = "days") -> Sql:
        days = self.number(x)
        return days if units == "days" else days / 7 if units == "weeks" else days * _PER_DAY[units]

    def _call_difftime(self, time1: Any, time2: Any, units: str = "days") -> Sql:
        return self._call_numeric(self._days(time1).number() - self._days(time2).number(), units)

    def _call_as_date(self, x: Any) -> Sql:
        if (days := self._days(x)).kind not in ("date", "date UTC"):
            raise Inexpressible("it takes the date in a time zone")
        return replace(days.call("FLOOR"), kind="date")

    def _call_standardize(self, x: Any, mean: float, sd: float = 1.0) -> Sql:
        centred = self.number(x).minus(mean)
        return centred if sd == 1 else centred / sd

    def _call_poly(self, x: Any, **settings: Any) -> Basis:
        return functions.polynomials(self.number(x), **settings)

    def _call_te(self, *parts: Any, constraints: Any = None) -> Basis:
        return functions.tensor_product(*map(self.basis, parts), constraints=constraints)

    def _call_factor(self, x: Any, levels: Any = None, labels: Any = None, ordered: bool = False) -> Any:
        if levels is None:
            return x
        levels = np.array(levels, dtype=object).tolist()
        labels = levels if labels is None else np.atleast_1d(labels).tolist()
        if isinstance(x, Sql) and not x.may_lack_level:
            self.needed.append(x.is_known())
        branches = [(matches(x, [level]), label) for level, label in zip(levels, labels, strict=True)]
        return replace(
            case(branches), order=tuple(dict.fromkeys(labels)) if ordered else None, may_lack_level=True
        )

    def _call_C(self, x: Any, contrast: None = None, levels: Any = None) -> Any:
        return self._call_factor(x, levels)

    def _call_interaction(self, *parts: Any, drop: bool = True, sep: str = "") -> Sql | Crossed:
        return tuple(map(self.scalar, parts)) if len(parts) > 1 else parts[0]

    def _call_cut(
        self,
        x: Any,
        breaks: list[float],
        labels: Any,
        include_lowest: bool,
        right: bool,
        ordered_result: bool,
    ) -> Sql:
        x = self.scalar(x)
        low, *ends = (self._like(x, each) for each in breaks)
        x = x.number()
        self.needed.append(~x.is_null())
        names = range(1, len(breaks)) if labels is False else labels
        tests = [x <= end if right else x < end for end in ends]
        if include_lowest and not right:
            tests[-1] = x <= ends[-1]
        above = x > low if right and not include_lowest else x >= low
        found = case([(above, case(list(zip(tests, names, strict=True))))])
        found = found.double() if labels is False else found
        return replace(
            found, order=tuple(dict.fromkeys(names)) if ordered_result else None, may_lack_level=True
        )

    _call_where = _call_ifelse
    _call_center = _call_scale = _call_standardize

    def _call_ordered(self, x: Any, levels: Any = None, labels: Any = None) -> Any:
        return self._call_factor(x, levels, labels, ordered=True)


def is_time(value: Any) -> bool:
    return isinstance(value, Sql) and value.kind.startswith(("date", "duration"))


def matches(value: Sql | Crossed, levels: Sequence[Any]) -> Sql:
    """Whether a factor has one of these levels."""
    if isinstance(value, Sql):
        return value.among([_as_kind(level, value) for level in levels])
    crossed = (parts_of(level, len(value)) for level in levels)
    tests = [reduce(operator.and_, map(matches, value, [[word] for word in words])) for words in crossed]
    return chain(operator.or_, tests)


def parts_of(level: str, count: int) -> list[str]:
    """Split the level of an interaction() of so many factors."""
    found = re.fullmatch(", ".join([_LEVEL] * count), level, re.DOTALL)
    assert found is not None
    return [ast.literal_eval(word) if "," in word else word for word in found.groups()]


def _as_kind(level: Any, value: Sql) -> Any:
    if value.kind == "text":
        return str(level)
    if is_time(value):
        return times.days(pd.Timedelta(level) if value.kind == "duration" else level)
    if value.kind == "bool":
        return level in (True, "True")
    return ast.literal_eval(level) if isinstance(level, str) else level
