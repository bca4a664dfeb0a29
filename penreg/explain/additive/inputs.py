"""The values of a design's predictors, and of the data's own columns, on some rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from penreg.design.array_design import ArrayDesign
from penreg.design.base import NewRows
from penreg.design.formula_design import FormulaDesign
from penreg.design.observations import Observations
from penreg.design.tables.columns import Column
from penreg.design.tables.table import Table
from penreg.design.terms.factors import UNSEEN, Factor
from penreg.design.terms.model_frame import ModelFrame
from penreg.explain.additive.products import DesignTerms


class Inputs:
    """Complete rows: a formula's `frame`, or else a matrix's `exog`."""

    def __init__(
        self, terms: DesignTerms, frame: ModelFrame | None, exog: Any = None, unseen: str | None = None
    ) -> None:
        self.terms, self.frame, self.exog, self.unseen = terms, frame, exog, unseen
        self._values: dict[int, np.ndarray] = {}

    @classmethod
    def of_training(cls, terms: DesignTerms, known: Observations) -> Inputs:
        if known.table is None or not isinstance(terms.design, FormulaDesign):
            return cls(terms, None, known.exog)
        return cls(terms, _frame(terms, known.table, terms.variables, known.kept))

    @classmethod
    def of_new(cls, terms: DesignTerms, data: Any, rows: NewRows, unseen: str) -> Inputs:
        if not isinstance(design := terms.design, FormulaDesign):
            return cls(terms, None, rows.exog)
        return cls(terms, _frame(terms, design.table(data), terms.variables, rows.complete), unseen=unseen)

    @classmethod
    def of_grid(
        cls, terms: DesignTerms, columns: Mapping[str, Any], positions: Sequence[int]
    ) -> tuple[Inputs, np.ndarray]:
        """Return the made-up rows on which these predictors all have a value, and the mask of those."""
        table = Table(columns)
        frame = _frame(terms, table, list(columns), np.ones(len(table), dtype=bool))
        defined = np.ones(len(frame), dtype=bool)
        for predictor in (terms.predictors[position] for position in positions):
            if not predictor.expression.rowwise:
                raise ValueError(
                    f"{predictor.expression.label} depends on which other rows are present, so it has no "
                    "effect of its own at a value. Compute it beforehand, as a column."
                )
            if isinstance(predictor, Factor):
                defined &= predictor.values(frame, "missing") != UNSEEN
            elif predictor.expression.code:
                numbers = predictor.expression.evaluate(frame.columns).values
                defined &= np.isfinite(numbers).reshape(len(frame), -1).all(axis=1)
        kept = frame.kept.copy()
        kept[kept] = defined
        return cls(terms, frame if defined.all() else _frame(terms, table, list(columns), kept)), kept

    def values(self, position: int) -> np.ndarray:
        """Return a predictor's numbers or codes."""
        if self.frame is None:
            column = self.exog[:, [position]]
            return (column if isinstance(column, np.ndarray) else column.toarray())[:, 0]
        if position not in self._values:
            self._values[position] = self.terms.predictors[position].values(self.frame, self.unseen)
        return self._values[position]

    def column(self, name: str) -> Column:
        """Return a column of the data. What was imputed is marked as missing."""
        if self.frame is not None:
            return replace(self.frame.columns[name], missing=self.frame.imputed.get(name))
        design = self.terms.design
        assert isinstance(design, ArrayDesign)
        position, missing = design.variables.index(name), None
        if position in design.indicated:
            missing = self.values(design.n_given + design.indicated.index(position)) > 0
        return Column("number", self.values(position), missing)


def _frame(terms: DesignTerms, table: Table, names: list[str], kept: np.ndarray) -> ModelFrame:
    """As `FormulaDesign.frame`, but for the grid of a matrix's columns too."""
    frame = ModelFrame(table, names, {}, lags=terms.lags, optional=terms.fills, among=kept)
    frame.impute(terms.fills)
    return frame
