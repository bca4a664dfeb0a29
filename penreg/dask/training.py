"""Training data in Dask partitions, which stay on the workers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from penreg.dask.folds import PartitionedFoldPlan
from penreg.dask.partitions import Partitions, is_frame
from penreg.dask.reading import NO_ROWS, ArrayReader, PartitionData, Reader, SumOverChunks, TableReader
from penreg.dask.rows import Encoder, Part, PartitionedRows
from penreg.dataset import Rows
from penreg.design import Table
from penreg.families.base import Family
from penreg.families.exposure import offset_is_exposure
from penreg.fitting.folds import FoldPlan
from penreg.fitting.scores import SCORES
from penreg.fitting.training import RowCounts, Training, outcome_of

MOST_DISTINCT = 1000  # values of a response that are kept to find its classes


class Partitioned(Training):
    partitioned = True

    def __init__(
        self, partitions: Partitions, learn: Callable[[PartitionData, SumOverChunks], Reader], family: Family
    ) -> None:
        if reason := family.why_in_memory:
            raise ValueError(
                f"The {family.name} family cannot be fitted on Dask data: {reason}. "
                "Call .compute() on the data."
            )
        self.partitions, self.family, self._learning_passes = partitions, family, 0
        empty = partitions.empty_chunk()
        read = learn(empty, self._learn_from)
        blank = read(empty)
        self.design, self.response_names = blank.design, blank.response.names
        outcome = outcome_of(blank)
        if family.separates and outcome.levels is None and family.trials(outcome) is None:
            family.check_shape(outcome)
            values = self._learn_from(partial(_distinct_responses, read)).values
            if not len(values):
                raise ValueError(NO_ROWS)
            self.classes = family.classes(outcome._replace(values=values[:, None]))
        else:
            self.classes = family.classes(outcome)
        self.outputs = family.outputs(family.encode(outcome, self.classes))
        self.family = family.for_outcome(outcome, self.classes)
        self._encoder = Encoder(read, self.family, self.classes)
        self._row_counts: RowCounts | None = None
        self._check_suits_family(blank.offset is not None)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        environment: Mapping[str, object],
        family: Family,
        options: Mapping[str, Any],
    ) -> Partitioned:
        if not is_frame(data) or data.ndim != 2:
            raise TypeError(
                f"A formula needs a Dask DataFrame, not a Dask {type(data).__name__}. "
                "For an array, use penreg.Model(endog, exog, penalty=...)."
            )
        reader, parsed = TableReader.parse(formula, data._meta, environment, options)
        vectors = {name: values for name, values in _given(options).items() if name not in reader.named}
        return cls(
            Partitions(data, vectors, reader.columns),
            partial(reader.learn, parsed, offset_is_exposure(family)),
            family,
        )

    @classmethod
    def from_arrays(
        cls, endog: Any, exog: Any, family: Family, intercept: bool, options: Mapping[str, Any]
    ) -> Partitioned:
        partitions = Partitions(exog, {"endog": endog, **_given(options)})
        return cls(partitions, ArrayReader(intercept, options["missing"]).learn, family)

    def relate(self, cluster: Any, time: Any, freq_weights: Any) -> None:
        for name, given in {
            "cluster": self.design.clusters or cluster,
            "time": time,
            "freq_weights": freq_weights,
        }.items():
            if given is not None and given is not False:
                raise ValueError(
                    f"{name} cannot be used on Dask data, since its folds need all the rows at once. "
                    "Call .compute() on the data."
                )

    def _learn_from(self, visit: Callable[[PartitionData, int], Any]) -> Any:
        self._learning_passes += 1
        return self.partitions.total(visit)

    def rows(self) -> PartitionedRows:
        width = self.design.n_columns + 1
        return PartitionedRows(self.partitions, self._encoder, width, self.outputs, self._record)

    def _record(self, row_counts: RowCounts) -> None:
        self._row_counts = row_counts

    def row_counts(self) -> RowCounts:
        return self._row_counts or self.rows().row_counts

    def watch(self, rows: Rows, note: Callable[[str], object]) -> None:
        assert isinstance(rows, PartitionedRows)
        rows.on_pass = lambda: note(f"pass {self.passes(rows)} over the data")

    def passes(self, rows: Rows) -> int:
        assert isinstance(rows, PartitionedRows)
        return self._learning_passes + rows.passes

    def design_matrix(self, labels: list[str]) -> Any:
        raise ValueError("exog needs the rows in memory, and this model's are in Dask partitions.")

    def check_finite(self) -> None:
        self.rows().over_parts(_check_finite)

    def with_groups(self, cv_groups: Any) -> Self:
        raise ValueError(
            "cv_groups cannot be used on Dask data, since balancing the folds needs every group's size at "
            "once. Give cv a column of fold labels that is constant within each group, such as id % 10."
        )

    def read_folds(self, cv: FoldPlan, scoring: str) -> FoldPlan:
        if SCORES[scoring].ranks:
            raise ValueError(
                f'scoring="{scoring}" ranks each row among all the others, which does not add across Dask '
                'partitions. Use scoring="deviance" or "class".'
            )
        return PartitionedFoldPlan(**vars(cv), partitions=self._with_labels(cv), scoring=scoring)

    def _with_labels(self, plan: FoldPlan) -> Partitions:
        columns, cv = self.partitions.columns, plan.value
        if plan.made:
            return self.partitions
        if plan.kind == "labels":
            return self.partitions.reading(columns, cv=cv)
        if plan.kind != "column":
            raise TypeError(
                "A splitter lists row numbers, which Dask data does not have. "
                "Give cv a number of folds, or a fold label for each row."
            )
        self.check_fold_column(cv)
        if columns is None:
            raise ValueError(f"cv={cv!r} names a column, which needs a formula. Give a label for each row.")
        Table(self.partitions.data._meta).position(cv)
        return self.partitions.reading([*columns, cv])


@dataclass(frozen=True)
class _Distinct:
    """Sorted values; of very many, the lowest and the highest."""

    values: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> _Distinct:
        values, half = np.unique(values), MOST_DISTINCT // 2
        return cls(np.union1d(values[:half], values[-half:]))

    def __add__(self, other: _Distinct) -> _Distinct:
        return self.of(np.append(self.values, other.values))


def _distinct_responses(read: Reader, chunk: PartitionData, _: int) -> _Distinct:
    return _Distinct.of(read(chunk).response.values)


def _check_finite(part: Part) -> None:
    part.observations.check_finite()


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in ("weights", "offset") if options[name] is not None}
