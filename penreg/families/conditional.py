"""The conditional logit: the likelihood of which rows of a set are its cases, given how many are.

Adding a constant to a set's linear predictors changes nothing, so a set's own effect is eliminated. Sums over
all the ways to choose the cases come from the recursion of Gail, Lubin and Rubinstein (1981). Here it runs on
probabilities, with the constant chosen so that the expected cases are about the observed ones. No term can
then overflow, and their sum cannot underflow.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from penreg.compiled import inner
from penreg.compiled.structs import Failures, Floats, Ints, Struct, struct
from penreg.compiled.vectors import LANES, LaneArray, as_floats, every_lane, exp, log, maximum, minimum
from penreg.families.base import Family, LinearPredictors, Outcome
from penreg.families.classes import LEAST_LOG_PROBABILITY, Binomial

MOST_TERMS = 2_500_000  # of one set's recursion: its rows times the fewer of its cases and its controls
MOST_SHIFTS = 1000
TWO_CLASSES = "a response of two classes: a row for each case and each control, or freq_weights="


class Sets(NamedTuple):
    """Where most of a set are cases, cases and controls change places, and so does the sign of eta."""

    y: np.ndarray
    weights: np.ndarray  # by row, and the same throughout a set
    members: np.ndarray  # the rows, set by set
    bounds: np.ndarray
    counts: np.ndarray  # by set: the fewer of its cases and its controls
    signs: np.ndarray

    @classmethod
    def of(cls, y: np.ndarray, weights: np.ndarray | None, strata: np.ndarray) -> Sets:
        members = np.argsort(strata, kind="stable")
        bounds = np.flatnonzero(np.diff(strata[members].astype(np.int64), prepend=-2, append=-2))
        sizes, cases = np.diff(bounds), np.add.reduceat(y[0, members], bounds[:-1]).astype(np.int64)
        weights = np.ones(len(strata)) if weights is None else np.ascontiguousarray(weights, float)
        return cls(
            y, weights, members, bounds, np.minimum(cases, sizes - cases), 1 - 2.0 * (2 * cases > sizes)
        )

    @property
    def terms(self) -> int:
        return int(((np.diff(self.bounds) + 1) * (self.counts + 1)).max())

    def why_unsuitable(self) -> str | None:
        if (self.y * (1 - self.y)).any():
            return TWO_CLASSES
        least, most = (
            each.reduceat(self.weights[self.members], self.bounds[:-1]) for each in (np.minimum, np.maximum)
        )
        if (most > least * (1 + 1e-12)).any():
            return "the same weight for all the rows of a set. For rows that repeat, use freq_weights="
        if self.terms > MOST_TERMS:
            return (
                f"sets whose rows, times the fewer of their cases and controls, are at most {MOST_TERMS:,}. "
                "For sets so large, absorb() gives practically the same fit"
            )
        return None


@struct
class _Recursion(Struct):
    n_sets: int
    pins_intercept: int
    members: Ints
    bounds: Ints
    counts: Ints
    signs: Floats
    odds: LaneArray  # by place in `members`, after the set's shift
    before: LaneArray  # a row for each place i in a set: the chances of 0, 1, ... cases before i
    after: LaneArray  # the chances that the rows after i bring 0, 1, ... cases up to the set's count
    before_change: LaneArray  # their derivatives along a direction
    after_change: LaneArray
    mass: LaneArray
    unsettled: LaneArray


@inner
def _find_odds(sets: _Recursion, eta: LaneArray, s: int) -> Any:
    """Return the shift, found by damped Newton steps."""
    low, high, count, sign = sets.bounds[s], sets.bounds[s + 1], sets.counts[s], sets.signs[s]
    shift = every_lane(np.log(count / (high - low - count)))
    for place in range(low, high):
        shift -= sign / (high - low) * eta[sets.members[place]]
    for _ in range(MOST_SHIFTS):
        gap, variance = every_lane(1.0 * count), every_lane(0.0)
        for place in range(low, high):
            own = minimum(sign * eta[sets.members[place]] + shift, -LEAST_LOG_PROBABILITY)
            sets.odds[place] = odds = exp(maximum(own, LEAST_LOG_PROBABILITY))
            failure = 1 / (1 + odds)
            gap, variance = gap - odds * failure, variance + odds * failure * failure
        sets.unsettled[0], unsettled = gap * gap - 4 * variance, 0
        for lane in range(LANES):
            unsettled += as_floats(sets.unsettled)[lane] > 0.25
        if not unsettled:
            return shift
        shift += gap / (variance + 0.5 * maximum(gap, 0 - gap))
    return shift + minimum(maximum(sets.unsettled[0] - 0.25, 0.0) * 1e300, 1.0) * 1e300 * 1e300


@inner
def _forward(sets: _Recursion, s: int) -> Any:
    """Fill in `before`, start `after`, and return the chance of the set's count."""
    count, row = sets.counts[s], sets.before
    for k in range(count + 1):
        row[k], sets.after[k] = every_lane(1.0 * (k == 0)), every_lane(1.0 * (k == count))
    for place in range(sets.bounds[s], sets.bounds[s + 1]):
        odds, following = sets.odds[place], row + (count + 1)
        failure = 1 / (1 + odds)
        following[0] = failure * row[0]
        for k in range(1, count + 1):
            following[k] = failure * (row[k] + odds * row[k - 1])
        row = following
    return row[count]


