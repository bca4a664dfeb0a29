"""The rows of a fit as numbers, and how they are related.

Folds, errors and false discovery rates all read the relations from here, so they cannot disagree.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp

from penreg import parallel
from penreg.families.base import Family
from penreg.matrices import DenseTile, Matrix, Sparse, Tile
from penreg.matrices.indicators import Indicators
from penreg.problem import Problem
from penreg.tables.imputations import IN_EVERY_TABLE

CHUNK_ENTRIES = 1 << 21  # of a tile: few enough that threads have chunks to share
FEWEST_BLOCKS = 6
COPIES = "the imputed copies of each row"  # the name of their labels


class Labels(NamedTuple):
    """A code for each row. The codes run from 0 without gaps."""

    name: str  # of the column or the argument that gave them
    codes: np.ndarray

    @property
    def size(self) -> int:
        """The number of distinct labels."""
        return int(self.codes.max(initial=-1)) + 1

    @property
    def firsts(self) -> np.ndarray:
        """The first row with each label."""
        return np.unique(self.codes, return_index=True)[1]

    def members(self) -> sp.csr_array:
        """Labels by rows, with a 1 where the row has the label."""
        return sp.csr_array((np.ones(len(self.codes)), (self.codes, np.arange(len(self.codes)))))

    def crossed(self, other: Labels) -> Labels:
        """A label for each pair of labels that occurs."""
        pairs = self.codes * other.size + other.codes
        return Labels(f"{self.name}:{other.name}", np.unique(pairs, return_inverse=True)[1])

    def blocks(self, length: float) -> Labels:
        """For periods: runs of about this length, unless that leaves too few."""
        size = self.size
        count = max(round(size / length), min(size, FEWEST_BLOCKS))
        return Labels(self.name, self.codes * count // size)

    def subset(self, rows: np.ndarray | slice) -> Labels:
        codes = self.codes[rows]
        return Labels(self.name, (np.cumsum(np.bincount(codes) > 0) - 1)[codes])


class Imputations(NamedTuple):
    """Where the rows are a `Stack` of multiply imputed tables."""

    rows: Labels  # the copies of one row share a label
    tables: np.ndarray  # the table that each is from, or `IN_EVERY_TABLE`
    size: int  # the number of tables

    def subset(self, rows: np.ndarray) -> Imputations:
        return Imputations(self.rows.subset(rows), self.tables[rows], self.size)


@dataclass(frozen=True)
class Relations:
    """Without any, the rows are independent."""

    clusters: tuple[Labels, ...] = ()  # rows that share a label in any of these have dependent errors
    together: Labels | None = None  # rows that share a label are always in the same fold
    periods: Labels | None = None  # rising with time. Folds then predict only later rows
    imputations: Imputations | None = None

    def for_errors(self) -> tuple[Labels, ...]:
        """The clusters, the one with fewest labels first; or for a series, blocks of consecutive periods.

        Long blocks are nearly independent (Bester, Conley and Hansen, 2011). T periods make about root T.
        """
        if self.clusters or self.periods is None:
            return tuple(sorted(self.clusters, key=lambda each: each.size))
        return (self.periods.blocks(self.periods.size**0.5),)

    def subset(self, rows: np.ndarray) -> Relations:
        return Relations(
            tuple(each.subset(rows) for each in self.clusters),
            self.together and self.together.subset(rows),
            self.periods and self.periods.subset(rows),
            self.imputations and self.imputations.subset(rows),
        )


class Learner(Protocol):
    """Terms whose columns are chosen by looking at the response, as those of ``s()`` are."""

    def prepare(self, training: Dataset) -> tuple[Learner, Matrix]:
        """The terms as some of the model's rows choose them, and their columns on all of its rows."""

    @property
    def last_lambda(self) -> float:
        """That of the lasso, where a path ends by default."""

    def problem(self, like: Problem) -> Problem:
        """The problem that the model's options give on these columns."""


