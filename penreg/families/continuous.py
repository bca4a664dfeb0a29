"""Families whose loss depends on y - eta alone: squared error, Huber's loss and the pinball loss."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any, NamedTuple, Self

import numpy as np

from penreg import checks
from penreg.compiled.vectors import exp, log, maximum, minimum
from penreg.families.base import Family, Outcome, Target
from penreg.families.classes import LEAST_LOG_PROBABILITY


@dataclass(frozen=True)
class Gaussian(Family):
    name = "gaussian"
    link = "identity"
    quadratic = True
    location = True
    estimates_scale = True
    statsmodels_model = "OLS"
    response_range = (-np.inf, np.inf)

    def encode(self, outcome: Outcome, classes: tuple[Any, ...] | None) -> np.ndarray:
        return self.numbers(outcome, several=True)

    def start(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return eta

    def pointwise(self, y: Any, eta: Any) -> tuple[Any, Any, Any]:
        error = eta - y
        return error, 1 + 0 * error, 0.5 * error * error

    def curvatures(self, y: Any, slope: Any, information: Any) -> tuple[Any, Any]:
        return information, 0 * information

    def log_likelihood(self, target: Target, eta: np.ndarray, scale: float) -> float:
        log_weights = 0.0 if target.weights is None else len(eta) * np.log(target.weights).sum()
        return (
            float(log_weights - eta.size * np.log(2 * np.pi * scale) - self.deviance(target, eta) / scale) / 2
        )


# Losses that grow only linearly with a large residual: Huber's, and the smoothed pinball loss.


NORMAL = NormalDist()
EFFICIENT = 1.345  # standard deviations: the delta that keeps 95% efficiency under normal noise
# Where the loss is straight, its curvature is taken as this share of the secant's, to keep steps finite.
LEAST_CURVATURE = 1e-3
MOST_PILOTS = 8
SMOOTHING_COST = 0.01  # the share of the pinball loss that the default bandwidth may lose


class PilotResiduals(NamedTuple):
    """What a pilot fit says about the residuals."""

    response: np.ndarray
    residuals: np.ndarray
    scale: float  # their robust standard deviation
    aspect: float  # columns for each row
    tied: float  # the share of the commonest response


@dataclass(frozen=True)
class Robust(Family):
    scale: float | None = field(default=None, init=False, repr=False)  # of the noise, as a normal's SD
    centre: float | None = field(default=None, init=False, repr=False, compare=False)

    link = "identity"
    location = True
    response_range = (-np.inf, np.inf)

    @property
    def level(self) -> float:
        """The quantile that a constant fit is near."""
        return 0.5

    def learn(self, pilot: Any) -> Self:
        if self.centre is not None or (dataset := pilot.dataset) is None:
            return self
        y = dataset.y[0]
        if dataset.offset is not None:
            y = y - dataset.offset + np.average(dataset.offset, weights=dataset.weights)
        known = self if self.scale is not None else self._scaled(_pilot_fit(pilot, y), dataset.weights)
        return known.having(centre=weighted_quantile(y, dataset.weights, self.level))

    def _scaled(self, fit: PilotResiduals, weights: np.ndarray | None) -> Self:
        raise NotImplementedError

    def fold_strata(self, y: np.ndarray) -> np.ndarray:
        """Outliers are graded by size. Shared out evenly, they add less to the differences between folds."""
        sizes = np.abs(y[0] - np.median(y[0]))
        far = sizes > 6 * np.median(sizes)
        edges = np.quantile(sizes[far], np.linspace(0, 0.9, 10)) if far.any() else []
        return np.searchsorted(edges, sizes, side="right")

    def start(self, mean: np.ndarray) -> np.ndarray:
        return mean if self.centre is None else np.array([self.centre])

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return eta


@dataclass(frozen=True)
class Huber(Robust):
    """Least squares that outliers in the response cannot drag far.

    The loss is ``r**2 / 2`` up to ``abs(r) = delta``, and linear beyond.

    Parameters
    ----------
    delta : float, optional
        In the response's units. By default, 1.345 robust standard deviations of a pilot fit's residuals.

    Notes
    -----
    With the default delta, a change of the response's units only rescales the answer. The exceptions are
    those of the gaussian family: a penalty that mixes a ridge part with another, and `heaviside`.

    The robust standard deviation is `scale` in `family_params`. Its pilot fit is a Huber lasso at a lambda
    proportional to the scale, repeated until the scale converges. It is the median absolute deviation,
    adjusted for ties: if a share t of the rows has the commonest response, the (1 + t) / 2 quantile replaces
    the median. The likelihood behind AIC and BIC holds that scale fixed along the path.

    Outliers inflate the standard error of the CV score, so `select="1se"` misses effects: keep the default
    rule. Neither this loss nor the quantile's resists outliers in a predictor.

    Examples
    --------
    >>> diabetes = penreg.datasets.load("diabetes")
    >>> family = penreg.families.Huber(delta=50)
    >>> penreg.lasso("progression ~ .", diabetes, family=family).fit(lambda_=15).selected
    ['bmi', 'ltg']
    """

    delta: float | None = None

    name = "huber"
    title = "Huber"
    curvature = 1.0

    def __post_init__(self) -> None:
        if self.delta is not None:
            object.__setattr__(self, "delta", checks.number("delta", self.delta, above=0))

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return "delta", "scale"

    @property
    def detail(self) -> str:
        return f"delta {self.delta:.4g}"

    @property
    def why_in_memory(self) -> str | None:
        return None if self.delta else "its default delta rests on a median, which needs all the rows at once"

    @property
    def dispersion(self) -> float:
        """The clipped residual's variance over its mean slope, under normal noise (Ronchetti, 1985)."""
        if self.scale is None or self.delta is None or math.isnan(self.scale):
            return math.nan
        k = min(max(self.delta / self.scale, 1e-6), 30.0)
        inside = math.erf(k / math.sqrt(2))
        ratio = (inside - 2 * k * NORMAL.pdf(k) + k * k * (1 - inside)) / inside
        return self.scale**2 * ratio * min(self.delta / self.scale / k, 1.0)

    def _scaled(self, fit: PilotResiduals, weights: np.ndarray | None) -> Self:
        return self.having(delta=self.delta or EFFICIENT * fit.scale, scale=fit.scale)

    def pointwise(self, y: Any, eta: Any) -> tuple[Any, Any, Any]:
        error, delta = eta - y, self.delta
        clipped = minimum(maximum(error, 0 - delta), delta)  # type: ignore[operator]
        share = delta / maximum(maximum(error, 0 - error), delta)  # exactly 1 where the loss is quadratic
        curvature = maximum(1 + (share - 1) * 1e17, LEAST_CURVATURE * share)
        return clipped, curvature, clipped * (error - 0.5 * clipped)

    def log_likelihood(self, target: Target, eta: np.ndarray, scale: float) -> float:
        """Of the density in proportion to exp(-loss / dispersion)."""
        root = math.sqrt(self.dispersion)
        k = (self.delta or math.nan) / root
        area = root * (math.sqrt(2 * math.pi) * math.erf(k / math.sqrt(2)) + 2 * math.exp(-k * k / 2) / k)
        return float(-self.deviance(target, eta) / (2 * root**2) - target.total(0 * eta + math.log(area)))

    def settings(self) -> dict[str, Any]:
        return {"delta": self.delta}