def _differentiate(sets: _Recursion, rows: LinearPredictors) -> None:
    """The slope is a row's chance of being a case, less whether it is one.

    Its weight is one whose within-set covariance is about the Hessian (Hajek, 1964), and is exactly that for
    a set with one case. Adaptive rescaling gets the weights that fade under separation.
    """
    eta, after, zero = rows.eta, sets.after, every_lane(0.0)
    loss = mass = zero
    for s in range(sets.n_sets):
        low, high, count, sign = sets.bounds[s], sets.bounds[s + 1], sets.counts[s], sets.signs[s]
        for place in range(low, low if count else high):
            eta[sets.members[place]] = rows.fisher[sets.members[place]] = zero
        if not count:
            continue
        shift, weight = _find_odds(sets, eta, s), rows.weights[sets.members[low]]
        total = _forward(sets, s)
        loss, inverse = loss + weight * log(total), 1 / total
        for place in range(high - 1, low - 1, -1):
            i, odds, row = sets.members[place], sets.odds[place], sets.before + (place - low) * (count + 1)
            failure, chance = 1 / (1 + odds), zero
            for k in range(count):
                chance += row[k] * after[k + 1]
                after[k] = failure * (after[k] + odds * after[k + 1])
            after[count] *= failure
            chance = minimum(chance * odds * failure * inverse, 1.0)
            own, y = sign * eta[i] + shift, rows.y[i] if sign > 0 else 1 - rows.y[i]
            loss += weight * (log(1 + odds) + ((1 - y) * own - minimum(own, -LEAST_LOG_PROBABILITY)))
            information = weight * (high - low) / (high - low - 1) * chance * (1 - chance)
            eta[i], mass = sign * weight * (chance - y), mass + information
            rows.fisher[i] = weight * chance if count == 1 and not rows.wants_fisher else information
    rows.totals[0] += loss
    rows.totals[1] += mass
    sets.mass[0] = mass


