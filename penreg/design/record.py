"""Rebuild a design from its saved record. The format is described in docs/formulas.md."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from penreg.design.array_design import ArrayDesign
from penreg.design.base import Design
from penreg.design.factor_records import (
    Functions,
    MalformedRecord,
    expect,
    expect_list,
    read_expression,
    read_factor,
    read_levels,
)
from penreg.design.factors import Factor
from penreg.design.formula_design import FormulaDesign
from penreg.design.layout import Term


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
    if version != 1:
        raise ValueError(
            f"The saved design has version {version}, and this penreg reads version 1. Upgrade penreg."
        )
    flags = {key: expect(record.get(key), bool, key) for key in ("intercept", "needs_offset")}
    if record.get("kind") == "array":
        return _array_design(record, flags)
    if record.get("kind") != "formula":
        raise MalformedRecord("its kind is neither 'formula' nor 'array'")
    functions = functions or {}
    factors = [read_factor(each, functions) for each in expect(record.get("factors"), list, "factors")]
    strata = None if record.get("strata") is None else read_factor(record["strata"], functions)
    if strata is not None and strata.levels is None:
        raise MalformedRecord("the strata have no levels")
    offset_column = record.get("offset_column")
    return FormulaDesign(
        expect(record.get("formula"), str, "formula"),
        factors,
        [_term(each, factors) for each in expect(record.get("terms"), list, "terms")],
        offsets=[read_expression(each, functions) for each in expect(record.get("offsets"), list, "offsets")],
        offset_column=None if offset_column is None else expect(offset_column, str, "offset_column"),
        strata=strata,
        **flags,
    )


def _array_design(record: dict[str, Any], flags: dict[str, Any]) -> ArrayDesign:
    columns, levels = record.get("columns"), record.get("strata_levels")
    strata_levels = None if levels is None else read_levels(levels)
    if type(columns) is int and columns >= 0:
        return ArrayDesign(columns, strata_levels=strata_levels, **flags)
    names = expect_list(columns, str, "columns")
    if len(set(names)) < len(names):
        raise MalformedRecord("two columns have the same name")
    return ArrayDesign(len(names), names, strata_levels=strata_levels, **flags)


def _term(record: Any, factors: Sequence[Factor]) -> Term:
    if type(record) is int:
        record = {"factors": [record], "codings": ["f"]}
    positions = expect_list(expect(record, dict, "a term").get("factors"), int, "a term's factors")
    codings = expect_list(record.get("codings"), str, "a term's codings")
    if not positions or not all(0 <= position < len(factors) for position in positions):
        raise MalformedRecord("a term names a factor that is not there")
    allowed = ["f" if factors[position].levels is None else "fr-" for position in positions]
    for coding in codings:
        if (
            len(coding) != len(allowed)
            or not coding.strip("-")
            or not all(map(str.__contains__, allowed, coding))
        ):
            raise MalformedRecord(f"the coding {coding!r} does not suit its term")
    return Term(tuple(positions), tuple(codings))
