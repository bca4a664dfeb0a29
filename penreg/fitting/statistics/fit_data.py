"""What is computed from a fit's training rows after the fit, on demand."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from penreg import parallel
from penreg.families.base import Family
from penreg.fitting import relax
from penreg.fitting.statistics.baseline import Baseline
from penreg.solver import along_path, curvature
from penreg.solver.objective import make_loss
from penreg.solver.path import Path, Stop
from penreg.solver.problem import Convergence, Problem
from penreg.solver.sample import Rows, Sample
from penreg.solver.solver import Solver


class Source(Protocol):
    """Gives a fit's rows afresh, so that its results need not hold the solver's copies of them."""

    def rows(self) -> Rows: ...

    def log_weights(self) -> float:
        """The sum of their weights' logarithms."""


@dataclass(frozen=True)
class HeldRows:
    """Rows as their own source."""

    held: Rows

    def rows(self) -> Rows:
        return self.held

    def log_weights(self) -> float:
        return self.held.total(_log_weights)


@dataclass
class FitData:
    """A fit's way back to its rows. A solver that needs only their inner products is kept."""

    source: Source
    problem: Problem
    convergence: Convergence
    threads: int
    kept_solver: Solver | None = field(default=None, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"kept_solver": None}

    @contextmanager
    def solver(self) -> Iterator[Solver]:
        with parallel.threads(self.threads):
            yield self.kept_solver or Solver(
                make_loss(self.source.rows(), self.problem), self.problem, self.convergence
            )

    def solve(self, grid: np.ndarray, lambda_: float, gamma: float) -> tuple[Path, Path]:
        """The penalized and the relaxed fit at one lambda, reached along `grid` as the path's were."""
        with self.solver() as solver:
            path = solver.path(np.append(grid[grid > lambda_], lambda_), polish_last=True)
            check_reached(path, lambda_)
            path = path.at(len(path.lambdas) - 1)
            if gamma == 1:
                return path, path
            return path, relax.with_deviance(relax.blends(solver, path, [gamma])[0], self.source.rows())

    def hat_trace(self, path: Path) -> np.ndarray:
        with self.solver() as solver:
            return curvature.hat_trace(solver.objective, path)

    def locally_convex(self, path: Path) -> np.ndarray:
        with self.solver() as solver:
            return curvature.locally_convex(solver.objective, path)

    def baseline(self, path: Path, n_strata: int) -> Baseline:
        with parallel.threads(self.threads):
            # A survival fit's rows are never split, so the total has one term.
            return self.source.rows().total(Baseline.of, path, n_strata)

    def events(self) -> int:
        return int(self.source.rows().total(_events))

    def log_likelihood(self, family: Family, path: Path, n: int, df_resid: np.ndarray) -> np.ndarray:
        """As in statsmodels: the gaussian variance by maximum likelihood, other scales by Pearson's rule."""
        if family.quadratic:
            outputs = path.segments[0].coefs.shape[2]
            variance = np.maximum(path.deviance / (n * outputs), np.finfo(float).tiny)
            return outputs * (self.source.log_weights() - n * (np.log(2 * np.pi * variance) + 1)) / 2
        rows = self.source.rows()
        with parallel.threads(self.threads):
            if not family.estimates_scale:  # the deviance then differs from it only by a constant
                first = rows.total(_log_likelihoods, path.at(0), np.ones(1))
                return first - (path.deviance - path.deviance[0]) / (2 * family.dispersion)
            pearson = rows.total(along_path.evaluate, path.segments, _pearson)
            return rows.total(_log_likelihoods, path, np.maximum(pearson / np.maximum(df_resid, 1), 1e-12))


def check_reached(path: Path, lambda_: float) -> None:
    if not len(path.lambdas) or path.lambdas[-1] != lambda_:
        last = (
            f"The last lambda reached is {path.lambdas[-1]:.6g}"
            if len(path.lambdas)
            else "No lambda was reached"
        )
        cure = (
            "raise max_df" if path.stop is Stop.MAX_DF else "use a penalty with a ridge part (l1_ratio < 1)"
        )
        raise ValueError(
            f"The path ends before lambda {lambda_:.6g}, because {path.reason}. "
            f"{last}; choose a larger one, or {cure}."
        )


def _log_weights(sample: Sample) -> float:
    return 0.0 if sample.weights is None else float(np.log(sample.weights).sum())


def _events(sample: Sample) -> float:
    return sample.y[2].sum()


def _pearson(sample: Sample, eta: np.ndarray) -> np.ndarray:
    return sample.family.pearson(sample.target, eta)


def _log_likelihoods(sample: Sample, path: Path, scales: np.ndarray) -> np.ndarray:
    fits = (fit for eta in along_path.linear_predictors(sample, path.segments) for fit in eta)
    family = sample.family.at(path.family_params[0])  # none that has parameters estimates a scale too
    sample, pairs = replace(sample, family=family), zip(fits, scales, strict=True)
    return np.array([family.log_likelihood(sample.target, eta, scale) for eta, scale in pairs])
