"""Rebuild a design from its saved record. The format is described in docs/formulas.md."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from penreg.design.array_design import ArrayDesign
from penreg.design.base import RECORD_VERSION, Design
from penreg.design.expressions.expression import Expression
from penreg.design.expressions.interpreter import READING
from penreg.design.formula_design import FormulaDesign
from penreg.design.records.expressions import Context, Functions, read_expression
from penreg.design.records.fields import MalformedRecord, expect, expect_list, expect_numbers, read_levels
from penreg.design.records.inputs import read_fills, read_lags
from penreg.design.response import LeftSide
from penreg.design.terms.curves import Curve
from penreg.design.terms.factors import Factor
from penreg.design.terms.fused import Fused
from penreg.design.terms.layout import Term
from penreg.design.terms.variables import GapIndicator, Numeric, Variable

# Each kind of variable, by the first of these keys that its record has.
_KINDS: dict[str, type[Variable]] = {
    "knots": Curve,
    "ordered": Fused,
    "levels": Factor,
    "width": Numeric,
    "indicates": GapIndicator,
}


def design_from_record(record: Any, functions: Functions | None = None) -> Design:
    """Rebuild a design from what `Design.to_record` returned.

    A record can name only columns, literals, operators, built-in formula functions and `functions`.

    Parameters
    ----------
    record : dict
    functions : mapping, optional
        The user's own functions that the formula calls, by the names that it calls them.

    Returns
    -------
    Design

    Raises
    ------
    ValueError
        If the record is malformed or newer than this version, or needs a function that was not passed.
    """
    version = expect(expect(record, dict, "the record").get("version"), int, "version")
    reading = expect(record.get("reading", 1), int, "reading")
    if not 1 <= version <= RECORD_VERSION or not 1 <= reading <= READING:
        raise ValueError(
            f"The saved design has version {version} and reading {reading}, and this penreg reads up to "
            f"{RECORD_VERSION} and {READING}. Upgrade penreg."
        )
    flags = {key: expect(record.get(key), bool, key) for key in ("intercept", "needs_offset")}
    if record.get("kind") == "array":
        return _array_design(record, flags)
    if record.get("kind") != "formula":
        raise MalformedRecord("its kind is neither 'formula' nor 'array'")
    context = Context(functions or {}, reading)
    predictors = [_variable(each, context) for each in expect(record.get("factors"), list, "factors")]
    formula, strata = expect(record.get("formula"), str, "formula"), record.get("strata")
    return FormulaDesign(
        formula,
        LeftSide.from_record(record.get("response"), formula, context),
        predictors,
        [_term(each, predictors) for each in expect(record.get("terms"), list, "terms")],
        offsets=[read_expression(each, context) for each in expect(record.get("offsets"), list, "offsets")],
        weights_column=_name_or_none(record, "weights_column"),
        offset_column=_name_or_none(record, "offset_column"),
        strata=None if strata is None else Factor.from_record(expect(strata, dict, "strata"), context),
        absorbed=[
            Factor.from_record(expect(each, dict, "absorbed"), context)
            for each in expect(record.get("absorbed", []), list, "absorbed")
        ],
        lags=read_lags(record.get("lags", [])),
        fills=read_fills(record.get("imputed", {})),
        reading=reading,
        n_found=None if record.get("found") is None else expect(record["found"], int, "found"),
        **flags,
    )


def _name_or_none(record: dict[str, Any], key: str) -> str | None:
    return None if record.get(key) is None else expect(record[key], str, key)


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
    indicated = expect_list(record.get("indicated", []), int, "indicated")
    if not all(medians is not None and 0 <= position < count for position in indicated):
        raise MalformedRecord("an indicator belongs to no imputed column")
    return ArrayDesign(
        count,
        names,
        strata_levels=None if levels is None else read_levels(levels),
        medians=None if medians is None else np.array(expect_numbers(medians, count, "medians"), dtype=float),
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
        if (
            len(coding) != len(allowed)
            or not coding.strip("-")
            or not all(map(str.__contains__, allowed, coding))
        ):
            raise MalformedRecord(f"the coding {coding!r} does not suit its term")
    return Term(tuple(positions), tuple(codings))


def _letters(variable: Variable) -> str:
    return "f" if not isinstance(variable, Factor) else "f-" if variable.reference is None else "fr-"
