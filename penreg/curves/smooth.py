"""The columns of ``s(x)``: a line, smooth waves, and a step wherever the data show one."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from penreg.curves.bins import MOST_WAVES, ROWS_AT_END, Bins, interpolated
from penreg.curves.evidence import NO_EVIDENCE, Choice, Marginal, Posterior, leading
from penreg.curves.pilot import Sums
from penreg.design import Curve

# The prior variance of wave k is in proportion to k to one of these powers: that of a cubic spline, or that
# of a random walk.
DECAYS = np.array([-4.0, -2.0])
# The evidence that each must bring, as twice the log of a likelihood ratio.
WAVE_COSTS = np.array([1.0, 2.0])
LINE_COST, TAIL_COST, STEP_COST = 1.0, 10.0, 14.0
MOST_STEPS = 6


def fixed_curve(like: Curve, bins: Bins, count: int, beside: Curve | None = None) -> Curve:
    """The line and `count` waves, which need no response; and the line and steps of a curve `beside`."""
    count = min(count, MOST_WAVES)
    if like.monotone and beside is None:
        return _rising(like, bins, count, [])
    kept, columns = bins.thinned(32 if count > 8 else 16), {"[linear]": bins.line()}
    if bins.bends is None and count >= len(kept) - 2:  # each value gets its own effect
        columns |= {
            _step_name(bins, k, after): np.arange(bins.size) >= after for k, after in pairwise(kept[:-1])
        }
    else:
        which = np.arange(min(count, bins.n_waves) if bins.bends is None else bins.waves.shape[1])
        columns |= zip(bins.wave_names(which), bins.waves.T, strict=False)
    if beside is not None and bins.bends is None:
        kept = np.union1d(kept, np.searchsorted(bins.knots, beside.knots))
        own = zip(beside.suffixes, interpolated(bins.knots, beside.knots, beside.matrix).T, strict=True)
        columns |= {name: values for name, values in own if name == "[linear]" or " to " in name}
    return bins.curve(like, kept, np.column_stack([*columns.values()]), [*columns])


def choose_curve(like: Curve, bins: Bins, sums: Sums) -> Choice:
    """The columns for which there is evidence. The line is always among them."""
    waves, span = bins.waves.shape[1], np.ptp(bins.knots) or 1.0
    lines = (np.column_stack([bins.line(), bins.line(whole=True)]) - bins.knots[0]) / span
    table = np.column_stack([bins.waves, lines, np.tri(bins.size, bins.size - 1, -1)])
    in_bins, costs = bins.in_bins(table), _costs(bins)
    if not _tails_follow(bins, sums, sums.centred(in_bins[:, waves + 1])):
        # The few rows beyond the tails' ends are then held at a value that is not theirs, and tell nothing.
        near = (bins.knots >= bins.tails[0]) & (bins.knots <= bins.tails[1]) | (bins.bends is not None)
        sums, in_bins, costs[1] = sums.take(near), in_bins[near], np.inf
    columns = sums.centred(in_bins)
    information, score = sums.information @ np.square(columns), columns.T @ sums.score
    errors = np.sqrt(np.maximum(information, 1e-300))
    sizes = np.sqrt(np.square(score).mean(axis=1)) / errors
    if bins.bends is None and not like.monotone and _is_idle(sizes**2 * score.shape[1], waves, costs):
        line = bins.curve(like, bins.thinned(16), bins.line()[:, None], ["[linear]"])
        factor = np.array([NO_EVIDENCE * np.sqrt(sums.design_effect)])
        return Choice(line, factor, sizes[[waves]], np.zeros(bins.size), 0.0)
    hessian = columns.T * sums.information @ columns
    shapes = np.arange(1.0, waves + 1) ** DECAYS[:, None] if bins.bends is None else np.ones((1, waves))
    prior = _prior_variances(hessian, score, shapes, costs)

    chosen, line = np.flatnonzero(prior), waves + bool(prior[waves + 1])
    posterior = Posterior.of(hessian[chosen][:, chosen], score[chosen], prior[chosen])
    effect = leading(table[:, chosen] @ posterior.means, bins.shares)
    strength = float(np.sqrt(sums.information @ np.square(columns[:, chosen] @ posterior.means).mean(axis=1)))
    factors = np.full(len(prior), NO_EVIDENCE * np.sqrt(sums.design_effect))
    factors[chosen] = posterior.slopes * sums.units(columns[:, chosen])
    sizes *= not len(chosen)
    sizes[chosen] = posterior.sizes * errors[chosen]

    learned = chosen[posterior.learned]
    smooth = learned[learned < waves] if bins.bends is None else np.arange(waves)
    steps = (learned[learned >= waves + 2] - waves - 2).tolist()
    if like.monotone:
        clear = np.count_nonzero(sizes[:waves] > 2)  # with many more rises than that, it would be a staircase
        curve = _rising(like, bins, int(clear + 3) * bool(prior[:waves].any()), steps)
        count = len(curve.suffixes)
        own = min(np.sqrt(count) / max(strength, 1e-9), NO_EVIDENCE) * np.sqrt(sums.design_effect)
        return Choice(curve, own * np.r_[0.7, np.ones(count - 1)], np.full(count, strength), effect, strength)
    table[:, line] = bins.line(whole=line > waves)
    ends = [0, bins.size - 1] * int(line > waves)
    kept = bins.thinned(32 if smooth.max(initial=0) >= 8 else 16, [*ends, *steps, *(k + 1 for k in steps)])
    used = np.array([line, *smooth, *(waves + 2 + k for k in steps)])
    names = ["[linear]", *bins.wave_names(smooth), *(_step_name(bins, k, k + 1) for k in steps)]
    return Choice(bins.curve(like, kept, table[:, used], names), factors[used], sizes[used], effect, strength)


def _is_idle(statistics: np.ndarray, waves: int, costs: np.ndarray) -> bool:
    """Whether the columns' own score statistics are so small that the search need not be made."""
    excess = np.cumsum(statistics[:waves] - 1) / np.sqrt(2 * np.arange(1, waves + 1))  # in standard errors
    return bool((excess < 1.5).all() and (statistics[waves:] < costs + 2).all())


