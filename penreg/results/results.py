"""The object that `fit` returns."""

from __future__ import annotations

from penreg import checks
from penreg.results import report
from penreg.results.inference import Inference
from penreg.results.summary import Summary
from penreg.results.wording import penalty_name


class Results(Inference):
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
