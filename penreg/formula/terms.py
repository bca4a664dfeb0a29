"""From the tree of a formula to its terms, given the names of the columns."""

from __future__ import annotations

import ast
import copy
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, combinations, product
from typing import Any, NamedTuple

import numpy as np
from patsy import Origin, PatsyError

from penreg.formula.binding import Binder, label_of, split_contrast
from penreg.formula.expression import Expression, Interpreter, check_formula_type
from penreg.formula.functions import TRANSFORMS
from penreg.formula.limits import (
    MAX_BASIS_COLUMNS,
    MAX_PAIRED,
    MAX_STORED_NUMBERS,
    MAX_TERMS,
    check_matrix,
    check_size,
)
from penreg.formula.parser import Token, parse_term, scan
from penreg.formula.patsy_internals import Operator, ParseNode, PatsyToken, infix_parse
from penreg.formula.shapes import SHAPING, ShapeRequest, read_call, with_dot_as_value
from penreg.formula.syntax import call, call_name, columns_in
from penreg.messages import underlined_error, warn
from penreg.tables.lags import Lag, source_of
from penreg.tables.table import Table

Positions = tuple[int, ...]  # of the variables that a term multiplies

_BINARY = {"~": -100, "+": 100, "-": 100, "*": 200, "/": 200, "%in%": 250, ":": 300, "**": 500}
_OPERATORS = [
    *(Operator(symbol, 2, precedence) for symbol, precedence in _BINARY.items()),
    *(Operator(symbol, 1, _BINARY[symbol]) for symbol in "~+-"),
]
_BRACKETS = {"(": PatsyToken.LPAREN, ")": PatsyToken.RPAREN}
_ONE_TILDE = "A formula can have only one tilde."


def parse_sides(formula: str, tokens: Iterable[Token]) -> tuple[ParseNode, ParseNode]:
    """Return the trees on the left and on the right of the tilde."""
    tokens = [
        PatsyToken(
            _BRACKETS.get(token.text, token.text) if token.kind == "operator" else "atom",
            Origin(formula, token.start, token.end),
            token,
        )
        for token in tokens
    ]
    try:
        tree = infix_parse(tokens, _OPERATORS, ["atom"]) if tokens else None
    except PatsyError as error:
        problem = error.message.replace("a noun", "a term")
        raise underlined_error(
            f"Cannot read the formula: {problem}.", formula, error.origin.start, error.origin.end
        ) from None
    if tree is None or tree.type != "~" or len(tree.args) != 2:
        raise ValueError(
            f'A formula needs a response, a tilde and predictors, as in "y ~ x + z"; got {formula!r}.'
        )
    if tree.args[0].type == "~":
        raise error_at(tree.token, _ONE_TILDE)
    return tree.args[0], tree.args[1]


def summands(node: ParseNode) -> list[tuple[str, ParseNode]]:
    """Return the signed parts of a sum, from left to right."""
    parts = []
    while node.type in ("+", "-") and len(node.args) == 2:
        parts.append((node.type, node.args[1]))
        node = node.args[0]
    parts.append((node.type, node.args[0]) if node.type in ("+", "-") else ("+", node))
    return parts[::-1]


def error_at(node: ParseNode, message: str) -> ValueError:
    return underlined_error(message, node.origin.code, node.origin.start, node.origin.end)


class Paired(NamedTuple):
    """The variables of one ``pairs()``, whether they were named, and the pairs that were subtracted."""

    positions: list[int]
    named: bool
    removed: tuple[Positions, ...] = ()

    def without(self, terms: Collection[Positions]) -> Paired:
        removed = (*self.removed, *(term for term in terms if len(term) == 2))
        return Paired([j for j in self.positions if (j,) not in terms], self.named, removed)

    def renumbered(self, new: Mapping[int, int]) -> Paired:
        removed = tuple((new[a], new[b]) for a, b in self.removed if a in new and b in new)
        return Paired([new[j] for j in self.positions], self.named, removed)


@dataclass
class TermSet:
    """An ordered set of products of variables, each under its variables in sorted order.

    `intercept` is None until a 0 or 1 decides it. `specials` are offsets and strata, which can only be added.
    `shapes` has what ``s()`` and ``fuse()`` ask of a variable's own term.
    """

    products: dict[Positions, Positions] = field(default_factory=dict)
    intercept: bool | None = None
    specials: list[Token] = field(default_factory=list)
    shapes: dict[int, list[ShapeRequest]] = field(default_factory=dict)
    paired: list[Paired] = field(default_factory=list)

    def add(self, products: Iterable[Iterable[int]]) -> TermSet:
        for positions in products:
            unique = tuple(dict.fromkeys(positions))
            self.products.setdefault(tuple(sorted(unique)), unique)
        return self


