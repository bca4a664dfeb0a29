"""Functions that learn from the training rows: centring, scaling, polynomials and splines."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import patsy

from penreg.formula.limits import MAX_BASIS_COLUMNS, check_matrix, check_size, whole_number

Settings = dict[str, Any]
Arguments = tuple[list[Any], Settings]  # positional, and by keyword


class NeedsAllRowsError(ValueError):
    """A transform cannot be learned from sums over partitions."""


@dataclass(frozen=True)
class ColumnSummary:
    """What a transform may know of its argument.

    The range covers every row, and the rest only rows of positive weight. The summaries of partitions are
    added together, and have no `rows`.
    """

    count: int
    mean: Any
    squares: Any  # about the mean
    low: float
    high: float
    rows: np.ndarray | None = None

    @classmethod
    def of(cls, x: np.ndarray, counted: np.ndarray | None = None) -> ColumnSummary:
        if not np.isfinite(x).all():
            raise ValueError("its argument is not finite in every row")
        rows = x if counted is None else x[counted]
        mean = rows.mean(axis=0) if len(rows) else np.zeros(x.shape[1:])
        return cls(len(rows), mean, ((rows - mean) ** 2).sum(axis=0), x.min(), x.max(), rows)

    def __add__(self, other: ColumnSummary) -> ColumnSummary:
        count, shift = self.count + other.count, other.mean - self.mean
        share = other.count / max(count, 1)
        squares = self.squares + other.squares + shift**2 * self.count * share
        return ColumnSummary(
            count, self.mean + shift * share, squares, min(self.low, other.low), max(self.high, other.high)
        )

    def check_spread(self) -> None:
        if not np.isfinite(self.squares).all():
            raise ValueError("its argument is too large to square. Rescale the column")

    def values(self, instead: str) -> np.ndarray:
        """Return the rows. `instead` is what to advise if they are in partitions."""
        if self.rows is None:
            raise NeedsAllRowsError(
                f"it needs every row at once, which partitioned data cannot give. Use {instead} instead"
            )
        return self.rows


Summarize = Callable[[np.ndarray], ColumnSummary]


class Transform:
    """A formula function that has state. A subclass defines two methods, and has a row in `TRANSFORMS`.

    `settings` takes a `ColumnSummary` and the user's arguments, and returns keyword arguments that are plain
    values. Given those, `apply` treats each row alone. They are written into the term's code, which then
    holds all of its state. `size_arguments` names the first arguments, if they set the number of columns.
    """

    settings: Callable[..., Settings]
    apply: Callable[..., Any]
    size_arguments: tuple[str, ...] = ()

    def __call__(self, x: Any, **settings: Any) -> Any:
        return self.apply(np.asarray(x, dtype=float), **settings)

    def learn(self, summarize: Summarize, arguments: list[Any], keywords: Settings) -> Arguments:
        """Return the arguments that repeat this call on any rows."""
        if not arguments:
            raise TypeError("a column is needed")
        x, *others = arguments
        return [x], self.settings(self.summary(summarize, x), *others, **keywords)

    def summary(self, summarize: Summarize, x: Any) -> Any:
        return summarize(np.asarray(x, dtype=float))


class Center(Transform):
    def settings(self, x: ColumnSummary, /) -> Settings:
        return {"mean": np.asarray(x.mean).tolist()}

    def apply(self, x: np.ndarray, mean: Any, sd: Any = 1.0) -> np.ndarray:
        return (x - np.asarray(mean)) / np.asarray(sd)


class Standardize(Center):
    def settings(
        self, x: ColumnSummary, /, center: Any = True, rescale: Any = True, ddof: int = 0, scale: Any = True
    ) -> Settings:
        """As in R, `center` and `scale` may be the numbers to use. Patsy calls the second `rescale`."""
        scale = rescale if scale is True else scale
        mean = (x.mean if center else 0.0) if isinstance(center, bool) else np.asarray(center, dtype=float)
        if scale is True and x.low < x.high:  # a constant column stays constant
            x.check_spread()
            sd = np.sqrt(x.squares / max(x.count - ddof, 1))
            scale = np.where(sd > 0, sd, 1.0)
        divisor = 1.0 if scale is False else np.asarray(scale, float).tolist()
        return {"mean": np.asarray(mean).tolist(), "sd": divisor}


class Polynomial(Transform):
    """R's ``poly``."""

    size_arguments = ("degree",)

    def settings(
        self, x: ColumnSummary, /, degree: int = 1, raw: bool = False, simple: bool = False
    ) -> Settings:
        degree = whole_number("degree", degree, 1, 50)
        if np.ndim(x.mean):
            raise ValueError("a polynomial takes a single column")
        if raw:
            return {"degree": degree}
        x.check_spread()
        values = x.values("poly(x, degree, raw=True)")
        if (distinct := len(np.unique(values))) <= degree:
            raise ValueError(f"degree must be less than the number of different values, {distinct}")
        # The three-term recurrence of the polynomials that are orthonormal over these rows.
        shifts, norms = [], [np.sqrt(len(values))]
        previous, current = np.zeros_like(values), np.full_like(values, 1 / norms[0])
        for _ in range(degree):
            shifts.append(x.mean + ((values - x.mean) * current) @ current)
            following = (values - shifts[-1]) * current - norms[-1] * previous
            norms.append(np.linalg.norm(following))
            previous, current = current, following / norms[-1]
        return {"degree": degree, "shifts": shifts, "norms": norms}

    def apply(
        self, x: np.ndarray, degree: int, shifts: list[float] | None = None, norms: list[float] | None = None
    ) -> np.ndarray:
        check_matrix(len(x), whole_number("degree", degree, 1, 50))
        if shifts is None or norms is None:
            return x[:, None] ** np.arange(1, degree + 1)
        x = x.item() if x.size == 1 else x  # a float is far faster than an array of one
        basis: list[Any] = [0.0, 1 / norms[0]]
        for k, shift in enumerate(shifts):
            basis.append(((x - shift) * basis[-1] - norms[k] * basis[-2]) / norms[k + 1])
        return np.array(basis[2:]).reshape(len(shifts), -1).T


