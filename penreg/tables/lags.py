"""Columns that hold another's value from some rows before."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from penreg.messages import typed
from penreg.tables.columns import Column
from penreg.tables.table import Table


class Lag(NamedTuple):
    """`column`, which may be another lag, `k` rows earlier among the rows that agree in the columns `by`."""

    column: str
    k: int
    by: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        by = ", ".join(map(typed, self.by))
        grouping = "" if not by else f", by={by}" if len(self.by) == 1 else f", by=c({by})"
        return f"lag({self.column}, {self.k}{grouping})"


def source_of(name: str, lags: Mapping[str, Lag]) -> str:
    """Return the column of the data that a lag comes from, or any other name as it is."""
    return source_of(lags[name].column, lags) if name in lags else name


def needed_lags(names: Iterable[str], lags: Mapping[str, Lag]) -> dict[str, Lag]:
    """Return the lags among these columns, and those that they are made from."""
    needed = {name: lags[name] for name in names if name in lags}
    return needed and needed_lags([lag.column for lag in needed.values()], lags) | needed


def check_no_lags(lags: Mapping[str, Lag]) -> None:
    for name in lags:
        raise ValueError(
            f"{name} cannot be computed on Dask data, since the earlier row may be in another partition. "
            "Make it a column with shift(), or call .compute() on the data."
        )


def read_lagged(
    table: Table, names: Iterable[str], lags: Mapping[str, Lag]
) -> tuple[dict[str, Column], dict[str, np.ndarray]]:
    """Read columns, some of which are lags. Also return, for each lag, the first rows of its groups.

    A table that has a column of a lag's own name gives that lag itself, so one row can be predicted.
    In a row whose group is missing, the lag is a missing value like any other.
    """
    if not lags:
        return table.read(names), {}
    names = list(names)
    columns = table.read(name for name in names if name not in lags)
    leading: dict[str, np.ndarray] = {}
    orders: dict[tuple[str, ...], tuple[np.ndarray, np.ndarray]] = {}

    def read(name: str) -> Column:
        if name not in columns and (name not in lags or name in table.positions):
            columns.update(table.read([name]))
        elif name not in columns:
            source, k, by = lags[name]
            if by not in orders:
                orders[by] = _grouped([read(each) for each in by], len(table))
            earlier = _earlier_rows(*orders[by], k)
            columns[name] = _shifted(read(source), earlier)
            leading[name] = (earlier < 0) | (leading[source][earlier] if source in leading else False)
            leading[name] &= _have_group([read(each) for each in by], len(table))
        return columns[name]

    wanted = {name: read(name) for name in names}
    return wanted, {name: leading[name] for name in wanted if name in leading}


def _have_group(keys: list[Column], n_rows: int) -> np.ndarray:
    known = (~key.missing for key in keys if key.missing is not None)
    return np.logical_and.reduce([np.ones(n_rows, dtype=bool), *known])


def _grouped(keys: list[Column], n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the row numbers, group after group, and the group of each. A row with no group is left out."""
    if not keys:
        return np.arange(n_rows), np.zeros(n_rows, dtype=int)
    known = np.flatnonzero(_have_group(keys, n_rows))
    values = [key.values[known] for key in keys]
    order = np.lexsort(values)
    changes = np.logical_or.reduce([each[order] != np.roll(each[order], 1) for each in values])
    rows = np.full(n_rows, -1)
    rows[: len(known)] = known[order]
    return rows, np.cumsum(changes)


def _earlier_rows(rows: np.ndarray, groups: np.ndarray, k: int) -> np.ndarray:
    earlier = np.full(len(rows), -1)
    later = k + np.flatnonzero(groups[k:] == groups[: max(len(groups) - k, 0)])
    earlier[rows[later]] = rows[later - k]
    return earlier


def _shifted(column: Column, earlier: np.ndarray) -> Column:
    missing = (earlier < 0) | (False if column.missing is None else column.missing[earlier])
    values = column.values[earlier]
    if column.kind not in ("number", "bool"):
        values[missing] = -1
    return replace(column, values=values, missing=missing if missing.any() else None)
