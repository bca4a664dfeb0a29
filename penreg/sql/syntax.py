"""Typed SQL expressions, and what differs between the dialects. Only this module knows sqlglot."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partialmethod, reduce
from typing import Any

import numpy as np
from sqlglot import exp

DIALECTS = ("duckdb", "sqlite", "postgres")
MOST_IN_CHAIN = 40  # longer sums are bracketed, since databases limit the depth of an expression
POSTGRES_NAME_BYTES = 63
# Before version 3.46, SQLite's parser has a stack of 100 entries. The rest are left for the user's statement.
SQLITE_STACK = 82

# From the loosest to the tightest. Anything else needs no brackets.
_BINDING: dict[type, int] = {
    exp.Or: 1,
    exp.And: 2,
    exp.Not: 3,
    **dict.fromkeys((exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.In, exp.Is), 4),
    exp.Add: 5,
    exp.Sub: 5,
    exp.DPipe: 5,
    exp.Mul: 6,
    exp.Div: 6,
    exp.Mod: 6,
    exp.IntDiv: 6,
    exp.Neg: 7,
}


class Inexpressible(ValueError):
    """Says why something has no SQL. Whoever catches it names the term."""


@dataclass(frozen=True, eq=False)
class Sql:
    """`kind` is "number" (a double), "integer" (too long for one), "bool", "text", or a time's kind.

    A time is a number of days. An ordered factor has its `order`. If `may_lack_level`, NULL means that a
    value has no level.
    """

    node: Any
    dialect: Dialect
    kind: str = "number"
    order: tuple[Any, ...] | None = None
    may_lack_level: bool = False

    __array_ufunc__ = None  # so that NumPy's numbers defer to the operators here

    def apply(self, operator: type, other: Any, kind: str = "number", swap: bool = False) -> Sql:
        left, right = (self.dialect.of(other), self) if swap else (self, self.dialect.of(other))
        if self.dialect.name == "sqlite" and operator in (exp.Add, exp.Mul, exp.And, exp.Or):
            depth = parser_depth(right.node)
            if depth > SQLITE_STACK / 4 and depth > parser_depth(left.node) + 3:
                left, right = right, left  # the first operand takes no room on the parser's stack
        rank, options = _BINDING[operator], {"typed": True} if operator is exp.Div else {}
        node = operator(this=left.within(rank + (rank == 4)), expression=right.within(rank + 1), **options)
        return Sql(node, self.dialect, kind)

    def within(self, rank: int) -> Any:
        return exp.Paren(this=self.node) if _BINDING.get(type(self.node), 9) < rank else self.node

    __add__, __radd__ = partialmethod(apply, exp.Add), partialmethod(apply, exp.Add, swap=True)
    __sub__, __rsub__ = partialmethod(apply, exp.Sub), partialmethod(apply, exp.Sub, swap=True)
    __mul__, __rmul__ = partialmethod(apply, exp.Mul), partialmethod(apply, exp.Mul, swap=True)
    __truediv__, __rtruediv__ = partialmethod(apply, exp.Div), partialmethod(apply, exp.Div, swap=True)
    __lt__, __le__ = partialmethod(apply, exp.LT, kind="bool"), partialmethod(apply, exp.LTE, kind="bool")
    __gt__, __ge__ = partialmethod(apply, exp.GT, kind="bool"), partialmethod(apply, exp.GTE, kind="bool")
    __and__, __or__ = partialmethod(apply, exp.And, kind="bool"), partialmethod(apply, exp.Or, kind="bool")
    equals, differs = partialmethod(apply, exp.EQ, kind="bool"), partialmethod(apply, exp.NEQ, kind="bool")

    def __neg__(self) -> Sql:
        return Sql(exp.Neg(this=self.within(8)), self.dialect, self.kind)

    def __invert__(self) -> Sql:
        return Sql(exp.Not(this=self.within(8)), self.dialect, "bool")

    def minus(self, amount: float) -> Sql:
        """Subtract a constant, with no doubled sign."""
        return self if not amount else self - amount if amount > 0 else self + -amount

    def call(self, name: str, *others: Any) -> Sql:
        """A function of this and other values, whose result is of this one's kind."""
        arguments = [self.node, *(self.dialect.of(each).node for each in others)]
        return Sql(exp.Anonymous(this=name, expressions=arguments), self.dialect, self.kind)

    def greatest(self, *others: Any) -> Sql:
        """Given a NULL, SQLite's gives NULL and the others skip it."""
        return self.call("MAX" if self.dialect.name == "sqlite" else "GREATEST", *others) if others else self

    def least(self, *others: Any) -> Sql:
        return self.call("MIN" if self.dialect.name == "sqlite" else "LEAST", *others) if others else self

    def cast(self, name: str, kind: str) -> Sql:
        to = exp.DataType(this=exp.DataType.Type.USERDEFINED, kind=name)
        return Sql(exp.Cast(this=self.node, to=to), self.dialect, kind)

    def among(self, values: Sequence[Any]) -> Sql:
        nodes = [self.dialect.of(each).node for each in values]
        if len(nodes) < 2:
            return self.equals(values[0]) if nodes else self.differs(self)
        return Sql(exp.In(this=self.within(5), expressions=nodes), self.dialect, "bool")

    def is_null(self) -> Sql:
        return Sql(exp.Is(this=self.within(5), expression=exp.Null()), self.dialect, "bool")

    def is_known(self) -> Sql:
        """Not NULL; and for a number, neither NaN nor infinite."""
        return self.call("ABS") <= sys.float_info.max if self.kind == "number" else ~self.is_null()

    def number(self) -> Sql:
        if self.kind == "text":
            raise Inexpressible("it takes text for a number. Convert the column")
        if self.kind in ("bool", "integer"):
            return (self.cast("INTEGER", "number") if self.kind == "bool" else self).double()
        return replace(self, kind="number", order=None)

    def double(self) -> Sql:
        return self.cast(self.dialect.double, "number")

    def uncast(self) -> Sql:
        """Less a cast that DuckDB would make anyway, beside a double."""
        needless = self.dialect.name == "duckdb" and isinstance(self.node, exp.Cast)
        return (
            replace(self, node=self.node.this)
            if needless and isinstance(self.node.this, exp.Column)
            else self
        )

    def divmod(self, divisor: int) -> tuple[Sql, Sql]:
        """An integer's quotient and remainder, exactly. As in NumPy, the quotient is rounded down."""
        if self.dialect.name == "postgres":  # some drivers take % for a placeholder
            rest = (self.call("MOD", divisor) + divisor).call("MOD", divisor)
            return replace((self - rest).call("DIV", divisor), kind="integer"), replace(rest, kind="integer")
        whole = self.dialect.of(divisor)
        rest = (self.apply(exp.Mod, whole) + whole).apply(exp.Mod, whole, "integer")
        by = exp.IntDiv if self.dialect.name == "duckdb" else exp.Div
        return (self - rest).apply(by, whole, "integer"), rest

    def truth(self) -> Sql:
        return self if self.kind == "bool" else self.number().differs(0)

    def text(self) -> str:
        return str(self.node.sql(self.dialect.name))

    def written(self) -> Sql:
        """The same, turned into text once, for a value that is to be used many times.

        A condition may then only be joined by AND or OR.
        """
        node = self.within(4 if self.kind == "bool" else 9)
        written = exp.Var(this=replace(self, node=node).text())
        written.meta["depth"] = parser_depth(node) if self.dialect.name == "sqlite" else 0
        return replace(self, node=written)


