"""Training data in memory, and what the user's folds and groups mean on its rows."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from penreg.design import Observations
from penreg.families.base import Family
from penreg.fitting.cv.folds import Pair, Splits
from penreg.fitting.cv.splitting import GivenSplitting, RandomSplitting, row_numbers, split_by
from penreg.solver.sample import Sample
from penreg.training.base import (
    RowCounts,
    Training,
    count_rows,
    outcome_of,
    sample_of,
    with_trials,
    with_weight,
)
from penreg.training.cv_options import ONE_FOLD, CVOptions

MOST_MADE_DENSE = 50_000_000  # entries of a formula's sparse design


class InMemory(Training):
    def __init__(self, observations: Observations, family: Family) -> None:
        self.observations, self.design = with_trials(observations, family), observations.design
        self.response_names = observations.response.names
        outcome = outcome_of(observations)
        self.classes = family.classes(outcome)
        self.family = family.for_outcome(outcome, self.classes)
        self.y = family.encode(outcome, self.classes)
        self.outputs = family.outputs(self.y)
        self._check_suits_family(observations.offset is not None)

    def rows(self) -> Sample:
        return with_weight(sample_of(self.observations, self.family, self.y))

    def row_counts(self) -> RowCounts:
        return count_rows(self.observations)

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
        return np.arange(self.y.shape[1]) if weights is None else np.flatnonzero(weights)

    def groups(self, cv_groups: Any) -> np.ndarray:
        codes, names = self.codes("cv_groups", "group", cv_groups)
        if len(names) < 2:
            raise ValueError("cv_groups puts every row in the same group; at least two groups are needed.")
        return codes

    def splitting(
        self, cv_options: CVOptions, groups: np.ndarray | None, scoring: str
    ) -> RandomSplitting | GivenSplitting:
        cv = cv_options.value
        if cv_options.made:
            units = len(self.used) if groups is None else groups.max() + 1
            if cv_options.kind == "count" and cv > units:
                what = "rows" if groups is None else "groups in cv_groups"
                raise ValueError(f"cv={cv} asks for more folds than the {units} {what}. Use at most {units}.")
            return RandomSplitting(cv_options.count, cv_options.seed, cv_options.repeats, groups)
        if cv_options.kind == "splitter":
            given = GivenSplitting(self._paired(split_by(cv, self.rows(), groups), of_data=False), cv, groups)
        elif cv_options.kind == "splits":
            given = GivenSplitting(self._paired([row_numbers(split) for split in cv], of_data=True))
        else:
            if cv_options.kind == "column":
                self.check_fold_column(cv)
            codes, names = self.codes("cv", "fold", cv)
            if len(names) < 2:
                raise ValueError(ONE_FOLD)
            given = GivenSplitting(Splits(names, codes))
        if groups is not None:
            _check_whole_groups(given.splits, groups)
        return given

    def codes(self, name: str, noun: str, given: Any) -> tuple[np.ndarray, list[Any]]:
        """From a column's name or a label for each row, to codes on the rows used and the labels."""
        labels = self.observations.per_row(name, given)
        if labels.missing is not None and (missing := labels.missing[self.used]).any():
            row = self.observations.index[self.used[np.argmax(missing)]]
            raise ValueError(f"{name} has no {noun} label for row {row}. Label it, or drop the row.")
        codes, names = pd.factorize(labels.take(self.used).series().to_numpy(), sort=True)
        return codes.astype(np.int64), names.tolist()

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
        if splits.codes is None:
            return None
        index = self.observations.index
        codes = np.full(len(index), -1)
        codes[self.used] = splits.codes
        return pd.Series(
            pd.api.extensions.take(np.array(splits.names), codes, allow_fill=True), index, name="fold"
        )


def _check_whole_groups(splits: Splits, groups: np.ndarray) -> None:
    for fold, name in enumerate(splits.names):
        if np.isin(groups[splits.held_out(fold)], groups[splits.training(fold)]).any():
            raise ValueError(
                f"Fold {name!r} of cv holds out only part of a group in cv_groups. Give cv a number of "
                "folds, or a splitter that keeps groups whole."
            )
