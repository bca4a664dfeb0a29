"""A quick lasso that stops where a criterion turns: it tells which terms matter, and the noise."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from penreg.penalties import Lasso
from penreg.solver import passes
from penreg.solver.losses import Loss
from penreg.solver.problem import Effort, Problem
from penreg.solver.record import Path
from penreg.solver.sample import Sample
from penreg.solver.solver import Solver

STEP = 0.7  # from one lambda to the next
MOST_STEPS = 30
MARGIN = 0.4  # a path goes on to this share of the pilot's lambda
EFFORT = Effort(tol=1e-5)


@dataclass(frozen=True)
class PilotFit:
    """`scores` and `information` are the loss's weighted slope, negated, and its curvature: outputs by rows.

    A sum of scores has about `dispersion` times the sum of their information as its variance.
    """

    lambda_: float
    coefs: np.ndarray  # columns by outputs, without the intercept
    scores: np.ndarray
    information: np.ndarray
    dispersion: float
    criterion: float


def pilot_fit(sample: Sample, loss: Loss, problem: Problem) -> PilotFit:
    """The lasso, with the problem's factors and bounds, that is best by AIC at the estimated dispersion."""
    solver, n = Solver(loss, replace(problem, penalty=Lasso(), swaps=False), EFFORT), sample.shape[0]
    sample = replace(sample, family=solver.objective.loss.family)
    lambdas = solver.lambda_max * STEP ** np.arange(MOST_STEPS)
    known_scale = not (sample.family.estimates_scale or sample.family.location)
    mean_weight = 1.0 if sample.weights is None else np.average(sample.weights, weights=sample.weights)
    fits: list[PilotFit] = []
    count = 1
    while True:
        path = solver.path(lambdas[:count], max_df=max(int(0.7 * n), 1) if fits else None)
        if not len(path.lambdas):
            raise ValueError(f"No lambda can be fitted, because {path.reason}.")
        # Residuals vanish under separation, which does not make a binomial or Poisson response less noisy.
        least = min(fits[0].dispersion, mean_weight) if fits and known_scale else 0.0
        fits += [_fit_at(sample, path.at(k), least) for k in range(len(fits), len(path.lambdas))]
        best = int(np.argmin([each.criterion for each in fits]))
        if path.stop or best < count - 2 or count == MOST_STEPS:
            return fits[best]
        # The best lambda is seldom above the standard error of a column's gradient.
        error = np.sqrt(fits[best].dispersion * fits[best].information.sum()) / sample.weight
        count = min(max(count + 3, int((lambdas > error).sum()) + 1), MOST_STEPS)


def useful_ratio(sample: Sample, solver: Solver) -> float:
    """Where a path over many columns can end, as a share of its start. Further on it would only fit noise."""
    objective = solver.objective
    end = pilot_fit(sample, objective.loss, objective.problem).lambda_ * MARGIN
    return float(min(end / objective.problem.penalty.l1_ratio / solver.lambda_max, MARGIN))


def _fit_at(sample: Sample, path: Path, least_dispersion: float) -> PilotFit:
    (segment,), n = path.segments, sample.shape[0]
    fitted, eta = next(passes.fits_along(sample, path.segments))
    family, coefs = fitted.family, np.zeros((sample.width, sample.outputs))
    coefs[segment.columns] = segment.coefs[0]
    slopes, curvatures = family.derivatives(sample.target, eta, True)
    if family.curvature is not None:  # a robust loss is straight at many rows
        curvatures = family.curvature * (1.0 if sample.weights is None else sample.weights)
    information, size = np.broadcast_to(curvatures, slopes.shape)[0], int(coefs[1:].any(axis=1).sum())
    dispersion = max(np.square(slopes).sum() / information.sum() * n / max(n - size - 1, 1), least_dispersion)
    if family.separates:  # only the rows whose class is in doubt hold the fit back
        doubts = information.sum(axis=0) / (1.0 if sample.weights is None else sample.weights)
        n = doubts.sum() ** 2 / (doubts @ doubts)
    df = size * family.free_outputs(sample.outputs) * n / max(n - size - 1, 1)
    criterion = path.deviance[0] + 2 * df * dispersion
    return PilotFit(path.lambdas[0], coefs[1:], -slopes[0], information, dispersion or 1.0, criterion)
