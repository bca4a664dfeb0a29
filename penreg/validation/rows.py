"""From a fit and rows with a response, to predictions that can be scored."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from penreg.dask.partitions import is_dask
from penreg.dataset import Dataset
from penreg.design import (
    FormulaDesign,
    Response,
    Table,
    check_weights,
    finite_numbers,
    listing,
    read_vector,
    warn,
)
from penreg.families.base import Family, Outcome
from penreg.families.conditional import ConditionalLogit
from penreg.fitting import censoring
from penreg.fitting.scores import Predictions
from penreg.matrices.indicators import Indicators
from penreg.results.description import Description
from penreg.results.prediction import survival
from penreg.results.prediction.rows import linear_predictor
from penreg.results.view import View
from penreg.results.wording import counted
from penreg.solver.absorption import INFINITE_EFFECT

TIME_BLOCKS = 10  # runs of periods, which are taken to be independent of each other


@dataclass(frozen=True)
class Scored:
    """Rows with their predictions. The arrays, and those in `clusters`, have an entry for each."""

    predictions: Predictions
    rows: np.ndarray  # their positions in `index`. One with a frequency may come several times
    index: pd.Index
    read: Callable[[str, Any], Any]  # an argument that has a value for each row of `index`, as a Column
    at_bound: np.ndarray  # the row's absorbed level has no finite effect: see `is_infinite`
    clusters: dict[str, np.ndarray]  # by name, codes that rows with dependent errors share
    frequencies: np.ndarray | None = None  # how many observations each row stands for
    columns: tuple[str, ...] = ()  # the names in a table of new rows
    once_for_each_row: Callable[[Any], Any] | None = None  # as on `View`, for the training rows

    def subset(self, rows: np.ndarray) -> Scored:
        clusters = {name: codes[rows] for name, codes in self.clusters.items()}
        copies = None if self.frequencies is None else self.frequencies[rows]
        parts: dict[str, Any] = {
            "rows": self.rows[rows],
            "at_bound": self.at_bound[rows],
            "frequencies": copies,
        }
        return replace(self, predictions=self.predictions.subset(rows), clusters=clusters, **parts)

    def with_frequencies(self, rows: np.ndarray, counts: np.ndarray) -> Scored:
        """These rows, which may repeat, each standing for so many observations."""
        part = self.subset(rows)
        weights = part.predictions.weights / part.frequencies * counts
        return replace(part, predictions=replace(part.predictions, weights=weights), frequencies=counts)

    def repeated(self) -> Scored:
        """Copies of a survival time are tied events, which one row with their weight is not."""
        if self.frequencies is None or (
            self.predictions.strata is None and not self.predictions.family.survival
        ):
            return self
        if self.frequencies.dtype.kind == "f":  # shares of imputed rows
            return self
        rows = np.arange(len(self.rows)).repeat(self.frequencies)
        return replace(self.with_frequencies(rows, np.ones(len(rows), dtype=np.int64)), frequencies=None)

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """On all the rows of `index`: NaN for one that has no values, and their mean for one with several."""
        copies = np.ones(len(self.rows)) if self.frequencies is None else self.frequencies
        totals = np.bincount(self.rows, copies, len(self.index))
        means = [np.bincount(self.rows, each * (copies / totals[self.rows]), len(totals)) for each in values]
        return np.where(totals > 0, means, np.nan)

    def shown(self, table: Any) -> Any:
        """A table on `index`, with one row in place of the imputed copies of each."""
        return self.once_for_each_row(table) if self.once_for_each_row else table

    def finite(self) -> Scored:
        """The rows that are scored. One count where a mean of 0 was predicted would outweigh all the rest."""
        if self.at_bound.all():
            raise ValueError(f"There is no row to score, since the scores leave out {self.left_out}.")
        return self.subset(np.flatnonzero(~self.at_bound)) if self.at_bound.any() else self

    @property
    def left_out(self) -> str:
        alike = "only zeros" if self.predictions.family.response_range else "only one class"
        count = f"{counted(self.at_bound.sum(), 'row')} of {len(self.rows):,}"
        return f"{count} whose absorbed level had {alike} in training, and so no finite effect"

    def labels(self, by: Any, argument: str = "by") -> pd.Series:
        column = self.read(argument, by)
        labels = column.series() if column.missing is None else column.series().mask(column.missing)
        name = by if isinstance(by, str) else getattr(by, "name", None)
        return labels.iloc[self.rows].reset_index(drop=True).rename("group" if name is None else name)


def is_infinite(family: Family, effects: np.ndarray) -> np.ndarray:
    """Which of the absorbed effects are those of levels whose responses were all 0, or all of one class."""
    return (np.abs(effects) > INFINITE_EFFECT / 2) & (family.link in ("log", "logit", "probit", "cloglog"))


def rows_at_bound(family: Family, absorbed: Indicators | None, effects: Any, n: int) -> np.ndarray:
    return absorbed.times(1 * is_infinite(family, effects)) > 0 if absorbed else np.zeros(n, dtype=bool)


def time_blocks(periods: np.ndarray) -> np.ndarray:
    distinct, ranks = np.unique(periods, return_inverse=True)
    return ranks * TIME_BLOCKS // len(distinct)


def on_training_rows(view: View, data: Dataset) -> Scored:
    training, related = view.training_rows("validate()"), data.related
    known, used = training.observations, training.used
    predictions = Predictions.of(data, linear_predictor(view.coefs, view.rows()).take(used, axis=1))
    predictions = replace(predictions, family=view.about.family)
    at_bound = rows_at_bound(predictions.family, data.absorbed, view.absorbed_effects, len(used))
    copies = related.imputations and related.imputations.rows
    clusters = {each.name: each.codes for each in (*related.clusters, related.together, copies) if each}
    scored = Scored(predictions, used, known.index, known.per_row, at_bound, clusters, data.frequencies)
    return replace(scored, once_for_each_row=view.once_for_each_row) if known.stack else scored


def on_new_rows(
    view: View, data: Any, endog: Any, weights: Any, offset: Any, strata: Any, unseen: str
) -> Scored:
    about = view.about
    if is_dask(data):
        raise ValueError(
            "Scores rank each row among all the others, which does not add across Dask partitions. "
            "Call .compute() on the data, or on a sample of it."
        )
    response, has_response = about.design.read_response(data, endog)
    is_matched = isinstance(about.family, ConditionalLogit)
    coded = view.coded_rows(data, offset, None if is_matched else strata, unseen)
    rows = coded.with_effects(view.absorbed_effects)
    survival.check_strata(view, rows)
    table = Table(data) if about.design.formula is not None or hasattr(data, "columns") else None
    labelled = table.labelled if table else not rows.index.equals(pd.RangeIndex(len(rows.index)))
    read = partial(read_vector, index=rows.index, labelled=labelled, table=table)
    # The fit's own columns of weights serve if the table has them.
    columns = tuple(table.names if table else ())
    own, counts = (
        name if name in columns else None for name in (about.design.weights_column, about.frequency_column)
    )
    weights = own if weights is None else weights
    weights = None if isinstance(weights, str) and weights == counts else weights
    copies = _weights("freq_weights", counts, read, rows.index)
    given = copies * _weights("weights", weights, read, rows.index)
    outcome = Outcome(
        response.values, response.names, response.levels, response.survival, rows.index[has_response]
    )
    if (trials := about.family.trials(outcome)) is not None:
        given[has_response] *= trials
    usable = rows.complete & has_response & ~np.isnan(given)
    if is_matched:
        sets = _sets(about, data, strata, read, usable)
        usable, rows = usable & (sets >= 0), replace(rows, strata=sets[rows.complete])
    if not (used := usable & (given > 0)).any():
        raise ValueError(
            "There is no row to score: none has a response, all its predictors and a positive weight."
        )
    if not usable.all():
        warn(
            f"The scores leave out {counted((~usable).sum(), 'row')} of {len(usable):,}, "
            "with a missing value or no prediction."
        )
    y = _encoded(about, replace(response, values=response.values[used[has_response]]), rows.index[used])
    kept = used[rows.complete]
    eta = np.ascontiguousarray(linear_predictor(view.coefs, rows)[:, kept])
    offsets, codes = (None if values is None else values[kept] for values in (coded.offset, rows.strata))
    predictions = Predictions(about.family, y, given[used], offsets, codes, eta, eta)
    at_bound = rows_at_bound(about.family, coded.absorbed, view.absorbed_effects, len(kept))[kept]
    if (copies[used] % 1).any():
        raise ValueError(f"{counts} holds the fit's freq_weights, so it must be whole numbers.")
    frequencies = None if counts is None else copies[used].astype(np.int64)
    return Scored(
        predictions, np.flatnonzero(used), rows.index, read, at_bound, {}, frequencies, columns
    ).repeated()


def _sets(
    about: Description, data: Any, given: Any, read: Callable[[str, Any], Any], among: np.ndarray
) -> np.ndarray:
    """A code for each new row's matched set, or -1. The sets need not be those of the training rows."""
    design, codes = about.design, np.full(len(among), -1)
    if isinstance(design, FormulaDesign) and design.sets and given is None:
        frame = design.frame(design.table(data), design.sets.columns, among)
        column, among = frame.value(design.sets), frame.kept
    elif given is None:
        raise ValueError("A conditional logit is scored within sets. Pass strata= with a label for each row.")
    else:
        column = read("strata", given)
        column = column.take(among := among if column.missing is None else among & ~column.missing)
    codes[among] = column.as_category().values
    return codes


