"""What explanations need to know of the training rows: means, moments, grids of values and their shares."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from penreg import parallel
from penreg.dask.rows import Part
from penreg.dask.training import Partitioned
from penreg.design import Design, Observations
from penreg.design.curves import Curve
from penreg.design.formula_design import FormulaDesign
from penreg.design.variables import MISSING_LEVEL, Factor, LevelCodes, MissingIndicator
from penreg.explain.components import Component, Components, Inputs, own_column
from penreg.families.exposure import offset_is_exposure
from penreg.fitting.training import InMemory, Training
from penreg.results.view import View
from penreg.tables import times
from penreg.tables.columns import Column, Level, level_order
from penreg.tables.lags import read_lagged

GRID_POINTS = (21, 11, 5)  # for one variable, for two, and for more
MOST_WHOLE_NUMBERS = 101  # a variable on its own lists each of so many, such as ages
MOST_COUNTED = 1000  # distinct numbers; more are thinned to about so many quantiles
MOST_CELLS = 1_000_000
MOST_IN_DATABASE = 1600  # columns of a PostgreSQL table
ROWS_FOR_KIND = 50  # to take ordinary numbers for binary or decimal ones only makes the SQL longer
_NANOSECONDS = 86_400 * 10**9  # in a day


def input_kinds(known: Observations) -> Counter[tuple[str, str]]:
    """Return the name and kind of each input that is not an ordinary number. Partitions' add up.

    A kind is "number", "bool", "text", "duration" or "date". A second word gives a date's time zone, or what
    SQL must allow for in a database's column: text that is "padded" with spaces, or numbers that are all
    "binary" (0 or 1), all short enough to be a single-precision "decimal", or an "integer" past 2^53.
    """
    if isinstance(known.design, FormulaDesign):
        assert known.table is not None
        columns = read_lagged(known.table, known.design.inputs, known.design.lags)[0]
    else:
        names = known.design.variables if len(known.design.variables) <= MOST_IN_DATABASE else []
        first = known.exog[:ROWS_FOR_KIND, : len(names)]
        first = first if isinstance(first, np.ndarray) else first.toarray()
        columns = {name: Column("number", values) for name, values in zip(names, first.T, strict=True)}
    return Counter((name, kind) for name, each in columns.items() if (kind := _kind(each)) != "number")


def _kind(column: Column) -> str:
    if column.kind == "number":
        return _kind_of_numbers(column.values if column.missing is None else column.values[~column.missing])
    if column.kind == "bool" or column.labels.dtype.kind == "b":
        return "bool"
    if column.labels.dtype.kind in "fiu":
        return _kind_of_numbers(np.asarray(column.labels))
    if not times.is_time(column.labels):
        return "text padded" if any(str(label).endswith(" ") for label in column.labels) else "text"
    first = times.as_pandas(column.labels[0])
    return "duration" if times.is_duration(first) else f"date {first.tz or ''}".strip()


def _kind_of_numbers(values: np.ndarray) -> str:
    if ((values == 0) | (values == 1)).all():
        return "number binary"
    if values.dtype.kind != "f":
        return "number integer" if max(int(values.max()), -int(values.min())) >= 2**53 else "number"
    with np.errstate(over="ignore"):
        inexact = values[values.astype(np.float32) != values][:ROWS_FOR_KIND]
        is_short = len(inexact) and (inexact.astype(np.float32).astype(str).astype(float) == inexact).all()
    return "number decimal" if is_short else "number"


def axis_kind(kinds: Mapping[str, str], name: str) -> str:
    """Return a variable's kind, less what only SQL needs."""
    kind = kinds.get(name, "number")
    return kind if kind.startswith("date") else kind.partition(" ")[0]


