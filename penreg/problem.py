"""What is to be minimized, apart from the data."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from penreg.penalties import Penalty


@dataclass(frozen=True)
class Problem:
    """The arrays have an entry for each column of X, and are None where the default holds for all."""

    penalty: Penalty
    intercept: bool = True
    centred: bool = True  # the columns are: with an intercept, or under a loss that ignores one
    standardize: bool = True
    rescale: bool = False
    factors: np.ndarray | None = None
    bounds: np.ndarray | None = None  # a row of lower and a row of upper bounds, in the data's units
    groups: np.ndarray | None = None  # integer labels: of the first group that holds each column
    scale_groups: np.ndarray | None = None  # columns with one label share a divisor; -1 is a column alone
    absorbs: bool = False  # the rows have factors whose effects are fitted too, without a penalty
    swaps: bool = False  # no exchange of a selected column for another may lower the objective
    data_driven: bool = False  # the response chose some columns or factors, as for s(), pairs() and fuse()
    overlaps: np.ndarray | None = None  # a row of columns, and a row of the further groups that hold them
    within: float = 0.0  # the share of a group's penalty that is on its single coefficients

    @property
    def members(self) -> np.ndarray:
        """A row of columns, and a row of the groups that hold them."""
        assert self.groups is not None
        firsts = np.stack([np.arange(len(self.groups)), self.groups])
        return firsts if self.overlaps is None else np.hstack([firsts, self.overlaps])

    @property
    def grouped(self) -> bool:
        """Whether groups bear on the penalty."""
        return self.groups is not None and self.within < 1

    @property
    def selects(self) -> bool:
        """Whether the penalty sets coefficients to exactly zero."""
        return self.penalty.l1_ratio > 0 and self.penalty._shape.kink > 0


@dataclass(frozen=True)
class Convergence:
    tol: float = 1e-7
    max_iter: int = 100_000


class CollinearError(ValueError):
    """The fit depends on differences between `columns` of X, counted from 0, that rounding hides."""

    def __init__(self, columns: np.ndarray) -> None:
        super().__init__(columns)
        self.columns = columns

    def __str__(self) -> str:
        return f"The columns numbered {self.columns.tolist()} are too nearly collinear to be told apart."


class NonFiniteError(ValueError):
    """X holds NaN or inf, or numbers too large to square."""
