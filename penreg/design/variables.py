"""The variables that terms multiply: numbers, factors and their contrasts, and missing indicators."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import patsy

from penreg.design.frame import ModelFrame
from penreg.design.records import (
    Context,
    MalformedRecord,
    expect,
    expect_list,
    expect_numbers,
    expression_record,
    read_expression,
    read_levels,
)
from penreg.formula.expression import Expression, as_column, column_label
from penreg.formula.levels import Relevel
from penreg.formula.limits import MAX_CONTRAST_LEVELS
from penreg.messages import listing, shown
from penreg.tables import misreads
from penreg.tables.columns import Column, Kind, Level, level_order, numbers_of


@dataclass(frozen=True)
class ValueSummary:
    """A small summary of a variable's values. Those of partitions add up to that of the whole.

    `counts` gives the rows at each level seen, `weights` their total weight, and `order` the order that a
    Categorical declares. `missing_weight` is that of the rows that lack a factor's value, if any were kept.
    """

    kind: Kind
    width: int = 1
    counts: Counter[Level] | None = None
    weights: Counter[Level] = field(default_factory=Counter)
    order: tuple[Level, ...] | None = None
    missing_weight: float | None = None

    @classmethod
    def of(cls, column: Column, weights: np.ndarray | None = None) -> ValueSummary:
        if column.kind == "number":
            return _ONE_NUMBER if column.values.ndim == 1 else cls("number", column.values.shape[1])
        levels = column.levels()
        counts = _totals(levels, np.bincount(column.values))
        totals = counts if weights is None else _totals(levels, np.bincount(column.values, weights))
        order = tuple(dict.fromkeys(levels)) if column.kind in ("category", "bool") else None
        return cls(column.kind, 1, counts, totals, order)

    def merge(self, other: ValueSummary, label: str) -> ValueSummary:
        if (self.counts is None) != (other.counts is None) or self.width != other.width:
            raise ValueError(f"{label!r} is not of the same type in every partition. Convert it with astype.")
        if self.counts is None or other.counts is None:
            return self
        order = self.order if self.order == other.order else None
        return ValueSummary(self.kind, 1, self.counts + other.counts, self.weights + other.weights, order)

    def levels(self) -> tuple[Level, ...]:
        assert self.counts is not None
        if self.order is None:
            return tuple(sorted(self.counts, key=level_order))
        return tuple(level for level in self.order if level in self.counts or self.kind == "bool")


_ONE_NUMBER = ValueSummary("number")


def _totals(levels: list[Level], amounts: np.ndarray) -> Counter[Level]:
    totals: Counter[Level] = Counter()
    for level, amount in zip(levels, amounts.tolist(), strict=False):
        if amount:
            totals[level] += amount
    return totals


@dataclass(slots=True)
class Variable(ABC):
    """An expression, with what was learned about how to turn its values into columns.

    It is `shaped` if the fit chooses its columns. `monotone` is 1 or -1 if its effect must rise or fall.
    """

    expression: Expression
    shaped = False
    monotone = 0

    def signs(self, reduced: bool) -> Any:
        """Return the sign to which each column's coefficient is held, or 0; or one for all of them."""
        return self.monotone

    @abstractmethod
    def size(self, reduced: bool) -> int:
        """The number of its columns. A factor's `reduced` coding leaves out what an intercept spans."""

    @abstractmethod
    def labels(self, reduced: bool) -> list[str]: ...

    @abstractmethod
    def values(self, frame: ModelFrame, unseen: str | None = None) -> np.ndarray:
        """Return a number or a row of them for each row, or a factor's codes. `unseen` is for new rows."""

    @abstractmethod
    def of_row(self, columns: Mapping[str, Column]) -> Any:
        """Return the numbers or the code of one complete row; None, or any error, if it needs `values`."""

    @abstractmethod
    def record(self) -> Any: ...

    @classmethod
    @abstractmethod
    def from_record(cls, record: dict[str, Any], context: Context) -> Variable: ...


