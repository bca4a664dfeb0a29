"""Adjustment for confounders that are each too weak to be selected, but that add up.

The columns that are not controls are given random coefficients, as in ridge regression, so that together
they add a multiple of K, the sum of their outer products, to the variance of what they predict. Restricted
maximum likelihood (REML) tells whether they predict a term. If they do, the term's coefficient solves
d'A(y - d b) = 0, for a matrix A that removes the controls and has trace(AK) = 0. The other columns then
add nothing to that equation on average, however their effects on d and on y are correlated. Where the rows
outnumber the columns, AK = 0, and the estimate is that of least squares on all of them.

Outside the gaussian family, y is the working response at the fit of the columns selected for the response.
"""

from __future__ import annotations

import numpy as np

from penreg import parallel
from penreg.inference.estimates import Estimator, Unpenalized, hat_root
from penreg.inference.sample import DEPENDENT, EstimationSample, whiten
from penreg.matrices import SparseTile
from penreg.solver.passes import BLOCK_ENTRIES

# The variance that the columns add to an average row, over that of the noise. The first stands for none.
SIGNAL_TO_NOISE = np.append(1e-9, np.geomspace(0.01, 100, 11))
UNPENALIZED = 1e5  # a ratio at which the ridge fit is least squares, for all purposes here
ROWS_FOR_LEAST_SQUARES = 1.25  # to a column
# Likelihood ratios that chance exceeds 25%, 5% and 1% of the time.
WEAK_EVIDENCE, EVIDENCE, STRONG_EVIDENCE = 0.45, 2.71, 5.41


class Spectrum:
    """The eigenvalues of K under a fit's Hessian. The rows of `basis` are its orthonormal eigenvectors."""

    def __init__(self, base: Unpenalized, scale: np.ndarray, effective_columns: float) -> None:
        """`scale` gives each column unit length under the Hessian, and is 0 for one that is left out."""
        self.base, self.data, self.at, self.scale = base, base.data, base.at, scale
        data, at = base.data, base.at
        root = at.centre(_kernel_root(data, scale))
        values, vectors = np.linalg.eigh(at.times(root) @ root.T)
        kept = values > 100 * DEPENDENT * values.max()
        self.values = values[kept]
        self.basis = (vectors[:, kept] / np.sqrt(self.values)).T @ root
        self.unit = data.df / self.values.sum()  # the multiple of K that adds 1 to an average row's variance
        self.least_squares = min(effective_columns, data.p) * ROWS_FOR_LEAST_SQUARES <= data.df
        self.residual = self.basis @ -at.slope
        self.fitted = self.basis @ at.times(at.centre((at.eta - data.null.eta)[None]))[0]
        # The working residuals' sum of squares in the directions that no column reaches.
        outside = np.square(at.slope) @ (1 / at.weights) - self.residual @ self.residual
        self.outside = max(outside, 0.0) * (data.df > len(self.values))
        controls = _orthonormal(self.coordinates(base.columns))
        self.response_evidence = self.reml(controls, controls[:0], self.residual[None], self.outside)[1]

    def coordinates(self, columns: np.ndarray) -> np.ndarray:
        values = self.at.centre(self.data.take(columns)) * self.scale[columns, None]
        return self.at.times(values) @ self.basis.T

    def reml(
        self, controls: np.ndarray, term: np.ndarray, responses: np.ndarray, outside: float = 0.0
    ) -> tuple[RidgeResiduals, float]:
        """The ridge fit that suits the responses best, and its likelihood ratio against having none."""
        fits = [RidgeResiduals(self, controls, term, ratio) for ratio in SIGNAL_TO_NOISE]
        deviances = [
            len(responses) * fit.log_det
            + fit.df * np.linalg.slogdet(fit.times(responses) @ responses.T + outside)[1]
            for fit in fits
        ]
        return fits[int(np.argmin(deviances))], deviances[0] - min(deviances)

    def estimator(self, fit: Unpenalized, term: np.ndarray, given: np.ndarray) -> Estimator:
        """`fit` itself, unless the columns beyond `given` appear to confound the term."""
        controls = _orthonormal(self.coordinates(np.setdiff1d(np.union1d(given, self.base.columns), term)))
        columns = self.coordinates(term)
        partial = columns - columns @ controls.T @ controls
        whitening = whiten(partial @ partial.T)[0]
        directions = whitening.T @ partial
        if not len(directions) or len(controls) + len(directions) >= min(len(self.values), self.data.df - 2):
            return fit
        ridge, evidence = self.reml(controls, columns, directions)
        if self.least_squares:  # a false alarm then costs little
            if evidence < WEAK_EVIDENCE and self.response_evidence < STRONG_EVIDENCE:
                return fit
            ridge = RidgeResiduals(self, controls, columns, UNPENALIZED)
        elif evidence < EVIDENCE:
            return fit
        return RidgeAdjusted(self, ridge, directions, fit, term, whitening)


