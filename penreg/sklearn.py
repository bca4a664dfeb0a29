"""penreg's models as scikit-learn estimators. By that library's convention, lambda is `alpha` here.

Rows are matched by position, as scikit-learn does. But where X and y share an index, a Series with those
labels in another order is matched by label.

Metadata routing reaches the `sample_weight`, `groups` and `offset` of `fit`, as in
`set_fit_request(groups=True, offset=True)`. With an offset, a search or `cross_validate` also needs
`set_score_request(offset=True)` and the estimator's own `score`, since a named scorer such as `"r2"` calls
`predict` without the offset.

With a formula, `coef_` follows the design's columns and `feature_importances_` those of X, so give
`SelectFromModel` `importance_getter="feature_importances_"`. Importances do not depend on units, and the
variables of an interaction share its variance equally.

If the classes separate before the path reaches `alpha`, the classifier warns and uses the last lambda
reached, so that a search can go on. `alpha_` then differs from `alpha`. If only one of several classes
separates, MCP and SCAD have no finite coefficients for it; unless `l1_ratio` was given, the classifier then
warns and uses 0.9.

A class whose rows all have zero weight, as bagging can leave it, gets probability 0. If only one class is
left, nothing is fitted and `results_` is None. Random folds never hold out a class's only row.

`n_iter_` counts the lambdas solved on the way, not sweeps.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields, replace
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from penreg import checks
from penreg.design import Table, in_order_of, read_vector, warn
from penreg.design.variables import UNSEEN_ADVICE
from penreg.explain.effects import by_variable
from penreg.families.registry import checked_family
from penreg.fitted import Results
from penreg.fitting.folds import FoldPlan, assign_folds
from penreg.fitting.plan import checked_penalties, values_to_try
from penreg.model import Model
from penreg.options import with_defaults
from penreg.penalties import PENALTIES, Penalty

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.metrics import accuracy_score, r2_score
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data
except ImportError as error:
    raise ModuleNotFoundError(
        "penreg.sklearn needs scikit-learn 1.6 or later. Run `pip install 'penreg[sklearn]'`.", name="sklearn"
    ) from error

__all__ = ["PenalizedClassifier", "PenalizedRegressor"]

_NEVER = -700.0  # the log odds of a class that has no weight
_SEPARATED_L1_RATIO = 0.9  # its ridge part keeps the coefficients of a separated class finite

_SHARED = """Parameters
    ----------
    penalty : str or Penalty, default "mcp"
        "mcp", "scad", "lasso", "elastic_net", "ridge" or "heaviside"; or one of `penreg.penalties`,
        which brings its own `r` and `l1_ratio`. Lists for these three are cross-validated.
    alpha : float, optional
        Lambda. By default it is chosen by cross-validation.
    r : float, default 3.0
        The concavity of MCP and SCAD. SCAD is usually given 3.7.
    l1_ratio : float, optional
        By default 1 for MCP and SCAD, and 0.5 for the elastic net. Other penalties ignore it.
        Where 1 leaves one class with no finite coefficients at a given `alpha`, the default is 0.9.
    family : str, or object from penreg.families or statsmodels, optional
        By default gaussian for regression, and binomial or multinomial for classification. The
        classifier also takes "ordinal", and then has one row of `coef_`.
    formula : str, optional
        A right-hand side, such as ``"log(age) + sex"`` or ``"."``. X may then have text and categories.
    missing : {"raise", "impute"}, default "raise"
    coding : {"treatment", "levels"}, default "treatment"
    unseen : {"raise", "average"}, default "raise"
        With a formula, as in `penreg.Model` and `penreg.Results.predict`.
    fit_intercept : bool, default True
    standardize, penalty_factor, bounds, groups, within
        As in `penreg.Model`.
    cv, scoring, select, random_state
        As in `penreg.Model.fit`. They choose lambda, unless `alpha` is given, and among listed penalties.
    tol, max_iter, n_jobs
        As in `penreg.Model.fit`, but with one thread by default.

    Attributes
    ----------
    coef_, intercept_ : ndarray
        In the data's units, shaped as in scikit-learn's linear models. With a formula, `coef_` is by
        column of its design, as `results_.params` names them.
    feature_importances_ : ndarray
        By column of X: the standard deviation of its part of the linear predictor, as a share of their sum.
    alpha_ : float
        The lambda used.
    results_ : penreg.Results
        The whole path, with its summary, plots and inference."""


class _Penalized(BaseEstimator):
    def __init__(
        self,
        penalty: str | Penalty | Sequence[str | Penalty] = "mcp",
        alpha: float | None = None,
        r: float | Sequence[float] = 3.0,
        *,
        l1_ratio: float | Sequence[float] | None = None,
        family: Any = None,
        formula: str | None = None,
        missing: str = "raise",
        coding: str = "treatment",
        unseen: str = "raise",
        fit_intercept: bool = True,
        standardize: bool = True,
        penalty_factor: Any = None,
        bounds: Any = None,
        groups: Any = None,
        within: float | Sequence[float] = 0.0,
        cv: Any = "auto",
        scoring: str = "deviance",
        select: str | None = None,
        random_state: Any = 0,
        tol: float = 1e-7,
        max_iter: int = 100_000,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty, self.alpha, self.r, self.l1_ratio = penalty, alpha, r, l1_ratio
        self.formula, self.missing, self.coding, self.unseen = formula, missing, coding, unseen
        self.family, self.fit_intercept, self.standardize = family, fit_intercept, standardize
        self.penalty_factor, self.bounds, self.groups, self.within = penalty_factor, bounds, groups, within
        self.cv, self.scoring, self.select, self.random_state = cv, scoring, select, random_state
        self.tol, self.max_iter, self.n_jobs = tol, max_iter, n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.allow_nan = self.formula is None, self.missing == "impute"
        return tags

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the linear predictor's spread. It does not depend on units."""
        check_is_fitted(self)
        found = {} if self.results_ is None else by_variable(self.results_._view)
        sizes = np.array([found.get(name, 0.0) for name in self._input_names])
        return sizes / (sizes.sum() or 1.0)

    def _validated(self, X: Any, y: Any, **checked: Any) -> tuple[Any, np.ndarray]:
        checks.choice("missing", self.missing, ("raise", "impute"))
        checks.choice("unseen", self.unseen, ("raise", "average"))
        if self.formula is None and (self.missing, self.coding) != ("raise", "treatment"):
            raise ValueError('missing and coding need a formula. To use every column, give formula=".".')
        if self.formula is None or not hasattr(X, "columns"):
            X, y = validate_data(self, X, y, ensure_min_samples=2, **self._array_checks("csc"), **checked)
            return self._named(X), y
        y = validate_data(self, y=y, **checked)
        validate_data(self, X, y, skip_check_array=True)
        check_consistent_length(X, y)
        return _as_pandas(X), y

    def _array_checks(self, sparse: Any) -> dict[str, Any]:
        finite = "allow-nan" if self.missing == "impute" else True
        return {"accept_sparse": self.formula is None and sparse, "ensure_all_finite": finite}

    def _named(self, X: Any) -> Any:
        names = getattr(self, "feature_names_in_", None)
        if names is None and self.formula is not None:
            names = [f"x{j + 1}" for j in range(X.shape[1])]
        return X if names is None or sp.issparse(X) else pd.DataFrame(X, columns=names, copy=False)

    def _fit(self, X: Any, y: Any, family: Any, cv: Any, weights: Any, groups: Any, offset: Any) -> None:
        """Set the fitted attributes, with a row of `coef_` for each output."""
        options = {"family": family, "weights": weights, "offset": offset}
        model = self._model(X, y, self._penalties(), **options)
        given: Any = {"tol": self.tol, "max_iter": self.max_iter, "n_jobs": self.n_jobs, "progress": False}
        alpha = None if self.alpha is None else checks.number("alpha", self.alpha, at_least=0)
        if alpha is not None and not isinstance(model.penalty, list):
            results = _fit_at(model, alpha, given)
            if results._view.fit.diverges and self.l1_ratio is None and isinstance(self.penalty, str):
                warn(f"The estimator fits again with l1_ratio={_SEPARATED_L1_RATIO}, for a finite coef_.")
                ridged = replace(model.penalty, l1_ratio=_SEPARATED_L1_RATIO)  # type: ignore[call-arg]
                results = _fit_at(self._model(X, y, [ridged], **options), alpha, given)
        else:
            given |= {"cv": cv, "cv_groups": groups, "scoring": self.scoring}
            given |= {"select": self.select} if alpha is None else {}
            results = model.fit(alpha, random_state=self.random_state, **given)
        self.results_: Results | None = results
        params, design = results._view.coefs.T.copy(), results._view.about.design
        self.alpha_, self.intercept_, self.coef_ = results.lambda_, params[:, 0], params[:, 1:]
        self.n_iter_ = len(results.lambdas)
        self._input_names = design.variables if self.formula is None else list(map(str, X.columns))

    def _model(self, X: Any, y: Any, penalties: list[Penalty], **options: Any) -> Model:
        intercept = checks.flag("fit_intercept", self.fit_intercept)
        options |= {
            name: getattr(self, name)
            for name in ("standardize", "penalty_factor", "bounds", "groups", "within")
        }
        if self.formula is None:
            y = pd.Series(y, name="y") if isinstance(y, pd.Categorical) else y
            return Model(y, X, penalty=penalties, intercept=intercept, **options)
        if not isinstance(self.formula, str) or re.search(r"[\w)`]\s*~", self.formula):
            raise ValueError(
                f'formula must be a right-hand side, such as "a + b", since y is given; got {self.formula!r}.'
            )
        stem = "y"
        while any(str(name).startswith(stem) for name in X.columns):
            stem += "_"
        responses = {stem: y} if y.ndim == 1 else {f"{stem}{k + 1}": each for k, each in enumerate(y.T)}
        formula = (
            f"{' + '.join(responses)} ~ {self.formula.strip().removeprefix('~')}{'' if intercept else ' - 1'}"
        )
        settings = with_defaults(options, missing=self.missing, coding=self.coding)
        return Model._read(formula, X.assign(**responses), {}, penalties, settings)

    def _penalties(self) -> list[Penalty]:
        given = {"r": self.r} | ({} if self.l1_ratio is None else {"l1_ratio": self.l1_ratio})
        found = []
        for each in values_to_try("penalty", self.penalty):
            if isinstance(each, Penalty):
                found.append(each)
                continue
            kind: Any = PENALTIES[checks.choice("penalty", each, PENALTIES)]
            names = [field.name for field in fields(kind) if field.name in given]
            settings = product(*(values_to_try(name, given[name]) for name in names))
            found += [kind(**dict(zip(names, values, strict=True))) for values in settings]
        return checked_penalties(found)

    def _predict(self, X: Any, which: str, offset: Any) -> np.ndarray:
        check_is_fitted(self)
        offset = _by_row(X, X, offset)
        if self.formula is not None and hasattr(X, "columns"):
            validate_data(self, X, skip_check_array=True, reset=False)
        else:
            X = self._named(validate_data(self, X, reset=False, **self._array_checks(["csc", "csr"])))
        if self.results_ is None:
            return np.full((X.shape[0], 1), float(which == "mean"))
        if self.formula is not None and not hasattr(self, "feature_names_in_"):
            X = _as_pandas(X).set_axis(self._input_names, axis=1)  # without names, columns go by position
        try:
            values = np.array(self.results_.predict(X, which, offset, unseen=self.unseen))  # type: ignore[arg-type]
        except ValueError as error:  # here unseen belongs to the estimator, and a prediction cannot be NaN
            advice = 'For the mean effect of the levels, call set_params(unseen="average").'
            error.args = (str(error).replace(UNSEEN_ADVICE, advice),)
            raise
        if np.isnan(values).any():
            raise ValueError(
                f"Row {np.argwhere(np.isnan(values))[0, 0]} of X, or its offset, has a missing value (NaN). "
                'Fill it in, or fit with missing="impute".'
            )
        return values

    def _scored(
        self, X: Any, y: Any, sample_weight: Any, offset: Any
    ) -> tuple[np.ndarray, np.ndarray | None]:
        predicted = self.predict(X, offset=offset)
        return predicted, _weights(_by_row(X, y, sample_weight), len(predicted))


