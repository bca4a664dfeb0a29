"""What `select_inputs` returns, and its plots."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from penreg.design import Table, find_missing, is_table
from penreg.keras.examples import Scaling, read_matrix
from penreg.keras.network import outputs_of
from penreg.results.plots import canvas
from penreg.results.plots.path import LambdaAxis


@dataclass(frozen=True, eq=False, repr=False)
class InputSelection:
    """The inputs that `select_inputs` chose, and a network trained on them.

    Attributes
    ----------
    selected : list
        Column names if `X` was a table, and otherwise positions from 0.
    model : keras.Model
        The trained network between layers that do and undo the standardizing. It takes all columns of `X`,
        raw and in order, and its weights for the dropped ones are exactly zero.
    path : DataFrame
        A row for each set of inputs that was refitted, from dense to sparse: the first `lambda` that left no
        more than `n_selected`; the held-out `loss`, of the standardized response if it was standardized; its
        `difference` from the least, with the paired standard error `difference_se`; whether the set was
        `chosen`; and its `inputs`.
    classes : list or None
        If `y` held labels, those in the order of the outputs. A single output is for the second.
    """

    selected: list[Any]
    model: Any
    path: pd.DataFrame
    classes: list[Any] | None
    _norms: pd.DataFrame  # of each input's weights at each lambda, before refitting
    _names: list[str] | None
    _network: Any
    _inputs: Scaling
    _response: Scaling | None

    def __repr__(self) -> str:
        shown = ", ".join([*map(repr, self.selected[:20]), *["..."] * (len(self.selected) > 20)])
        return f"<InputSelection: {len(self.selected)} of {self._norms.shape[1]} inputs [{shown}]>"

    def predict(self, X: Any) -> np.ndarray:
        """The network's output for raw inputs, in the response's own units.

        Parameters
        ----------
        X : array_like or DataFrame
            A table needs only the selected columns, in any order. An array needs all of them.

        Returns
        -------
        ndarray
            One value for each row, or a column for each output if there are several. A row that lacks a
            selected input gives NaN.
        """
        kept = np.flatnonzero(self._inputs.factor)
        values = self._read(X, kept)
        x = np.tile(self._inputs.centre, (len(values), 1))
        complete = np.ones(len(x), bool)
        for _, rows in find_missing(values, lambda j: str(self.selected[j]), pd.RangeIndex(len(x))):
            complete[rows] = False
        x[:, kept] = values
        outputs = np.full((len(x), self._network.outputs[0].shape[1]), np.nan)
        if complete.any():
            # Scaling in double precision keeps the digits of a column whose mean dwarfs its spread.
            outputs[complete] = outputs_of(self._network, self._inputs.apply(x[complete]))
        if self._response is not None:
            outputs = outputs / self._response.factor + self._response.centre
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def _read(self, X: Any, kept: np.ndarray) -> np.ndarray:
        if self._names is not None and is_table(X):
            table = Table(X)
            names = [self._names[j] for j in kept]
            return read_matrix(table.select(names), "X")[0] if names else np.empty((len(table), 0))
        values = read_matrix(X, "X")[0]
        if values.shape[1] != self._norms.shape[1]:
            raise ValueError(
                f"X must have {self._norms.shape[1]} columns, as in training; its shape is {values.shape}."
            )
        return values[:, kept]

    def plot_path(self, ax: Axes | None = None) -> Axes:
        """Draw the norm of each input's weights against lambda, and name the selected inputs.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, those of a new figure.

        Returns
        -------
        Axes
        """

        return plot_path(self._norms, self.path, ax)

    def plot_loss(self, ax: Axes | None = None) -> Axes:
        """Draw the held-out loss against the number of inputs, with bars of one `difference_se`.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, those of a new figure.

        Returns
        -------
        Axes
        """

        return plot_loss(self.path, ax)


MOST_NAMED = 10


def plot_path(norms: pd.DataFrame, path: pd.DataFrame, ax: Axes | None) -> Axes:
    ax = canvas.axes(ax)
    chosen, ranked = path[path.chosen].iloc[0], np.lexsort(-norms.to_numpy())
    axis = LambdaAxis(ax, norms.index)
    lambdas, curves = axis.place(norms.index.to_numpy()), norms.to_numpy().T
    named = ranked[: min(chosen.n_selected, MOST_NAMED)]
    keys = [
        ax.plot(lambdas, curves[j], color=canvas.colour(rank), label=canvas.short(norms.columns[j], 20))[0]
        for rank, j in enumerate(named)
    ]
    for others, colour, word in [
        (ranked[len(named) : chosen.n_selected], canvas.INK, "more selected"),
        (ranked[chosen.n_selected :], canvas.FAINT, "dropped"),
    ]:
        if len(others):
            lines = [np.column_stack([lambdas, curves[j]]) for j in others]
            ax.add_collection(LineCollection(lines, color=colour, linewidth=0.6, zorder=1))
            keys.append(Line2D([], [], color=colour, linewidth=0.6, label=f"{len(others):,} {word}"))
    keys.append(_mark(ax, float(axis.place(chosen["lambda"])), f"Chosen, λ = {chosen['lambda']:.3g}"))
    ax.autoscale_view(scalex=False)
    ax.set_ylabel("Norm of the input's weights")
    canvas.legend(ax, keys, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def plot_loss(path: pd.DataFrame, ax: Axes | None) -> Axes:
    ax, path = (
        canvas.axes(ax),
        path[::-1].reset_index(drop=True),
    )  # from sparse to dense, as on the other plot
    chosen, every = int(path.chosen.argmax()), len(path) // 20 + 1
    ax.errorbar(
        path.index, path.loss, path.difference_se, fmt="o-", markersize=4, linewidth=1, ecolor=canvas.FAINT
    )
    canvas.legend(ax, [_mark(ax, chosen, f"Chosen: {path.n_selected[chosen]}")], loc="upper center")
    ax.set_xticks(path.index[::every], path.n_selected[::every])
    canvas.name_axes(ax, "Inputs selected", "Held-out loss after refitting")
    return ax


def _mark(ax: Axes, x: float, label: str) -> Line2D:
    return ax.axvline(x, color=canvas.INK, linewidth=1, label=label)
