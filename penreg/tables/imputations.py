"""Multiply imputed copies of one table, stacked for a single fit (Wood, White and Royston, 2008)."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from penreg.messages import listing
from penreg.tables.table import Table, is_table

IN_EVERY_TABLE = -1


@dataclass(frozen=True, eq=False)
class Stack:
    """A row that is the same in all the tables stands once, and any other once for each table.

    A row's copies are next to each other. `sources` has the position of each in one table, and `tables` the
    number of the table that it is from. `labels` are those of one table's rows, if the user gave any.
    """

    data: Any
    sources: np.ndarray
    tables: np.ndarray
    count: int
    labels: pd.Index | None

    @property
    def shares(self) -> np.ndarray:
        """The part of an observation that each row stands for."""
        return np.where(self.tables == IN_EVERY_TABLE, 1.0, 1 / self.count)

    @property
    def index(self) -> pd.Index:
        return pd.Index(self.sources) if self.labels is None else self.labels[self.sources]

    def expand(self, name: str, given: Any) -> Any:
        """An argument with a value for each row of one table, on the stacked rows. A name stays as it is."""
        if given is None or np.ndim(given) == 0:
            return given
        labelled = isinstance(given, pd.Series | pd.DataFrame)
        if len(given) != (rows := self.sources[-1] + 1):
            raise ValueError(f"{name} has {len(given):,} rows, but each imputed table has {rows:,}.")
        if not labelled:
            return np.asarray(given)[self.sources]
        if self.labels is not None and not given.index.equals(self.labels):
            if not (given.index.is_unique and self.labels.isin(given.index).all()):
                raise ValueError(f"The index of {name} is not that of the imputed tables.")
            given = given.loc[self.labels]
        return given.iloc[self.sources].set_axis(self.index)

    def averaged(self, values: Any, kept: np.ndarray) -> Any:
        """From values on the `kept` rows, the mean for each row of one table, or its commonest class."""
        groups, index = values.groupby(self.sources[kept]), self.index[kept & (self.tables <= 0)]
        numeric = values.ndim == 2 or values.dtype.kind == "f"
        return (groups.mean() if numeric else groups.agg(lambda each: each.mode().get(0))).set_axis(index)


def stacked(data: Any) -> Stack | None:
    """None unless `data` is several tables or matrices, or mice's long table."""
    if isinstance(data, Stack):
        return data
    if (given := _each_table(data)) is None:
        return None
    if len(given) < 2:
        raise ValueError("Multiple imputation needs at least two tables. Pass a single one without a list.")
    first = given[0]
    if any(each is first for each in given[1:]):
        raise ValueError(
            "The list holds the same table more than once, as it does when an imputer fills one in place. "
            "Copy each, as in [imputer.next_sample().copy() for _ in range(20)]."
        )
    frames = [_as_frame(each) for each in given]
    frames = [_matched(frames[0], frame, number) for number, frame in enumerate(frames, 1)]
    differs = np.logical_or.reduce([_differences(frames[0], each) for each in frames[1:]])
    if differs.any(axis=0).all() and differs.mean() > 0.5 and differs.shape[1] > 1:
        raise ValueError(
            f"The tables differ in every column, and in {differs.mean():.0%} of their cells, so they do not "
            "look like imputations of one table. Put their rows in one order, or join them with pd.concat."
        )
    varies, (rows, count) = differs.any(axis=1), (len(frames[0]), len(frames))
    sources, tables = np.nonzero(varies[:, None] | (np.arange(count) == 0))
    parts = pd.concat([frames[0], *(each[varies] for each in frames[1:])])
    later = rows + (tables - 1) * varies.sum() + (np.cumsum(varies) - 1)[sources]
    data = parts.iloc[np.where(tables == 0, sources, later)]
    labels = frames[0].index if isinstance(first, pd.DataFrame) else None
    tables = np.where(varies[sources], tables, IN_EVERY_TABLE)
    return Stack(data if is_table(first) else data.to_numpy(), sources, tables, count, labels)


def _each_table(data: Any) -> list[Any] | None:
    if isinstance(data, pd.DataFrame) and ".imp" in data.columns:
        # mice numbers the incomplete table 0, and labels the rows by .id.
        long = data.set_index(".id").rename_axis(None) if ".id" in data.columns else data
        parts = [part.drop(columns=".imp") for number, part in long.groupby(".imp") if number != 0]
        return parts if ".id" in data.columns else [part.reset_index(drop=True) for part in parts]
    if isinstance(data, Iterator):  # an imputer may go on to change what it yields
        data = [each.copy() if isinstance(each, pd.DataFrame | np.ndarray) else each for each in data]
    if isinstance(data, Mapping) and data and all(isinstance(each, pd.DataFrame) for each in data.values()):
        return list(data.values())
    if isinstance(data, list | tuple) or (isinstance(data, np.ndarray) and data.ndim == 3):
        return list(data) if len(data) and all(map(_is_whole_table, data)) else None
    return None


def _is_whole_table(each: Any) -> bool:
    """As against one row of a list of rows."""
    if isinstance(each, Mapping):
        return bool(each) and all(np.ndim(column) == 1 for column in each.values())
    return is_table(each) or (isinstance(each, np.ndarray) and each.ndim == 2)


def _as_frame(given: Any) -> pd.DataFrame:
    if isinstance(given, pd.DataFrame | np.ndarray):
        return pd.DataFrame(given)
    table = Table(given)
    return pd.DataFrame({name: table.series(name).array for name in table.names})


def _matched(first: pd.DataFrame, frame: pd.DataFrame, number: int) -> pd.DataFrame:
    """`frame` with its columns in the first table's order; or an error that names how the two differ."""

    def refuse(difference: str) -> None:
        raise ValueError(f"Imputed tables may differ only in their filled values, but {difference}.")

    if not frame.columns.equals(first.columns):
        for one, other, a, b in (first, frame, 1, number), (frame, first, number, 1):
            if len(extra := one.columns.difference(other.columns, sort=False)):
                refuse(f"table {a} has the column {extra.tolist()[0]!r} and table {b} does not")
        frame = frame[first.columns]
    if len(frame) != len(first):
        refuse(f"table {number} has {len(frame):,} rows and table 1 has {len(first):,}")
    if not frame.index.equals(first.index):
        at = int(np.argmax(frame.index.to_numpy() != first.index.to_numpy()))
        refuse(f"table {number} has the row {frame.index[at]} where table 1 has the row {first.index[at]}")
    for name, ours, theirs in zip(first.columns, first.dtypes, frame.dtypes, strict=True):
        if ours != theirs and not all(map(pd.api.types.is_numeric_dtype, (ours, theirs))):
            kinds = (
                f"levels {listing(each.categories)}" if each == "category" else each
                for each in (ours, theirs)
            )
            refuse("{!r} has {} in table 1 and {} in table {}".format(name, *kinds, number))
    if (gaps := frame.isna().to_numpy() != first.isna().to_numpy()).any():
        row, column = np.argwhere(gaps)[0]
        refuse(
            f"{first.columns.tolist()[column]!r} is missing in row {first.index[row]} of only one of the "
            f"tables 1 and {number}. Pass only the completed tables"
        )
    return frame


def _differences(first: pd.DataFrame, frame: pd.DataFrame) -> np.ndarray:
    """A mask of the cells. The two have their gaps in the same ones."""
    return (first.ne(frame) & first.notna()).to_numpy(dtype=bool, na_value=False)
