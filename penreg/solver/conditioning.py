"""Nearly collinear columns, whose differences an inner product rounds away.

A Gram matrix squares the condition number. Along its weakest directions the gradient is tiny, so a fit can
meet any tolerance while far from the minimum, unless a penalty holds the coefficients back. Those
directions are therefore measured again from the rows, where only exact copies are lost in rounding.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from penreg.solver import passes
from penreg.solver.problem import CollinearError
from penreg.solver.sample import Rows, Selection
from penreg.solver.tuning import MOST_GRAM
from penreg.solver.working import Objective, WorkingSet

WEAK = 1e-10  # an eigenvalue of the columns' correlations under this is mostly rounding
ROUNDING = 1e-14  # of a column's values, after the few operations that make it from others
MATERIAL = 1e-3  # the share of the deviance that the weak directions may still explain


def check(objective: Objective, blocks: np.ndarray, coefs: np.ndarray, held: np.ndarray) -> None:
    """Refuse a fit on these blocks if those not `held` by a penalty could explain much more together."""
    loss, working = objective.loss, WorkingSet(objective, blocks)
    loose = np.flatnonzero(np.repeat(~held, working.counts // objective.outputs))
    if not 1 < len(loose) < min(loss.n_rows, MOST_GRAM):
        return
    selection = working.focus.selection
    spread = np.repeat(working.terms.spread, working.counts // objective.outputs)
    gram = loss.gram(loss.focus(working.coordinates[np.append(0, loose)]))[1:, 1:] / np.outer(
        spread[loose], spread[loose]
    )
    values, vectors = np.linalg.eigh(gram)
    if values[0] >= WEAK:
        return
    directions = np.zeros((len(loose), len(selection)))
    directions[:, loose] = vectors.T / spread[loose]
    involved = _involved(loss.rows, objective, selection, coefs, directions, values)
    if involved is not None:
        raise CollinearError(selection.columns[involved] - 1)


def _involved(
    rows: Rows,
    objective: Objective,
    selection: Selection,
    coefs: np.ndarray,
    directions: np.ndarray,
    values: np.ndarray,
) -> np.ndarray | None:
    """A mask of the columns in the directions that matter, if any do."""
    outputs, loss, weak = objective.outputs, objective.loss, values < WEAK
    own = sp.eye_array(len(selection)) if selection.mixing is None else selection.mixing
    by_column, count = (directions / np.sqrt(np.maximum(values, 1e-16))[:, None]) @ own, len(values)
    # The intercept, these directions at about unit length, and the fit's own predictor for each output.
    fitted = coefs.reshape(-1, outputs).T @ own
    mixed = replace(selection, mixing=sp.csr_array(np.vstack([np.eye(1, own.shape[1]), by_column, fitted])))
    at = np.vstack([np.zeros((1 + count, outputs)), np.eye(outputs)]).reshape(1, -1)
    gradient, _, deviance, mass = rows.total(passes.evaluate, mixed, at, False, None)
    gram = rows.total(passes.gram, mixed)[1 : 1 + count, 1 : 1 + count] / loss.weight
    gradient = gradient.reshape(-1, outputs)[1 : 1 + count] / loss.weight

    follow = np.linalg.solve(gram[np.ix_(~weak, ~weak)], gram[np.ix_(~weak, weak)])
    lengths, rotation = np.linalg.eigh(gram[np.ix_(weak, weak)] - gram[np.ix_(weak, ~weak)] @ follow)
    weights = np.abs(rotation.T @ by_column[weak])
    sizes = np.sqrt(loss.gram_scale(selection) ** 2 + (selection.centre * selection.scale) ** 2)
    real = lengths > np.maximum((ROUNDING * weights @ sizes) ** 2, 1e-14 * lengths[-1])
    slopes = (rotation.T @ (gradient[weak] - follow.T @ gradient[~weak]))[real]
    gains = (slopes**2).sum(axis=1) / lengths[real] * outputs * loss.weight / mass[0]
    floor = (
        1e-20 * rows.total(passes.evaluate, mixed, 0 * at, False, None)[2][0]
    )  # a perfect fit's own rounding
    if not gains.sum() * loss.weight > MATERIAL * deviance[0] + floor:
        return None
    share = (weights[real] * loss.gram_scale(selection))[gains > gains.max() / 100]
    return (share > 1e-4 * share.max(axis=1, keepdims=True)).any(axis=0)