class Dialect:
    def __init__(self, name: str) -> None:
        self.name = name
        self.double = {"duckdb": "DOUBLE", "sqlite": "REAL", "postgres": "DOUBLE PRECISION"}[name]
        self._names: dict[Any, str] = {}

    def of(self, value: Any) -> Sql:
        """Return a constant as SQL. None and NaN are NULL."""
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, Sql):
            return value
        if isinstance(value, bool):
            return Sql(exp.Boolean(this=value), self, "bool")
        if isinstance(value, str):
            return self._string(_checked(value))
        if value is not None and not isinstance(value, int | float):
            raise Inexpressible(f"it uses {value!r:.40} where one value is needed")
        if value is None or math.isnan(value):
            return Sql(exp.Null(), self)
        if value < 0:
            return -self.of(-value)
        if math.isinf(value):
            return self._number("9e999") if self.name == "sqlite" else self.of("Infinity").double()
        digits = repr(abs(value))
        if self.name != "sqlite":  # there, whole numbers would divide as integers
            digits = digits.removesuffix(".0")
        # DuckDB reads 0.1 as a decimal, and does not always round that to the nearest double.
        return self._number(digits + "e0" * (self.name == "duckdb" and "." in digits and "e" not in digits))

    def _string(self, text: str) -> Sql:
        if self.name == "postgres" and "\\" in text:
            # In a plain literal, what a backslash means depends on standard_conforming_strings.
            escaped = text.replace("\\", "\\\\").replace("'", "''")
            return Sql(exp.Var(this=f"E'{escaped}'"), self, "text")
        return Sql(exp.Literal.string(text), self, "text")

    def _number(self, digits: str) -> Sql:
        return Sql(exp.Literal(this=digits, is_string=False), self)

    def name_of(self, column: str) -> Sql:
        """Return a column as it is stored."""
        if not column:
            raise Inexpressible("a column has an empty name")
        folded = column.encode()[:POSTGRES_NAME_BYTES] if self.name == "postgres" else column.encode().lower()
        if (other := self._names.setdefault(folded, column)) != column:
            raise Inexpressible(f"{self.name} takes the names {other!r} and {column!r} for the same column")
        if self.name == "sqlite":  # it reads a name in double quotes as a string, if there is no such column
            return Sql(exp.Var(this="`" + _checked(column).replace("`", "``") + "`"), self)
        return Sql(exp.Column(this=exp.Identifier(this=_checked(column), quoted=True)), self)

    def column(self, name: str, kind: str) -> Sql:
        """Return a column's values, or NULL where there is none. Its type need only convert to this kind.

        The kinds are those of `input_kinds`.
        """
        stored = self.name_of(name)
        if kind == "text padded" and self.name == "postgres":
            # A cast strips the spaces that fill a char(n), but a driver, like CONCAT, keeps them.
            return case([(~stored.is_null(), replace(stored.call("CONCAT"), kind="text"))])
        if kind.startswith("text"):
            return stored.cast("TEXT", "text")
        if kind.startswith(("date", "duration")):
            return self.days(stored, kind)
        if self.name == "sqlite":  # it casts any text to a number, 0 if need be
            value = stored.cast("NUMERIC", "number")
            stored = case([(value.equals(stored), stored)])
        if kind == "bool":
            return stored.cast("INTEGER", "number").differs(0)
        if kind == "number integer":
            widest = {"duckdb": "HUGEINT", "sqlite": "INTEGER", "postgres": "NUMERIC"}[self.name]
            return stored.cast(widest, "integer")
        value = self.number_in(stored, kind)
        return value if self.name == "sqlite" else value.call("NULLIF", self.of("NaN").double())

    def number_in(self, stored: Sql, kind: str) -> Sql:
        """Return a column of numbers as a double, with no check that it has a value."""
        text = stored.cast("TEXT", "text")
        if kind == "number binary" and self.name == "postgres":  # it casts no boolean to a double
            return case([(text.equals("true"), 1), (text.equals("false"), 0)], text.double())
        # Widened, a single-precision 0.1 is 0.100000001. The fit saw 0.1, as the text has it.
        if kind == "number decimal" and self.name == "postgres":
            return text.double()
        if kind == "number decimal" and self.name == "duckdb":
            return case([(stored.call("TYPEOF").equals("FLOAT"), text.double())], stored.double())
        return stored.double()

    def days(self, time: Sql, kind: str) -> Sql:
        if self.name != "sqlite":
            seconds = Sql(exp.Extract(this=exp.Var(this="EPOCH"), expression=time.node), self).double()
            return replace(seconds / 86_400, kind=kind)
        if kind == "duration":
            raise Inexpressible("SQLite has no type for durations")
        milliseconds = ((time.call("JULIANDAY") - 2440587.5) * 86_400_000).call("ROUND")
        return replace(milliseconds / 86_400_000, kind=kind)

    def error(self, message: str, subject: Sql) -> Sql:
        """Return a number that cannot be computed. `subject` keeps a planner from trying beforehand.

        SQLite reports the message as a bad JSON path, so it must not start with a dollar sign.
        """
        text = self.of(message).apply(
            exp.DPipe, subject.cast("TEXT", "text").call("COALESCE", "NULL"), "text"
        )
        if self.name == "sqlite":
            return self.of("{}").call("JSON_EXTRACT", text)
        return text.call("ERROR") if self.name == "duckdb" else text.double()