@dataclass(frozen=True, eq=False)
class Axis:
    """A variable's `levels`, or else a grid of `points`. A time is held as a number of days.

    With both, the levels are those of the predictor at `factor`, and each point is a value that has that
    level. With `has_missing`, a last entry stands for a missing value. With `all_values`, the grid has every
    value that was seen. The entries are `ordered` unless they are names in alphabetical order.
    """

    variable: str
    kind: str
    levels: tuple[Level, ...] | None = None
    points: np.ndarray | None = None
    factor: int | None = None
    has_missing: bool = False
    all_values: bool = False
    ordered: bool = False

    def __len__(self) -> int:
        return len(self._entries()) + self.has_missing

    def _entries(self) -> Any:
        if self.points is None:
            return pd.Index(self.levels, dtype=object)
        if self.kind == "number":
            return pd.Index(self.points)
        spans = pd.to_timedelta(np.round(self.points * 86_400e6).astype("timedelta64[us]"))
        if (times.days(spans[[0, -1]]) != self.points[[0, -1]]).any() and np.abs(self.points).max() < 1e5:
            whole, rest = np.divmod(self.points, 1)  # rounded, an end could fall outside a spline's range
            spans = pd.to_timedelta(
                whole.astype(int) * _NANOSECONDS + np.round(rest * _NANOSECONDS).astype(int)
            )
        if self.kind == "duration":
            return spans
        dates, zone = pd.Timestamp(0, unit="us") + spans, self.kind.removeprefix("date").strip()
        return dates.tz_localize("UTC").tz_convert(zone) if zone else dates

    def values(self) -> pd.Index:
        """Return what a table would hold at each entry."""
        entries = self._entries()
        if not self.has_missing:
            return entries
        if self.points is None:
            return pd.Index([*entries, None], dtype=object)
        return entries.insert(len(entries), np.nan)

    def labels(self) -> pd.Index:
        if self.levels is not None:
            return pd.Index([*self.levels, *[MISSING_LEVEL] * self.has_missing], name=self.variable)
        values = self.values().rename(self.variable)
        whole = values.dtype.kind == "f" and (np.abs(values) < 2**53).all() and not np.any(values % 1)
        return values.astype(np.int64) if whole else values

    def refined(self, count: int) -> Axis:
        """Return a grid with about `count` points, among them these. Levels stay as they are."""
        if self.levels is not None or self.points is None:
            return self
        size = len(self.points)
        places = np.linspace(0, size - 1, (size - 1) * math.ceil(count / size) + 1)
        return replace(self, points=np.interp(places, np.arange(size), self.points), all_values=False)

    def places(self, inputs: Inputs) -> np.ndarray:
        """Return each row's entry: its level, or the nearest point. A row of no weight may have none."""
        column = inputs.column(self.variable)
        if self.levels is None:
            assert self.points is not None
            places = np.searchsorted(self.points[1:] / 2 + self.points[:-1] / 2, _numbers(column))
        else:
            named = column if self.factor is None else _levels_of(inputs, self.factor)
            places = LevelCodes(self.levels).of(replace(named, missing=None))
        return np.maximum(
            places if column.missing is None else np.where(column.missing, len(self) - 1, places), 0
        )


class Cells(NamedTuple):
    """The axes of a component, and each combination's share of the training weight."""

    axes: tuple[Axis, ...]
    shares: np.ndarray


