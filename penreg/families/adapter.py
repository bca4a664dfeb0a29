"""Any statsmodels family object, as a penreg family."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from penreg.compiled.structs import Failures
from penreg.families.base import (
    BOUNDED_LINKS,
    Family,
    LinearPredictors,
    Outcome,
    Target,
    interpret,
)
from penreg.families.classes import Binomial, entropy

# The numbers that, with its class, make a statsmodels family or link.
FAMILY_SETTINGS: dict[str, tuple[str, ...]] = {
    "NegativeBinomial": ("alpha",),
    "Tweedie": ("var_power", "eql"),
}
LINK_SETTINGS: dict[str, tuple[str, ...]] = {"Power": ("power",), "NegativeBinomial": ("alpha",)}
STEP = 1e-3  # in eta: a second difference then has about seven digits
LEAST_MEAN = 1e-100  # fits a zero as well as any, and its variance does not underflow


@dataclass(frozen=True)
class Adapted(Family):
    source: Any

    compiled = False
    canonical = False
    statsmodels_model = "GLM"

    @property
    def response_range(self) -> tuple[float, float] | None:  # type: ignore[override]
        if self._is("Binomial"):
            return None
        return (-np.inf if self._is("Gaussian") or self._power == 0 else 0.0), np.inf

    def statsmodels_family(self) -> Any:
        return self.source

    @property
    def name(self) -> str:  # type: ignore[override]
        return type(self.source).__name__

    @property
    def link(self) -> str:  # type: ignore[override]
        return type(self.source.link).__name__.lower()

    @property
    def estimates_scale(self) -> bool:  # type: ignore[override]
        # At power 1, statsmodels divides Poisson's log-likelihood by the scale, which favours the worst fit.
        return not (self._is("Binomial", "Poisson", "NegativeBinomial") or self._power == 1)

    @property
    def _power(self) -> float | None:
        return getattr(self.source, "var_power", None)

    def _is(self, *names: str) -> bool:
        return any(kind.__name__ in names for kind in type(self.source).__mro__)

    def encode(self, outcome: Outcome, classes: tuple[Any, ...] | None) -> np.ndarray:
        y, power = self.numbers(outcome), self._power or 0
        cure = f'The {self.name} family cannot produce them; use family="gaussian" or another that can.'
        if self._is("Gamma", "InverseGaussian") or power >= 2:
            outcome.refuse_rows(y[0] <= 0, "values that are not positive", cure)
        elif self._is("Poisson", "NegativeBinomial") or power >= 1:
            outcome.refuse_rows(y[0] < 0, "negative values", cure)
        return y

    def start(self, mean: np.ndarray) -> np.ndarray:
        start = self.source.link(mean)
        if not np.isfinite(self._valid_mean(mean, start)).all() or not np.allclose(
            self.mean(start), mean, atol=0
        ):
            raise ValueError(
                f"The {self.link} link cannot reach the response's mean, {mean[0]:g}. Use another link."
            )
        return start

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return self.source.link.inverse(eta)

    def _valid_mean(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        """NaN outside the family's range. statsmodels would clip there, and hide a step gone too far."""
        mu = self.mean(eta)
        if self._is("Gaussian") or self._power == 0:
            return mu
        return np.where(mu > LEAST_MEAN, mu, np.where((y == 0) & (mu >= 0), LEAST_MEAN, np.nan))

    def variance(self, mu: np.ndarray) -> np.ndarray:
        if self._is("NegativeBinomial"):  # statsmodels clips this one, which flattens the loss at a tiny mean
            return mu + self.source.alpha * mu * mu
        return self.source.variance(mu)

    def evaluate(self, target: Target, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return *self.derivatives(target, eta, True), self.deviance(target, eta) / 2

    def bind_curvatures(self, rows: LinearPredictors, target: Target, failures: Failures) -> None:
        """Under a link whose predictor has no units, the derivatives are differences of the slope.

        Where the loss is not convex, and under other links, the Fisher weights stand in.
        """
        self.bind(rows, target, failures)
        own = weakref.proxy(rows)

        def differentiate() -> None:
            eta = own.lanes("eta").copy()
            interpret(self, target, own)
            if own.wants_fisher:
                return
            with np.errstate(all="ignore"):
                above, below = (self.derivatives(target, eta + step, False)[0] for step in (STEP, -STEP))
            second, third = (above - below) / (2 * STEP), (above + below - 2 * own.lanes("eta")) / STEP**2
            is_convex = second > 1e-3 * own.lanes("fisher")
            own.lanes("directions")[:] = np.where(is_convex, third, 0.0)
            np.copyto(own.lanes("fisher"), second, where=is_convex)

        if self.link in BOUNDED_LINKS:
            rows.delegate(failures, interpret=differentiate)

    def derivatives(self, target: Target, eta: np.ndarray, curvature: bool) -> tuple[np.ndarray, Any]:
        mu, rise = self._valid_mean(target.y, eta), self.source.link.inverse_deriv(eta)
        rise = np.where(mu == LEAST_MEAN, 0.0, rise)
        ratio = rise / self.variance(mu)
        return target.weigh((mu - target.y) * ratio), target.weigh(rise * ratio) if curvature else None

    def deviance(self, target: Target, eta: np.ndarray) -> np.ndarray:
        weights = 1.0 if target.weights is None else target.weights
        means = self._valid_mean(target.y, eta)
        sums = [self.source.deviance(target.y[0], mu, weights) for mu in means.reshape(-1, eta.shape[-1])]
        return np.reshape(sums, eta.shape[:-2])

    def log_likelihood(self, target: Target, eta: np.ndarray, scale: float) -> float:
        weights = 1.0 if target.weights is None else target.weights
        with np.errstate(all="ignore"):  # a criterion that is not finite is refused where it would choose
            mu = self._valid_mean(target.y[0], eta[0])
            return float(self.source.loglike(target.y[0], mu, weights, scale=scale))

    def settings(self) -> dict[str, Any]:
        from statsmodels.genmod import families

        return {
            "family": _to_record(self.source, families, FAMILY_SETTINGS),
            "link": _to_record(self.source.link, families.links, LINK_SETTINGS),
        }


@dataclass(frozen=True)
class AdaptedBinomial(Adapted, Binomial):  # type: ignore[override]
    """A binomial family with another link, such as the probit."""

    bind = Family.bind
    classes = Binomial.classes
    loss_offset = Family.loss_offset
    encode = Binomial.encode
    log_likelihood = Binomial.log_likelihood

    def start(self, mean: np.ndarray) -> np.ndarray:
        Binomial.start(self, mean)
        return super().start(mean)

    def derivatives(self, target: Target, eta: np.ndarray, curvature: bool) -> tuple[np.ndarray, Any]:
        _, _, gain, drop = log_probabilities(self.source.link, eta)
        slope = (1 - target.y) * drop - target.y * gain
        return target.weigh(slope), target.weigh(gain * drop) if curvature else None

    def deviance(self, target: Target, eta: np.ndarray) -> np.ndarray:
        success, failure, _, _ = log_probabilities(self.source.link, eta)
        return 2 * target.total(entropy(target.y) - target.y * success - (1 - target.y) * failure)


def adapt(source: Any) -> Family:
    return AdaptedBinomial(source) if Adapted(source)._is("Binomial") else Adapted(source)


def from_settings(family: dict[str, Any], link: dict[str, Any]) -> Family:
    from statsmodels.genmod import families

    made = _from_record(link, families.links, families.links.Link)
    return adapt(_from_record(family, families, families.Family, link=made, check_link=False))


def _to_record(value: Any, module: Any, settings: dict[str, tuple[str, ...]]) -> dict[str, Any]:
    name = type(value).__name__
    if getattr(module, name, None) is not type(value) or name == "CDFLink":
        raise ValueError(
            f"A fit with a {name} of your own cannot be saved; only statsmodels' families and links can."
        )
    return {"class": name, **{key: np.asarray(getattr(value, key)).item() for key in settings.get(name, ())}}


def _from_record(record: dict[str, Any], module: Any, base: type, **more: Any) -> Any:
    settings = dict(record)
    kind = getattr(module, settings.pop("class"), None)
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise ValueError(f"{record['class']!r} is not one of statsmodels' families or links.")
    return kind(**settings, **more)


# Both tails of a statsmodels link for a binary response.
#
# statsmodels works from the mean and clips it near 0 and 1, so a badly fitted row gets no slope, as if it
# were fitted. For the complementary log-log link that happens at a predictor of only 3.6.


class LogProbabilities(NamedTuple):
    log_success: np.ndarray
    log_failure: np.ndarray
    gain: np.ndarray  # the slope of log_success in eta
    drop: np.ndarray  # minus that of log_failure


def log_probabilities(link: Any, eta: np.ndarray) -> LogProbabilities:
    """NaN where the link leaves the range from 0 to 1."""
    # A subclass is known by the inverse that it inherits, so one that has its own is not mistaken.
    return _TAILS.get(link.inverse.__qualname__, _from_mean)(link, eta)


def _from_mean(link: Any, eta: np.ndarray) -> LogProbabilities:
    mu, rise = link.inverse(eta), link.inverse_deriv(eta)
    mu = np.where((mu >= 0) & (mu <= 1), np.clip(mu, 1e-300, 1 - 1e-16), np.nan)
    return LogProbabilities(np.log(mu), np.log1p(-mu), rise / mu, rise / (1 - mu))


def _logit(link: Any, eta: np.ndarray) -> LogProbabilities:
    success, failure = -np.logaddexp(0, -eta), -np.logaddexp(0, eta)
    return LogProbabilities(success, failure, np.exp(failure), np.exp(success))


def _from_distribution(link: Any, eta: np.ndarray) -> LogProbabilities:
    success, failure, density = link.dbn.logcdf(eta), link.dbn.logsf(eta), link.dbn.logpdf(eta)
    return LogProbabilities(success, failure, np.exp(density - success), np.exp(density - failure))


def _complementary_log_log(link: Any, eta: np.ndarray) -> LogProbabilities:
    rate = np.exp(np.clip(eta, -700, 700))
    success = -np.expm1(-rate)
    return LogProbabilities(np.log(success), -rate, rate * np.exp(-rate) / success, rate)


def _log_log(link: Any, eta: np.ndarray) -> LogProbabilities:
    failure, success, drop, gain = _complementary_log_log(link, -eta)
    return LogProbabilities(success, failure, gain, drop)


_TAILS = {
    "Logit.inverse": _logit,
    "CDFLink.inverse": _from_distribution,
    "CLogLog.inverse": _complementary_log_log,
    "LogLog.inverse": _log_log,
}