def case(branches: Sequence[tuple[Sql, Any]], default: Any = None) -> Sql:
    """The first of some values whose condition holds. It is of the first value's kind."""
    dialect = branches[0][0].dialect
    values = [dialect.of(value) for _, value in branches]
    ifs = [exp.If(this=test.node, true=value.node) for (test, _), value in zip(branches, values, strict=True)]
    last = None if default is None else dialect.of(default).node
    if isinstance(last, exp.Case):  # a ladder of conditions stays one flat list
        ifs, last = ifs + last.args["ifs"], last.args["default"]
    return Sql(exp.Case(ifs=ifs, default=last), dialect, values[0].kind)


def parser_depth(node: Any) -> int:
    """The entries that SQLite's parser needs on its stack: each construct holds the symbols read so far."""
    if isinstance(node, exp.Binary):
        return max(parser_depth(node.this), 2 + parser_depth(node.expression))
    if isinstance(node, exp.Unary):  # brackets too
        return max(1 + parser_depth(node.this), 3)
    if isinstance(node, exp.Cast):
        return max(2 + parser_depth(node.this), 6)
    if isinstance(node, exp.In):
        return max(parser_depth(node.this), 7)
    if isinstance(node, exp.Anonymous):
        return max(5, *(parser_depth(each) + (5 if k else 3) for k, each in enumerate(node.expressions)))
    if isinstance(node, exp.Case):
        branches = (
            max(parser_depth(each.this), 2 + parser_depth(each.args["true"])) for each in node.args["ifs"]
        )
        return 4 + max(parser_depth(node.args["default"]), *branches)
    return int(node.meta.get("depth", 1)) if isinstance(node, exp.Var) else 1


