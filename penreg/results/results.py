"""The object that `fit` returns."""

from __future__ import annotations

import os
from typing import Any

import pandas as pd

from penreg import checks
from penreg.results import report, saving, survival
from penreg.results.inference import Inference
from penreg.results.plotting import Plotting
from penreg.results.summary import Summary
from penreg.results.wording import penalty_name


class Results(Inference, Plotting):
    """A whole path of fits, seen at one lambda.

    `Model.fit` and `load` return one, and `at` moves the view.

    Examples
    --------
    >>> penreg.lasso("sepal_length ~ .", data=penreg.datasets.load("iris")).fit(lambda_=0.2)
    <penreg.Results: gaussian, Lasso, lambda 0.2, 1 of 5 columns selected>
    """

    def __repr__(self) -> str:
        about, rule = self._about, f" ({self._rule})" if self._rule else ""
        return (
            f"<penreg.Results: {about.family.name}, {penalty_name(about.problem.penalty)}, "
            f"lambda {self.lambda_:.4g}{rule}, {len(self.selected):,} of {about.design.n_columns:,} columns "
            f"selected{'' if self.converged else ', not converged'}>"
        )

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
        most = None if max_rows is None else checks.integer("max_rows", max_rows, at_least=1)
        return report.summarize(self, most)

    def predict_survival(
        self, data: Any = None, times: Any = None, *, offset: Any = None, strata: Any = None
    ) -> pd.DataFrame:
        """A Cox fit's chance that each row survives past each time, at the lambda in view.

        The baseline hazard is Efron's or Breslow's, following `ties`. A curve is flat after the last event.

        Parameters
        ----------
        data : table or array, optional
            New rows; by default the training rows. An incomplete row gives NaN.
        times : float or array_like, optional
            In any order; by default every time at which an event was seen.
        offset : str or array_like, optional
            Needed if the fit's offset was given as values.
        strata : array_like, optional
            A label for each row, for a stratified model made from arrays.

        Returns
        -------
        DataFrame
            With the index of `data`, and a column for each time.

        Examples
        --------
        >>> patients = penreg.datasets.load("melanoma")
        >>> res = penreg.mcp("Surv(time, died) ~ ulcer", data=patients, family="cox").fit(lambda_=0)
        >>> res.predict_survival({"ulcer": ["absent", "present"]}, 1826)[1826].round(2).tolist()
        [0.89, 0.6]
        """
        return survival.table(*self._subjects("predict_survival()", data, offset, strata), times)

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
        saving.save(self, path)
