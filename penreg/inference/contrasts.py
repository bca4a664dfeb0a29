"""Pairs of rows, as differences in the design's columns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from penreg.design import Design, FormulaDesign, NewRows, Observations, Table, listing, suggestion


def differences(
    design: Design, known: Observations, a: Any, b: Any
) -> tuple[pd.Index, np.ndarray, np.ndarray, np.ndarray]:
    """The pairs' labels; the columns that differ; a less b in those, by pair; and a's offset less b's."""
    given = a, b
    if isinstance(design, FormulaDesign) or (isinstance(a, Mapping) and isinstance(b, Mapping)):
        a, b = _completed(design, known, Table(a), Table(b))
    first, second = _coded(design, "a", a), _coded(design, "b", b)
    sizes = len(first.index), len(second.index)
    if not min(sizes) or (sizes[0] != sizes[1] and min(sizes) > 1):
        raise ValueError(
            f"a has {sizes[0]} rows and b has {sizes[1]}. Give each as many, or one of them one."
        )
    if first.strata is not None and (first.strata != second.strata).any():
        raise ValueError("a and b are in different strata, whose baseline hazards have no fixed ratio.")
    if first.absorbed and second.absorbed and (first.absorbed.codes != second.absorbed.codes).any():
        raise ValueError(
            "a and b differ in an absorbed factor, whose effects have no intervals. Use C() for it."
        )
    changes = np.subtract(
        *(each.exog.toarray() if sp.issparse(each.exog) else each.exog for each in (first, second)),
        dtype=float,
    )
    columns, offsets = np.flatnonzero(changes.any(axis=0)), np.zeros(len(changes))
    if first.offset is not None:
        offsets += first.offset - second.offset
    longer = int(sizes[1] > sizes[0])
    index = (first, second)[longer].index
    if isinstance(given[longer], Mapping):
        index = _varying_values(Table(given[longer]), index)
    return index, columns, changes[:, columns], offsets


def _varying_values(rows: Table, default: pd.Index) -> pd.Index:
    varying = {name: values.array for name in rows.names if (values := rows.series(name)).nunique() > 1}
    return pd.DataFrame(varying).set_index(list(varying)).index if varying else default


def _coded(design: Design, name: str, rows: Any) -> NewRows:
    offset = np.zeros(len(rows) if np.ndim(rows) == 2 else 1) if design.needs_offset else None
    coded = design.transform(rows, offset)
    if not coded.complete.all():
        raise ValueError(f"{name} has a missing value in row {coded.index[np.argmin(coded.complete)]}.")
    return coded


def _completed(design: Design, known: Observations, a: Table, b: Table) -> list[pd.DataFrame]:
    """Both tables, with one value for each variable that they leave out. It cancels, so any will do."""
    inputs = list(design.variables)
    if isinstance(design, FormulaDesign):
        _check_lags_given(design, a, b)
        inputs = [name for name in dict.fromkeys([*design.inputs, design.offset_column]) if name is not None]
    if lone := [name for name in inputs if (name in a.positions) != (name in b.positions)]:
        raise ValueError(f"Only one of a and b has {listing(lone)}. Give it in both, or in neither.")
    given = [name for name in inputs if name in a.positions]
    frames = [pd.DataFrame({name: each.series(name) for name in given}, each.index) for each in (a, b)]
    if absent := set(inputs).difference(given):
        for name in {*a.names, *b.names}.difference(
            inputs, known.table.names if known.table and given else ()
        ):
            raise ValueError(f"The model has no variable {name!r}.{suggestion(name, inputs)}")
        moved = {
            name for name in given if pd.concat([each[name] for each in frames]).nunique(dropna=False) > 1
        }
        for term, variables in columns_by_term(design).items():
            if moved.intersection(variables) and (needed := absent.intersection(variables)):
                raise ValueError(
                    f"Through {term}, the contrast depends on {listing(needed)}. Give it in a and b."
                )
        held = {name: _first_value(known, name) for name in absent}
        for frame in frames:
            for name, value in held.items():
                frame[name] = value[[0] * len(frame)]
    return [frame[inputs] for frame in frames]


def _check_lags_given(design: FormulaDesign, a: Table, b: Table) -> None:
    """Rows are not a series here, so a lag of a variable that changes could mean either of two things."""
    for name, lag in design.lags.items():
        unclear = name in design.inputs and name not in a.positions and name not in b.positions
        values = [each.series(lag.column) for each in (a, b) if unclear and lag.column in each.positions]
        if values and pd.concat(values).nunique(dropna=False) > 1:
            raise ValueError(
                f"A contrast in {lag.column!r} under lag() needs {name!r} in a and b too: the same in both "
                "for the immediate effect, or changed alike for the lasting one."
            )


def columns_by_term(design: Design) -> Mapping[str, tuple[str, ...]]:
    """As `term_variables`, but each lag stands for itself."""
    if not isinstance(design, FormulaDesign):
        return design.term_variables
    return {
        label: tuple(name for j in term.variables for name in design.predictors[j].expression.columns)
        for label, term in zip(design.terms, design.layout, strict=True)
    }


def _first_value(known: Observations, name: str) -> Any:
    """That of the first complete row, as an array of the column's own type."""
    if known.table is None:
        return np.zeros(1)
    if name not in known.table.positions:  # a lag
        return known.column(name)[:1]
    return known.table.series(name).array[[int(np.argmax(known.kept))]]
