"""A factor's effects after the pilot fit, and the steps at which ``fuse()`` may part its levels."""

from __future__ import annotations

import heapq
from typing import NamedTuple

import numpy as np

from penreg.curves.pilot import PilotFit
from penreg.design import Fused

MOST_STEPS = 63


class LevelEffects(NamedTuple):
    """By level, centred, and with the inverse of their variances."""

    estimates: np.ndarray
    precisions: np.ndarray

    @classmethod
    def of(cls, fitted: np.ndarray, codes: np.ndarray, pilot: PilotFit) -> LevelEffects:
        """One Newton step from the `fitted` effects, levels by outputs, undoes the pilot's shrinkage."""
        scores, information = (
            np.column_stack([np.bincount(codes, each, len(fitted)) for each in by_row])
            for by_row in (pilot.scores, pilot.information)
        )
        information = information.mean(axis=1)
        steps = np.divide(scores.T, information, out=np.zeros(scores.T.shape), where=information > 0).T
        return cls(leading(fitted + steps, information), information / pilot.dispersion)

    @property
    def differ(self) -> bool:
        """By the chi-square test at about 2%, in Fisher's normal approximation."""
        freedom = int(np.count_nonzero(self.precisions)) - 1
        return bool(np.sqrt(2 * self.precisions @ self.estimates**2) > np.sqrt(max(2 * freedom - 1, 0)) + 2)

    @property
    def prior_variance(self) -> float:
        """That of the true effects, by the moments (DerSimonian and Laird, 1986); never quite zero."""
        estimates, precisions = self
        excess = precisions @ estimates**2 - (np.count_nonzero(precisions) - 1)
        total = precisions.sum()
        return float(max(excess, 1e-3) / max(total - precisions @ precisions / total, 1e-9 * total))

    @property
    def shrunk(self) -> np.ndarray:
        """Their posterior means, so that a thin level lies near the middle."""
        return self.estimates * self.precisions / (self.precisions + 1 / self.prior_variance)


def leading(effects: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """One centred number for each row of `effects`: with several outputs, the first principal component."""
    centred = effects - weights @ effects / weights.sum()
    direction = np.linalg.eigh(centred.T * weights @ centred)[1][:, -1]
    return centred @ (direction * np.sign(direction[np.abs(direction).argmax()]))


def with_steps(factor: Fused, effects: LevelEffects) -> tuple[Fused, np.ndarray]:
    """The factor with its steps, and the z statistic of each. Of many levels, the most alike stay merged."""
    (estimates, precisions), chain = effects, np.arange(factor.n_chained)
    if not factor.ordered:
        estimates = effects.shrunk
        chain = np.argsort(estimates, kind="stable")
    squares = _merge_neighbours(estimates[chain], precisions[chain])
    kept = np.sort(np.argsort(-squares, kind="stable")[:MOST_STEPS])
    statistics = np.sqrt(np.append(squares[kept], (precisions * estimates**2)[factor.n_chained :]))
    return factor.with_steps(chain, kept + 1), statistics


def _merge_neighbours(means: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Ward's clustering along a chain. For each link, what its merge adds to the sum of squares."""
    count, centres, masses = len(means), means.tolist(), weights.tolist()
    other_end = list(range(count))  # a run's figures are kept at both of its ends
    costs = np.full(max(count - 1, 0), -1.0)

    def cost(link: int) -> float:
        left, right = masses[link : link + 2]
        return float(left * right / (left + right or 1.0) * (centres[link] - centres[link + 1]) ** 2)

    queue = sorted((cost(link), link) for link in range(count - 1))
    while queue:
        queued, link = heapq.heappop(queue)
        if costs[link] >= 0 or queued != cost(link):
            continue
        first, last, mass = other_end[link], other_end[link + 1], masses[link] + masses[link + 1]
        centre = centres[link] + (centres[link + 1] - centres[link]) * masses[link + 1] / (mass or 1.0)
        costs[link], other_end[first], other_end[last] = queued, last, first
        centres[first], centres[last], masses[first], masses[last] = centre, centre, mass, mass
        for beside in (first - 1, last):
            if 0 <= beside < count - 1:
                heapq.heappush(queue, (cost(beside), beside))
    return costs
