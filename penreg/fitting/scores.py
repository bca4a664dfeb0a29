"""How well predictions agree with what was observed: the one table of scores.

Cross-validation, `score` and `validate` all read `SCORES`. A new score is a function of `Predictions` and
a row there. One that the rows do not define is NaN. In scores that count pairs of rows, a tie counts half
and weights multiply.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from penreg.compiled import inner, kernel
from penreg.dataset import Dataset
from penreg.families import Quantile
from penreg.families.base import Family
from penreg.families.conditional import ConditionalLogit
from penreg.fitting import censoring
from penreg.matrices import wrap
from penreg.penalties import Lasso
from penreg.problem import Convergence, Problem
from penreg.solver.objective import make_loss
from penreg.solver.solver import Solver


class Comparison(NamedTuple):
    """One response, one class, or the event by one time. Each array has an entry for each row."""

    observed: np.ndarray
    predicted: np.ndarray
    ranked: np.ndarray  # rises with the prediction, and compares across folds
    weights: np.ndarray


@dataclass(frozen=True)
class Predictions:
    """Predictions beside what was observed. The last axis of every array is the rows."""

    family: Family
    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray | None
    strata: np.ndarray | None
    eta: np.ndarray  # outputs by rows, with the offset. In cross-validation a first axis is the lambdas
    # Holding out high responses lowers a fold's intercept, so pooled predictions would be worse than chance
    # where there is no signal. Here every fold's fit is shifted to have the same mean on its training rows.
    aligned: np.ndarray
    folds: np.ndarray | None = None  # rows are ranked only against others that the same fit predicted
    families: tuple[Family, ...] = ()  # by fold, if each has its own parameters
    times: tuple[float, ...] = ()
    survival: np.ndarray | None = None  # times by rows

    @classmethod
    def of(cls, dataset: Dataset, eta: np.ndarray) -> Predictions:
        weights = np.ones(dataset.shape[0]) if dataset.weights is None else dataset.weights
        return cls(dataset.family, dataset.y, weights, dataset.offset, dataset.strata, eta, eta)

    def subset(self, rows: np.ndarray) -> Predictions:
        arrays: dict[str, Any] = {
            name: each.take(rows, axis=-1)
            for name, each in vars(self).items()
            if isinstance(each, np.ndarray)
        }
        return replace(self, **arrays)

    def by_family(self) -> Iterator[tuple[Family, Any]]:
        """Each family that made predictions, with its rows."""
        if not self.families or self.folds is None:
            yield self.family, slice(None)
        else:
            yield from ((self.families[k], self.folds == k) for k in np.unique(self.folds))

    def mean(self, eta: np.ndarray) -> np.ndarray:
        if not self.families:
            return self.family.mean(eta)
        means = np.empty(self.y.shape)
        for family, rows in self.by_family():
            means[:, rows] = family.mean(eta[:, rows])
        return means

    @property
    def exposure(self) -> np.ndarray | None:
        """Under a log link, an offset is the logarithm of one."""
        counts = self.family.link == "log" and _numeric(self.family)
        return np.exp(self.offset) if counts and self.offset is not None else None

    def comparisons(self) -> Iterator[Comparison]:
        """By output. With an exposure these are rates, weighted by it."""
        if isinstance(self.family, ConditionalLogit):
            raise ValueError(
                "A conditional logit predicts no probabilities, and ranks rows only within a set. See the "
                "concordance and the calibration slope among its scores."
            )
        y, weights, eta, aligned = self.y, self.weights, self.eta, self.aligned
        if (exposure := self.exposure) is not None:
            y, weights = y / exposure, weights * exposure
            eta, aligned = eta - self.offset, aligned - self.offset
        for each in zip(y, self.mean(eta), self.family.mean(aligned), strict=True):
            yield Comparison(*each, weights)

    def at_time(self, position: int) -> Predictions:
        """With only one of `times`."""
        assert self.survival is not None
        return replace(self, times=(self.times[position],), survival=self.survival[[position]])

    @cached_property
    def event(self) -> Comparison:
        """Whether the event came by the first of `times`. Rows censored sooner pass their weight on."""
        assert self.survival is not None
        failed, weights = censoring.weighted_status(self.y, self.weights, self.times[0])
        risk = 1 - self.survival[0]
        return Comparison(failed, risk, self.aligned[0] if self.strata is None else risk, weights)


def _mean(found: Predictions, values: np.ndarray) -> Any:
    """Over the rows, of the sum over the outputs."""
    return (values @ found.weights).sum(axis=-1) / found.weights.sum()


def _errors(found: Predictions) -> np.ndarray:
    return found.y - found.mean(found.eta)


def _deviance(found: Predictions) -> Any:
    total, fits = 0.0, found.eta.reshape(-1, *found.eta.shape[-2:])
    for family, rows in found.by_family():
        target = family.prepare(found.y[:, rows], found.weights[rows], found.strata)
        total = total + family.deviance(target, fits[..., rows]).reshape(found.eta.shape[:-2])
    return total / found.weights.sum()


def _rmse(found: Predictions) -> float:
    return np.sqrt(_mean(found, _errors(found) ** 2) / len(found.y))


def _mae(found: Predictions) -> Any:
    """Along a path it is the sum over the responses or classes, as in glmnet, and otherwise their mean."""
    return _mean(found, np.abs(_errors(found))) / (1 if found.eta.ndim > 2 else len(found.y))


def _pinball(found: Predictions) -> float:
    return _mean(found, cast(Quantile, found.family).pinball(_errors(found)))


def _coverage(found: Predictions) -> float:
    return _mean(found, _errors(found) <= 0)


def _rsquared(found: Predictions) -> float:
    """Against the best constant for these same rows, as in scikit-learn."""
    if found.offset is None and not np.ptp(found.y, axis=1).any():
        return np.nan
    null = _regression(found, None, found.offset).deviance
    return 1 - _deviance(found) * found.weights.sum() / null if null > 0 else np.nan


def _brier(found: Predictions) -> float:
    """A proportion stands for trials, each 0 or 1."""
    return _mean(found, _errors(found) ** 2 + found.y * (1 - found.y))


def _right(found: Predictions) -> np.ndarray:
    """The share of each row's trials that are in the likeliest class."""
    chances = found.eta if found.family.per_class else found.mean(found.eta)
    if not found.family.multiclass:
        return np.where(chances > 0.5, found.y, 1 - found.y)
    return found.y[chances.argmax(axis=-2, keepdims=True), np.arange(len(found.weights))]


