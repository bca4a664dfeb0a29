"""Which pairs interact, by score tests on the pilot fit's residuals. No pair's columns are built for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from penreg import parallel
from penreg.curves.pilot import PilotFit
from penreg.design import Contrast, Curve, Factor

MOST_PAIRS = 30
ROWS_PER_PAIR = 8
MOST_LEVELS = 24  # of a factor, the most frequent, that may interact one by one
LEAST_ROWS_IN_LEVEL = 10
SIGNIFICANCE = 0.05  # of the Bonferroni test over all the products
LEAST_STRENGTH = 3.0  # a pair that is not significant is weak if one variable's z statistic is below this
# Weak pairs times rows. What a test can miss shrinks as rows are added, and a pair's cost grows.
WEAK_PAIR_ROWS = 30_000
FEW_ROWS = 4  # a product that rests on so many rows has its penalty doubled
MOST_COLUMNS = 6  # of each margin in a pair
HEREDITY = 2.0  # the power of a variable's own z statistic in the prior odds that it interacts


class Margin(NamedTuple):
    """A few functions of one variable, given at its knots or levels. A pair multiplies two margins."""

    variable: Curve | Factor
    inputs: np.ndarray  # its numbers or codes on the training rows
    columns: Contrast
    factors: np.ndarray  # of the penalty, by column
    strength: float  # the z statistic of the variable's own term

    @classmethod
    def of(cls, variable: Curve | Factor, inputs: np.ndarray, effect: np.ndarray, strength: float) -> Margin:
        """`effect` is the variable's own in the pilot fit: much of an interaction is a multiple of that."""
        if isinstance(variable, Curve):
            # The rank, and a ramp over each quarter of it.
            ramps, depths = variable.with_ramps(2), [depth for *_, depth in variable.spans(2)]
            shares, finest = variable.shares, max(depths, default=0)
            kept = [1 + j for j, depth in enumerate(depths) if depth in (0, finest)] or [0]
            matrix, suffixes = ramps.matrix[:, kept], [ramps.suffixes[j] for j in kept]
            factors = [1.0] + [1.15] * (len(kept) - 1)
        else:
            counts = np.bincount(inputs, minlength=len(variable.levels))
            assert variable.shares is not None
            shares, order = variable.shares, np.argsort(-counts, kind="stable")
            order = order[1:2] if np.count_nonzero(counts) == 2 else order[:MOST_LEVELS]
            levels = np.sort(order[counts[order] >= LEAST_ROWS_IN_LEVEL])
            matrix = 1.0 * (np.arange(len(counts))[:, None] == levels)
            suffixes, factors = [f"[{variable.levels[j]}]" for j in levels], [1.0] * len(levels)
        if len(matrix) > 2 and strength > 3 and np.ptp(effect) > 0:
            matrix = np.column_stack([matrix, effect / np.ptp(effect)])
            suffixes, factors = [*suffixes, "[own effect]"], [*factors, 1.0]
        centred = matrix - shares @ matrix
        return cls(variable, inputs, Contrast(centred, tuple(suffixes)), np.array(factors), strength)

    def keeping(self, columns: np.ndarray) -> Margin:
        matrix, suffixes = self.columns.matrix[:, columns], tuple(self.columns.suffixes[j] for j in columns)
        return self._replace(columns=Contrast(matrix, suffixes), factors=self.factors[columns])

    def coded(self) -> Curve | Factor:
        """The variable, with these columns."""
        variable, columns = self.variable, self.columns
        if isinstance(variable, Curve):
            return replace(variable, matrix=columns.matrix, suffixes=columns.suffixes)
        return Factor(variable.expression, variable.levels, 0, (columns, columns), variable.shares)

    def standardized(self) -> np.ndarray:
        """Its columns on the training rows, a row for each."""
        coded = self.coded()
        values = (
            coded.basis(self.inputs).T if isinstance(coded, Curve) else self.columns.matrix.T[:, self.inputs]
        )
        spreads = values.std(axis=1, keepdims=True)
        spreads[spreads <= 1e-9 * np.abs(values).max(axis=1, keepdims=True)] = np.inf
        return ((values - values.mean(axis=1, keepdims=True)) / spreads).astype(np.float32)


class Pair(NamedTuple):
    margins: tuple[Margin, Margin]
    strength: float  # a z statistic, less what the search explains
    factors: np.ndarray  # of the penalty, by column


