"""Which pairs of variables interact, from a pilot fit's scores. No pair's columns are built to find out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from penreg import parallel
from penreg.curves.bins import Bins, Levels
from penreg.curves.evidence import Choice, Marginal, Posterior, due_to_outliers
from penreg.curves.pilot import PilotScores
from penreg.design import Contrast, Curve, Factor

MOST_PAIRS = 30
MOST_WAVES = 6  # of a number in a pair
STRONG = 25.0  # in standard errors: a number with so large an effect gets twice the waves
MOST_LEVELS, LEAST_ROWS_IN_LEVEL = 24, 10  # of a factor, the most frequent, that may interact one by one
CELLS_OF_NUMBER, CELLS_OF_FACTOR = 28, 40  # along one side of the grid on which a pair's scores are summed
MOST_WEIGHED = 120  # products of a pair, whose evidence is weighed together
MOST_KEPT = 10  # functions on each side of a pair
LEAST_SHARE = 0.1  # of the fit's variance that goes with a variable. It counts too: another may stand for it
LEAST_SQUARE = 0.1  # of its coefficients in standard errors, for which a function is kept
LEAST_STRENGTH = 3.0  # in standard errors, of a variable that counts as having an effect of its own
# A pair needs evidence (twice the log of a likelihood ratio) to overcome its prior odds. Between variables
# with effects of their own it needs this much less: many weak pairs together predict well.
ALLOWANCE = 10.5
SLACK = 3.0  # by which screening may understate the evidence, as it does between correlated variables
UNLEARNED = 4.0  # the least penalty factor of a product of which the data taught nothing

Key = tuple[int, int]


class Margin:
    """A few centred functions of one variable, given at its knots or levels, with their prior variances.

    One is the variable's own effect, since much of an interaction is a multiple of that.
    """

    def __init__(self, variable: Curve | Factor, bins: Levels, own: Choice) -> None:
        self.variable, self.bins, self.own = variable, bins, own
        if isinstance(bins, Bins):
            # A number rises or falls, and then takes the waves after the first.
            given, detail = bins.bends is not None, 1 + (own.strength > STRONG)
            waves = np.arange(0 if given else 1, min(bins.waves.shape[1], detail * MOST_WAVES))
            first = bins.line() / (np.ptp(bins.knots) or 1.0) if given else bins.places
            table, self.names = (
                np.column_stack([2 * first, bins.waves[:, waves]]),
                ["[rising]", *bins.wave_names(waves)],
            )
            self.prior = np.ones(table.shape[1]) if given else np.arange(1.0, table.shape[1] + 1) ** -2
            cells = np.unique(
                np.minimum(bins.places * CELLS_OF_NUMBER + 1e-9, CELLS_OF_NUMBER - 1).astype(int),
                return_inverse=True,
            )[1]
        else:
            assert isinstance(variable, Factor)
            order, two = np.argsort(-bins.counts, kind="stable"), np.count_nonzero(bins.counts) == 2
            levels = order[1:2] if two else order[:MOST_LEVELS]
            levels = levels[bins.counts[levels] >= LEAST_ROWS_IN_LEVEL]
            table = (np.arange(bins.size)[:, None] == levels) * 1.0
            self.names, self.prior = (
                [f"[{variable.levels[j]}]" for j in levels],
                np.full(len(levels), 1.0 + two),
            )
            cells = np.minimum(np.argsort(order), CELLS_OF_FACTOR - 1)
        members = (cells == np.arange(cells.max() + 1)[:, None]) * bins.shares
        members /= np.maximum(members.sum(axis=1), 1e-300)[:, None]
        effect = own.effect if isinstance(bins, Bins) else (members @ own.effect)[cells]  # rare levels share
        spread = np.sqrt(bins.shares @ np.square(bins.in_bins(effect[:, None]))[:, 0])
        if bins.size > 2 and own.strength > LEAST_STRENGTH and spread:
            table = np.column_stack([table, 0.6 * effect / spread])  # as large as a wave
            self.names, self.prior = [*self.names, "[own effect]"], np.append(self.prior, 1.0)
        self.table = table - bins.shares @ bins.in_bins(table)
        self.in_cells = members @ bins.in_bins(self.table)
        self.codes = cells.astype(np.uint8).take(bins.codes)

    def coded(self, columns: np.ndarray) -> Curve | Factor:
        """The variable, with these of the functions as its columns."""
        variable, bins, table = self.variable, self.bins, self.table[:, columns]
        names = tuple(self.names[j] for j in columns)
        if isinstance(variable, Factor):
            contrast = Contrast(table, names)
            return Factor(variable.expression, variable.levels, 0, (contrast, contrast), variable.shares)
        assert isinstance(bins, Bins)
        own = names[-1] == "[own effect]"
        highest = max(columns[: len(columns) - own].max(initial=0) + 1, 4 * own)
        steps = np.abs(np.diff(table[:, -1])) > 0.25 * np.ptp(table[:, -1]) if own else []
        kept = bins.thinned(
            max(3 * int(highest) // 2 + 1, 4),
            [k + side for k in np.flatnonzero(steps).tolist() for side in (0, 1)],
        )
        table = bins.through(table[kept], kept)
        return bins.curve(variable, kept, table - bins.shares @ bins.in_bins(table), names)


class Pair(NamedTuple):
    """A product of some `columns` of two margins. Its own columns run through the first's fastest."""

    margins: tuple[Margin, Margin]
    columns: tuple[np.ndarray, np.ndarray]
    factors: np.ndarray
    sizes: np.ndarray  # of the coefficients, in standard errors
    evidence: float

    def in_cells(self, coefs: np.ndarray) -> np.ndarray:
        """Its effect in each cell of the grid, by output."""
        first, second = (each.in_cells[:, own] for each, own in zip(self.margins, self.columns, strict=True))
        return np.kron(second, first) @ coefs


