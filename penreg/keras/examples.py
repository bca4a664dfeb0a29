"""Rows of inputs, responses and weights: reading, splitting, standardizing and sampling them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import pandas as pd
from scipy import sparse

from penreg.design import (
    Table,
    check_weights,
    find_missing,
    finite_numbers,
    in_order_of,
    is_table,
    read_exog,
    read_vector,
    shown,
)

LEAST_ROWS = 10


class Examples(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray

    def take(self, which: np.ndarray) -> Examples:
        return Examples(*(part[which] for part in self))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Row numbers in random order, each as often as its weight says, to within one.

        Batches drawn so need no weights, and a few heavy rows do not make their gradients erratic.
        """
        ends = np.cumsum(self.weights)
        marks = (np.arange(count) + rng.random()) * (ends[-1] / count)
        return rng.permutation(np.searchsorted(ends[:-1], marks))


class Scaling(NamedTuple):
    """``(values - centre) * factor``. A column that does not vary has a factor of zero."""

    centre: np.ndarray
    factor: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray, *, centred: bool = True) -> Scaling:
        centre = np.average(values, axis=0, weights=weights) * centred
        spread = np.sqrt(np.average((values - centre) ** 2, axis=0, weights=weights))
        return cls(centre, np.divide(1, spread, out=np.zeros_like(spread), where=np.ptp(values, axis=0) > 0))

    def apply(self, values: np.ndarray) -> np.ndarray:
        return ((values - self.centre) * self.factor).astype(keras.config.floatx())


def read_matrix(data: Any, name: str) -> tuple[np.ndarray, list[str] | None, pd.Index | None]:
    if is_table(data):
        table = Table(data)
        for label, column in table.read(table.names).items():
            if column.kind not in ("number", "bool"):
                raise ValueError(
                    f"Column {label!r} of {name} is not numeric: it holds values such as "
                    f"{column.levels()[:1]}. Convert it to numbers, as pandas.get_dummies does."
                )
    matrix, names, index = read_exog(data, name)
    if sparse.issparse(matrix):
        raise TypeError(f"{name} is sparse, but standardizing makes it dense. Pass a dense array or table.")
    return np.asarray(matrix, float), names, index


def read_rows(
    X: Any, y: Any, weights: Any = None, *, classes: Sequence[Any] | None = None, where: str = ""
) -> tuple[Examples, list[str] | None, Sequence[Any] | None]:
    """Return the rows of positive weight, X's column names, and the labels that y's codes stand for."""
    x, names, index = read_matrix(X, f"X{where}")
    labelled, index = index is not None, pd.RangeIndex(len(x)) if index is None else index
    _check_complete(x, names, index, f"X{where}")

    name = f"y{where}"
    if np.shape(y)[1:] not in [(), (1,)] or (is_table(y) and not isinstance(y, pd.DataFrame)):
        if labelled and isinstance(y, pd.DataFrame) and len(y) == len(x):
            y = in_order_of(index, name, y)
        response, y_names, _ = read_matrix(y, name)
        if len(response) != len(x):
            raise ValueError(f"{name} has {len(response)} rows, but X{where} has {len(x)}.")
        _check_complete(response, y_names, index, name)
    else:
        column = _complete_vector(name, y, index, labelled)
        if column.kind in ("number", "bool") and classes is None:
            response = finite_numbers(name, column, index)[:, None]
        else:
            column = column.as_category()
            labels = np.array(column.levels(), dtype=object)[column.values]
            classes = column.levels() if classes is None else classes
            response = pd.Index(classes).get_indexer(labels).astype(float)[:, None]
            if response.min() < 0:
                raise ValueError(f"{name} has the class {labels[response.argmin()]!r}, which y lacks.")

    if weights is None:
        weights = np.ones(len(x))
    else:
        name = f"sample_weight{where}"
        weights = finite_numbers(name, _complete_vector(name, weights, index, labelled), index)
        check_weights(weights, index)
    rows = Examples(x, response, weights)
    return rows if weights.all() else rows.take(weights > 0), names, classes


def _complete_vector(name: str, values: Any, index: pd.Index, labelled: bool) -> Any:
    column = read_vector(name, values, index, labelled)
    if column.missing is not None:
        raise _missing_error(name, index[column.missing.argmax()])
    return column


def _check_complete(matrix: np.ndarray, names: list[str] | None, index: pd.Index, name: str) -> None:
    for column, rows in find_missing(matrix, lambda j: names[j] if names else f"{name}[:, {j}]", index):
        raise _missing_error(column, index[rows[0]])


def _missing_error(name: str, row: Any) -> ValueError:
    return ValueError(f"{name!r} is missing (NaN) in row {shown(row)}. Fill it in, or drop the row.")


def split(rows: Examples, share: float, rng: np.random.Generator) -> tuple[Examples, Examples]:
    """Hold out a share of the rows, spread evenly over the response so that each class has its part."""
    n = len(rows.x)
    order = np.lexsort([rng.random(n), *rows.y.T])
    held = np.zeros(n, bool)
    if count := round(share * n):
        held[order[((np.arange(count) + rng.random(count)) * n / count).astype(int)]] = True
    return rows.take(~held), rows.take(held)


def check_enough(training: Examples, held_out: Examples) -> None:
    if min(len(training.x), len(held_out.x)) < LEAST_ROWS:
        raise ValueError(
            f"There are {len(training.x)} rows to train on and {len(held_out.x)} held out, but each part "
            f"needs at least {LEAST_ROWS}."
        )
    if not np.ptp(training.x, axis=0).any():
        raise ValueError("No column of X varies in the training rows, so there is nothing to select.")
    if not np.ptp(training.y, axis=0).any():
        raise ValueError("y is the same in every training row, so no input can predict it.")