@dataclass(slots=True)
class Numeric(Variable):
    """`width` columns of numbers, used as they are."""

    width: int = 1

    def size(self, reduced: bool) -> int:
        return self.width

    def labels(self, reduced: bool) -> list[str]:
        label = self.expression.label
        return [label] if self.width == 1 else [f"{label}[{j}]" for j in range(self.width)]

    def values(self, frame: ModelFrame, unseen: str | None = None) -> np.ndarray:
        return self._numbers(frame.value(self.expression)) if len(frame) else np.zeros(0)

    def of_row(self, columns: Mapping[str, Column]) -> Any:
        value = self.expression.compute(columns)
        if type(value) is not np.ndarray or value.dtype.kind != "f":
            column = as_column(value, self.expression.label)
            value = self._numbers(column) if column.missing is None else np.empty(0)
        return value[0] if value.shape in ((1,) * (self.width == 1), (1, self.width)) else None

    def _numbers(self, column: Column) -> np.ndarray:
        label = self.expression.label
        values = numbers_of(label, column)
        if values.shape[1:] != (() if self.width == 1 else (self.width,)):
            raise ValueError(
                f"{label} gave {self.width} column(s) in the fit, and another number for these rows."
            )
        return values

    def record(self) -> Any:
        if not self.expression.code:
            return self.expression.columns[0]
        return expression_record(self.expression) | {"width": self.width}

    @classmethod
    def from_record(cls, record: dict[str, Any], context: Context) -> Variable:
        expression = read_expression(record, context)
        if expect(record.get("width"), int, "width") < 1:
            raise MalformedRecord("a width is not positive")
        return cls(expression, record["width"])


@dataclass(slots=True)
class MissingIndicator(Variable):
    """It is 1 in the rows where a column was imputed."""

    @classmethod
    def of(cls, column: str) -> MissingIndicator:
        return cls(replace(Expression.of_column(column), label=indicator_label(column)))

    def size(self, reduced: bool) -> int:
        return 1

    def labels(self, reduced: bool) -> list[str]:
        return [self.expression.label]

    def values(self, frame: ModelFrame, unseen: str | None = None) -> np.ndarray:
        return frame.imputed.get(self.expression.columns[0], np.zeros(len(frame), dtype=bool))

    def of_row(self, columns: Mapping[str, Column]) -> Any:
        return 0.0

    def record(self) -> Any:
        return {"missing_indicator": self.expression.columns[0]}

    @classmethod
    def from_record(cls, record: dict[str, Any], context: Context) -> Variable:
        return cls.of(expect(record["missing_indicator"], str, "missing_indicator"))


def indicator_label(column: str) -> str:
    return f"{column_label(column)}[missing]"


@dataclass(frozen=True)
class Contrast:
    """A coding other than indicators: a row of numbers for each level."""

    matrix: np.ndarray
    suffixes: tuple[str, ...]

    def record(self) -> dict[str, Any]:
        return {"matrix": self.matrix.tolist(), "suffixes": list(self.suffixes)}

    @classmethod
    def from_record(cls, record: Any, n_levels: int) -> Contrast:
        suffixes = expect_list(expect(record, dict, "a contrast").get("suffixes"), str, "suffixes")
        rows = expect(record.get("matrix"), list, "matrix")
        if len(rows) != n_levels:
            raise MalformedRecord("a contrast does not have a row for each level")
        matrix = [expect_numbers(row, len(suffixes), "a row of a contrast") for row in rows]
        return cls(np.array(matrix), tuple(suffixes))


def make_contrasts(label: str, levels: tuple[Level, ...], contrast: Any) -> tuple[Contrast, Contrast]:
    """Return the full and the reduced coding."""
    if len(levels) > MAX_CONTRAST_LEVELS:
        raise ValueError(
            f"{label} has {len(levels):,} levels; past {MAX_CONTRAST_LEVELS:,}, use the default coding."
        )
    try:
        contrast = contrast() if callable(contrast) else contrast
        if hasattr(contrast, "code_with_intercept"):
            coded = [contrast.code_with_intercept([*levels]), contrast.code_without_intercept([*levels])]
        elif isinstance(contrast, patsy.ContrastMatrix):
            coded = [contrast] * 2
        else:
            matrix = np.array(contrast, dtype=float, ndmin=2)
            coded = [patsy.ContrastMatrix(matrix, [f"[custom{j}]" for j in range(matrix.shape[1])])] * 2
    except (patsy.PatsyError, TypeError, ValueError) as error:
        raise ValueError(
            f"Cannot use the contrast of {label}: {error}. Give Treatment, Sum, Helmert, Diff, Poly or a "
            "matrix."
        ) from None
    if any(len(each.matrix) != len(levels) or not np.isfinite(each.matrix).all() for each in coded):
        raise ValueError(
            f"The contrast of {label} needs a row of finite numbers for each of {listing(levels)}."
        )
    full, reduced = (
        Contrast(np.array(each.matrix, dtype=float), tuple(each.column_suffixes)) for each in coded
    )
    return full, reduced


