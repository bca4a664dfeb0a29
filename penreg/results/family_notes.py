"""What a summary says about the family."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from penreg.results.view import View
from penreg.results.wording import number

MOST_CUTS = 12


def notes(view: View) -> Iterator[str]:
    family, values = view.about.family, view.family_params
    if (ratio := view.overdispersion) is not None:
        yield (
            f"The counts are overdispersed: about the chosen fit, they vary {ratio:.1f} times as much as "
            'Poisson counts would. Try family="negative_binomial".'
        )
    if family.multiclass and len(values):
        shown = ", ".join(f"{name} {number(value)}" for name, value in values.iloc[:MOST_CUTS].items())
        yield f"Cuts: {shown}{', ... See family_params' * (len(values) > MOST_CUTS)}."
    if values.get("alpha") == 0:
        yield "alpha is 0: the counts show no overdispersion, and the fit is Poisson's."
    if np.isfinite(width := values.get("bandwidth", np.nan)):
        yield f"The pinball loss is smoothed with bandwidth {width:.3g}."
