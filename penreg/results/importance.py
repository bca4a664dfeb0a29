"""How much each variable moves the linear predictor."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from penreg.results.view import View


def by_variable(view: View) -> dict[str, float]:
    """The standard deviation of each selected variable's part, on the training rows.

    The variables of an interaction share its part equally. Several outputs add their variances.
    """
    known, design = view.training_rows("The importance of variables").observations, view.about.design
    coefs, shares = view.coefs[1:], defaultdict[str, dict[int, float]](dict)
    for term, variables in design.term_variables.items():
        for name in variables:
            shares[name] |= {j: 1 / len(variables) for j in design.terms[term] if coefs[j].any()}
    found = {}
    for name, own in shares.items():
        if columns := list(own):
            part = known.exog[:, columns] @ (coefs[columns] * np.array(list(own.values()))[:, None])
            part -= np.average(part, axis=0, weights=known.weights)
            found[name] = float(np.sqrt(np.average(part**2, axis=0, weights=known.weights).sum()))
    return found
