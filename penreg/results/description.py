"""What was fitted, in the user's terms."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg.dataset import COPIES, Relations
from penreg.design import Design
from penreg.families.base import Family
from penreg.fitting.training import RowCounts
from penreg.problem import Convergence, Problem


class RelationSizes(NamedTuple):
    """Each part of a `Relations`, as its names and the number of labels in each."""

    clusters: dict[str, int]
    together: dict[str, int]
    periods: dict[str, int]
    imputations: int | None = None  # how many tables

    @classmethod
    def of(cls, related: Relations) -> RelationSizes:
        parts = related.clusters, [related.together], [related.periods]
        clusters, together, periods = ({each.name: each.size for each in part if each} for part in parts)
        together.pop(COPIES, None)
        return cls(clusters, together, periods, related.imputations and related.imputations.size)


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
    related: RelationSizes
    frequency_column: str | None  # freq_weights, if that was a column's name
    sets: dict[str, int] | None  # the counts of `Grouping.sets`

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
    def n_named_groups(self) -> int:
        """Any later groups are single columns that are in no set."""
        return self.sets["named"] if self.sets else len(self.group_names or ())

    @property
    def cv_groups(self) -> int | None:
        """How many groups of rows the folds keep whole."""
        return next(iter(self.related.together.values()), None)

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
