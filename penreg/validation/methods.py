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
        the spread of its factor's effects. The first call solves the folds again.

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
