"""The scale that the panels of effects share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import FuncFormatter, Locator, MaxNLocator

_LETTERS = [(1e9, "B"), (1e6, "M"), (1e3, "k")]
RARE = 0.005  # of the weight, at each end
TAIL_ROOM = 1.6  # how far the effects of the rarest rows may widen the scale


class Extent(NamedTuple):
    """The least and the greatest effect: among all but the rarest rows, and among all."""

    common: tuple[float, float]
    whole: tuple[float, float]


def extent_of(effect: np.ndarray, shares: np.ndarray) -> Extent | None:
    values, weights = effect.ravel(), np.repeat(shares.ravel(), effect.shape[-1])
    if not (seen := np.isfinite(values) & (weights > 0)).any():
        return None
    order = np.argsort(values[seen])
    values, below = values[seen][order], np.cumsum(weights[seen][order])
    low, high = values[np.searchsorted(below, np.array([RARE, 1 - RARE]) * below[-1])]
    return Extent((low, high), (values[0], values[-1]))


class EffectScale:
    """With `ratios`, an effect is still drawn as it is, but its ticks are labelled with its exponential."""

    def __init__(self, extents: Sequence[Extent | None], ratios: bool) -> None:
        self.ratios = ratios
        ends = np.array([[(0.0, 0.0)] * 2, *filter(None, extents)])
        (low, least), (high, greatest) = ends[..., 0].min(axis=0), ends[..., 1].max(axis=0)
        if greatest - least > TAIL_ROOM * (high - low) > 0:
            room = (TAIL_ROOM - 1) * (high - low) / 2
            least, greatest = max(least, low - room), min(greatest, high + room)
        margin = 0.07 * (greatest - least) or 1.0
        self.limits = float(least - margin), float(greatest + margin)

    def spelt(self, effect: float) -> str:
        if self.ratios:
            return f"\N{MULTIPLICATION SIGN}{np.exp(effect):{'.2f' if abs(effect) < 2.3 else '.3g'}}"
        return "+" * bool(effect > 0) + brief(effect)

    def label(self, axis: Any) -> None:
        if self.ratios:
            axis.set_major_locator(_RatioLocator())
            axis.set_major_formatter(
                FuncFormatter(lambda value, _: f"\N{MULTIPLICATION SIGN}{np.exp(value):.4g}")
            )
        else:
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            label_numbers(axis)


def brief(value: float, digits: int = 2) -> str:
    """Rounded, with a letter for thousands, millions or billions."""
    value = float(f"{value:.{digits}g}")
    size, letter = next((each for each in _LETTERS if each[0] <= abs(value) < 1e12), (1, ""))
    return f"{value / size:.10g}{letter}".replace("-", "\N{MINUS SIGN}")


class _RatioLocator(Locator):
    def __call__(self) -> Any:
        low, high = np.clip(self.axis.get_view_interval(), -300, 300)  # type: ignore[union-attr]
        if high - low < 1.0:
            ratios = np.asarray(
                MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]).tick_values(np.exp(low), np.exp(high))
            )
            return np.log(ratios[ratios > 0])
        if high - low < 2.2:
            ratios = np.outer(10.0 ** (np.arange(2) + low // np.log(10)), [1, 1.5, 2, 3, 5, 7])
            return np.log(ratios.ravel())
        bases = [2.0, 3.0, *10.0 ** np.arange(1, 100)]
        base = next(each for each in bases if (high - low) / np.log(each) < 6)
        powers = np.arange(np.ceil(low / np.log(base)), high / np.log(base))
        rounded = {3.0: lambda k: 10.0 ** (k // 2) * 3.0 ** (k % 2)}.get(base, lambda k: base**k)
        return np.log(rounded(powers))


def label_numbers(axis: Any) -> None:
    """Spell out each tick, since an offset or a power in the corner would run into the title."""

    def spelt(value: float, _: Any) -> str:
        low, high = sorted(axis.get_view_interval())
        if axis.get_scale() == "linear":
            value = round(value, 6 - int(np.log10(high - low))) + 0.0
        if max(-low, high) < 1e4 or high - low < 1e3:  # years and the like stay whole
            return f"{value:.10g}".replace("-", "\N{MINUS SIGN}")
        return brief(value, 10)

    axis.set_major_formatter(FuncFormatter(spelt))
