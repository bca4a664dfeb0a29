"""Unpenalized factors of any size, taken out of a problem before it is solved and put back after.

Each column is replaced by its residuals on the factors. For squared error that is all (Frisch, Waugh and
Lovell). Any other loss is also minimized over the factors' effects whenever it is evaluated.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from penreg import parallel
from penreg.compiled.structs import Failures, Struct, routine, struct
from penreg.compiled.vectors import LANES
from penreg.families.base import Family, LinearPredictors, Target, by_interpreter
from penreg.matrices import Dense
from penreg.matrices.indicators import Indicators
from penreg.solver import along_path
from penreg.solver.path import Path, Segment
from penreg.solver.problem import NonFiniteError
from penreg.solver.sample import Sample

INFINITE_EFFECT = 40.0  # it leaves a mean within rounding of its bound
MOST_FILLED = 1 << 28  # entries of a sparse matrix, which the residuals make dense: 2 GB


class Absorption:
    """`within` is the sample that the solver sees. It has only the `finite` rows: see `infinite_effects`."""

    def __init__(self, sample: Sample) -> None:
        assert sample.absorbed is not None
        self.infinite, self.finite = infinite_effects(sample)
        if not self.finite.any():
            raise ValueError(
                "The response is constant within each absorbed level, which leaves nothing to fit."
            )
        sample = sample if self.finite.all() else sample.subset(np.flatnonzero(self.finite))
        assert sample.absorbed is not None
        self.indicators, (n, width) = sample.absorbed, sample.shape
        if not isinstance(sample.matrix, Dense) and n * width > MOST_FILLED:
            raise ValueError(
                f"absorb() makes the other columns dense, and {n:,} rows of {width - 1:,} are over the limit "
                f"of {MOST_FILLED:,} entries. Absorb the large factors among them too."
            )
        self.weights = np.ones(n) if sample.weights is None else sample.weights
        # Of each column, with the response in the intercept's place: its mean and the levels' effects on it.
        self.means, self.effects = np.zeros(width), self.indicators.zeros(width)
        residuals = np.empty((width - 1, n))

        def fill(span: slice) -> None:
            for j in range(span.start, span.stop):
                column = sample.matrix.tile(slice(0, n), np.array([j + 1]), np.zeros(1), np.ones(1))[0]
                residuals[j] = self._residuals(j + 1, column)

        parallel.run(fill, parallel.shares(width - 1, 20 * n * width))
        within = replace(sample, matrix=Dense.of(residuals.T), absorbed=None)
        if sample.family.quadratic:
            response = sample.y[0] if sample.offset is None else sample.y[0] - sample.offset
            self.within = replace(within, y=self._residuals(0, response)[None], offset=None)
        else:
            self.within = replace(within, family=Profiled.of(sample.family, self.indicators))

    def _residuals(self, place: int, values: np.ndarray) -> np.ndarray:
        """They are exactly 0 if the factors explain all but rounding."""
        weights = self.weights
        self.means[place] = mean = values @ weights / weights.sum()
        centred = values - mean
        if not np.isfinite(squares := np.square(centred) @ weights):
            raise NonFiniteError("A column has values too large to square (over 1e150). Rescale it.")
        self.effects[place] = self.indicators.regress(centred, weights)
        centred -= self.indicators.times(self.effects[place])
        return centred * (np.square(centred) @ weights > 1e-16 * squares + 1e-30 * mean**2 * weights.sum())

    def restore(self, path: Path) -> Path:
        """The path with the intercept and the levels' effects that go with its other coefficients."""
        return replace(path, segments=[self._restore(segment) for segment in path.segments])

    def _restore(self, segment: Segment) -> Segment:
        coefs, columns, within = segment.coefs.copy(), segment.columns[1:], self.within
        effects = -coefs[:, 1:, 0] @ self.effects[columns]
        if isinstance(within.family, Profiled):
            coefs[:, 0] = within.family.start(np.average(within.y, 1, self.weights))
            chunks = along_path.linear_predictors(within, [segment._replace(coefs=coefs)])
            for own, eta in zip(effects, (fit for chunk in chunks for fit in chunk), strict=True):
                own += within.family.solve(within.target, eta)[0]
        else:
            effects += self.effects[0]
            coefs[:, 0] = self.means[0]
        coefs[:, 0, 0] -= coefs[:, 1:, 0] @ self.means[columns]
        shares = self.indicators.sums(self.weights) / self.weights.sum()
        for span in self.indicators.spans:  # the average level's effect is 0, as is that of one with no rows
            mean = effects[:, span] @ shares[span]
            effects[:, span] -= np.outer(mean, shares[span] > 0)
            coefs[:, 0, 0] += mean
        effects += self.infinite
        return segment._replace(coefs=coefs, effects=effects)


