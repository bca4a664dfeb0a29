"""What the solver asks of a family, and what a family offers to the results.

A linear predictor `eta` has the shape (fits, outputs, rows), so that one call serves many lambdas.
Everything returned is weighted by the raw weights, and adds across chunks of rows.
"""

from __future__ import annotations

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from penreg.compiled import inner
from penreg.compiled.structs import AnyStruct, Failures, Floats, Struct, as_struct, routine, struct
from penreg.compiled.vectors import LANES, LaneArray, as_floats, every_lane

# How compiled passes ask a family for its derivatives: on a run of rows, with a fit in each lane.


@struct
class LinearPredictors(Struct):
    """Arrays of lanes have each row's outputs side by side."""

    n_rows: int
    outputs: int
    y: Floats  # outputs by rows
    weights: Floats
    top: int  # the run's first row, which is also the first of the arrays of lanes
    count: int
    fits: int  # the lanes in use
    wants_fisher: int
    eta: LaneArray  # `differentiate` replaces it by the loss's weighted slope in it
    fisher: LaneArray  # and sets the weighted Fisher information of each row
    totals: LaneArray  # and adds to the loss and to the sum of that information
    directions: LaneArray  # `couple` multiplies them by the Hessian in eta, where that is not diagonal
    family: AnyStruct  # the first argument of the next two
    differentiate: Callable[[AnyStruct, Self], None]
    couple: Callable[[AnyStruct, Self], None]  # only after `differentiate`, with the same fit in every lane
    interpret: Callable[[Self], None]

    def lanes(self, name: str) -> np.ndarray:
        """The run's part of an array, as (fits, outputs, rows)."""
        values = getattr(self, name)[: self.count * self.outputs * LANES]
        return values.reshape(self.count, self.outputs, LANES).T[: self.fits]


def by_pointwise(family: AnyStruct, rows: LinearPredictors) -> None:
    weights, eta, fisher, outputs = rows.weights + rows.top, rows.eta, rows.fisher, rows.outputs
    loss = mass = every_lane(0.0)
    for k in range(outputs):
        y = rows.y + (k * rows.n_rows + rows.top)
        for i in range(rows.count):
            slope, information, own = family.pointwise(y[i], eta[i * outputs + k])
            eta[i * outputs + k], fisher[i * outputs + k] = weights[i] * slope, weights[i] * information
            loss, mass = loss + weights[i] * own, mass + weights[i] * information
    rows.totals[0] += loss
    rows.totals[1] += mass


def by_curvatures(family: AnyStruct, rows: LinearPredictors) -> None:
    """For one output. Unless Fisher's is wanted, `fisher` gets the loss's own second derivative.

    `directions` gets the third.
    """
    weights, y, eta, fisher = rows.weights + rows.top, rows.y + rows.top, rows.eta, rows.fisher
    thirds, wants_fisher = rows.directions, rows.wants_fisher
    loss = mass = every_lane(0.0)
    for i in range(rows.count):
        slope, information, own = family.pointwise(y[i], eta[i])
        second, third = family.curvatures(y[i], slope, information)
        eta[i], thirds[i] = weights[i] * slope, weights[i] * third
        fisher[i] = weights[i] * (information if wants_fisher else second)
        loss, mass = loss + weights[i] * own, mass + weights[i] * information
    rows.totals[0] += loss
    rows.totals[1] += mass


def by_interpreter(_: AnyStruct, rows: LinearPredictors) -> None:
    rows.interpret(rows)


def interpret(family: Any, target: Any, rows: LinearPredictors) -> None:
    """`differentiate`, by the methods of a family that is not compiled. The run must be all of the rows."""
    eta, totals = np.array(rows.lanes("eta"), order="C"), rows.totals.reshape(2, LANES)
    with np.errstate(all="ignore"):  # a step that overflows is caught by its result
        slope, information, loss = family.evaluate(target, eta)
        rows.lanes("eta")[:], rows.lanes("fisher")[:] = slope, information
        totals[:, : rows.fits] += loss, information.sum(axis=(1, 2))


