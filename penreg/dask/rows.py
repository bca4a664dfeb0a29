"""Rows in Dask partitions, as the solver reads them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from penreg import parallel
from penreg.dask.partitions import Partitions
from penreg.dask.reading import NO_ROWS, PartitionData, Reader
from penreg.dataset import Dataset
from penreg.design import Observations
from penreg.families.base import Family
from penreg.fitting.training import RowCounts, count_rows, dataset_of, outcome_of, with_trials, with_weight

MOST_ROWS = 1 << 17  # at once, since a pass can hold a number for every row and lambda
ROWS_CHANGED = (
    "The rows of the Dask collection, or their order, changed between two passes. "
    "Call persist() on it, or write it to Parquet and read that."
)


class Part(NamedTuple):
    """One partition, on its worker. `dataset` has its complete rows of positive weight."""

    dataset: Dataset
    observations: Observations
    chunk: PartitionData
    number: int


@dataclass(frozen=True)
class Encoder:
    """All that a worker needs to turn a chunk into numbers."""

    read: Reader
    family: Family
    classes: tuple[Any, ...] | None

    def visit(
        self, function: Callable[[Part], Any], first: bool, chunk: PartitionData, number: int
    ) -> tuple[Any, ...]:
        """The chunk's counts; its column sums, on the `first` pass; and `function` of it, if it has rows."""
        observations = with_trials(self.read(chunk), self.family)
        row_counts = count_rows(observations)
        counts = row_counts._replace(missing=Counter(row_counts.missing))
        y = self.family.encode(outcome_of(observations), self.classes)
        sums = observations.column_sums() if first else None
        if not row_counts.used:
            return counts, sums, None
        dataset = with_weight(dataset_of(observations, self.family, y))
        with np.errstate(all="ignore"):  # sums that are not finite are reported later
            return counts, sums, function(Part(dataset, observations, chunk, number))


class PartitionedRows:
    """Every pass also counts the rows, so none is spent on that alone."""

    learner = None

    def __init__(
        self,
        partitions: Partitions,
        encoder: Encoder,
        width: int,
        outputs: int,
        record: Callable[[RowCounts], None],
    ) -> None:
        self.partitions, self.encoder, self.family = partitions, encoder, encoder.family
        self.width, self.outputs, self.record = width, outputs, record
        self.passes = 0
        self.on_pass: Callable[[], object] | None = None
        self._row_counts: RowCounts | None = None

    @property
    def row_counts(self) -> RowCounts:
        if self._row_counts is None:
            self.over_parts(lambda _: None)
        assert self._row_counts is not None
        return self._row_counts

    @property
    def shape(self) -> tuple[int, int]:
        return self.row_counts.used, self.width

    @property
    def nobs(self) -> int:
        return self.row_counts.used

    @property
    def log_weights(self) -> float:
        return self.row_counts.log_weights

    def total(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.over_parts(partial(_on_sample, function, arguments))

    def over_parts(self, function: Callable[[Part], Any], partitions: Partitions | None = None) -> Any:
        """One pass. `partitions` are the same rows with more columns."""
        self.passes += 1
        if self.on_pass:
            self.on_pass()
        visit = partial(self.encoder.visit, function, self._row_counts is None)
        counts, sums, result = (partitions or self.partitions).total(visit)
        if sums is not None:
            sums.check()
        row_counts = RowCounts(*counts)
        if self._row_counts is not None and row_counts.used != self._row_counts.used:
            raise ValueError(ROWS_CHANGED)
        if row_counts.weightless and not row_counts.used:
            raise ValueError("weights are zero in every complete row. At least one must be positive.")
        if not row_counts.used:
            raise ValueError(NO_ROWS)
        self._row_counts = row_counts._replace(missing=dict(row_counts.missing))
        self.record(self._row_counts)
        return result


def sum_over(
    dataset: Dataset, rows: np.ndarray, function: Callable[..., Any], arguments: tuple[Any, ...]
) -> Any:
    """`function` of some of a dataset's rows, summed over runs of them; None if there are none."""

    def of_run(run: slice) -> Any:
        whole = run.stop - run.start == dataset.shape[0]
        return function(dataset if whole else dataset.subset(rows[run]), *arguments)

    return parallel.total(of_run, parallel.spans(len(rows), MOST_ROWS), 0) if len(rows) else None


def _on_sample(function: Callable[..., Any], arguments: tuple[Any, ...], part: Part) -> Any:
    return sum_over(part.dataset, np.arange(part.dataset.shape[0]), function, arguments)
