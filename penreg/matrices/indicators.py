"""The indicators of one or more factors, held as codes, and least squares on them."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from penreg import parallel
from penreg.compiled import kernel

ACCURACY = 1e-12  # of the residual's projection on the indicators, as a share of the vector's own norm
MOST_ITERATIONS = 100_000
ENTRIES_PER_CALL = 1 << 27  # between chances for Python to hear Ctrl-C


@dataclass(frozen=True, eq=False)
class Indicators:
    """Levels are numbered through all the factors, and factor k has those from starts[k] up to starts[k + 1].

    A vector of effects has one more entry, always 0, which the code -1 selects: the average level.
    """

    codes: np.ndarray  # rows by factors
    starts: np.ndarray

    @property
    def spans(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(self.starts)]

    def subset(self, rows: np.ndarray) -> Indicators:
        return Indicators(self.codes[rows], self.starts)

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
        for k in range(
            1, len(self.spans)
        ):  # each set of levels that two factors connect repeats one constant
            counts = []
            for other in self.codes.T[:k]:
                links = coo_array((np.ones(len(other), bool), (other, self.codes[:, k])), (len(present),) * 2)
                labels = csgraph.connected_components(links, directed=False)[1]
                counts.append(np.count_nonzero(np.bincount(labels[other])))
            rank -= int(max(counts))
        return rank

    def regress(self, values: np.ndarray, weights: np.ndarray, inexact: float = 0.0) -> np.ndarray:
        """The effects that fit `values` best in weighted least squares; 0 for a level without weight.

        They may miss the share `inexact` of what the factors explain.
        """
        values, weights = (np.require(each, float, ["C", "W"]) for each in (values, weights))
        effects, work = self.zeros(), self.zeros(4)
        target = ACCURACY**2 * _start(self.codes, values, weights, work)
        target = max(target, inexact**2 * (work[1] @ work[2]))
        steps = max(ENTRIES_PER_CALL // self.codes.size, 1)
        for _ in range(0, MOST_ITERATIONS, steps):
            if not _iterate(self.codes, weights, effects, work, target, min(steps, MOST_ITERATIONS)) > target:
                return effects
            parallel.checkpoint()
        raise ValueError(
            "The absorbed factors share too few rows for their effects to be told apart. Absorb fewer."
        )

    def residuals(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return values - self.times(self.regress(values, weights))


@kernel
def _start(codes: np.ndarray, values: np.ndarray, weights: np.ndarray, work: np.ndarray) -> float:
    """Set up the normal equations, and return the weighted sum of squares of `values`."""
    inverse, residual, direction, squares = work[0], work[1], work[2], 0.0
    for i in range(len(codes)):
        squares += weights[i] * values[i] * values[i]
        for k in range(codes.shape[1]):
            inverse[codes[i, k]] += weights[i]
            residual[codes[i, k]] += weights[i] * values[i]
    for j in range(len(inverse)):
        inverse[j] = 1 / inverse[j] if inverse[j] > 0 else 0.0
        direction[j] = inverse[j] * residual[j]
    return squares


@kernel
def _iterate(
    codes: np.ndarray, weights: np.ndarray, effects: np.ndarray, work: np.ndarray, target: float, steps: int
) -> float:
    """Conjugate gradients, preconditioned by the levels' weights. One factor takes one step."""
    inverse, residual, direction, product, size = work[0], work[1], work[2], work[3], 0.0
    for j in range(len(inverse)):
        size += inverse[j] * residual[j] * residual[j]
    for _ in range(steps):
        if not size > target:
            break
        for j in range(len(inverse)):
            product[j] = 0.0
        curvature, last = 0.0, codes.shape[1] - 1
        for i in range(len(codes)):  # the first and last factors are written out, since most fits have two
            first, final = np.uint32(codes[i, 0]), np.uint32(codes[i, last])
            total = direction[first] + (direction[final] if last else 0.0)
            for k in range(1, last):
                total += direction[codes[i, k]]
            weighted = weights[i] * total
            curvature += weighted * total
            product[first] += weighted
            product[final] += weighted if last else 0.0
            for k in range(1, last):
                product[codes[i, k]] += weighted
        step, before, size = size / curvature, size, 0.0
        for j in range(len(inverse)):
            effects[j] += step * direction[j]
            residual[j] -= step * product[j]
            size += inverse[j] * residual[j] * residual[j]
        for j in range(len(inverse)):
            direction[j] = inverse[j] * residual[j] + size / before * direction[j]
    return size
