"""The object that `validate` returns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from penreg.results.description import Description
from penreg.results.prediction.rows import labelled
from penreg.results.quiet import quiet
from penreg.results.summary_layout import Row, Summary
from penreg.results.wording import listed, number, penalty_name, response_name
from penreg.validation import calibration
from penreg.validation.rows import Scored

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@quiet
class Validation:
    """How well a fit predicts rows that it has not seen. `Results.validate` returns one.

    Notes
    -----
    Calibration, net benefit, lift and the ROC curve show a survival fit at one of `times`, chosen by `time=`.
    Without `times`, they use the median event time.

    - In a calibration, each group has 95% limits for its observed mean, given its rows' predictors. They come
      from the residuals, allow for clusters, and are Wilson's or Poisson's score limits where events are few.
    - The smooth calibration curve is a local linear regression on the nearest three quarters of the rows,
      with pointwise limits of the same kind.
    - The net benefit of treating the rows whose risk is at least a threshold is the true positives, less the
      threshold's odds times the false positives, as a share of all rows.
    - For survival, each group and each set of treated rows gets its own Kaplan-Meier or Aalen-Johansen risk,
      so groups may be censored differently. The curve smooths the pseudo-values of all the rows.

    Examples
    --------
    >>> res = penreg.lasso("progression ~ .", data=penreg.datasets.load("diabetes")).fit()
    >>> res.validate().scores.loc["rsquared"].round(1).tolist()
    [0.5, 0.5, 0.0, 0.4, 0.6]
    """

    def __init__(
        self, about: Description, predicted: Scored, scores: pd.DataFrame, method: str, notes: list[str]
    ) -> None:
        self._about, self._scores, self._method, self._notes = about, scores, method, notes
        self._predicted, self._scored = predicted, predicted.finite()

    def __repr__(self) -> str:
        shown = ", ".join(
            f"{name} {number(value, 3)}" for name, value in self._scores["estimate"].iloc[:2].items()
        )
        return f"<penreg.Validation: {self._method}, {shown}>"

    @property
    def scores(self) -> pd.DataFrame:
        """By score: `apparent`, on the training rows; `estimate`, on rows not seen; and the `se` of that.

        `lower` and `upper` are 95% limits for what the fit would score on many new rows. They are NaN where
        none can be given: for a perfect score, for the deviance of a survival fit, and for the calibration
        slope where the folds' fits differ much.
        """
        return self._scores.copy()

    @property
    def predictions(self) -> pd.Series | pd.DataFrame:
        """Each row's prediction by a fit that did not see it, shaped as `Results.predict` gives them.

        For survival these are relative hazards, which compare only within a fold. See `incidence`.
        """
        found, index = self._predicted.predictions, self._predicted.index
        values = self._predicted.by_row(found.mean(found.eta))
        return self._predicted.shown(labelled(self._about, values, slice(None), index))

    @property
    def incidence(self) -> pd.DataFrame:
        """For survival, each row's chance of the event by each time, from a fit that did not see it.

        There is a column for each of the `times` that were validated; without any, for the median event time.
        """
        survival, times = self._scored.predictions.survival, self._scored.predictions.times
        if survival is None:
            raise ValueError(
                "incidence needs a survival fit that was validated at some times. See predictions."
            )
        values = self._scored.by_row(1 - survival).T
        return self._scored.shown(pd.DataFrame(values, self._scored.index, pd.Index(times, name="time")))

    def calibration(
        self, by: Any = None, *, bins: int | None = None, time: float | None = None
    ) -> pd.DataFrame:
        """The mean observed response beside the mean prediction, in each group of rows.

        Under a log link with an offset these are rates, weighted by exposure. For survival they are risks by
        one time, and the observed one is the group's own Kaplan-Meier or Aalen-Johansen estimate: NaN if none
        of the group is followed that long. A quantile fit compares quantiles.

        Parameters
        ----------
        by : str or array_like, optional
            A column of the data that were validated, or a label for each of their rows. A missing label is a
            group too. By default the groups are of rising prediction.
        bins : int, optional
            Cut the predictions, or the numbers in `by`, into so many groups of about equal weight. By default
            ten, but `by` is cut only if it has over 20 values and they are not all whole.
        time : float, optional
            For survival, one of the `times` that were validated. By default the first, or without any the
            median time of the events.

        Returns
        -------
        DataFrame
            By group: `observed`, `expected`, and 95% limits for the observed mean, `lower` and `upper`.
            With several responses or classes, they are the first level of the index.

        Examples
        --------
        >>> res = penreg.lasso("sepal_length ~ petal_length", data=penreg.datasets.load("iris")).fit()
        >>> res.validate().calibration(by="species")["observed"].round(2).tolist()
        [5.01, 5.94, 6.59]
        """
        outcomes = calibration.outcomes(self._about, self._scored, time)[1].values()
        tables = [calibration.by_group(each, by, bins) for each in outcomes]
        return tables[0] if len(tables) == 1 else pd.concat(tables, keys=self._about.output_index)

    def net_benefit(self, thresholds: Any = None, *, time: float | None = None) -> pd.DataFrame:
        """What is gained by treating the rows whose predicted risk is at least each threshold.

        It is the share of rows that are treated and have the event, less the threshold's odds times the share
        that are treated and do not. Treating none gains 0. For survival, the risk among the treated is their
        own Kaplan-Meier or Aalen-Johansen estimate: NaN if none of them is followed that long.

        Parameters
        ----------
        thresholds : float or array_like, optional
            Risks, at least 0 and under 1. By default 0.01 to 0.99.
        time : float, optional
            As in `calibration`.

        Returns
        -------
        DataFrame
            By threshold: `model`, and `all` for treating every row.

        Examples
        --------
        >>> patients = penreg.datasets.load("melanoma")
        >>> res = penreg.lasso("Surv(time, died) ~ .", data=patients, family="cox").fit()
        >>> benefit = res.validate(cv=5, times=1826).net_benefit([0.2])
        >>> bool((benefit["model"] > benefit["all"]).all())
        True
        """
        return calibration.net_benefit(self._about, self._scored, thresholds, time)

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
        about, scored, notes = self._about, self._scored, list(self._notes)
        model: list[Row] = [
            ("Response:", response_name(about)),
            ("Penalty:", penalty_name(about.problem.penalty)),
        ]
        rows: list[Row] = [
            ("Validated on:", self._method),
            (
                "Rows scored:",
                f"{len(scored.rows) if scored.frequencies is None else round(scored.frequencies.sum()):,}",
            ),
        ]
        table: list[Row] = [["", "apparent", "estimate", "SE", "lower", "upper"]]
        for name, values in zip(self._scores.index, self._scores.to_numpy(), strict=True):
            cells = zip(values, (4, 4, 2, 3, 3), strict=True)
            table.append(
                [name, *("-" if np.isnan(value) else number(value, digits) for value, digits in cells)]
            )
        notes.append("Lower and upper are 95% limits for the fit's score on new rows.")
        if scored.clusters:
            notes[-1] += f" They allow for dependence within {listed(list(scored.clusters))}."
        if self._predicted.at_bound.any():
            notes.append(f"The scores leave out {self._predicted.left_out}.")
        slope = self._scores.reindex(["calibration_slope"]).iloc[0]
        if np.isfinite(slope["estimate"]) and np.isnan(slope["se"]) and self._scores["se"].notna().any():
            notes.append(
                "The calibration slope has no limits, since it changes too much from one fit to the next."
            )
        if about.family.survival:
            notes.append("The deviance grows with the risk sets, so it compares only on the same rows.")
        if self._scores["estimate"].isna().any():
            notes.append(
                "A score shown as - is not defined: there were no rows to compare, as at a time before the "
                "first event, or the fits were constant."
            )
        return Summary(
            f"Validation of a penalized {about.family.title} regression", (model, rows), [table], notes
        )

    def plot_calibration(
        self, ax: Axes | None = None, *, by: Any = None, bins: int | None = None, time: float | None = None
    ) -> Axes:
        """Draw `calibration`: the mean observed response beside the mean prediction, with 95% limits.

        Without `by`, the one is drawn against the other, with a smooth curve and its pointwise band. That is
        a local linear regression on the nearest three quarters of the rows. There is none for a quantile,
        for several responses or classes, or for 20 distinct predictions or fewer.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, those of a new figure.
        by, bins, time : optional
            As in `calibration`.

        Returns
        -------
        Axes

        Examples
        --------
        >>> res = penreg.lasso("sepal_length ~ .", data=penreg.datasets.load("iris")).fit()
        >>> ax = res.validate(cv=5).plot_calibration()
        """
        from penreg.validation import plots

        if by is not None:
            return plots.by_group(self._about, self._scored, ax, by, bins, time)
        return plots.calibration_curve(self._about, self._scored, ax, bins, time)

    def plot_decision_curve(
        self, ax: Axes | None = None, *, thresholds: Any = None, time: float | None = None
    ) -> Axes:
        """Draw `net_benefit` against the threshold, beside that of treating all and of treating none.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, those of a new figure.
        thresholds : array_like, optional
            By default, from 0 to the risk that 2% of the rows exceed.
        time : float, optional
            As in `calibration`.

        Returns
        -------
        Axes

        Examples
        --------
        >>> patients = penreg.datasets.load("melanoma")
        >>> res = penreg.lasso("Surv(time, died) ~ .", data=patients, family="cox").fit()
        >>> ax = res.validate(cv=5, times=1826).plot_decision_curve()
        """
        from penreg.validation import plots

        return plots.decision_curve(self._about, self._scored, ax, thresholds, time)

    def plot_roc(self, ax: Axes | None = None, *, time: float | None = None) -> Axes:
        """Draw the ROC curve of each class against the rest or, for survival, of the event by a time.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, those of a new figure.
        time : float, optional
            As in `calibration`.

        Returns
        -------
        Axes

        Examples
        --------
        >>> patients = penreg.datasets.load("melanoma")
        >>> res = penreg.lasso("died ~ . - time", data=patients, family="binomial").fit()
        >>> ax = res.validate(cv=5).plot_roc()
        """
        from penreg.validation import plots

        return plots.roc(self._about, self._scored, ax, time)

    def plot_lift(self, ax: Axes | None = None, *, bins: int = 10, time: float | None = None) -> Axes:
        """Draw the observed and the predicted mean in each group of rising prediction.

        Under a log link with an offset, these are rates, and the groups have equal exposure.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, those of a new figure.
        bins, time : optional
            As in `calibration`.

        Returns
        -------
        Axes

        Examples
        --------
        >>> res = penreg.lasso("sepal_length ~ .", data=penreg.datasets.load("iris")).fit()
        >>> ax = res.validate(cv=5).plot_lift()
        """
        from penreg.validation import plots

        return plots.by_group(self._about, self._scored, ax, None, bins, time)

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
        from penreg.validation import plots

        return plots.risk_groups(self._about, self._scored, ax, groups)