MISSING_LEVEL = "(missing)"
# Codes besides the positions of levels: for the weighted mean of all levels, and for none of them.
AVERAGE, UNSEEN = -1, -2
UNSEEN_ADVICE = (
    'Pass unseen="missing" to get NaN for such rows, or unseen="average" for the mean effect of the levels.'
)


class LevelCodes(dict[Level, int]):
    """The position of each level.

    A file's few new rows may be read as numbers where the training rows were text, or the reverse. And a
    level such as 0.1 may come as float32 in one table and as float64 in the other.
    """

    def __init__(self, levels: Sequence[Level]) -> None:
        super().__init__((str(level), position) for position, level in enumerate(levels))
        self.update((level, position) for position, level in enumerate(levels))
        self.levels = levels

    def __missing__(self, level: Level) -> int:
        if isinstance(level, float) and abs(level) < 1e38:
            single = np.float32(level)
            widened, typed = float(single), float(str(single))
            if level in (widened, typed) and (other := typed if level == widened else widened) in self:
                return self[other]
        return self.get(str(level), UNSEEN)

    def __reduce__(self) -> tuple[Any, ...]:
        return LevelCodes, (self.levels,)

    def of(self, column: Column) -> np.ndarray:
        """Return each row's code. One that a function gave no level is UNSEEN too."""
        if column.kind == "number":
            column = column.as_category()
        return np.array([*map(self.__getitem__, column.levels()), UNSEEN], np.intp)[column.values]

    def checked(self, label: str, column: Column, unseen: str | None = None) -> np.ndarray:
        """Return each row's code, and treat an unseen level as asked. None is for training rows."""
        codes = self.of(column)
        if not len(codes) or codes.min() >= 0 or unseen == "missing":
            return codes
        if unseen == "average":
            return np.maximum(codes, AVERAGE)
        advice = UNSEEN_ADVICE if unseen else "Drop those rows or recode them."
        if column.reason:
            raise ValueError(f"Cannot compute {label}: {column.reason}. {advice}")
        column = column.as_category()
        found = column.levels()
        new = [found[code] for code in np.unique(column.values[codes < 0])]
        raise ValueError(
            f"{label!r} has the level{'s' * (len(new) > 1)} {listing(new)}, which the fit never saw; "
            f"it knows {listing(self.levels)}. {advice}"
        )


def stratum_codes(
    label: str, levels: Sequence[Level], column: Column, unseen: str | None = None
) -> np.ndarray:
    codes = LevelCodes(levels).checked(label, column, unseen and "missing")
    if unseen != "missing" and (codes < 0).any():
        value = column.take(np.flatnonzero(codes < 0)[:1]).series().iloc[0]
        raise ValueError(
            f"{label!r} has the stratum {shown(value)}, which the fit never saw; it knows {listing(levels)}. "
            'Each has its own baseline hazard, so there is no average. Pass unseen="missing", or recode '
            "those rows."
        )
    return codes


