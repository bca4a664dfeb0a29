"""The shapes of penalties. Unlike its neighbours, this module loads matplotlib only when it draws."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from penreg import checks
from penreg.penalties import MCP, SCAD, Heaviside, Penalty, checked_penalty
from penreg.results.wording import penalty_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_penalty(*penalties: Penalty, lambda_: float = 1.0, ax: Axes | None = None) -> Axes:
    """Draw what each penalty charges for a coefficient.

    Parameters
    ----------
    *penalties : Penalty
        One or more of `penreg.penalties`.
    lambda_ : float, default 1.0
    ax : matplotlib Axes, optional
        By default, those of a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from penreg.penalties import MCP, SCAD, Lasso
    >>> ax = penreg.plot_penalty(Lasso(), MCP(r=2), SCAD(), lambda_=1)
    """
    from penreg.results.plots import canvas

    if not penalties:
        raise TypeError("plot_penalty needs at least one penalty, such as penreg.penalties.MCP().")
    lambda_ = checks.number("lambda_", lambda_, at_least=0)
    reach = max(_reach(checked_penalty(penalty), lambda_) for penalty in penalties) or 3.0
    ax, b = canvas.axes(ax), np.linspace(-reach, reach, 1001)
    for penalty in penalties:
        ax.plot(b, penalty.value(b, lambda_), linewidth=1.8, label=penalty_name(penalty))
    ax.set_xmargin(0)
    canvas.name_axes(ax, "Coefficient", f"Penalty at λ = {lambda_:g}")
    canvas.legend(ax, ax.get_legend_handles_labels()[0])
    return ax


def _reach(penalty: Penalty, lambda_: float) -> float:
    """Far enough to show where the shape goes flat."""
    if isinstance(penalty, Heaviside):
        return 2 * abs(penalty.theta) + min(8 / penalty.delta, 3.0)
    return 2 * lambda_ * penalty.l1_ratio * penalty.r if isinstance(penalty, MCP | SCAD) else 0.0