BOUNDED_LINKS = ("log", "logit", "probit", "cloglog")  # the mean nears a bound as eta goes to infinity


class Outcome(NamedTuple):
    """A response as the table gave it. With `levels`, the values are their codes."""

    values: np.ndarray  # rows by columns
    names: tuple[Any, ...]
    levels: tuple[Any, ...] | None
    survival: bool
    rows: Any  # the rows' labels, for messages
    ordered: bool = False  # the levels were declared to have an order

    @property
    def name(self) -> str:
        return repr(self.names[0] if len(self.names) == 1 else tuple(self.names))

    def refuse_rows(self, wrong: np.ndarray, fault: str, cure: str) -> None:
        """Raise an error that names the first of the `wrong` rows, if there are any."""
        if wrong.any():
            labels = [str(self.rows[i]) for i in np.flatnonzero(wrong)[:5]]
            more = f" and {wrong.sum() - 5} more" if wrong.sum() > 5 else ""
            where = f"row{'s' * (len(labels) > 1)} {', '.join(labels)}{more}"
            raise ValueError(f"The response {self.name} has {fault} in {where}. {cure}")


class Target(NamedTuple):
    y: np.ndarray  # outputs by rows
    weights: np.ndarray | None

    def weigh(self, values: np.ndarray) -> np.ndarray:
        """Weight `values` in place."""
        if self.weights is not None:
            values *= self.weights
        return values

    def total(self, values: np.ndarray) -> np.ndarray:
        """The weighted sum over outputs and rows, for each fit."""
        return (values.sum(axis=-1) if self.weights is None else values @ self.weights).sum(axis=-1)


