"""From some training rows to a design: each term's columns, their penalty factors, and the pairs.

A pilot fit starts from a line and a few waves for each curve, and a column for each level. Its scores give
every term the columns and factors that the evidence supports. Another pilot fit on those does so again.
"""

from __future__ import annotations

import copy
import math
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from penreg.curves.bins import Bins, Levels, interpolated
from penreg.curves.evidence import LEAST_FACTOR, NO_EVIDENCE, Choice
from penreg.curves.levels import LevelEffects, choose_indicators, choose_steps
from penreg.curves.pairs import UNLEARNED, Key, Margin, Pair, choose_pairs
from penreg.curves.pilot import PilotScores, fit_pilot, repeats
from penreg.curves.smooth import choose_curve, fixed_curve
from penreg.curves.twins import needless, twin_sets
from penreg.dataset import Dataset
from penreg.design import Curve, Factor, FormulaDesign, Fused, Observations, Term, Variable, arrange
from penreg.families.base import Family
from penreg.fitting.training import InMemory
from penreg.matrices import Matrix, wrap
from penreg.matrices.binned import BinnedArray
from penreg.options import check_suits_search, make_problem
from penreg.penalties import Lasso
from penreg.problem import Problem

MOST_PILOTS = 3
SETTLED = 0.8  # a pilot that leaves this share of the last one's deviance is the last
LATER_LAMBDA = 0.7  # of the first pilot's: the factors of the later ones already keep noise out
PILOT_WAVES, UNPENALIZED_WAVES = 3, 16
FIRST_FACTOR = 1.2  # of each column in the first pilot fit
WIDEST_PATH = 30_000  # the most by which the first lambda exceeds that of the pilots
LAST_LAMBDA = 0.15  # of a default path, over that of the pilots. Past it a fit would only follow the noise
MOST_HELD = 4_000_000  # entries of a matrix of curves that is held dense. Every fold has its own
_OPTIONS = ("penalty_factor", "bounds", "groups", "standardize", "rescale")


class DataDrivenTraining(InMemory):
    """Training data whose design is the one that a search on all its rows finds."""

    def __init__(self, observations: Observations, family: Family, options: Any) -> None:
        super().__init__(observations, family)
        self.options = {name: copy.deepcopy(options[name]) for name in _OPTIONS}

    def relate(self, cluster: Any, time: Any, freq_weights: Any) -> None:
        """The search waits for this, since clusters and frequencies bear on the evidence."""
        super().relate(cluster, time, freq_weights)
        with np.errstate(all="ignore"):
            search = Search(self.observations, self.rows(), self.used, self.options)
            self.design, lambda_ = search.design(search.data)
        self.learner = LearnedTerms(search, self.design, lambda_)
        self.observations = replace(self.observations, design=self.design, exog=search.exog(self.design))


class LearnedTerms(NamedTuple):
    """One design that the search found. It is a `dataset.Learner`."""

    search: Search
    design: FormulaDesign
    pilot_lambda: float  # at which its penalty factors shrink as the evidence says

    def prepare(self, training: Dataset) -> tuple[LearnedTerms, Matrix]:
        search = self.search
        key = hash(
            tuple(each.tobytes() for each in (training.positions, training.weights) if each is not None)
        )
        if key not in search.found:  # each candidate penalty asks for the same folds
            search.found[key] = search.design(training)
        return LearnedTerms(search, *search.found[key]), search.matrix(search.found[key][0])

    @property
    def last_lambda(self) -> float:
        return LAST_LAMBDA * self.pilot_lambda

    def problem(self, like: Problem) -> Problem:
        return self.search.problem(self.design, like)