def chain(join: Any, items: Sequence[Sql]) -> Sql:
    if len(items) <= MOST_IN_CHAIN:
        return reduce(join, items)
    runs = (reduce(join, items[top : top + MOST_IN_CHAIN]) for top in range(0, len(items), MOST_IN_CHAIN))
    return chain(join, [replace(run, node=exp.Paren(this=run.node)) for run in runs])


def total(items: Iterable[Sql | float]) -> Sql | float:
    """The sum, with the constants added up and put first."""
    items = list(items)
    constant = float(sum(each for each in items if not isinstance(each, Sql)))
    if not (varying := [each for each in items if isinstance(each, Sql)]):
        return constant
    return chain(_plus, [varying[0].dialect.of(constant)] * bool(constant) + varying)


def _plus(left: Sql, right: Sql) -> Sql:
    node = right.node
    if isinstance(node, exp.Mul) and isinstance(node.this, exp.Neg):  # a - 2 * x reads better than a + -2 * x
        return left - replace(right, node=exp.Mul(this=node.this.this, expression=node.expression))
    return left + right


def scaled(weight: Sql | float, value: Sql | float) -> Sql | float:
    if any(not isinstance(each, Sql) and each == 0 for each in (weight, value)):
        return 0.0
    return value if not isinstance(weight, Sql) and weight == 1 else weight * value


def _checked(text: str) -> str:
    if "\0" in text:
        raise Inexpressible(f"{text!r} holds a NUL character")
    return text
