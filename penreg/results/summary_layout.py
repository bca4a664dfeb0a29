"""A summary's layout, as text, HTML and LaTeX."""

from __future__ import annotations

import html
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from penreg.results.wording import printable

Row = Sequence[str]

WIDTH = 78
SHAPE = "shape"  # the head of a column of words
_LATEX = str.maketrans(
    {letter: "\\" + letter for letter in "&%$#_{}"}
    | {letter: "{" + letter + "}" for letter in "[]*"}  # these would be read as part of a line break
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
    }
)


class Summary:
    """What `Results.summary` returns. It prints as text, and renders as tables in a notebook."""

    def __init__(
        self, title: str, facts: tuple[list[Row], list[Row]], tables: list[list[Row]], notes: list[str]
    ) -> None:
        """`facts` are two columns of labels and values. A table's first row is its head."""
        pairs = zip_longest(*facts, fillvalue=("", ""))
        self._title, self._notes = title, [printable(note) for note in notes]
        self._facts = _printable([*left, *right] for left, right in pairs)
        self._tables = [_printable(table) for table in tables]

    def as_text(self) -> str:
        """The summary as plain text."""
        width = max(
            WIDTH, *(sum(_widths(rows)) + 3 * len(rows[0]) - 3 for rows in [self._facts, *self._tables])
        )
        lines = [self._title.center(width), "=" * width, *_aligned(self._facts, "<><>", (1, 3), width)]
        for table in self._tables:
            head, *body = _aligned(table, _sides(table), range(1, len(table[0])), width)
            lines += ["=" * width, head, "-" * width, *body]
        lines.append("=" * width)
        for note in self._notes:
            lines += textwrap.wrap(
                note, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
            )
        return "\n".join(line.rstrip() for line in lines)

    def as_html(self) -> str:
        """The summary as HTML tables."""
        # The classes keep a notebook from setting a name such as $x$ as mathematics.
        lines = ['<div class="penreg-summary tex2jax_ignore mathjax_ignore">', "<table>"]
        lines.append(f"<caption>{html.escape(self._title)}</caption>")
        lines += [_html_row(row, "<><>", ["th", "td"] * 2) for row in self._facts]
        lines.append("</table>")
        for table in self._tables:
            sides = _sides(table)
            lines += ["<table>", f"<thead>{_html_row(table[0], sides, ['th'] * len(sides))}</thead>"]
            lines += [_html_row(row, sides, ["th"] + ["td"] * (len(sides) - 1)) for row in table[1:]]
            lines.append("</table>")
        lines += [f"<p>{'<br>'.join(map(html.escape, self._notes))}</p>", "</div>"]
        return "\n".join(lines)

    def as_latex(self) -> str:
        """The summary as LaTeX tables, which need no package."""
        lines = [r"\begin{center}", rf"\textbf{{{_latex(self._title)}}}\par\medskip"]
        lines += _tabular("lrlr", [self._facts])
        for table in self._tables:
            lines += _tabular(_sides(table).replace("<", "l").replace(">", "r"), [table[:1], table[1:]])
        lines += [r"\end{center}", *(rf"{{\raggedright {_latex(note)}\par}}" for note in self._notes)]
        return "\n".join(lines)

    __str__ = __repr__ = as_text
    _repr_html_ = as_html


def _printable(rows: Iterable[Row]) -> list[Row]:
    return [[printable(cell) for cell in row] for row in rows]


def _sides(table: list[Row]) -> str:
    return "<" + "".join("<" if head == SHAPE else ">" for head in table[0][1:])


def _width(text: str) -> int:
    """In a terminal's cells."""
    return sum(
        0 if unicodedata.combining(letter) else 1 + (unicodedata.east_asian_width(letter) in "WF")
        for letter in text
    )


def _widths(rows: list[Row]) -> list[int]:
    return [max(map(_width, column)) for column in zip(*rows, strict=True)]


def _aligned(rows: list[Row], sides: str, elastic: Sequence[int], width: int) -> list[str]:
    """The `elastic` columns share the room that is left over."""
    widths = _widths(rows)
    spare = width - sum(widths) - 3 * (len(widths) - 1)
    for rank, column in enumerate(elastic):
        widths[column] += (spare + rank) // len(elastic)

    def padded(cell: str, side: str, room: int) -> str:
        return f"{cell:{side}{room + len(cell) - _width(cell)}}"

    return ["   ".join(map(padded, row, sides, widths)) for row in rows]


def _html_row(row: Row, sides: str, tags: list[str]) -> str:
    cells = (
        f'<{tag} style="text-align: {"left" if side == "<" else "right"}">{html.escape(cell)}</{tag}>'
        for cell, side, tag in zip(row, sides, tags, strict=True)
    )
    return f"<tr>{''.join(cells)}</tr>"


def _latex(text: str) -> str:
    return text.translate(_LATEX).replace("--", "-{}-").replace("--", "-{}-")


def _tabular(columns: str, parts: list[list[Row]]) -> list[str]:
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\hline"]
    for rows in parts:
        lines += [*(" & ".join(map(_latex, row)) + r" \\" for row in rows), r"\hline"]
    return [*lines, r"\end{tabular}\par\medskip"]
