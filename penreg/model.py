"""A model: checked data, a penalty and a family."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from penreg import checks
from penreg.curves.search import DataDrivenTraining
from penreg.dask.partitions import is_dask
from penreg.dask.training import Partitioned
from penreg.design import (
    CODINGS,
    Captured,
    Observations,
    capture,
    check_weights,
    finite_numbers,
    from_arrays,
    from_formula,
    mentions,
    with_covariates,
)
from penreg.families.base import Family
from penreg.families.exposure import offset_is_exposure
from penreg.families.registry import checked_family
from penreg.fitted import Results
from penreg.fitting import mfdr
from penreg.fitting.folds import FoldPlan
from penreg.fitting.plan import (
    Plan,
    checked_gammas,
    checked_grid,
    checked_penalties,
    checked_rule,
    checked_scoring,
    thread_count,
    values_to_try,
    with_swaps,
)
from penreg.fitting.procedure import FitProgress, fit
from penreg.fitting.relations import lags_of
from penreg.fitting.training import InMemory, Training
from penreg.options import Options, checked_within, make_problem, read_groups, with_defaults
from penreg.penalties import Penalty
from penreg.problem import Convergence, NonFiniteError, Problem
from penreg.progress import Progress
from penreg.results.description import Description, RelationSizes
from penreg.results.view import View
from penreg.results.warnings import naming_columns, warn_of_fit
from penreg.results.wording import penalty_name
from penreg.signatures import shows_options
from penreg.tables.imputations import Stack, stacked
from penreg.tables.table import Table


class Model:
    """A penalized regression, ready to `fit`.

    For a formula and a table, use `mcp`, `lasso` and their kin, or `Model.from_formula`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 20))
    >>> y = 3 * X[:, 0] - 2 * X[:, 1] + rng.normal(size=100)
    >>> penreg.Model(y, X, penalty=penreg.penalties.MCP()).fit(select="1se").selected
    ['x1', 'x2']
    """

    _for_rereading: tuple[Captured, Options] | None = None  # a formula with a dot; see `_without`

    @shows_options(missing="raise")
    def __init__(
        self,
        endog: Any,
        exog: Any,
        *,
        penalty: Penalty | Sequence[Penalty],
        intercept: bool = True,
        strata: ArrayLike | None = None,
        covariates: Any = None,
        **options: Unpack[Options],
    ) -> None:
        """Make a model from a response and a matrix.

        Parameters
        ----------
        endog : array_like
            The response: one column, or several gaussian ones. For Cox, the columns of ``Surv``:
            time and event, or start, stop and event.
        exog : array, DataFrame, SciPy sparse matrix, Dask array or Genotypes
            The predictors, without an intercept column. It is never changed, and as a rule not
            copied either, so leave it as it is while you use the results.
            A list of arrays or DataFrames holds multiple imputations.
        penalty : Penalty or list of them
            From `penreg.penalties`. `fit` cross-validates each of a list, and keeps the best.
        intercept : bool, default True
            Fit an unpenalized intercept. A Cox model never has one.
        strata : array_like, optional
            A label for each row. For Cox, each stratum has its own baseline hazard. For a binomial response
            they are matched sets, and the fit is the conditional logit.
        covariates : table or array, optional
            Unpenalized columns of numbers, which follow those of `exog` in the results. A dense or packed
            `exog` is not copied to make room for them. `Results.predict` then takes them too.
        **options
        """
        settings = with_defaults(options, missing="raise")
        family, penalties = checked_family(settings["family"], settings["ties"]), checked_penalties(penalty)
        intercept = checks.flag("intercept", intercept) and family.intercept
        training = _from_arrays(endog, exog, covariates, family, intercept, strata, settings)
        self._set_up(training, penalties, settings)

    @classmethod
    @shows_options()
    def from_formula(
        cls, formula: str, data: Any, *, penalty: Penalty | Sequence[Penalty], **options: Unpack[Options]
    ) -> Self:
        """Make a model from a formula and a table.

        Parameters
        ----------
        formula : str
            As in R, such as ``"y ~ . + log(x)"``.
        data : DataFrame or dict
            From pandas, Polars or Dask; or a dict of columns. A list of tables, or mice's long table,
            holds multiple imputations.
        penalty : Penalty or list of them
            From `penreg.penalties`. `fit` cross-validates each of a list, and keeps the best.
        **options

        Returns
        -------
        Model

        Examples
        --------
        >>> iris, penalty = penreg.datasets.load("iris"), penreg.penalties.Lasso()
        >>> penreg.Model.from_formula("sepal_length ~ species", iris, penalty=penalty).exog_names
        ['Intercept', 'species[T.versicolor]', 'species[T.virginica]']
        """
        return cls._from_formula(formula, data, penalty, options)

    @classmethod
    def _from_formula(cls, formula: str, data: Any, penalty: Any, options: Options) -> Self:
        """Only for a public function to call, since the formula sees the names of that one's caller."""
        settings, penalties = with_defaults(options), checked_penalties(penalty)
        return cls._read(formula, data, capture(formula, 2), penalties, settings)

    @classmethod
    def _read(
        cls,
        formula: str,
        data: Any,
        names: dict[str, Any],
        penalties: list[Penalty],
        options: Options,
        exclude: Sequence[str] = (),
    ) -> Self:
        family, model = checked_family(options["family"], options["ties"]), cls.__new__(cls)
        training = _from_table(formula, data, names, family, options, exclude)
        model._set_up(training, penalties, options)
        table = training.observations.table if isinstance(training, InMemory) else None
        if table and "." in (mentioned := mentions(formula, table.positions)):
            used = {key: names[key] for key in names if key in mentioned and key not in table.positions}
            model._for_rereading = Captured(_snapshot(used)), _snapshot(options)
        return model

    def _set_up(self, training: Training, penalties: list[Penalty], options: Options) -> None:
        training.relate(options["cluster"], options["time"], options["freq_weights"])
        design = training.design
        self._training, self._weighted = training, options["weights"] is not None
        self._frequency_column = options["freq_weights"] if isinstance(options["freq_weights"], str) else None
        self._grouping = grouping = read_groups(options["groups"], design)
        shares = checked_within(values_to_try("within", options["within"]), grouping)
        whole = (
            make_problem(options, each, design, training.family, training.outputs, grouping)
            for each in penalties
        )
        self._penalties, self._problems = (
            penalties,
            [replace(each, within=share) for each in whole for share in shares],
        )

    def _without(self, column: str) -> Self:
        """The model without a column that only the formula's dot brought in."""
        training, formula = self._training, self.formula or ""
        if not self._for_rereading or column not in training.design.variables:
            return self
        assert isinstance(training, InMemory) and training.observations.table
        table = training.observations.table
        if column in mentions(formula, table.positions):
            return self
        (names, options), data = self._for_rereading, training.observations.stack or table.data
        return self._read(formula, data, names, self._penalties, options, exclude=[column])

    @property
    def penalty(self) -> Penalty | list[Penalty]:
        """The penalty, or a list of the candidates."""
        return list(self._penalties) if len(self._penalties) > 1 else self._penalties[0]

    @property
    def formula(self) -> str | None:
        """The formula; None for a model made from arrays."""
        return self._training.design.formula

    @property
    def exog_names(self) -> list[str]:
        """The labels of the coefficients, as in `Results.params`."""
        design = self._training.design
        return ["Intercept"] * design.intercept + design.names

    @property
    def exog(self) -> Any:
        """The design matrix of the complete rows, with the columns of `exog_names`. It is built on each use.

        It is a DataFrame; or a SciPy sparse array, if `exog` was sparse or a formula's design is both
        sparse and over 50 million entries.
        """
        return self._training.design_matrix(self.exog_names)

    def __repr__(self) -> str:
        design, family = self._training.design, self._training.family
        what = f"{design.n_columns} columns" if design.formula is None else repr(design.formula)
        penalties = " or ".join(map(penalty_name, self._penalties))
        return f"<penreg.Model: {what}, {family.name}, {penalties}>"

    def fit(
        self,
        lambda_: float | None = None,
        *,
        lambdas: ArrayLike | None = None,
        n_lambdas: int = 100,
        lambda_min_ratio: float | None = None,
        max_df: int | None = None,
        cv: Any = "auto",
        cv_groups: Any = None,
        cv_repeats: int = 1,
        scoring: Literal["deviance", "mae", "class", "auc", "concordance"] = "deviance",
        select: Literal["min", "1se", "aic", "bic", "ebic", "mfdr"] | None = None,
        swaps: bool = False,
        relax: bool | Sequence[float] = False,
        adaptive: bool = False,
        random_state: int | np.random.Generator | None = 0,
        tol: float = 1e-7,
        max_iter: int = 100_000,
        n_jobs: int | None = -1,
        progress: bool | Literal["auto"] = "auto",
    ) -> Results:
        """Fit the whole path, and choose a lambda on it.

        Parameters
        ----------
        lambda_ : float, optional
            Walk the path down to this lambda, stop, and show it. Zero is allowed.
        lambdas : array_like, optional
            Solve these in place of a made grid.
        n_lambdas : int, default 100
            The length of the made grid, which is log-spaced from the lambda that selects nothing.
        lambda_min_ratio : float, optional
            The grid's last lambda over its first: by default 0.001 where n > p, and else 0.05.
        max_df : int, optional
            End the path before more columns than this are selected.
        cv : "auto", None, int, str, array_like or splitter, default "auto"
            Ten folds (none if `lambda_` leaves nothing to choose); no CV; a fold count; the name of a column
            of fold labels; a label for each row; or a scikit-learn splitter or list of its splits.
        cv_groups : str or array_like, optional
            A column's name or a label for each row, such as a patient's. Folds keep a group's rows together.
            The formula's dot then leaves that column out.
        cv_repeats : int, default 1
            Draw the folds this many times. It steadies the curve, and leaves `cv_se` that of one draw.
        scoring : {"deviance", "mae", "class", "auc", "concordance"}, default "deviance"
            What CV measures. The gaussian deviance is the mean squared error.
        select : {"min", "1se", "aic", "bic", "ebic", "mfdr"}, optional
            The rule for the lambda in view: "min" with CV; without, "bic" where n > p and else "ebic".
            "mfdr" is the smallest lambda whose marginal false discovery rate is at most 0.1.
        swaps : bool, default False
            For MCP and SCAD, also require that no exchange of one selected column for another lowers the
            objective. It helps most among strongly correlated columns.
        relax : bool or list of float, default False
            Blend each fit with its unpenalized refit, and cross-validate the blend along with lambda. A list
            gives the penalized fit's shares to try, in place of 0, 0.25, 0.5, 0.75 and 1.
        adaptive : bool, default False
            Divide each column's penalty by the size of its coefficient in a pilot ridge fit.
        random_state : int, Generator or None, default 0
            Seeds the made folds.
        tol : float, default 1e-7
            The largest KKT residual allowed over all columns, relative to the null model's gradient.
        max_iter : int, default 100000
            The most sweeps and Newton steps at one lambda.
        n_jobs : int or None, default -1
            Threads, counted as in joblib. It never changes the answer.
        progress : bool or "auto", default "auto"
            "auto" shows a bar in a terminal or notebook once the fit has run for a second.

        Returns
        -------
        Results

        Warns
        -----
        ConvergenceWarning
            If any lambda misses `tol`.

        Examples
        --------
        >>> model = penreg.lasso("sepal_length ~ .", data=penreg.datasets.load("iris"))
        >>> model.fit(lambda_=0.2).selected
        ['petal_length']
        """
        column = cv_groups if isinstance(cv_groups, str) else None
        model = self if column is None else self._without(column)
        training, problems = model._training, model._problems
        grid = checked_grid(lambda_, lambdas, n_lambdas, lambda_min_ratio)
        gammas = checked_gammas(relax, training)
        compares = len(problems) > 1 or len(gammas or ()) > 1
        if isinstance(cv, str) and cv == "auto" and lambda_ is not None and not compares and cv_repeats == 1:
            cv = None
        if cv is None and compares:
            raise ValueError(
                "Choosing among several penalties, or values of within or relax, needs cross-validation. "
                "Give cv=10."
            )
        folds, score = FoldPlan.of(cv, cv_repeats, random_state), checked_scoring(scoring, training.family)
        if cv_groups is not None:
            training = training.with_groups(cv_groups)
        if folds:
            folds = training.read_folds(folds, score)
            training = training.following(folds)
        plan = Plan(
            grid,
            Convergence(checks.number("tol", tol, above=0), checks.integer("max_iter", max_iter, at_least=1)),
            None if max_df is None else checks.integer("max_df", max_df, at_least=0),
            folds,
            score,
            checked_rule(select, grid, cv is not None),
            gammas,
            checks.flag("adaptive", adaptive),
            thread_count(n_jobs),
        )
        if checks.flag("swaps", swaps):
            problems = [with_swaps(problem, training) for problem in problems]
        if plan.rule == "mfdr":
            _check_has_mfdr(problems, training, plan.adaptive)
        return model._run(training, problems, plan, progress)

    def _run(self, training: Training, problems: list[Problem], plan: Plan, progress: Any) -> Results:
        with Progress(progress) as bar, naming_columns(training.design):
            rows = training.rows()
            training.watch(rows, bar.note)
            try:
                found = fit(rows, problems, plan, training.rows, FitProgress(bar, len(problems)))
            except NonFiniteError:
                training.check_finite()
                raise
        warn_of_fit(found, training)
        about = Description(
            training.design,
            training.family,
            found.problem,
            plan.convergence,
            training.response_names,
            training.classes,
            training.row_counts()._replace(passes=training.passes(rows)),
            self._weighted,
            self._grouping.names if self._grouping else None,
            found.spreads,
            RelationSizes.of(training.related),
            self._frequency_column,
            self._grouping.sets if self._grouping else None,
        )
        return Results(View(about, found, found.rule, None, self, training))


