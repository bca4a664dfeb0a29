"""From a formula and a table in memory to observations."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from penreg.design import misreads
from penreg.design.expression import Expression
from penreg.design.factors import Profile
from penreg.design.formula import Formula, parse_formula
from penreg.design.observations import Observations
from penreg.design.recipe import learn_recipe
from penreg.design.rows import Rows, column_option
from penreg.design.table import Table
from penreg.design.text import check_text
from penreg.design.vectors import check_missing_option, check_some_rows, check_weights


def from_formula(
    formula: str,
    data: Any,
    *,
    environment: Mapping[str, object],
    weights: Any = None,
    offset: Any = None,
    missing: str = "drop",
    intercept_absorbed: bool = False,
) -> Observations:
    """Build the response and the design matrix of a formula.

    Parameters
    ----------
    formula : str
    data : DataFrame or dict
        A pandas or Polars table, or a dict of columns.
    environment : mapping
        The caller's functions and constants, from `capture`.
    weights, offset : str or array_like, optional
        A column's name, or one value per row of `data`.
    missing : {"drop", "raise"}
        What to do with a row in which a used column is missing.
    intercept_absorbed : bool
        Code factors as if there were an intercept, but have none. A ``Surv`` response implies this.

    Returns
    -------
    Observations
    """
    check_missing_option(missing)
    table = Table(data, snapshot=True)
    weights_column, offset_column = column_option(weights, table), column_option(offset, table)
    reserved = [name for name in (weights_column, offset_column) if name is not None]
    parsed = parse_formula(formula, table, environment, reserved)
    misreads.check_alignment(table.frame)
    names = list(dict.fromkeys(name for expression in parsed.expressions for name in expression.columns))
    rows = Rows(table, names, {"weights": weights, "offset": offset}, missing)
    _check_table(parsed, rows)
    if weights is not None:
        check_weights(rows.options["weights"], rows.index)

    def learn(expression: Expression) -> tuple[Expression, Profile]:
        learned = rows.learn(expression)
        return learned, Profile.of(rows.value(learned), rows.counted)

    recipe = learn_recipe(
        parsed,
        learn,
        columns=names,
        weights_column=weights_column,
        offset_column=offset_column,
        needs_offset=offset is not None and offset_column is None,
        missing=missing,
        intercept_absorbed=intercept_absorbed,
    )
    return recipe.observe(rows)


def _check_table(formula: Formula, rows: Rows) -> None:
    for name, column in rows.raw.items():
        misreads.check_not_empty(name, column)
    check_some_rows(rows.kept, rows.dropped)
    misreads.check_repeated_header(rows.raw, rows.table.index)
    misreads.check_totals(rows.raw, rows.table.frame, rows.kept)
    for expression in formula.expressions:
        if expression.code:
            continue
        name = expression.columns[0]
        column = rows.raw[name]
        if name in formula.dotted:
            misreads.check_dotted(name, rows.columns[name])
        if rows.dropped and column.kind == "text":
            # The value that turned numbers into text, such as "Total", is often in an incomplete row.
            check_text(name, Profile.of(column.take(np.flatnonzero(column.values >= 0))).counts or {})
    misreads.warn_of_lost_rows(rows.raw, rows.kept)
