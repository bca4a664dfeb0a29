"""Signs that a file was not read as its author meant, and what to pass to read_csv instead."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from penreg.design.columns import Column
from penreg.design.messages import shown, suggestion, typed, warn

_UNNAMED = re.compile(r"Unnamed: \d+")
_ROW_NUMBER = re.compile(r"(?i)id|.*[_. ]id|index|row_?(names?|number|num)?")
_TOTAL = re.compile(r"(?i)\W*(grand\s*)?(totals?|sum|all)\W*")
_SEPARATORS = {
    ";": "sep=';' (and decimal=',' if it has decimal commas)",
    "\t": r"sep='\t'",
    "|": "sep='|'",
    ",": "sep=','",
}


def explain_absence(name: str, names: Sequence[str], frame: pd.DataFrame) -> str:
    """Return a sentence, with a leading space, on why a table may lack the column."""
    for other in names:
        if other != name and other.strip().strip("\"'\ufeff") == name:
            cure = "str.strip()" if other.strip() == name else "str.strip(' \"\\'\\ufeff')"
            return (
                f" It has {other!r}, with spaces or quotes around the header: "
                f"remove them with data.columns = data.columns.{cure}."
            )
    if name in frame.index.names:
        return " That is the name of its index: use data.reset_index()."
    for header in names[:3]:
        if header.lower().startswith("sep="):
            return (
                f" The file starts with the line {header!r}: pass skiprows=1 and that separator to read_csv."
            )
        if option := _separator_cure(name, header):
            return (
                f" Its header {header[:60]!r} holds several names, so the separator was wrong: pass "
                f"{option} to read_csv."
            )
    top = frame.iloc[:20, :200]
    for label, row in zip(top.index, top.to_numpy(dtype=object), strict=True):
        cells = [
            cell
            for cell in (*(label if isinstance(label, tuple) else [label]), *row)
            if isinstance(cell, str)
        ]
        if any(cell.strip() == name or _separator_cure(name, cell) for cell in cells):
            return (
                " That name is in one of its first rows, so the file has a title line above its header: "
                "pass skiprows= or header= to read_csv."
            )
    if len(names) > 1 and all(re.fullmatch(r"-?\d+(\.\d+)+", other) for other in names[:2]):
        return (
            " Its headers look like data: if the file has no header, pass header=None and names= to read_csv."
        )
    return suggestion(name, names)


def _separator_cure(name: str, line: str) -> str | None:
    for separator, cure in _SEPARATORS.items():
        if separator in line and name in (part.strip(" \"'") for part in line.split(separator)):
            return cure
    return r"sep=r'\s+'" if len(line.split()) > 2 and "  " in line and name in line.split() else None


def check_alignment(frame: pd.DataFrame) -> None:
    """Notice rows that end in a separator: read_csv makes the first field an index and shifts the rest."""
    index = frame.index
    if frame.empty or any(index.names) or index.equals(pd.RangeIndex(len(frame))):
        return
    if not pd.isna(frame.iloc[:1, -1]).all() or not frame.iloc[:, -1].isna().all():
        return
    message = (
        f"The last column, {shown(frame.columns[-1])}, is empty and the table has an unnamed index. If the "
        "file's rows end in a separator, every column is shifted under the wrong header: pass "
        "index_col=False to read_csv. Otherwise drop the empty column."
    )
    if index.dtype.kind not in "iu":
        raise ValueError(message)
    warn(message)  # filtering or shuffling leaves such an index too


def check_not_empty(name: str, column: Column) -> None:
    """Refuse a column that has no value at all."""
    if column.missing is not None and column.missing.all():
        cause = (
            " A separator at the end of each line makes such a column." if _UNNAMED.fullmatch(name) else ""
        )
        raise ValueError(f"Column {name!r} is missing in every row.{cause} {_removal(name)}")


def warn_of_lost_rows(columns: Mapping[str, Column], kept: np.ndarray) -> None:
    """Warn if gaps cost most of the rows that hold anything, as when a level "None" was read as a gap."""
    gaps = {name: column.missing for name, column in columns.items() if column.missing is not None}
    empty = np.logical_and.reduce(list(gaps.values())).sum() if len(gaps) == len(columns) else 0
    n_rows, n_kept = len(kept) - empty, np.count_nonzero(kept)
    if not gaps or 2 * n_kept >= n_rows:
        return
    worst = max(gaps, key=lambda name: np.count_nonzero(gaps[name]))
    cure = (
        ' If "None" or "NA" is one of its levels, pass keep_default_na=False to read_csv, or fill it in.'
        if columns[worst].kind == "text"
        else " Fill it in or leave it out to keep more rows."
    )
    warn(
        f"Only {n_kept:,} of {n_rows:,} rows are complete, and the rest are dropped. Column {worst!r} is "
        f"missing in {np.count_nonzero(gaps[worst]) - empty:,}.{cure}"
    )


def check_dotted(name: str, column: Column) -> None:
    """Notice a saved index or a row number that the dot took as a predictor."""
    if _UNNAMED.fullmatch(name):
        cause = "is a saved index (pass index_col=0 to read_csv)" if name.endswith(" 0") else "has no header"
        raise ValueError(f"Column {name!r} {cause}, and the dot would make it a predictor. {_removal(name)}")
    values = column.values
    if column.whole and _ROW_NUMBER.fullmatch(name) and len(values) >= 10 and pd.Index(values).is_unique:
        warn(f"Column {name!r} looks like an ID, and the dot makes it a predictor. {_removal(name)}")


def _removal(name: str) -> str:
    return f"Drop it, or write - {typed(name)} after the dot."


def check_repeated_header(columns: Mapping[str, Column], index: pd.Index) -> None:
    """Refuse a row that holds each column's own name."""
    rows: np.ndarray | bool = True
    for name, column in columns.items():
        if column.kind != "text" or name not in column.labels:
            return
        rows = rows & (column.values == column.labels.get_loc(name))
    if len(columns) > 1 and np.any(rows):
        raise ValueError(
            f"Row {shown(index[np.argmax(rows)])} repeats the header, which turns every column into text. "
            "Remove such rows from the file, or pass skiprows= to read_csv."
        )


def check_totals(columns: Mapping[str, Column], frame: pd.DataFrame, kept: np.ndarray) -> None:
    """Refuse a last complete row that is the sum of the rows above it."""
    numeric = [name for name, column in columns.items() if column.kind == "number"][:20]
    last = len(kept) - 1 - int(np.argmax(kept[::-1]))
    sums = [name for name in numeric if _is_sum(columns[name], last)]
    if not sums:
        return
    cells = [frame.index[last], *frame.iloc[last, :50]]
    named = any(isinstance(cell, str) and _TOTAL.fullmatch(cell) for cell in cells)
    if named or (last >= 6 and len(sums) >= min(len(numeric), 3)):
        raise ValueError(
            f"Row {shown(frame.index[last])} looks like a row of totals: its {sums[0]!r} is the sum of the "
            "rows above. Drop the row, or pass skipfooter= to read_csv."
        )


def _is_sum(column: Column, row: int) -> bool:
    above, total = column.values[:row], float(column.values[row])
    if total == 0 or (column.missing is None and abs(total) < abs(above[:100].sum(dtype=float)) / 1e3):
        return False
    added = np.nansum(above, dtype=float) if column.missing is not None else above.sum(dtype=float)
    return bool(abs(added - total) <= 1e-4 * abs(total) and np.count_nonzero(above) >= 3)
