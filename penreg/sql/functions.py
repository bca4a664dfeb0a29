"""Functions in SQL that need more than a template: rounding, extremes, conditions, polynomials and splines.

Each gives NULL, and no error, where it is undefined.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby, pairwise
from operator import mul
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from penreg.formula.transforms import SPLINES
from penreg.sql.syntax import Inexpressible, Sql, case, chain, scaled, total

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


ROUNDING = 1e-13  # of a piece's largest value: a smaller coefficient is zero


class Basis(NamedTuple):
    """`combine` takes a weight for each column. They have values where all of `defined` hold."""

    width: int
    combine: Callable[[np.ndarray], Sql | float]
    defined: Sequence[Sql]


def single(value: Sql) -> Basis:
    return Basis(1, lambda weights: scaled(weights[0], value), [value.is_known()])


def contract(bases: Sequence[Basis], weights: np.ndarray) -> Sql | float:
    """The weighted sum of all products of a column from each basis. `weights` has an axis for each."""
    if not bases or not weights.any():
        return float(weights.sum())
    if len(bases) == 2 and weights.any(axis=0).sum() < weights.any(axis=1).sum():  # the shorter way round
        bases, weights = bases[::-1], weights.T
    first, *others = bases
    if not others:
        return first.combine(weights)
    units = np.eye(first.width)
    return total(
        scaled(contract(others, own), first.combine(units[j])) for j, own in enumerate(weights) if own.any()
    )


def polynomials(x: Sql, degree: int, shifts: Any = None, norms: Any = None) -> Basis:
    """An orthogonal polynomial is written as a product over its roots, which loses no digits."""

    def column(order: int) -> tuple[float, Sql]:
        if shifts is None:
            return 1.0, x if order == 1 else x.call("POWER", order)
        jacobi = np.diag(shifts[:order]) + np.diag(norms[1:order], -1)
        roots = zip(np.linalg.eigvalsh(jacobi).tolist(), norms[1:], strict=False)
        return 1 / norms[0], chain(mul, [x.minus(root) / norm for root, norm in roots])

    def combine(weights: np.ndarray) -> Sql | float:
        columns = ((weights[j], *column(j + 1)) for j in np.flatnonzero(weights).tolist())
        return total(scaled(weight * size, value) for weight, size, value in columns)

    return Basis(degree, combine, [x.is_known()])


def interpolation(x: Sql, knots: np.ndarray, columns: np.ndarray) -> Basis:
    """The `columns` are given at the knots. They are straight between those, and flat beyond."""
    x = x.written()

    def combine(weights: np.ndarray) -> Sql | float:
        values = columns @ weights
        slopes = np.r_[0, np.diff(values) / np.diff(knots), 0]
        noise = ROUNDING * np.abs(values).max() / np.r_[np.inf, np.diff(knots), np.inf]
        bends = np.flatnonzero(np.abs(np.diff(slopes)) > noise[1:] + noise[:-1])
        if len(bends) < 2:
            return float(values[0])
        points = list(zip(knots[bends].tolist(), values[bends].tolist(), strict=True))
        pieces = [
            (x < end, total([value, scaled((last - value) / (end - start), x.minus(start))]))
            for (start, value), (end, last) in pairwise(points)
        ]
        return case([(x < points[0][0], points[0][1]), *pieces], points[-1][1])

    return Basis(columns.shape[1], combine, [x.is_known()])


def spline(name: str, x: Sql, **settings: Any) -> Basis:
    low, high = settings["lower_bound"], settings["upper_bound"]
    breaks, defined = np.unique([low, *settings["knots"], high]), [x.is_known()]
    degree, beyond = settings.get("degree", 3), None if name in ("bs", "cc") else 1
    if name == "cc":
        x = low + remainder(x.minus(low), x.dialect.of(high - low))
    elif name == "bs" and not settings.get("extend"):
        defined = [x >= low, x <= high]
    return piecewise(x, lambda values: SPLINES[name](values, **settings), breaks, degree, beyond, defined)


def piecewise(
    x: Sql,
    columns: Callable[[np.ndarray], np.ndarray],
    breaks: np.ndarray,
    degree: int,
    beyond: int | None,
    defined: Sequence[Sql],
) -> Basis:
    """The `columns` are polynomials between `breaks`, and of the degree `beyond` outside them.

    Each piece is found from its values at a few points. If `beyond` is None, the outer pieces go on.
    """
    x = x.written()
    span = float(breaks[-1] - breaks[0]) or 1.0
    pieces = [(low, high - low, degree, x < high) for low, high in pairwise(breaks.tolist())]
    if beyond is not None:
        first, last = float(breaks[0]), float(breaks[-1])
        pieces = [(first, -span, beyond, x < first), *pieces, (last, span, beyond, x >= last)]
    fitted = []
    for origin, length, order, _ in pieces:
        nodes = origin + length * (1 - np.cos(np.pi * (np.arange(order + 1) + 0.5) / (order + 1))) / 2
        fitted.append(
            np.linalg.solve(polynomial.polyvander((nodes - origin) / length, order), columns(nodes))
        )
    at_end = columns(breaks[-1:])[0]  # a basis with a knot on its end may jump there
    jumps = beyond is None and not np.allclose(at_end, fitted[-1].sum(axis=0), 0, 1e-9)

    def combine(weights: np.ndarray) -> Sql | float:
        branches = [(x.equals(float(breaks[-1])), float(at_end @ weights))] * jumps
        for (origin, length, _, test), own in zip(pieces, fitted, strict=True):
            coefs = own @ weights
            coefs[np.abs(coefs) <= ROUNDING * np.abs(coefs).max()] = 0.0
            branches.append((test, _horner(x.minus(origin), coefs / length ** np.arange(len(coefs)))))
        runs = groupby(branches, lambda branch: id(branch[1]) if isinstance(branch[1], Sql) else (branch[1],))
        *tested, (_, otherwise) = [list(run)[-1] for _, run in runs] if not jumps else branches
        return case(tested, otherwise) if tested else otherwise

    return Basis(len(at_end), combine, defined)


def _horner(x: Sql, coefs: np.ndarray) -> Any:
    first, *others = coefs.tolist()
    return total([first, scaled(_horner(x, coefs[1:]), x)]) if others else first


def tensor_product(*bases: Basis, constraints: Any = None) -> Basis:
    widths = [basis.width for basis in bases]
    columns = SPLINES["te"](np.eye(math.prod(widths)), constraints=constraints)
    defined = [test for basis in bases for test in basis.defined]
    return Basis(
        columns.shape[1], lambda weights: contract(bases, (columns @ weights).reshape(widths)), defined
    )
