"""Folds of partitioned rows. Each partition works out its own rows' folds, and every pass serves them all."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg import parallel
from penreg.dask.partitions import Partitions
from penreg.dask.rows import ROWS_CHANGED, Part, PartitionedRows, sum_over
from penreg.design import Level, Table, level_order, read_vector
from penreg.fitting.folds import ONE_FOLD, FoldPlan, Folds, assign_folds
from penreg.matrices.moments import Moments
from penreg.solver import passes
from penreg.solver.objective import prefers_moments

MOST_FOLDS = 100
MOST_MOMENT_ENTRIES = 1 << 28  # of all the folds together: 2 GB, which ten folds never reach

# The folds that occur in a partition, and each row's position among them.
Labeller = Callable[[Part], tuple[Sequence[Level], np.ndarray]]


def at_random(count: int, seed: int, part: Part) -> tuple[Sequence[Level], np.ndarray]:
    generator = np.random.default_rng([seed, part.number])
    codes = assign_folds(part.dataset.family.fold_strata(part.dataset.y), count, generator)
    # Always starting at fold 0 would give it the spare row of every partition.
    return range(count), (codes + generator.integers(count)) % count


def labelled(column: str | None, part: Part) -> tuple[Sequence[Level], np.ndarray]:
    """By a column of the table, or else by the values given as `cv`."""
    seen, data = part.observations, part.chunk["data"]
    values = part.chunk["cv"] if column is None else Table(data).series(column)
    has_index = isinstance(data, pd.DataFrame)
    labels = read_vector("cv", values, data.index if has_index else pd.RangeIndex(len(seen.kept)), has_index)
    positions = np.flatnonzero(seen.weights) if seen.weights is not None else np.arange(len(seen.index))
    used = np.flatnonzero(seen.kept)[positions]
    if labels.missing is not None and labels.missing[used].any():
        row = seen.index[positions[np.argmax(labels.missing[used])]]
        raise ValueError(f"cv has no fold label for row {row}. Label it, or drop the row.")
    labels = labels.take(used).as_category()
    occurring, codes = np.unique(labels.values, return_inverse=True)
    levels = labels.levels()
    return [levels[code] for code in occurring], codes


def check_count(count: int, moment_width: int) -> None:
    most = min(MOST_FOLDS, MOST_MOMENT_ENTRIES // max(moment_width, 1) ** 2)
    if count > most:
        raise ValueError(
            f"cv makes over {most} folds, the most that Dask data of this width allows. Use fewer."
        )


class ByFold(dict[Level, Any]):
    """Sums by fold. A fold may be absent from some partitions."""

    def __add__(self, other: ByFold) -> ByFold:
        result = ByFold({name: parallel.add(self.get(name), other.get(name)) for name in self | other})
        check_count(len(result), 0)
        return result


class FoldSum(NamedTuple):
    """A sum over a fold's held-out rows, or over all the others."""

    fold: Level
    held_out: bool
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class PartitionedFolds(Folds):
    """Making them takes one pass, which finds the folds and, for squared error, all their moments."""

    def __init__(self, rows: PartitionedRows, partitions: Partitions, label: Labeller, scoring: str) -> None:
        self.rows, self.partitions, self.label = rows, partitions, label
        with_moments = prefers_moments(rows)
        self.checksums, self._moments = rows.over_parts(partial(_first_pass, label, with_moments), partitions)
        self.names = sorted(self.checksums, key=level_order)
        self._needs_passes = not with_moments or scoring != "deviance"

    def training(self, fold: int) -> FoldRows:
        return FoldRows(self, fold, held_out=False)

    def held_out(self, fold: int) -> FoldRows:
        return FoldRows(self, fold, held_out=True)

    def moments(self, copies: int) -> Sequence[Moments]:
        if self._moments is None:
            return ()
        moments, self._moments = self._moments, None  # they can be large, so they are not held twice
        centre = moments[self.names[0]].centre
        with np.errstate(all="ignore"):  # sums that are not finite are reported later
            return [moments.pop(name).about(centre) for name in self.names]

    def each(self, function: Callable[[int], Any]) -> Iterable[Any]:
        if not self._needs_passes:
            return parallel.each(function, range(len(self.names)))
        self.lockstep = Lockstep(len(self.names), self._one_pass)
        return self.lockstep.run(function)

    def _one_pass(self, requests: dict[int, FoldSum]) -> dict[int, Any]:
        visit = partial(_fold_sums, self.label, list(requests.values()))
        checksums, sums = self.rows.over_parts(visit, self.partitions)
        if not all(
            np.allclose(checksums.get(name, 0), self.checksums[name], 1e-10, 0) for name in self.names
        ):
            raise ValueError(ROWS_CHANGED)
        return dict(zip(requests, sums, strict=True))