class Rows(Protocol):
    """Training rows, all of positive weight. The solver reads them only through sums."""

    @property
    def family(self) -> Family: ...

    @property
    def shape(self) -> tuple[int, int]:
        """Rows, and columns counting the intercept's."""

    @property
    def width(self) -> int:
        """The columns alone, which are known before any row is read."""

    @property
    def outputs(self) -> int: ...

    def total(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """One pass: the sum of `function(dataset, *arguments)` over the Datasets that hold the rows."""


@dataclass(frozen=True, eq=False)
class Selection:
    """Some columns as the solver sees them: (x - centre) * scale, and then combined by `mixing`."""

    columns: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    origin: np.ndarray  # for each output, the part of the intercept that is taken out beforehand
    mixing: Any = None  # sparse, with a row for each combination

    @classmethod
    def raw(cls, columns: np.ndarray, outputs: int) -> Selection:
        return cls(columns, np.zeros(len(columns)), np.ones(len(columns)), np.zeros(outputs))

    def __len__(self) -> int:
        return len(self.columns) if self.mixing is None else self.mixing.shape[0]


class Chunk(NamedTuple):
    rows: slice
    target: Any
    offset: np.ndarray | None


@dataclass(eq=False)
class Dataset:
    """Rows in memory. `y` has a row for each output, and the other arrays an entry for each row."""

    family: Family
    matrix: Matrix
    y: np.ndarray
    weights: np.ndarray | None = None
    offset: np.ndarray | None = None
    strata: np.ndarray | None = None
    absorbed: Indicators | None = None
    related: Relations = Relations()
    frequencies: np.ndarray | None = None  # how many rows each stands for. `weights` include them
    learner: Learner | None = None
    positions: np.ndarray | None = None  # among the model's rows, if these are only some of them

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    @property
    def width(self) -> int:
        return self.shape[1]

    @property
    def outputs(self) -> int:
        return self.family.outputs(self.y)

    @property
    def weight(self) -> float:
        return float(self.shape[0] if self.weights is None else self.weights.sum())

    @cached_property
    def target(self) -> Any:
        return self.family.prepare(self.y, self.weights, self.strata)

    def total(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(self, *arguments)

    def subset(self, rows: np.ndarray) -> Dataset:
        weights, offset, strata, frequencies = (
            None if values is None else values[rows]
            for values in (self.weights, self.offset, self.strata, self.frequencies)
        )
        return Dataset(
            self.family,
            self.matrix.subset(rows),
            np.ascontiguousarray(self.y[:, rows]),
            weights,
            offset,
            strata,
            self.absorbed and self.absorbed.subset(rows),
            self.related.subset(rows),
            frequencies,
            self.learner,
            self.positions_of(rows),
        )

    @property
    def nobs(self) -> int:
        return self.shape[0] if self.frequencies is None else round(self.frequencies.sum().item())

    @property
    def log_weights(self) -> float:
        """The sum over observations of the logarithms of their relative weights."""
        if self.weights is None:
            return 0.0
        counts = 1.0 if self.frequencies is None else self.frequencies
        return float((counts * np.log(self.weights / counts)).sum())

    def with_frequencies(self, rows: np.ndarray, counts: np.ndarray) -> Dataset:
        """These rows, which may repeat, each standing for so many observations."""
        part = self.subset(rows)
        assert part.weights is not None and part.frequencies is not None
        return replace(part, weights=part.weights / part.frequencies * counts, frequencies=counts)

    def each_table(self) -> Iterator[Dataset]:
        """The rows of each imputed table in turn; or without any, these rows."""
        if (imputations := self.related.imputations) is None:
            yield self
            return
        for table in range(imputations.size):
            part = self.subset(np.flatnonzero(np.isin(imputations.tables, (IN_EVERY_TABLE, table))))
            assert part.weights is not None and part.frequencies is not None
            weights, related = part.weights / part.frequencies, replace(part.related, imputations=None)
            yield replace(
                part, weights=None if (weights == 1).all() else weights, frequencies=None, related=related
            )

    def positions_of(self, rows: np.ndarray) -> np.ndarray:
        """Where some of these rows are among the model's."""
        return rows if self.positions is None else self.positions[rows]

    def prepare(self, rows: np.ndarray, problems: Sequence[Problem]) -> tuple[Dataset, Sequence[Problem]]:
        """All the rows and the problems, on the columns that a fit of `rows` alone would choose."""
        if self.learner is None:
            return self, problems
        learner, matrix = self.learner.prepare(self.subset(rows))
        matrix = matrix if self.positions is None else matrix.subset(self.positions)
        return replace(self, matrix=matrix, learner=learner), [learner.problem(each) for each in problems]

    def stays_sparse(self, selection: Selection) -> bool:
        return isinstance(self.matrix, Sparse) and selection.mixing is None

    def part(self, rows: slice, origin: np.ndarray) -> tuple[Any, np.ndarray]:
        """The target and the offset on a run of rows, which is all of them unless the loss is by rows."""
        y, offset = self.y[:, rows], np.zeros(rows.stop - rows.start)
        if self.offset is not None:
            offset += self.offset[rows]
        if not self.family.by_rows:
            return self.target, offset + origin[0]
        if self.family.location:  # a response far from zero would round every residual
            y, offset = y - origin[:, None] - offset, np.zeros_like(offset)
        return self.family.prepare(y, None if self.weights is None else self.weights[rows], None), offset

    def over_chunks(self, selection: Selection, visit: Callable[[Chunk, Tile], Any], cost: float) -> Any:
        """The sum of `visit` over chunks of rows. `cost` is its work on one row, in array entries."""
        n, scaling = self.shape[0], (selection.columns, selection.centre, selection.scale)

        def with_tile(rows: slice) -> Any:
            tile: Tile
            if isinstance(self.matrix, Sparse) and selection.mixing is None:
                tile = self.matrix.sparse_tile(*scaling)
            else:
                values = self.matrix.tile(rows, *scaling)
                tile = DenseTile(values if selection.mixing is None else selection.mixing @ values)
            with np.errstate(all="ignore"):  # a fit that overflows is caught by its result
                return visit(Chunk(rows, *self.part(rows, selection.origin)), tile)

        whole = self.stays_sparse(selection) or not self.family.by_rows
        height = n if whole else min(max(CHUNK_ENTRIES // len(selection.columns), 512), 8192)
        return parallel.total(with_tile, parallel.spans(n, height), cost * n)
