"""The response of a model: given as values, or read from new rows for scoring."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg.design.frame import ModelFrame
from penreg.design.records import Context, expect, expect_list, expression_record, read_expression
from penreg.design.variables import ValueSummary, learn_factor
from penreg.formula.expression import Expression
from penreg.tables.arguments import as_array, finite_numbers, has_more_labels, in_order_of, read_vector
from penreg.tables.columns import Column, Level, read_column
from penreg.tables.lags import Lag, source_of
from penreg.tables.missing import complete_rows, missing_in
from penreg.tables.table import Table, is_foreign_table

_EVENT_NAMES = ("event", "status")


@dataclass(frozen=True, eq=False)
class Response:
    """What a model predicts.

    `values` has a column for each of `names`. If there are `levels`, the last holds positions among them,
    and `ordered` says whether they were declared to have an order. `survival` says whether the columns are
    those of ``Surv(time, event)`` or ``Surv(start, stop, event)``.
    """

    values: np.ndarray
    names: tuple[str, ...]
    levels: tuple[Level, ...] | None = None
    survival: bool = False
    ordered: bool = False


class LeftSide(NamedTuple):
    """A formula's learned response. Where a saved design lacks its `expressions`, `absence` says why."""

    expressions: list[Expression]
    survival: bool
    absence: str = ""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(each.label if each.code else each.columns[0] for each in self.expressions)

    def read(self, table: Table, lags: Mapping[str, Lag]) -> tuple[Response, np.ndarray]:
        if self.absence:
            raise ValueError(f"The response cannot be computed from new rows. {self.absence}")
        names = [name for expression in self.expressions for name in expression.columns]
        for name in names:
            if name not in table.positions and (source := source_of(name, lags)) not in table.positions:
                raise ValueError(
                    f"{table.absence(source)} That column is the response, which is needed here."
                )
        frame = ModelFrame(table, names, {}, lags=lags)
        if not len(frame):
            raise ValueError(
                f"The response, {', '.join(self.names)}, has no value in any of the {len(table)} rows."
            )
        columns = dict(zip(self.names, map(frame.value, self.expressions), strict=True))
        return replace(response_of(columns, frame.index, self.survival), survival=self.survival), frame.kept

    def record(self) -> dict[str, Any]:
        """A fit can be saved, and predicts, even if its response cannot."""
        try:
            parts = [expression_record(expression) for expression in self.expressions]
        except ValueError:
            parts = []
        return {"parts": parts, "survival": self.survival}

    @classmethod
    def from_record(cls, record: Any, formula: str, context: Context) -> LeftSide:
        if record is None:
            return cls._from_text(formula)
        survival = expect(expect(record, dict, "response").get("survival"), bool, "survival")
        parts = expect_list(record.get("parts"), dict, "the response's parts")
        for part in parts:
            for name in expect_list(part.get("functions", []), str, "functions"):
                if name not in context.functions:
                    return cls([], survival, f"It calls {name}: pass functions={{{name!r}: {name}}} to load.")
        absence = "" if parts else "It uses a method or an object, which a saved file does not hold."
        return cls([read_expression(part, context) for part in parts], survival, absence)

    @classmethod
    def _from_text(cls, formula: str) -> LeftSide:
        """Release 1.0.0 saved only the formula's text, from which plain names can be taken safely."""
        left = formula.partition("~")[0].strip()
        call = re.fullmatch(r"(Surv|cbind)\((.*)\)", left)
        names = [name.strip() for name in (call[2].split(",") if call else left.split("+"))]
        if not all(re.fullmatch(r"[\w. ]+|`[^`]+`", name) for name in names):
            return cls([], False, "A file saved by penreg 1.0.0 does not hold it. Fit the model again.")
        return cls([Expression.of_column(name.strip("`")) for name in names], left.startswith("Surv("))


def read_given(endog: Any, index: pd.Index, labelled: bool, survival: bool) -> tuple[Response, np.ndarray]:
    """Return a response that was given as values, on the rows that have one, and their mask."""
    columns = read_endog(endog, index, labelled, survival)
    kept, _ = complete_rows(missing_in(columns), index, "drop")
    if not kept.any():
        raise ValueError(f"The response has no value in any of the {len(kept)} rows.")
    columns = {name: column.take(kept) for name, column in columns.items()}
    return response_of(columns, index[kept], survival), kept


def read_endog(endog: Any, index: pd.Index, labelled: bool, survival: bool) -> dict[str, Column]:
    columns = _columns(endog, index, labelled)
    return _event_last(columns) if survival else columns


def _event_last(columns: dict[str, Column]) -> dict[str, Column]:
    """Scikit-survival's records start with the event, which is the one boolean or else is known by name."""
    events = [name for name, column in columns.items() if column.kind == "bool"] or [
        name for name in columns if name.lower() in _EVENT_NAMES
    ]
    if len(events) != 1:
        return columns
    return {name: columns[name] for name in sorted(columns, key=events[0].__eq__)}


def _columns(endog: Any, index: pd.Index, labelled: bool) -> dict[str, Column]:
    if type(endog) is np.ndarray and endog.shape == index.shape and endog.dtype.kind in "fiub":
        return {"y": read_column(endog, "endog")}  # the commonest case needs none of the checks below
    if isinstance(endog, list | tuple | np.ndarray):
        endog = as_array("endog", endog)
        if endog.dtype.names:
            endog = pd.DataFrame(endog)
        elif endog.ndim == 2 and endog.shape[1] > 1:
            return {
                f"y{j + 1}": read_vector("endog", values, index, False) for j, values in enumerate(endog.T)
            }
    if isinstance(endog, pd.DataFrame) or is_foreign_table(endog):
        table = Table(
            in_order_of(index, "endog", endog) if labelled and has_more_labels(endog, index) else endog
        )
        if len(table) != len(index) or not table.names:
            raise ValueError(
                f"endog must have {len(index)} rows, like exog; its shape is {len(table), len(table.names)}."
            )
        if labelled and table.labelled:
            table = Table(in_order_of(index, "endog", endog))
        return table.read(table.names)
    name = getattr(endog, "name", None)
    return {"y" if name is None or name == "" else str(name): read_vector("endog", endog, index, labelled)}


def response_of(columns: dict[str, Column], index: pd.Index, survival: bool = False) -> Response:
    """Labels are taken in a lone column, and as text in the event of a survival response."""
    *others, (name, column) = columns.items()
    values, levels = [finite_numbers(*each, index) for each in others], None
    if column.kind == "number" or (others and not (survival and str in map(type, column.levels()))):
        values.append(finite_numbers(name, column, index))
    else:
        factor = learn_factor(Expression.of_column(name), ValueSummary.of(column))
        values, levels = [*values, factor.codes.of(column).astype(float)], factor.levels
    stacked = np.column_stack(values) if others else values[0][:, None]
    return Response(stacked, tuple(columns), levels, ordered=column.ordered)