def _auc(found: Predictions) -> Any:
    """Of several classes, the mean over those that occur of each one's against the rest."""
    if found.family.multiclass:
        areas = np.array([area(each, found.folds) for each in found.comparisons()])
        return np.nansum(areas) / np.isfinite(areas).sum()
    fits = found.eta.reshape(-1, len(found.weights))  # probabilities can round to 1, and so tie
    areas = np.array([area(Comparison(found.y[0], eta, eta, found.weights), found.folds) for eta in fits])
    return areas.reshape(found.eta.shape[:-2])


def _gini(found: Predictions) -> float:
    """The area under the Lorenz curve of the predictions, over that of a perfect ranking."""
    if not _numeric(found.family):
        return 2 * _auc(found) - 1
    each = next(found.comparisons())
    amounts = each.weights * each.observed
    # Taking out an offset leaves rounding, which must not order rows that have the same predictors.
    predicted = each.predicted if found.offset is None else each.predicted.astype(np.float32)
    own, perfect = (
        _ordered_pairs(by, amounts, each.weights, found.folds) for by in (predicted, each.observed)
    )
    return np.divide(2 * own[0] - own[1], 2 * perfect[0] - perfect[1])


def _concordance(found: Predictions) -> Any:
    y, n = found.y, len(found.weights)
    strata = np.zeros(n, dtype=int) if found.strata is None else found.strata.astype(int)
    if found.folds is not None:
        strata = strata * (found.folds.max() + 1) + found.folds
    if not found.family.survival:  # a higher class counts as an earlier event
        y = np.stack([np.full(n, -np.inf), -y.argmax(axis=0) if len(y) > 1 else -y[0], np.ones(n)])
    pairs = _concordant_pairs(y, found.weights, strata, found.eta.reshape(-1, n))
    return np.divide(*pairs).reshape(found.eta.shape[:-2])


def _calibration_intercept(found: Predictions) -> float:
    """What must be added to the linear predictor, with its slope held at 1."""
    shift = _regression(found, None, found.eta[0]).intercept
    # On the training rows it is 0 but for the solver's tolerance, and pandas would then print exponents.
    return 0.0 if abs(shift) < 1e-6 * found.eta.std() else shift


def _calibration_slope(found: Predictions) -> float:
    column = found.aligned[0] if found.offset is None else found.aligned[0] - found.offset
    if np.ptp(column) <= 1e-12 * np.abs(found.aligned).max():
        return np.nan
    return _regression(found, column, found.offset).slope


def _brier_by_time(found: Predictions) -> float:
    event = found.event
    return event.weights @ (event.observed - event.predicted) ** 2 / found.weights.sum()


def _observed_over_expected(found: Predictions) -> float:
    """The weighted share of events is the Kaplan-Meier risk or, among competing events, Aalen-Johansen's."""
    event = found.event
    return (event.weights @ event.observed) / (found.weights @ event.predicted)


class Line(NamedTuple):
    intercept: float
    slope: float
    deviance: float