@dataclass
class Expansion:
    """Expands a tree, given the meaning of its atoms. `n_rows` lets it refuse a huge design early."""

    atom: Callable[[ParseNode], TermSet]
    n_rows: int

    def expand(self, node: ParseNode) -> TermSet:
        if node.type == "atom":
            return self.atom(node)
        if node.type == "~":
            raise error_at(node.token, _ONE_TILDE)
        if node.type in ("+", "-"):
            return self._sum(node)
        left = self._operand(node.args[0])
        if node.type == "**":
            return self._power(left, node.args[1])
        right = self._operand(node.args[1])
        if node.type == "%in%":
            return TermSet().add(inner + tuple(chain.from_iterable(right)) for inner in left)
        if node.type == "/":
            self._check(len(left) + len(right))
            outer = tuple(chain.from_iterable(left))
            return TermSet().add(left).add(outer + inner for inner in right)
        shared = len(set(left) & set(right))
        self._check(len(left) * len(right) - math.comb(shared, 2))
        terms = TermSet().add(left).add(right) if node.type == "*" else TermSet()
        return terms.add(first + second for first, second in product(left, right))

    def _sum(self, node: ParseNode) -> TermSet:
        total = TermSet()
        for position, (sign, part) in enumerate(summands(node)):
            terms = self.expand(part)
            if terms.intercept is not None:
                total.intercept = terms.intercept == (sign == "+")
            if sign == "+":
                for key, positions in terms.products.items():
                    total.products.setdefault(key, positions)
                total.specials += terms.specials
                total.paired += terms.paired
                for variable, shapes in terms.shapes.items():
                    total.shapes[variable] = [*total.shapes.get(variable, ()), *shapes]
                self._check(len(total.products))
            elif terms.specials:
                raise error_at(
                    part,
                    "offset(), strata() and absorb() can only be added. Write offset(-x) for a negative one.",
                )
            elif terms.paired:
                raise error_at(part, "pairs() can only be added. Name the variables that may interact.")
            elif position == 0 and terms.products:
                raise error_at(
                    part, "There is nothing to remove this from. Write . - x for every column but x."
                )
            else:
                for key in terms.products:
                    total.products.pop(key, None)
                total.shapes = {j: each for j, each in total.shapes.items() if (j,) not in terms.products}
                total.paired = [each.without(terms.products) for each in total.paired]
        return total

    def _operand(self, node: ParseNode) -> list[Positions]:
        terms = self.expand(node)
        if terms.specials or terms.intercept is not None:
            raise error_at(
                node,
                "0, 1, offset(), strata() and absorb() cannot be part of an interaction. Add them alone.",
            )
        if terms.shapes or terms.paired:
            raise error_at(
                node,
                "s(), fuse() and pairs() cannot be part of an interaction. Write pairs(x, g) to let the fit "
                "find one, or s(x) + x:g.",
            )
        return list(terms.products.values())

    def _power(self, base: list[Positions], exponent: ParseNode) -> TermSet:
        text = exponent.token.extra.text if exponent.type == "atom" else ""
        if not text.isdecimal() or int(text) < 1:
            raise error_at(
                exponent, "The order of interaction must be a positive whole number. For a power, use I(x^p)."
            )
        orders = range(1, min(int(text), len(base)) + 1)
        count = 0
        for order in orders:
            count += math.comb(len(base), order)
            self._check(count)
        chosen = chain.from_iterable(combinations(base, order) for order in orders)
        return TermSet().add(chain.from_iterable(group) for group in chosen)

    def _check(self, n_terms: int) -> None:
        check_size(n_terms, MAX_TERMS, "or more terms")
        check_size(n_terms * self.n_rows, MAX_STORED_NUMBERS, "or more numbers in its design")


def check_widths(predictors: Sequence[Expression], products: Sequence[Positions], n_rows: int) -> None:
    """Refuse bases whose products would be too large, before the bases themselves take any memory."""
    widths = [_least_width(each.tree(), each) if each.code else 1 for each in predictors]
    if max(widths, default=1) > 1:
        check_matrix(n_rows, sum(math.prod(widths[position] for position in term) for term in products))


