"""A model that was given as a matrix, whose columns are used as they are."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from penreg.design.base import Design, NewRows
from penreg.design.observations import Observations
from penreg.design.response import Response, read_endog, read_given, response_of
from penreg.design.variables import UNSEEN, ValueSummary, indicator_label, stratum_codes
from penreg.formula.expression import column_label
from penreg.tables.arguments import (
    check_weights,
    find_missing,
    finite_numbers,
    read_exog,
    read_vectors,
    select_rows,
)
from penreg.tables.columns import Level
from penreg.tables.misreads import check_genotypes
from penreg.tables.missing import (
    check_missing_option,
    check_none_empty,
    check_some_rows,
    column_medians,
    complete_rows,
    imputed_matrix,
    missing_in,
)
from penreg.tables.table import Table, is_table


@dataclass(eq=False, kw_only=True)
class ArrayDesign(Design):
    """`columns` are the names that the matrix came with, if it had any.

    Any `medians` replace its missing values, and each `indicated` column gains an indicator, placed last.
    """

    formula = None
    n_given: int
    columns: list[str] | None
    intercept: bool
    needs_offset: bool
    survival: bool
    strata_levels: tuple[Level, ...] | None = None
    medians: np.ndarray | None = None
    indicated: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.n_columns = self.n_given + len(self.indicated)

    def __repr__(self) -> str:
        return f"<Design of a matrix: {self.n_columns} columns>"

    @cached_property
    def names(self) -> list[str]:
        names = self.variables if self.columns is None else [column_label(name) for name in self.columns]
        return [*names, *(indicator_label(self.variables[j]) for j in self.indicated)]

    @cached_property
    def terms(self) -> dict[str, range]:
        return {name: range(position, position + 1) for position, name in enumerate(self.names)}

    @cached_property
    def variables(self) -> list[str]:
        return [f"x{j + 1}" for j in range(self.n_given)] if self.columns is None else self.columns

    @cached_property
    def term_variables(self) -> dict[str, tuple[str, ...]]:
        sources = [*self.variables, *(self.variables[j] for j in self.indicated)]
        return {name: (source,) for name, source in zip(self.names, sources, strict=True)}

    def read_response(self, data: Any, endog: Any = None) -> tuple[Response, np.ndarray]:
        if endog is None:
            raise ValueError("The model was made from arrays, so data holds no response. Pass it as endog=.")
        return read_given(endog, self._read(data)[1], isinstance(data, pd.DataFrame), self.survival)

    def transform(
        self, data: Any, offset: Any = None, strata: Any = None, *, unseen: str = "raise"
    ) -> NewRows:
        self._check_new(offset, unseen)
        if strata is not None and self.strata_levels is None:
            raise ValueError("The model was fitted without strata. Leave out strata=.")
        exog, index = self._read(data)
        if isinstance(exog, np.ndarray):
            check_genotypes("data", exog)
        given = read_vectors({"offset": offset, "strata": strata}, index, isinstance(data, pd.DataFrame))
        incomplete = list(find_missing(exog, lambda j: self.variables[j], index))
        if self.medians is not None:
            exog, incomplete = imputed_matrix(exog, self.medians, self.indicated), []
        complete, _ = complete_rows([*missing_in(given), *incomplete], index, "drop")
        offsets = codes = None
        if strata is not None and self.strata_levels is not None:
            codes = stratum_codes("strata", self.strata_levels, given["strata"].take(complete), unseen)
            complete[np.flatnonzero(complete)] = codes != UNSEEN
            codes = codes[codes != UNSEEN]
        if offset is not None:
            offsets = finite_numbers("offset", given["offset"].take(complete), index[complete])
        return NewRows(select_rows(exog, complete), complete, index, offsets, codes)

    def per_column(self, values: np.ndarray) -> np.ndarray:
        """An indicator takes the entry of its column."""
        return np.append(values, values[self.indicated]) if values.shape == (self.n_given,) else values

    def _read(self, data: Any) -> tuple[Any, pd.Index]:
        if is_table(data) or (isinstance(data, pd.Series) and self.n_given > 1):
            table = Table(data)
            by_name = self.columns is not None or set(self.variables) <= table.positions.keys()
            data = table.select(self.variables if by_name else table.names)
        exog, _, index = read_exog(data, "data", one_row=self.n_given > 1)
        if exog.shape[1] != self.n_given:
            raise ValueError(f"data has {exog.shape[1]} columns, but the model was fitted on {self.n_given}.")
        return exog, pd.RangeIndex.from_range(range(exog.shape[0])) if index is None else index

    def _record(self) -> dict[str, Any]:
        return {
            "kind": "array",
            "columns": self.n_given if self.columns is None else list(self.columns),
            "strata_levels": None if self.strata_levels is None else list(self.strata_levels),
            "medians": None if self.medians is None else self.medians.tolist(),
            "survival": self.survival,
            "indicator_columns": self.indicated,
        }


_SCANNED_BELOW = 100_000


def from_arrays(
    endog: Any,
    exog: Any,
    *,
    intercept: bool = True,
    weights: Any = None,
    offset: Any = None,
    strata: Any = None,
    missing: str = "raise",
    survival: bool = False,
    whole_data: bool = True,
) -> Observations:
    """Check a response and a matrix of predictors, which is not copied unless rows are dropped or imputed.

    Under ``missing="raise"`` a large matrix is not scanned here: whoever first finds that its sums are not
    finite calls `Observations.check_finite`. A `survival` response with named columns may have its event
    first. `whole_data` is False for one partition, which may have no row to fit.
    """
    check_missing_option(missing)
    matrix, names, index = read_exog(exog, "exog")
    n_rows, n_columns = matrix.shape
    if isinstance(matrix, np.ndarray):
        check_genotypes("exog", matrix)
    if index is None and isinstance(endog, pd.Series | pd.DataFrame) and len(endog) == n_rows:
        index = endog.index
    labels, labelled = index, index is not None
    index = pd.RangeIndex.from_range(range(n_rows)) if index is None else index
    responses = read_endog(endog, index, labelled, survival)
    given = read_vectors({"weights": weights, "offset": offset, "strata": strata}, index, labelled)
    design = ArrayDesign(
        n_given=n_columns,
        columns=names,
        intercept=bool(intercept),
        needs_offset=offset is not None,
        survival=survival,
    )

    scanned = missing == "drop" or (missing == "raise" and matrix.size < _SCANNED_BELOW)
    incomplete = find_missing(matrix, lambda j: design.variables[j], index) if scanned else ()
    kept, dropped = complete_rows(chain(missing_in(responses), missing_in(given), incomplete), index, missing)
    if whole_data:
        check_some_rows(kept, dropped)
    if dropped:
        matrix, index = select_rows(matrix, kept), index[kept]
        responses = {name: column.take(kept) for name, column in responses.items()}
        given = {name: column.take(kept) for name, column in given.items()}

    numbers = {
        name: finite_numbers(name, column, index) for name, column in given.items() if name != "strata"
    }
    if weights is not None:
        check_weights(numbers["weights"], index, whole_data=whole_data)
    if missing == "impute":
        design, matrix = _imputed(design, matrix, numbers.get("weights"), index)
    codes = None
    if strata is not None:
        design.strata_levels = ValueSummary.of(given["strata"].as_category()).levels()
        codes = stratum_codes("strata", design.strata_levels, given["strata"])
    response = response_of(responses, index)
    return Observations(
        matrix,
        response,
        numbers.get("weights"),
        numbers.get("offset"),
        codes,
        kept,
        index,
        dropped,
        design,
        labels=labels,
    )


def _imputed(design: ArrayDesign, matrix: Any, weights: Any, index: pd.Index) -> tuple[ArrayDesign, Any]:
    """Return the design and the matrix, imputed by the medians of the rows of positive weight."""
    names = design.variables
    incomplete = {name for name, _ in find_missing(matrix, names.__getitem__, index)}
    medians = column_medians(matrix, None if weights is None else weights > 0)
    check_none_empty([names[j] for j in np.flatnonzero(np.isnan(medians))], "every row that is fitted")
    indicated = [j for j, name in enumerate(names) if name in incomplete]
    design = replace(design, medians=medians, indicated=indicated)
    if clashes := set(names).intersection(design.names[len(names) :]):
        raise ValueError(f"The column {min(clashes)!r} has the name of a missing indicator. Rename it.")
    return design, imputed_matrix(matrix, medians, indicated)
