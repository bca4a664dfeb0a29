"""A solved path."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp


class Stop(StrEnum):
    """Why a path ended before its last lambda."""

    MAX_DF = "more than max_df columns would be selected"
    SATURATED = "the data are separated: 99.9% of the deviance is explained"
    NEXT_SATURATED = "the data are separated: the next fit would explain over 99.9% of the deviance"
    DIVERGES = "the data are separated: some coefficient has no finite value"
    OVERFLOWS = "the data are nearly separated: the relative risks are too large to compute"
    NO_SOLUTION = "under rescaling the search for the next fit cycles, as it can on nearly separated data"

    def words(self, max_df: int | None) -> str:
        return self.replace("max_df", f"max_df={max_df}") if max_df is not None else str(self)


class Segment(NamedTuple):
    """Consecutive lambdas that shared a working set. Only its columns are stored."""

    columns: np.ndarray  # 0 is the intercept
    coefs: np.ndarray  # (lambdas, columns, outputs), in the data's units
    blocks: np.ndarray
    standardized: np.ndarray  # (lambdas, the working set's entries)
    starts: np.ndarray | None = None  # of each block among those entries, if groups overlap
    effects: np.ndarray | None = None  # (lambdas, levels and one more), of absorbed factors
    family_params: np.ndarray | None = None  # a row for each lambda, if the family has any
    variances: np.ndarray | None = None  # the same: each random factor's, and then the family's scale


def family_params(segments: Sequence[Segment], count: int) -> np.ndarray:
    known = [each.family_params for each in segments if each.family_params is not None]
    return np.concatenate(known) if known else np.zeros((count, 0))


@dataclass(frozen=True)
class Path:
    lambdas: np.ndarray
    segments: list[Segment]
    deviance: np.ndarray  # weighted by the raw weights, as is `null_deviance`
    kkt: np.ndarray
    converged: np.ndarray
    null_deviance: float
    stop: Stop | None
    max_df: int | None = None
    trace: dict[str, int] | None = None  # the work that it took, by strategy

    @property
    def reason(self) -> str | None:
        """Why the path ended early, in words."""
        return self.stop and self.stop.words(self.max_df)

    @property
    def family_params(self) -> np.ndarray:
        """A row for each lambda."""
        return family_params(self.segments, len(self.lambdas))

    @property
    def variances(self) -> Any:
        """A row for each lambda; None without random factors."""
        known = [each.variances for each in self.segments if each.variances is not None]
        return np.concatenate(known) if known else None

    def sparse_coefs(self, width: int) -> sp.csr_array:
        """A row for each lambda, with each of `width` columns' outputs side by side."""
        outputs = self.segments[0].coefs.shape[2]
        values, places, counts = [], [], [np.zeros(1, dtype=np.int64)]
        for segment in self.segments:
            fit, column, output = np.nonzero(segment.coefs)
            values.append(segment.coefs[fit, column, output])
            places.append(segment.columns[column] * outputs + output)
            counts.append(np.bincount(fit, minlength=len(segment.coefs)))
        arrays = np.concatenate(values), np.concatenate(places), np.cumsum(np.concatenate(counts))
        return sp.csr_array(arrays, (len(self.lambdas), width * outputs))

    def spans(self) -> Iterator[tuple[slice, Segment]]:
        """Each segment, after the positions of its lambdas."""
        start = 0
        for segment in self.segments:
            yield slice(start, start + len(segment.coefs)), segment
            start += len(segment.coefs)

    @classmethod
    def joined(cls, parts: Sequence[Path]) -> Path:
        """Consecutive parts of one path."""
        by_lambda = "lambdas", "deviance", "kkt", "converged"
        arrays: Any = {name: np.concatenate([getattr(each, name) for each in parts]) for name in by_lambda}
        return replace(parts[-1], segments=[segment for each in parts for segment in each.segments], **arrays)

    def head(self, count: int) -> Path:
        """The path of its first lambdas."""
        return self._between(0, count)

    def at(self, position: int) -> Path:
        """The path of one of these lambdas alone."""
        return self._between(position, position + 1)

    def _between(self, first: int, stop: int) -> Path:
        segments, some = [], slice(first, stop)
        for span, segment in self.spans():
            if span.start < stop and first < span.stop:
                own = slice(max(first - span.start, 0), stop - span.start)
                by_lambda = "coefs", "standardized", "effects", "family_params", "variances"
                parts = {k: each[own] for k in by_lambda if (each := getattr(segment, k)) is not None}
                segments.append(segment._replace(**parts))
        figures = self.deviance[some], self.kkt[some], self.converged[some]
        return Path(self.lambdas[some], segments, *figures, self.null_deviance, None, self.max_df, self.trace)