@dataclass(frozen=True)
class ValueCounts:
    """A variable's distinct values on some rows. Those of partitions add up to that of the whole.

    It has either levels, each with a number that gives it; or rising `numbers` with their `counts`.
    """

    has_missing: bool
    levels: Mapping[Level, float] = field(default_factory=dict)
    numbers: np.ndarray = field(default_factory=lambda: np.zeros(0))
    counts: np.ndarray = field(default_factory=lambda: np.zeros(0))
    ordered: bool = False

    @classmethod
    def of(cls, axis: Axis, inputs: Inputs, counted: np.ndarray) -> ValueCounts:
        column = inputs.column(axis.variable)
        known = counted if column.missing is None else counted & ~column.missing
        has_missing, column = bool((known != counted).any()), column.take(known)
        if axis.levels is None:
            return cls._thinned(has_missing, *np.unique(_numbers(column), return_counts=True))
        named = column.as_category() if axis.factor is None else _levels_of(inputs, axis.factor).take(known)
        codes, rows = np.unique(named.values, return_index=True)
        numbers, levels = rows if axis.factor is None else _numbers(column.take(rows)), named.levels()
        found = {levels[code]: number for code, number in zip(codes, numbers, strict=True)}
        return cls(has_missing, found, ordered=column.ordered)

    @classmethod
    def _thinned(cls, has_missing: bool, numbers: np.ndarray, counts: np.ndarray) -> ValueCounts:
        if len(numbers) <= MOST_COUNTED:
            return cls(has_missing, {}, numbers, counts)
        below = np.cumsum(counts)
        by_weight = np.searchsorted(below, np.linspace(0, below[-1], MOST_COUNTED))
        kept = np.union1d(by_weight, np.linspace(0, len(numbers) - 1, 2 * MOST_WHOLE_NUMBERS).astype(int))
        return cls(has_missing, {}, numbers[kept], np.diff(below[kept], prepend=0))

    def __add__(self, other: ValueCounts) -> ValueCounts:
        numbers, places = np.unique(np.append(self.numbers, other.numbers), return_inverse=True)
        counts = np.bincount(places, np.append(self.counts, other.counts))
        return replace(
            self._thinned(self.has_missing or other.has_missing, numbers, counts),
            levels={**other.levels, **self.levels},
            ordered=self.ordered,
        )

    def fill(self, axis: Axis, n_axes: int) -> Axis:
        """Give an axis from `axes_of` its entries."""
        if axis.levels is not None:
            ranks = {level: rank for rank, level in enumerate(axis.levels)}
            levels = sorted(self.levels, key=lambda level: (ranks.get(level, len(ranks)), level_order(level)))
            points = (
                None if axis.factor is None else np.array([self.levels[level] for level in levels], float)
            )
            ordered = self.ordered or axis.kind != "text" or levels != sorted(levels, key=level_order)
            return replace(
                axis, levels=tuple(levels), points=points, has_missing=self.has_missing, ordered=ordered
            )
        count, whole = GRID_POINTS[min(n_axes, 3) - 1], not np.any(self.numbers % 1)
        all_values = len(self.numbers) <= (MOST_WHOLE_NUMBERS if whole and n_axes == 1 else count)
        points = self.numbers if all_values else axis.points
        points = _grid(self.numbers, self.counts, count) if points is None else points
        return replace(axis, points=points, has_missing=self.has_missing, all_values=all_values, ordered=True)


def axes_of(components: Components, component: Component, kinds: Mapping[str, str]) -> list[Axis]:
    """Return the axes that suit a component, still without entries.

    Their levels give only an order, and their points are knots at which the effect may bend.
    """
    axes = []
    for name in component.variables:
        users = {
            position: each
            for position in component.predictors
            if name in (each := components.predictors[position]).expression.columns
            and not isinstance(each, MissingIndicator)
        }
        factors = {position: each for position, each in users.items() if isinstance(each, Factor)}
        axis = Axis(name, axis_kind(kinds, name))
        lone = [each for each in factors.values() if own_column(each)]
        crossed = any(each.expression.code.startswith("interaction(") for each in factors.values())
        if lone or crossed or axis.kind in ("text", "bool"):
            axis = replace(axis, levels=lone[0].levels if lone else ())
        elif factors and len(factors) == len(users) and len({each.levels for each in factors.values()}) == 1:
            position, first = next(iter(factors.items()))
            if len(first.expression.columns) == 1 and not isinstance(first.levels[0], bool):
                axis = replace(axis, levels=first.levels, factor=position)
        elif len(component.variables) == 1 and axis.kind == "number":
            curves = [each for each in users.values() if isinstance(each, Curve) and not each.expression.code]
            axis = replace(
                axis, points=np.unique(np.hstack([each.knots for each in curves])) if curves else None
            )
        axes.append(axis)
    return axes


def grid_inputs(
    components: Components, component: Component, axes: Sequence[Axis]
) -> tuple[Inputs, np.ndarray]:
    """Return the combinations of entries at which a component is defined, and the mask of those."""
    places = np.indices([len(axis) for axis in axes]).reshape(len(axes), -1)
    grid = {axis.variable: axis.values().take(own).array for axis, own in zip(axes, places, strict=True)}
    return Inputs.of_grid(components, grid, list(component.predictors))


def labels_of(axes: Sequence[Axis]) -> pd.Index:
    labels = [axis.labels() for axis in axes]
    return labels[0] if len(axes) == 1 else pd.MultiIndex.from_product(labels)


