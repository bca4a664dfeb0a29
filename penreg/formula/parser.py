"""From the text of a formula to a tree, finding column names whatever they contain.

One precedence-climbing parser reads both levels of the language. Between terms it builds `Node`s. Inside a
term it builds a Python syntax tree, with the precedence that R gives the operators.
"""

from __future__ import annotations

import ast
import keyword
import re
import tokenize
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import pandas as pd

from penreg.formula.patsy_internals import pretty_untokenize
from penreg.formula.syntax import DOT, OTHER_SYNTAX, call
from penreg.messages import underlined_error

_STRING = r"""(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')"""
_TOKEN = re.compile(
    rf"(?P<backticked>`[^`]*`)|(?P<quoted>Q\s*\(\s*(?P<argument>{_STRING}|\d+)\s*\))|(?P<string>{_STRING})"
    r"|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.]))"
    r"|(?P<name>(?:(?:base|splines|stats|survival)::)?\w+(?:\.\w+)*)"
    r"|(?P<symbol>%in%|%%|%/%|\*\*|//|[<>=!]=|&&|\|\||\S)"
)
_CALL = re.compile(r"\s*\(")
_KEYWORD_ARGUMENT = re.compile(r"\s*=(?!=)")
_ATTRIBUTE = re.compile(r"\.(\w+)")
_PYTHON = {
    "^": "**",
    "TRUE": "True",
    "FALSE": "False",
    "as.factor": "factor",
    "as.numeric": "numeric",
    "as.double": "numeric",
    "as.integer": "as_integer",
    "as.Date": "as_date",
    "is.na": "isna",
}

# Between terms, from the loosest.
_FORMULA_OPERATORS = {"+": 0, "-": 0, "*": 1, "/": 1, "%in%": 2, ":": 3, "^": 4, "**": 4}
# Inside a term: R's table (?Syntax), from the loosest. Python's words and signs stand where Python has them.
_OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _PERCENT, _RANGE, _SIGN, _POWER = range(10)
_BINARY: dict[str, tuple[int, Any]] = {
    **dict.fromkeys(["|", "||", "or"], (_OR, ast.Or)),
    **dict.fromkeys(["&", "&&", "and"], (_AND, ast.And)),
    "==": (_COMPARISON, ast.Eq),
    "!=": (_COMPARISON, ast.NotEq),
    "<": (_COMPARISON, ast.Lt),
    "<=": (_COMPARISON, ast.LtE),
    ">": (_COMPARISON, ast.Gt),
    ">=": (_COMPARISON, ast.GtE),
    "in": (_COMPARISON, ast.In),
    "not": (_COMPARISON, ast.NotIn),
    "+": (_SUM, ast.Add),
    "-": (_SUM, ast.Sub),
    "*": (_PRODUCT, ast.Mult),
    "/": (_PRODUCT, ast.Div),
    "%": (_PRODUCT, ast.Mod),
    "//": (_PRODUCT, ast.FloorDiv),
    "%%": (_PERCENT, ast.Mod),
    "%/%": (_PERCENT, ast.FloorDiv),
    "%in%": (_PERCENT, ast.In),
    ":": (_RANGE, None),
    **dict.fromkeys(["^", "**"], (_POWER, ast.Pow)),
}
_UNARY: dict[str, tuple[int, Any]] = {
    **dict.fromkeys(["!", "not"], (_NOT, ast.Not)),
    "-": (_SIGN, ast.USub),
    "+": (_SIGN, ast.UAdd),
    "~": (_SIGN, ast.Invert),
}
_Item = TypeVar("_Item")

_INSTRUMENTS = (
    "A formula can have only one tilde, and instruments, as in y ~ w | x ~ z, are not supported. For "
    "instrumental variables, use a package such as linearmodels."
)
_BAR = (
    "Packages differ on what a bare | means. Write y ~ x + absorb(a, b) for fixed effects, and "
    "y ~ x + (1 | g) for random intercepts. Parts for instruments or for excess zeros are not supported."
)


