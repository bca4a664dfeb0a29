"""A model's training data: from the caller's labelled rows and arguments to a `Dataset` and its folds."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from penreg.dataset import COPIES, Dataset, Imputations, Labels, Learner, Relations, Rows
from penreg.design import Design, Observations
from penreg.families.base import Family, Outcome
from penreg.families.conditional import ConditionalLogit
from penreg.fitting.folds import ONE_FOLD, FoldPlan, Pair, Splits, on_copies, row_numbers, split_by
from penreg.fitting.levels import checked_levels, suits_random_effects, with_levels
from penreg.fitting.relations import RowLabels, lags_of
from penreg.matrices import wrap
from penreg.tables.imputations import Stack

MOST_REPEATED = 10_000_000  # observations, where freq_weights are met by repeating rows
MOST_COUNTED = 10**15  # where they are not: a float counts so many exactly
MOST_MADE_DENSE = 50_000_000  # entries of a formula's sparse design


class RowCounts(NamedTuple):
    """How many rows were used, and why the others were not."""

    used: int
    incomplete: int
    weightless: int
    missing: dict[str, int]  # the number of rows in which each column was missing
    log_weights: float  # their sum over the rows used
    passes: int | None = None  # over partitioned data, by one fit and the learning of its design


class Training(ABC):
    """What a model needs of its training data, wherever the rows are held."""

    family: Family
    design: Design
    response_names: tuple[str, ...]
    classes: tuple[Any, ...] | None
    outputs: int
    related = Relations()
    partitioned = False

    @abstractmethod
    def rows(self) -> Rows:
        """The rows of positive weight, for one fit."""

    def watch(self, rows: Rows, note: Callable[[str], object]) -> None:  # noqa: B027
        """Have `note` told of each pass over `rows`, if passes are slow."""

    def passes(self, rows: Rows) -> int | None:
        """How often a fit on `rows` has read the data, if that is worth counting."""
        return None

    @abstractmethod
    def relate(self, cluster: Any, time: Any, freq_weights: Any) -> None:
        """Read the model's options that say how the rows are related."""

    @abstractmethod
    def with_groups(self, cv_groups: Any) -> Self:
        """The same data, with these groups kept whole by every fold."""

    @abstractmethod
    def read_folds(self, cv: FoldPlan, scoring: str) -> FoldPlan:
        """Check a plan against the data, and give it the folds that its labels or its splitter mean."""

    def following(self, cv: FoldPlan) -> Self:
        """The same data, with the order in time that the caller's own folds imply."""
        return self

    @abstractmethod
    def row_counts(self) -> RowCounts:
        """Known once a fit has read the rows."""

    @abstractmethod
    def design_matrix(self, labels: list[str]) -> Any:
        """A copy, with the intercept's column if there is one."""

    @abstractmethod
    def check_finite(self) -> None:
        """Name a NaN or infinity among the predictors, if there is one."""

    def _check_suits_family(self, has_offset: bool) -> None:
        family = self.family
        if self.design.strata_levels is not None and not family.survival:
            raise ValueError(
                'strata apply only to family="cox", and to family="binomial" on rows in memory. For '
                f"{family.name}, write absorb() in their place."
            )
        if self.design.random and not suits_random_effects(family, self.outputs):
            what = (
                "several responses"
                if family.quadratic
                else f"the {family.title} family with the {family.link} link"
            )
            raise ValueError(
                "(1 | g) needs one response whose likelihood is smooth in the levels' effects: gaussian, "
                f"binomial without strata(), or with a log link. It is not available for {what}. "
                "For errors and folds that allow for g, pass cluster=."
            )
        smooth = family.by_rows and not family.coupled and family.curvature is None
        smooth |= bool(self.design.random) or isinstance(family, ConditionalLogit)
        if self.design.absorbed and (not smooth or self.outputs > 1):
            cure = "Use strata()" if family.survival else "Write C(g), and give it a penalty_factor of 0"
            cure += ", or fix alpha with NegativeBinomial(alpha)" * ("alpha" in family.parameter_names)
            what = "several responses" if family.quadratic else f"the {family.title} family"
            raise ValueError(f"absorb() is not available for {what}. {cure}.")
        if has_offset and family.free_outputs(self.outputs) < self.outputs:
            raise ValueError(
                "An offset would add the same to every class of a multinomial fit, and do nothing. "
                "Leave it out."
            )

    def check_fold_column(self, name: str) -> None:
        if name in self.design.variables:
            raise ValueError(
                f"The fold column {name!r} is also a predictor. Take it out of the formula (y ~ . - {name})."
            )


