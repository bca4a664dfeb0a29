"""Minimizing a quadratic plus a penalty over a working set, by coordinate descent."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from penreg.compiled import as_int, inner
from penreg.compiled.structs import (
    AnyStruct,
    Floats,
    Indices,
    Ints,
    Singles,
    Struct,
    aligned,
    as_struct,
    routine,
    struct,
)
from penreg.compiled.vectors import LANES, add_multiple, clear, padded
from penreg.penalties import Pieces

TIME_SLICE = 3e8  # multiplications between chances for Python to hear Ctrl-C
LARGE = 1000  # coefficients whose Hessian no longer stays in cache, so that more join slowly
MOST_GRAM = 4096  # coefficients in a Hessian held whole: 128 MB
IN_CACHE = 200  # coefficients whose Hessian is so small that reading it is not the cost
PATIENCE = 1000  # iterations without a better residual, which mean that rounding has the last word
LEAST_PIVOT = 1e-11  # as a share of the diagonal; a smaller one marks a dependent column
NEVER = 1 << 60  # the patience of a model that has no `solve_norms`
NORMS_DELAY = 20  # iterations: most descents that are already near their target end within so many
MODEL_ITERATIONS = 200  # on one quadratic model: where it is nearly singular, it may have no minimum


# A Hessian held as the columns that make it, where they are sparse or too many to multiply out.


@struct
class Columns(Struct):
    """Z' diag(weights[k]) Z for each output k, where column j of Z is sparse column j less centre[j]."""

    n_rows: int
    width: int
    outputs: int
    data: Floats
    rows: Indices
    starts: Ints
    centre: Floats
    weights: Floats  # outputs by rows
    sums: Floats  # by coefficient: its sparse column's weighted sum
    mass: Floats  # each output's total weight
    # Moves not yet flushed change the predictor by pending / weights + level.
    pending: Floats
    level: Floats
    pending_sum: Floats

    # Dense columns have these fields instead: see `dense_columns`.
    length: int  # of each column, padded; 0 if they are sparse
    coupled: int  # the outputs are classes
    factor: float
    unit: float  # of `moved`; 0 if nothing has
    stored: Singles
    images: Singles  # the Hessian in eta times each column, over `factor`
    shares: Singles  # the classes' probabilities
    class_weights: Singles  # those times the rows' weights
    moved: Singles  # the change in the loss's slopes in eta, from the moves not yet flushed
    mean: Singles
    factors: Singles
    changes: Floats
    counting: Ints  # 0, 1, 2 and so on

    move_block: Callable[[Self, Ints, int, Floats], None]
    block_changes: Callable[[Self, Ints, int, Floats], None]
    round: Callable[[Self, Floats, int], None]
    products: Callable[[Self, int, int, int, Floats], None]  # part of one row of the Hessian
    move: Callable[[Self, int, float], None]  # change one coefficient
    change: Callable[[Self, int], float]  # in one entry of the gradient, from the moves so far
    flush: Callable[[Self, Floats], None]  # add those changes to a whole gradient

    @classmethod
    def of(cls, stored: Any, centre: np.ndarray, weights: np.ndarray) -> Columns:
        """`stored` is a CSR array with a row for each column of Z."""
        outputs, n_rows = weights.shape
        columns = cls(n_rows, len(centre) * outputs, outputs)
        columns.set(data=stored.data, rows=stored.indices.astype(np.uint32), centre=centre)
        columns.set(starts=stored.indptr.astype(np.int64), weights=weights, mass=weights.sum(axis=1))
        columns.sums = np.ascontiguousarray(stored @ weights.T)
        columns.allocate((weights.size, "pending"), (outputs, "level pending_sum"))
        columns.use(move=_move, change=_change, flush=_flush)
        return columns

    def whole(self) -> np.ndarray:
        centre, sums = self.centre, self.sums
        stored = sp.csr_array(
            (self.data, self.rows.astype(np.int64), self.starts), (len(centre), self.n_rows)
        )
        matrix = np.zeros((self.width, self.width))
        for k, weights in enumerate(self.weights):
            shift = np.outer(sums[:, k] - weights.sum() * centre / 2, centre)
            own = (stored @ (stored * weights).T).toarray() - shift - shift.T
            matrix[k :: self.outputs, k :: self.outputs] = own
        return matrix


