"""What is learned about each variable of a model: its width, or its levels and their coding."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import patsy

from penreg.design.columns import Column, Kind, Level, level_order
from penreg.design.expression import Expression
from penreg.design.functions import Baseline
from penreg.design.limits import MAX_CONTRAST_LEVELS
from penreg.design.messages import listing
from penreg.design.text import check_identifier, check_text, date_error, warn_of_lookalikes


@dataclass(frozen=True)
class Profile:
    """A small summary of a variable's values. Those of partitions add up to that of the whole.

    `counts` gives the rows at each level seen, `weighted` the levels seen with positive weight, and `order`
    the order that a Categorical declares.
    """

    kind: Kind
    width: int = 1
    counts: Counter[Level] | None = None
    weighted: frozenset[Level] = frozenset()
    order: tuple[Level, ...] | None = None

    @classmethod
    def of(cls, column: Column, counted: np.ndarray | None = None) -> Profile:
        if column.kind == "number":
            return _ONE_NUMBER if column.values.ndim == 1 else cls("number", column.values.shape[1])
        levels = column.levels()
        counts: Counter[Level] = Counter()
        for level, count in zip(levels, np.bincount(column.values).tolist(), strict=False):
            if count:
                counts[level] += count
        weighted = counts if counted is None else [levels[code] for code in np.unique(column.values[counted])]
        order = tuple(dict.fromkeys(levels)) if column.kind in ("category", "bool") else None
        return cls(column.kind, 1, counts, frozenset(weighted), order)

    def merge(self, other: Profile, label: str) -> Profile:
        if (self.counts is None) != (other.counts is None) or self.width != other.width:
            raise ValueError(f"{label!r} is not of the same type in every partition. Convert it with astype.")
        if self.counts is None or other.counts is None:
            return self
        order = self.order if self.order == other.order else None
        return Profile(self.kind, 1, self.counts + other.counts, self.weighted | other.weighted, order)

    def levels(self) -> tuple[Level, ...]:
        assert self.counts is not None
        if self.order is None:
            return tuple(sorted(self.counts, key=level_order))
        return tuple(level for level in self.order if level in self.counts or self.kind == "bool")


_ONE_NUMBER = Profile("number")


@dataclass(frozen=True)
class Contrast:
    """A coding other than indicators: a row of numbers for each level."""

    matrix: np.ndarray
    suffixes: tuple[str, ...]


@dataclass(slots=True)
class Factor:
    """A variable, ready to be coded: `width` columns of numbers, or `levels`.

    Levels become indicators, less that of the `reference` where the coding is reduced, unless `contrasts`
    gives the full and the reduced coding.
    """

    expression: Expression
    width: int = 1
    levels: tuple[Level, ...] | None = None
    reference: int = 0
    contrasts: tuple[Contrast, Contrast] | None = None

    def size(self, reduced: bool) -> int:
        if self.levels is None:
            return self.width
        return len(self.contrasts[reduced].suffixes) if self.contrasts else len(self.levels) - reduced

    def labels(self, reduced: bool) -> list[str]:
        label = self.expression.label
        if self.levels is None:
            return [label] if self.width == 1 else [f"{label}[{j}]" for j in range(self.width)]
        if self.contrasts:
            return [label + suffix for suffix in self.contrasts[reduced].suffixes]
        if reduced:
            return [f"{label}[T.{level}]" for j, level in enumerate(self.levels) if j != self.reference]
        return [f"{label}[{level}]" for level in self.levels]

    def encode(self, column: Column) -> np.ndarray:
        """Return numbers, or positions in `levels`."""
        label = self.expression.label
        if self.levels is not None:
            return level_codes(label, self.levels, column)
        values = numbers_of(label, column)
        if values.shape[1:] != (() if self.width == 1 else (self.width,)):
            raise ValueError(
                f"{label} gave {self.width} column(s) in the fit, and another number for these rows."
            )
        return values


def numbers_of(label: str, column: Column) -> np.ndarray:
    """Return a column that has to be numeric, with booleans as 0 and 1."""
    if column.kind in ("number", "bool") or not len(column.values):
        return column.values
    if column.kind == "category" and column.labels.dtype.kind in "fiub":
        return np.asarray(column.labels)[column.values]
    levels = column.levels()
    example = next(
        (level for level in levels if not str(level).replace(".", "").lstrip("-").isdigit()), levels[0]
    )
    raise ValueError(f"{label!r} must be numeric, but holds {example!r}. Convert it to numbers.")


def level_codes(label: str, levels: tuple[Level, ...], column: Column) -> np.ndarray:
    """Return each row's position in `levels`."""
    if column.kind == "number":
        column = column.as_category()
    # A file's few new rows may be read as numbers where the training rows were text, or the reverse.
    positions: dict[Level, int] = {str(level): position for position, level in enumerate(levels)}
    positions.update((level, position) for position, level in enumerate(levels))
    found = column.levels()
    codes = np.array([positions.get(level, positions.get(str(level), -1)) for level in found], np.intp)[
        column.values
    ]
    if len(codes) and codes.min() < 0:
        unseen = [found[code] for code in np.unique(column.values[codes < 0])]
        raise ValueError(
            f"{label!r} has the level {listing(unseen)}, which the fit never saw; it knows "
            f"{listing(levels)}. Drop those rows, recode them or set them to missing."
        )
    return codes


def learn_factor(
    expression: Expression, profile: Profile, contrast: Any = None, *, dotted: bool = False
) -> Factor:
    """Return the factor for values with this profile, refusing those that are probably a mistake."""
    if profile.counts is None:
        return Factor(expression, profile.width)
    label, levels = expression.label, profile.levels()
    if profile.kind == "date":
        raise date_error(expression.columns[0] if not expression.code else label, levels[0])
    if not expression.code and profile.kind == "text":
        check_text(expression.columns[0], profile.counts)
    if dotted:
        check_identifier(expression.columns[0], profile.counts)
    warn_of_lookalikes(label, levels)
    if isinstance(contrast, Baseline):
        first = _position(label, levels, contrast.level)
        return Factor(expression, 1, (levels[first], *levels[:first], *levels[first + 1 :]))
    if contrast is patsy.Treatment:
        contrast = None
    if contrast is not None and not isinstance(contrast, patsy.Treatment):
        return Factor(expression, 1, levels, contrasts=_contrasts(label, levels, contrast))
    reference = getattr(contrast, "reference", None)
    if reference is None:  # rows of zero weight must not choose the reference
        return Factor(
            expression, 1, levels, next((j for j, level in enumerate(levels) if level in profile.weighted), 0)
        )
    if reference not in levels and isinstance(reference, int) and -len(levels) <= reference < len(levels):
        return Factor(expression, 1, levels, reference % len(levels))
    return Factor(expression, 1, levels, _position(label, levels, reference))


def _position(label: str, levels: tuple[Level, ...], level: Any) -> int:
    if level not in levels:
        raise ValueError(f"The reference of {label}, {level!r}, is not among its levels: {listing(levels)}.")
    return levels.index(level)


def _contrasts(label: str, levels: tuple[Level, ...], contrast: Any) -> tuple[Contrast, Contrast]:
    if len(levels) > MAX_CONTRAST_LEVELS:
        raise ValueError(
            f"{label} has {len(levels):,} levels; past {MAX_CONTRAST_LEVELS:,}, use the default coding."
        )
    try:
        contrast = contrast() if callable(contrast) else contrast
        if hasattr(contrast, "code_with_intercept"):
            coded = [
                contrast.code_with_intercept(list(levels)),
                contrast.code_without_intercept(list(levels)),
            ]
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
