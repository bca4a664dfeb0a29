"""How a model treats the factors that have no columns: as fixed, as random, or by conditioning on them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from penreg.dataset import Dataset
from penreg.design import FormulaDesign, Observations
from penreg.families.base import BOUNDED_LINKS, Family
from penreg.families.classes import Binomial
from penreg.families.conditional import ConditionalLogit, Sets
from penreg.matrices.indicators import Indicators

# With an effect for each level of m rows, a logit overstates its coefficients by about one part in m - 1.
MOST_ROWS_TO_CONDITION = 30


def suits_random_effects(family: Family, outputs: int) -> bool:
    return outputs == 1 and not family.coupled and (family.quadratic or family.link in BOUNDED_LINKS)


def with_levels(observations: Observations, family: Family) -> tuple[Observations, Family]:
    """With the random factors marked; and a binomial model that has strata as the conditional logit.

    That has no intercept, and its predictions do not depend on a row's set.
    """
    design: Any = observations.design
    if design.random and observations.absorbed:
        random = tuple(k for k, each in enumerate(design.absorbed) if each.expression.label in design.random)
        observations = replace(observations, absorbed=replace(observations.absorbed, random=random))
    if observations.strata is None or type(family) is not Binomial:
        return observations, family
    if isinstance(design, FormulaDesign) and design.strata:
        design = replace(design, intercept=False, strata=None, sets=design.strata.expression)
    else:
        design = replace(design, intercept=False, strata_levels=None)
    return replace(observations, design=design), ConditionalLogit()


def checked_levels(observations: Observations, data: Dataset) -> Indicators | None:
    """The absorbed factors, with the one that a logit is to condition on. `data` are the rows used."""
    given, factors = observations.absorbed, data.absorbed
    if data.strata is not None:
        _check_one_table(observations)
        if reason := Sets.of(data.y, data.weights, data.strata).why_unsuitable():
            raise ValueError(f"The conditional logit of strata() needs {reason}.")
    elif given and factors and factors.random:
        _check_variances_identified(observations, data, factors)
    elif given and factors and type(data.family) is Binomial:
        sizes = [np.count_nonzero(np.bincount(codes)) for codes in factors.codes.T]
        if data.nobs <= MOST_ROWS_TO_CONDITION * sizes[unit := int(np.argmax(sizes))]:
            if not (data.y * (1 - data.y)).any():
                _check_one_table(observations)
            if data.frequencies is not None and not observations.stack:
                rows = np.arange(data.shape[0]).repeat(data.frequencies)
                data, factors = data.with_frequencies(rows, np.ones(len(rows), int)), factors.subset(rows)
            if not Sets.of(data.y, data.weights, factors.codes[:, unit]).why_unsuitable():
                return replace(given, conditioned=unit)
    return given


def _check_one_table(observations: Observations) -> None:
    if observations.stack:
        raise ValueError(
            "The conditional logit cannot be fitted to several imputed tables at once, since it would "
            "compare a row with its own copies. Fit each table, and pool the effects by Rubin's rules."
        )


def _check_variances_identified(observations: Observations, data: Dataset, factors: Indicators) -> None:
    labels, codes = [each.expression.label for each in observations.design.absorbed], factors.codes.T
    family = data.family
    is_binary = family.separates and not family.weights_are_trials(data.y)
    for k in factors.random:
        size, term = np.count_nonzero(np.bincount(codes[k])), f"(1 | {labels[k]})"
        if size < 2:
            raise ValueError(f"{term} has only one level, and a variance needs several. Leave it out.")
        if size == data.nobs and (family.estimates_scale or family.n_estimated or is_binary):
            raise ValueError(
                f"{term} has a level for each row, so its variance cannot be told from the noise. "
                "Leave it out."
            )
        for other, own in enumerate(codes):
            level_of = np.zeros(factors.starts[-1], codes.dtype)
            level_of[own] = codes[k]
            if other == k or (level_of[own] != codes[k]).any():
                continue
            if other not in factors.random:
                raise ValueError(
                    f"absorb({labels[other]}) already fits every level of {term}, which leaves it no "
                    "variance. Leave one of them out."
                )
            if np.count_nonzero(np.bincount(own)) == size:
                raise ValueError(
                    f"{term} and (1 | {labels[other]}) group the rows alike, so their variances cannot be "
                    "told apart. Leave one of them out."
                )
