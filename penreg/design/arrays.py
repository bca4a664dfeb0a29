"""From a response and a matrix to observations, at a cost that does not grow with the columns."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from penreg.design.array_design import ArrayDesign
from penreg.design.columns import Column
from penreg.design.exog import find_gaps, read_exog, select_rows
from penreg.design.expression import Expression
from penreg.design.factors import Profile, learn_factor, level_codes
from penreg.design.observations import Observations, Response
from penreg.design.table import Table, is_foreign_table
from penreg.design.vectors import (
    as_array,
    check_missing_option,
    check_same_rows,
    check_some_rows,
    check_weights,
    complete_rows,
    finite_numbers,
    read_vector,
)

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
    missing : {"raise", "drop"}
        With "raise", a matrix of 100,000 entries or more is not scanned here: whoever first finds that its
        sums are not finite calls `Observations.check_finite`.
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
    responses = _read_endog(endog, index, labelled)
    options = {"weights": weights, "offset": offset, "strata": strata}
    given = {
        name: read_vector(name, each, index, labelled) for name, each in options.items() if each is not None
    }
    design = ArrayDesign(n_columns, names, intercept=bool(intercept), needs_offset=offset is not None)

    gaps: dict[str, np.ndarray] = {}
    for name, column in [*responses.items(), *given.items()]:
        if column.missing is not None:
            gaps[name] = gaps.get(name, False) | column.missing
    kept, dropped = complete_rows(gaps, index, missing)
    if missing == "drop" or matrix.size < _SCANNED_BELOW:
        incomplete, counts = find_gaps(matrix, lambda j: design.variables[j], index, missing)
        kept &= ~incomplete
        dropped |= counts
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
    codes = None
    if strata is not None:
        design.strata_levels = Profile.of(given["strata"].as_category()).levels()
        codes = level_codes("strata", design.strata_levels, given["strata"])
    response = _response(responses, index)
    return Observations(
        matrix, response, numbers.get("weights"), numbers.get("offset"), codes, kept, index, dropped, design
    )


def _read_endog(endog: Any, index: pd.Index, labelled: bool) -> dict[str, Column]:
    if isinstance(endog, list | tuple | np.ndarray):
        endog = as_array("endog", endog)
        if endog.dtype.names:
            endog = pd.DataFrame(endog)
        elif endog.ndim == 2 and endog.shape[1] > 1:
            return {
                f"y{j + 1}": read_vector("endog", values, index, False) for j, values in enumerate(endog.T)
            }
    if isinstance(endog, pd.DataFrame) or is_foreign_table(endog):
        table = Table(endog)
        if len(table) != len(index) or not table.names:
            raise ValueError(
                f"endog must have {len(index)} rows, like exog; its shape is {table.frame.shape}."
            )
        if labelled and table.labelled:
            check_same_rows("endog", table.index, index)
        return table.read(table.names)
    name = getattr(endog, "name", None)
    return {"y" if name is None or name == "" else str(name): read_vector("endog", endog, index, labelled)}


def _response(columns: dict[str, Column], index: pd.Index) -> Response:
    name, column = next(iter(columns.items()))
    if len(columns) > 1:
        return Response(
            np.column_stack([finite_numbers(*each, index) for each in columns.items()]), tuple(columns)
        )
    if column.kind == "number":
        return Response(finite_numbers(name, column, index)[:, None], (name,))
    factor = learn_factor(Expression.of_column(name), Profile.of(column))
    return Response(factor.encode(column).astype(float)[:, None], (name,), factor.levels)
