"""One design for data that is only ever seen a chunk of rows at a time."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from penreg import checks
from penreg.design.arrays import from_arrays
from penreg.design.formula_design import check_none_absorbed
from penreg.design.frame import ModelFrame, named_columns
from penreg.design.observations import Observations
from penreg.design.recipe import CODINGS, Recipe, learn_recipe
from penreg.design.variables import ValueSummary, learn_factor
from penreg.formula.expression import Expression
from penreg.formula.functions import BUILT_IN
from penreg.formula.limits import MAX_PARTITIONED_LEVELS
from penreg.formula.syntax import call_name
from penreg.formula.terms import Formula, parse_formula
from penreg.formula.transforms import ColumnSummary, NeedsAllRowsError, Transform
from penreg.tables import misreads
from penreg.tables.arguments import check_weights
from penreg.tables.columns import Column, Level, read_column
from penreg.tables.lags import check_no_lags
from penreg.tables.misreads import ColumnSums
from penreg.tables.missing import check_missing_option
from penreg.tables.table import Table

# "data", and any of "endog", "weights", "offset" and "cv" that were given as values.
PartitionData = dict[str, Any]
Reader = Callable[[PartitionData], Observations]
# One pass over the data: a function's sum over the numbered chunks.
SumOverChunks = Callable[[Callable[[PartitionData, int], Any]], Any]

_TRIAL_ROWS = 32
NO_ROWS = "The data has no complete row. Fill in missing values, or leave out the columns that have them."


@dataclass(frozen=True)
class _Learned:
    """What some chunks tell of an expression.

    That is either the summaries of the `arguments` of its next transforms, with a few rows to try the
    result on; or, once none is needed, the learned `expression` and a summary of its `values`.
    """

    expression: Expression
    values: ValueSummary | None = None
    arguments: Sequence[ColumnSummary] = ()
    first_rows: Mapping[str, Column] = field(default_factory=dict)

    def __add__(self, other: _Learned) -> _Learned:
        label = self.expression.label
        if self.values is None or other.values is None:
            arguments = [mine + theirs for mine, theirs in zip(self.arguments, other.arguments, strict=False)]
            name = self.expression.columns[0]
            longer = max(self.first_rows, other.first_rows, key=lambda rows: len(rows[name].values))
            return _Learned(self.expression, None, arguments, longer)
        return _Learned(self.expression, self.values.merge(other.values, label))

    def __post_init__(self) -> None:
        if self.values and len(self.values.counts or ()) > MAX_PARTITIONED_LEVELS:
            raise ValueError(
                f"{self.expression.label!r} has over {MAX_PARTITIONED_LEVELS:,} different values, too many "
                "to give each a level. Drop it, convert it to numbers, or merge its rare values."
            )


def _check_missing_option(missing: str) -> None:
    check_missing_option(missing)
    if missing == "impute":
        raise ValueError(
            'missing="impute" cannot be fitted on Dask data, since a median needs all of a column at once. '
            "Fill in missing values with fillna(), or call .compute() on the data."
        )


@dataclass(frozen=True)
class TableReader:
    """Reads the chunks of a table. `named` has the options that were given as a column's name."""

    columns: list[str]
    named: dict[str, str]
    missing: str
    coding: str

    @classmethod
    def parse(
        cls, formula: str, header: Any, environment: Mapping[str, object], options: Mapping[str, Any]
    ) -> tuple[TableReader, Formula]:
        """`header` is the table without its rows."""
        _check_missing_option(options["missing"])
        coding = checks.choice("coding", options["coding"], CODINGS)
        table = Table(header)
        named = named_columns({option: options[option] for option in ("weights", "offset")}, table)
        parsed = parse_formula(formula, table, environment, named.values())
        check_no_lags(parsed.lags)
        check_none_absorbed(parsed.absorbed)
        if parsed.shapes or parsed.paired:
            raise ValueError(
                "s(), pairs() and fuse() cannot be fitted on Dask data, since each fold makes its own "
                "columns from a pilot fit. Call .compute() on the data or a sample, or use ns() and a:b."
            )
        columns = table.read([*parsed.columns, *named.values()])
        misreads.warn_of_padded_fields(table.names)
        for name in parsed.dotted:
            misreads.check_dotted(name, columns[name])
        return cls(list(columns), named, options["missing"], coding), parsed

    def rows(self, chunk: PartitionData) -> ModelFrame:
        options = {option: chunk.get(option, self.named.get(option)) for option in ("weights", "offset")}
        rows = ModelFrame(Table(chunk["data"]), self.columns, options, self.missing)
        misreads.check_repeated_header(rows.raw, rows.table.index)
        if rows.weights is not None:
            check_weights(rows.weights, rows.index, whole_data=False)
        return rows

    def learn(self, formula: Formula, exposure: bool, empty: PartitionData, total: SumOverChunks) -> Reader:
        """Plain numbers take no pass, and all else takes one unless a transform's result is learned from."""
        learned: dict[object, tuple[Expression, ValueSummary]] = {}
        pending: dict[object, tuple[Expression, list[ColumnSummary]]] = {}
        table = Table(empty["data"])
        for expression in formula.expressions:
            if not expression.code and table.series(expression.columns[0]).dtype.kind in "fiu":
                learned[_key(expression)] = expression, ValueSummary("number")
            else:
                pending[_key(expression)] = expression, []
        while pending:
            sums, results = total(
                partial(self._summarize, formula.offsets if exposure else None, list(pending.values()))
            )
            sums.check()
            if results is None:
                raise ValueError(NO_ROWS)
            for (key, (expression, known)), found in zip(list(pending.items()), results, strict=True):
                if found.values is None:
                    known = [*known, *found.arguments]
                    pending[key] = expression, known
                    found = _learn(expression, known, found.first_rows)
                    if found.values is None or found.values.counts is not None:
                        continue  # a few rows tell the width of numbers, but not a factor's levels
                learned[key] = found.expression, found.values
                del pending[key]
        recipe = learn_recipe(
            formula, lambda each: learned[_key(each)], self.named, "offset" in empty, self.coding
        )
        return partial(self._observe, recipe)

    def _summarize(
        self,
        exposures: Any,
        pending: list[tuple[Expression, list[ColumnSummary]]],
        chunk: PartitionData,
        _: int,
    ) -> Any:
        rows = self.rows(chunk)
        if exposures is not None and len(rows):
            rows.count_exposure(exposures)
        sums = ColumnSums.of(rows.raw, rows.table, rows.kept)
        return sums, tuple(_learn(*each, rows.columns, rows) for each in pending) if len(rows) else None

    def _observe(self, recipe: Recipe, chunk: PartitionData) -> Observations:
        return replace(recipe.observe(rows := self.rows(chunk)), columns=rows.raw)


