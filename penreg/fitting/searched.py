"""Rows whose columns were chosen by looking at the response, so that each fold must choose its own."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from penreg.matrices import Matrix
from penreg.solver.problem import Problem
from penreg.solver.sample import Sample


class Search(Protocol):
    """Rows are given by their positions among all that it knows."""

    def design(self, rows: np.ndarray) -> Any:
        """The design that these rows choose."""

    def unsearched(self, depth: int) -> Any:
        """The design that owes nothing to the response: ramps to this depth, every level apart, no pairs."""

    def matrix(self, design: Any) -> Matrix:
        """Its columns, on all the rows."""

    def problem(self, design: Any, like: Problem) -> Problem:
        """The problem that the user's options give on its columns."""


@dataclass(eq=False)
class Searched(Sample):
    search: Search = field(kw_only=True)
    design: Any = field(kw_only=True)
    positions: np.ndarray = field(kw_only=True)

    def subset(self, rows: np.ndarray) -> Searched:
        own = {"search": self.search, "design": self.design, "positions": self.positions[rows]}
        return Searched(**vars(super().subset(rows)), **own)

    def chosen_by(self, rows: np.ndarray) -> Any:
        """The design that some of these rows choose."""
        return self.search.design(self.positions[rows])

    def under(self, design: Any) -> Searched:
        """The same rows, with the columns of another design."""
        return replace(self, matrix=self.search.matrix(design).subset(self.positions), design=design)

    def problem(self, like: Problem) -> Problem:
        return self.search.problem(self.design, like)
