"""One column of any dtype, reduced to numbers or to codes and labels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from penreg.tables.times import TIMES

Level = str | bool | int | float
Kind = Literal["number", "bool", "text", "category", "date"]

_BOOLS = pd.Index([False, True])


@dataclass(slots=True)
class Column:
    """Values as a design needs them.

    `values` holds numbers, or positions in `labels`; a function may give a matrix of numbers. Only a
    "category" has labels in a meaningful order. `missing` is None where nothing is, and `whole` marks
    numbers that began as integers. Only an `ordered` category may be compared with < and >. `reason` says
    why a function left values missing.
    """

    kind: Kind
    values: np.ndarray
    missing: np.ndarray | None = None
    labels: Any = None
    whole: bool = False
    ordered: bool = False
    reason: str = ""

    def take(self, rows: np.ndarray | slice) -> Column:
        """Return the given rows, which must be complete."""
        return Column(self.kind, self.values[rows], None, self.labels, self.whole, self.ordered)

    def levels(self) -> list[Level]:
        """Return the labels as values that JSON can hold."""
        if self.labels is _BOOLS:
            return [False, True]
        return [label if type(label) is str else _plain(label) for label in self.labels.tolist()]

    def series(self, *, narrow: bool = False) -> pd.Series:
        """Return a copy for a function to work on."""
        if self.kind == "category":
            return pd.Series(pd.Categorical.from_codes(self.values, self.labels, ordered=self.ordered))
        if self.kind != "number":
            return pd.Series(self.labels.take(self.values))
        return pd.Series(self.array(narrow=narrow))

    def array(self, *, narrow: bool = False) -> np.ndarray:
        """Return a copy of numbers or booleans, wide enough not to overflow unless floats stay `narrow`."""
        dtype = self.values.dtype
        if self.kind == "bool":
            return self.values.astype(bool)
        if dtype.kind == "f":
            return self.values.astype(dtype if narrow and dtype.itemsize < 8 else float)
        return self.values.astype(np.int64 if np.can_cast(dtype, np.int64) else float)

    def as_category(self) -> Column:
        """Return the column as a factor with a level for each value."""
        if self.kind in ("category", "bool"):
            return self
        if self.kind == "number":
            if self.values.ndim != 1:
                raise ValueError("a factor needs a single column")
            codes, distinct = pd.factorize(self.values, sort=True)
            if self.whole and distinct.dtype.kind == "f" and _are_whole(distinct):
                distinct = distinct.astype(np.int64)
            if self.missing is not None:
                codes[self.missing] = -1
            return Column("category", codes, self.missing, pd.Index(distinct))
        levels = self.levels()
        order = sorted(range(len(levels)), key=lambda position: level_order(levels[position]))
        codes = np.append(np.argsort(order), -1)[self.values]
        return replace(self, kind="category", values=codes, labels=self.labels.take(order))


def level_order(level: Level) -> tuple[bool, Level]:
    """Return a sort key under which numbers come before text."""
    return isinstance(level, str), level


def numbers_of(label: str, column: Column) -> np.ndarray:
    """Return a column that has to be numeric, with booleans as 0 and 1."""
    if column.kind in ("number", "bool") or not len(column.values):
        return column.values
    if column.kind == "category" and column.labels.dtype.kind in "fiub":
        return np.asarray(column.labels)[column.values]
    levels = column.levels()
    if column.kind == "date":
        raise ValueError(
            f"{label!r} must be numeric, but holds dates or times, such as {levels[0]!r}. Convert it to "
            "numbers: in a formula, as.numeric() counts days."
        )
    example = next(
        (level for level in levels if not str(level).replace(".", "").lstrip("-").isdigit()), levels[0]
    )
    raise ValueError(f"{label!r} must be numeric, but holds {example!r}. Convert it to numbers.")


def read_column(values: Any, name: str) -> Column:
    """Read a Series, Categorical or array. Numbers are not copied."""
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiub":
        return _read_numbers(np.asarray(values))
    series = pd.Series(values, copy=False)
    if isinstance(dtype, pd.SparseDtype):
        return read_column(series.sparse.to_dense(), name)
    if isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "index_type"):
        series = series.array.__arrow_array__().to_pandas()  # a Categorical, in the dictionary's order
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes = series.array.codes
        return Column(
            "category", codes, _if_any(codes < 0), series.array.categories, ordered=series.array.ordered
        )
    if dtype.kind in "fiub":
        filler = {"f": np.nan, "b": False}.get(dtype.kind, 0)
        column = _read_numbers(series.to_numpy(dtype=dtype.numpy_dtype, na_value=filler))
        return column if dtype.kind == "f" else replace(column, missing=_if_any(series.isna().to_numpy()))
    return _read_objects(series, name)


def read_block(block: np.ndarray) -> list[Column]:
    """Read each column of a matrix of numbers or booleans."""
    lines = np.ascontiguousarray(block.T)
    if block.dtype.kind == "f" and not np.isnan(lines).any():
        return [Column("number", line) for line in lines]
    return [_read_numbers(line) for line in lines]


def _read_numbers(values: np.ndarray) -> Column:
    if values.dtype.kind == "b":
        return Column("bool", values.astype(np.int8), None, _BOOLS)
    if values.dtype.kind != "f":
        return Column("number", values, whole=True)
    missing = np.isnan(values)
    if not np.count_nonzero(missing):
        return Column("number", values)
    # pandas turns integers into floats when one is missing, which should not rename their levels.
    return Column("number", values, missing if values.ndim == 1 else missing.any(axis=1), whole=True)


def _read_objects(series: pd.Series, name: str) -> Column:
    try:
        codes, labels = pd.factorize(series)
    except (TypeError, NotImplementedError):
        raise TypeError(f"{name!r} holds lists or other containers. Give it one value per row.") from None
    missing = _if_any(codes < 0)
    if isinstance(series.dtype, pd.StringDtype) and len(labels):
        return Column("text", codes, missing, labels)
    types = set(map(type, labels[:1].tolist() if labels.dtype.kind in "mM" else labels.tolist()))
    if any(issubclass(each, complex | np.complexfloating) for each in types):
        raise TypeError(f"{name!r} holds complex numbers. Use their real part or their modulus.")
    if any(issubclass(each, TIMES) for each in types):
        return Column("date", codes, missing, labels)
    if types and types <= {bool, np.bool_}:
        return Column("bool", np.array([*labels, False], dtype=np.int8)[codes], missing, _BOOLS)
    if all(issubclass(each, Real | Decimal | np.bool_) for each in types):
        if types and all(issubclass(each, Integral) for each in types) and max(map(abs, labels)) < 2**63:
            return Column("number", np.array([*labels, 0], dtype=np.int64)[codes], missing, whole=True)
        return _read_numbers(np.array([*labels, np.nan], dtype=float)[codes])
    return Column("text", codes, missing, labels)


def _plain(label: Any) -> Level:
    if isinstance(label, np.number | np.bool_ | np.str_):
        label = label.item()
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    if type(label) in (bool, int) or (type(label) is float and np.isfinite(label)):
        return label
    return str(label)


def _are_whole(values: np.ndarray) -> bool:
    return bool(np.all((np.abs(values) < 2.0**53) & (values == np.round(values))))


def _if_any(mask: np.ndarray) -> np.ndarray | None:
    return mask if mask.any() else None
