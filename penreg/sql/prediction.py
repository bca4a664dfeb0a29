"""A fit's predictions in SQL: its linear predictor, the rows that it can code, and the inverse link."""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from penreg import checks
from penreg.design import FormulaDesign
from penreg.design.curves import Curve
from penreg.design.variables import MISSING_LEVEL, Factor, MissingIndicator, Numeric, Variable
from penreg.explain.components import DesignTerms, own_column
from penreg.explain.training_summary import TrainingSummary
from penreg.families.conditional import ConditionalLogit
from penreg.formula.expression import Expression
from penreg.results.description import Description
from penreg.results.prediction.rows import checked_which
from penreg.results.prediction.survival import check_follow_up, check_survival, checked_times
from penreg.results.view import View
from penreg.sql.functions import Basis, contract, interpolation, single
from penreg.sql.syntax import (
    DIALECTS,
    SQLITE_STACK,
    Dialect,
    Inexpressible,
    Sql,
    case,
    chain,
    parser_depth,
    total,
)
from penreg.sql.translator import Crossed, Translator, matches, parts_of
from penreg.tables import times

EXPONENT_LIMIT = 700  # PostgreSQL raises an error where a double would overflow or underflow
MOST_NUMBERS = 100_000  # coefficients, over all the expressions


def to_sql(
    view: View, dialect: str, which: str, time: Any, offset: Any, unseen: str, all_columns: bool
) -> Any:
    about, coefs = view.about, view.coefs_with_absorbed
    sql = Dialect(checks.choice("dialect", dialect, DIALECTS))
    checks.choice("unseen", unseen, ("raise", "missing", "average"))
    which = checked_which(about, which)
    _check_offset(view, offset)
    _check_size(about, coefs, which)
    linear = LinearPredictor(DesignTerms(about.design), sql, TrainingSummary.of(view).kinds, unseen, offset)
    if time is None:
        values, labels = _predictions(view, linear, coefs, which)
    else:
        values, labels = _at_times(view, linear, coefs, which, time)
    texts = [value.text() for value in linear.guarded(values, checks.flag("all_columns", all_columns))]
    return texts[0] if labels is None else dict(zip(labels, texts, strict=True))


def _at_times(
    view: View, linear: LinearPredictor, coefs: np.ndarray, which: str, time: Any
) -> tuple[list[Sql], Any]:
    """The chance of survival to each time, or under Fine and Gray's model that of the event by then."""
    check_survival(view, "time=")
    if which != "mean":
        raise ValueError(f"time= gives a chance, and so cannot go with which={which!r}. Leave one out.")
    if view.about.design.strata_levels is not None and linear.strata is None:
        raise ValueError("SQL reads the strata from a column. Fit with a formula that has strata(column).")
    at, eta = checked_times(time), linear.of(coefs[0, 0], coefs[1:, 0]).written()
    check_follow_up(view, at)
    by_stratum = [view.baseline.log_hazard_at(stratum, at) for stratum in range(view.about.n_strata)]
    log_hazards = np.maximum(by_stratum, -1e300).T.tolist()  # the hazard is 0 before the first event
    chances = [_exp(-_exp(eta + linear.by_stratum(each))) for each in log_hazards]
    chances = chances if view.about.cause is None else [1 - each for each in chances]
    return chances, at.tolist() if np.ndim(time) else None


def _predictions(view: View, linear: LinearPredictor, coefs: np.ndarray, which: str) -> tuple[list[Sql], Any]:
    """An expression for each column that `predict` gives, and the labels of several."""
    about = view.about
    outputs, classes = range(about.outputs), about.classes or ()

    def log_odds(k: int, other: int) -> Sql:
        difference = coefs[:, k] - coefs[:, other]
        return linear.of(difference[0], difference[1:], offset=False)

    if about.family.per_class and which == "class":
        return [_first_best(classes, lambda k, later: log_odds(k, later) >= 0)], None
    if about.family.per_class and which == "mean":
        sums = (total([1, *(_exp(log_odds(j, k)) for j in outputs if j != k)]) for k in outputs)
        return [1 / linear.dialect.of(each) for each in sums], classes
    etas = [linear.of(coefs[0, k], coefs[1:, k]).written() for k in outputs]
    if which == "linear":
        return etas, about.output_labels
    if about.family.multiclass:  # ordered classes; one that had no rows may have an infinite cut
        cuts = view.family_params.clip(-1e300, 1e300).tolist()
        below: list[Any] = [0, *(_logistic(-etas[0].minus(cut)) for cut in cuts), 1]
        chances = [high - low for low, high in pairwise(below)]
        if which == "mean":
            return chances, classes
        return [_first_best(classes, lambda k, later: chances[k] >= chances[later])], None
    means = list(map(_mean(view), etas))
    if which == "mean":
        return means, about.output_labels
    return [case([(means[0] > 0.5, classes[1])], classes[0])], None