class Search:
    """It holds the model's rows, and chooses a design from any subset of them.

    `used` has their positions among the complete rows, some of which may have no weight.
    """

    def __init__(self, observations: Observations, data: Dataset, used: np.ndarray, options: Any) -> None:
        assert observations.shaping and isinstance(observations.design, FormulaDesign)
        self.shaping, self.plain, self.used = observations.shaping, observations.design, used
        self.read_often = not data.family.quadratic  # least squares mostly needs one pass
        self.data = replace(data, matrix=self.matrix(self.plain))
        self.found: dict[int, tuple[FormulaDesign, float]] = {}
        check_suits_search(options, self.plain)
        self.options = options
        given = self.pilot_problem(self.plain).factors
        given = np.ones(self.plain.n_columns) if given is None else given
        # The caller's penalty factors for each variable that has a term of its own, by its position.
        self.given = {position: given[columns] for position, columns in self._columns(self.plain).items()}

    def design(self, data: Dataset) -> tuple[FormulaDesign, float]:
        """The design that some of the model's rows choose, and the lambda that suits it."""
        rows, bins = data.positions_of(np.arange(data.shape[0])), self.bins(data)
        design, pairs, pilot = self._fixed(bins, PILOT_WAVES), dict[Key, Pair](), None
        design.penalty_factors = first_factors = np.full(design.n_columns, FIRST_FACTOR)
        # Among many columns, more would pass a given threshold by chance.
        multiple = np.sqrt(1 + 2 * np.log1p(5 * self.plain.n_columns / _count(data)))
        numbers = {
            j: own for j, own in bins.items() if isinstance(own, Bins) and self.plain.predictors[j].shaped
        }
        twins, left_out = twin_sets(numbers, data.weights), list[int]()
        for step in range(-bool(twins), MOST_PILOTS):
            coded = replace(data, matrix=self.matrix(design).subset(rows))
            before, pilot = (
                pilot,
                fit_pilot(
                    coded, self.pilot_problem(design), multiple * (LATER_LAMBDA if step > 0 else 1), pilot
                ),
            )
            if step < 0:  # this pilot serves only to choose among twins
                left_out = [j for each in twins for j in self._needless(design, each, numbers, rows, pilot)]
                for position in left_out:
                    first_factors[self._columns(design)[position]] = np.inf
            else:
                design, pairs = self._revised(design, pairs, bins, pilot, twins, left_out)
                if before and step > 0 and pilot.deviance > SETTLED * before.deviance:
                    break
        assert pilot
        return design, pilot.error

    def fixed_design(self, waves: int, found: FormulaDesign | None = None) -> FormulaDesign:
        """The design that owes nothing to the response: so many waves, every level apart, and no pairs.

        Given a design that was `found`, it gains the steps and pairs of that, and leaves out the same twins.
        """
        design = self._fixed(self.bins(self.data), waves, found)
        if found is None or found.penalty_factors is None:
            return design
        predictors = [*design.predictors, *found.predictors[len(design.predictors) :]]
        pairs, n_own = found.layout[len(design.layout) :], design.n_columns
        design = design.with_terms(predictors, [*design.layout, *pairs], len(pairs))
        of_pairs = found.penalty_factors[found.n_columns - (design.n_columns - n_own) :]
        design.penalty_factors = np.append(np.ones(n_own), np.where(of_pairs < UNLEARNED, 1.0, np.inf))
        for position, columns in self._columns(found).items():
            if np.isinf(found.penalty_factors[columns]).any():  # a needless twin
                design.penalty_factors[self._columns(design)[position]] = np.inf
        return design

    def exog(self, design: FormulaDesign) -> Any:
        exog = design.encode(
            self.shaping.frame, most_held=0
        ).exog  # codes are the quickest way to columns too
        most = MOST_HELD if self.read_often else MOST_HELD // 8
        return exog[:] if isinstance(exog, BinnedArray) and math.prod(exog.shape) <= most else exog

    def matrix(self, design: FormulaDesign) -> Matrix:
        """The design's columns on the model's rows."""
        matrix = wrap(self.exog(design), self.read_often)
        return matrix if np.array_equal(self.used, np.arange(matrix.shape[0])) else matrix.subset(self.used)

    def problem(self, design: FormulaDesign, like: Problem) -> Problem:
        problem = make_problem(self.options, like.penalty, design, self.data.family, self.data.outputs)
        return replace(problem, swaps=like.swaps, within=like.within)

    def pilot_problem(self, design: FormulaDesign) -> Problem:
        options: Any = self.options | {"groups": None, "standardize": True, "rescale": False}
        return make_problem(options, Lasso(), design, self.data.family, self.data.outputs)

    def bins(self, data: Dataset) -> dict[int, Levels]:
        """By position, each variable that has a term of its own and is a curve, a factor or in `pairs`."""
        shaping, places = self.shaping, self.used[data.positions_of(np.arange(data.shape[0]))]
        weights, counts, found = data.weights, repeats(data.weights, data.frequencies), dict[int, Levels]()
        for position in self.given:
            each = shaping.paired.get(position, self.plain.predictors[position])
            if isinstance(each, Curve):
                knots = shaping.requests[position].knots if position in shaping.requests else None
                found[position] = Bins(
                    each.numbers(shaping.frame)[places].astype(float, copy=False), weights, counts, knots
                )
            elif isinstance(each, Factor):
                codes = each.values(shaping.frame)[places].astype(np.min_scalar_type(len(each.levels)))
                found[position] = Levels(codes, len(each.levels), weights, counts)
        return found

    def _fixed(
        self, bins: dict[int, Levels], waves: int, beside: FormulaDesign | None = None
    ) -> FormulaDesign:
        predictors = list(self.plain.predictors)
        for position, own in bins.items():
            if isinstance(curve := predictors[position], Curve):
                found: Any = beside and beside.predictors[position]
                assert isinstance(own, Bins)
                predictors[position] = fixed_curve(curve, own, waves, found)
        return self._arranged(predictors)

    def _arranged(self, predictors: list[Variable]) -> FormulaDesign:
        return self.plain.with_terms(
            predictors, arrange(self.shaping.products, predictors, self.shaping.has_constant)
        )

    def _columns(self, design: FormulaDesign) -> dict[int, range]:
        """Those of each variable's own term, by its position."""
        spans = zip(design.layout, design.terms.values(), strict=True)
        return {term.variables[0]: columns for term, columns in spans if len(term.variables) == 1}

    def _needless(
        self,
        design: FormulaDesign,
        twins: list[int],
        bins: dict[int, Bins],
        rows: np.ndarray,
        pilot: PilotScores,
    ) -> list[int]:
        curves: Any = design.predictors
        columns, places = self._columns(design), self.used[rows]
        fitted = {
            j: (curves[j], pilot.coefs[columns[j]], curves[j].numbers(self.shaping.frame)[places])
            for j in twins
            if np.isfinite(self.given[j]).all()
        }
        return needless(fitted, bins, [j for j in fitted if not self.given[j].any()], pilot) if fitted else []

    def _revised(
        self,
        design: FormulaDesign,
        pairs: dict[Key, Pair],
        bins: dict[int, Levels],
        pilot: PilotScores,
        twins: list[list[int]],
        left_out: list[int],
    ) -> tuple[FormulaDesign, dict[Key, Pair]]:
        """The design and the pairs that a pilot fit of these leads to."""
        spans, n_own = list(design.terms.values()), len(design.layout) - len(pairs)
        choices = {
            term.variables: self._choice(design, term, columns, bins.get(term.variables[0]), pilot)
            for term, columns in zip(design.layout[:n_own], spans, strict=False)
        }
        for position in left_out:
            line = fixed_curve(cast(Curve, self.plain.predictors[position]), cast(Bins, bins[position]), 0)
            choices[position,] = Choice(
                line, np.full(line.size(False), np.inf), np.zeros(0), np.zeros(0), 0.0
            )
        paired, allowed = list(self.shaping.paired), self.shaping.allowed.copy()
        for each in twins:  # their rows lie along a line, and so say nothing of a surface
            allowed[np.ix_(*[np.isin(paired, each)] * 2)] = False
        margins = {
            k: Margin(variable, bins[position], choices[position,])
            for k, (position, variable) in enumerate(self.shaping.paired.items())
            if position in bins and position not in left_out and np.isfinite(self.given[position]).all()
        }
        fitted = {
            key: pair.in_cells(pilot.coefs[span])
            for (key, pair), span in zip(pairs.items(), spans[n_own:], strict=True)
        }
        pairs = choose_pairs(margins, allowed, pilot, fitted, self.shaping.most_pairs)

        predictors = list(self.plain.predictors)
        for (position, *others), choice in choices.items():
            np.maximum(choice.factors, LEAST_FACTOR, out=choice.factors)
            predictors[position] = predictors[position] if others else choice.variable
        for key, pair in pairs.items():
            np.maximum(pair.factors, LEAST_FACTOR, out=pair.factors)
            for k in key:
                _let_in_before(choices[paired[k],], pair)
        layout, factors = list(self._arranged(predictors).layout), []
        for term in layout:
            own = choices[term.variables].factors
            constant = term.width(predictors) - len(own)  # of a fused factor, if there is no intercept
            factors.append(np.append(np.full(constant, LEAST_FACTOR), own))
        for pair in pairs.values():
            layout.append(Term((len(predictors), len(predictors) + 1), ("ff",)))
            predictors += [
                margin.coded(columns) for margin, columns in zip(pair.margins, pair.columns, strict=True)
            ]
            factors.append(pair.factors)
        design = self.plain.with_terms(predictors, layout, len(pairs))
        design.penalty_factors = np.concatenate([[], *factors]).clip(pilot.signal / WIDEST_PATH)
        return design, pairs

    def _choice(
        self, design: FormulaDesign, term: Term, columns: range, bins: Levels | None, pilot: PilotScores
    ) -> Choice:
        position, coefs, reduced = term.variables[0], pilot.coefs[columns], term.codings == ("r",)
        variable, plain = design.predictors[position], self.plain.predictors[position]
        if len(term.variables) > 1 or bins is None or not (variable.shaped or isinstance(variable, Factor)):
            return _as_typed(variable, columns, pilot, bins)
        if isinstance(variable, Curve):
            assert isinstance(bins, Bins) and isinstance(plain, Curve)
            fitted = bins.in_bins(interpolated(bins.knots, variable.knots, variable.matrix @ coefs))
            choice = choose_curve(plain, bins, pilot.sums(bins.codes, bins.size, fitted))
            if self.given[position].any():
                return choice
            ones = np.ones((curve := fixed_curve(plain, bins, UNPENALIZED_WAVES)).size(False))
            return choice._replace(variable=curve, factors=ones, sizes=ones.copy())
        assert isinstance(variable, Factor)
        sums = pilot.sums(bins.codes, bins.size, _by_level(variable, reduced, coefs))
        if isinstance(plain, Fused):
            return choose_steps(plain, self.shaping.requests[position].most, sums)
        if variable.contrasts is None:
            return choose_indicators(variable, reduced, sums)
        return _as_typed(variable, columns, pilot, bins)._replace(effect=LevelEffects.of(sums).shrunk)


