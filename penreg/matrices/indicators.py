"""The indicators of one or more factors, held as codes, and least squares on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from penreg.matrices.cells import Cells, LeastSquares


@dataclass(frozen=True, eq=False)
class Indicators:
    """Levels are numbered through all the factors, and factor k has those from starts[k] up to starts[k + 1].

    A vector of effects has one more entry, always 0, which the code -1 selects: the average level.
    """

    codes: np.ndarray  # rows by factors
    starts: np.ndarray
    random: tuple[int, ...] = ()  # the positions of the factors whose effects are random
    conditioned: int | None = None  # that of a factor which a conditional likelihood eliminates

    @property
    def spans(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(self.starts)]

    def subset(self, rows: np.ndarray) -> Indicators:
        return replace(self, codes=self.codes[rows])

    @cached_property
    def cells(self) -> Cells:
        return Cells(self.codes, int(self.starts[-1]))

    def only(self, factors: Sequence[int]) -> Indicators | None:
        """Some of the factors, whose levels keep their numbers. None if there are none."""
        if len(factors) in (0, self.codes.shape[1]):
            return self if len(factors) else None
        places = {k: place for place, k in enumerate(factors)}
        random = tuple(places[k] for k in self.random if k in places)
        conditioned = None if self.conditioned is None else places.get(self.conditioned)
        return Indicators(self.codes[:, list(factors)], self.starts, random, conditioned)

    @cached_property
    def fixed(self) -> Indicators | None:
        """The factors that are not random."""
        return self.only([k for k in range(self.codes.shape[1]) if k not in self.random])

    def zeros(self, *shape: int) -> np.ndarray:
        return np.zeros((*shape, self.starts[-1] + 1))

    def times(self, effects: np.ndarray) -> np.ndarray:
        """Each row's sum of effects. The last axis of `effects` is the levels."""
        total = effects.take(self.codes[:, 0], axis=-1)
        for codes in self.codes.T[1:]:
            total += effects.take(codes, axis=-1)
        return total

    def sums(self, values: np.ndarray | None = None) -> np.ndarray:
        """The total of `values` in each level; by default its number of rows."""
        return sum((np.bincount(codes, values, self.starts[-1] + 1) for codes in self.codes.T), np.zeros(1))

    def rank(self) -> int:
        """Beside an intercept. It is exact for one or two factors, and an upper bound for more."""
        from scipy.sparse import coo_array, csgraph

        present = self.sums() > 0
        rank = int(present.sum()) - 1
        # Each set of levels that two factors connect repeats one constant.
        for k in range(1, self.codes.shape[1]):
            counts = []
            for other in self.codes.T[:k]:
                links = coo_array((np.ones(len(other), bool), (other, self.codes[:, k])), (len(present),) * 2)
                labels = csgraph.connected_components(links, directed=False)[1]
                counts.append(np.count_nonzero(np.bincount(labels[other])))
            rank -= int(max(counts))
        return rank

    def residuals(self, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Of a vector, or of each row of a matrix, in weighted least squares."""
        left = np.array(columns, float, order="C", ndmin=2)
        LeastSquares(self.cells, weights).remove(left)
        return left.reshape(np.shape(columns))
