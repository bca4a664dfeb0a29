"""Counts and positive amounts, with a log link."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from penreg import checks
from penreg.compiled import inner
from penreg.compiled.structs import Failures, Floats, Struct, struct
from penreg.compiled.vectors import LANES, LaneArray, as_floats, every_lane, exp, log, maximum, minimum
from penreg.families.base import (
    MOST_NEWTON_STEPS,
    Estimating,
    Family,
    LinearPredictors,
    Outcome,
    Target,
    log_gamma,
    settled,
    x_log_x,
)

SPLINE_DENSITY = 40  # knots for each unit of a logarithm


@dataclass(frozen=True)
class LogLinear(Family):
    link = "log"
    statsmodels_model = "GLM"
    response_range = (0.0, np.inf)

    def fold_strata(self, y: np.ndarray) -> np.ndarray:
        return (y[0] > 0).astype(np.int8)

    def start(self, mean: np.ndarray) -> np.ndarray:
        if not mean[0] > 0:
            raise ValueError(
                "The response is 0 in every row of positive weight, so its rate has no logarithm."
            )
        return np.log(mean)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return np.exp(eta)


@dataclass(frozen=True)
class Poisson(LogLinear):
    name = "poisson"
    ratio = "rate ratio"

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def encode(self, outcome: Outcome, classes: tuple[Any, ...] | None) -> np.ndarray:
        y = self.numbers(outcome)
        outcome.refuse_rows(y[0] < 0, "negative values", 'Counts cannot be negative; use family="gaussian".')
        return y

    def pointwise(self, y: Any, eta: Any) -> tuple[Any, Any, Any]:
        mean = exp(eta)
        return mean - y, mean, mean - y * eta

    def curvatures(self, y: Any, slope: Any, information: Any) -> tuple[Any, Any]:
        return information, information

    def loss_offset(self, target: Target) -> float:
        return float(target.total(x_log_x(target.y) - target.y))

    def log_likelihood(self, target: Target, eta: np.ndarray, scale: float) -> float:
        return float(target.total(target.y * eta - np.exp(eta) - log_gamma(target.y + 1)))


@dataclass(frozen=True)
class Gamma(LogLinear):
    name = "gamma"
    estimates_scale = True
    canonical = False

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean * mean

    def encode(self, outcome: Outcome, classes: tuple[Any, ...] | None) -> np.ndarray:
        y = self.numbers(outcome)
        cure = 'The gamma family needs positive amounts; use family="poisson", "tweedie" or "gaussian".'
        outcome.refuse_rows(y[0] <= 0, "values that are not positive", cure)
        return y

    def pointwise(self, y: Any, eta: Any) -> tuple[Any, Any, Any]:
        ratio = y * exp(0 - eta)
        return 1 - ratio, 1 + 0 * eta, ratio + eta

    def curvatures(self, y: Any, slope: Any, information: Any) -> tuple[Any, Any]:
        return 1 - slope, slope - 1

    def loss_offset(self, target: Target) -> float:
        return -float(target.total(np.log(target.y) + 1))

    def log_likelihood(self, target: Target, eta: np.ndarray, scale: float) -> float:
        shape = np.asarray(1.0 if target.weights is None else target.weights) / scale
        scaled = shape * target.y * np.exp(-eta)
        return float((shape * np.log(scaled) - scaled - log_gamma(shape) - np.log(target.y)).sum())


@dataclass(frozen=True)
class Tweedie(LogLinear):
    """Amounts that are often exactly 0, such as claim costs, with a log link and variance ``mu**power``.

    Parameters
    ----------
    power : float, default 1.5
        Between 1, which is Poisson's, and 2, which is the gamma family's.

    Examples
    --------
    >>> diabetes = penreg.datasets.load("diabetes")
    >>> family = penreg.families.Tweedie(1.2)
    >>> penreg.lasso("progression ~ .", diabetes, family=family).fit(lambda_=10).selected
    ['bmi', 'ltg']
    """

    power: float = 1.5

    name = "tweedie"
    title = "Tweedie"
    estimates_scale = True
    canonical = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "power", checks.number("power", self.power))
        if not 1 < self.power < 2:
            raise ValueError(
                f'power must be between 1 and 2; got {self.power:g}. For 1 use family="poisson", for 2 '
                '"gamma", and for others sm.families.Tweedie(var_power=...).'
            )

    @property
    def detail(self) -> str:
        return f"power {self.power:g}, log link"

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean**self.power

    def statsmodels_family(self) -> Any:
        from statsmodels.genmod import families

        return families.Tweedie(var_power=self.power)

    def encode(self, outcome: Outcome, classes: tuple[Any, ...] | None) -> np.ndarray:
        y = self.numbers(outcome)
        outcome.refuse_rows(y[0] < 0, "negative values", 'Tweedie amounts cannot be; use family="gaussian".')
        return y

    def pointwise(self, y: Any, eta: Any) -> tuple[Any, Any, Any]:
        low, high = self.power - 1, 2 - self.power
        falling, rising = y * exp(minimum(0 - low * eta, 600.0)), exp(high * eta)
        return rising - falling, rising, rising * (1 / high) + falling * (1 / low)

    def curvatures(self, y: Any, slope: Any, information: Any) -> tuple[Any, Any]:
        low, high, falling = self.power - 1, 2 - self.power, information - slope
        return high * information + low * falling, high * high * information - low * low * falling

    def loss_offset(self, target: Target) -> float:
        return -float(target.total(target.y ** (2 - self.power))) / ((self.power - 1) * (2 - self.power))

    def log_likelihood(self, target: Target, eta: np.ndarray, scale: float) -> float:
        """A positive amount is a Poisson number of gamma terms, and its density a sum over that number."""
        y, low, high = target.y[0], self.power - 1, 2 - self.power
        expected = (y**high * (1.0 if target.weights is None else target.weights))[y > 0] / (high * scale)
        saturated = _log_series(expected, high / low).sum() - np.log(y[y > 0]).sum()
        return float(saturated - self.deviance(target, eta) / (2 * scale))

    def settings(self) -> dict[str, Any]:
        return {"power": self.power}


def _log_series(counts: np.ndarray, shape: float) -> np.ndarray:
    """log(y f(y)) at mean y, where `counts` terms of this gamma shape are expected (Dunn and Smyth, 2005).

    The summands form a bell, of which every few are enough. For many rows, a spline stands in.
    """
    if len(counts) > 8 * SPLINE_DENSITY and shape <= 20 and (span := np.ptp(logs := np.log(counts))) < 100:
        from scipy.interpolate import make_interp_spline

        knots = np.linspace(logs.min() - 0.1, logs.max() + 0.1, int(SPLINE_DENSITY * (1 + span)))
        return make_interp_spline(knots, _summed_series(np.exp(knots), shape), 5)(logs)
    return _summed_series(counts, shape)


def _summed_series(counts: np.ndarray, shape: float) -> np.ndarray:
    total, step = np.full(len(counts), -np.inf), np.maximum(np.floor(0.7 * np.sqrt(counts / (1 + shape))), 1)
    first, logs = np.maximum(np.round(counts) - 20 * step, 1), np.log(counts)
    for j in (first + k * step for k in range(45)):
        term = j * (logs + shape * (logs + np.log(shape))) - log_gamma(j + 1) - log_gamma(j * shape)
        total = np.logaddexp(total, term)
    exact = total + np.log(step) - (1 + shape) * counts
    # Past this the terms cancel, and the saddlepoint approximation is the more accurate.
    return np.where(counts < 1e7, exact, np.log(counts * shape / (2 * np.pi * (1 + shape))) / 2)


# Counts with the variance mu + alpha mu^2.
#
# A row's log-likelihood is T(y) + y eta - (y + 1 / alpha) log(1 + alpha mu) - log(y!), where T(y) is the sum
# of log(1 + alpha j) over j < y. Written so, it is accurate down to alpha = 0, where it is Poisson's.


STIRLING_FROM = 10  # from here on, four terms of Stirling's series give 12 digits
NEGLIGIBLE = 1e-6  # an alpha that adds less than this share to a typical count's variance is 0
LARGEST_ALPHA = 1e9


class Series(NamedTuple):
    """The rows' weighted sum of T(y), as that of some log(1 + alpha x) and of Stirling's series at some z."""

    x: np.ndarray
    x_weights: np.ndarray
    z: np.ndarray
    z_weights: np.ndarray

    @classmethod
    def of(cls, y: np.ndarray, weights: np.ndarray | None) -> Series:
        y, codes = np.unique(y, return_inverse=True)
        weights, first = np.bincount(codes, weights) * 1.0, np.arange(STIRLING_FROM)
        # A small y is raised by whole steps, as T(y + 1) = T(y) + log(1 + alpha y).
        steps = np.maximum(np.ceil(STIRLING_FROM - y), 0)
        rows, j = np.nonzero(first < steps[:, None])
        total = np.full(STIRLING_FROM, weights.sum())
        return cls(
            *_merged(np.append(first, y[rows] + j), np.append(total, -weights[rows])),
            *_merged(np.append(STIRLING_FROM, y + steps), np.append(-total[0], weights)),
        )

    def total(self, alpha: Any) -> Any:
        """`alpha` is positive, with a last axis of length 1."""
        u = alpha / (1 + alpha * self.z)
        tail = u * (1 / 12 - u * u * (1 / 360 - u * u * (1 / 1260 - u * u / 1680)))
        stirling = (self.z - 0.5 + 1 / alpha) * np.log1p(alpha * self.z) - self.z + tail
        return np.log1p(alpha * self.x) @ self.x_weights + stirling @ self.z_weights


def _merged(places: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    places, codes = np.unique(places, return_inverse=True)
    return places, np.bincount(codes, weights)


@dataclass(frozen=True)
class NegativeBinomial(Estimating, Poisson):
    """Overdispersed counts, with a log link and the variance ``mu + alpha * mu**2``.

    Parameters
    ----------
    alpha : float, optional
        At least 0. By default it maximizes the likelihood at each lambda.

    Notes
    -----
    The estimated `alpha` is 0, and the fit Poisson's, where the counts show no overdispersion. The deviance
    is twice the log-likelihood's distance from that of Poisson's saturated fit. So, unlike statsmodels', it
    compares across alphas, and CV scores the likelihood.

    As the fit improves `alpha` falls, which weakens the penalty. Where the predictors explain nearly all of
    the variance, the path can therefore jump from no columns to many. `NegativeBinomial(alpha=0.2)` holds
    `alpha` fixed, and has no such jump.

    Examples
    --------
    >>> diabetes = penreg.datasets.load("diabetes")
    >>> res = penreg.lasso("progression ~ .", diabetes, family="negative_binomial").fit(lambda_=0)
    >>> res.family_params.round(2).to_dict()
    {'alpha': 0.14}
    """

    alpha: Any = None

    name = "negative_binomial"
    title = "negative binomial"

    def __post_init__(self) -> None:
        if self.alpha is not None:
            object.__setattr__(self, "alpha", checks.number("alpha", self.alpha, at_least=0))

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return ("alpha",)

    @property
    def n_estimated(self) -> int:
        return int(self.alpha is None)

    @property
    def canonical(self) -> bool:  # type: ignore[override]
        return not self.by_rows  # `_differentiate` gives a Hessian the loss's own curvature

    @property
    def precision(self) -> float:  # type: ignore[override]
        return Poisson.precision if self.by_rows else 1e-5  # large counts cancel in T(y)

    @property
    def detail(self) -> str:
        return f"alpha {self.alpha:.4g}"

    def at(self, parameters: np.ndarray) -> Self:
        if not self.n_estimated:
            return self
        return self._fixed(alpha=parameters[:, :, None] if parameters.ndim > 1 else float(parameters[0]))

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean + self.alpha * mean * mean

    def statsmodels_family(self) -> Any:
        from statsmodels.genmod import families

        return families.NegativeBinomial(alpha=self.alpha) if self.alpha else families.Poisson()

    def pointwise(self, y: Any, eta: Any) -> tuple[Any, Any, Any]:
        mean, alpha = exp(eta), self.alpha + 1e-100
        excess = alpha * mean
        ratio = 1 + excess
        share = 1 / ratio
        logarithm = log(ratio) + (excess - (ratio - 1)) * share  # log1p
        return (mean - y) * share, mean * share, (y + 1 / alpha) * logarithm - y * eta

    def curvatures(self, y: Any, slope: Any, information: Any) -> tuple[Any, Any]:
        second = information * (1 - self.alpha * slope)
        return second, second * (1 - 2 * self.alpha * information)

    def loss_offset(self, target: Target) -> Any:
        """The loss is measured from Poisson's saturated fit, so that it compares across alphas."""
        saturated = float(target.total(x_log_x(target.y) - target.y))
        if not self.by_rows:
            return saturated
        alpha = np.reshape(self.alpha + 1e-100, (*np.shape(self.alpha)[:1], 1))
        return saturated - Series.of(target.y[0], target.weights).total(alpha)

    def log_likelihood(self, target: Target, eta: np.ndarray, scale: float) -> float:
        saturated = target.total(x_log_x(target.y) - target.y - log_gamma(target.y + 1))
        return float(saturated - self.deviance(target, eta) / 2)

    def bind(self, rows: LinearPredictors, target: Target, failures: Failures) -> None:
        if self.by_rows:
            return super().bind(rows, target, failures)
        rows.family = _dispersion(target)
        rows.use(differentiate=_differentiate)

    def bind_curvatures(self, rows: LinearPredictors, target: Target, failures: Failures) -> None:
        if self.by_rows:
            return super().bind_curvatures(rows, target, failures)
        rows.family = _dispersion(target)
        rows.use(differentiate=_differentiate_at_alpha)

    def parameter_range(self, target: Target) -> tuple[float, float, float]:
        return 0.3, NEGLIGIBLE * _dispersion(target).unit, LARGEST_ALPHA

    def estimates(self, target: Any, state: Any) -> np.ndarray:
        alpha = state.alpha[:, None]
        return np.where(alpha > NEGLIGIBLE * state.unit, alpha, 0.0)

    def settings(self) -> dict[str, Any]:
        return {"alpha": self.alpha}


