"""The table of variables, which a summary has in place of the columns of curves, pairs and merged levels."""

from __future__ import annotations

import numpy as np

from penreg.explain import shapes
from penreg.explain.decomposition import Decomposition
from penreg.results.summary.layout import SHAPE, Row
from penreg.results.view import View
from penreg.results.wording import counted, listed, number


def table(view: View, most: int | None) -> tuple[list[Row], list[str]]:
    effects, ratios = Decomposition(view), bool(view.about.family.ratio)
    absorbed = effects.components.is_absorbed
    ranked = [each for each in effects.ranked if not all(map(absorbed, each.predictors))]
    shown = ranked[:most]
    rows: list[Row] = [
        ["", SHAPE, *(f"{end} {'ratio' if ratios else 'effect'}" for end in ("least", "greatest")), "SD"]
    ]
    for each, cells in zip(shown, effects.summary.cells(shown), strict=True):
        shape, ends = ("", ["", ""])
        if cells is not None:
            shape, *values = shapes.describe(effects, each)
            ends = [number(np.exp(value) if ratios else value, 3) for value in values]
        rows.append([each.name, shape, *ends, number(float(np.linalg.norm(effects.deviations[each])), 3)])
    notes = [
        "Effects are centred on the training rows, and SD is their standard deviation there. See "
        "plot_terms() and term_table(), or params for the coefficients."
    ] * bool(shown)
    if shown and view.about.outputs == 1:
        baseline, scale = effects.baseline[0], effects.deviations[shown[0]][0]
        baseline *= abs(baseline) > 1e-9 * scale  # or a centred response's would show its rounding error
        notes.append(
            f"The ratios multiply a baseline of {number(np.exp(baseline))}."
            if ratios
            else f"The effects add to a baseline of {number(baseline)}."
        )
    if len(shown) < len(ranked):
        notes.append(f"Not shown: {counted(len(ranked) - len(shown), 'smaller effect')}. See importance.")
    chosen = {name for each in effects.ranked for name in each.variables}
    if left := [name for name in view.about.design.variables if name not in chosen]:
        notes.append(f"Not selected: {listed(left)}.")
    if found := view.about.design.found:
        kept = sum(bool(view.coefs[1:][view.about.design.terms[label]].any()) for label in found)
        notes.append(f"The search for pairs proposed {len(found):,}, and the fit selected {kept:,}.")
    return rows, notes
