"""The order of a design's terms and the coding of each, both as Patsy chooses them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import patsy

from penreg.design.limits import MAX_FACTORS_IN_TERM, check_size
from penreg.design.patsy_internals import pick_contrasts_for_term
from penreg.design.terms.factors import Factor
from penreg.design.terms.variables import Variable

Block = list[tuple[int, bool]]

# The codings of a lone variable with all its columns. A wide table is all such terms, so they take shortcuts.
WHOLE = ("f",)


class Term(NamedTuple):
    """A product of variables, given by position, which fills one block of columns for each coding.

    A coding has a letter per variable: "f" for all its columns, "r" for the reduced ones, "-" for none.
    """

    variables: tuple[int, ...]
    codings: tuple[str, ...]

    def blocks(self) -> Iterator[Block]:
        """Yield the variables of each block, with whether they are reduced."""
        for coding in self.codings:
            yield [
                (position, letter == "r")
                for position, letter in zip(self.variables, coding, strict=True)
                if letter != "-"
            ]

    def width(self, variables: Sequence[Variable]) -> int:
        if self.codings == WHOLE:
            return variables[self.variables[0]].size(False)
        return sum(block_width(block, variables) for block in self.blocks())

    def labels(self, variables: Sequence[Variable]) -> list[str]:
        if self.codings == WHOLE:
            return variables[self.variables[0]].labels(False)
        return [label for block in self.blocks() for label in _block_labels(block, variables)]


def arrange(
    products: Sequence[tuple[int, ...]], variables: Sequence[Variable], intercept: bool
) -> list[Term]:
    """Return the terms in column order, coded so that none repeats what earlier ones span."""
    numeric = {position for position, each in enumerate(variables) if not isinstance(each, Factor)}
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
            if is_symmetric(each, variables):
                codings = ["f" * len(each)]
            elif each:  # beside a factor that has a reference, one that has none keeps all its levels
                codings = _unreduced(each, codings, variables)
            if each:
                terms.append(Term(each, tuple(codings)))
    return terms


def _unreduced(positions: Sequence[int], codings: list[str], variables: Sequence[Variable]) -> list[str]:
    whole = [getattr(variables[position], "reference", 0) is None for position in positions]
    return [
        "".join("f" if keep and letter == "r" else letter for keep, letter in zip(whole, coding, strict=True))
        for coding in codings
    ]


def is_symmetric(positions: Sequence[int], variables: Sequence[Variable]) -> bool:
    """Tell whether a term has factors, and none of them has a reference level or a contrast."""
    factors = [each for position in positions if isinstance(each := variables[position], Factor)]
    return bool(factors) and all(factor.reference is None for factor in factors)


def block_width(block: Block, variables: Sequence[Variable]) -> int:
    return math.prod(variables[position].size(reduced) for position, reduced in block)


def _block_labels(block: Block, variables: Sequence[Variable]) -> list[str]:
    """Return a block's column labels. The first variable varies fastest."""
    parts = [variables[position].labels(reduced) for position, reduced in block]
    return parts[0] if len(parts) == 1 else [":".join(labels[::-1]) for labels in product(*parts[::-1])]
