"""Methods that give a table with a row for each new row, applied to each partition of a Dask DataFrame."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from penreg.dask.partitions import is_dask, is_frame
from penreg.design import Design, FormulaDesign
from penreg.tables.lags import check_no_lags

ByRow = Callable[[Any, Any, str], pd.DataFrame]  # of the data, the offset, and the rule for unseen levels


def by_partition(table: ByRow, design: Design, data: Any, offset: Any, unseen: str) -> Any:
    """Apply `table` to rows in memory, or lazily to Dask's. ``data.map_partitions(method)`` works too."""
    if is_dask(data):
        if not is_frame(data) or not (offset is None or isinstance(offset, str)):
            raise TypeError("For Dask data, pass a DataFrame, and any offset as the name of its column.")
        _check_rows_stand_alone(design)
        of_rows = partial(_quietly, table, offset, unseen)
        return data.map_partitions(of_rows, meta=of_rows(data._meta))
    try:
        return table(data, offset, unseen)
    except ValueError:
        if not _is_made_up(data):
            raise
    return table(data.iloc[:0], offset, unseen)


def _quietly(table: ByRow, offset: str | None, unseen: str, data: Any) -> pd.DataFrame:
    with np.errstate(all="ignore"):  # a worker does not inherit this
        return table(data, offset, unseen)


def _check_rows_stand_alone(design: Design) -> None:
    if isinstance(design, FormulaDesign):
        check_no_lags(design.lags)
        for expression in design.expressions():
            expression.check_rowwise()


def _is_made_up(data: Any) -> bool:
    """Dask learns the columns of a result from two rows of its own making, with levels that no fit saw."""
    if "dask.dataframe" not in sys.modules or not isinstance(data, pd.DataFrame) or len(data) != 2:
        return False
    from dask.dataframe.utils import meta_nonempty

    # Whether the second row is missing depends on the flavour of a type, so only the first is compared.
    return list(map(str, data.iloc[0])) == list(map(str, meta_nonempty(data).iloc[0]))
