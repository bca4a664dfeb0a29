"""Learn a formula's design from a table, and code the table's rows by it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from penreg import checks
from penreg.design import wide
from penreg.design.absorbed import Components, find_components
from penreg.design.formula_design import FormulaDesign
from penreg.design.frame import ModelFrame, named_columns
from penreg.design.observations import Observations
from penreg.design.response import LeftSide, Response
from penreg.design.shaping import Shaping, shape, with_days
from penreg.design.terms import arrange
from penreg.design.variables import Factor, MissingIndicator, Numeric, ValueSummary, Variable, learn_factor
from penreg.formula.expression import Expression, check_formula_type
from penreg.formula.parser import mentions
from penreg.formula.terms import Formula, parse_formula
from penreg.messages import shown, typed
from penreg.tables import misreads
from penreg.tables.arguments import check_weights
from penreg.tables.lags import group_codes, needed_lags, with_time
from penreg.tables.misreads import ColumnSums, check_text
from penreg.tables.missing import check_missing_option, check_some_rows, complete_rows, missing_in
from penreg.tables.table import Table

CODINGS = ("treatment", "levels")


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to turn the rows of a table, or of each partition, into observations that share one design."""

    design: FormulaDesign
    responses: list[Variable]
    shaping: Shaping | None = None

    def observe(self, frame: ModelFrame) -> Observations:
        coded = self.design.encode(frame)
        values = np.column_stack([each.values(frame) for each in self.responses]).astype(float, copy=False)
        left = self.design.left_side
        levels = getattr(last := self.responses[-1], "levels", None)
        ordered = levels is not None and frame.value(last.expression).ordered
        response = Response(values, left.names, levels, left.survival, ordered)
        return Observations(
            coded.exog,
            response,
            frame.weights,
            coded.offset,
            coded.strata,
            frame.kept,
            frame.index,
            frame.dropped,
            self.design,
            frame.table,
            absorbed=coded.absorbed,
            shaping=self.shaping,
            labels=frame.table.index if frame.table.labelled else None,
        )


def learn_recipe(
    formula: Formula,
    learn: Callable[[Expression], tuple[Expression, ValueSummary]],
    named: Mapping[str, str],
    needs_offset: bool,
    coding: str,
    frame: ModelFrame | None = None,
    intercept_absorbed: bool = False,
) -> Recipe:
    """Return the recipe of a formula. `learn` fixes an expression's state and summarizes its values.

    `named` has the options that name a column. `frame` has the rows, if they are in memory.
    """

    def variable_of(
        expression: Expression, coding: str = "treatment", is_predictor: bool = False
    ) -> Variable:
        contrast = formula.contrasts.get(expression.label) if expression.code else None
        learned, summary = learn(expression)
        if summary.counts is None:
            return Numeric(learned, summary.width)
        factor = learn_factor(learned, summary, contrast, coding)
        if is_predictor and not expression.code:
            name = expression.columns[0]
            if name in formula.dotted:
                misreads.check_identifier(name, summary.counts)
            if name in formula.dotted or summary.kind == "text":
                misreads.warn_of_near_identifier(name, summary.counts)
        return factor

    responses = [variable_of(expression) for expression in formula.responses]
    if len(responses) > 1:
        # A status may be text, for competing risks. A family that needs numbers says so.
        status = formula.survival and str in map(type, getattr(responses[-1], "levels", ()))
        responses = [each if status and each is responses[-1] else _as_numbers(each) for each in responses]
    for response in responses:
        if isinstance(response, Numeric) and response.width != 1:
            raise ValueError(
                f"The response {response.expression.label} has several columns. Join responses with +."
            )
    predictors = [variable_of(expression, coding, True) for expression in with_days(formula, frame)]
    implied = intercept_absorbed or formula.survival
    products, has_constant, shaping = list(formula.products), formula.intercept or implied, None
    if frame and (formula.shapes or formula.paired):
        shaping = shape(formula, predictors, products, variable_of, frame, has_constant)
    indicators = _indicators(predictors, frame.imputed) if frame else []
    products += [(len(predictors) + j,) for j in range(len(indicators))]
    predictors += indicators
    offsets = [_as_numbers(variable_of(expression)).expression for expression in formula.offsets]
    strata = learn_factor(*learn(formula.strata)) if formula.strata else None
    factors = [learn_factor(*learn(expression)) for expression in formula.absorbed]
    design = FormulaDesign(
        formula=formula.text,
        left_side=LeftSide([each.expression for each in responses], formula.survival),
        predictors=predictors,
        layout=arrange(products, predictors, has_constant),
        intercept=formula.intercept and not implied,
        offsets=offsets,
        weights_column=named.get("weights"),
        offset_column=named.get("offset"),
        needs_offset=needs_offset,
        strata=strata,
        absorbed=factors,
        lags=needed_lags(formula.columns, formula.lags),
        fills=frame.fills if frame else {},
        aliases=formula.aliases,
        random=formula.random,
        clusters=formula.clusters,
        components=_components(factors, formula.random, frame) if frame else (),
    )
    _check_lags(design, formula.ungrouped, frame)
    design.check_size(len(frame or ()))
    design.names  # noqa: B018  A clash of labels should be an error now, and not after the fit.
    return Recipe(design, responses, shaping)