class RidgeResiduals:
    """REML's projection P, which gives the residuals from unpenalized controls and a ridge fit of the rest.

    Vectors are rows, in the coordinates of the spectrum. The `term`'s own columns are taken out of K.
    """

    def __init__(self, spectrum: Spectrum, controls: np.ndarray, term: np.ndarray, ratio: float) -> None:
        self.controls, self.term, self.variance = controls, term, ratio * spectrum.unit
        self.df, self.unreached = (spectrum.data.df - len(each) for each in (controls, spectrum.values))
        self.kept = 1 / (1 + self.variance * spectrum.values)
        # By Woodbury's identity, a control has an infinite variance and a column taken out a negative one.
        columns = np.vstack([controls, np.sqrt(self.variance) * term])
        self.shrunk = columns * self.kept
        inner = self.shrunk @ columns.T - np.diag(np.arange(len(columns)) >= len(controls))
        self.inverse = np.linalg.inv(inner)
        self.log_det = np.linalg.slogdet(inner)[1] - np.log(self.kept).sum()

    def times(self, vectors: np.ndarray) -> np.ndarray:
        return vectors * self.kept - vectors @ self.shrunk.T @ self.inverse @ self.shrunk

    def instruments(self, vectors: np.ndarray) -> np.ndarray:
        """Their products with A = P^2 - cP, which has the least variance of those with trace(AK) = 0."""
        left = self.inverse @ self.shrunk
        inner = left @ self.shrunk.T
        trace = self.kept.sum() - inner.trace()
        squared = self.kept @ self.kept - 2 * np.sum(left * self.shrunk * self.kept) + np.sum(inner * inner.T)
        # Since PVP = P, the traces of PK and of PKP follow from those of P and of its square.
        balance = (trace - squared) / (self.df - self.unreached - trace)
        residuals = self.times(vectors)
        return self.times(residuals) - balance * residuals


class RidgeAdjusted(Estimator):
    """A term's coefficients from the equation with A, in the place and units that they have in `fit`."""

    def __init__(
        self,
        spectrum: Spectrum,
        ridge: RidgeResiduals,
        directions: np.ndarray,
        fit: Unpenalized,
        term: np.ndarray,
        whitening: np.ndarray,
    ) -> None:
        """`directions` are the term's orthonormal residuals from the controls, made by `whitening`."""
        self.data, self.at, self.spectrum = spectrum.data, spectrum.at, spectrum
        instruments = ridge.instruments(directions)
        instruments = np.linalg.solve(instruments @ directions.T, instruments)
        own = np.searchsorted(fit.columns, term)
        self.whitening = np.zeros((len(fit.columns), len(directions)))
        units = spectrum.scale[term] * self.data.scale[term] / fit.units[own]
        self.whitening[own] = whitening * units[:, None]
        response = spectrum.fitted + spectrum.residual
        coefs = instruments @ response
        self.basis, self.unbiased = instruments @ spectrum.basis, self.whitening @ coefs

        # What the term leaves of the response is noise, which the sandwich measures, and weak effects.
        left = (response - coefs @ directions)[None]
        ridge = spectrum.reml(ridge.controls, ridge.term, left, spectrum.outside)[0]
        residual = ridge.times(left)[0]
        self.step = (spectrum.residual - residual) @ spectrum.basis
        noise = (residual @ left[0] + spectrum.outside) / ridge.df
        on_term = instruments @ ridge.term.T
        exposure = (instruments * spectrum.values) @ instruments.T - on_term @ on_term.T
        self.weak_covariance = FACTOR * noise * ridge.variance * exposure
        fixed = np.vstack([ridge.controls, directions])
        fixed = whiten((fixed * ridge.kept) @ fixed.T)[0].T @ (fixed * ridge.kept)
        smoother = np.vstack([np.sqrt(1 - ridge.kept)[:, None] * spectrum.basis, fixed @ spectrum.basis])
        self.hat_root = hat_root(self.at, smoother)

    def scores(self, influence: np.ndarray) -> np.ndarray:
        at = self.at
        return at.scores(influence) - at.times(influence) * (at.times(self.step[None]) / at.weights)

    def omitted_covariance(self, combinations: np.ndarray) -> np.ndarray:
        weights = combinations @ self.whitening
        return weights @ self.weak_covariance @ weights.T


FACTOR = 1.0


def _kernel_root(data: EstimationSample, scale: np.ndarray) -> np.ndarray:
    """At most as many columns as there are rows, with the same K as all the scaled columns."""
    used, tile = np.flatnonzero(scale), data.tile
    if len(used) <= data.n:
        return data.take(used) * scale[used, None]
    if isinstance(tile, SparseTile):
        scaled = tile.stored * scale[:, None]
        centre = tile.centre * scale
        sums = scaled.T @ centre
        kernel = (scaled.T @ scaled).toarray() - sums - sums[:, None] + centre @ centre
    else:
        kernel = np.zeros((data.n, data.n))
        for some in parallel.spans(data.p, max(BLOCK_ENTRIES // data.n, 256)):
            scaled = tile.values[some] * scale[some, None]
            kernel += scaled.T @ scaled
    kernel.flat[:: data.n + 1] += 1e-13 * kernel.trace()  # centring has made it singular
    return np.linalg.cholesky(kernel).T


def _orthonormal(vectors: np.ndarray) -> np.ndarray:
    return whiten(vectors @ vectors.T)[0].T @ vectors