# A basis is built once for its knots, since that takes far longer than evaluating it on a row.
_built_once = lru_cache(maxsize=128)


def _count_inner(df: int | None, knots: Any, fewest: int) -> int | None:
    """Return the number of inner knots, or None if only `knots` tells. With none, df is `fewest`."""
    if df is None:
        return 0 if knots is None else None
    return whole_number("df", df, max(fewest, 1)) - fewest


def _knots(
    x: ColumnSummary,
    n_inner: int | None,
    knots: Any,
    low: float | None,
    high: float | None,
    *,
    boundary: Any = None,
    distinct: bool = False,
) -> Settings:
    """`boundary` is R's Boundary.knots, under which only the values inside it place the other knots."""
    if boundary is not None:
        if np.shape(boundary) != (2,) or low is not None or high is not None:
            raise ValueError("Boundary.knots must be two numbers, in place of lower_bound and upper_bound")
        low, high = sorted(boundary)
    low, high = float(x.low if low is None else low), float(x.high if high is None else high)
    if not low < high:
        raise ValueError("a spline needs a column with more than one value")
    if knots is None and n_inner is None:
        raise ValueError("give df= or knots=")
    if knots is None and n_inner:
        values = x.values("knots=[...]")
        if distinct or boundary is not None:
            values = values[(low <= values) & (values <= high)]
        if not len(values):
            raise ValueError(f"no value lies between {low:g} and {high:g}")
        knots = _quantile_knots(np.unique(values) if distinct else values, n_inner, low, high)
    knots = np.sort(np.ravel([] if knots is None else knots).astype(float))
    if n_inner not in (None, len(knots)):
        raise ValueError(f"df implies {n_inner} knots, but {len(knots)} were given")
    if len(knots) and not low <= knots[0] <= knots[-1] <= high:
        raise ValueError(f"its knots must lie between {low:g} and {high:g}")
    return {"knots": knots.tolist(), "lower_bound": low, "upper_bound": high}


def _quantile_knots(values: np.ndarray, count: int, low: float, high: float) -> np.ndarray:
    """Return evenly spaced quantiles. In a column that is mostly zeros, some fall on an end of the range.

    As in R, such a knot moves an eighth of the way to the next one. If there is none, or two would then
    coincide, the knots are placed among the distinct values inside the range.
    """
    shares = np.linspace(0, 100, count + 2)[1:-1]
    knots = np.percentile(values, shares)
    at_low, at_high = knots == low, knots == high
    inner = knots[~(at_low | at_high)]
    if len(inner) and max(at_low.sum(), at_high.sum()) <= 1:
        knots[at_low], knots[at_high] = low + (inner[0] - low) / 8, high - (high - inner[-1]) / 8
    elif len(inner) < count and len(distinct := np.unique(values[(low < values) & (values < high)])) >= count:
        return np.percentile(distinct, shares)
    return knots


