"""What every plot needs: axes, colours, and names that stay text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from penreg.results.wording import printable

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # so that $x$ shows as typed
FAINT = "0.75"
INK = "0.2"


def axes(ax: Axes | None, height: float = 4.5) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(7, height), layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def colour(rank: int) -> Any:
    colours = mpl.rcParams["axes.prop_cycle"].by_key().get("color", [INK])
    return colours[rank % len(colours)]


def short(name: object, most: int = 32) -> str:
    """A long name loses its middle, since its ends are what tell a term's columns apart."""
    text = printable(name)
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-(most // 2) :]}"


def name_axes(ax: Axes, x: str, y: str) -> None:
    ax.set_xlabel(short(x, 80), **LITERAL)
    ax.set_ylabel(short(y, 60), **LITERAL)


def legend(ax: Axes, handles: Sequence[Artist], loc: Any = "best") -> None:
    # The names go in afterwards, since matplotlib drops one that starts with an underscore.
    made = ax.legend(
        handles, ["-"] * len(handles), loc=loc, fontsize="small", edgecolor="none", framealpha=0.85
    )
    for text, handle in zip(made.get_texts(), handles, strict=True):
        text.set(text=short(handle.get_label(), 48), **LITERAL)
