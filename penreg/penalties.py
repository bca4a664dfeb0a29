"""The penalties: immutable objects with a value, a derivative and a proximal map."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from penreg import checks

__all__ = ["MCP", "SCAD", "ElasticNet", "Heaviside", "Lasso", "Penalty", "Ridge"]


# What every penalty has: a shape P(b; t) and a share of ridge.


class Shape(Protocol):
    """The function P(b; t), as a NamedTuple of numbers so that compiled kernels can take it.

    `xp` is the array namespace, NumPy or `keras.ops`, so each formula is written once.
    """

    @property
    def kink(self) -> float:
        """The slope just right of zero, per unit of t. A shape without one selects nothing."""

    def value(self, xp: Any, b: Any, t: Any) -> Any: ...

    def slope(self, xp: Any, b: Any, t: Any) -> Any: ...

    def prox(self, xp: Any, z: Any, t: Any, step: Any) -> Any: ...

    def concavity(self, xp: Any, t: Any) -> Any:
        """Minus the least curvature anywhere."""


@dataclass(frozen=True)
class Penalty(ABC):
    """The base class of penreg's penalties, for type annotations and `isinstance`.

    A penalty is ``P(b; a lambda) + (1 - a) lambda b**2 / 2``, where `a` is its `l1_ratio`.

    Examples
    --------
    >>> isinstance(penreg.penalties.Lasso(), penreg.penalties.Penalty)
    True
    """

    if TYPE_CHECKING:

        @property
        def l1_ratio(self) -> float: ...

    @property
    @abstractmethod
    def _shape(self) -> Shape: ...

    @property
    def _rescales(self) -> bool:
        """Whether adaptive rescaling applies: it selects, and is concave."""
        return bool(self._shape.kink > 0 and self._shape.concavity(np, 1.0) > 0)

    def value(self, b: ArrayLike, lambda_: ArrayLike) -> Any:
        """The penalty on each coefficient.

        Parameters
        ----------
        b : array_like
            Coefficients.
        lambda_ : float or array_like
            The penalty's strength, at least 0.

        Returns
        -------
        ndarray or float

        Examples
        --------
        >>> penreg.penalties.MCP(r=2).value([0.0, 1.0, 5.0], 1.0)
        array([0.  , 0.75, 1.  ])
        """
        return self._value(np, np.asarray(b, dtype=float), _not_negative("lambda_", lambda_))[()]

    def derivative(self, b: ArrayLike, lambda_: ArrayLike) -> Any:
        """The slope of `value` in each coefficient; 0 at a kink.

        Parameters
        ----------
        b : array_like
            Coefficients.
        lambda_ : float or array_like
            The penalty's strength, at least 0.

        Returns
        -------
        ndarray or float

        Examples
        --------
        >>> penreg.penalties.MCP(r=2).derivative([-1.0, 1.0, 5.0], 1.0)
        array([-0.5,  0.5,  0. ])
        """
        b, strength = np.asarray(b, dtype=float), _not_negative("lambda_", lambda_)
        return (self._shape.slope(np, b, self.l1_ratio * strength) + (1 - self.l1_ratio) * strength * b)[()]

    def prox(self, z: ArrayLike, lambda_: ArrayLike, step: ArrayLike = 1.0) -> Any:
        """The global minimizer over b of ``(b - z)**2 / 2 + step * value(b, lambda_)``.

        Parameters
        ----------
        z : array_like
            The points to shrink.
        lambda_ : float or array_like
            The penalty's strength, at least 0.
        step : float or array_like, default 1.0
            The step size, at least 0.

        Returns
        -------
        ndarray or float

        Examples
        --------
        >>> penreg.penalties.MCP(r=2).prox([0.5, 1.5, 5.0], 1.0)
        array([0., 1., 5.])
        """
        z = np.asarray(z, dtype=float)
        return self._prox(np, z, _not_negative("lambda_", lambda_), _not_negative("step", step))[()]

    def _value(self, xp: Any, b: Any, lambda_: Any) -> Any:
        return self._shape.value(xp, b, self.l1_ratio * lambda_) + (1 - self.l1_ratio) * lambda_ * b * b / 2

    def _prox(self, xp: Any, z: Any, lambda_: Any, step: Any) -> Any:
        # The ridge part merges with the quadratic, which leaves the shape's own problem.
        shrink = 1 + step * (1 - self.l1_ratio) * lambda_
        return self._shape.prox(xp, z / shrink, self.l1_ratio * lambda_, step / shrink)

    def _settle(self, **checked: object) -> None:
        """Store checked settings as plain Python values, past the frozen dataclass's guard."""
        for name, value in checked.items():
            object.__setattr__(self, name, value)


