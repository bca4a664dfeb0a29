"""What a formula asks for, given the names of the table's columns."""

from __future__ import annotations

import ast
import copy
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from penreg.design.expressions.environment import check_formula_type
from penreg.design.expressions.expression import Expression
from penreg.design.expressions.syntax import call, call_name
from penreg.design.formula.algebra import Expansion, Paired, Product, TermSet, error_at, parse_sides, summands
from penreg.design.formula.binding import Binder, label_of, split_contrast
from penreg.design.formula.precedence import parse_term
from penreg.design.formula.scanner import Piece, scan
from penreg.design.formula.shapes import SHAPING, Shape, read_call, with_dot_as_value
from penreg.design.formula.widths import check_widths
from penreg.design.limits import MAX_PAIRED
from penreg.design.messages import pointing, warn
from penreg.design.patsy_internals import ParseNode
from penreg.design.tables.lags import Lag, source_of
from penreg.design.tables.table import Table


@dataclass(frozen=True)
class Formula:
    """A parsed formula. `products` are its terms, as positions in `predictors`.

    `dotted` holds the columns that only the dot brought in, and `contrasts` the coding asked for, by label.
    An expression reads each of `lags` as a column of that name. `shapes` and `paired` are as in `TermSet`.
    """

    text: str
    responses: list[Expression]
    survival: bool
    predictors: list[Expression]
    products: list[Product]
    intercept: bool
    offsets: list[Expression]
    strata: Expression | None
    absorbed: list[Expression]
    dotted: frozenset[str]
    contrasts: dict[str, Any]
    lags: dict[str, Lag]
    shapes: dict[int, list[Shape]]
    paired: list[Paired]

    @property
    def expressions(self) -> list[Expression]:
        return [*self.responses, *self.predictors, *self._specials]

    @property
    def _specials(self) -> list[Expression]:
        return [*self.offsets, *self.absorbed, *([self.strata] if self.strata else [])]

    @property
    def predictor_columns(self) -> set[str]:
        """The columns that nothing but predictors use."""
        others = [*self.responses, *self._specials]
        return set(self.columns).difference(*(expression.columns for expression in others))

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for expression in self.expressions for name in expression.columns))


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
        self.variables: list[Expression] = []
        self.positions: dict[object, int] = {}
        self.contrasts: dict[str, Any] = {}
        self.atoms: dict[int, TermSet] = {}
        self.specials: dict[int, tuple[str, list[Expression]]] = {}
        self.dot = TermSet()
        self.shaped_dots: list[tuple[TermSet, Shape]] = []

    def parse(self, reserved: Collection[str]) -> Formula:
        pieces = list(scan(self.text, self.table.positions))
        left, right = parse_sides(self.text, pieces)
        responses, survival = self._responses(left)
        exponents = {
            after.start
            for before, after in pairwise(pieces)
            if before.kind == "operator" and before.text == "**"
        }
        for piece in pieces:
            if (
                piece.start >= right.origin.start
                and piece.kind != "operator"
                and piece.start not in exponents
            ):
                self.atoms[piece.start] = self._atom(piece)

        named = {name for each in self.variables for name in each.columns}
        set_aside = {name for _, parts in self.specials.values() for part in parts for name in part.columns}
        left_out = ({*reserved, *set_aside} - named) | {
            source_of(name, self.binder.lags) for part in responses for name in part.columns
        }
        n_typed = len(self.variables)
        if self.shaped_dots or any(piece.kind == "dot" for piece in pieces):
            columns = [(self._plain(name),) for name in self.table.positions if name not in left_out]
            self.dot.products = dict(zip(columns, columns, strict=True))
            for waiting, shape in self.shaped_dots:
                _ask(waiting, shape, [position for (position,) in columns])
        terms = Expansion(lambda node: self.atoms[node.token.extra.start], len(self.table)).expand(right)
        self._warn_of_powers(pieces)
        _add_paired(terms)

        used = list(dict.fromkeys(factor for term in terms.products.values() for factor in term))
        renumbered = {old: new for new, old in enumerate(used)}
        predictors = [self.variables[position] for position in used]
        _check_no_leak(responses[-2:] if survival else responses, predictors)
        products = [tuple(map(renumbered.__getitem__, term)) for term in terms.products.values()]
        check_widths(predictors, products, len(self.table))
        specials = [self.specials[piece.start] for piece in terms.specials]
        offsets = {part.label: part for kind, parts in specials if kind == "offset" for part in parts}
        absorbed = {part.label: part for kind, parts in specials if kind == "absorb" for part in parts}
        _check_no_leak(responses, list(absorbed.values()))
        return Formula(
            text=self.text,
            responses=responses,
            survival=survival,
            predictors=predictors,
            products=products,
            intercept=terms.intercept is not False or bool(absorbed),
            offsets=list(offsets.values()),
            strata=self.binder.crossed(
                [part for kind, parts in specials if kind == "strata" for part in parts]
            ),
            absorbed=list(absorbed.values()),
            dotted=frozenset(self.variables[position].columns[0] for position in used if position >= n_typed),
            contrasts=self.contrasts,
            lags=self.binder.lags,
            shapes={renumbered[position]: shapes for position, shapes in terms.shapes.items()},
            paired=[Paired([renumbered[j] for j in each.positions], each.named) for each in terms.paired],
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
                    responses.append(self._expression(piece.text, tree))
            except ValueError as error:
                raise pointing(str(error), self.text, piece.start, piece.end) from None
        return list({response.label: response for response in responses}.values()), False

    def _atom(self, piece: Piece) -> TermSet:
        if piece.kind == "dot":
            return self.dot
        if piece.kind == "column" and piece.column in self.table.positions:
            return TermSet().add([[self._plain(piece.column)]])
        try:
            if piece.kind == "number" and float(piece.text) in (0, 1):
                if piece.text in self.table.positions:
                    raise ValueError(
                        f"{piece.text} is both a column and the intercept switch. Write `{piece.text}` for "
                        f"the column, or {float(piece.text):.{2 if '.' in piece.text else 1}f} for the "
                        "switch."
                    )
                return TermSet(intercept=float(piece.text) == 1)
            if self._is_shaping(piece):
                return self._shaping(piece)
            tree = self._tree(piece)
            if (kind := call_name(tree)) in ("offset", "strata"):
                if kind == "offset" and len(_arguments(tree)) != 1:
                    raise ValueError("offset() takes one argument.")
                self.specials[piece.start] = kind, [self.binder.bind(part) for part in _arguments(tree)]
                return TermSet(specials=[piece])
            if kind == "absorb" and not callable(self.binder.environment.get(kind)):
                self.specials[piece.start] = kind, [self._absorbed(part) for part in _arguments(tree)]
                return TermSet(specials=[piece])
            trees = self.binder.for_each_lag(tree)
            return TermSet().add(
                [self._variable(piece.text + f"[lag {k}]" * (k is not None), each)]
                for k, each in trees.items()
            )
        except ValueError as error:
            raise pointing(str(error), self.text, piece.start, piece.end) from None

    def _is_shaping(self, piece: Piece) -> bool:
        if len(piece.tokens) < 3 or piece.tokens[1].text != "(":
            return False
        name = piece.tokens[0].text
        return name in SHAPING and not callable(self.binder.environment.get(name))

    def _shaping(self, piece: Piece) -> TermSet:
        tree, terms = parse_term(with_dot_as_value(piece.tokens)), TermSet()
        shape, arguments = read_call(piece.tokens[0].text, tree, self.binder.constant)
        if arguments is None:
            self.shaped_dots.append((terms, shape))
            return terms
        positions = [
            self._variable(label_of(argument) + f"[lag {k}]" * (k is not None), each)
            for argument in arguments
            for k, each in self.binder.for_each_lag(argument).items()
        ]
        return _ask(terms, shape, positions)

    def _absorbed(self, tree: ast.expr) -> Expression:
        """A factor, whatever its type. Here a colon crosses factors, and is not a range."""
        parts = [tree]
        while call_name(parts[0]) == "_range":
            parts[:1] = _arguments(parts[0])
        label = ":".join(self.binder.bind(copy.deepcopy(part)).label for part in parts)
        return replace(self.binder.bind(call("interaction", *parts)), label=label)

    def _variable(self, label: str, tree: ast.expr) -> int:
        key = (ast.dump(tree),)
        expression = self._expression(label, tree)
        return self._register(key, expression) if expression.code else self._plain(expression.columns[0])

    def _tree(self, piece: Piece) -> ast.expr:
        if piece.kind == "name" and piece.text in self.binder.environment:
            raise ValueError(f"{self.table.absence(piece.text)} To use your variable, add it to the data.")
        if piece.kind in ("number", "name"):
            return call("Q", ast.Constant(piece.text))
        return parse_term(piece.tokens or [piece])

    def _expression(self, label: str, tree: ast.expr) -> Expression:
        tree, contrast = split_contrast(tree, self.binder)
        expression = self.binder.bind(tree)
        if contrast is not None:
            self.contrasts[label] = contrast
        return replace(expression, label=label) if expression.code else expression

    def _plain(self, name: str) -> int:
        return self._register(name, Expression.of_column(name))

    def _register(self, key: object, expression: Expression) -> int:
        position = self.positions.setdefault(key, len(self.variables))
        if position == len(self.variables):
            self.variables.append(expression)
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


def _ask(terms: TermSet, shape: Shape, positions: list[int]) -> TermSet:
    if shape.function == "pairs":
        terms.paired.append(Paired(positions, shape.named))
        return terms
    terms.shapes = {position: [shape] for position in positions}
    return terms.add([position] for position in positions)


def _add_paired(terms: TermSet) -> None:
    """A variable of ``pairs()`` that has no term of its own gets one, as under ``s(.)``."""
    paired = list(dict.fromkeys(position for each in terms.paired for position in each.positions))
    if len(paired) > MAX_PAIRED:
        raise ValueError(
            f"pairs() searches among at most {MAX_PAIRED} variables, and got {len(paired):,}. Name those "
            "that may interact, such as the ones that a fit without pairs selects."
        )
    lacking = [position for position in paired if (position,) not in terms.products]
    terms.shapes |= {position: [Shape("s")] for position in lacking}
    terms.add([position] for position in lacking)


def _arguments(tree: ast.expr) -> list[ast.expr]:
    assert isinstance(tree, ast.Call)
    if tree.keywords or not tree.args:
        raise ValueError(f"{call_name(tree)}() takes columns, and no named arguments.")
    return tree.args


def _survival_arguments(tree: ast.expr) -> list[ast.expr]:
    assert isinstance(tree, ast.Call)
    named = {keyword.arg: keyword.value for keyword in tree.keywords}
    if getattr(named.get("type"), "value", None) in ("right", "counting"):  # which the arguments tell anyway
        del named["type"]
    arguments = [
        *tree.args,
        *(named.pop(key) for key in ("start", "time", "time2", "stop", "event") if key in named),
    ]
    if (
        named
        or len(arguments) not in (2, 3)
        or (tree.args and any(k.arg in ("start", "time") for k in tree.keywords))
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
