"""How much each variable moves the linear predictor."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
import pandas as pd

from penreg.results.explaining.effects import Effects
from penreg.results.view import View


def by_component(view: View) -> pd.Series | pd.DataFrame:
    effects = Effects(view)
    order = list(dict.fromkeys([*effects.ranked, *effects.deviations]))
    values = np.array([effects.deviations[each] for each in order]).reshape(-1, view.about.outputs)
    return effects.by_output(values, pd.Index([each.name for each in order]), "importance")


def by_variable(view: View) -> dict[str, float]:
    """For each column of the data. Outputs add their variances, and variables share an interaction's."""
    variances, effects = defaultdict[str, float](float), Effects(view)
    for each, deviations in effects.deviations.items():
        for name in each.variables:
            variances[effects.components.source(name)] += deviations @ deviations / len(each.variables)
    return {name: float(np.sqrt(variance)) for name, variance in variances.items()}
