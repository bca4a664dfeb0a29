"""From what a user passes to a model's training data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from penreg import checks, design
from penreg.families.base import Family
from penreg.training.base import Training
from penreg.training.in_memory import InMemory
from penreg.training.partitioned import Partitioned
from penreg.training.partitions import is_dask
from penreg.training.search.training import SearchedTraining

BY_ROW = ("weights", "offset", "missing")


def from_formula(
    formula: str, data: Any, environment: dict[str, object], family: Family, options: Mapping[str, Any]
) -> Training:
    if is_dask(data):
        partitioned = Partitioned.from_formula(formula, data, environment, family, options)
        return _checked(partitioned, partitioned.has_offset)
    by_row = {name: options[name] for name in BY_ROW}
    observations = design.from_formula(
        formula,
        data,
        environment=environment,
        intercept_absorbed=not family.intercept,
        coding=options["coding"],
        **by_row,
    )
    if observations.shaping is None:
        return _checked(InMemory(observations, family), observations.offset is not None)
    _checked(training := SearchedTraining(observations, family), observations.offset is not None)
    training.search_design(options)
    return training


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
        partitioned = Partitioned.from_arrays(endog, exog, family, intercept, options)
        return _checked(partitioned, partitioned.has_offset)
    by_row = {name: options[name] for name in BY_ROW}
    observations = design.from_arrays(
        endog, exog, intercept=intercept, strata=strata, survival=family.survival, **by_row
    )
    return _checked(InMemory(observations, family), observations.offset is not None)


def _checked(training: Training, has_offset: bool) -> Training:
    family = training.family
    if training.design.strata_levels is not None and not family.survival:
        raise ValueError(f'strata apply only to family="cox". For {family.name}, use the column as a factor.')
    smooth = family.by_rows and not family.coupled and family.curvature is None
    if training.design.absorbed and (not smooth or training.outputs > 1):
        cure = "Use strata()" if family.survival else "Write C(g), and give it a penalty_factor of 0"
        cure += ", or fix alpha with NegativeBinomial(alpha)" * ("alpha" in family.parameter_names)
        what = "several responses" if family.quadratic else f"the {family.title} family"
        raise ValueError(f"absorb() is not available for {what}. {cure}.")
    if has_offset and family.free_outputs(training.outputs) < training.outputs:
        raise ValueError(
            "An offset would add the same to every class of a multinomial fit, and do nothing. Leave it out."
        )
    return training
