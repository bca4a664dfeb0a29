"""Reading `groups=`: whole terms, a label for each column, or named sets that may overlap."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg import checks
from penreg.design import Design, suggestion


class Grouping(NamedTuple):
    """A group's code is its position in `names`."""

    codes: np.ndarray  # by column: the first group that holds it
    names: tuple[str, ...]
    overlaps: np.ndarray | None = None  # a row of columns, and a row of the further groups that hold them
    # For named sets, three counts. The "named" come first, and then a group for each column in none of them.
    # "absent" names are not the model's, and "empty" sets have only such names.
    sets: dict[str, int] | None = None


def whole_terms(choice: str, design: Design) -> Grouping:
    """A term whose shape the fit decides must be free to select its columns one by one."""
    checks.choice("groups", choice, ["terms"])
    groups: dict[str, range] = {}
    for label, columns in design.terms.items():
        apart = label in design.shaped
        groups |= {design.names[j]: range(j, j + 1) for j in columns} if apart else {label: columns}
    codes = np.empty(design.n_columns, dtype=np.int64)
    for code, columns in enumerate(groups.values()):
        codes[columns.start : columns.stop] = code
    return Grouping(codes, tuple(groups))


def labelled(labels: np.ndarray, design: Design) -> Grouping:
    codes, distinct = pd.factorize(labels)
    if (codes < 0).any():
        raise ValueError(f"groups has no label for the column {design.names[np.argmin(codes)]!r}.")
    return Grouping(codes.astype(np.int64), tuple(map(_name, distinct)))


def named_sets(sets: Mapping[Any, Any], design: Design) -> Grouping:
    found: dict[Any, list[int]] = {}  # by each name in any set, since most are in many
    names, members = [], []
    for label, keys in sets.items():
        columns: list[int] = []
        try:
            for key in [keys] if isinstance(keys, str) else _listed(keys):
                if key not in found:
                    found[key] = design.find_columns(key)
                columns += found[key]
        except (TypeError, ValueError) as error:
            raise type(error)(f"groups[{label!r}]: {error}") from None
        if columns:
            names.append(_name(label))
            members.append(np.unique(columns))
    absent = [key for key, columns in found.items() if not columns]
    if not members:
        example = f" There is no {absent[0]!r}.{suggestion(str(absent[0]), design.names)}" if absent else ""
        raise ValueError(
            f'groups names none of the model\'s columns or terms. Write {{"set": ["column", ...]}}.{example}'
        )
    counts = {"named": len(names), "absent": len(absent), "empty": len(sets) - len(names)}
    alone = np.setdiff1d(np.arange(design.n_columns), held := np.concatenate(members))
    sizes = [*map(len, members), *[1] * len(alone)]
    pairs = np.stack([np.append(held, alone), np.repeat(np.arange(len(sizes)), sizes)]).astype(np.int64)
    firsts = np.unique(pairs[0], return_index=True)[1]
    overlaps = np.delete(pairs, firsts, axis=1)
    names += [design.names[j] for j in alone]
    return Grouping(pairs[1, firsts], tuple(names), overlaps if overlaps.size else None, counts)


def _listed(keys: Any) -> Iterable[Any]:
    if not isinstance(keys, Iterable):
        raise TypeError(
            f"A set is a list of columns or terms; got {keys!r}. For a label by column, pass a Series."
        )
    return keys


def _name(label: Any) -> str:
    return str(label) if isinstance(label, str) else f"group {label}"
