"""Fill a design matrix, dense or sparse, from its factors' values."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from penreg.design.factors import Factor
from penreg.design.layout import WHOLE, Block, Term, block_width
from penreg.design.limits import MAX_STORED_NUMBERS, check_size

_SPARSE_FROM_CELLS = 4_000_000
_SPARSE_BELOW_DENSITY = 0.1

# A column and its values; or rows, their columns and their values.
Entries = tuple[np.ndarray | None, Any, np.ndarray]


def fill(
    terms: Sequence[Term], factors: Sequence[Factor], values: Sequence[np.ndarray], shape: tuple[int, int]
) -> Any:
    """Return the matrix: column-major, or CSC where indicators make it large and mostly zero."""
    n_rows, n_columns = shape
    if not n_rows:
        return np.zeros(shape)
    per_row = n_columns
    if n_rows * n_columns >= _SPARSE_FROM_CELLS and any(map(_is_indicator, factors)):
        per_row = sum(
            math.prod(factors[j].size(r) for j, r in block if not _is_indicator(factors[j]))
            for term in terms
            for block in term.blocks()
        )
    is_sparse = per_row < _SPARSE_BELOW_DENSITY * n_columns
    check_size(n_rows * (per_row if is_sparse else n_columns), MAX_STORED_NUMBERS, "numbers in its design")
    entries = _entries(terms, factors, values, n_rows)
    if is_sparse:
        return _sparse(entries, shape)
    matrix = np.zeros(shape, order="F")
    for rows, columns, numbers in entries:
        matrix[slice(None) if rows is None else rows, columns] = numbers
    return matrix


def _is_indicator(factor: Factor) -> bool:
    return factor.levels is not None and factor.contrasts is None


def _entries(
    terms: Sequence[Term], factors: Sequence[Factor], values: Sequence[np.ndarray], n_rows: int
) -> Iterator[Entries]:
    start = 0
    for term in terms:
        first = term.factors[0]
        if term.codings == WHOLE and factors[first].levels is None and values[first].ndim == 1:
            yield None, start, values[first]
            start += 1
            continue
        for block in term.blocks():
            yield from _block_entries(block, factors, values, n_rows, start)
            start += block_width(block, factors)


def _block_entries(
    block: Block, factors: Sequence[Factor], values: Sequence[np.ndarray], n_rows: int, start: int
) -> Iterator[Entries]:
    """Indicators pick each row's column, and the other factors multiply out into what goes there."""
    columns: Any = start
    present: np.ndarray | None = None
    multipliers = []
    stride = 1
    for position, reduced in block:
        factor, value = factors[position], values[position]
        if _is_indicator(factor):
            present = np.ones(n_rows, dtype=bool) if present is None else present
            if reduced:
                present &= value != factor.reference
                value = value - (value > factor.reference)
            columns = columns + stride * value
        else:
            numbers = (
                factor.contrasts[reduced].matrix[value] if factor.contrasts else value.reshape(n_rows, -1)
            )
            multipliers.append(
                [(stride * j, each) for j, each in enumerate(numbers.astype(float, copy=False).T)]
            )
        stride *= factor.size(reduced)
    rows = None if present is None else np.flatnonzero(present)
    if rows is not None:
        columns = columns[rows]
    for choice in product(*multipliers):
        with np.errstate(over="ignore"):
            numbers = reduce(np.multiply, [each for _, each in choice]) if choice else np.ones(n_rows)
        if len(choice) > 1 and not np.isfinite(numbers).all():
            label = ":".join(factors[position].expression.label for position, _ in block)
            raise ValueError(f"The product {label} overflows. Rescale its columns.")
        yield rows, columns + sum(shift for shift, _ in choice), numbers if rows is None else numbers[rows]


def _sparse(entries: Iterator[Entries], shape: tuple[int, int]) -> sparse.csc_array:
    parts = []
    for rows, columns, numbers in entries:
        nonzero = np.flatnonzero(numbers)
        where = nonzero if rows is None else rows[nonzero]
        columns = np.broadcast_to(columns, numbers.shape)[nonzero]
        parts.append((where.astype(np.int32), columns.astype(np.int32), numbers[nonzero].astype(float)))
    all_rows, all_columns, all_numbers = map(np.concatenate, zip(*parts, strict=True))
    return sparse.csc_array((all_numbers, (all_rows, all_columns)), shape=shape)
