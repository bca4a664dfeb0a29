"""The background of explanations in a saved fit. docs/saved-format.md describes it."""

from __future__ import annotations

import copy
import math
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from penreg.design import Design, Factor, read_levels
from penreg.design.additive import Axis, Cells, Component, Components
from penreg.results.description import Description
from penreg.results.explaining.background import Background
from penreg.results.explaining.effects import Effects, background_of
from penreg.results.io.archive import Archive
from penreg.results.view import View

MOST_TABLES = 500
MOST_SHARES = 1_000_000  # in all the tables


def write(view: View) -> tuple[dict[str, Any] | None, dict[str, np.ndarray]]:
    """The document's entry `effects`, and the arrays."""
    background, whole, viewed = background_of(view), view.fit.solutions, view.place[0]
    try:
        components, kinds = background.components, background.kinds
    except ValueError:  # a fit that cannot be explained is still saved
        return None, {}
    paths = [whole] if viewed is whole else [whole, viewed]
    lambdas = np.concatenate([each.path.lambdas for each in paths])
    coefs = sp.csr_array(sp.vstack([each.coefs for each in paths]))[:, view.about.outputs :]
    if view.about.design.absorbed:
        absorbed = [each.effects_at(k)[:-1] for each in paths for k in range(len(each.path.lambdas))]
        coefs = sp.csr_array(sp.hstack([coefs, sp.csr_array(np.array(absorbed))]))
    moments = background.moments(lambdas, coefs)
    tables = _tables(view, background, list(moments))
    points = [axis.points for cells in tables.values() for axis in cells.axes if axis.points is not None]
    entry = {
        "kinds": kinds,
        "moments": [each.name for each in moments],
        "tables": {each.name: [_axis_record(axis) for axis in cells.axes] for each, cells in tables.items()},
    }
    return entry, {
        "effects/means": components.means,
        "effects/lambdas": lambdas,
        "effects/moments": np.array([*moments.values()]).reshape(-1, len(lambdas), 2, view.about.outputs),
        "effects/points": np.concatenate([np.zeros(0), *points]),
        "effects/shares": np.concatenate([np.zeros(0), *(cells.shares.ravel() for cells in tables.values())]),
    }


def _tables(view: View, background: Background, varying: list[Component]) -> dict[Component, Cells]:
    """Those that matter at the lambda in view come first. An interaction that never enters has none."""
    everything = background.components.all
    if background.training is None:
        wanted = list(background.known_cells)
    else:
        first = Effects(view).ranked if len(everything) > MOST_TABLES else []
        lone = background.components.lone_columns
        rest = (each for each in everything if len(each.variables) == 1 or each in lone)
        wanted = list(dict.fromkeys([*first, *rest, *varying]))[:MOST_TABLES]
    tables, room = {}, MOST_SHARES
    for each, cells in zip(wanted, background.cells(wanted), strict=True):
        if cells is not None and cells.shares.size <= room:
            tables[each], room = cells, room - cells.shares.size
    return tables


def _axis_record(axis: Axis) -> dict[str, Any]:
    return {
        "levels": None if axis.levels is None else list(axis.levels),
        "points": None if axis.points is None else len(axis.points),
        "factor": axis.factor,
        "gap": axis.gap,
        "exact": axis.exact,
        "ordered": axis.ordered,
    }


def read(file: Archive, about: Description) -> None:
    """Give a loaded fit its background, if the file has one. A wide fit's is slow to read, so that waits."""
    if (file.document or {}).get("effects") is not None:
        part = copy.copy(file)
        part.document = {"effects": file.value("effects", dict)}
        part.arrays = {
            name: each
            for name, each in file.arrays.items()
            if name.startswith("effects/") or name.endswith("/lambdas")
        }
        about.shared["saved background"] = partial(_background, part, about.design, about.outputs)


def _background(file: Archive, design: Design, outputs: int) -> Background:
    background, components = Background(design, None), Components(design)
    kinds, names = file.value("effects.kinds", dict), file.value("effects.moments", list)
    file.require(all(type(kind) is str for kind in kinds.values()), "effects.kinds has the wrong type")
    shared = all(each.shares is not None for each in components.predictors if isinstance(each, Factor))
    file.require(shared, "a factor has no shares")
    components.means = file.array("effects/means", "f", components.mean_starts[-1])
    lambdas = file.array("effects/lambdas", "f", None)
    paths = [file.arrays[name] for name in ("path/lambdas", "off_grid/lambdas") if name in file.arrays]
    file.require(all(np.isin(each, lambdas).all() for each in paths), "effects/lambdas is incomplete")
    moments = file.array("effects/moments", "f", len(names), len(lambdas), 2, outputs)
    points, shares = (file.array(f"effects/{name}", "f", None) for name in ("points", "shares"))
    tables = file.value("effects.tables", dict)
    try:
        varying = [components.named[name] for name in names]
        for name, records in tables.items():
            axes = []
            for variable, record in zip(components.named[name].variables, records, strict=True):
                levels, count = record["levels"], record["points"]
                own = None if count is None else points[:count].reshape(count)
                points = points[count or 0 :]
                levels = None if levels is None and count else read_levels(levels)
                flags = record["factor"], *(bool(record[key]) for key in ("gap", "exact", "ordered"))
                axes.append(Axis(variable, kinds.get(variable, "number"), levels, own, *flags))
            size = math.prod(shape := [len(axis) for axis in axes])
            background.known_cells[components.named[name]] = Cells(tuple(axes), shares[:size].reshape(shape))
            shares = shares[size:]
    except (KeyError, TypeError, ValueError) as error:
        raise file.damaged(f"its tables of effects cannot be read ({error})") from None
    for place, lambda_ in enumerate(lambdas.tolist()):
        background.saved_moments[lambda_] = dict(zip(varying, moments[:, place], strict=True))
    background.components, background.kinds = components, kinds
    return background
