"""The optimality residuals of candidate solutions, from gradients computed afresh over all columns."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from penreg.solver.screening import Screen
from penreg.solver.working import WorkingSet


class Checked(NamedTuple):
    """A batch of candidate solutions, with a row for each lambda."""

    coefs: np.ndarray  # on the working set
    gradients: np.ndarray  # over all coordinates
    deviance: np.ndarray
    inside: np.ndarray  # the worst optimality residual in the working set
    outside: np.ndarray


def check(working: WorkingSet, screen: Screen, coefs: np.ndarray, lambdas: np.ndarray) -> Checked:
    gradients, curvature, deviance = working.evaluate(coefs, deviance=True, everywhere=True)
    own = gradients.take(working.entries, axis=1)
    inside = working.residuals(coefs, own, lambdas, working.stretch(curvature, len(coefs)))[1]
    return Checked(coefs, gradients, deviance, inside, screen.excess(working, gradients, lambdas))
