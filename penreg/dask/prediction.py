"""`predict` on a Dask collection, which gives another one that is lazy."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from penreg.dask.partitions import aligned, in_row_blocks, is_dask, is_frame, projected
from penreg.dask.training import Partitioned
from penreg.design import FormulaDesign
from penreg.results.description import Description
from penreg.results.prediction import rows
from penreg.results.results import PathResults


class DaskMethods(PathResults):
    def _predict(self, data: Any, which: str, offset: Any, unseen: str) -> Any:
        view = self._view
        if data is None and offset is None and isinstance(view.training, Partitioned):
            data, offset = view.training.partitions.data, view.training.partitions.joined("offset")
        if is_dask(data):
            return _lazily(view.about, view.coefs, data, which, offset, unseen)
        return super()._predict(data, which, offset, unseen)


def _lazily(about: Description, coefs: np.ndarray, data: Any, which: str, offset: Any, unseen: str) -> Any:
    data = in_row_blocks("data", data)
    if isinstance(about.design, FormulaDesign):
        if not is_frame(data) or data.ndim != 2:
            raise TypeError(f"A formula needs a Dask DataFrame, not a Dask {type(data).__name__}.")
        about.design.check_partitions()
        named = offset if isinstance(offset, str) else about.design.offset_column
        wanted = [*about.design.inputs, *([] if named is None else [named])]
        # A table that lacks a column is left whole, for the error to suggest one from.
        data = projected(data, wanted) if wanted and set(wanted) <= set(map(str, data.columns)) else data
    return (_on_frame if is_frame(data) else _on_array)(
        partial(_of_block, about, coefs, which, unseen), data, offset
    )


def _of_block(
    about: Description, coefs: np.ndarray, which: str, unseen: str, data: Any, offset: Any = None
) -> Any:
    with np.errstate(all="ignore"):  # a worker does not inherit this
        values = rows.predict(about, coefs, about.design.transform(data, offset, unseen=unseen), which)
    # Plain labels would change their type in a partition that has an incomplete row.
    return values.astype(pd.CategoricalDtype(list(about.classes or ()))) if which == "class" else values


def _on_frame(of_block: Any, data: Any, offset: Any) -> Any:
    blank = offset
    if not (offset is None or isinstance(offset, str)):
        if not (is_dask(offset) and is_frame(offset)):
            raise TypeError("For a Dask DataFrame, offset must be a column's name or a Dask Series.")
        blank = aligned("offset", offset, data)._meta
    return data.map_partitions(of_block, offset, meta=of_block(data._meta, blank))


def _on_array(of_block: Any, data: Any, offset: Any) -> Any:
    import dask.array as da

    if offset is not None:
        if isinstance(offset, str) or is_frame(offset):
            raise TypeError("For a Dask array, offset must be an array with one value per row.")
        offset = aligned("offset", da.asarray(offset), data)
    blank = of_block(np.empty((0, *data.shape[1:]), data.dtype), None if offset is None else np.empty(0))
    dtype: type = float
    if blank.ndim == 1 and blank.dtype == "category" and blank.cat.categories.dtype.kind not in "fiu":
        dtype = object
    return da.blockwise(
        partial(_as_array, of_block, dtype),
        "ik"[: blank.ndim],
        *(data, "ij"[: data.ndim]),
        *(offset, None if offset is None else "il"[: offset.ndim]),
        new_axes={"k": blank.shape[1]} if blank.ndim == 2 else None,
        concatenate=True,
        align_arrays=False,
        meta=np.empty((0,) * blank.ndim, dtype),
    )


def _as_array(of_block: Any, dtype: type, data: Any, offset: Any) -> np.ndarray:
    return of_block(data, offset).astype(dtype).to_numpy()
