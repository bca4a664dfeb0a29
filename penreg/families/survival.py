"""Survival families: Cox's partial likelihood, and Fine and Gray's for competing risks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from penreg import checks
from penreg.compiled import inner
from penreg.compiled.structs import AnyStruct, Failures, Floats, Ints, Struct, struct
from penreg.compiled.vectors import LANES, LaneArray, every_lane, exp, log, maximum
from penreg.families.base import Family, LinearPredictors, Outcome, listed
from penreg.families.classes import distinct_numbers

# Survival times that differ only by rounding, such as 0.1 + 0.2 and 0.3.


EPSILON = float(np.finfo(float).eps)
TOLERANCE = EPSILON**0.5  # as in R's coxph


def tied(times: np.ndarray) -> np.ndarray:
    """Rows of entry and exit times, exits last, with each run of nearly equal ones set to its least."""
    times = np.array(times)
    finite = np.isfinite(times)
    if not finite.any():
        return times
    if (times[-1] <= 0).any():  # no relative tolerance reaches 0, which 0.1 + 0.2 - 0.3 should be
        times[np.abs(times) <= 8 * EPSILON * np.abs(times[finite]).max()] = 0.0
    distinct, ranks = np.unique(times[finite], return_inverse=True)
    first = np.append(True, ~_nearly_equal(distinct[:-1], distinct[1:], distinct[-1] - distinct[0]))
    times[finite] = distinct[first][np.cumsum(first) - 1][ranks]
    return times


def matched(asked: np.ndarray, known: np.ndarray) -> np.ndarray:
    """`asked`, with any time that rounding left just short of one of the sorted `known` raised to it."""
    if not len(known):
        return asked
    following = known[np.minimum(np.searchsorted(known, asked), len(known) - 1)]
    span = (known[-1] - known[0]) or np.inf
    short = np.isfinite(asked) & (asked < following) & _nearly_equal(asked, following, span)
    return np.where(short, following, asked)


def _nearly_equal(low: np.ndarray, high: np.ndarray, span: float) -> np.ndarray:
    """Timestamps are far from 0, so the gap must be small beside the times' span too."""
    size = np.maximum(np.abs(low), np.abs(high))
    counted = (low == np.round(low)) & (high == np.round(high)) & (size < 2.0**53)  # these hold no rounding
    return (high - low <= np.maximum(TOLERANCE * np.minimum(size, span), 64 * EPSILON * size)) & ~counted


# Sums over the rows at risk at each event time.
#
# Event times are numbered from 1, by stratum and then by time. Row i is at risk at the times after `entry[i]`
# up to `exit[i]`, and time 0 is a bin for "none". Each time has one denominator under Breslow's rule, and one
# for each tied event under Efron's.
#
# A row at risk from its stratum's first time joins a running sum. One that enters later is filed in a binary
# tree over the times: subtracting it from a running sum could cancel all the other rows.


# Risks are taken relative to the largest. This floor keeps the square of any sum's inverse finite.
LEAST_LOG_RISK = -300.0


