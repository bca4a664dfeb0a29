"""From a response and a matrix to observations, at a cost that does not grow with the columns."""

from __future__ import annotations

from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from penreg.design.array_design import ArrayDesign
from penreg.design.observations import Observations
from penreg.design.response import read_endog, response_of
from penreg.design.tables.exog import find_missing, read_exog, select_rows
from penreg.design.tables.imputation import column_medians, imputed_matrix
from penreg.design.tables.missing import (
    check_missing_option,
    check_none_empty,
    check_some_rows,
    complete_rows,
    missing_in,
)
from penreg.design.tables.vectors import check_weights, finite_numbers, read_vectors
from penreg.design.terms.factors import stratum_codes
from penreg.design.terms.summary import ValueSummary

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
