"""Two matrices side by side, with no copy of either."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from penreg.matrices import Dense, in_lanes
from penreg.matrices.rounded import Limits


@dataclass(frozen=True)
class Joined(Dense):
    """The columns of `left` and then those of `right`, which are few. The other fields are the left's."""

    left: Any = None
    right: Any = None

    @classmethod
    def of_parts(cls, left: Dense, right: Dense) -> Joined:
        return cls(left.values, left.rows, left.rounding, left, right)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.left.shape[1] + self.right.shape[1] - 1

    @property
    def entries_copied(self) -> int:
        return self.left.entries_copied

    def subset(self, rows: np.ndarray) -> Joined:
        return self.of_parts(self.left.subset(rows), self.right.subset(rows))

    def fill(
        self, rows: Any, columns: np.ndarray, centre: np.ndarray, scale: np.ndarray, out: np.ndarray
    ) -> None:
        later = columns >= self.left.shape[1]
        self.left.fill(rows, np.where(later, 0, columns), centre, scale, out)
        if len(places := np.flatnonzero(later)):
            own = np.empty((len(out), len(places), out.shape[2]))
            self.right.fill(
                rows, columns[places] - self.left.shape[1] + 1, centre[places], scale[places], own
            )
            out[:, places] = own

    def column_sums(self, weights: np.ndarray, centre: np.ndarray) -> np.ndarray:
        left, right = self._split(centre)
        return np.hstack(
            [self.left.column_sums(weights, left), self.right.column_sums(weights, right)[:, 1:]]
        )

    def cross(
        self,
        vectors: np.ndarray,
        centre: np.ndarray,
        scale: np.ndarray,
        remoteness: float,
        limits: Limits | None = None,
    ) -> np.ndarray:
        (left, right), width = zip(self._split(centre), self._split(scale), strict=True), self.left.shape[1]
        result, own = (
            in_lanes(len(centre), vectors.shape[1]),
            limits and limits._replace(by_column=limits.by_column[:width]),
        )
        result[:width] = self.left.cross(vectors, *left, remoteness, own)
        result[width:] = self.right.cross(vectors, *right, remoteness)[1:]
        return result

    def _split(self, by_column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each part has the intercept's entry first."""
        width = self.left.shape[1]
        return by_column[:width], np.append(by_column[0], by_column[width:])
