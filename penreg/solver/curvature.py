"""What the Hessian says about a path: degrees of freedom, convexity, separation and collinearity."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from penreg.dataset import Dataset, Selection
from penreg.families.base import Family
from penreg.problem import CollinearError
from penreg.solver import passes
from penreg.solver.grid import NullModel
from penreg.solver.objective import Objective, RowLoss, WorkingSet, make_loss
from penreg.solver.path import Path, Segment
from penreg.solver.quadratic import MOST_GRAM
from penreg.solver.ridge import Rotation, is_wide, profiled, ridge_weights
from penreg.solver.workspace import refine

# What the Hessian says about a solved path: its degrees of freedom, and where it is convex.


def hat_trace(objective: Objective, path: Path) -> np.ndarray:
    """With a ridge part: the trace of the hat matrix on the nonzero coefficients, less the intercept's."""
    return np.concatenate([_trace(*run) for run in _runs_of_equal_support(objective, path)])


def _runs_of_equal_support(
    objective: Objective, path: Path
) -> Iterator[tuple[WorkingSet, np.ndarray, np.ndarray]]:
    """Consecutive lambdas that select the same blocks: their working set, lambdas and coefficients."""
    support = np.zeros(0, dtype=int)
    lambdas: list[float] = []
    rows: list[np.ndarray] = []
    for span, segment in path.spans():
        working = WorkingSet(objective, segment.blocks)
        for lambda_, coefs in zip(path.lambdas[span], segment.standardized, strict=True):
            active = (working.sizes(coefs) != 0) | (working.blocks == 0)
            kept = coefs[np.repeat(active, working.counts)]
            same = np.array_equal(support, working.blocks[active])
            if rows and not (same and (not objective.within or np.array_equal(rows[-1] != 0, kept != 0))):
                yield WorkingSet(objective, support), np.array(lambdas), np.array(rows)
                lambdas, rows = [], []
            support = working.blocks[active]
            lambdas.append(lambda_)
            rows.append(kept)
    yield WorkingSet(objective, support), np.array(lambdas), np.array(rows)


