"""Unpenalized fits of a few columns, their robust errors, and the estimates and joint tests that follow.

For the errors, each cluster's score is divided by the root of the share of its variance that the fit leaves
in the residuals. Without clusters each row is one, and that is HC2 (MacKinnon and White, 1985). For clusters
it is, like CR2, unbiased under independent errors. The degrees of freedom match the covariance's variance
to a Wishart's, as those of Bell and McCaffrey (2002) and Tipton and Pustejovsky (2015) do, but from each
cluster's own leverage alone.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from penreg.dataset import Labels
from penreg.inference.sample import DEPENDENT, Curvature, EstimationSample, whiten

# Shares of a direction's curvature at the null model. Only a coefficient that diverges loses so much.
# Under the first its coefficient has no estimate, and under the second Newton's method leaves it alone.
SEPARATED, NEGLIGIBLE = 1e-9, 1e-11
MOST_STEPS = 100
TOLERANCE = 1e-13  # the squared length of a Newton step, in standard errors


class Estimator:
    """Coefficients whose errors are about the scores of the columns `whitening @ basis`."""

    data: EstimationSample
    at: Curvature
    unbiased: np.ndarray  # the coefficients
    whitening: np.ndarray
    basis: np.ndarray
    hat_root: np.ndarray  # times its transpose, the hat matrix of the fit that gave the residuals

    def scores(self, influence: np.ndarray) -> np.ndarray:
        """Each row's part of the score of each of these columns."""
        return self.at.scores(influence)

    def omitted_covariance(self, combinations: np.ndarray) -> np.ndarray | float:
        """What the columns that were left out add to the covariance of these combinations."""
        return 0.0

    @cached_property
    def leverage(self) -> np.ndarray:
        """Each row's, from the columns alone."""
        return np.einsum("ik,ik->i", self.hat_root, self.hat_root)

    @cached_property
    def factor_leverages(self) -> list[np.ndarray]:
        weights = self.at.weights
        return [weights / np.bincount(codes, weights)[codes] for codes in self.data.factors]

    @cached_property
    def residual_share(self) -> np.ndarray:
        """Of each row's noise, the share of its variance that is left in its residual."""
        counts = self.data.counts
        return residual_share(self.leverage / counts, [each / counts for each in self.factor_leverages])


