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


def arrange(products: Sequence[tuple[int, ...]], factors: Sequence[Factor], intercept: bool) -> list[Term]:
    """Return the terms in column order, coded so that none repeats what earlier ones span."""
    numeric = {position for position, factor in enumerate(factors) if factor.levels is None}
    groups: dict[frozenset[int], list[tuple[int, ...]]] = {frozenset(): [()] if intercept else []}
    for each in products:
        groups.setdefault(frozenset(numeric.intersection(each)), []).append(each)
    terms = []
    for shared, group in groups.items():
        if len(group) == 1 and len(group[0]) == len(shared) > 0:
            terms.append(Term(group[0], ("f" * len(shared),)))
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


def block_labels(block: Block, factors: Sequence[Factor]) -> list[str]:
    """Return a block's column labels. The first factor varies fastest."""
    parts = [factors[position].labels(reduced) for position, reduced in block]
    return parts[0] if len(parts) == 1 else [":".join(labels[::-1]) for labels in product(*parts[::-1])]
