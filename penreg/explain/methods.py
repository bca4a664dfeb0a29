"""The methods of `Results` that explain a fit by its variables."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from penreg.dask.mapping import by_partition
from penreg.design import with_covariates
from penreg.explain import effects
from penreg.explain.effects import Decomposition
from penreg.results.quiet import quiet
from penreg.results.results import PathResults, Unseen


@quiet
class ExplainMethods(PathResults):
    def explain(
        self, data: Any = None, *, offset: Any = None, covariates: Any = None, unseen: Unseen = "raise"
    ) -> pd.DataFrame:
        """What each variable and interaction adds to each row's linear predictor.

        Parameters
        ----------
        data : table or array, optional
            New rows; by default the training rows. An incomplete row gives NaN. A Dask DataFrame gives
            another, which is lazy.
        offset, covariates, unseen : optional
            As in `predict`.

        Returns
        -------
        DataFrame
            With the index of `data`. Its columns are `Baseline`, the variables, the interactions and any
            `Offset`, and they sum to ``predict(which="linear")``. Each variable's and interaction's averages
            zero on the training rows. Several responses or classes give (response, term) columns.

        Notes
        -----
        An effect gathers every term that reads the same columns of the data: `age`, `I(age^2)` and the
        indicator of a missing age are one effect, named `age`. `Baseline` is the mean linear predictor of the
        training rows, without any offset. Means use the rows' weights. Under a log link an offset is the
        logarithm of an exposure, and each row then counts by that too, as it does in shares and importance.

        A product such as `a:b` is split. What it adds on average at each value of `a` goes to the effect of
        `a`, likewise for `b`, and `a:b` keeps the rest. So a variable's effect is its partial dependence, and
        no effect changes if a model is rewritten with another reference level, contrast or origin. (A penalty
        does depend on those: see `coding="levels"`.)

        - One function of several columns, such as `I(a / b)`, `te()` or `interaction(a, b)`, is not split.
          All of it is in `a:b`.
        - Each lag is a variable of its own, and so is each absorbed factor. An absorbed level with no finite
          effect is left out of the centring.
        - Effects describe the fit, not causes. Of two correlated variables, a penalty may give one the effect
          of both. The split averages over each variable separately, so with strongly correlated variables it
          draws on combinations that are rare in the data.

        Of the pairs that `pairs()` tried, only the selected ones appear. A variable whose name is already
        taken is quoted, as in `Q("Baseline")`. The table may hold at most 500,000,000 numbers, and a term may
        multiply at most 12 variables.

        Examples
        --------
        >>> iris = penreg.datasets.load("iris")
        >>> res = penreg.lasso("sepal_length ~ petal_length", data=iris).fit(lambda_=0.1)
        >>> res.explain({"petal_length": [1.5, 5.0]}).round(2).to_dict("list")
        {'Baseline': [5.84, 5.84], 'petal_length': [-0.8, 0.44]}
        """
        view, data = self._view, with_covariates(data, covariates)
        found = by_partition(partial(effects.explain, view), view.about.design, data, offset, unseen)
        return view.once_for_each_row(found) if data is None else found

    def term_table(self, name: str, level: float | None = None) -> pd.DataFrame:
        """One variable's effect at every level, or along a grid: a rating table.

        Parameters
        ----------
        name : str
            A variable, or an interaction such as ``"a:b"``.
        level : float, optional
            Add `lower` and `upper`, which hold the true centred effect at each row with this probability.
            They come from an unpenalized fit, as in `effects`, and so need the training rows. A missing value
            has none. They take the pairs and the steps of curves that the fit found as given.

        Returns
        -------
        DataFrame
            By level or value: `effect`, as in `explain`; under a log or logit link its exponential, `ratio`;
            and `share`, the part of the training weight, times any exposure, that is at or nearest to
            that row.

        Notes
        -----
        Under `fuse()`, `group` numbers the merged levels. With `level`, a log or logit link also adds
        `ratio_lower` and `ratio_upper`. A table has at most 1,000,000 rows, and a term that depends on the
        other rows, such as `x.rank()`, has no table.

        - A factor has a row for each level. So does a number that is used only through one factor, such as
          `cut(age, ...)`.
        - A number with at most 21 values, or 101 if they are integers, has a row for each.
        - Another number under `s()` has a row for each knot. The curve is straight between them and flat
          beyond, so interpolating `effect` is exact.
        - Any other number, or a date, has up to 21 round values across the training range, no finer than the
          data and closer together where the rows are. Interpolating them is approximate.
        - A variable that was imputed in training also has a last row, `(missing)` or NaN.

        An interaction has a row for each combination, with up to 11 values of each number (5, among three or
        more variables). For the effect at values of your own, use `explain`.

        **The limits**

        The limits are pointwise, and for the centred effect. A penalized effect is biased, so they come from
        a fit that shrinks less, and are widened where needed to hold the penalized effect. They follow the
        model's clusters, and are refused where `effects` is, except under `pairs`.

        - For an ordinary formula, and with `absorb` or imputed tables, that is the unpenalized fit that
          `effects()` uses.
        - Otherwise, under `s()`, `pairs()` or `fuse()`, it is the posterior under a wide normal prior, as for
          a smoothing spline: each coefficient's prior SD is that of its whole term. Such limits cover on
          average along a curve. They describe the model as it was fitted, so filled values count, and there
          may be at most 6,000 columns.
        - Each curve then has the line and up to 20 waves, however many the penalty kept. Under `fuse()` each
          level has limits of its own.
        - The pairs and the steps that the search found, and its choice among twins, are taken as given.
        - A missing value and an absorbed factor have no limits, and a heat map shows none.

        Examples
        --------
        >>> iris = penreg.datasets.load("iris")
        >>> res = penreg.lasso("sepal_length ~ species", data=iris).fit(lambda_=0)
        >>> res.term_table("species")["effect"].round(2).to_dict()
        {'setosa': -0.84, 'versicolor': 0.09, 'virginica': 0.74}
        """
        return effects.term_table(self._view, name, level)

    def plot_terms(
        self,
        terms: str | Sequence[str] | None = None,
        ax: Any = None,
        *,
        max_terms: int = 12,
        response: Any = None,
        level: float | None = None,
    ) -> np.ndarray:
        """Draw a panel for each selected variable or pair, most important first.

        The panels share a scale, but a small effect is magnified, and says so. Grey bars show where the
        training weight lies.

        Parameters
        ----------
        terms : str or list of str, optional
            The variables or pairs to draw, selected or not.
        ax : matplotlib Axes or a sequence of them, optional
            One for each panel; by default, those of a new figure.
        max_terms : int, default 12
            The most panels, if no `terms` are given.
        response : optional
            With several responses or classes, the one to draw. By default, all of them.
        level : float, optional
            Draw the limits of `term_table` round curves and on bars. A bar for several levels gets the mean
            of their limits.

        Returns
        -------
        ndarray of Axes
            One for each panel. Their figure is ``axes[0].figure``.

        Notes
        -----
        - A number gets a curve, on a log axis if it has a long tail. A diamond is the effect of a missing
          value.
        - A factor gets bars, each with its value and its share of the weight, or under 1% its number of rows.
          Names are sorted by effect: those with one effect share a bar, and past 14 bars the middle ones
          become one pale range. Ordered levels, numbers and booleans keep their order, and share bars only
          past 14 levels.
        - A number by a factor of up to five levels gets a curve for each level, faint where it has no rows.
        - Any other interaction gets a heat map with its own scale, paler where a cell has under 20 rows.
          Levels with the same effects share a line.

        Curves and bars share one scale, so their sizes compare; the rarest 1% of rows may run off it. An
        effect that would look flat on it gets a finer one, and is marked `magnified`. An axis leaves out a
        far end that holds few rows, and a curve's says how far they reach. Ticks are ratios under a log or
        logit link. `SD` is the importance.

        Examples
        --------
        >>> res = penreg.mcp("progression ~ .", data=penreg.datasets.load("diabetes")).fit()
        >>> axes = res.plot_terms()
        """
        from penreg.explain import plots  # matplotlib is slow to import

        return plots.plot(self._view, terms, max_terms, response, level, ax)

    @property
    def importance(self) -> pd.Series | pd.DataFrame:
        """The standard deviation on the training rows of each effect in `explain`, largest first."""
        return Decomposition(self._view).importance