def outcome_of(observations: Observations) -> Outcome:
    each = observations.response
    return Outcome(each.values, each.names, each.levels, each.survival, observations.index, each.ordered)


def with_trials(observations: Observations, family: Family) -> Observations:
    """A response of successes and failures weights each row by its trials."""
    if (trials := family.trials(outcome_of(observations))) is None:
        return observations
    return replace(
        observations, weights=trials * (1 if observations.weights is None else observations.weights)
    )


def dataset_of(observations: Observations, family: Family, y: np.ndarray) -> Dataset:
    """All the complete rows, those of zero weight too."""
    return Dataset(
        family,
        wrap(observations.exog, read_often=not family.quadratic),
        y,
        observations.weights,
        observations.offset,
        observations.strata,
        observations.absorbed,
    )


def with_weight(data: Dataset) -> Dataset:
    """Its rows of positive weight. They are the model's rows, from which positions count."""
    if data.weights is None or data.weights.all():
        return data
    return replace(data.subset(np.flatnonzero(data.weights)), positions=None)


def count_rows(observations: Observations) -> RowCounts:
    weights, complete = observations.weights, len(observations.index)
    used = complete if weights is None else np.count_nonzero(weights)
    log_weights = 0.0 if weights is None else float(np.log(weights[weights > 0]).sum())
    return RowCounts(
        int(used), len(observations.kept) - complete, complete - int(used), observations.dropped, log_weights
    )


def _counted_once(counts: RowCounts, known: Observations, used: int) -> RowCounts:
    """For imputed tables, the counts of one table. They all lack the same values."""
    assert known.stack is not None
    first, table = known.stack.tables <= 0, known.table
    incomplete = int((first & ~known.kept).sum())
    missing = {
        name: int(table.series(name)[first].isna().sum()) if table and name in table.positions else incomplete
        for name in counts.missing
    }
    weightless = int(first.sum()) - incomplete - used
    return counts._replace(used=used, incomplete=incomplete, weightless=weightless, missing=missing)


