"""penreg's models as scikit-learn estimators. By that library's convention, lambda is `alpha` here."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import fields
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from penreg import checks
from penreg.model import Model
from penreg.penalties import Penalty
from penreg.penalties.registry import PENALTIES
from penreg.results.results import Results

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ModuleNotFoundError(
        "penreg.sklearn needs scikit-learn 1.6 or later. Run `pip install 'penreg[sklearn]'`.", name="sklearn"
    ) from error

__all__ = ["PenalizedClassifier", "PenalizedRegressor"]

_SHARED = """Parameters
    ----------
    penalty : str or Penalty, default "mcp"
        "mcp", "scad", "lasso", "elastic_net", "ridge" or "heaviside"; or one of `penreg.penalties`,
        which brings its own `r` and `l1_ratio`.
    alpha : float, optional
        Lambda. By default it is chosen by cross-validation.
    r : float, default 3.0
        The concavity of MCP and SCAD. SCAD is usually given 3.7.
    l1_ratio : float, optional
        By default 1 for MCP and SCAD, and 0.5 for the elastic net. Other penalties ignore it.
    family : str or statsmodels family, optional
        By default gaussian for regression, and binomial or multinomial for classification.
    fit_intercept : bool, default True
    standardize, penalty_factor, bounds, groups
        As in `penreg.Model`.
    cv, scoring, select, random_state
        As in `penreg.Model.fit`. They choose lambda, and are ignored if `alpha` is given.
    tol, max_iter, n_jobs
        As in `penreg.Model.fit`, but with one thread by default.

    Attributes
    ----------
    coef_, intercept_ : ndarray
        In the data's units, shaped as in scikit-learn's linear models.
    alpha_ : float
        The lambda used.
    results_ : penreg.Results
        The whole path, with its summary, plots and inference."""


class _Penalized(BaseEstimator):
    def __init__(
        self,
        penalty: str | Penalty = "mcp",
        alpha: float | None = None,
        r: float = 3.0,
        *,
        l1_ratio: float | None = None,
        family: Any = None,
        fit_intercept: bool = True,
        standardize: bool = True,
        penalty_factor: Any = None,
        bounds: Any = None,
        groups: Any = None,
        cv: Any = "auto",
        scoring: str = "deviance",
        select: str | None = None,
        random_state: Any = 0,
        tol: float = 1e-7,
        max_iter: int = 100_000,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty, self.alpha, self.r, self.l1_ratio = penalty, alpha, r, l1_ratio
        self.family, self.fit_intercept, self.standardize = family, fit_intercept, standardize
        self.penalty_factor, self.bounds, self.groups = penalty_factor, bounds, groups
        self.cv, self.scoring, self.select, self.random_state = cv, scoring, select, random_state
        self.tol, self.max_iter, self.n_jobs = tol, max_iter, n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _fit(self, X: Any, y: Any, sample_weight: Any, family: Any) -> None:
        """Set the fitted attributes, with a row of `coef_` for each output."""
        intercept = checks.flag("fit_intercept", self.fit_intercept)
        model = Model(
            y,
            self._named(X),
            penalty=self._penalty(),
            intercept=intercept,
            family=family,
            weights=None if sample_weight is None else np.asarray(sample_weight),
            standardize=self.standardize,
            penalty_factor=self.penalty_factor,
            bounds=self.bounds,
            groups=self.groups,
        )
        effort: Any = {"tol": self.tol, "max_iter": self.max_iter, "n_jobs": self.n_jobs, "progress": False}
        if self.alpha is None:
            self.results_ = model.fit(**self._choice(), **effort)
        else:
            self.results_ = _fit_at(model, checks.number("alpha", self.alpha, at_least=0), effort)
        params = np.atleast_2d(self.results_.params.to_numpy(copy=True).T)
        self.alpha_, self.coef_ = self.results_.lambda_, params[:, int(intercept) :]
        self.intercept_ = params[:, 0] if intercept else np.zeros(len(params))
        self.n_iter_ = len(self.results_.lambdas)

    def _penalty(self) -> Penalty:
        if isinstance(self.penalty, Penalty):
            return self.penalty
        kind: Any = PENALTIES[checks.choice("penalty", self.penalty, PENALTIES)]
        given = {"r": self.r} | ({} if self.l1_ratio is None else {"l1_ratio": self.l1_ratio})
        return kind(**{field.name: given[field.name] for field in fields(kind) if field.name in given})

    def _choice(self) -> dict[str, Any]:
        cv, seed = list(self.cv) if isinstance(self.cv, Iterator) else self.cv, self.random_state
        if isinstance(seed, np.random.RandomState):
            seed = seed.randint(2**31 - 1)
        return {"cv": cv, "scoring": self.scoring, "select": self.select, "random_state": seed}

    def _named(self, X: Any) -> Any:
        names = getattr(self, "feature_names_in_", None)
        return X if names is None or sp.issparse(X) else pd.DataFrame(X, columns=names, copy=False)

    def _predict(self, X: Any, which: str) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse=["csc", "csr"], reset=False)
        return np.array(self.results_.predict(self._named(X), which))


def _fit_at(model: Model, alpha: float, effort: Any) -> Results:
    """The fit at `alpha`, or at the last lambda before the classes separate, so that a search can go on."""
    try:
        return model.fit(alpha, **effort)
    except ValueError:
        path = model.fit(cv=None, **effort)  # it warns of an early end, and raises any other fault again
        if path.lambdas[-1] < alpha or path._view.fit.solutions.path.stop is None:
            raise
        return path.at(path.lambdas[-1])


class PenalizedRegressor(RegressorMixin, _Penalized):
    __doc__ = f"""Penalized regression, with lambda cross-validated unless it is given.

    {_SHARED}

    Examples
    --------
    >>> from penreg.sklearn import PenalizedRegressor
    >>> X = penreg.datasets.load("diabetes")
    >>> y = X.pop("progression")
    >>> PenalizedRegressor("lasso", alpha=25).fit(X, y).results_.selected
    ['bmi', 'ltg']
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self.family in (None, "gaussian")
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to a response, or to several gaussian ones that share their selected columns."""
        if self.family in ("cox", "multinomial"):
            raise ValueError(
                f"PenalizedRegressor does not fit family={self.family!r}. "
                "Use PenalizedClassifier for classes, and penreg.Model for survival."
            )
        X, y = validate_data(
            self, X, y, accept_sparse="csc", multi_output=True, y_numeric=True, ensure_min_samples=2
        )
        self._fit(X, y, sample_weight, self.family or "gaussian")
        if y.ndim == 1:
            self.coef_, self.intercept_ = self.coef_[0], self.intercept_[0]
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The expected response."""
        return self._predict(X, "mean").reshape(-1, *self.coef_.shape[:-1])


