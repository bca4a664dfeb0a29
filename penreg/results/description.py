"""What was fitted, in the user's terms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg.design import Design
from penreg.explain.training_summary import TrainingSummary
from penreg.families.base import Family
from penreg.solver.problem import Convergence, Problem
from penreg.training.base import RowCounts, Training


@dataclass(frozen=True)
class Description:
    """It holds no training rows."""

    design: Design
    family: Family
    problem: Problem
    convergence: Convergence
    response_names: tuple[str, ...]
    classes: tuple[Any, ...] | None
    row_counts: RowCounts
    weighted: bool
    group_names: tuple[str, ...] | None
    spreads: np.ndarray  # each column's standard deviation; without an intercept, its root mean square
    cv_groups: int | None = None  # how many groups of rows the folds kept whole

    @cached_property
    def output_labels(self) -> tuple[Any, ...] | None:
        """The responses or classes, where each has its own coefficients."""
        if self.family.per_class:
            return self.classes
        several = len(self.response_names) > 1 and not self.family.survival and self.classes is None
        return self.response_names if several else None

    @cached_property
    def output_index(self) -> pd.Index:
        """Of a prediction's columns. An ordinal fit has one for each class, but one linear predictor."""
        return pd.Index(list(self.output_labels or self.classes or ()))

    @cached_property
    def class_array(self) -> np.ndarray:
        return pd.Index(list(self.classes or ())).to_numpy()

    def for_each_output(self, names: Any) -> pd.Index:
        """The names as a table's columns: once, or under each response or class."""
        if self.output_labels is None:
            return pd.Index(names)
        return pd.MultiIndex.from_product([list(self.output_labels), names], names=["response", "term"])

    @property
    def cause(self) -> Any:
        """The modelled one of several competing events; None for any other fit."""
        return getattr(self.family, "cause", None)

    @property
    def time_name(self) -> str:
        return self.response_names[-2]

    @property
    def outputs(self) -> int:
        return len(self.output_labels or [None])

    @property
    def first_column(self) -> int:
        """Column 0 is the intercept's, which is left out where there is none."""
        return 0 if self.design.intercept else 1

    @property
    def n_strata(self) -> int:
        return len(self.design.strata_levels or [None])

    @cached_property
    def labels(self) -> pd.Index:
        return pd.Index(["Intercept", *self.design.names][self.first_column :])


@dataclass(frozen=True)
class Origin:
    """The data and the model behind a fit. A saved fit has none."""

    model: Any
    training: Training
    problems: Sequence[Problem]  # one for each candidate penalty
    groups: np.ndarray | None  # from cv_groups: a code for each row used
    group_column: str | None

    @cached_property
    def training_summary(self) -> TrainingSummary:
        return TrainingSummary(self.training.design, self.training)


class Saved(NamedTuple):
    """What a saved fit knows of its training rows, in place of an `Origin`."""

    training_summary: TrainingSummary
    overdispersion: float | None
    duplicates: np.ndarray | None
