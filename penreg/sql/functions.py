"""Functions in SQL that need more than a template: rounding, extremes, conditions, polynomials and splines.

Each gives NULL, and no error, where it is undefined.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from penreg.formula.transforms import SPLINES
from penreg.sql.syntax import Inexpressible, Sql, case, chain, parser_depth, scaled, total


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


def rint(x: Sql) -> Sql:
    """Halves go to the even neighbour, as in NumPy and R."""
    return case(
        [((x - x.call("FLOOR")).equals(0.5), 2 * (x / 2 + 0.5).call("FLOOR"))], (x + 0.5).call("FLOOR")
    )


def round_to(x: Sql, digits: int = 0, decimals: int | None = None) -> Sql:
    scale = 10.0 ** abs(digits := digits if decimals is None else decimals)
    return rint(x) if not digits else rint(x * scale) / scale if digits > 0 else rint(x / scale) * scale


def signif(x: Sql, digits: int = 6) -> Sql:
    shift = digits - 1 - x.call("ABS").call("LOG10").call("FLOOR")
    scale = x.dialect.of(10).double().call("POWER", shift.call("ABS"))
    return case([(x.equals(0), x), (shift >= 0, rint(x * scale) / scale)], rint(x / scale) * scale)


def extreme(pick: Callable[..., Sql], values: Sequence[Sql], skip_missing: bool = False) -> Sql:
    """The least or greatest. Given a NULL, SQLite's `pick` gives NULL and the others' skip it."""
    in_sqlite = values[0].dialect.name == "sqlite"
    if skip_missing:
        return pick(*(each.call("COALESCE", *values) if in_sqlite else each for each in values))
    known = chain(operator.and_, [~each.is_null() for each in values])
    return pick(*values) if in_sqlite else case([(known, pick(*values))])


def choose(test: Sql, yes: Sql, no: Sql) -> Sql:
    """The longer ladder of further choices goes last, where `case` flattens it."""
    if (yes.kind == "text") != (no.kind == "text"):
        raise Inexpressible("it chooses between text and a number")
    if yes.kind != no.kind:
        yes, no = yes.number(), no.number()
    test = test.truth()
    if parser_depth(yes.node) > parser_depth(no.node):
        test, yes, no = ~test, no, yes
    yes = yes.double() if yes.kind == "number" else yes  # or whole numbers would divide as integers
    return case([(test, yes), (test.is_null(), None)], no)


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
    if len(bases) != 2:
        return _contract(bases, weights)
    ways = _contract(bases, weights), _contract(bases[::-1], weights.T)  # one may be far the shorter
    written = (each.written() if isinstance(each, Sql) else each for each in ways)
    return min(written, key=lambda each: len(each.node.this) if isinstance(each, Sql) else 0)


def _contract(bases: Sequence[Basis], weights: np.ndarray) -> Sql | float:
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
        return 1 / norms[0], chain(operator.mul, [x.minus(root) / norm for root, norm in roots])

    def combine(weights: np.ndarray) -> Sql | float:
        columns = ((weights[j], *column(j + 1)) for j in np.flatnonzero(weights).tolist())
        return total(scaled(weight * size, value) for weight, size, value in columns)

    return Basis(degree, combine, [x.is_known()])


def interpolation(
    x: Sql, knots: np.ndarray, columns: np.ndarray, imputed: tuple[Sql, float] | None = None
) -> Basis:
    """The `columns` are given at the knots. They are straight between those, and flat beyond.

    `imputed` is a condition, and the number that stands for `x` where it holds.
    """
    bare, x = x.uncast().written(), x.written()

    def combine(weights: np.ndarray) -> Sql | float:
        values = columns @ weights
        slopes = np.r_[0, np.diff(values) / np.diff(knots), 0]
        noise = ROUNDING * np.abs(values).max() / np.r_[np.inf, np.diff(knots), np.inf]
        bends = np.flatnonzero(np.abs(np.diff(slopes)) > noise[1:] + noise[:-1])
        if len(bends) < 2:
            return float(values[0])
        # A sum of hinges takes few characters, and a database works it out a column at a time.
        at, levels = knots[bends], values[bends]
        changes = np.diff(np.diff(levels) / np.diff(at), prepend=0.0)
        origin = at[0] * (abs(at[0]) > 100 * (at[-1] - at[0]))  # far from zero, the terms would cancel
        own = bare if len(at) > 2 else x  # a column of booleans has no third knot
        hinges = (
            scaled(each, own.greatest(knot).minus(origin)) for each, knot in zip(changes, at, strict=False)
        )
        filled = [(imputed[0], np.interp(imputed[1], knots, values))] if imputed else []
        within = total([levels[0] - changes @ (at[:-1] - origin), *hinges])
        return case([*filled, (x < at[-1], within)], levels[-1])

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