def _not_negative(name: str, value: ArrayLike) -> np.ndarray:
    values = np.asarray(value, dtype=float)
    if not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError(f"{name} must be finite and at least 0; got {value!s}.")
    return values


# The piecewise quadratic penalties. Each is a table of pieces.


Triple = tuple[float, float, float]


class Pieces(NamedTuple):
    """P(b; t) = level t^2 + linear t |b| + quadratic b^2 / 2, on each piece from |b| = start t onward.

    There are always three pieces, some perhaps empty, so that one compiled kernel serves every
    table. The slope is continuous away from zero, and the last piece is not concave.
    """

    start: Triple
    level: Triple
    linear: Triple
    quadratic: Triple

    @classmethod
    def through(cls, knots: Triple, slopes: Triple) -> Pieces:
        """The shape whose slope runs straight between `slopes` at `knots`, and is constant after."""
        rows, value = [], 0.0
        for k, (knot, slope) in enumerate(zip(knots, slopes, strict=True)):
            width = knots[k + 1] - knot if k < 2 else 0.0
            second = (slopes[k + 1] - slope) / width if width else 0.0
            rows.append((knot, value - slope * knot + second * knot**2 / 2, slope - second * knot, second))
            value += slope * width + second * width**2 / 2
        return cls(*zip(*rows, strict=True))

    @property
    def kink(self) -> float:
        return self.linear[0]

    def concavity(self, xp: Any, t: Any) -> Any:
        return -min(self.quadratic) * xp.sign(t)

    def threshold(self, curvature: np.ndarray) -> np.ndarray:
        """The gradient, per unit of t, past which zero is not the best value of a coordinate so curved.

        That is the least of curvature b / 2 + P(b) / b: the kink, unless the problem is not convex.
        """
        least = np.full_like(curvature, self.kink)
        for start, end, level, linear, quadratic in zip(
            self.start, (*self.start[1:], np.inf), *self[1:], strict=True
        ):
            if start > 0:
                second = curvature + quadratic
                b = np.clip(np.sqrt(2 * max(level, 0) / np.maximum(second, 1e-300)), start, end)
                least = np.minimum(least, second * b / 2 + linear + level / b)
        return least

    def value(self, xp: Any, b: Any, t: Any) -> Any:
        # b sign(b) rather than |b|: its gradient at zero is zero under every autodiff backend.
        size, value = b * xp.sign(b), 0 * b
        for start, level, linear, quadratic in zip(*self, strict=True):
            piece = level * t * t + linear * t * size + quadratic * size * size / 2
            value = xp.where(size >= start * t, piece, value)
        return value

    def slope(self, xp: Any, b: Any, t: Any) -> Any:
        size, slope = xp.abs(b), 0 * b
        for start, _, linear, quadratic in zip(*self, strict=True):
            slope = xp.where(size >= start * t, linear * t + quadratic * size, slope)
        return xp.sign(b) * slope

    def prox(self, xp: Any, z: Any, t: Any, step: Any) -> Any:
        # A piece holds a local minimum when |z| lies between the points that map to its two ends.
        # Deciding so, and not by comparing objectives, keeps full precision beside a knot.
        size = xp.abs(z)
        entries = [
            t * (start + step * (linear + quadratic * start))
            for start, _, linear, quadratic in zip(*self, strict=True)
        ]
        best, found = 0 * size, size <= entries[0]
        for k in range(3):
            inside = size > entries[k]
            if k < 2:
                inside = xp.logical_and(inside, size <= entries[k + 1])
            second = 1 + step * self.quadratic[k] + 0 * size
            candidate = (size - step * self.linear[k] * t) / xp.where(second > 0, second, 1 + 0 * second)
            saving = (best - candidate) * (best + candidate - 2 * size) / 2
            saving = saving + step * (self.value(xp, best, t) - self.value(xp, candidate, t))
            wins = xp.logical_and(inside, xp.logical_or(xp.logical_not(found), saving > 0))
            best, found = xp.where(wins, candidate, best), xp.logical_or(found, inside)
        return xp.sign(z) * best + 0.0  # adding zero turns -0.0 into 0.0


ABSOLUTE_VALUE = Pieces.through((0.0, 0.0, 0.0), (1.0, 1.0, 1.0))


def _checked_ratio(l1_ratio: float) -> float:
    return checks.number("l1_ratio", l1_ratio, at_least=0, at_most=1)


@dataclass(frozen=True)
class Lasso(Penalty):
    """The lasso: ``lambda * abs(b)``.

    Examples
    --------
    >>> penreg.penalties.Lasso().prox([0.5, 3.0], 1.0)
    array([0., 2.])
    """

    l1_ratio: ClassVar[float] = 1.0
    _shape: ClassVar[Pieces] = ABSOLUTE_VALUE


