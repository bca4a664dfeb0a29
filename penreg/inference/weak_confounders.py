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

from functools import cached_property
from typing import NamedTuple

import numpy as np

from penreg import parallel
from penreg.inference.estimates import Estimator, Unpenalized, hat_root
from penreg.inference.sample import DEPENDENT, Curvature, EstimationSample, whiten
from penreg.matrices import SparseTile
from penreg.solver.passes import BLOCK_ENTRIES

# The variance that the columns add to an average row, over that of the noise. The first stands for none.
SIGNAL_TO_NOISE = np.append(1e-9, np.geomspace(0.01, 100, 11))
STEP_ERROR = 0.3  # the share of the adjustment that is counted as its error, outside least squares
FULLER = 3  # his constant: 1 gives the least bias, and 4 the least squared error
UNPENALIZED = 1e5  # a ratio at which the ridge fit is least squares, for all purposes here
ROWS_FOR_LEAST_SQUARES = 1.25  # to a column
# Likelihood ratios that chance exceeds 20% and 1% of the time. A false alarm only widens the interval.
EVIDENCE_IN_TERM, EVIDENCE_IN_RESPONSE = 0.71, 5.41


class WeakConfounders:
    """Decides for each term whether to adjust for all the columns, and does so."""

    def __init__(self, base: Unpenalized, scale: np.ndarray, effective_columns: float) -> None:
        """`scale` gives each column unit length under `base`'s Hessian, and is 0 for one that is left out."""
        self.base, self.scale, data = base, scale, base.data
        self.root = _kernel_root(data, scale)
        distinct = data.df - (data.sample.nobs - data.n)  # copies of a row cannot tell columns apart
        self.least_squares = min(effective_columns, data.p) * ROWS_FOR_LEAST_SQUARES <= distinct
        # Unequal weights would give the noise unequal variances, in step with K's, and so pass for signal.
        self.equal = not data.family.coupled and np.ptp(base.at.weights / data.counts) == 0
        at = base.at if self.equal else Unweighted(base.at)
        self.unweighted = spectrum = Spectrum(data, at, self.root, scale)
        controls = _orthonormal(spectrum.coordinates(base.columns))
        self.evidence = spectrum.reml(controls, controls[:0], spectrum.residual[None], spectrum.outside)[1]
        # However little the columns tell of a term, it then matters; and least squares is exact.
        self.always = self.least_squares and self.evidence > EVIDENCE_IN_RESPONSE

    @cached_property
    def weighted(self) -> Spectrum:
        return (
            self.unweighted if self.equal else Spectrum(self.base.data, self.base.at, self.root, self.scale)
        )

    def estimator(self, fit: Unpenalized, term: np.ndarray, given: np.ndarray) -> Estimator:
        """`fit` itself, unless the columns beyond `given` may confound the term."""
        given = np.setdiff1d(np.union1d(given, self.base.columns), term)
        plain = self.unweighted
        if (parts := plain.split(term, given)) is None:
            return fit
        ridge, evidence = plain.reml(parts.controls, parts.columns, parts.directions)
        if evidence < EVIDENCE_IN_TERM and not self.always:
            return fit
        spectrum = self.weighted
        own = parts if self.equal else spectrum.split(term, given)
        if own is None:
            return fit

        def instruments_in(basis: Spectrum, split: Parts) -> np.ndarray:
            ratio = UNPENALIZED if self.least_squares else ridge.ratio
            residuals = RidgeResiduals(basis, split.controls, split.columns, ratio)
            return (residuals.times if self.least_squares else residuals.instruments)(split.directions)

        # Under a partial likelihood or a robust loss, a row's weight depends on its own noise, so an A made
        # with the weights overstates the effect. That is wanted only where many weak effects attenuate it.
        family = fit.data.family
        attenuated = family.survival and self.least_squares and self.evidence > EVIDENCE_IN_TERM
        own_weights = family.survival or family.curvature is not None
        if own_weights and not attenuated and len(own.directions) == len(parts.directions):
            instruments = spectrum.at.times(instruments_in(plain, parts) @ plain.basis) @ spectrum.basis.T
            instruments -= instruments @ own.controls.T @ own.controls
        else:
            instruments = instruments_in(spectrum, own)
        adjusted = RidgeAdjusted(spectrum, own, instruments, fit, term)
        if not (self.least_squares or family.quadratic):
            # Effects that no fit holds make a nonlinear model's scores too flat, so the step itself errs.
            step = np.linalg.lstsq(adjusted.whitening, adjusted.unbiased - fit.unbiased)[0]
            adjusted.weak_covariance += np.outer(step, step) * STEP_ERROR**2
        if attenuated:
            # The rows with the largest residuals have the most weight, so least squares fits them best and
            # the sandwich misses their noise. The scores are corrected for the leverage of all the columns.
            df = fit.data.df
            adjusted.inflation = np.sqrt(
                (df - adjusted.leverage.sum()) / max(df - len(spectrum.values), df / 5)
            )
        return adjusted


