"""Dask collections cut into the same blocks of rows, and sums over those blocks.

Dask is imported only once a collection of its own has been passed in.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd

from penreg import parallel
from penreg.dask.reading import PartitionData
from penreg.design import as_array

FAN_IN = 4  # partial sums that one task holds; each can be a matrix for every fold


def is_dask(data: Any) -> bool:
    return type(data).__module__.partition(".")[0] == "dask"


def is_frame(collection: Any) -> bool:
    """Tell a Dask DataFrame or Series from a Dask array."""
    return hasattr(collection, "divisions")


class Partitions:
    """`data`, and `vectors` that have a value for each of its rows. Of a frame, only `columns` are read."""

    def __init__(self, data: Any, vectors: Mapping[str, Any], columns: Sequence[str] | None = None) -> None:
        self.data, self.columns = in_row_blocks("exog", data), columns
        self.vectors = {name: aligned(name, values, self.data) for name, values in vectors.items()}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_pieces"}

    def reading(self, columns: Sequence[str] | None, **vectors: Any) -> Partitions:
        """The same rows, with these columns and with more vectors."""
        result = Partitions(self.data, vectors, columns)
        result.vectors |= self.vectors
        return result

    def joined(self, name: str) -> Any:
        """A vector in one piece, lazy if it was; None if there is none."""
        values = self.vectors.get(name)
        return np.concatenate(values) if isinstance(values, list) else values

    def empty_chunk(self) -> PartitionData:
        """A chunk with the right names and types, and no rows."""
        return {name: _without_rows(values) for name, values in {"data": self.data, **self.vectors}.items()}

    @cached_property
    def _pieces(self) -> dict[str, list[Any]]:
        data = self.data if self.columns is None else projected(self.data, self.columns)
        return {name: _delayed_blocks(values) for name, values in {"data": data, **self.vectors}.items()}

    def total(self, visit: Callable[[PartitionData, int], Any]) -> Any:
        """One pass: the sum of `visit(chunk, its number)`, in an order that no scheduler can change."""
        import dask

        name = uuid4().hex
        # As a node of its own, the job is sent to each worker once.
        job = dask.delayed(_Job(visit, list(self._pieces)), name=f"penreg-job-{name}", traverse=False)
        run, add = dask.delayed(_Job.run, name="penreg-visit"), dask.delayed(_sum, name="penreg-add")
        sums = [
            run(job, number, *pieces, dask_key_name=(f"penreg-visit-{name}", number))
            for number, pieces in enumerate(zip(*self._pieces.values(), strict=True))
        ]
        while len(sums) > 1:
            sums = [
                add(*sums[k : k + FAN_IN], dask_key_name=(f"penreg-add-{name}", len(sums), k))
                for k in range(0, len(sums), FAN_IN)
            ]
        return sums[0].compute()


class _Job:
    def __init__(self, visit: Callable[[PartitionData, int], Any], names: list[str]) -> None:
        self.visit, self.names = visit, names

    def run(self, number: int, *pieces: Any) -> Any:
        try:
            with parallel.threads(1):  # Dask has a task on every core
                return self.visit(dict(zip(self.names, pieces, strict=True)), number)
        except (ValueError, TypeError) as error:
            kind = ValueError if isinstance(error, ValueError) else TypeError
            raise kind(f"In partition {number}: {error}") from error


def _sum(*parts: Any) -> Any:
    with parallel.threads(1), np.errstate(all="ignore"):  # sums that are not finite are reported later
        return reduce(parallel.add, parts)


def projected(frame: Any, names: Sequence[str]) -> Any:
    wanted = set(names)
    return frame[[label for label in frame.columns if str(label) in wanted]]


def in_row_blocks(name: str, data: Any) -> Any:
    """A frame as it is, or an array whose chunks span all its columns."""
    if is_frame(data):
        return data
    if not hasattr(data, "chunks"):
        raise TypeError(f"{name} must be a Dask DataFrame or array, not a Dask {type(data).__name__}.")
    if data.ndim not in (1, 2) or np.isnan(data.shape[1:]).any():
        raise ValueError(f"{name} must have rows, and a known number of columns; its shape is {data.shape}.")
    if data.ndim == 1 or data.numblocks[1] == 1:
        return data
    # Rows are cut finer as columns are joined, so that a chunk still fits in memory.
    return data.rechunk({1: -1} if np.isnan(data.shape[0]) else {0: "auto", 1: -1})


def aligned(name: str, values: Any, data: Any) -> Any:
    """`values` in the blocks of `data`: a Dask collection, or a list of the pieces of values in memory."""
    heights = None if is_frame(data) or np.isnan(data.shape[0]) else data.chunks[0]
    if is_dask(values):
        values = in_row_blocks(name, values)
        _check_not_shuffled(name, values)
        if heights is None or is_frame(values) or np.isnan(values.shape[0]):
            if values.npartitions != data.npartitions:
                raise ValueError(
                    f"{name} has {values.npartitions} partitions, and the data have {data.npartitions}. "
                    "Take both from one Dask collection."
                )
            return values
    elif not isinstance(values, pd.Series | pd.DataFrame | pd.Categorical):
        values = as_array(name, values)
    if not values.ndim:
        raise TypeError(f"{name} must have one value per row, not be {values.item()!r:.40}.")
    if heights is None:
        raise ValueError(
            f"{name} is in memory, and the lengths of the data's partitions are unknown, so rows cannot "
            "be matched. Make it a column of the Dask DataFrame, or call compute_chunk_sizes() on an array."
        )
    if len(values) != sum(heights):
        raise ValueError(
            f"{name} must have one value for each of the {sum(heights)} rows; its shape is {values.shape}."
        )
    if is_dask(values):
        return values.rechunk({0: heights})
    by_position = getattr(values, "iloc", values)
    return [by_position[start:stop].copy() for start, stop in pairwise(np.cumsum([0, *heights]))]


def _check_not_shuffled(name: str, values: Any) -> None:
    """Each collection would run a shuffle of its own, whose rows come out in the order that they arrived."""
    waits = ("barrier-", "shuffle-barrier-")  # Dask's names for the task that waits for a shuffle's input
    if any(
        str(key[0] if isinstance(key, tuple) else key).startswith(waits) for key in values.__dask_graph__()
    ):
        raise ValueError(
            f"{name} comes from a merge, set_index or another shuffle, so its rows may not line up with the "
            "data's. Call persist() on the shuffled collection before taking columns from it."
        )


def _without_rows(values: Any) -> Any:
    if isinstance(values, list):
        return values[0].iloc[:0] if hasattr(values[0], "iloc") else values[0][:0]
    return values._meta if is_frame(values) else np.empty((0, *values.shape[1:]), values.dtype)


def _delayed_blocks(values: Any) -> list[Any]:
    import dask

    if isinstance(values, list):
        return [dask.delayed(piece, traverse=False) for piece in values]
    if is_frame(values):
        # This pushes the choice of columns down to the files. Optimizing in full would also merge
        # partitions, differently for each choice, and so change the made folds.
        return values.simplify().to_delayed(optimize_graph=False)
    # Left unfused, a chunk that both the matrix and the response come from is read once.
    return values.to_delayed(optimize_graph=False).ravel().tolist()
