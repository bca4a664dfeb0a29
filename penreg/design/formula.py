"""What a formula asks for, given the names of the table's columns."""

from __future__ import annotations

import ast
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from patsy.infix_parser import ParseNode

from penreg.design.algebra import Expansion, Product, Terms, error_at, parse_sides, summands
from penreg.design.binding import Binder, call_name, split_contrast
from penreg.design.environment import check_formula_type
from penreg.design.expression import Expression
from penreg.design.messages import pointing, warn
from penreg.design.scanner import Piece, scan
from penreg.design.table import Table


@dataclass(frozen=True)
class Formula:
    """A parsed formula. `products` are its terms, as positions in `predictors`.

    `dotted` holds the columns that only the dot brought in, and `contrasts` the coding asked for, by label.
    """

    text: str
    responses: list[Expression]
    survival: bool
    predictors: list[Expression]
    products: list[Product]
    intercept: bool
    offsets: list[Expression]
    strata: Expression | None
    dotted: frozenset[str]
    contrasts: dict[str, Any]

    @property
    def expressions(self) -> list[Expression]:
        return [*self.responses, *self.predictors, *self.offsets, *([self.strata] if self.strata else [])]


def parse_formula(
    text: str, table: Table, environment: Mapping[str, object], reserved: Collection[str]
) -> Formula:
    """Parse a formula. The dot leaves out the `reserved` columns, which serve as weights or offset."""
    check_formula_type(text)
    try:
        return _Parser(text, table, environment).parse(reserved)
    except RecursionError:
        raise ValueError("The formula is nested too deeply. Write it as a sum of terms.") from None