@dataclass(frozen=True)
class Ridge(Penalty):
    """Ridge: ``lambda * b**2 / 2``. It shrinks every coefficient and selects none away.

    Examples
    --------
    >>> penreg.penalties.Ridge().prox([0.5, 3.0], 1.0)
    array([0.25, 1.5 ])
    """

    l1_ratio: ClassVar[float] = 0.0
    _shape: ClassVar[Pieces] = ABSOLUTE_VALUE


@dataclass(frozen=True)
class ElasticNet(Penalty):
    """The elastic net: a mix of the lasso and ridge.

    Parameters
    ----------
    l1_ratio : float, default 0.5
        The lasso's share, from 0 (ridge) to 1 (the lasso).

    Examples
    --------
    >>> penreg.penalties.ElasticNet(l1_ratio=0.5).value([2.0], 1.0)
    array([2.])
    """

    l1_ratio: float = 0.5
    _shape: ClassVar[Pieces] = ABSOLUTE_VALUE

    def __post_init__(self) -> None:
        self._settle(l1_ratio=_checked_ratio(self.l1_ratio))


@dataclass(frozen=True)
class MCP(Penalty):
    """The minimax concave penalty: the lasso at zero, easing off to flat at ``abs(b) = r * lambda``.

    Parameters
    ----------
    r : float, default 3.0
        Any positive number. A large r nears the lasso, and a small one hard thresholding.
    l1_ratio : float, default 1.0
        The MCP's share; the rest is ridge.

    Examples
    --------
    >>> penreg.penalties.MCP(r=2).prox([0.5, 1.5, 5.0], 1.0)
    array([0., 1., 5.])
    """

    r: float = 3.0
    l1_ratio: float = 1.0

    def __post_init__(self) -> None:
        self._settle(r=checks.number("r", self.r, above=0), l1_ratio=_checked_ratio(self.l1_ratio))

    @property
    def _shape(self) -> Pieces:
        return Pieces.through((0.0, 0.0, self.r), (1.0, 1.0, 0.0))


@dataclass(frozen=True)
class SCAD(Penalty):
    """Smoothly clipped absolute deviation: the lasso up to lambda, easing off to flat at ``r * lambda``.

    Parameters
    ----------
    r : float, default 3.7
        Greater than 2. A large r nears the lasso.
    l1_ratio : float, default 1.0
        SCAD's share; the rest is ridge.

    Examples
    --------
    >>> penreg.penalties.SCAD().prox([0.5, 1.5, 5.0], 1.0)
    array([0. , 0.5, 5. ])
    """

    r: float = 3.7
    l1_ratio: float = 1.0

    def __post_init__(self) -> None:
        self._settle(r=checks.number("r", self.r, above=2), l1_ratio=_checked_ratio(self.l1_ratio))

    @property
    def _shape(self) -> Pieces:
        return Pieces.through((0.0, 1.0, self.r), (1.0, 1.0, 0.0))


# The smooth cap on a slope.


HALVINGS = 60  # enough to pin a float64 within its bracket


