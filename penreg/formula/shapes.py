"""Read ``s()``, ``fuse()`` and ``pairs()``, the terms whose shape the fit decides."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any, NamedTuple

from penreg.formula.syntax import DOT

SHAPING = ("s", "fuse", "pairs")
_SIGNS = {None: 0, "increasing": 1, "decreasing": -1}
_USAGE = {
    "s": 'Write s(x), s(.) or s(x, monotone="increasing"). The fit chooses the knots and the smoothness; for '
    "a surface, write pairs(x, z).",
    "fuse": 'Write fuse(g), fuse(.) or fuse(g, monotone="increasing").',
    "pairs": "Write pairs(.), or name two or more variables, as in pairs(a, b, c).",
}


class ShapeRequest(NamedTuple):
    """What is asked of a variable's own term. Unless it was `named`, it applies only if the type suits."""

    function: str
    monotone: int = 0
    named: bool = False


def read_call(
    function: str, tree: ast.expr, constant: Callable[[ast.expr, str], Any]
) -> tuple[ShapeRequest, list[ast.expr] | None]:
    """Return what a call asks for, and its variables; None for the dot."""
    if not isinstance(tree, ast.Call) or not isinstance(tree.func, ast.Name) or not tree.args:
        raise ValueError(_USAGE[function])
    dotted = tree.args[0] is DOT
    options = {each.arg: each.value for each in tree.keywords}
    several = function == "pairs" and not dotted
    if (len(tree.args) > 1) != several or options.keys() - ({"monotone"} if function != "pairs" else set()):
        raise ValueError(_USAGE[function])
    direction = constant(options["monotone"], "monotone") if options else None
    if not isinstance(direction, str | None) or direction not in _SIGNS:
        raise ValueError(f'monotone must be "increasing" or "decreasing"; got {direction!r}.')
    return ShapeRequest(function, _SIGNS[direction], not dotted), None if dotted else tree.args
