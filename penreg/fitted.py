"""The object that `fit` returns: the path, with the methods that each feature adds."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from penreg.explain.methods import ExplainMethods
from penreg.inference.methods import InferenceMethods
from penreg.results.io import saving
from penreg.results.quiet import quiet
from penreg.results.summary import report
from penreg.results.summary.layout import Summary
from penreg.sql.methods import SqlMethods
from penreg.validation.methods import ValidationMethods

if TYPE_CHECKING:  # each plot loads its own module, and so matplotlib, on first use
    pass


@quiet
class Results(ValidationMethods, InferenceMethods, ExplainMethods, SqlMethods):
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
