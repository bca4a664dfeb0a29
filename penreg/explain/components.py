"""A design's linear predictor as a sum of components, one for each variable and each interaction."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from penreg import parallel
from penreg.design.arrays import ArrayDesign
from penreg.design.base import Design, NewRows
from penreg.design.curves import Curve
from penreg.design.formula_design import FormulaDesign
from penreg.design.frame import ModelFrame
from penreg.design.observations import Observations
from penreg.design.terms import WHOLE, Term, block_width
from penreg.design.variables import UNSEEN, Factor, MissingIndicator, Numeric, Variable
from penreg.formula.expression import Expression
from penreg.messages import suggestion
from penreg.tables.columns import Column
from penreg.tables.lags import source_of
from penreg.tables.missing import Fill
from penreg.tables.table import Table


class Block(NamedTuple):
    """The coefficients of a product of the predictors at `positions`.

    `coefs` has an axis for each predictor, and a last one for the outputs. A factor's axis runs over all of
    its levels, whatever its coding.
    """

    positions: tuple[int, ...]
    coefs: np.ndarray


class DesignTerms:
    """The predictors and terms of any design.

    A matrix's columns are each a term of one number. Absorbed factors come last, with a column per level.
    """

    predictors: Sequence[Variable]
    layout: Sequence[Term]
    fills: Mapping[str, Fill]

    def __init__(self, design: Design) -> None:
        self.design, self.lags = design, design.lags if isinstance(design, FormulaDesign) else {}
        if isinstance(design, FormulaDesign):
            self.predictors, self.fills = [*design.predictors, *design.absorbed], design.fills
            absorbed = range(len(design.predictors), len(self.predictors))
            self.layout = [*design.layout, *(Term((j,), WHOLE) for j in absorbed)]
        else:
            assert isinstance(design, ArrayDesign)
            names, medians = design.variables, [] if design.medians is None else design.medians.tolist()
            self.predictors = [
                *(Numeric(Expression.of_column(name)) for name in names),
                *(MissingIndicator.of(names[j]) for j in design.indicated),
            ]
            self.layout = [Term((j,), WHOLE) for j in range(design.n_columns)]
            self.fills = dict(zip(names, map(Fill, medians), strict=False))
        self.starts = np.cumsum([0, *(term.width(self.predictors) for term in self.layout)])

    @cached_property
    def variables(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.predictors for name in each.expression.columns))

    def source(self, variable: str) -> str:
        """Return the column of the data that a variable is, or is a lag of."""
        return source_of(variable, self.lags)

    def is_absorbed(self, position: int) -> bool:
        return position >= len(self.predictors) - len(self.design.absorbed)

    def average_level(self, position: int) -> np.ndarray:
        """Return the weights of a factor's levels in its average. Absorbed effects are centred already."""
        factor = self.predictors[position]
        assert isinstance(factor, Factor)
        if factor.shares is None:
            factor.average(False)  # it raises, with the reason
        return np.zeros(len(factor.levels)) if self.is_absorbed(position) else np.asarray(factor.shares)

    def selected(self, coefs: np.ndarray) -> np.ndarray:
        """Return the positions of the terms that have a nonzero among these columns-by-outputs."""
        return np.unique(np.searchsorted(self.starts, np.flatnonzero(coefs.any(axis=1)), side="right") - 1)

    def blocks(self, term: int, coefs: np.ndarray, by_level: bool = True) -> Iterator[Block]:
        """Yield the coefficients of each block of a term's columns; a factor's `by_level`, or by column."""
        start = self.starts[term]
        for block in self.layout[term].blocks():
            sizes = [self.predictors[position].size(reduced) for position, reduced in block]
            own = coefs[start : (start := start + block_width(block, self.predictors))]
            own = own.reshape(*sizes, coefs.shape[1], order="F")  # the first predictor varies fastest
            for axis, (position, reduced) in enumerate(block):
                if by_level and isinstance(factor := self.predictors[position], Factor):
                    own = _by_level(factor, reduced, own, axis)
            yield Block(tuple(position for position, _ in block), own)

    def split(self, block: Block, mean: Callable[[int], np.ndarray]) -> Iterator[Block]:
        """Write each predictor as its mean plus the rest, and multiply out: Hoeffding's decomposition.

        What is left in each part is to be centred. So no part depends on a reference level or an origin.
        """
        axes = range(len(block.positions))
        for kept in subsets(axes):
            coefs = block.coefs
            for axis in reversed(axes):
                position = block.positions[axis]
                if axis not in kept:
                    coefs = np.tensordot(mean(position), coefs, (0, axis))
                elif isinstance(self.predictors[position], Factor):
                    coefs = coefs - np.expand_dims(np.tensordot(mean(position), coefs, (0, axis)), axis)
            yield Block(tuple(block.positions[axis] for axis in kept), coefs)

    def evaluate(
        self, part: Block, values: Callable[[int], np.ndarray], mean: Callable[[int], np.ndarray]
    ) -> np.ndarray:
        """Return a part from `split`, as rows by outputs. An average level's is zero."""
        n_rows = len(values(part.positions[0]))
        numbers, places = np.ones((n_rows, 1)), np.zeros((n_rows, 1), np.intp)
        has_levels = any(isinstance(self.predictors[position], Factor) for position in part.positions)
        for position, size in zip(part.positions, part.coefs.shape, strict=False):
            own = values(position)
            if isinstance(self.predictors[position], Factor):
                numbers, steps = numbers * (own >= 0)[:, None], np.maximum(own, 0)[:, None, None]
            else:
                centred = own.reshape(n_rows, 1, size) - mean(position)
                numbers, steps = (numbers[:, :, None] * centred).reshape(n_rows, -1), np.arange(size)
            if has_levels:
                places = (places[:, :, None] * size + steps).reshape(n_rows, -1)
        coefs = part.coefs.reshape(-1, part.coefs.shape[-1])
        if not has_levels:
            return numbers @ coefs
        starts = numbers.shape[1] * np.arange(n_rows + 1)
        return sparse.csr_array((numbers.ravel(), places.ravel(), starts), (n_rows, len(coefs))) @ coefs


