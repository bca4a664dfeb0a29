"""Missing values: which rows are complete, and what stands in under missing="impute"."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from penreg import checks
from penreg.messages import listing, shown, typed
from penreg.tables import times
from penreg.tables.columns import Column, Level, read_column

MissingRows = Iterable[tuple[str, np.ndarray]]  # a column's name, and the numbers of rows that lack it


def check_missing_option(missing: object) -> None:
    checks.choice("missing", missing, ("drop", "raise", "impute"))


def missing_in(columns: Mapping[str, Column]) -> Iterator[tuple[str, np.ndarray]]:
    return (
        (name, np.flatnonzero(each.missing)) for name, each in columns.items() if each.missing is not None
    )


def complete_rows(
    incomplete: MissingRows, index: pd.Index, missing: str
) -> tuple[np.ndarray, dict[str, int]]:
    """Return the mask of rows with no missing value, and the number of missing values by column."""
    kept = np.ones(len(index), dtype=bool)
    counts: dict[str, int] = {}
    for name, rows in incomplete:
        if len(rows):
            if missing == "raise":
                raise ValueError(
                    f"{name!r} is missing (NaN) in row {shown(index[rows[0]])}. Fill it in, or pass "
                    'missing="drop" to leave such rows out, or missing="impute" to keep those that lack a '
                    "predictor."
                )
            kept[rows] = False
            counts[name] = counts.get(name, 0) + len(rows)
    return kept, counts


def check_some_rows(kept: np.ndarray, dropped: Mapping[str, int]) -> None:
    if not len(kept):
        raise ValueError("The data has no rows.")
    if dropped and not kept.any():
        check_none_empty([name for name, count in dropped.items() if count == len(kept)])
        worst = sorted(dropped, key=dropped.__getitem__, reverse=True)[:3]
        counts = ", ".join(f"{name!r} in {dropped[name]}" for name in worst)
        raise ValueError(
            f"None of the {len(kept)} rows is complete: values are missing for {counts}. Fill or drop these, "
            'or pass missing="impute".'
        )


def check_none_empty(empty: list[str], rows: str = "every row") -> None:
    """Refuse the columns that have no value, all in one message."""
    if not empty:
        return
    unnamed = any(name.startswith("Unnamed: ") for name in empty)
    cause = " A separator at the end of each line makes such a column." if unnamed else ""
    if len(empty) == 1:
        raise ValueError(
            f"Column {empty[0]!r} is missing in {rows}.{cause} Drop it, or leave it out of the formula: "
            f"write - {typed(empty[0])} after the dot."
        )
    raise ValueError(
        f"Each of {len(empty):,} columns is missing in {rows}: {listing(empty, 100)}.{cause} Drop them, as "
        "data.dropna(axis=1, how='all') does."
    )


_TIME_TYPES = {"date": pd.Timestamp, "duration": pd.Timedelta}


class Fill(NamedTuple):
    """A column's median or commonest value. `time` is "date" or "duration" if `value` spells one."""

    value: Level
    time: str = ""

    @classmethod
    def of(cls, column: Column) -> Fill:
        """Learn from rows that have a value."""
        if column.kind == "number":
            return cls(median(column.values))
        if column.kind == "date":
            values = times.as_pandas(column.series())
            return cls(str(values.median()), "duration" if times.is_duration(values) else "date")
        column = column.as_category()  # so that a tie does not depend on the order of the rows
        return cls(column.levels()[int(np.bincount(column.values).argmax())])

    def parsed(self) -> Any:
        return _TIME_TYPES[self.time](self.value) if self.time else self.value

    def into(self, column: Column, absent: np.ndarray) -> Column:
        """Return the column with this value in the `absent` rows."""
        value = self.parsed()
        if absent.all():  # such a column has no type of its own
            return read_column(pd.Series([value] * len(absent)), "the imputed value")
        if column.kind in ("number", "bool") and isinstance(value, int | float):
            whole = column.values.dtype.kind != "f" and float(value).is_integer()
            values = np.where(absent, np.int64(value) if whole else value, column.values)
            return replace(column, values=values) if whole else Column("number", values, whole=column.whole)
        if column.kind == "number":
            column = replace(column, missing=absent).as_category()
        labels, levels = column.labels, column.levels()
        if self.time:
            labels = pd.Index(times.as_pandas(labels))
            if (zone := getattr(labels, "tz", None)) is not None and value.tz is not None:
                value = value.tz_convert(zone)
        elif value in levels:
            return replace(column, values=np.where(absent, levels.index(value), column.values), missing=None)
        values = np.where(absent, np.intp(len(labels)), column.values)
        kind = "date" if self.time else column.kind
        return replace(column, kind=kind, values=values, missing=None, labels=pd.Index([*labels, value]))


def median(values: np.ndarray, n_zeros: int = 0) -> float:
    """Return the median of some values and of `n_zeros` zeros besides."""
    count = len(values) + n_zeros
    if 2 * n_zeros > count:
        return 0.0
    middle = [(count - 1) // 2, count // 2]
    low, high = np.partition(np.append(values, np.zeros(n_zeros)), middle)[middle].tolist()
    return float(low if low == high else low / 2 + high / 2)


def column_medians(exog: Any, rows: np.ndarray | None = None) -> np.ndarray:
    """Return each column's median over masked rows, or NaN if it has no value. A sparse matrix stays so."""
    n_rows = exog.shape[0] if rows is None else np.count_nonzero(rows)
    medians = np.full(exog.shape[1], np.nan)
    for j in range(exog.shape[1]):
        if not sparse.issparse(exog):
            values = exog[:, j] if rows is None else exog[rows, j]
        else:
            stored = slice(exog.indptr[j], exog.indptr[j + 1])
            values = exog.data[stored] if rows is None else exog.data[stored][rows[exog.indices[stored]]]
        known, n_zeros = values[~np.isnan(values)], int(n_rows) - len(values)
        if len(known) + n_zeros:
            medians[j] = median(known, n_zeros)
    return medians


def imputed_matrix(exog: Any, medians: np.ndarray, indicated: list[int]) -> Any:
    """Return a matrix with medians in place of NaN, followed by an indicator for each `indicated` column."""
    if isinstance(exog, np.ndarray):
        absent = np.isnan(exog)
        if not indicated and not absent.any():
            return exog
        width = exog.shape[1]
        result = np.empty((len(exog), width + len(indicated)), order="F")
        result[:, :width], result[:, width:] = exog, absent[:, indicated]
        np.copyto(result[:, :width], medians, where=absent)
        return result
    absent = np.isnan(exog.data)
    values = np.where(absent, np.repeat(medians, np.diff(exog.indptr)), exog.data)
    filled, flags = (
        sparse.csc_array((each, exog.indices, exog.indptr), exog.shape) for each in (values, 1.0 * absent)
    )
    result = sparse.csc_array(sparse.hstack([filled, flags[:, indicated]], format="csc"))
    result.eliminate_zeros()
    return result
