"""Numbers that nearly repeat each other, such as a diamond's weight and its width.

Given a curve each, they can take large and opposite effects for the sake of a tiny gain, and then no curve
means anything alone. So all but the best are left out, unless they add enough to matter.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from penreg import parallel
from penreg.curves.bins import Bins
from penreg.curves.pilot import PilotScores
from penreg.design import Curve

CORRELATION = 0.98  # of the `places`, from which two numbers are twins
# A twin stays if it adds the lesser of these shares: of the residual variance, and of the variance explained.
OF_NOISE, OF_SIGNAL = 0.2, 0.02
ROWS_COMPARED = 4096


def twin_sets(bins: Mapping[int, Bins], weights: np.ndarray | None) -> list[list[int]]:
    """The keys of the numbers that a chain of twins joins."""
    keys = [key for key, each in bins.items() if each.size > 2]
    if len(keys) < 2:
        return []
    rows = slice(None, None, len(bins[keys[0]].codes) // ROWS_COMPARED + 1)
    places = np.array([bins[key].places[bins[key].codes[rows]] for key in keys])
    links = np.cov(places, aweights=None if weights is None else weights[rows])
    links = np.square(links) > CORRELATION**2 * np.outer(links.diagonal(), links.diagonal())
    if links.sum() == links.diagonal().sum():
        return []
    from scipy.sparse import csgraph  # slow to import

    labels = csgraph.connected_components(links, directed=False)[1]
    return [np.compress(labels == label, keys).tolist() for label in np.flatnonzero(np.bincount(labels) > 1)]


def needless(
    twins: Mapping[int, tuple[Curve, np.ndarray, np.ndarray]],
    bins: Mapping[int, Bins],
    forced: Collection[int],
    pilot: PilotScores,
) -> list[int]:
    """Those that forward selection leaves out, on the pilot's residuals with the twins' effects put back.

    Each twin has its curve in the pilot, that curve's coefficients, and its numbers. It is judged by a
    curve that may bend at each of its knots.
    """
    hats = {
        key: replace(curve, knots=bins[key].knots, matrix=np.eye(bins[key].size)[:, 1:])
        for key, (curve, *_) in twins.items()
    }
    starts = np.cumsum([1, *(bins[key].size - 1 for key in twins)])
    hessian, score = np.zeros((starts[-1], starts[-1])), np.zeros((starts[-1], len(pilot.scores)))
    for rows in parallel.spans(len(pilot.information), 8192):
        information = pilot.information[rows]
        fitted = sum(curve.basis(x[rows]) @ coefs for curve, coefs, x in twins.values())
        columns = np.column_stack(
            [np.ones(len(information)), *(hats[key].basis(x[rows]) for key, (*_, x) in twins.items())]
        )
        hessian += columns.T * information @ columns
        score += columns.T @ (pilot.scores[:, rows].T + information[:, None] * fitted)
    spans = {key: np.arange(start, stop) for key, start, stop in zip(twins, starts, starts[1:], strict=False)}

    def explained(keys: list[int]) -> float:
        own = np.concatenate([[0], *(spans[key] for key in keys)])
        coefs = np.linalg.solve(
            hessian[np.ix_(own, own)] + 1e-9 * hessian[0, 0] * np.eye(len(own)), score[own]
        )
        return float((coefs * score[own]).sum() - score[own].size)  # less what noise would give

    kept, least = (
        [key for key in twins if key in forced],
        min(OF_NOISE * pilot.count, OF_SIGNAL * pilot.signal**2),
    )
    while left := [key for key in twins if key not in kept]:
        best = max(left, key=lambda key: explained([*kept, key]))
        if kept and explained([*kept, best]) - explained(kept) < least:
            break
        kept.append(best)
    return left
