"""A model: checked data, a penalty and a family."""

from __future__ import annotations

from typing import Any, Literal, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from penreg import checks, parallel, request
from penreg.design import capture
from penreg.design.messages import warn
from penreg.families.registry import checked_family
from penreg.options import Options, group_names, make_problem, with_defaults
from penreg.penalties import Penalty
from penreg.penalties.registry import checked_penalty
from penreg.progress import Progress
from penreg.results.engine import Engine, check_reached, column_spreads
from penreg.results.fit import Description, Fit, Solutions
from penreg.results.notices import warn_of_unconverged
from penreg.results.results import Results
from penreg.selection.cross_validation import CrossValidation
from penreg.signatures import shows_options
from penreg.solver.losses import make_loss
from penreg.solver.problem import Effort, NonFiniteError
from penreg.solver.solver import Solver
from penreg.training import sources
from penreg.training.base import Training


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

    @shows_options(missing="raise")
    def __init__(
        self,
        endog: Any,
        exog: Any,
        *,
        penalty: Penalty,
        intercept: bool = True,
        strata: ArrayLike | None = None,
        **options: Unpack[Options],
    ) -> None:
        """Make a model from a response and a matrix.

        Parameters
        ----------
        endog : array_like
            The response: one column, or several gaussian ones. For Cox, the columns of ``Surv``:
            time and event, or start, stop and event.
        exog : array, DataFrame, SciPy sparse matrix or Dask array
            The predictors, without an intercept column. It is never changed, and as a rule not
            copied either, so leave it as it is while you use the results.
        penalty : Penalty
            One of `penreg.penalties`.
        intercept : bool, default True
            Fit an unpenalized intercept. A Cox model never has one.
        strata : array_like, optional
            For Cox, a label for each row. Each stratum has its own baseline hazard.
        **options
        """
        settings = with_defaults(options, missing="raise")
        family, penalty = checked_family(settings["family"], settings["ties"]), checked_penalty(penalty)
        intercept = checks.flag("intercept", intercept) and family.intercept
        self._settle(sources.from_arrays(endog, exog, family, intercept, strata, settings), penalty, settings)

    @classmethod
    @shows_options()
    def from_formula(cls, formula: str, data: Any, *, penalty: Penalty, **options: Unpack[Options]) -> Self:
        """Make a model from a formula and a table.

        Parameters
        ----------
        formula : str
            As in R, such as ``"y ~ . + log(x)"``.
        data : DataFrame or dict
            From pandas, Polars or Dask; or a dict of columns.
        penalty : Penalty
            One of `penreg.penalties`.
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
    def _from_formula(cls, formula: str, data: Any, penalty: Penalty, options: Options) -> Self:
        """Only for a public function to call, since the formula sees the names of that one's caller."""
        settings, model = with_defaults(options), cls.__new__(cls)
        family, penalty = checked_family(settings["family"], settings["ties"]), checked_penalty(penalty)
        model._settle(
            sources.from_formula(formula, data, capture(formula, 2), family, settings), penalty, settings
        )
        return model

    def _settle(self, training: Training, penalty: Penalty, options: Options) -> None:
        self._training, self._weighted = training, options["weights"] is not None
        self._problem = make_problem(options, penalty, training.design, training.family, training.outputs)
        self._group_names = group_names(options["groups"], training.design)

    @property
    def penalty(self) -> Penalty:
        """The penalty."""
        return self._problem.penalty

    @property
    def formula(self) -> str | None:
        """The formula; None for a model made from arrays."""
        return self._training.design.formula

    @property
    def exog_names(self) -> list[str]:
        """The labels of the coefficients, as in `Results.params`."""
        design = self._training.design
        return ["Intercept"] * design.intercept + design.names

    def __repr__(self) -> str:
        design, family = self._training.design, self._training.family
        what = f"{design.n_columns} columns" if design.formula is None else repr(design.formula)
        return f"<penreg.Model: {what}, {family.name}, {self.penalty}>"

    def fit(
        self,
        lambda_: float | None = None,
        *,
        lambdas: ArrayLike | None = None,
        n_lambdas: int = 100,
        lambda_min_ratio: float | None = None,
        max_df: int | None = None,
        cv: Any = "auto",
        scoring: Literal["deviance", "mae", "class", "auc", "concordance"] = "deviance",
        select: Literal["min", "1se", "aic", "bic", "ebic"] | None = None,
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
            Ten folds (none if `lambda_` is given); no CV; a fold count; the name of a column of
            fold labels; a label for each row; or a scikit-learn splitter or list of its splits.
        scoring : {"deviance", "mae", "class", "auc", "concordance"}, default "deviance"
            What CV measures. The gaussian deviance is the mean squared error.
        select : {"min", "1se", "aic", "bic", "ebic"}, optional
            The rule for the lambda in view: "min" with CV; without, "bic" where n > p and else "ebic".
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
        training, problem = self._training, self._problem
        grid = request.Grid.of(lambda_, lambdas, n_lambdas, lambda_min_ratio)
        effort = Effort(checks.number("tol", tol, above=0), checks.integer("max_iter", max_iter, at_least=1))
        max_df = None if max_df is None else checks.integer("max_df", max_df, at_least=0)
        cv = None if isinstance(cv, str) and cv == "auto" and lambda_ is not None else cv
        rule, score = (
            request.checked_rule(select, grid, cv is not None),
            request.checked_scoring(scoring, training.family),
        )
        engine = Engine(training, problem, effort, request.thread_count(n_jobs))
        curve = in_folds = None
        with Progress(progress) as bar, parallel.threads(engine.threads):
            rows = training.rows()
            training.watch(rows, bar.note)
            folds = (
                None
                if cv is None
                else training.split(rows, cv, score, request.random_generator(random_state))
            )
            try:
                with np.errstate(over="ignore", invalid="ignore"):  # what overflows here is an error
                    validation = folds and CrossValidation(rows, folds, problem)
                    loss = validation.full_loss() if validation else make_loss(rows, problem)
                    solver = Solver(loss, problem, effort)
            except NonFiniteError:
                training.check_finite()
                raise
            wanted, paths = grid.lambdas(solver), 1 + (len(folds.names) if folds else 0)
            bar.total = len(wanted) * paths
            path = solver.path(wanted, max_df, bar.advance, polish_last=grid.last is not None)
            if grid.last is not None or not len(path.lambdas):
                check_reached(path, wanted[0] if grid.last is None else grid.last)
            if validation:
                bar.total = len(path.lambdas) * paths
                curve, in_folds = validation.run(path.lambdas, score, effort, bar.advance)
        engine.kept_solver = solver if solver.objective.loss.stored else None

        if solver.null.explains_nothing:
            warn(
                "No predictor varies with the response (or one of them is constant), "
                "so the fit is the null model."
            )
        if path.stop and "max_df" not in path.stop:
            warn(f"The path ends early, at lambda {path.lambdas[-1]:.4g}, because {path.stop}.")
        warn_of_unconverged(path, effort, in_folds)
        names, census = training.response_names, training.census()._replace(passes=training.passes(rows))
        about = Description(
            training.design,
            training.family,
            problem,
            effort,
            names,
            training.classes,
            census,
            self._weighted,
            self._group_names,
            column_spreads(solver),
        )
        fit = Fit(Solutions(about, path, engine), curve, training.fold_labels(folds) if folds else None, self)
        if grid.last is not None:
            return Results(fit, None, (fit.solutions, len(path.lambdas) - 1))
        return Results(
            fit, rule or ("min" if curve else "bic" if census.used > training.design.n_columns else "ebic")
        )