class InMemory(Training):
    learner: Learner | None = None
    frequencies: np.ndarray | None = None  # of the complete rows
    has_cluster = False  # the clusters were named, and not inferred

    def __init__(self, observations: Observations, family: Family) -> None:
        observations, family = with_levels(observations, family)
        self.observations, self.design = with_trials(observations, family), observations.design
        self.response_names = observations.response.names
        outcome = outcome_of(observations)
        self.classes = family.classes(outcome)
        self.family = family.for_outcome(outcome, self.classes)
        self.y = family.encode(outcome, self.classes)
        self.outputs = family.outputs(self.y)
        self._check_suits_family(observations.offset is not None)

    def rows(self) -> Dataset:
        data = dataset_of(self.observations, self.family, self.y)
        known = self.observations
        data.frequencies = self.frequencies if known.stack is None else known.stack.shares[known.kept]
        if self._repeats_rows:
            data = data.with_frequencies(used := self.used, np.ones(len(used), dtype=np.int64))
            data.frequencies = data.positions = None
        else:
            data = with_weight(data)
        data.related, data.learner = self.related, self.learner
        return data

    def relate(self, cluster: Any, time: Any, freq_weights: Any) -> None:
        if freq_weights is not None:
            self.frequencies = self._read_frequencies(freq_weights)
        self.has_cluster = cluster is not None or bool(self.design.clusters)
        design, has_levels = self.design, self.design.absorbed or self.observations.strata is not None
        if has_levels and not self.family.survival:
            self.observations = replace(
                self.observations, absorbed=checked_levels(self.observations, self.rows())
            )
        if self.has_cluster or time is not None or has_levels or lags_of(design):
            self.related = self.row_labels.relations(cluster, time)
        if self.observations.stack:
            self._relate_copies(self.observations.stack)

    def _relate_copies(self, stack: Stack) -> None:
        """A row's imputed copies share a fold, as they already do if the folds go by clusters or by time."""
        rows = np.flatnonzero(self.observations.kept)[self.used]
        copies = Labels(COPIES, stack.sources[rows]).subset(slice(None))
        related = self.related = replace(
            self.related, imputations=Imputations(copies, stack.tables[rows], stack.count)
        )
        for labels in related.together, related.periods:
            self._check_same_in_copies(labels)
        if not related.together and not related.periods:
            self.related = replace(related, together=copies)

    def _check_same_in_copies(self, labels: Labels | None) -> None:
        imputations = self.related.imputations
        if labels and imputations and labels.crossed(imputations.rows).size > imputations.rows.size:
            raise ValueError(
                f"{labels.name} differs between the imputed tables, so a row's copies cannot share a fold. "
                "Drop the rows in which it was missing."
            )

    def _read_frequencies(self, given: Any) -> np.ndarray:
        counts = self.observations.per_row("freq_weights", given).array().astype(float)
        if (fractional := counts % 1 != 0).any():
            raise ValueError(
                f"freq_weights must be whole numbers, but row {self.observations.index[fractional.argmax()]} "
                f"has {counts[fractional][0]:g}. For relative weights, use weights=."
            )
        most = MOST_REPEATED if self._needs_each_row else MOST_COUNTED
        if counts.sum() > most:
            raise ValueError(
                f"freq_weights add up to {counts.sum():,.0f}, and the limit for this model is {most:,}. "
                "Pass them as weights=, which gives the same coefficients at each lambda."
            )
        return counts.astype(np.int64)

    @property
    def _needs_each_row(self) -> bool:
        """Whether a row that stands for several differs from one with that weight, as under Efron's ties."""
        family = self.family
        plain = family.by_rows and (family.quadratic or not (family.location or family.estimates_scale))
        conditioned = self.observations.absorbed and self.observations.absorbed.conditioned is not None
        return bool(conditioned) or not plain

    @property
    def _repeats_rows(self) -> bool:
        return self.frequencies is not None and self._needs_each_row

    def row_counts(self) -> RowCounts:
        counts, weights = count_rows(self.observations), self.observations.weights
        if self.related.imputations:
            return _counted_once(counts, self.observations, self.related.imputations.rows.size)
        if self.frequencies is None or weights is None:
            return counts
        return counts._replace(used=int(self.frequencies[weights > 0].sum()))

    def check_finite(self) -> None:
        self.observations.check_finite()

    def design_matrix(self, labels: list[str]) -> Any:
        exog, index = self.observations.exog, self.observations.index
        ones = np.ones((len(index), int(self.design.intercept)))
        if sp.issparse(exog) and (self.design.formula is None or np.prod(exog.shape) > MOST_MADE_DENSE):
            return sp.csc_array(sp.hstack([sp.csc_array(ones), exog]), copy=True)
        return pd.DataFrame(
            np.hstack([ones, exog.toarray() if sp.issparse(exog) else exog]), index, labels, copy=False
        )

    @property
    def used(self) -> np.ndarray:
        """The positions of `rows` among the complete rows."""
        weights = self.observations.weights
        used = np.arange(self.y.shape[1]) if weights is None else np.flatnonzero(weights)
        return (
            used.repeat(self.frequencies[used])
            if self.frequencies is not None and self._repeats_rows
            else used
        )

    def with_groups(self, cv_groups: Any) -> Self:
        groups = self.row_labels.labels("cv_groups", "group", cv_groups)
        if groups.size < 2:
            raise ValueError("cv_groups puts every row in the same group; at least two groups are needed.")
        self._check_same_in_copies(groups)
        return self._having(
            together=groups, clusters=self.related.clusters if self.has_cluster else (groups,)
        )

    def following(self, cv: FoldPlan) -> Self:
        if cv.given is None or self.related.periods:
            return self
        periods, together = cv.given.time_order(len(self.used)), self.related.together
        if periods and together and together.name == COPIES:  # they follow the time order as well
            periods, together = (
                Labels("cv", periods.codes[together.firsts][together.codes]).subset(slice(None)),
                None,
            )
        return self._having(periods=periods, together=together)

    def _having(self, **relations: Any) -> Self:
        other = copy(self)
        other.related = replace(self.related, **relations)
        return other

    def read_folds(self, cv: FoldPlan, scoring: str) -> FoldPlan:
        groups = self.related.together
        if cv.made:
            units, what = self.row_counts().used, "rows"
            if groups:
                units, what = groups.size, f"groups in {groups.name}"
            elif periods := self.related.periods:
                units, what = periods.size - 1, "periods that have an earlier one"
            if cv.kind == "count" and cv.count > units:
                raise ValueError(
                    f"cv={cv.count} asks for more folds than the {units} {what}. Use at most {units}."
                )
            return cv
        if cv.kind == "splitter":
            given = self._paired(split_by(cv.value, self.rows()), of_data=False)
        elif cv.kind == "splits":
            pairs = [row_numbers(split) for split in cv.value]
            if stack := self.observations.stack:
                pairs = [on_copies(pair, stack.sources) for pair in pairs]
            given = self._paired(pairs, of_data=True)
        else:
            if cv.kind == "column":
                self.check_fold_column(cv.value)
            codes, names = self.codes("cv", "fold", cv.value)
            if len(names) < 2:
                raise ValueError(ONE_FOLD)
            given = Splits(names, codes)
        if groups:
            _check_whole_groups(given, groups)
        if self.related.imputations:
            _check_whole_groups(given, self.related.imputations.rows)
        return replace(cv, given=given)

    @property
    def row_labels(self) -> RowLabels:
        return RowLabels(self.observations, self.used)

    def codes(self, name: str, noun: str, given: Any) -> tuple[np.ndarray, list[Any]]:
        return self.row_labels.codes(name, noun, given)

    def _paired(self, pairs: list[Pair], of_data: bool) -> Splits:
        if not pairs:
            raise ValueError("cv gave no splits.")
        kept, used = self.observations.kept, self.used
        highest = max(part.max(initial=0) for pair in pairs for part in pair)
        if highest >= len(kept):
            raise ValueError(f"cv refers to row number {highest}, but the data have {len(kept)} rows.")
        if of_data or highest >= len(used):  # the splits were fixed beforehand, on all of the data's rows
            position = np.full(len(kept), -1)
            position[np.flatnonzero(kept)[used]] = np.arange(len(used))
            pairs = [(position[a][position[a] >= 0], position[b][position[b] >= 0]) for a, b in pairs]
        return Splits.from_pairs(len(used), pairs)

    def fold_labels(self, splits: Splits) -> pd.Series | None:
        if splits.codes is None or self.frequencies is not None:
            return None
        index = self.observations.index
        codes = np.full(len(index), -1)
        codes[self.used] = splits.codes
        labels = pd.api.extensions.take(np.array(splits.names), codes, allow_fill=True)
        if stack := self.observations.stack:
            first = stack.tables[self.observations.kept] <= 0
            labels, index = labels[first], stack.index[self.observations.kept][first]
        return pd.Series(labels, index, name="fold")


def _check_whole_groups(splits: Splits, groups: Labels) -> None:
    for name, (training, held_out) in zip(splits.names, splits, strict=True):
        if np.isin(groups.codes[held_out], groups.codes[training]).any():
            raise ValueError(
                f"Fold {name!r} of cv holds out only part of a group in {groups.name}. Give cv a number of "
                "folds, or a splitter that keeps groups whole."
            )
