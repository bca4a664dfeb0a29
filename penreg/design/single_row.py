"""Code one ordinary row by looking values up, since a call to pandas for each column would dominate.

Whatever needs a decision or a message, such as a missing value or an unseen level, takes the general route.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np
import pandas as pd

from penreg.design.terms import Term
from penreg.design.variables import Factor, Numeric, Variable
from penreg.tables.columns import Column, read_column

_NUMBERS = frozenset([float, int, np.float64, np.float32, np.int64, np.int32, np.int16, np.int8])
_PLAIN = _NUMBERS | {str, np.str_, bool, np.bool_}
_FIRST = pd.RangeIndex(1)


class _CellReader:
    """Reads some columns of a single row. It remembers where they were in the last header that it saw."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._last: tuple[Any, list[int] | None] = None, None

    def read(self, data: Any) -> tuple[list[Any], pd.Index] | None:
        """Return the values and the row's label, or None if this is not one row with each column once."""
        if type(data) is dict:
            if not _PLAIN.issuperset(map(type, data.values())):
                if not all(type(each) is list and len(each) == 1 for each in data.values()):
                    return None
                data = {name: each[0] for name, each in data.items()}
            return [data.get(name) for name in self.names], _FIRST.view()
        if type(data) is pd.DataFrame and len(index := data.index) == 1:
            positions, at = self._positions(data.columns), data.iat
            return None if positions is None else ([at[0, position] for position in positions], index)
        if type(data) is pd.Series and (positions := self._positions(data.index)) is not None:
            values, label = data.to_numpy(), 0 if data.name is None else data.name
            numbered = type(label) in (int, np.int64)
            index = pd.RangeIndex.from_range(range(label, label + 1)) if numbered else pd.Index([label])
            return [values[position] for position in positions], index
        return None

    def _positions(self, header: pd.Index) -> list[int] | None:
        last, positions = self._last
        if not header.is_(last):
            found = {str(label): position for position, label in enumerate(header.tolist())}
            usable = len(found) == len(header) and all(name in found for name in self.names)
            positions = [found[name] for name in self.names] if usable else None
            self._last = header, positions
        return positions


class RowCoder:
    """Writes every variable's values into one vector, of whose entries each column is a product.

    The vector starts with a 1, which pads short products. `extras` are variables outside the terms.
    """

    def __init__(
        self, terms: Sequence[Term], variables: Sequence[Variable], extras: Sequence[Variable]
    ) -> None:
        everything = [*variables, *extras]
        names = list(dict.fromkeys(name for each in everything for name in each.expression.columns))
        cell = {name: position for position, name in enumerate(names)}
        self.reader = _CellReader(names)
        self.plain: list[tuple[int, int]] = []
        self.looked_up: list[tuple[int, Factor, int]] = []
        self.computed: list[tuple[Variable, int]] = []
        starts = np.cumsum([1, *map(_n_entries, everything)]).tolist()
        for variable, start in zip(everything, starts, strict=False):
            lone = variable.expression.lone_column
            if isinstance(variable, Factor) and lone is not None:
                self.looked_up.append((cell[lone], variable, start))
            elif type(variable) is Numeric and lone is not None and not variable.expression.code:
                self.plain.append((cell[lone], start))
            else:
                self.computed.append((variable, start))
        self.inputs = {name: cell[name] for each, _ in self.computed for name in each.expression.columns}
        self.size, self.extra_starts = starts[-1], starts[len(variables) :]
        columns = [
            entries[::-1]
            for term in terms
            for block in term.blocks()
            for entries in product(
                *(_entries(variables[j], reduced, starts[j]) for j, reduced in block[::-1])
            )
        ]
        order = max(map(len, columns), default=1)
        padded = np.array([entries + (0,) * (order - len(entries)) for entries in columns], dtype=np.intp)
        self.multiplicands = list(padded.reshape(len(columns), order).T.copy())

    def code(self, data: Any) -> tuple[np.ndarray, list[np.ndarray], pd.Index] | None:
        """Return the row of the matrix, the entries of each extra variable, and the row's label."""
        found = self.reader.read(data)
        if found is None or not _PLAIN.issuperset(map(type, found[0])):
            return None
        cells, vector = found[0], np.zeros(self.size)
        vector[0] = 1
        try:
            for position, start in self.plain:
                if type(cells[position]) not in _NUMBERS or not math.isfinite(cells[position]):
                    return None
                vector[start] = cells[position]
            for position, factor, start in self.looked_up:
                if (code := factor.codes.get(cells[position])) is None:
                    return None
                _write_level(vector, start, factor, code)
            if self.computed and not self._compute(cells, vector):
                return None
        except Exception:  # the general route meets it again, and says which term and row
            return None
        row = vector[self.multiplicands[0]]
        if len(self.multiplicands) > 1:
            with np.errstate(all="ignore"):
                for entries in self.multiplicands[1:]:
                    row *= vector[entries]
            if not np.isfinite(row).all():
                return None
        return row[None], [vector[start:stop] for start, stop in pairwise(self.extra_starts)], found[1]

    def _compute(self, cells: list[Any], vector: np.ndarray) -> bool:
        columns = {}
        for name, position in self.inputs.items():
            cell = cells[position]
            if isinstance(cell, str):
                columns[name] = Column(
                    "text", np.zeros(1, dtype=np.intp), None, pd.Index([cell], dtype=object)
                )
            elif not math.isfinite(cell) or (type(cell) is int and abs(cell) >= 2**63):
                return False
            elif isinstance(cell, float):
                columns[name] = Column("number", np.array([cell]))
            else:
                columns[name] = read_column(np.array([cell]), name)
        with np.errstate(all="ignore"):
            for variable, start in self.computed:
                if (value := variable.of_row(columns)) is None:
                    return False
                if isinstance(variable, Factor):
                    _write_level(vector, start, variable, value)
                else:
                    vector[start : start + variable.size(False)] = value
        return math.isfinite(sum(vector.tolist()))


def _n_entries(variable: Variable) -> int:
    """Contrasts have their full and then their reduced coding. Indicators serve as both."""
    has_two = isinstance(variable, Factor) and variable.contrasts is not None
    return variable.size(False) + has_two * variable.size(True)


def _entries(variable: Variable, reduced: bool, start: int) -> list[int]:
    full = range(start, start + variable.size(False))
    if not reduced or not isinstance(variable, Factor):
        return list(full)
    if variable.contrasts:
        return list(range(full.stop, full.stop + variable.size(True)))
    return [entry for entry in full if entry - start != variable.reference]


def _write_level(vector: np.ndarray, start: int, factor: Factor, code: int) -> None:
    if factor.contrasts is None:
        vector[start + code] = 1
    for contrast in factor.contrasts or ():
        vector[start : start + len(contrast.suffixes)] = contrast.matrix[code]
        start += len(contrast.suffixes)
