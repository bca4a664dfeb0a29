"""The formula's functions of numbers, in SQL. Each gives NULL, and no error, where it is undefined."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from penreg.sql.syntax import Inexpressible, Sql, case, chain

LEAST_EXPONENT, GREATEST_EXPONENT = -745, 709.78  # PostgreSQL's EXP raises an error beyond them


def exp_of(x: Sql) -> Sql:
    return case([(x < LEAST_EXPONENT, 0), (x > GREATEST_EXPONENT, math.inf)], x.call("EXP"))


def _log(x: Sql, base: Any = None) -> Sql:
    natural = case([(x > 0, x.call("LN")), (x.equals(0), -math.inf)])
    return natural if base is None else divide(natural, _log(base))


def _sqrt(x: Sql) -> Sql:
    return case([(x >= 0, x.call("SQRT"))])


def divide(x: Sql, y: Sql) -> Sql:
    return x / y.call("NULLIF", 0)


def power(x: Sql, y: Sql | float) -> Sql:
    if not isinstance(y, Sql) and y >= 0 and not y % 1:
        return x.call("POWER", y)
    y = x.dialect.of(y)
    defined = (x > 0) | (x.equals(0) & (y >= 0)) | ((x < 0) & y.equals(y.call("FLOOR")))
    return case([(defined, x.call("POWER", y))])


def floor_divide(x: Sql, y: Sql) -> Sql:
    return divide(x, y).call("FLOOR")


def remainder(x: Sql, y: Sql) -> Sql:
    return x - y * floor_divide(x, y)


def _rint(x: Sql) -> Sql:
    """Halves go to the even neighbour, as in NumPy and R."""
    return case(
        [((x - x.call("FLOOR")).equals(0.5), 2 * (x / 2 + 0.5).call("FLOOR"))], (x + 0.5).call("FLOOR")
    )


def round_to(x: Sql, digits: int = 0, decimals: int | None = None) -> Sql:
    scale = 10.0 ** abs(digits := digits if decimals is None else decimals)
    return _rint(x) if not digits else _rint(x * scale) / scale if digits > 0 else _rint(x / scale) * scale


def signif(x: Sql, digits: int = 6) -> Sql:
    shift = digits - 1 - x.call("ABS").call("LOG10").call("FLOOR")
    scale = x.dialect.of(10).double().call("POWER", shift.call("ABS"))
    return case([(x.equals(0), x), (shift >= 0, _rint(x * scale) / scale)], _rint(x / scale) * scale)


def _sign(x: Sql) -> Sql:
    return x.call("SIGN").double()


def _trunc(x: Sql) -> Sql:
    return _sign(x) * x.call("ABS").call("FLOOR")


def _extreme(pick: Callable[..., Sql], *values: Sql, na_rm: bool = False) -> Sql:
    """The least or greatest. No NULL reaches `pick`, since the databases treat one differently."""
    if na_rm:
        return pick(*(each.call("COALESCE", *values) for each in values))
    return case([(chain(operator.and_, [~each.is_null() for each in values]), pick(*values))])


_maximum, _minimum = partial(_extreme, Sql.greatest), partial(_extreme, Sql.least)


def _clip(x: Sql, a_min: Sql | None = None, a_max: Sql | None = None) -> Sql:
    x = x if a_min is None else _maximum(x, a_min)
    return x if a_max is None else _minimum(x, a_max)


def _within_one(name: str, x: Sql) -> Sql:
    return case([(x.call("ABS") <= 1, x.call(name))])


def _small_or(x: Sql, series: Sql, otherwise: Sql) -> Sql:
    return case([(x.call("ABS") < 1e-5, series)], otherwise)


def _log1p(x: Sql) -> Sql:
    return _small_or(x, x * (1 - x * (0.5 - x / 3)), _log(1 + x))


def choose(test: Sql, yes: Sql, no: Sql) -> Sql:
    if (yes.kind == "text") != (no.kind == "text"):
        raise Inexpressible("it chooses between text and a number")
    if yes.kind != no.kind:
        yes, no = yes.number(), no.number()
    chosen = case([(test.truth(), yes), (~test.truth(), no)])
    return chosen.double() if chosen.kind == "number" else chosen


def _named(name: str) -> Callable[..., Sql]:
    return lambda x, *others: x.call(name, *others)


# By NumPy's names. All arguments are numbers.
OF_NUMBERS: dict[str, Callable[..., Sql]] = {
    **{name: _named(name.upper()) for name in ("abs", "floor", "sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "divide": divide,
    "floor_divide": floor_divide,
    "remainder": remainder,
    "power": power,
    "absolute": _named("ABS"),
    "fabs": _named("ABS"),
    "ceil": _named("CEILING"),
    "arctan": _named("ATAN"),
    "arctan2": _named("ATAN2"),
    "arcsinh": _named("ASINH"),
    "arcsin": partial(_within_one, "ASIN"),
    "arccos": partial(_within_one, "ACOS"),
    "exp": exp_of,
    "log": _log,
    "log1p": _log1p,
    "sqrt": _sqrt,
    "rint": _rint,
    "sign": _sign,
    "trunc": _trunc,
    "as_integer": _trunc,
    "maximum": _maximum,
    "minimum": _minimum,
    "fmax": partial(_maximum, na_rm=True),
    "fmin": partial(_minimum, na_rm=True),
    "pmax": _maximum,
    "pmin": _minimum,
    "arccosh": lambda x: case([(x >= 1, x.call("ACOSH"))]),
    "arctanh": lambda x: case([(x.call("ABS") < 1, x.call("ATANH"))]),
    "cbrt": lambda x: _sign(x) * x.call("ABS").call("POWER", 1 / 3),
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "exp2": lambda x: x.dialect.of(2).double().call("POWER", x),
    "expm1": lambda x: _small_or(x, x * (1 + x * (0.5 + x / 6)), exp_of(x) - 1),
    "heaviside": lambda x, at_zero: case([(x.equals(0), at_zero), (x > 0, 1), (x < 0, 0)]).double(),
    "hypot": lambda x, y: (x * x + y * y).call("SQRT"),
    "log10": lambda x: case([(x > 0, x.call("LOG10")), (x.equals(0), -math.inf)]),
    "log2": lambda x: _log(x) / math.log(2),
    "logaddexp": lambda x, y: _maximum(x, y) + _log1p(exp_of(-(x - y).call("ABS"))),
    "reciprocal": lambda x: 1 / x.call("NULLIF", 0),
    "square": lambda x: x * x,
    "plogis": lambda x: 1 / (1 + exp_of(-x)),
    "qlogis": lambda x: _log(divide(x, 1 - x)),
    "clip": _clip,
}

OF_CONDITIONS: dict[str, Callable[..., Sql]] = {
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_not": operator.invert,
    "xor": lambda x, y: x.differs(y),
}
