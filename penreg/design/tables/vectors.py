"""Arguments that give one value per row: weights, offsets, strata and an array model's response."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from penreg.design.messages import shown
from penreg.design.tables.columns import Column, numbers_of, read_column
from penreg.design.tables.foreign import from_foreign_series, is_foreign_series


def read_vector(name: str, values: Any, index: pd.Index, labelled: bool) -> Column:
    """Read one value per row. `labelled` says whether a Series has to agree with the index."""
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if isinstance(values, str | Mapping | set) or not pd.api.types.is_list_like(values):
        raise TypeError(f"{name} must have one value per row, not be {type(values).__name__} {values!r:.40}.")
    if is_foreign_series(values):
        values = from_foreign_series(values)
    if not isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        values = as_array(name, values)
        if values.ndim == 2 and values.shape[1] == 1:
            values = values[:, 0]
    if values.shape != (len(index),):
        raise ValueError(
            f"{name} must have one value for each of the {len(index)} rows; its shape is {values.shape}."
        )
    if labelled and isinstance(values, pd.Series):
        check_same_rows(name, values.index, index)
    return read_column(values, name)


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


def check_same_rows(name: str, own: pd.Index, index: pd.Index) -> None:
    """Refuse an index that puts in doubt whether to match rows by position or by label."""
    if own.equals(index):
        return
    defaults = [each.equals(pd.RangeIndex(len(index))) for each in (own, index)]
    if not any(defaults) or own.isin(index).all():
        raise ValueError(
            f"The index of {name} differs from that of the data, in its labels or their order. Pass "
            f"{name}.loc[data.index] to match rows by label, or {name}.to_numpy() to match them by position."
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
