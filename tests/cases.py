"""Simulated problems, in a form that both penreg and the independent checks can read."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import penreg
from penreg.penalties import Lasso
from tests.tables import FAMILY_NAMED, FamilyRow


@dataclass(frozen=True)
class Case:
    family: FamilyRow
    X: np.ndarray
    y: np.ndarray
    penalty: Any = Lasso()  # noqa: RUF009 (it is immutable)
    weights: Any = None
    offset: Any = None
    strata: Any = None
    penalty_factor: Any = None
    bounds: Any = None
    groups: Any = None
    within: Any = 0.0
    standardize: bool = True
    rescale: bool = True
    wants_intercept: bool = True

    but = replace

    @property
    def w(self):
        return np.ones(len(self.X)) if self.weights is None else self.weights

    @property
    def intercept(self):
        return self.wants_intercept and self.family.intercept

    def given(self, res, lambda_=None):
        """With the family's parameters as a fit found them."""
        if self.family.make is None:
            return self
        params = tuple((res if lambda_ is None else res.at(lambda_)).family_params)
        return self.but(family=self.family._replace(likelihood=self.family.make(*params), example=params))

    def rows(self, which):
        by_row = {name: getattr(self, name) for name in ("X", "y", "weights", "offset", "strata")}
        return self.but(**{name: values[which] for name, values in by_row.items() if values is not None})

    def model(self, exog=None):
        """`exog` stands in for X, to hold the same numbers in another kind of matrix."""
        names = "penalty weights offset strata penalty_factor bounds groups within standardize rescale"
        options = {name: getattr(self, name) for name in names.split()} | self.family.options
        return penreg.Model(
            self.y, self.X if exog is None else exog, intercept=self.wants_intercept, **options
        )

    def fit(self, lambda_=None, *, exog=None, **arguments):
        """By default a short path with no CV."""
        return self.model(exog).fit(lambda_, **{"n_lambdas": 12, "cv": None} | arguments)


def simulate(family, n=80, p=6, *, seed=0, density=1.0, weighted=False, with_offset=False, **settings):
    """Correlated columns of unequal sizes and centres, of which the first three matter."""
    family = FAMILY_NAMED[family] if isinstance(family, str) else family
    rng = np.random.default_rng(seed)
    sizes = rng.uniform(0.5, 2, p)
    plain = (rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))) * (rng.random((n, p)) < density)
    X = (plain + rng.uniform(-1, 1, p) * (plain != 0)) * sizes
    effects = np.array([[0.8, -0.3, 0.0], [-0.6, 0.0, 0.5], [0.4, 0.6, -0.4]])[:p, : family.outputs]
    offset = rng.normal(0, 0.3, n) if with_offset and family.takes_offset else None
    eta = plain[:, :3] @ effects + (0 if offset is None else offset[:, None])
    weights = rng.uniform(0.3, 3, n) if weighted else None
    strata = rng.integers(0, 2, n) if family.stratified else None
    y = family.draw(rng, eta[:, 0] if family.outputs == 1 else eta)
    return Case(family, X, y, weights=weights, offset=offset, strata=strata, **settings)
