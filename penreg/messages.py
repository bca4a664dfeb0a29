"""Wording that errors and warnings share."""

from __future__ import annotations

import difflib
import inspect
import warnings
from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np


def nearest(name: str, candidates: Iterable[str]) -> str | None:
    """Return the candidate that is spelled most like a name, if any is close."""
    folded = {candidate.strip().casefold(): candidate for candidate in candidates}
    wanted = name.strip().casefold()
    pool: Iterable[str] = folded
    if len(folded) > 2000:  # difflib takes seconds on a very wide table
        letters = set(wanted)
        pool = sorted(folded, key=lambda other: len(letters ^ set(other)) + abs(len(other) - len(wanted)))
    matches = difflib.get_close_matches(wanted, list(islice(pool, 2000)), n=1)
    return folded[matches[0]] if matches else None


def suggestion(name: str, candidates: Iterable[str]) -> str:
    """Return a sentence, with a leading space, that offers the nearest candidate or lists a few."""
    choices = dict.fromkeys(candidates)
    if (similar := nearest(name, choices)) is not None:
        return f" Did you mean {similar!r}?"
    return f" The choices are {listing(choices)}{'.' * (len(choices) <= 8)}" if choices else ""


def listing(values: Iterable[Any], limit: int = 8) -> str:
    """Return the first few values, quoted."""
    first = list(islice(values, limit + 1))
    return ", ".join(map(shown, first[:limit])) + (", ..." if len(first) > limit else "")


def shown(value: Any) -> str:
    """Return the repr of a value, without NumPy's wrapper."""
    return repr(value.item() if isinstance(value, np.generic) else value)


def typed(name: str) -> str:
    """Return a column's name as it can be typed in a formula."""
    if name.replace(".", "_").isidentifier():
        return name
    return f"Q({name!r})" if "`" in name else f"`{name}`"


def underlined_error(message: str, formula: str, start: int, end: int) -> ValueError:
    """Return an error that underlines a part of the formula."""
    left, right = max(start - 50, 0), min(end, start + 100) + 30
    excerpt = "".join(" " if letter.isspace() else letter for letter in formula[left:right])
    return ValueError(f"{message}\n    {excerpt}\n    {' ' * (start - left)}{'^' * min(end - start, 100)}")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the first frame outside the package, however deep the call is."""
    inside = "penreg", "functools", "contextlib"  # their decorators put frames among ours
    level, frame = 1, inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in inside:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)