def _check_inside(settings: Settings) -> Settings:
    if {settings["lower_bound"], settings["upper_bound"]} & set(settings["knots"]):
        raise ValueError("a knot falls on the end of the range. Lower df, or give knots= inside it")
    return settings


def _check_size(x: np.ndarray, knots: list[float]) -> None:
    if x.ndim != 1 and x.shape[1:] != (1,):
        raise ValueError("a spline takes a single column")
    check_size(len(knots), MAX_BASIS_COLUMNS, "knots in one spline")
    check_matrix(len(x), len(knots) + 1)


@_built_once
def _b_splines(knots: tuple[float, ...], low: float, high: float, degree: int, intercept: bool) -> Any:
    from scipy.interpolate import BSpline

    padded = np.r_[[low] * (degree + 1), knots, [high] * (degree + 1)]
    return BSpline(padded, np.eye(len(knots) + degree + 1)[:, 0 if intercept else 1 :], degree)


def _is_within(x: np.ndarray, low: float, high: float) -> bool:
    return low <= x.item() <= high if x.size == 1 else not ((x < low) | (x > high)).any()


def _extended_linearly(splines: Any, x: np.ndarray, low: float, high: float) -> np.ndarray:
    if _is_within(x, low, high):
        return splines(x)
    inside = np.clip(x, low, high)
    return splines(inside) + (x - inside)[:, None] * splines(inside, nu=1)


@_built_once
def _natural_splines(
    knots: tuple[float, ...], low: float, high: float, intercept: bool
) -> tuple[Any, np.ndarray]:
    """Return cubic B-splines, and the combinations of them that have no curvature at either end."""
    splines = _b_splines(knots, low, high, 3, intercept)
    return splines, _null_space(splines([low, high], nu=2))


def _null_space(constraints: np.ndarray) -> np.ndarray:
    return np.linalg.qr(constraints.T, mode="complete")[0][:, len(constraints) :]


def _constrained(basis: np.ndarray, constraints: Any = None) -> np.ndarray:
    if constraints is None:
        return basis
    if np.shape(constraints)[1:] != basis.shape[1:]:
        raise ValueError(f"each constraint needs {basis.shape[1]} numbers")
    check_matrix(basis.shape[1], basis.shape[1])
    return basis @ _null_space(np.array(constraints))


def _constraints(mean: Callable[[], np.ndarray], /, constraints: Any = None) -> Settings:
    if isinstance(constraints, str) and constraints == "center":
        constraints = mean()
    return {"constraints": None if constraints is None else np.atleast_2d(constraints).astype(float).tolist()}


@_built_once
def _cardinal_splines(knots: tuple[float, ...], cyclic: bool) -> Any:
    """Return the cubic splines that are each 1 at one knot and 0 at the others (Wood, 2006, section 4.1)."""
    from scipy.interpolate import CubicSpline

    values = np.eye(len(knots) - cyclic)
    if cyclic:
        return CubicSpline(knots, np.vstack([values, values[:1]]), bc_type="periodic")
    return CubicSpline(knots, values, bc_type="natural")


class _Spline(Transform):
    size_arguments = ("df", "knots")


class BSplines(_Spline):
    """``bs``, with the arguments of both R and Patsy."""

    def settings(
        self,
        x: ColumnSummary,
        /,
        df: int | None = None,
        knots: Any = None,
        degree: int = 3,
        include_intercept: bool = False,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        intercept: bool = False,
        Boundary_knots: Any = None,
    ) -> Settings:
        degree, intercept = whole_number("degree", degree, 0, 5), bool(include_intercept or intercept)
        n_inner = _count_inner(df, knots, degree + intercept)
        settings = _knots(x, n_inner, knots, lower_bound, upper_bound, boundary=Boundary_knots)
        if Boundary_knots is not None and (
            x.low < settings["lower_bound"] or x.high > settings["upper_bound"]
        ):
            settings = _check_inside(settings) | {"extend": True}  # R continues the outer polynomials
        return settings | {"degree": degree, "include_intercept": intercept}

    def apply(
        self,
        x: np.ndarray,
        lower_bound: float,
        upper_bound: float,
        degree: int,
        knots: list[float],
        include_intercept: bool,
        extend: bool = False,
    ) -> np.ndarray:
        _check_size(x, knots)
        x, degree = x.ravel(), whole_number("degree", degree, 0, 5)
        if not extend and not _is_within(x, lower_bound, upper_bound):
            outside = ~((lower_bound <= x) & (x <= upper_bound))
            raise ValueError(
                f"{x[outside][0]:.10g} is outside the spline's range, {lower_bound:.10g} to "
                f"{upper_bound:.10g}. Fit with a wider lower_bound= and upper_bound=, or use ns(), which "
                "extends linearly"
            )
        if lower_bound in knots or upper_bound in knots:  # the value at such an end is Patsy's convention
            return patsy.bs(x, None, knots, degree, include_intercept, lower_bound, upper_bound)
        return _b_splines(tuple(knots), lower_bound, upper_bound, degree, include_intercept)(x)


