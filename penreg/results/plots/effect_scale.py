"""The scale that the panels of effects share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import FuncFormatter, Locator, MaxNLocator

TAIL_ROOM = 1.6  # how far the effects of the rarest rows may widen the scale


class Extent(NamedTuple):
    """The least and the greatest effect: among all but the rarest rows, and among all."""

    common: tuple[float, float]
    whole: tuple[float, float]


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

    def label(self, axis: Any) -> None:
        if self.ratios:
            axis.set_major_locator(_RatioLocator())
            axis.set_major_formatter(
                FuncFormatter(lambda value, _: f"\N{MULTIPLICATION SIGN}{np.exp(value):.4g}")
            )
        else:
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            label_numbers(axis)


class _RatioLocator(Locator):
    def __call__(self) -> Any:
        low, high = np.clip(self.axis.get_view_interval(), -300, 300)  # type: ignore[union-attr]
        if high - low < 1.4:
            ratios = np.asarray(
                MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]).tick_values(np.exp(low), np.exp(high))
            )
            return np.log(ratios[ratios > 0])
        bases = [2.0, 3.0, *10.0 ** np.arange(1, 100)]
        base = next(each for each in bases if (high - low) / np.log(each) < 5.5)
        powers = np.arange(np.ceil(low / np.log(base)), high / np.log(base))
        rounded = {3.0: lambda k: 10.0 ** (k // 2) * 3.0 ** (k % 2)}.get(base, lambda k: base**k)
        return np.log(rounded(powers))


def label_numbers(axis: Any) -> None:
    """Spell out each tick, since an offset or a power in the corner would run into the title."""

    def spelt(value: float, _: Any) -> str:
        largest = np.abs(axis.get_view_interval()).max()
        size, suffix = (1e9, "B") if largest >= 2e9 else (1e6, "M") if largest >= 2e6 else (1e3, "k")
        if not 1e4 <= largest < 1e12 or abs(value) < 1e3 or np.ptp(axis.get_view_interval()) < size:
            size, suffix = 1.0, ""
        if abs(value) < size:
            size, suffix = (1e6, "M") if abs(value) >= 1e6 else (1e3, "k") if suffix else (1.0, "")
        shown = 0.0 if abs(value) < 1e-12 * largest and axis.get_scale() == "linear" else value / size
        return f"{shown:.10g}{suffix}".replace("-", "\N{MINUS SIGN}")

    axis.set_major_formatter(FuncFormatter(spelt))
