"""The documented losses, written plainly and with none of the package's code.

A linear predictor `eta` is rows by outputs. `loss` is half the weighted deviance, up to a constant
for Cox; `slope` is its gradient in eta; `hessian` is its Fisher information in eta, flattened.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, ndtr, ndtri


def x_log_ratio(a, b):
    return a * np.log(np.where(a > 0, a / np.maximum(b, 1e-300), 1.0))


class Likelihood:
    curvature = None  # a constant that stands in for the information, in rescaling

    def hessian(self, rows, eta):
        return np.diag(self.information(rows, eta).ravel())


@dataclass(frozen=True)
class Glm(Likelihood):
    mean: Callable  # of eta
    rise: Callable  # the mean's derivative
    variance: Callable  # of the mean
    half_deviance: Callable  # of y and the mean

    def loss(self, rows, eta):
        return (rows.w @ self.half_deviance(rows.y.reshape(eta.shape), self.mean(eta))).sum()

    def slope(self, rows, eta):
        return rows.w[:, None] * (self.mean(eta) - rows.y.reshape(eta.shape)) * self._ratio(eta)

    def information(self, rows, eta):
        return rows.w[:, None] * self.rise(eta) * self._ratio(eta)

    def _ratio(self, eta):
        return self.rise(eta) / self.variance(self.mean(eta))


class Logistic(Glm):
    def _ratio(self, eta):
        return 1.0  # exactly, also where the mean rounds to 1


class Counts(Glm):
    """A log link, with `variance` given per unit of the mean, which may underflow."""

    def _ratio(self, eta):
        return 1 / self.variance(self.mean(np.maximum(eta, -700)))


class Softmax(Likelihood):
    def mean(self, eta):
        odds = np.exp(eta - eta.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def loss(self, rows, eta):
        return -rows.w @ np.log(self.mean(eta)[np.arange(len(eta)), rows.y])

    def slope(self, rows, eta):
        return rows.w[:, None] * (self.mean(eta) - np.eye(eta.shape[1])[rows.y])

    def information(self, rows, eta):
        return rows.w[:, None] * self.mean(eta) * (1 - self.mean(eta))

    def hessian(self, rows, eta):
        chances = self.mean(eta)
        own = chances[:, :, None] * (np.eye(eta.shape[1]) - chances[:, None, :])
        return np.einsum("ij,ikl->ikjl", np.diag(rows.w), own).reshape(eta.size, eta.size)


@dataclass(frozen=True)
class PartialLikelihood(Likelihood):
    efron: bool
    mean = staticmethod(np.exp)

    def _lingering(self, rows, time, same):
        """Fine and Gray's weight, at each event, of the rows that a competing event (status 2) has ended."""
        stop, status = rows.y[:, -2:].T
        if not (status == 2).any():
            return 0.0
        strata = np.zeros(len(stop)) if rows.strata is None else rows.strata
        alike = strata[:, None] == strata
        lost = (alike & (stop == stop[:, None])) @ (rows.w * (status == 0))
        stays = 1 - lost / np.maximum((alike & (stop >= stop[:, None])) @ rows.w, 1e-300)
        first = ~np.tril(alike & (stop == stop[:, None]), -1).any(axis=1)
        followed = np.where(alike & first & (stop < stop[:, None]), stays, 1).prod(axis=1)
        at_event = followed[(status == 1) * rows.w > 0, None]
        return (same & (status == 2) & (stop < time)) * at_event / np.maximum(followed, 1e-300)

    def _shares(self, rows, eta):
        """For each event: its weight, each row's share of its denominator, and that denominator's log."""
        stop, event = rows.y[:, -2], (rows.y[:, -1] == 1) * rows.w > 0
        start = rows.y[:, 0] if rows.y.shape[1] == 3 else np.full(len(stop), -np.inf)
        strata = np.zeros(len(stop)) if rows.strata is None else rows.strata
        time, same = stop[event, None], strata[event, None] == strata
        at_risk, tied = same & (start < time) & (time <= stop), same & event & (stop == time)
        count, earlier = tied.sum(axis=1), np.tril(tied[:, event], -1).sum(axis=1)
        present = at_risk + self._lingering(rows, time, same) - self.efron * (earlier / count)[:, None] * tied
        logs = np.where(present * rows.w > 0, eta[:, 0], -np.inf)
        largest = logs.max(axis=1)
        risks = present * rows.w * np.exp(logs - largest[:, None])
        totals = risks.sum(axis=1)
        return tied @ rows.w / count, risks / totals[:, None], np.log(totals) + largest

    def loss(self, rows, eta):
        masses, _, logs = self._shares(rows, eta)
        return masses @ logs - (rows.w * (rows.y[:, -1] == 1)) @ eta[:, 0]

    def slope(self, rows, eta):
        masses, shares, _ = self._shares(rows, eta)
        return (masses @ shares - rows.w * (rows.y[:, -1] == 1))[:, None]

    def information(self, rows, eta):
        masses, shares, _ = self._shares(rows, eta)
        return (masses @ (shares * (1 - shares)))[:, None]

    def hessian(self, rows, eta):
        masses, shares, _ = self._shares(rows, eta)
        return np.diag(masses @ shares) - shares.T @ (masses[:, None] * shares)


