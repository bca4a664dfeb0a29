"""Rows in memory, and what the solver needs of rows held anywhere."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from penreg import parallel
from penreg.families.base import Family
from penreg.matrices import DenseTile, Matrix, Sparse, Tile
from penreg.matrices.indicators import Indicators

CHUNK_ENTRIES = 1 << 21  # of a tile: few enough that threads have chunks to share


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
        """One pass: the sum of `function(sample, *arguments)` over the Samples that hold the rows."""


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
class Sample:
    family: Family
    matrix: Matrix
    y: np.ndarray
    weights: np.ndarray | None = None
    offset: np.ndarray | None = None
    strata: np.ndarray | None = None
    absorbed: Indicators | None = None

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

    def subset(self, rows: np.ndarray) -> Sample:
        weights, offset, strata = (
            None if values is None else values[rows] for values in (self.weights, self.offset, self.strata)
        )
        y, absorbed = np.ascontiguousarray(self.y[:, rows]), self.absorbed and self.absorbed.subset(rows)
        return Sample(self.family, self.matrix.subset(rows), y, weights, offset, strata, absorbed)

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