class Token(NamedTuple):
    """`kind` is "column", "string", "number", "name" or "symbol". `value` is a column's name, or Python."""

    kind: str
    start: int
    end: int
    text: str
    value: str


@dataclass(slots=True)
class Node:
    """A part of a formula, from `start` up to `end` in its text.

    `kind` is an operator, which joins the `operands`; "+" joins any number, each with one of the `signs`.
    Or it is an atom: a "column", a "number", a "name" that is no column, the "dot", an "expression" with
    its `tree`, or a "bar", ``(operand | tree)``. `text` is a column's name, and otherwise the atom's label.
    """

    kind: str
    start: int
    end: int
    text: str = ""
    tree: ast.expr = DOT
    operands: Sequence[Node] = ()
    signs: Sequence[str] = ()


def parse(formula: str, columns: Collection[str]) -> tuple[Node, Node, list[Node]]:
    """Return the sums on the left and on the right of the tilde, and the atoms of the right one."""
    tokens = _Lexer(formula, columns).tokens()
    parser = _Parser(formula, tokens)
    tildes = [k for k, token in enumerate(tokens) if token.value == "~" and token.kind == "symbol"]
    tildes = [k for k in tildes if k and (tokens[k - 1].text == "." or not _expects_operand(tokens[k - 1]))]
    if len(tildes) > 1:
        raise parser.error(_INSTRUMENTS, tildes[1])
    if tokens and parser.peek() != "~":
        left = parser.sum()
        if parser.accept("~"):
            parser.atoms.clear()
            right = parser.sum()
            parser.close("")
            return left, right, parser.atoms
        parser.close("")
    raise ValueError(
        f'A formula needs a response, a tilde and predictors, as in "y ~ x + z"; got {formula!r}.'
    )


def mentions(formula: str, columns: Collection[str]) -> set[str]:
    """Return the columns that a formula names itself, the other names that it looks up, and any dot."""
    tokens = _Lexer(formula, columns).tokens()
    return {
        token.text.partition(".")[0] if token.kind == "name" else token.value
        for token in tokens
        if (token.kind in ("column", "name") or token.text == ".")
        and not _KEYWORD_ARGUMENT.match(formula, token.end)
    }


class _Lexer:
    def __init__(self, formula: str, columns: Collection[str]) -> None:
        self.formula = formula
        self.columns = columns
        self.lengths = sorted({len(name) for name in columns} - {0}, reverse=True)

    def tokens(self) -> list[Token]:
        tokens: list[Token] = []
        opened: list[Token] = []
        while match := _TOKEN.search(self.formula, tokens[-1].end if tokens else 0):
            token = self._read(match, not tokens or _expects_operand(tokens[-1]))
            tokens.append(token)
            if token.kind == "symbol" and token.text in "([{":
                opened.append(token)
            elif token.kind == "symbol" and token.text in ")]}" and opened:
                opened.pop()
        if opened:
            raise underlined_error("This bracket is never closed.", self.formula, *opened[-1][1:3])
        return tokens

    def _read(self, match: re.Match[str], is_operand: bool) -> Token:
        text, kind, (start, end) = match[0], str(match.lastgroup), match.span()
        if kind == "backticked":
            return Token("column", start, end, text, text[1:-1])
        if kind == "quoted":
            try:
                return Token("column", start, end, text, str(ast.literal_eval(match["argument"])))
            except (SyntaxError, ValueError):
                raise underlined_error("This is not a valid string.", self.formula, start, end) from None
        if is_operand and (name := self._longest_column(match)):
            return Token("column", start, start + len(name), name, name)
        if text in ("`", '"', "'"):
            raise underlined_error("This quote is never closed.", self.formula, start, end)
        if kind == "name" and _KEYWORD_ARGUMENT.match(self.formula, end):  # R's Boundary.knots and from
            return Token(kind, start, end, text, text.replace(".", "_") + "_" * keyword.iskeyword(text))
        code = text.rpartition("::")[2] if kind == "name" else text
        return Token(kind, start, end, text, _PYTHON.get(code, code))

    def _longest_column(self, token: re.Match[str]) -> str | None:
        formula, start = self.formula, token.start()
        for length in self.lengths:
            name, end = formula[start : start + length], start + length
            if end > len(formula) or name not in self.columns or name != name.rstrip():
                continue
            if name == token[0] and (
                token.lastgroup in ("number", "string") or name in (*"~().", *_FORMULA_OPERATORS)
            ):
                continue  # whether a bare number is a column depends on its place, which the parser knows
            if name in ("True", "False", "None") or _KEYWORD_ARGUMENT.match(formula, end):
                continue
            if f"a{formula[end : end + 1]}".isidentifier() and end < len(formula):
                continue
            if _CALL.match(formula, end) or (token.lastgroup == "name" and "::" in token[0][length:]):
                continue
            if formula.startswith(".", end):
                attribute = _ATTRIBUTE.match(formula, end)
                if not attribute or name in ("np", "pd") or not hasattr(pd.Series, attribute[1]):
                    continue
            self._check_unambiguous(name, start)
            return name
        return None

    def _check_unambiguous(self, name: str, start: int) -> None:
        parts = [part.strip() for part in re.split(r"[-+*/:^~]+", name)]
        known = [part in self.columns for part in parts]
        readable = all(is_column or part.isdigit() for is_column, part in zip(known, parts, strict=True))
        if len(parts) > 1 and any(known) and readable:
            raise underlined_error(
                f"{name!r} is a column, and also a formula of other columns. Write `{name}` for the column, "
                "or put backticks around the others.",
                self.formula,
                start,
                start + len(name),
            )