def choose_pairs(
    margins: Mapping[int, Margin],
    allowed: np.ndarray,
    pilot: PilotScores,
    fitted: Mapping[Key, np.ndarray],
    most: int | None,
) -> dict[Key, Pair]:
    """The pairs with the most evidence, at `most` so many. `fitted` has the effects of the pilot's own.

    The margins' keys are positions in `allowed`.
    """
    keys = np.array(
        [key for key, each in margins.items() if len(each.prior) and each.bins.size > 1], dtype=int
    )
    allowed, most = allowed[np.ix_(keys, keys)], most or MOST_PAIRS
    if not allowed.any():
        return {}
    # A variable that matters by itself is the likelier to interact.
    strengths = np.array([margins[key].own.strength for key in keys])
    odds, strong = np.outer(strengths + 2, strengths + 2) * allowed, strengths > LEAST_STRENGTH
    strong |= [pilot.share_of_fit(margins[key].codes) > LEAST_SHARE for key in keys]
    priors = 2 * np.log(odds / odds.sum()) + np.where(np.outer(strong, strong), ALLOWANCE, -2.0)
    promise = _screen([margins[key] for key in keys], pilot) + priors
    order = np.argsort(-promise, axis=None, kind="stable")[: 2 * max(most, MOST_PAIRS)]
    places = [divmod(k, len(keys)) for k in order.tolist() if promise.flat[k] > -SLACK]
    places += [tuple(np.searchsorted(keys, key)) for key in fitted if np.isin(key, keys).all()]
    found = {}
    for j, k in dict.fromkeys(places):
        key = int(keys[j]), int(keys[k])
        if pair := _weigh(margins[key[0]], margins[key[1]], pilot, fitted.get(key), -priors[j, k]):
            found[key] = pair
    return dict(sorted(found.items(), key=lambda item: -item[1].evidence)[:most])


def _screen(margins: list[Margin], pilot: PilotScores) -> np.ndarray:
    """For every two variables, the largest score statistic of a product, less the log of its prior's rank."""
    likely = [np.flatnonzero(each.prior > 0.1) for each in margins]
    tables = [each.in_cells[:, own].T.astype(np.float32) for each, own in zip(margins, likely, strict=True)]
    starts, unit = np.cumsum([0, *map(len, likely)]), np.sqrt(pilot.information.mean())
    variances, sums = np.zeros((starts[-1],) * 2), np.zeros((len(pilot.scores), starts[-1], starts[-1]))
    for rows in parallel.spans(len(pilot.information), 2048):
        part = np.vstack(
            [table.take(each.codes[rows], axis=1) for table, each in zip(tables, margins, strict=True)]
        )
        for total, score in zip(sums, (pilot.scores[:, rows] / unit).astype(np.float32), strict=True):
            total += (part * score) @ part.T
        part = np.square(part, out=part) * (np.sqrt(pilot.information[rows]) / unit).astype(np.float32)
        variances += part @ part.T
    logs = np.concatenate(
        [np.log(each.prior[own] / each.prior.sum()) for each, own in zip(margins, likely, strict=True)]
    )
    statistics = (
        np.square(sums).sum(axis=0) / np.maximum(variances, 1e-9) - len(sums) + 1 + logs + logs[:, None]
    )
    return np.maximum.reduceat(np.maximum.reduceat(statistics, starts[:-1]), starts[:-1], axis=1)