def screen(margins: Sequence[Margin], allowed: np.ndarray, pilot: PilotFit) -> list[Pair]:
    """The most promising of the `allowed` pairs. Unless it is significant, both variables need effects."""
    sizes = np.array([len(each.factors) for each in margins])
    firsts, seconds = np.nonzero(allowed & (np.outer(sizes, sizes) > 0))
    if not len(firsts):
        return []
    score_tests, columns = _ScoreTests.of(pilot), np.vstack([each.standardized() for each in margins])
    factors, starts = np.concatenate([each.factors for each in margins]), np.cumsum(sizes) - sizes
    squares = score_tests.test_all(columns) / np.square(np.outer(factors, factors))
    edges, place = starts[sizes > 0], np.cumsum(sizes > 0) - 1
    largest = np.maximum.reduceat(np.maximum.reduceat(squares, edges), edges, axis=1)
    largest, tests = largest[place[firsts], place[seconds]], sizes[firsts] * sizes[seconds]
    critical = 2 * np.log(tests.sum() / SIGNIFICANCE)
    # As log odds: a variable that matters by itself is the likelier to interact.
    strengths = np.array([each.strength for each in margins])
    heredity = HEREDITY * np.log((strengths + 2) / (strengths.max() + 2))
    priors = heredity[firsts] + heredity[seconds] - np.log(tests)
    weaker = np.where(largest > critical, np.inf, np.minimum(strengths[firsts], strengths[seconds]))
    order = np.argsort(-(largest + priors), kind="stable")
    order, n = order[weaker[order] > 0], pilot.scores.shape[1]
    most, pairs = min(MOST_PAIRS, n // ROWS_PER_PAIR), []
    for k in order[: 2 * most]:
        a, b = (slice(starts[j], starts[j] + sizes[j]) for j in (firsts[k], seconds[k]))
        first, second = (
            np.sort(np.argsort(-squares[a, b].max(axis=axis), kind="stable")[:MOST_COLUMNS])
            for axis in (1, 0)
        )
        kept = margins[firsts[k]].keeping(first), margins[seconds[k]].keeping(second)
        own_factors = np.outer(kept[1].factors, kept[0].factors).ravel()
        own, rows = score_tests.test_pair(columns[a][first], columns[b][second])
        square = (own / own_factors**2).max()
        weak = weaker[k] <= LEAST_STRENGTH or square <= 2 * np.log(tests[k])
        own_factors *= 1 + FEW_ROWS / np.maximum(
            rows, 1
        )  # a product that rests on a few rows would fit outliers
        pairs.append((square + priors[k], weak, kept, own_factors))
    chosen, n_weak = [], 0
    for evidence, weak, kept, own_factors in sorted(pairs, key=lambda each: -each[0]):
        n_weak += weak
        if not weak or n_weak * n <= WEAK_PAIR_ROWS:
            chosen.append(Pair(kept, float(np.sqrt(max(evidence, 0))), own_factors))
    return chosen[:most]


class _ScoreTests(NamedTuple):
    """The pilot's scores, outputs by rows, and their variances; in units that suit single precision."""

    scores: np.ndarray
    variances: np.ndarray

    @classmethod
    def of(cls, pilot: PilotFit) -> _ScoreTests:
        variances = pilot.dispersion * pilot.information.sum(axis=0)
        unit = np.sqrt(variances.mean())
        return cls((pilot.scores / unit).astype(np.float32), (variances / unit**2).astype(np.float32))

    def test_all(self, columns: np.ndarray) -> np.ndarray:
        """The squared z statistic of the product of every two rows of `columns`; over outputs, their mean."""
        totals = np.zeros((len(columns), len(columns)))
        sums = np.zeros((len(self.scores), *totals.shape))
        for rows in parallel.spans(columns.shape[1], 4096):
            part, squared = columns[:, rows], np.square(columns[:, rows])
            for total, score in zip(sums, self.scores, strict=True):
                total += (part * score[rows]) @ part.T
            totals += (squared * self.variances[rows]) @ squared.T
        return np.asarray(np.square(sums).sum(axis=0) / np.maximum(totals, 1e-6))

    def test_pair(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same for two margins, apart from what those explain alone; and each product's effective rows.

        Between correlated variables, that is much of a product, and `test_all` is too conservative.
        """
        products = (second[:, None] * first).reshape(-1, first.shape[1])
        alone = np.vstack([np.ones_like(first[:1]), first, second])
        weighted = alone * self.variances
        slopes = np.linalg.lstsq(weighted @ alone.T, weighted @ products.T, rcond=1e-4)[0]
        left, squared = products - slopes.T @ alone, np.square(products)
        totals = np.square(left) @ self.variances + 1e-3 * (squared @ self.variances) + 1e-6
        rows = squared.sum(axis=1) ** 2 / np.maximum(np.square(squared).sum(axis=1), 1e-30)
        return np.square(left @ self.scores.T).sum(axis=1) / totals, rows