def _as_typed(variable: Variable, columns: range, pilot: PilotScores, bins: Levels | None) -> Choice:
    """A term that keeps its columns. They share one factor, from the size of their coefficients."""
    sizes = (
        np.sqrt(np.square(pilot.coefs[columns]).mean(axis=1) * pilot.information.sum())
        * pilot.spreads[columns]
    )
    factor = (np.square(sizes).sum() / max(len(sizes), 1) + NO_EVIDENCE**-2) ** -0.5
    effect = np.zeros(bins.size if bins else 0)
    return Choice(variable, np.full(len(sizes), factor), sizes, effect, float(np.linalg.norm(sizes)))


def _let_in_before(choice: Choice, pair: Pair) -> None:
    """Lower one factor of a variable's own term, so that it enters the path well before the pair does."""
    if len(choice.factors):
        lead, entry = (choice.sizes / choice.factors).argmax(), (pair.sizes / pair.factors).max() + 1
        size = max(choice.sizes[lead], 0.5)
        choice.factors[lead] = min(choice.factors[lead], size**2 / (size + 6) / 2 / entry)


def _count(data: Dataset) -> float:
    counts = repeats(data.weights, data.frequencies)
    return float(data.shape[0] if counts is None else counts.sum())


def _by_level(factor: Factor, reduced: bool, coefs: np.ndarray) -> np.ndarray:
    if factor.contrasts:
        return factor.contrasts[reduced].matrix @ coefs
    return np.insert(coefs, factor.reference or 0, 0, axis=0) if reduced else coefs
