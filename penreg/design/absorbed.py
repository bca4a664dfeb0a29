"""Which combinations of absorbed levels the training rows identify."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from penreg.design.records import MalformedRecord, expect_list
from penreg.design.variables import Factor


class Components(NamedTuple):
    """Two absorbed factors whose levels fall into sets that no training row joins.

    A constant can move from one factor's effects to the other's within a set, so the sum of two effects from
    different sets has no value. `factors` are positions among the absorbed ones. `sets` has, for each, the
    set of each level; -1 for a level without weight, which has no effect.
    """

    factors: tuple[int, int]
    sets: tuple[np.ndarray, np.ndarray]

    def apart(self, codes: Sequence[np.ndarray]) -> np.ndarray:
        """Mark the rows whose two levels are in different sets, given every absorbed factor's codes."""
        first, second = (
            np.where(codes[j] < 0, -1, sets[codes[j].clip(0)])
            for j, sets in zip(self.factors, self.sets, strict=True)
        )
        return (first != second) & (first >= 0) & (second >= 0)

    def record(self) -> dict[str, Any]:
        return {
            "factors": list(self.factors),
            "first": self.sets[0].tolist(),
            "second": self.sets[1].tolist(),
        }

    @classmethod
    def from_record(cls, record: dict[str, Any], absorbed: Sequence[Factor]) -> Components:
        factors, first, second = (
            expect_list(record.get(key), int, key) for key in ("factors", "first", "second")
        )
        sizes = [len(absorbed[j].levels) if 0 <= j < len(absorbed) else None for j in factors]
        if sizes != [len(first), len(second)] or max(map(abs, first + second)) > len(first + second):
            raise MalformedRecord("connected sets do not suit the absorbed factors")
        return cls((factors[0], factors[1]), (np.array(first), np.array(second)))


def find_components(codes: Mapping[int, np.ndarray], absorbed: Sequence[Factor]) -> list[Components]:
    """Return the pairs of factors that are not connected, given their codes by position.

    That finds every unidentified combination of two factors. Among three or more, no simple rule does.
    """
    found = []
    for j, k in combinations(codes, 2):
        from scipy.sparse import csgraph  # slow to import

        n_first = len(absorbed[j].levels)
        size, ends = n_first + len(absorbed[k].levels), (codes[j], codes[k] + n_first)
        links = sparse.coo_array((np.ones(len(codes[j]), dtype=bool), ends), (size, size))
        sets = csgraph.connected_components(links, directed=False)[1]
        sets[np.bincount(sets)[sets] == 1] = -1
        if len(np.unique(sets[sets >= 0])) > 1:
            found.append(Components((j, k), (sets[:n_first], sets[n_first:])))
    return found
