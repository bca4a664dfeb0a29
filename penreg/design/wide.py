"""The dot on a wide table, whose runs of ordinary numeric columns are handled a run at a time.

The formula is read on a narrow table, in which the first column of each run stands for it. If that column
ends up as just a term of its own, so would the others, and they are put in beside it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import fields, replace
from functools import cache, partial
from itertools import accumulate, count, pairwise
from typing import Any

import numpy as np

from penreg.design.formula_design import FormulaDesign
from penreg.design.observations import Observations
from penreg.design.terms import Term
from penreg.design.variables import Numeric, Variable
from penreg.formula.expression import Expression
from penreg.formula.limits import check_matrix
from penreg.tables import misreads
from penreg.tables.table import Table

SHORTEST_RUN = 64
Runs = dict[str, tuple[list[str], np.ndarray]]  # by its first column's name: a run's names and values


def narrowed(table: Table, named: Collection[str]) -> tuple[Table, Runs] | None:
    """Return the narrow table and the runs, if there are any. The `named` columns are in none."""
    frame, names = table.frame, table.names
    if frame is None or len(table.positions) < len(names) or not len(table):
        return None
    kinds = {
        dtype: dtype.char if isinstance(dtype, np.dtype) and dtype.kind in "fiu" else ""
        for dtype in set(frame.dtypes)
    }
    types = np.array([*map(kinds.get, frame.dtypes.tolist())])
    types[[table.positions[name] for name in (*named, "Intercept") if name in table.positions]] = ""
    types[np.flatnonzero(types != "")[: misreads.SUMMED_COLUMNS]] = ""  # they may show a row of totals
    types[[j for j, name in enumerate(names) if misreads.is_name_of_index(name)]] = ""
    runs, kept = {}, np.ones(len(names), dtype=bool)
    for start, stop in _long_runs(types):
        values = frame.iloc[:, start:stop].to_numpy()
        # A column with a gap, an infinity or a code for a missing genotype needs a decision or a message.
        is_float = values.dtype.kind == "f"
        ordinary = np.isfinite(values.sum(axis=0)) if is_float else ~misreads.may_lack_calls(values)
        for first, last in _long_runs(np.where(ordinary, "x", "")):
            runs[names[start + first]] = names[start + first : start + last], values[:, first:last]
            kept[start + first + 1 : start + last] = False
    return (Table(frame.iloc[:, kept]), runs) if runs else None


def _long_runs(marks: np.ndarray) -> list[tuple[int, int]]:
    edges = [0, *(np.flatnonzero(marks[1:] != marks[:-1]) + 1).tolist(), len(marks)]
    return [(start, stop) for start, stop in pairwise(edges) if stop - start >= SHORTEST_RUN and marks[start]]


def widened(narrow: Observations, table: Table, runs: Runs) -> Observations | None:
    """Return the observations of the whole table, or None if the formula does more than add the runs."""
    design = narrow.design
    assert isinstance(design, FormulaDesign)
    users = [label for label, names in design.term_variables.items() if not runs.keys().isdisjoint(names)]
    if users != list(runs) or narrow.shaping or not isinstance(narrow.exog, np.ndarray):
        return None
    n_columns = design.n_columns + sum(len(names) - 1 for names, _ in runs.values())
    check_matrix(len(narrow.index), n_columns)
    exog = np.empty((len(narrow.index), n_columns), order="F")
    rows = slice(None) if narrow.kept.all() else narrow.kept

    terms: dict[str, range] = {}
    names: list[str] = []
    for label, columns in design.terms.items():
        at, (own, values) = len(names), runs.get(label, (design.names[columns.start : columns.stop], None))
        names += own
        exog[:, at : len(names)] = (
            narrow.exog[:, columns.start : columns.stop] if values is None else values[rows]
        )
        if values is None:
            terms[label] = range(at, len(names))
        else:
            terms.update(zip(own, map(range, count(at), count(at + 1)), strict=False))
    added = n_columns - design.n_columns
    if len(set(names)) < n_columns or len(terms) < len(design.terms) + added:
        return None
    wide = FormulaDesign.__new__(FormulaDesign)
    # These would otherwise be worked out a column at a time.
    vars(wide).update(terms=terms, names=names, signs=None, shaped=[])
    if design.scale_groups is None:
        vars(wide).update(scale_groups=None)
    given: dict[str, Any] = {each.name: getattr(design, each.name) for each in fields(design)}
    parts = cache(partial(_one_by_one, design, {label: own for label, (own, _) in runs.items()}))
    given.update(predictors=_Deferred(parts, 0), layout=_Deferred(parts, 1))
    FormulaDesign.__init__(wide, **given)
    return replace(narrow, exog=exog, design=wide, table=table)


def _one_by_one(narrow: FormulaDesign, runs: dict[str, list[str]]) -> tuple[list[Variable], list[Term]]:
    """Return the predictors and the layout of the whole table."""
    parts: list[list[Variable]] = [
        [Numeric(Expression.of_column(name)) for name in runs.get(each.expression.label, ())] or [each]
        for each in narrow.predictors
    ]
    starts = [0, *accumulate(map(len, parts))]
    layout = [
        Term(tuple(starts[j] + k for j in term.variables), term.codings)
        for term in narrow.layout
        for k in range(len(parts[term.variables[0]]))
    ]
    return [each for part in parts for each in part], layout


class _Deferred(Sequence[Any]):
    """One of some lists that are made on first use. A fit needs no object for each column; `predict` does."""

    def __init__(self, make: Callable[[], Sequence[list[Any]]], which: int) -> None:
        self.make, self.which = make, which

    def __getitem__(self, position: Any) -> Any:
        return self.make()[self.which][position]

    def __iter__(self) -> Iterator[Any]:
        return iter(self[:])

    def __len__(self) -> int:
        return len(self.make()[self.which])

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self[:],)
