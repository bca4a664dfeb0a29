"""Importance by column of the data, as scikit-learn reports it."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from penreg.explain.decomposition import Decomposition
from penreg.results.view import View


def by_variable(view: View) -> dict[str, float]:
    """For each column of the data. Outputs add their variances, and variables share an interaction's."""
    variances, effects = defaultdict[str, float](float), Decomposition(view)
    for each, deviations in effects.deviations.items():
        for name in each.variables:
            variances[effects.components.source(name)] += deviations @ deviations / len(each.variables)
    return {name: float(np.sqrt(variance)) for name, variance in variances.items()}