@dataclass(frozen=True)
class Quantile(Robust):
    """A quantile of the response, such as its median, in place of its mean.

    The pinball loss is smoothed by convolution with a logistic density (He, Pan, Tan and Zhou, 2023).

    Parameters
    ----------
    tau : float, default 0.5
        The quantile, between 0 and 1.
    bandwidth : float, optional
        The scale of that density, in the response's units. By default it follows the residuals of a pilot
        fit, and is so small that the pinball loss ends within about 1% of its exact minimum.

    Notes
    -----
    With bandwidth h the loss is `tau r + h log(1 + exp(-r / h))`. The KKT residual and the deviance are for
    that loss.

    The default h comes from the pilot fit that `Huber` uses, and is a few hundredths of the noise's
    standard deviation. It is narrower, and the fit slower, when rows are few for each column or tau is
    extreme. With more columns than rows, `Quantile(tau, bandwidth=h)` with h a quarter of that deviation is
    much faster.

    With few rows, an outer quantile lies a little towards the middle. Fits at different tau may cross.

    Examples
    --------
    >>> diabetes = penreg.datasets.load("diabetes")
    >>> res = penreg.lasso("progression ~ .", diabetes, family=penreg.families.Quantile(0.9)).fit()
    >>> print((res.resid <= 0).mean().round(1))
    0.9
    """

    tau: float = 0.5
    bandwidth: float | None = None

    name = "quantile"
    why_in_memory = "its scale rests on a quantile of the residuals, which needs all the rows at once"

    def __post_init__(self) -> None:
        object.__setattr__(self, "tau", checks.number("tau", self.tau, above=0, below=1))
        if self.bandwidth is not None:
            object.__setattr__(self, "bandwidth", checks.number("bandwidth", self.bandwidth, above=0))

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return "bandwidth", "scale"

    @property
    def level(self) -> float:
        return self.tau

    @property
    def detail(self) -> str:
        return f"tau {self.tau:g}"

    @property
    def curvature(self) -> float:
        """The density of normal noise at the quantile."""
        return NORMAL.pdf(NORMAL.inv_cdf(self.tau)) / (self.scale or math.nan)

    @property
    def dispersion(self) -> float:
        """As in the likelihood ratio test of Koenker and Machado (1999)."""
        return self.tau * (1 - self.tau) / self.curvature

    def _scaled(self, fit: PilotResiduals, weights: np.ndarray | None) -> Self:
        # Where the response piles up at a bound, a constant can fit this quantile better than the pilot.
        found = [self._bandwidth(each, fit, weights) for each in (fit.residuals, fit.response)]
        bandwidth, scale = np.min(found, axis=0).tolist()
        return self.having(bandwidth=self.bandwidth or bandwidth, scale=scale)

    def _bandwidth(
        self, values: np.ndarray, fit: PilotResiduals, weights: np.ndarray | None
    ) -> tuple[float, float]:
        """The bandwidth h that costs SMOOTHING_COST on these residuals, and their scale.

        The cost is at most the duality gap, to which a residual r adds |r| / (1 + exp(|r| / h)).
        """
        residuals = values - weighted_quantile(values, weights, self.tau)
        reach = 6 * max(fit.scale, weighted_quantile(np.abs(residuals), weights, 0.5))
        residuals = residuals.clip(-reach, reach)  # or outliers would widen it
        density = NORMAL.pdf(NORMAL.inv_cdf(self.tau))
        loss = float(np.average(self.pinball(residuals), weights=weights)) or density * fit.scale
        # With few rows on the thinner side for each column, the least loss is far below the pilot's.
        allowed = SMOOTHING_COST * loss / min(1 + fit.aspect / min(self.tau, 1 - self.tau), 4)
        sizes, bandwidth = np.abs(residuals), loss / density / 16
        for _ in range(0 if self.bandwidth else 5):
            gap = np.average(sizes / (1 + np.exp(np.minimum(sizes / bandwidth, 700))), weights=weights)
            gap += 0.28 * bandwidth * (min(fit.aspect, 0.5) + fit.tied)  # from rows fitted exactly
            bandwidth *= float(allowed / gap) ** 0.7  # the gap grows as h to h squared
        return bandwidth, loss / density

    def for_errors(self, n_rows: int) -> Self:
        """The curvature is a kernel estimate of the noise's density, which needs a wider bandwidth."""
        assert self.bandwidth and self.scale
        thinner = 2 * min(self.tau, 1 - self.tau) * n_rows
        return self.having(bandwidth=max(self.bandwidth, 2 * self.scale * thinner ** (-1 / 3)))

    def pinball(self, residuals: np.ndarray) -> np.ndarray:
        return np.maximum(self.tau * residuals, (self.tau - 1) * residuals)

    def pointwise(self, y: Any, eta: Any) -> tuple[Any, Any, Any]:
        residual, width = y - eta, self.bandwidth
        inverse = 1 / width  # type: ignore[operator]
        capped = minimum(residual * inverse, -LEAST_LOG_PROBABILITY)
        odds = exp(maximum(capped, LEAST_LOG_PROBABILITY))
        distance = maximum(residual, 0 - residual) * inverse + 1
        below = 1 / (1 + odds)
        slope = below - self.tau
        least = 2 * LEAST_CURVATURE * maximum(slope, 0 - slope) / distance
        curvature = inverse * maximum(odds * below * below, least)
        return slope, curvature, width * (log(1 + odds) - capped) + self.tau * residual

    def log_likelihood(self, target: Target, eta: np.ndarray, scale: float) -> float:
        """Of the asymmetric Laplace density, with the smoothed loss in place of the pinball's."""
        peak = target.total(0 * eta + math.log(self.curvature))
        return float(peak - self.deviance(target, eta) / (2 * self.dispersion))

    def settings(self) -> dict[str, Any]:
        return {"tau": self.tau, "bandwidth": self.bandwidth}