class NaturalSplines(_Spline):
    """R's ``ns``."""

    def settings(
        self,
        x: ColumnSummary,
        /,
        df: int | None = None,
        knots: Any = None,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        intercept: bool = False,
        Boundary_knots: Any = None,
    ) -> Settings:
        n_inner = _count_inner(df, knots, 1 + bool(intercept))
        settings = _check_inside(_knots(x, n_inner, knots, lower_bound, upper_bound, boundary=Boundary_knots))
        return settings | ({"intercept": True} if intercept else {})

    def apply(
        self,
        x: np.ndarray,
        knots: list[float],
        lower_bound: float,
        upper_bound: float,
        intercept: bool = False,
    ) -> np.ndarray:
        _check_size(x, knots)
        splines, rotation = _natural_splines(tuple(knots), lower_bound, upper_bound, intercept)
        return _extended_linearly(splines, x.ravel(), lower_bound, upper_bound) @ rotation


class CubicRegressionSplines(_Spline):
    """Patsy's ``cr``, or its ``cc`` if `cyclic`."""

    def __init__(self, cyclic: bool) -> None:
        self.cyclic = cyclic

    def settings(
        self,
        x: ColumnSummary,
        /,
        df: int | None = None,
        knots: Any = None,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        constraints: Any = None,
    ) -> Settings:
        fewest = 2 - self.cyclic - (0 if constraints is None else len(np.atleast_2d(constraints)))
        n_inner = None if df is None else whole_number("df", df, max(fewest, 1)) - fewest
        settings = _check_inside(_knots(x, n_inner, knots, lower_bound, upper_bound, distinct=True))
        return settings | _constraints(
            lambda: self.apply(x.values("no constraints"), **settings).mean(axis=0), constraints
        )

    def apply(
        self,
        x: np.ndarray,
        knots: list[float],
        lower_bound: float,
        upper_bound: float,
        constraints: Any = None,
    ) -> np.ndarray:
        _check_size(x, knots)
        if self.cyclic and len(set(knots)) < 2:  # Patsy's columns then differ, and saved fits use those
            return patsy.cc(x, None, knots, lower_bound, upper_bound, constraints)
        splines = _cardinal_splines((lower_bound, *sorted(set(knots)), upper_bound), self.cyclic)
        x = x.ravel()
        basis = splines(x) if self.cyclic else _extended_linearly(splines, x, lower_bound, upper_bound)
        return _constrained(basis, constraints)


class TensorProduct(Transform):
    """Patsy's ``te``: each column of a basis times each of the next, row by row. The last varies fastest."""

    def learn(self, summarize: Summarize, arguments: list[Any], keywords: Settings) -> Arguments:
        return arguments, _constraints(lambda: summarize(self(*arguments)).mean, **keywords)

    def __call__(self, *bases: Any, **settings: Any) -> np.ndarray:
        parts = [np.asarray(basis, dtype=float).reshape(len(basis), -1) for basis in bases]
        n_rows = len(parts[0])
        check_matrix(n_rows, math.prod(part.shape[1] for part in parts))
        product = reduce(lambda left, right: (left[:, :, None] * right[:, None]).reshape(n_rows, -1), parts)
        return _constrained(product, **settings)


SPLINES: dict[str, Transform] = {
    "bs": BSplines(),
    "ns": NaturalSplines(),
    "cr": CubicRegressionSplines(cyclic=False),
    "cc": CubicRegressionSplines(cyclic=True),
    "te": TensorProduct(),
}