def _expects_operand(previous: Token) -> bool:
    if previous.kind == "name":
        return keyword.iskeyword(previous.text)
    return previous.kind == "symbol" and previous.text not in (")", "]", "}", ".")


def _label(tokens: Sequence[Token]) -> str:
    """Return a term as Patsy spells it, but with no space in a range such as 1:3."""
    spelled, opened = [], [""]
    for token in tokens:
        if token.kind != "symbol" or token.text == "%in%":
            spelled.append((tokenize.NAME, token.text))
            continue
        if token.text in "([{":
            opened.append(token.text)
        elif token.text in ")]}" and len(opened) > 1:
            opened.pop()
        spelled.append((tokenize.OP, "\0:" if token.text == ":" and opened[-1] == "(" else token.value))
    return pretty_untokenize(spelled).replace("\0:", ":")


class _Parser:
    def __init__(self, formula: str, tokens: Sequence[Token]) -> None:
        self.formula = formula
        self.tokens = tokens
        self.position = 0
        self.atoms: list[Node] = []

    def peek(self, ahead: int = 0) -> str:
        """Return a coming sign or word, "" at the end, and "value" for a column or a constant."""
        if self.position + ahead >= len(self.tokens):
            return ""
        token = self.tokens[self.position + ahead]
        return token.text if token.kind in ("symbol", "name") else "value"

    def accept(self, text: str) -> bool:
        found = self.peek() == text
        self.position += found
        return found

    def error(self, message: str, first: int) -> ValueError:
        """Underline the tokens from `first` to the coming one."""
        last = len(self.tokens) - 1
        start, end = (
            self.tokens[min(first, last)].start,
            self.tokens[min(max(first, self.position), last)].end,
        )
        return underlined_error(message, self.formula, start, end)

    # Between terms

    def sum(self) -> Node:
        """A sum is one node, so that thousands of terms need no recursion."""
        first, signs = self.position, []
        operands: list[Node] = []
        while (sign := self.peek()) in ("+", "-") or not operands:
            signs.append(sign if self.accept("+") or self.accept("-") else "+")
            operands.append(self.product(1))
        end = operands[-1].end
        if signs[0] == operands[0].kind == "+":  # (a + b) + c is a + b + c
            signs[:1], operands[:1] = operands[0].signs, operands[0].operands
        return Node("+", self.tokens[first].start, end, operands=operands, signs=signs)

    def product(self, loosest: int) -> Node:
        left = self.operand()
        while (level := _FORMULA_OPERATORS.get(self.peek(), 0)) >= loosest:
            symbol, n_atoms = self.tokens[self.position].value, len(self.atoms)
            self.position += 1
            right = self.product(level + 1)
            if symbol == "**":  # the exponent is no term
                del self.atoms[n_atoms:]
            left = Node(symbol, left.start, right.end, operands=(left, right))
        return left

    def operand(self) -> Node:
        first, n_atoms = self.position, len(self.atoms)
        if self.peek() in ("+", "-"):  # as in x + -1
            sign, self.position = self.peek(), first + 1
            part = self.product(1)
            return Node("+", self.tokens[first].start, part.end, operands=[part], signs=[sign])
        if not self.accept("("):
            self.atoms.append(self.atom())
            return self.atoms[-1]
        inner = self.sum()
        if self.accept("|") or self.accept("||"):
            tree = self.within_term(self.expression)
            inner = Node("bar", self.tokens[first].start, self.tokens[self.position].end, "", tree, [inner])
            self.atoms[n_atoms:] = [inner]
        self.close(")")
        return inner

    def atom(self) -> Node:
        first = self.position
        if not self.peek():
            raise self.error("Cannot read the formula: it ends where a term should follow.", first)
        token = self.tokens[first]
        if self.accept("."):
            return Node("dot", token.start, token.end)
        if token.kind == "symbol":
            raise self.error(f"Cannot read the formula: a term should stand before {token.text}.", first)
        if token.kind != "string" and self.peek(1) not in ("(", "[", "."):
            self.position += 1
            return Node(
                token.kind, token.start, token.end, token.value if token.kind == "column" else token.text
            )
        tree = self.within_term(lambda: self.postfix(self.primary()))
        tokens = self.tokens[first : self.position]
        return Node("expression", token.start, tokens[-1].end, _label(tokens), tree)

    def close(self, closer: str) -> None:
        """Take what must follow a sum, or say what was probably meant."""
        if self.accept(closer):
            return
        token = self.tokens[min(self.position, len(self.tokens) - 1)]
        if self.peek() in ("|", "||"):
            message = _BAR
        elif self.peek() in (*"~()", ""):
            message = f"Cannot read the formula: this {token.text} is out of place."
        elif token.kind == "symbol":
            message = (
                f"{token.text} is not a formula operator. Write y ~ a + b, with any arithmetic inside I(...)."
            )
        else:
            whole = self.formula[self.atoms[-1].start if self.atoms else token.start : token.end]
            message = f"The data has no column {whole!r}. If these are two terms, put + between them."
        raise self.error(message, self.position)

    # Inside a term

    def within_term(self, read: Callable[[], ast.expr]) -> ast.expr:
        first = self.position
        try:
            return read()
        except ValueError as error:
            raise self.error(str(error), first) from None

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.unexpected()

    def unexpected(self) -> ValueError:
        if keyword.iskeyword(self.peek()) or self.peek() in ("*", "**", "@"):
            return ValueError(OTHER_SYNTAX)
        return ValueError("Cannot read this term. Put backticks around an unusual column name.")

    def expression(self, loosest: int = _OR, ranges: bool = True) -> ast.expr:
        """Without `ranges`, directly inside a subscript or a dict, a colon is Python's."""
        left: ast.expr
        if self.peek() in _UNARY:
            level, symbol = _UNARY[self.peek()]
            self.position += 1
            left = ast.UnaryOp(symbol(), self.expression(level, ranges))
        else:
            left = self.postfix(self.primary())
        chain = None  # as in 1 < x < 3
        while (word := self.peek()) in _BINARY and (ranges or word != ":"):
            level, symbol = _BINARY[word]
            if level < loosest:
                break
            self.position += 1
            if word == "not":
                self.expect("in")
            right = self.expression(level if level == _POWER else level + 1, ranges)
            if level == _COMPARISON and chain is left:
                chain.ops.append(symbol())
                chain.comparators.append(right)
            elif symbol is None:
                left = call("_range", left, right)
            elif issubclass(symbol, ast.cmpop):
                left = ast.Compare(left, [symbol()], [right])
                chain = left if level == _COMPARISON else None
            elif issubclass(symbol, ast.boolop):
                same = isinstance(left, ast.BoolOp) and isinstance(left.op, symbol)
                left = ast.BoolOp(symbol(), [*(left.values if same else [left]), right])  # type: ignore[attr-defined]
            else:
                left = ast.BinOp(left, symbol(), right)
        return left

    def primary(self) -> ast.expr:
        if self.accept("("):
            items = self.listed(")", self.expression)
            is_tuple = len(items) != 1 or self.peek(-2) == ","
            return ast.Tuple(items, ast.Load()) if is_tuple else items[0]
        if self.accept("["):
            return ast.List(self.listed("]", self.expression), ast.Load())
        if self.accept("{"):
            pairs = self.listed("}", self.pair)
            return ast.Dict([key for key, _ in pairs], [value for _, value in pairs])
        if self.accept("."):
            if self.peek() not in (",", ")"):
                name = self.peek(-3) if self.peek(-3) in ("fuse", "pairs") else "s"
                raise ValueError(
                    f"The dot must stand alone here. To leave a column out, write {name}(.) - x."
                )
            return DOT
        if not self.peek() or (token := self.tokens[self.position]).kind == "symbol":
            raise self.unexpected()
        if token.kind == "column":
            self.position += 1
            return call("Q", ast.Constant(token.value))
        integer = re.fullmatch(r"0*(\d+)L?", token.value)
        try:
            tree = ast.parse(integer[1] if integer else token.value, mode="eval").body
        except SyntaxError:
            raise self.unexpected() from None
        self.position += 1
        return tree

    def postfix(self, tree: ast.expr) -> ast.expr:
        while True:
            if self.accept("("):
                parts = self.listed(")", self.argument)
                named = [part for part in parts if isinstance(part, ast.keyword)]
                if len({part.arg for part in named}) < len(named):
                    raise ValueError("An argument is given twice.")
                tree = ast.Call(tree, [part for part in parts if isinstance(part, ast.expr)], named)
            elif self.accept("["):
                keys = self.listed("]", self.key)
                tree = ast.Subscript(
                    tree, keys[0] if len(keys) == 1 else ast.Tuple(keys, ast.Load()), ast.Load()
                )
            elif self.accept("."):
                names = self.peek().split(".")
                if not all(name.isidentifier() and not keyword.iskeyword(name) for name in names):
                    raise self.unexpected()
                if self.tokens[self.position].kind != "name":
                    raise self.unexpected()
                self.position += 1
                for name in names:
                    tree = ast.Attribute(tree, name, ast.Load())
            else:
                return tree

    def listed(self, closer: str, item: Callable[[], _Item]) -> list[_Item]:
        items = []
        while not self.accept(closer):
            items.append(item())
            if self.peek() != closer:
                self.expect(",")
        return items

    def argument(self) -> ast.expr | ast.keyword:
        if (
            self.peek(1) != "="
            or self.peek() == "value"
            or not (name := self.tokens[self.position].value).isidentifier()
        ):
            return self.expression()
        self.position += 2
        return ast.keyword(name, self.expression())

    def pair(self) -> tuple[ast.expr, ast.expr]:
        key = self.expression(ranges=False)
        self.expect(":")
        return key, self.expression()

    def key(self) -> ast.expr:
        parts: list[ast.expr | None] = []
        while not parts or (len(parts) < 3 and self.accept(":")):
            parts.append(None if self.peek() in (":", ",", "]") else self.expression(ranges=False))
        if len(parts) > 1:
            return ast.Slice(*parts, *[None] * (3 - len(parts)))
        if parts[0] is None:
            raise self.unexpected()
        return parts[0]