def weighted_quantile(values: np.ndarray, weights: np.ndarray | None, level: float) -> float:
    """The least value with that share of the weight at or below it."""
    level *= 1 - 1e-12  # rounding must not decide an exact tie
    if weights is None:
        rank = min(int(level * len(values)), len(values) - 1)
        return float(np.partition(values, rank)[rank])
    order = np.argsort(values)
    totals = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(totals, level * totals[-1])]])


def _pilot_fit(pilot: Any, y: np.ndarray) -> PilotResiduals:
    """By Huber's lasso at a lambda in step with the scale, until that settles (Sun and Zhang, 2012)."""
    weights, (n, p) = pilot.dataset.weights, pilot.shape()
    shares = np.bincount(np.unique(pilot.dataset.y[0], return_inverse=True)[1], weights)
    tied = min(shares.max() / shares.sum(), 1 - 1e-9)

    def spread(values: np.ndarray) -> float:
        """The median absolute deviation, among the rows beyond those that share the commonest response."""
        sizes, level = np.abs(values - weighted_quantile(values, weights, 0.5)), (1 + tied) / 2
        return weighted_quantile(sizes, weights, level) / NORMAL.inv_cdf((1 + level) / 2)

    centre = weighted_quantile(y, weights, 0.5)
    residuals, scale = y - centre, spread(y)
    if not scale > 0:  # the response is constant, and any scale serves
        return PilotResiduals(y, residuals, 1.0, p / n, tied)
    # A clipped residual's SD is 0.84 of the noise's. About sqrt(n) / 2 idle columns pass this threshold.
    threshold = 0.84 * NORMAL.inv_cdf(1 - min(math.sqrt(n) / (4 * p), 0.25)) / math.sqrt(n)
    least = 1e-6 * scale
    for _ in range(MOST_PILOTS):
        before, family = scale, Huber(EFFICIENT * scale).having(scale=scale, centre=centre)
        residuals, selected = pilot.residuals(family, threshold * scale)
        residuals *= math.sqrt(n / max(n - selected - 1, n / 4))
        scale = max(spread(residuals), least)
        shrinkage = selected * (threshold * before) ** 2  # what the penalty adds to the residuals' variance
        if scale > 0.9 * before or (scale > before / 2 and shrinkage < 0.1 * scale**2):
            break
    return PilotResiduals(y, residuals, scale, p / n, tied)
