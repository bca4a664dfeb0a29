"""The methods of `Results` that measure how well a fit predicts."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from penreg.dask.mapping import by_partition
from penreg.results.quiet import quiet
from penreg.results.results import PathResults, Unseen
from penreg.validation import estimates, intervals, scores
from penreg.validation.result import Validation

if TYPE_CHECKING:  # each plot loads its own module, and so matplotlib, on first use
    pass


@quiet
class ValidationMethods(PathResults):
    def predict_interval(
        self, data: Any = None, level: float = 0.9, *, offset: Any = None, unseen: Unseen = "raise"
    ) -> pd.DataFrame:
        """Limits that hold a new response with probability `level`, on average over new rows.

        They are conformal: they come from the residuals of cross-validation at the lambda in view, and
        assume only that new rows are drawn as the training rows were. The first call solves the folds again.

        Parameters
        ----------
        data : table or array, optional
            New rows; by default the training rows. An incomplete row gives NaN. A Dask DataFrame gives
            another, which is lazy.
        level : float, default 0.9
            Between 0 and 1.
        offset, unseen : optional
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
        unseen: Unseen = "raise",
    ) -> pd.Series:
        """How well the fit in view predicts these rows.

        Parameters
        ----------
        data : table or array
            New rows. For a formula, they hold the response too. Incomplete ones are left out, with a warning.
        endog : array_like, optional
            Their response, for a model made from arrays.
        times : float or array_like, optional
            For survival, add the Brier score and the AUC at each, weighted for censoring, as in ``auc_365``.
        weights : str or array_like, optional
            By default the fit's column of weights, if `data` has it.
        offset, strata, unseen : optional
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
        scored = scores.on_new_rows(self._view, data, endog, weights, offset, strata, unseen)
        return scores.table(self._view, scored.predictions, times)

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
            The outer folds, as in `Model.fit`. They keep the fit's `cv_groups` whole. "auto" is ten
            folds, or the fit's own if it was given them.
        data : table or array, optional
            Held-out rows to score, in place of outer folds.
        endog, times, weights, offset, strata, unseen : optional
            As in `score`. All but `times` describe `data`.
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
        columns = {"endog": endog, "weights": weights, "offset": offset, "strata": strata}
        return estimates.validate(self._view, cv, data, columns, times, unseen, random_state, progress)