def _move(columns: Columns, j: int, change: float) -> None:
    column, k = (j, 0) if columns.outputs == 1 else divmod(j, columns.outputs)
    pending, weights = columns.pending + k * columns.n_rows, columns.weights + k * columns.n_rows
    data, rows = columns.data, columns.rows
    for entry in range(columns.starts[column], columns.starts[column + 1]):
        row = as_int(rows[entry])
        pending[row] += change * data[entry] * weights[row]
    columns.pending_sum[k] += change * columns.sums[j]
    columns.level[k] -= change * columns.centre[column]


def _change(columns: Columns, j: int) -> float:
    column, k = (j, 0) if columns.outputs == 1 else divmod(j, columns.outputs)
    pending, total = columns.pending + k * columns.n_rows, columns.level[k] * columns.sums[j]
    for entry in range(columns.starts[column], columns.starts[column + 1]):
        total += columns.data[entry] * pending[as_int(columns.rows[entry])]
    return total - columns.centre[column] * (columns.pending_sum[k] + columns.level[k] * columns.mass[k])


def _flush(columns: Columns, gradient: Floats) -> None:
    for j in range(columns.width):
        gradient[j] += columns.change(columns, j)
    clear(columns.pending, columns.outputs * columns.n_rows)
    clear(columns.level, columns.outputs)
    clear(columns.pending_sum, columns.outputs)


# The problem that every step solves: a quadratic, plus P(v |b|; t) / v + ridge |b|^2 / 2 on each block.
#
# The rescaling v is 1 except under adaptive rescaling. A table of `Pieces` is read directly. Any other shape
# brings its own methods, compiled on demand.


START, LEVEL, LINEAR, QUADRATIC = 0, 3, 6, 9  # where each row of `Pieces` begins in `QuadraticModel.pieces`


@struct
class Trace(Struct):
    """The work that a path took, by strategy."""

    batches: int
    checks: int  # of every column's gradient
    passes: int  # over the rows, each for up to a batch of lambdas
    hessians: int  # computed anew, and not merely given more columns
    sweeps: int
    cholesky_steps: int
    conjugate_gradient_steps: int
    norm_steps: int
    guarded_steps: int
    swaps: int


OUTSIDE = -1  # the position of a coefficient that is not in the factor


@struct
class Cholesky(Struct):
    size: int
    stride: int  # of both matrices
    hessian: Floats
    lower: Floats  # row-major
    integers: Ints  # room for BLAS's arguments
    members: Ints  # the coefficient at each position
    queue: Ints  # coefficients about to join
    position: Ints  # by coefficient, as are the next five
    piece: Ints
    curvature: Floats  # the penalty's, on that piece
    factored_curvature: Floats  # what the factor holds in its place
    sign: Floats
    moved: Floats  # changes not yet in the gradient
    slope: Floats  # by position from here on: the whole objective's
    direction: Floats
    image: Floats  # the factored matrix times the direction
    newton: Floats
    former: Floats  # the previous `newton`

    append: Callable[[Self, int], float]
    remove: Callable[[Self, int], None]

    def move_to(self, hessian: np.ndarray, stride: int, kept: np.ndarray) -> None:
        """Make room for another Hessian, which begins with the coefficients `kept` of the last one."""
        size = self.size if len(kept) else 0
        lower = aligned(stride * stride, np.empty).reshape(stride, stride)
        if size:
            members = self.members[:size]
            places = np.searchsorted(kept, members)
            # The factor holds good up to its first member that was dropped.
            size = int(np.argmin(np.append(kept[np.minimum(places, len(kept) - 1)] == members, False)))
            lower[:size, :size] = self.lower[:size, :size]
            places, held = places[:size], self.factored_curvature[members[:size]]
        self.allocate(
            (stride, "integers members queue position piece curvature factored_curvature sign moved")
        )
        self.allocate((stride, "slope direction image newton former"))
        self.lower = lower
        self.size, self.stride, self.hessian, self.position[:] = size, stride, hessian, OUTSIDE
        if size:
            self.members[:size], self.position[places] = places, np.arange(size)
            self.factored_curvature[places] = held


