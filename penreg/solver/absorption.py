"""Factors of any size that have effects and no columns, taken out of a problem and put back after it.

Each column is replaced by its residuals on the fixed factors. For squared error that is all (Frisch, Waugh
and Lovell). Any other loss, and any with random factors, is also minimized over the effects whenever it is
evaluated: see `profiled`. The sets of a conditional logit count as one more fixed factor.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np

from penreg import parallel
from penreg.compiled.vectors import LANES
from penreg.dataset import Dataset
from penreg.families.base import BOUNDED_LINKS
from penreg.families.conditional import ConditionalLogit
from penreg.families.exposure import offset_is_exposure
from penreg.matrices import Dense
from penreg.matrices.cells import Cells, LeastSquares
from penreg.matrices.indicators import Indicators
from penreg.problem import NonFiniteError
from penreg.solver import along_path
from penreg.solver.path import Path, Segment
from penreg.solver.profiled import Profiled, Solved
from penreg.solver.random_effects import RandomEffects
from penreg.solver.variances import KnownScale, Scale

INFINITE_EFFECT = 40.0  # it leaves a mean within rounding of its bound
MOST_FILLED = 1 << 28  # entries of a sparse matrix, which the residuals make dense: 2 GB
LEVELS_IN_CACHE = 10_000  # with more, a few columns are worth copying so that the rows can be sorted
FEW_COLUMNS = 64
AnySample = TypeVar("AnySample", bound=Dataset)


def has_levels(dataset: Dataset) -> bool:
    return bool(dataset.absorbed) or (
        isinstance(dataset.family, ConditionalLogit) and not dataset.family.pins_intercept
    )


def factors_of(dataset: Dataset) -> Indicators:
    """The absorbed factors, and then any strata."""
    absorbed = dataset.absorbed
    if dataset.strata is None:
        assert absorbed is not None
        return absorbed
    codes, starts = (
        (absorbed.codes, absorbed.starts) if absorbed else (np.zeros((dataset.shape[0], 0), int), [0])
    )
    sets = starts[-1] + dataset.strata
    return Indicators(np.column_stack([codes, sets]), np.append(starts, sets.max() + 1), (), codes.shape[1])


def conditioned(dataset: AnySample, factors: Indicators) -> AnySample:
    """With the conditional likelihood, if one of the factors is to be eliminated so."""
    if factors.conditioned is None:
        return dataset
    family = ConditionalLogit(pins_intercept=True)
    return replace(dataset, family=family, strata=factors.codes[:, factors.conditioned])


def typical_information(dataset: Dataset) -> float:
    """A row's Fisher weight at the mean response, per unit of its own weight."""
    family = dataset.family.at(np.zeros(dataset.family.n_estimated))
    mean = np.average(dataset.y, 1, dataset.weights)
    if isinstance(family, ConditionalLogit):
        return 0.25
    target = family.prepare(mean[:, None], None, None)
    return family.derivatives(target, family.start(mean).reshape(1, 1, 1), True)[1].item()


