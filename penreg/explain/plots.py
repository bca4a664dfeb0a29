"""The figure of `plot_terms`: a panel for the effect of each variable and pair."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from pandas.api.types import is_list_like

from penreg import checks
from penreg.explain.bands import limits
from penreg.explain.components import Component
from penreg.explain.effects import Decomposition, is_discrete
from penreg.explain.panels import (
    BarPanel,
    CurvePanel,
    CurvesByLevel,
    EffectScale,
    Evaluate,
    HeatMap,
    Panel,
    brief,
)
from penreg.explain.training_summary import Axis
from penreg.results.description import Description
from penreg.results.plots import canvas
from penreg.results.plots.outputs import chosen_outputs
from penreg.results.view import View
from penreg.results.wording import modelled_name

PANEL_SIZE = (3.5, 2.75)  # inches
LEAST_AXES = (2.5, 1.95)
MOST_OUTPUTS = 10
MOST_LINES = 5  # in a panel with a curve for each level


class _Term(NamedTuple):
    name: str
    importance: float
    panel: Panel


def plot(view: View, names: Any, max_terms: int, response: Any, level: Any, ax: Any) -> np.ndarray:
    """It returns axes, since a notebook would show a returned figure twice."""
    if isinstance(names, Axes):
        raise TypeError("terms must be names of variables. Pass axes as ax=.")
    about, effects = view.about, Decomposition(view)
    most, outputs = checks.integer("max_terms", max_terms, at_least=1), chosen_outputs(about, response)
    if len(outputs) > MOST_OUTPUTS:
        raise ValueError(
            f"The fit has {len(outputs)} outputs, too many to draw together. Pick one with response=."
        )
    given = None if ax is None else [canvas.axes(each) for each in np.ravel(np.array(ax, dtype=object))]
    if names is None:
        ranked = [each for each in effects.ranked if effects.deviations[each][outputs].any()]
        if response is not None:
            ranked.sort(key=lambda each: -effects.deviations[each][outputs[0]])
        wanted = ranked[: most if given is None else min(most, len(given))]
    else:
        ranked = wanted = [
            effects.components.find(each) for each in (names if is_list_like(names) else [names])
        ]
        if given is not None and len(given) < len(wanted):
            raise ValueError(
                f"ax must hold an Axes for each of the {len(wanted)} terms, but has {len(given)}."
            )
    effects.summary.cells(wanted)  # in one go, since on Dask each request reads the data
    terms = [_term(effects, each, outputs) for each in wanted]
    if level is not None:
        absorbed = effects.components.is_absorbed
        banded = {
            each: term.panel
            for each, term in zip(wanted, terms, strict=True)
            if not (isinstance(term.panel, HeatMap) or any(map(absorbed, each.predictors)))
        }
        asked = [(each, own.axes, own.shares, own.effect) for each, own in banded.items()]
        for panel, ends in zip(banded.values(), limits(view, level, asked), strict=True):
            panel.limits = ends
    axes = _new_axes(len(terms)) if given is None else given
    figure = axes[0].figure
    for spare in axes[len(terms) :]:
        spare.set_axis_off()
    if not terms:
        axes[0].text(
            0.5, 0.5, "No variable is selected", transform=axes[0].transAxes, ha="center", va="center"
        )
        return np.array(axes[:1], dtype=object)
    shared = EffectScale([term.panel.extent() for term in terms], bool(about.family.ratio))
    quantity = _quantity(about, response)
    for term, own in zip(terms, axes, strict=False):
        term.panel.first_colour = len(outputs) * (len(outputs) > 1)
        term.panel.n_rows = view.nobs
        term.panel.are_rows = not (about.weighted or effects.components.by_exposure)
        scale = shared.magnified(term.panel.extent())
        term.panel.draw(own, scale)
        _title(own, term, scale is not shared)
        if given is not None:
            term.panel.name_scale(own, quantity)
    labels = [
        Line2D([], [], color=canvas.colour(k), lw=3, label=str(about.output_labels[output]))
        for k, output in enumerate(outputs)
        if about.output_labels and len(outputs) > 1
    ]
    if given is None:
        cut = f" (the largest {len(terms):,} of {len(ranked):,})" * (len(terms) < len(ranked))
        figure.suptitle(
            canvas.short(quantity, 36 * min(len(terms), 3)) + cut, x=0.008, ha="left", **canvas.LITERAL
        )
        if labels:
            columns = min(len(labels), 2 * min(len(terms), 3))
            canvas.legend(figure, labels, loc="outside lower center", ncols=columns, frameon=False)
        _make_room(axes)
    elif labels:
        canvas.legend(axes[0], labels)
    return np.array(axes[: len(terms)], dtype=object)


def _term(effects: Decomposition, component: Component, outputs: list[int]) -> _Term:
    axes, shares = effects.cells(component)
    deviations = effects.deviations.get(component, np.zeros(effects.about.outputs))[outputs]
    name = component.name
    if len(axes) > 1 and len(outputs) > 1:  # a heat map can show only one
        outputs, deviations = [outputs[int(deviations.argmax())]], deviations.max()
        name += f", for {(effects.about.output_labels or ())[outputs[0]]}"
    panel = _panel(axes, shares, lambda grid: effects.on_grid(component, grid)[..., outputs])
    return _Term(name, float(np.linalg.norm(deviations)), panel)


def _panel(axes: Sequence[Axis], shares: np.ndarray, evaluate: Evaluate) -> Panel:
    if len(axes) == 1:
        (axis,) = axes
        numbers = axis.factor is None and not any(
            isinstance(level, str | bool) for level in axis.levels or ()
        )
        return (CurvePanel if not is_discrete(axis) or (numbers and len(axis) > 6) else BarPanel)(
            axes, shares, evaluate
        )
    order = sorted(range(len(axes)), key=lambda k: (is_discrete(axes[k]), -len(axes[k]) * (len(axes) > 2)))
    if len(axes) == 2 and all(map(is_discrete, axes)):  # the longer list of names goes down the side
        order.sort(key=lambda k: len(axes[k]))
    ordered, back = [axes[k] for k in order], np.argsort(order)

    def reordered(grid: Sequence[Axis]) -> np.ndarray:
        return evaluate([grid[k] for k in back]).transpose(*order, -1)

    heat_map = HeatMap(ordered, shares.transpose(order), reordered)
    if len(axes) == 2 and not is_discrete(ordered[0]) and is_discrete(ordered[1]):
        curves = CurvesByLevel(ordered, heat_map.shares, reordered)
        return curves if len(curves.groups(1)) <= MOST_LINES else heat_map
    return heat_map


def _new_axes(count: int) -> list[Axes]:
    import matplotlib.pyplot as plt

    columns = max(count, 1) if count <= 3 else 2 if count == 4 else 3 if count <= 9 else 4
    rows, zoom = max(math.ceil(count / columns), 1), 1.45 if count <= 1 else 1.15 if columns == 2 else 1
    size = zoom * PANEL_SIZE[0] * columns, zoom * PANEL_SIZE[1] * rows + 0.35
    figure, grid = plt.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False)
    figure.get_layout_engine().set(w_pad=0.1, h_pad=0.07)  # type: ignore[union-attr, call-arg]
    return [canvas.axes(each) for each in grid.ravel()]


def _make_room(axes: list[Axes]) -> None:
    """Enlarge the figure by what long names have taken from its panels."""
    figure: Any = axes[0].figure
    figure.get_layout_engine().execute(figure)
    rows, columns = axes[0].get_gridspec().get_geometry()  # type: ignore[union-attr]
    lacking = np.maximum(np.array(LEAST_AXES) - np.array(axes[0].bbox.size) / figure.dpi, 0)
    figure.set_size_inches(figure.get_size_inches() + lacking * (columns, rows))


def _title(ax: Axes, term: _Term, magnified: bool) -> None:
    size = "medium" if len(term.name) <= 20 else "small"
    title = ax.set_title(
        canvas.short(term.name, 30), loc="left", fontsize=size, fontweight="bold", **canvas.LITERAL
    )
    style: dict[str, Any] = {"fontsize": "x-small", "color": "0.45", "va": "bottom", "annotation_clip": False}
    ax.annotate(
        f"SD {brief(term.importance)}" + ", magnified" * magnified,
        (1, 0),
        (6, 0.5),
        title,
        "offset points",
        **style,
    )


def _quantity(about: Description, response: Any) -> str:
    family, subject = about.family, modelled_name(about) if response is None else str(response)
    if family.per_class:
        return f"Effect on the log odds of {f'each class of {subject}' if response is None else subject}"
    if family.ratio:
        ratio = "ratio" if family.ratio == "exp(coef)" else family.ratio
        return f"{ratio.capitalize()} for {subject}, against the baseline"
    return (
        f"Effect on {subject}" if family.link == "identity" else f"Effect on the {family.link} of {subject}"
    )