class _Parser:
    def __init__(self, text: str, table: Table, environment: Mapping[str, object]) -> None:
        self.text = text
        self.table = table
        self.binder = Binder(table, environment)
        self.factors: list[Expression] = []
        self.positions: dict[object, int] = {}
        self.contrasts: dict[str, Any] = {}
        self.atoms: dict[int, Terms] = {}
        self.specials: dict[int, tuple[str, list[Expression]]] = {}
        self.dot = Terms()

    def parse(self, reserved: Collection[str]) -> Formula:
        pieces = list(scan(self.text, self.table.positions))
        left, right = parse_sides(self.text, pieces)
        responses, survival = self._responses(left)
        exponents = {
            after.start for before, after in pairwise(pieces) if before.code == "" and before.text == "**"
        }
        for piece in pieces:
            if (
                piece.start >= right.origin.start
                and piece.kind != "operator"
                and piece.start not in exponents
            ):
                self.atoms[piece.start] = self._atom(piece)

        named = {name for factor in self.factors for name in factor.columns}
        set_aside = {name for _, parts in self.specials.values() for part in parts for name in part.columns}
        left_out = ({*reserved, *set_aside} - named) | {name for part in responses for name in part.columns}
        n_typed = len(self.factors)
        if any(piece.kind == "dot" for piece in pieces):
            columns = [(self._plain(name),) for name in self.table.positions if name not in left_out]
            self.dot.products = dict(zip(columns, columns, strict=True))
        terms = Expansion(lambda node: self.atoms[node.origin.start], len(self.table)).expand(right)
        self._warn_of_powers(pieces)

        used = list(dict.fromkeys(factor for term in terms.products.values() for factor in term))
        renumbered = {old: new for new, old in enumerate(used)}
        predictors = [self.factors[position] for position in used]
        _check_no_leak(responses[-2:] if survival else responses, predictors)
        specials = [self.specials[piece.start] for piece in terms.specials]
        offsets = {part.label: part for kind, parts in specials if kind == "offset" for part in parts}
        return Formula(
            text=self.text,
            responses=responses,
            survival=survival,
            predictors=predictors,
            products=[tuple(map(renumbered.__getitem__, term)) for term in terms.products.values()],
            intercept=terms.intercept is not False,
            offsets=list(offsets.values()),
            strata=self.binder.crossed(
                [part for kind, parts in specials if kind == "strata" for part in parts]
            ),
            dotted=frozenset(self.factors[position].columns[0] for position in used if position >= n_typed),
            contrasts=self.contrasts,
        )

    def _responses(self, left: ParseNode) -> tuple[list[Expression], bool]:
        parts = summands(left)
        responses = []
        for sign, node in parts:
            if sign != "+" or node.type != "atom" or node.token.extra.kind == "dot":
                raise error_at(
                    left, "The response must be a column, a call such as I(a / b), or several joined by +."
                )
            piece = node.token.extra
            try:
                tree = self._tree(piece)
                if call_name(tree) == "Surv" and len(parts) == 1:
                    return [self.binder.bind(part) for part in _survival_arguments(tree)], True
                if call_name(tree) == "cbind":
                    responses += [self.binder.bind(part) for part in _arguments(tree)]
                else:
                    responses.append(self._expression(piece, tree))
            except ValueError as error:
                raise pointing(str(error), self.text, piece.start, piece.end) from None
        return list({response.label: response for response in responses}.values()), False

    def _atom(self, piece: Piece) -> Terms:
        if piece.kind == "dot":
            return self.dot
        if piece.kind == "column" and piece.column in self.table.positions:
            return Terms().add([[self._plain(piece.column)]])
        try:
            if piece.kind == "number" and float(piece.text) in (0, 1):
                if piece.text in self.table.positions:
                    raise ValueError(
                        f"{piece.text} is both a column and the intercept switch. Write `{piece.text}` for "
                        f"the column, or {float(piece.text):.{2 if '.' in piece.text else 1}f} for the "
                        "switch."
                    )
                return Terms(intercept=float(piece.text) == 1)
            tree = self._tree(piece)
            if (kind := call_name(tree)) in ("offset", "strata"):
                if kind == "offset" and len(_arguments(tree)) != 1:
                    raise ValueError("offset() takes one argument.")
                self.specials[piece.start] = kind, [self.binder.bind(part) for part in _arguments(tree)]
                return Terms(specials=[piece])
            expression = self._expression(piece, tree)
        except ValueError as error:
            raise pointing(str(error), self.text, piece.start, piece.end) from None
        if not expression.code:
            return Terms().add([[self._plain(expression.columns[0])]])
        return Terms().add([[self._register((ast.dump(self._tree(piece)),), expression)]])

    def _tree(self, piece: Piece) -> ast.expr:
        code = f"Q({piece.text!r})" if piece.kind in ("number", "name") else piece.code
        if piece.kind == "name" and piece.text in self.binder.environment:
            raise ValueError(f"{self.table.absence(piece.text)} To use your variable, add it to the data.")
        try:
            return ast.parse(code, mode="eval").body
        except SyntaxError:
            raise ValueError("Cannot read this term. Put backticks around an unusual column name.") from None

    def _expression(self, piece: Piece, tree: ast.expr) -> Expression:
        tree, contrast = split_contrast(tree, self.binder)
        expression = self.binder.bind(tree)
        if contrast is not None:
            self.contrasts[piece.text] = contrast
        return replace(expression, label=piece.text) if expression.code else expression

    def _plain(self, name: str) -> int:
        return self._register(name, Expression.of_column(name))

    def _register(self, key: object, expression: Expression) -> int:
        position = self.positions.setdefault(key, len(self.factors))
        if position == len(self.factors):
            self.factors.append(expression)
        return position

    def _warn_of_powers(self, pieces: list[Piece]) -> None:
        for base, operator, exponent in zip(pieces, pieces[1:], pieces[2:], strict=False):
            if (
                operator.kind == "operator"
                and operator.text == "**"
                and base.kind in ("column", "expression")
            ):
                power = f"{base.text}^{exponent.text}"
                warn(
                    f"In a formula, {power} is {base.text} crossed with itself, so just {base.text}. For "
                    f"the power, write I({power})."
                )


def _arguments(call: ast.expr) -> list[ast.expr]:
    assert isinstance(call, ast.Call)
    if call.keywords or not call.args:
        raise ValueError(f"{call_name(call)}() takes columns, and no named arguments.")
    return call.args


def _survival_arguments(call: ast.expr) -> list[ast.expr]:
    assert isinstance(call, ast.Call)
    named = {keyword.arg: keyword.value for keyword in call.keywords}
    arguments = [
        *call.args,
        *(named.pop(key) for key in ("start", "time", "time2", "stop", "event") if key in named),
    ]
    if (
        named
        or len(arguments) not in (2, 3)
        or (call.args and any(k.arg in ("start", "time") for k in call.keywords))
    ):
        raise ValueError("Write Surv(time, event) or Surv(start, stop, event).")
    return arguments


def _check_no_leak(responses: list[Expression], predictors: list[Expression]) -> None:
    # A response made of several columns may share some with a predictor, as in I(after - before) ~ before.
    for response in responses:
        columns = set(response.columns)
        for predictor in predictors:
            if columns.issubset(predictor.columns):
                raise ValueError(
                    f"The response {response.label!r} is also on the right side, in {predictor.label!r}. "
                    "Remove it there."
                )
