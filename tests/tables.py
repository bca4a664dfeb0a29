"""The tables that drive the shared tests. A new class gets those tests by adding a row here."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from statsmodels.genmod import families

from penreg.families import FineGray, Quantile, Tweedie
from penreg.penalties import MCP, SCAD, ElasticNet, Heaviside, Lasso, Ridge
from tests import likelihoods

PENALTIES = [
    Lasso(),
    Ridge(),
    ElasticNet(l1_ratio=0.3),
    MCP(),
    MCP(r=0.5),
    MCP(r=1.0),
    MCP(r=2.0, l1_ratio=0.6),
    SCAD(),
    SCAD(r=2.1, l1_ratio=0.8),
    Heaviside(),
    Heaviside(theta=-0.5, delta=4.0),
    Heaviside(two_sided=True),
    Heaviside(theta=0.3, delta=3.0, two_sided=True),
]


class FamilyRow(NamedTuple):
    name: str
    options: dict  # as a user gives them
    likelihood: likelihoods.Likelihood
    draw: Callable  # a response, from a generator and a linear predictor
    outputs: int = 1
    takes_offset: bool = True
    stratified: bool = False
    make: Callable | None = None  # the likelihood from `family_params`, for a family that has them
    example: tuple = ()  # those of `likelihood`
    estimates: bool = False  # they minimize the loss at each lambda

    @classmethod
    def with_params(cls, name, family, make, example, draw, **more):
        return cls(name, {"family": family}, make(*example), draw, make=make, example=example, **more)

    @property
    def survival(self):
        return isinstance(self.likelihood, likelihoods.PartialLikelihood)

    @property
    def intercept(self):
        return not isinstance(self.likelihood, likelihoods.PartialLikelihood | likelihoods.CumulativeLogit)

    def __repr__(self):
        return self.name


def measurements(rng, eta):
    return 2 + rng.normal(eta)


def with_outliers(rng, eta):
    return 2 + eta + rng.standard_t(3, len(eta))


def ratings(rng, eta):
    return np.digitize(rng.logistic(eta), [-1, 0, 1.2])


def overdispersed_counts(rng, eta):
    return rng.poisson(rng.gamma(2, np.exp(eta))).astype(float)


def coin_flips(rng, eta):
    return rng.binomial(1, likelihoods.logistic(eta)).astype(float)


def proportions(rng, eta):
    return rng.binomial(4, likelihoods.logistic(eta)) / 4


def counts(rng, eta):
    return rng.poisson(np.exp(0.5 + eta)).astype(float)


def amounts(rng, eta):
    return rng.gamma(3, np.exp(eta))


def claims(rng, eta):
    return rng.gamma(counts(rng, eta))


def classes(rng, eta):
    return rng.gumbel(eta).argmax(axis=1)


def tied_times(rng, eta):
    return np.column_stack([np.ceil(8 * rng.exponential(np.exp(-eta))), rng.random(len(eta)) < 0.7])


def late_entries(rng, eta):
    (duration, event), start = tied_times(rng, eta).T, rng.integers(0, 4, len(eta))
    return np.column_stack([start, start + duration, event])


def competing_times(rng, eta):
    times, event = tied_times(rng, eta).T
    return np.column_stack([times, event * rng.choice([1, 1, 2], len(eta))])


EFRON, BRESLOW = likelihoods.PartialLikelihood(efron=True), likelihoods.PartialLikelihood(efron=False)

FAMILIES = [
    FamilyRow("gaussian", {"family": "gaussian"}, likelihoods.GAUSSIAN, measurements),
    FamilyRow("responses", {"family": "gaussian"}, likelihoods.GAUSSIAN, measurements, outputs=2),
    FamilyRow("binomial", {"family": "binomial"}, likelihoods.BINOMIAL, coin_flips),
    FamilyRow("proportions", {"family": "binomial"}, likelihoods.BINOMIAL, proportions),
    FamilyRow("poisson", {"family": "poisson"}, likelihoods.POISSON, counts),
    FamilyRow("gamma", {"family": "gamma"}, likelihoods.GAMMA, amounts),
    FamilyRow(
        "multinomial", {"family": "multinomial"}, likelihoods.Softmax(), classes, 3, takes_offset=False
    ),
    FamilyRow("cox", {"family": "cox"}, EFRON, tied_times),
    FamilyRow("breslow", {"family": "cox", "ties": "breslow"}, BRESLOW, late_entries, stratified=True),
    FamilyRow("late-entry", {"family": "cox"}, EFRON, late_entries, stratified=True),
    FamilyRow(
        "probit", {"family": families.Binomial(families.links.Probit())}, likelihoods.PROBIT, coin_flips
    ),
    FamilyRow(
        "negbin", {"family": families.NegativeBinomial(alpha=0.5)}, likelihoods.negative_binomial(0.5), counts
    ),
    FamilyRow("tweedie", {"family": families.Tweedie(var_power=1.5)}, likelihoods.tweedie(1.5), claims),
    FamilyRow("compiled-tweedie", {"family": Tweedie(1.3)}, likelihoods.tweedie(1.3), claims),
    FamilyRow("fine-gray", {"family": FineGray(1), "ties": "breslow"}, BRESLOW, competing_times),
    FamilyRow.with_params("huber", "huber", likelihoods.huber, (1.2, 1.0), with_outliers),
    FamilyRow.with_params(
        "quantile", Quantile(0.6), partial(likelihoods.quantile, 0.6), (0.3, 1.0), with_outliers
    ),
    FamilyRow.with_params(
        "overdispersed",
        "negative_binomial",
        likelihoods.full_negative_binomial,
        (0.5,),
        overdispersed_counts,
        estimates=True,
    ),
    FamilyRow.with_params(
        "ordinal", "ordinal", likelihoods.CumulativeLogit, (-1.0, 0.0, 1.2), ratings, estimates=True
    ),
]
FAMILY_NAMED = {row.name: row for row in FAMILIES}