def _snapshot(values: Mapping[str, Any]) -> Any:
    """With copies of those that the caller could go on to change."""
    mutable = np.ndarray | pd.Series | list | dict
    return {name: each.copy() if isinstance(each, mutable) else each for name, each in values.items()}


def _from_table(
    formula: str,
    data: Any,
    environment: dict[str, object],
    family: Family,
    options: Mapping[str, Any],
    exclude: Sequence[str],
) -> Training:
    if is_dask(data):
        return Partitioned.from_formula(formula, data, environment, family, options)
    stack = stacked(data)
    by_row, time = _by_row(options, stack), options["time"]
    pair = options["cluster"] if isinstance(options["cluster"], list | tuple) else [options["cluster"]]
    named = [
        each for each in (*pair[:2], options["freq_weights"], options["weights"]) if isinstance(each, str)
    ]
    observations = from_formula(
        formula,
        stack.data if stack else data,
        environment=environment,
        intercept_absorbed=not family.intercept,
        exposure=offset_is_exposure(family),
        coding=options["coding"],
        exclude=[*exclude, *named],
        time=time if isinstance(time, str) else None,
        **by_row,
    )
    if lags_of(observations.design) and not isinstance(time, str | None):
        raise ValueError("lag counts the periods of time=, so that must be the name of a column of the data.")
    if stack:
        if lags_of(observations.design):
            raise ValueError(
                "lag cannot be used on several imputed tables. Make it a column of each, with shift()."
            )
        observations.design.weights_column = (
            options["weights"] if isinstance(options["weights"], str) else None
        )
    observations = _with_frequencies(replace(observations, stack=stack), options)
    if observations.shaping is None:
        return InMemory(observations, family)
    return DataDrivenTraining(observations, family, options)