def stride_for(width: int) -> int:
    """An odd number of cache lines to a row keeps a column from falling into few sets of the cache."""
    return padded(width + LANES) | LANES


@struct
class Conjugate(Struct):
    """Scratch space for conjugate gradients."""

    radial: Floats  # by block, as are the next two
    around: Floats
    typical: Floats  # the loss's mean curvature
    free: Floats
    unit: Floats
    residual: Floats
    scaled: Floats
    search: Floats
    product: Floats
    step: Floats
    own: Floats  # the curvature of the penalty on each coefficient within a block
    direct: int  # `factor` preconditions them
    factor: Cholesky


@struct
class BlockSweeps(Struct):
    """Scratch space for block coordinate descent."""

    in_float32: int  # the sweeps move `columns` a block at a time, even if the matrix is held
    rounded: int  # the number of the Hessian that they were then rounded from
    count: int
    blocks: Ints  # that many are swept
    ends: Ints  # the i-th of them has the `entries` from ends[i] up to ends[i + 1]
    entries: Ints
    bounds: Floats  # by block: the Hessian's largest eigenvalue among those entries
    listings: Ints  # by block: a hash of the entries and the Hessian that it was found for
    squares: Floats  # the Hessian's diagonal blocks, if the matrix is not held
    corners: Ints  # where each begins
    known: Ints  # by coefficient: the number of the Hessian that its row of `squares` is from
    slopes: Floats  # of the block being visited, as are the next three
    thresholds: Floats
    new: Floats
    changes: Floats
    latest: Floats  # a sweep's moves and then its results, as is each row of the next two
    previous: Floats
    history: Floats
    start: Floats
    start_gradient: Floats


@struct
class QuadraticModel(Struct):
    width: int
    coefs: Floats
    gradient: Floats  # the quadratic's, at `coefs`
    residuals: Floats  # signed, of the optimality conditions

    blocks: int
    starts: Ints  # block k is the coefficients from starts[k] up to starts[k + 1]
    threshold: Floats  # t, by block, as are the next six
    ridge: Floats
    rescaling: Floats
    concavity: Floats  # minus the least curvature of P
    lower: Floats
    upper: Floats
    spread: Floats  # residuals are measured per unit of it
    within: float  # the share of a block's penalty that is on its single coefficients
    own_threshold: Floats  # t for that share, by coefficient
    owners: Ints  # the block of each coefficient
    exact: int  # the loss is this quadratic, so a block may take the global minimum of its own problem

    piecewise: int
    pieces: Floats
    kink: float
    shape: AnyStruct
    shape_value: Callable[[AnyStruct, float, float], float]
    shape_slope: Callable[[AnyStruct, float, float], float]
    shape_curvature: Callable[[AnyStruct, float, float], float]
    shape_concavity: Callable[[AnyStruct, float], float]
    shape_prox: Callable[[AnyStruct, float, float, float], float]

    diagonal: Floats
    matrix: Floats
    stride: int
    by_columns: int  # the matrix is not held, and `columns` stands for it
    columns: Columns
    sweep_cost: float  # about the multiplications in one pass over all the coefficients
    factored: int  # Newton steps use `factor`, and otherwise conjugate gradients
    factor: Cholesky
    conjugate: Conjugate
    block_sweeps: BlockSweeps
    unfinished: int  # the last series of those stopped short of its goal

    target: float  # for the worst residual
    slack: float  # times the usual residual is left in a model of another loss, where sweeps are costly
    worst: float
    reuse: float  # how many more problems a Cholesky factor is expected to serve
    patience: int  # iterations before `solve_norms` is tried
    work: float  # multiplications since `poll` was last called
    halted: int
    trace: Trace

    best_value: Callable[[Self, int, float, float, float], float]
    measure: Callable[[Self], float]
    sweep: Callable[[Self], int]
    mark_face: Callable[[Self], float]
    line_search: Callable[[Self, int, float], int]
    newton_step: Callable[[Self], float]
    minimize: Callable[[Self, int], int]
    solve_norms: Callable[[Self], None]
    poll: Callable[[Self], None]


