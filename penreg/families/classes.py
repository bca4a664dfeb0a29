"""Families of class labels: binomial, multinomial and ordinal."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Self

import numpy as np

from penreg.compiled import inner
from penreg.compiled.structs import AnyStruct, Failures, Floats, Ints, Struct, as_struct, struct
from penreg.compiled.vectors import LANES, LaneArray, as_floats, every_lane, exp, log, maximum, minimum
from penreg.families.base import (
    MOST_NEWTON_STEPS,
    Estimating,
    Family,
    LinearPredictors,
    Outcome,
    Target,
    listed,
    log_gamma,
    settled,
    x_log_x,
)

# What the families of class labels share.


# Products of smaller probabilities are subnormal numbers, which many processors handle far more slowly.
LEAST_LOG_PROBABILITY = -200.0
MOST_CLASSES = 200


def labels_of(outcome: Outcome) -> tuple[Any, ...]:
    """The levels of a response, or else its distinct numbers. There must be at least two."""
    labels = outcome.levels or distinct_numbers(outcome.values)
    if len(labels) < 2:
        raise ValueError(f"The response {outcome.name} has only the class {labels[0]!r}; two are needed.")
    return labels


def distinct_numbers(values: np.ndarray) -> tuple[float, ...]:
    return tuple(int(value) if value.is_integer() else value for value in np.unique(values).tolist())


@dataclass(frozen=True)
class Multiclass(Family):
    """y has a row of indicators for each class."""

    separates = True
    coupled = True
    multiclass = True

    def encode(self, outcome: Outcome, classes: tuple[Any, ...] | None) -> np.ndarray:
        codes = np.array(classes) if outcome.levels is None else np.arange(len(outcome.levels))
        return (codes[:, None] == outcome.values.T).astype(float)

    def fold_strata(self, y: np.ndarray) -> np.ndarray:
        return y.argmax(axis=0)

    def log_likelihood(self, target: Target, eta: np.ndarray, scale: float) -> float:
        return float(-self.deviance(target, eta) / 2)


ROUNDING = 1e-12  # a response this near to 0 or 1 is a class, and not a proportion


@dataclass(frozen=True)
class Binomial(Family):
    counts_trials: bool = field(default=False, init=False, repr=False)  # its weights do, from cbind()

    name = "binomial"
    link = "logit"
    separates = True
    statsmodels_model = "GLM"

    @property
    def ratio(self) -> str | None:
        return "odds ratio" if self.link == "logit" else super().ratio

    def weights_are_trials(self, y: np.ndarray) -> bool:
        return self.counts_trials or bool((y * (1 - y)).any())

    def trials(self, outcome: Outcome) -> np.ndarray | None:
        if outcome.values.shape[1] != 2 or outcome.survival:
            return None
        for name, counts in zip(("successes", "failures"), outcome.values.T, strict=True):
            cure = "Write cbind(successes, failures), where the failures are the trials less the successes."
            outcome.refuse_rows(counts < 0, f"a negative number of {name}", cure)
        return outcome.values.sum(axis=1)

    def for_outcome(self, outcome: Outcome, classes: tuple[Any, ...] | None) -> Self:
        return self.having(labels=classes, counts_trials=self.trials(outcome) is not None)

    def classes(self, outcome: Outcome) -> tuple[Any, ...]:
        if self.trials(outcome) is not None:
            return 0, 1
        self.check_shape(outcome)
        if outcome.levels is None and (np.abs(outcome.values - 0.5) <= 0.5 + ROUNDING).all():
            return 0, 1
        labels = labels_of(outcome)
        if len(labels) == 2:
            return labels
        cure = 'Use family="multinomial" for more classes'
        if outcome.levels is None:
            cure += ', "poisson" for counts, or proportions with weights=trials'
        raise ValueError(
            f"The response {outcome.name} has {len(labels)} different values, but the binomial family takes "
            f"two labels, or proportions from 0 to 1. {cure}."
        )

    def encode(self, outcome: Outcome, classes: tuple[Any, ...] | None) -> np.ndarray:
        y = outcome.values.T
        if (trials := self.trials(outcome)) is not None:
            return y[:1] / np.where(trials > 0, trials, 1.0)
        if outcome.levels is None and classes not in (None, (0, 1)):
            return (y == max(classes or ())).astype(float)
        y = np.where(np.abs(np.abs(y - 0.5) - 0.5) <= ROUNDING, y > 0.5, y)
        outcome.refuse_rows(
            (y[0] < 0) | (y[0] > 1), "values outside 0 to 1", "For labels, write C(response)."
        )
        return np.ascontiguousarray(y)

    def fold_strata(self, y: np.ndarray) -> np.ndarray:
        return (y[0] > 0).astype(np.int8) + (y[0] > 0.5)

    def start(self, mean: np.ndarray) -> np.ndarray:
        if not 0 < mean[0] < 1:
            absent = (self.labels or (0, 1))[int(mean[0] <= 0)]
            raise ValueError(
                f"Every row of positive weight is in the same class, and none in the class {absent!r}; "
                "both classes are needed."
            )
        return np.log(mean / (1 - mean))

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(np.minimum(-eta, 700)))

    def pointwise(self, y: Any, eta: Any) -> tuple[Any, Any, Any]:
        capped = minimum(eta, -LEAST_LOG_PROBABILITY)
        odds = exp(maximum(capped, LEAST_LOG_PROBABILITY))
        failure = 1 / (1 + odds)
        success = odds * failure
        return (1 - y) * success - y * failure, success * failure, log(1 + odds) + ((1 - y) * eta - capped)

    def curvatures(self, y: Any, slope: Any, information: Any) -> tuple[Any, Any]:
        return information, information * (1 - 2 * (slope + y))

    def bind(self, rows: LinearPredictors, target: Any, failures: Failures) -> None:
        rows.family = as_struct(self)
        rows.use(differentiate=_differentiate_binomial)

    def loss_offset(self, target: Target) -> float:
        return float(target.total(entropy(target.y)))

    def log_likelihood(self, target: Target, eta: np.ndarray, scale: float) -> float:
        n = target.weights if self.counts_trials and target.weights is not None else np.ones(1)
        ways = log_gamma(n + 1) - log_gamma(1 + n * target.y) - log_gamma(1 + n - n * target.y)
        saturated = entropy(target.y) + ways / n
        return float(target.total(saturated) - self.deviance(target, eta) / 2)


def _differentiate_binomial(_: AnyStruct, rows: LinearPredictors) -> None:
    """`Binomial.pointwise`, three times as fast: a run of rows with equal weights shares one logarithm.

    With e = exp(-|eta|), a row's loss is log(1 + e) + max(eta, 0) - y eta.
    """
    eta, fisher, y, weights = rows.eta, rows.fisher, rows.y + rows.top, rows.weights + rows.top
    loss = mass = every_lane(0.0)
    product, last = every_lane(1.0), rows.count - 1
    for i in range(rows.count):  # a processor overlaps the rows of a loop only if it is short
        fisher[i] = exp(maximum(minimum(eta[i], 0 - eta[i]), LEAST_LOG_PROBABILITY))
    for i in range(rows.count):
        e, own, weight = fisher[i], eta[i], weights[i]
        share, sign = 1 / (1 + e), own * 1e300
        success, failure = share * minimum(maximum(e, sign), 1.0), share * minimum(maximum(e, 0 - sign), 1.0)
        eta[i], fisher[i] = weight * ((1 - y[i]) * success - y[i] * failure), weight * success * failure
        loss, mass = loss + weight * (maximum(own, 0.0) - y[i] * own), mass + fisher[i]
        product *= 1 + e
        if i == last or weights[i + 1] != weight or i % 512 == 511:  # before the product could overflow
            loss, product = loss + weight * log(product), every_lane(1.0)
    rows.totals[0] += loss
    rows.totals[1] += mass


def entropy(y: np.ndarray) -> np.ndarray:
    return x_log_x(y) + x_log_x(1 - y) if (y * (1 - y)).any() else np.zeros_like(y)


# Added to each probability in the Hessian. Where one class is separated from the rest, the loss is flat,
# and without it a Newton step would turn the gradient's rounding into huge coefficients.
LEAST_CURVATURE = 1e-9


@dataclass(frozen=True)
class Multinomial(Multiclass):
    name = "multinomial"
    link = "softmax"
    per_class = True
    statsmodels_model = "MNLogit"
    evaluate = Family.evaluate_compiled

    def classes(self, outcome: Outcome) -> tuple[Any, ...]:
        self.check_shape(outcome)
        labels = labels_of(outcome)
        if len(labels) > MOST_CLASSES or (outcome.levels is None and (outcome.values % 1).any()):
            raise ValueError(
                f"The response {outcome.name} has {len(labels)} different values, but the multinomial "
                f"family takes at most {MOST_CLASSES} labels or whole numbers. "
                'For a measurement, use family="gaussian".'
            )
        return labels

    def free_outputs(self, outputs: int) -> int:
        return outputs - 1

    def start(self, mean: np.ndarray) -> np.ndarray:
        if not mean.all():
            labels = self.labels or range(len(mean))
            absent = [repr(labels[k]) for k in np.flatnonzero(mean == 0)]
            raise ValueError(
                f"The class {absent[0]} has no row of positive weight; every class "
                "needs one. Merge it with another, or drop its rows."
                if len(absent) == 1
                else f"The classes {', '.join(absent)} have no row of positive weight; every class needs "
                "one. Merge them with others, or drop their rows."
            )
        return np.log(mean) - np.log(mean).mean()

    def mean(self, eta: np.ndarray) -> np.ndarray:
        odds = eta - eta.max(axis=-2, keepdims=True)
        np.exp(odds, out=odds)
        odds *= 1 / odds.sum(axis=-2, keepdims=True)
        return odds

    def bind(self, rows: LinearPredictors, target: Any, failures: Failures) -> None:
        rows.family = as_struct(self)
        rows.use(differentiate=_differentiate_multinomial, couple=_couple_multinomial)


def _differentiate_multinomial(_: AnyStruct, rows: LinearPredictors) -> None:
    classes = rows.outputs
    loss = mass = every_lane(0.0)
    for i in range(rows.count):
        eta, fisher, y = rows.eta + i * classes, rows.fisher + i * classes, rows.y + (rows.top + i)
        weight, highest, total = rows.weights[rows.top + i], eta[0], every_lane(0.0)
        for k in range(classes):
            highest = maximum(eta[k], highest)
        for k in range(classes):
            loss -= weight * y[k * rows.n_rows] * (eta[k] - highest)
            eta[k] = exp(maximum(eta[k] - highest, LEAST_LOG_PROBABILITY))
            total += eta[k]
        loss, share = loss + weight * log(total), 1 / total
        for k in range(classes):
            probability = eta[k] * share
            eta[k] = weight * (probability - y[k * rows.n_rows])
            fisher[k] = weight * probability * (1 - probability)
            mass += fisher[k]
    rows.totals[0] += loss
    rows.totals[1] += mass


def _couple_multinomial(_: AnyStruct, rows: LinearPredictors) -> None:
    """A row's Hessian is its weight times diag(p) - p p'. The slopes give back weight times p."""
    classes, n = rows.outputs, rows.n_rows
    for i in range(rows.count):
        slope, direction, y = rows.eta + i * classes, rows.directions + i * classes, rows.y + (rows.top + i)
        weight, mean = rows.weights[rows.top + i], every_lane(0.0)
        for k in range(classes):
            mean += (slope[k] + weight * (y[k * n] + LEAST_CURVATURE)) * direction[k]
        mean *= 1 / (weight * (1 + classes * LEAST_CURVATURE))
        for k in range(classes):
            direction[k] = (slope[k] + weight * (y[k * n] + LEAST_CURVATURE)) * (direction[k] - mean)


# Proportional odds: logit P(y <= k) = cut_k - eta.
#
# A class's probability is P(y <= k) P(y >= k) (1 - exp(-gap)), with the gap between its two cuts. So a row's
# loss is two logistic losses and a term in the gap alone, and the Hessian in the cuts is tridiagonal.


MOST_DISTANCE = -LEAST_LOG_PROBABILITY  # from a cut
RESTART = 20  # steps, after which the last call's cuts are judged a worse start than the null model's


@dataclass(frozen=True)
class Ordinal(Estimating, Multiclass):
    """The cuts take the place of an intercept."""

    cuts: Any = field(default=None, init=False, repr=False, compare=False)

    name = "ordinal"
    link = "cumulative logit"
    ratio = "odds ratio"
    intercept = False

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return tuple(f"{low}|{high}" for low, high in pairwise(self.labels or ()))

    @property
    def parameters(self) -> np.ndarray:
        return self.cuts

    @property
    def n_estimated(self) -> int:
        return len(self.labels or (0, 1)) - 1 if self.cuts is None else 0

    def at(self, parameters: np.ndarray) -> Self:
        return self._fixed(cuts=parameters)

    def classes(self, outcome: Outcome) -> tuple[Any, ...]:
        self.check_shape(outcome)
        labels = labels_of(outcome)
        if not outcome.ordered and (str in map(type, labels) or list(labels) != sorted(labels)):
            raise ValueError(
                f"The response {outcome.name} has labels ({listed(labels)}) with no order. Give them one, as "
                'in pd.Categorical(values, ["low", "mid", "high"], ordered=True), or use '
                'family="multinomial".'
            )
        if len(labels) > MOST_CLASSES:
            raise ValueError(
                f"The response {outcome.name} has {len(labels):,} different values, but the ordinal family "
                f'takes at most {MOST_CLASSES}. Group them, or use family="quantile".'
            )
        return labels

    def outputs(self, y: np.ndarray) -> int:
        return 1

    def start(self, mean: np.ndarray) -> np.ndarray:
        if np.count_nonzero(mean) < 2:
            only = (self.labels or range(len(mean)))[int(mean.argmax())]
            raise ValueError(f"Every row of positive weight is in the class {only!r}; two are needed.")
        return np.zeros(1)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        """Each class's probability."""
        lower, upper = (ends[..., None] for ends in _ends(self.cuts))
        with np.errstate(invalid="ignore"):  # a class that had no rows may lie between two infinite cuts
            inside = np.where(lower < upper, -np.expm1(lower - upper), 0.0)
        return inside * np.exp(-np.logaddexp(0, eta - upper) - np.logaddexp(0, lower - eta))

    def pointwise(self, y: Any, eta: Any) -> tuple[Any, Any, Any]:
        """For NumPy only. A class that had no training rows is scored as the nearest that had some."""
        lower, upper = _ends(self.cuts)
        seen = np.flatnonzero(np.atleast_2d(lower < upper).all(axis=0))
        codes = seen[np.abs(np.arange(len(y))[:, None] - seen).argmin(axis=1)][y.argmax(axis=0)]
        gaps = -np.log(-np.expm1(lower[..., None, codes] - upper[..., None, codes]))
        high, low = eta - upper[..., None, codes], lower[..., None, codes] - eta
        over, under = np.logaddexp(0, high), np.logaddexp(0, low)
        above, below = np.exp(high - over), np.exp(low - under)
        return above - below, above * (1 - above) + below * (1 - below), over + under + gaps

    def bind(self, rows: LinearPredictors, target: Target, failures: Failures) -> None:
        """Compiled code always estimates the cuts, among the classes that these rows have."""
        codes = np.unique(target.y.argmax(axis=0), return_inverse=True)[1].astype(np.int64)
        totals = np.bincount(codes, target.weights) * 1.0
        below, above = np.cumsum(totals)[:-1], np.cumsum(totals[::-1])[-2::-1]
        state = Cuts(len(totals) - 1, totals.sum())
        state.set(codes=codes, totals=totals, null=np.log(below / above))
        state.allocate(
            ((len(totals) + 1) * LANES, "cuts reference floor slope curvature gap_curvature step"),
            (LANES, "centre size"),
        )
        state.allocate((rows.n_rows * LANES, "upper lower"))
        state.size[:] = np.nan
        rows.family = state
        rows.use(differentiate=_differentiate_ordinal, couple=_couple_ordinal)

    def estimates(self, target: Target, state: Any) -> np.ndarray:
        """A class with no rows has no width."""
        cuts = state.cuts.reshape(-1, LANES)[: state.count].T
        cuts = np.column_stack([np.full(LANES, -np.inf), cuts, np.full(LANES, np.inf)])
        return cuts[:, np.cumsum(target.y.any(axis=1))[:-1]]