def _from_arrays(
    endog: Any,
    exog: Any,
    covariates: Any,
    family: Family,
    intercept: bool,
    strata: Any,
    options: Mapping[str, Any],
) -> Training:
    if checks.choice("coding", options["coding"], CODINGS) != "treatment":
        raise ValueError(
            "coding applies to the factors of a formula, and the columns of a matrix are used as they are. "
            "Leave it out, or use a formula."
        )
    if is_dask(exog) and covariates is None:
        if strata is not None:
            raise ValueError("A model with strata cannot be fitted on Dask data.")
        return Partitioned.from_arrays(endog, exog, family, intercept, options)
    if stack := stacked(exog):
        endog, exog, strata = stack.expand("endog", endog), stack.data, stack.expand("strata", strata)
        covariates = stack.expand("covariates", covariates)
    exog = with_covariates(exog, covariates)
    by_row = _by_row(options, stack)
    observations = from_arrays(
        endog, exog, intercept=intercept, strata=strata, survival=family.survival, **by_row
    )
    return InMemory(_with_frequencies(replace(observations, stack=stack), options), family)


def _by_row(options: Mapping[str, Any], stack: Stack | None) -> dict[str, Any]:
    """To the design, freq_weights alone are weights like any others, and so is a copy's share of its row."""
    weights = options["freq_weights"] if options["weights"] is None else options["weights"]
    offset = options["offset"]
    if stack:
        if options["freq_weights"] is not None:
            raise ValueError(
                "freq_weights cannot be used on imputed tables, since each observation needs imputed values "
                "of its own. Repeat the rows before imputing."
            )
        weights = (
            Table(stack.data).series(weights)
            if isinstance(weights, str)
            else stack.expand("weights", weights)
        )
        weights, offset = stack.shares * (1 if weights is None else weights), stack.expand("offset", offset)
    return {"weights": weights, "offset": offset, "missing": options["missing"]}


def _with_frequencies(observations: Observations, options: Mapping[str, Any]) -> Observations:
    if options["freq_weights"] is None or options["weights"] is None:
        return observations
    counts = finite_numbers(
        "freq_weights", observations.per_row("freq_weights", options["freq_weights"]), observations.index
    )
    check_weights(counts, observations.index)
    return replace(observations, weights=counts * observations.weights)


def _check_has_mfdr(problems: Sequence[Problem], training: Training, adaptive: bool) -> None:
    for problem in problems:
        if reason := mfdr.why_no_mfdr(training.family, problem, training.outputs, adaptive):
            raise ValueError(f'select="mfdr" is not available for {reason}.')
