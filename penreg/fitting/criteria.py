"""Information criteria, and the rules that choose a lambda."""

from __future__ import annotations

import math

import numpy as np

CV_RULES = ("min", "1se")
CRITERIA = ("aic", "bic", "ebic")
RULES = (*CV_RULES, *CRITERIA, "mfdr")
FEWEST_CORRECTED = 30  # rows. With fewer, a true model may well use half of them


def information_criteria(
    llf: np.ndarray, parameters: np.ndarray, selected: np.ndarray, n: int, p: int
) -> dict[str, np.ndarray]:
    subsets = [math.lgamma(p + 1) - math.lgamma(s + 1) - math.lgamma(p - s + 1) for s in selected]
    bic = -2 * llf + math.log(n) * parameters
    criteria = {"aic": -2 * llf + 2 * parameters, "bic": bic, "ebic": bic + 2 * np.array(subsets)}
    return {name: with_tied_minimum(values, 1e-11) for name, values in criteria.items()}


def with_tied_minimum(values: np.ndarray, precision: float) -> np.ndarray:
    """Make exact ties of the values that differ from the least by noise, so that the largest lambda wins.

    A concave penalty gives the same fit over a whole run of lambdas.
    """
    least = values[np.isfinite(values)].min(initial=np.inf)
    return np.where(np.isclose(values, least, rtol=precision, atol=0), least, values)


def best_by_criterion(
    values: np.ndarray, llf: np.ndarray, weight_unit: float, df: np.ndarray, n: int, p: int
) -> int:
    """The position of the least value, with the weights in the log-likelihood divided by `weight_unit`.

    Every criterion dips again as the residuals vanish. So where p >= n, df is capped; and a choice of over
    n / 2 must survive the small-sample correction of Hurvich and Tsai (1989).
    """
    allowed = df <= (max(n / math.log(n), df.min()) if p >= n > 1 else np.inf)
    if not np.isfinite(values[allowed]).all():
        raise ValueError(
            "An information criterion cannot choose lambda, because this family's log-likelihood is not "
            "finite along the path. Fit with cv=10, or give a lambda."
        )

    def least(penalty_factors: np.ndarray | float) -> int:
        adjusted = (values + 2 * llf) * penalty_factors - 2 * llf / weight_unit
        return int(np.argmin(with_tied_minimum(np.where(allowed, adjusted, np.inf), 1e-11)))

    best = least(1.0)
    return least(n / np.maximum(n - df - 2, 1e-9)) if n >= FEWEST_CORRECTED and df[best] > n / 2 else best
