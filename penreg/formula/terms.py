"""From the tree of a formula to its terms, given the names of the table's columns."""

from __future__ import annotations

import ast
import copy
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain, combinations, product
from typing import Any, NamedTuple

import numpy as np

from penreg.formula.binding import Binder, crossings, label_of, one_factor, split_contrast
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
from penreg.formula.parser import Node, parse
from penreg.formula.shapes import SHAPING, ShapeRequest, read_call
from penreg.formula.syntax import call, call_name, column_name, columns_in
from penreg.messages import underlined_error, warn
from penreg.tables.lags import Lag, source_of
from penreg.tables.table import Table

Positions = tuple[int, ...]  # of the variables that a term multiplies
_SPECIALS = "offset(), strata(), absorb(), cluster() and (1 | g)"


class Paired(NamedTuple):
    """The variables of one ``pairs()``, whether they were named, its ``max``, and any pairs subtracted."""

    positions: list[int]
    named: bool
    most: int | None
    removed: tuple[Positions, ...] = ()

    def without(self, terms: Collection[Positions]) -> Paired:
        removed = (*self.removed, *(term for term in terms if len(term) == 2))
        return Paired([j for j in self.positions if (j,) not in terms], self.named, self.most, removed)

    def renumbered(self, new: Mapping[int, int]) -> Paired:
        removed = tuple((new[a], new[b]) for a, b in self.removed if a in new and b in new)
        return Paired([new[j] for j in self.positions], self.named, self.most, removed)


@dataclass
class TermSet:
    """An ordered set of products of variables, each under its variables in sorted order.

    `intercept` is None until a 0 or 1 decides it. `specials` are the terms that take no column, such as
    offsets, each with its role. `shapes` has what ``s()`` and ``fuse()`` ask of a variable's own term.
    """

    products: dict[Positions, Positions] = field(default_factory=dict)
    intercept: bool | None = None
    specials: list[tuple[str, Expression]] = field(default_factory=list)
    shapes: dict[int, list[ShapeRequest]] = field(default_factory=dict)
    paired: list[Paired] = field(default_factory=list)

    def add(self, products: Iterable[Iterable[int]]) -> TermSet:
        for positions in products:
            unique = tuple(dict.fromkeys(positions))
            self.products.setdefault(tuple(sorted(unique)), unique)
        return self


