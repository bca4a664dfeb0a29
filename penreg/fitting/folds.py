"""Rows split into training and held-out sets. Every fold that penreg uses is made by `FoldPlan.split`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Number
from typing import Any, Literal, Self

import numpy as np

from penreg import checks, parallel
from penreg.dataset import COPIES, Dataset, Labels, Relations, Rows
from penreg.matrices import Dense
from penreg.matrices.moments import ColumnMoments, Moments
from penreg.problem import Problem
from penreg.solver import passes
from penreg.solver.objective import prefers_moments

DEFAULT_FOLDS = 10
MOST_REPEATS = 1000
MOST_SHUFFLED = 5_000_000  # observations behind freq_weights. More are shared among folds by chance
MOST_SHARED_ENTRIES = 1 << 26  # of all the folds' moments together: 512 MB
ONE_FOLD = "cv puts every row in the same fold; at least two different labels are needed."
Pair = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class FoldPlan:
    """The arguments that ask for folds. One plan serves the model's rows, and any subset of them."""

    kind: Literal["auto", "count", "column", "labels", "splitter", "splits"]
    value: Any
    repeats: int = 1
    seed: int | np.random.Generator | None = 0
    given: Splits | None = None  # the caller's folds, on the model's rows
    gap: int = 0  # periods that are left out between a fold's training rows and its held-out ones

    @classmethod
    def of(cls, cv: Any, repeats: Any, random_state: Any) -> FoldPlan | None:
        repeats = checks.integer("cv_repeats", repeats, at_least=1, at_most=MOST_REPEATS)
        kind: Any = "labels"
        if isinstance(cv, str):
            kind = "auto" if cv == "auto" else "column"
        elif isinstance(cv, Number | np.bool_):
            kind, cv = "count", checks.integer("cv", cv, at_least=2)
        elif hasattr(type(cv), "split"):
            kind = "splitter"
        elif isinstance(cv, Iterator) or (isinstance(cv, list | tuple) and cv and _is_split(cv[0])):
            kind, cv = "splits", list(cv)
        if repeats > 1 and kind not in ("auto", "count"):
            raise ValueError(
                "cv_repeats repeats the folds that penreg makes, so it needs a count, such as cv=10."
            )
        return None if cv is None else cls(kind, cv, repeats, checks.seed(random_state))

    @property
    def made(self) -> bool:
        return self.kind in ("auto", "count")

    @property
    def count(self) -> int:
        """Of made folds. There are fewer if the rows, groups or periods are fewer."""
        return DEFAULT_FOLDS if self.kind == "auto" else int(self.value)

    def split(self, data: Any) -> Sequence[Any]:
        """`Folds` for each repeat, which follow the relations of the rows. None if those are too few."""
        if not self.made:
            found = [self._given_on(data)]
        elif (periods := data.related.periods) and not data.related.together:
            found = self._forward(periods)
        else:
            found = self._at_random(data)
        return [DatasetFolds(data, splits) for splits in found]

    def outer(self, data: Dataset, inner: FoldPlan | None) -> Sequence[DatasetFolds]:
        """`split`, for folds round a fit whose own are `inner`.

        The caller's folds may keep subjects together or follow time, so the outer ones must too.
        """
        if not self.made or inner is None or (own := inner.given) is None:
            return self.split(data)
        by_label = inner.kind != "splitter" and own.pairs is None
        if (
            self.kind == "auto"
            and own.codes is not None
            and (len(own.names) <= DEFAULT_FOLDS or not by_label)
        ):
            return inner.split(data)
        related = data.related
        if by_label and own.codes is not None and not related.together:
            related = replace(related, together=Labels("cv", own.codes))
        found = replace(self, gap=own.gap()).split(replace(data, related=related))
        return [DatasetFolds(data, each.splits) for each in found]

    def _at_random(self, data: Dataset) -> list[Splits]:
        """Stratified by class or event."""
        kinds, groups = data.family.fold_strata(data.y), data.related.together
        count = min(self.count, groups.size if groups else data.nobs)
        generator = np.random.default_rng(self.seed)
        if data.frequencies is not None and not groups and count > 1:
            return [_shared_out(kinds, data.frequencies, count, generator) for _ in range(self.repeats)]
        drawn = (
            assign_group_folds(kinds, groups.codes, count, generator)
            if groups
            else assign_folds(kinds, count, generator)
            for _ in range(self.repeats if count > 1 else 0)
        )
        return [Splits(range(count), codes) for codes in drawn]

    def _forward(self, periods: Labels) -> list[Splits]:
        """The later half of the rows in runs of periods, each predicted from all the periods before it.

        A fit on less than half of the rows would need a much larger lambda than the fit on all of them.
        """
        codes, last = periods.codes, periods.size
        first = int(np.searchsorted(np.cumsum(np.bincount(codes)), len(codes) / 2)) + 1
        first = max(min(first, last - (self.count if self.kind == "count" else 1)), 1 + self.gap)
        if first >= last:
            return []
        edges = np.linspace(first, last, min(self.count, last - first) + 1).round().astype(int)
        pairs = [
            (np.flatnonzero(codes < start - self.gap), np.flatnonzero((start <= codes) & (codes < stop)))
            for start, stop in pairwise(edges)
        ]
        return [Splits.from_pairs(len(codes), pairs)]

    def _given_on(self, data: Dataset) -> Splits:
        given = self.given
        assert given is not None
        if data.positions is None:
            return given
        n = len(data.positions)
        if self.kind == "splitter":
            pairs = split_by(self.value, data)
            if all(side.max(initial=0) < n for pair in pairs for side in pair):  # else they are predefined
                return Splits.from_pairs(n, pairs)
        pairs = [
            (np.flatnonzero(np.isin(data.positions, training)), np.flatnonzero(np.isin(data.positions, held)))
            for training, held in given
        ]
        if not (pairs := [pair for pair in pairs if all(map(len, pair))]):
            raise ValueError(
                "None of the fit's own folds is left within its training rows. Fit with more folds."
            )
        return Splits.from_pairs(n, pairs)


