"""Functions that learn from the training rows: centring, scaling, polynomials and splines.

Each is a pair. The first takes a sample and the user's arguments, and returns plain keyword arguments. Given
those, the second is a function of one row, so that writing them into the term is all the state there is.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import patsy

from penreg.design.limits import MAX_BASIS_COLUMNS

Settings = dict[str, Any]


class NeedsAllRowsError(ValueError):
    """A transform cannot be learned from sums over partitions."""


@dataclass(frozen=True)
class Sample:
    """What a transform may know of its argument.

    The range covers every row, and the rest only rows of positive weight. Samples of partitions are added
    together, and have no `rows`.
    """

    count: int
    mean: Any
    squares: Any  # about the mean
    low: float
    high: float
    rows: np.ndarray | None = None

    @classmethod
    def of(cls, x: np.ndarray, counted: np.ndarray | None = None) -> Sample:
        if not np.isfinite(x).all():
            raise ValueError("its argument is not finite in every row")
        rows = x if counted is None else x[counted]
        mean = rows.mean(axis=0) if len(rows) else np.zeros(x.shape[1:])
        return cls(len(rows), mean, ((rows - mean) ** 2).sum(axis=0), x.min(), x.max(), rows)

    def __add__(self, other: Sample) -> Sample:
        count, shift = self.count + other.count, other.mean - self.mean
        share = other.count / max(count, 1)
        squares = self.squares + other.squares + shift**2 * self.count * share
        return Sample(
            count, self.mean + shift * share, squares, min(self.low, other.low), max(self.high, other.high)
        )

    def values(self, instead: str) -> np.ndarray:
        if self.rows is None:
            raise NeedsAllRowsError(
                f"it needs every row at once, which partitioned data cannot give. Use {instead} instead"
            )
        return self.rows


@dataclass(frozen=True)
class Transform:
    """A function of a column, with the way to learn its settings."""

    settle: Callable[..., Settings]
    apply: Callable[..., np.ndarray]

    def __call__(self, x: Any, **settings: Any) -> np.ndarray:
        return self.apply(np.asarray(x, dtype=float), **settings)

    def learn(
        self, sample: Callable[[np.ndarray], Sample], arguments: list[Any], keywords: Settings
    ) -> tuple[list[Any], Settings]:
        """Return the positional and keyword arguments that repeat this call on any rows."""
        inspect.signature(self.settle).bind(*arguments, **keywords)  # for a message without private names
        x, *others = arguments
        return [x], self.settle(sample(np.asarray(x, dtype=float)), *others, **keywords)


class TensorProduct(Transform):
    """Patsy's ``te``, which takes several bases."""

    def __call__(self, *bases: Any, **settings: Any) -> np.ndarray:
        return self.apply(*bases, **settings)

    def learn(
        self, sample: Callable[[np.ndarray], Sample], arguments: list[Any], keywords: Settings
    ) -> tuple[list[Any], Settings]:
        return arguments, self.settle(lambda: sample(self.apply(*arguments)).mean, **keywords)


def _whole(name: str, value: Any, least: int, most: int = MAX_BASIS_COLUMNS) -> int:
    if np.ndim(value) or isinstance(value, str | None) or not least <= value <= most or value != int(value):
        raise ValueError(f"{name} must be a whole number from {least} to {most}")
    return int(value)


def _settle_center(x: Sample, /) -> Settings:
    return {"mean": np.asarray(x.mean).tolist()}


def _settle_standardize(
    x: Sample, /, center: bool = True, rescale: bool = True, ddof: int = 0, scale: bool = True
) -> Settings:
    if not all(isinstance(flag, bool) for flag in (center, rescale, scale)):
        raise ValueError(
            "center and rescale must be True or False. For your own values, write I((x - m) / s)"
        )
    sd = np.sqrt(x.squares / max(x.count - ddof, 1)) if rescale and scale else np.ones(())
    sd = np.where(sd > 0, sd, 1.0) if x.low < x.high else np.ones(())  # a constant column stays constant
    return {"mean": np.asarray(x.mean).tolist() if center else 0.0, "sd": sd.tolist()}


def _standardize(x: np.ndarray, mean: Any, sd: Any = 1.0) -> np.ndarray:
    return (x - np.asarray(mean)) / np.asarray(sd)


def _settle_poly(x: Sample, /, degree: int = 1, raw: bool = False) -> Settings:
    degree = _whole("degree", degree, 1, 50)
    if raw:
        return {"degree": degree}
    values = x.values("poly(x, degree, raw=True)")
    if len(np.unique(values)) <= degree:
        raise ValueError(f"degree must be less than the number of different values, {len(np.unique(values))}")
    # The three-term recurrence of the polynomials that are orthonormal over these rows.
    shifts, norms = [], [np.sqrt(len(values))]
    previous, current = np.zeros_like(values), np.full_like(values, 1 / norms[0])
    for _ in range(degree):
        shifts.append(x.mean + ((values - x.mean) * current) @ current)
        following = (values - shifts[-1]) * current - norms[-1] * previous
        norms.append(np.linalg.norm(following))
        previous, current = current, following / norms[-1]
    return {"degree": degree, "shifts": shifts, "norms": norms}


