"""Arguments that have a value, or a row of numbers, for each row of the data."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from penreg.matrices import LazyArray
from penreg.messages import shown
from penreg.tables.columns import Column, numbers_of, read_column
from penreg.tables.table import Table, from_foreign_series, is_foreign_series, is_table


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
    if labelled and has_more_labels(values, index):
        values = in_order_of(index, name, values)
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


def has_more_labels(values: Any, index: pd.Index) -> bool:
    """Whether these are values for more ids than the data has. Row numbers are no ids."""
    if not isinstance(values, pd.Series | pd.DataFrame) or len(values) <= len(index):
        return False
    return not isinstance(values.index, pd.RangeIndex) and bool(index.isin(values.index).all())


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


_BLOCK_CELLS = 1 << 20


def read_exog(
    exog: Any, name: str, *, one_row: bool = False
) -> tuple[Any, list[str] | None, pd.Index | None]:
    """Return a 2-D matrix, with its column names and row labels if it has any.

    A 1-D array is a column, unless `one_row` is set.
    """
    if not isinstance(exog, np.ndarray):
        if sparse.issparse(exog):
            return _canonical(exog, name, one_row), None, None
        if isinstance(exog, pd.Series):
            matrix, names, index = read_exog(exog.to_frame(), name)
            return matrix, None if exog.name is None else names, index
        if is_table(exog):
            table = Table(exog)
            return _from_table(table, name), table.names, table.index if table.labelled else None
    matrix = as_array(name, exog)
    if matrix.dtype.names:
        return read_exog(pd.DataFrame(matrix), name)
    if matrix.ndim == 0:
        raise TypeError(
            f"{name} must be an array, a DataFrame or a sparse matrix, not {type(exog).__name__}."
        )
    if matrix.ndim > 2:
        raise ValueError(f"{name} must have rows and columns, but its shape is {matrix.shape}.")
    if matrix.ndim == 1:
        matrix = matrix[None, :] if one_row else matrix[:, None]
    if matrix.dtype.kind not in "fiub":
        frame = pd.DataFrame(matrix, columns=[f"x{j + 1}" for j in range(matrix.shape[1])])
        matrix = _from_table(Table(frame), name)
    return matrix, None, None


def _from_table(table: Table, name: str) -> Any:
    frame = table.select(table.names)
    dtypes = set(frame.dtypes.tolist())
    if all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in dtypes):
        return frame.to_numpy(dtype=None if len(dtypes) == 1 else float)
    if all(isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 for dtype in dtypes):
        return _canonical(frame.sparse.to_coo(), name)
    matrix = np.empty(frame.shape, order="F")
    for j, (label, column) in enumerate(Table(frame).read(table.names).items()):
        if column.kind not in ("number", "bool"):
            raise ValueError(
                f"Column {label!r} of {name} is not numeric: it holds values such as {column.levels()[:1]}. "
                'Convert it, or use a formula such as "y ~ .", which codes text and categories.'
            )
        matrix[:, j] = column.values
        if column.missing is not None:
            matrix[column.missing, j] = np.nan
    return matrix


def _canonical(matrix: Any, name: str, one_row: bool = False) -> sparse.csc_array:
    if matrix.dtype.kind not in "fiub":
        raise TypeError(f"{name} must hold real numbers, not {matrix.dtype}.")
    if matrix.ndim == 1:
        matrix = matrix.reshape((1, -1) if one_row else (-1, 1))
    if matrix.dtype != np.float64:  # first, so that duplicate entries do not overflow when they are added
        if matrix.format == "coo":
            matrix = sparse.coo_array((matrix.data.astype(float), (matrix.row, matrix.col)), matrix.shape)
        else:
            matrix = matrix.copy().astype(np.float64)
    result = sparse.csc_array(matrix)
    if not result.has_canonical_format:
        result = result.copy()  # it may share its arrays with the caller's
        result.sum_duplicates()
    return result


def find_missing(
    exog: Any, name_of: Callable[[int], str], index: pd.Index
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield a column's name with rows in which it is NaN, perhaps in parts. An infinity is an error."""
    for rows, columns, values in _not_finite(exog):
        infinite = np.isinf(values)
        if infinite.any():
            first = np.argmax(infinite)
            raise infinite_error(name_of(columns[first]), values[first], index[rows[first]])
        order = np.argsort(columns, kind="stable")
        distinct, starts = np.unique(columns[order], return_index=True)
        yield from zip(map(name_of, distinct), np.split(rows[order], starts[1:]), strict=True)


def _not_finite(exog: Any) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield rows, columns and values, a block at a time so that no mask is as large as the matrix."""
    if exog.dtype.kind != "f" or isinstance(exog, LazyArray):  # whose parts were scanned when it was made
        return
    if not isinstance(exog, np.ndarray):
        stored = np.flatnonzero(~np.isfinite(exog.data))
        if len(stored):
            columns = np.searchsorted(exog.indptr, stored, side="right") - 1
            yield exog.indices[stored], columns, exog.data[stored]
        return
    by_column = exog.flags.f_contiguous
    lines = exog.T if by_column else exog
    step = max(_BLOCK_CELLS // max(lines.shape[1], 1), 1)
    for start in range(0, len(lines), step):
        finite = np.isfinite(lines[start : start + step])
        if not finite.all():
            outer, inner = np.nonzero(~finite)
            rows, columns = (inner, outer + start) if by_column else (outer + start, inner)
            yield rows, columns, exog[rows, columns]


def select_rows(exog: Any, mask: np.ndarray) -> Any:
    """Return the masked rows, or the matrix itself if that is all of them."""
    if mask.all():
        return exog
    return _canonical(exog[np.flatnonzero(mask)], "exog") if sparse.issparse(exog) else exog[mask]
