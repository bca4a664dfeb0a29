"""Estimates and joint tests by double selection (Belloni, Chernozhukov and Hansen, 2014; with Wei, 2016).

A term is fitted without a penalty, beside the columns that predict the response and those that predict it.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from penreg.inference import controls
from penreg.inference.estimation_sample import EstimationSample
from penreg.inference.sandwich import sandwich
from penreg.inference.unpenalized import Unpenalized
from penreg.solver.newton import SmallLasso

# With this many rows (or, outside the gaussian family, events) to a column, every column is a control.
# Columns count by their design effects: many that are constant within clusters would use the clusters up.
ROWS_TO_A_COLUMN, EVENTS_TO_A_COLUMN = 5, 10
MOST_IN_A_PILOT = 1000  # columns in a fit of them all that serves only to measure the noise
MOST_ENTRIES = 200_000_000  # of one unpenalized fit, which holds a few dense copies of its columns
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


class JointTest(NamedTuple):
    statistic: float = np.nan  # Wald's
    df: float = np.nan
    pvalue: float = np.nan
    df_denom: float = np.nan
    reason: Reason | None = None
    partners: tuple[int, ...] = ()


class DoubleSelection:
    """The selection on the response, and the Gram matrix, are shared by all terms."""

    def __init__(self, data: EstimationSample) -> None:
        self.data, self.lasso = data, SmallLasso(controls.MOST_CANDIDATES)
        if len(data.forced) * max(data.n, data.p) > MOST_ENTRIES:
            raise ValueError(
                f"{len(data.forced):,} columns are always controls, being unpenalized or indicators within "
                f"the clusters, and they have over {MOST_ENTRIES:,} entries. Put a large factor in absorb()."
            )
        gram, every = controls.Gram(data, data.null), np.flatnonzero(~data.kept_out)
        size, noise = gram.effective_columns, np.inf
        small = size * ROWS_TO_A_COLUMN <= data.df - np.count_nonzero(data.nested)
        small &= data.family.quadratic or size * EVENTS_TO_A_COLUMN <= data.events
        pilot = not data.family.separates and size <= min(gram.most_controls, MOST_IN_A_PILOT)
        if (small or pilot) and 4 * len(every) * data.n <= MOST_ENTRIES:
            whole = Unpenalized(data, every, data.null.eta)
            # If they separate all the rows, fewer columns may not.
            if whole.converged and (len(whole.basis) or not gram.usable.any()):
                if small or whole.is_exact:
                    self.base, self.gram = whole, gram
                    return
                noise = 3 * whole.dispersion  # under heavy tails, so large a fit understates it
        self.base, self.gram = controls.of_response(gram, self.lasso, noise)

    @property
    def takes_all(self) -> bool:
        return len(self.base.columns) == np.count_nonzero(~self.data.kept_out)

    def model(self, term: np.ndarray, given: np.ndarray) -> Unpenalized | Reason:
        """The fit of a term's columns, with `given` among its controls."""
        data, base = self.data, self.base
        if self.takes_all:
            return base
        term, given = term[~data.kept_out[term]], given[~data.kept_out[given]]
        given = np.setdiff1d(np.append(given, data.forced), term)
        if not len(term):
            return Reason.KEPT_OUT
        if (size := len(term) + len(given)) >= data.df:
            return Reason.NO_RESIDUALS
        if (size + len(base.columns)) * max(data.n, data.p) > MOST_ENTRIES:
            return Reason.TOO_LARGE
        chosen = controls.of_term(self.gram, self.lasso, term, given)
        return Unpenalized(data, np.union1d(np.append(term, chosen), base.columns), base.at.eta)


def estimates(fit: Unpenalized | Reason, columns: np.ndarray, weights: np.ndarray) -> Iterator[Estimate]:
    """Of the combinations of `columns`' coefficients that have these rows of `weights`."""
    if isinstance(fit, Reason):
        yield from [Estimate(reason=fit)] * len(weights)
        return
    combinations = _placed(fit, columns, weights) * fit.units
    for given, combination in zip(weights, combinations, strict=True):
        if fit.data.kept_out[columns[given != 0]].any():
            yield Estimate(reason=Reason.KEPT_OUT)
        elif not combination.any():
            yield Estimate(0.0, 0.0, np.inf)
        elif reason := _estimable(fit, combination[None] / np.linalg.norm(combination))[1]:
            yield Estimate(reason=reason, partners=_partners(fit, combination[None], reason))
        else:
            covariance, df, lone, _ = sandwich(fit, combination[None] @ fit.whitening @ fit.basis)
            error = np.sqrt(covariance[0, 0])
            yield (
                Estimate(reason=Reason.LONE)
                if lone.any()
                else Estimate(combination @ fit.unbiased, error, df)
            )


def joint_test(fit: Unpenalized | Reason, columns: np.ndarray) -> JointTest:
    """That all the combinations of their coefficients that can be estimated are zero."""
    from scipy.special import fdtrc

    if isinstance(fit, Reason):
        return JointTest(reason=fit)
    if not len(columns := columns[~fit.data.kept_out[columns]]):
        return JointTest(reason=Reason.KEPT_OUT)
    whole = _placed(fit, columns, np.eye(len(columns)))
    combinations, reason = _estimable(fit, whole)
    # A diverging coefficient is evidence for the term, so a test of the others would mislead.
    if 0 < len(combinations) < len(_orthogonal(whole @ fit.aliased)):
        return JointTest(reason=Reason.SEPARATED)
    while count := len(combinations):
        influence = combinations @ fit.whitening @ fit.basis
        covariance, df, lone, leverage = sandwich(fit, influence)
        # One row's residual is too poor a variance for a joint test, as in a spline's long tail.
        if count > 1 and fit.data.clusters is None and leverage.max() > (0.9 if df - count >= 2 else 0.5):
            lone[leverage.argmax()] = True
        if not lone.any():
            if (df_denom := df - count + 1) < 1 or np.linalg.matrix_rank(covariance, hermitian=True) < count:
                return JointTest(reason=Reason.FEW_UNITS)
            values = combinations @ fit.unbiased
            statistic = values @ np.linalg.solve(covariance, values)
            pvalue = fdtrc(count, df_denom, statistic * df_denom / (df * count))  # as for Hotelling's T^2
            return JointTest(statistic, count, pvalue, df_denom)
        singular = influence[:, lone] / np.linalg.norm(influence[:, lone])
        combinations, reason = _orthogonal(singular) @ combinations, Reason.LONE
    return JointTest(reason=reason, partners=_partners(fit, whole, reason))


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