@struct
class Dispersion(Struct):
    n_x: int
    n_z: int
    unit: float  # the alpha that doubles a typical count's variance
    x: Floats
    x_weights: Floats
    z: Floats
    z_weights: Floats
    alpha: LaneArray  # the last estimates, from which the next ones start
    step: LaneArray
    sums: LaneArray  # see `_differentiate_at_alpha`


def _dispersion(target: Target) -> Dispersion:
    series, y = Series.of(target.y[0], target.weights), target.y
    typical = max(float(target.total(y * y) / (target.total(y) or 1.0)), 1.0)
    state = Dispersion(len(series.x), len(series.z), 1 / typical)
    state.set(**series._asdict())
    state.allocate((LANES, "alpha step"), (3 * LANES, "sums"))
    return state


@inner
def _term(excess: Any, shift: Any) -> tuple[Any, Any, Any, Any]:
    """log(1 + excess) and 1 / (1 + excess); then `first` less `shift`, and `shift` less its square."""
    ratio = 1 + excess
    share = 1 / ratio
    shifted = (excess * (1 - shift) - shift) * share
    return log(ratio) + (excess - (ratio - 1)) * share, share, shifted, (0 - shifted) * (shifted + 2 * shift)


@inner
def _in_alpha(state: Dispersion, rows: LinearPredictors, alpha: Any) -> tuple[Any, Any, Any]:
    """The loss, less y eta; alpha times its slope in alpha; and alpha squared times its curvature.

    Every term is (c + d / alpha) log(1 + alpha x), and `first` is alpha times that logarithm's slope. The c
    sum to 0, so a `shift` of every `first` changes nothing. Where they are near 1, it saves their digits.
    """
    c0 = c1 = c2 = d0 = d1 = d2 = every_lane(0.0)
    shift = minimum(maximum((alpha - state.unit) * 1e100, 0.0), 1.0)
    mean, y, weights = rows.fisher, rows.y, rows.weights
    for i in range(rows.count):
        value, _, first, second = _term(alpha * mean[i], shift)
        c, d = weights[i] * y[i], weights[i]
        c0, c1, c2 = c0 + c * value, c1 + c * first, c2 + c * second
        d0, d1, d2 = d0 + d * value, d1 + d * (first + shift - value), d2 + d * (second - shift)
    for k in range(state.n_x):
        value, _, first, second = _term(alpha * state.x[k], shift)
        c = state.x_weights[k]
        c0, c1, c2 = c0 - c * value, c1 - c * first, c2 - c * second
    for k in range(state.n_z):
        value, share, first, second = _term(alpha * state.z[k], shift)
        d, u = state.z_weights[k], alpha * share
        c, v = d * (state.z[k] - 0.5), u * u
        c0 -= c * value + d * (u * (1 / 12 - v * (1 / 360 - v * (1 / 1260 - v * (1 / 1680)))) - state.z[k])
        tail = d * u * share * (1 / 12 - v * (1 / 120 - v * (1 / 252 - v * (1 / 240))))
        c1 = c1 - c * first - tail
        c2 = c2 - c * second + 2 * (1 - share) * tail + d * u * v * share * share / 60
        d0, d1, d2 = d0 - d * value, d1 - d * (first + shift - value), d2 - d * (second - shift)
    return c0 + d0 / alpha, c1 + d1 / alpha, c2 + (d2 - 2 * d1) / alpha