def _as_pandas(X: Any) -> pd.DataFrame:
    table = Table(X)
    return table.select(table.names)


def _by_row(X: Any, y: Any, values: Any) -> Any:
    """Return an argument that has a value for each row as an array, or as a column's name.

    scikit-learn matches rows by position, and its transformers may renumber X. So only an X whose index is
    that of `y` says which labels the rows have, and only a Series with just those labels is reordered.
    """
    labelled = (
        isinstance(X, pd.DataFrame) and isinstance(y, pd.Series | pd.DataFrame) and X.index.equals(y.index)
    )
    if labelled and isinstance(values, pd.Series) and len(values) == len(X):
        with suppress(ValueError):
            values = in_order_of(X.index, "values", values)
    return values if values is None or isinstance(values, str) else np.asarray(values)


def _weights(sample_weight: Any, n: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    return np.full(n, sample_weight) if np.ndim(np.asarray(sample_weight)) == 0 else np.asarray(sample_weight)


def _ranks(y: Any, classes: np.ndarray) -> np.ndarray:
    """The place of each of the sorted classes, in the order that `y` declares or else that of numbers."""
    column = read_vector("y", y, pd.RangeIndex(len(y)), labelled=False)
    if column.ordered:
        return column.labels.get_indexer(classes)
    if any(isinstance(label, str) for label in classes):
        raise ValueError('family="ordinal" needs y to be numbers, or a pandas Categorical with ordered=True.')
    return np.arange(len(classes))


def _fit_at(model: Model, alpha: float, effort: Any) -> Results:
    """The fit at `alpha`, or at the last lambda before the classes separate, so that a search can go on."""
    try:
        return model.fit(alpha, **effort)
    except ValueError:
        path = model.fit(cv=None, **effort)  # it warns of an early end, and raises any other fault again
        if path.lambdas[-1] < alpha or path._view.fit.path.stop is None:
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

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, offset: Any = None
    ) -> Self:
        """Fit to a response, or to several gaussian ones that share their selected columns.

        `groups` labels the rows that cross-validation must keep together, unlike the constructor's, which
        labels columns. `offset` is added to the linear predictor, and must be given to `predict` too.
        """
        family = checked_family(self.family or "gaussian", None)
        if family.survival or family.multiclass:
            raise ValueError(
                f"PenalizedRegressor does not fit family={self.family!r}. "
                "Use PenalizedClassifier for classes, and penreg.Model for survival."
            )
        sample_weight, groups, offset = (_by_row(X, y, each) for each in (sample_weight, groups, offset))
        X, y = self._validated(X, y, multi_output=True, y_numeric=True)
        self._fit(X, y, family, self.cv, _weights(sample_weight, len(y)), groups, offset)
        if y.ndim == 1:
            self.coef_, self.intercept_ = self.coef_[0], self.intercept_[0]
        return self

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The expected response. `offset` is needed if `fit` was given one."""
        return self._predict(X, "mean", offset).reshape(-1, *self.coef_.shape[:-1])

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The R-squared of the predictions."""
        predicted, weights = self._scored(X, y, sample_weight, offset)
        return r2_score(y, predicted, sample_weight=weights)


