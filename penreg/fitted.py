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

    Notes
    -----
    Without an intercept the null model has none either, as in R, so `null_deviance`, `rsquared` and
    `df_model` may differ from statsmodels', which adds or detects a constant.

    Each plot takes `ax=`, returns the matplotlib Axes, and never calls `show()`. Lambda falls from left to
    right on a log scale, and a lambda of 0 is drawn one step beyond the rest. A name of more than about 30
    characters is shortened in the middle.

    Models and results also pickle and deep-copy, so they pass between joblib processes. A pickle includes the
    training rows, and only the same version of penreg is sure to open it.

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

        Notes
        -----
        The LaTeX needs no package, though names outside the Latin alphabet need an engine and font that have
        their letters.

        Under the model and its statistics, the summary has these parts.

        - "Candidates" lists the best six, if several were tried.
        - "Variables" replaces the next two under `s`, `pairs` or `fuse`. It gives each selected variable's
          shape, the range of its effect and its importance. A note gives the baseline.
        - "Terms" lists the selected terms or sets of a group fit.
        - "Coefficients" lists the selected columns. `standardized` is the change in the linear predictor per
          standard deviation of the column. Log and logit links add `exp(coef)`, as an odds, rate or hazard
          ratio, except for the columns of a spline or polynomial.
        - Notes give the marginal FDR, where it chose lambda; how the rows are related; dropped rows and the
          columns responsible; unpenalized, constant and bounded columns; duplicates, which are equal up to
          scale, shift or sign (not sought on Dask); why the path ended early; whether every lambda converged.

        A variable's shape reads as follows.

        - "straight, +0.5 per unit" is a line, with its slope.
        - "nearly straight, rises" is within 5% of its range from a line.
        - "curved, falls then rises" and "curved, 3 turns" do not count a reversal of under 5% of the range.
        - "+0.3 for yes" is the second of two levels' effect less the first's.
        - "12 levels in 3 groups" says that the levels have 3 distinct effects.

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

    Notes
    -----
    A loaded fit refuses `fittedvalues`, `resid`, `folds`, `model`, `plot_fit`, `refit`, `test_ph`, `effects`,
    `test_terms`, `contrast`, `stability`, and `validate` without `data`. For a lambda off the grid, call `at`
    before saving. If X has more columns than rows and over 50 million entries, do the same with `mfdr`.
    `term_table` and `plot_terms` work for the 500 most important effects.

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
