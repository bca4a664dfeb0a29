"""From a pilot fit on some rows to a design: the curves' detail, the order of levels, pairs, and penalties.

As in the adaptive lasso, a column's penalty factor falls as the pilot's evidence for it grows.
"""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from penreg.design import Curve, Factor, FormulaDesign, Fused, Observations, Term, Variable, arrange
from penreg.fitting.pilot import PilotFit, pilot_fit
from penreg.matrices import Matrix, wrap
from penreg.matrices.moments import Moments
from penreg.options import check_suits_search, make_problem
from penreg.penalties import Lasso
from penreg.solver import passes
from penreg.solver.losses import Loss, MomentLoss, make_loss, prefers_moments
from penreg.solver.problem import Problem
from penreg.solver.sample import Sample
from penreg.training.search.levels import LevelEffects, leading, with_steps
from penreg.training.search.pairs import Margin, screen

PILOT_DEPTH = 4  # the narrowest ramps then span a sixteenth of the rows
RAMP_COST = 1.5  # the penalty factor of a ramp over half the rows, beside the line's
HALVING_COST = 1.23  # and what each halving multiplies that by
PAIR_COST = 2.3
SORTING_COST = 3.0  # for levels that do not differ beyond chance: once sorted, they would seem to
_OPTIONS = ("penalty_factor", "bounds", "groups", "standardize", "rescale")


class Finding(NamedTuple):
    """A term's first variable as it is to be coded, and the penalty factors of the term's columns."""

    variable: Variable
    factors: np.ndarray
    margin: Margin | None = None