def _trace(working: WorkingSet, lambdas: np.ndarray, coefs: np.ndarray) -> np.ndarray:
    objective, loss = working.objective, working.loss
    outputs, weights = objective.outputs, ridge_weights(working)
    free = (np.count_nonzero(weights == 0) - 1) * loss.family.free_outputs(outputs)
    if not weights.any():
        return np.full(len(lambdas), float(free))
    if is_wide(working) and not objective.within:
        rotation = Rotation(working)
        smaller = Objective(make_loss(rotation.dataset, rotation.problem), rotation.problem)
        whole = WorkingSet(smaller, np.arange(len(smaller.sizes)))
        if smaller.usable.all():
            return _trace(whole, lambdas, rotation.reduce(coefs, whole))
    copies = outputs if loss.family.quadratic else 1  # one output's Hessian stands for them all
    used = (coefs[0] != 0) | (weights == 0) if objective.within else slice(None)
    if coefs.shape[1] > MOST_GRAM * copies:
        # Too large to factor. Treating the columns as uncorrelated gives an upper bound.
        curvature = loss.evaluate(working.subspace, coefs, curvature=True).curvature[:, outputs:]
        shares = curvature / (curvature + lambdas[:, None] * np.repeat(weights[1:], outputs))
        shares *= coefs[:, outputs:] != 0
        return np.minimum(shares.sum(axis=1), loss.n_rows * outputs)
    weights = np.repeat(weights, outputs // copies)
    pinned = 0 if objective.problem.intercept else outputs // copies
    traces, values = [], None
    for lambda_, matrix in zip(lambdas, loss.matrices(working.subspace, coefs), strict=True):
        if values is None or not loss.family.quadratic:
            values = np.linalg.eigvalsh(profiled(matrix[used][:, used], weights[used], pinned)[0])
            values = values[values > 1e-13 * values[-1]]
        traces.append(free + copies * (values / (values + lambda_)).sum())
    return np.array(traces)


def locally_convex(objective: Objective, path: Path) -> np.ndarray:
    """True until the penalty's concavity can first outweigh the loss's curvature.

    As in Breheny and Huang (2011), that is judged on the columns selected at a lambda or at the next.
    """
    convex = np.ones(len(path.lambdas), dtype=bool)
    if not objective.penalties.shape.concavity(np, objective.penalties.l1.max()) > 0:
        return convex
    supports, nonzero = [], []
    for _, segment in path.spans():
        sizes = (solved := WorkingSet(objective, segment.blocks)).sizes(segment.standardized)
        nonzero += [solved.entries[row != 0] for row in segment.standardized] if objective.within else []
        supports += [segment.blocks[row != 0] for row in sizes]
    supports.append(supports[-1])
    for span, segment in path.spans():
        blocks = np.unique(np.concatenate([np.zeros(1, dtype=int), *supports[span.start : span.stop + 1]]))
        solved, working = WorkingSet(objective, segment.blocks), WorkingSet(objective, blocks)
        _, here, there = np.intersect1d(working.entries, solved.entries, return_indices=True)
        coefs = np.zeros((len(segment.coefs), len(working.entries)))
        coefs[:, here] = segment.standardized[:, there]
        if len(working.entries) > MOST_GRAM:
            convex[span.start :] = False
            break
        rescaling = working.rescaling(coefs)
        for row, matrix in enumerate(working.loss.matrices(working.subspace, coefs)):
            k = span.start + row
            chosen = np.isin(blocks, np.append(supports[k], supports[k + 1]))
            chosen[0] = objective.problem.intercept
            chosen = np.repeat(chosen, working.counts * len(matrix) // len(working.entries))
            if objective.within:
                chosen[1:] &= np.isin(working.entries[1:], np.concatenate(nonzero[k : k + 2]))
            if not _outweighs(working, matrix, chosen, path.lambdas[k], rescaling[row]):
                convex[k:] = False
                return convex
    return convex


def _outweighs(
    working: WorkingSet, matrix: np.ndarray, chosen: np.ndarray, lambda_: float, rescaling: np.ndarray
) -> bool:
    penalties, outputs = working.penalties, working.objective.outputs
    counts = working.counts * len(matrix) // len(working.entries)
    penalty = penalties.l2 * lambda_ - rescaling * penalties.shape.concavity(np, penalties.l1 * lambda_)
    keep = np.flatnonzero(chosen)
    hessian = matrix[np.ix_(keep, keep)]
    if len(matrix) == len(working.entries) and outputs > 1:
        # Adding the same to every class changes no probability. No fit moves so, and it is given curvature.
        hessian = hessian + np.kron(
            np.diag(np.repeat(rescaling, counts)[keep][::outputs] + 1), np.ones((outputs, outputs))
        )
    try:
        np.linalg.cholesky(hessian + np.diag(np.repeat(penalty, counts)[keep] + 1e-12 * hessian.diagonal()))
    except np.linalg.LinAlgError:
        return False
    return True


# Telling a fit that has converged from one whose coefficients are on their way to infinity.


SATURATED = 0.001  # of the null deviance left
SMALL_CURVATURE = 1e-2  # of that at the null model: the fit is refined before it is judged
NO_CURVATURE = 1e-7
NO_SHARE = 1e-8  # of a direction's sum of squares, on the rows with a positive response


def can_diverge(family: Family) -> bool:
    """Whether some responses are fitted best at an infinite predictor: classes, events and zero counts."""
    return family.separates or family.link == "log"


def unpenalized_blocks(working: WorkingSet, coefs: np.ndarray, lambda_: float, rescaled: bool) -> np.ndarray:
    """A mask of the nonzero blocks that nothing holds back. `rescaled` includes those in a rescaled penalty.

    Rescaling brings the penalty back as a block's curvature fades. But a centred column keeps some
    curvature from the rows that it does not separate, so its coefficient can still escape.
    """
    objective, penalties, sizes = working.objective, working.penalties, working.sizes(coefs)
    t = penalties.l1 * lambda_
    if objective.rescales and not rescaled:
        penalized = t > 0
    else:
        penalized = penalties.shape.slope(np, sizes * working.rescaling(coefs[None])[0], t) != 0
    unbounded = np.isinf(np.where(sizes > 0, penalties.upper, penalties.lower))
    return (sizes != 0) & ~penalized & (penalties.l2 * lambda_ == 0) & unbounded


def is_divergent(
    working: WorkingSet, null: NullModel, coefs: np.ndarray, lambda_: float, unpenalized: np.ndarray
) -> bool:
    """Whether the loss has gone flat along some combination of the `unpenalized` blocks.

    A small gradient proves nothing there, since it only shrinks as the coefficients grow.
    """
    objective, sizes = working.objective, working.sizes(coefs)
    if not unpenalized[1:].any():
        return False
    # Only the unpenalized blocks' Hessian is needed, and it is the leading part if they come first.
    order = np.argsort(~unpenalized[1:], kind="stable") + 1
    order = np.append(0, order[(sizes != 0)[order]])
    active = WorkingSet(objective, working.blocks[order])
    places = np.argsort(working.entries)[np.searchsorted(np.sort(working.entries), active.entries)]
    entries = np.flatnonzero(np.repeat(unpenalized[order], active.counts))
    flat = np.zeros(len(places))
    flat[: objective.outputs] = working.loss.start

    def hessian(at: np.ndarray) -> np.ndarray:
        if len(at) > MOST_GRAM:
            return active.loss.evaluate(active.subspace, at[None], curvature=True).curvature[0, entries]
        return active.loss.hessian(active.subspace, at)[0][np.ix_(entries, entries)]

    reference, loss = hessian(flat), active.loss
    if reference.ndim == 2:
        directions = _orthonormal(reference)
        if not (loss.family.separates or loss.absorption):
            # Counts may differ a billionfold, but can be separated only where all those over 0 stay fixed.
            gram, positive = (
                each[np.ix_(entries, entries)]
                for each in loss.rows.total(passes.gram_by_sign, active.subspace.selection)
            )
            directions = _orthonormal(gram)
            shares, vectors = np.linalg.eigh(directions.T @ positive @ directions)
            directions = directions @ vectors[:, shares < NO_SHARE]
            if not directions.size:
                return False
            directions = directions @ _orthonormal(directions.T @ reference @ directions)

    def curvature_left(at: np.ndarray) -> float:
        if reference.ndim == 1:
            return float((hessian(at) / np.maximum(reference, 1e-100)).min())
        return float(np.linalg.eigvalsh(directions.T @ hessian(at) @ directions).min(initial=1.0))

    left = curvature_left(coefs[places])
    if NO_CURVATURE <= left < SMALL_CURVATURE:
        left = curvature_left(refine(active, coefs[places], lambda_, 1e-12 * null.largest_gradient, 10_000))
    return left < NO_CURVATURE


def _orthonormal(matrix: np.ndarray) -> np.ndarray:
    """Columns D with D' matrix D = I, which span all but the matrix's null space."""
    scale = 1 / np.sqrt(np.maximum(matrix.diagonal(), 1e-100))
    values, vectors = np.linalg.eigh(matrix * np.outer(scale, scale))
    return scale[:, None] * vectors[:, values > NO_CURVATURE] / np.sqrt(values[values > NO_CURVATURE])


def overflows(working: WorkingSet, coefs: np.ndarray) -> bool:
    """Whether the rows' risks differ by more than a float can hold. Only a loss that compares rows minds."""
    loss = working.loss
    if not loss.family.survival:
        return False
    assert isinstance(loss, RowLoss) and isinstance(loss.rows, Dataset)
    (eta,) = loss.rows.over_chunks(
        working.subspace.selection,
        lambda chunk, tile: [passes.predictor(tile, coefs[None], 1, chunk.offset)],
        len(coefs),
    )
    return loss.family.overflows(loss.rows.target, eta)


# Nearly collinear columns, whose differences an inner product rounds away.
#
# A Gram matrix squares the condition number. Along its weakest directions the gradient is tiny, so a fit can
# meet any tolerance while far from the minimum, unless a penalty holds the coefficients back. Those
# directions are therefore measured again from the rows, where only exact copies are lost in rounding.


WEAK = 1e-10  # an eigenvalue of the columns' correlations under this is mostly rounding
NEGLIGIBLE = 1e-5  # of the null model's gradient: a penalty's slope under this may be lost beside `tol`
ROUNDING = 1e-14  # of a column's values, after the few operations that make it from others
MATERIAL = 1e-3  # the share of the deviance that the weak directions may still explain


def check_conditioning(
    objective: Objective, segment: Segment, lambda_: float, largest_gradient: float
) -> None:
    """Refuse a segment's last fit if columns that the penalty does not hold back could explain much more."""
    loss, penalties, grouped = objective.loss, objective.penalties, objective.loss.basis.mixing is not None
    # A concave penalty lets go of large coefficients, but they could join only with a gradient over lambda.
    slope = lambda_ * penalties.l1 * penalties.shape.kink / penalties.spread
    unpenalized = objective.usable & (slope <= NEGLIGIBLE * largest_gradient)
    if not grouped and np.count_nonzero(unpenalized) < 3:
        return
    unpenalized &= (
        (lambda_ * penalties.l2 <= WEAK * penalties.spread**2)
        & np.isinf(penalties.lower)
        & np.isinf(penalties.upper)
    )
    columns, spread, varies = np.flatnonzero(unpenalized[1:]) + 1, penalties.spread, loss.basis.scale > 0
    if grouped:  # a group's basis has already left out its weak directions
        (members, groups), labels = objective.problem.members, loss.basis.labels
        counts = np.bincount(groups, varies[members + 1])[labels]
        reduced = objective.usable[1:] & (objective.sizes[1:] < counts)
        columns = np.unique(members[np.isin(groups, labels[unpenalized[1:] | reduced])]) + 1
        columns = columns[varies[columns]]
        spread = np.ones(len(varies))
    if not 1 < len(columns) < min(loss.n_rows, MOST_GRAM):
        return
    if not grouped and loss.stored:
        gram = loss.hessian(loss.subspace(columns), np.zeros(0))[0]
    else:
        selection = Selection(columns, loss.basis.centre[columns], loss.basis.scale[columns], loss.origin)
        gram = loss.rows.total(passes.gram, selection) / loss.weight
    values, vectors = np.linalg.eigh(gram / np.outer(spread[columns], spread[columns]))
    if values[0] < WEAK:
        scale = loss.basis.scale[columns] / spread[columns]
        least = slope[1:][unpenalized[1:]].min(initial=np.inf)
        _measure(objective, segment, columns, scale, values, vectors.T, least if least < np.inf else 0.0)


def _measure(
    objective: Objective,
    segment: Segment,
    columns: np.ndarray,
    scale: np.ndarray,
    values: np.ndarray,
    directions: np.ndarray,
    slope: float,
) -> None:
    """By a Newton step along the eigenvectors, which are formed on the rows before anything is squared."""
    loss, outputs, count, weak = objective.loss, objective.outputs, len(values), values < WEAK
    directions = directions / np.sqrt(np.maximum(values, 1e-16))[:, None]
    # The new columns: the intercept, the directions at about unit length, and the fit's predictors.
    every = np.union1d(segment.columns, columns)
    mixing, centre = np.zeros((1 + count + outputs, len(every))), loss.basis.centre[every]
    mixing[0, 0], mixing[1 : 1 + count, np.searchsorted(every, columns)] = 1.0, directions * scale
    mixing[1 + count :, np.searchsorted(every, segment.columns)] = segment.coefs[-1].T
    mixing[1 + count :, 0] += mixing[1 + count :] @ centre - loss.origin
    selection = Selection(every, centre, np.ones(len(every)), loss.origin, mixing)
    fits = np.zeros((2, len(mixing), outputs))
    fits[0, 1 + count :], fits[1, 0] = np.eye(outputs), loss.start
    gradient, _, (deviance, null), mass = loss.rows.total(
        passes.evaluate, selection, fits.reshape(2, -1), False
    )
    gradient = gradient[0].reshape(-1, outputs)[1 : 1 + count] / loss.weight
    gram = loss.rows.total(passes.gram, selection)[1 : 1 + count, 1 : 1 + count] / loss.weight

    follow = np.linalg.solve(gram[np.ix_(~weak, ~weak)], gram[np.ix_(~weak, weak)])
    squares, rotation = np.linalg.eigh(gram[np.ix_(weak, weak)] - gram[np.ix_(weak, ~weak)] @ follow)
    weights = np.abs(rotation.T @ directions[weak])
    noise = ROUNDING * weights @ np.hypot(1, loss.basis.centre[columns] * scale)
    real = squares > np.maximum(noise**2, 1e-14 * squares[-1])
    slopes = np.linalg.norm(rotation.T @ (gradient[weak] - follow.T @ gradient[~weak]), axis=1)
    gains = (np.maximum(slopes - slope * weights.sum(axis=1), 0) ** 2)[real] / squares[real]
    if not deviance <= 2 * null:  # rounding made the Gram matrix indefinite, and the fit diverged
        real, gains = np.ones(len(real), dtype=bool), np.ones(len(real))
    if (
        not deviance <= 2 * null
        or gains.sum() * outputs * loss.weight**2 / mass[0] > MATERIAL * deviance + 1e-16 * null
    ):
        weights = weights[real][gains > gains.max() / 100]
        raise CollinearError(columns[(weights > 1e-4 * weights.max(axis=1, keepdims=True)).any(axis=0)] - 1)


def score_statistic(objective: Objective, segment: Segment) -> float:
    """The mean deviance that one Newton step without a penalty would gain from a segment's last fit."""
    from scipy.linalg import lapack

    loss, coefs = objective.loss, np.zeros(objective.width)
    coefs[WorkingSet(objective, segment.blocks).entries] = segment.standardized[-1]
    working = WorkingSet(objective, np.flatnonzero(objective.usable))
    coefs, limits = coefs[working.entries], working.penalties
    gradient = loss.evaluate(working.subspace, coefs[None]).gradient[0]
    lower, upper = (np.repeat(each, working.counts) for each in (limits.lower, limits.upper))
    free = ~(((coefs <= lower) & (gradient >= 0)) | ((coefs >= upper) & (gradient <= 0)))
    hessian = loss.hessian(working.subspace, coefs)[0]
    copies = len(coefs) // len(hessian)  # several responses share one Hessian
    free, gradient = free[::copies], gradient.reshape(-1, copies)
    if not free.any():
        return 0.0
    hessian = hessian.compress(free, axis=0).compress(free, axis=1)
    hessian[np.diag_indices_from(hessian)] *= 1 + 1e-9  # for columns that others span
    factor, failed = lapack.dpotrf(hessian.T, overwrite_a=True, clean=False)
    return np.inf if failed else float(np.vdot(gradient[free], lapack.dpotrs(factor, gradient[free])[0]))
