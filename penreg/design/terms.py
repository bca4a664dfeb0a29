"""The order and coding of a design's terms, as Patsy chooses them, and the matrix that they fill."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cache, reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import patsy
from scipy import sparse

from penreg.design.curves import Curve
from penreg.design.variables import AVERAGE, Factor, Variable
from penreg.formula.limits import MAX_FACTORS_IN_TERM, MAX_STORED_NUMBERS, check_size
from penreg.formula.patsy_internals import pick_contrasts_for_term
from penreg.matrices import read_only
from penreg.matrices.binned import BinnedArray, Functions, Stored, locate

Subterm = list[tuple[int, bool]]  # as in Patsy: the variables of a block of columns, and which are reduced

# The codings of a lone variable with all its columns. A wide table is all such terms, so they take shortcuts.
WHOLE = ("f",)


class Term(NamedTuple):
    """A product of variables, given by position, which fills one block of columns for each coding.

    A coding has a letter per variable: "f" for all its columns, "r" for the reduced ones, "-" for none.
    """

    variables: tuple[int, ...]
    codings: tuple[str, ...]

    def blocks(self) -> Iterator[Subterm]:
        """Yield the variables of each block, with whether they are reduced."""
        for coding in self.codings:
            letters = zip(self.variables, coding, strict=True)
            yield [(position, letter == "r") for position, letter in letters if letter != "-"]

    def width(self, variables: Sequence[Variable]) -> int:
        if self.codings == WHOLE:
            return variables[self.variables[0]].size(False)
        return sum(block_width(block, variables) for block in self.blocks())

    def labels(self, variables: Sequence[Variable]) -> list[str]:
        if self.codings == WHOLE:
            return variables[self.variables[0]].labels(False)
        return [label for block in self.blocks() for label in _block_labels(block, variables)]

    def record(self) -> Any:
        if self.codings == WHOLE:
            return self.variables[0]
        return {"factors": list(self.variables), "codings": list(self.codings)}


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
            if is_symmetric(each, variables):
                terms.append(Term(each, ("f" * len(each),)))
            elif each:
                terms.append(Term(each, tuple(_coding(each, full, variables) for full in chosen)))
    return terms


def _coding(positions: Sequence[int], full: dict[int, bool], variables: Sequence[Variable]) -> str:
    """`full` is Patsy's choice for the factors of a subterm. One that has no reference is never reduced."""

    def letter(position: int) -> str:
        if not isinstance(factor := variables[position], Factor):
            return "f"
        return "-" if position not in full else "f" if full[position] or factor.reference is None else "r"

    return "".join(map(letter, positions))


def is_symmetric(positions: Sequence[int], variables: Sequence[Variable]) -> bool:
    """Tell whether a term has factors, and none of them has a reference level or a contrast."""
    factors = [each for position in positions if isinstance(each := variables[position], Factor)]
    return bool(factors) and all(factor.reference is None for factor in factors)


def block_width(block: Subterm, variables: Sequence[Variable]) -> int:
    return math.prod(variables[position].size(reduced) for position, reduced in block)


def _block_labels(block: Subterm, variables: Sequence[Variable]) -> list[str]:
    """Return a block's column labels. The first variable varies fastest."""
    parts = [variables[position].labels(reduced) for position, reduced in block]
    return parts[0] if len(parts) == 1 else [":".join(labels[::-1]) for labels in product(*parts[::-1])]


_SPARSE_FROM_CELLS = 4_000_000
_SPARSE_BELOW_DENSITY = 0.1

# A column and its values; or rows, their columns and their values.
Entries = tuple[np.ndarray | None, Any, np.ndarray]
Masks = dict[int, np.ndarray]  # rows, by a variable's position


def stored_per_row(terms: Sequence[Term], variables: Sequence[Variable], shape: tuple[int, int]) -> int:
    """Return how many numbers a row takes, and refuse too many. Fewer than the columns means sparse."""
    n_rows, n_columns = shape
    per_row = n_columns
    if n_rows * n_columns >= _SPARSE_FROM_CELLS and any(map(_is_indicator, variables)):
        nonzero = sum(
            math.prod(variables[j].size(r) for j, r in block if not _is_indicator(variables[j]))
            for term in terms
            for block in term.blocks()
        )
        per_row = nonzero if nonzero < _SPARSE_BELOW_DENSITY * n_columns else n_columns
    check_size(n_rows * per_row, MAX_STORED_NUMBERS, "numbers in its design")
    return per_row


def build_matrix(
    terms: Sequence[Term], variables: Sequence[Variable], values: Sequence[np.ndarray], shape: tuple[int, int]
) -> Any:
    """Return the matrix: column-major, or CSC where indicators make it large and mostly zero."""
    n_rows, n_columns = shape
    if not n_rows:
        return np.zeros(shape)
    averaged = {
        position: value == AVERAGE
        for position, (variable, value) in enumerate(zip(variables, values, strict=True))
        if _is_indicator(variable) and value.min() < 0
    }
    entries = _entries(terms, variables, values, averaged)
    if stored_per_row(terms, variables, shape) < n_columns:
        _check_averaged(terms, variables, averaged)
        return _sparse(entries, shape)
    matrix = np.zeros(shape, order="F")
    for rows, columns, numbers in entries:
        matrix[slice(None) if rows is None else rows, columns] = numbers
    return matrix


