"""The methods of `Results` that estimate and test effects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from penreg.inference import stability
from penreg.inference import tables as effects
from penreg.inference.refit import refit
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
        predict the term (double selection). So the answer does not depend on the penalty or the lambda.
        It assumes that few of the columns have large effects.

        Parameters
        ----------
        terms : str or list of str, optional
            Terms or columns; by default all.
        level : float, default 0.95
            Between 0 and 1.
        cluster : str or array_like, optional
            A column's name or a label for each row. Rows with one label may be dependent. Without it, the
            errors are robust only to unequal variances.
        progress : bool or "auto", default "auto"
            As in `Model.fit`.

        Returns
        -------
        DataFrame
            By column: `estimate`, `se`, `lower`, `upper`, `pvalue`, and Benjamini and Hochberg's `qvalue`
            over these rows. A log or logit link adds `ratio`, `ratio_lower` and `ratio_upper`. An effect that
            cannot be estimated is NaN, and a warning and ``attrs["reasons"]`` say why. For named terms,
            ``attrs["controls"]`` lists the columns that each was adjusted for.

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
            distribution with those degrees of freedom; and `qvalue`.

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
            A row for each pair, with the columns of `effects`. A table's index labels them; a dict's rows
            are labelled by the values that vary among them.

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
        cluster : str or array_like, optional
            A column's name or a label for each row; by default the fit's `cv_groups`. Halves keep them whole.
        random_state, progress : optional
            As in `Model.fit`.

        Returns
        -------
        DataFrame
            The most frequent first: `frequency`; whether it is `stable`; and the `bound` for the set that
            ends with it. `attrs` has the `threshold`, the stable set's `bound`, and each half's `size`.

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

    def refit(self, **options: Any) -> Any:
        """The selected columns, fitted by statsmodels with no penalty and no bounds.

        Its p-values and intervals ignore the selection, so they overstate the evidence for columns
        that were chosen from the same rows. `effects` allows for it.

        Parameters
        ----------
        **options
            For statsmodels' ``fit``, such as ``cov_type="HC3"``. In ``cov_kwds={"groups": ...}`` the groups
            may be a column's name.

        Returns
        -------
        statsmodels results
            Of OLS or WLS for gaussian (GLM, if there is an offset), PHReg for Cox, MNLogit for
            multinomial, and GLM for the rest. It has no formula, so its own ``predict`` takes a
            matrix with the columns of its ``params``, in that order.

        Examples
        --------
        >>> res = penreg.lasso("sepal_length ~ .", data=penreg.datasets.load("iris")).fit(lambda_=0.2)
        >>> res.refit().params.round(2).to_dict()
        {'Intercept': 4.31, 'petal_length': 0.41}
        """
        return refit(
            self._view.training_rows("refit()"), self._view.selected, self._view.about.family, **options
        )