def cell_weights(axes: Sequence[Axis], inputs: Inputs, weights: np.ndarray) -> np.ndarray | None:
    """Return the weight at each combination of entries, or None if there are too many."""
    shape = [len(axis) for axis in axes]
    if math.prod(shape) > MOST_CELLS:
        return None
    cells = np.ravel_multi_index([axis.places(inputs) for axis in axes], shape)
    return np.bincount(cells, weights, math.prod(shape)).reshape(shape)


def _levels_of(inputs: Inputs, position: int) -> Column:
    factor = inputs.terms.predictors[position]
    assert isinstance(factor, Factor)
    return Column("category", inputs.values(position), None, pd.Index(factor.levels, dtype=object))


def _numbers(column: Column) -> np.ndarray:
    if column.kind == "number":
        return column.values.astype(float)
    labels = times.days(column.labels) if times.is_time(column.labels) else np.asarray(column.labels, float)
    return labels[column.values]


def _grid(numbers: np.ndarray, counts: np.ndarray, count: int) -> np.ndarray:
    """Round numbers, no finer than the data's, that lie closer where the rows do but cover any long tail."""
    ranks = np.cumsum(counts) - counts / 2
    low, middle, high = np.interp([0.1, 0.5, 0.9], ranks / counts.sum(), numbers)
    damped = np.arcsinh((numbers - middle) / (width := high - low or numbers[-1] - numbers[0]))
    blend = sum((each - each[0]) / (each[-1] - each[0]) for each in (ranks, damped))
    points = middle + width * np.sinh(np.interp(np.linspace(0, 2, count), blend, damped))
    spacings = np.minimum(np.diff(points)[1:], np.diff(points)[:-1])
    recorded = _decimals(numbers)
    inner = []
    for point, spacing in zip(points[1:-1].tolist(), spacings.tolist(), strict=True):
        if spacing > 0:
            digits = -math.floor(math.log10(0.9 * spacing))  # a step under the spacing keeps the points apart
            digits = min(digits, recorded)
            halves = spacing > 5.5 * 10.0**-digits
            inner.append(round(round(2 * point, digits - 1) / 2 if halves else point, digits))
    return np.unique(np.clip([numbers[0], *inner, numbers[-1]], numbers[0], numbers[-1]))


def _decimals(numbers: np.ndarray) -> int:
    """How many the numbers were recorded with, allowing for float32's rounding; else more than matter."""
    singles = (numbers.astype(np.float32) == numbers).all()
    stored = numbers.astype(np.float32 if singles else float)
    return next((k for k in range(7) if (numbers.round(k).astype(stored.dtype) == stored).all()), 400)


MOST_AT_ONCE = 1 << 22  # coefficients, for a run of fits

Visit = Callable[[Inputs, np.ndarray], Any]


