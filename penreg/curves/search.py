"""From a pilot fit on some rows to a design: the curves' detail, the order of levels, pairs, and penalties.

As in the adaptive lasso, a column's penalty factor falls as the pilot's evidence for it grows.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from penreg import parallel
from penreg.curves.levels import LevelEffects, leading, with_steps
from penreg.curves.pairs import Margin, screen
from penreg.curves.pilot import PilotFit, pilot_fit
from penreg.design import Curve, Factor, FormulaDesign, Fused, Observations, Term, Variable, arrange
from penreg.families.base import Family
from penreg.fitting.training import InMemory, dataset_of
from penreg.matrices import Matrix, wrap
from penreg.matrices.moments import Moments
from penreg.options import check_suits_search, make_problem
from penreg.penalties import Lasso
from penreg.solver import passes
from penreg.solver.objective import Loss, MomentLoss, make_loss, prefers_moments
from penreg.solver.path import Path
from penreg.solver.problem import Problem
from penreg.solver.sample import Sample
from penreg.solver.solver import Solver

PILOT_DEPTH = 4  # the narrowest ramps then span a sixteenth of the rows
RAMP_FACTOR = 1.5  # the penalty factor of a ramp over half the rows, beside the line's
HALVING_FACTOR = 1.23  # and what each halving multiplies that by
PAIR_FACTOR = 2.3
SORTING_FACTOR = 3.0  # for levels that do not differ beyond chance: once sorted, they would seem to
_OPTIONS = ("penalty_factor", "bounds", "groups", "standardize", "rescale")


class TermChoice(NamedTuple):
    """A term's first variable as it is to be coded, and the penalty factors of the term's columns."""

    variable: Variable
    factors: np.ndarray
    margin: Margin | None = None


class DataDrivenTraining(InMemory):
    """Training data whose design is the one that a search on all its rows finds."""

    def __init__(self, observations: Observations, family: Family, options: Any) -> None:
        super().__init__(observations, family)
        known = self.observations
        assert known.shaping
        with parallel.threads(1), np.errstate(all="ignore"):
            search = Search(known, dataset_of(known, self.family, self.y), self.used, options)
            self.design = design = search.design(self.used)
        self.learner = LearnedTerms(search, design)
        self.observations = replace(known, design=design, exog=design.encode(known.shaping.frame).exog)


class LearnedTerms(NamedTuple):
    """One design that the search found. It is a `dataset.Learner`."""

    search: Search
    design: FormulaDesign

    def prepare(self, positions: np.ndarray) -> tuple[LearnedTerms, Matrix]:
        search = self.search
        key = hash(positions.tobytes())
        if key not in search.found:  # each candidate penalty asks for the same folds
            search.found[key] = search.design(search.used[positions])
        return self._replace(design=search.found[key]), search.matrix(search.found[key])

    def problem(self, like: Problem) -> Problem:
        return self.search.problem(self.design, like)

    def lambda_min_ratio(self, sample: Sample, solver: Solver) -> float:
        """Where a path over its many columns can end. Further on it would only fit noise."""
        return self.search.lambda_min_ratio(sample, solver)

    def with_hierarchy(
        self, solver: Solver, path: Path, last: int, max_df: int | None, polish_last: bool
    ) -> tuple[Solver, Path]:
        return with_hierarchy(solver, path, last, self.design.parents, max_df, polish_last)


class Search:
    """It holds all the complete rows, and chooses a design from any subset of them."""

    def __init__(self, observations: Observations, sample: Sample, used: np.ndarray, options: Any) -> None:
        assert observations.shaping and isinstance(observations.design, FormulaDesign)
        self.shaping, self.plain = observations.shaping, observations.design
        self.family, self.outputs, self.used = sample.family, sample.outputs, used
        self.found: dict[int, FormulaDesign] = {}
        check_suits_search(options, self.plain)
        self.options: Any = {name: copy.deepcopy(options[name]) for name in _OPTIONS}
        ungrouped: Any = self.options | {"groups": None, "standardize": True}
        given = make_problem(ungrouped, Lasso(), self.plain, self.family, self.outputs).factors
        self.unpenalized = {
            label
            for label, columns in self.plain.terms.items()
            if given is not None and not given[columns].any()
        }
        self.start = start = self.fixed_design(PILOT_DEPTH)
        start.penalty_factors = np.ones(start.n_columns)
        for term, columns in zip(start.layout, start.terms.values(), strict=True):
            if isinstance(curve := start.predictors[term.variables[0]], Curve):
                start.penalty_factors[columns[1:]] = self._with_ramps(curve, PILOT_DEPTH)[1]
        self.exog = start.encode(self.shaping.frame).exog
        self.sample = replace(sample, matrix=wrap(self.exog, read_often=not self.family.quadratic))
        self.whole: tuple[np.ndarray, Moments] | None = None  # the first pilot's rows, which hold all others
        self.steps = 0  # that the first pilot took, as a guess for the others
        self.pilot_problem = make_problem(ungrouped, Lasso(), start, self.family, self.outputs)

    def fixed_design(self, depth: int) -> FormulaDesign:
        plain = self.plain.predictors
        return self._arranged(
            [self._with_ramps(each, depth)[0] if isinstance(each, Curve) else each for each in plain]
        )

    def matrix(self, design: FormulaDesign) -> Matrix:
        """The design's columns, on the rows of positive weight."""
        matrix = wrap(design.encode(self.shaping.frame).exog, read_often=not self.family.quadratic)
        return matrix if len(self.used) == matrix.shape[0] else matrix.subset(self.used)

    def problem(self, design: FormulaDesign, like: Problem) -> Problem:
        problem = make_problem(self.options, like.penalty, design, self.family, self.outputs)
        return replace(problem, swaps=like.swaps)

    def lambda_min_ratio(self, sample: Sample, solver: Solver) -> float:
        objective = solver.objective
        margin = 0.25 if sample.family.quadratic else 0.5  # the last lambdas of other losses cost the most
        end = pilot_fit(sample, objective.loss, objective.problem).lambda_ * margin
        return float(min(end / objective.problem.penalty.l1_ratio / solver.lambda_max, margin))

    def design(self, rows: np.ndarray) -> FormulaDesign:
        sample, start = self.sample.subset(rows), self.start
        pilot = pilot_fit(sample, self._pilot_loss(sample, rows), self.pilot_problem, self.steps or 1)
        self.steps = self.steps or pilot.steps + 1
        choices = {
            term.variables: self._choice(term, columns, rows, pilot)
            for term, columns in zip(start.layout, start.terms.values(), strict=True)
        }
        predictors = list(start.predictors)
        for (position, *_), choice in choices.items():
            predictors[position] = choice.variable
        layout, factors = list(self._arranged(predictors).layout), []
        for term in layout:
            own = choices[term.variables].factors
            constant = term.width(predictors) - len(own)  # of a fused factor, if there is no intercept
            factors.append(np.append(np.full(constant, own.min(initial=1.0)), own))

        margins = [choices[position,].margin for position in self.shaping.paired]
        among = [k for k, margin in enumerate(margins) if margin]
        pairs = screen([each for each in margins if each], self.shaping.allowed[np.ix_(among, among)], pilot)
        for pair in pairs:
            layout.append(Term((len(predictors), len(predictors) + 1), ("ff",)))
            predictors += [margin.coded() for margin in pair.margins]
            factors.append(PAIR_FACTOR * _factor(pair.strength) * pair.factors)
        design, joined = start.with_terms(predictors, layout, len(pairs)), np.concatenate([[], *factors])
        design.penalty_factors = joined / joined.min(initial=_factor(0.0))
        return design

    def _with_ramps(self, curve: Curve, depth: int) -> tuple[Curve, np.ndarray]:
        """The curve, and the penalty factors of its ramps."""
        curve, spans = curve.with_ramps(depth), list(curve.spans(depth))
        if curve.expression.label not in self.unpenalized:
            return curve, np.array([RAMP_FACTOR * HALVING_FACTOR ** (level - 1) for *_, level in spans])
        # A wide ramp is a sum of narrow ones, and without a penalty nothing would choose between them.
        narrowest = [level == depth or last - first == 1 for first, last, level in spans]
        kept = np.flatnonzero([True, *narrowest])
        if len(kept) == len(curve.knots) > 1 and not curve.monotone:  # the line is such a sum too
            kept = kept[:-1]
        suffixes = tuple(curve.suffixes[j] for j in kept)
        return replace(curve, matrix=curve.matrix[:, kept], suffixes=suffixes), np.ones(len(kept) - 1)

    def _pilot_loss(self, sample: Sample, rows: np.ndarray) -> Loss:
        """A fold's inner products are those of all the rows less those of the few that it leaves out."""
        if sample.absorbed or not prefers_moments(sample):
            return make_loss(sample, self.pilot_problem)
        if self.whole is None:
            self.whole = rows, passes.moments(sample)[0]
        known, moments = self.whole
        if len(left_out := np.setdiff1d(known, rows)):
            theirs = passes.moments(self.sample.subset(left_out))[0].about(moments.centre)
            products = moments.products - theirs.products
            if (products.diagonal() < 1e-3 * moments.products.diagonal()).any():  # mostly rounding
                return make_loss(sample, self.pilot_problem)
            moments = replace(moments, products=products)
        return MomentLoss(sample, moments, self.pilot_problem)

    def _arranged(self, predictors: list[Variable]) -> FormulaDesign:
        layout = arrange(self.shaping.products, predictors, self.shaping.has_constant)
        return self.plain.with_terms(predictors, layout)

    def _choice(self, term: Term, columns: range, rows: np.ndarray, pilot: PilotFit) -> TermChoice:
        coefs, frame = pilot.coefs[columns], self.shaping.frame
        variable = self.start.predictors[term.variables[0]]
        used = np.flatnonzero(coefs.any(axis=1))
        fitted = _centred((self.exog[:, columns.start + used] @ coefs[used])[rows].T, pilot)
        strength = _z_statistic(fitted, pilot)
        factors, margin = np.full(len(columns), _factor(strength)), None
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
            variable, of_ramps = self._with_ramps(variable, depth)
            factors = np.append(factors[0], _factor(bend) * of_ramps)
        elif isinstance(variable, Factor) and (paired or isinstance(variable, Fused)):
            codes = variable.values(frame)[rows]
            effects = LevelEffects.of(_by_level(variable, term, coefs), codes, pilot)
            margin = Margin.of(paired, codes, effects.shrunk, strength) if paired else None
            if isinstance(variable, Fused):
                by_chance = not (variable.ordered or effects.differ)
                variable, statistics = with_steps(variable, effects)
                factors = _factor(statistics) * (SORTING_FACTOR if by_chance else 1.0)
        return TermChoice(variable, factors, margin)


