"""Rows in memory, and what the solver needs of rows held anywhere."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from penreg import parallel
from penreg.families.base import Family, Target
from penreg.matrices import Matrix, Sparse
from penreg.matrices.tiles import DenseTile, Tile

CHUNK_ROWS = 8192  # shorter calls into NumPy would leave threads queueing for the GIL
CHUNK_ENTRIES = 1 << 23  # at most; a quarter of that is preferred, so that threads have chunks to share
KEPT_ENTRIES = 1 << 23  # of standardized columns held between passes; the rest are read again each time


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
    precise: Selection | None = None  # for a float32 selection, the one that it rounds

    @cached_property
    def rough(self) -> Selection:
        return replace(self, precise=self)

    @classmethod
    def raw(cls, columns: np.ndarray, outputs: int) -> Selection:
        return cls(columns, np.zeros(len(columns)), np.ones(len(columns)), np.zeros(outputs))

    def __len__(self) -> int:
        return len(self.columns) if self.mixing is None else self.mixing.shape[0]


@dataclass(eq=False)
class Chunk:
    rows: slice
    target: Any
    offset: np.ndarray | None
    keeps_tile: bool
    tile: Tile | None = None

    @cached_property
    def rough(self) -> Chunk:
        """Its float32 twin, with a tile of its own."""
        weights, offset = (
            None if each is None else each.astype(np.float32) for each in (self.target.weights, self.offset)
        )
        return Chunk(self.rows, Target(self.target.y.astype(np.float32), weights), offset, self.keeps_tile)


@dataclass(eq=False)
class Sample:
    family: Family
    matrix: Matrix
    y: np.ndarray
    weights: np.ndarray | None = None
    offset: np.ndarray | None = None
    strata: np.ndarray | None = None
    _latest: tuple[Selection, list[Chunk]] | None = field(default=None, init=False, repr=False)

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
        by_row = (
            None if values is None else values[rows] for values in (self.weights, self.offset, self.strata)
        )
        return Sample(self.family, self.matrix.subset(rows), np.ascontiguousarray(self.y[:, rows]), *by_row)

    def stays_sparse(self, selection: Selection) -> bool:
        return isinstance(self.matrix, Sparse) and selection.mixing is None

    def over_chunks(self, selection: Selection, visit: Callable[[Chunk, Tile], Any], cost: float) -> Any:
        """The sum of `visit` over chunks of rows. `cost` is its work on one row, in array entries."""
        rough = selection.precise is not None and not self.stays_sparse(selection)
        selection = selection.precise or selection
        chunks = self._chunks(selection)
        # Once float32 tiles do most of the work, the few float64 passes do not repay keeping theirs.
        keeps = rough or "rough" not in vars(chunks[0]) or len(chunks) == 1

        def with_tile(chunk: Chunk) -> Any:
            chunk = chunk.rough if rough else chunk
            tile = chunk.tile or self._tile(selection, chunk.rows, np.float32 if rough else np.float64)
            chunk.tile = tile if keeps and chunk.keeps_tile else None
            with np.errstate(all="ignore"):  # a step that overflows is caught by its result
                return visit(chunk, tile)

        return parallel.total(with_tile, chunks, cost * self.shape[0])

    def _tile(self, selection: Selection, rows: slice, dtype: type) -> Tile:
        scaling = selection.columns, selection.centre, selection.scale
        if isinstance(self.matrix, Sparse) and selection.mixing is None:
            return self.matrix.sparse_tile(*scaling)
        if selection.mixing is None:
            return DenseTile(self.matrix.tile(rows, *scaling, dtype=dtype))
        return DenseTile((selection.mixing @ self.matrix.tile(rows, *scaling)).astype(dtype, copy=False))

    def _chunks(self, selection: Selection) -> list[Chunk]:
        latest = self._latest
        if latest and latest[0] is selection:
            return latest[1]
        n, width = self.shape[0], len(selection.columns)
        whole = self.stays_sparse(selection) or not self.family.by_rows
        fitting = CHUNK_ENTRIES // width
        count = 1 if whole else -(-n // max(min(CHUNK_ROWS, fitting, max(fitting // 4, 512)), 1))
        count += count % 2 if count > 1 else 0  # an even number shares out better
        y, offset = self.y, self.offset
        if self.family.quadratic:  # a response far from zero would round every residual
            y, offset = y - selection.origin[:, None] - (0 if offset is None else offset), None
        chunks = []
        height = 16 * -(-n // (16 * count))  # whole cache lines
        for rows in (slice(top, min(top + height, n)) for top in range(0, n, height)):
            weights = None if self.weights is None else self.weights[rows]
            target = self.family.prepare(y[:, rows], weights, None) if self.family.by_rows else self.target
            keep = whole or rows.stop * width <= KEPT_ENTRIES
            chunks.append(Chunk(rows, target, None if offset is None else offset[rows], keep))
        self._latest = selection, chunks
        return chunks