@dataclass(frozen=True)
class PartitionedFoldPlan(FoldPlan):
    partitions: Partitions = field(kw_only=True)  # with the labels, if there are any
    scoring: str = field(kw_only=True)

    def split(self, rows: PartitionedRows) -> list[PartitionedFolds]:
        if not self.made:
            label = partial(labelled, self.value if self.kind == "column" else None)
            if len((folds := PartitionedFolds(rows, self.partitions, label, self.scoring)).names) < 2:
                raise ValueError(ONE_FOLD)
            return [folds]
        count, generator = self.count, np.random.default_rng(self.seed)
        check_count(count * self.repeats, rows.width * prefers_moments(rows))
        labels = (partial(at_random, count, int(generator.integers(2**63))) for _ in range(self.repeats))
        repeats = [PartitionedFolds(rows, self.partitions, label, self.scoring) for label in labels]
        fewest = min(len(each.names) for each in repeats)
        if self.kind == "count" and fewest < count:
            raise ValueError(f"cv={count} leaves a fold empty, with {rows.shape[0]} rows. Use fewer folds.")
        return repeats if fewest > 1 else []


class FoldRows:
    """For use inside `PartitionedFolds.each`, where a sum waits for those of the other folds."""

    def __init__(self, folds: PartitionedFolds, fold: int, held_out: bool) -> None:
        self.folds, self.fold, self.held_out = folds, fold, held_out
        rows, inside = folds.rows, int(folds.checksums[folds.names[fold]][0])
        self.family, self.outputs, self.width = rows.family, rows.outputs, rows.width
        self.shape = inside if held_out else rows.shape[0] - inside, rows.width

    def total(self, function: Callable[..., Any], *arguments: Any) -> Any:
        request = FoldSum(self.folds.names[self.fold], self.held_out, function, arguments)
        return self.folds.lockstep.request(self.fold, request)


def _checksums(part: Part, names: Sequence[Level], codes: np.ndarray) -> ByFold:
    """Each fold's count of rows, and a sum that shows if they are not the same ones at the next pass."""
    counts, sums = (np.bincount(codes, each, len(names)) for each in (None, np.abs(part.dataset.y[0])))
    return ByFold({names[k]: np.array([counts[k], sums[k]]) for k in range(len(names)) if counts[k]})


def _first_pass(label: Labeller, with_moments: bool, part: Part) -> tuple[ByFold, ByFold | None]:
    names, codes = label(part)
    check_count(len(names), part.dataset.width * with_moments)
    checksums = _checksums(part, names, codes)
    if not with_moments:
        return checksums, None
    moments = zip(names, passes.moments(part.dataset, codes, len(names)), strict=True)
    return checksums, ByFold({name: each for name, each in moments if name in checksums})


def _fold_sums(label: Labeller, requests: list[FoldSum], part: Part) -> tuple[ByFold, tuple[Any, ...]]:
    names, codes = label(part)

    def total(request: FoldSum) -> Any:
        code = names.index(request.fold) if request.fold in names else -1
        rows = np.flatnonzero((codes == code) == request.held_out)
        return sum_over(part.dataset, rows, request.function, request.arguments)

    return _checksums(part, names, codes), tuple(map(total, requests))


_FINISHED, _CANCELLED = object(), object()


class Lockstep:
    """Each fold runs in its own thread. Once all wait or have finished, `one_pass` answers their requests."""

    def __init__(self, n_folds: int, one_pass: Callable[[dict[int, Any]], dict[int, Any]]) -> None:
        self.one_pass = one_pass
        self.requests: list[SimpleQueue[Any]] = [SimpleQueue() for _ in range(n_folds)]
        self.answers: list[SimpleQueue[Any]] = [SimpleQueue() for _ in range(n_folds)]

    def request(self, fold: int, request: Any) -> Any:
        self.requests[fold].put(request)
        answer = self.answers[fold].get()
        if answer is _CANCELLED:
            raise CancelledError
        return answer

    def run(self, function: Callable[[int], Any]) -> list[Any]:
        """`function` of each fold's number. `one_pass` runs in this thread, where Ctrl-C can reach it."""

        def fit(fold: int) -> Any:
            try:
                return function(fold)
            finally:
                self.requests[fold].put(_FINISHED)

        live = list(range(len(self.requests)))
        with ThreadPoolExecutor(len(live), "penreg-fold") as pool:
            try:
                tasks = [pool.submit(fit, fold) for fold in live]
                while live:
                    pending = {fold: self.requests[fold].get() for fold in live}
                    for fold in live:
                        if pending[fold] is _FINISHED:
                            tasks[fold].result()  # one fold's error ends them all
                            del pending[fold]
                    live = list(pending)
                    for fold, answer in self.one_pass(pending).items() if pending else ():
                        self.answers[fold].put(answer)
            finally:
                for answers in self.answers:
                    answers.put(_CANCELLED)
        return [task.result() for task in tasks]
