"""Effects as labelled tables: by row, and by level."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from penreg.dask.partitions import is_dask
from penreg.design import Fused
from penreg.explain.additive import Inputs
from penreg.explain.decomposition import Decomposition
from penreg.explain.shapes import equal_levels
from penreg.results.view import View

MOST_EXPLAINED = 500_000_000  # numbers


def explain(view: View, data: Any, offset: Any, unseen: str) -> pd.DataFrame:
    if is_dask(data):
        raise ValueError(
            "explain() takes rows in memory. For Dask data, use data.map_partitions(res.explain)."
        )
    about, rows, effects = view.about, view.coded_rows(data, offset, None, unseen), Decomposition(view)
    listed = list(effects.deviations)
    names = ["Baseline", *(each.name for each in listed), *["Offset"] * (rows.offset is not None)]
    if (size := len(rows.index) * len(names) * about.outputs) > MOST_EXPLAINED:
        raise ValueError(
            f"Explaining {len(rows.index):,} rows would take {size:,} numbers, and the limit is "
            f"{MOST_EXPLAINED:,}. Pass fewer rows at a time."
        )
    table = np.zeros((about.outputs, len(names), len(rows.index)))
    table[:, :, ~rows.complete] = np.nan
    if rows.complete.any():
        if data is None:
            inputs = Inputs.of_training(effects.components, view.training_rows("explain()").observations)
        else:
            inputs = Inputs.of_new(effects.components, data, rows, unseen)
        table[:, 0, rows.complete] = effects.baseline[:, None]
        selected = set(effects.components.selected(effects.coefs).tolist())
        for place, each in enumerate(listed, 1):
            if not selected.isdisjoint(each.terms):
                table[:, place, rows.complete] = np.transpose(effects.on_rows(each, inputs))
        if rows.offset is not None:
            table[:, -1, rows.complete] = rows.offset
    columns = about.for_each_output(names)
    return pd.DataFrame(table.reshape(len(columns), len(rows.index)).T, rows.index, columns, copy=False)


def term_table(view: View, name: Any) -> pd.DataFrame:
    effects = Decomposition(view)
    component = effects.components.find(name)
    axes, shares = effects.cells(component)
    labels = [axis.labels() for axis in axes]
    index = labels[0] if len(axes) == 1 else pd.MultiIndex.from_product(labels)
    effect = effects.on_grid(component, axes).reshape(len(index), -1)
    columns = {"effect": effects.by_output(effect, index, "effect")}
    if view.about.family.ratio:
        columns["ratio"] = np.exp(columns["effect"])
    others = {"share": shares.ravel()}
    if len(axes) == 1 and any(
        isinstance(effects.components.predictors[j], Fused) for j in component.predictors
    ):
        others["group"] = np.zeros(len(index), dtype=int)
        for number, levels in enumerate(equal_levels(effect), 1):
            others["group"][levels] = number
    if view.about.output_labels is None:
        return pd.DataFrame(columns | others)
    return pd.concat(columns | {key: pd.DataFrame({"": own}, index) for key, own in others.items()}, axis=1)
