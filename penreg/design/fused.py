"""The columns of ``fuse(g)``: step functions along an ordering of its levels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from penreg.design.records import Context, expect
from penreg.design.variables import MISSING_LEVEL, Contrast, Factor


@dataclass(slots=True)
class Fused(Factor):
    """Levels between which no step has a coefficient share one effect.

    It has a column for each level until it is given steps. An `ordered` factor's chain is its levels' order,
    without that for missing values, which has a last column of its own.
    """

    ordered: bool = False
    monotone: int = 0
    shaped = True

    @property
    def n_chained(self) -> int:
        return len(self.levels) - (self.ordered and self.levels[-1] == MISSING_LEVEL)

    def signs(self, reduced: bool) -> Any:
        """Only steps are held: not the constant of the full coding, nor the level for missing values."""
        signs, n_apart = np.zeros(self.size(reduced)), len(self.levels) - self.n_chained
        if self.contrasts:
            signs[int(not reduced) : len(signs) - n_apart] = self.monotone
        return signs

    def with_steps(self, chain: np.ndarray, starts: np.ndarray) -> Fused:
        """`chain` lists levels by position, and a step is 1 from each of `starts` on along it."""
        places = np.full(len(self.levels), -1)
        places[chain] = np.arange(len(chain))
        apart = np.flatnonzero(places < 0)
        matrix = np.hstack([places[:, None] >= starts, np.arange(len(places))[:, None] == apart]) * 1.0
        suffixes = (
            *(f"[from {self.levels[level]}]" for level in chain[starts]),
            *(f"[{self.levels[level]}]" for level in apart),
        )
        full = Contrast(np.column_stack([np.ones(len(matrix)), matrix]), ("[all]", *suffixes))
        return replace(self, reference=0, contrasts=(full, Contrast(matrix, suffixes)))

    def record(self) -> Any:
        own = {"label": self.expression.label, "ordered": self.ordered, "monotone": self.monotone}
        return Factor.record(self) | own

    @classmethod
    def from_record(cls, record: dict[str, Any], context: Context) -> Fused:
        plain = Factor.from_record(record, context)
        own = expect(record["ordered"], bool, "ordered"), expect(record.get("monotone"), int, "monotone")
        return cls(plain.expression, plain.levels, plain.reference, plain.contrasts, plain.shares, *own)
