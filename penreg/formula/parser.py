"""From the text of a formula to a tree."""

from __future__ import annotations

import ast
import keyword
import re
import tokenize
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import pandas as pd

from penreg.formula.patsy_internals import pretty_untokenize
from penreg.formula.syntax import OTHER_SYNTAX, call
from penreg.messages import underlined_error

_STRING = r"""(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')"""
_TOKEN = re.compile(
    rf"(?P<backticked>`[^`]*`)|(?P<quoted>Q\s*\(\s*(?P<argument>{_STRING}|\d+)\s*\))|(?P<string>{_STRING})"
    r"|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.]))"
    r"|(?P<name>(?:(?:base|splines|stats|survival)::)?\w+(?:\.\w+)*)"
    r"|(?P<symbol>%in%|%%|%/%|\*\*|//|[<>=!]=|&&|\|\||\S)"
)
_SPACE = re.compile(r"\s*")
_CALL = re.compile(r"\s*\(")
_KEYWORD_ARGUMENT = re.compile(r"\s*=(?!=)")
_ATTRIBUTE = re.compile(r"\.(\w+)")
_OPERATORS = {"~", "+", "-", "*", "/", ":", "**", "^", "(", ")"}
_COLON = "\0:"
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


@dataclass(slots=True)
class Token:
    """A word or sign, or a run of `tokens` between operators. `text` is as shown, and `code` is Python."""

    kind: Literal["column", "string", "number", "name", "symbol", "operator", "dot", "expression"]
    start: int
    end: int
    text: str
    code: str = ""
    column: str = ""
    tokens: Sequence[Token] = ()


def scan(formula: str, columns: Collection[str]) -> Iterator[Token]:
    """Yield the formula's operators and the atoms between them."""
    lexer = _Lexer(formula, columns)
    atom: list[Token] = []
    opened: list[Token] = []
    previous = None
    position = _skip(formula, 0)
    while position < len(formula):
        token = lexer.read(position, previous, inside=bool(opened))
        symbol = token.text if token.kind == "symbol" else None
        if not opened and (symbol in _OPERATORS or symbol == "%in%") and not (symbol == "(" and atom):
            if atom:
                yield _join(atom, formula)
                atom = []
            yield Token("operator", token.start, token.end, token.code)
        else:
            if not opened and atom and symbol not in ("(", "[", ".") and atom[-1].text != ".":
                raise _unexpected(token, atom, formula)
            if symbol in ("(", "[", "{"):
                opened.append(token)
            elif symbol in (")", "]", "}") and opened:
                opened.pop()
            atom.append(token)
        previous, position = token, _skip(formula, token.end)
    if opened:
        raise underlined_error("This bracket is never closed.", formula, opened[-1].start, opened[-1].end)
    if atom:
        yield _join(atom, formula)


class _Lexer:
    def __init__(self, formula: str, columns: Collection[str]) -> None:
        self.formula = formula
        self.columns = columns
        self.lengths = sorted({len(name) for name in columns} - {0}, reverse=True)

    def read(self, start: int, previous: Token | None, *, inside: bool) -> Token:
        """Return the token at `start`; `inside` is whether that is within a call."""
        match = _TOKEN.match(self.formula, start)
        assert match is not None
        text, kind = match[0], match.lastgroup
        if kind == "backticked":
            return _column(text[1:-1], start, text)
        if kind == "quoted":
            try:
                return _column(str(ast.literal_eval(match["argument"])), start, text)
            except (SyntaxError, ValueError):
                raise underlined_error(
                    "This is not a valid string.", self.formula, start, match.end()
                ) from None
        if _expects_operand(previous) and (name := self._longest_column(match, inside)):
            return _column(name, start, name)
        if text in ("`", '"', "'"):
            raise underlined_error("This quote is never closed.", self.formula, start, match.end())
        assert kind in ("string", "number", "name", "symbol")
        code = text.rpartition("::")[2] if kind == "name" else text
        code = _PYTHON.get(code, code)
        if kind == "name" and inside and _KEYWORD_ARGUMENT.match(self.formula, match.end()):
            code = text.replace(".", "_") + "_" * keyword.iskeyword(text)  # R's Boundary.knots and from
        return Token(kind, start, match.end(), text, code)  # type: ignore[arg-type]

    def _longest_column(self, token: re.Match[str], inside: bool) -> str | None:
        formula, start = self.formula, token.start()
        for length in self.lengths:
            name, end = formula[start : start + length], start + length
            if end > len(formula) or name not in self.columns or name != name.rstrip():
                continue
            if name == token[0] and (token.lastgroup in ("number", "string") or name in _OPERATORS | {"."}):
                continue  # whether a bare number is a column depends on its place, which the parser knows
            if inside and (name in ("True", "False", "None") or _KEYWORD_ARGUMENT.match(formula, end)):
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


