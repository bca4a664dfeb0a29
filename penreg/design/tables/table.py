"""A user's table of any library, seen as named columns."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from penreg.design.diagnostics.headers import explain_absence
from penreg.design.tables.columns import Column, read_block, read_column
from penreg.design.tables.foreign import (
    foreign_columns,
    foreign_text,
    from_foreign_series,
    is_foreign_series,
    is_foreign_table,
)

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
