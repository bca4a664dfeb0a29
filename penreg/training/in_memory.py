from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from penreg import checks
from penreg.design import Observations
from penreg.design.vectors import as_array, check_same_rows
from penreg.families.base import Family
from penreg.selection.folds import DEFAULT_FOLDS, Folds, SampleFolds, deal
from penreg.solver.sample import Rows, Sample
from penreg.training.base import Census, Training, census_of, outcome_of, sample_of, with_weight


class InMemory(Training):
    def __init__(self, observations: Observations, family: Family) -> None:
        self.observations, self.family, self.design = observations, family, observations.design
        self.response_names = observations.response.names
        outcome = outcome_of(observations)
        self.classes = family.classes(outcome)
        self.family = family if self.classes is None else replace(family, labels=self.classes)
        self.y = family.encode(outcome, self.classes)
        self.outputs = family.outputs(self.y)

    def complete_rows(self) -> Sample:
        return sample_of(self.observations, self.family, self.y)

    def rows(self) -> Sample:
        return with_weight(self.complete_rows())

    def census(self) -> Census:
        return census_of(self.observations)

    def check_finite(self) -> None:
        self.observations.check_finite()

    @property
    def _has_weight(self) -> np.ndarray | slice:
        weights = self.observations.weights
        return slice(None) if weights is None else weights > 0

    def split(self, rows: Rows, cv: Any, scoring: str, generator: np.random.Generator) -> SampleFolds | None:
        assert isinstance(rows, Sample)
        n = rows.shape[0]
        if isinstance(cv, str) and cv == "auto":
            if n < 2:
                return None
            cv = min(DEFAULT_FOLDS, n)
        if isinstance(cv, Number | np.bool_):
            count = checks.integer("cv", cv, at_least=2)
            if count > n:
                raise ValueError(f"cv={count} asks for more folds than the {n} rows. Use at most {n}.")
            return SampleFolds(rows, range(count), deal(self.family.kinds(rows.y), count, generator))
        if isinstance(cv, str):
            self.check_fold_column(cv)
            return self._labelled(rows, self.observations.column(cv))
        if hasattr(cv, "split"):
            target = self.family.kinds(rows.y) if self.family.separates else rows.y.T.squeeze()
            try:
                splits = list(cv.split(np.empty((n, 0)), target))
            except ValueError as error:
                raise ValueError(
                    f"cv: {error} A splitter is given no predictors or groups. If it needs them, pass "
                    "cv=list(splitter.split(data, y, groups)), or name a column of fold labels."
                ) from None
            return self._paired(rows, splits)
        if isinstance(cv, Iterator) or (isinstance(cv, list | tuple) and cv and _is_split(cv[0])):
            return self._paired(rows, cv, of_data=True)
        return self._labelled(rows, self._labels_of_complete_rows(cv))

    def _labels_of_complete_rows(self, cv: Any) -> np.ndarray:
        kept, index = self.observations.kept, self.observations.index
        if isinstance(cv, pd.Series) and cv.index.equals(index):  # such as an earlier fit's folds
            return cv.to_numpy()
        labels = as_array("cv", cv)
        if labels.ndim == 0:
            raise TypeError(
                f"cv must be a fold count, a column's name, a label per row or a splitter; got {cv!r}."
            )
        if labels.shape != kept.shape:
            raise ValueError(
                f"cv must have one label for each of the {len(kept)} rows; its shape is {labels.shape}."
            )
        if isinstance(cv, pd.Series) and not cv.index.equals(pd.RangeIndex(len(kept))):
            check_same_rows("cv", cv.index[kept], index)
        return labels[kept]

    def _labelled(self, rows: Sample, labels: np.ndarray) -> SampleFolds:
        codes, names = pd.factorize(labels[self._has_weight], sort=True)
        if codes.min() < 0:
            row = self.observations.index[self._has_weight][np.argmin(codes)]
            raise ValueError(f"cv has no fold label for row {row}. Label it, or drop the row.")
        if len(names) < 2:
            raise ValueError("cv puts every row in the same fold; at least two different labels are needed.")
        return SampleFolds(rows, names.tolist(), codes.astype(np.int64))

    def _paired(self, rows: Sample, splits: Iterable[Any], of_data: bool = False) -> SampleFolds:
        pairs = [_row_numbers(split) for split in splits]
        if not pairs:
            raise ValueError("cv gave no splits.")
        kept, highest = self.observations.kept, max(part.max(initial=0) for pair in pairs for part in pair)
        if highest >= len(kept):
            raise ValueError(f"cv refers to row number {highest}, but the data have {len(kept)} rows.")
        if of_data or highest >= rows.shape[0]:  # the splits were fixed beforehand, on all of the data's rows
            position = np.full(len(kept), -1)
            position[np.flatnonzero(kept)[self._has_weight]] = np.arange(rows.shape[0])
            pairs = [(position[a][position[a] >= 0], position[b][position[b] >= 0]) for a, b in pairs]
        return SampleFolds.from_pairs(rows, [(np.unique(a), np.unique(b)) for a, b in pairs])

    def fold_labels(self, folds: Folds) -> pd.Series | None:
        assert isinstance(folds, SampleFolds)
        if folds.codes is None:
            return None
        index = self.observations.index
        codes = np.full(len(index), -1)
        codes[self._has_weight] = folds.codes
        return pd.Series(
            pd.api.extensions.take(np.array(folds.names), codes, allow_fill=True), index, name="fold"
        )


def _is_split(entry: Any) -> bool:
    return isinstance(entry, tuple) or (
        isinstance(entry, list) and len(entry) == 2 and np.ndim(entry[0]) == 1
    )


def _row_numbers(split: Any) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(split, tuple | list) or len(split) != 2:
        raise TypeError("cv: each split must be a pair, of training rows and held-out rows.")
    training, held_out = map(np.asarray, split)
    if any(part.size and (part.dtype.kind not in "iu" or part.min() < 0) for part in (training, held_out)):
        raise ValueError("cv: a split must hold row numbers, counted from 0. For a mask, use np.flatnonzero.")
    return training.astype(int), held_out.astype(int)