@dataclass(frozen=True)
class Splits:
    """Either `codes` puts each row in one fold, or `pairs` lists each fold's training and held-out rows.

    With pairs, there are codes too if no row is held out twice; -1 is a row that is never held out.
    """

    names: Sequence[Any]
    codes: np.ndarray | None
    pairs: Sequence[Pair] | None = None
    repeats: float = 1.0
    # Where a row stands for several, it is split in parts: the row of each part, and its frequency.
    # The codes are then those of the parts.
    parts: Pair | None = None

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

    def __iter__(self) -> Iterator[Pair]:
        return ((self.training(fold), self.held_out(fold)) for fold in range(len(self.names)))

    def gap(self) -> int:
        """The fewest rows between a fold's training rows and the later ones that it holds out; or 0."""
        return max(
            min((int(held[0] - training[-1]) - 1 for training, held in self.pairs or ()), default=0), 0
        )

    def time_order(self, n: int) -> Labels | None:
        """The order of the rows, if these folds only ever predict later ones."""
        if self.pairs is None:
            return None
        if all(training[-1] < held[0] for training, held in self.pairs):
            return Labels("cv", np.arange(n))
        trained, periods = np.zeros(n, dtype=bool), np.zeros(n, dtype=int)
        for fold, (training, held) in enumerate(self.pairs, 1):
            trained[training] = True
            if trained[held].any():
                return None
            periods[held] = fold
        return Labels("cv", periods).subset(np.arange(n)) if periods[trained].any() else None


class Folds(ABC):
    """One set of folds, of rows in memory or in partitions."""

    names: Sequence[Any]
    repeats = 1.0  # how many times over the rows are held out
    entries_learned = 0  # of the columns that `prepare` made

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

    def prepare(self, fold: int, problems: Sequence[Problem]) -> tuple[Self, Sequence[Problem]]:
        """The folds and the problems, on the columns that a fit of this fold's training rows would choose."""
        return self, problems


class DatasetFolds(Folds):
    def __init__(self, data: Dataset, splits: Splits) -> None:
        self.data = data.with_frequencies(*splits.parts) if splits.parts else data
        self.splits, self.names, self.repeats = splits, splits.names, splits.repeats

    def training(self, fold: int) -> Dataset:
        return self.data.subset(self.splits.training(fold))

    def held_out(self, fold: int) -> Dataset:
        return self.data.subset(self.splits.held_out(fold))

    def both(self, fold: int) -> Dataset:
        """The training and held-out rows together. A splitter may leave some rows out of both."""
        pairs = self.splits.pairs
        return self.data.subset(np.union1d(*pairs[fold])) if pairs else self.data

    def prepare(self, fold: int, problems: Sequence[Problem]) -> tuple[Self, Sequence[Problem]]:
        if self.data.learner is None:
            return self, problems
        own = copy(self)
        own.data, problems = self.data.prepare(self.splits.training(fold), problems)
        own.entries_learned = own.data.matrix.values.size
        return own, problems

    def moments(self, copies: int) -> Sequence[Moments]:
        data, count = self.data, len(self.names)
        # With absorbed factors or learned terms, each fold has columns of its own.
        if data.absorbed or data.learner or self.splits.pairs or not prefers_moments(data):
            return ()
        has_room = copies * count * data.width**2 <= MOST_SHARED_ENTRIES
        return passes.moments(data, self.splits.codes, count) if has_room else ()

    def column_moments(self) -> Sequence[ColumnMoments | None]:
        data, count = self.data, len(self.names)
        if data.absorbed or data.learner or not isinstance(data.matrix, Dense) or prefers_moments(data):
            return ()
        if 4 * count > min(data.shape):  # they would take a share of X's own memory
            return ()
        weights = np.zeros((count + 1, data.shape[0]))
        for fold in range(count):
            weights[fold, self.splits.training(fold)] = 1.0
        weights[count] = 1.0
        return ColumnMoments.of_each(data.matrix, weights if data.weights is None else weights * data.weights)

    def each(self, function: Callable[[int], Any]) -> Iterable[Any]:
        rows, columns = self.data.shape
        reads = 1 if self.data.family.quadratic else 10
        each = parallel.each if reads * rows * columns > parallel.SMALL_PROBLEM else map
        return each(function, range(len(self.names)))