def set_shape(model: QuadraticModel, shape: Any) -> None:
    model.piecewise, model.kink = isinstance(shape, Pieces), shape.kink
    if model.piecewise:
        model.pieces = np.array(shape, float)
        return
    model.shape = as_struct(shape)
    for method in _shape_value, _shape_slope, _shape_curvature, _shape_concavity, _shape_prox:
        setattr(model, method.__name__[1:], routine(method, type(model.shape)))


def _shape_value(shape: AnyStruct, b: float, t: float) -> float:
    return shape.value(np, b, t)


def _shape_slope(shape: AnyStruct, b: float, t: float) -> float:
    return shape.slope(np, b, t)


def _shape_curvature(shape: AnyStruct, b: float, t: float) -> float:
    return shape.curvature(np, b, t)


def _shape_concavity(shape: AnyStruct, t: float) -> float:
    return shape.concavity(np, t)


def _shape_prox(shape: AnyStruct, z: float, t: float, step: float) -> float:
    # A smooth, convex problem has one root, and Newton's method mostly beats a shape's global search to it.
    b = z
    for _ in range(8 if shape.kink == 0 and step * shape.concavity(np, t) < 1 else 0):
        gap = b - z + step * shape.slope(np, b, t)
        b -= gap / (1 + step * shape.curvature(np, b, t))
        if abs(gap) <= 1e-14 * (abs(b) + abs(z)):
            return b
    return shape.prox(np, z, t, step)


@inner
def piece_at(pieces: Floats, size: float, t: float) -> int:
    return (size >= pieces[START + 1] * t) + (size >= pieces[START + 2] * t)


@inner
def value(model: QuadraticModel, b: float, t: float) -> float:
    if not model.piecewise:
        return model.shape_value(model.shape, b, t)
    piece = model.pieces + piece_at(model.pieces, abs(b), t)
    return t * (piece[LEVEL] * t + piece[LINEAR] * abs(b)) + piece[QUADRATIC] * b * b / 2


@inner
def slope(model: QuadraticModel, b: float, t: float) -> float:
    if not model.piecewise:
        return model.shape_slope(model.shape, b, t)
    piece = model.pieces + piece_at(model.pieces, abs(b), t)
    return piece[LINEAR] * t * ((b > 0) - (b < 0)) + piece[QUADRATIC] * b


@inner
def curvature(model: QuadraticModel, b: float, t: float) -> float:
    if not model.piecewise:
        return model.shape_curvature(model.shape, b, t)
    return model.pieces[QUADRATIC + piece_at(model.pieces, abs(b), t)]


