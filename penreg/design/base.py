"""What designs from formulas and from arrays have in common."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from penreg import checks
from penreg.design.response import Response
from penreg.design.variables import Factor
from penreg.matrices.indicators import Indicators
from penreg.messages import suggestion
from penreg.tables.columns import Level

RECORD_VERSION = 3


@dataclass(frozen=True, eq=False)
class NewRows:
    """New data, coded like the training data.

    `index` labels all of its rows, and `complete` marks those that the other fields hold. `exog` has no
    intercept column. `strata` and `absorbed` are positions among the design's levels.
    """

    exog: Any
    complete: np.ndarray
    index: pd.Index
    offset: np.ndarray | None
    strata: np.ndarray | None
    absorbed: Indicators | None = None

    def with_effects(self, effects: np.ndarray | None) -> NewRows:
        """Return the rows with these effects of their absorbed levels added to the offset."""
        if self.absorbed is None or effects is None:
            return self
        offset = self.absorbed.times(effects)
        return replace(self, offset=offset if self.offset is None else offset + self.offset, absorbed=None)


class Design(ABC):
    """How data becomes the columns of a model. It holds no training rows.

    Attributes
    ----------
    n_columns : int
        The number of columns, not counting the intercept.
    absorbed : sequence of Factor
        The factors that have an effect for each level and no column: those of ``absorb()``, and then those
        of ``(1 | g)``, whose labels are in `random`.
    clusters : tuple of str
        The columns that the formula's ``cluster()`` names.
    data_driven : bool
        Whether the response helped to make it, as for ``s()``, ``pairs()`` and ``fuse()``.
    found : sequence of str
        The labels of the terms that ``pairs()`` found, which come last.
    penalty_factors : ndarray or None
        What a pilot fit gave each column. They multiply the user's, and are saved with those.
    needs_offset : bool
        Whether the offset was given as values, so that `transform` must be given one too.
    weights_column : str or None
        The weights option, if that was a column's name.
    """

    n_columns: int
    intercept: bool
    formula: str | None
    strata_levels: tuple[Level, ...] | None
    absorbed: Sequence[Factor] = ()
    random: frozenset[str] = frozenset()
    clusters: tuple[str, ...] = ()
    data_driven: bool = False
    found: Sequence[str] = ()
    penalty_factors: np.ndarray | None = None
    needs_offset: bool
    weights_column: str | None = None

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """The columns' labels, without the intercept."""

    @property
    @abstractmethod
    def terms(self) -> dict[str, range]:
        """The positions of each term's columns, by its label."""

    @property
    @abstractmethod
    def variables(self) -> list[str]:
        """The columns of the data that the predictors use."""

    @property
    @abstractmethod
    def term_variables(self) -> dict[str, tuple[str, ...]]:
        """The columns of the data that each term is made from, by its label."""

    @property
    def scale_groups(self) -> np.ndarray | None:
        """For each column, a label shared by those that are standardized by one spread, or -1."""
        return None

    @property
    def shaped(self) -> Sequence[str]:
        """The labels of the terms of ``s()``, ``fuse()`` and ``pairs()``."""
        return ()

    @property
    def signs(self) -> np.ndarray | None:
        """For each column, the sign to which ``monotone=`` holds its coefficient, or 0."""
        return None

    @abstractmethod
    def read_response(self, data: Any, endog: Any = None) -> tuple[Response, np.ndarray]:
        """Return the response of new rows where they have one, and the mask of those rows.

        Its levels are those that these rows hold. `endog` gives it as values, as a matrix's design needs.
        """

    @abstractmethod
    def transform(
        self, data: Any, offset: Any = None, strata: Any = None, *, unseen: str = "raise"
    ) -> NewRows:
        """Code new rows as the training rows were coded.

        `offset` is required if the fit's was given as values. It replaces one that was given as a column's
        name, and adds to the formula's ``offset()`` terms. `strata` is for a model made from arrays. A level
        that the fit never saw gives an error, an incomplete row, or the weighted mean of the training
        levels' columns, as `unseen` is "raise", "missing" or "average".
        """

    def per_column(self, values: np.ndarray) -> np.ndarray:
        """Extend an option that has an entry for each column that the user gave to those added since."""
        return values

    def check_partitions(self) -> None:  # noqa: B027
        """Refuse a design that cannot code each partition of a table on its own."""

    def to_record(self) -> dict[str, Any]:
        """Return the design as strict JSON values for `design_from_record`, or raise a ValueError."""
        common = {"version": RECORD_VERSION, "intercept": self.intercept, "needs_offset": self.needs_offset}
        return common | self._record()

    @abstractmethod
    def _record(self) -> dict[str, Any]: ...

    def columns_of(self, key: str) -> list[int]:
        """`find_columns`, for a name that must be the model's."""
        if columns := self.find_columns(key):
            return columns
        raise ValueError(
            f"The model has no term or column {str(key)!r}.{suggestion(str(key), [*self.terms, *self.names])}"
        )

    def find_columns(self, key: str) -> list[int]:
        """Return the positions of the columns that a user means by `key`, if there are any.

        That is a term's label or a column's, however it is spaced. Failing those, it is the name of a
        variable, for the terms made from it alone: ``"race"`` finds ``C(race)``.
        """
        if isinstance(key, bool) or not isinstance(key, str | int | np.integer):
            raise TypeError(f"A term or column is named by a string, not by {key!r}.")
        key = str(key)
        if key in self.terms:
            return list(self.terms[key])
        if key in self._positions:
            return [self._positions[key]]
        matches = self._respelled.get(_respell(key), [])
        if len(matches) == 1:
            return list(matches[0])
        if columns := self._by_variable.get(key.strip("`")):
            return list(columns)
        if key == "Intercept":
            raise ValueError("The intercept is always free: it takes no penalty factor, bound or group.")
        return []

    @cached_property
    def _by_variable(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for label, names in self.term_variables.items():
            if len(names) == 1:
                found.setdefault(names[0], []).extend(self.terms[label])
        return found

    def _check_new(self, offset: Any, unseen: str) -> None:
        checks.choice("unseen", unseen, ("raise", "missing", "average"))
        if self.needs_offset and offset is None:
            raise ValueError(
                "The model was fitted with an offset given as values. Pass offset= for the new rows too."
            )

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    def _labelled(self) -> dict[str, Sequence[int]]:
        """Return the positions of the columns that each label stands for."""
        return {**{name: [j] for name, j in self._positions.items()}, **self.terms}

    @cached_property
    def _respelled(self) -> dict[tuple[str, ...], list[Sequence[int]]]:
        found: dict[tuple[str, ...], list[Sequence[int]]] = {}
        for label, columns in self._labelled().items():
            found.setdefault(_respell(label), []).append(columns)
        return found


def _respell(label: str) -> tuple[str, ...]:
    """Reduce a label to what does not depend on spacing, quoting or the order of an interaction."""
    label = re.sub(r"""\bQ\(\s*(["'])(.*?)\1\s*\)""", r"\2", label).replace("^", "**").replace("'", '"')
    return tuple(sorted(re.sub(r"[\s`]", "", label).split(":")))
