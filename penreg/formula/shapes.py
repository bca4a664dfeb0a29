"""Read ``s()``, ``fuse()`` and ``pairs()``, the terms whose shape the fit decides."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from penreg.formula.limits import whole_number
from penreg.formula.syntax import DOT
from penreg.tables import times

SHAPING = ("s", "fuse", "pairs")
_SIGNS = {None: 0, "increasing": 1, "decreasing": -1}
MOST_KNOTS = 100
MOST_KEPT = 256  # groups of levels, or pairs
_OPTIONS = {"s": {"monotone", "knots"}, "fuse": {"monotone", "max_groups"}, "pairs": {"max"}}
_USAGE = {
    "s": 'Write s(x), s(.), s(x, monotone="increasing") or s(x, knots=c(21, 25)). The fit chooses the knots, '
    "unless you give them, and the smoothness; for a surface, write pairs(x, z).",
    "fuse": 'Write fuse(g), fuse(.), fuse(g, max_groups=5) or fuse(g, monotone="increasing").',
    "pairs": "Write pairs(.) or pairs(., max=5), or name two or more variables, as in pairs(a, b, c).",
}


class ShapeRequest(NamedTuple):
    """What is asked of a variable's own term. Unless it was `named`, it applies only if the type suits."""

    function: str
    monotone: int = 0
    named: bool = False
    knots: tuple[float, ...] | None = None
    most: int | None = None  # groups of levels, or pairs


def read_call(
    function: str, tree: ast.expr, constant: Callable[[ast.expr, str], Any]
) -> tuple[ShapeRequest, list[ast.expr] | None]:
    """Return what a call asks for, and its variables; None for the dot."""
    if not isinstance(tree, ast.Call) or not isinstance(tree.func, ast.Name) or not tree.args:
        raise ValueError(_USAGE[function])
    dotted = tree.args[0] is DOT
    options = {each.arg: each.value for each in tree.keywords}
    several = function == "pairs" and not dotted
    if (len(tree.args) > 1) != several or options.keys() - _OPTIONS[function]:
        raise ValueError(_USAGE[function])
    values = {name: constant(value, str(name)) for name, value in options.items()}
    if not isinstance(direction := values.get("monotone"), str | None) or direction not in _SIGNS:
        raise ValueError(f'monotone must be "increasing" or "decreasing"; got {direction!r}.')
    name, least = ("max", 1) if function == "pairs" else ("max_groups", 2)
    most = None if values.get(name) is None else whole_number(name, values[name], least, MOST_KEPT)
    knots = None if values.get("knots") is None else _knots(values["knots"], dotted)
    return ShapeRequest(function, _SIGNS[direction], not dotted, knots, most), None if dotted else tree.args


def _knots(given: Any, dotted: bool) -> tuple[float, ...]:
    if dotted:
        raise ValueError("Knots belong to one variable. Write s(.) + s(x, knots=c(21, 25)).")
    knots = np.ravel(times.days(given) if times.is_time(given) or times.is_iso_text(given) else given)
    if knots.dtype.kind not in "fiu" or not np.isfinite(knots).all() or len(knots) > MOST_KNOTS:
        raise ValueError(f"knots must be up to {MOST_KNOTS} finite numbers or dates, as in knots=c(21, 25).")
    return tuple(np.unique(knots).astype(float).tolist())
