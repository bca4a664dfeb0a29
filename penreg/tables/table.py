"""A user's table of any library, seen as named columns."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from penreg.messages import suggestion
from penreg.tables.columns import Column, read_block, read_column

_COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
_WIDE = 64  # past this many columns, slicing one block beats asking pandas for each
_SEARCHED = 200  # columns in which to look for a title or the word Total


def is_table(data: Any) -> bool:
    """Tell named columns, of any library, from an array."""
    return isinstance(data, pd.DataFrame | Mapping) or is_foreign_table(data)


class Table:
    """Columns by name, where every name is text. A column is converted only when it is asked for.

    `labelled` says whether the index came from the user, and so whether a Series must agree with it.
    A `snapshot` does not change when the user's table does.
    """

    def __init__(self, data: Any, *, snapshot: bool = False, time_zones: bool = True) -> None:
        self.labelled = isinstance(data, pd.DataFrame)
        self._time_zones = time_zones
        if isinstance(data, pd.Series):  # one row, as df.iloc[i] gives it
            data = data.to_frame().T.infer_objects()
        elif isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
            data = pd.DataFrame(data)
        self.frame: pd.DataFrame | None = None
        self._values: list[Any] = []
        if isinstance(data, pd.DataFrame):
            self.frame = data.copy(deep=not _COPY_ON_WRITE) if snapshot else data
            self.index, labels = data.index, data.columns.tolist()
        else:
            columns = _columns_of(data)
            self.index, labels = _common_index(columns), list(columns)
            self.labelled = any(isinstance(each, pd.Series) for each in columns.values())
            self._values = [
                each.copy() if snapshot and _is_mutable(each) else each for each in columns.values()
            ]
        self.names = [str(label) for label in labels]
        self.positions = {name: position for position, name in enumerate(self.names)}
        self._repeated: set[str] = set()
        if len(self.positions) < len(self.names):
            self._repeated = {name for name, count in Counter(self.names).items() if count > 1}

    def __len__(self) -> int:
        return len(self.index)

    @property
    def data(self) -> Any:
        """What would make this table again."""
        return dict(zip(self.names, self._values, strict=True)) if self.frame is None else self.frame

    def position(self, name: str) -> int:
        """Return where a column is, or say why it is not there."""
        if name not in self.positions:
            raise ValueError(self.absence(name))
        if name in self._repeated:
            raise ValueError(
                f"The data has more than one column named {name!r}. Rename or drop the duplicate."
            )
        return self.positions[name]

    def absence(self, name: str) -> str:
        """Return the message for a column that is not there."""
        cause = explain_absence(name, self.names, self.index, self.text_in(slice(20)))
        return f"The data has no column {name!r}.{cause}"

    def text_in(self, rows: slice) -> Iterator[str]:
        """Yield the text in some rows' labels and first columns, where titles and totals are named."""
        parts: list[Any] = [label if isinstance(label, tuple) else [label] for label in self.index[rows]]
        if self.frame is not None:
            top = self.frame.iloc[rows, :_SEARCHED]
            parts += [values.tolist() for _, values in top.items() if _may_be_text(values.dtype)]
        for values in self._values[:_SEARCHED]:
            if is_foreign_series(values):
                parts.append(foreign_text(values, rows))
            elif isinstance(values, list | tuple | np.ndarray | pd.Series):
                parts.append(getattr(values, "iloc", values)[rows])
        return (cell for part in parts for cell in part if isinstance(cell, str))

    def series(self, name: str) -> pd.Series:
        if self.frame is not None:
            return self.frame.iloc[:, self.position(name)]
        return pd.Series(self._converted(name), self.index, name=name)

    def select(self, names: list[str]) -> pd.DataFrame:
        """Return the named columns as a pandas table."""
        if self.frame is None:
            return pd.DataFrame({name: self._converted(name) for name in names}, self.index, copy=False)
        positions = [self.position(name) for name in names]
        return self.frame if names == self.names else self.frame.iloc[:, positions]

    def read(self, names: Iterable[str]) -> dict[str, Column]:
        """Read the named columns, in the order given."""
        positions = {name: self.position(name) for name in names}
        if self.frame is None:
            return {name: read_column(self._converted(name), name) for name in positions}
        columns: dict[str, Column] = {}
        if len(positions) > _WIDE:
            dtypes = self.frame.dtypes.tolist()
            groups = defaultdict(list)
            for name, position in positions.items():
                if isinstance(dtypes[position], np.dtype) and dtypes[position].kind in "fiub":
                    groups[dtypes[position]].append(name)
            for group in groups.values():
                block = self.frame.iloc[:, [positions[name] for name in group]].to_numpy()
                columns.update(zip(group, read_block(block), strict=True))
        return {name: columns.get(name) or read_column(self.series(name), name) for name in positions}

    def _converted(self, name: str) -> Any:
        values = self._values[self.position(name)]
        if is_foreign_series(values):
            values = from_foreign_series(values, time_zones=self._time_zones)
        if getattr(values, "ndim", 1) > 1:
            raise ValueError(f"{name!r} in data has several columns. Give each its own name.")
        if type(values) is np.ndarray and values.ndim and values.dtype.kind in "fiub":
            return values
        return pd.Series(values, self.index)


