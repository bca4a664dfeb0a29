"""A family's loss, minimized over the effects of absorbed factors whenever it is evaluated.

For fixed effects that is the profile likelihood. Random effects have a ridge, and the loss is then the
marginal likelihood at the best variances: see `variances`. Eight fits are solved side by side.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from penreg import parallel
from penreg.compiled import inner
from penreg.compiled.structs import Failures, Indices, Struct, aligned, routine, struct
from penreg.compiled.vectors import LANES, LaneArray, every_lane
from penreg.families.base import BOUNDED_LINKS, Family, LinearPredictors, by_interpreter
from penreg.matrices import in_lanes
from penreg.matrices.cells import Cells, Equations, LeastSquares, System, sum_of_levels
from penreg.solver.variances import Variances, invert, sum_by_factor

# Newton's decrement, per unit of deviance, after which one more step leaves only rounding. The second is for
# steps that converge only linearly, and for a determinant, which is taken before the last step.
DECREMENT, STRICT_DECREMENT = 1e-11, 1e-19
UNSOLVED = 1e-22  # the same, for what conjugate gradients may leave of the last step
LONGEST_STEP = 2.0  # about, in a logarithm or a logit, whose quadratic model holds no further
LEAST_INFORMATION = 1e-14  # of a typical row's: a level that goes to infinity slows, and never underflows
HESSIAN_ACCURACY = 1e-7
MOST_STEPS = 300
RUN = 120  # rows handed to the family at once, which stay in the nearest cache


class Solved(NamedTuple):
    """Some fits with their effects. The first axis is the fits."""

    eta: np.ndarray  # without the effects, and only until the next fits are solved
    effects: np.ndarray  # by the levels as they were given
    deviance: np.ndarray
    variances: np.ndarray  # by factor in the order of the cells, and then the scale
    family_params: np.ndarray


@dataclass(frozen=True, eq=False)
class Profiled(Family):
    """To the solver it is a loss that couples rows, as Cox's does.

    With a fixed factor, the columns must have a weighted mean of 0.
    """

    family: Family
    cells: Cells
    information: float  # of a typical row, per unit of weight
    variances: Variances | None
    ridge: np.ndarray  # factors by lanes
    latest: np.ndarray  # levels by lanes: the effects at the last fits, where the next search starts

    compiled, coupled, by_rows = False, True, False
    evaluate = Family.evaluate_compiled

    @classmethod
    def of(cls, family: Family, cells: Cells, information: float, variances: Variances | None = None) -> Self:
        ridge, latest = np.zeros((len(cells.factors), LANES)), in_lanes(len(cells.levels), LANES)
        profiled = cls(family, cells, information, variances, ridge, latest)
        for name in "name", "link", "separates":
            object.__setattr__(profiled, name, getattr(family, name))
        return profiled

    @property
    def curvature(self) -> float | None:
        """Random effects take most of some columns' curvature, which the rows' own weights do not show."""
        return self.information if self.variances else None

    @property
    def majorizes(self) -> bool:
        """The Hessian holds the variances fixed."""
        return self.variances is not None

    @property
    def precision(self) -> float:  # type: ignore[override]
        return max(self.family.precision, 1e-8 if self.variances else 0.0)

    def prepare(self, y: np.ndarray, weights: np.ndarray | None, strata: np.ndarray | None) -> Any:
        return self.family.prepare(y, weights, strata)

    def start(self, mean: np.ndarray) -> np.ndarray:
        return self.family.start(mean)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return self.family.mean(eta)

    def log_likelihood(self, target: Any, eta: np.ndarray, scale: float) -> float:
        raise NotImplementedError("A fit's log-likelihood comes from its own family, or from its scale.")

    def predictors(
        self, target: Any, run: int, failures: Failures, curvatures: bool = False
    ) -> LinearPredictors:
        rows = LinearPredictors(run, 1)
        rows.allocate((run * LANES, "eta"), (run * LANES, "fisher"), (2 * LANES, "totals"))
        rows.directions = rows.eta  # a Hessian has no use for the slopes
        search, own, coupling = Search(self, target, failures), weakref.proxy(rows), _Coupling()

        def differentiate() -> None:
            with np.errstate(all="ignore"):  # a step that overflows is caught by its result
                own.totals[:] += search.run(own.eta, own.fisher, bool(own.wants_fisher)).ravel()

        def multiply() -> None:
            search.multiply(own.directions.reshape(-1, LANES).T)

        rows.delegate(failures, interpret=differentiate)
        coupling.delegate(failures, multiply=multiply)
        rows.family = coupling
        rows.use(differentiate=by_interpreter, couple=_couple)
        return rows

    def along(
        self, target: Any, etas: Iterable[np.ndarray], ridges: Any = None, parameters: Any = None
    ) -> Iterator[Solved]:
        """For arrays of at most eight fits by rows.

        The factors' `ridges` and the family's `parameters` have a row for each fit, if they are given.
        """
        search, done = Search(self, target, failures := Failures()), 0
        lanes, weights = (aligned(len(self.cells.of_row) * LANES) for _ in range(2))
        for eta in etas:
            count, by_row = len(eta), lanes.reshape(-1, LANES)
            by_row[:, :count], by_row[:, count:] = eta.T, eta[-1, :, None]
            eta = by_row[:, :count].T  # which frees the other copy
            fits = done + np.minimum(np.arange(LANES), count - 1)
            if ridges is not None:
                self.ridge[:] = ridges[fits].T
            if parameters is not None and self.family.n_estimated:
                search.pass_.rows.family.alpha[:] = parameters[fits, 0]
            with np.errstate(all="ignore"):
                deviance = search.minimize(lanes, weights)
            failures.check()
            effects = self.cells.as_given(self.latest[:, :count])
            yield Solved(eta, effects, deviance[:count], *(each[:count] for each in search.estimates()))
            done += count


@struct
class _Coupling(Struct):
    multiply: Callable[[Self], None]


def _couple(coupling: _Coupling, _: LinearPredictors) -> None:
    coupling.multiply(coupling)


class Search:
    """Newton's method in the effects, with room for one dataset. The variances move between its steps."""

    def __init__(self, loss: Profiled, target: Any, failures: Failures) -> None:
        family, cells, n = loss.family, loss.cells, len(loss.cells.of_row)
        self.loss, self.target, self.variances = loss, target, loss.variances
        self.weights = np.ones(n) if target.weights is None else target.weights
        self.equations, self.offset = Equations(cells), family.loss_offset(target)
        self.pass_ = own = _Pass(n, len(cells.codes), RUN if family.by_rows and family.compiled else n)
        own.set(system=self.equations.system, of_row=cells.of_row, effects=loss.latest)
        own.rows = family.predictors(target, own.run, failures, curvatures=True)
        own.allocate((len(cells.levels) * LANES, "gradient"), (LANES * len(cells.factors), "squares"))
        own.allocate((LANES, "factor scale"))
        own.factor[:], own.floor = 1.0, LEAST_INFORMATION * loss.information * self.weights.min()
        self.damping = (family.link in BOUNDED_LINKS) / LONGEST_STEP
        self.least_deviance = 1e-3 * self.weights.sum() * (family.link != "identity")
        is_newton = family.compiled and not family.coupled
        self.tolerance = DECREMENT if is_newton and not self.variances else STRICT_DECREMENT
        if family.quadratic:  # one step is exact, unless it takes so much that the rest is rounding
            self.tolerance = 0.5
        self.hessian: LeastSquares | None = None
        if self.variances:
            self.blocks = self.variances.determinant.workspace(self.equations, own.n_cells)
            own.set(leverage=self.blocks.leverage, adjoint=self.blocks.adjoint)
            own.wants_third = not family.quadratic and self.variances.scoring is not None
            own.allocate((own.n_cells * LANES * own.wants_third, "third"))

    def run(self, eta: np.ndarray, fisher: np.ndarray, wants_fisher: bool) -> np.ndarray:
        """As a family's `differentiate` does, on arrays of lanes. Return what it adds to the totals."""
        own, deviance = self.pass_, self.minimize(eta, fisher)
        own.rows.wants_fisher, own.rows.totals[:] = wants_fisher and not self.variances, 0.0
        routine(_slopes)(own)
        own.rows.wants_fisher, self.hessian, (loss, mass) = 0, None, own.rows.totals.reshape(2, LANES)
        if not self.variances:
            deviance = np.where(np.isfinite(deviance), 2 * (loss + self.offset), np.inf)
        return np.array([deviance / 2, mass * own.factor])

    def at_one_fit(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's slope and weight, in the units of the family's own deviance."""
        slopes, weights = (in_lanes(len(eta), LANES) for _ in range(2))
        slopes[:] = eta[:, None]
        with np.errstate(all="ignore"):
            self.run(slopes.reshape(-1), weights.reshape(-1), False)
        return slopes[:, 0] / self.pass_.factor[0], weights[:, 0] + self.pass_.floor

    def multiply(self, directions: np.ndarray) -> None:
        """By the first lane's Hessian in eta, after `run`. It weights what the factors leave of each row."""
        own, loss = self.pass_, self.loss
        if self.hessian is None:
            self.hessian = LeastSquares(loss.cells, own.system.weights[::LANES] + own.floor, loss.ridge[:, 0])
        # With a fixed factor the loss is flat in the intercept, which the second term holds in place.
        fisher, is_flat = self.hessian.weights, not loss.ridge[:, 0].all()
        level = directions @ self.weights * (is_flat * fisher.sum() / self.weights.sum() ** 2)
        self.hessian.remove(directions, HESSIAN_ACCURACY)
        directions *= fisher * own.factor[0]
        for some in parallel.spans(len(fisher), 1 << 13):
            directions[:, some] += np.outer(level, self.weights[some])

    def minimize(self, eta: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Move `latest` to the best effects, and return the deviance; inf where there are none."""
        own, effects, step, variances = self.pass_, self.loss.latest, self.equations.solution, self.variances
        own.eta, own.system.weights = eta, weights
        if variances and variances.scoring:
            variances.scoring.restart()
            self._adopt_variances()
        self.equations.ridge[:] = self.loss.ridge
        deviance, before = self._expand(), np.zeros(LANES)
        for _ in range(MOST_STEPS):
            size = np.maximum(deviance, self.least_deviance)
            decrement = self._newton(size)
            failed, found = ~np.isfinite(deviance + decrement), deviance - decrement
            done = failed | (decrement <= self.tolerance * size)
            if variances and (done | (decrement <= 1e-3 * before)).all():
                found, settled = self._integrate(found)
                done &= settled | failed
                deviance, decrement = self._penalized(), self._newton(size)
            elif variances:
                done = failed
            if failed.any():
                step[:, failed] = 0.0
            effects += step
            if done.all():
                break
            before, deviance = decrement, self._descend(deviance, failed)
            parallel.checkpoint()
        return np.where(done & ~failed, found, np.inf)

    def _expand(self) -> np.ndarray:
        """Sum the loss's derivatives by level and by cell, and return the deviance with the ridge."""
        self.pass_.rows.totals[:] = 0.0
        routine(_sum_derivatives)(self.pass_)
        return self._penalized()

    def _penalized(self) -> np.ndarray:
        own = self.pass_
        deviance = 2 * (own.rows.totals[:LANES] + self.offset)
        return deviance + (self.loss.ridge * own.squares.reshape(-1, LANES)).sum(axis=0)

    def _newton(self, size: np.ndarray) -> np.ndarray:
        """Find the step, no more exactly than its quadratic model deserves, and return the decrement."""
        self.equations.system.damping = self.damping
        routine(_newton_right_side)(self.pass_)
        rough = self.equations.begin()
        inexact = 0.0 if self.loss.family.quadratic else np.minimum(rough / size, 1e-4)
        return self.equations.finish(np.maximum(rough * inexact, UNSOLVED * size))

    def _descend(self, deviance: np.ndarray, failed: np.ndarray) -> np.ndarray:
        """Halve the step that was just taken until it is no worse."""
        effects, step = self.loss.latest, self.equations.solution
        ceiling = deviance + 1e-11 * (np.abs(deviance) + abs(self.offset) + self.least_deviance)
        for _ in range(60):
            if not (worse := ~(((trial := self._expand()) <= ceiling) | failed)).any():
                break
            step[:, worse] /= 2
            effects[:, worse] -= step[:, worse]
        return trial

    def _integrate(self, deviance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the marginal deviance; and, after a step in the variances, where those have settled."""
        own, equations, blocks, variances = self.pass_, self.equations, self.blocks, self.variances
        assert variances is not None
        marginal = variances.scale.marginal(deviance, invert(blocks, own.system))
        own.scale[:] = scale = variances.scale.at(deviance)
        own.factor[:] = variances.scale.at(marginal) / scale
        if variances.scoring is None:
            return marginal, np.ones(LANES, dtype=bool)
        np.add(self.loss.latest, equations.solution, out=blocks.modes.reshape(-1, LANES))
        if own.wants_third:  # the determinant changes with the weights, and so with the effects
            own.system.damping = 0.0
            routine(_determinant_right_side)(own)
            equations.finish(1e-18 * equations.begin() + UNSOLVED * np.abs(deviance))
            blocks.adjoint[:] = own.system.solution
        sums = sum_by_factor(blocks, own.system)
        self.shares = sums.shares
        excess = self.loss.ridge * (sums.squares - 2 * sums.adjoint) / scale - sums.shares
        parts = np.array([excess, sums.shares, sums.squared_shares])[:, variances.random]
        if self.loss.family.n_estimated:
            parts = np.concatenate([parts, self._dispersion_score()[:, None]], axis=1)
        settled = variances.scoring.step(*parts.swapaxes(1, 2))
        self._adopt_variances()
        if self.loss.family.n_estimated:
            self._expand()
        return marginal, settled

    def _dispersion_score(self) -> np.ndarray:
        """For the negative binomial's alpha. Its effect on the determinant is a forward difference."""
        own, state, count = self.pass_, self.pass_.rows.family, self.pass_.n_cells * LANES
        slope, shares, squared_shares = state.sums.reshape(3, LANES) / own.scale
        weights, gradient = own.system.weights[:count].copy(), own.gradient.copy()
        increment = 1e-6 * (1 + state.unit / state.alpha)
        state.alpha[:] *= 1 + increment
        self._expand()
        direct = (own.leverage * (own.system.weights[:count] - weights)).reshape(-1, LANES).sum(axis=0)
        through_effects = (own.adjoint * (own.gradient - gradient)).reshape(-1, LANES).sum(axis=0) / own.scale
        return np.array([(2 * through_effects - direct) / increment - 2 * slope, shares, squared_shares])

    def _adopt_variances(self) -> None:
        assert self.variances is not None and self.variances.scoring is not None
        random, values = self.variances.random, self.variances.scoring.values.T
        self.loss.ridge[random] = 1 / values[: random.sum()]
        self.equations.ridge[:] = self.loss.ridge
        if self.loss.family.n_estimated:
            self.pass_.rows.family.alpha[:] = values[-1]

    def estimates(self) -> tuple[np.ndarray, np.ndarray]:
        """For each lane: each factor's variance and then the scale; and the family's own parameters."""
        family, scale, found = self.loss.family, self.pass_.scale, np.zeros((LANES, len(self.loss.ridge) + 1))
        parameters = np.tile(family.parameters, (LANES, 1))
        if self.variances and self.variances.scoring:
            random, values = np.flatnonzero(self.variances.random), self.variances.scoring.estimates
            found[:, random], found[:, -1] = values[:, : len(random)] * scale[:, None], scale
            parameters = values[:, len(random) :] if family.n_estimated else parameters
        return found, parameters


@struct
class _Pass(Struct):
    n_rows: int
    n_cells: int
    run: int
    wants_third: int
    floor: float
    system: System
    rows: LinearPredictors  # the family's, for one run
    of_row: Indices
    eta: LaneArray  # by row, without the effects
    effects: LaneArray  # by level, as are the next two
    gradient: LaneArray
    adjoint: LaneArray  # the Hessian's inverse times the determinant's gradient in the effects
    third: LaneArray  # by cell, as is the next: the loss's third derivative
    leverage: LaneArray
    squares: LaneArray  # of each factor's effects
    scale: LaneArray
    factor: LaneArray  # the marginal deviance's slope in the penalized one


@inner
def _differentiate_run(own: _Pass, top: int) -> None:
    rows, codes, count, effects = own.rows, own.system.codes, own.system.n_factors, own.effects
    rows.top, rows.count, rows.fits = top, min(own.run, own.n_rows - top), LANES
    eta, given, cells = rows.eta, own.eta + top, own.of_row + top
    for i in range(rows.count):
        eta[i] = given[i] + sum_of_levels(effects, codes + cells[i] * count, count)
    rows.differentiate(rows.family, rows)


def _sum_derivatives(own: _Pass) -> None:
    system, rows, gradient, weights, third = own.system, own.rows, own.gradient, own.system.weights, own.third
    codes, count, wants_third, zero = system.codes, system.n_factors, own.wants_third, every_lane(0.0)
    for k in range(count):
        squares = zero
        for j in range(system.starts[k], system.starts[k + 1]):
            gradient[j], squares = zero, squares + system.copies[j] * own.effects[j] * own.effects[j]
        own.squares[k] = squares
    for cell in range(own.n_cells):
        weights[cell] = every_lane(own.floor)
    for cell in range(own.n_cells * wants_third):
        third[cell] = zero
    for top in range(0, own.n_rows, own.run):
        _differentiate_run(own, top)
        cells, slopes, seconds, thirds = own.of_row + top, rows.eta, rows.fisher, rows.directions
        for i in range(rows.count):
            cell, slope = cells[i], slopes[i]
            weights[cell] += seconds[i]
            if wants_third:
                third[cell] += thirds[i]
            gradient[codes[cell * count]] += slope
            for k in range(1, count):
                gradient[codes[cell * count + k]] += slope


def _newton_right_side(own: _Pass) -> None:
    system = own.system
    for k in range(system.n_factors):
        for j in range(system.starts[k], system.starts[k + 1]):
            system.residual[j] = 0 - own.gradient[j] - system.ridge[k] * system.copies[j] * own.effects[j]


def _determinant_right_side(own: _Pass) -> None:
    system, count, half = own.system, own.system.n_factors, 0.5 * own.scale[0]
    for j in range(system.n_levels):
        system.residual[j] = every_lane(0.0)
    for cell in range(own.n_cells):
        for k in range(count):
            system.residual[system.codes[cell * count + k]] += half * own.leverage[cell] * own.third[cell]


def _slopes(own: _Pass) -> None:
    """Replace eta by the slopes, and the cells' weights by the rows'."""
    rows, system, half, factor = own.rows, own.system, 0.5 * own.scale[0], own.factor[0]
    codes, count, wants_third = system.codes, system.n_factors, own.wants_third
    for top in range(0, own.n_rows, own.run):
        _differentiate_run(own, top)
        cells, slopes, weights = own.of_row + top, own.eta + top, system.weights + top
        for i in range(rows.count):
            slope, second = rows.eta[i], rows.fisher[i]
            if wants_third:
                slope += half * own.leverage[cells[i]] * rows.directions[i]
                slope -= second * sum_of_levels(own.adjoint, codes + cells[i] * count, count)
            slopes[i], weights[i] = factor * slope, second
