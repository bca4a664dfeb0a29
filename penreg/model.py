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

    Notes
    -----
    **Matrices**

    - A NumPy array of any layout is read in place, a small block at a time, so a `numpy.memmap` need not fit
      in memory. Blocks of float32, integers or booleans are converted as they are read, and the KKT check is
      still in float64. Arrays of float16, long doubles or swapped bytes are copied to float64.
    - A SciPy sparse matrix is standardized implicitly, and never made dense. Its stored entries are copied
      once, as float64 CSC.
    - A PLINK file from `read_bed` stays packed, on disk.
    - A formula takes its own copy of a table.
    - The path is stored sparsely. `coef_path` is a dense table of 100 by p numbers, built only when you ask
      for it.
    - A fold is a list of rows, never a copy of X. A gaussian fit with more rows than columns reads X once for
      the path and all its folds.
    - The Hessian of up to 4,096 working coefficients is held whole, in at most 128 MB. Beyond that the solver
      works from the columns.
    - `n_jobs=1` lowers the peak, since each running fold has its own working set.

    **Groups**

    A group is orthonormalized and has the penalty `P(norm(b_g); lambda sqrt(K))`, where K is its rank.
    `sqrt(K)` multiplies a ridge part too. Only the space that its columns span matters, so a factor's
    reference level does not change a main-effects fit.

    With several responses (`y1 + y2 ~ .`) or a multinomial one, a column has the penalty `P(norm(its
    coefficients); lambda)`, and is selected for all of them at once.

    - Where sets overlap, each has its own part of a shared column's coefficient, and the penalty is on the
      parts (Jacob, Obozinski and Vert, 2009). So a column is selected if any of its sets is, and the others
      need not be. X is not copied.
    - A column in no set is a group of one. It shows in `selected`, and not in `selected_groups`.
    - A name that the model lacks is skipped, and so is a set that is left empty. The summary counts both. If
      no name matches, that is an error.

    With `within` = w, a group of K columns has the penalty `(1 - w) P(norm(b_g); lambda sqrt(K)) + w sum_j
    P(b_j; lambda)`. So `r` keeps its meaning, and `rescale` uses the group's mean curvature in both parts. A
    ridge part is multiplied by `(1 - w) sqrt(K) + w`. `stability` counts groups at w = 0, and otherwise
    columns. A group is orthonormalized only at w = 0, since a rotation would mix the columns to be selected.
    So a small w differs from 0 where a group's columns are correlated.

    **Fixed effects**

    - Each factor's effects have a weighted mean of 0, and the intercept holds the rest. So there is always an
      intercept, and `unseen="average"` gives a new level the effect 0. The effects are not in `params`;
      `predict` and `explain` use them.
    - Two levels that no chain of training rows connects have no identified sum, so `predict` treats their
      combination as unseen. Among three or more factors, each pair is checked.
    - Columns are standardized by their spread **within** the levels, since only that variation bears on their
      coefficients. At lambda 0 the fit is the one with indicators. A column that the factors explain
      completely, such as a firm's founding year, gets no coefficient.
    - The null model has the factors, so `res.rsquared` is the share of the variation within them. The
      `rsquared` of `score` and `validate` is the share of all the variation, and so is far higher. `df_resid`
      and the information criteria count the factors' rank, which is exact for one or two factors and may be
      overstated for more.
    - A level whose responses are all 0 (or, for a binomial response, all 1) has no finite effect. Its rows
      say nothing about the coefficients and are set aside. Their predicted mean is 0 (or 1).
    - Each fold estimates the effects again. Where it holds out a whole level, such as a later year, CV fits
      that level's effect on the held-out rows, so that its shock does not hide the differences between
      lambdas. `validate` and `predict` never do that.
    - A row whose level has no finite effect in training is left out of the CV score, and of `score` and
      `validate`.
    - With few rows in a level, a logit uses the conditional likelihood.

    Each column is replaced by its residuals on the factors, found by conjugate gradients. For squared error
    that is the whole method, by the theorem of Frisch, Waugh and Lovell. Any other loss is also minimized
    over the effects whenever it is evaluated, by Newton's method for eight lambdas at once. The path is then
    solved as usual, and its KKT residual is that of the whole problem.

    The residuals are dense, so a sparse design may have at most 268 million entries; absorb its large factors
    too. The path keeps 8 bytes for each pair of a lambda and a level, in a saved file as well.

    **Random intercepts**

    - `variances` are estimated by maximum likelihood, and may be exactly 0. Outside the gaussian family the
      likelihood is Laplace's approximation. So the fit at lambda 0 is that of statsmodels'
      `MixedLM(reml=False)`, and of lme4's `lmer(REML = FALSE)` and `glmer`.
    - `predict`, `explain` and `to_sql` add a known level's predicted effect. A new level gets 0, whatever
      `unseen` is; under a link, that is the median level and not the mean one.
    - CV holds out whole levels, and scores the likelihood of their rows with the new effects integrated out.
      That judges the columns as the fit does. Other scores, and `validate`, give a new level 0. To score new
      rows of known levels, pass `cluster=False`.
    - `llf`, `deviance` and the criteria are marginal. The criteria count each variance as a parameter.
    - `effects` estimates the variances again in each unpenalized fit. Errors are clustered, and a factor
      that crosses the clusters adds what its variance implies.
    - `predict_interval` takes its residuals from folds that cut across the levels, and adds the spread of
      the effects for a new level.
    - Columns are standardized by their information, under the variances of the model that has only a
      constant. So a column that varies only between levels needs about the same evidence as any other.
    - `weights` are relative, unless they are the trials of a proportion or the exposure of a rate.
    - Beside `absorb`, the variances allow for the estimation of the fixed effects, as in REML.
    - A factor whose variance is not identified is refused: one that `absorb` or another `(1 | g)` covers, or
      one with a level for each row, unless the response is a count or a proportion of fixed dispersion.

    Let Q be the least sum of the deviance and of each effect's square over its relative variance, and D the
    log determinant of the effects' information over their prior's. The solver's deviance is Q + D for counts
    and classes, and Q exp(D / n) for a gaussian response. Both rise with -2 log L, and are the plain deviance
    where the variances are 0. Neither is convex: the path can jump where a column takes up most of a
    variance. The KKT residual is that of this loss, at the best variances.

    D is exact for one factor, for nested factors, and for crossed ones with up to about 150 levels beside the
    largest factor's, or more where rows are many. Past that it leaves out the links between those levels.

    **Matched sets**

    - There is no intercept. `predict` and `to_sql` give a row's odds of being a case, relative to a row of
      the same set whose columns are all 0. They do not need the set. `resid` is a row's outcome less its
      chance, given its set.
    - `score` and `validate` give the deviance, the concordance within sets and the calibration slope. New
      rows may have new sets. Whatever needs a probability, such as `calibration`, is refused.
    - Columns are standardized within sets, and one that the sets were matched on gets no coefficient. A set
      with no case or no control is set aside.
    - Where a fold splits sets, as folds in time do, its score is what its rows add to the deviance.
    - A set's rows must have equal `weights`. Its rows, times the fewer of its cases and controls, may be at
      most 2.5 million.

    The sums over all choices of cases come from the recursion of Gail, Lubin and Rubinstein (1981).

    **Frequencies**

    Under `freq_weights`, one row's copies can fall in different folds, and any `weights` multiply the
    frequencies. Families that need each observation apart, such as Cox and Huber, repeat the rows in memory,
    up to ten million.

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
            The grid's last lambda over its first. By default cross-validation ends the grid.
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
            Folds that run forward in time are not random, so it changes nothing there.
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

        Notes
        -----
        **The grid**

        The usual grid has `n_lambdas` values, log-spaced between these ends.

        - For the lasso, the elastic net, MCP and SCAD, it runs from the smallest lambda at which every
          penalized coefficient is zero, to 0.001 of that where n > p and otherwise 0.05.
        - For ridge, it starts at 100 times the trace of the null model's Hessian. It ends at 1e-6 of the
          lambda that would halve the weakest column alone where n > p, and otherwise at 0.01 of it.
        - For Heaviside, it runs from the null model's mean deviance to 1e-5 of that.

        `adaptive` squares the ratio of the ends, and `s`, `pairs` and `fuse` set their own. For a penalty
        that selects, cross-validation then ends the grid: sooner, or further on at the same spacing, down to
        1e-5 of the first lambda. A small problem gets the usual grid at least.

        - With at most 0.8 columns for each row, and 1,500 in all, the grid ends once lambda has fallen by a
          factor of about 1.4 past the best score. A score test must also find that a fit without a penalty
          would gain no more than noise gives, or than the score has already lost.
        - With more, that factor is 1.7, or 1.2 for a convex penalty with p > n >= 2,000. The score must not
          be falling. And it must have clearly risen, or the training deviance have halved, or the selected
          columns have doubled.

        `lambdas` and `lambda_min_ratio` are solved whole, as is the usual grid without CV or under another
        `select`. Any path also ends at `max_df`, or where a classification or Cox fit separates. If that
        happens before `lambda_`, the error names the last lambda reached.

        **Folds**

        Random folds are stratified by class or event. Every fold uses the same lambdas, and standardizes on
        its own training rows. If folds' paths end early, they are compared on the lambdas that all reached. A
        splitter is handed `cv_groups`, and folds that split a group are an error. A fold that holds out every
        row of an unpenalized level gets a warning, except on Dask data.

        `cv_mean` is the mean of the folds' scores, weighted by their rows' weight. `cv_se` is `sqrt(weighted
        mean of (score - cv_mean)^2 / (folds - 1))`. Where rows are held out several times, as by `cv_repeats`
        or `RepeatedKFold`, `folds` counts those of one repeat: more repeats bring no new rows, and do not
        shrink `cv_se`. A tie goes to the larger lambda.

        A small fold has too few events for a partial likelihood of its own. So a Cox fold's deviance is that
        of all rows less that of its training rows (Verweij and van Houwelingen, 1993), over the fold's
        weight.

        **Information criteria**

        `aic` and `bic` are statsmodels', with `df` coefficients and the intercept. With S of p columns
        selected, `ebic` is `bic + 2 log(p choose S)`.

        `df` counts the nonzero coefficients, without the intercept. With a ridge part it is the trace of the
        hat matrix on them; if computing that needs a matrix of over 4,096 rows, it is the upper bound that
        uncorrelated columns would give.

        Every criterion dips again as the residuals vanish. So where p >= n, only fits with `df <= n / log n`
        are considered; and from 30 rows up, a choice with `df > n / 2` is made again with the small-sample
        correction of Hurvich and Tsai (1989). The choice does not depend on the scale of `weights`, unless
        they are the trials of a proportion or the exposure of a rate. The criteria themselves use the weights
        as given, as statsmodels' do.

        **Relaxed and adaptive fits**

        - The result is the path at the winning gamma. So `at("1se")` keeps that gamma, where glmnet may
          change it.
        - The refit keeps the bounds. Where no refit exists, because the columns separate the classes, are
          collinear, or number over n - 3, the penalized fit stands in for it.
        - Coefficients, predictions, the deviance and the criteria are the blend's. `mfdr` and `convex` are
          the penalized fit's.
        - Every distinct set of selected columns is refitted in every fold.

        The pilot of `adaptive` is a ridge fit on standardized columns at lambda p / n, where p counts the
        penalized columns. A group takes the root mean square of its columns' pilot coefficients, and several
        responses or classes take their norm. Unpenalized columns stay unpenalized. Where p > n the pilot is
        poor, and the method gains little.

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