def new_clusters(about: Description, scored: Scored, given: Any) -> dict[str, np.ndarray] | None:
    """New rows are related as the training rows were, unless `given` says how. None if they cannot tell."""

    def codes(*columns: Any) -> np.ndarray:
        labels = pd.concat([scored.labels(each, "cluster") for each in columns], axis=1, ignore_index=True)
        return labels.groupby(list(labels), dropna=False, observed=True).ngroup().to_numpy()

    related, found = about.related, {}
    if isinstance(given, list | tuple) and len(given) <= 2 and all(isinstance(each, str) for each in given):
        found = {name: codes(name) for name in given}
    elif given is not None and given is not False:
        found = {given if isinstance(given, str) else "the clusters": codes(given)}
    for name in related.clusters | related.together if given is None else ():
        columns = [name] if name in scored.columns else name.split(":")
        if name == "strata" and scored.predictions.strata is not None:
            found[name] = scored.predictions.strata
        elif set(columns) <= set(scored.columns):
            found[name] = codes(*columns)
        else:
            return None
    for name in related.periods:
        found["runs of periods"] = time_blocks(codes(name) if name in scored.columns else scored.rows)
    return found


def checked_times(view: View, predictions: Predictions, times: Any) -> tuple[float, ...]:
    """The times at which these rows are to be scored."""
    if times is None:
        return ()
    survival.check_survival(view, "times=")
    values = tuple(dict.fromkeys(survival.checked_times(times).astype(float).tolist()))
    if not values:
        raise ValueError("times is empty. Give at least one time, or leave it out.")
    if reason := censoring.why_unweighted(predictions.y, max(values)):
        raise ValueError(f"There is no Brier score or AUC at time {max(values):g}: {reason}.")
    return values