def logistic(eta):
    return np.exp(-np.logaddexp(0, -eta))


def binomial_half_deviance(y, mu):
    return x_log_ratio(y, mu) + x_log_ratio(1 - y, 1 - mu)


class Probit(Glm):
    def slope(self, rows, eta):
        y = rows.y.reshape(eta.shape)
        return rows.w[:, None] * ((1 - y) * self._hazard(eta) - y * self._hazard(-eta))

    def information(self, rows, eta):
        return rows.w[:, None] * self._hazard(eta) * self._hazard(-eta)

    def _hazard(self, eta):
        return self.rise(eta) / np.maximum(ndtr(-eta), 1e-300)


def negative_binomial(alpha):
    def half_deviance(y, mu):
        return x_log_ratio(y, mu) - x_log_ratio(y + 1 / alpha, mu + 1 / alpha)

    return Counts(np.exp, np.exp, lambda mu: 1 + alpha * mu, half_deviance)


def full_negative_binomial(alpha):
    """With the terms in alpha, and measured from Poisson's saturated fit."""
    if alpha < 1e-7:
        return POISSON

    def half_deviance(y, mu):
        own = gammaln(y + 1 / alpha) - gammaln(1 / alpha) + y * np.log(alpha)
        return x_log_ratio(y, mu) - y - own + (y + 1 / alpha) * np.log1p(alpha * mu)

    return Counts(np.exp, np.exp, lambda mu: 1 + alpha * mu, half_deviance)


@dataclass(frozen=True)
class OfResiduals(Likelihood):
    """The functions are of y - eta."""

    value: Callable
    rise: Callable
    curvature: float
    mean = staticmethod(np.positive)

    def loss(self, rows, eta):
        return rows.w @ self.value(rows.y - eta[:, 0])

    def slope(self, rows, eta):
        return -(rows.w * self.rise(rows.y - eta[:, 0]))[:, None]

    def information(self, rows, eta):
        return self.curvature * rows.w[:, None]


def huber(delta, scale):
    def value(r):
        return np.where(abs(r) <= delta, r**2 / 2, delta * abs(r) - delta**2 / 2)

    return OfResiduals(value, lambda r: np.clip(r, -delta, delta), 1.0)


def quantile(tau, bandwidth, scale):
    return OfResiduals(
        lambda r: tau * r + bandwidth * np.logaddexp(0, -r / bandwidth),
        lambda r: tau - logistic(-r / bandwidth),
        np.exp(-(ndtri(tau) ** 2) / 2) / np.sqrt(2 * np.pi) / scale,
    )


class CumulativeLogit(Likelihood):
    """y holds the classes 0, 1, and so on."""

    def __init__(self, *cuts):
        self.cuts = np.array([-np.inf, *cuts, np.inf])

    def mean(self, eta):
        return np.diff(logistic(self.cuts - eta), axis=1)

    def _ends(self, rows, eta):
        return logistic(self.cuts[rows.y] - eta[:, 0]), logistic(self.cuts[rows.y + 1] - eta[:, 0])

    def loss(self, rows, eta):
        # The difference of two logistic functions, as a product that keeps its digits in the tails.
        low, high = self.cuts[rows.y] - eta[:, 0], self.cuts[rows.y + 1] - eta[:, 0]
        width = np.where(rows.w > 0, high - low, np.inf)
        return rows.w @ np.where(
            rows.w > 0, np.logaddexp(0, low) + np.logaddexp(0, -high) - np.log(-np.expm1(-width)), 0
        )

    def slope(self, rows, eta):
        return (rows.w * (1 - np.add(*self._ends(rows, eta))))[:, None]

    def information(self, rows, eta):
        return (rows.w * sum(end * (1 - end) for end in self._ends(rows, eta)))[:, None]


def tweedie(power):
    one, two = 1 - power, 2 - power

    def half_deviance(y, mu):
        return y**two / (one * two) - y * mu**one / one + mu**two / two

    return Counts(np.exp, np.exp, lambda mu: mu ** (power - 1), half_deviance)


GAUSSIAN = Glm(np.positive, np.ones_like, np.ones_like, lambda y, mu: (y - mu) ** 2 / 2)
BINOMIAL = Logistic(logistic, lambda eta: logistic(eta) * logistic(-eta), None, binomial_half_deviance)
PROBIT = Probit(ndtr, lambda eta: np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi), None, binomial_half_deviance)
POISSON = Glm(np.exp, np.exp, np.positive, lambda y, mu: x_log_ratio(y, mu) - y + mu)
GAMMA = Glm(np.exp, np.exp, np.square, lambda y, mu: y / mu - 1 - np.log(y / mu))