def _couple(sets: _Recursion, rows: LinearPredictors) -> None:
    """The Hessian is the covariance of the indicators of the cases. It is the chances' derivative."""
    directions, after, after_change, zero = rows.directions, sets.after, sets.after_change, every_lane(0.0)
    level, weight = zero, 0.0
    for i in range(rows.count):
        level, weight = level + rows.weights[i] * directions[i], weight + rows.weights[i]
    level *= sets.pins_intercept / (weight * weight) * sets.mass[0]
    for s in range(sets.n_sets):
        low, high, count = sets.bounds[s], sets.bounds[s + 1], sets.counts[s]
        inverse, row, change = 1 / _forward(sets, s), sets.before, sets.before_change
        for k in range(count + 1):
            change[k] = after_change[k] = zero
        for place in range(low, high):
            odds, own, following = sets.odds[place], directions[sets.members[place]], change + (count + 1)
            failure = 1 / (1 + odds)
            following[0] = zero
            for k in range(1, count + 1):
                following[k] = failure * (change[k] + odds * (change[k - 1] + own * row[k - 1]))
            row, change = row + (count + 1), following
        mean = change[count] * inverse
        for place in range(high - 1, low - 1, -1):
            i, odds, at = sets.members[place], sets.odds[place], (place - low) * (count + 1)
            row, change, own = sets.before + at, sets.before_change + at, directions[i]
            failure, product = 1 / (1 + odds), zero
            for k in range(count):
                product += (change[k] + (own - mean) * row[k]) * after[k + 1] + row[k] * after_change[k + 1]
                after_change[k] = failure * (
                    after_change[k] + odds * (after_change[k + 1] + own * after[k + 1])
                )
                after[k] = failure * (after[k] + odds * after[k + 1])
            after[count] *= failure
            directions[i] = rows.weights[i] * (product * odds * failure * inverse + level)


@dataclass(frozen=True)
class ConditionalLogit(Family):
    """The binomial family with ``strata()``.

    With `pins_intercept`, the Hessian has a term that holds an intercept in place, since the loss ignores it.
    """

    pins_intercept: bool = False

    name = "conditional_logit"
    title = "conditional logit"
    link = "logit"
    ratio = "odds ratio"
    detail = "exact"
    intercept = False
    separates = True
    coupled = True
    by_rows = False
    evaluate = Family.evaluate_compiled
    why_in_memory = (
        "each case is compared with the rest of its set, so its loss does not add across partitions"
    )

    def encode(self, outcome: Outcome, classes: tuple[Any, ...] | None) -> np.ndarray:
        if Binomial().trials(outcome) is not None:
            raise ValueError(f"The conditional logit of strata() needs {TWO_CLASSES}.")
        return Binomial().encode(outcome, classes)

    def classes(self, outcome: Outcome) -> tuple[Any, ...]:
        return Binomial().classes(outcome)

    def fold_strata(self, y: np.ndarray) -> np.ndarray:
        return Binomial().fold_strata(y)

    def prepare(self, y: np.ndarray, weights: np.ndarray | None, strata: np.ndarray | None) -> Sets:
        return Sets.of(y, weights, np.zeros(y.shape[1], int) if strata is None else strata)

    def informative(self, target: Sets) -> np.ndarray:
        """The rows of the sets that have both cases and controls."""
        mask = np.empty(len(target.members), dtype=bool)
        mask[target.members] = np.repeat(target.counts > 0, np.diff(target.bounds))
        return mask

    def start(self, mean: np.ndarray) -> np.ndarray:
        return np.zeros(1)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        """The odds of being a case, relative to a row of the same set whose predictors are all 0."""
        return np.exp(eta)

    def bind(self, rows: LinearPredictors, target: Sets, failures: Failures) -> None:
        if (terms := target.terms) > MOST_TERMS:
            raise ValueError(f"The conditional logit needs {target.why_unsuitable()}.")
        sets = _Recursion(len(target.counts), self.pins_intercept)
        sets.set(members=target.members, bounds=target.bounds, counts=target.counts, signs=target.signs)
        sets.allocate((len(target.members) * LANES, "odds"), (terms * LANES, "before before_change"))
        sets.allocate(
            ((int(target.counts.max()) + 1) * LANES, "after after_change"), (LANES, "mass unsettled")
        )
        rows.family = sets
        rows.use(differentiate=_differentiate, couple=_couple)

    def bind_curvatures(self, rows: LinearPredictors, target: Sets, failures: Failures) -> None:
        self.bind(rows, target, failures)

    def residuals(self, target: Sets, eta: np.ndarray) -> np.ndarray:
        """Whether a row is a case, less its chance of that given the number of cases in its set."""
        return -self.derivatives(target._replace(weights=np.ones(eta.shape[-1])), eta, False)[0]

    def log_likelihood(self, target: Sets, eta: np.ndarray, scale: float) -> float:
        return float(-self.deviance(target, eta) / 2)
