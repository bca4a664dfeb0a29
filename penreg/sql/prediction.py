"""A fit's predictions as SQL."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from operator import and_
from typing import Any

import numpy as np

from penreg import checks
from penreg.design import FormulaDesign
from penreg.explain.additive import DesignTerms
from penreg.results.description import Description
from penreg.results.prediction.rows import checked_which
from penreg.results.view import View
from penreg.sql.predictor import LinearPredictor
from penreg.sql.syntax import DIALECTS, Dialect, Sql, case, total

EXPONENT_LIMIT = 700  # PostgreSQL raises an error where a double would overflow or underflow
MOST_NUMBERS = 100_000  # coefficients, over all the expressions


def to_sql(view: View, dialect: str, which: str, offset: Any, unseen: str, all_columns: bool) -> Any:
    about, coefs = view.about, view.coefs_with_absorbed
    sql = Dialect(checks.choice("dialect", dialect, DIALECTS))
    checks.choice("unseen", unseen, ("raise", "missing", "average"))
    which = checked_which(about, which)
    _check_offset(view, offset)
    _check_size(about, coefs, which)
    linear = LinearPredictor(DesignTerms(about.design), sql, view.training_summary.kinds, unseen, offset)
    values, labels = _predictions(view, linear, coefs, which)
    texts = [value.text() for value in linear.guarded(values, checks.flag("all_columns", all_columns))]
    return texts[0] if labels is None else dict(zip(labels, texts, strict=True))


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
        reduce(and_, [matches_or_beats(k, later) for later in range(k + 1, count)]) for k in range(count - 1)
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
    return INVERSE_LINKS[family.link]