def _ends(cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each class's lower and upper cut."""
    far = np.full((*cuts.shape[:-1], 1), np.inf)
    return np.concatenate([-far, cuts], axis=-1), np.concatenate([cuts, far], axis=-1)


@struct
class Cuts(Struct):
    """Class k lies between the cuts k - 1 and k."""

    count: int
    weight: float
    codes: Ints
    totals: Floats  # each class's weight
    null: Floats  # the cuts where eta is 0
    cuts: LaneArray  # the last estimates, from which the next ones start
    centre: LaneArray  # the mean eta that they were for
    size: LaneArray  # of the last step
    reference: LaneArray  # by class: the cut that its rows' odds are taken at
    floor: LaneArray  # by class: exp(its lower cut - its reference)
    slope: LaneArray  # by cut, from -1 on: the loss's
    curvature: LaneArray  # by cut, from -1 on: the curvature of the logistic losses
    gap_curvature: LaneArray  # by class: the curvature of its term in the gap
    step: LaneArray
    upper: LaneArray  # by row: the weighted curvature at its upper cut
    lower: LaneArray


@inner
def _set_references(state: Cuts) -> None:
    for k in range(state.count + 1):
        state.reference[k] = state.cuts[min(k, state.count - 1)]
        state.floor[k] = exp(state.cuts[k - 1] - state.reference[k]) if k else every_lane(0.0)
        state.slope[k] = state.curvature[k] = every_lane(0.0)


@inner
def _tails(state: Cuts, k: int, distance: Any) -> tuple[Any, Any, Any, Any, Any]:
    """A row's P(y > k) and P(y < k), the curvature of each, and a product that its loss needs."""
    odds, floor = exp(minimum(maximum(distance, -MOST_DISTANCE), MOST_DISTANCE)), state.floor[k]
    higher = odds if k < state.count else every_lane(0.0)
    product = (1 + higher) * (floor + odds)
    inverse = 1 / product
    at_most, share = inverse * (floor + odds), inverse * (1 + higher)
    above, below = higher * at_most, floor * share
    return above, below, above * at_most, below * (odds * share), product


@inner
def _solve(state: Cuts) -> None:
    """Replace `step` by the inverse Hessian in the cuts times it. The pivots are sums of positive terms."""
    step, gap_curvature, pivots, carried = state.step, state.gap_curvature, state.slope, every_lane(0.0)
    for j in range(state.count):
        own = state.curvature[j + 1] + carried + 1e-300
        pivots[j] = own + gap_curvature[j + 1]
        share = gap_curvature[j + 1] / pivots[j]
        step[j + 1] += share * step[j]
        carried = share * own
    step[state.count] = every_lane(0.0)
    for j in range(state.count - 1, -1, -1):
        step[j] = (step[j] + gap_curvature[j + 1] * step[j + 1]) / pivots[j]


@inner
def _newton_step(state: Cuts, rows: LinearPredictors) -> None:
    """A step of size s is shortened to log(1 + s), which must lower a logistic loss (Bach, 2010)."""
    cuts, step, slope, curvature = state.cuts, state.step, state.slope, state.curvature
    _set_references(state)
    for i in range(rows.count):
        k, weight = state.codes[i], rows.weights[i]
        above, below, upper, lower, _ = _tails(state, k, rows.eta[i] - state.reference[k])
        slope[k] += weight * below
        slope[k + 1] -= weight * above
        curvature[k] += weight * lower
        curvature[k + 1] += weight * upper
    for k in range(1, state.count):
        odds = state.floor[k] / (1 - state.floor[k])
        slope[k] += state.totals[k] * odds
        slope[k + 1] -= state.totals[k] * odds
        state.gap_curvature[k] = state.totals[k] * odds * (1 + odds)
    for j in range(state.count):
        step[j] = 0 - slope[j + 1]
    _solve(state)
    size = closing = every_lane(1e-300)
    for j in range(state.count):
        size = maximum(maximum(step[j], 0 - step[j]), size)
        if j:
            change = (step[j - 1] - step[j]) / (cuts[j] - cuts[j - 1])
            size, closing = maximum(maximum(change, 0 - change), size), maximum(change, closing)
    share = minimum(log(1 + size + 1e-8) / (size + 1e-8), 0.7 / closing)  # no gap may close
    state.size[0] = size
    for j in range(state.count):
        cuts[j] += minimum(share, 1.0) * step[j]


def _differentiate_ordinal(state: Cuts, rows: LinearPredictors) -> None:
    eta, weights, cuts, sizes = rows.eta, rows.weights, state.cuts, as_floats(state.size)
    centre = loss = mass = every_lane(0.0)
    for i in range(rows.count):
        centre += weights[i] / state.weight * eta[i]
    for j in range(state.count):
        cuts[j] += centre - state.centre[0]
    state.centre[0], failure = centre, math.nan
    for attempt in range(MOST_NEWTON_STEPS):
        for lane in range(LANES if attempt in (0, RESTART) else 0):
            for j in range(0 if sizes[lane] < 1 else state.count):
                as_floats(cuts + j)[lane] = state.null[j] + as_floats(state.centre)[lane]
        _newton_step(state, rows)
        if settled(state.size, rows.fits):
            failure = 0.0
            break
    _set_references(state)
    for k in range(1, state.count):
        loss -= state.totals[k] * log(1 - state.floor[k])
    for i in range(rows.count):
        k, weight = state.codes[i], weights[i]
        distance = eta[i] - state.reference[k]
        above, below, upper, lower, product = _tails(state, k, distance)
        near = minimum(maximum(distance, -MOST_DISTANCE), MOST_DISTANCE)
        loss += weight * (log(product) - near + (above - below) * (distance - near))
        state.upper[i], state.lower[i] = upper, lower = weight * upper, weight * lower
        state.curvature[k] += lower
        state.curvature[k + 1] += upper
        eta[i], rows.fisher[i], mass = weight * (above - below) + failure, upper + lower, mass + upper + lower
    rows.totals[0] += loss + failure
    rows.totals[1] += mass


def _couple_ordinal(state: Cuts, rows: LinearPredictors) -> None:
    """The cuts follow a move in eta, and so take up part of its curvature."""
    directions, step = rows.directions, state.step
    for j in range(state.count + 1):
        step[j] = every_lane(0.0)
    for i in range(rows.count):
        k = state.codes[i]
        step[k] += state.upper[i] * directions[i]
        step[max(k - 1, 0)] += state.lower[i] * directions[i]
    _solve(state)
    for i in range(rows.count):
        k, own = state.codes[i], directions[i]
        directions[i] = state.upper[i] * (own - step[k]) + state.lower[i] * (own - step[max(k - 1, 0)])