def infinite_effects(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Effects for levels whose responses are all at one bound, such as 0; and a mask of the other rows.

    Setting such rows aside can leave another level at a bound, whose effect must not outweigh the first's.
    """
    indicators: Indicators | None = sample.absorbed
    assert indicators is not None
    effects, finite, y = indicators.zeros(), np.ones(sample.shape[0], dtype=bool), sample.y[0]
    low, high = sample.family.response_range or (0.0, 1.0)
    while sample.family.link in ("log", "logit", "probit", "cloglog") and (y.min() == low or y.max() == high):
        above, below = (indicators.sums(finite & (y != bound)) > 0 for bound in (low, high))
        signs = above.astype(float) - below
        if not signs.any():
            break
        effects = len(indicators.spans) * effects + INFINITE_EFFECT * signs
        finite &= indicators.times(np.abs(signs)) == 0
    return effects, finite


# A family's loss, minimized over the effects of absorbed factors: the profile likelihood.


# Newton's decrement, per unit of deviance, after which one more step leaves only rounding. Without a
# canonical link the steps are Fisher's, which converge only linearly.
DECREMENT = {True: 1e-14, False: 1e-21}
LONGEST_STEP = 4.0  # in a logarithm or a logit, whose quadratic model holds no further
LEAST_INFORMATION = 1e-14  # of the mean: a level that goes to infinity then slows down, and never underflows
INEXACT = 1e-5  # of a step: the next one corrects it, and the last is itself near rounding
MOST_STEPS = 300


@struct
class _Coupling(Struct):
    multiply: Callable[[Self], None]


def _couple(coupling: _Coupling, _: LinearPredictors) -> None:
    coupling.multiply(coupling)


@dataclass(frozen=True, eq=False)
class Profiled(Family):
    """To the solver it is a loss that couples rows, as Cox's does. Columns must have a weighted mean of 0."""

    family: Family
    indicators: Indicators
    latest: np.ndarray  # the effects at the last fit in each lane, where the next search starts

    compiled, coupled, by_rows = False, True, False
    evaluate = Family.evaluate_compiled

    @classmethod
    def of(cls, family: Family, indicators: Indicators) -> Profiled:
        profiled = cls(family, indicators, indicators.zeros(LANES))
        for name in "name", "link", "convex", "separates":
            object.__setattr__(profiled, name, getattr(family, name))
        return profiled

    def start(self, mean: np.ndarray) -> np.ndarray:
        return self.family.start(mean)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return self.family.mean(eta)

    def log_likelihood(self, target: Target, eta: np.ndarray, scale: float) -> float:
        return self.family.log_likelihood(
            target, eta + self.indicators.times(self.solve(target, eta)[0]), scale
        )

    def solve(self, target: Target, eta: np.ndarray, lane: int = 0) -> tuple[Any, Any, Any, float]:
        """For one fit, by Newton's method: the effects; and there the slope, Fisher weights and deviance."""
        family, indicators, effects = self.family, self.indicators, self.latest[lane]
        eta = (eta + indicators.times(effects)).reshape(1, 1, -1)
        offset, weight = family.loss_offset(target), target.total(np.ones_like(eta))[0]

        def evaluate(eta: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
            slope, fisher, loss = family.evaluate(target, eta)
            return slope[0, 0], fisher[0, 0], 2 * (loss[0] + offset)

        slope, fisher, deviance = evaluate(eta)
        for _ in range(MOST_STEPS if np.isfinite(deviance) else 0):
            floored = np.maximum(fisher, LEAST_INFORMATION * max(fisher.mean(), 1e-100))
            step = indicators.regress(-slope / floored, floored, INEXACT)
            change = indicators.times(step)
            if not np.isfinite(decrement := -slope @ change):
                break
            if decrement <= DECREMENT[family.canonical] * max(
                deviance, 1e-3 * weight * (family.link != "identity")
            ):
                self.latest[lane] = effects = effects + step
                return effects, slope + floored * change, floored, deviance - decrement
            length = 1.0 if family.link == "identity" else min(LONGEST_STEP / np.abs(change).max(), 1.0)
            rounding = 1e-12 * (deviance + weight * (family.link != "identity"))
            while not (trial := evaluate(eta + length * change))[2] <= deviance + rounding:
                length /= 2
            effects, eta, (slope, fisher, deviance) = effects + length * step, eta + length * change, trial
        return effects, np.nan, np.nan, np.inf

    def bind(self, rows: LinearPredictors, target: Target, failures: Failures) -> None:
        own, coupling = weakref.proxy(rows), _Coupling()
        rows.use(differentiate=by_interpreter)
        rows.delegate(failures, interpret=partial(self._differentiate, target, own))
        coupling.delegate(failures, multiply=partial(self._multiply, own))
        rows.family = coupling
        rows.couple = routine(_couple)

    def _differentiate(self, target: Target, rows: LinearPredictors) -> None:
        eta, fisher, totals = rows.lanes("eta"), rows.lanes("fisher"), rows.totals.reshape(2, LANES)
        with np.errstate(all="ignore"):  # a step that overflows is caught by its result
            for lane in range(rows.fits):
                _, eta[lane], fisher[lane], deviance = self.solve(target, eta[lane], lane)
                totals[:, lane] += deviance / 2, fisher[lane].sum()

    def _multiply(self, rows: LinearPredictors) -> None:
        """By the Hessian in eta, which weights what the factors leave of each direction."""
        fisher, weights = np.array(rows.lanes("fisher")[0, 0]), rows.weights
        for direction in rows.directions[: rows.count * LANES].reshape(-1, LANES).T:
            # The loss is flat in the intercept, which the second term holds in place.
            level = weights @ direction * fisher.sum() / weights.sum() ** 2
            direction[:] = fisher * self.indicators.residuals(direction, fisher) + level * weights
