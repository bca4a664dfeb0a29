"""A formula together with all that was learned from the data: enough to code any rows of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from penreg.design.columns import Level
from penreg.design.expression import Expression
from penreg.design.factors import Factor, Profile, learn_factor
from penreg.design.formula import Formula
from penreg.design.formula_design import FormulaDesign, encoded
from penreg.design.layout import arrange
from penreg.design.observations import Observations, Response
from penreg.design.rows import Rows
from penreg.design.table import Table
from penreg.design.vectors import check_weights


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to turn each partition of a table into observations that share one design.

    Attributes
    ----------
    design : Design
    response_names : tuple of str
    response_levels : tuple or None
    survival : bool
    columns : list
        The labels of the columns that `build` reads.
    """

    design: FormulaDesign
    responses: list[Factor]
    survival: bool
    columns: list[Any]
    weights_column: str | None
    missing: str

    @property
    def response_names(self) -> tuple[str, ...]:
        return tuple(
            factor.expression.label if factor.expression.code else factor.expression.columns[0]
            for factor in self.responses
        )

    @property
    def response_levels(self) -> tuple[Level, ...] | None:
        return self.responses[0].levels

    def build(self, partition: Any) -> Observations:
        """Code one partition, which may be empty, incomplete throughout or without weight.

        Parameters
        ----------
        partition : pandas.DataFrame

        Returns
        -------
        Observations
        """
        options = {"weights": self.weights_column, "offset": self.design.offset_column}
        rows = Rows(Table(partition), map(str, self.columns), options, self.missing)
        if self.weights_column is not None:
            check_weights(rows.options["weights"], rows.index, whole_data=False)
        return self.observe(rows)

    def observe(self, rows: Rows) -> Observations:
        exog, offset, strata = self.design.encode(rows)
        values = np.column_stack([encoded(factor, rows) for factor in self.responses]).astype(
            float, copy=False
        )
        response = Response(values, self.response_names, self.response_levels, self.survival)
        weights = rows.options.get("weights")
        return Observations(
            exog,
            response,
            weights,
            offset,
            strata,
            rows.kept,
            rows.index,
            rows.dropped,
            self.design,
            rows.table,
        )


def learn_recipe(
    formula: Formula,
    learn: Callable[[Expression], tuple[Expression, Profile]],
    *,
    columns: list[Any],
    weights_column: str | None,
    offset_column: str | None,
    needs_offset: bool,
    missing: str,
    intercept_absorbed: bool,
) -> Recipe:
    """Return the recipe of a formula. `learn` fixes an expression's state and profiles its values."""

    def factor_of(expression: Expression) -> Factor:
        dotted = not expression.code and expression.columns[0] in formula.dotted
        contrast = formula.contrasts.get(expression.label) if expression.code else None
        return learn_factor(*learn(expression), contrast, dotted=dotted)

    responses = [factor_of(expression) for expression in formula.responses]
    if len(responses) > 1:
        responses = [_as_numbers(factor, formula.survival) for factor in responses]
    for factor in responses:
        if factor.width != 1:
            raise ValueError(
                f"The response {factor.expression.label} has several columns. Join responses with +."
            )
    factors = [factor_of(expression) for expression in formula.predictors]
    absorbed = intercept_absorbed or formula.survival
    design = FormulaDesign(
        formula.text,
        factors,
        arrange(formula.products, factors, formula.intercept or absorbed),
        intercept=formula.intercept and not absorbed,
        offsets=[_as_numbers(factor_of(expression), False).expression for expression in formula.offsets],
        offset_column=offset_column,
        needs_offset=needs_offset,
        strata=factor_of(formula.strata) if formula.strata else None,
    )
    design.names  # noqa: B018  A clash of labels should be an error now, and not after the fit.
    return Recipe(design, responses, formula.survival, columns, weights_column, missing)


def _as_numbers(factor: Factor, survival: bool) -> Factor:
    if factor.levels is None:
        return factor
    label = factor.expression.label
    if any(isinstance(level, str) for level in factor.levels):
        cure = (
            f"For an event, write a condition such as {label} == {factor.levels[-1]!r}."
            if survival
            else "Convert it."
        )
        raise ValueError(f"{label!r} must be numeric here, but holds {factor.levels[-1]!r}. {cure}")
    return Factor(factor.expression)
