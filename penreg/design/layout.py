"""The order of a design's terms and the coding of each, both as Patsy chooses them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import patsy
from patsy.redundancy import pick_contrasts_for_term

from penreg.design.factors import Factor
from penreg.design.limits import MAX_FACTORS_IN_TERM, check_size

Block = list[tuple[int, bool]]

# The codings of a lone factor with all its columns. A wide table is all such terms, so they take shortcuts.
WHOLE = ("f",)


class Term(NamedTuple):
    """A product of factors, given by position, which fills one block of columns for each coding.

    A coding has a letter per factor: "f" for all its columns, "r" for the reduced ones, "-" for none.
    """

    factors: tuple[int, ...]
    codings: tuple[str, ...]

    def blocks(self) -> Iterator[Block]:
        """Yield the factors of each block, with whether they are reduced."""
        for coding in self.codings:
            yield [
                (factor, letter == "r")
                for factor, letter in zip(self.factors, coding, strict=True)
                if letter != "-"
            ]

    def width(self, factors: Sequence[Factor]) -> int:
        if self.codings == WHOLE:
            return factors[self.factors[0]].size(False)
        return sum(block_width(block, factors) for block in self.blocks())

    def labels(self, factors: Sequence[Factor]) -> list[str]:
        if self.codings == WHOLE:
            return factors[self.factors[0]].labels(False)
        return [label for block in self.blocks() for label in _block_labels(block, factors)]


def arrange(products: Sequence[tuple[int, ...]], factors: Sequence[Factor], intercept: bool) -> list[Term]:
    """Return the terms in column order, coded so that none repeats what earlier ones span."""
    numeric = {position for position, factor in enumerate(factors) if factor.levels is None}
    groups: dict[tuple[int, ...], list[tuple[int, ...]]] = {(): [()] if intercept else []}
    for each in products:
        groups.setdefault(tuple(sorted(numeric.intersection(each))), []).append(each)
    terms = []
    for shared, group in groups.items():
        if len(group) == 1 and len(group[0]) == len(shared) > 0:
            terms.append(Term(group[0], WHOLE if len(shared) == 1 else ("f" * len(shared),)))
            continue
        spanned: set[Any] = set()
        for each in sorted(group, key=len):
            check_size(len(each) - len(shared), MAX_FACTORS_IN_TERM, "categorical factors in one interaction")
            chosen = pick_contrasts_for_term(patsy.Term(each), numeric, spanned)
            codings = [
                "".join("f" if j in numeric or full.get(j) else "r" if j in full else "-" for j in each)
                for full in chosen
            ]
            if each:
                terms.append(Term(each, tuple(codings)))
    return terms


def block_width(block: Block, factors: Sequence[Factor]) -> int:
    return math.prod(factors[position].size(reduced) for position, reduced in block)


def _block_labels(block: Block, factors: Sequence[Factor]) -> list[str]:
    """Return a block's column labels. The first factor varies fastest."""
    parts = [factors[position].labels(reduced) for position, reduced in block]
    return parts[0] if len(parts) == 1 else [":".join(labels[::-1]) for labels in product(*parts[::-1])]
