"""The facts of a fit. Every view of it shares them, and the costly ones are worked out on first use."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from penreg.design import Design
from penreg.families.base import Family
from penreg.results.engine import Engine
from penreg.results.survival import Baseline
from penreg.selection.criteria import information_criteria
from penreg.selection.cross_validation import Curve
from penreg.solver.problem import Effort, Problem
from penreg.solver.record import Path
from penreg.training.base import Census


@dataclass(frozen=True)
class Description:
    """What was fitted. It holds no training rows."""

    design: Design
    family: Family
    problem: Problem
    effort: Effort
    response_names: tuple[str, ...]
    classes: tuple[Any, ...] | None
    census: Census
    weighted: bool
    group_names: tuple[str, ...] | None
    spreads: np.ndarray  # each column's standard deviation; without an intercept, its root mean square

    @property
    def output_labels(self) -> tuple[Any, ...] | None:
        """The responses or classes, where each has its own coefficients."""
        if self.family.quadratic:
            return self.response_names if len(self.response_names) > 1 else None
        return self.classes if self.family.name == "multinomial" else None

    @property
    def outputs(self) -> int:
        return len(self.output_labels or [None])

    @property
    def first_column(self) -> int:
        """Column 0 is the intercept's, which is left out where there is none."""
        return 0 if self.design.intercept else 1

    @cached_property
    def labels(self) -> pd.Index:
        return pd.Index(["Intercept", *self.design.names][self.first_column :])


class Solutions:
    """Fits at some lambdas: a whole path, or one lambda off its grid."""

    expected_false: np.ndarray | None = None  # kept here once it is known, so that all views share it

    def __init__(self, description: Description, path: Path, engine: Engine | None) -> None:
        self.description, self.path, self.engine = description, path, engine

    def needs_data(self, purpose: str) -> Engine:
        if self.engine is None:
            raise ValueError(
                f"{purpose} needs the training data, which a saved fit does not hold. Fit the model again."
            )
        return self.engine

    @cached_property
    def coefs(self) -> sp.csr_array:
        """A row for each lambda, with each column's outputs side by side, the intercept's first."""
        return self.path.sparse_coefs(self.description.design.n_columns + 1)

    def coefs_at(self, position: int) -> np.ndarray:
        """One fit, as columns by outputs."""
        row, stored = np.zeros(self.coefs.shape[1]), slice(*self.coefs.indptr[position : position + 2])
        row[self.coefs.indices[stored]] = self.coefs.data[stored]
        row = row.reshape(-1, self.description.outputs)
        row[: self.description.first_column] = 0.0
        return row

    @cached_property
    def n_nonzero(self) -> np.ndarray:
        """The number of selected columns."""
        columns, starts = self.coefs.indices // self.description.outputs, self.coefs.indptr
        new = np.append(True, columns[1:] != columns[:-1])[: len(columns)]
        new[starts[:-1][np.diff(starts) > 0]] = True
        return np.diff(np.append(0, np.cumsum(new & (columns > 0)))[starts])

    @cached_property
    def df(self) -> np.ndarray:
        """The degrees of freedom, not counting the intercept."""
        if self.description.problem.penalty.l1_ratio < 1:
            return self.needs_data("df").hat_trace(self.path)
        if self.description.problem.groups is not None:  # a group counts its rank
            return (
                np.concatenate([(s.standardized[:, 1:] != 0).sum(axis=1) for s in self.path.segments]) * 1.0
            )
        return self.n_nonzero * float(self.description.family.free_outputs(self.description.outputs))

    @property
    def parameters(self) -> np.ndarray:
        about = self.description
        return self.df + about.design.intercept * about.family.free_outputs(about.outputs)

    @property
    def df_resid(self) -> np.ndarray:
        about = self.description
        return about.census.used * about.family.free_outputs(about.outputs) - self.parameters

    @cached_property
    def llf(self) -> np.ndarray:
        return self.needs_data("llf").log_likelihood(self.path, self.df_resid)

    @cached_property
    def criteria(self) -> dict[str, np.ndarray]:
        n, p = self.description.census.used, self.description.design.n_columns
        return information_criteria(self.llf, self.parameters, self.n_nonzero, n, p)

    @cached_property
    def convex(self) -> np.ndarray:
        penalty = self.description.problem.penalty
        if not penalty._shape.concavity(np, penalty.l1_ratio) > 0:
            return np.ones(len(self.path.lambdas), dtype=bool)
        return self.needs_data("convex").locally_convex(self.path)

    @cached_property
    def events(self) -> int:
        """For Cox, the number of rows that end in an event."""
        return self.needs_data("events").events()

    def baseline(self, position: int | None = None) -> Baseline:
        """For Cox: at every lambda, or only at the one in `position`."""
        return self.needs_data("The baseline").baseline(
            self.path if position is None else self.path.at(position)
        )


@dataclass(frozen=True)
class Fit:
    solutions: Solutions
    curve: Curve | None
    folds: pd.Series | None
    model: Any