def _columns_of(data: Any) -> Mapping[Any, Any]:
    if isinstance(data, Mapping):
        return {name: pd.Series(each) if isinstance(each, Mapping) else each for name, each in data.items()}
    if isinstance(data, np.ndarray) and data.dtype.names:
        return {name: data[name] for name in data.dtype.names}
    return foreign_columns(data)


def _common_index(columns: Mapping[Any, Any]) -> pd.Index:
    """Return the rows' labels. As in pandas, Series are aligned, and a single value stands for every row."""
    lengths = {name: len(each) for name, each in columns.items() if pd.api.types.is_list_like(each)}
    if not lengths:
        return pd.RangeIndex(1)
    shortest, longest = min(lengths, key=lengths.__getitem__), max(lengths, key=lengths.__getitem__)
    if lengths[shortest] != lengths[longest]:
        raise ValueError(
            f"The columns of data must be equally long, but {shortest!r} has {lengths[shortest]} values "
            f"and {longest!r} has {lengths[longest]}."
        )
    series = [columns[name].index for name in lengths if isinstance(columns[name], pd.Series)]
    if not series:
        return pd.RangeIndex(lengths[longest])
    if all(series[0].equals(each) for each in series):
        return series[0]
    if not all(each.is_unique for each in series):
        raise ValueError(
            "The Series in data have different indexes with repeated labels. Reset their indexes."
        )
    index = reduce(lambda known, each: known if known.equals(each) else known.union(each), series)
    if len(index) != lengths[longest] and len(series) < len(lengths):
        raise ValueError("The Series in data have different indexes, so its other columns cannot be aligned.")
    return index


def _is_mutable(values: Any) -> bool:
    return isinstance(values, list | np.ndarray | pd.Series | pd.api.extensions.ExtensionArray)


def _may_be_text(dtype: Any) -> bool:
    return isinstance(dtype, pd.CategoricalDtype) or pd.api.types.is_string_dtype(dtype)


def is_foreign_table(data: Any) -> bool:
    """Tell whether this is a Polars, Arrow or similar table, without importing any of them."""
    return (
        not isinstance(data, pd.DataFrame | pd.Series)
        and hasattr(data, "schema")
        and hasattr(data, "columns")
    )


def is_foreign_series(values: Any) -> bool:
    return hasattr(values, "null_count") and not is_foreign_table(values)


def foreign_columns(data: Any) -> dict[str, Any]:
    """Return a table's columns by name, as its own library holds them."""
    import narwhals.stable.v2 as narwhals

    frame = narwhals.from_native(data, eager_only=True, pass_through=True)
    if not isinstance(frame, narwhals.DataFrame):
        advice = " Call .collect() on it first." if hasattr(data, "collect") else ""
        raise TypeError(
            "data must be a pandas or Polars DataFrame, or a dict of columns, not "
            f"{type(data).__name__}.{advice}"
        )
    return {series.name: series.to_native() for series in frame.iter_columns()}


