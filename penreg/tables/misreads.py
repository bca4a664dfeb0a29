"""Signs that a table does not hold what its author meant, and what to pass to read_csv instead."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg.messages import listing, shown, typed, warn
from penreg.tables import times
from penreg.tables.columns import Column, Kind, Level, level_order
from penreg.tables.missing import check_none_empty
from penreg.tables.table import Table

_UNNAMED = re.compile(r"Unnamed: \d+")
_MISSING_CALLS = (-128, -127, -9, 255)  # as readers of genotype files store them
_ROW_NUMBER = re.compile(r"(?i)id|.*[_. ]id|index|row_?(names?|number|num)?")


def check_alignment(frame: pd.DataFrame | None) -> None:
    """Notice rows that end in a separator: read_csv makes the first field an index and shifts the rest."""
    if frame is None:
        return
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


def warn_of_padded_fields(names: list[str]) -> None:
    """Notice a space after each separator, which read_csv keeps in every header and in all text."""
    if len(names) > 1 and not names[0].startswith(" ") and all(name.startswith(" ") for name in names[1:]):
        warn(
            f"Every header but the first starts with a space, such as {names[1]!r}, and so will all text. "
            "Pass skipinitialspace=True to read_csv."
        )


def warn_of_lost_rows(columns: Mapping[str, Column], kept: np.ndarray) -> None:
    """Warn if most of the rows that hold anything are dropped, as when a level "None" was read as NaN."""
    missing = {name: column.missing for name, column in columns.items() if column.missing is not None}
    empty = np.logical_and.reduce(list(missing.values())).sum() if len(missing) == len(columns) else 0
    n_rows, n_kept = len(kept) - empty, np.count_nonzero(kept)
    if not missing or 2 * n_kept >= n_rows:
        return
    worst = max(missing, key=lambda name: np.count_nonzero(missing[name]))
    advice = (
        ' If "None" or "NA" is one of its levels, pass keep_default_na=False to read_csv. Otherwise fill '
        'it in or, for a predictor, pass missing="impute".'
        if columns[worst].kind == "text"
        else ' To keep more rows, fill it in, leave it out or, for a predictor, pass missing="impute".'
    )
    warn(
        f"Only {n_kept:,} of {n_rows:,} rows are complete, and the rest are dropped. Column {worst!r} is "
        f"missing in {np.count_nonzero(missing[worst]) - empty:,}.{advice}"
    )


def is_name_of_index(name: str) -> bool:
    """Tell quickly whether `check_dotted` may have something to say of a column of this name."""
    return name[-2:].lower() == "id" or (name[:3].lower() in ("unn", "ind", "row"))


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


_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₩₹]|USD|EUR|GBP|CHF)"
_DIGITS = r"(?:\d[\d.,'\u2019_\s]*|[.,]\d+)(?:[eE][-+]?\d+)?"
_NUMBER = re.compile(
    rf"[\s'\"=(]*[-+\u2212\u2013]?\s*{_CURRENCY}?\s*[-+]?{_DIGITS}(?:%|{_CURRENCY})?[-)\"'\s]*"
)
_MEASUREMENT = re.compile(r"\s*[-+<>]?\d+(?:[.,]\d+)?\s*[^\W\d]{1,5}\s*|\s*[-+]?\d+[.,]\d+\s*\D{1,8}")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(?i)\s*(?:\d{{4}}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d\d(?:\d\d)?|\d\d?[- ]{_MONTH}[-, ]+\d{{2,4}}"
    rf"|{_MONTH} \d\d?,? \d{{4}}|\d\d?:\d\d:\d\d)(?:[T\s,].*)?"
)
# Signs such as + - < > % # $ carry meaning, except for a hyphen that trails a word.
_MARK = r"""[\s.,;:*?!'"`_/\\|~^()\[\]]"""
_OUTER_MARKS = re.compile(rf"^{_MARK}++(?!\d)|(?<!{_MARK}){_MARK}+$|(?<=[a-z]{{4}})-$")
_JOINER = re.compile(r"(?<=[^\W\d_])[-_.,* ]+(?=[^\W\d_])")
_MARKUP = re.compile(r"\x1b\[[\d;]*m|</?[a-z]+ ?/?>|&nbsp;|[\x00-\x08\x0e-\x1f]")
_PLAIN_MARKS = {
    **dict.fromkeys([0xAD, 0x200B, 0x200C, 0x200D, 0x200E, 0x200F, 0x2060, 0xFEFF]),  # these are invisible
    **dict.fromkeys([0x2010, 0x2011, 0x2013, 0x2014, 0x2212], "-"),
    **dict.fromkeys([0x2018, 0x2019], "'"),
    **dict.fromkeys([0x201C, 0x201D], '"'),
}
_MAX_CHECKED = 2000


def check_factor(name: str, kind: Kind, counts: Mapping[Level, int], is_column: bool) -> None:
    """Notice values that become a factor without being asked to, and are dates or numbers."""
    if kind == "date":
        raise date_error(name, min(counts, key=level_order), is_column=is_column)
    if is_column and kind == "text":
        check_text(name, counts)
    if is_column and kind in ("text", "category"):
        warn_of_labelled_numbers(name, counts)


def check_text(name: str, counts: Mapping[Level, int]) -> None:
    """Refuse text that should not get a dummy per value. `counts` gives the rows that hold each value."""
    values = list(counts)
    sample = {str(value): counts[value] for value in values[:: 1 + len(values) // _MAX_CHECKED]}
    advice = f"drop it, or write C({typed(name)}) to give each value a level.{_under_dot(name)}"
    dates = [value for value in sample if _DATE.fullmatch(value)]
    if _are_most(dates, sample):
        raise date_error(name, dates[0], is_text=True)
    numbers = [value for value in sample if _NUMBER.fullmatch(value)]
    if not _are_most(numbers, sample):
        # A few values such as "10mg" are doses or classes; dozens are measurements with their unit.
        measured = [value for value in sample if _MEASUREMENT.fullmatch(value) or _NUMBER.fullmatch(value)]
        numbers = measured if len(measured) > max(30, 0.9 * len(sample)) else []
    if numbers:
        raise ValueError(
            f"Column {name!r} is text, but mostly numbers{_cause(name, numbers, values)}. "
            f"Remove any units or symbols and convert it (pd.to_numeric), {advice}"
        )


def check_identifier(name: str, counts: Mapping[Level, int]) -> None:
    """Refuse a factor that the dot brought in, if nearly every row has its own level."""
    rows = sum(counts.values())
    if rows >= 8 and len(counts) > 0.85 * rows:
        raise ValueError(
            f"Column {name!r} looks like an ID: it has {len(counts):,} different values in {rows:,} rows, "
            f"such as {next(iter(counts))!r}. Drop it (. - {typed(name)}), or write . - {typed(name)} + "
            f"C({typed(name)}) to give each value a level."
        )


def warn_of_near_identifier(name: str, counts: Mapping[Level, int]) -> None:
    """Warn of a factor in which about half of the rows, or more, are alone in their level."""
    rows = sum(counts.values())
    if len(counts) >= 20 and 2 * len(counts) > rows:
        alone = [level for level, count in counts.items() if count == 1]
        if len(alone) >= 0.4 * rows:
            warn(
                f"Column {name!r} is nearly an ID: {len(alone):,} of {rows:,} rows have a value of their "
                f"own, such as {alone[0]!r}, which says nothing of other rows. Leave it out (. - "
                f"{typed(name)}), merge its rare values, or write C({typed(name)}) in its place to keep a "
                "level for each."
            )


def warn_of_labelled_numbers(name: str, counts: Mapping[Level, int]) -> None:
    """Warn of a factor whose levels are many numbers and a few labels, such as "75 or over"."""
    if len(counts) <= 10:
        return
    labels = list(
        islice((each for each in counts if isinstance(each, str) and not _NUMBER.fullmatch(each)), 6)
    )
    if 0 < len(labels) <= 5 and len(counts) - len(labels) >= max(10, 4 * len(labels)):
        warn(
            f"Column {name!r} holds numbers apart from {listing(labels)}, so it is read as a factor of "
            f"{len(counts):,} levels. Give each label a number and convert the column (pd.to_numeric), or "
            f"write C({typed(name)}) to keep a level for each value.{_under_dot(name)}"
        )


def date_error(name: str, example: object, *, is_column: bool = True, is_text: bool = False) -> ValueError:
    """Return the error for dates used as they stand. If `name` is no column, it is a term."""
    term, parse = typed(name) if is_column else name, ""
    if is_text and not times.is_iso_text(example):
        function = (
            "pd.to_timedelta" if re.match(r"\s*\d+:", str(example)) else "pd.to_datetime and its format="
        )
        parse = f" They are text, so first convert the column with {function}."
    return ValueError(
        f"Column {name!r} holds dates or times, such as {example!r}.{parse} Write as.numeric({term}) to "
        f"count days, or C({term}) to give each value a level, or drop it."
        + (_under_dot(name) if is_column else "")
    )


def _under_dot(name: str) -> str:
    return f" If the formula has a dot, also write - {typed(name)} after it."


def warn_of_lookalikes(name: str, levels: tuple[Level, ...]) -> None:
    """Warn of levels that differ only in case, spaces, a stray mark or how a letter is encoded."""
    groups = defaultdict(list)
    for level in levels:
        if isinstance(level, str):
            groups[_without_marks(level)].append(level)
    alike = [level for group in groups.values() if len(group) > 1 for level in group]
    if alike:
        escaped = [ascii(level) for level in alike if level != unicodedata.normalize("NFC", level)]
        warn(
            f"{name!r} has levels that differ only in case, spaces, a stray mark or Unicode form: "
            f"{listing(alike)}{f' (one is encoded {escaped[0]})' if escaped else ''}. They are kept "
            "apart. To merge them, use .replace(), or clean the column with "
            ".str.normalize('NFKC').str.strip(' .,;*').str.lower()."
        )


def _without_marks(level: str) -> str:
    if level.isascii() and level.isalnum():
        return level.lower()
    text = " ".join(
        unicodedata.normalize("NFKC", _MARKUP.sub("", level) or level).translate(_PLAIN_MARKS).split()
    )
    core = _JOINER.sub("", _OUTER_MARKS.sub("", text))
    # A mark is part of a short code or of a number, as in the grade A* or the dose .5.
    return (core if sum(map(str.isalpha, core)) >= 2 else text).casefold()


def _are_most(some: list[str], counts: Mapping[str, int]) -> bool:
    by_row = 2 * sum(counts[value] for value in some) > sum(counts.values())
    return by_row or (len(some) >= 5 and 2 * len(some) > len(counts))


def _cause(name: str, numbers: list[str], values: list[Level]) -> str:
    if name in values:
        return f": it holds its own name, {name!r}, so the file repeats its header"
    for pattern, cause in [
        (
            r"[^,.]*\d,(\d{1,2}|\d{4,})\D*|\D*0,\d+|.*\.\d{3},\d+",
            "decimal commas: pass decimal=',' to read_csv",
        ),
        (
            r".*\d,\d{3}\b.*",
            "thousands separators or decimal commas: pass thousands=',' or decimal=',' to read_csv",
        ),
        (
            r".*\d['\u2019\s.]\d{3}\b.*[.,]\d+|.*\d['\u2019\s]\d{3}",
            "thousands separators: pass thousands= to read_csv",
        ),
    ]:
        if example := next((value for value in numbers if re.fullmatch(pattern, value)), None):
            return f", such as {example!r}, with {cause}"
    strays = [value for value in values if isinstance(value, str) and not _NUMBER.fullmatch(value)]
    if strays and len(strays) < len(numbers) + 3:
        return (
            f", such as {numbers[0]!r}, apart from {listing(strays, 3)}. Pass markers of missing values to "
            "read_csv as na_values=, and remove rows of totals, units or notes"
        )
    decorated = (value for value in numbers if not re.fullmatch(r"[-+]?[.\d]+([eE][-+]?\d+)?", value))
    return f", such as {next(decorated, numbers[0])!r}"


_TOTAL = re.compile(r"(?i)\W*(grand\s*)?(totals?|sum|all)\W*")
SUMMED_COLUMNS = 20  # the first numeric ones, in which a row of totals is looked for


class _Row(NamedTuple):
    """The last complete row, and the sums of the rows above it."""

    label: Any
    number: int
    named: bool  # whether a cell says "Total"
    values: np.ndarray
    above: np.ndarray


@dataclass(frozen=True)
class ColumnSums:
    """Those of consecutive blocks of rows add up, from first to last, to those of the whole.

    `sums` has a column for each of `names`, and a row each for the sum and the number of nonzero values.
    `empty` lists the columns of any type that have no value.
    """

    names: list[str]
    n_rows: int
    empty: list[str]
    sums: np.ndarray
    last: _Row | None

    @classmethod
    def of(
        cls, columns: Mapping[str, Column], table: Table, kept: np.ndarray, *, whole: bool = False
    ) -> ColumnSums:
        """Of a `whole` table, the last row's text is read only if its numbers are sums."""
        empty = [name for name, each in columns.items() if each.missing is not None and each.missing.all()]
        names = list(
            islice((name for name, each in columns.items() if each.kind == "number"), SUMMED_COLUMNS)
        )
        numbers = [columns[name] for name in names]
        if not kept.any():
            return cls(names, len(kept), empty, _sums(numbers, slice(None)), None)
        row = len(kept) - 1 - int(np.argmax(kept[::-1]))
        values, above = _sums(numbers, slice(row, row + 1))[0], _sums(numbers, slice(row))
        suspect = not whole or _are_sums(values, above).any()
        named = bool(suspect) and any(map(_TOTAL.fullmatch, table.text_in(slice(row, row + 1))))
        last = _Row(table.index[row], row, named, values, above)
        return cls(names, len(kept), empty, above + _sums(numbers, slice(row, None)), last)

    def __add__(self, later: ColumnSums) -> ColumnSums:
        if not self.n_rows or not later.n_rows:
            return self if self.n_rows else later
        names = [name for name in self.names if name in later.names]
        mine, theirs = self._of(names), later._of(names)
        last = mine.last
        if theirs.last is not None:
            last = theirs.last._replace(
                number=self.n_rows + theirs.last.number, above=mine.sums + theirs.last.above
            )
        still_empty = set(later.empty)
        empty = [name for name in self.empty if name in still_empty]
        return ColumnSums(names, self.n_rows + later.n_rows, empty, mine.sums + theirs.sums, last)

    def _of(self, names: list[str]) -> ColumnSums:
        """A column with no value in one block may have another type there."""
        at = [self.names.index(name) for name in names]
        last = self.last and self.last._replace(values=self.last.values[at], above=self.last.above[:, at])
        return ColumnSums(names, self.n_rows, self.empty, self.sums[:, at], last)

    def check(self) -> None:
        """Refuse empty columns, and a last complete row that is the sum of the rows above it."""
        check_none_empty(self.empty)
        if self.last is None:
            return
        label, number, named, values, above = self.last
        is_sum = _are_sums(values, above)
        if is_sum.any() and (named or (number >= 6 and is_sum.sum() >= min(len(values), 3))):
            raise ValueError(
                f"Row {shown(label)} looks like a row of totals: its {self.names[np.argmax(is_sum)]!r} is "
                "the sum of the rows above. Drop the row, or pass skipfooter= to read_csv."
            )


def _are_sums(values: np.ndarray, above: np.ndarray) -> np.ndarray:
    added, nonzero = above
    with np.errstate(all="ignore"):
        return (values != 0) & (np.abs(added - values) <= 1e-4 * np.abs(values)) & (nonzero >= 3)


def _sums(columns: list[Column], rows: slice) -> np.ndarray:
    sums = np.empty((2, len(columns)))
    with np.errstate(all="ignore"):
        for j, column in enumerate(columns):
            values = (
                column.values[rows] if column.missing is None else column.values[rows][~column.missing[rows]]
            )
            sums[:, j] = values.sum(dtype=float), np.count_nonzero(values)
    return sums


def may_lack_calls(values: np.ndarray) -> np.ndarray:
    """Mark the columns of integers that `check_genotypes` may refuse."""
    if values.dtype.char not in "bB":
        return np.zeros(values.shape[1], dtype=bool)
    return np.isin((values.min if values.dtype.char == "b" else values.max)(axis=0), _MISSING_CALLS)


def check_genotypes(name: str, values: np.ndarray) -> None:
    """Notice one-byte counts of alleles, 0, 1 and 2, among which some number stands for a missing call."""
    if values.dtype.char not in "bB" or not values.size:
        return
    extremes = np.atleast_1d((values.min if values.dtype.char == "b" else values.max)(axis=0))
    code = max(int(extremes.min()), int(extremes.max()), key=lambda each: abs(each - 1))
    if code not in _MISSING_CALLS and not (code == -1 and len(extremes) >= 20):
        return
    suspects = np.flatnonzero(extremes == code)[:20]
    found = set(np.unique(values.reshape(len(values), -1)[:, suspects]).tolist())
    if not ({1, 2} if code == -1 else {1}) <= found <= {0, 1, 2, code}:
        return
    message = (
        f"{name} holds {code} among counts of 0, 1 and 2, which looks like the code for a missing genotype. "
        f'Replace it, as in np.where(X == {code}, np.nan, X), and pass missing="impute". If it is a real '
        "value, convert with astype(float)."
    )
    if code != -1:
        raise ValueError(message)
    warn(message)  # a scale may well run from -1 to 2
