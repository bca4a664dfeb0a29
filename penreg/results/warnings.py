"""Warnings about how a fit went."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import cast

import numpy as np
import scipy.sparse as sp

from penreg.design import Design, listing, warn
from penreg.families import FineGray
from penreg.fitting.fit import Fit
from penreg.fitting.folds import Splits
from penreg.fitting.training import InMemory, Training
from penreg.problem import CollinearError, Convergence, Problem
from penreg.solver.path import Path, Stop


class ConvergenceWarning(UserWarning):
    """Some lambdas missed `tol`. `Results.path` marks them.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", penreg.ConvergenceWarning)
    ...     res = penreg.mcp("sepal_length ~ .", data=penreg.datasets.load("iris")).fit()
    """


@contextmanager
def naming_columns(design: Design) -> Iterator[None]:
    """The solver knows columns only by number."""
    try:
        yield
    except CollinearError as error:
        raise ValueError(
            f"The columns {listing(design.names[j] for j in error.columns)} are too nearly collinear to "
            "be told apart at so small a lambda. Centre the variable or use poly(), drop one of them, or add "
            "a ridge part (l1_ratio < 1)."
        ) from None


def warn_of_fit(fit: Fit, training: Training) -> None:
    path = fit.path
    if fit.explains_nothing and (fit.n_columns or not training.design.random):
        warn(
            "No predictor varies with the response (or one of them is constant), "
            "so the fit is the null model."
        )
    if path.stop and path.stop is not Stop.MAX_DF:
        warn(f"The path ends early, at lambda {path.lambdas[-1]:.4g}, because {path.reason}.")
    if fit.diverges:
        warn(
            "The data are separated in one class or level. The predictions are right, but its coefficients "
            "have no finite value, and their size has no meaning. l1_ratio=0.9 keeps them finite."
        )
    if isinstance(family := training.family, FineGray) and cast(InMemory, training).y[2:].any(axis=0).all():
        warn(
            f"No row has the status censored={family.censored!r}, so all others than cause={family.cause!r} "
            "count as competing events. If one of them means censored, pass it to FineGray as censored=."
        )
    warn_of_unconverged(path, fit.plan.convergence, fit.converged_in_folds)
    warn_of_free_levels(training, fit.given_problem, fit.splits)


def warn_of_free_levels(training: Training, problem: Problem, repeats: Sequence[Splits]) -> None:
    if not repeats or repeats[0].parts or not isinstance(training, InMemory):
        return
    if problem.factors is None:
        return
    if found := _held_out_whole(training, problem.factors, repeats):
        count = sum(found.values())
        warn(
            f"A fold holds out every row of {count:,} unpenalized level{'s' * (count > 1)} of "
            f"{listing(found)}. Those rows are predicted without their level's effect, which inflates the CV "
            "error and can mislead the choice of lambda. Use folds that cut across the levels, merge rare "
            "levels, or penalize the term."
        )


def warn_of_unconverged(path: Path, convergence: Convergence, in_folds: np.ndarray | None = None) -> None:
    """One warning for the path and, where `in_folds` says which lambdas converged there, for the folds."""
    parts = []
    if not path.converged.all():
        parts.append(f"{_listed(path.lambdas[~path.converged])} (worst KKT residual {path.kkt.max():.1e})")
    if in_folds is not None and not in_folds.all():
        parts.append(f"{_listed(path.lambdas[~in_folds])} in some folds of the cross-validation")
    if parts:
        warn(
            f"The solver missed tol={convergence.tol:g} within max_iter={convergence.max_iter} "
            f"at {', and at '.join(parts)}. "
            "Raise max_iter or tol, or end the path sooner with lambda_min_ratio or max_df.",
            ConvergenceWarning,
        )


def _held_out_whole(training: InMemory, factors: np.ndarray, repeats: Sequence[Splits]) -> dict[str, int]:
    """By unpenalized term, the number of its levels that some fold holds out whole."""
    found = {}
    free_before = [0, *np.cumsum(factors == 0).tolist()]
    for term, span in training.design.terms.items() if free_before[-1] else ():
        if free_before[span.stop] > free_before[span.start]:
            free = span.start + np.flatnonzero(factors[span.start : span.stop] == 0)
            values = sp.csr_array(training.observations.exog[:, free][training.used], dtype=float)
            levels = _levels(values)
            if levels.nnz < np.prod(levels.shape) and (
                count := np.count_nonzero(sum(_unseen(levels, repeats)))
            ):
                found[term] = int(count)
    return found


def _levels(values: sp.csr_array) -> sp.csr_array:
    """Rows by levels. A factor's are its distinct rows; any other column's is where it is not 0."""
    n, width = values.shape
    distinct, codes = np.unique(values @ np.random.default_rng(0).random(width), return_inverse=True)
    if len(distinct) > width + 1:
        return (values != 0).astype(float)
    return sp.csr_array((np.ones(n), (np.arange(n), codes)))


def _unseen(levels: sp.csr_array, repeats: Sequence[Splits]) -> Iterator[np.ndarray]:
    for splits in repeats:
        for fold in range(len(splits.names)):
            trained, held = (
                levels[rows].sum(axis=0) for rows in (splits.training(fold), splits.held_out(fold))
            )
            yield (trained == 0) & (held > 0)


def _listed(lambdas: np.ndarray) -> str:
    return (
        f"{len(lambdas)} lambda{'s' * (len(lambdas) > 1)}: {', '.join(f'{value:.4g}' for value in lambdas)}"
    )
