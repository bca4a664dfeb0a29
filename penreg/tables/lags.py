"""Columns that hold another's value from some rows, or some periods, before."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from penreg.messages import shown, typed
from penreg.tables.columns import Column
from penreg.tables.periods import Spacing
from penreg.tables.table import Table


class Lag(NamedTuple):
    """`column`, which may be another lag, `k` periods earlier among the rows that agree in the columns `by`.

    Without a `time`, each row is a period.
    """

    column: str
    k: int
    by: tuple[str, ...] = ()
    time: Spacing | None = None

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


def with_time(lags: Mapping[str, Lag], table: Table, time: str) -> dict[str, Lag]:
    """Return lags that count the periods of a column, at the spacing that it has within their groups."""
    column = table.read([time])[time]
    spacings = {
        by: Spacing.learn(time, column, group_codes(table, by)) for by in {lag.by for lag in lags.values()}
    }
    return {name: lag._replace(time=spacings[lag.by]) for name, lag in lags.items()}


def group_codes(table: Table, by: Iterable[str]) -> np.ndarray:
    """Number the combinations of some columns' values. A row that lacks one of them gets -1."""
    codes, known = np.zeros(len(table), dtype=np.int64), np.ones(len(table), dtype=bool)
    for column in table.read(by).values():
        own, distinct = pd.factorize(column.values, use_na_sentinel=False)
        codes = pd.factorize(codes * len(distinct) + own)[0] if codes.any() else own
        if column.missing is not None:
            known &= ~column.missing
    return np.where(known, codes, -1)


def read_lagged(
    table: Table, names: Iterable[str], lags: Mapping[str, Lag]
) -> tuple[dict[str, Column], dict[str, np.ndarray]]:
    """Read columns, some of which are lags. Also return, for each lag, the first rows of its groups.

    A table that has a column of a lag's own name gives that lag itself, so one row can be predicted.
    Where a row's group or time is missing, or the earlier period is absent, the lag is a missing value.
    """
    if not lags:
        return table.read(names), {}
    names = list(names)
    columns = table.read(name for name in names if name not in lags)
    leading: dict[str, np.ndarray] = {}
    panels: dict[tuple[str, ...], _Panel] = {}

    def read(name: str) -> Column:
        if name not in columns and (name not in lags or name in table.positions):
            columns.update(table.read([name]))
        elif name not in columns:
            source, k, by, time = lags[name]
            if by not in panels:
                panels[by] = _Panel(table, by, time)
            earlier, leading[name] = panels[by].earlier(k)
            columns[name] = _shifted(read(source), earlier)
            if source in leading:
                leading[name] |= (earlier >= 0) & leading[source][earlier]
        return columns[name]

    wanted = {name: read(name) for name in names}
    return wanted, {name: leading[name] for name in wanted if name in leading}


class _Panel:
    """The `rows` that have a group and a time, sorted by both, and the time `elapsed` in their groups."""

    def __init__(self, table: Table, by: tuple[str, ...], time: Spacing | None) -> None:
        groups, self.n_rows, self.time = group_codes(table, by), len(table), time
        if time and (column := table.read([time.column])[time.column]).missing is not None:
            groups[column.missing] = -1
        known = np.flatnonzero(groups >= 0)
        ticks = time.ticks(column.take(known)) if time and len(known) else known
        order = np.lexsort([ticks, groups[known]] if time else [groups[known]])
        self.rows, positions = known[order], np.arange(len(known))
        groups, ticks = groups[self.rows], ticks[order] if time else positions
        firsts = np.maximum.accumulate(positions * (np.diff(groups, prepend=-1) > 0))
        self.elapsed = ticks - ticks[firsts]
        if time:
            self.distinct = np.sort(pd.unique(self.elapsed))
            self.group_keys = groups * len(self.distinct)
            self.keys = self.group_keys + np.searchsorted(self.distinct, self.elapsed)
            if len(repeats := np.flatnonzero(np.diff(self.keys) == 0)):
                raise _repeated_period(table, self.rows[repeats[0] :], by, time.column)

    def earlier(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the row k periods before each, or -1; and where that is before the group's first period."""
        back = min(k * (self.time.step if self.time else 1), int(self.elapsed.max(initial=0)) + 1)
        wanted = self.elapsed - back
        if self.time:
            found = np.searchsorted(self.keys, self.group_keys + np.searchsorted(self.distinct, wanted))
        else:
            found = (np.arange(len(wanted)) - back).clip(0)
        earlier, leading = np.full(self.n_rows, -1), np.zeros(self.n_rows, dtype=bool)
        earlier[self.rows] = np.where(self.elapsed[found] == wanted, self.rows[found], -1)
        leading[self.rows] = wanted < 0
        return earlier, leading


def _repeated_period(table: Table, rows: np.ndarray, by: tuple[str, ...], time: str) -> ValueError:
    shared = " and ".join(f"{name!r} is {shown(table.series(name).iloc[rows[0]])}" for name in (*by, time))
    return ValueError(
        f"Rows {shown(table.index[rows[0]])} and {shown(table.index[rows[1]])} are in the same period: "
        f"{shared}. A lag needs one row for each period. In a panel, name the unit in the lag's by=; "
        "otherwise merge or drop the repeated rows."
    )


def _shifted(column: Column, earlier: np.ndarray) -> Column:
    missing = (earlier < 0) | (False if column.missing is None else column.missing[earlier])
    values = column.values[earlier]
    if column.kind not in ("number", "bool"):
        values[missing] = -1
    return replace(column, values=values, missing=missing if missing.any() else None)
