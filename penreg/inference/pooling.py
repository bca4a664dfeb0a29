"""Rubin's (1987) rules, which join the estimates and the tests from multiply imputed tables.

The degrees of freedom are Barnard and Rubin's (1999). A joint test is that of Li, Raghunathan and Rubin
(1991), which takes the missing information to be the same in every direction. One table is left as it is.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from penreg.inference import estimates as single
from penreg.inference.estimates import Estimate, JointTest, Reason, TermFit


def estimates(
    models: Sequence[TermFit | Reason], columns: np.ndarray, weights: np.ndarray
) -> Iterator[Estimate]:
    """`models` has a term's fit in each table."""
    for found in zip(*(single.estimates(each, columns, weights) for each in models), strict=True):
        if len(found) == 1 or any(each.reason for each in found) or not found[0].error:
            yield next((each for each in found if each.reason), found[0])
            continue
        values, errors, dfs = np.array([each[:3] for each in found], dtype=float).T
        within = np.square(errors).mean()
        increase = (1 + 1 / len(found)) * values.var(ddof=1) / within
        df = _degrees(increase, len(found) - 1, dfs.mean())
        missing = (increase + 2 / (df + 3)) / (1 + increase)
        yield Estimate(values.mean(), np.sqrt(within * (1 + increase)), df, missing_information=missing)


def joint_test(models: Sequence[TermFit | Reason], columns: np.ndarray) -> JointTest:
    found = [single.joint_test(each, columns) for each in models]
    if len(found) == 1 or any(each.reason for each in found):
        return next((each for each in found if each.reason), found[0])
    weights = min(found, key=lambda each: each.df).weights  # what every table can estimate
    assert weights is not None
    moments = [single.moments(each, columns, weights) for each in models if isinstance(each, TermFit)]
    values, covariances, dfs = map(np.array, zip(*moments, strict=True))
    (tables, count), mean = values.shape, values.mean(axis=0)
    solved = np.linalg.solve(covariances.mean(axis=0), np.vstack([mean, values - mean]).T)
    increase = (1 + 1 / tables) * np.trace((values - mean) @ solved[:, 1:]) / (count * (tables - 1))
    df = _degrees(increase, count * (tables - 1), max(dfs.mean() - count + 1, 1)) + count - 1
    return single.wald_test(mean @ solved[:, 0] / (1 + increase), count, df)


def _degrees(increase: float, between: int, complete: float) -> float:
    """From the relative increase in variance, and the degrees of freedom between tables and within one."""
    share = increase / (1 + increase)
    observed = (complete + 1) / (complete + 3) * complete * (1 - share)
    return 1 / (share**2 / between + 1 / observed)
