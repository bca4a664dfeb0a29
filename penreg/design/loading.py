"""Rebuild a design from its saved record. The format is described in docs/saved-format.md."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

from penreg.design.absorbed import Components
from penreg.design.arrays import ArrayDesign
from penreg.design.base import RECORD_VERSION, Design
from penreg.design.curves import Curve
from penreg.design.formula_design import FormulaDesign
from penreg.design.fused import Fused
from penreg.design.records import (
    Context,
    Functions,
    MalformedRecord,
    expect,
    expect_list,
    expect_numbers,
    expect_or_none,
    is_level,
    read_expression,
    read_levels,
)
from penreg.design.response import LeftSide
from penreg.design.terms import Term
from penreg.design.variables import Factor, MissingIndicator, Numeric, Variable
from penreg.formula.expression import CODE_VERSION, Expression
from penreg.tables.lags import Lag
from penreg.tables.missing import Fill
from penreg.tables.periods import UNITS, Spacing
from penreg.tables.plink import Variants

# Each kind of variable, by the first of these keys that its record has.
_KINDS: dict[str, type[Variable]] = {
    "knots": Curve,
    "ordered": Fused,
    "levels": Factor,
    "width": Numeric,
    "missing_indicator": MissingIndicator,
}


def design_from_record(record: Any, functions: Functions | None = None) -> Design:
    """Rebuild a design from what `Design.to_record` returned.

    A record can name only columns, literals, operators, built-in formula functions and the user's own
    `functions`, by the names that the formula calls them.
    """
    version = expect(expect(record, dict, "the record").get("version"), int, "version")
    code_version = expect(record.get("code_version", 1), int, "code_version")
    if not 1 <= version <= RECORD_VERSION or not 1 <= code_version <= CODE_VERSION:
        raise ValueError(
            f"The saved design has version {version} and code_version {code_version}, and this penreg "
            f"reads up to {RECORD_VERSION} and {CODE_VERSION}. Upgrade penreg."
        )
    flags = {key: expect(record.get(key), bool, key) for key in ("intercept", "needs_offset")}
    if record.get("kind") == "array":
        return _array_design(record, flags)
    if record.get("kind") != "formula":
        raise MalformedRecord("its kind is neither 'formula' nor 'array'")
    context = Context(functions or {}, code_version)
    predictors = [_variable(each, context) for each in expect(record.get("factors"), list, "factors")]
    formula = expect(record.get("formula"), str, "formula")
    strata = expect_or_none(record.get("strata"), dict, "strata")
    absorbed = [
        Factor.from_record(each, context)
        for each in expect_list(record.get("absorbed", []), dict, "absorbed")
    ]
    components = expect_list(record.get("components", []), dict, "components")
    lags = map(_lag, expect_list(record.get("lags", []), dict, "lags"))
    return FormulaDesign(
        formula=formula,
        left_side=LeftSide.from_record(record.get("response"), formula, context),
        predictors=predictors,
        layout=[_term(each, predictors) for each in expect(record.get("terms"), list, "terms")],
        offsets=[read_expression(each, context) for each in expect(record.get("offsets"), list, "offsets")],
        weights_column=expect_or_none(record.get("weights_column"), str, "weights_column"),
        offset_column=expect_or_none(record.get("offset_column"), str, "offset_column"),
        strata=None if strata is None else Factor.from_record(strata, context),
        sets=None if record.get("sets") is None else read_expression(record["sets"], context),
        absorbed=absorbed,
        random=frozenset(expect_list(record.get("random", []), str, "random")),
        components=[Components.from_record(each, absorbed) for each in components],
        lags={lag.name: lag for lag in lags},
        fills={
            name: _fill(each) for name, each in expect(record.get("imputed", {}), dict, "imputed").items()
        },
        code_version=code_version,
        n_found=expect_or_none(record.get("screened_pairs"), int, "screened_pairs"),
        **flags,
    )


def _lag(record: dict[str, Any]) -> Lag:
    if not 0 < expect(record.get("k"), int, "k") < 2**62:
        raise MalformedRecord("a lag is not a positive number of rows")
    by = tuple(expect_list(record.get("by"), str, "by"))
    time = expect_or_none(record.get("time"), dict, "a lag's time")
    return Lag(
        expect(record.get("column"), str, "column"), record["k"], by, None if time is None else _spacing(time)
    )


def _spacing(record: dict[str, Any]) -> Spacing:
    kinds = {"column": str, "unit": str, "step": int, "size": float, "weekdays": str}
    spacing = Spacing(**{key: expect(record.get(key), kind, key) for key, kind in kinds.items()})
    in_range = spacing.step > 0 and 0 < spacing.size < math.inf
    if spacing.unit not in UNITS or not in_range or not re.fullmatch("(?=0*1)[01]{7}", spacing.weekdays):
        raise MalformedRecord("the spacing of a lag's periods cannot be read")
    return spacing._replace(levels=read_levels(record.get("levels"))) if spacing.unit == "level" else spacing


def _fill(record: Any) -> Fill:
    if is_level(record):
        return Fill(record)
    try:
        ((time, text),) = record.items()
        fill = Fill(expect(text, str, "an imputed time"), time)
        fill.parsed()
    except (AttributeError, KeyError, ValueError):
        raise MalformedRecord("an imputed value cannot be read") from None
    return fill


def _variable(record: Any, context: Context) -> Variable:
    if type(record) is str:
        return Numeric(Expression.of_column(record))
    for key, kind in _KINDS.items():
        if key in expect(record, dict, "a variable"):
            return kind.from_record(record, context)
    raise MalformedRecord("a variable is of no known kind")


def _array_design(record: dict[str, Any], flags: dict[str, Any]) -> ArrayDesign:
    columns, levels, medians = record.get("columns"), record.get("strata_levels"), record.get("medians")
    names = None if type(columns) is int and columns >= 0 else expect_list(columns, str, "columns")
    if names and len(set(names)) < len(names):
        raise MalformedRecord("two columns have the same name")
    count = expect(columns, int, "columns") if names is None else len(names)
    indicated = expect_list(record.get("indicator_columns", []), int, "indicator_columns")
    if not all(medians is not None and 0 <= position < count for position in indicated):
        raise MalformedRecord("an indicator belongs to no imputed column")
    n_covariates, variants = expect(record.get("covariates", 0), int, "covariates"), record.get("variants")
    if not 0 <= n_covariates <= count:
        raise MalformedRecord("there are more covariates than columns")
    if variants is not None:
        alleles = [
            expect_list(expect(variants, dict, "variants").get(key), str, key) for key in ("counted", "other")
        ]
        if set(map(len, alleles)) != {count - n_covariates}:
            raise MalformedRecord("a variant lacks its alleles")
        variants = Variants(
            alleles[0], alleles[1], expect_numbers(variants.get("means"), count - n_covariates, "means")
        )
    return ArrayDesign(
        n_covariates=n_covariates,
        variants=variants,
        n_given=count,
        columns=names,
        strata_levels=None if levels is None else read_levels(levels),
        medians=None if medians is None else expect_numbers(medians, count, "medians"),
        indicated=indicated,
        survival=expect(record.get("survival", False), bool, "survival"),
        **flags,
    )


def _term(record: Any, variables: Sequence[Variable]) -> Term:
    if type(record) is int:
        record = {"factors": [record], "codings": ["f"]}
    positions = expect_list(expect(record, dict, "a term").get("factors"), int, "a term's factors")
    codings = expect_list(record.get("codings"), str, "a term's codings")
    if not positions or not all(0 <= position < len(variables) for position in positions):
        raise MalformedRecord("a term names a factor that is not there")
    allowed = [_letters(variables[position]) for position in positions]
    for coding in codings:
        suits = len(coding) == len(allowed) and all(map(str.__contains__, allowed, coding))
        if not suits or not coding.strip("-"):
            raise MalformedRecord(f"the coding {coding!r} does not suit its term")
    return Term(tuple(positions), tuple(codings))


def _letters(variable: Variable) -> str:
    return "f" if not isinstance(variable, Factor) else "f-" if variable.reference is None else "fr-"