@dataclass(slots=True)
class Factor(Variable):
    """Levels become indicators, less that of the `reference` where the coding is reduced.

    With no `reference` it is never reduced. `contrasts` gives another full and reduced coding. `shares` are
    the levels' parts of the training weight, times any exposure; a design saved by release 1.0.0 lacks them.
    """

    levels: tuple[Level, ...]
    reference: int | None = 0
    contrasts: tuple[Contrast, Contrast] | None = None
    shares: np.ndarray | None = None
    codes: LevelCodes = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.codes = LevelCodes(self.levels)

    def size(self, reduced: bool) -> int:
        return len(self.contrasts[reduced].suffixes) if self.contrasts else len(self.levels) - reduced

    def labels(self, reduced: bool) -> list[str]:
        label = self.expression.label
        if self.contrasts:
            return [label + suffix for suffix in self.contrasts[reduced].suffixes]
        if reduced:
            return [f"{label}[T.{level}]" for j, level in enumerate(self.levels) if j != self.reference]
        return [f"{label}[{level}]" for level in self.levels]

    def average(self, reduced: bool) -> np.ndarray:
        """Return the weighted mean of its columns over the training rows."""
        if self.shares is None:
            raise ValueError(
                f"The average level of {self.expression.label!r} needs each level's share of the training "
                'rows, which a file saved by penreg 1.0.0 does not hold. Fit again, or pass unseen="missing".'
            )
        if self.contrasts:
            return self.shares @ self.contrasts[reduced].matrix
        return np.delete(self.shares, [self.reference] if reduced and self.reference is not None else [])

    def values(self, frame: ModelFrame, unseen: str | None = None) -> np.ndarray:
        expression, known = self.expression, None
        if not expression.code or expression.names_levels:
            frame, known = frame.observed(expression.columns)
        codes = np.zeros(0, dtype=np.intp)
        if len(frame):  # no function is called on an empty set of rows
            column = frame.value(expression, lenient=bool(unseen))
            codes = self.codes.checked(expression.label, column, unseen)
        if known is None:
            return codes
        # A factor that was complete in training has no level for missing values, and the average stands in.
        all_codes = np.full(len(known), self.codes.get(MISSING_LEVEL, AVERAGE))
        all_codes[known] = codes
        return all_codes

    def of_row(self, columns: Mapping[str, Column]) -> Any:
        value = self.expression.compute(columns)
        if type(value) is np.ndarray and value.dtype.kind == "b":
            return self.codes.get(value.item())
        code = self.codes.of(as_column(value, self.expression.label)).item()
        return None if code < 0 else code

    def record(self) -> Any:
        record = expression_record(self.expression) | {"levels": list(self.levels)}
        if self.shares is not None:
            record["shares"] = self.shares.tolist()
        if self.contrasts is None:
            return record | {"reference": self.reference}
        return record | {"full": self.contrasts[0].record(), "reduced": self.contrasts[1].record()}

    @classmethod
    def from_record(cls, record: dict[str, Any], context: Context) -> Factor:
        factor = cls(read_expression(record, context), read_levels(record.get("levels")))
        count = len(factor.levels)
        if "shares" in record:
            factor.shares = expect_numbers(record["shares"], count, "shares")
        if "full" in record:
            full, reduced = (Contrast.from_record(record.get(key), count) for key in ("full", "reduced"))
            factor.contrasts = full, reduced
            return factor
        factor.reference = record.get("reference", -1)
        if factor.reference is not None and not 0 <= expect(factor.reference, int, "reference") < count:
            raise MalformedRecord("a reference is not one of the levels")
        return factor


def learn_factor(
    expression: Expression, summary: ValueSummary, contrast: Any = None, coding: str = "treatment"
) -> Factor:
    """Return the factor for values with this summary. A `contrast` of its own overrides the `coding`."""
    assert summary.counts is not None
    label, levels, weights = expression.label, summary.levels(), summary.weights
    name = label if expression.code else expression.columns[0]
    misreads.check_factor(name, summary.kind, summary.counts, is_column=not expression.code)
    misreads.warn_of_lookalikes(label, levels)
    if summary.missing_weight is not None:
        levels = tuple(dict.fromkeys([*levels, MISSING_LEVEL]))
        weights = weights + Counter({MISSING_LEVEL: summary.missing_weight})
    if isinstance(contrast, Relevel):
        first = _position(label, levels, contrast.level)
        levels = (levels[first], *levels[:first], *levels[first + 1 :])
    shares = np.array([weights[level] for level in levels], dtype=float)
    factor = Factor(expression, levels, shares=shares / (shares.sum() or 1))
    if isinstance(contrast, Relevel):
        return factor
    reference = getattr(contrast, "reference", None)
    if contrast is None and coding == "levels":
        factor.reference = None
    elif not (contrast is None or contrast is patsy.Treatment or isinstance(contrast, patsy.Treatment)):
        factor.contrasts = make_contrasts(label, levels, contrast)
    elif reference is None:  # rows of zero weight must not choose the reference
        factor.reference = next(iter(np.flatnonzero(shares).tolist()), 0)
    elif reference not in levels and isinstance(reference, int) and -len(levels) <= reference < len(levels):
        factor.reference = reference % len(levels)
    else:
        factor.reference = _position(label, levels, reference)
    return factor


def _position(label: str, levels: tuple[Level, ...], level: Any) -> int:
    if level not in levels:
        raise ValueError(f"The reference of {label}, {level!r}, is not among its levels: {listing(levels)}.")
    return levels.index(level)