class Unweighted(Curvature):
    """A fit's residuals, with the same weight for every row."""

    def __init__(self, at: Curvature) -> None:
        self.eta, self.slope, self.remove = at.eta, at.slope, at.remove
        self.weights = at.counts * (at.weights.sum() / at.counts.sum())


class Parts(NamedTuple):
    """A term and its controls, in the coordinates of a spectrum."""

    controls: np.ndarray  # orthonormal
    columns: np.ndarray  # the term's
    directions: np.ndarray  # an orthonormal basis for their residuals from the controls
    whitening: np.ndarray  # the combinations of the columns that give it


class Spectrum:
    """The eigenvalues of K under a Hessian. The rows of `basis` are its orthonormal eigenvectors."""

    def __init__(self, data: EstimationSample, at: Curvature, root: np.ndarray, scale: np.ndarray) -> None:
        self.data, self.at, self.scale = data, at, scale
        root = at.centre(root)
        values, vectors = np.linalg.eigh(at.times(root) @ root.T)
        kept = values > 100 * DEPENDENT * values.max()
        self.values = values[kept]
        self.basis = (vectors[:, kept] / np.sqrt(self.values)).T @ root
        self.unit = data.df / self.values.sum()  # the multiple of K that adds 1 to an average row's variance
        self.residual = self.basis @ -at.slope
        # The working residuals' sum of squares in the directions that no column reaches.
        outside = np.square(at.slope) @ (1 / at.weights) - self.residual @ self.residual
        self.outside = max(outside, 0.0) * (data.df > len(self.values))

    @cached_property
    def response(self) -> np.ndarray:
        at = self.at
        return self.residual + self.basis @ at.times(at.centre((at.eta - self.data.null.eta)[None]))[0]

    @cached_property
    def noise(self) -> np.ndarray:
        """The covariance of a column's coordinates, if its rows are independent and equally variable."""
        products = self.at.times(self.basis)
        return (products / self.data.counts) @ products.T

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

    def split(self, term: np.ndarray, given: np.ndarray) -> Parts | None:
        """None if the controls leave nothing of the term, or the two leave nothing of the other columns."""
        controls, columns = _orthonormal(self.coordinates(given)), self.coordinates(term)
        partial = columns - columns @ controls.T @ controls
        whitening = whiten(partial @ partial.T)[0]
        if not 0 < whitening.shape[1] < min(len(self.values), self.data.df - 2) - len(controls):
            return None
        return Parts(controls, columns, whitening.T @ partial, whitening)


