"""From a response and a matrix to observations, at a cost that does not grow with the columns."""

from __future__ import annotations

from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from penreg.design.array_design import ArrayDesign
from penreg.design.observations import Observations
from penreg.design.response import read_endog, response_of
from penreg.design.tables.exog import find_gaps, read_exog, select_rows
from penreg.design.tables.gaps import (
    check_missing_option,
    check_none_empty,
    check_some_rows,
    complete_rows,
    gaps_in,
)
from penreg.design.tables.imputation import column_medians, imputed_matrix
from penreg.design.tables.vectors import (
    check_weights,
    finite_numbers,
    read_vectors,
)
from penreg.design.terms.factors import stratum_codes
from penreg.design.terms.profile import Profile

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
    """Check a response and a matrix of predictors.

    Parameters
    ----------
    endog : array_like
        Numbers, labels or booleans; or several columns of numbers.
    exog : array_like, DataFrame or sparse matrix
        Without an intercept column. An array is not copied unless rows are dropped.
    intercept : bool
    weights, offset, strata : array_like, optional
        One value per row.
    missing : {"raise", "drop", "impute"}
        With "raise", a matrix of 100,000 entries or more is not scanned here: whoever first finds that its
        sums are not finite calls `Observations.check_finite`.
    survival : bool
        Whether `endog` holds times and an event. If its columns have names, the event may then come first.
    whole_data : bool
        False for one partition of the data, which may have no row to fit.

    Returns
    -------
    Observations
    """
    check_missing_option(missing)
    matrix, names, index = read_exog(exog, "exog")
    n_rows, n_columns = matrix.shape
    if index is None and isinstance(endog, pd.Series | pd.DataFrame) and len(endog) == n_rows:
        index = endog.index
    labelled = index is not None
    index = pd.RangeIndex(n_rows) if index is None else index
    responses = read_endog(endog, index, labelled, survival)
    given = read_vectors({"weights": weights, "offset": offset, "strata": strata}, index, labelled)
    design = ArrayDesign(
        n_columns, names, intercept=bool(intercept), needs_offset=offset is not None, survival=survival
    )

    scanned = missing == "drop" or (missing == "raise" and matrix.size < _SCANNED_BELOW)
    gaps = find_gaps(matrix, lambda j: design.variables[j], index) if scanned else ()
    kept, dropped = complete_rows(chain(gaps_in(responses), gaps_in(given), gaps), index, missing)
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
        design = _imputing(design, matrix, numbers.get("weights"), index)
        assert design.medians is not None
        matrix = imputed_matrix(matrix, design.medians, design.indicated)
    codes = None
    if strata is not None:
        design.strata_levels = Profile.of(given["strata"].as_category()).levels()
        codes = stratum_codes("strata", design.strata_levels, given["strata"])
    response = response_of(responses, index)
    return Observations(
        matrix, response, numbers.get("weights"), numbers.get("offset"), codes, kept, index, dropped, design
    )


def _imputing(design: ArrayDesign, matrix: Any, weights: np.ndarray | None, index: pd.Index) -> ArrayDesign:
    """Return the design with the medians of the rows of positive weight."""
    names = design.variables
    incomplete = {name for name, _ in find_gaps(matrix, names.__getitem__, index)}
    medians = column_medians(matrix, None if weights is None else weights > 0)
    check_none_empty([names[j] for j in np.flatnonzero(np.isnan(medians))], "every row that is fitted")
    indicated = [j for j, name in enumerate(names) if name in incomplete]
    flags = {"intercept": design.intercept, "needs_offset": design.needs_offset, "survival": design.survival}
    design = ArrayDesign(
        len(names), design.columns, medians=medians, indicated=indicated, strata_levels=None, **flags
    )
    if clashes := set(names).intersection(design.names[len(names) :]):
        raise ValueError(f"The column {min(clashes)!r} has the name of an indicator of gaps. Rename it.")
    return design
