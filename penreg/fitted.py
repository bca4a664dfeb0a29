"""The object that `fit` returns: the path, with the methods that each feature adds."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from penreg import saving
from penreg import summary as report
from penreg.dask.prediction import DaskMethods
from penreg.explain.methods import ExplainMethods
from penreg.inference.methods import InferenceMethods
from penreg.results.quiet import quiet
from penreg.results.summary_layout import Summary
from penreg.sql.methods import SqlMethods
from penreg.validation.methods import ValidationMethods


@quiet
class Results(ValidationMethods, InferenceMethods, ExplainMethods, SqlMethods, DaskMethods):
    """A whole path of fits, seen at one lambda.

    `Model.fit` and `load` return one, and `at` moves the view.

    Examples
    --------
    >>> penreg.lasso("sepal_length ~ .", data=penreg.datasets.load("iris")).fit(lambda_=0.2)
    <penreg.Results: gaussian, Lasso, lambda 0.2, 1 of 5 columns selected>
    """

    def summary(self, max_rows: int | None = 30) -> Summary:
        """What was fitted, how lambda was chosen, and what was selected.

        Parameters
        ----------
        max_rows : int or None, default 30
            If more columns are selected, only the largest are listed. None lists them all.

        Returns
        -------
        Summary
            It prints as text, renders in a notebook, and has `as_text`, `as_html` and `as_latex`.

        Examples
        --------
        >>> res = penreg.lasso("sepal_length ~ .", data=penreg.datasets.load("iris")).fit(lambda_=0.2)
        >>> "petal_length" in res.summary().as_text()
        True
        """
        return report.summarize(self._view, max_rows)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole path and the design to one file, which `penreg.load` opens.

        The file holds no training rows and no pickle. It appears whole or not at all, replacing any
        file of that name.

        Parameters
        ----------
        path : str or Path
            Used as given; ``.penreg`` is the customary ending.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> res = penreg.mcp("sepal_length ~ .", data=penreg.datasets.load("iris")).fit()
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     res.save(pathlib.Path(folder, "iris.penreg"))
        ...     loaded = penreg.load(pathlib.Path(folder, "iris.penreg"))
        >>> loaded.at("1se").selected == res.at("1se").selected
        True
        """
        saving.save(self._view, path)


def load(path: str | os.PathLike[str], functions: Mapping[str, Callable[..., Any]] | None = None) -> Results:
    """Open a fit that `Results.save` wrote.

    It summarizes, predicts, plots its path and moves along its grid as the original did. Whatever needs
    the training rows is an error that says so. Nothing is unpickled, and the formula can call only
    penreg's built-in functions and those in `functions`.

    Parameters
    ----------
    path : str or Path
    functions : dict, optional
        Your own functions that the formula calls, by the names that it calls them.

    Returns
    -------
    Results

    Raises
    ------
    ValueError
        If the file is damaged, is not a saved fit, or has a newer format.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> def root(x):
    ...     return x**0.5
    >>> res = penreg.lasso("sepal_length ~ root(petal_length)", data=penreg.datasets.load("iris")).fit()
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     res.save(pathlib.Path(folder, "iris.penreg"))
    ...     loaded = penreg.load(pathlib.Path(folder, "iris.penreg"), functions={"root": root})
    >>> loaded.params.equals(res.params)
    True
    """
    if functions is not None and not isinstance(functions, Mapping):
        raise TypeError('functions must be a dict by name, such as {"root": root}.')
    return Results(saving.read(path, functions))