class Absorption:
    """`within` is the dataset that the solver sees. It has only the `finite` rows: see `infinite_effects`.

    `rows` has their positions, in its order. A fit with only random factors may have no `intercept`.
    """

    def __init__(self, dataset: Dataset, intercept: bool = True) -> None:
        self.family, self.starts = dataset.family, dataset.absorbed.starts if dataset.absorbed else None
        factors = factors_of(dataset)
        self.infinite, self.finite = infinite_effects(dataset, factors)
        if not self.finite.any():
            unit = "absorbed level" if dataset.strata is None else "set"
            raise ValueError(f"The response is constant within each {unit}, which leaves nothing to fit.")
        self.rows = np.flatnonzero(self.finite)
        factors = factors.subset(self.rows)
        cells, is_profiled = factors.cells, bool(factors.random) or not dataset.family.quadratic
        is_narrow = isinstance(dataset.matrix, Dense) and dataset.width <= FEW_COLUMNS
        copies = factors.fixed is not None or (is_narrow and len(cells.levels) > LEVELS_IN_CACHE)
        if sorts := copies and is_profiled:  # each pass then reads and writes the levels in order
            self.rows, factors = self.rows[cells.order], factors.subset(cells.order)
            cells = cells.of_sorted_rows()
        if sorts or not self.finite.all():
            dataset = dataset.subset(self.rows)
        self.indicators, within = factors, replace(conditioned(dataset, factors), absorbed=None)
        self.weights = np.ones(len(self.rows)) if dataset.weights is None else dataset.weights
        # What each row counts for in the average level.
        offset = dataset.offset if offset_is_exposure(dataset.family) else None
        self.masses = self.weights if offset is None else self.weights * np.exp(offset - offset.max())

        # Of each column, with the response in the intercept's place: its mean and the levels' effects on it.
        self.means = np.zeros(dataset.width)
        self.effects: np.ndarray | None = None
        if copies:
            fixed = (factors.fixed.cells if factors.random else cells) if factors.fixed else None
            within = self._with_residuals(within, fixed, intercept)
        elif dataset.family.quadratic:
            self.means[0] = np.average(response := self._response(within), weights=self.weights) * intercept
            within = replace(within, y=(response - self.means[0])[None], offset=None)

        self.information = information = typical_information(within)
        self.random = RandomEffects(within, factors, cells, information) if factors.random else None
        if self.random:
            within = self.random.dataset
        elif is_profiled and (factors.conditioned is None or factors.codes.shape[1] > 1):
            within = replace(within, family=Profiled.of(within.family, cells, information))
        self.within = within
        # The likelihood ignores the effects of a factor that it conditions on, but predictions need them.
        has_units = factors.conditioned is not None and dataset.strata is None
        units = factors.only([factors.conditioned or 0]) if has_units else None
        self.units = units and Profiled.of(self.family, units.cells, information)

    @staticmethod
    def _response(dataset: Dataset) -> np.ndarray:
        return dataset.y[0] - (0.0 if dataset.offset is None else dataset.offset)

    def _with_residuals(self, dataset: Dataset, fixed: Cells | None, centred: bool) -> Dataset:
        """A dense copy. A column is exactly 0 if the factors explain all of it but rounding."""
        (n, width), weights, quadratic = dataset.shape, self.weights, dataset.family.quadratic
        if not isinstance(dataset.matrix, Dense) and n * width > MOST_FILLED:
            raise ValueError(
                f"absorb() makes the other columns dense, and {n:,} rows of {width - 1:,} are over the limit "
                f"of {MOST_FILLED:,} entries. Absorb the large factors among them too."
            )
        values = dataset.matrix.tile(slice(0, n), np.arange(width), np.zeros(width), np.ones(width))
        values[0] = self._response(dataset) if quadratic else 0.0
        self.effects = np.zeros((width, fixed.pinned + 1)) if fixed else None

        def squares(columns: np.ndarray) -> np.ndarray:
            return np.einsum("ji,ji,i->j", columns, columns, weights)

        def fill(batches: slice) -> None:
            span = slice(batches.start * LANES, batches.stop * LANES)
            columns = values[span]
            self.means[span] = means = columns @ weights / weights.sum() * bool(fixed or centred)
            columns -= means[:, None]
            if fixed and self.effects is not None:
                if not np.isfinite(before := squares(columns)).all():
                    raise NonFiniteError("A column has values too large to square (over 1e150). Rescale it.")
                self.effects[span] = fixed.as_given(LeastSquares(fixed, weights).remove(columns))
                columns[squares(columns) <= 1e-16 * before + 1e-30 * means**2 * weights.sum()] = 0.0

        parallel.run(fill, parallel.shares(-(-width // LANES), 20 * n * width))
        if self.effects is not None:
            self.means += self._centre(self.effects)
        within = replace(dataset, matrix=Dense.of(values[1:].T))
        return replace(within, y=values[:1], offset=None) if quadratic else within

    def _centre(self, effects: np.ndarray) -> np.ndarray:
        """Give each fixed factor's average level the effect 0, as one with no rows has. Return the shift."""
        fixed, total = self.indicators.fixed, np.zeros(len(effects))
        shares = fixed.sums(self.masses) / self.masses.sum() if fixed else np.zeros(0)
        for span in self.indicators.spans if fixed else ():
            total += (mean := effects[:, span] @ shares[span])
            effects[:, span] -= np.outer(mean, shares[span] > 0)
        return total

    @property
    def scale(self) -> Scale | None:
        """What turns the solver's deviance into a marginal or conditional likelihood, if it is one's."""
        if self.random:
            return self.random.scale
        return None if self.indicators.conditioned is None else KnownScale()

    @property
    def df(self) -> int:
        """The parameters that the likelihood has beside the intercept and the columns."""
        factors = self.indicators
        count = len(factors.random) + (factors.fixed.rank() if factors.fixed else 0)
        if factors.conditioned is None:
            return count
        return count - len(np.unique(factors.codes[:, factors.conditioned])) + (self.units is None)

    def restore(self, path: Path) -> Path:
        """The path with the intercept, the effects and the variances that go with its coefficients."""
        if not path.segments:
            return path
        parts = (self._restore(each, np.isnan(path.deviance).any()) for each in path.segments)
        segments, deviances = zip(*parts, strict=True)
        deviance = np.where(np.isnan(path.deviance), np.concatenate(deviances), path.deviance)
        return replace(path, segments=list(segments), deviance=deviance)

    def _restore(self, segment: Segment, wants_deviance: bool) -> tuple[Segment, np.ndarray]:
        within, count, columns = self.within, len(segment.coefs), segment.columns
        effects, deviance = self.indicators.zeros(count), np.full(count, np.nan)
        variances = np.zeros((count, len(self.indicators.random) + 1)) if self.random else None
        parameters = np.tile(self.family.parameters, (count, 1))
        if isinstance(within.family, Profiled):
            for some, found in solved_along(within.family, within, [segment]):
                deviance[some], parameters[some] = found.deviance, found.family_params
                if self.random and variances is not None:
                    effects[some], variances[some] = self.random.of(found, segment.coefs[some, :, 0], columns)
                else:
                    effects[some] = found.effects
        elif not within.family.quadratic and wants_deviance:
            deviance = along_path.evaluate(within, [segment], along_path.deviance)
        if self.starts is None:
            return segment._replace(coefs=segment.coefs * (columns > 0)[:, None]), deviance
        if self.units:
            rows = replace(within, family=self.family, absorbed=self.indicators)
            for some, found in solved_along(self.units, rows, [segment._replace(effects=effects)]):
                effects[some] += found.effects
        coefs, signed = segment.coefs.copy(), -segment.coefs[:, :, 0]
        signed[:, 0] = 1.0  # for the response
        if within.family.quadratic:
            coefs[:, 0] = 0.0  # but for rounding
        else:
            coefs[:, 0, 0] += self._centre(effects)
        coefs[:, 0, 0] += signed @ self.means[columns]
        if self.effects is not None:
            on_columns = self.effects[columns]
            for some in parallel.spans(count, LANES):
                effects[some] += signed[some] @ on_columns
        infinite = np.flatnonzero(self.infinite)
        effects[:, infinite] += self.infinite[infinite]
        if effects.shape[1] > self.starts[-1] + 1:  # strata have none
            effects = np.column_stack([effects[:, : self.starts[-1]], np.zeros(count)])
        segment = segment._replace(coefs=coefs, effects=effects, variances=variances)
        return segment._replace(family_params=parameters if parameters.size else None), deviance


def solved_along(
    loss: Profiled, dataset: Dataset, segments: Sequence[Segment], **given: Any
) -> Iterator[tuple[slice, Solved]]:
    """The effects that go with each of some fits, a few at a time after their positions."""
    etas, done = map(itemgetter(np.s_[:, 0]), along_path.linear_predictors(dataset, segments, LANES)), 0
    for found in loss.along(dataset.target, etas, **given):
        yield slice(done, done := done + len(found.deviance)), found


def infinite_effects(dataset: Dataset, factors: Indicators) -> tuple[np.ndarray, np.ndarray]:
    """Effects for fixed levels whose responses are all at one bound, such as 0; and a mask of the other rows.

    Setting such rows aside can leave another level at a bound, whose effect must not outweigh the first's.
    """
    family = dataset.family
    fixed, effects, finite, y = factors.fixed, factors.zeros(), np.ones(dataset.shape[0], bool), dataset.y[0]
    low, high = family.response_range or (0.0, 1.0)
    while fixed and family.link in BOUNDED_LINKS and (y.min() == low or y.max() == high):
        above, below = (fixed.sums(finite & (y != bound)) > 0 for bound in (low, high))
        signs = np.append((above.astype(float) - below)[:-1], 0.0)
        if not signs.any():
            break
        effects = fixed.codes.shape[1] * effects + INFINITE_EFFECT * signs
        finite &= fixed.times(np.abs(signs)) == 0
    return effects, finite
