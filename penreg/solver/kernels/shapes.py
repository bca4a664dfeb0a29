"""A penalty's shape P(b; t) on one number.

A table of `Pieces` is read directly. Any other shape brings its own methods, compiled on demand.
"""

from __future__ import annotations

from functools import wraps
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload_method

from penreg.compiled import OPTIONS, by_type, inner, variant
from penreg.penalties.piecewise import Pieces

_exposed: set[str] = set()


def expose(shape: Any) -> None:
    """Let compiled code call the methods of this shape's class.

    Numba gives them to every NamedTuple, so no tuple that kernels read may have a field of the same name.
    """
    for name, member in vars(type(shape)).items():
        if callable(member) and not name.startswith("_") and name not in _exposed:
            _exposed.add(name)
            for kind in (types.NamedTuple, types.NamedUniTuple):
                overload_method(kind, name, jit_options=OPTIONS, strict=False)(_finder(member))


def _finder(method: Any) -> Any:
    @wraps(method, assigned=())  # Numba reads the method's signature from here
    def find(shape: Any, *arguments: Any) -> Any:
        return getattr(shape.instance_class, method.__name__, None)

    return find


@by_type
def value(shape: Any, b: float, t: float) -> float:
    return shape.value(np, b, t)


@by_type
def slope(shape: Any, b: float, t: float) -> float:
    return shape.slope(np, b, t)


@by_type
def curvature(shape: Any, b: float, t: float) -> float:
    return shape.curvature(np, b, t)


@by_type
def concavity(shape: Any, t: float) -> float:
    """Minus the least curvature anywhere."""
    return shape.concavity(np, t)


@by_type
def kink(shape: Any) -> float:
    return shape.kink


@by_type
def prox(shape: Any, z: float, t: float, step: float) -> float:
    # A smooth, convex problem has one root, and Newton's method mostly beats a shape's global search to it.
    b = z
    for _ in range(8 if shape.kink == 0 and step * shape.concavity(np, t) < 1 else 0):
        gap = b - z + step * shape.slope(np, b, t)
        b -= gap / (1 + step * shape.curvature(np, b, t))
        if abs(gap) <= 1e-14 * (abs(b) + abs(z)):
            return b
    return shape.prox(np, z, t, step)


@inner
def piece_at(shape: Pieces, size: float, t: float) -> int:
    return int(size >= shape.start[1] * t) + int(size >= shape.start[2] * t)


@variant(value, Pieces)
def _piece_value(shape: Pieces, b: float, t: float) -> float:
    k = piece_at(shape, abs(b), t)
    return t * (shape.level[k] * t + shape.linear[k] * abs(b)) + shape.quadratic[k] * b * b / 2


@variant(slope, Pieces)
def _piece_slope(shape: Pieces, b: float, t: float) -> float:
    k = piece_at(shape, abs(b), t)
    return shape.linear[k] * t * ((b > 0) - (b < 0)) + shape.quadratic[k] * b


@variant(curvature, Pieces)
def _piece_curvature(shape: Pieces, b: float, t: float) -> float:
    return shape.quadratic[piece_at(shape, abs(b), t)]


@variant(concavity, Pieces)
def _piece_concavity(shape: Pieces, t: float) -> float:
    return -min(shape.quadratic[0], shape.quadratic[1]) if t > 0 else 0.0


@variant(kink, Pieces)
def _piece_kink(shape: Pieces) -> float:
    return shape.linear[0]


@variant(prox, Pieces)
def _piece_prox(shape: Pieces, z: float, t: float, step: float) -> float:
    """The scalar form of `Pieces.prox`, with branches that skip the pieces holding no minimum."""
    size = abs(z)
    entry = t * step * shape.linear[0]
    best, found = 0.0, size <= entry
    for k in range(3):
        leave = np.inf
        if k < 2:
            end = shape.start[k + 1]
            leave = t * (end + step * (shape.linear[k + 1] + shape.quadratic[k + 1] * end))
        bend = 1 + step * shape.quadratic[k]
        if entry < size <= leave and bend > 0:
            candidate = (size - step * shape.linear[k] * t) / bend
            saving = 1.0
            if found:
                saving = (best - candidate) * (best + candidate - 2 * size) / 2
                saving += step * (value(shape, best, t) - value(shape, candidate, t))
            if saving > 0:
                best, found = candidate, True
        entry = leave
    return best if z > 0 else 0.0 - best