def _key(expression: Expression) -> object:
    return expression.label, expression.code, expression.columns  # C(g) and C(g, Sum) differ only in label


def _learn(
    expression: Expression,
    known: list[ColumnSummary],
    columns: Mapping[str, Column],
    rows: ModelFrame | None = None,
) -> _Learned:
    """Learn an expression on these rows. Its first transforms are given the `known` summaries of all rows."""
    replayed, fresh = iter(known), []

    def summarize(x: np.ndarray) -> ColumnSummary:
        if whole := next(replayed, None):
            return whole
        fresh.append(replace(ColumnSummary.of(x, None if rows is None else rows.counted), rows=None))
        return fresh[-1]

    try:
        learned, values = expression.learn(columns, summarize, whole_data=False)
    except ValueError as error:
        # One chunk's summary may not suit a transform that the whole suits: it can lie between two knots.
        if not fresh or isinstance(error.__cause__, NeedsAllRowsError):
            raise
    if fresh:
        first = np.arange(min(len(columns[expression.columns[0]].values), _TRIAL_ROWS))
        first_rows = {name: columns[name].take(first) for name in expression.columns}
        return _Learned(expression, None, fresh[:1] if _nests_transforms(expression) else fresh, first_rows)
    if rows is not None:
        rows.checked(expression, values)
    learned.check_rowwise()
    return _Learned(learned, ValueSummary.of(values, None if rows is None else rows.share_weights))


def _nests_transforms(expression: Expression) -> bool:
    def transforms(tree: ast.AST) -> list[ast.Call]:
        calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
        return [call for call in calls if isinstance(BUILT_IN.get(call_name(call)), Transform)]

    return any(len(transforms(call)) > 1 for call in transforms(expression.tree()))


@dataclass(frozen=True)
class ArrayReader:
    """Reads the chunks of a response and a matrix. `levels` are those of the whole response."""

    intercept: bool
    missing: str
    levels: tuple[Level, ...] | None = None

    def learn(self, empty: PartitionData, total: SumOverChunks) -> Reader:
        """A numeric response takes no pass, and labels take one."""
        _check_missing_option(self.missing)
        if len(self(empty).response.names) > 1 or _only_column(empty["endog"]).dtype.kind in "fiu":
            return self
        found = total(self._summarize)
        if found is None:
            raise ValueError(NO_ROWS)
        return replace(self, levels=learn_factor(found.expression, found.values).levels)

    def _summarize(self, chunk: PartitionData, _: int) -> _Learned | None:
        seen = self(chunk)
        if not len(seen.index):
            return None
        column = read_column(_only_column(chunk["endog"]), "endog").take(seen.kept)
        return _Learned(Expression.of_column(seen.response.names[0]), ValueSummary.of(column))

    def __call__(self, chunk: PartitionData) -> Observations:
        options: dict[str, Any] = {name: chunk.get(name) for name in ("weights", "offset")}
        options |= {"intercept": self.intercept, "missing": self.missing, "whole_data": False}
        seen = from_arrays(chunk["endog"], chunk["data"], **options)
        if self.levels is None:
            return seen
        # The chunk was coded by the levels that it happens to hold.
        places = [self.levels.index(level) for level in seen.response.levels or ()]
        values = np.array(places, dtype=float)[seen.response.values.astype(int)]
        return replace(seen, response=replace(seen.response, values=values, levels=self.levels))


def _only_column(endog: Any) -> Any:
    return endog if endog.ndim == 1 else getattr(endog, "iloc", endog)[:, 0]
