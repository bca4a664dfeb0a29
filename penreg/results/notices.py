"""Warnings about how a fit went."""

from __future__ import annotations

import numpy as np

from penreg.design.messages import warn
from penreg.solver.problem import Effort
from penreg.solver.record import Path


class ConvergenceWarning(UserWarning):
    """Some lambdas missed `tol`. `Results.path` marks them.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", penreg.ConvergenceWarning)
    ...     res = penreg.mcp("sepal_length ~ .", data=penreg.datasets.load("iris")).fit()
    """


def warn_of_unconverged(path: Path, effort: Effort, in_folds: np.ndarray | None = None) -> None:
    """One warning for the path and, where `in_folds` says which lambdas converged there, for the folds."""
    parts = []
    if not path.converged.all():
        parts.append(f"{_listed(path.lambdas[~path.converged])} (worst KKT residual {path.kkt.max():.1e})")
    if in_folds is not None and not in_folds.all():
        parts.append(f"{_listed(path.lambdas[~in_folds])} in some folds of the cross-validation")
    if parts:
        warn(
            f"The solver missed tol={effort.tol:g} within max_iter={effort.max_iter} "
            f"at {', and at '.join(parts)}. "
            "Raise max_iter or tol, or end the path sooner with lambda_min_ratio or max_df.",
            ConvergenceWarning,
        )


def warn_of_crowding(rule: str, df: float, n: int, p: int) -> None:
    """With nearly as many columns as rows, a criterion can dip again as the residuals vanish."""
    if n >= 30 and n > p and df > n / 2:
        warn(
            f"{rule.upper()} chose a fit with {df:.0f} degrees of freedom on {n} rows, where it tends to "
            "select noise. Cross-validate instead, or end the path sooner with max_df."
        )


def _listed(lambdas: np.ndarray) -> str:
    return (
        f"{len(lambdas)} lambda{'s' * (len(lambdas) > 1)}: {', '.join(f'{value:.4g}' for value in lambdas)}"
    )