def split_by(splitter: Any, data: Dataset) -> list[Pair]:
    """The splits of a scikit-learn splitter."""
    family, groups = data.family, data.related.together
    if imputations := data.related.imputations:  # it splits the rows of one table
        groups = groups if groups and groups.name != COPIES else None
        one = replace(data, related=Relations(together=groups)).subset(imputations.rows.firsts)
        return [on_copies(pair, imputations.rows.codes) for pair in split_by(splitter, one)]
    target = family.fold_strata(data.y) if family.separates else data.y.T.squeeze()
    try:
        splits = list(
            splitter.split(np.empty((data.shape[0], 0)), target, *([groups.codes] if groups else []))
        )
    except ValueError as error:
        raise ValueError(
            f"cv: {error} A splitter is given no predictors, and only the groups in cv_groups. If it needs "
            "more, pass cv=list(splitter.split(data, y, groups)), or name a column of fold labels."
        ) from None
    return [row_numbers(split) for split in splits]


def on_copies(pair: Pair, sources: np.ndarray) -> Pair:
    """A split of one imputed table's rows, as a split of all their copies."""
    if (highest := max(side.max(initial=0) for side in pair)) > sources[-1]:
        raise ValueError(f"cv refers to row number {highest}, but each table has {sources[-1] + 1} rows.")
    training, held_out = (np.flatnonzero(np.isin(sources, side)) for side in pair)
    return training, held_out


def _is_split(entry: Any) -> bool:
    return isinstance(entry, tuple) or (
        isinstance(entry, list) and len(entry) == 2 and np.ndim(entry[0]) == 1
    )


def row_numbers(split: Any) -> Pair:
    if not isinstance(split, tuple | list) or len(split) != 2:
        raise TypeError("cv: each split must be a pair, of training rows and held-out rows.")
    training, held_out = map(np.asarray, split)
    if any(part.size and (part.dtype.kind not in "iu" or part.min() < 0) for part in (training, held_out)):
        raise ValueError("cv: a split must hold row numbers, counted from 0. For a mask, use np.flatnonzero.")
    return np.unique(training.astype(int)), np.unique(held_out.astype(int))


def assign_folds(classes: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    """Fold numbers for rows, shuffled, with every class spread as evenly as it can be."""
    order = generator.permutation(len(classes))
    order = order[np.argsort(classes[order], kind="stable")]
    codes = np.empty(len(classes), dtype=np.int64)
    codes[order] = np.arange(len(classes)) % count
    return codes


def _shared_out(
    kinds: np.ndarray, frequencies: np.ndarray, count: int, generator: np.random.Generator
) -> Splits:
    """The folds that the repeated rows would get."""
    if frequencies.sum() <= MOST_SHUFFLED:
        rows = np.arange(len(kinds)).repeat(frequencies)
        cells = rows * count + assign_folds(kinds[rows], count, generator)
        counts = np.bincount(cells, minlength=len(kinds) * count).reshape(-1, count)
    else:
        counts = generator.multinomial(frequencies, np.full(count, 1 / count))
    rows, codes = np.nonzero(counts)
    return Splits(range(count), codes, parts=(rows, counts[rows, codes]))


def assign_group_folds(
    classes: np.ndarray, groups: np.ndarray, count: int, generator: np.random.Generator
) -> np.ndarray:
    """The same for whole groups. Each goes where it adds least to the squares of the classes' shares."""
    classes = np.unique(classes, return_inverse=True)[1]
    shares = np.zeros((groups.max() + 1, classes.max() + 2))
    np.add.at(shares, (groups, classes), 1.0)
    shares[:, -1] = shares.sum(axis=1)  # the share of all rows, so that no fold stays empty
    shares /= shares.sum(axis=0)
    # Large groups go first, but only roughly so, or every repeat would make the same folds.
    order = np.argsort(-shares.max(axis=1) * generator.uniform(0.5, 1.5, len(shares)))
    loads, codes = np.zeros((count, shares.shape[1])), np.empty(len(shares), dtype=np.int64)
    for group in order:
        codes[group] = fold = (loads @ shares[group]).argmin()
        loads[fold] += shares[group]
    return codes[groups]
