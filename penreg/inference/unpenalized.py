"""A few columns fitted without a penalty, and which combinations of them the rows cannot estimate."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from penreg.inference.curvature import Curvature
from penreg.inference.study import Study

DEPENDENT = 1e-10  # a direction with under this share of its columns' curvature is spanned by the others
# Shares of a direction's curvature at the null model. Only a coefficient that diverges loses so much.
SEPARATED, ABANDONED = 1e-9, 1e-11
MOST_STEPS = 100
SETTLED = 1e-13  # the squared length of a Newton step, in standard errors


class Unpenalized:
    """Newton's method from `start`, a linear predictor that the columns can reach.

    Coefficients are in units of each column's curvature at the null model; `units` turns them into the
    data's. `aliased` and `separated` have a column for each direction in which they are undetermined.
    """

    def __init__(self, study: Study, columns: np.ndarray, start: np.ndarray) -> None:
        self.study, self.columns, null = study, columns, study.null
        values = null.centre(study.take(columns))
        gram = null.times(values) @ values.T
        self.varies = gram.diagonal() > DEPENDENT * null.weights.sum()
        norms = np.sqrt(np.where(self.varies, gram.diagonal(), 1.0))
        self.units = np.where(self.varies, study.scale[columns] / norms, 1.0)
        roots, vectors = np.linalg.eigh(gram * np.outer(self.varies / norms, self.varies / norms))
        self.aliased = vectors[:, roots <= DEPENDENT]
        whitening = vectors[:, roots > DEPENDENT] / np.sqrt(roots[roots > DEPENDENT])
        values = (whitening.T / norms) @ values

        if study.family.quadratic:
            self.converged, self.basis, roots, vectors = (
                True,
                values,
                np.ones(len(values)),
                np.eye(len(values)),
            )
            self.at = study.curvature(null.eta + self._step(null, values, roots, vectors))
        else:
            roots, vectors = self._descend(values, start)
            self.basis = (vectors[:, roots > SEPARATED] / np.sqrt(roots[roots > SEPARATED])).T @ self.basis
        self.coefs = whitening @ (values @ null.times(null.centre((self.at.eta - null.eta)[None]))[0])
        self.separated = np.linalg.qr(whitening @ vectors[:, roots <= SEPARATED])[0]
        # `basis` is orthonormal under the Hessian, and its rows have these coefficients.
        self.whitening = whitening @ (vectors[:, roots > SEPARATED] / np.sqrt(roots[roots > SEPARATED]))

    def _descend(self, values: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the last Hessian's eigenvalues and vectors. At the null model it is the identity."""
        study, eta = self.study, start
        for _ in range(MOST_STEPS):
            self.at = at = study.curvature(eta)
            self.basis = at.centre(values)
            roots, vectors = np.linalg.eigh(at.times(self.basis) @ self.basis.T)
            step = self._step(at, self.basis, roots, vectors)
            self.converged = bool(at.times(step[None])[0] @ step <= SETTLED * study.null.dispersion)
            if self.converged:
                break
            # Under a canonical link the curvature changes too little over a short step for it to overshoot.
            if not study.family.canonical or np.abs(step).max() > 0.5:
                ceiling = study.deviance(eta) + 1e-9 * study.null.dispersion
                while step.any() and not study.deviance(eta + step) <= ceiling:
                    step = np.nan_to_num(step / 2)
            eta = eta + step
        return roots, vectors

    @staticmethod
    def _step(at: Curvature, centred: np.ndarray, roots: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Newton's, in eta. The intercept and the factors take the part that centring would remove."""
        working, live = -at.slope / at.weights, vectors[:, roots > ABANDONED]
        coefs = live @ (live.T @ (centred @ -at.slope) / roots[roots > ABANDONED])
        return coefs @ centred + (working - at.centre(working[None])[0])

    @cached_property
    def hat_root(self) -> np.ndarray:
        """Rows by the basis. Its product with its transpose is the columns' hat matrix."""
        return np.divide(self.at.times(self.basis).T, np.sqrt(self.at.weights)[:, None], order="C")

    @cached_property
    def leverage(self) -> np.ndarray:
        """Each row's, from the columns alone."""
        return np.einsum("ik,ik->i", self.hat_root, self.hat_root)

    @cached_property
    def factor_leverages(self) -> list[np.ndarray]:
        weights = self.at.weights
        return [weights / np.bincount(codes, weights)[codes] for codes in self.study.factors]

    @cached_property
    def residual_share(self) -> np.ndarray:
        """Of each row's noise, the share of its variance that is left in its residual."""
        return residual_share(self.leverage, self.factor_leverages)

    @property
    def dispersion(self) -> float:
        return self.at.dispersion / float(np.average(self.residual_share, weights=self.at.weights))

    @property
    def is_exact(self) -> bool:
        """Whether the residuals are only rounding."""
        study = self.study
        return not self.at.dispersion > DEPENDENT**2 * study.null.dispersion or len(self.basis) >= study.df

    @cached_property
    def unbiased(self) -> np.ndarray:
        """`coefs` less their first-order bias, which grows with the controls (one step of Firth, 1993)."""
        at, family = self.at, self.study.family
        if family.quadratic or not family.canonical:
            return self.coefs
        slope = at.log_det_slope(self.basis, self.leverage + sum(self.factor_leverages))
        return self.coefs + self.whitening @ (self.basis @ slope) * (at.dispersion / 2)


def residual_share(by_columns: np.ndarray, by_factors: list[np.ndarray]) -> np.ndarray:
    """1 less the leverage. It is exact for one factor, and for more where they are balanced."""
    share = (1 - by_columns - sum(by_factors[:1])) * np.prod([1 - each for each in by_factors[1:]], axis=0)
    return np.maximum(share, 1e-12)