class TrainingSummary:
    """Each statistic is worked out on first use, and serves every lambda. A saved fit has no `training`."""

    def __init__(self, design: Design, training: Training | None) -> None:
        self.design, self.training = design, training

    @staticmethod
    def of(view: View) -> TrainingSummary:
        return view.fit.kept("training_summary", lambda: TrainingSummary(view.about.design, view.training))

    @cached_property
    def known_cells(self) -> dict[Component, Cells | None]:
        return {}

    @cached_property
    def components(self) -> Components:
        design, training = self.design, self.training
        has_offset = design.needs_offset or (
            isinstance(design, FormulaDesign) and bool(design.offsets or design.offset_column)
        )
        components = Components(design, bool(has_offset and training and offset_is_exposure(training.family)))
        weight, sums = self._total(components, _sums)
        components.means = sums / weight
        return components

    @cached_property
    def kinds(self) -> dict[str, str]:
        """The `input_kinds`, which a design does not record. If partitions differ, the last sorted wins."""
        return {} if self.training is None else dict(sorted(self._over_rows(input_kinds)))

    def moments(self, lambdas: np.ndarray, coefs: sp.csr_array) -> dict[Component, np.ndarray]:
        """Each selected component's mean and SD, as fits by 2 by outputs. Single columns need neither.

        `coefs` has a row for each fit, with each column's outputs side by side.
        """
        components = self.components
        ever_selected = np.zeros(coefs.shape[1], dtype=bool)
        ever_selected[coefs.indices] = True
        single = {term for each in components.single_columns for term in each.terms}
        width = max(components.starts[-1], 1)
        terms = set(components.selected(ever_selected.reshape(width, -1)).tolist()) - single
        wanted = [each for each in components.all if not terms.isdisjoint(each.terms)]
        if not wanted:
            return {}
        weight, sums = self._total(
            components, partial(_moments, sorted(terms), [c.name for c in wanted], coefs)
        )
        sums /= weight
        sums[:, :, 1] = np.sqrt(np.maximum(sums[:, :, 1] - sums[:, :, 0] ** 2, 0))
        return dict(zip(wanted, sums, strict=True))

    def cells(self, wanted: Sequence[Component]) -> list[Cells | None]:
        """Each component's axes and shares. None if they are too many, or a saved fit left them out."""
        components, known = self.components, self.known_cells
        if self.training is not None and (new := [each for each in wanted if each not in known]):
            blank = [axes_of(components, each, self.kinds) for each in new]
            distinct = {_key(axis): axis for axes in blank for axis in axes}
            counts = dict(
                zip(
                    distinct,
                    self._total(components, partial(_value_counts, [*distinct.values()])),
                    strict=True,
                )
            )
            filled = [tuple(counts[_key(axis)].fill(axis, len(axes)) for axis in axes) for axes in blank]
            weights = self._total(components, partial(_cell_weights, filled))
            for each, axes, own in zip(new, filled, weights, strict=True):
                known[each] = None if own is None else Cells(axes, own / own.sum())
        return [known.get(each) for each in wanted]

    def _total(self, components: Components, visit: Visit) -> Any:
        return self._over_rows(partial(_visit, components, visit))

    def _over_rows(self, function: Callable[[Observations], Any]) -> Any:
        """Its value on the rows in memory, or its sum over partitions in one pass."""
        if isinstance(self.training, InMemory):
            return function(self.training.observations)
        if isinstance(self.training, Partitioned):
            return self.training.rows().over_parts(partial(_on_part, function))
        raise ValueError(
            "Effects are centred on the training rows, and this saved fit holds nothing about them, as none "
            "saved by penreg 1.0 does. Fit the model again."
        )


def _key(axis: Axis) -> tuple[Any, ...]:
    return axis.variable, axis.levels is None, axis.factor


def _visit(components: Components, visit: Visit, known: Observations) -> Any:
    weights = np.ones(len(known.index)) if known.weights is None else known.weights
    with np.errstate(all="ignore"):
        if components.by_exposure and known.offset is not None:
            weights = weights * np.exp(known.offset)
        return visit(Inputs.of_training(components, known), weights)


def _on_part(function: Callable[[Observations], Any], part: Part) -> Any:
    return function(part.observations)


def _sums(inputs: Inputs, weights: np.ndarray) -> tuple[float, np.ndarray]:
    assert isinstance(inputs.terms, Components)
    return weights.sum(), inputs.terms.sums(inputs, weights)


def _moments(
    terms: list[int], names: list[str], coefs: sp.csr_array, inputs: Inputs, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    components = inputs.terms
    assert isinstance(components, Components)
    width, places = components.starts[-1], {name: place for place, name in enumerate(names)}
    outputs = coefs.shape[1] // width
    sums = np.zeros((len(names), coefs.shape[0], 2, outputs))
    for run in parallel.spans(coefs.shape[0], max(MOST_AT_ONCE // coefs.shape[1], 1)):
        stacked = coefs[run].toarray().reshape(-1, width, outputs).transpose(1, 0, 2).reshape(width, -1)
        for component, parts in components.parts(stacked, terms)[1].items():
            both = components.power_sums(parts, inputs, weights)
            sums[places[component.name], run] = both.reshape(2, -1, outputs).transpose(1, 0, 2)
    return weights.sum(), sums


def _value_counts(axes: list[Axis], inputs: Inputs, weights: np.ndarray) -> tuple[ValueCounts, ...]:
    return tuple(ValueCounts.of(axis, inputs, weights > 0) for axis in axes)


def _cell_weights(filled: list[tuple[Axis, ...]], inputs: Inputs, weights: np.ndarray) -> tuple[Any, ...]:
    return tuple(cell_weights(axes, inputs, weights) for axes in filled)
