"""The design of a model that was given as a matrix: its columns are used as they are."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from penreg import checks
from penreg.design.base import Design, NewRows
from penreg.design.columns import Level
from penreg.design.exog import find_gaps, read_exog, select_rows
from penreg.design.expression import column_label
from penreg.design.factors import level_codes
from penreg.design.table import Table, is_foreign_table
from penreg.design.vectors import complete_rows, finite_numbers, read_vector


class ArrayDesign(Design):
    """`columns` are the names that the matrix came with, if it had any."""

    formula = None

    def __init__(
        self,
        n_columns: int,
        columns: list[str] | None = None,
        *,
        intercept: bool,
        needs_offset: bool = False,
        strata_levels: tuple[Level, ...] | None = None,
    ) -> None:
        self.n_columns = n_columns
        self.columns = columns
        self.intercept = intercept
        self.needs_offset = needs_offset
        self.strata_levels = strata_levels

    def __repr__(self) -> str:
        return f"<Design of a matrix: {self.n_columns} columns>"

    @cached_property
    def names(self) -> list[str]:
        return self.variables if self.columns is None else [column_label(name) for name in self.columns]

    @cached_property
    def terms(self) -> dict[str, range]:
        return {name: range(position, position + 1) for position, name in enumerate(self.names)}

    @cached_property
    def variables(self) -> list[str]:
        return [f"x{j + 1}" for j in range(self.n_columns)] if self.columns is None else self.columns

    def transform(
        self, data: Any, offset: Any = None, strata: Any = None, *, unseen: str = "raise"
    ) -> NewRows:
        checks.choice("unseen", unseen, ("raise", "missing", "average"))
        self._check_offset_given(offset)
        if strata is not None and self.strata_levels is None:
            raise ValueError("The model was fitted without strata. Leave out strata=.")
        exog, index = self._read(data)
        labelled = isinstance(data, pd.DataFrame)
        options = {"offset": offset, "strata": strata}
        given = {
            name: read_vector(name, each, index, labelled)
            for name, each in options.items()
            if each is not None
        }
        gaps = {name: column.missing for name, column in given.items() if column.missing is not None}
        incomplete, _ = find_gaps(exog, lambda j: self.variables[j], index, "drop")
        complete = complete_rows(gaps, index, "drop")[0] & ~incomplete
        offsets = codes = None
        if offset is not None:
            offsets = finite_numbers("offset", given["offset"].take(complete), index[complete])
        if strata is not None and self.strata_levels is not None:
            codes = level_codes("strata", self.strata_levels, given["strata"].take(complete))
        return NewRows(select_rows(exog, complete), complete, index, offsets, codes)

    def _read(self, data: Any) -> tuple[Any, pd.Index]:
        is_row = isinstance(data, pd.Series) and self.n_columns > 1
        if is_row or isinstance(data, pd.DataFrame | Mapping) or is_foreign_table(data):
            table = Table(data)
            data = table.frame
            if self.columns is not None or set(self.variables) <= table.positions.keys():
                data = data.iloc[:, [table.position(name) for name in self.variables]]
        exog, _, index = read_exog(data, "data", one_row=self.n_columns > 1)
        if exog.shape[1] != self.n_columns:
            raise ValueError(
                f"data has {exog.shape[1]} columns, but the model was fitted on {self.n_columns}."
            )
        return exog, pd.RangeIndex(exog.shape[0]) if index is None else index

    def _terms_made_from(self, variable: str) -> Iterable[range]:
        return [self.terms[column_label(variable)]] if column_label(variable) in self.terms else []

    def _record(self) -> dict[str, Any]:
        return {
            "kind": "array",
            "columns": self.n_columns if self.columns is None else list(self.columns),
            "strata_levels": None if self.strata_levels is None else list(self.strata_levels),
        }


def typical_values(exog: Any) -> np.ndarray:
    """Return each column's median, without making a sparse matrix dense."""
    if isinstance(exog, np.ndarray):
        return np.array([np.median(column.astype(float)) for column in exog.T])
    medians = np.zeros(exog.shape[1])
    for j in np.flatnonzero(2 * np.diff(exog.indptr) >= exog.shape[0]):
        medians[j] = np.median(exog[:, [j]].toarray())
    return medians