def _check_size(about: Description, coefs: np.ndarray, which: str) -> None:
    """Where classes are compared, each one's expression repeats the others'."""
    compared = about.family.multiclass and which != "linear"
    copies = len(about.classes or ()) ** (2 if about.family.per_class or which == "class" else 1)
    size = np.count_nonzero(coefs[1:].any(axis=1)) * (copies if compared else about.outputs)
    if size > MOST_NUMBERS:
        other = ', or use which="linear"' * compared
        raise ValueError(
            f"The SQL would hold up to {size:,} coefficients, and the limit is {MOST_NUMBERS:,}. Choose a "
            f"larger lambda{other}."
        )


def _check_offset(view: View, offset: Any) -> None:
    design = view.about.design
    if offset is not None and not isinstance(offset, str):
        raise TypeError(f"For SQL, offset must be a column's name, not {type(offset).__name__}.")
    if design.needs_offset and offset is None:
        raise ValueError("The model was fitted with an offset given as values. Name its column, as offset=.")
    given = design.needs_offset or (isinstance(design, FormulaDesign) and design.offset_column is not None)
    if offset is not None and not given:
        raise ValueError(
            "offset= replaces the fit's own offset= option, and this fit had none. Leave it out."
        )


def _first_best(classes: Sequence[Any], matches_or_beats: Callable[..., Sql]) -> Sql:
    """The likeliest class; of several, the first."""
    count = len(classes)
    wins = [
        reduce(operator.and_, [matches_or_beats(k, later) for later in range(k + 1, count)])
        for k in range(count - 1)
    ]
    return case(list(zip(wins, classes, strict=False)), classes[-1])


def _exp(x: Sql) -> Sql:
    """LEAST and GREATEST may skip a NULL, but the rows that would give one never get here."""
    return x.greatest(-EXPONENT_LIMIT).least(EXPONENT_LIMIT).call("EXP")


def _logistic(x: Sql) -> Sql:
    return 1 / (1 + _exp(-x))


INVERSE_LINKS: dict[str, Callable[[Sql], Sql]] = {
    "identity": lambda eta: eta,
    "log": _exp,
    "logit": _logistic,
    "cloglog": lambda eta: 1 - _exp(-_exp(eta)),
    "loglog": lambda eta: _exp(-_exp(-eta)),
    "logc": lambda eta: 1 - _exp(eta),
    "cauchy": lambda eta: 0.5 + eta.call("ATAN") / math.pi,
    "sqrt": lambda eta: eta.call("POWER", 2),
    "inversepower": lambda eta: 1 / eta.call("NULLIF", 0),
    "inversesquared": lambda eta: case([(eta > 0, 1 / eta.call("SQRT"))]),
}


def _mean(view: View) -> Callable[[Sql], Sql]:
    family = view.about.family
    if family.link not in INVERSE_LINKS:
        raise ValueError(f'The {family.link} link cannot be written in SQL. Use which="linear".')
    return INVERSE_LINKS["log" if isinstance(family, ConditionalLogit) else family.link]


class TermRefused(ValueError):
    """A term, which the message names, has no SQL."""