def _differentiate(state: Dispersion, rows: LinearPredictors) -> None:
    """Newton's method in log(alpha + unit), in which the loss is nearly convex; then the slopes there."""
    eta, mean, y, weights, unit = rows.eta, rows.fisher, rows.y, rows.weights, state.unit
    least, loss, mass, longest = NEGLIGIBLE * unit, every_lane(0.0), every_lane(0.0), 2.0
    for i in range(rows.count):
        mean[i] = exp(eta[i])
        loss -= weights[i] * y[i] * eta[i]
    for lane in range(LANES):
        if not least <= as_floats(state.alpha)[lane] < LARGEST_ALPHA:  # a first call, or a wild one before
            as_floats(state.alpha)[lane] = 0.3
    alpha, rest = state.alpha[0], every_lane(math.nan)
    for _ in range(MOST_NEWTON_STEPS):
        value, slope, curvature = _in_alpha(state, rows, alpha)
        jacobian = 1 + unit / alpha
        slope, curvature = slope * jacobian, (curvature * jacobian + slope) * jacobian
        step = (0 - slope) / maximum(curvature, 1e-300)
        moved = alpha + (alpha + unit) * (exp(minimum(maximum(step, -longest), longest)) - 1)
        moved = minimum(maximum(moved, least), LARGEST_ALPHA)
        state.step[0] = (moved - alpha) / (alpha + unit)
        alpha, longest = moved, max(0.9 * longest, 0.1)
        if settled(state.step, rows.fits):
            rest = value + 0.5 * slope * state.step[0]
            break
    state.alpha[0] = alpha
    alpha = alpha * minimum((alpha - least) * 1e300, 1.0) + 0 * rest  # the least is 0, and a failure is NaN
    for i in range(rows.count):
        share = 1 / (1 + alpha * mean[i])
        information = weights[i] * mean[i] * share
        eta[i], mass = information - weights[i] * y[i] * share, mass + information
        rows.fisher[i] = information if rows.wants_fisher else information * (1 + alpha * y[i]) * share
    rows.totals[0] += loss + rest
    rows.totals[1] += mass


def _differentiate_at_alpha(state: Dispersion, rows: LinearPredictors) -> None:
    """As `by_curvatures`, with each lane's alpha given.

    `sums` gets the loss's slope in log(alpha). Then come the sum, and the sum of squares, of the share of
    each row's variance that is due to alpha.
    """
    eta, mean, y, weights, alpha = rows.eta, rows.fisher, rows.y, rows.weights, state.alpha[0] + 1e-100
    loss = mass = squares = every_lane(0.0)
    for i in range(rows.count):
        mean[i] = exp(eta[i])
        loss -= weights[i] * y[i] * eta[i]
    value, state.sums[0], _ = _in_alpha(state, rows, alpha)
    for i in range(rows.count):
        share = 1 / (1 + alpha * mean[i])
        information = mean[i] * share
        eta[i] = weights[i] * (information - y[i] * share)
        rows.fisher[i] = weights[i] * information * (1 + alpha * y[i]) * share
        rows.directions[i] = rows.fisher[i] * (2 * share - 1)
        mass, squares = mass + weights[i] * information, squares + weights[i] * information * information
    state.sums[1], state.sums[2] = alpha * mass, alpha * alpha * squares
    rows.totals[0] += loss + value
    rows.totals[1] += mass
