"""A panel for the effect of each variable and pair."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from pandas.api.types import is_list_like

from penreg import checks
from penreg.design.additive import Component
from penreg.results.description import Description
from penreg.results.explaining.effects import Effects
from penreg.results.plots import canvas, panels, scale
from penreg.results.plots.effect_scale import EffectScale, brief
from penreg.results.view import View
from penreg.results.wording import response_name

PANEL_SIZE = (3.5, 2.75)  # inches
LEAST_AXES = (2.5, 1.95)
MOST_OUTPUTS = 10


class _Term(NamedTuple):
    name: str
    importance: float
    panel: panels.Panel


def plot(view: View, names: Any, max_terms: int, response: Any, ax: Any) -> Figure | SubFigure:
    about, effects = view.about, Effects(view)
    most, outputs = checks.integer("max_terms", max_terms, at_least=1), scale.chosen_outputs(about, response)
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
                f"ax must hold an Axes for each of the {len(wanted)} names, but has {len(given)}."
            )
    effects.background.cells(wanted)  # in one go, since on Dask each request reads the data
    terms = [_term(effects, each, outputs) for each in wanted]
    axes = _new_axes(len(terms)) if given is None else given
    figure = axes[0].figure
    for spare in axes[len(terms) :]:
        spare.set_axis_off()
    if not terms:
        axes[0].text(
            0.5, 0.5, "No variable is selected", transform=axes[0].transAxes, ha="center", va="center"
        )
        return figure
    shared = EffectScale([term.panel.extent() for term in terms], bool(about.family.ratio))
    quantity = _quantity(about, response)
    for term, own in zip(terms, axes, strict=False):
        term.panel.first_colour = len(outputs) * (len(outputs) > 1)
        term.panel.draw(own, shared)
        _title(own, term)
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
    return figure


def _term(effects: Effects, component: Component, outputs: list[int]) -> _Term:
    axes, shares = effects.cells(component)
    deviations = effects.deviations.get(component, np.zeros(effects.about.outputs))[outputs]
    name = component.name
    if len(axes) > 1 and len(outputs) > 1:  # a surface can show only one
        outputs, deviations = [outputs[int(deviations.argmax())]], deviations.max()
        name += f", for {(effects.about.output_labels or ())[outputs[0]]}"
    panel = panels.panel_for(axes, shares, lambda grid: effects.on_grid(component, grid)[..., outputs])
    return _Term(name, float(np.linalg.norm(deviations)), panel)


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


def _title(ax: Axes, term: _Term) -> None:
    size = "medium" if len(term.name) <= 20 else "small"
    title = ax.set_title(
        canvas.short(term.name, 30), loc="left", fontsize=size, fontweight="bold", **canvas.LITERAL
    )
    style: dict[str, Any] = {"fontsize": "x-small", "color": "0.45", "va": "bottom", "annotation_clip": False}
    ax.annotate(f"SD {brief(term.importance)}", (1, 0), (6, 0.5), title, "offset points", **style)


def _quantity(about: Description, response: Any) -> str:
    family, subject = about.family, response_name(about) if response is None else str(response)
    if family.per_class:
        return f"Effect on the log odds of {f'each class of {subject}' if response is None else subject}"
    if about.classes is not None and len(about.classes) == 2 and about.classes != (0, 1):
        subject += f" = {about.classes[1]}"
    if family.ratio:
        ratio = "ratio" if family.ratio == "exp(coef)" else family.ratio
        return f"{ratio.capitalize()} for {subject}, against the baseline"
    return (
        f"Effect on {subject}" if family.link == "identity" else f"Effect on the {family.link} of {subject}"
    )