class Levels(NamedTuple):
    """A factor, with its place among the predictors. `missing` holds where it was imputed."""

    factor: Factor
    position: int
    value: Sql | Crossed
    missing: Sql | None
    takes_average: bool  # a level that the fit never saw

    def has(self, levels: Sequence[Any]) -> Sql:
        """Whether a row has one of these levels."""
        # Only a column of text can hold the name of the level for missing values.
        is_text = (
            isinstance(self.value, Sql) and self.value.kind == "text" and MISSING_LEVEL in self.factor.levels
        )
        own = [level for level in levels if is_text or level != MISSING_LEVEL]
        own += [
            other for level in own for other in _in_other_precision(level) if other not in self.factor.codes
        ]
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
            if isinstance(each, Factor):
                self._learn_kinds(each)
        self.components = formula.components if formula else []
        self.random = formula.random if formula else ()
        self.pairs = range(len(formula.layout))[-formula.n_found :] if formula and formula.n_found else ()
        self.deepest = 0, ""  # the term that nests deepest, with its `parser_depth`
        self._read: dict[int, Basis | Levels] = {}
        self._complete: list[Sql] = []  # conditions for a row to have a prediction
        self._seen: list[tuple[str, Sql, Sql]] = []  # a factor's label, its first column, and a condition
        self.offset = total(contract([self._numbers(Numeric(each))], np.ones(1)) for each in self._offsets)

    def _learn_kinds(self, factor: Factor) -> None:
        """Levels tell the kinds that an older saved fit lacks, and that a date is a period such as 2024Q1."""
        columns, levels = factor.expression.columns, [each for each in factor.levels if each != MISSING_LEVEL]
        if name := own_column(factor):
            is_period = self.kinds.get(name) == "date" and not times.is_iso_text(factor.levels)
            if is_period or self.kinds.get(name, "text") == "text":
                self.kinds[name] = _kind_of_levels(levels)
        elif factor.expression.code == f"interaction({', '.join(f'Q({name!r})' for name in columns)})":
            for name, *words in zip(
                columns, *(parts_of(str(each), len(columns)) for each in levels), strict=True
            ):
                if name not in self.kinds and all(word.lstrip("-").isdigit() for word in words):
                    self.kinds[name] = _kind_of_levels(list(map(int, words)))

    def of(self, intercept: float, coefs: np.ndarray, offset: bool = True) -> Sql:
        """Return the sum for one output's coefficients."""
        addends = [intercept, self.offset if offset else 0.0]
        for term in self.terms.selected(coefs[:, None]).tolist():
            # A pair multiplies a few functions of each variable, which is shorter than a case for each level.
            is_pair = term in self.pairs
            for positions, own in self.terms.blocks(term, coefs[:, None], by_level=not is_pair):
                if own.any():
                    parts = [self._predictor(position) for position in positions]
                    parts = [self._as_basis(each) for each in parts] if is_pair else parts
                    order = sorted(range(len(parts)), key=lambda axis: isinstance(parts[axis], Basis))
                    label = ":".join(self.terms.predictors[j].expression.label for j in positions)
                    with _naming(label):
                        product = self._product([parts[axis] for axis in order], own[..., 0].transpose(order))
                    for apart in self._apart(positions[0]) if self.unseen == "average" else ():
                        product = case([(apart, 0.0)], product)
                    addends.append(self._measured(label, product))
        return self.dialect.of(total(addends)).double()

    def _as_basis(self, part: Basis | Levels) -> Basis:
        if isinstance(part, Basis):
            return part
        assert part.factor.contrasts
        matrix = part.factor.contrasts[False].matrix

        def combine(weights: np.ndarray) -> Sql | float:
            found = self._product([part], (matrix * weights).sum(axis=1))  # equal rows must stay equal
            return found.double() if isinstance(found, Sql) else found

        return Basis(matrix.shape[1], combine, [])

    def _apart(self, position: int) -> Iterator[Sql]:
        """Conditions under which an absorbed level and another lie in sets that no training row joins."""
        first = len(self.terms.predictors) - len(self.terms.design.absorbed)
        for each in self.components:
            if position - first in each.factors:
                numbers = []
                for j, sets in zip(each.factors, each.sets, strict=True):
                    factor = self._predictor(first + j)
                    assert isinstance(factor, Levels)
                    members = defaultdict(list)
                    for level, number in zip(factor.factor.levels, sets.tolist(), strict=True):
                        members[number].append(level)
                    numbers.append(case([(factor.has(own), k) for k, own in members.items() if k >= 0]))
                yield numbers[0].differs(numbers[1]).call("COALESCE", False)

    def _measured(self, label: str, value: Any) -> Any:
        if self.dialect.name == "sqlite" and isinstance(value, Sql):
            self.deepest = max(self.deepest, (parser_depth(value.node), label))
        return value

    def by_stratum(self, values: Sequence[float]) -> Sql | float:
        """Return the value of each row's stratum."""
        if self.strata is None:
            return values[0]
        levels = self._levels(self.strata, -1, "raise" if self.unseen == "raise" else "missing")
        return case(
            [(levels.has([level]), own) for level, own in zip(self.strata.levels, values, strict=True)]
        )

    def guarded(self, values: Sequence[Sql], all_columns: bool) -> list[Sql]:
        """Make each value NULL, or an error, on the rows to which `predict` gives none."""
        for position, predictor in enumerate(self.terms.predictors if all_columns else ()):
            with suppress(TermRefused):  # what is not selected need not be computed
                self._predictor(position)
                continue
            for name in predictor.expression.columns:
                if name not in self.fills and name not in self.lags:
                    self._complete.append(~self.dialect.name_of(name).is_null())
        for each in self.components if self.unseen != "average" else ():
            position = len(self.terms.predictors) - len(self.terms.design.absorbed) + each.factors[0]
            expression = self.terms.predictors[position].expression
            column = self.dialect.name_of(expression.columns[0])
            self._seen += [(expression.label, column, ~apart) for apart in self._apart(position)]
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
            if self.dialect.name == "sqlite" and parser_depth(found[-1].node) > SQLITE_STACK:
                with _naming(self.deepest[1]):
                    raise Inexpressible("it nests too deeply for SQLite. Compute part of it as a column")
        return found

    def _predictor(self, position: int) -> Basis | Levels:
        if position not in self._read:
            each = self.terms.predictors[position]
            # A new level of a random factor has the effect 0, whatever `unseen` is.
            is_random = self.terms.is_absorbed(position) and each.expression.label in self.random
            unseen = "average" if is_random else self.unseen
            self._read[position] = (
                self._levels(each, position, unseen) if isinstance(each, Factor) else self._numbers(each)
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

    def _unchecked(self, name: str, continuous: bool) -> Sql:
        """The same values in shorter SQL, for rows that `_inputs_known` has let through."""
        return (
            self._column(name) if name in self.fills or name in self.lags else self._stored(name, continuous)
        )

    def _stored(self, name: str, continuous: bool) -> Sql:
        kind = self.kinds.get(name, "number")
        if not kind.startswith("number") or kind == "number integer":
            return (
                self._column(name, filled=False).number() if continuous else self._column(name, filled=False)
            )
        # DuckDB's drivers widen a single-precision number, as its cast does. Only a jump would show that.
        kind = "number" if continuous and self.dialect.name == "duckdb" else kind
        return self.dialect.number_in(self.dialect.name_of(name), kind)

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
            translator = self._translate(expression, partial(self._unchecked, continuous=not expression.code))
            value = translator.translate()
            name = expression.columns[0]
            if (
                isinstance(predictor, Curve)
                and not expression.code
                and name in self.fills
                and name not in self.lags
            ):
                # It is tested once for a missing value, and not at each knot.
                imputed = self._column(name, filled=False).is_null(), float(self.fills[name].parsed())
                basis = interpolation(self._stored(name, True), predictor.knots, predictor.matrix, imputed)
            elif isinstance(predictor, Curve):
                basis = interpolation(translator.number(value), predictor.knots, predictor.matrix)
            else:
                basis = translator.basis(value)
            self._complete += self._inputs_known(expression)
            tests = [*translator.needed, *basis.defined] if expression.code else []
            self._complete += [self._measured(expression.label, test) for test in tests]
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
            found = Levels(factor, position, value, missing, unseen == "average")
            if unseen != "missing" or not own_column(factor):  # else the test for a seen level is enough
                parts = value if isinstance(value, tuple) else [value]
                needed = [*translator.needed, *(each.is_known() for each in parts if not each.may_lack_level)]
                self._complete += self._inputs_known(expression)
                self._complete += [test if missing is None else missing | test for test in needed]
            if unseen != "average":
                imputed_level = [MISSING_LEVEL] * (missing is not None and MISSING_LEVEL not in factor.levels)
                seen = found.has([*factor.levels, *imputed_level])
                column = self.dialect.name_of(expression.columns[0])
                self._seen.append((expression.label, column, self._measured(expression.label, seen)))
            return found

    def _product(self, parts: Sequence[Basis | Levels], coefs: np.ndarray) -> Sql | float:
        """Factors come first, and each picks what the others are multiplied by."""
        if not parts or not coefs.any() or not isinstance(first := parts[0], Levels):
            return contract([each for each in parts if isinstance(each, Basis)], coefs)
        factor, merged = first.factor, defaultdict(list)
        for level, own in zip(factor.levels, coefs + 0.0, strict=True):
            merged[own.tobytes()].append(level)
        otherwise = np.zeros(coefs.shape[1:])
        if first.takes_average or (first.missing is not None and MISSING_LEVEL not in factor.levels):
            otherwise = np.tensordot(self.terms.average_level(first.position), coefs, 1)
        elif len(merged) < len(factor.levels):  # no unseen level gets here, so the largest set needs no test
            otherwise = np.frombuffer(max(merged, key=lambda own: len(merged[own]))).reshape(otherwise.shape)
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
    if any(isinstance(level, str) for level in levels):
        return "text padded" if any(str(level).endswith(" ") for level in levels) else "text"
    if all(isinstance(level, bool) for level in levels):
        return "bool"
    is_long = all(isinstance(level, int) for level in levels) and max(map(abs, levels)) >= 2**53
    return "number integer" if is_long else "number"


def _in_other_precision(level: Any) -> list[float]:
    """As in `LevelCodes`, a level such as 0.1 is the same in single and in double precision."""
    if not isinstance(level, float) or abs(level) >= 1e38:
        return []
    both = {float(np.float32(level)), float(str(np.float32(level)))}
    return list(both - {level}) if level in both else []
