"""The summary of the training rows in a saved fit. docs/saved-format.md describes it."""

from __future__ import annotations

import copy
import math
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from penreg.design import Design, Factor, read_levels
from penreg.explain.components import Component, Components
from penreg.explain.effects import Decomposition
from penreg.explain.training_summary import Axis, Cells, TrainingSummary, axis_kind
from penreg.results.archive import Archive
from penreg.results.view import View

MOST_TABLES = 500
MOST_SHARES = 1_000_000  # in all the tables


def write(view: View) -> tuple[dict[str, Any] | None, dict[str, np.ndarray]]:
    """The document's entry `explanations`, and the arrays."""
    summary, whole, viewed = TrainingSummary.of(view), view.fit, view.place[0]
    try:
        components, kinds = summary.components, summary.kinds
    except ValueError:  # a fit that cannot be explained is still saved
        return None, {}
    paths = [whole] if viewed is whole else [whole, viewed]
    lambdas = np.concatenate([each.path.lambdas for each in paths])
    coefs = sp.csr_array(sp.vstack([each.coefs for each in paths]))[:, view.about.outputs :]
    if view.about.design.absorbed:
        absorbed = [each.effects_at(k)[:-1] for each in paths for k in range(len(each.path.lambdas))]
        coefs = sp.csr_array(sp.hstack([coefs, sp.csr_array(np.array(absorbed))]))
    moments = summary.moments(lambdas, coefs)
    tables = _tables(view, summary, list(moments))
    points = [axis.points for cells in tables.values() for axis in cells.axes if axis.points is not None]
    entry = {
        "kinds": kinds,
        "by_exposure": components.by_exposure,
        "moments": [each.name for each in moments],
        "tables": {each.name: [_axis_record(axis) for axis in cells.axes] for each, cells in tables.items()},
    }
    return entry, {
        "explanations/means": components.means,
        "explanations/moments": np.array([*moments.values()]).reshape(
            -1, len(lambdas), 2, view.about.outputs
        ),
        "explanations/points": np.concatenate([np.zeros(0), *points]),
        "explanations/shares": np.concatenate(
            [np.zeros(0), *(cells.shares.ravel() for cells in tables.values())]
        ),
    }


def _tables(view: View, summary: TrainingSummary, varying: list[Component]) -> dict[Component, Cells]:
    """Those that matter at the lambda in view come first. An interaction that never enters has none."""
    everything = summary.components.all
    if summary.training is None:
        wanted = list(summary.known_cells)
    else:
        first = Decomposition(view).ranked if len(everything) > MOST_TABLES else []
        single = summary.components.single_columns
        rest = (each for each in everything if len(each.variables) == 1 or each in single)
        wanted = list(dict.fromkeys([*first, *rest, *varying]))[:MOST_TABLES]
    tables, room = {}, MOST_SHARES
    for each, cells in zip(wanted, summary.cells(wanted), strict=True):
        if cells is not None and cells.shares.size <= room:
            tables[each], room = cells, room - cells.shares.size
    return tables


def _axis_record(axis: Axis) -> dict[str, Any]:
    return {
        "levels": None if axis.levels is None else list(axis.levels),
        "points": None if axis.points is None else len(axis.points),
        "factor": axis.factor,
        "missing": axis.has_missing,
        "all_values": axis.all_values,
        "ordered": axis.ordered,
    }


def read(file: Archive, view: View) -> None:
    """Give a loaded fit the summary that `write` stored, if it stored one."""
    if file.value("explanations", dict, None) is not None:
        viewed = view.place[0]
        lambdas = np.append(view.lambdas, [] if viewed is view.fit else viewed.path.lambdas)
        view.fit.extras["training_summary"] = SavedSummary(
            file, view.about.design, lambdas, view.about.outputs
        )


class SavedSummary(TrainingSummary):
    """Each part is read on first use, since a wide fit's are slow to read. `lambdas` are all in the file."""

    def __init__(self, file: Archive, design: Design, lambdas: np.ndarray, outputs: int) -> None:
        super().__init__(design, None)
        self._file, self._lambdas, self._outputs = copy.copy(file), lambdas.tolist(), outputs
        self._file.document = {"explanations": file.value("explanations", dict)}
        self._file.arrays = {
            key: each for key, each in file.arrays.items() if key.startswith("explanations/")
        }

    @cached_property
    def kinds(self) -> dict[str, str]:
        kinds = self._file.value("explanations.kinds", dict)
        self._file.require(all(type(kind) is str for kind in kinds.values()), "a column's kind is not text")
        return dict(kinds)

    @cached_property
    def components(self) -> Components:
        components = Components(self.design, self._file.document["explanations"].get("by_exposure") is True)
        factors = (each for each in components.predictors if isinstance(each, Factor))
        self._file.require(all(each.shares is not None for each in factors), "a factor has no shares")
        components.means = self._file.array("explanations/means", "f", components.mean_starts[-1])
        return components

    def moments(self, lambdas: np.ndarray, coefs: sp.csr_array) -> dict[Component, np.ndarray]:
        file, named = self._file, self.components.named
        names = file.value("explanations.moments", list)
        file.require(all(type(name) is str and name in named for name in names), "an effect is unknown")
        moments = file.array("explanations/moments", "f", len(names), len(self._lambdas), 2, self._outputs)
        positions = [self._lambdas.index(each) for each in lambdas]
        return {named[name]: own[positions] for name, own in zip(names, moments, strict=True)}

    @cached_property
    def known_cells(self) -> dict[Component, Cells | None]:
        file, named, kinds = self._file, self.components.named, self.kinds
        points, shares = (file.array(f"explanations/{name}", "f", None) for name in ("points", "shares"))
        tables, cells = file.value("explanations.tables", dict), dict[Component, Cells | None]()
        try:
            for name, records in tables.items():
                axes = []
                for variable, record in zip(named[name].variables, records, strict=True):
                    levels, count = record["levels"], record["points"]
                    own = None if count is None else points[:count].reshape(count)
                    points = points[count or 0 :]
                    levels = None if levels is None and count else read_levels(levels)
                    flags = (bool(record[key]) for key in ("missing", "all_values", "ordered"))
                    axes.append(
                        Axis(variable, axis_kind(kinds, variable), levels, own, record["factor"], *flags)
                    )
                size = math.prod(shape := [len(axis) for axis in axes])
                cells[named[name]], shares = Cells(tuple(axes), shares[:size].reshape(shape)), shares[size:]
        except (KeyError, TypeError, ValueError) as error:
            raise file.damaged(f"its tables of effects cannot be read ({error})") from None
        return cells
