"""Telling a fit that has converged from one whose coefficients are on their way to infinity."""

from __future__ import annotations

import numpy as np

from penreg.solver import passes
from penreg.solver.guarded import solve_guarded
from penreg.solver.kernels.hessians import Gram
from penreg.solver.losses import RowLoss
from penreg.solver.null import Null
from penreg.solver.sample import Sample
from penreg.solver.working import WorkingSet

SATURATED = 0.001  # of the null deviance left
SUSPECT = 1e-2
COLLAPSED = 1e-7


def is_hopeless(working: WorkingSet, null: Null, coefs: np.ndarray, deviance: float) -> bool:
    """Whether a search has gone so far that the path must end before its lambda."""
    return deviance < SATURATED * null.deviance or overflows(working, coefs)


def runs_away(working: WorkingSet, null: Null, coefs: np.ndarray, lambda_: float) -> bool:
    """Whether the loss has gone flat along some direction that the penalty does not resist.

    A small gradient proves nothing there, since it only shrinks as the coefficients grow.
    """
    objective = working.objective
    if lambda_ > 0 and len(objective.free) == 1 and objective.always_resists:
        return False
    terms, sizes = working.terms, working.sizes(coefs)
    t = terms.l1 * lambda_
    # Rescaling brings the penalty back as the curvature fades, so only unpenalized blocks can escape it.
    resisted = t > 0 if objective.rescales else terms.shape.slope(np, sizes, t) != 0
    unbounded = np.isinf(np.where(sizes > 0, terms.upper, terms.lower))
    loose = (sizes != 0) & ~resisted & (terms.l2 * lambda_ == 0) & unbounded
    if not loose[1:].any():
        return False
    entries = np.flatnonzero(np.repeat(loose, np.diff(working.layout.starts)))
    flat = np.zeros_like(coefs)
    flat[: objective.outputs] = working.loss.start
    reference = working.hessian(flat)

    def curvature_left(at: np.ndarray) -> float:
        hessian = working.hessian(at)
        if not (isinstance(hessian, Gram) and isinstance(reference, Gram)):
            return float((hessian.diagonal[entries] / reference.diagonal[entries]).min())
        scale = 1 / np.sqrt(reference.diagonal[entries])
        before, now = (
            h.matrix[np.ix_(entries, entries)] * np.outer(scale, scale) for h in (reference, hessian)
        )
        values, vectors = np.linalg.eigh(before)
        whiten = vectors[:, values > COLLAPSED] / np.sqrt(values[values > COLLAPSED])
        return float(np.linalg.eigvalsh(whiten.T @ now @ whiten).min(initial=1.0))

    left = curvature_left(coefs)
    if COLLAPSED <= left < SUSPECT:
        left = curvature_left(solve_guarded(working, coefs, lambda_, 1e-12 * null.pull, 10_000)[0])
    return left < COLLAPSED


def overflows(working: WorkingSet, coefs: np.ndarray) -> bool:
    """Whether the rows' risks differ by more than a float can hold. Only a loss that compares rows minds."""
    loss = working.loss
    if loss.family.by_rows:
        return False
    assert isinstance(loss, RowLoss) and isinstance(loss.rows, Sample)
    (eta,) = loss.rows.over_chunks(
        working.focus.selection,
        lambda chunk, tile: [passes.predictor(tile, coefs[None], 1, chunk.offset)],
        len(coefs),
    )
    return loss.family.overflows(loss.rows.target, eta)
