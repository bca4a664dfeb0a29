"""The methods of `Results` that estimate and test effects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from penreg.design import listing
from penreg.inference import proportional_hazards, refit, stability
from penreg.inference import tables as effects
from penreg.results.quiet import quiet
from penreg.results.results import PathResults

if TYPE_CHECKING:  # each plot loads its own module, and so matplotlib, on first use
    from matplotlib.axes import Axes


@quiet
class InferenceMethods(PathResults):
    def effects(
        self,
        terms: str | Sequence[str] | None = None,
        *,
        level: float = 0.95,
        cluster: Any = None,
        progress: bool | Literal["auto"] = "auto",
    ) -> pd.DataFrame:
        """Each column's effect, with an interval and a p-value that hold for it, selected or not.

        A term is fitted without a penalty, beside the columns that predict the response and those that
        predict the term (double selection). If the other columns together still predict it, they are all
        adjusted for. So the answer does not depend on the penalty or the lambda. Rows that
        ``missing="impute"`` filled are left out.

        Parameters
        ----------
        terms : str or list of str, optional
            Terms or columns; by default all.
        level : float, default 0.95
            Between 0 and 1.
        cluster : str, array_like, list of two or False, optional
            As on the model, in place of its clusters and time order. False says that the rows are
            independent. The errors always allow for unequal variances.
        progress : bool or "auto", default "auto"
            As in `Model.fit`.

        Returns
        -------
        DataFrame
            By column: `estimate`, `se`, `lower`, `upper`, `pvalue`, `qvalue`, and the `df` of the t
            distribution. The q-value is Benjamini and Hochberg's over all the model's columns, where those
            not asked for count as having a p-value of 1. A log or logit link adds `ratio`, `ratio_lower` and
            `ratio_upper`. Multiply imputed tables are pooled by Rubin's rules, and add
            `missing_information`. An effect that cannot be estimated is NaN, with a warning.

            `attrs` has the `reasons` for any NaN, the `nobs` used, and the number of `clusters` or blocks of
            time. For each named term it has the selected `controls`, and whether the other columns were
            adjusted for too, as `weak_confounders`.

        Notes
        -----
        **Controls**

        - The controls always include columns with a `penalty_factor` of 0, the term's other columns, and
          terms made from its variables alone. With clusters, they include the indicators of a factor whose
          levels each lie within one cluster. A column with a `penalty_factor` of inf is never a control.
        - With at least 5 rows for each column (and 10 events, outside the gaussian family), all columns are
          controls. Under clusters, a column counts in that rule as its design effect, which is 1 if
          it varies only within clusters, and a cluster's size if it is constant in each. So clusters can
          bring in selection, and change the estimate. With fixed effects within the clusters, absorbed or as
          indicators, every other column counts as 1.

        **Errors and estimates**

        - The errors are sandwich errors, corrected for leverage. For rows that is HC2. For clusters it
          approximates CR2 (Bell and McCaffrey, 2002), with one factor for each cluster in place of a matrix.
          Limits come from a t distribution whose `df` fall when few rows or clusters carry the effect.
        - Fewer than 20 clusters get a warning. An absorbed level with one row or no finite effect, and a row
          in no risk set, do not count.
        - Two-way clusters use Cameron, Gelbach and Miller's (2011) sum, but never less than either way alone,
          with the lesser `df`.
        - One series of T periods is cut into blocks, which serve as clusters. There are about sqrt(T) of
          them, fewer where the scores are persistent, and at least 6.
        - Under `weights`, each row is one draw. For rows that occurred several times, use `freq_weights`.
        - Under `missing="impute"`, only the complete rows are used, since a filled value does not adjust for
          the true one. Multiple imputation uses them all.
        - In binomial, Poisson, ordinal, Cox and Fine-Gray fits, the estimate's first-order bias is removed,
          so it is a little off the maximum-likelihood one. Fine-Gray errors take the censoring weights as
          known, as those of R's `finegray` and `coxph` do.
        - Other families have no such correction, and keep their own parameters as they are at the
          lambda in view. A quantile's loss is smoothed more, so that its curvature can be estimated.
        - Under `coding="levels"`, each level is compared with the weighted mean of the levels.

        An effect is NaN if its column is constant (also within strata or absorbed levels), is a copy or
        combination of others, separates the response, or rests on a single row or cluster. One term with its
        controls may have at most 200 million entries; past that, put a large factor in `absorb`.

        **Weak confounders**

        Confounders that are each too weak for either selection can add up. So the columns beyond the clear
        predictors are given random coefficients, and a likelihood ratio tests whether they predict the term.
        Chance passes it at most one time in five, which only widens the interval. `attrs["weak_confounders"]`
        says for which terms it passed.

        - With 1.25 rows or more to a column, the estimate is then that of least squares on all the columns.
          Strong evidence of many weak effects on the response has the same result.
        - With fewer, it is the root of a moment equation in which the other columns cancel on average,
          whatever the correlation of their effects on the term and on the response. Intervals can still miss
          too often where weak confounders are many and there are about ten columns to a row.

        Outside the gaussian family this is one Newton step from the fit of the columns selected for the
        response, and with fewer rows a share of that step counts as error. It needs the eigenvalues of a
        matrix whose side is the lesser of the rows and the columns. Past 5,000, or 100 million entries with
        the rows, it is skipped with a warning.

        **Absorbed factors**

        Absorbed factors are in every fit, and count in the leverage and the degrees of freedom as their
        indicators would. Clusters may hold their levels, lie within them or cut across them. The absorbed
        unit is the default cluster.

        **Curves and merged levels**

        The response chooses the columns of `s()` and `fuse()`, so inference sets those aside and uses columns
        that it did not choose.

        - `s(x)` gets its line and 3 to 20 waves, more as rows or events grow. `monotone` is not imposed.
          `contrast` and `test_terms` take it. `effects` adjusts for it and gives it no row.
        - `fuse(g)` gets an effect for every level, compared with their weighted mean.
        - `pairs()` is refused, except by `term_table(level=)`. Write the candidates out, as in
          `(a + b + c)**2`.

        Examples
        --------
        >>> res = penreg.lasso("progression ~ .", data=penreg.datasets.load("diabetes")).fit()
        >>> res.effects("bmi").loc["bmi", ["estimate", "lower", "upper"]].round(1).tolist()
        [5.6, 4.2, 7.0]
        """
        return effects.effects(self._view, terms, level, cluster, progress)

    def test_terms(
        self,
        terms: str | Sequence[str] | None = None,
        *,
        cluster: Any = None,
        progress: bool | Literal["auto"] = "auto",
    ) -> pd.DataFrame:
        """For each term, one test that all its coefficients are zero, from the fits behind `effects`.

        Parameters
        ----------
        terms, cluster, progress : optional
            As in `effects`.

        Returns
        -------
        DataFrame
            By term: Wald's `statistic`, on the chi-square scale; `df`, the number of its coefficients that
            can be estimated; `df_denom`, which allows for few rows or clusters; `pvalue`, from an F
            distribution with those degrees of freedom; and `qvalue`, over all the model's terms.

        Notes
        -----
        `df` leaves out any combination that is aliased or rests on one row, such as a level seen once or the
        end of a spline in a long tail. `df_denom` is estimated after Tipton and Pustejovsky (2015), and the F
        statistic is `statistic * df_denom / (df * (df + df_denom - 1))`. A term with a separated level is
        NaN: merge that level.

        Examples
        --------
        >>> res = penreg.lasso("sepal_length ~ .", data=penreg.datasets.load("iris")).fit()
        >>> res.test_terms().loc["species", ["df", "pvalue"]].round(2).tolist()
        [2.0, 0.02]
        """
        return effects.test_terms(self._view, terms, cluster, progress)

    def contrast(self, a: Any, b: Any, *, level: float = 0.95, cluster: Any = None) -> pd.DataFrame:
        """The linear predictor at `a` less that at `b`, estimated as in `effects`.

        Parameters
        ----------
        a, b : dict or table
            Rows, paired in order; or one of them a single row. A variable that both leave out is held fixed.
            A lag is a variable of its own, such as ``"lag(x, 1)"``.
        level, cluster : optional
            As in `effects`.

        Returns
        -------
        DataFrame
            A row for each pair, with the columns of `effects`, and `qvalue` over these pairs. A table's
            index labels them; a dict's rows are labelled by the values that vary among them.

        Notes
        -----
        A variable that both leave out must not interact with one that differs, and the rows must share their
        stratum and absorbed levels. A lagged variable that differs needs its lags too: the long-run effect of
        `lag(x, 0:1)` is `contrast({"x": 1, "lag(x, 1)": 1}, {"x": 0, "lag(x, 1)": 0})`.

        Examples
        --------
        >>> diabetes = penreg.datasets.load("diabetes")
        >>> res = penreg.lasso("progression ~ bs(bmi, df=4) + bp", data=diabetes).fit()
        >>> res.contrast({"bmi": 30}, {"bmi": 25})["estimate"].round(-1).tolist()
        [50.0]
        """
        return effects.contrast(self._view, a, b, level, cluster)

    def stability(
        self,
        false_selections: float = 1.0,
        *,
        threshold: float = 0.75,
        n_splits: int = 50,
        cluster: Any = None,
        random_state: int | np.random.Generator | None = 0,
        progress: bool | Literal["auto"] = "auto",
    ) -> pd.DataFrame:
        """How often each penalized column, or group, is selected on random halves of the rows.

        Each half walks the path until it has selected as many as the bound allows, whatever is in view.
        It uses the fit's `n_jobs`.

        Parameters
        ----------
        false_selections : float, default 1
            The bound on the expected number of noise columns in the stable set.
        threshold : float, default 0.75
            The frequency that makes a column stable, above 0.5.
        n_splits : int, default 50
            How many times the rows are split into complementary halves.
        cluster : optional
            As in `effects`. The halves keep each cluster, or each block of a series, whole.
        random_state, progress : optional
            As in `Model.fit`.

        Returns
        -------
        DataFrame
            The most frequent first: `frequency`; whether it is `stable`; and the `bound` for the set that
            ends with it. `attrs` has the `threshold`, the stable set's `bound`, and each half's `size`.

        Notes
        -----
        The method is that of Shah and Samworth (2013). On each half, the path is solved until it has selected
        q columns. Among p candidates, q is the largest number that keeps the bound on the expected number of
        stable noise columns within `false_selections`. At the defaults that bound is `1.02 q^2 / p`.

        - The stable set cannot be much larger than q, which is `attrs["size"]`. If you expect more real
          effects than that, raise `false_selections`.
        - The bound assumes that no noise column is selected more often than an average column, and that the
          frequencies are unimodal. Noise that is strongly correlated with a real column breaks the first.
        - Groups are counted whole, and so are all terms under `s()` or `fuse()`, whose search each half
          repeats. Unpenalized columns are not candidates.
        - It works with any family, and any penalty that selects.

        Examples
        --------
        >>> found = penreg.lasso("progression ~ .", data=penreg.datasets.load("diabetes")).fit().stability()
        >>> sorted(found.index[:2])
        ['bmi', 'ltg']
        """
        return stability.table(
            self._view, false_selections, threshold, n_splits, cluster, random_state, progress
        )

    def plot_effects(
        self,
        terms: str | Sequence[str] | pd.DataFrame | None = None,
        ax: Axes | None = None,
        *,
        level: float = 0.95,
        cluster: Any = None,
        max_rows: int = 25,
        standardized: bool = False,
    ) -> Axes:
        """Draw a forest plot of `effects`, as ratios under a log or logit link.

        A marker is filled if its interval excludes no effect.

        Parameters
        ----------
        terms : str, list of str or DataFrame, optional
            As in `effects`; or a table from `effects` or `contrast`, which is drawn as it is.
        ax : matplotlib Axes, optional
            By default, those of a new figure.
        level, cluster : optional
            As in `effects`.
        max_rows : int, default 25
            How many to show, as far as there is room: those with the least p-values.
        standardized : bool, default False
            Draw each effect for one standard deviation of its column, which compares across units.

        Returns
        -------
        Axes

        Examples
        --------
        >>> res = penreg.lasso("sepal_length ~ .", data=penreg.datasets.load("iris")).fit()
        >>> res.plot_effects().get_xlabel()
        'Effect on sepal_length, with 95% interval'
        """
        from penreg.inference import plots as inference

        table = effects.for_plot(self._view, terms, level, cluster)
        return inference.effects(self._view.about, table, ax, max_rows, standardized)

    def plot_stability(
        self, table: pd.DataFrame | None = None, ax: Axes | None = None, *, max_rows: int = 25
    ) -> Axes:
        """Draw the selection frequencies as bars, with the stable set in colour.

        Parameters
        ----------
        table : DataFrame, optional
            From `stability`, which is otherwise run with its defaults.
        ax : matplotlib Axes, optional
            By default, those of a new figure.
        max_rows : int, default 25
            How many of the most frequent to show, as far as there is room.

        Returns
        -------
        Axes

        Examples
        --------
        >>> res = penreg.lasso("progression ~ .", data=penreg.datasets.load("diabetes")).fit()
        >>> ax = res.plot_stability(res.stability(n_splits=10))
        """
        from penreg.inference import plots as inference

        return inference.stability(self.stability() if table is None else table, ax, max_rows)

    def test_ph(self) -> pd.DataFrame:
        """For each selected term of a Cox or Fine-Gray fit, a test that its hazard ratio is constant in time.

        It is Grambsch and Therneau's score test against Kaplan-Meier time, as in R's ``cox.zph``, at the
        unpenalized fit of the selected columns. With clusters or weights its variance is a robust one.

        Returns
        -------
        DataFrame
            By term, and for all of them as ``GLOBAL``: the chi-square `statistic`, `df` and `pvalue`.

        Examples
        --------
        >>> patients = penreg.datasets.load("melanoma")
        >>> res = penreg.lasso("Surv(time, died) ~ ulcer + thickness", patients, family="cox").fit(lambda_=0)
        >>> res.test_ph()["df"].to_dict()
        {'ulcer': 1, 'thickness': 1, 'GLOBAL': 2}
        """
        return proportional_hazards.table(self._view)

    def refit(self, data: Any = None, **options: Any) -> Any:
        """The selected columns, fitted with no penalty.

        Without `data`, this is a fit to predict with. It has no p-values, since the same rows chose its
        columns: `effects` allows for that. On rows that the fit has not seen, the usual ones hold.

        Parameters
        ----------
        data : table or matrix, optional
            Other rows, with their responses. The training rows are refused.
        **options
            With `data`: `endog`, `weights`, `offset` and `strata` as in `score`. Any others go to
            statsmodels' ``fit``, such as ``cov_type="HC3"``. In ``cov_kwds={"groups": ...}`` the groups
            may be a column's name. A Cox fit takes the types "HC0" and "cluster". The default follows
            the model's clusters.

        Returns
        -------
        Results, or with `data` statsmodels' results
            The first keeps any bounds. The second are those of OLS or WLS for gaussian (GLM, if there is an
            offset), PHReg for Cox, MNLogit for multinomial, and GLM for the rest. They have no formula, so
            their ``predict`` takes a matrix with the columns of their ``params``. Under ``absorb()`` they
            are for the residuals from the factors, with the degrees of freedom that those leave.

        Examples
        --------
        >>> iris = penreg.datasets.load("iris")
        >>> res = penreg.lasso("sepal_length ~ .", data=iris[::2]).fit(lambda_=0.2)
        >>> res.refit().params["petal_length"].round(1).item()
        0.4
        >>> list(res.refit(iris[1::2]).pvalues.index)
        ['Intercept', 'petal_length']
        """
        if data is not None:
            return refit.on_other_rows(self._view, data, **options)
        if options:
            raise ValueError(
                f"refit() has no errors or p-values for {listing(options)} to act on, since these rows chose "
                "its columns. Use effects(), or pass other rows as data."
            )
        return type(self)(refit.on_training_rows(self._view))