def _components(absorbed: list[Factor], random: Collection[str], frame: ModelFrame) -> list[Components]:
    fixed = [j for j, each in enumerate(absorbed) if each.expression.label not in random]
    rows = slice(None) if frame.counted is None else frame.counted
    return find_components({j: absorbed[j].values(frame)[rows] for j in fixed if len(fixed) > 1}, absorbed)


def _check_lags(design: FormulaDesign, ungrouped: Collection[str], frame: ModelFrame | None) -> None:
    """Refuse a lag that would reach from one unit of a panel into another."""
    if not design.lags or frame is None:
        return
    for each in [*design.left_side.expressions, *design.expressions()]:
        lags = [design.lags[name] for name in each.columns if name in design.lags]
        if not each.rowwise and any(lag.by or lag.time for lag in lags):
            raise ValueError(
                f"{each.label} depends on other rows, and would take them in the table's order, across any "
                "groups. Build it from lags, as in I(lag(x, 1) + lag(x, 2)), or make it a column of the data."
            )
    finest_first = sorted(design.absorbed, key=lambda factor: -len(factor.levels))
    # With a time column, two units in one group would share a period, which is refused.
    for name, lag in design.lags.items():
        for factor in finest_first if lag.time is None else ():
            unit = factor.expression
            if name in ungrouped or _splits_groups(factor, lag.by, frame):
                by = typed(unit.columns[0]) if len(unit.columns) == 1 else "unit"
                raise ValueError(
                    f"{name} would reach from one level of {unit.label!r} into the next. Name the panel's "
                    f"unit in the lag, as in by={by}. If the rows that it now runs over are one series, "
                    f"say so with {'' if lag.by else 'by=NULL or '}the model's time=."
                )


def _splits_groups(factor: Factor, by: tuple[str, ...], frame: ModelFrame) -> bool:
    """Tell whether some group has several levels, each in that group alone, as a region has firms."""
    if not by or set(by) <= set(factor.expression.columns):
        return False
    groups, codes = group_codes(frame.table, by)[frame.kept], factor.values(frame)
    group_of = np.zeros(len(factor.levels), dtype=groups.dtype)
    group_of[codes] = groups
    return bool((group_of[codes] == groups).all()) and len(np.unique(groups)) < len(np.unique(codes))


def _indicators(predictors: list[Variable], incomplete: Collection[str]) -> list[Variable]:
    """An incomplete column gains an indicator, unless it is only ever a factor, which gains a level."""
    filled = [
        name
        for each in predictors
        if not isinstance(each, Factor) or (each.expression.code and not each.expression.names_levels)
        for name in each.expression.columns
    ]
    return [MissingIndicator.of(name) for name in dict.fromkeys(filled) if name in incomplete]


def _as_numbers(variable: Variable) -> Variable:
    if not isinstance(variable, Factor):
        return variable
    label, last = variable.expression.label, variable.levels[-1]
    if any(isinstance(level, str) for level in variable.levels):
        raise ValueError(f"{label!r} must be numeric here, but holds {last!r}. Convert it.")
    return Numeric(variable.expression)