class SmoothStep(NamedTuple):
    """A logistic step at theta, plus `mirror` (0 or 1) times its mirror image.

    The solver compiles these methods on scalars, so they use arithmetic where arrays would use `where`.
    """

    theta: float
    delta: float
    mirror: float
    dip: float  # where the curvature is most negative, the same for every t
    kink: float = 0.0

    def value(self, xp: Any, b: Any, t: Any) -> Any:
        up, down = self.rises(xp, b)
        return t * (up + self.mirror * down)

    def slope(self, xp: Any, b: Any, t: Any) -> Any:
        up, down = self.rises(xp, b)
        return t * self.delta * (up * (1 - up) - self.mirror * down * (1 - down))

    def curvature(self, xp: Any, b: Any, t: Any) -> Any:
        up, down = self.rises(xp, b)
        second = up * (1 - up) * (1 - 2 * up) + self.mirror * down * (1 - down) * (1 - 2 * down)
        return t * self.delta**2 * second

    def concavity(self, xp: Any, t: Any) -> Any:
        return -self.curvature(xp, self.dip, t)

    def rises(self, xp: Any, b: Any) -> Any:
        up, down = self.delta * (b - self.theta), self.delta * (-b - self.theta)
        # Clipped so that exp, and its gradient, stay finite in float32.
        return 1 / (1 + xp.exp(xp.minimum(-up, 40.0))), 1 / (1 + xp.exp(xp.minimum(-down, 40.0)))

    def prox(self, xp: Any, z: Any, t: Any, step: Any) -> Any:
        # The objective is concave on one interval at most, around `dip`. So there is at most one
        # local minimum on each side of it, and the lower of the two is the global one.
        side = self.mirror * xp.sign(z) + (1 - self.mirror)
        z, height = z * side, step * t
        reach = xp.minimum(height * self.delta / 4, xp.sqrt(2 * height))  # the furthest that z can move
        lowest = z - reach + self.mirror * xp.maximum(reach - z, 0.0)
        split = xp.minimum(xp.maximum(lowest, self.dip), z)
        left = self.first_rise(xp, z, height, lowest, split)
        right = self.first_rise(xp, z, height, z, split)
        saving = (left - right) * (left + right - 2 * z) / 2
        saving = saving + self.value(xp, left, height) - self.value(xp, right, height)
        # Where both ends close in on one minimum, rounding must not pick the one stuck at `split`.
        stuck_left = xp.abs(left - z + self.slope(xp, left, height))
        stuck_right = xp.abs(right - z + self.slope(xp, right, height))
        use_right = xp.maximum(xp.sign(saving + (stuck_left - stuck_right) * xp.abs(right - left)), 0.0)
        return side * (use_right * right + (1 - use_right) * left)

    def first_rise(self, xp: Any, z: Any, height: Any, near: Any, far: Any) -> Any:
        """Walking from `near` to `far`, the point where the objective stops being convex and falling."""
        heading = xp.sign(far - near)
        for _ in range(HALVINGS):
            middle = (near + far) / 2
            falling = -heading * (middle - z + self.slope(xp, middle, height))
            go_on = xp.maximum(xp.sign(xp.minimum(falling, 1 + self.curvature(xp, middle, height))), 0.0)
            near, far = go_on * middle + (1 - go_on) * near, go_on * far + (1 - go_on) * middle
        return near


@dataclass(frozen=True)
class Heaviside(Penalty):
    """A smooth step, ``lambda / (1 + exp(-delta * (b - theta)))``, that caps a slope near theta.

    It is not the lasso: it sets nothing to zero, and leaves slopes well under theta alone.

    Parameters
    ----------
    theta : float, default 0.9
        Where the step is half way up.
    delta : float, default 50.0
        The step's steepness, greater than 0.
    two_sided : bool, default False
        Add the mirror image, which caps the slope's size. theta must then be positive.

    Examples
    --------
    >>> penreg.penalties.Heaviside().value([0.0, 0.9, 2.0], 10.0).round(3)
    array([ 0.,  5., 10.])
    """

    theta: float = 0.9
    delta: float = 50.0
    two_sided: bool = False
    l1_ratio: ClassVar[float] = 1.0

    def __post_init__(self) -> None:
        two_sided = checks.flag("two_sided", self.two_sided)
        self._settle(
            theta=checks.number("theta", self.theta, above=0 if two_sided else None),
            delta=checks.number("delta", self.delta, above=0),
            two_sided=two_sided,
        )

    @cached_property
    def _shape(self) -> SmoothStep:
        shape = SmoothStep(self.theta, self.delta, float(self.two_sided), 0.0)
        low, high = self.theta, self.theta + 4 / self.delta
        for _ in range(4):  # each round narrows the search fifty-fold
            grid = np.linspace(low, high, 101)
            best = int(np.clip(np.argmin(shape.curvature(np, grid, 1.0)), 1, 99))
            low, high = grid[best - 1], grid[best + 1]
        return shape._replace(dip=float(low + high) / 2)


# The table of penalties, and their plain-data form in saved fits and Keras configs.


PENALTIES: dict[str, type[Penalty]] = {
    "lasso": Lasso,
    "ridge": Ridge,
    "elastic_net": ElasticNet,
    "mcp": MCP,
    "scad": SCAD,
    "heaviside": Heaviside,
}


def checked_penalty(penalty: Any) -> Penalty:
    if not isinstance(penalty, Penalty):
        raise TypeError(f"penalty must be an object such as penreg.penalties.MCP(r=3); got {penalty!r}.")
    return penalty


def penalty_to_record(penalty: Penalty) -> dict[str, Any]:
    for name, kind in PENALTIES.items():
        if type(penalty) is kind:
            return {"name": name, **asdict(penalty)}
    raise TypeError(f"{type(penalty).__name__} is not one of penreg's penalties, so it cannot be saved.")


def penalty_from_record(record: dict[str, Any]) -> Penalty:
    settings = dict(record)
    return PENALTIES[checks.choice("The penalty's name", settings.pop("name"), PENALTIES)](**settings)