def hat_root(at: Curvature, basis: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(at.roots(basis).T)


class Unpenalized(Estimator):
    """Newton's method from `start`, a linear predictor that the columns can reach.

    Coefficients are in units of each column's curvature at the null model; `units` turns them into the
    data's. `aliased` and `separated` have a column for each direction in which they are undetermined.
    """

    def __init__(self, data: EstimationSample, columns: np.ndarray, start: np.ndarray) -> None:
        self.data, self.columns, null = data, columns, data.null
        values = null.centre(data.take(columns))
        gram = null.times(values) @ values.T
        self.varies = gram.diagonal() > DEPENDENT * null.weights.sum()
        norms = np.sqrt(np.where(self.varies, gram.diagonal(), 1.0))
        self.units = np.where(self.varies, data.scale[columns] / norms, 1.0)
        whitening, self.aliased = whiten(gram * np.outer(self.varies / norms, self.varies / norms))
        values = (whitening.T / norms) @ values

        if data.family.quadratic:
            self.converged, eigenvalues, vectors = True, np.ones(len(values)), np.eye(len(values))
            self.at = data.curvature(null.eta + self._step(null, values, eigenvalues, vectors))
        else:
            eigenvalues, vectors = self._descend(values, start)
        self.coefs = whitening @ (values @ null.times(null.centre((self.at.eta - null.eta)[None]))[0])
        self.separated = np.linalg.qr(whitening @ vectors[:, eigenvalues <= SEPARATED])[0]
        # The rows of `basis` are orthonormal under the Hessian, and `whitening` has their coefficients.
        rotation = vectors[:, eigenvalues > SEPARATED] / np.sqrt(eigenvalues[eigenvalues > SEPARATED])
        self.basis = values if data.family.quadratic else rotation.T @ self.basis
        self.whitening = whitening @ rotation

    def _descend(self, values: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the last Hessian's eigenvalues and vectors. At the null model it is the identity."""
        data, eta = self.data, start
        for _ in range(MOST_STEPS):
            self.at = at = data.curvature(eta)
            self.basis = at.centre(values)
            eigenvalues, vectors = np.linalg.eigh(at.times(self.basis) @ self.basis.T)
            step = self._step(at, self.basis, eigenvalues, vectors)
            self.converged = bool(at.times(step[None])[0] @ step <= TOLERANCE * data.null.dispersion)
            if self.converged:
                break
            # Under a canonical link the curvature changes too little over a short step for it to overshoot.
            if not data.family.canonical or np.abs(step).max() > 0.5:
                ceiling = data.deviance(eta) * (1 + 1e-11) + 1e-9 * data.null.dispersion
                while step.any() and not data.deviance(eta + step) <= ceiling:
                    step = np.nan_to_num(step / 2)
            eta = eta + step
        return eigenvalues, vectors

    @staticmethod
    def _step(at: Curvature, centred: np.ndarray, eigenvalues: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Newton's, in eta. The intercept and the factors take the part that centring would remove."""
        directions = vectors[:, eigenvalues > NEGLIGIBLE]
        coefs = directions @ (directions.T @ (centred @ -at.slope) / eigenvalues[eigenvalues > NEGLIGIBLE])
        return coefs @ centred + at.step_in_factors()

    @cached_property
    def hat_root(self) -> np.ndarray:  # type: ignore[override]
        return hat_root(self.at, self.basis)

    @property
    def dispersion(self) -> float:
        return self.at.dispersion / float(np.average(self.residual_share, weights=self.at.weights))

    @property
    def is_exact(self) -> bool:
        """Whether the residuals are only rounding."""
        data = self.data
        return not self.at.dispersion > DEPENDENT**2 * data.null.dispersion or len(self.basis) >= data.df

    @cached_property
    def unbiased(self) -> np.ndarray:  # type: ignore[override]
        """`coefs` less their first-order bias, which grows with the controls (one step of Firth, 1993)."""
        at, family = self.at, self.data.family
        if family.quadratic or not family.canonical:
            return self.coefs
        slope = at.log_det_slope(self.basis, self.leverage + sum(self.factor_leverages))
        return self.coefs + self.whitening @ (self.basis @ slope) * (at.dispersion / 2)


def residual_share(by_columns: np.ndarray, by_factors: list[np.ndarray]) -> np.ndarray:
    """1 less the leverage. It is exact for one factor, and for more where they are balanced."""
    share = (1 - by_columns - sum(by_factors[:1])) * np.prod([1 - each for each in by_factors[1:]], axis=0)
    return np.maximum(share, 1e-12)


# An estimate rests on one row, or one cluster, if the share of its noise that the residuals keep is under
# this multiple of its squared leverage. A cluster's shared noise can vanish before all of its noise does.
LONE_ROW, LONE_CLUSTER = 0.002, 0.1
FEW_EVENTS = 50  # the more of them an estimate rests on, the less is the model's variance a floor for its own
MISSED_BY_BLOCKS = 0.05  # of the variance of a series' score


class Sandwich(NamedTuple):
    covariance: np.ndarray
    df: float
    lone: np.ndarray  # a mask of the rows that the estimates rest on, and whose noise no residual shows
    leverage: np.ndarray  # on the estimates, by row or cluster


def sandwich(fit: Estimator, combinations: np.ndarray) -> Sandwich:
    """For the combinations of the coefficients that have these rows of weights."""
    influence = combinations @ fit.whitening @ fit.basis
    data, at = fit.data, fit.at
    scores, roots = fit.scores(influence), at.roots(influence)
    related = data.sample.related
    if related.periods and not related.clusters:
        found = _of_series(fit, scores, roots, related.periods)
    else:
        found = _one_way(fit, scores, roots, data.members)
    if data.crossed:
        second, pairs = (_one_way(fit, scores, roots, members) for members in data.crossed)
        # Cameron, Gelbach and Miller (2011), but never less than by either way alone.
        both = found.covariance + second.covariance - pairs.covariance
        both = _at_least(_at_least(both, found.covariance), second.covariance)
        found = Sandwich(both, min(found.df, second.df), found.lone | second.lone, found.leverage)
    if data.family.separates or data.family.coupled or data.family.response_range == (0, np.inf):
        found = found._replace(covariance=_at_least(found.covariance, _floor_of_few_events(at, influence)))
    for covariance, df in at.beyond_clusters(influence, fit.basis):
        # Satterthwaite's rule, from the mean share of the variance that this part has.
        total = found.covariance + covariance
        share = np.trace(np.linalg.pinv(total, hermitian=True) @ covariance) / len(total)
        found = found._replace(covariance=total, df=1 / ((1 - share) ** 2 / found.df + share**2 / df))
    return found._replace(covariance=found.covariance + fit.omitted_covariance(combinations))


def _one_way(fit: Estimator, scores: np.ndarray, roots: np.ndarray, members: sp.csr_array | None) -> Sandwich:
    """`roots` are the influences times the roots of the weights. Without `members`, each row is a cluster."""
    data, count = fit.data, len(scores)
    # Weights may be a survey's, under which a row's score varies with the square of its weight.
    weights = data.sample.weights
    shares = _orthonormal(roots if weights is None else roots * np.sqrt(weights / data.counts))
    leverage = np.square(shares).sum(axis=0)
    if members is None:
        copies, kept, leverage = data.counts, fit.residual_share, leverage / data.counts
        squares = np.square(leverage)
        lone = kept < LONE_ROW * squares
    else:
        copies, kept = np.ones(1), _cluster_shares(fit, _orthonormal(roots), members)
        scores, leverage = scores @ members.T, members @ leverage
        squares = sum(np.square((each * shares) @ members.T).sum(axis=0) for each in shares)
        lone = (kept < LONE_CLUSTER * np.square(leverage)) @ members > 0
    # Correlated residuals add to the variance: most for a pair of like rows, and little for an isolated one.
    df = count * (count + 1) / (copies * (np.square(leverage) + squares) / np.maximum(kept, 1 - kept)).sum()
    df = max(min(df, data.df - fit.leverage.sum()), 1.0)
    return Sandwich((scores / (kept * copies)) @ scores.T, df, lone, leverage)


def _of_series(fit: Estimator, scores: np.ndarray, roots: np.ndarray, periods: Labels) -> Sandwich:
    """Blocks of periods serve as clusters. They are longer where the scores are more persistent."""
    series = scores @ periods.members().T
    lagged = (series[:, 1:] * series[:, :-1]).sum(axis=1) / (np.square(series).sum(axis=1) + 1e-300)
    rho = float(np.clip(lagged.mean(), 0, 0.99))
    # Under an AR(1) process, blocks of length L miss a share 2 rho / (1 - rho^2) / L of the variance.
    length = max(2 * rho / (1 - rho**2) / MISSED_BY_BLOCKS, periods.size**0.5)
    found = _one_way(fit, scores, roots, periods.blocks(length).members())
    # A persistent column takes (1 + rho) / (1 - rho) times its usual share out of persistent residuals.
    fitted = 2 * rho / (1 - rho) * fit.leverage.sum() / periods.size
    return found._replace(covariance=found.covariance / max(1 - fitted, 0.25))


def _floor_of_few_events(at: Curvature, influence: np.ndarray) -> np.ndarray:
    """A handful of events can leave residuals that are all small, and so no measure of the noise."""
    squares = np.square(at.roots(influence))
    shares = squares / squares.sum(axis=1, keepdims=True)
    events = 1 / (at.dispersion * np.square(shares) @ (1 / at.weights))
    scaled = influence * np.sqrt(at.dispersion * np.maximum(1 - events / FEW_EVENTS, 1e-6))[:, None]
    return at.times(scaled) @ scaled.T


def _at_least(covariance: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """The covariance, raised to `floor` in every direction in which it is less."""
    units = np.sqrt(np.outer(floor.diagonal(), floor.diagonal())) + 1e-300
    values, vectors = np.linalg.eigh((covariance - floor) / units)
    return floor + (vectors * np.maximum(values, 0)) @ vectors.T * units


def _orthonormal(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows) if len(rows) == 1 else np.linalg.qr(rows.T)[0].T


def _cluster_shares(fit: Estimator, roots: np.ndarray, members: sp.csr_array) -> np.ndarray:
    """By cluster, the share of its score's variance that is left in the residuals."""
    own, rows = np.maximum(members @ np.square(roots).sum(axis=0), 1e-300), np.arange(fit.data.n + 1)
    by_level = [
        sp.csr_array((np.sqrt(leverage), codes, rows))
        for leverage, codes in zip(fit.factor_leverages, fit.data.factors, strict=True)
    ]
    by_columns, *by_factors = shares = np.zeros((1 + len(by_level), len(own)))
    for each in roots:
        weighted = sp.csr_array((each[members.indices], members.indices, members.indptr), members.shape)
        for total, root in zip(shares, [fit.hat_root, *by_level], strict=True):
            total += ((weighted @ root) ** 2).sum(axis=1) / own
    return residual_share(by_columns, by_factors)


INVOLVED = 1e-4  # a combination with this much of its length in an undetermined direction is undetermined


class Reason(Enum):
    """Why there is no estimate."""

    KEPT_OUT = auto()
    CONSTANT = auto()
    ALIASED = auto()
    SEPARATED = auto()
    UNCONVERGED = auto()
    NO_RESIDUALS = auto()
    LONE = auto()
    FEW_UNITS = auto()
    TOO_LARGE = auto()


class Estimate(NamedTuple):
    value: float = np.nan
    error: float = np.nan
    df: float = np.nan
    reason: Reason | None = None
    partners: tuple[int, ...] = ()  # if it is aliased, the other columns involved
    missing_information: float = np.nan  # the share of it that imputed values stand for


class JointTest(NamedTuple):
    statistic: float = np.nan  # Wald's
    df: float = np.nan
    pvalue: float = np.nan
    df_denom: float = np.nan
    reason: Reason | None = None
    partners: tuple[int, ...] = ()
    weights: np.ndarray | None = None  # a row for each combination of the coefficients that is tested


class TermFit(NamedTuple):
    """A term's fit beside its controls, which shows what can be estimated, and what estimates that."""

    fit: Unpenalized
    estimator: Estimator


def estimates(model: TermFit | Reason, columns: np.ndarray, weights: np.ndarray) -> Iterator[Estimate]:
    """Of the combinations of `columns`' coefficients that have these rows of `weights`."""
    if isinstance(model, Reason):
        yield from [Estimate(reason=model)] * len(weights)
        return
    fit, estimator = model
    combinations = _placed(fit, columns, weights) * fit.units
    for given, combination in zip(weights, combinations, strict=True):
        if fit.data.kept_out[columns[given != 0]].any():
            yield Estimate(reason=Reason.KEPT_OUT)
        elif not combination.any():
            yield Estimate(0.0, 0.0, np.inf)
        elif reason := _estimable(fit, combination[None] / np.linalg.norm(combination))[1]:
            yield Estimate(reason=reason, partners=_partners(fit, combination[None], reason))
        else:
            covariance, df, lone, _ = sandwich(estimator, combination[None])
            error = np.sqrt(covariance[0, 0])
            yield (
                Estimate(reason=Reason.LONE)
                if lone.any()
                else Estimate(combination @ estimator.unbiased, error, df)
            )


def joint_test(model: TermFit | Reason, columns: np.ndarray) -> JointTest:
    """That all the combinations of their coefficients that can be estimated are zero."""
    if isinstance(model, Reason):
        return JointTest(reason=model)
    fit, estimator = model
    given, columns = columns, columns[~fit.data.kept_out[columns]]
    if not len(columns):
        return JointTest(reason=Reason.KEPT_OUT)
    whole = _placed(fit, columns, np.eye(len(columns)))
    combinations, reason = _estimable(fit, whole)
    # A diverging coefficient is evidence for the term, so a test of the others would mislead.
    if 0 < len(combinations) < len(_orthogonal(whole @ fit.aliased)):
        return JointTest(reason=Reason.SEPARATED)
    while count := len(combinations):
        covariance, df, lone, leverage = sandwich(estimator, combinations)
        # One row's residual is too poor a variance for a joint test, as in a spline's long tail.
        if count > 1 and fit.data.members is None and leverage.max() > (0.9 if df - count >= 2 else 0.5):
            lone[leverage.argmax()] = True
        if not lone.any():
            if df < count or np.linalg.matrix_rank(covariance, hermitian=True) < count:
                return JointTest(reason=Reason.FEW_UNITS)
            values = combinations @ estimator.unbiased
            weights = (combinations / fit.units) @ _placed(fit, given, np.eye(len(given))).T
            return wald_test(values @ np.linalg.solve(covariance, values), count, df)._replace(
                weights=weights
            )
        influence = combinations @ estimator.whitening @ estimator.basis[:, lone]
        singular = influence / np.linalg.norm(influence)
        combinations, reason = _orthogonal(singular) @ combinations, Reason.LONE
    return JointTest(reason=reason, partners=_partners(fit, whole, reason))


def wald_test(statistic: float, count: int, df: float) -> JointTest:
    """As for Hotelling's T-squared, of `count` estimates whose covariance has these degrees of freedom."""
    from scipy.special import fdtrc

    df_denom = df - count + 1
    return JointTest(statistic, count, fdtrc(count, df_denom, statistic * df_denom / (df * count)), df_denom)


def moments(model: TermFit, columns: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Combinations that can be estimated: their values, their covariance, and its degrees of freedom."""
    combinations = _placed(model.fit, columns, weights) * model.fit.units
    return combinations @ model.estimator.unbiased, *sandwich(model.estimator, combinations)[:2]


def _placed(fit: Unpenalized, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`weights`, with a column for each of the fit's."""
    _, own, given = np.intersect1d(fit.columns, columns, assume_unique=True, return_indices=True)
    placed = np.zeros((len(weights), len(fit.columns)))
    placed[:, own] = weights[:, given]
    return placed


def _estimable(fit: Unpenalized, combinations: np.ndarray) -> tuple[np.ndarray, Reason | None]:
    """What the rows determine of the span of these orthonormal combinations; if nothing, then why."""
    if not fit.varies[combinations.any(axis=0)].any():
        return combinations[:0], Reason.CONSTANT
    if not fit.converged:
        return combinations[:0], Reason.UNCONVERGED
    for directions, reason in (fit.aliased, Reason.ALIASED), (fit.separated, Reason.SEPARATED):
        if directions.size and not len(combinations := _orthogonal(combinations @ directions) @ combinations):
            return combinations, reason
    if fit.is_exact:
        return combinations[:0], Reason.NO_RESIDUALS
    return combinations, None


def _orthogonal(directions: np.ndarray) -> np.ndarray:
    """Orthonormal rows that span all that is orthogonal to these columns."""
    values, vectors = np.linalg.eigh(directions @ directions.T)
    return vectors[:, values < INVOLVED**2].T


def _partners(fit: Unpenalized, combinations: np.ndarray, reason: Reason | None) -> tuple[int, ...]:
    if reason is not Reason.ALIASED:
        return ()
    ties = np.abs(combinations @ fit.aliased @ fit.aliased.T).max(axis=0)
    return tuple(fit.columns[(ties > INVOLVED * ties.max()) & ~combinations.any(axis=0)].tolist())
