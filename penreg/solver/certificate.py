"""The optimality residuals of candidate solutions, from gradients computed afresh over all columns."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from penreg.solver.losses import Evaluation
from penreg.solver.screening import Screen
from penreg.solver.working import WorkingSet


class Checked(NamedTuple):
    """A batch of candidate solutions, with a row for each lambda."""

    coefs: np.ndarray  # on the working set
    gradients: np.ndarray  # over all coordinates
    stretch: np.ndarray
    deviance: np.ndarray
    inside: np.ndarray  # the worst optimality residual in the working set
    outside: np.ndarray


def check(
    working: WorkingSet, screen: Screen, coefs: np.ndarray, lambdas: np.ndarray, known: Evaluation | None
) -> Checked:
    gradients, curvature, deviance = known or working.evaluate(coefs, deviance=True, everywhere=True)
    stretch = working.stretch(curvature, len(coefs))
    inside = working.residuals(coefs, gradients.take(working.entries, axis=1), lambdas, stretch)[1]
    return Checked(coefs, gradients, stretch, deviance, inside, screen.excess(working, gradients, lambdas))