def own_column(factor: Factor) -> str | None:
    """Return the column whose own values are a factor's levels."""
    name = factor.expression.columns[0]
    return name if factor.expression.code == f"interaction(Q({name!r}))" else factor.expression.lone_column


def subsets(items: Sequence[int]) -> Iterator[tuple[int, ...]]:
    return (subset for size in range(len(items) + 1) for subset in combinations(items, size))


def _by_level(factor: Factor, reduced: bool, coefs: np.ndarray, axis: int) -> np.ndarray:
    if factor.contrasts is None:
        return (
            np.insert(coefs, factor.reference, 0.0, axis)
            if reduced and factor.reference is not None
            else coefs
        )
    # A sparse product adds in one order for every level, so levels that are merged stay exactly equal.
    moved = np.moveaxis(coefs, axis, 0)
    by_level = sparse.csr_array(factor.contrasts[reduced].matrix) @ moved.reshape(len(moved), -1)
    return np.moveaxis(by_level.reshape(-1, *moved.shape[1:]), 0, axis)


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
        design = self.terms.design
        if position not in self._values and self.unseen and self.terms.is_absorbed(position):
            assert isinstance(design, FormulaDesign)  # whose rules for new levels take the factors together
            codes = design.absorbed_codes(self.frame, self.unseen)
            self._values.update(enumerate(codes, len(design.predictors)))
        if isinstance(predictor := self.terms.predictors[position], Curve):  # too wide to keep
            return predictor.values(self.frame)
        if position not in self._values:
            self._values[position] = predictor.values(self.frame, self.unseen)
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


MOST_IN_TERM = 12  # predictors, since each subset of them is a component
MOST_AT_ONCE = 1 << 22  # numbers, for a run of outputs
RESERVED = ("Baseline", "Offset")


@dataclass(slots=True, eq=False)
class Component:
    """All that depends on exactly these columns of the data. It draws on `terms` and their `predictors`."""

    variables: tuple[str, ...]
    name: str = ""
    terms: dict[int, None] = field(default_factory=dict)
    predictors: dict[int, None] = field(default_factory=dict)


Parts = dict[Component, list[Block]]


