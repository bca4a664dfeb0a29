"""Ways to split rows into training and held-out sets."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from penreg import parallel
from penreg.matrices.moments import Moments
from penreg.solver import passes
from penreg.solver.sample import Rows, Sample

DEFAULT_FOLDS = 10
MOST_SHARED_ENTRIES = 1 << 26  # of all the folds' moments together: 512 MB


class Folds(Protocol):
    @property
    def names(self) -> Sequence[Any]: ...

    def training(self, fold: int) -> Rows: ...

    def held_out(self, fold: int) -> Rows: ...

    def moments(self) -> Sequence[Moments] | None:
        """Each held-out set's moments from one pass, if those sets divide the rows and there is room."""

    def each(self, function: Callable[[int], Any]) -> Iterable[Any]:
        """`function` of every fold's number, in order."""


@dataclass(frozen=True)
class SampleFolds:
    """Either `codes` puts each row in one fold, or `pairs` lists each fold's training and held-out rows."""

    sample: Sample
    names: Sequence[Any]
    codes: np.ndarray | None
    pairs: Sequence[tuple[np.ndarray, np.ndarray]] | None = None

    @classmethod
    def from_pairs(cls, sample: Sample, pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> SampleFolds:
        n = sample.shape[0]
        codes = np.full(n, -1)
        for fold, (training, held_out) in enumerate(pairs):
            if not len(training) or not len(held_out) or np.isin(held_out, training).any():
                raise ValueError(f"cv: split {fold} must have training rows, and other rows to hold out.")
            codes[held_out] = fold
        disjoint = sum(len(held_out) for _, held_out in pairs) == np.count_nonzero(codes >= 0)
        complete = disjoint and codes.min() >= 0 and all(len(np.union1d(*pair)) == n for pair in pairs)
        return cls(sample, range(len(pairs)), codes if disjoint else None, None if complete else pairs)

    def training(self, fold: int) -> Sample:
        return self.sample.subset(self.pairs[fold][0] if self.pairs else np.flatnonzero(self.codes != fold))

    def held_out(self, fold: int) -> Sample:
        return self.sample.subset(self.pairs[fold][1] if self.pairs else np.flatnonzero(self.codes == fold))

    def both(self, fold: int) -> Sample:
        """The training and held-out rows together. A splitter may leave some rows out of both."""
        return self.sample.subset(np.union1d(*self.pairs[fold])) if self.pairs else self.sample

    def moments(self) -> Sequence[Moments] | None:
        if self.pairs or len(self.names) * self.sample.shape[1] ** 2 > MOST_SHARED_ENTRIES:
            return None
        return passes.moments(self.sample, self.codes, len(self.names))

    def each(self, function: Callable[[int], Any]) -> Iterable[Any]:
        rows, columns = self.sample.shape
        each = parallel.each if rows * columns > parallel.SMALL_PROBLEM else map
        return each(function, range(len(self.names)))


def deal(classes: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    """Fold numbers for rows, shuffled, with every class spread as evenly as it can be."""
    order = generator.permutation(len(classes))
    order = order[np.argsort(classes[order], kind="stable")]
    codes = np.empty(len(classes), dtype=np.int64)
    codes[order] = np.arange(len(classes)) % count
    return codes
