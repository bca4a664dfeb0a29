"""Rows split into training and held-out sets."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from penreg import parallel
from penreg.matrices.moments import Moments
from penreg.solver import passes
from penreg.solver.sample import Rows, Sample

MOST_SHARED_ENTRIES = 1 << 26  # of all the folds' moments together: 512 MB
Pair = tuple[np.ndarray, np.ndarray]


class Folds(Protocol):
    @property
    def names(self) -> Sequence[Any]: ...

    @property
    def repeats(self) -> float:
        """How many times over the rows are held out; at least 1."""

    def training(self, fold: int) -> Rows: ...

    def held_out(self, fold: int) -> Rows: ...

    def moments(self, sets: int) -> Sequence[Moments] | None:
        """Each held-out set's moments, if those sets divide the rows and `sets` such lists have room."""

    def each(self, function: Callable[[int], Any]) -> Iterable[Any]:
        """`function` of every fold's number, in order."""


class Scheme(Protocol):
    def split(self, rows: Rows) -> Sequence[Folds]:
        """A set of folds for each repeat. There are none if the scheme is automatic and the rows too few."""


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


@dataclass(frozen=True)
class SampleFolds:
    sample: Sample
    splits: Splits

    @property
    def names(self) -> Sequence[Any]:
        return self.splits.names

    @property
    def repeats(self) -> float:
        return self.splits.repeats

    def training(self, fold: int) -> Sample:
        return self.sample.subset(self.splits.training(fold))

    def held_out(self, fold: int) -> Sample:
        return self.sample.subset(self.splits.held_out(fold))

    def both(self, fold: int) -> Sample:
        """The training and held-out rows together. A splitter may leave some rows out of both."""
        pairs = self.splits.pairs
        return self.sample.subset(np.union1d(*pairs[fold])) if pairs else self.sample

    def moments(self, sets: int) -> Sequence[Moments] | None:
        if self.splits.pairs or sets * len(self.names) * self.sample.shape[1] ** 2 > MOST_SHARED_ENTRIES:
            return None
        return passes.moments(self.sample, self.splits.codes, len(self.names))

    def each(self, function: Callable[[int], Any]) -> Iterable[Any]:
        rows, columns = self.sample.shape
        reads = 1 if self.sample.family.quadratic else 10
        each = parallel.each if reads * rows * columns > parallel.SMALL_PROBLEM else map
        return each(function, range(len(self.names)))
