"""A formula together with all that was learned from the data: enough to code any rows of it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np

from penreg.design.diagnostics import text
from penreg.design.expressions.expression import Expression
from penreg.design.formula.parser import Formula
from penreg.design.formula_design import FormulaDesign
from penreg.design.observations import Observations
from penreg.design.response import LeftSide, Response
from penreg.design.shaping import Shaping, shape, with_days
from penreg.design.tables.lags import needed_lags
from penreg.design.terms.factors import Factor, learn_factor
from penreg.design.terms.layout import arrange
from penreg.design.terms.model_frame import ModelFrame
from penreg.design.terms.summary import ValueSummary
from penreg.design.terms.variables import MissingIndicator, Numeric, Variable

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
                text.check_identifier(name, summary.counts)
            if name in formula.dotted or summary.kind == "text":
                text.warn_of_near_identifier(name, summary.counts)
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
    )
    design.check_size(len(frame or ()))
    design.names  # noqa: B018  A clash of labels should be an error now, and not after the fit.
    return Recipe(design, responses, shaping)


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