@dataclass(frozen=True)
class Formula:
    """A parsed formula. `products` are its terms, as positions in `predictors`.

    `dotted` holds the columns that only the dot brought in, and `contrasts` the coding asked for, by label.
    An expression reads each of `lags` as a column of that name. `shapes` and `paired` are as in `TermSet`.
    `aliases` has the labels of the terms that the text of a lag, such as ``lag(x, 1:3)``, stands for.
    `random` has the labels of the `absorbed` factors whose effects are random, and `clusters` the columns of
    ``cluster()``. `ungrouped` has the names of the lags that were given no ``by=``.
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
    random: frozenset[str]
    clusters: tuple[str, ...]
    dotted: frozenset[str]
    contrasts: dict[str, Any]
    lags: dict[str, Lag]
    ungrouped: set[str]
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
    text: str, table: Table, environment: Mapping[str, object], exclude: Collection[str] = ()
) -> Formula:
    """Read a formula. The dot leaves out the columns in `exclude`, unless a term names them."""
    check_formula_type(text)
    try:
        return _Expansion(text, table, environment).formula(exclude)
    except RecursionError:
        raise ValueError("The formula is nested too deeply. Write it as a sum of terms.") from None


class _Expansion:
    """Gives each atom its meaning, and then applies the operators between them."""

    def __init__(self, text: str, table: Table, environment: Mapping[str, object]) -> None:
        self.text = text
        self.table = table
        self.binder = Binder(table, environment)
        self.variables: list[Expression] = []
        self.positions: dict[object, int] = {}
        self.contrasts: dict[str, Any] = {}
        self.aliases: dict[str, list[str]] = {}
        self.atoms: dict[int, TermSet] = {}  # by where they start
        self.dot = TermSet()
        self.shaped_dots: list[tuple[TermSet, ShapeRequest]] = []

    def formula(self, exclude: Collection[str]) -> Formula:
        left, right, atoms = parse(self.text, self.table.positions)
        responses, survival = self._responses(left)
        for node in atoms:
            with self._underlining(node):
                self.atoms[node.start] = self._atom(node)
        n_typed = len(self.variables)
        if self.shaped_dots or any(node.kind == "dot" for node in atoms):
            self._fill_dot(responses, exclude)
        terms = self._expand(right)
        _add_paired(terms)

        used = list(dict.fromkeys(j for term in terms.products.values() for j in term))
        renumbered = {old: new for new, old in enumerate(used)}
        predictors = [self.variables[position] for position in used]
        _check_no_leak(responses[-2:] if survival else responses, predictors)
        products = [tuple(map(renumbered.__getitem__, term)) for term in terms.products.values()]
        _check_widths(predictors, products, len(self.table))
        offsets, strata, fixed, random, clusters = (
            {part.label: part for its_role, part in terms.specials if its_role == role}
            for role in ("offset", "strata", "absorb", "random", "cluster")
        )
        for label in fixed.keys() & random.keys():
            raise ValueError(
                f"absorb({label}) leaves nothing for (1 | {label}) to explain. Keep one of them."
            )
        absorbed = list((fixed | random).values())
        _check_no_leak(responses, absorbed)
        return Formula(
            text=self.text,
            responses=responses,
            survival=survival,
            predictors=predictors,
            products=products,
            intercept=terms.intercept is not False or bool(fixed),
            offsets=list(offsets.values()),
            strata=self.binder.crossed(list(strata.values())),
            absorbed=absorbed,
            random=frozenset(random),
            clusters=tuple(part.columns[0] for part in clusters.values()),
            dotted=frozenset(self.variables[position].columns[0] for position in used if position >= n_typed),
            contrasts=self.contrasts,
            lags=self.binder.lags,
            ungrouped=self.binder.ungrouped,
            aliases=self.aliases,
            shapes={renumbered[position]: shapes for position, shapes in terms.shapes.items()},
            paired=[each.renumbered(renumbered) for each in terms.paired],
        )

    def _error(self, node: Node, message: str) -> ValueError:
        return underlined_error(message, self.text, node.start, node.end)

    @contextmanager
    def _underlining(self, node: Node) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise self._error(node, str(error)) from None

    def _responses(self, left: Node) -> tuple[list[Expression], bool]:
        responses = []
        for sign, node in zip(left.signs, left.operands, strict=True):
            if sign != "+" or node.operands or node.kind == "dot":
                raise self._error(
                    left, "The response must be a column, a call such as I(a / b), or several joined by +."
                )
            with self._underlining(node):
                tree = self._tree(node)
                if call_name(tree) == "Surv" and len(left.operands) == 1:
                    return [self.binder.bind(part) for part in _survival_arguments(tree)], True
                if call_name(tree) == "cbind":
                    responses += [self.binder.bind(part) for part in _arguments(tree)]
                else:
                    responses.append(self._expression(node.text, tree))
        return list({response.label: response for response in responses}.values()), False

    def _fill_dot(self, responses: list[Expression], exclude: Collection[str]) -> None:
        named = {name for each in self.variables for name in each.columns}
        set_aside = {
            name for atom in self.atoms.values() for _, part in atom.specials for name in part.columns
        }
        left_out = {*exclude, *set_aside} - named
        left_out |= {source_of(name, self.binder.lags) for part in responses for name in part.columns}
        columns = [(self._plain(name),) for name in self.table.positions if name not in left_out]
        self.dot.products = dict(zip(columns, columns, strict=True))
        for dotted, shape in self.shaped_dots:
            _add_request(dotted, shape, [position for (position,) in columns])

    # Atoms

    def _atom(self, node: Node) -> TermSet:
        if node.kind == "dot":
            return self.dot
        if node.kind == "bar":
            if [(each.kind, each.text) for each in node.operands[0].operands] != [("number", "1")]:
                raise ValueError(
                    "Random slopes are not supported, only random intercepts: write (1 | g). For a penalized "
                    "slope in each level, add x + C(g):x."
                )
            return TermSet(specials=[("random", self._factor(each)) for each in crossings(node.tree)])
        if node.text in self.table.positions and node.kind in ("column", "name"):
            return TermSet().add([[self._plain(node.text)]])
        if node.kind == "number" and (switch := float(node.text)) in (0, 1):
            if node.text in self.table.positions:
                raise ValueError(
                    f"{node.text} is both a column and the intercept switch. Write `{node.text}` for the "
                    f"column, or {switch:.{2 if '.' in node.text else 1}f} for the switch."
                )
            return TermSet(intercept=switch == 1)
        tree = self._tree(node)
        function = call_name(tree)
        if function in ("offset", "strata") or (
            function in ("absorb", "cluster") and not self.binder.is_callers(function)
        ):
            return TermSet(specials=[(function, part) for part in self._special(function, _arguments(tree))])
        if function in SHAPING and not self.binder.is_callers(function):
            return self._shaping(function, tree)
        return TermSet().add([position] for position in self._variables(node.text, tree))

    def _special(self, function: str, arguments: list[ast.expr]) -> list[Expression]:
        if function == "offset":
            if len(arguments) != 1:
                raise ValueError("offset() takes one argument.")
            return [self.binder.bind(arguments[0])]
        factors = [each for argument in arguments for each in crossings(argument, finest=True)]
        if function == "absorb":
            return [self._factor(each) for each in factors]
        if function == "cluster" and not all(len(each) == 1 and column_name(each[0]) for each in factors):
            raise ValueError(
                "cluster() takes columns as they are, like cluster=. Make this a column of the data."
            )
        return [self.binder.bind(copy.deepcopy(part)) for each in factors for part in each]

    def _factor(self, parts: list[ast.expr]) -> Expression:
        """Return a level for each combination of the parts' values, whatever their type."""
        label = ":".join(self.binder.bind(copy.deepcopy(part)).label for part in parts)
        return replace(self.binder.bind(call("interaction", *copy.deepcopy(parts))), label=label)

    def _shaping(self, function: str, tree: ast.expr) -> TermSet:
        (shape, arguments), terms = read_call(function, tree, self.binder.constant), TermSet()
        if arguments is None:
            self.shaped_dots.append((terms, shape))
            return terms
        if function == "fuse":
            arguments = [one_factor(function, each) for each in arguments]
        positions = [j for each in arguments for j in self._variables(label_of(each), each)]
        return _add_request(terms, shape, positions)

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

    def _tree(self, node: Node) -> ast.expr:
        if (
            node.kind == "name"
            and node.text in self.binder.environment
            and node.text not in self.table.positions
        ):
            raise ValueError(f"{self.table.absence(node.text)} To use your variable, add it to the data.")
        return node.tree if node.kind == "expression" else call("Q", ast.Constant(node.text))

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

    # Operators

    def _expand(self, node: Node) -> TermSet:
        if node.kind == "+":
            return self._sum(node)
        if len(node.operands) < 2:
            return self.atoms[node.start]
        left = self._operand(node.operands[0])
        if node.kind == "**":
            return self._power(left, *node.operands)
        right = self._operand(node.operands[1])
        if node.kind == "%in%":
            return TermSet().add(inner + tuple(chain.from_iterable(right)) for inner in left)
        if node.kind == "/":
            self._check(len(left) + len(right))
            outer = tuple(chain.from_iterable(left))
            return TermSet().add(left).add(outer + inner for inner in right)
        shared = len(set(left) & set(right))
        self._check(len(left) * len(right) - math.comb(shared, 2))
        terms = TermSet().add(left).add(right) if node.kind == "*" else TermSet()
        return terms.add(first + second for first, second in product(left, right))

    def _sum(self, node: Node) -> TermSet:
        total = TermSet()
        for position, (sign, part) in enumerate(zip(node.signs, node.operands, strict=True)):
            terms = self._expand(part)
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
                raise self._error(
                    part, f"{_SPECIALS} can only be added. For a negative offset, write offset(-x)."
                )
            elif terms.paired:
                raise self._error(part, "pairs() can only be added. Name the variables that may interact.")
            elif position == 0 and terms.products:
                raise self._error(
                    part, "There is nothing to remove this from. Write . - x for every column but x."
                )
            else:
                for key in terms.products:
                    total.products.pop(key, None)
                total.shapes = {j: each for j, each in total.shapes.items() if (j,) not in terms.products}
                total.paired = [each.without(terms.products) for each in total.paired]
        return total

    def _operand(self, node: Node) -> list[Positions]:
        terms = self._expand(node)
        if terms.specials or terms.intercept is not None:
            raise self._error(node, f"0, 1, {_SPECIALS} cannot be part of an interaction. Add them alone.")
        if terms.shapes or terms.paired:
            raise self._error(
                node,
                "s(), fuse() and pairs() cannot be part of an interaction. Write pairs(x, g) to let the fit "
                "find one, or s(x) + x:g.",
            )
        return list(terms.products.values())

    def _power(self, terms: list[Positions], base: Node, exponent: Node) -> TermSet:
        while len(exponent.operands) == 1 and exponent.signs == ["+"]:  # in brackets
            exponent = exponent.operands[0]
        if not exponent.text.isdecimal() or int(exponent.text) < 1:
            raise self._error(
                exponent,
                "The order of interaction must be a positive whole number. For a power, use I(x^p); for the "
                "combinations of two factors, a:b or absorb(a:b).",
            )
        if base.kind in ("column", "expression"):
            typed = self.text[base.start : base.end]
            warn(
                f"In a formula, {typed}^{exponent.text} is {typed} crossed with itself, so just {typed}. For "
                f"the power, write I({typed}^{exponent.text})."
            )
        orders = range(1, min(int(exponent.text), len(terms)) + 1)
        count = 0
        for order in orders:
            count += math.comb(len(terms), order)
            self._check(count)
        chosen = chain.from_iterable(combinations(terms, order) for order in orders)
        return TermSet().add(chain.from_iterable(group) for group in chosen)

    def _check(self, n_terms: int) -> None:
        """Refuse a huge design before its terms are listed."""
        check_size(n_terms, MAX_TERMS, "or more terms")
        check_size(n_terms * len(self.table), MAX_STORED_NUMBERS, "or more numbers in its design")


def _add_request(terms: TermSet, shape: ShapeRequest, positions: list[int]) -> TermSet:
    if shape.function == "pairs":
        terms.paired.append(Paired(positions, shape.named, shape.most))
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


def _check_widths(predictors: Sequence[Expression], products: Sequence[Positions], n_rows: int) -> None:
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
