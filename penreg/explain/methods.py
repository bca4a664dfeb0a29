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