@dataclass(frozen=True)
class Family(ABC):
    # A field with init=False is filled in by a fit, through `having`.
    labels: tuple[Any, ...] | None = field(default=None, init=False, repr=False, compare=False)

    name: ClassVar[str]
    link: ClassVar[str]
    intercept: ClassVar[bool] = True  # whether the model can have one
    quadratic: ClassVar[bool] = False  # the loss is half the squared error
    compiled: ClassVar[bool] = True  # otherwise the solver calls `evaluate` from Python, on all the rows
    canonical: ClassVar[bool] = True  # the Fisher weights are the loss's own curvature in eta
    separates: ClassVar[bool] = False  # a perfect fit has no finite coefficients
    estimates_scale: ClassVar[bool] = False
    coupled: ClassVar[bool] = False  # the Hessian in eta is not diagonal
    by_rows: ClassVar[bool] = True  # the loss is a sum over rows, so they can be taken in chunks
    location: ClassVar[bool] = False  # the loss depends on y - eta alone
    precision: ClassVar[float] = 1e-9  # the least relative change in the loss that its rounding leaves clear

    # What it offers once it is fitted.
    survival: ClassVar[bool] = False  # y has the rows start, stop and event, and there is a `baseline`
    per_class: ClassVar[bool] = False  # each class has coefficients of its own
    multiclass: ClassVar[bool] = False  # y and `mean` have a row for each class
    statsmodels_model: ClassVar[str | None] = None  # the class that fits it without a penalty
    response_range: ClassVar[tuple[float, float] | None] = None  # with `variance`, for prediction intervals

    def having(self, **fields: Any) -> Self:
        """A copy with these fields changed. Unlike `dataclasses.replace`, it keeps those that a fit set."""
        other = copy(self)
        vars(other).update(fields)
        return other

    @property
    def title(self) -> str:
        """Its name within a sentence."""
        return self.name

    @property
    def detail(self) -> str:
        """What a summary says after its name."""
        return f"{self.link} link"

    @property
    def ratio(self) -> str | None:
        """What the exponential of a coefficient is called, if it has a meaning."""
        return "exp(coef)" if self.link in ("log", "logit") else None

    @property
    def why_in_memory(self) -> str | None:
        """Why it cannot be fitted on partitioned rows; None if it can."""
        return None

    @property
    def curvature(self) -> float | None:
        """A constant to rescale concave penalties by, where the rows' own curvatures are too erratic."""
        return None

    @property
    def dispersion(self) -> float:
        """What divides differences in deviance to make them twice those in log-likelihood."""
        return 1.0

    # A family may have parameters of its own. It learns them before the path, or estimates them at each
    # lambda as `Estimating` does. Either way a path keeps them, and `at` gives the family of one fit.

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return ()

    @property
    def parameters(self) -> np.ndarray:
        """NaN where one is not known."""
        return np.array([getattr(self, name) for name in self.parameter_names], float)

    @property
    def n_estimated(self) -> int:
        """How many parameters it fits together with the coefficients."""
        return 0

    def parameter_range(self, target: Any) -> tuple[float, float, float]:
        """For a search beside random effects: where its one estimated parameter starts, and its limits."""
        raise NotImplementedError

    def learn(self, pilot: Any) -> Self:
        """With all that it must know of the training rows beforehand, from a `solver.pilot.Pilot`."""
        return self

    def at(self, parameters: np.ndarray) -> Self:
        """With these parameters fixed. Given a row for each of several fits, it can only score those."""
        if not parameters.size:
            return self
        first = parameters[0] if parameters.ndim > 1 else parameters
        return self.having(**dict(zip(self.parameter_names, first.tolist(), strict=True)))

    def for_errors(self, n_rows: int) -> Self:
        """With a loss whose curvature so many rows can estimate."""
        return self

    def variance(self, mean: np.ndarray) -> np.ndarray:
        """The response's variance at this mean, up to a constant factor."""
        return np.ones_like(mean)

    def baseline(self, target: Any, eta: np.ndarray) -> np.ndarray:
        """For survival: the log cumulative hazard at eta = 0, at each of `target.times`."""
        raise NotImplementedError

    def informative(self, target: Any) -> np.ndarray | None:
        """A mask of the rows that bear on the coefficients; None if all rows always do."""
        return None

    def weights_are_trials(self, y: np.ndarray) -> bool:
        """Whether these rows' weights count observations, and are not merely relative."""
        return False

    def statsmodels_family(self) -> Any:
        """The family object for statsmodels' GLM."""
        from statsmodels.genmod import families

        return getattr(families, self.name.title())(getattr(families.links, self.link.title())())

    def trials(self, outcome: Outcome) -> np.ndarray | None:
        """What each row's weight is to be multiplied by, for a response that counts its own trials."""
        return None

    def for_outcome(self, outcome: Outcome, classes: tuple[Any, ...] | None) -> Self:
        """With what it must remember of the response's form."""
        return self if classes is None else self.having(labels=classes)

    def classes(self, outcome: Outcome) -> tuple[Any, ...] | None:
        """The labels of the classes, for a family that classifies."""
        return None

    def encode(self, outcome: Outcome, classes: tuple[Any, ...] | None) -> np.ndarray:
        """Check the response, and return it with a column for each row of data."""
        return self.numbers(outcome)

    def numbers(self, outcome: Outcome, several: bool = False) -> np.ndarray:
        """The response of a family that takes plain numbers."""
        self.check_shape(outcome, several)
        if outcome.levels is not None and not all(
            isinstance(level, bool | np.bool_) for level in outcome.levels
        ):
            better = "binomial" if len(outcome.levels) <= 2 else "multinomial"
            raise ValueError(
                f"The response {outcome.name} holds labels ({listed(outcome.levels)}), but the {self.name} "
                f'family needs numbers. Use family="{better}", or convert the column.'
            )
        return np.ascontiguousarray(outcome.values.T)

    def check_shape(self, outcome: Outcome, several: bool = False) -> None:
        if outcome.survival:
            raise ValueError(f'A Surv(...) response needs family="cox" or FineGray, not {self.name}.')
        if outcome.values.shape[1] > 1 and not several:
            raise ValueError(
                f"The {self.name} family takes one response, but got {outcome.name}. Fit each on its own; "
                'cbind(successes, failures) needs family="binomial".'
            )

    def fold_strata(self, y: np.ndarray) -> np.ndarray:
        """A small integer for each row, which made folds share out evenly."""
        return np.zeros(y.shape[1], dtype=np.int8)

    def outputs(self, y: np.ndarray) -> int:
        return len(y)

    def free_outputs(self, outputs: int) -> int:
        """How many of the outputs' coefficients the data can tell apart."""
        return outputs

    def prepare(self, y: np.ndarray, weights: np.ndarray | None, strata: np.ndarray | None) -> Any:
        """What the other methods need to know of these rows."""
        return Target(y, weights)

    @abstractmethod
    def start(self, mean: np.ndarray) -> np.ndarray:
        """The intercepts that fit a response with this mean. A response with nothing to fit is an error."""

    @abstractmethod
    def mean(self, eta: np.ndarray) -> np.ndarray: ...

    def pointwise(self, y: Any, eta: Any) -> tuple[Any, Any, Any]:
        """One row's slope in eta, Fisher weight, and loss less `loss_offset`.

        Written with `penreg.compiled.lanes`, it serves both NumPy and compiled code. A family without it
        has a `bind` of its own, or is not `compiled` and overrides `evaluate`.
        """
        raise NotImplementedError

    def curvatures(self, y: Any, slope: Any, information: Any) -> tuple[Any, Any]:
        """The loss's second and third derivatives in eta, from what `pointwise` found."""
        raise NotImplementedError

    def loss_offset(self, target: Any) -> float:
        """The part of the summed loss that does not depend on eta, which compiled code leaves out."""
        return 0.0

    def bind(self, rows: LinearPredictors, target: Any, failures: Failures) -> None:
        """Give `rows` this family's functions."""
        if self.compiled:
            rows.family = as_struct(self)
            rows.differentiate = routine(by_pointwise, type(rows.family))
        else:
            rows.use(differentiate=by_interpreter)
            rows.delegate(failures, interpret=partial(interpret, self, target, weakref.proxy(rows)))

    def bind_curvatures(self, rows: LinearPredictors, target: Any, failures: Failures) -> None:
        """`bind`, for Newton's method in the effects of absorbed factors: see `by_curvatures`."""
        rows.family = as_struct(self)
        rows.differentiate = routine(by_curvatures, type(rows.family))

    def predictors(
        self, target: Any, run: int, failures: Failures, curvatures: bool = False
    ) -> LinearPredictors:
        """Room for runs of so many of the target's rows."""
        n_rows, outputs = target.y.shape[1], self.outputs(target.y)
        rows = LinearPredictors(n_rows, outputs)
        weights = np.ones(n_rows) if target.weights is None else np.ascontiguousarray(target.weights, float)
        rows.set(y=np.ascontiguousarray(target.y, float), weights=weights)
        rows.allocate((run * outputs * LANES, "eta fisher directions"), (2 * LANES, "totals"))
        (self.bind_curvatures if curvatures else self.bind)(rows, target, failures)
        return rows

    def derivatives(self, target: Any, eta: np.ndarray, curvature: bool) -> tuple[np.ndarray, Any]:
        """The loss's slope in eta and, if asked, the Fisher weights."""
        slope, fisher, _ = self.evaluate(target, eta)
        return slope, fisher if curvature else None

    def deviance(self, target: Any, eta: np.ndarray) -> np.ndarray:
        """Twice the loss, for each fit."""
        return 2 * (self.evaluate(target, eta)[2] + self.loss_offset(target))

    def evaluate(self, target: Any, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The slope, the Fisher weights, and each fit's loss less `loss_offset`."""
        slope, fisher, loss = self.pointwise(target.y, eta)
        return target.weigh(slope), target.weigh(fisher), target.total(loss)

    def evaluate_compiled(self, target: Any, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`evaluate`, by the function that `bind` gives the solver."""
        fits = eta.reshape(-1, *eta.shape[-2:])
        slope, fisher, loss = np.empty(fits.shape), np.empty(fits.shape), np.empty(len(fits))
        rows = self.predictors(target, eta.shape[-1], Failures())
        rows.count, rows.wants_fisher = eta.shape[-1], True
        for first in range(0, len(fits), LANES):
            some = slice(first, first + LANES)
            rows.fits, rows.totals[:] = LANES, 0.0
            rows.lanes("eta")[:] = fits[some][-1]  # spare lanes repeat the last fit
            rows.fits = len(fits[some])
            rows.lanes("eta")[:] = fits[some]
            rows.differentiate(rows.family, rows)
            slope[some], fisher[some] = rows.lanes("eta"), rows.lanes("fisher")
            loss[some] = rows.totals[: rows.fits]
        return slope.reshape(eta.shape), fisher.reshape(eta.shape), loss.reshape(eta.shape[:-2])

    @abstractmethod
    def log_likelihood(self, target: Any, eta: np.ndarray, scale: float) -> float:
        """For one fit."""

    def overflows(self, target: Any, eta: np.ndarray) -> bool:
        """Whether one fit is too extreme for its loss to be computed. Asked only for survival."""
        return False

    def residuals(self, target: Any, eta: np.ndarray) -> np.ndarray:
        """Observed less expected, unweighted."""
        return target.y - self.mean(eta)

    def pearson(self, target: Target, eta: np.ndarray) -> np.ndarray:
        """Pearson's chi-square, for each fit."""
        slope, weight = self.derivatives(Target(target.y, None), eta, True)
        return target.total(slope * slope / np.where(slope == 0, 1.0, weight))

    def settings(self) -> dict[str, Any]:
        """What a saved fit needs, beside the name, to rebuild this family."""
        return {}


def listed(values: Sequence[Any]) -> str:
    """The first few, for a message."""
    return ", ".join(map(repr, values[:6])) + ", ..." * (len(values) > 6)


def x_log_x(values: np.ndarray) -> np.ndarray:
    return values * np.log(np.where(values > 0, values, 1.0))


def log_gamma(values: np.ndarray) -> np.ndarray:
    from scipy.special import gammaln  # slow to import, and no gaussian fit needs it

    return gammaln(values)


# Families whose own parameters are estimated anew at each lambda.


MOST_NEWTON_STEPS = 200
LAST_STEP = 1e-5  # Newton's method squares the error, so none is needed after one this short


@dataclass(frozen=True)
class Estimating(Family):
    """The solver sees the least loss over the parameters, as a function of eta alone.

    Its slope in eta is that with the parameters held at their best, so the certificate covers both.
    Finding them takes all the rows. Once `at` has fixed them, the loss is by rows again.
    """

    unfixed: Family | None = field(default=None, init=False, repr=False, compare=False)  # before `at`

    def _fixed(self, **parameters: Any) -> Self:
        return self.having(unfixed=self if self.n_estimated else self.unfixed, **parameters)

    @property
    def by_rows(self) -> bool:  # type: ignore[override]
        return not self.n_estimated

    @property
    def why_in_memory(self) -> str | None:
        return None if self.by_rows else "its own parameters are estimated from all the rows at every step"

    def evaluate(self, target: Any, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return super().evaluate(target, eta) if self.by_rows else self.evaluate_compiled(target, eta)

    def estimates(self, target: Any, state: Any) -> np.ndarray:
        """A copy of what compiled code last found, with a row for each lane."""
        raise NotImplementedError


@inner
def settled(steps: LaneArray, fits: int) -> bool:
    """Whether every lane's last step was short. One that is NaN will never do better."""
    moving = 0
    for lane in range(fits):
        moving += abs(as_floats(steps)[lane]) > LAST_STEP
    return moving == 0