def _skip(formula: str, position: int) -> int:
    space = _SPACE.match(formula, position)
    return space.end() if space else position


def _column(name: str, start: int, text: str) -> Token:
    return Token("column", start, start + len(text), text, f"Q({name!r})", name)


def _expects_operand(previous: Token | None) -> bool:
    if previous is None:
        return True
    if previous.kind == "name":
        return keyword.iskeyword(previous.text)
    return previous.kind == "symbol" and previous.text not in (")", "]", "}", ".")


def _unexpected(token: Token, atom: list[Token], formula: str) -> ValueError:
    if token.text == "|":
        message = "Random effects and | are not supported. For fixed effects, write y ~ x + absorb(a, b)."
    elif token.kind == "symbol":
        message = (
            f"{token.text} is not a formula operator. Write y ~ a + b, with any arithmetic inside I(...)."
        )
    else:
        whole = formula[atom[0].start : token.end]
        message = f"The data has no column {whole!r}. If these are two terms, put + between them."
    return underlined_error(message, formula, token.start, token.end)


def _join(tokens: list[Token], formula: str) -> Token:
    first, last = tokens[0], tokens[-1]
    if len(tokens) == 1 and first.kind != "symbol":
        return first
    if len(tokens) == 1 and first.text == ".":
        return Token("dot", first.start, first.end, ".")
    spelled, opened = [], [""]
    for token in tokens:
        if token.kind != "symbol" or token.text == "%in%":
            spelled.append((tokenize.NAME, token.text))
            continue
        if token.text in "([{":
            opened.append(token.text)
        elif token.text in ")]}" and len(opened) > 1:
            opened.pop()
        is_range = token.text == ":" and opened[-1] == "("  # Patsy would put a space after it
        spelled.append((tokenize.OP, _COLON if is_range else "**" if token.text == "^" else token.text))
    text = pretty_untokenize(spelled).replace(_COLON, ":")
    return Token("expression", first.start, last.end, text, tokens=tokens)


# R's table (?Syntax), from the loosest. Python's words and signs stand where Python has them.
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


def parse_term(tokens: Sequence[Token]) -> ast.expr:
    parser = _TermParser(tokens)
    tree = parser.expression()
    parser.expect("")
    return tree


class _TermParser:
    """Precedence climbing. Directly inside a subscript or a dict, a colon is Python's and not a range."""

    def __init__(self, tokens: Sequence[Token]) -> None:
        self.tokens = tokens
        self.position = 0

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

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.unexpected()

    def unexpected(self) -> ValueError:
        if keyword.iskeyword(self.peek()) or self.peek() in ("*", "**", "@"):
            return ValueError(OTHER_SYNTAX)
        return ValueError("Cannot read this term. Put backticks around an unusual column name.")

    def expression(self, loosest: int = _OR, ranges: bool = True) -> ast.expr:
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
        if not self.peek() or (token := self.tokens[self.position]).kind == "symbol":
            raise self.unexpected()
        integer = re.fullmatch(r"0*(\d+)L?", token.code)
        try:
            tree = ast.parse(integer[1] if integer else token.code, mode="eval").body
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
        if self.peek(1) != "=" or not (name := self.tokens[self.position].code).isidentifier():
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
