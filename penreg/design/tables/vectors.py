"""Arguments that give one value per row, such as weights, an offset, clusters and folds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from penreg.design.messages import shown
from penreg.design.tables.columns import Column, numbers_of, read_column
from penreg.design.tables.foreign import from_foreign_series, is_foreign_series
from penreg.design.tables.table import Table


def read_vector(
    name: str,
    values: Any,
    index: pd.Index,
    labelled: bool,
    *,
    table: Table | None = None,
    kept: np.ndarray | None = None,
) -> Column:
    """Read an argument that has a value for each row. Every such argument is read here.

    Parameters
    ----------
    name : str
        The argument's name, for messages.
    values : str, array_like or Series
        The name of a column of `table`, values in the order of the rows, or a Series.
    index : Index
        The labels of all the data's rows.
    labelled : bool
        Whether those labels are the user's. A Series is then matched by label, and otherwise by position.
    table : Table, optional
        The data, if it has named columns.
    kept : ndarray of bool, optional
        Return these rows only. A Series may then have just their labels, as a fit's own results do.
    """
    if isinstance(values, str) and table is not None:
        return _on_rows(table.read([values])[values], kept)
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if isinstance(values, str | Mapping | set) or not pd.api.types.is_list_like(values):
        forms = "one value per row" if table is None else "one value per row, or be a column's name"
        raise TypeError(f"{name} must have {forms}; got {type(values).__name__} {values!r:.40}.")
    if is_foreign_series(values):
        values = from_foreign_series(values)
    if not isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        values = as_array(name, values)
        if values.ndim == 2 and values.shape[1] == 1:
            values = values[:, 0]
    if isinstance(values, pd.Series) and kept is not None and len(values) == kept.sum() < len(index):
        return read_column(in_order_of(index[kept], name, values), name)
    if values.shape != (len(index),):
        raise ValueError(
            f"{name} must have one value for each of the {len(index)} rows; its shape is {values.shape}."
        )
    if labelled and isinstance(values, pd.Series):
        values = in_order_of(index, name, values)
    return _on_rows(read_column(values, name), kept)


def _on_rows(column: Column, kept: np.ndarray | None) -> Column:
    if kept is None or kept.all():
        return column
    missing = column.missing is not None and column.missing[kept].any()
    return replace(column.take(kept), missing=column.missing[kept] if missing else None)  # type: ignore[index]


def read_vectors(options: Mapping[str, Any], index: pd.Index, labelled: bool) -> dict[str, Column]:
    """Read those of the options that were given."""
    return {
        name: read_vector(name, each, index, labelled) for name, each in options.items() if each is not None
    }


def as_array(name: str, values: Any) -> np.ndarray:
    """Return an array, the same one if possible. Masked entries become NaN."""
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(float if values.dtype.kind in "fiub" else object), np.nan)
    if isinstance(values, np.ndarray) and not isinstance(values, np.matrix):
        return values
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"The rows of {name} must all be equally long.") from None
    # NumPy would turn a NaN among strings into the text "nan".
    return np.asarray(values, dtype=object) if array.dtype.kind in "US" else array


def in_order_of(index: pd.Index, name: str, values: Any) -> Any:
    """Return a Series or DataFrame with its rows in the order of `index`, whose labels it must have."""
    own = values.index
    if own.equals(index):
        return values
    if not (own.is_unique and index.is_unique):
        fault = "a label is repeated"
    elif own.nlevels != index.nlevels:
        fault = f"it has {own.nlevels} level(s) for the data's {index.nlevels}"
    elif (positions := own.get_indexer(index)).min() < 0:
        fault = f"it lacks the label {shown(index[positions.argmin()])}"
    else:
        return values.iloc[positions]
    raise ValueError(
        f"The index of {name} differs from that of the data, and {fault}, so their rows cannot be matched. "
        f"If they are in the same order, pass {name}.to_numpy()."
    )


def finite_numbers(name: str, column: Column, index: pd.Index) -> np.ndarray:
    """Return a float64 copy of complete rows that must be finite numbers."""
    values = numbers_of(name, column).astype(float)
    check_finite(name, values, index)
    return values


def check_finite(name: str, values: np.ndarray, index: pd.Index) -> None:
    finite = np.isfinite(values)
    if np.count_nonzero(finite) < finite.size:
        position = tuple(np.argwhere(~finite)[0])
        raise infinite_error(name, values[position], index[position[0]])


def infinite_error(name: str, value: float, row: Any) -> ValueError:
    return ValueError(
        f"{name!r} is {value} in row {shown(row)}. It must be finite: correct the value or drop the row."
    )


def check_weights(weights: np.ndarray, index: pd.Index, *, whole_data: bool = True) -> None:
    if len(weights) and weights.min() < 0:
        row = int(np.argmin(weights))
        raise ValueError(f"weights must not be negative, but row {shown(index[row])} has {weights[row]:g}.")
    if whole_data and not weights.any():
        raise ValueError("weights are zero in every complete row. At least one must be positive.")
