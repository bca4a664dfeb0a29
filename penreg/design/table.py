"""A user's table of any library, seen as named columns."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from penreg.design.columns import Column, read_block, read_column
from penreg.design.misreads import explain_absence

_COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
_WIDE = 64  # past this many columns, slicing one block beats asking pandas for each


class Table:
    """Columns by name, where every name is text.

    `labelled` says whether the index came from the user, and so whether a Series must agree with it.
    """

    def __init__(self, data: Any, *, snapshot: bool = False) -> None:
        self.frame = _as_frame(data)
        self.labelled = isinstance(data, pd.DataFrame)
        if snapshot:
            self.frame = self.frame.copy(deep=not _COPY_ON_WRITE)
        self.names = [str(label) for label in self.frame.columns.tolist()]
        self.positions = {name: position for position, name in enumerate(self.names)}
        self._repeated: set[str] = set()
        if len(self.positions) < len(self.names):
            self._repeated = {name for name, count in Counter(self.names).items() if count > 1}

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def index(self) -> pd.Index:
        return self.frame.index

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
        return f"The data has no column {name!r}.{explain_absence(name, self.names, self.frame)}"

    def series(self, name: str) -> pd.Series:
        return self.frame.iloc[:, self.position(name)]

    def read(self, names: Iterable[str]) -> dict[str, Column]:
        """Read the named columns, in the order given."""
        positions = {name: self.position(name) for name in names}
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


def is_foreign_table(data: Any) -> bool:
    """Tell whether this is a Polars, Arrow or similar table, without importing any of them."""
    return (
        hasattr(data, "schema")
        and hasattr(data, "columns")
        and not isinstance(data, pd.DataFrame | pd.Series)
    )


def _as_frame(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, pd.Series):  # one row, as df.iloc[i] gives it
        return data.to_frame().T.infer_objects()
    if isinstance(data, Mapping):
        return _from_mapping(data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return pd.DataFrame(data)
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        return pd.DataFrame(data)
    import narwhals.stable.v2 as narwhals

    frame = narwhals.from_native(data, eager_only=True, pass_through=True)
    if not isinstance(frame, narwhals.DataFrame):
        cure = " Call .collect() on it first." if hasattr(data, "collect") else ""
        raise TypeError(
            "data must be a pandas or Polars DataFrame, or a dict of columns, not "
            f"{type(data).__name__}.{cure}"
        )
    return pd.DataFrame(
        {series.name: from_foreign_series(series) for series in frame.iter_columns()}, copy=False
    )


def is_foreign_series(values: Any) -> bool:
    return hasattr(values, "null_count") and not is_foreign_table(values)


def from_foreign_series(series: Any) -> Any:
    """Return a Polars or Arrow column as values that pandas takes, with no need of PyArrow."""
    import narwhals.stable.v2 as narwhals

    series = narwhals.from_native(series, series_only=True, pass_through=True)
    if not isinstance(series, narwhals.Series):  # an Arrow array that is not chunked
        return series.to_pandas().array
    if getattr(getattr(series.to_native(), "type", None), "ordered", False):  # an Arrow dictionary
        return series.to_native().to_pandas().array
    dtype = series.dtype
    if isinstance(dtype, narwhals.Enum):
        return pd.Categorical(series.to_numpy(), categories=list(dtype.categories), ordered=True)
    if dtype == narwhals.Categorical:
        return pd.Categorical(series.cast(narwhals.String).to_numpy())
    if dtype.is_integer() and series.null_count():
        return pd.arrays.IntegerArray(series.fill_null(0).to_numpy(), series.is_null().to_numpy())
    return pd.Series(series.to_list(), dtype=object) if dtype.is_nested() else series.to_numpy()


def _from_mapping(data: Mapping[Any, Any]) -> pd.DataFrame:
    lengths = {name: len(values) for name, values in data.items() if pd.api.types.is_list_like(values)}
    if not lengths:
        return pd.DataFrame([dict(data)])
    shortest, longest = min(lengths, key=lengths.__getitem__), max(lengths, key=lengths.__getitem__)
    if lengths[shortest] != lengths[longest]:
        raise ValueError(
            f"The columns of data must be equally long, but {shortest!r} has {lengths[shortest]} values "
            f"and {longest!r} has {lengths[longest]}."
        )
    for name in lengths:
        if getattr(data[name], "ndim", 1) != 1:
            raise ValueError(f"{name!r} in data has several columns. Give each its own name.")
    return pd.DataFrame(
        {name: from_foreign_series(each) if is_foreign_series(each) else each for name, each in data.items()}
    )
