"""Give variables the shapes that a formula asks for, as far as that needs no response."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from penreg.design.curves import Curve
from penreg.design.frame import ModelFrame
from penreg.design.fused import Fused
from penreg.design.variables import Factor, Numeric, Variable
from penreg.formula.expression import Expression
from penreg.formula.shapes import ShapeRequest
from penreg.formula.terms import Formula, Positions


@dataclass(frozen=True, eq=False)
class Shaping:
    """What the search for a design starts from, beside the design's own predictors.

    `paired` has the variables that may interact, by position and under their plain labels. `allowed` marks
    the pairs among them. `has_constant` is whether an intercept or the family makes one level needless.
    `requests` has what was asked of each curve and fused factor, by position.
    """

    frame: ModelFrame
    products: Sequence[Positions]
    has_constant: bool
    paired: dict[int, Curve | Factor]
    allowed: np.ndarray
    most_pairs: int | None
    requests: dict[int, ShapeRequest]


def with_days(formula: Formula, frame: ModelFrame | None) -> list[Expression]:
    """Return the predictors. A date or duration that ``s()`` names counts days, as it does in a spline."""
    predictors = list(formula.predictors)
    for position, shapes in formula.shapes.items():
        each, named = predictors[position], any(shape.named and shape.function == "s" for shape in shapes)
        if frame is not None and named and not each.code and frame.value(each).kind == "date":
            predictors[position] = replace(each, code=f"numeric({ast.unparse(each.tree())})")
    return predictors


def shape(
    formula: Formula,
    predictors: list[Variable],
    products: list[Positions],
    variable_of: Callable[[Expression], Variable],
    frame: ModelFrame,
    has_constant: bool,
) -> Shaping:
    """Change `predictors` and `products` in place. A typed interaction keeps the plain variable."""
    interacting = {position for product in products if len(product) > 1 for position in product}
    plain, places, requests = dict(enumerate(predictors)), {}, {}
    for position, shapes in formula.shapes.items():
        if (request := _request(plain[position], shapes)) is None:
            continue
        shaped = _shaped(plain[position], formula.predictors[position], request, variable_of, frame)
        requests[len(predictors) if position in interacting else position] = request
        if position in interacting:
            places[position] = len(predictors)
            products[products.index((position,))] = (len(predictors),)
            predictors.append(shaped)
        else:
            predictors[position] = shaped

    monotone = {name for each in predictors if each.monotone for name in each.expression.columns}
    paired: dict[int, Curve | Factor] = {}
    order: dict[int, int] = {}
    for position in dict.fromkeys(position for each in formula.paired for position in each.positions):
        label, place = plain[position].expression.label, places.get(position, position)
        variable = predictors[place]
        if monotone.intersection(variable.expression.columns):
            if any(each.named and position in each.positions for each in formula.paired):
                raise ValueError(
                    f"{label} is to be monotone, which a pair could undo. Take it out of pairs()."
                )
            continue
        order[position] = len(order)
        variable = variable if isinstance(variable, Curve | Factor) else _line(variable, frame, "pairs")
        paired[place] = replace(variable, expression=replace(variable.expression, label=label))
    allowed = np.zeros((len(order), len(order)), dtype=bool)
    for each in formula.paired:
        member = np.isin(list(order), each.positions)
        own = np.outer(member, member)
        for pair in [*each.removed, *formula.products]:  # the second have a term already
            if len(pair) == 2 and order.keys() >= set(pair):
                own[order[pair[0]], order[pair[1]]] = own[order[pair[1]], order[pair[0]]] = False
        allowed |= own
    most = min((each.most for each in formula.paired if each.most), default=None)
    return Shaping(frame, products, has_constant, paired, np.triu(allowed, 1), most, requests)


def _request(variable: Variable, shapes: Sequence[ShapeRequest]) -> ShapeRequest | None:
    """A term that names the variable overrides the dot, which applies only if the type suits."""
    suited = "fuse" if isinstance(variable, Factor) else "s"
    asked = {each for each in shapes if each.named} or {each for each in shapes if each.function == suited}
    if len(asked) > 1:
        raise ValueError(f"{variable.expression.label} is given two different shapes. Keep one of them.")
    return asked.pop() if asked else None


def _shaped(
    variable: Variable,
    typed: Expression,
    request: ShapeRequest,
    variable_of: Callable[[Expression], Variable],
    frame: ModelFrame,
) -> Variable:
    """`typed` is the variable's expression before it learned from the rows."""
    expression, (function, monotone, named, *_) = variable.expression, request
    label = f"{function}({expression.label})"
    if function == "s":
        if isinstance(variable, Factor) and str in map(type, variable.levels[:1]):
            raise ValueError(
                f"{label} needs numbers, but got {variable.levels[0]!r}. For a factor, use fuse()."
            )
        curve = _line(variable, frame, function)
        if outside := [each for each in request.knots or () if not curve.knots[0] <= each <= curve.knots[-1]]:
            raise ValueError(
                f"{label} has a knot at {outside[0]:g}, outside its range of {curve.knots[0]:g} to "
                f"{curve.knots[-1]:g}. Leave that knot out."
            )
        return replace(curve, expression=replace(expression, label=label), monotone=monotone)
    numeric = not isinstance(variable, Factor)
    if numeric:
        variable = variable_of(replace(typed, code=f"C({ast.unparse(typed.tree())})"))
    assert isinstance(variable, Factor)
    rows = frame.observed(expression.columns)[0]
    ordered = rows.value(variable.expression).ordered or expression.code.startswith("cut(")
    if monotone and not (ordered := ordered or numeric or isinstance(variable.levels[0], bool)) and named:
        raise ValueError(
            f"{label} can be monotone only if its levels have an order. Make it an ordered Categorical, or "
            f"write fuse(ordered({expression.label}, levels), ...)."
        )
    labelled = replace(variable.expression, label=label)
    return Fused(labelled, variable.levels, None, None, variable.shares, ordered, monotone * ordered)


def _line(variable: Variable, frame: ModelFrame, function: str) -> Curve:
    if isinstance(variable, Numeric) and variable.width > 1:
        raise ValueError(
            f"{function}() needs one number for each row, and {variable.expression.label} has more."
        )
    return Curve.line(variable.expression, Numeric(variable.expression).values(frame))
