"""The functions that every formula knows. A saved design may call these and no others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import patsy

from penreg.design.columns import Column, Level, read_column
from penreg.design.transforms import TRANSFORMS


@dataclass(frozen=True)
class Baseline:
    """The level that ``relevel`` moves to the front."""

    level: Level


def real(value: Any) -> Any:
    """Return integers and booleans as floats, which neither overflow nor add as a logical or."""
    if isinstance(value, int):
        return np.float64(value)
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    return value.astype(float) if kind in ("i", "u", "b") else value


def truth(value: Any) -> np.ndarray:
    """Return conditions as booleans."""
    array = np.asarray(value)
    if array.dtype.kind != "b" and not np.isin(array, (0, 1)).all():
        raise ValueError("&, |, ! and ifelse need conditions, such as x > 0")
    return array.astype(bool)


def factor(x: Any, levels: Sequence[Any] | None = None) -> Column:
    column = _as_category(x)
    if levels is None:
        return column
    wanted = pd.Index(list(levels))
    positions = {level: position for position, level in enumerate(wanted.tolist())}
    if len(positions) < len(wanted):
        raise ValueError("its levels must all differ")
    labels = column.labels.tolist()
    codes = np.array([positions.get(label, -1) for label in labels], dtype=np.intp)[column.values]
    if (codes < 0).any():
        raise ValueError(f"the value {labels[column.values[np.argmin(codes)]]!r} is not among its levels")
    return Column("category", codes, column.missing, wanted)


def _ordered(x: Any, levels: Sequence[Any]) -> pd.Series:
    column = _as_category(x)
    plain = replace(column, labels=pd.Index(column.levels(), dtype=object))
    return replace(factor(plain, levels), ordered=True).series()


def _marked_as_factor(x: Any, contrast: Any = None, levels: Sequence[Any] | None = None) -> Column:
    if contrast is not None:
        raise ValueError("a contrast belongs in the outermost call, as in C(x, Sum)")
    return factor(x, levels)


def _relevel(*arguments: Any, **keywords: Any) -> Column:
    raise ValueError('relevel must be the outermost call, as in relevel(x, ref="b")')


def interaction(*parts: Any) -> Column:
    first, *others = map(_as_category, parts)
    if not others:
        return first
    columns = [first, *others]
    if any(column.missing is not None for column in columns):
        raise ValueError("some of its values are missing")
    combinations, codes = np.unique(
        np.column_stack([each.values for each in columns]), axis=0, return_inverse=True
    )
    levels = [column.levels() for column in columns]
    labels = [", ".join(_spelled(levels[j][code]) for j, code in enumerate(row)) for row in combinations]
    return Column("text", codes.ravel(), None, pd.Index(labels))


def _spelled(level: Level) -> str:
    """Spell a level so that 2 and 2.0 agree, and so that different combinations never do."""
    if isinstance(level, str):
        return repr(level) if "," in level else level
    return str(int(level) if isinstance(level, float) and level.is_integer() else level)


def _as_category(x: Any) -> Column:
    if not isinstance(x, Column):
        x = read_column(x if hasattr(x, "dtype") else np.asarray(x), "the factor")
        x.whole = True  # arithmetic is done in floats, and C(k + 1) should still have the level 2
    return x.as_category()


def _numbers(x: Any) -> Any:
    if isinstance(x, pd.Series) and isinstance(x.dtype, pd.CategoricalDtype):
        raise ValueError(
            "a Categorical has no numeric value. Convert it in the data, to its codes or its labels"
        )
    return np.asarray(x, dtype=float)


def _log(x: Any, base: float | None = None) -> Any:
    return np.log(real(x)) / (1.0 if base is None else np.log(base))


def _ifelse(test: Any, yes: Any, no: Any) -> np.ndarray:
    return np.where(truth(test), yes, no)


_ELEMENTWISE = """
    abs absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh cbrt ceil clip cos cosh deg2rad
    divide exp exp2 expm1 fabs floor floor_divide fmax fmin heaviside hypot log log10 log1p log2 logaddexp
    logical_and logical_not logical_or maximum minimum mod multiply negative power rad2deg reciprocal
    remainder rint round sign sin sinh sqrt square subtract tan tanh trunc where
"""
_UNPREFIXED = "abs cos exp expm1 floor log10 log1p log2 round sign sin sqrt tan tanh"

BUILT_IN: dict[str, Any] = {
    **{f"np.{name}": getattr(np, name) for name in [*_ELEMENTWISE.split(), "array", "pi", "e", "inf"]},
    **{name: getattr(np, name) for name in _UNPREFIXED.split()},
    **{name: getattr(patsy, name) for name in ("Treatment", "Sum", "Helmert", "Diff", "Poly")},
    **TRANSFORMS,
    "I": lambda x: x,
    "C": _marked_as_factor,
    "factor": factor,
    "ordered": _ordered,
    "relevel": _relevel,
    "interaction": interaction,
    "numeric": _numbers,
    "c": lambda *values: np.hstack(values),
    "log": _log,
    "ifelse": _ifelse,
    "ceiling": np.ceil,
    "pmin": np.minimum,
    "pmax": np.maximum,
    "pi": np.pi,
    # Summaries of the training rows. They are replaced by their values as soon as those are known.
    "mean": lambda x: np.mean(_numbers(x)),
    "median": lambda x: np.median(_numbers(x)),
    "sd": lambda x: np.std(_numbers(x), ddof=1),
    "min": lambda x: np.min(_numbers(x)),
    "max": lambda x: np.max(_numbers(x)),
}

# These are given a column as it was read, which saves factorizing its text twice.
TAKE_COLUMNS = (_marked_as_factor, factor, _ordered, interaction)