@inner
def prox(model: QuadraticModel, z: float, t: float, step: float) -> float:
    """For pieces, the scalar form of `Pieces.prox`, with branches that skip those holding no minimum."""
    if not model.piecewise:
        return model.shape_prox(model.shape, z, t, step)
    size, entry = abs(z), t * step * model.kink
    best, found = 0.0, size <= entry
    for k in range(3):
        piece, leave = model.pieces + k, np.inf
        if k < 2:
            end = piece[START + 1]
            leave = t * (end + step * (piece[LINEAR + 1] + piece[QUADRATIC + 1] * end))
        divisor = 1 + step * piece[QUADRATIC]
        if entry < size <= leave and divisor > 0:
            candidate, saving = (size - step * piece[LINEAR] * t) / divisor, 1.0
            if found:
                saving = (best - candidate) * (best + candidate - 2 * size) / 2
                saving += step * (value(model, best, t) - value(model, candidate, t))
            if saving > 0:
                best, found = candidate, True
        entry = leave
    return best if z > 0 else 0.0 - best


@inner
def norm(values: Floats, first: int, last: int) -> float:
    total = 0.0
    for j in range(first, last):
        total += values[j] * values[j]
    return total**0.5


@inner
def block_penalty(model: QuadraticModel, k: int, coefs: Floats) -> float:
    first, last, t, v = model.starts[k], model.starts[k + 1], model.threshold[k], model.rescaling[k]
    size = coefs[first] if last - first == 1 else norm(coefs, first, last)
    total = (1 - model.within) * value(model, v * size, t)
    for j in range(first, last if model.within else first):
        total += model.within * value(model, v * coefs[j], model.own_threshold[j])
    return total / v + model.ridge[k] * size * size / 2


@inner
def add_hessian_product(model: QuadraticModel, vector: Floats, out: Floats) -> None:
    columns = model.columns
    for j in range(model.width):
        if vector[j] != 0:
            if model.by_columns:
                columns.move(columns, j, vector[j])
            else:
                add_multiple(out, model.matrix + j * model.stride, vector[j], model.width)
    if model.by_columns:
        columns.flush(columns, out)


# One coefficient: its best value given the rest, and its optimality residual.


def use_sweeps(model: QuadraticModel) -> None:
    """Give the model its functions, where every block is one coefficient."""
    model.use(best_value=best_value, measure=measure_singles, sweep=sweep_singles)


def best_value(model: QuadraticModel, k: int, b: float, g: float, a: float) -> float:
    """Where one coordinate of block k goes, given the smooth part's slope g and curvature a.

    If that problem is not convex, a quadratic loss gives its global minimizer, and any other a local step.
    """
    t, v = model.threshold[k], model.rescaling[k]
    concavity, best, least = model.concavity[k] * v, b, 0.0
    for attempt in range(3 if model.exact and a <= concavity else 1):
        step = v / (a if attempt or a > concavity else 1.01 * concavity)
        new = prox(model, v * b - step * g, t, step) / v if attempt < 2 else 0.0
        new = min(max(new, model.lower[k]), model.upper[k])
        if a > concavity:
            return new
        rise = (new - best) * (g + a * ((new + best) / 2 - b)) + value(model, new, t) - least
        if attempt == 0 or rise < 0:
            best, least = new, value(model, new, t)
    return best


@inner
def jump_size(model: QuadraticModel, k: int, b: float, g: float, a: float) -> float:
    """The distance to a clearly lower minimum along this coordinate, in units of the gradient."""
    new, t = model.best_value(model, k, b, g, a), model.threshold[k]
    rise = (new - b) * (g + a * (new - b) / 2) + (value(model, new, t) - value(model, b, t))
    return a * (b - new) if rise < -1e-10 * a * (b - new) ** 2 else 0.0


@inner
def single_residual(model: QuadraticModel, k: int, j: int) -> float:
    b, t, spread = model.coefs[j], model.threshold[k], model.spread[k]
    g = model.gradient[j] + model.ridge[k] * b
    residual = g + slope(model, model.rescaling[k] * b, t) if b or not model.piecewise else g
    if b == 0:
        residual -= min(max(residual, -model.kink * t), model.kink * t)
    if (b <= model.lower[k] and residual > 0) or (b >= model.upper[k] and residual < 0):
        residual = 0.0
    a = spread * spread + model.ridge[k]
    if model.exact and a <= model.concavity[k]:
        jump = jump_size(model, k, b, g, a)
        residual = jump if abs(jump) > abs(residual) else residual
    return residual / spread


