"""The design of a model that was given as a formula."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from penreg.design.absorbed import Components
from penreg.design.base import Design, NewRows
from penreg.design.curves import Curve
from penreg.design.frame import ModelFrame
from penreg.design.records import expression_record
from penreg.design.response import LeftSide, Response, read_given
from penreg.design.single_row import RowCoder
from penreg.design.terms import WHOLE, Term, build_binned, build_matrix, is_symmetric, stored_per_row
from penreg.design.variables import AVERAGE, UNSEEN, UNSEEN_ADVICE, Factor, Numeric, Variable, stratum_codes
from penreg.formula.expression import CODE_VERSION, Expression
from penreg.formula.limits import MAX_COLUMNS, check_size
from penreg.matrices.indicators import Indicators
from penreg.messages import shown, warn
from penreg.tables.arguments import check_finite
from penreg.tables.lags import Lag, check_no_lags, source_of
from penreg.tables.missing import Fill
from penreg.tables.table import Table

_MOST_HELD = 1 << 24
_ROW_CODER_COLUMNS = 20_000  # past this, building its tables for one prediction would cost more than it saves


@dataclass(eq=False, kw_only=True)
class FormulaDesign(Design):
    """Predictors, and the terms that multiply them.

    `offset_column` is the offset option, if that was a name. `fills` has each column's imputed value.
    `code_version` says how the expressions treat dates and float32: see `CODE_VERSION`.
    `n_found` counts the terms that ``pairs()`` found; it is None if no search made the design.
    `aliases` and `clusters` are as in `Formula`. `components` are those of the absorbed factors.
    """

    formula: str
    left_side: LeftSide
    predictors: Sequence[Variable]
    layout: Sequence[Term]
    intercept: bool
    offsets: Sequence[Expression]
    weights_column: str | None
    offset_column: str | None
    needs_offset: bool
    strata: Factor | None
    absorbed: Sequence[Factor]
    lags: Mapping[str, Lag]
    fills: Mapping[str, Fill]
    code_version: int = CODE_VERSION
    n_found: int | None = None
    aliases: Mapping[str, list[str]] = field(default_factory=dict)
    random: frozenset[str] = frozenset()
    clusters: tuple[str, ...] = ()
    components: Sequence[Components] = ()
    sets: Expression | None = None  # the strata of a conditional logit, which only its scores read

    def __post_init__(self) -> None:
        self.strata_levels = self.strata.levels if self.strata else None
        self.n_columns = next(reversed(self.terms.values()), range(0)).stop
        self.data_driven = self.n_found is not None
        self.found = list(self.terms)[-self.n_found :] if self.n_found else []

    @cached_property
    def terms(self) -> dict[str, range]:
        predictors, stop, labels, columns = self.predictors, 0, [], []
        for term in self.layout:
            start, stop = stop, stop + term.width(predictors)
            check_size(stop, MAX_COLUMNS, "or more columns")
            labels.append(":".join([predictors[position].expression.label for position in term.variables]))
            columns.append(range(start, stop))
        _check_distinct(labels)
        return dict(zip(labels, columns, strict=True))

    def with_terms(
        self, predictors: Sequence[Variable], layout: Sequence[Term], n_found: int | None = None
    ) -> FormulaDesign:
        return replace(self, predictors=predictors, layout=layout, n_found=n_found)

    def __repr__(self) -> str:
        return f"<Design of {self.formula!r:.80}: {self.n_columns} columns>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_row_coder"}

    @cached_property
    def names(self) -> list[str]:
        names = [name for term in self.layout for name in term.labels(self.predictors)]
        _check_distinct(names)
        return names

    @cached_property
    def variables(self) -> list[str]:
        return _columns(predictor.expression for predictor in self.predictors)

    @cached_property
    def term_variables(self) -> dict[str, tuple[str, ...]]:
        def sources(term: Term) -> tuple[str, ...]:
            names = _columns(self.predictors[position].expression for position in term.variables)
            return tuple(dict.fromkeys(source_of(name, self.lags) for name in names))

        return dict(zip(self.terms, map(sources, self.layout), strict=True))

    @cached_property
    def inputs(self) -> list[str]:
        """The columns read from new data: the variables, and those of offsets and strata."""
        return _columns(self.expressions())

    @cached_property
    def scale_groups(self) -> np.ndarray | None:
        if not any(isinstance(each, Factor) and each.reference is None for each in self.predictors):
            return None
        labels = [
            j if is_symmetric(term.variables, self.predictors) else -1 for j, term in enumerate(self.layout)
        ]
        return np.repeat(np.array(labels, dtype=np.int64), [len(columns) for columns in self.terms.values()])

    @cached_property
    def shaped(self) -> list[str]:
        return [
            label
            for label, term in zip(self.terms, self.layout, strict=True)
            if self.predictors[term.variables[0]].shaped or label in self.found
        ]

    @cached_property
    def signs(self) -> np.ndarray | None:
        if not any(each.monotone for each in self.predictors):
            return None
        signs = np.zeros(self.n_columns)
        for term, columns in zip(self.layout, self.terms.values(), strict=True):
            signs[columns] = self.predictors[term.variables[0]].signs(term.codings != WHOLE)
        return signs

    def _labelled(self) -> dict[str, Sequence[int]]:
        labelled = super()._labelled()
        for typed, labels in self.aliases.items():
            if columns := [j for label in labels for j in self.terms.get(label, ())]:
                labelled.setdefault(typed, columns)
        return labelled

    def transform(
        self, data: Any, offset: Any = None, strata: Any = None, *, unseen: str = "raise"
    ) -> NewRows:
        self._check_new(offset, unseen)
        if strata is not None:
            raise ValueError("A model with a formula reads its strata from the data. Leave out strata=.")
        if offset is None and (row := self._single_row(data)):
            return row
        if offset is not None and self.offsets and not (self.needs_offset or self.offset_column):
            raise ValueError(
                f"The formula's offset, {self.offsets[0].label}, is computed from the new data, and "
                "offset= would be added to it. Leave out offset=, and change that column instead."
            )
        required = _columns(self.expressions()[len(self.predictors) :])
        options = {"offset": self.offset_column if offset is None else offset}
        optional = self.fills.keys() - required
        frame = ModelFrame(self.table(data), self.inputs, options, lags=self.lags, optional=optional)
        frame.impute(self.fills)
        for expression in self.expressions():
            if not expression.rowwise:
                warn(
                    f"{expression.label} depends on which other rows are present, and is computed afresh "
                    "from the new ones. Use center(), standardize() or a spline, or compute it beforehand "
                    "as a column."
                )
        return self.encode(frame, unseen)

    def read_response(self, data: Any, endog: Any = None) -> tuple[Response, np.ndarray]:
        table = self.table(data)
        if endog is not None:
            return read_given(endog, table.index, table.labelled, self.left_side.survival)
        return self.left_side.read(table, self.lags)

    def table(self, data: Any) -> Table:
        return Table(data, time_zones=self.code_version > 1)

    def frame(self, table: Table, names: Iterable[str], rows: np.ndarray) -> ModelFrame:
        """Return some columns, lagged and imputed, on those of the masked rows that are complete."""
        frame = ModelFrame(table, names, {}, lags=self.lags, optional=self.fills, among=rows)
        frame.impute(self.fills)
        return frame

    def check_size(self, n_rows: int) -> None:
        stored_per_row(self.layout, self.predictors, (n_rows, self.n_columns))

    def check_partitions(self) -> None:
        check_no_lags(self.lags)
        check_none_absorbed(self.absorbed)
        for expression in self.expressions():
            expression.check_rowwise()

    def encode(self, frame: ModelFrame, unseen: str | None = None, most_held: int = _MOST_HELD) -> NewRows:
        """Return the matrix, the offset and the strata. Only new rows have an option for `unseen` levels.

        With curves, a dense matrix of over `most_held` entries is held as the codes of its variables instead.
        """
        shape = len(frame), self.n_columns
        binned = any(isinstance(each, Curve) for each in self.predictors) and math.prod(shape) > most_held
        binned = binned and stored_per_row(self.layout, self.predictors, shape) == self.n_columns
        if not binned:
            self.check_size(len(frame))
        with np.errstate(all="ignore"):  # what is not finite is reported with its row or its term
            values = [
                each.numbers(frame) if binned and isinstance(each, Curve) else each.values(frame, unseen)
                for each in self.predictors
            ]
            offset, strata, complete = self._offset(frame), self._strata(frame, unseen), frame.kept
            absorbed = self.absorbed_codes(frame, unseen)
            if unseen == "missing":
                codes = [values[j] for j, each in enumerate(self.predictors) if isinstance(each, Factor)]
                seen = np.ones(len(frame), dtype=bool)
                for each in [*codes, *absorbed, *([] if strata is None else [strata])]:
                    seen &= each != UNSEEN
                values, complete = [each[seen] for each in values], complete.copy()
                offset, strata = (None if each is None else each[seen] for each in (offset, strata))
                complete[frame.kept], absorbed = seen, [each[seen] for each in absorbed]
            build = build_binned if binned else build_matrix
            exog = build(self.layout, self.predictors, values, (int(complete.sum()), self.n_columns))
        return NewRows(exog, complete, frame.table.index, offset, strata, self._indicators(absorbed))

    def absorbed_codes(self, frame: ModelFrame, unseen: str | None) -> list[np.ndarray]:
        """A new level of a random factor has the effect 0. An unidentified combination counts as unseen."""
        codes = [
            each.values(frame, "average" if unseen and each.expression.label in self.random else unseen)
            for each in self.absorbed
        ]
        for rows, pair in [(each.apart(codes), each.factors) for each in self.components if unseen]:
            if unseen == "raise" and rows.any():
                row = rows.argmax()
                levels = [
                    (self.absorbed[j].expression.label, self.absorbed[j].levels[codes[j][row]]) for j in pair
                ]
                first, second = (f"{shown(level)} of {label!r}" for label, level in levels)
                raise ValueError(
                    f"Row {shown(frame.index[row])} has the level {first} with the level {second}. The fit "
                    "never saw them together, and no chain of training rows connects them, so the sum of "
                    f"their effects is not identified. {UNSEEN_ADVICE}"
                )
            for j in pair:
                codes[j][rows] = AVERAGE if unseen == "average" else UNSEEN
        return codes

    def _indicators(self, codes: list[np.ndarray]) -> Indicators | None:
        if not codes:
            return None
        starts = np.cumsum([0, *(len(factor.levels) for factor in self.absorbed)])
        numbered = [np.where(each < 0, -1, each + start) for each, start in zip(codes, starts, strict=False)]
        return Indicators(np.stack(numbered, axis=1, dtype=np.int32), starts)

    def _offset(self, frame: ModelFrame) -> np.ndarray | None:
        offset = frame.options.get("offset")
        for expression in self.offsets:
            offset = Numeric(expression).values(frame) + (np.zeros(len(frame)) if offset is None else offset)
            check_finite("the offset", offset, frame.index)
        return offset

    def _strata(self, frame: ModelFrame, unseen: str | None) -> np.ndarray | None:
        if self.strata is None or not len(frame):
            return None if self.strata is None else np.zeros(0, dtype=np.intp)
        expression = self.strata.expression
        return stratum_codes(expression.label, self.strata.levels, frame.value(expression), unseen)

    @cached_property
    def _row_coder(self) -> RowCoder | None:
        if self.n_columns > _ROW_CODER_COLUMNS or self.absorbed:
            return None
        if not all(each.rowwise for each in self.expressions()):
            return None
        named = [] if self.offset_column is None else [Expression.of_column(self.offset_column)]
        extras: list[Variable] = [Numeric(expression) for expression in [*named, *self.offsets]]
        return RowCoder(self.layout, self.predictors, [*extras, *([self.strata] if self.strata else [])])

    def _single_row(self, data: Any) -> NewRows | None:
        if not (coded := self._row_coder and self._row_coder.code(data)):
            return None
        exog, extras, index = coded
        strata = np.flatnonzero(extras.pop()) if self.strata else None
        offset = np.array([sum(each.item() for each in extras)]) if extras else None
        if offset is not None and not np.isfinite(offset[0]):
            return None
        return NewRows(exog, np.array([True]), index, offset, strata)

    def expressions(self) -> list[Expression]:
        factors = [each.expression for each in [*self.absorbed, self.strata] if each]
        return [*(predictor.expression for predictor in self.predictors), *self.offsets, *factors]

    def _record(self) -> dict[str, Any]:
        return {
            "kind": "formula",
            "code_version": self.code_version,
            "formula": self.formula,
            "response": self.left_side.record(),
            "factors": [predictor.record() for predictor in self.predictors],
            "terms": [term.record() for term in self.layout],
            "offsets": [expression_record(expression) for expression in self.offsets],
            "weights_column": self.weights_column,
            "offset_column": self.offset_column,
            "strata": self.strata.record() if self.strata else None,
            "sets": self.sets and expression_record(self.sets),
            "screened_pairs": self.n_found,
            "absorbed": [factor.record() for factor in self.absorbed],
            "random": sorted(self.random),
            "components": [each.record() for each in self.components],
            "lags": [_lag_record(lag) for lag in self.lags.values()],
            "imputed": {name: {time: value} if time else value for name, (value, time) in self.fills.items()},
        }


def check_none_absorbed(absorbed: Sequence[object]) -> None:
    if absorbed:
        raise ValueError(
            "absorb() and (1 | g) need the rows in memory, and these are in Dask partitions. Call .compute() "
            "on the data, or write C(g) and give it a penalty_factor of 0."
        )


def _lag_record(lag: Lag) -> dict[str, Any]:
    time = lag.time and lag.time._asdict() | {"levels": list(lag.time.levels)}
    return {"column": lag.column, "k": lag.k, "by": list(lag.by), "time": time}


def _columns(expressions: Iterable[Expression]) -> list[str]:
    return list(dict.fromkeys(name for expression in expressions for name in expression.columns))


def _check_distinct(labels: list[str]) -> None:
    if len(set(labels)) < len(labels):
        label = Counter(labels).most_common(1)[0][0]
        raise ValueError(
            f"Two columns of the design would be labelled {label!r}. Rename the column or level behind one."
        )
