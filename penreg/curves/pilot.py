"""The pilot fit: a quick lasso, stopped by AIC, that estimates each term's effect and the dispersion."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from penreg.penalties import Lasso
from penreg.solver import along_path
from penreg.solver.objective import Loss
from penreg.solver.path import Path
from penreg.solver.problem import Convergence, Problem
from penreg.solver.sample import Sample
from penreg.solver.solver import Solver

STEP = 0.7  # from one lambda to the next
MOST_STEPS = 30
CLEAR_RISE = 10.0  # of AIC, past which it is taken not to fall again
EFFORT = Convergence(tol=1e-5)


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
    steps: int  # the lambdas down to this one


def pilot_fit(sample: Sample, loss: Loss, problem: Problem, expected_steps: int = 1) -> PilotFit:
    """The lasso, with the problem's factors and bounds, that is best by AIC at the estimated dispersion.

    A good guess at the `steps` saves work, and does not change the answer.
    """
    solver = Solver(loss, replace(problem, penalty=Lasso(), swaps=False), EFFORT)
    sample, most = replace(sample, family=solver.objective.loss.family), int(0.7 * sample.shape[0])
    lambdas, least = solver.lambda_max * STEP ** np.arange(MOST_STEPS), 0.0
    path, best = solver.path(lambdas[:expected_steps], most + len(solver.objective.free)), None
    if not len(path.lambdas):
        raise ValueError(f"No lambda can be fitted, because {path.reason}.")
    for step in range(MOST_STEPS):
        if best and step == len(path.lambdas) and not path.stop:
            # The best lambda is seldom above the standard error of a column's gradient.
            error = np.sqrt(best.dispersion * best.information.sum()) / sample.weight
            path = solver.path(lambdas[: max(step + 2, int((lambdas > error).sum()) + 2)], path.max_df)
        if step >= len(path.lambdas):
            break
        latest = _fit_at(sample, path.at(step), least, step + 1)
        if not best and not (sample.family.estimates_scale or sample.family.location):
            # Residuals vanish under separation, which does not make such a response less noisy.
            weights = np.ones(1) if sample.weights is None else sample.weights
            least = min(latest.dispersion, np.average(weights, weights=weights))
        if not best or latest.criterion < best.criterion:
            best = latest
        elif latest.criterion > best.criterion + CLEAR_RISE * best.dispersion or step > best.steps + 1:
            break
    assert best
    return best


def _fit_at(sample: Sample, path: Path, least_dispersion: float, steps: int) -> PilotFit:
    (segment,), n = path.segments, sample.shape[0]
    fitted, eta = next(along_path.fits_along(sample, path.segments))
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
    return PilotFit(path.lambdas[0], coefs[1:], -slopes[0], information, dispersion or 1.0, criterion, steps)