def from_formula(
    formula: str,
    data: Any,
    *,
    environment: Mapping[str, object],
    weights: Any = None,
    offset: Any = None,
    missing: str = "drop",
    coding: str = "treatment",
    intercept_absorbed: bool = False,
    exposure: bool = False,
    exclude: Collection[str] = (),
    time: str | None = None,
) -> Observations:
    """Build the response and the design matrix of a formula.

    `environment` is from `capture`. With `intercept_absorbed`, which a ``Surv`` response implies, factors
    are coded as if there were an intercept, but there is none. With `exposure`, an offset is the logarithm of
    one, and the shares of levels count it. The dot leaves out the columns in `exclude`, and `time`, the
    column whose periods lags count. The other options are those of `Model`.
    """
    check_missing_option(missing)
    checks.choice("coding", coding, CODINGS)
    table = Table(data, snapshot=True)
    options = {"weights": weights, "offset": offset}
    named = named_columns(options, table)
    left_out = {*named.values(), *exclude, *filter(None, [time])}

    @np.errstate(all="ignore")  # what is not finite is reported with its row
    def observe(table: Table) -> Observations:
        parsed = parse_formula(formula, table, environment, left_out)
        misreads.check_alignment(table.frame)
        if time is not None and parsed.lags and len(table):
            _check_times_known(time, table, [name for name in parsed.columns if name not in parsed.lags])
            parsed = replace(parsed, lags=with_time(parsed.lags, table, time))
        optional = parsed.predictor_columns if missing == "impute" else ()
        frame = ModelFrame(table, parsed.columns, options, missing, lags=parsed.lags, optional=optional)
        _check_table(parsed, frame)
        if frame.weights is not None:
            check_weights(frame.weights, frame.index)
        if missing == "impute":
            frame.impute(frame.learn_fills(name for each in parsed.predictors for name in each.columns))
        needs_offset = offset is not None and "offset" not in named
        if exposure:
            frame.count_exposure(parsed.offsets)
        learn = partial(_learn, frame=frame)
        recipe = learn_recipe(parsed, learn, named, needs_offset, coding, frame, intercept_absorbed)
        return recipe.observe(frame)

    check_formula_type(formula)
    if "." in formula and missing != "impute" and len(table.names) >= 2 * wide.SHORTEST_RUN:
        mentioned = mentions(formula, table.positions)
        with np.errstate(all="ignore"), suppress(ValueError):  # the whole table gives the better message
            narrow = "." in mentioned and wide.narrowed(table, mentioned | left_out)
            if narrow and (observations := wide.widened(observe(narrow[0]), table, narrow[1])):
                return observations
    return observe(table)


def _learn(expression: Expression, frame: ModelFrame) -> tuple[Expression, ValueSummary]:
    """A factor's levels come from the rows that have a value, since the others get one of their own."""
    rows, known = frame, None
    if frame.imputed and (
        expression.names_levels if expression.code else frame.value(expression).kind != "number"
    ):
        rows, known = frame.observed(expression.columns)
        if not len(rows):
            raise ValueError(f"{expression.label} lacks a value in every row. Give each column its own term.")
    learned = rows.learn(expression)
    summary = ValueSummary.of(rows.value(learned), rows.share_weights)
    if known is None:
        return learned, summary
    weights = ~known if frame.share_weights is None else frame.share_weights[~known]
    return learned, replace(summary, missing_weight=float(weights.sum()))


def _check_times_known(time: str, table: Table, used: list[str]) -> None:
    """A row without a time would silently lose its lags. One that is dropped anyway does not matter."""
    if (unknown := table.read([time])[time].missing) is not None:
        unknown = unknown & complete_rows(missing_in(table.read(used)), table.index, "drop")[0]
        if unknown.any():
            raise ValueError(
                f"The time column {time!r} is missing in row {shown(table.index[unknown.argmax()])}. Fill it "
                "in, or drop the row."
            )


def _check_table(formula: Formula, frame: ModelFrame) -> None:
    if len(frame.table):
        columns = {name: column for name, column in frame.raw.items() if name not in formula.lags}
        ColumnSums.of(columns, frame.table, frame.kept, whole=True).check()
        for name in formula.lags.keys() & frame.dropped.keys():
            if frame.dropped[name] == len(frame.table):
                irregular = " If the times are irregular, number them 1, 2, 3 in a column for time=."
                raise ValueError(
                    f"{name} has no value in any of the {len(frame.table)} rows. Use a shorter lag."
                    + irregular * bool(formula.lags[name].time)
                )
    check_some_rows(frame.kept, frame.dropped)
    misreads.warn_of_padded_fields(frame.table.names)
    misreads.check_repeated_header(frame.raw, frame.table.index)
    for expression in formula.expressions:
        if expression.code:
            continue
        name = expression.columns[0]
        column = frame.raw[name]
        if column.whole:
            misreads.check_genotypes(f"Column {name!r}", column.values)
        if name in formula.dotted:
            misreads.check_dotted(name, frame.columns[name])
        if frame.dropped and column.kind == "text":
            # The value that turned numbers into text, such as "Total", is often in an incomplete row.
            check_text(name, ValueSummary.of(column.take(np.flatnonzero(column.values >= 0))).counts or {})
    required = (name for name in frame.raw if name in frame.dropped or name not in frame.optional)
    misreads.warn_of_lost_rows({name: frame.raw[name] for name in required}, frame.kept)
