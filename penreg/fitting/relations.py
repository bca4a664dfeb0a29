"""How the rows are related: as `cluster=` and `time=` say, or as the formula already implies."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from penreg.dataset import Labels, Relations
from penreg.design import Design, FormulaDesign, Observations, period_order
from penreg.tables.lags import Lag

FEWEST_UNITS = 5  # an absorbed factor with fewer levels, such as sex, is a covariate and not a unit
FEWEST_SETS, LARGEST_SETS = 10, 30  # strata are matched sets if there are so many, of at most this mean size
YEARS = 1800, 2200


class RowLabels:
    """Reads labels for the rows `used`, which are positions among the complete ones."""

    def __init__(self, observations: Observations, used: np.ndarray) -> None:
        self.observations, self.used = observations, used

    def codes(self, name: str, noun: str, given: Any) -> tuple[np.ndarray, list[Any]]:
        """From a column's name or a label for each row, to codes and the sorted labels."""
        codes, names = pd.factorize(self._complete(name, noun, given).series().to_numpy(), sort=True)
        return codes.astype(np.int64), names.tolist()

    def labels(self, name: str, noun: str, given: Any) -> Labels:
        return Labels(given if isinstance(given, str) else name, self.codes(name, noun, given)[0])

    def clusters(self, given: Any) -> tuple[Labels, ...]:
        """From one name or vector of labels, or two. False says that the rows are independent."""
        if given is False:
            return ()
        if isinstance(given, pd.DataFrame):
            parts = [column for _, column in given.items()]
        elif isinstance(given, np.ndarray) and given.ndim == 2:
            parts = list(given.T)
        elif isinstance(given, list | tuple) and 0 < len(given) < min(len(self.observations.kept), 10):
            parts = list(given) if all(isinstance(each, str) or np.ndim(each) for each in given) else [given]
        else:
            parts = [given]
        if len(parts) > 2:
            raise ValueError(f"cluster takes one column or two, but got {len(parts)}.")
        found = tuple(self.labels("cluster" + " 2" * k, "cluster", each) for k, each in enumerate(parts))
        for each in found:
            if each.size < 2:
                raise ValueError(f"{each.name} puts every row in the same cluster; at least two are needed.")
        return found

    def periods(self, given: Any) -> Labels:
        name = given if isinstance(given, str) else "time"
        periods = Labels(name, period_order(name, self._complete("time", "period", given)))
        if periods.size < 2:
            raise ValueError(f"{name} puts every row in the same period; at least two are needed.")
        return periods

    def _complete(self, name: str, noun: str, given: Any) -> Any:
        column = self.observations.per_row(name, given)
        if column.missing is not None and (missing := column.missing[self.used]).any():
            row = self.observations.index[self.used[np.argmax(missing)]]
            raise ValueError(f"{name} has no {noun} label for row {row}. Label it, or drop the row.")
        return column.take(self.used)

    def relations(self, cluster: Any, time: Any) -> Relations:
        design = self.observations.design
        cluster = (list(design.clusters) or None) if cluster is None else cluster
        units = self._lag_units()
        periods = self.periods(time) if time is not None else self._lag_order(units)
        clusters = self._implied(units, time) if cluster is None else self.clusters(cluster)
        for name, lag in lags_of(design).items() if cluster is not None and clusters else ():
            if not (lag.by or lag.time):
                raise ValueError(
                    f"{name} would reach from one cluster of {clusters[0].name!r} into the next. Name the "
                    "panel's unit in the lag's by=. If the rows are one series, give the model time=."
                )
        # Folds cut across the clusters whose own effects the model estimates, or it could not estimate them.
        whole = (each for each in clusters if not self._has_effects(each))
        together = None if periods else next(whole, None)
        # A conditional likelihood compares the rows of a set, and one period leaves it nothing to compare.
        sets = self._conditioned()
        if sets and (periods.size <= 2 if periods else sets.size >= FEWEST_SETS):
            together = next((each for each in clusters if _is_nested(sets, each)), sets)
        return Relations(clusters, together, periods)

    def _conditioned(self) -> Labels | None:
        known = self.observations
        if known.strata is not None and known.design.strata_levels is None:
            return _recoded("strata", known.strata[self.used])
        if known.absorbed is None or (unit := known.absorbed.conditioned) is None:
            return None
        return _recoded(known.design.absorbed[unit].expression.label, known.absorbed.codes[self.used, unit])

    def _absorbed(self, random: bool) -> Iterator[tuple[Any, Labels]]:
        known = self.observations
        for k, factor in enumerate(known.design.absorbed):
            assert known.absorbed is not None
            if ((label := factor.expression.label) in known.design.random) == random:
                yield factor, _recoded(label, known.absorbed.codes[self.used, k])

    def _implied(self, lag_units: Labels | None, time: Any) -> tuple[Labels, ...]:
        """Random intercepts, matched sets, the series of a lag, or the absorbed unit."""
        if random := [labels for _, labels in self._absorbed(random=True)]:
            # Of nested factors, the outer one holds all the dependence.
            outer = (a for a in random if not any(a.size > b.size and _is_nested(a, b) for b in random))
            return (max(outer, key=lambda each: each.size),)
        if (strata := self.observations.strata) is not None:
            sets = _recoded("strata", strata[self.used])
            sizes = np.bincount(sets.codes)
            sizes = sizes[sizes > 1]  # a row alone is compared with none
            if len(sizes) >= FEWEST_SETS and sizes.mean() <= LARGEST_SETS:
                return (sets,)
        named = (time,) if isinstance(time, str) else None
        units = [lag_units] if lag_units else []
        units = units or [
            labels
            for factor, labels in self._absorbed(random=False)
            if factor.expression.columns != named and not _are_periods(factor.levels)
        ]
        unit = max(units, key=lambda each: each.size, default=None)
        return (unit,) if unit and unit.size >= FEWEST_UNITS else ()

    def _has_effects(self, clusters: Labels) -> bool:
        fixed = (labels for _, labels in self._absorbed(random=False))
        named = clusters.name in self.observations.design.variables
        return named or any(_is_nested(each, clusters) for each in fixed)

    def _lag_units(self) -> Labels | None:
        """The series that the lags run along, if there are several."""
        by = next((lag.by for lag in lags_of(self.observations.design).values() if lag.by), None)
        if by is None:
            return None
        columns = [self.observations.per_row(name, name).values[self.used] for name in by]
        return Labels(":".join(by), pd.MultiIndex.from_arrays(columns).factorize()[0].astype(np.int64))

    def _lag_order(self, units: Labels | None) -> Labels | None:
        """Without a time column, a lag says that each series is in the order of the rows."""
        if not lags_of(self.observations.design):
            return None
        steps = self.used if units is None else pd.Series(self.used).groupby(units.codes).rank("dense")
        return _recoded("row order", np.asarray(steps, dtype=np.int64))


def lags_of(design: Design) -> Mapping[str, Lag]:
    return design.lags if isinstance(design, FormulaDesign) else {}


def _recoded(name: str, codes: np.ndarray) -> Labels:
    return Labels(name, codes).subset(slice(None))


def _is_nested(inner: Labels, outer: Labels) -> bool:
    """Whether the rows of each inner label all have the same outer one."""
    outer_of = np.zeros(inner.size, dtype=np.int64)
    outer_of[inner.codes] = outer.codes
    return bool((outer_of[inner.codes] == outer.codes).all())


def _are_periods(levels: tuple[Any, ...]) -> bool:
    """Whether the levels are calendar years or dates."""
    if all(isinstance(each, int | float) for each in levels):
        return YEARS[0] <= min(levels) and max(levels) <= YEARS[1]
    return bool(pd.Series(levels, dtype=str).str.match(r"\d{4}-?(\d\d\b|Q\d)").all())
