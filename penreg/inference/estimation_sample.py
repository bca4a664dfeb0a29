"""The rows that effects are estimated from: their standardized columns, factors and clusters."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from penreg.inference.curvature import Curvature, RiskCurvature
from penreg.matrices import DenseTile, Sparse, SparseTile, Tile
from penreg.solver.absorption import Absorption
from penreg.solver.objective import RowLoss
from penreg.solver.problem import Problem
from penreg.solver.sample import Sample


class EstimationSample:
    """Columns are numbered from 0, without the intercept. `clusters` has a code for each row.

    `df` is the number of rows less the rank of the intercept, strata or absorbed factors, and `null` is the
    curvature at the model that has only those.
    """

    def __init__(self, sample: Sample, problem: Problem, clusters: np.ndarray | None) -> None:
        self.family, self.absorbs, matrix = sample.family, sample.absorbed is not None, sample.matrix
        if self.absorbs:
            # A level whose responses are all at a bound says nothing of the columns.
            absorption = Absorption(sample)
            matrix, rows = absorption.within.matrix, np.flatnonzero(absorption.finite)
            sample, clusters = sample.subset(rows), None if clusters is None else _renumbered(clusters[rows])
        self.sample, self.clusters, self.n, self.p = sample, clusters, sample.shape[0], sample.width - 1
        loss = RowLoss(
            replace(sample, matrix=matrix), Problem(problem.penalty, problem.intercept, problem.centred)
        )
        self.scale = loss.basis.scale[1:]
        scaling = np.arange(1, self.p + 1), loss.basis.centre[1:], self.scale
        self.tile: Tile = (
            matrix.sparse_tile(*scaling)
            if isinstance(matrix, Sparse)
            else DenseTile(matrix.tile(slice(0, self.n), *scaling))
        )
        factors = np.ones(self.p) if problem.factors is None else problem.factors
        self.kept_out = np.isinf(factors)
        self.nested = self._nested_indicators() & ~self.kept_out
        self.forced = np.flatnonzero((factors == 0) | self.nested)  # the columns that are always controls
        # What is profiled out, as codes by row, the factor of most levels first. An intercept has one level.
        codes = [np.zeros(self.n) if sample.strata is None else sample.strata] * problem.centred
        self.factors = sorted(
            map(_renumbered, sample.absorbed.codes.T if sample.absorbed else codes), key=np.max
        )[::-1]
        levels = (
            sample.absorbed.rank() + 1 if sample.absorbed else sum(each.max() + 1 for each in self.factors)
        )
        self.df, self.events = self.n - int(levels), count_events(sample)
        offset = np.zeros(self.n) if sample.offset is None else sample.offset
        self.null = self.curvature(offset + (loss.origin + loss.start)[0])

    def _nested_indicators(self) -> np.ndarray:
        """A mask of the indicators of a factor whose levels each lie within one cluster.

        They are fixed effects. No lasso would select them, since one cluster's shock could explain each.
        """
        if self.clusters is None:
            return np.zeros(self.p, dtype=bool)
        matrix, raw = self.sample.matrix, (np.arange(1, self.p + 1), np.zeros(self.p), np.ones(self.p))
        values = (
            matrix.sparse_tile(*raw).stored
            if isinstance(matrix, Sparse)
            else matrix.tile(slice(0, self.n), *raw)
        )
        ones = sp.csr_array(values == 1, dtype=float)
        binary = (values != 0).sum(axis=1) == ones.sum(axis=1)
        nested = binary & (((ones @ self.members.T) > 0).sum(axis=1) == 1)
        # Rare features also fall within one cluster, but unlike levels they do not partition the rows.
        return nested & (np.mean(nested @ ones == 1) >= 0.5)

    def curvature(self, eta: np.ndarray) -> Curvature:
        kind = RiskCurvature if self.family.survival else Curvature
        return kind(self.family, self.sample.target, eta, self._remove)

    def _remove(self, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if absorbed := self.sample.absorbed:
            return np.reshape([absorbed.residuals(each, weights) for each in columns], columns.shape)
        return columns - (columns @ weights / weights.sum())[:, None] if self.factors else columns

    def deviance(self, eta: np.ndarray) -> float:
        return float(self.family.deviance(self.sample.target, eta[None, None].copy())[0])

    def take(self, columns: np.ndarray | slice) -> np.ndarray:
        if isinstance(self.tile, SparseTile):
            return SparseTile(self.tile.stored[columns], self.tile.centre[columns]).dense()
        return self.tile.values[columns]

    @cached_property
    def means(self) -> np.ndarray:
        """Of the columns, in the data's units."""
        sample = self.sample
        weights = np.ones(self.n) if sample.weights is None else sample.weights
        return sample.matrix.column_sums(weights, np.zeros(self.p + 1))[0, 1:] / sample.weight

    @cached_property
    def members(self) -> sp.csr_array:
        """Clusters by rows."""
        return sp.csr_array((np.ones(self.n), (self.clusters, np.arange(self.n))))

    @cached_property
    def cells(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each factor crossed with the clusters: each row's cell, and each cell's cluster."""
        count = self.members.shape[0]
        found = (np.unique(codes * count + self.clusters, return_inverse=True) for codes in self.factors)
        return [(cells, keys % count) for keys, cells in found]

    def by_cluster(self, values: np.ndarray) -> np.ndarray:
        """Sums over the last axis. Without clusters, each row is its own."""
        return values if self.clusters is None else (self.members @ values.T).T


def count_events(sample: Sample) -> int:
    """The rows that limit the size of a model: events, the rarer class, positive counts, or else all."""
    kinds = sample.family.fold_strata(sample.y)
    return min(int(np.count_nonzero(each)) or len(kinds) for each in (kinds, kinds != 2))


def _renumbered(codes: np.ndarray) -> np.ndarray:
    return np.unique(codes, return_inverse=True)[1]