def with_survival(view: View, predictions: Predictions, times: tuple[float, ...]) -> Predictions:
    if not times:
        return predictions
    return replace(
        predictions,
        times=times,
        survival=view.baseline.survival(predictions.eta[0], predictions.strata, np.array(times)).T,
    )


def _weights(name: str, given: Any, read: Callable[[str, Any], Any], index: pd.Index) -> np.ndarray:
    """For all the rows, and NaN where one is missing."""
    if given is None:
        return np.ones(len(index))
    column, every = read(name, given), np.full(len(index), np.nan)
    known = np.ones(len(index), dtype=bool) if column.missing is None else ~column.missing
    every[known] = finite_numbers(name, column.take(known), index[known])
    check_weights(every[known], index[known])
    return every


def _encoded(about: Description, response: Response, index: pd.Index) -> np.ndarray:
    """The response as the family holds it, with the fit's classes in the fit's order."""
    family, classes, values = about.family, about.classes, response.values
    if values.shape[1] != len(about.response_names) and not family.survival:
        raise ValueError(
            f"The fit has {counted(len(about.response_names), 'response')}, "
            f"but these rows have {values.shape[1]}."
        )
    outcome = Outcome(values, response.names, response.levels, response.survival, index)
    proportions = response.levels is None and classes == (0, 1) and not family.multiclass
    if classes is not None and not proportions:
        distinct, codes = np.unique(values[:, 0], return_inverse=True)
        labels = distinct.tolist() if response.levels is None else [response.levels[int(k)] for k in distinct]
        if unknown := [label for label in labels if label not in classes]:
            raise ValueError(
                f"The response {outcome.name} has {listing(unknown)}, which the fit never saw. "
                f"Its classes are {listing(classes)}."
            )
        positions = np.array([classes.index(label) for label in labels], dtype=float)
        outcome = outcome._replace(values=positions[codes, None], levels=classes)
    return family.encode(outcome, classes)
