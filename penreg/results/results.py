"""The methods of `Results` that read the path itself."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd

from penreg.design import with_covariates
from penreg.penalties import Penalty
from penreg.results import tables
from penreg.results.prediction import survival
from penreg.results.prediction.rows import checked_which, predict, residuals
from penreg.results.quiet import quiet
from penreg.results.view import View
from penreg.results.wording import method_name

if TYPE_CHECKING:  # each plot loads its own module, and so matplotlib, on first use
    from matplotlib.axes import Axes


Unseen = Literal["raise", "missing", "average"]


@quiet
class PathResults:
    def __init__(self, view: View) -> None:
        self._view = view

    def __repr__(self) -> str:
        about, rule = self._view.about, f" ({self._view.rule})" if self._view.rule else ""
        return (
            f"<penreg.Results: {about.family.name}, {method_name(self._view.fit)}, "
            f"lambda {self.lambda_:.4g}{rule}, {len(self.selected):,} of {about.design.n_columns:,} columns "
            f"selected{'' if self.converged else ', not converged'}>"
        )

    def at(self, lambda_: float | str, /) -> Self:
        """The same path, seen at another lambda.

        Parameters
        ----------
        lambda_ : float or {"min", "1se", "aic", "bic", "ebic", "mfdr"}
            A lambda, or a rule that chooses one. A lambda that is not on the grid is solved.
            "mfdr" is the smallest lambda whose marginal false discovery rate is at most 0.1.

        Returns
        -------
        Results

        Examples
        --------
        >>> res = penreg.lasso("sepal_length ~ .", data=penreg.datasets.load("iris")).fit()
        >>> res.at(0.2).selected
        ['petal_length']
        >>> res.at("1se").lambda_ >= res.lambda_
        True
        """
        return type(self)(self._view.at(lambda_))

    def predict(
        self,
        data: Any = None,
        which: str = "mean",
        offset: Any = None,
        *,
        covariates: Any = None,
        unseen: Unseen = "raise",
    ) -> Any:
        """Predict at the lambda in view.

        Parameters
        ----------
        data : table or array, optional
            New rows; by default the training rows. An incomplete row gives NaN.
        which : {"mean", "linear", "class"}, default "mean"
            The expected response (a probability in classification; for Cox, the exponential of the linear
            predictor, which is not centred), the linear predictor, or the likeliest class. A conditional
            logit's mean is the odds relative to a row of the same set whose columns are all 0.
        offset : str or array_like, optional
            Replaces the fit's ``offset=`` option, and is needed if that was given as values. An
            ``offset()`` in the formula is always computed from `data`.
        covariates : table or array, optional
            Those of the new rows, for a `Model` that was given some.
        unseen : {"raise", "missing", "average"}, default "raise"
            A level that the fit never saw is an error, gives NaN, or takes the levels' mean effect. A new
            level of a random intercept always has the effect 0.

        Returns
        -------
        Series or DataFrame
            With the index of `data`, and a column for each response or class if there are several.
            Dask data gives a lazy Dask collection.

        Notes
        -----
        `data` needs every predictor in the formula, even those that were not selected. A value outside the
        range of `bs` is an error, and `ns` extends linearly. If a function of your own depends on which other
        rows are present, there is a warning.

        `unseen="average"` weights the training levels by their shares of the weight, in interactions too. It
        is refused for a Cox stratum, and for a level that is compared with `<` or `>`.

        Examples
        --------
        >>> iris = penreg.datasets.load("iris")
        >>> res = penreg.lasso("sepal_length ~ petal_length", data=iris).fit(lambda_=0.1)
        >>> res.predict({"petal_length": [1.5, 5.0]}).round(2).tolist()
        [5.05, 6.28]
        """
        data = with_covariates(data, covariates)
        return self._predict(data, checked_which(self._view.about, which), offset, unseen)

    def _predict(self, data: Any, which: str, offset: Any, unseen: str) -> Any:
        view = self._view
        found = predict(view.about, view.coefs, view.rows(data, offset, None, unseen), which)
        return view.once_for_each_row(found) if data is None else found

    def predict_survival(
        self,
        data: Any = None,
        times: Any = None,
        *,
        offset: Any = None,
        strata: Any = None,
        covariates: Any = None,
        unseen: Unseen = "raise",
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
        covariates : table or array, optional
            Those of the new rows, for a `Model` that was given some.
        unseen : {"raise", "missing", "average"}, default "raise"
            As in `predict`.

        Returns
        -------
        DataFrame
            With the index of `data`, and a column for each time.

        Notes
        -----
        - Survival is `exp(-H(t) * exp(linear predictor))`. `H` is the cumulative baseline hazard of the row's
          stratum, by Efron's or Breslow's rule as `ties` says, with the fit's weights and offsets.
        - An event at time t counts by time t, even if the two differ by rounding. A curve is 1 before its
          stratum's first event, and flat after the last. A time past all follow-up gets a warning.
        - With `Surv(start, stop, event)`, a curve still runs from the start of the time scale, with the row's
          predictors held fixed. For survival given entry at time s, divide by the value at s.

        Examples
        --------
        >>> patients = penreg.datasets.load("melanoma")
        >>> res = penreg.mcp("Surv(time, died) ~ ulcer", data=patients, family="cox").fit(lambda_=0)
        >>> res.predict_survival({"ulcer": ["absent", "present"]}, 1826)[1826].round(2).tolist()
        [0.89, 0.6]
        """
        data = with_covariates(data, covariates)
        subjects = survival.subjects(self._view, "predict_survival()", data, offset, strata, unseen)
        return survival.table(self._view, *subjects, times)

    def predict_incidence(
        self,
        data: Any = None,
        times: Any = None,
        *,
        offset: Any = None,
        strata: Any = None,
        covariates: Any = None,
        unseen: Unseen = "raise",
    ) -> pd.DataFrame:
        """Each row's chance of the modelled event by each time, at the lambda in view.

        For a Fine-Gray fit it is the cause's cumulative incidence. For Cox it is 1 less the survival.

        Parameters
        ----------
        data, times, offset, strata, covariates, unseen : optional
            As in `predict_survival`.

        Returns
        -------
        DataFrame
            With the index of `data`, and a column for each time.

        Examples
        --------
        >>> patients, family = penreg.datasets.load("melanoma"), penreg.families.FineGray(cause=1)
        >>> res = penreg.mcp("Surv(time, died) ~ ulcer", data=patients, family=family).fit(lambda_=0)
        >>> res.predict_incidence({"ulcer": ["absent", "present"]}, 1826)[1826].round(2).tolist()
        [0.11, 0.4]
        """
        data = with_covariates(data, covariates)
        subjects = survival.subjects(self._view, "predict_incidence()", data, offset, strata, unseen)
        return survival.incidence(self._view, *subjects, times)

    def mfdr(self) -> pd.DataFrame:
        """The marginal false discovery rate along the path.

        A selection counts as false if its column is unrelated to the response, even through other
        columns. This is for one response, without groups. It allows for overdispersion, unequal variances and
        related rows.

        Returns
        -------
        DataFrame
            By lambda: `n_selected`, the penalized columns selected; `expected_false`, how many noise
            alone would give, at most `n_selected`; and `mfdr`, their ratio (0 where none is selected).

        Notes
        -----
        A noise column is selected when its gradient happens to pass its threshold (Breheny, 2019; Miller and
        Breheny, 2019). So `expected_false = min(S, sum_j 2 Phi(-sqrt(n) t_j / tau_j))`.

        S is the number selected, and `t_j` is column j's L1 threshold. `tau_j` is the standard deviation of
        one observation's score in that column. It is the larger of the model's value, which ncvreg uses, and
        the empirical one; but unweighted least squares keeps the model's unless the other is four standard
        errors above it. For the model's value, n counts the trials of a proportion, and no row that is alone
        in its risk sets.

        The estimate counts every column as if it were noise, so it errs high, most of all with few columns.

        Examples
        --------
        >>> res = penreg.mcp("progression ~ .", data=penreg.datasets.load("diabetes")).fit()
        >>> rates = res.mfdr()
        >>> res.at(rates.index[rates["mfdr"] < 0.01].min()).selected
        ['bmi', 'bp', 'ltg']
        """
        return tables.false_discoveries(self._view)

    def plot_path(
        self,
        ax: Axes | None = None,
        *,
        max_labels: int = 10,
        standardized: bool = False,
        response: Any = None,
    ) -> Axes:
        """Draw the coefficients against lambda.

        Lines mark the chosen lambdas, and shading shows where the problem is not locally convex.
        A group's curves share one colour and one name.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, those of a new figure.
        max_labels : int, default 10
            How many curves to colour and name, as far as there is room: mostly those whose standardized
            coefficients are largest at the lambda in view, and a few of the tallest. The rest are grey.
        standardized : bool, default False
            Draw the coefficients of standardized columns, which compare across units.
        response : optional
            With several responses or classes, the one to draw. By default, each column's norm over all.

        Returns
        -------
        Axes

        Examples
        --------
        >>> res = penreg.mcp("progression ~ .", data=penreg.datasets.load("diabetes")).fit()
        >>> ax = res.plot_path(standardized=True)
        """
        from penreg.results.plots.path import plot_path

        return plot_path(self._view, ax, max_labels, standardized, response)

    def plot_cv(self, ax: Axes | None = None) -> Axes:
        """Draw the cross-validated score against lambda, with bars of one standard error.

        Candidates that lost are drawn as lines, each with a dot at its best lambda.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, those of a new figure.

        Returns
        -------
        Axes

        Examples
        --------
        >>> res = penreg.mcp("progression ~ .", data=penreg.datasets.load("diabetes")).fit()
        >>> res.plot_cv().get_ylabel()
        'Mean squared error'
        """
        from penreg.results.plots.path import plot_cv

        return plot_cv(self._view, ax)

    def plot_coef(
        self, ax: Axes | None = None, *, max_bars: int = 25, standardized: bool = False, response: Any = None
    ) -> Axes:
        """Draw the selected columns' coefficients as bars, at the lambda in view.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, those of a new figure.
        max_bars : int, default 25
            How many columns to show, as far as there is room: those whose standardized coefficients
            are largest.
        standardized : bool, default False
            Draw the coefficients of standardized columns, which compare across units.
        response : optional
            With several responses or classes, the one to draw. By default, up to six side by side,
            or else each column's norm over all.

        Returns
        -------
        Axes

        Examples
        --------
        >>> res = penreg.mcp("progression ~ .", data=penreg.datasets.load("diabetes")).fit()
        >>> ax = res.plot_coef(standardized=True)
        """
        from penreg.results.plots.path import plot_coef

        return plot_coef(self._view, ax, max_bars, standardized, response)

    def plot_fit(self, x: str | None = None, ax: Axes | None = None) -> Axes:
        """Draw the data, and the fitted curve along one predictor.

        The other predictors are held at their medians or commonest levels.

        Parameters
        ----------
        x : str, optional
            A column of the data; by default the only predictor. With several and no `x`, the plot is
            of observed against fitted.
        ax : matplotlib Axes, optional
            By default, those of a new figure.

        Returns
        -------
        Axes

        Examples
        --------
        >>> res = penreg.mcp("sepal_length ~ .", data=penreg.datasets.load("iris")).fit()
        >>> res.plot_fit("petal_length").get_xlabel()
        'petal_length'
        """
        from penreg.results.plots.fit import plot_fit

        return plot_fit(self._view, x, ax)

    def plot_survival(
        self,
        data: Any,
        ax: Axes | None = None,
        *,
        offset: Any = None,
        strata: Any = None,
        covariates: Any = None,
        unseen: Unseen = "raise",
    ) -> Axes:
        """Draw a Cox fit's survival curve for each row of `data`, named by its index.

        A Fine-Gray fit's curves are the cumulative incidence of its cause.

        Parameters
        ----------
        data : table or array
            Complete rows. More than ten are drawn in one colour, without names.
        ax : matplotlib Axes, optional
            By default, those of a new figure.
        offset, strata, covariates, unseen : optional
            As in `predict_survival`.

        Returns
        -------
        Axes

        Examples
        --------
        >>> patients = penreg.datasets.load("melanoma")
        >>> res = penreg.mcp("Surv(time, died) ~ ulcer", data=patients, family="cox").fit()
        >>> ax = res.plot_survival({"ulcer": ["absent", "present"]})
        """
        from penreg.results.plots.fit import plot_survival

        data = with_covariates(data, covariates)
        subjects = survival.subjects(self._view, "plot_survival()", data, offset, strata, unseen)
        return plot_survival(self._view, *subjects, ax)

    @property
    def lambda_(self) -> float:
        """The lambda in view."""
        return self._view.lambda_

    @property
    def params(self) -> pd.Series | pd.DataFrame:
        """The coefficients in the data's units; a column for each response or class if there are several."""
        return tables.params(self._view)

    @property
    def family_params(self) -> pd.Series:
        """The family's own parameters at this lambda, such as `alpha` or the cuts; empty if it has none."""
        return self._view.family_params

    @property
    def variances(self) -> pd.Series:
        """The variance of each ``(1 | g)`` at this lambda, by maximum likelihood; empty if there is none.

        ``Residual`` follows for a family that has a scale: the noise's variance, or a GLM's dispersion.
        """
        return self._view.variances

    def random_effects(self, factor: str | None = None) -> pd.Series:
        """Each level's predicted random intercept at this lambda: its most likely value, given the data.

        Parameters
        ----------
        factor : str, optional
            The ``g`` of ``(1 | g)``, as in the index of `variances`. It is needed only if there are several.

        Examples
        --------
        >>> iris = penreg.datasets.load("iris")
        >>> res = penreg.lasso("sepal_length ~ sepal_width + (1 | species)", iris).fit(lambda_=0)
        >>> res.random_effects("species").round(1).to_dict()
        {'setosa': -1.1, 'versicolor': 0.3, 'virginica': 0.8}
        """
        return self._view.random_effects(factor)

    @property
    def selected(self) -> list[str]:
        """The names of the columns whose coefficients are not zero, without the intercept."""
        names = self._view.about.design.names
        return [names[j] for j in self._view.selected]

    @property
    def selected_groups(self) -> list[str] | None:
        """The names of the selected groups; None for a fit without `groups`.

        Of sets that overlap, it lists those with a part in the coefficients, and not all that hold a
        selected column, unless `within` is 1. A column that is in no set is only in `selected`.
        """
        about = self._view.about
        if about.group_names is None:
            return None
        return [
            about.group_names[k] for k in np.flatnonzero(self._view.selected_groups[: about.n_named_groups])
        ]

    @property
    def within(self) -> float:
        """The share of the penalty that is on single columns inside groups; of several, the winner."""
        return self._view.about.problem.within

    @property
    def penalty(self) -> Penalty:
        """The penalty; of several candidates, the winner."""
        return self._view.about.problem.penalty

    @property
    def gamma(self) -> float | None:
        """For a relaxed fit, the penalized fit's share of the blend, as in glmnet; otherwise None."""
        return self._view.fit.gamma

    @property
    def candidates(self) -> pd.DataFrame | None:
        """A row for each `penalty` and `within` tried and, in a relaxed fit, each `gamma`; None without CV.

        Each has its best `lambda`, and there its `score`, `score_se` and `size`. `difference` is its score
        less the winner's, and `difference_se` the standard error of that, paired by fold.
        """
        return tables.candidates(self._view)

    @property
    def lambdas(self) -> np.ndarray:
        """The path's lambdas, falling."""
        return self._view.lambdas.copy()

    @property
    def coef_path(self) -> pd.DataFrame:
        """The coefficients by lambda, built on each use. Several responses give (response, term) columns."""
        return tables.coef_path(self._view)

    @property
    def path(self) -> pd.DataFrame:
        """A row for each lambda: its size, fit, criteria, KKT residual, convexity and CV score."""
        return tables.path(self._view)

    @property
    def lambda_min(self) -> float | None:
        """The lambda with the best CV score; None without CV."""
        return self._view.cv_lambda("min")

    @property
    def lambda_1se(self) -> float | None:
        """The largest lambda whose CV score is within one standard error of the best; None without CV."""
        return self._view.cv_lambda("1se")

    @property
    def folds(self) -> pd.Series | None:
        """The fold that held out each row. None without CV, where folds repeat or overlap, and on Dask."""
        return tables.folds(self._view)

    @property
    def model(self) -> Any:
        """The `Model` that was fitted."""
        return self._view.needs_data("model").model

    @property
    def fittedvalues(self) -> Any:
        """The expected response on the training rows."""
        self._view.needs_data("fittedvalues")
        return self.predict()

    @property
    def resid(self) -> pd.Series | pd.DataFrame:
        """The response less its expected value; for Cox, the martingale residual."""
        return self._view.once_for_each_row(residuals(self._view))

    @property
    def n_passes(self) -> int | None:
        """How many times Dask data was read to learn the design and to fit; None for data in memory."""
        return self._view.about.row_counts.passes

    @property
    def nobs(self) -> int:
        """The number of complete rows of positive weight."""
        return self._view.nobs

    @property
    def df_model(self) -> float:
        """The nonzero coefficients besides the intercept; with a ridge part, their hat matrix's trace."""
        return self._view.df_model

    @property
    def df_resid(self) -> float:
        """The degrees of freedom that the fit leaves."""
        return self._view.df_resid

    @property
    def llf(self) -> float:
        """The log-likelihood, without the penalty; for Cox, the log partial likelihood."""
        return self._view.llf

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return self._view.criterion("aic")

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, from the log-likelihood."""
        return self._view.criterion("bic")

    @property
    def deviance(self) -> float:
        """The weighted sum of unit deviances; for gaussian, the residual sum of squares."""
        return self._view.deviance

    @property
    def null_deviance(self) -> float:
        """The deviance with only the offset and, if the model has one, the intercept."""
        return self._view.fit.path.null_deviance

    @property
    def rsquared(self) -> float:
        """The share of the null deviance that the fit explains."""
        return self._view.rsquared

    @property
    def converged(self) -> bool:
        """Whether the KKT residual at this lambda is within `tol`."""
        return self._view.converged
