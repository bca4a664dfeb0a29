"""Rows split into training and held-out sets."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from penreg import parallel
from penreg.matrices import Dense
from penreg.matrices.moments import ColumnMoments, Moments
from penreg.solver import passes
from penreg.solver.objective import prefers_moments
from penreg.solver.problem import Problem
from penreg.solver.sample import Rows, Sample

MOST_SHARED_ENTRIES = 1 << 26  # of all the folds' moments together: 512 MB
Pair = tuple[np.ndarray, np.ndarray]


class Folds(ABC):
    """One set of folds, of rows in memory or in partitions."""

    names: Sequence[Any]
    repeats = 1.0  # how many times over the rows are held out

    @abstractmethod
    def training(self, fold: int) -> Rows: ...

    @abstractmethod
    def held_out(self, fold: int) -> Rows: ...

    @abstractmethod
    def each(self, function: Callable[[int], Any]) -> Iterable[Any]:
        """`function` of every fold's number, in order."""

    @abstractmethod
    def moments(self, copies: int) -> Sequence[Moments]:
        """Each held-out set's. Empty unless the folds can share them, and `copies` of them have room."""

    def column_moments(self) -> Sequence[ColumnMoments | None]:
        """Those of each fold's training rows, and last those of all the rows; if they are worth sharing."""
        return ()

    def for_fold(self, fold: int, problems: Sequence[Problem]) -> tuple[Self, Sequence[Problem]]:
        """The folds and the problems, on the columns that this fold's training rows choose."""
        return self, problems


class Splitting(Protocol):
    """A way to make folds."""

    def split(self, rows: Rows) -> Sequence[Folds]:
        """A set of folds for each repeat. There are none if the rows are too few for the default."""


@dataclass(frozen=True)
class Splits:
    """Either `codes` puts each row in one fold, or `pairs` lists each fold's training and held-out rows.

    With pairs, there are codes too if no row is held out twice; -1 is a row that is never held out.
    """

    names: Sequence[Any]
    codes: np.ndarray | None
    pairs: Sequence[Pair] | None = None
    repeats: float = 1.0

    @classmethod
    def from_pairs(cls, n: int, pairs: Sequence[Pair]) -> Splits:
        codes, counts = np.full(n, -1), np.zeros(n, dtype=int)
        for fold, (training, held_out) in enumerate(pairs):
            if not len(training) or not len(held_out) or np.isin(held_out, training).any():
                raise ValueError(f"cv: split {fold} must have training rows, and other rows to hold out.")
            codes[held_out] = fold
            counts[held_out] += 1
        disjoint = counts.max() == 1
        complete = disjoint and codes.min() >= 0 and all(len(np.union1d(*pair)) == n for pair in pairs)
        repeats = float(max(counts.mean(), counts[counts > 0].min()))
        return cls(range(len(pairs)), codes if disjoint else None, None if complete else pairs, repeats)

    def training(self, fold: int) -> np.ndarray:
        return self.pairs[fold][0] if self.pairs else np.flatnonzero(self.codes != fold)

    def held_out(self, fold: int) -> np.ndarray:
        return self.pairs[fold][1] if self.pairs else np.flatnonzero(self.codes == fold)


class SampleFolds(Folds):
    def __init__(self, sample: Sample, splits: Splits) -> None:
        self.sample, self.splits, self.names, self.repeats = sample, splits, splits.names, splits.repeats

    def training(self, fold: int) -> Sample:
        return self.sample.subset(self.splits.training(fold))

    def held_out(self, fold: int) -> Sample:
        return self.sample.subset(self.splits.held_out(fold))

    def both(self, fold: int) -> Sample:
        """The training and held-out rows together. A splitter may leave some rows out of both."""
        pairs = self.splits.pairs
        return self.sample.subset(np.union1d(*pairs[fold])) if pairs else self.sample

    def moments(self, copies: int) -> Sequence[Moments]:
        sample, count = self.sample, len(self.names)
        # Each fold takes absorbed factors out of the columns in its own way, so they share nothing.
        if sample.absorbed or self.splits.pairs or not prefers_moments(sample):
            return ()
        has_room = copies * count * sample.width**2 <= MOST_SHARED_ENTRIES
        return passes.moments(sample, self.splits.codes, count) if has_room else ()

    def column_moments(self) -> Sequence[ColumnMoments | None]:
        sample, count = self.sample, len(self.names)
        if sample.absorbed or not isinstance(sample.matrix, Dense) or prefers_moments(sample):
            return ()
        if 4 * count > min(sample.shape):  # they would take a share of X's own memory
            return ()
        weights = np.zeros((count + 1, sample.shape[0]))
        for fold in range(count):
            weights[fold, self.splits.training(fold)] = 1.0
        weights[count] = 1.0
        return ColumnMoments.of_each(
            sample.matrix, weights if sample.weights is None else weights * sample.weights
        )

    def each(self, function: Callable[[int], Any]) -> Iterable[Any]:
        rows, columns = self.sample.shape
        reads = 1 if self.sample.family.quadratic else 10
        each = parallel.each if reads * rows * columns > parallel.SMALL_PROBLEM else map
        return each(function, range(len(self.names)))
