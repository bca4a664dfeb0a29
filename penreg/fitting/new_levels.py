"""A fold's score where the model has absorbed factors or matched sets.

The effect of a level that has no training row is unknown at every lambda, and would only add noise to their
comparison. So a fixed one is fitted on the held-out rows, and a random one is integrated out of the deviance
at the training rows' variances. The coefficients never see those rows.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from penreg.dataset import Dataset
from penreg.fitting.folds import DatasetFolds
from penreg.fitting.scores import SCORES, Predictions
from penreg.matrices.indicators import Indicators
from penreg.solver import along_path
from penreg.solver.absorption import Absorption, conditioned, factors_of, infinite_effects, solved_along
from penreg.solver.path import Path
from penreg.solver.profiled import Profiled
from penreg.solver.random_effects import fixed_weights
from penreg.solver.variances import Determinant, KnownScale, NormalScale, Variances


def score(
    absorption: Absorption, folds: DatasetFolds, fold: int, path: Path, scoring: str
) -> tuple[np.ndarray | float, float]:
    """At each lambda; and the fold's weight, which is 0 if it cannot be scored."""
    held_out, sets = folds.held_out(fold), absorption.indicators.conditioned
    if sets is None or scoring != "deviance":
        return _scores(absorption, held_out, path, scoring)
    codes, splits = factors_of(folds.data).codes[:, sets], folds.splits
    is_split = np.isin(codes[splits.held_out(fold)], codes[splits.training(fold)]).any()
    scores, weight = _scores(absorption, folds.both(fold) if is_split else held_out, path, scoring)
    # Where a fold splits sets, the score is what its rows add to the deviance, as for Cox's likelihood.
    return (scores * weight - is_split * path.deviance) / held_out.weight, held_out.weight


def _scores(
    absorption: Absorption, data: Dataset, path: Path, scoring: str
) -> tuple[np.ndarray | float, float]:
    factors, by_deviance = factors_of(data), scoring == "deviance"
    factors = factors if by_deviance else replace(factors, conditioned=None)
    new, kept = _new_levels(absorption, data, factors, by_deviance)
    if not kept.any():
        return 0.0, 0.0
    data = conditioned(data, factors)
    if not kept.all():
        data, new = data.subset(rows := np.flatnonzero(kept)), new and new.subset(rows)
    function = SCORES[scoring].function
    if new is None:
        scores = along_path.evaluate(
            data, path.segments, lambda part, eta: function(Predictions.of(part, eta))
        )
    elif new.random:
        scores = _marginal_deviances(absorption, data, new, path) / data.weight
    else:
        scores = np.empty(len(path.lambdas))
        loss = Profiled.of(data.family, new.cells, absorption.information)
        for some, found in solved_along(loss, data, path.segments, parameters=path.family_params):
            part = replace(data, family=data.family.at(path.family_params[some]))
            scores[some] = function(Predictions.of(part, (found.eta + new.times(found.effects))[:, None]))
    return (0.0, 0.0) if SCORES[scoring].ranks and np.isnan(scores[0]) else (scores, data.weight)


def _new_levels(
    absorption: Absorption, data: Dataset, factors: Indicators, integrates: bool
) -> tuple[Indicators | None, np.ndarray]:
    """The levels that have no training row, if there are any; and a mask of the rows that can be scored.

    The others are predicted alike at every lambda: their level's effect is infinite, or it is theirs alone.
    """
    pinned, kept = factors.starts[-1], np.ones(data.shape[0], dtype=bool)
    known, codes, wanted = absorption.indicators.sums() > 0, factors.codes.copy(), []
    for k, own in enumerate(codes.T):
        if k == factors.conditioned or (k in factors.random and not integrates):
            continue
        kept &= absorption.infinite[own] == 0
        own[known[own] | ~kept] = pinned
        if k not in factors.random:
            kept &= (np.bincount(own)[own] > 1) | (own == pinned)
        wanted += [k] * bool((own[kept] < pinned).any())
    sets = [] if factors.conditioned is None else [factors.conditioned]
    if not wanted or not (new := replace(factors, codes=codes).only(wanted + sets)):
        return None, kept
    rows = np.flatnonzero(kept)
    kept[rows] = infinite_effects(data.subset(rows), new.subset(rows))[1]
    return new, kept


def _marginal_deviances(absorption: Absorption, data: Dataset, new: Indicators, path: Path) -> np.ndarray:
    """Any scale is estimated on these rows, so that the score stays in the units of a deviance."""
    assert absorption.random is not None
    cells, scale, fitted = new.cells, absorption.random.scale, absorption.indicators
    if not isinstance(scale, KnownScale):
        scale = NormalScale(max(data.nobs - (new.fixed.rank() + 1 if new.fixed else 0), 1))
    random = np.isin(cells.factors, new.random)
    determinant = Determinant(cells, absorption.information * fixed_weights(cells, data.weights, random))
    loss = Profiled.of(
        data.family, cells, absorption.information, Variances(random, determinant, scale, None)
    )
    variances, ridges = path.variances, np.zeros((len(path.lambdas), len(fitted.starts)))
    ridges[:, list(fitted.random)] = variances[:, -1:] / np.maximum(
        variances[:, :-1], 1e-100 * variances[:, -1:]
    )
    # Each factor is known by its first level.
    ridges = ridges[:, np.searchsorted(fitted.starts, cells.levels[cells.starts[:-1]], side="right") - 1]
    parts = solved_along(loss, data, path.segments, ridges=ridges, parameters=path.family_params)
    return np.concatenate([found.deviance for _, found in parts])
