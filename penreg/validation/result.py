"""The object that `validate` returns."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from penreg.results.description import Description
from penreg.results.prediction.rows import labelled
from penreg.results.quiet import quiet
from penreg.results.summary.layout import Row, Summary
from penreg.results.wording import number, penalty_name, response_name
from penreg.validation.predictions import Predictions

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@quiet
class Validation:
    """How well a fit predicts rows that it has not seen. `Results.validate` returns one.

    Examples
    --------
    >>> res = penreg.lasso("progression ~ .", data=penreg.datasets.load("diabetes")).fit()
    >>> res.validate().scores.loc["rsquared"].round(1).tolist()
    [0.5, 0.5, 0.0]
    """

    def __init__(
        self,
        about: Description,
        predictions: Predictions,
        scores: pd.DataFrame,
        rows: np.ndarray,
        index: pd.Index,
        method: str,
        notes: list[str],
    ) -> None:
        """`rows` are the positions in `index` of the rows that have `predictions`."""
        self._about, self._predictions, self._method, self._notes = about, predictions, method, notes
        self._scores, self._rows, self._index = scores, rows, index

    def __repr__(self) -> str:
        shown = ", ".join(
            f"{name} {number(value, 3)}" for name, value in self._scores["estimate"].iloc[:2].items()
        )
        return f"<penreg.Validation: {self._method}, {shown}>"

    @property
    def scores(self) -> pd.DataFrame:
        """By score: `apparent`, on the training rows; `estimate`, on rows not seen; and the `se` of that."""
        return self._scores.copy()

    @property
    def predictions(self) -> pd.Series | pd.DataFrame:
        """Each row's prediction by a fit that did not see it, shaped as `Results.predict` gives them.

        For survival these are relative hazards, which compare only within a fold. See `incidence`.
        """
        predictions = self._predictions
        return labelled(self._about, predictions.mean(predictions.eta).copy(), self._rows, self._index)

    @property
    def incidence(self) -> pd.DataFrame:
        """For survival, each row's chance of the event by each time, from a fit that did not see it.

        There is a column for each of the `times` that were validated; without any, for the median event time.
        """
        survival, times = self._predictions.survival, self._predictions.times
        if survival is None:
            raise ValueError(
                "incidence needs a survival fit that was validated at some times. See predictions."
            )
        values = np.full((len(self._index), len(times)), np.nan)
        values[self._rows] = 1 - survival.T
        return pd.DataFrame(values, self._index, pd.Index(times, name="time"))

    def summary(self) -> Summary:
        """The scores, and how they were obtained.

        Returns
        -------
        Summary
            It prints as text, renders in a notebook, and has `as_text`, `as_html` and `as_latex`.

        Examples
        --------
        >>> res = penreg.lasso("sepal_length ~ .", data=penreg.datasets.load("iris")).fit()
        >>> "rmse" in res.validate(cv=5).summary().as_text()
        True
        """
        about, predictions, notes = self._about, self._predictions, list(self._notes)
        model: list[Row] = [
            ("Response:", response_name(about)),
            ("Penalty:", penalty_name(about.problem.penalty)),
        ]
        rows: list[Row] = [("Validated on:", self._method), ("Rows scored:", f"{len(predictions.weights):,}")]
        table: list[Row] = [["", "apparent", "estimate", "SE"]]
        for name, values in zip(self._scores.index, self._scores.to_numpy(), strict=True):
            cells = zip(values, (4, 4, 2), strict=True)
            table.append(
                [name, *("-" if np.isnan(value) else number(value, digits) for value, digits in cells)]
            )
        if about.family.survival:
            notes.append("The deviance grows with the risk sets, so it compares only on the same rows.")
        if self._scores["estimate"].isna().any():
            notes.append(
                "A score shown as - is not defined: there were no rows to compare, or the fits were constant."
            )
        return Summary(
            f"Validation of a penalized {about.family.title} regression", (model, rows), [table], notes
        )

    def plot_calibration(self, ax: Axes | None = None, *, bins: int = 10, time: float | None = None) -> Axes:
        """Draw the mean observed response against the mean prediction, in groups of rising prediction.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, those of a new figure.
        bins : int, default 10
            The number of groups, of about equal weight. Bars are 95% intervals.
        time : float, optional
            For survival, one of the `times` that were validated. By default the first, or without any the
            median time of the events.

        Returns
        -------
        Axes

        Examples
        --------
        >>> res = penreg.lasso("sepal_length ~ .", data=penreg.datasets.load("iris")).fit()
        >>> ax = res.validate(cv=5).plot_calibration()
        """
        from penreg.validation import plots as validation

        return validation.calibration(self._about, self._predictions, ax, bins, time)

    def plot_roc(self, ax: Axes | None = None, *, time: float | None = None) -> Axes:
        """Draw the ROC curve of each class against the rest or, for survival, of the event by a time.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, those of a new figure.
        time : float, optional
            As in `plot_calibration`.

        Returns
        -------
        Axes

        Examples
        --------
        >>> patients = penreg.datasets.load("melanoma")
        >>> res = penreg.lasso("died ~ . - time", data=patients, family="binomial").fit()
        >>> ax = res.validate(cv=5).plot_roc()
        """
        from penreg.validation import plots as validation

        return validation.roc(self._about, self._predictions, ax, time)

    def plot_lift(self, ax: Axes | None = None, *, bins: int = 10, time: float | None = None) -> Axes:
        """Draw the observed and the predicted mean in each group of rising prediction.

        Under a log link with an offset, these are rates, and the groups have equal exposure.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, those of a new figure.
        bins, time : optional
            As in `plot_calibration`.

        Returns
        -------
        Axes

        Examples
        --------
        >>> res = penreg.lasso("sepal_length ~ .", data=penreg.datasets.load("iris")).fit()
        >>> ax = res.validate(cv=5).plot_lift()
        """
        from penreg.validation import plots as validation

        return validation.lift(self._about, self._predictions, ax, bins, time)

    def plot_risk_groups(self, ax: Axes | None = None, *, groups: int = 3) -> Axes:
        """Draw Kaplan-Meier curves for groups of rising predicted risk, with the numbers at risk.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, those of a new figure.
        groups : int, default 3
            From 2 to 10, of about equal weight.

        Returns
        -------
        Axes

        Examples
        --------
        >>> patients = penreg.datasets.load("melanoma")
        >>> res = penreg.lasso("Surv(time, died) ~ .", data=patients, family="cox").fit()
        >>> ax = res.validate(cv=5).plot_risk_groups()
        """
        from penreg.validation import plots as validation

        return validation.risk_groups(self._about, self._predictions, ax, groups)
