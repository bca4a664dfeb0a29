"""A table of one row as plain values, read without building any column."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

NUMBERS = frozenset([float, int, np.float64, np.float32, np.int64, np.int32, np.int16, np.int8])
PLAIN = NUMBERS | {str, np.str_, bool, np.bool_}
_FIRST = pd.RangeIndex(1)


class CellReader:
    """Reads some columns of a single row. It remembers where they were in the last header that it saw."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._last: tuple[Any, list[int] | None] = None, None

    def read(self, data: Any) -> tuple[list[Any], pd.Index] | None:
        """Return the values and the row's label, or None if this is not one row with each column once."""
        if type(data) is dict:
            if not PLAIN.issuperset(map(type, data.values())):
                if not all(type(each) is list and len(each) == 1 for each in data.values()):
                    return None
                data = {name: each[0] for name, each in data.items()}
            return [data.get(name) for name in self.names], _FIRST.view()
        if type(data) is pd.DataFrame and len(index := data.index) == 1:
            positions, at = self._positions(data.columns), data.iat
            return None if positions is None else ([at[0, position] for position in positions], index)
        if type(data) is pd.Series and (positions := self._positions(data.index)) is not None:
            values, label = data.to_numpy(), 0 if data.name is None else data.name
            index = (
                pd.RangeIndex.from_range(range(label, label + 1))
                if type(label) in (int, np.int64)
                else pd.Index([label])
            )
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
