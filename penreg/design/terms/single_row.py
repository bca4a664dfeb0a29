"""Code one ordinary row by looking values up, since a call to pandas for each column would dominate.

Whatever needs a decision or a message, such as a gap or an unseen level, is left to the general route.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np
import pandas as pd

from penreg.design.tables.cells import NUMBERS, PLAIN, CellReader
from penreg.design.tables.columns import Column, read_column
from penreg.design.terms.factors import Factor
from penreg.design.terms.layout import Term
from penreg.design.terms.variables import Numeric, Variable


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
        self.reader = CellReader(names)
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
        self.factors = list(padded.reshape(len(columns), order).T.copy())

    def code(self, data: Any) -> tuple[np.ndarray, list[np.ndarray], pd.Index] | None:
        """Return the row of the matrix, the entries of each extra variable, and the row's label."""
        found = self.reader.read(data)
        if found is None or not PLAIN.issuperset(map(type, found[0])):
            return None
        cells, vector = found[0], np.zeros(self.size)
        vector[0] = 1
        try:
            for position, start in self.plain:
                if type(cells[position]) not in NUMBERS or not math.isfinite(cells[position]):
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
        row = vector[self.factors[0]]
        if len(self.factors) > 1:
            with np.errstate(all="ignore"):
                for entries in self.factors[1:]:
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
