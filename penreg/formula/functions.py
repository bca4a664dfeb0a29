"""The operators and functions that every formula knows. A saved design may use these and no others."""

from __future__ import annotations

import ast
import inspect
import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
import patsy

from penreg.formula import levels
from penreg.formula.limits import MAX_SEQUENCE, check_size, whole_number
from penreg.formula.transforms import SPLINES, Center, Polynomial, Standardize, Transform
from penreg.tables import times

OPERATORS: dict[type, Callable[..., Any]] = {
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


def real(value: Any) -> Any:
    """Return integers and booleans as floats, which neither overflow nor add as a logical or."""
    if isinstance(value, int):
        return float(value)
    return value.astype(float) if _kind(value) in ("i", "u", "b") else value


def truth(value: Any, *, of_numbers: bool = False) -> np.ndarray:
    """Return conditions as booleans. Other numbers are refused where Python would work on their bits."""
    array = np.asarray(value)
    if array.dtype.kind == "b":
        return array
    is_number = of_numbers and array.dtype.kind in "fiu" and not np.isnan(array).any()
    if not is_number and not np.isin(array, (0, 1)).all():
        raise ValueError("&, |, ! and ifelse need conditions, such as x > 0")
    return array.astype(bool)


def arithmetic(symbol: ast.AST, *operands: Any) -> Any:
    apply = OPERATORS[type(symbol)]
    if isinstance(operands[0], int | float) and isinstance(operands[-1], int | float):
        result = float(apply(*map(np.float64, operands)))
        whole = all(isinstance(operand, int) for operand in operands) and result.is_integer()
        # An argument such as df=k + 1 stays whole.
        return apply(*operands) if whole and not isinstance(symbol, ast.Pow | ast.Div) else result
    for operand in operands:
        if isinstance(operand, str | list | tuple) or _is_text(operand):
            raise ValueError("arithmetic needs numbers")
    if isinstance(symbol, ast.FloorDiv | ast.Mod) and np.all(operands[1] != 0):
        return apply(*(each.astype(np.int64) if _kind(each) == "b" else each for each in operands))
    return apply(*map(real, operands))


def compare(symbol: ast.cmpop, left: Any, right: Any) -> Any:
    equality = isinstance(symbol, ast.Eq | ast.NotEq)
    if equality and isinstance(left, pd.Series) and isinstance(left.dtype, pd.CategoricalDtype):
        left, right = left.astype(object), right.astype(object) if isinstance(right, pd.Series) else right
    text = _is_text(left), _is_text(right)
    if (text[0] and _is_number(right)) or (text[1] and _is_number(left)):
        raise ValueError("it compares text with a number")
    if isinstance(symbol, ast.In | ast.NotIn):
        return np.isin(left, right, invert=isinstance(symbol, ast.NotIn))
    if all(text) and not equality:
        raise ValueError("text has no order. Use ==, or a list with in")
    return OPERATORS[type(symbol)](left, right)


def comparable(symbol: ast.AST, left: Any, right: Any) -> tuple[Any, Any]:
    """Return two operands in types that go together, whatever their precision, unit or library."""
    membership = isinstance(symbol, ast.In | ast.NotIn)
    if not (times.is_time(left) or times.is_time(right)):
        if membership and _kind(left) == "f" and _is_number(right):
            right = np.asarray(right, dtype=left.dtype)  # as == does with one number
        return left, right
    time = left if times.is_time(left) else right
    other = right if time is left else left
    if _is_number(other) and isinstance(symbol, ast.cmpop) and not times.is_duration(time):
        raise ValueError(
            "it compares a date with a number. Write the date as '2024-01-31', or use as.numeric()"
        )
    in_days = membership or (_is_number(other) and not isinstance(symbol, ast.Mult | ast.Div))
    convert = times.days if in_days else times.as_pandas
    left, right = (
        convert(each) if times.is_time(each) or (in_days and times.is_iso_text(each)) else each
        for each in (left, right)
    )
    return left, right


def _kind(value: Any) -> str | None:
    return getattr(getattr(value, "dtype", None), "kind", None)


def _is_text(value: Any) -> bool:
    return _inferred(value) == "string"


def _is_number(value: Any) -> bool:
    return _inferred(value) in ("integer", "floating", "mixed-integer-float", "boolean")


def _inferred(value: Any) -> str:
    if isinstance(value, int | float) or _kind(value) in ("f", "i", "u", "b"):
        return "floating"
    return str(pd.api.types.infer_dtype(value if pd.api.types.is_list_like(value) else [value]))


# The functions of numbers that learn from the training rows.
TRANSFORMS: dict[str, Transform] = {
    "center": Center(),
    "standardize": Standardize(),
    "scale": Standardize(),
    "poly": Polynomial(),
    **SPLINES,
}
_PER_DAY = {"secs": 86_400, "mins": 1440, "hours": 24, "days": 1, "weeks": 1 / 7}


def _special(name: str, x: Any) -> Any:
    from scipy import special  # slow to import, and few formulas need it

    return getattr(special, name)(real(x))


def _numbers(x: Any, units: str = "days") -> Any:
    if isinstance(x, pd.Series) and isinstance(x.dtype, pd.CategoricalDtype):
        raise ValueError(
            "a Categorical has no numeric value. Convert it in the data, to its codes or its labels"
        )
    if units not in _PER_DAY:
        raise ValueError(f"units must be one of {', '.join(map(repr, _PER_DAY))}")
    try:
        values = np.asarray(x) if getattr(x, "dtype", None) == np.float32 else np.asarray(x, dtype=float)
    except ValueError:
        raise ValueError(
            "text is read only as plain numbers, or as dates spelled like 2024-01-31. Convert other dates "
            "with pd.to_datetime and its format="
        ) from None
    return values if units == "days" else values / 7 if units == "weeks" else values * _PER_DAY[units]


def _difftime(time1: Any, time2: Any, units: str = "days") -> Any:
    return _numbers(times.days(times.as_pandas(time1) - times.as_pandas(time2)), units)


def _date(x: Any) -> Any:
    if not (times.is_time(x) or times.is_iso_text(x)) or times.is_duration(x):
        raise ValueError("as.Date takes dates, or text such as '2024-01-31'")
    dates = times.as_pandas(x)
    if isinstance(dates, pd.Series):
        return dates.dt.tz_localize(None).dt.normalize()
    return dates.tz_localize(None).normalize()


def _log(x: Any, base: float | None = None) -> Any:
    return np.log(real(x)) if base is None else np.log(real(x)) / float(np.log(base))


def _round(x: Any, digits: int = 0, decimals: int | None = None) -> Any:
    return np.round(x, whole_number("digits", digits if decimals is None else decimals, -308, 308))


def _signif(x: Any, digits: int = 6) -> Any:
    shift = whole_number("digits", digits, 1, 22) - 1 - np.floor(np.log10(np.abs(np.where(x == 0, 1, x))))
    scale = 10.0 ** np.abs(shift)
    return np.where(shift >= 0, np.round(x * scale) / scale, np.round(x / scale) * scale)


def _ifelse(test: Any, yes: Any, no: Any) -> np.ndarray:
    return np.where(truth(test, of_numbers=True), yes, no)


def _parallel(pair: np.ufunc, *values: Any, na_rm: bool = False) -> Any:
    if not values:
        raise ValueError("it needs one or more values")
    skipping = np.fmin if pair is np.minimum else np.fmax
    return reduce(
        skipping if na_rm else pair, [times.as_pandas(x) if times.is_time(x) else real(x) for x in values]
    )


def _seq(
    from_: Any, to: Any = None, by: Any = None, length_out: Any = None, length: Any = None
) -> np.ndarray:
    if any(np.ndim(each) for each in (from_, to, by)):
        raise ValueError("a range such as 1:5 runs between two numbers. For a product of columns, use *")
    if (count := length if length_out is None else length_out) is not None:
        count = whole_number("length.out", count, 1, MAX_SEQUENCE)
        return from_ + (by or 1) * np.arange(count) if to is None else np.linspace(from_, to, count)
    from_, to = (1, from_) if to is None else (from_, to)
    by = (1 if to >= from_ else -1) if by is None else by
    if not by or not 0 <= (to - from_) / by < math.inf:
        raise ValueError(f"steps of {by} do not lead from {from_} to {to}")
    count = int((to - from_) / by + 1e-10) + 1
    check_size(count, MAX_SEQUENCE, "values in one range")
    if float(from_).is_integer() and float(by).is_integer():
        return int(from_) + int(by) * np.arange(count)
    return np.clip(from_ + by * np.arange(count), min(from_, to), max(from_, to))


def _summarized(x: Any, na_rm: bool) -> np.ndarray:
    values = _numbers(x).astype(float).ravel()
    values = values[~np.isnan(values)] if na_rm else values
    if not len(values):
        raise ValueError("there is no value to summarize")
    return values


def _sd(x: Any, na_rm: bool = False) -> float:
    values = _summarized(x, na_rm)
    return float(np.std(values, ddof=1)) if len(values) > 1 else math.nan


def _quantile(x: Any, probs: Any = (0, 0.25, 0.5, 0.75, 1), na_rm: bool = False, names: bool = True) -> Any:
    return np.quantile(_summarized(x, na_rm), probs)


def _extreme(pick: Any, *values: Any, na_rm: bool = False) -> float:
    return float(pick([pick(_summarized(x, na_rm)) for x in values]))


# The functions that take one number, or two, from each row: their names, NumPy's function, and their SQL.
# The SQL is written as a term in x and y. A name in capitals is the database's own function, and CASE takes
# conditions and values in turn. It must give NULL, and no error, where the function is undefined.
_ELEMENTWISE: list[tuple[str, Any, str]] = [
    ("np.add", np.add, "x + y"),
    ("np.subtract", np.subtract, "x - y"),
    ("np.multiply", np.multiply, "x * y"),
    ("np.divide", np.divide, "x / y"),
    ("np.floor_divide", np.floor_divide, "x // y"),
    ("np.mod np.remainder", np.remainder, "x % y"),
    ("np.negative", np.negative, "-x"),
    ("np.reciprocal", np.reciprocal, "1 / x"),
    ("np.power", np.power, "x ** y"),
    ("np.square", np.square, "x * x"),
    ("sqrt np.sqrt", np.sqrt, "CASE(x >= 0, SQRT(x))"),
    ("np.cbrt", np.cbrt, "sign(x) * POWER(ABS(x), 1 / 3)"),
    ("np.hypot", np.hypot, "SQRT(x * x + y * y)"),
    ("abs np.abs np.absolute", np.abs, "ABS(x)"),
    ("np.fabs", np.fabs, "ABS(x)"),
    ("sign np.sign", np.sign, "DOUBLE(SIGN(x))"),
    ("np.heaviside", np.heaviside, "CASE(x == 0, y, x > 0, 1, x < 0, 0)"),
    ("floor np.floor", np.floor, "FLOOR(x)"),
    ("ceiling np.ceil", np.ceil, "CEILING(x)"),
    ("trunc np.trunc", np.trunc, "sign(x) * FLOOR(ABS(x))"),
    ("as_integer", lambda x: np.trunc(_numbers(x)), "trunc(x)"),
    ("np.rint", np.rint, "round(x)"),
    ("np.maximum", np.maximum, "pmax(x, y)"),
    ("np.minimum", np.minimum, "pmin(x, y)"),
    ("np.fmax", np.fmax, "pmax(x, y, na_rm=True)"),
    ("np.fmin", np.fmin, "pmin(x, y, na_rm=True)"),
    ("exp np.exp", np.exp, "CASE(x < -745, 0, x > 709.78, np.inf, EXP(x))"),  # or PostgreSQL raises an error
    ("np.exp2", np.exp2, "POWER(2, x)"),
    ("expm1 np.expm1", np.expm1, "CASE(ABS(x) < 1e-5, x * (1 + x * (0.5 + x / 6)), exp(x) - 1)"),
    ("np.log", np.log, "CASE(x > 0, LN(x), x == 0, -np.inf)"),
    ("log2 np.log2", np.log2, "np.log(x) / np.log(2)"),
    ("log10 np.log10", np.log10, "CASE(x > 0, LOG10(x), x == 0, -np.inf)"),
    ("log1p np.log1p", np.log1p, "CASE(ABS(x) < 1e-5, x * (1 - x * (0.5 - x / 3)), np.log(1 + x))"),
    ("np.logaddexp", np.logaddexp, "pmax(x, y) + log1p(exp(-ABS(x - y)))"),
    ("plogis", partial(_special, "expit"), "1 / (1 + exp(-x))"),
    ("qlogis", partial(_special, "logit"), "np.log(x / (1 - x))"),
    ("sin np.sin", np.sin, "SIN(x)"),
    ("cos np.cos", np.cos, "COS(x)"),
    ("tan np.tan", np.tan, "TAN(x)"),
    ("asin np.arcsin", np.arcsin, "CASE(ABS(x) <= 1, ASIN(x))"),
    ("acos np.arccos", np.arccos, "CASE(ABS(x) <= 1, ACOS(x))"),
    ("atan np.arctan", np.arctan, "ATAN(x)"),
    ("np.arctan2", np.arctan2, "ATAN2(x, y)"),
    ("sinh np.sinh", np.sinh, "SINH(x)"),
    ("cosh np.cosh", np.cosh, "COSH(x)"),
    ("tanh np.tanh", np.tanh, "TANH(x)"),
    ("asinh np.arcsinh", np.arcsinh, "ASINH(x)"),
    ("acosh np.arccosh", np.arccosh, "CASE(x >= 1, ACOSH(x))"),
    ("atanh np.arctanh", np.arctanh, "CASE(ABS(x) < 1, ATANH(x))"),
    ("np.deg2rad", np.deg2rad, "x * (pi / 180)"),
    ("np.rad2deg", np.rad2deg, "x * (180 / pi)"),
    ("np.logical_and", np.logical_and, "x and y"),
    ("np.logical_or", np.logical_or, "x or y"),
    ("np.logical_not", np.logical_not, "not x"),
    ("xor", lambda x, y: truth(x) ^ truth(y), "(not x) != (not y)"),
]
IN_SQL = {function: sql for _, function, sql in _ELEMENTWISE}
_CONTRASTS = ("Treatment", "Sum", "Helmert", "Diff", "Poly")

# Each is replaced by its value as soon as the training rows give that.
_SUMMARIES: dict[str, Any] = {
    "mean": lambda x, *, na_rm=False: np.mean(_summarized(x, na_rm)),
    "median": lambda x, na_rm=False: np.median(_summarized(x, na_rm)),
    "sd": _sd,
    "quantile": _quantile,
    "min": partial(_extreme, np.min),
    "max": partial(_extreme, np.max),
}

BUILT_IN: dict[str, Any] = {
    **{name: function for names, function, _ in _ELEMENTWISE for name in names.split()},
    **{f"np.{name}": getattr(np, name) for name in ("array", "clip", "round", "where", "pi", "e", "inf")},
    **{name: getattr(patsy, name) for name in _CONTRASTS},
    **{f"contr.{name.lower()}": getattr(patsy, name) for name in _CONTRASTS if name != "Diff"},
    **TRANSFORMS,
    **_SUMMARIES,
    "I": lambda x: x,
    "C": levels.marked_as_factor,
    "factor": levels.FactorFunction(),
    "ordered": levels.ordered,
    "relevel": levels.relevel,
    "interaction": levels.interaction,
    "cut": levels.Cut(),
    "numeric": _numbers,
    "as_date": _date,
    "difftime": _difftime,
    "c": lambda *values: np.hstack(values),
    "seq": _seq,
    "log": _log,
    "round": _round,
    "signif": _signif,
    "ifelse": _ifelse,
    "pmin": partial(_parallel, np.minimum),
    "pmax": partial(_parallel, np.maximum),
    "pi": np.pi,
    # penreg writes these two itself: for a:b, and for a float32 column in a comparison.
    "_range": _seq,
    "_narrow": lambda x, dtype: x.astype({"float32": np.float32, "float16": np.float16}[dtype]),
}

# These are given a column as it was read, which saves factorizing its text twice. Each is held by its id.
TAKE_COLUMNS = {id(BUILT_IN[name]) for name in ("C", "factor", "ordered", "interaction")}
# These are given dates and durations as days.
TAKE_DAYS = {id(BUILT_IN[name]) for name in (*TRANSFORMS, *_SUMMARIES, "numeric", "as_integer")}
# Functions and methods that compare their arguments, by the last word of their names.
COMPARING = {
    *("cut", "eq", "ne", "lt", "le", "gt", "ge", "between", "isin"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
}


def usage(name: str) -> str:
    """Return a built-in function's name with its arguments, such as ``log(x, base=None)``."""
    function = BUILT_IN[name]
    if isinstance(function, np.ufunc):
        return f"{name}({', '.join('xy'[: function.nin])})"
    described = levels.factor if name == "factor" else getattr(function, "settings", function)
    try:
        parameters = inspect.signature(described).parameters.values()
    except ValueError:  # some of NumPy's publish none
        return f"{name}()"
    return f"{name}({', '.join(str(each.replace(annotation=each.empty)) for each in parameters)})"