def _regression(found: Predictions, column: np.ndarray | None, offset: np.ndarray | None) -> Line:
    """The unpenalized fit on an intercept and at most one column; NaN if there is no finite one."""
    family = getattr(found.family, "unfixed", None) or found.family  # its parameters are estimated again
    plain = family.canonical and not (family.coupled or family.parameter_names) and len(found.y) == 1
    values = np.zeros(len(found.weights)) if column is None else column
    problem = Problem(Lasso(), intercept=found.family.intercept)
    try:
        if plain and (line := _by_newton(found, column, offset)):
            return line
        dataset = Dataset(family, wrap(values[:, None].copy()), found.y, found.weights, offset, found.strata)
        path = Solver(make_loss(dataset, problem), problem, Convergence()).path(np.zeros(1))
    except ValueError:
        return Line(np.nan, np.nan, np.nan)
    if not len(path.lambdas) or not path.converged[0]:
        return Line(np.nan, np.nan, np.nan)
    intercept, slope = path.sparse_coefs(2).toarray()[0, :2]
    return Line(intercept, slope, path.null_deviance if column is None else path.deviance[0])


def _by_newton(found: Predictions, column: np.ndarray | None, offset: np.ndarray | None) -> Line | None:
    """The same by plain Newton steps, if they settle. They cost far less, and the jackknife needs many."""
    family, shares = found.family, found.weights / found.weights.sum()
    target, offset = family.prepare(found.y, found.weights, None), 0 * shares if offset is None else offset
    centre = 0.0 if column is None else shares @ column
    columns = np.vstack([np.ones(len(shares)), *([] if column is None else [column - centre])])
    coefs = np.append(family.start(found.y @ shares) - shares @ offset, np.zeros(len(columns) - 1))
    for _ in range(10):
        slope, curvature = map(
            np.ravel, family.derivatives(target, (offset + coefs @ columns)[None, None], True)
        )
        if not 0 < np.linalg.det(information := (columns * curvature) @ columns.T) < np.inf:
            break
        coefs = coefs - (step := np.linalg.solve(information, columns @ slope))
        if family.quadratic or np.abs(step @ columns).max() < 1e-6:
            deviance = family.deviance(target, (offset + coefs @ columns)[None, None])[0]
            return Line(coefs[0] - centre * coefs[1:].sum(), coefs[1:].sum(), deviance)
    return None


def _numeric(family: Family) -> bool:
    return family.response_range is not None


def _kind(family: Family) -> str:
    if family.survival:
        return "survival"
    if isinstance(family, ConditionalLogit):
        return "matched"
    if family.response_range is None:
        return "multinomial" if family.per_class else "ordinal" if family.multiclass else "binary"
    return (
        "quantile" if isinstance(family, Quantile) else "amount" if family.response_range[0] == 0 else "real"
    )


class Score(NamedTuple):
    function: Callable[[Predictions], Any]
    reported: Set[str]  # the kinds of response for which `score` and `validate` give it
    bounds: tuple[float, float] = (0, np.inf)
    tunes: Set[str] = (
        frozenset()
    )  # those for which it can choose lambda. Its function then takes many at once
    title: str = ""  # in the plot of cross-validation
    ranks: bool = False  # it compares pairs of rows: higher is better, and it does not add across partitions


MEANS, CLASSES, SURVIVAL = {"real", "amount"}, {"binary", "multinomial", "ordinal"}, {"survival"}
NUMBERS = MEANS | {"quantile"}
COMPARED = SURVIVAL | {"matched"}  # a prediction has a meaning only beside others
ALL = NUMBERS | CLASSES | COMPARED
SHARE, REAL = (0, 1), (-np.inf, np.inf)

# A name that ends in an underscore is given at each of the times, which completes it.
SCORES = {
    "deviance": Score(_deviance, ALL, tunes=ALL, title="Mean deviance"),
    "rmse": Score(_rmse, MEANS),
    "mae": Score(_mae, MEANS, tunes=ALL - COMPARED, title="Mean absolute error"),
    "pinball": Score(_pinball, {"quantile"}),
    "coverage": Score(_coverage, {"quantile"}, SHARE),
    "rsquared": Score(_rsquared, NUMBERS, (-np.inf, 1)),
    "concordance": Score(_concordance, COMPARED | {"ordinal"}, SHARE, COMPARED, "Concordance", ranks=True),
    "class": Score(
        lambda found: _mean(found, 1 - _right(found)), set(), SHARE, CLASSES, "Misclassification rate"
    ),
    "auc": Score(_auc, CLASSES, SHARE, {"binary"}, "Area under the ROC curve", ranks=True),
    "gini": Score(_gini, {"binary", "amount"}, (-1, 1)),
    "brier": Score(_brier, CLASSES),
    "accuracy": Score(lambda found: _mean(found, _right(found)), CLASSES, SHARE),
    "calibration_intercept": Score(_calibration_intercept, NUMBERS | {"binary"}, REAL),
    "calibration_slope": Score(_calibration_slope, ALL - {"multinomial"}, REAL),
    "brier_": Score(_brier_by_time, SURVIVAL),
    "auc_": Score(lambda found: area(found.event, found.folds), SURVIVAL, SHARE),
    "observed_expected_": Score(_observed_over_expected, SURVIVAL),
}


