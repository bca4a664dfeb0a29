"""From what a user passes to a model's training data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from penreg import checks, design
from penreg.curves.search import DataDrivenTraining
from penreg.dask.partitions import is_dask
from penreg.dask.training import Partitioned
from penreg.families.base import Family
from penreg.families.exposure import offset_is_exposure
from penreg.training.base import Training
from penreg.training.in_memory import InMemory

BY_ROW = ("weights", "offset", "missing")


def from_formula(
    formula: str, data: Any, environment: dict[str, object], family: Family, options: Mapping[str, Any]
) -> Training:
    if is_dask(data):
        return Partitioned.from_formula(formula, data, environment, family, options)
    by_row = {name: options[name] for name in BY_ROW}
    observations = design.from_formula(
        formula,
        data,
        environment=environment,
        intercept_absorbed=not family.intercept,
        exposure=offset_is_exposure(family),
        coding=options["coding"],
        **by_row,
    )
    if observations.shaping is None:
        return InMemory(observations, family)
    return DataDrivenTraining(observations, family, options)


def from_arrays(
    endog: Any, exog: Any, family: Family, intercept: bool, strata: Any, options: Mapping[str, Any]
) -> Training:
    if checks.choice("coding", options["coding"], design.CODINGS) != "treatment":
        raise ValueError(
            "coding applies to the factors of a formula, and the columns of a matrix are used as they are. "
            "Leave it out, or use a formula."
        )
    if is_dask(exog):
        if strata is not None:
            raise ValueError('strata apply only to family="cox", which cannot be fitted on Dask data.')
        return Partitioned.from_arrays(endog, exog, family, intercept, options)
    by_row = {name: options[name] for name in BY_ROW}
    observations = design.from_arrays(
        endog, exog, intercept=intercept, strata=strata, survival=family.survival, **by_row
    )
    return InMemory(observations, family)
