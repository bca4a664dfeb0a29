"""The design of a model that was given as a formula."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from penreg import checks
from penreg.design.base import Design, NewRows
from penreg.design.expression import Expression, check_rowwise
from penreg.design.factor_records import expression_record, factor_record
from penreg.design.factors import Factor
from penreg.design.layout import WHOLE, Term
from penreg.design.limits import MAX_COLUMNS, check_size
from penreg.design.matrix import fill
from penreg.design.messages import warn
from penreg.design.rows import Rows
from penreg.design.table import Table


class FormulaDesign(Design):
    """Factors, and the terms that multiply them. `offset_column` is the offset option, if that was a name."""

    def __init__(
        self,
        formula: str,
        factors: Sequence[Factor],
        layout: Sequence[Term],
        *,
        intercept: bool,
        offsets: Sequence[Expression],
        offset_column: str | None,
        needs_offset: bool,
        strata: Factor | None,
    ) -> None:
        self.formula = formula
        self.factors = factors
        self.layout = layout
        self.intercept = intercept
        self.offsets = offsets
        self.offset_column = offset_column
        self.needs_offset = needs_offset
        self.strata = strata
        self.strata_levels = strata.levels if strata else None
        self._terms: dict[str, range] = {}
        self.n_columns = 0
        labels = []
        for term in layout:
            start = self.n_columns
            self.n_columns += term.width(factors)
            check_size(self.n_columns, MAX_COLUMNS, "or more columns")
            labels.append(":".join([factors[position].expression.label for position in term.factors]))
            self._terms[labels[-1]] = range(start, self.n_columns)
        _check_distinct(labels)

    def __repr__(self) -> str:
        return f"<Design of {self.formula!r:.80}: {self.n_columns} columns>"

    @cached_property
    def names(self) -> list[str]:
        names = [name for term in self.layout for name in term.labels(self.factors)]
        _check_distinct(names)
        return names

    @property
    def terms(self) -> dict[str, range]:
        return self._terms

    @cached_property
    def variables(self) -> list[str]:
        return _columns(factor.expression for factor in self.factors)

    @cached_property
    def inputs(self) -> list[str]:
        """The columns read from new data: the variables, and those of offsets and strata."""
        return _columns(self.expressions())

    def transform(
        self, data: Any, offset: Any = None, strata: Any = None, *, unseen: str = "raise"
    ) -> NewRows:
        checks.choice("unseen", unseen, ("raise", "missing", "average"))
        if strata is not None:
            raise ValueError("A model with a formula reads its strata from the data. Leave out strata=.")
        self._check_offset_given(offset)
        if offset is not None and self.offsets and not (self.needs_offset or self.offset_column):
            raise ValueError(
                f"The formula's offset, {self.offsets[0].label}, is computed from the new data, and "
                "offset= would be added to it. Leave out offset=, and change that column instead."
            )
        table = Table(data)
        rows = Rows(table, self.inputs, {"offset": self.offset_column if offset is None else offset})
        for expression in self.expressions():
            if not expression.rowwise:
                warn(
                    f"{expression.label} depends on which other rows are present, and is computed afresh "
                    "from the new ones. Use center(), standardize() or a spline, or compute it beforehand "
                    "as a column."
                )
        exog, offsets, codes = self.encode(rows)
        return NewRows(exog, rows.kept, table.index, offsets, codes)

    def check_partitions(self) -> None:
        for expression in self.expressions():
            check_rowwise(expression)

    def encode(self, rows: Rows) -> tuple[Any, np.ndarray | None, np.ndarray | None]:
        """Return the matrix, the offset and the strata of complete rows."""
        values = [encoded(factor, rows) for factor in self.factors]
        exog = fill(self.layout, self.factors, values, (len(rows), self.n_columns))
        offset = rows.options.get("offset")
        for expression in self.offsets:
            offset = encoded(Factor(expression), rows) + (np.zeros(len(rows)) if offset is None else offset)
        return exog, offset, encoded(self.strata, rows) if self.strata else None

    def expressions(self) -> list[Expression]:
        strata = [self.strata.expression] if self.strata else []
        return [*(factor.expression for factor in self.factors), *self.offsets, *strata]

    def _terms_made_from(self, variable: str) -> Iterable[range]:
        for term, columns in zip(self.layout, self._terms.values(), strict=True):
            if all(self.factors[position].expression.columns == (variable,) for position in term.factors):
                yield columns

    def _record(self) -> dict[str, Any]:
        return {
            "kind": "formula",
            "formula": self.formula,
            "factors": [factor_record(factor) for factor in self.factors],
            "terms": [
                term.factors[0]
                if term.codings == WHOLE
                else {"factors": list(term.factors), "codings": list(term.codings)}
                for term in self.layout
            ],
            "offsets": [expression_record(expression) for expression in self.offsets],
            "offset_column": self.offset_column,
            "strata": factor_record(self.strata) if self.strata else None,
        }


def encoded(factor: Factor, rows: Rows) -> np.ndarray:
    """Return a factor's numbers or codes. No function is called on an empty set of rows."""
    return factor.encode(rows.value(factor.expression)) if rows.count else np.zeros(0, dtype=np.intp)


def _columns(expressions: Iterable[Expression]) -> list[str]:
    return list(dict.fromkeys(name for expression in expressions for name in expression.columns))


def _check_distinct(labels: list[str]) -> None:
    if len(set(labels)) < len(labels):
        label = Counter(labels).most_common(1)[0][0]
        raise ValueError(
            f"Two columns of the design would be labelled {label!r}. Rename the column or level behind one."
        )
