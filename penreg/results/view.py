"""A path seen at one lambda: the numbers of `Results`."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from penreg import checks
from penreg.design import NewRows
from penreg.results import lazy, prediction
from penreg.results.fit import Description, Fit, Solutions
from penreg.results.notices import warn_of_crowding, warn_of_unconverged
from penreg.results.survival import Baseline
from penreg.selection.criteria import CRITERIA, CV_RULES, best_by_criterion
from penreg.selection.cross_validation import Curve
from penreg.training.in_memory import InMemory
from penreg.training.partitioned import Partitioned
from penreg.training.partitions import is_dask


class View:
    def __init__(self, fit: Fit, rule: str | None, place: tuple[Solutions, int] | None = None) -> None:
        """`place` says which fit is in view. Without it, `rule` finds one."""
        self._fit, self._rule, self._given_place = fit, rule, place

    @cached_property
    def _place(self) -> tuple[Solutions, int]:
        # Found on first use, since a criterion can cost more than the path did.
        if self._given_place is not None:
            return self._given_place
        solutions, rule = self._fit.solutions, str(self._rule)
        if rule in CV_RULES:
            return solutions, self._curve(rule).position(rule)
        n, p = self.nobs, self._about.design.n_columns
        position = best_by_criterion(solutions.criteria[rule], solutions.df, n, p)
        warn_of_crowding(rule, min(solutions.df[position], solutions.n_nonzero[position]), n, p)
        return solutions, position

    @property
    def _about(self) -> Description:
        return self._fit.solutions.description

    @property
    def _coefs(self) -> np.ndarray:
        """Columns by outputs. Row 0 is the intercept's, and zero if there is none."""
        solutions, position = self._place
        return solutions.coefs_at(position)

    def _curve(self, purpose: str) -> Curve:
        if self._fit.curve is None:
            raise ValueError(f"{purpose} needs cross-validation, and this fit has none. Fit with cv=10.")
        return self._fit.curve

    def _training_rows(self, purpose: str) -> InMemory:
        training = self._fit.solutions.needs_data(purpose).training
        if not isinstance(training, InMemory):
            raise ValueError(f"{purpose} needs the rows in memory, and this fit's are in Dask partitions.")
        return training

    def at(self, lambda_: float | str, /) -> Self:
        """The same path, seen at another lambda.

        Parameters
        ----------
        lambda_ : float or {"min", "1se", "aic", "bic", "ebic"}
            A lambda, or a rule that chooses one. A lambda that is not on the grid is solved.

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
        if isinstance(lambda_, str):
            if checks.choice("The rule", lambda_, CV_RULES + CRITERIA) in CV_RULES:
                self._curve(f"The rule {lambda_!r}")
            return type(self)(self._fit, lambda_)
        lambda_, solutions = checks.number("lambda_", lambda_, at_least=0), self._fit.solutions
        gaps = np.abs(solutions.path.lambdas - lambda_)
        if gaps.min() <= 1e-13 * lambda_:
            return type(self)(self._fit, None, (solutions, int(gaps.argmin())))
        if self._given_place and lambda_ == self.lambda_:
            return self
        engine = solutions.needs_data(f"Lambda {lambda_:g} is not on the grid, and solving it")
        path = engine.solve(solutions.path.lambdas, lambda_)
        warn_of_unconverged(path, engine.effort)
        return type(self)(self._fit, None, (Solutions(self._about, path, engine), 0))

    def predict(self, data: Any = None, which: str = "mean", offset: Any = None) -> Any:
        """Predict at the lambda in view.

        Parameters
        ----------
        data : table or array, optional
            New rows; by default the training rows. An incomplete row gives NaN.
        which : {"mean", "linear", "class"}, default "mean"
            The expected response (a probability in classification; for Cox, the relative hazard),
            the linear predictor, or the likeliest class.
        offset : str or array_like, optional
            Replaces the fit's ``offset=`` option, and is needed if that was given as values. An
            ``offset()`` in the formula is always computed from `data`.

        Returns
        -------
        Series or DataFrame
            With the index of `data`, and a column for each response or class if there are several.
            Dask data gives a lazy Dask collection.

        Examples
        --------
        >>> iris = penreg.datasets.load("iris")
        >>> res = penreg.lasso("sepal_length ~ petal_length", data=iris).fit(lambda_=0.1)
        >>> res.predict({"petal_length": [1.5, 5.0]}).round(2).tolist()
        [5.05, 6.28]
        """
        which = prediction.checked_which(self._about, which)
        engine = self._fit.solutions.engine
        if data is None and offset is None and engine and isinstance(engine.training, Partitioned):
            data, offset = engine.training.partitions.data, engine.training.partitions.joined("offset")
        if is_dask(data):
            return lazy.predict(self._about, self._coefs, data, which, offset)
        return prediction.predict(self._about, self._coefs, self._rows(data, offset), which)

    def _rows(self, data: Any, offset: Any, strata: Any = None) -> NewRows:
        if data is not None:
            return self._about.design.transform(data, offset, strata)
        for name, given in {"offset": offset, "strata": strata}.items():
            if given is not None:
                raise ValueError(f"{name} is for new rows: pass data too, or leave it out.")
        known = self._training_rows("Predicting without data").observations
        return NewRows(
            known.exog, np.ones(len(known.index), dtype=bool), known.index, known.offset, known.strata
        )

    def _subjects(
        self, purpose: str, data: Any, offset: Any, strata: Any
    ) -> tuple[Baseline, NewRows, np.ndarray]:
        """What survival curves are made of: the baseline, the rows and their linear predictors."""
        about, (solutions, position) = self._about, self._place
        if about.family.name != "cox":
            raise ValueError(f'{purpose} needs a fit with family="cox", not {about.family.name}.')
        rows = self._rows(data, offset, strata)
        if rows.strata is None and about.design.strata_levels is not None:
            raise ValueError("Each stratum has its own baseline. Pass strata= with a label for each new row.")
        return (
            solutions.baseline(position),
            rows,
            prediction.linear_predictor(self._coefs, rows.exog, rows.offset)[0],
        )

    @property
    def lambda_(self) -> float:
        """The lambda in view."""
        solutions, position = self._place
        return float(solutions.path.lambdas[position])

    @property
    def params(self) -> pd.Series | pd.DataFrame:
        """The coefficients in the data's units; a column for each response or class if there are several."""
        about = self._about
        return prediction.labelled(about, self._coefs[about.first_column :].T, slice(None), about.labels)

    @property
    def selected(self) -> list[str]:
        """The names of the columns whose coefficients are not zero, without the intercept."""
        names = self._about.design.names
        return [names[j] for j in np.flatnonzero(self._coefs[1:].any(axis=1))]

    @property
    def lambdas(self) -> np.ndarray:
        """The path's lambdas, falling."""
        return self._fit.solutions.path.lambdas.copy()

    @property
    def coef_path(self) -> pd.DataFrame:
        """The coefficients by lambda, built on each use. Several responses give (response, term) columns."""
        about, lambdas = self._about, pd.Index(self.lambdas, name="lambda")
        values = self._fit.solutions.coefs.toarray().reshape(len(lambdas), -1, about.outputs)[
            :, about.first_column :
        ]
        columns = about.labels
        if about.output_labels is not None:
            columns = pd.MultiIndex.from_product(
                [list(about.output_labels), columns], names=["response", "term"]
            )
        return pd.DataFrame(values.transpose(0, 2, 1).reshape(len(lambdas), -1), lambdas, columns, copy=False)

    @property
    def path(self) -> pd.DataFrame:
        """A row for each lambda: its size, fit, criteria, KKT residual, convexity and CV score."""
        solutions, curve = self._fit.solutions, self._fit.curve
        solved = solutions.path
        columns = {"n_nonzero": solutions.n_nonzero, "df": solutions.df, "deviance": solved.deviance}
        columns |= solutions.criteria | {
            "kkt": solved.kkt,
            "converged": solved.converged,
            "convex": solutions.convex,
        }
        if curve is not None:
            columns |= {"cv_mean": curve.mean, "cv_se": curve.se}
        return pd.DataFrame(columns, pd.Index(self.lambdas, name="lambda"))

    @property
    def lambda_min(self) -> float | None:
        """The lambda with the best CV score; None without CV."""
        return self.at("min").lambda_ if self._fit.curve else None

    @property
    def lambda_1se(self) -> float | None:
        """The largest lambda whose CV score is within one standard error of the best; None without CV."""
        return self.at("1se").lambda_ if self._fit.curve else None

    @property
    def folds(self) -> pd.Series | None:
        """The fold that held out each row. None without CV, for overlapping splits, and on Dask."""
        if self._fit.curve is not None:
            self._fit.solutions.needs_data("folds")
        return None if self._fit.folds is None else self._fit.folds.copy()

    @property
    def model(self) -> Any:
        """The `Model` that was fitted."""
        self._fit.solutions.needs_data("model")
        return self._fit.model

    @property
    def fittedvalues(self) -> Any:
        """The expected response on the training rows."""
        self._fit.solutions.needs_data("fittedvalues")
        return self.predict()

    @property
    def resid(self) -> pd.Series | pd.DataFrame:
        """The response less its expected value; for Cox, the martingale residual."""
        training = self._training_rows("resid")
        known, family = training.observations, training.family
        target = family.prepare(training.y, known.weights, known.strata)
        residuals = family.residuals(
            target, prediction.linear_predictor(self._coefs, known.exog, known.offset)
        )
        return prediction.labelled(self._about, residuals, slice(None), known.index)

    @property
    def nobs(self) -> int:
        """The number of complete rows of positive weight."""
        return self._about.census.used

    @property
    def n_passes(self) -> int | None:
        """How many times Dask data was read to learn the design and to fit; None for data in memory."""
        return self._about.census.passes

    @property
    def df_model(self) -> float:
        """The nonzero coefficients besides the intercept; with a ridge part, their hat matrix's trace."""
        return float(self._place[0].df[self._place[1]])

    @property
    def df_resid(self) -> float:
        """The degrees of freedom that the fit leaves."""
        return float(self._place[0].df_resid[self._place[1]])

    @property
    def llf(self) -> float:
        """The log-likelihood, without the penalty; for Cox, the log partial likelihood."""
        return float(self._place[0].llf[self._place[1]])

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return float(self._place[0].criteria["aic"][self._place[1]])

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, from the log-likelihood."""
        return float(self._place[0].criteria["bic"][self._place[1]])

    @property
    def deviance(self) -> float:
        """The weighted sum of unit deviances; for gaussian, the residual sum of squares."""
        return float(self._place[0].path.deviance[self._place[1]])

    @property
    def null_deviance(self) -> float:
        """The deviance with only the offset and, if the model has one, the intercept."""
        return self._fit.solutions.path.null_deviance

    @property
    def rsquared(self) -> float:
        """The share of the null deviance that the fit explains."""
        return 1 - self.deviance / self.null_deviance if self.null_deviance > 0 else 0.0

    @property
    def converged(self) -> bool:
        """Whether the KKT residual at this lambda is within `tol`."""
        return bool(self._place[0].path.converged[self._place[1]])
