"""Which variables and interactions a design has, and what each adds to the linear predictor."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from penreg import parallel
from penreg.design.base import Design
from penreg.design.messages import suggestion
from penreg.design.terms.factors import Factor
from penreg.explain.additive.inputs import Inputs
from penreg.explain.additive.products import DesignTerms, Product, subsets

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


Parts = dict[Component, list[Product]]


class Components(DesignTerms):
    """`all` has the variables in the design's order, and then the interactions.

    `means` must be set before anything is evaluated: the training means of all predictors but factors.
    """

    means: np.ndarray

    def __init__(self, design: Design) -> None:
        super().__init__(design)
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
        raise ValueError(f"The fit has no variable or interaction {key!r}.{suggestion(str(key), self.named)}")

    @cached_property
    def single_columns(self) -> dict[Component, int]:
        """The components that are one column of the design times its coefficient, with that column.

        Their deviations follow from the columns' spreads, unless those are within absorbed factors.
        """
        return {
            each: int(self.starts[term])
            for each in ([] if self.design.absorbed else self.all)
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
            for product in self.products(term, coefs):
                for positions, own in self.split(product, self.mean):
                    merged[positions] = merged.get(positions, 0) + own
        constant, found = merged.pop(()), defaultdict(list)
        for positions, own in merged.items():
            if own.any():
                found[self._by_variables[frozenset(self._variables(positions))]].append(
                    Product(positions, own)
                )
        return constant, dict(found)

    def effect(self, parts: Sequence[Product], inputs: Inputs) -> np.ndarray:
        """Return the sum of one or more parts, as rows by outputs."""
        first, *others = (self.evaluate(part, inputs.values, self.mean) for part in parts)
        return sum(others, first)

    def power_sums(self, parts: Sequence[Product], inputs: Inputs, weights: np.ndarray) -> np.ndarray:
        """Return the weighted sums of `effect` and of its square, for each output."""
        stacked = np.vstack([own.reshape(-1, own.shape[-1]) for _, own in parts])
        width, outputs = stacked.shape
        if width < outputs:  # along a path, the columns' own sums serve all the fits
            units = np.split(np.eye(width), np.cumsum([own.size // outputs for _, own in parts])[:-1])
            pairs = zip(parts, units, strict=True)
            columns = self.effect(
                [Product(at, unit.reshape(*own.shape[:-1], -1)) for (at, own), unit in pairs], inputs
            )
            weighted = columns.T * weights
            return np.array(
                [weighted.sum(axis=1) @ stacked, (weighted @ columns @ stacked * stacked).sum(axis=0)]
            )
        sums = np.zeros((2, outputs))
        for run in parallel.spans(outputs, max(MOST_AT_ONCE // len(weights), 1)):
            effect = self.effect([Product(positions, own[..., run]) for positions, own in parts], inputs)
            sums[:, run] = weights @ effect, weights @ effect**2
        return sums
