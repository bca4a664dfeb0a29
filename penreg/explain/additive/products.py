"""A term's coefficients as an array with an axis for each of its predictors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse

from penreg.design.array_design import ArrayDesign
from penreg.design.base import Design
from penreg.design.expressions.expression import Expression
from penreg.design.formula_design import FormulaDesign
from penreg.design.tables.imputation import Fill
from penreg.design.tables.lags import source_of
from penreg.design.terms.factors import Factor
from penreg.design.terms.layout import WHOLE, Term, block_width
from penreg.design.terms.variables import MissingIndicator, Numeric, Variable


class Product(NamedTuple):
    """`coefs` has an axis for each predictor in `positions`, and a last one for the outputs.

    A factor's axis runs over all of its levels, whatever its coding.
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

    def products(self, term: int, coefs: np.ndarray) -> Iterator[Product]:
        """Yield one for each block of a term's columns."""
        start = self.starts[term]
        for block in self.layout[term].blocks():
            sizes = [self.predictors[position].size(reduced) for position, reduced in block]
            own = coefs[start : (start := start + block_width(block, self.predictors))]
            own = own.reshape(*sizes, coefs.shape[1], order="F")  # the first predictor varies fastest
            for axis, (position, reduced) in enumerate(block):
                if isinstance(factor := self.predictors[position], Factor):
                    own = _by_level(factor, reduced, own, axis)
            yield Product(tuple(position for position, _ in block), own)

    def split(self, product: Product, mean: Callable[[int], np.ndarray]) -> Iterator[Product]:
        """Write each predictor as its mean plus the rest, and multiply out: Hoeffding's decomposition.

        What is left in each part is to be centred. So no part depends on a reference level or an origin.
        """
        axes = range(len(product.positions))
        for kept in subsets(axes):
            coefs = product.coefs
            for axis in reversed(axes):
                position = product.positions[axis]
                if axis not in kept:
                    coefs = np.tensordot(mean(position), coefs, (0, axis))
                elif isinstance(self.predictors[position], Factor):
                    coefs = coefs - np.expand_dims(np.tensordot(mean(position), coefs, (0, axis)), axis)
            yield Product(tuple(product.positions[axis] for axis in kept), coefs)

    def evaluate(
        self, part: Product, values: Callable[[int], np.ndarray], mean: Callable[[int], np.ndarray]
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
