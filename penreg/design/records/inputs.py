"""Lags and imputed values as JSON values, and back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from penreg.design.records.fields import MalformedRecord, expect, expect_list, is_level
from penreg.design.tables.imputation import Fill
from penreg.design.tables.lags import Lag


def lags_record(lags: Mapping[str, Lag]) -> list[dict[str, Any]]:
    return [{"column": lag.column, "k": lag.k, "by": list(lag.by)} for lag in lags.values()]


def read_lags(record: Any) -> dict[str, Lag]:
    lags = [
        Lag(
            expect(each.get("column"), str, "column"),
            expect(each.get("k"), int, "k"),
            tuple(expect_list(each.get("by"), str, "by")),
        )
        for each in expect_list(record, dict, "lags")
    ]
    if not all(0 < lag.k < 2**62 for lag in lags):
        raise MalformedRecord("a lag is not a positive number of rows")
    return {lag.name: lag for lag in lags}


def fills_record(fills: Mapping[str, Fill]) -> dict[str, Any]:
    return {name: {fill.time: fill.value} if fill.time else fill.value for name, fill in fills.items()}


def read_fills(record: Any) -> dict[str, Fill]:
    return {name: _read_fill(each) for name, each in expect(record, dict, "imputed").items()}


def _read_fill(record: Any) -> Fill:
    if is_level(record):
        return Fill(record)
    try:
        ((time, text),) = record.items()
        fill = Fill(expect(text, str, "an imputed time"), time)
        fill.parsed()
    except (AttributeError, KeyError, ValueError):
        raise MalformedRecord("an imputed value cannot be read") from None
    return fill