def _poly(
    x: np.ndarray, degree: int, shifts: list[float] | None = None, norms: list[float] | None = None
) -> np.ndarray:
    if shifts is None or norms is None:
        return x[:, None] ** np.arange(1, _whole("degree", degree, 1, 50) + 1)
    basis = [np.zeros_like(x), np.full_like(x, 1 / norms[0])]
    for k, shift in enumerate(shifts):
        basis.append(((x - shift) * basis[-1] - norms[k] * basis[-2]) / norms[k + 1])
    return np.column_stack(basis[2:])


def _knots(
    x: Sample,
    n_inner: int | None,
    knots: Any,
    low: float | None,
    high: float | None,
    *,
    distinct: bool = False,
) -> Settings:
    low, high = float(x.low if low is None else low), float(x.high if high is None else high)
    if not low < high:
        raise ValueError("a spline needs a column with more than one value")
    if knots is None and n_inner is None:
        raise ValueError("give df= or knots=")
    if knots is None and n_inner:
        values = x.values("knots=[...]")
        if distinct:
            values = np.unique(values[(low <= values) & (values <= high)])
        knots = np.percentile(values, np.linspace(0, 100, n_inner + 2)[1:-1])
    knots = np.sort(np.ravel([] if knots is None else knots).astype(float))
    if n_inner not in (None, len(knots)):
        raise ValueError(f"df implies {n_inner} knots, but {len(knots)} were given")
    if len(knots) and not low <= knots[0] <= knots[-1] <= high:
        raise ValueError(f"its knots must lie between {low:g} and {high:g}")
    return {"knots": knots.tolist(), "lower_bound": low, "upper_bound": high}


def _settle_bs(
    x: Sample,
    /,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> Settings:
    degree = _whole("degree", degree, 0, 5)
    fewest = degree + bool(include_intercept)
    n_inner = (0 if knots is None else None) if df is None else _whole("df", df, max(fewest, 1)) - fewest
    return {
        **_knots(x, n_inner, knots, lower_bound, upper_bound),
        "degree": degree,
        "include_intercept": include_intercept,
    }


def _bs(
    x: np.ndarray,
    lower_bound: float,
    upper_bound: float,
    degree: int,
    knots: list[float],
    include_intercept: bool,
) -> np.ndarray:
    outside = (x < lower_bound) | (x > upper_bound)
    if outside.any():
        raise ValueError(
            f"{x[outside][0]:.10g} is outside the spline's range, {lower_bound:.10g} to {upper_bound:.10g}. "
            "Fit with a wider lower_bound= and upper_bound=, or use ns(), which extends linearly"
        )
    return patsy.bs(
        x, None, knots, _whole("degree", degree, 0, 5), include_intercept, lower_bound, upper_bound
    )


def _settle_ns(
    x: Sample,
    /,
    df: int | None = None,
    knots: Any = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> Settings:
    settings = _knots(x, None if df is None else _whole("df", df, 1) - 1, knots, lower_bound, upper_bound)
    if {settings["lower_bound"], settings["upper_bound"]} & set(settings["knots"]):
        raise ValueError("a knot falls on the end of the range. Lower df, or give knots=")
    return settings


def _ns(x: np.ndarray, knots: list[float], lower_bound: float, upper_bound: float) -> np.ndarray:
    from scipy.interpolate import BSpline

    padded = np.r_[[lower_bound] * 4, knots, [upper_bound] * 4]
    splines = BSpline(padded, np.eye(len(knots) + 4)[:, 1:], 3)
    inside = np.clip(x, lower_bound, upper_bound)
    basis = splines(inside) + (x - inside)[:, None] * splines(inside, nu=1)
    # Keep the combinations that have no curvature at either end.
    rotation, _ = np.linalg.qr(splines([lower_bound, upper_bound], nu=2).T, mode="complete")
    return basis @ rotation[:, 2:]


def _settle_constraints(mean: Callable[[], np.ndarray], /, constraints: Any = None) -> Settings:
    if isinstance(constraints, str) and constraints == "center":
        constraints = mean()
    return {"constraints": None if constraints is None else np.atleast_2d(constraints).astype(float).tolist()}


def _cubic_regression(basis: Callable[..., np.ndarray], end_columns: int) -> Transform:
    def settle(
        x: Sample,
        /,
        df: int | None = None,
        knots: Any = None,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        constraints: Any = None,
    ) -> Settings:
        fewest = end_columns - (0 if constraints is None else len(np.atleast_2d(constraints)))
        n_inner = None if df is None else _whole("df", df, max(fewest, 1)) - fewest
        settings = _knots(x, n_inner, knots, lower_bound, upper_bound, distinct=True)
        return settings | _settle_constraints(
            lambda: basis(x.values("no constraints"), **settings).mean(axis=0), constraints
        )

    return Transform(settle, lambda x, **settings: basis(x, None, **settings))


TRANSFORMS = {
    "center": Transform(_settle_center, _standardize),
    "standardize": Transform(_settle_standardize, _standardize),
    "scale": Transform(_settle_standardize, _standardize),
    "poly": Transform(_settle_poly, _poly),
    "bs": Transform(_settle_bs, _bs),
    "ns": Transform(_settle_ns, _ns),
    "cr": _cubic_regression(patsy.cr, 2),
    "cc": _cubic_regression(patsy.cc, 1),
    "te": TensorProduct(_settle_constraints, patsy.te),
}