def for_tuning(family: Family | None = None) -> list[str]:
    """The names that `scoring` takes, for one family or for any."""
    kinds = ALL if family is None else {_kind(family)}
    return [name for name, score in SCORES.items() if score.tunes & kinds]


def reported(found: Predictions) -> Iterator[tuple[str, Score, Predictions]]:
    """Each score that suits these predictions: its name, its row, and what its function takes."""
    suited = {name: score for name, score in SCORES.items() if _kind(found.family) in score.reported}
    for name, score in suited.items():
        if not name.endswith("_") and not (len(found.eta) > 1 and name.startswith("calibration")):
            yield name, score, found
    for position, time in enumerate(found.times):
        one = found.at_time(position)
        yield from (
            (f"{name}{time:.15g}", score, one) for name, score in suited.items() if name.endswith("_")
        )


def measure(found: Predictions) -> dict[str, float]:
    with np.errstate(all="ignore"):
        return {name: float(score.function(given)) for name, score, given in reported(found)}


def area(each: Comparison, folds: np.ndarray | None) -> float:
    """Under the ROC curve."""
    positive = each.weights * each.observed
    return np.divide(*_ordered_pairs(each.predicted, positive, each.weights - positive, folds))


def _ordered_pairs(
    scores: np.ndarray, high: np.ndarray, low: np.ndarray, strata: np.ndarray | None = None
) -> tuple[float, float]:
    """Of the pairs of a `high` and a `low` row: the weight of those in order, and that of all."""
    if strata is not None:
        order = np.argsort(strata, kind="stable")
        parts = np.split(order, np.flatnonzero(np.diff(strata[order])) + 1)
        return tuple(np.sum([_ordered_pairs(scores[rows], high[rows], low[rows]) for rows in parts], axis=0))
    ranks = np.unique(scores, return_inverse=True)[1]
    below = np.bincount(ranks, low)
    return np.dot(np.bincount(ranks, high), np.cumsum(below) - below / 2), high.sum() * low.sum()


LEAVE, JOIN_CENSORED, COMPARE, JOIN_FAILED = range(4)  # the order of these at one time, going backward


def _concordant_pairs(y: np.ndarray, weights: np.ndarray, strata: np.ndarray, fits: np.ndarray) -> np.ndarray:
    """Harrell's index: each event meets the rows of its stratum that were at risk then and outlasted it."""
    (start, stop, event), n = y[:3], len(weights)
    if len(y) > 3:  # a row that a competing event ended outlasts every event (Wolbers and others, 2009)
        stop = np.where(y[3], np.inf, stop)
    failed = np.flatnonzero(event)
    rows = np.concatenate([np.arange(n), np.arange(n), failed])
    kinds = np.concatenate(
        [np.full(n, LEAVE), np.where(event, JOIN_FAILED, JOIN_CENSORED), np.full(len(failed), COMPARE)]
    )
    order = np.lexsort((kinds, -np.concatenate([start, stop, stop[failed]]), strata[rows]))
    rows, kinds = rows[order], kinds[order]
    counts = np.zeros((len(fits), 2))
    for fit, out in zip(fits, counts, strict=True):
        ranks = np.unique(fit, return_inverse=True)[1] + 1
        _count_pairs(rows, kinds, ranks, weights, np.zeros(n + 1), out)
    return counts.T


@inner
def _weight_up_to(tree: np.ndarray, rank: int) -> float:
    total = 0.0
    while rank > 0:
        total += tree[rank]
        rank &= rank - 1
    return total


@kernel
def _count_pairs(
    rows: np.ndarray,
    kinds: np.ndarray,
    ranks: np.ndarray,
    weights: np.ndarray,
    tree: np.ndarray,
    out: np.ndarray,
) -> None:
    """`tree` is a Fenwick tree of the weight at risk, by rank."""
    present = 0
    for step in range(len(rows)):
        rank, weight = ranks[rows[step]], weights[rows[step]]
        if kinds[step] != COMPARE:
            sign = -1 if kinds[step] == LEAVE else 1
            present += sign
            while rank < len(tree):
                tree[rank] += sign * weight
                rank += rank & -rank
        elif present:
            out[0] += weight * (_weight_up_to(tree, rank - 1) + _weight_up_to(tree, rank)) / 2
            out[1] += weight * _weight_up_to(tree, len(tree) - 1)