class PenalizedClassifier(ClassifierMixin, _Penalized):
    __doc__ = f"""Penalized logistic regression, multinomial if there are more than two classes.

    {_SHARED}
    classes_ : ndarray
        The labels, sorted.

    Examples
    --------
    >>> from penreg.sklearn import PenalizedClassifier
    >>> X = penreg.datasets.load("iris")
    >>> y = X.pop("species")
    >>> PenalizedClassifier("lasso", alpha=0.05).fit(X, y).predict(X[:1]).tolist()
    ['setosa']
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to class labels."""
        X, y = validate_data(self, X, y, accept_sparse="csc", ensure_min_samples=2)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class; at least two are needed.")
        family = self.family or ("binomial" if len(self.classes_) == 2 else "multinomial")
        name = family if isinstance(family, str) else type(family).__name__.lower()
        checks.choice("family", name, ("binomial", "multinomial"))
        self._fit(
            X, pd.Series(pd.Categorical.from_codes(codes, self.classes_), name="y"), sample_weight, family
        )
        if len(self.coef_) == 2:  # two multinomial classes have one log odds
            self.coef_, self.intercept_ = np.diff(self.coef_, axis=0), np.diff(self.intercept_)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """The linear predictor: that of the second of two classes, or a column for each of more."""
        scores = self._predict(X, "linear")
        return scores[:, 1] - scores[:, 0] if scores.shape[1:] == (2,) else scores

    def predict_proba(self, X: Any) -> np.ndarray:
        """A column of probabilities for each of `classes_`."""
        chances = self._predict(X, "mean")
        return np.column_stack([1 - chances, chances]) if chances.ndim == 1 else chances

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]