def _weigh(
    first: Margin, second: Margin, pilot: PilotScores, fitted: np.ndarray | None, cost: float
) -> Pair | None:
    """The pair, if its evidence beyond what each variable explains alone is more than `cost`."""
    height, widths = len(first.in_cells), (len(second.prior), len(first.prior))
    sums = pilot.sums(
        second.codes.astype(np.intp) * height + first.codes, height * len(second.in_cells), fitted
    )
    # With a constant among each side's functions, the products include each variable alone.
    a, b = (np.column_stack([np.ones(len(each.in_cells)), each.in_cells]) for each in (first, second))
    is_product = np.outer(np.arange(b.shape[1]), np.arange(a.shape[1])).ravel() > 0
    products, alone, gram = (
        np.flatnonzero(is_product),
        np.flatnonzero(~is_product),
        _gram(a, b, sums.information),
    )
    spread = gram.diagonal() - gram[0] ** 2 / gram[0, 0]
    own, shared = gram[np.ix_(alone, alone)], gram[np.ix_(alone, products)]
    slopes = np.linalg.solve(own + np.diag(1e-6 * own.diagonal() + 1e-9 * own[0, 0]), shared)
    information = np.maximum(
        gram.diagonal()[products] - (slopes * (2 * shared - own @ slopes)).sum(axis=0), 0
    )
    shape = np.outer(second.prior, first.prior).ravel()
    best = np.sort(np.argsort(-information * shape, kind="stable")[:MOST_WEIGHED])
    columns = np.zeros((len(gram), len(best)))  # the residuals of those products, as combinations of them all
    columns[alone], columns[products[best], np.arange(len(best))] = -slopes[:, best], 1.0
    by_output = b.T @ sums.score.T.reshape(-1, len(b), len(a)) @ a
    hessian, score = columns.T @ gram @ columns, (by_output.reshape(len(by_output), -1) @ columns).T
    marginal = Marginal(hessian, score, shape[None, best])
    scale, evidence = marginal.scales[0, marginal.evidence.argmax()], marginal.evidence.max()
    if not scale or evidence <= cost:
        return None
    posterior = Posterior.of(hessian, score, scale * shape[best])
    # Evidence that rests on a few rows, or on noisy ones, counts for less.
    squares, means = columns.T @ _gram(a, b, sums.squares) @ columns, posterior.means
    discount = max(np.vdot(means, squares @ means) / np.vdot(means, hessian @ means), 1.0)
    learned = posterior.learned & (information[best] > 1e-4 * spread[products[best]] + 1e-12 * gram[0, 0])
    if evidence / discount <= cost or not learned.any():
        return None
    doubtful = due_to_outliers(score, squares.diagonal(), information[best])
    weights = sums.weight.reshape(len(b), len(a))
    variances = (b.T**2 @ weights @ a**2 - (b.T @ weights @ a) ** 2 / weights.sum()).ravel()[products[best]]
    factors, sizes = np.full(len(shape), np.inf), np.zeros(len(shape))
    factors[best] = (posterior.slopes + doubtful) * np.sqrt(
        sums.design_effect / np.maximum(variances, 1e-300)
    )
    factors[best] = factors[best].clip(np.where(learned, 0, UNLEARNED), np.inf)
    sizes[best] = learned * np.maximum(posterior.sizes * np.sqrt(information[best]), 1e-9)
    totals = (np.square(sizes.reshape(widths)).sum(axis=axis) for axis in (0, 1))
    own, other = (
        np.sort(np.argsort(-each, kind="stable")[: np.clip((each > LEAST_SQUARE).sum(), 1, MOST_KEPT)])
        for each in totals
    )
    kept = (other[:, None] * widths[1] + own).ravel()
    return Pair((first, second), (own, other), factors[kept], sizes[kept], evidence - cost)


def _gram(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The inner products of all products of a column of each, under a weight for each cell of the grid."""
    a, b = (np.einsum("ij,ik->ijk", each, each).reshape(len(each), -1) for each in (first, second))
    j, k = first.shape[1], second.shape[1]
    sums = b.T @ weights.reshape(len(b), len(a)) @ a
    return sums.reshape(k, k, j, j).swapaxes(1, 2).reshape(j * k, j * k)