class PenalizedClassifier(ClassifierMixin, _Penalized):
    __doc__ = f"""Penalized logistic regression, multinomial if there are more than two classes.

    {_SHARED}
    classes_ : ndarray
        The labels, sorted, as scikit-learn's scorers expect. The columns of `predict_proba` follow them, also
        for "ordinal", whose own order is that of ``results_``.

    Examples
    --------
    >>> from penreg.sklearn import PenalizedClassifier
    >>> X = penreg.datasets.load("iris")
    >>> y = X.pop("species")
    >>> PenalizedClassifier("lasso", alpha=0.05).fit(X, y).predict(X[:1]).tolist()
    ['setosa']
    """

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, offset: Any = None
    ) -> Self:
        """Fit to class labels. A class with no weight gets probability 0.

        `groups` and `offset` are as in `PenalizedRegressor.fit`.
        """
        sample_weight, groups, offset = (_by_row(X, y, each) for each in (sample_weight, groups, offset))
        given, (X, y) = y, self._validated(X, y)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class; at least two are needed.")
        family = self.family or ("binomial" if len(self.classes_) == 2 else "multinomial")
        name = family if isinstance(family, str) else type(family).__name__.lower()
        ordinal = checks.choice("family", name, ("binomial", "multinomial", "ordinal")) == "ordinal"
        weights, counted = _weights(sample_weight, len(y)), np.ones(len(y), dtype=bool)
        if weights is not None and weights.shape == y.shape and weights.any():  # the model refuses others
            counted = weights != 0
        self._present = np.unique(codes[counted])  # the model's classes, in its order, among `classes_`
        if ordinal:
            self._present = self._present[np.argsort(_ranks(given, self.classes_)[self._present])]
        if len(self._present) == 1:
            self.results_, self.alpha_, self.n_iter_, self._input_names = None, np.nan, 0, [""] * X.shape[1]
            self.coef_, self.intercept_ = np.zeros((1, X.shape[1])), np.zeros(1)
        else:
            # A row of an absent class has no weight, so any label serves for it.
            codes = pd.Index(self._present).get_indexer(codes).clip(0)
            labels = pd.Categorical.from_codes(codes, self.classes_[self._present], ordered=ordinal)
            cv = self.cv if groups is not None or self.alpha is not None else self._folds(codes, counted)
            self._fit(X, labels, family, cv, weights, groups, offset)
        self._ordinal = ordinal
        if ordinal:
            return self
        if len(self._present) < len(self.classes_):
            self.coef_ = self._for_all_classes(self.coef_.T, 0.0).T
            self.intercept_ = self._for_all_classes(self.intercept_[None], _NEVER)[0]
        if len(self.coef_) == 2:  # two classes have one log odds
            self.coef_, self.intercept_ = np.diff(self.coef_, axis=0), np.diff(self.intercept_)
        return self

    def _folds(self, codes: np.ndarray, counted: np.ndarray) -> Any:
        """Resampling can leave a class with one row. Made folds then never hold that row out."""
        lone = counted & (np.bincount(codes[counted])[codes] == 1)
        cv_options = FoldPlan.of(self.cv, 1, self.random_state) if lone.any() else None
        if cv_options is None or not cv_options.made:
            return cv_options.value if cv_options else self.cv
        rest, folds = counted & ~lone, np.full(len(codes), -1)
        folds[rest] = assign_folds(codes[rest], cv_options.count, np.random.default_rng(cv_options.seed))
        return [
            (np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(folds.max() + 1)
        ] or None

    def _for_all_classes(self, values: np.ndarray, absent: float) -> np.ndarray:
        """From a column for each class that has weight, or from the log odds of the second of two."""
        filled = np.full((len(values), len(self.classes_)), absent)
        filled[:, self._present] = 0.0
        filled[:, self._present[-values.shape[1] :]] = values
        return filled

    def decision_function(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The linear predictor: that of the second of two classes, or a column for each of more.

        For ordered classes these are log probabilities, and ``results_.predict`` has the one predictor.
        """
        if getattr(self, "_ordinal", False):  # scikit-learn expects the largest to mark the predicted class
            scores = np.log(np.maximum(self._predict(X, "mean", offset), np.exp(_NEVER)))
        else:
            scores = self._predict(X, "linear", offset)
        scores = self._for_all_classes(scores.reshape(len(scores), -1), _NEVER)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict_proba(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """A column of probabilities for each of `classes_`."""
        chances = self._predict(X, "mean", offset)
        return self._for_all_classes(
            np.column_stack([1 - chances, chances]) if chances.ndim == 1 else chances, 0.0
        )

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The likeliest class."""
        likeliest = self.predict_proba(X, offset=offset).argmax(axis=1)
        return self.classes_[likeliest]

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The accuracy of the predictions."""
        predicted, weights = self._scored(X, y, sample_weight, offset)
        return accuracy_score(y, predicted, sample_weight=weights)