def _least_width(tree: ast.expr, expression: Expression) -> int:
    name = call_name(tree)
    if not isinstance(tree, ast.Call) or name in expression.captured:
        return 1
    if name in ("te", "I", "center", "scale", "standardize"):
        return math.prod(_least_width(part, expression) for part in tree.args)
    options = TRANSFORMS[name].size_arguments if name in TRANSFORMS else ()
    given = dict(zip(options, tree.args[1:], strict=False))
    given |= {keyword.arg: keyword.value for keyword in tree.keywords if keyword.arg in options}
    widths = [1]
    for option, node in given.items():
        if not columns_in(node):
            try:
                value = Interpreter({}, expression.captured).evaluate(node)
                widths.append(np.size(value) if option == "knots" else int(value))
            except Exception:  # computing the term reports this, with its context
                continue
    return max(width for width in widths if width <= MAX_BASIS_COLUMNS)


@dataclass(frozen=True)
class Formula:
    """A parsed formula. `products` are its terms, as positions in `predictors`.

    `dotted` holds the columns that only the dot brought in, and `contrasts` the coding asked for, by label.
    An expression reads each of `lags` as a column of that name. `shapes` and `paired` are as in `TermSet`.
    `aliases` has the labels of the terms that the text of a lag, such as ``lag(x, 1:3)``, stands for.
    """

    text: str
    responses: list[Expression]
    survival: bool
    predictors: list[Expression]
    products: list[Positions]
    intercept: bool
    offsets: list[Expression]
    strata: Expression | None
    absorbed: list[Expression]
    dotted: frozenset[str]
    contrasts: dict[str, Any]
    lags: dict[str, Lag]
    aliases: dict[str, list[str]]
    shapes: dict[int, list[ShapeRequest]]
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
        self.aliases: dict[str, list[str]] = {}
        self.atoms: dict[int, TermSet] = {}
        self.specials: dict[int, tuple[str, list[Expression]]] = {}
        self.dot = TermSet()
        self.shaped_dots: list[tuple[TermSet, ShapeRequest]] = []

    def parse(self, reserved: Collection[str]) -> Formula:
        tokens = list(scan(self.text, self.table.positions))
        left, right = parse_sides(self.text, tokens)
        responses, survival = self._responses(left)
        powers = [k for k, token in enumerate(tokens) if token.kind == "operator" and token.text == "**"]
        exponents = {tokens[k + 1].start for k in powers}
        for token in tokens:
            is_atom = token.kind != "operator" and token.start not in exponents
            if is_atom and token.start >= right.origin.start:
                self.atoms[token.start] = self._atom(token)

        named = {name for each in self.variables for name in each.columns}
        set_aside = {name for _, parts in self.specials.values() for part in parts for name in part.columns}
        left_out = ({*reserved, *set_aside} - named) | {
            source_of(name, self.binder.lags) for part in responses for name in part.columns
        }
        n_typed = len(self.variables)
        if self.shaped_dots or any(token.kind == "dot" for token in tokens):
            columns = [(self._plain(name),) for name in self.table.positions if name not in left_out]
            self.dot.products = dict(zip(columns, columns, strict=True))
            for dotted, shape in self.shaped_dots:
                _add_request(dotted, shape, [position for (position,) in columns])
        terms = Expansion(lambda node: self.atoms[node.token.extra.start], len(self.table)).expand(right)
        for k in powers:
            _warn_of_power(tokens[k - 1], tokens[k + 1])
        _add_paired(terms)

        used = list(dict.fromkeys(j for term in terms.products.values() for j in term))
        renumbered = {old: new for new, old in enumerate(used)}
        predictors = [self.variables[position] for position in used]
        _check_no_leak(responses[-2:] if survival else responses, predictors)
        products = [tuple(map(renumbered.__getitem__, term)) for term in terms.products.values()]
        check_widths(predictors, products, len(self.table))
        specials = [self.specials[token.start] for token in terms.specials]
        offsets = {part.label: part for kind, parts in specials if kind == "offset" for part in parts}
        absorbed = {part.label: part for kind, parts in specials if kind == "absorb" for part in parts}
        _check_no_leak(responses, list(absorbed.values()))
        if absorbed and self.binder.ungrouped:
            warn(
                f"{self.binder.ungrouped} has no by=, so in a panel it reaches from one unit into the next. "
                "Name the unit's column in by=, or write by=NULL if the rows are a single series."
            )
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
            aliases=self.aliases,
            shapes={renumbered[position]: shapes for position, shapes in terms.shapes.items()},
            paired=[each.renumbered(renumbered) for each in terms.paired],
        )

    def _responses(self, left: ParseNode) -> tuple[list[Expression], bool]:
        parts = summands(left)
        responses = []
        for sign, node in parts:
            if sign != "+" or node.type != "atom" or node.token.extra.kind == "dot":
                raise error_at(
                    left, "The response must be a column, a call such as I(a / b), or several joined by +."
                )
            token = node.token.extra
            try:
                tree = self._tree(token)
                if call_name(tree) == "Surv" and len(parts) == 1:
                    return [self.binder.bind(part) for part in _survival_arguments(tree)], True
                if call_name(tree) == "cbind":
                    responses += [self.binder.bind(part) for part in _arguments(tree)]
                else:
                    responses.append(self._expression(token.text, tree))
            except ValueError as error:
                raise underlined_error(str(error), self.text, token.start, token.end) from None
        return list({response.label: response for response in responses}.values()), False

    def _atom(self, token: Token) -> TermSet:
        if token.kind == "dot":
            return self.dot
        if token.kind == "column" and token.column in self.table.positions:
            return TermSet().add([[self._plain(token.column)]])
        try:
            if token.kind == "number" and float(token.text) in (0, 1):
                if token.text in self.table.positions:
                    raise ValueError(
                        f"{token.text} is both a column and the intercept switch. Write `{token.text}` for "
                        f"the column, or {float(token.text):.{2 if '.' in token.text else 1}f} for the "
                        "switch."
                    )
                return TermSet(intercept=float(token.text) == 1)
            if self._is_shaping(token):
                return self._shaping(token)
            tree = self._tree(token)
            if (kind := call_name(tree)) in ("offset", "strata"):
                if kind == "offset" and len(_arguments(tree)) != 1:
                    raise ValueError("offset() takes one argument.")
                self.specials[token.start] = kind, [self.binder.bind(part) for part in _arguments(tree)]
                return TermSet(specials=[token])
            if kind == "absorb" and not self.binder.is_callers(kind):
                self.specials[token.start] = kind, [self._absorbed(part) for part in _arguments(tree)]
                return TermSet(specials=[token])
            return TermSet().add([position] for position in self._variables(token.text, tree))
        except ValueError as error:
            raise underlined_error(str(error), self.text, token.start, token.end) from None

    def _is_shaping(self, token: Token) -> bool:
        if len(token.tokens) < 3 or token.tokens[1].text != "(":
            return False
        name = token.tokens[0].text
        return name in SHAPING and not self.binder.is_callers(name)

    def _shaping(self, token: Token) -> TermSet:
        tree, terms = parse_term(with_dot_as_value(token.tokens)), TermSet()
        shape, arguments = read_call(token.tokens[0].text, tree, self.binder.constant)
        if arguments is None:
            self.shaped_dots.append((terms, shape))
            return terms
        positions = [j for each in arguments for j in self._variables(label_of(each), each)]
        return _add_request(terms, shape, positions)

    def _absorbed(self, tree: ast.expr) -> Expression:
        """A factor, whatever its type. Here a colon crosses factors, and is not a range."""
        parts = [tree]
        while call_name(parts[0]) == "_range":
            parts[:1] = _arguments(parts[0])
        label = ":".join(self.binder.bind(copy.deepcopy(part)).label for part in parts)
        return replace(self.binder.bind(call("interaction", *parts)), label=label)

    def _variables(self, label: str, tree: ast.expr) -> list[int]:
        """Return the position of a term's variable, or of one for each order of its lags."""
        trees = self.binder.for_each_lag(tree).items()
        positions = [self._variable(label if k is None else f"{label}[lag {k}]", each) for k, each in trees]
        if self.binder.lags:
            self.aliases[label] = [self.variables[position].label for position in positions]
        return positions

    def _variable(self, label: str, tree: ast.expr) -> int:
        key = (ast.dump(tree),)
        expression = self._expression(label, tree)
        return self._register(key, expression) if expression.code else self._plain(expression.columns[0])

    def _tree(self, token: Token) -> ast.expr:
        if token.kind == "name" and token.text in self.binder.environment:
            raise ValueError(f"{self.table.absence(token.text)} To use your variable, add it to the data.")
        if token.kind in ("number", "name"):
            return call("Q", ast.Constant(token.text))
        return parse_term(token.tokens or [token])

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


def _warn_of_power(base: Token, exponent: Token) -> None:
    if base.kind in ("column", "expression"):
        power = f"{base.text}^{exponent.text}"
        warn(
            f"In a formula, {power} is {base.text} crossed with itself, so just {base.text}. For the power, "
            f"write I({power})."
        )


def _add_request(terms: TermSet, shape: ShapeRequest, positions: list[int]) -> TermSet:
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
    terms.shapes |= {position: [ShapeRequest("s")] for position in lacking}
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
    by_name = [named.pop(key) for key in ("start", "time", "time2", "stop", "event") if key in named]
    arguments = [*tree.args, *by_name]
    given_twice = tree.args and any(keyword.arg in ("start", "time") for keyword in tree.keywords)
    if named or given_twice or len(arguments) not in (2, 3):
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
