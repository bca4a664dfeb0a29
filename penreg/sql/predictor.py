"""The terms of a design, and the rows that it can code, in SQL."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from penreg.design.expressions.expression import Expression
from penreg.design.formula_design import FormulaDesign
from penreg.design.tables import times
from penreg.design.terms.curves import Curve
from penreg.design.terms.factors import MISSING_LEVEL, Factor
from penreg.design.terms.variables import MissingIndicator, Numeric, Variable
from penreg.explain.additive import DesignTerms
from penreg.explain.additive.products import own_column
from penreg.sql.bases import Basis, contract, interpolation, single
from penreg.sql.syntax import Dialect, Inexpressible, Sql, case, chain, total
from penreg.sql.translator import Crossed, Translator, matches


class TermRefused(ValueError):
    """A term, which the message names, has no SQL."""


class Levels(NamedTuple):
    """A factor, with its place among the predictors. `missing` holds where it was imputed."""

    factor: Factor
    position: int
    value: Sql | Crossed
    missing: Sql | None

    def has(self, levels: Sequence[Any]) -> Sql:
        """Whether a row has one of these levels."""
        # Only a column of text can hold the name of the level for missing values.
        is_text = (
            isinstance(self.value, Sql) and self.value.kind == "text" and MISSING_LEVEL in self.factor.levels
        )
        own = [level for level in levels if is_text or level != MISSING_LEVEL]
        if self.missing is None:
            return matches(self.value, own)
        if MISSING_LEVEL in levels:
            return self.missing | matches(self.value, own) if own else self.missing
        # A function of several columns may have a value although one of them is missing.
        return (
            matches(self.value, own) if own_column(self.factor) else ~self.missing & matches(self.value, own)
        )


class LinearPredictor:
    """`kinds` has the kind of each column that is not a number.

    Make all sums with `of`, and then pass what is computed from them to `guarded`.
    """

    def __init__(
        self, terms: DesignTerms, dialect: Dialect, kinds: Mapping[str, str], unseen: str, offset: str | None
    ) -> None:
        self.terms, self.dialect, self.kinds, self.unseen = terms, dialect, dict(kinds), unseen
        design = terms.design
        formula = design if isinstance(design, FormulaDesign) else None
        self.lags, self.strata = terms.lags, formula.strata if formula else None
        if offset is None and formula is not None:
            offset = formula.offset_column
        self._offsets = [
            *([] if offset is None else [Expression.of_column(offset)]),
            *(formula.offsets if formula else ()),
        ]
        required = [*self._offsets, *(each.expression for each in [*design.absorbed, self.strata] if each)]
        self.fills = {
            name: fill
            for name, fill in terms.fills.items()
            if all(name not in each.columns for each in required)
        }
        for each in [*terms.predictors, self.strata]:
            if isinstance(each, Factor) and (name := own_column(each)):
                is_period = self.kinds.get(name) == "date" and not times.is_iso_text(each.levels)  # as 2024Q1
                if is_period or name not in self.kinds:
                    self.kinds[name] = _kind_of_levels(each.levels)
        self._read: dict[int, Basis | Levels] = {}
        self._complete: list[Sql] = []  # conditions for a row to have a prediction
        self._seen: list[tuple[str, Sql, Sql]] = []  # a factor's label, its first column, and a condition
        self.offset = total(contract([self._numbers(Numeric(each))], np.ones(1)) for each in self._offsets)

    def of(self, intercept: float, coefs: np.ndarray, offset: bool = True) -> Sql:
        """Return the sum for one output's coefficients."""
        addends = [intercept, self.offset if offset else 0.0]
        for term in self.terms.selected(coefs[:, None]).tolist():
            for positions, own in self.terms.products(term, coefs[:, None]):
                if own.any():
                    parts = [self._predictor(position) for position in positions]
                    order = sorted(range(len(parts)), key=lambda axis: isinstance(parts[axis], Basis))
                    with _naming(":".join(self.terms.predictors[j].expression.label for j in positions)):
                        addends.append(
                            self._product([parts[axis] for axis in order], own[..., 0].transpose(order))
                        )
        return self.dialect.of(total(addends)).double()

    def guarded(self, values: Sequence[Sql], all_columns: bool) -> list[Sql]:
        """Make each value NULL, or an error, on the rows to which `predict` gives none."""
        for position, predictor in enumerate(self.terms.predictors if all_columns else ()):
            with suppress(TermRefused):  # what is not selected need not be computed
                self._predictor(position)
                continue
            for name in predictor.expression.columns:
                if name not in self.fills and name not in self.lags:
                    self._complete.append(~self.dialect.name_of(name).is_null())
        if self.strata and all_columns:
            self._levels(self.strata, -1, "raise" if self.unseen == "raise" else "missing")
        raising = self.unseen == "raise"
        tests = [*self._complete, *(test for _, _, test in ([] if raising else self._seen))]
        tests = list({test.node.this: test for test in map(Sql.written, tests)}.values())
        errors = [
            (
                ~test.call("COALESCE", False),
                self.dialect.error(f"penreg: {label} has a level that the fit never saw: ", column),
            )
            for label, column, test in (self._seen if raising else ())
        ]
        found = []
        for value in values:
            if errors:
                value = case([(case(errors, 0).equals(0), value)])
            found.append(case([(chain(operator.and_, tests), value)]) if tests else value)
        return found

    def _predictor(self, position: int) -> Basis | Levels:
        if position not in self._read:
            each = self.terms.predictors[position]
            self._read[position] = (
                self._levels(each, position, self.unseen) if isinstance(each, Factor) else self._numbers(each)
            )
        return self._read[position]

    def _column(self, name: str, filled: bool = True) -> Sql:
        if name in self.lags:
            raise Inexpressible("rows in SQL have no order. Make the lag a column of the data")
        value = self.dialect.column(name, self.kinds.get(name, "number"))
        if not filled or name not in self.fills:
            return value
        fill = Translator(self.dialect, self._column, Expression.of_column(name)).scalar(
            self.fills[name].parsed()
        )
        return value.call("COALESCE", fill.cast("TEXT", "text") if value.kind == "text" else fill)

    def _unchecked(self, name: str) -> Sql:
        """The same values in shorter SQL, for rows that `_inputs_known` has let through."""
        plain = name not in self.fills and name not in self.kinds and name not in self.lags
        return self.dialect.name_of(name).double() if plain else self._column(name)

    def _translate(self, expression: Expression, column: Callable[[str], Sql]) -> Translator:
        if not expression.rowwise:
            raise Inexpressible("it depends on which other rows are present")
        return Translator(self.dialect, column, expression)

    def _inputs_known(self, expression: Expression) -> list[Sql]:
        return [self._column(name).is_known() for name in expression.columns]

    def _numbers(self, predictor: Variable) -> Basis:
        expression = predictor.expression
        with _naming(expression.label):
            if isinstance(predictor, MissingIndicator):
                return single(self._column(expression.columns[0], filled=False).is_null().number())
            translator = self._translate(expression, self._unchecked)
            value = translator.translate()
            if isinstance(predictor, Curve):
                basis = interpolation(translator.number(value), predictor.knots, predictor.matrix)
            else:
                basis = translator.basis(value)
            self._complete += self._inputs_known(expression)
            self._complete += [*translator.needed, *basis.defined] if expression.code else []
            return basis

    def _levels(self, factor: Factor, position: int, unseen: str) -> Levels:
        expression = factor.expression
        with _naming(expression.label):
            imputed = [name for name in expression.columns if name in self.fills]
            missing = None
            if imputed and (not expression.code or expression.names_levels):  # missing is then a level
                missing = chain(
                    operator.or_, [self._column(name, filled=False).is_null() for name in imputed]
                )
            translator = self._translate(expression, partial(self._column, filled=missing is None))
            value = translator.translate()
            value = translator.scalar(value) if isinstance(value, Basis) else value
            found = Levels(factor, position, value, missing)
            if unseen != "missing" or not own_column(factor):  # else the test for a seen level is enough
                parts = value if isinstance(value, tuple) else [value]
                needed = [*translator.needed, *(each.is_known() for each in parts if not each.may_lack_level)]
                self._complete += self._inputs_known(expression)
                self._complete += [test if missing is None else missing | test for test in needed]
            if unseen != "average":
                imputed_level = [MISSING_LEVEL] * (missing is not None and MISSING_LEVEL not in factor.levels)
                seen = found.has([*factor.levels, *imputed_level])
                self._seen.append((expression.label, self.dialect.name_of(expression.columns[0]), seen))
            return found

    def _product(self, parts: Sequence[Basis | Levels], coefs: np.ndarray) -> Sql | float:
        """Factors come first, and each picks what the others are multiplied by."""
        if not parts or not coefs.any() or not isinstance(first := parts[0], Levels):
            return contract([each for each in parts if isinstance(each, Basis)], coefs)
        factor, merged = first.factor, defaultdict(list)
        for level, own in zip(factor.levels, coefs + 0.0, strict=True):
            merged[own.tobytes()].append(level)
        otherwise = np.zeros(coefs.shape[1:])
        if self.unseen == "average" or (first.missing is not None and MISSING_LEVEL not in factor.levels):
            otherwise = np.tensordot(self.terms.average_level(first.position), coefs, 1)
        merged.pop(otherwise.tobytes(), None)
        branches = [
            (first.has(levels), self._product(parts[1:], np.frombuffer(own).reshape(otherwise.shape)))
            for own, levels in merged.items()
        ]
        rest = self._product(parts[1:], otherwise)
        return case(branches, rest) if branches else rest


@contextmanager
def _naming(label: str) -> Iterator[None]:
    try:
        yield
    except Inexpressible as error:
        raise TermRefused(f"The term {label} cannot be written in SQL: {error}.") from None


def _kind_of_levels(levels: Sequence[Any]) -> str:
    own = [level for level in levels if level != MISSING_LEVEL]
    if any(isinstance(level, str) for level in own):
        return "text"
    if all(isinstance(level, bool) for level in own):
        return "bool"
    return (
        "integer" if all(isinstance(level, int) for level in own) and max(map(abs, own)) > 2**53 else "number"
    )