def with_hierarchy(
    solver: Solver,
    path: Path,
    last: int,
    parents: Sequence[tuple[range, range]],
    max_df: int | None,
    polish_last: bool,
) -> tuple[Solver, Path]:
    """Strong hierarchy: solve again until no pair lacks a variable at any lambda up to position `last`.

    `parents` has the columns of a pair and of one of its variables. One that is lacking has the penalty
    taken off its cheapest column, unless the path would then end sooner, as it does under separation.
    """
    basis = solver.objective.loss.basis
    while parents:
        problem, coefs = solver.objective.problem, path.sparse_coefs(len(basis.scale))[: last + 1]
        used = coefs.toarray().reshape(coefs.shape[0], len(basis.scale), -1).any(axis=2)[:, 1:]
        assert problem.factors is not None
        factors = problem.factors.copy()
        for pair, own in parents:
            if (used[:, pair].any(axis=1) & ~used[:, own].any(axis=1)).any():
                scales = basis.scale[1:][own]  # of equally cheap indicators, the most frequent is best
                lead = own[np.lexsort((scales, problem.factors[own], scales == 0))[0]]
                factors[lead if problem.groups is None else problem.groups == problem.groups[lead]] = 0.0
        if np.array_equal(factors, problem.factors):
            break
        freer = Solver(solver.objective.loss, replace(problem, factors=factors), solver.convergence)
        again = freer.path(path.lambdas, max_df, None, polish_last)
        if len(again.lambdas) <= last:
            break
        solver, path = freer, again
    return solver, path


def _factor(z: Any) -> Any:
    """The penalty factor for an effect of z standard errors, up to a constant."""
    return (z + 2) ** -0.5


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