def _costs(bins: Bins) -> np.ndarray:
    """Of the line within the fences, of that over the whole range, and of a step across each bin."""
    starts, stops = bins.knots[:-1], bins.knots[1:]
    steps = np.where((starts >= bins.fences[0]) & (stops <= bins.fences[1]), STEP_COST, TAIL_COST)
    steps[(starts < bins.tails[0]) | (stops > bins.tails[1]) | (bins.size < 4) | (bins.bends is not None)] = (
        np.inf
    )
    above = bins.counts[::-1].cumsum()[::-1]
    steps[np.minimum(above[1:], above[0] - above[1:]) < ROWS_AT_END] = np.inf
    return np.r_[LINE_COST, LINE_COST + TAIL_COST, steps]


def _tails_follow(bins: Bins, sums: Sums, line: np.ndarray) -> bool:
    """Whether there are rows beyond the fences, and they leave the slope of a line much as it is."""
    inside = (bins.knots >= bins.fences[0]) & (bins.knots < bins.fences[1])
    if (bins.knots[0], bins.knots[-1]) == bins.fences or inside.sum() < 2:
        return False
    part = sums.take(inside)
    whole, within = (
        x @ own.score / (own.information @ x**2)
        for own, x in ((sums, line), (part, part.centred(line[inside])))
    )
    return bool(np.linalg.norm(whole - within) < 0.25 * np.linalg.norm(within))


def _prior_variances(
    hessian: np.ndarray, score: np.ndarray, shapes: np.ndarray, costs: np.ndarray
) -> np.ndarray:
    """By column: first the waves, which share a scale, and then the others, which enter one at a time."""
    waves, prior = shapes.shape[1], np.zeros(len(hessian))
    while True:
        marginal = Marginal(hessian[:waves, :waves], score[:waves], shapes)
        evidence = marginal.evidence - WAVE_COSTS[: len(shapes), None] * (marginal.scales > 0)
        gains, variances = marginal.of_one_more(
            hessian[:waves, waves:], hessian.diagonal()[waves:], score[waves:]
        )
        totals = evidence[:, :, None] + gains - costs
        best = np.unravel_index(totals.argmax(), totals.shape)
        if not totals[best] > evidence.max() + 1e-9 or np.count_nonzero(prior) > MOST_STEPS:
            shape, scale = np.unravel_index(evidence.argmax(), evidence.shape)
            prior[:waves] = shapes[shape] * marginal.scales[shape, scale]
            return prior
        j = waves + best[2]
        prior[j], costs[slice(2) if best[2] < 2 else best[2]] = variances[best], np.inf  # only one line
        slopes = hessian[j] / (hessian[j, j] + 1 / prior[j])  # its coefficient is integrated out
        hessian, score = hessian - np.outer(slopes, hessian[j]), score - np.outer(slopes, score[j])


def _rising(like: Curve, bins: Bins, count: int, steps: Sequence[int]) -> Curve:
    """Columns that all rise, so that coefficients of one sign give a monotone curve."""
    kept = bins.thinned(32 if count > 8 else 16, [*steps, *(k + 1 for k in steps)])
    if bins.bends is not None:
        spans = list(pairwise(kept)) if len(kept) > 2 else []
        ramps = [np.interp(bins.knots, bins.knots[[first, last]], [0, 1]) for first, last in spans]
        names = [_step_name(bins, first, last) for first, last in spans]
    else:
        count = min(count, len(bins.thinned(32)) - 1) * (bins.n_waves > 0)
        rises = ((bins.places * count - k + 0.5).clip(0, 2) for k in range(count))  # neighbours overlap
        ramps = [
            *((1 - np.cos(np.pi * each / 2)) / 2 for each in rises),
            *(np.arange(bins.size) > k for k in steps),
        ]
        names = [*(f"[rise {k + 1}]" for k in range(count)), *(_step_name(bins, k, k + 1) for k in steps)]
    return bins.curve(like, kept, np.column_stack([bins.line(), *ramps]), ["[linear]", *names])


def _step_name(bins: Bins, first: int, last: int) -> str:
    return f"[{bins.names[first]} to {bins.names[last]}]"