def measure_singles(model: QuadraticModel) -> float:
    """Fill in the signed optimality residuals. Return the largest, or inf for a NaN."""
    worst = total = 0.0
    for j in range(model.width):
        model.residuals[j] = residual = single_residual(model, j, j)
        worst, total = max(worst, abs(residual)), total + residual
    return worst if total == total else np.inf


@inner
def current_slope(model: QuadraticModel, k: int, j: int) -> float:
    pending = model.columns.change(model.columns, j) if model.by_columns else 0.0
    return model.gradient[j] + pending + model.ridge[k] * model.coefs[j]


@inner
def move(model: QuadraticModel, j: int, new: float) -> None:
    change, model.coefs[j] = new - model.coefs[j], new
    if change and model.by_columns:
        model.columns.move(model.columns, j, change)
    elif change:
        add_multiple(model.gradient, model.matrix + j * model.stride, change, model.width)


def sweep_singles(model: QuadraticModel) -> int:
    """Update each coefficient whose residual matters, and return how many there were."""
    visited = 0
    for j in range(model.width):
        if abs(model.residuals[j]) > model.target / 4:
            a = model.diagonal[j] + model.ridge[j]
            move(model, j, model.best_value(model, j, model.coefs[j], current_slope(model, j, j), a))
            visited += 1
    if model.by_columns:
        model.columns.flush(model.columns, model.gradient)
    model.trace.sweeps += 1
    return visited


# Coordinate descent at one lambda. Sweeps find the nonzero blocks, and Newton steps solve for them.


def minimize(model: QuadraticModel, max_iter: int) -> int:
    """Descend from `coefs` until the worst residual meets `target`. Return the iterations that it took."""
    width, per_visit = model.width, model.sweep_cost / model.width + 30
    spent, best, previous = 0.0, np.inf, np.inf
    iterations = sweeps = stalled = 0
    norms_due, stepped = model.patience, False
    while iterations < max_iter and stalled < PATIENCE and not model.halted:
        model.worst = worst = model.measure(model)
        if worst <= model.target or worst == np.inf:
            break
        if model.work > TIME_SLICE:
            model.poll(model)
        best, stalled = (worst, 0) if worst < 0.9 * best else (best, stalled + 1)
        iterations += 1
        # Near the target, sweeps get some more time to arrive by themselves.
        if iterations > norms_due + (0 if worst > 1e3 * model.target else NORMS_DELAY):
            model.solve_norms(model)
            norms_due = iterations + model.patience + max(iterations // 2, 4)
            continue

        if stepped:
            stepped = False
        elif model.factored:
            # Sweeping until that has cost as much as factoring is never worse than twice the better choice.
            stepped = model.mark_face(model) <= model.reuse * (spent + width * per_visit / 2)
        elif model.blocks < width:
            stepped = sweeps >= 1 and model.unfinished > 0 and worst > 0.3 * previous
        elif width > IN_CACHE or model.conjugate.direct:  # then a step costs only a few sweeps
            stepped = sweeps >= 1 and worst > 0.15 * previous
        else:
            stepped = sweeps >= 3 and worst > 0.4 * previous

        if stepped:
            cost = model.newton_step(model)
            spent, sweeps = 0.0, 0
        else:
            cost = model.sweep(model) * per_visit
            spent, sweeps = spent + cost, sweeps + 1
        norms_due -= int(cost / (25 * width * per_visit))
        if model.blocks < width and not model.exact:
            # A model with no near minimum must use up `max_iter` soon, however long each step on it is.
            more = int(cost / (10 * width * per_visit))
            iterations, norms_due = iterations + more, norms_due + more
        model.work += cost + 30 * width
        previous = worst
    return iterations
