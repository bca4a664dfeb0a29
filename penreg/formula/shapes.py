"""Read ``s()``, ``fuse()`` and ``pairs()``, the terms whose shape the fit decides."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from penreg.formula.parser import Token

SHAPING = ("s", "fuse", "pairs")
DOT = ast.Constant(...)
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


def with_dot_as_value(tokens: Sequence[Token]) -> Sequence[Token]:
    """Return the tokens of a call, with a dot that is its first argument made `DOT`."""
    if len(tokens) < 4 or tokens[2].kind != "symbol" or tokens[2].text != ".":
        return tokens
    if tokens[3].text not in (",", ")"):
        name = tokens[0].text
        raise ValueError(f"The dot must stand alone here. To leave a column out, write {name}(.) - x.")
    return [*tokens[:2], replace(tokens[2], kind="number", code="..."), *tokens[3:]]


def read_call(
    function: str, tree: ast.expr, constant: Callable[[ast.expr, str], Any]
) -> tuple[ShapeRequest, list[ast.expr] | None]:
    """Return what a call asks for, and its variables; None for the dot."""
    if not isinstance(tree, ast.Call) or not isinstance(tree.func, ast.Name) or not tree.args:
        raise ValueError(_USAGE[function])
    dotted = ast.dump(tree.args[0]) == ast.dump(DOT)
    options = {each.arg: each.value for each in tree.keywords}
    several = function == "pairs" and not dotted
    if (len(tree.args) > 1) != several or options.keys() - ({"monotone"} if function != "pairs" else set()):
        raise ValueError(_USAGE[function])
    direction = constant(options["monotone"], "monotone") if options else None
    if not isinstance(direction, str | None) or direction not in _SIGNS:
        raise ValueError(f'monotone must be "increasing" or "decreasing"; got {direction!r}.')
    return ShapeRequest(function, _SIGNS[direction], not dotted), None if dotted else tree.args