class RidgeResiduals:
    """REML's projection P, which gives the residuals from unpenalized controls and a ridge fit of the rest.

    Vectors are rows, in the coordinates of the spectrum. The `term`'s own columns are taken out of K.
    """

    def __init__(self, spectrum: Spectrum, controls: np.ndarray, term: np.ndarray, ratio: float) -> None:
        self.spectrum, self.term, self.ratio = spectrum, term, ratio
        self.variance, self.df = ratio * spectrum.unit, spectrum.data.df - len(controls)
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
        """Their products with A = P(N - cK)P, where N is the noise's covariance and trace(AK) = 0."""
        values, noise, term = self.spectrum.values, self.spectrum.noise, self.term

        def kernel(rows: np.ndarray) -> np.ndarray:
            return rows * values - rows @ term.T @ term

        balance = self._trace(noise.diagonal(), self.shrunk @ noise) / self._trace(
            values - np.square(term).sum(axis=0), kernel(self.shrunk)
        )
        residuals = self.times(vectors)
        found = self.times(residuals @ noise - balance * kernel(residuals))
        # The estimate divides by d'Ad. As in Fuller (1977), that is moved from 0 in step with its variance.
        parts = found * vectors
        total, variance = parts.sum(axis=1), np.square(parts).sum(axis=1) * 2 / 3
        shift = (np.sqrt(total**2 + 4 * FULLER * variance) - total) / 2
        return found + residuals * (shift / (residuals * vectors).sum(axis=1))[:, None]

    def _trace(self, diagonal: np.ndarray, products: np.ndarray) -> float:
        """Of a matrix times P - PP, which is a multiple of PKP, from its diagonal and `shrunk` times it."""
        left, kept = self.inverse @ self.shrunk, self.kept
        own = np.sum(left * products * (2 * kept - 1)) - np.sum((left @ left.T) * (products @ self.shrunk.T))
        return float(diagonal @ (kept - kept**2) + own)


class RidgeAdjusted(Estimator):
    """A term's coefficients from the equation with A, in the place and units that they have in `fit`."""

    inflation = 1.0  # of the scores

    def __init__(
        self, spectrum: Spectrum, parts: Parts, instruments: np.ndarray, fit: Unpenalized, term: np.ndarray
    ) -> None:
        self.data, self.at, directions = spectrum.data, spectrum.at, parts.directions
        instruments = np.linalg.solve(instruments @ directions.T, instruments)
        own = np.searchsorted(fit.columns, term)
        units = spectrum.scale[term] * self.data.scale[term] / fit.units[own]
        self.whitening = np.zeros((len(fit.columns), len(directions)))
        self.whitening[own] = parts.whitening * units[:, None]
        coefs = instruments @ spectrum.response
        self.basis, self.unbiased = instruments @ spectrum.basis, self.whitening @ coefs

        # What the term leaves of the response is weak effects, and noise, which the sandwich measures.
        left = (spectrum.response - coefs @ directions)[None]
        ridge = spectrum.reml(parts.controls, parts.columns, left, spectrum.outside)[0]
        residual = ridge.times(left)[0]
        self.step = (spectrum.residual - residual) @ spectrum.basis
        fixed = np.vstack([parts.controls, directions])
        fixed = whiten((fixed * ridge.kept) @ fixed.T)[0].T @ (fixed * ridge.kept)
        smoother = np.vstack([np.sqrt(1 - ridge.kept)[:, None] * spectrum.basis, fixed @ spectrum.basis])
        self.hat_root = hat_root(self.at, smoother)

        # The weak effects add a variance, and about half as much again if those on the term are like them.
        variance = ridge.variance * (residual @ left[0] + spectrum.outside) / ridge.df
        on_term = instruments @ parts.columns.T
        imbalance = (instruments * spectrum.values) @ instruments.T - on_term @ on_term.T
        self.weak_covariance = 1.5 * variance * imbalance

    def scores(self, influence: np.ndarray) -> np.ndarray:
        at = self.at
        scores = at.scores(influence) - at.times(influence) * (at.times(self.step[None]) / at.weights)
        return scores * self.inflation

    def omitted_covariance(self, combinations: np.ndarray) -> np.ndarray:
        weights = combinations @ self.whitening
        return weights @ self.weak_covariance @ weights.T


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