class Search:
    """It holds all the complete rows, and learns from those that it is told."""

    def __init__(self, observations: Observations, sample: Sample, options: Any) -> None:
        assert observations.shaping and isinstance(observations.design, FormulaDesign)
        self.shaping, self.plain = observations.shaping, observations.design
        self.family, self.outputs = sample.family, sample.outputs
        check_suits_search(options, self.plain)
        self.options: Any = {name: copy.deepcopy(options[name]) for name in _OPTIONS}
        self.start = start = self.unsearched(PILOT_DEPTH)
        start.penalty_factors = np.ones(start.n_columns)
        for term, columns in zip(start.layout, start.terms.values(), strict=True):
            if isinstance(curve := start.predictors[term.variables[0]], Curve):
                start.penalty_factors[columns[1:]] = _ramp_costs(curve, PILOT_DEPTH)
        self.exog = start.encode(self.shaping.frame).exog
        self.sample = replace(sample, matrix=wrap(self.exog, read_often=not self.family.quadratic))
        self.whole: tuple[np.ndarray, Moments] | None = None  # the first pilot's rows, which hold all others
        self.steps = 0  # that the first pilot took, as a guess for the others
        ungrouped: Any = self.options | {"groups": None, "standardize": True}
        self.pilot_problem = make_problem(ungrouped, Lasso(), start, self.family, self.outputs)

    def unsearched(self, depth: int) -> FormulaDesign:
        plain = self.plain.predictors
        return self._arranged([each.with_ramps(depth) if isinstance(each, Curve) else each for each in plain])

    def matrix(self, design: FormulaDesign) -> Matrix:
        return wrap(design.encode(self.shaping.frame).exog, read_often=not self.family.quadratic)

    def problem(self, design: FormulaDesign, like: Problem) -> Problem:
        problem = make_problem(self.options, like.penalty, design, self.family, self.outputs)
        return replace(problem, swaps=like.swaps)

    def design(self, rows: np.ndarray) -> FormulaDesign:
        sample, start = self.sample.subset(rows), self.start
        pilot = pilot_fit(sample, self._pilot_loss(sample, rows), self.pilot_problem, self.steps or 1)
        self.steps = self.steps or pilot.steps + 1
        findings = {
            term.variables: self._finding(term, columns, rows, pilot)
            for term, columns in zip(start.layout, start.terms.values(), strict=True)
        }
        predictors = list(start.predictors)
        for (position, *_), finding in findings.items():
            predictors[position] = finding.variable
        layout, factors = list(self._arranged(predictors).layout), []
        for term in layout:
            own = findings[term.variables].factors
            constant = term.width(predictors) - len(own)  # of a fused factor, if there is no intercept
            factors.append(np.append(np.full(constant, own.min(initial=1.0)), own))

        margins = [findings[position,].margin for position in self.shaping.paired]
        among = [k for k, margin in enumerate(margins) if margin]
        pairs = screen([each for each in margins if each], self.shaping.allowed[np.ix_(among, among)], pilot)
        for pair in pairs:
            layout.append(Term((len(predictors), len(predictors) + 1), ("ff",)))
            predictors += [margin.coded() for margin in pair.margins]
            factors.append(PAIR_COST * _cost(pair.strength) * pair.factors)
        design, joined = start.with_terms(predictors, layout, len(pairs)), np.concatenate([[], *factors])
        design.penalty_factors = joined / joined.min(initial=_cost(0.0))
        return design

    def _pilot_loss(self, sample: Sample, rows: np.ndarray) -> Loss:
        """A fold's inner products are those of all the rows less those of the few that it leaves out."""
        if sample.absorbed or not prefers_moments(sample):
            return make_loss(sample, self.pilot_problem)
        if self.whole is None:
            self.whole = rows, passes.moments(sample)[0]
        known, moments = self.whole
        if len(left_out := np.setdiff1d(known, rows)):
            products = (
                moments.products
                - passes.moments(self.sample.subset(left_out))[0].about(moments.centre).products
            )
            if (products.diagonal() < 1e-3 * moments.products.diagonal()).any():  # mostly rounding
                return make_loss(sample, self.pilot_problem)
            moments = replace(moments, products=products)
        return MomentLoss(sample, moments, self.pilot_problem)

    def _arranged(self, predictors: list[Variable]) -> FormulaDesign:
        layout = arrange(self.shaping.products, predictors, self.shaping.has_constant)
        return self.plain.with_terms(predictors, layout)

    def _finding(self, term: Term, columns: range, rows: np.ndarray, pilot: PilotFit) -> Finding:
        coefs, variable, frame = (
            pilot.coefs[columns],
            self.start.predictors[term.variables[0]],
            self.shaping.frame,
        )
        used = np.flatnonzero(coefs.any(axis=1))
        fitted = _centred((self.exog[:, columns.start + used] @ coefs[used])[rows].T, pilot)
        strength = _z_statistic(fitted, pilot)
        factors, margin = np.full(len(columns), _cost(strength)), None
        assert self.pilot_problem.factors is not None
        may_pair = len(term.variables) == 1 and np.isfinite(self.pilot_problem.factors[columns]).all()
        paired = self.shaping.paired.get(term.variables[0]) if may_pair else None
        if isinstance(paired, Curve):
            at_knots = (variable if isinstance(variable, Curve) else paired).matrix @ coefs
            margin = Margin.of(
                paired, paired.numbers(frame)[rows], leading(at_knots, paired.shares), strength
            )
        if isinstance(variable, Curve):
            # Only what a line cannot give counts as evidence for the ramps.
            line = _centred((self.exog[:, [columns.start]] @ np.ones(1))[rows][None], pilot)
            slopes = np.nan_to_num(_mean(line * fitted, pilot) / _mean(line * line, pilot))
            bend = _z_statistic(fitted - slopes * line, pilot)
            depth = 2 if bend < 3 else 4 if bend < 25 else 5
            factors = np.append(factors[0], _cost(bend) * _ramp_costs(variable, depth))
            variable = variable.with_ramps(depth)
        elif isinstance(variable, Factor) and (paired or isinstance(variable, Fused)):
            codes = variable.values(frame)[rows]
            effects = LevelEffects.of(_by_level(variable, term, coefs), codes, pilot)
            margin = Margin.of(paired, codes, effects.shrunk, strength) if paired else None
            if isinstance(variable, Fused):
                doubtful = not (variable.ordered or effects.differ)
                variable, statistics = with_steps(variable, effects)
                factors = _cost(statistics) * (SORTING_COST if doubtful else 1.0)
        return Finding(variable, factors, margin)


def _cost(z: Any) -> Any:
    """The penalty factor for an effect of z standard errors, up to a constant."""
    return (z + 2) ** -0.5


def _ramp_costs(curve: Curve, depth: int) -> np.ndarray:
    return np.array([RAMP_COST * HALVING_COST ** (level - 1) for *_, level in curve.spans(depth)])


def _mean(values: np.ndarray, pilot: PilotFit) -> np.ndarray:
    return (values * pilot.information).sum(axis=1, keepdims=True) / pilot.information.sum(axis=1)[:, None]


def _centred(values: np.ndarray, pilot: PilotFit) -> np.ndarray:
    return values - _mean(values, pilot)


def _z_statistic(effect: np.ndarray, pilot: PilotFit) -> float:
    """The size of a centred effect, outputs by rows, in standard errors."""
    return float(np.sqrt((pilot.information * effect**2).sum() / pilot.dispersion))


def _by_level(factor: Factor, term: Term, coefs: np.ndarray) -> np.ndarray:
    reduced = term.codings == ("r",)
    if factor.contrasts:
        return factor.contrasts[reduced].matrix @ coefs
    return np.insert(coefs, factor.reference or 0, 0, axis=0) if reduced else coefs