class RiskSets(NamedTuple):
    y: np.ndarray
    weights: np.ndarray  # by row, as are the next three
    event: np.ndarray
    entry: np.ndarray
    exit: np.ndarray
    times: np.ndarray  # by time from 1, as is the next
    strata: np.ndarray
    ends: np.ndarray  # by time: where its denominators end
    masses: np.ndarray  # by denominator: the event weight that it divides
    fractions: np.ndarray  # by denominator: the share of the tied rows that has left
    saturated: float
    late: bool  # whether any entry is past 0
    extend: Callable[[Sums], None] | None = None  # adds rows that stay at risk after their exit

    @classmethod
    def of(
        cls, y: np.ndarray, weights: np.ndarray | None, strata: np.ndarray | None, efron: bool
    ) -> RiskSets:
        start, stop, event = y
        weights = np.ones(len(stop)) if weights is None else np.array(weights, dtype=float)
        distinct, ranks = np.unique(stop, return_inverse=True)
        base = (
            np.zeros(len(stop), np.int64) if strata is None else strata.astype(np.int64) * (len(distinct) + 1)
        )
        counted = (event > 0) & (weights > 0)
        keys, which, ties = np.unique((base + ranks + 1)[counted], return_inverse=True, return_counts=True)
        before, entry, last = (
            np.searchsorted(keys, base + rank, side="right")
            for rank in (0, np.searchsorted(distinct, start, side="right"), ranks + 1)
        )
        at_risk = last > entry
        mass = np.bincount(which, weights[counted], len(keys))
        counts = ties if efron else np.ones_like(ties)
        ends = np.append(0, np.cumsum(counts))
        fractions = (np.arange(ends[-1]) - np.repeat(ends[:-1], counts)) / np.repeat(counts, counts)
        masses = np.repeat(mass / counts, counts)
        entry = np.where(at_risk & (entry > before), entry, 0)
        return cls(
            y,
            weights,
            np.array(event, dtype=float),
            entry.astype(np.int64),
            np.where(at_risk, last, 0).astype(np.int64),
            distinct[keys % (len(distinct) + 1) - 1],
            keys // (len(distinct) + 1),
            ends,
            masses,
            fractions,
            float(-masses @ np.log(np.repeat(mass, counts) * (1 - fractions))),
            bool(entry.any()),
        )

    def sums(self) -> Sums:
        n, times, count = len(self.weights), len(self.ends), len(self.masses)
        sums = Sums(n, times, count, self.late)
        shared = "weights", "event", "entry", "exit", "strata", "ends", "masses", "fractions"
        sums.set(**{name: getattr(self, name) for name in shared})
        sums.allocate(
            (n * LANES, "by_row risk hazard"),
            (count * LANES, "by_denominator inverse"),
            (times * LANES, "running tied"),
            (2 * times * LANES * self.late, "tree"),
        )
        sums.use(to_denominators=_to_denominators, to_rows=_to_rows)
        if self.extend:
            self.extend(sums)
        return sums

    def denominators(self, values: np.ndarray) -> np.ndarray:
        """The weighted sum of each row of `values` in each denominator."""
        return self._summed(values, "by_row", "by_denominator", len(self.masses), "to_denominators")

    def to_rows(self, values: np.ndarray) -> np.ndarray:
        """The transpose, unweighted: each row's sum over the denominators, by its share in them."""
        return self._summed(values, "by_denominator", "by_row", len(self.weights), "to_rows", 1)

    def _summed(self, values: np.ndarray, source: str, to: str, width: int, *call: Any) -> np.ndarray:
        sums, result = self.sums(), np.empty((len(values), width))
        for first in range(0, len(values), LANES):
            some = values[first : first + LANES]
            _lanes(sums, source)[: len(some)] = some
            getattr(sums, call[0])(sums, *call[1:])
            result[first : first + LANES] = _lanes(sums, to)[: len(some)]
        return result

    def hazards(self, risks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For one fit, the cumulative hazard at each time, and the hazard that each row bore."""
        sums = self.sums()
        _lanes(sums, "by_denominator")[:1] = self.masses / self.denominators(risks)
        sums.to_rows(sums, 1)
        return _lanes(sums, "running")[0, 1:], _lanes(sums, "by_row")[0]


@struct
class Sums(Struct):
    """`RiskSets`, with room to work. The tree's node k covers nodes 2k and 2k + 1; its leaves are times."""

    n_rows: int
    n_times: int
    n_denominators: int
    late: int
    weights: Floats
    event: Floats
    entry: Ints
    exit: Ints
    strata: Ints
    ends: Ints
    masses: Floats
    fractions: Floats
    by_row: LaneArray
    risk: LaneArray  # by row, as is the next
    hazard: LaneArray
    by_denominator: LaneArray
    inverse: LaneArray  # of each denominator
    running: LaneArray  # by time, as is the next
    tied: LaneArray
    tree: LaneArray
    to_denominators: Callable[[Self], None]
    to_rows: Callable[[Self, int], None]
    extended: int  # the next two functions add to what those two find
    extension: AnyStruct
    add_to_denominators: Callable[[AnyStruct, Self], None]
    add_to_rows: Callable[[AnyStruct, Self, int], None]


def _lanes(sums: Sums, name: str) -> np.ndarray:
    return getattr(sums, name).reshape(-1, LANES).T


@inner
def _cover(sums: Sums, row: int, term: Any) -> Any:
    """Add `term` to the fewest nodes that cover the times when a row is at risk, and return their sum."""
    left, right = sums.n_times + sums.entry[row] + 1, sums.n_times + sums.exit[row] + 1
    total = every_lane(0.0)
    while left < right:
        if left & 1:
            sums.tree[left] += term
            total += sums.tree[left]
        if right & 1:
            sums.tree[right - 1] += term
            total += sums.tree[right - 1]
        left, right = (left + 1) >> 1, right >> 1
    return total


def _to_denominators(sums: Sums) -> None:
    """Sum the weighted `by_row` into `by_denominator`."""
    leaving, tied, tree, count, total = sums.running, sums.tied, sums.tree, sums.n_times, every_lane(0.0)
    for time in range(count):
        leaving[time] = tied[time] = total
    for node in range(2 * count * sums.late):
        tree[node] = total
    for i in range(sums.n_rows):
        term, time = sums.weights[i] * sums.by_row[i], sums.exit[i]
        tied[time] += sums.event[i] * term
        if sums.entry[i]:
            _cover(sums, i, term)
        else:
            leaving[time] += term
    for node in range(2, 2 * count * sums.late):
        tree[node] += tree[node >> 1]
    for time in range(count - 1, 0, -1):
        same_stratum = time < count - 1 and sums.strata[time] == sums.strata[time - 1]
        total = total + leaving[time] if same_stratum else leaving[time]
        at_risk = total + tree[count + time] if sums.late else total
        for k in range(sums.ends[time - 1], sums.ends[time]):
            sums.by_denominator[k] = at_risk - sums.fractions[k] * tied[time]
    if sums.extended:
        sums.add_to_denominators(sums.extension, sums)


def _to_rows(sums: Sums, power: int) -> None:
    """Sum `by_denominator` into `by_row`, each term times the row's share in it to the `power` 1 or 2."""
    cumulative, spared, tree, count, zero = sums.running, sums.tied, sums.tree, sums.n_times, every_lane(0.0)
    cumulative[0] = spared[0] = zero
    for time in range(1, count):
        rise = part = zero
        for k in range(sums.ends[time - 1], sums.ends[time]):
            fraction, step = sums.fractions[k], sums.by_denominator[k]
            rise, part = rise + step, part + (fraction if power == 1 else fraction * (2 - fraction)) * step
        same_stratum = time > 1 and sums.strata[time - 1] == sums.strata[time - 2]
        cumulative[time], spared[time] = cumulative[time - 1] + rise if same_stratum else rise, part
        if sums.late:
            tree[count + time] = rise
    for node in range((count - 1) * sums.late, 0, -1):
        tree[node] = tree[2 * node] + tree[2 * node + 1]
    for i in range(sums.n_rows):
        whole = _cover(sums, i, zero) if sums.entry[i] else cumulative[sums.exit[i]]
        sums.by_row[i] = whole - sums.event[i] * spared[sums.exit[i]]
    if sums.extended:
        sums.add_to_rows(sums.extension, sums, power)


def differentiate(sums: Sums, rows: LinearPredictors) -> None:
    """The slope is the expected less the observed events, and Fisher's weight is the Hessian's diagonal."""
    eta, weights, highest = rows.eta, sums.weights, rows.eta[0]
    loss = mass = every_lane(0.0)
    for i in range(sums.n_rows):
        highest = maximum(highest, eta[i])
    for i in range(sums.n_rows):
        relative = maximum(eta[i] - highest, LEAST_LOG_RISK)
        sums.risk[i] = sums.by_row[i] = exp(relative)
        loss -= weights[i] * sums.event[i] * relative
    sums.to_denominators(sums)
    for k in range(sums.n_denominators):
        loss = loss + sums.masses[k] * log(sums.by_denominator[k])
        sums.inverse[k] = 1 / sums.by_denominator[k]
        sums.by_denominator[k] = sums.masses[k] * sums.inverse[k]
    sums.to_rows(sums, 1)
    for i in range(sums.n_rows):
        sums.hazard[i] = sums.by_row[i]
        rows.fisher[i] = weights[i] * sums.risk[i] * sums.hazard[i]
        eta[i], mass = rows.fisher[i] - weights[i] * sums.event[i], mass + rows.fisher[i]
    rows.totals[0] += loss
    rows.totals[1] += mass
    if rows.wants_fisher:
        for k in range(sums.n_denominators):
            sums.by_denominator[k] *= sums.inverse[k]
        sums.to_rows(sums, 2)
        for i in range(sums.n_rows):
            risk = weights[i] * sums.risk[i]
            rows.fisher[i] = maximum(rows.fisher[i] - risk * risk * sums.by_row[i], 0.0)


def couple(sums: Sums, rows: LinearPredictors) -> None:
    """The Hessian is the sum, over denominators, of the covariance under each one's risks."""
    for i in range(sums.n_rows):
        sums.by_row[i] = sums.risk[i] * rows.directions[i]
    sums.to_denominators(sums)
    for k in range(sums.n_denominators):
        sums.by_denominator[k] *= sums.masses[k] * sums.inverse[k] * sums.inverse[k]
    sums.to_rows(sums, 1)
    for i in range(sums.n_rows):
        rows.directions[i] = (
            sums.weights[i] * sums.risk[i] * (sums.hazard[i] * rows.directions[i] - sums.by_row[i])
        )


# The Cox partial likelihood. After one sort, every quantity costs one pass over the rows.


@dataclass(frozen=True)
class Cox(Family):
    """y has the rows start, stop and event."""

    ties: str = "efron"

    name = "cox"
    link = "log"
    intercept = False
    separates = True
    coupled = True
    by_rows = False
    title = "Cox"
    ratio = "hazard ratio"
    survival = True
    statsmodels_model = "PHReg"
    evaluate = Family.evaluate_compiled
    why_in_memory = "each event is compared with all rows at risk, so its loss does not add across partitions"

    @property
    def detail(self) -> str:
        return f"{self.ties.title()} ties"

    def informative(self, target: RiskSets) -> np.ndarray:
        """The rows that share a risk set with another."""
        curvature = self.derivatives(target, np.zeros((1, 1, len(target.weights))), True)[1][0, 0]
        return curvature > 1e-12 * target.weights

    def encode(self, outcome: Outcome, classes: tuple[Any, ...] | None) -> np.ndarray:
        if outcome.values.shape[1] not in (2, 3):
            raise ValueError(
                "The cox family needs the response Surv(time, event) or Surv(start, stop, event), or those "
                f"columns as an array; got {outcome.name}."
            )
        if outcome.levels is not None:
            name, last = outcome.names[-1], outcome.levels[-1]
            raise ValueError(
                f"{name!r} must be numeric here, but holds {last!r}. For an event, write a condition such as "
                f"{name} == {last!r}; for competing risks, use penreg.families.FineGray."
            )
        times, event = list(tied(outcome.values.T[:-1])), outcome.values[:, -1]
        _check_events(outcome, event)
        if len(times) == 1:
            outcome.refuse_rows(times[0] < 0, "a negative time", "Measure time from each subject's start.")
            times.insert(0, np.full(len(event), -np.inf))
        outcome.refuse_rows(
            times[0] >= times[1], "a start that is not before its stop", "Drop or correct them."
        )
        if not event.any():
            raise ValueError(
                f"The response {outcome.name} has no events: all {len(event)} rows are censored."
            )
        return np.stack([*times, event])

    def fold_strata(self, y: np.ndarray) -> np.ndarray:
        return y[2].astype(np.int8)

    def outputs(self, y: np.ndarray) -> int:
        return 1

    def prepare(self, y: np.ndarray, weights: np.ndarray | None, strata: np.ndarray | None) -> RiskSets:
        return RiskSets.of(y, weights, strata, efron=self.ties == "efron")

    def start(self, mean: np.ndarray) -> np.ndarray:
        if not mean[2] > 0:
            raise ValueError("There are no events among the rows of positive weight; at least one is needed.")
        return np.zeros(1)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        """The hazard relative to a subject whose predictors are all 0."""
        return np.exp(eta)

    def bind(self, rows: LinearPredictors, target: RiskSets, failures: Failures) -> None:
        rows.family = target.sums()
        rows.use(differentiate=differentiate, couple=couple)

    def loss_offset(self, target: RiskSets) -> float:
        return target.saturated

    def overflows(self, target: RiskSets, eta: np.ndarray) -> bool:
        # The floor under the risks is harmless until it makes up a visible share of some risk set.
        totals = target.denominators(_risks(eta[0]))
        return not (totals > np.exp(0.9 * LEAST_LOG_RISK) * target.weights.max()).all()

    def residuals(self, target: RiskSets, eta: np.ndarray) -> np.ndarray:
        """The martingale residuals."""
        return target.event - _expected_events(target, _risks(eta))[None]

    def log_likelihood(self, target: RiskSets, eta: np.ndarray, scale: float) -> float:
        return float(target.saturated - self.deviance(target, eta) / 2)

    def baseline(self, target: RiskSets, eta: np.ndarray) -> np.ndarray:
        """The log cumulative hazard at eta = 0, for each of `target.times` within its stratum."""
        return np.log(target.hazards(_risks(eta))[0]) - eta.max()

    def settings(self) -> dict[str, Any]:
        return {"ties": self.ties}


def _check_events(outcome: Outcome, event: np.ndarray) -> None:
    wrong = (event != 0) & (event != 1)
    if not wrong.any():
        return
    value, name = float(event[np.argmax(wrong)]), outcome.names[-1]
    cure = (
        "Give 1 for an event and 0 for censoring, as in Surv(time, status == 2). For competing risks, use "
        "penreg.families.FineGray."
    )
    if np.abs(event - (event > 0.5)).max() < 1e-4:
        cure = (
            f"That is nearly {int(value > 0.5)}, as rounding or a file's conversion can leave it. "
            f"Round the column {name!r}."
        )
    outcome.refuse_rows(wrong, "an event code other than 0 or 1", f"{name!r} is {value!r} there. {cure}")


def _risks(eta: np.ndarray) -> np.ndarray:
    return np.exp(np.maximum(eta - eta.max(axis=-1, keepdims=True), LEAST_LOG_RISK))


def _expected_events(target: RiskSets, risks: np.ndarray) -> np.ndarray:
    return risks[0] * target.hazards(risks)[1]


# The subdistribution hazard of one cause among several (Fine and Gray, 1999).
#
# It is Cox's partial likelihood, in which a row that another cause ended at time T stays at risk with the
# weight G(t-) / G(T-), where G is the survival function of censoring. That weight is a factor for the time
# times one for the row, so the extra sums take one more pass (Kawaguchi, Shen, Suchard and Li, 2021).


@dataclass(frozen=True, init=False)
class FineGray(Cox):
    """Competing risks: a model of one cause's cumulative incidence. The response is ``Surv(time, status)``.

    Parameters
    ----------
    cause : int or str
        The status of the event to model.
    censored : int or str, default 0
        The status of a censored row. Any other status is a competing event.
    ties : {"efron", "breslow"}, default "efron"
        As for Cox.

    Notes
    -----
    - Censoring is weighted by Kaplan and Meier's estimate within each stratum, so it must not depend on the
      predictors. Late entry is refused.
    - With `ties="breslow"`, the coefficients, log-likelihood and incidence at lambda 0 equal those of R's
      `cmprsk::crr`.
    - In the concordance, Brier score and AUC, a row with a competing event is one that never has the modelled
      event.
    - `plot_survival` and `plot_risk_groups` draw cumulative incidence. `predict_survival` is refused, since
      only one cause is modelled: use `predict_incidence`.

    Examples
    --------
    >>> patients = penreg.datasets.load("melanoma")
    >>> family = penreg.families.FineGray(cause=1)
    >>> res = penreg.lasso("Surv(time, died) ~ ulcer", patients, family=family).fit(lambda_=0)
    >>> res.predict_incidence({"ulcer": ["absent", "present"]}, 1826)[1826].round(2).tolist()
    [0.11, 0.4]
    """

    cause: Any = None
    censored: Any = 0

    name = "fine_gray"
    title = "Fine-Gray"
    ratio = "subhazard ratio"
    statsmodels_model = None  # type: ignore[assignment]

    def __init__(self, cause: Any, censored: Any = 0, *, ties: str = "efron") -> None:
        values: dict[str, Any] = {"ties": checks.choice("ties", ties, ("efron", "breslow"))}
        for name, value in ("cause", cause), ("censored", censored):
            value = value.item() if isinstance(value, np.generic) else value
            if not isinstance(value, int | float | str):
                raise TypeError(f"{name} must be one status, as a number or as text; got {value!r}.")
            values[name] = value
        if cause == censored:
            raise ValueError(f"cause and censored are both {cause!r}. Say which status means censored.")
        vars(self).update(values)

    @property
    def detail(self) -> str:
        return f"cause {self.cause}"

    def encode(self, outcome: Outcome, classes: tuple[Any, ...] | None) -> np.ndarray:
        """The rows of Cox's, and a fourth that marks the competing events."""
        if outcome.values.shape[1] != 2:
            raise ValueError(
                f"FineGray needs the response Surv(time, status), or those two columns as an array; got "
                f"{outcome.name}." + " Its weights do not allow for late entry." * (len(outcome.names) == 3)
            )
        time, status = outcome.values.T
        if outcome.levels is not None:
            status = np.array(outcome.levels, dtype=object)[status.astype(int)]
        event, censored = (pd.Series(status).eq(each).to_numpy() for each in (self.cause, self.censored))
        if not event.any():
            seen = listed(outcome.levels or distinct_numbers(status))
            raise ValueError(
                f"The cause {self.cause!r} never occurs in {outcome.names[-1]!r}, which holds {seen}."
            )
        values = np.column_stack([time, event])
        return np.vstack(
            [super().encode(outcome._replace(values=values, levels=None), None), ~(event | censored)]
        )

    def fold_strata(self, y: np.ndarray) -> np.ndarray:
        return (y[2] + 2 * y[3]).astype(np.int8)

    def prepare(self, y: np.ndarray, weights: np.ndarray | None, strata: np.ndarray | None) -> RiskSets:
        sets = super().prepare(y[:3], weights, strata)._replace(y=y)
        rows = np.flatnonzero((y[3] > 0) & (sets.weights > 0))
        strata = np.zeros(y.shape[1], dtype=np.int64) if strata is None else strata.astype(np.int64)
        followed, keys = _followed(y, sets.weights, strata)
        by_time = np.zeros(len(sets.ends))
        events = np.flatnonzero(sets.event * sets.weights)
        by_time[sets.exit[events]] = followed[events]
        # Each such row returns at the first event time after its own, if its stratum has one.
        returns = np.searchsorted(np.unique(keys[events]), keys[rows], side="right") + 1
        kept = np.append(sets.strata, -1)[returns - 1] == strata[rows]
        arrays = {"rows": rows[kept], "returns": returns[kept], "factors": 1 / followed[rows[kept]]}
        return sets._replace(extend=partial(_extend, {**arrays, "followed": by_time})) if kept.any() else sets

    def settings(self) -> dict[str, Any]:
        return {"cause": self.cause, "censored": self.censored, "ties": self.ties}


def _followed(y: np.ndarray, weights: np.ndarray, strata: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By row: Kaplan and Meier's G just before its time, in its stratum; and its rank by stratum and time."""
    ranks = np.unique(y[1], return_inverse=True)[1]
    distinct, keys = np.unique(strata * len(ranks) + ranks, return_inverse=True)
    stratum, censored = distinct // len(ranks), np.bincount(keys, weights * (1 - y[2] - y[3]))
    present = pd.Series(np.bincount(keys, weights)[::-1]).groupby(stratum[::-1]).cumsum().to_numpy()[::-1]
    stays = 1 - np.divide(censored, present, out=np.zeros(len(present)), where=censored > 0)
    before = np.where(np.diff(stratum, prepend=-1) > 0, 1.0, np.roll(stays, 1))
    return pd.Series(before).groupby(stratum).cumprod().to_numpy()[keys], keys


@struct
class Competing(Struct):
    count: int
    rows: Ints
    returns: Ints  # the first time at which each is at risk with a weight
    factors: Floats  # 1 / G(T-)
    followed: Floats  # by time: G(t-)


def _extend(arrays: dict[str, np.ndarray], sums: Sums) -> None:
    competing = Competing(len(arrays["rows"]))
    competing.set(**arrays)
    sums.extended = True
    sums.extension = competing
    sums.use(add_to_denominators=_add_to_denominators, add_to_rows=_add_to_rows)


def _add_to_denominators(competing: Competing, sums: Sums) -> None:
    returning, total = sums.tied, every_lane(0.0)
    for time in range(sums.n_times):
        returning[time] = total
    for j in range(competing.count):
        i = competing.rows[j]
        returning[competing.returns[j]] += competing.factors[j] * sums.weights[i] * sums.by_row[i]
    for time in range(1, sums.n_times):
        same_stratum = time > 1 and sums.strata[time - 1] == sums.strata[time - 2]
        total = total + returning[time] if same_stratum else returning[time]
        for k in range(sums.ends[time - 1], sums.ends[time]):
            sums.by_denominator[k] += competing.followed[time] * total


def _add_to_rows(competing: Competing, sums: Sums, power: int) -> None:
    ahead, count, total = sums.tied, sums.n_times, every_lane(0.0)
    for time in range(count - 1, 0, -1):
        if time < count - 1 and sums.strata[time] != sums.strata[time - 1]:
            total = every_lane(0.0)
        followed = competing.followed[time]
        for k in range(sums.ends[time - 1], sums.ends[time]):
            total += (followed if power == 1 else followed * followed) * sums.by_denominator[k]
        ahead[time] = total
    for j in range(competing.count):
        factor = competing.factors[j]
        share = factor if power == 1 else factor * factor
        sums.by_row[competing.rows[j]] += share * ahead[competing.returns[j]]