class Components(DesignTerms):
    """`all` has the variables in the design's order, and then the interactions.

    `means` must be set before anything is evaluated: the training means of all predictors but factors.
    With `by_exposure`, these and all other averages weigh each row by its exposure too.
    """

    means: np.ndarray

    def __init__(self, design: Design, by_exposure: bool) -> None:
        super().__init__(design)
        self.by_exposure = by_exposure
        self._by_variables: dict[frozenset[str], Component] = {}
        for number, term in enumerate(self.layout):
            if len(term.variables) > MOST_IN_TERM:
                raise ValueError(
                    f"A product of {len(term.variables)} variables cannot be split among them; the limit "
                    f"is {MOST_IN_TERM}."
                )
            for positions in filter(None, subsets(term.variables)):
                names = self._variables(positions)
                component = self._by_variables.setdefault(frozenset(names), Component(names))
                component.terms[number] = None
                component.predictors.update(dict.fromkeys(positions))
        self.all = sorted(self._by_variables.values(), key=lambda each: len(each.variables))
        taken = {*RESERVED, *(":".join(each.variables) for each in self.all if len(each.variables) > 1)}
        self.named: dict[str, Component] = {}
        for each in self.all:
            each.name = ":".join(each.variables)
            if each.name in self.named or (len(each.variables) == 1 and each.name in taken):
                each.name = ":".join(f'Q("{name}")' for name in each.variables)
            self.named[each.name] = each
        sizes = [0 if isinstance(each, Factor) else each.size(False) for each in self.predictors]
        self.mean_starts = np.cumsum([0, *sizes])

    def _variables(self, positions: Iterable[int]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for j in positions for name in self.predictors[j].expression.columns))

    def find(self, key: str | Sequence[str]) -> Component:
        """Return the component with this name, these variables in any order, or those of this term."""
        if isinstance(key, list | tuple):
            guesses = [tuple(map(str, key))]
        elif (key := str(key)) in self.named:
            return self.named[key]
        else:
            guesses = [(key,), tuple(name.strip().strip("`") for name in key.split(":"))]
            guesses.append(self.design.term_variables.get(key, ()))
        for names in guesses:
            if found := self._by_variables.get(frozenset(names)):
                return found
        if any(len(names) > 1 and all(name in self.named for name in names) for names in guesses):
            raise ValueError(f"The fit has no variable or interaction {key!r}: none was found or asked for.")
        raise ValueError(f"The fit has no variable or interaction {key!r}.{suggestion(str(key), self.named)}")

    @cached_property
    def single_columns(self) -> dict[Component, int]:
        """The components that are one column of the design times its coefficient, with that column.

        Their deviations follow from the columns' spreads, unless those are within absorbed factors, or
        ignore an exposure.
        """
        return {
            each: int(self.starts[term])
            for each in ([] if self.design.absorbed or self.by_exposure else self.all)
            for term in each.terms
            if len(each.terms) == 1 == len(self.layout[term].variables)
            and self.starts[term + 1] - self.starts[term] == 1
            and not isinstance(self.predictors[self.layout[term].variables[0]], Factor)
        }

    def mean(self, position: int) -> np.ndarray:
        if isinstance(self.predictors[position], Factor):
            return self.average_level(position)
        return self.means[self.mean_starts[position] : self.mean_starts[position + 1]]

    def sums(self, inputs: Inputs, weights: np.ndarray) -> np.ndarray:
        """Return what `means` is before it is divided by the total weight."""
        if inputs.frame is None:
            dense = isinstance(inputs.exog, np.ndarray)
            return np.einsum("i,ij->j", weights, inputs.exog, dtype=float) if dense else weights @ inputs.exog
        numeric = [each for each in self.predictors if not isinstance(each, Factor)]
        return np.hstack([np.zeros(0), *(weights @ each.values(inputs.frame) for each in numeric)])

    def parts(self, coefs: np.ndarray, terms: Iterable[int] | None = None) -> tuple[np.ndarray, Parts]:
        """Split the selected terms, or these. Return the constant left over, and each component's parts."""
        merged: dict[tuple[int, ...], Any] = {(): np.zeros(coefs.shape[1])}
        for term in self.selected(coefs) if terms is None else terms:
            for block in self.blocks(term, coefs):
                for positions, own in self.split(block, self.mean):
                    merged[positions] = merged.get(positions, 0) + own
        constant, found = merged.pop(()), defaultdict(list)
        for positions, own in merged.items():
            if own.any():
                found[self._by_variables[frozenset(self._variables(positions))]].append(Block(positions, own))
        return constant, dict(found)

    def effect(self, parts: Sequence[Block], inputs: Inputs) -> np.ndarray:
        """Return the sum of one or more parts, as rows by outputs."""
        first, *others = (self.evaluate(part, inputs.values, self.mean) for part in parts)
        return sum(others, first)

    def power_sums(self, parts: Sequence[Block], inputs: Inputs, weights: np.ndarray) -> np.ndarray:
        """Return the weighted sums of `effect` and of its square, for each output."""
        stacked = np.vstack([own.reshape(-1, own.shape[-1]) for _, own in parts])
        width, outputs = stacked.shape
        if width < outputs:  # along a path, the columns' own sums serve all the fits
            units = np.split(np.eye(width), np.cumsum([own.size // outputs for _, own in parts])[:-1])
            pairs = zip(parts, units, strict=True)
            columns = self.effect(
                [Block(at, unit.reshape(*own.shape[:-1], -1)) for (at, own), unit in pairs], inputs
            )
            weighted = columns.T * weights
            return np.array(
                [weighted.sum(axis=1) @ stacked, (weighted @ columns @ stacked * stacked).sum(axis=0)]
            )
        sums = np.zeros((2, outputs))
        for run in parallel.spans(outputs, max(MOST_AT_ONCE // len(weights), 1)):
            effect = self.effect([Block(positions, own[..., run]) for positions, own in parts], inputs)
            sums[:, run] = weights @ effect, weights @ effect**2
        return sums
