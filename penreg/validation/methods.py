"""The methods of `Results` that measure how well a fit predicts."""

from __future__ import annotations

from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from penreg.dask.mapping import by_partition
from penreg.design import with_covariates
from penreg.results.quiet import quiet
from penreg.results.results import PathResults, Unseen
from penreg.validation import estimates, intervals, rows
from penreg.validation.result import Validation


@quiet
class ValidationMethods(PathResults):
    def predict_interval(
        self,
        data: Any = None,
        level: float = 0.9,
        *,
        offset: Any = None,
        covariates: Any = None,
        unseen: Unseen = "raise",
    ) -> pd.DataFrame:
        """Limits that hold a new response with probability `level`, on average over new rows.

        They are conformal: they come from the residuals of cross-validation at the lambda in view, and
        assume only that new rows are drawn as the training rows were. Their width follows the columns and
        the prediction, where those foretell the size of the residuals. A level that the fit never saw adds
        the spread of its factor's effects.

        Parameters
        ----------
        data : table or array, optional
            New rows; by default the training rows. An incomplete row gives NaN. A Dask DataFrame gives
            another, which is lazy.
        level : float, default 0.9
            Between 0 and 1.
        offset, covariates, unseen : optional
            As in `predict`.

        Returns
        -------
        DataFrame
            `lower` and `upper`, with the index of `data`. Several responses get a column under each.

        Notes
        -----
        - The fit needs CV and a numeric response.
        - **The width follows the noise.** The size of the Pearson residuals is modelled by a gamma regression
          on the prediction and on a few columns, chosen by forward selection. That model is used only if it
          beats a constant on other folds, and never gives a size outside its range on the training rows.
        - **A level that the fit never saw,** with `unseen="average"`, adds the spread of its factor's
          effects. That holds for absorbed factors, ordinary ones and their interactions.
        - Each tail gets half of `1 - level`, so the limits follow a skew. Weights count as sampling weights.
        - Where folds keep clusters whole or follow time, the limits are for a new cluster or a later period.
          They widen as the dependence lowers the effective number of rows.
        - An interval needs about `2 / (1 - level)` rows, and `level` is at most 0.999. The quantiles come
          from at most 20,000 residuals, at fixed levels, and are interpolated between them.

        Examples
        --------
        >>> iris = penreg.datasets.load("iris")
        >>> res = penreg.lasso("sepal_length ~ petal_length", data=iris).fit()
        >>> res.predict_interval({"petal_length": [5.0]}).round().to_numpy().tolist()
        [[6.0, 7.0]]
        """
        data = with_covariates(data, covariates)
        view = self._view
        return by_partition(partial(intervals.table, view, level), view.about.design, data, offset, unseen)

    def score(
        self,
        data: Any,
        endog: Any = None,
        *,
        times: Any = None,
        weights: Any = None,
        offset: Any = None,
        strata: Any = None,
        covariates: Any = None,
        unseen: Unseen = "raise",
    ) -> pd.Series:
        """How well the fit in view predicts these rows.

        Parameters
        ----------
        data : table or array
            New rows. For a formula, they hold the response too. Incomplete ones are left out, with a warning,
            as are those of an absorbed level that had only zeros or one class in training.
        endog : array_like, optional
            Their response, for a model made from arrays.
        times : float or array_like, optional
            For survival, add scores of the risk by each, weighted for censoring: for 365 they are
            ``brier_365``, ``auc_365`` and ``observed_expected_365``.
        weights : str or array_like, optional
            By default the fit's column of weights, if `data` has it.
        offset, strata, covariates, unseen : optional
            As in `predict` and `predict_survival`.

        Returns
        -------
        Series
            `deviance` and, as suits the family, `rmse`, `mae`, `rsquared`, `auc`, `gini`, `brier`,
            `accuracy`, `concordance`, `calibration_intercept` and `calibration_slope`.

        Notes
        -----
        A score that the rows do not define, such as the AUC of one class, is NaN.

        - `deviance` is the mean unit deviance. Cox's is from these rows' own risk sets, so it compares only
          with another on the same rows.
        - Measurements, counts and amounts have `rmse` and `mae`, over all the responses, and `rsquared`, the
          share of deviance explained against the best constant for these rows.
        - Two classes, counts and amounts have `gini`, the Gini index of the ranking over that of a perfect
          one. For two classes it is `2 * auc - 1`. Under a log link with an offset it ranks rates, weighted
          by exposure.
        - Binomial and multinomial fits have scikit-learn's `auc`, `brier` and `accuracy`. Of several classes,
          `auc` is the mean of each against the rest. A proportion counts as its trials.
        - Cox, Fine-Gray and ordinal fits have `concordance`, which is Harrell's C within strata.
        - A quantile has `pinball`, the mean pinball loss, and `coverage`, the share of the rows at or below
          their prediction.
        - A fit with one linear predictor has `calibration_slope`, its coefficient when the response is
          regressed on it. Under 1, the predictions are too extreme.
        - Except for Cox, such a fit also has `calibration_intercept`, the intercept when the linear predictor
          is an offset. Ideally it is 0.

        For survival, `times=[365]` adds three scores of the event by that time. All allow for competing
        events, and refuse rows that enter late.

        - `brier_365` and `auc_365` weight rows by the inverse of their chance of being followed that
          long, from the Kaplan-Meier curve of the censoring among the scored rows. That assumes that
          censoring does not depend on the predictors. A row censored at exactly that time counts as
          event-free.
        - `observed_expected_365` is the Kaplan-Meier or Aalen-Johansen risk over the mean predicted risk.
          Ideally it is 1.

        Examples
        --------
        >>> diabetes = penreg.datasets.load("diabetes")
        >>> res = penreg.lasso("progression ~ .", data=diabetes[:300]).fit()
        >>> print(res.score(diabetes[300:])["rsquared"].round(1))
        0.5
        """
        data = with_covariates(data, covariates)
        scored = rows.on_new_rows(self._view, data, endog, weights, offset, strata, unseen)
        return estimates.score(self._view, scored, times)

    def validate(
        self,
        cv: Any = "auto",
        *,
        data: Any = None,
        endog: Any = None,
        times: Any = None,
        weights: Any = None,
        offset: Any = None,
        strata: Any = None,
        cluster: Any = None,
        covariates: Any = None,
        unseen: Unseen = "raise",
        random_state: int | np.random.Generator | None = 0,
        progress: bool | Literal["auto"] = "auto",
    ) -> Validation:
        """Estimate how well the fit predicts rows that it has not seen.

        Each outer fold repeats all that `fit` did on the other rows, the choice of lambda and of the penalty
        included. So it costs about ten fits, with the fit's `n_jobs`. The fit's own CV score is optimistic,
        being a minimum.

        Parameters
        ----------
        cv : "auto", int, str, array_like or splitter, default "auto"
            The outer folds, as in `Model.fit`. They keep clusters whole and follow time as the fit's own
            did. "auto" is ten folds, or the fit's own if it was given them.
        data : table or array, optional
            Held-out rows to score, in place of outer folds.
        endog, times, weights, offset, strata, covariates, unseen : optional
            As in `score`. All but `times` describe `data`.
        cluster : str, list of two str, array_like or False, optional
            Which rows of `data` are dependent, for the limits; False if none are. By default the fit's own
            columns of clusters or `cv_groups`. If `data` lacks those, there are no limits.
        random_state, progress : optional
            As in `Model.fit`.

        Returns
        -------
        Validation

        Notes
        -----
        - **Where outer folds follow time,** the rows before the first fold get no prediction. If the fit was
          given fold labels, a number of outer folds keeps each label's rows together.
        - **The rule or lambda in view is what is validated.** `res.at("1se").validate()` applies that rule in
          each fold, and `res.at(0.1).validate()` uses that lambda. Where that leaves the inner folds nothing
          to choose, they are skipped.
        - **The design is not learned again.** Levels, knots and imputed medians come from all the rows; none
          depends on the response.
        - **Ranks are compared within a fold,** since pooling them would put a useless model below chance. So
          folds of one row give no AUC.

        With signal the estimate errs a little low, since each fold trains on nine tenths of the rows. On a
        loaded fit, `apparent` is NaN.

        **The limits**

        - The variance is the jackknife's, over 20 random parts of the rows, or 40 for held-out rows.
          Clusters, fold labels that you gave, and ten runs of periods where the fit follows time each add
          what they show beyond that. A row with `freq_weights` counts as its copies.
        - In nested cross-validation each row also trains the fits that predict the others. So a second
          jackknife adds the variance of the change in the score when the predictions move as far as they do
          from one fit to another. For a steady fit that is nearly nothing. The calibration slope also allows
          for how much the spread of the predictions differs among the fits.
        - The limits are Student's, on the log or logit scale for a score that has bounds.
        - There are none for a perfect score; for a survival deviance, which grows with the risk sets; or for
          a calibration slope when that second variance is over a third of the whole. Such a slope depends
          more on the fit's own lambda than on the rows.

        Examples
        --------
        >>> res = penreg.mcp("progression ~ .", data=penreg.datasets.load("diabetes")).fit()
        >>> scores = res.validate(cv=5).scores
        >>> bool(scores.loc["rmse", "estimate"] > scores.loc["rmse", "apparent"])
        True
        """
        data = with_covariates(data, covariates)
        columns = {"endog": endog, "weights": weights, "offset": offset, "strata": strata}
        if data is not None:
            if not (isinstance(cv, str) and cv == "auto"):
                raise ValueError("Give cv or data, not both: each says which rows to hold out.")
            scored = rows.on_new_rows(self._view, data, **columns, unseen=unseen)
            return estimates.held_out(self._view, scored, times, cluster, random_state)
        for name in (name for name, given in (columns | {"cluster": cluster}).items() if given is not None):
            raise ValueError(f"{name} is for held-out rows: pass data too, or leave it out.")
        if len(getattr(cv, "columns", ())) > 1 or isinstance(cv, dict):
            raise ValueError("The first argument is cv. For held-out rows, write validate(data=...).")
        return estimates.nested(self._view, cv, times, random_state, progress)
