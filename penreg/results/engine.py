"""Whatever a fit must go back to its training data for."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from penreg import parallel
from penreg.results.survival import Baseline
from penreg.solver import curvature, passes
from penreg.solver.losses import make_loss
from penreg.solver.problem import Effort, Problem
from penreg.solver.record import Path
from penreg.solver.sample import Sample
from penreg.solver.solver import Solver
from penreg.training.base import Training


@dataclass
class Engine:
    training: Training
    problem: Problem
    effort: Effort
    threads: int
    kept_solver: Solver | None = field(default=None, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"kept_solver": None}

    @contextmanager
    def solver(self) -> Iterator[Solver]:
        with parallel.threads(self.threads):
            yield self.kept_solver or Solver(
                make_loss(self.training.rows(), self.problem), self.problem, self.effort
            )

    def solve(self, grid: np.ndarray, lambda_: float) -> Path:
        """The fit at one lambda, reached along `grid` so that a concave penalty stays on the same path."""
        with self.solver() as solver:
            path = solver.path(np.append(grid[grid > lambda_], lambda_), polish_last=True)
        check_reached(path, lambda_)
        return path.at(len(path.lambdas) - 1)

    def hat_trace(self, path: Path) -> np.ndarray:
        with self.solver() as solver:
            return curvature.hat_trace(solver.objective, path)

    def locally_convex(self, path: Path) -> np.ndarray:
        with self.solver() as solver:
            return curvature.locally_convex(solver.objective, path)

    def baseline(self, path: Path) -> Baseline:
        with parallel.threads(self.threads):
            # A Cox fit's rows are never split, so the total has one term.
            return self.training.rows().total(
                Baseline.of, path, len(self.training.design.strata_levels or [None])
            )

    def events(self) -> int:
        return int(self.training.rows().total(_events))

    def log_likelihood(self, path: Path, df_resid: np.ndarray) -> np.ndarray:
        """As in statsmodels: the gaussian variance by maximum likelihood, other scales by Pearson's rule."""
        family, census = self.training.family, self.training.census()
        if family.quadratic:
            outputs = path.segments[0].coefs.shape[2]
            variance = np.maximum(path.deviance / (census.used * outputs), np.finfo(float).tiny)
            return outputs * (census.log_weights - census.used * (np.log(2 * np.pi * variance) + 1)) / 2
        rows = self.training.rows()
        with parallel.threads(self.threads):
            if not family.estimates_scale:  # the deviance then differs from it only by a constant
                first = rows.total(_log_likelihoods, path.at(0), np.ones(1))
                return first - (path.deviance - path.deviance[0]) / 2
            pearson = rows.total(passes.along_path, path.segments, _pearson)
            return rows.total(_log_likelihoods, path, np.maximum(pearson / np.maximum(df_resid, 1), 1e-12))


def check_reached(path: Path, lambda_: float) -> None:
    if not len(path.lambdas) or path.lambdas[-1] != lambda_:
        last = (
            f"The last lambda reached is {path.lambdas[-1]:.6g}"
            if len(path.lambdas)
            else "No lambda was reached"
        )
        cure = (
            "raise max_df"
            if "max_df" in (path.stop or "")
            else "use a penalty with a ridge part (l1_ratio < 1)"
        )
        raise ValueError(
            f"The path ends before lambda {lambda_:.6g}, because {path.stop}. "
            f"{last}; choose a larger one, or {cure}."
        )


def column_spreads(solver: Solver) -> np.ndarray:
    """The unit in which each column's coefficient is a standardized one; 0 for a constant column."""
    basis = solver.objective.loss.basis
    scaled = basis.spread if basis.mixing is None else 1.0
    return np.divide(scaled, basis.scale, out=np.zeros(len(basis.scale)), where=basis.scale > 0)[1:]


def _events(sample: Sample) -> float:
    return sample.y[2].sum()


def _pearson(sample: Sample, eta: np.ndarray) -> np.ndarray:
    return sample.family.pearson(sample.target, eta)


def _log_likelihoods(sample: Sample, path: Path, scales: np.ndarray) -> np.ndarray:
    fits = (fit for eta in passes.linear_predictors(sample, path.segments) for fit in eta)
    pairs = zip(fits, scales, strict=True)
    return np.array([sample.family.log_likelihood(sample.target, eta, scale) for eta, scale in pairs])