def build_binned(
    terms: Sequence[Term], variables: Sequence[Variable], values: Sequence[np.ndarray], shape: tuple[int, int]
) -> BinnedArray:
    """Return the same matrix, held as its variables. The `values` of a curve are its numbers."""

    @cache
    def held(position: int, reduced: bool) -> Functions | Stored:
        variable, own = variables[position], values[position]
        if isinstance(variable, Curve):
            return Functions(
                variable.matrix.T,
                locate(own, variable.knots),
                variable.knots,
                read_only(own.astype(float) if own.dtype in (np.float16, np.longdouble) else own),
            )
        if not isinstance(variable, Factor):
            return Stored(own.reshape(len(own), variable.size(False)))
        count = len(variable.levels)
        if variable.contrasts:
            table = variable.contrasts[reduced].matrix
        else:
            table = np.delete(np.eye(count), [variable.reference or 0] * reduced, axis=1)
        if own.min(initial=0) == AVERAGE:
            table, own = np.vstack([table, variable.average(reduced)]), np.where(own < 0, count, own)
        return Functions(table.T, own.astype(np.uint8 if count < 256 else np.uint32))

    return BinnedArray(
        shape[0], [[held(*each) for each in block] for term in terms for block in term.blocks()]
    )


def _is_indicator(variable: Variable) -> bool:
    return isinstance(variable, Factor) and variable.contrasts is None


def _check_averaged(terms: Sequence[Term], variables: Sequence[Variable], averaged: Masks) -> None:
    """An average level has a number in each of its factor's columns."""
    count = sum(
        len(rows)
        * math.prod(variables[j].size(r) for j, r in block if j in dense or not _is_indicator(variables[j]))
        for term in (terms if averaged else ())
        for block in term.blocks()
        for dense, rows in _patterns(block, averaged)
        if dense and rows is not None
    )
    check_size(count, MAX_STORED_NUMBERS, "numbers for its rows with an average level")


def _patterns(block: Subterm, averaged: Masks) -> Iterator[tuple[list[int], np.ndarray | None]]:
    """Yield each set of a block's factors that take their average level together, and the rows that do."""
    some = [position for position, _ in block if position in averaged]
    if not some:
        yield [], None
        return
    pattern = np.sum([averaged[position].astype(int) << bit for bit, position in enumerate(some)], axis=0)
    for bits in np.unique(pattern):
        together = [position for bit, position in enumerate(some) if bits >> bit & 1]
        yield together, np.flatnonzero(pattern == bits)


def _entries(
    terms: Sequence[Term], variables: Sequence[Variable], values: Sequence[np.ndarray], averaged: Masks
) -> Iterator[Entries]:
    start = 0
    for term in terms:
        first = term.variables[0]
        if term.codings == WHOLE and not isinstance(variables[first], Factor) and values[first].ndim == 1:
            yield None, start, values[first]
            start += 1
            continue
        for block in term.blocks():
            for dense, rows in _patterns(block, averaged):
                parts = [
                    (variables[j], r, values[j] if rows is None else values[j][rows], j in dense)
                    for j, r in block
                ]
                for within, columns, numbers in _block_entries(parts, start):
                    where = within if rows is None else rows if within is None else rows[within]
                    yield where, columns, numbers
            start += block_width(block, variables)


def _block_entries(parts: list[tuple[Variable, bool, np.ndarray, bool]], start: int) -> Iterator[Entries]:
    """Indicators pick each row's column, and the other variables multiply out into what goes there."""
    n_rows = len(parts[0][2])
    columns: Any = start
    present: np.ndarray | None = None
    multipliers = []
    stride = 1
    for variable, reduced, value, is_average in parts:
        if isinstance(variable, Factor) and variable.contrasts is None and not is_average:
            present = np.ones(n_rows, dtype=bool) if present is None else present
            if reduced:
                present &= value != variable.reference
                value = value - (value > variable.reference)
            columns = columns + stride * value
        else:
            numbers = _numbers(variable, reduced, value).astype(float, copy=False)
            multipliers.append([(stride * j, each) for j, each in enumerate(numbers.T)])
        stride *= variable.size(reduced)
    rows = None if present is None else np.flatnonzero(present)
    if rows is not None:
        columns = columns[rows]
    for choice in product(*multipliers):
        numbers = reduce(np.multiply, [each for _, each in choice]) if choice else np.ones(n_rows)
        if len(choice) > 1 and not np.isfinite(numbers).all():
            label = ":".join(variable.expression.label for variable, *_ in parts)
            raise ValueError(f"The product {label} overflows. Rescale its columns.")
        yield rows, columns + sum(shift for shift, _ in choice), numbers if rows is None else numbers[rows]


def _numbers(variable: Variable, reduced: bool, value: np.ndarray) -> np.ndarray:
    if not isinstance(variable, Factor):
        return value.reshape(len(value), -1)
    if variable.contrasts is None:
        return np.broadcast_to(variable.average(reduced), (len(value), variable.size(reduced)))
    matrix = variable.contrasts[reduced].matrix
    # AVERAGE is -1, so it picks a last row.
    return (matrix if value.min() >= 0 else np.vstack([matrix, variable.average(reduced)]))[value]


def _sparse(entries: Iterator[Entries], shape: tuple[int, int]) -> sparse.csc_array:
    parts = []
    for rows, columns, numbers in entries:
        nonzero = np.flatnonzero(numbers)
        where = nonzero if rows is None else rows[nonzero]
        columns = np.broadcast_to(columns, numbers.shape)[nonzero]
        parts.append((where.astype(np.int32), columns.astype(np.int32), numbers[nonzero].astype(float)))
    all_rows, all_columns, all_numbers = map(np.concatenate, zip(*parts, strict=True))
    return sparse.csc_array((all_numbers, (all_rows, all_columns)), shape=shape)