def foreign_text(series: Any, rows: slice) -> list[Any]:
    """Return some rows of a column of text, and nothing for a column of another type."""
    import narwhals.stable.v2 as narwhals

    series = narwhals.from_native(series, series_only=True, pass_through=True)
    is_text = isinstance(series, narwhals.Series) and series.dtype == narwhals.String
    return series[rows].to_list() if is_text else []


def from_foreign_series(series: Any, *, time_zones: bool = True) -> Any:
    """Return a column as values that pandas takes. Without `time_zones`, dates become naive ones in UTC."""
    import narwhals.stable.v2 as narwhals

    series = narwhals.from_native(series, series_only=True, pass_through=True)
    if not isinstance(series, narwhals.Series):  # an Arrow array that is not chunked
        return series.to_pandas().array
    if hasattr(getattr(series.to_native(), "type", None), "index_type"):  # an Arrow dictionary
        return series.to_native().to_pandas().array
    dtype = series.dtype
    if isinstance(dtype, narwhals.Enum):
        return pd.Categorical(series.to_numpy(), categories=list(dtype.categories), ordered=True)
    if dtype == narwhals.Categorical:
        return pd.Categorical(series.cast(narwhals.String).to_numpy())
    if dtype.is_nested() or dtype in (narwhals.Int128, narwhals.UInt128):  # NumPy has no such types
        return pd.Series(series.to_list(), dtype=object)
    if dtype.is_integer() and series.null_count():
        return pd.arrays.IntegerArray(series.fill_null(0).to_numpy(), series.is_null().to_numpy())
    if time_zones and (zone := getattr(dtype, "time_zone", None)):
        return pd.DatetimeIndex(series.to_numpy(), tz="UTC").tz_convert(zone).array
    return series.to_numpy()


_SEPARATORS = {
    ";": "sep=';' (and decimal=',' if it has decimal commas)",
    "\t": r"sep='\t'",
    "|": "sep='|'",
    ",": "sep=','",
}


def explain_absence(name: str, names: Sequence[str], index: pd.Index, top: Iterable[str]) -> str:
    """Return a sentence, with a leading space, on why a table whose text starts with `top` lacks a column."""
    for other in names:
        if other != name and other.strip().strip("\"'\ufeff") == name:
            advice = "str.strip()" if other.strip() == name else "str.strip(' \"\\'\\ufeff')"
            return (
                f" It has {other!r}, with spaces or quotes around the header: "
                f"remove them with data.columns = data.columns.{advice}."
            )
    if name in index.names:
        return " That is the name of its index: use data.reset_index()."
    for header in names[:3]:
        if header.lower().startswith("sep="):
            return (
                f" The file starts with the line {header!r}: pass skiprows=1 and that separator to read_csv."
            )
        if option := _separator_advice(name, header):
            return (
                f" Its header {header[:60]!r} holds several names, so the separator was wrong: pass "
                f"{option} to read_csv."
            )
    if any(cell.strip() == name or _separator_advice(name, cell) for cell in top):
        return (
            " That name is in one of its first rows, so the file has a title line above its header: "
            "pass skiprows= or header= to read_csv."
        )
    if len(names) > 1 and all(re.fullmatch(r"-?\d+(\.\d+)+", other) for other in names[:2]):
        return (
            " Its headers look like data: if the file has no header, pass header=None and names= to read_csv."
        )
    return suggestion(name, names)


def _separator_advice(name: str, line: str) -> str | None:
    for separator, advice in _SEPARATORS.items():
        if separator in line and name in (part.strip(" \"'") for part in line.split(separator)):
            return advice
    return r"sep=r'\s+'" if len(line.split()) > 2 and "  " in line and name in line.split() else None
