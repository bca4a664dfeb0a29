"""The plot methods of `Results`. Each loads its figure's module, and so matplotlib, on first use."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from penreg.results.view import View

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Plotting(View):
    def plot_path(
        self,
        ax: Axes | None = None,
        *,
        max_labels: int = 10,
        standardized: bool = False,
        response: Any = None,
    ) -> Axes:
        """Draw the coefficients against lambda.

        Lines mark the chosen lambdas, and shading shows where the problem is not locally convex.
        A group's curves share one colour and one name.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, those of a new figure.
        max_labels : int, default 10
            How many curves to colour and name, as far as there is room: mostly those whose standardized
            coefficients are largest at the lambda in view, and a few of the tallest. The rest are grey.
        standardized : bool, default False
            Draw the coefficients of standardized columns, which compare across units.
        response : optional
            With several responses or classes, the one to draw. By default, each column's norm over all.

        Returns
        -------
        Axes

        Examples
        --------
        >>> res = penreg.mcp("progression ~ .", data=penreg.datasets.load("diabetes")).fit()
        >>> ax = res.plot_path(standardized=True)
        """
        from penreg.results.plots import path

        return path.plot(self, ax, max_labels, standardized, response)

    def plot_cv(self, ax: Axes | None = None) -> Axes:
        """Draw the cross-validated score against lambda, with bars of one standard error.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, those of a new figure.

        Returns
        -------
        Axes

        Examples
        --------
        >>> res = penreg.mcp("progression ~ .", data=penreg.datasets.load("diabetes")).fit()
        >>> res.plot_cv().get_ylabel()
        'Mean squared error'
        """
        from penreg.results.plots import cv

        return cv.plot(self, ax)

    def plot_coef(
        self, ax: Axes | None = None, *, max_bars: int = 25, standardized: bool = False, response: Any = None
    ) -> Axes:
        """Draw the selected columns' coefficients as bars, at the lambda in view.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, those of a new figure.
        max_bars : int, default 25
            How many columns to show, as far as there is room: those whose standardized coefficients
            are largest.
        standardized : bool, default False
            Draw the coefficients of standardized columns, which compare across units.
        response : optional
            With several responses or classes, the one to draw. By default, up to six side by side,
            or else each column's norm over all.

        Returns
        -------
        Axes

        Examples
        --------
        >>> res = penreg.mcp("progression ~ .", data=penreg.datasets.load("diabetes")).fit()
        >>> ax = res.plot_coef(standardized=True)
        """
        from penreg.results.plots import coef

        return coef.plot(self, ax, max_bars, standardized, response)

    def plot_fit(self, x: str | None = None, ax: Axes | None = None) -> Axes:
        """Draw the data, and the fitted curve along one predictor.

        The other predictors are held at their medians or commonest levels.

        Parameters
        ----------
        x : str, optional
            A column of the data; by default the only predictor. With several and no `x`, the plot is
            of observed against fitted.
        ax : matplotlib Axes, optional
            By default, those of a new figure.

        Returns
        -------
        Axes

        Examples
        --------
        >>> res = penreg.mcp("sepal_length ~ .", data=penreg.datasets.load("iris")).fit()
        >>> res.plot_fit("petal_length").get_xlabel()
        'petal_length'
        """
        from penreg.results.plots import fit

        return fit.plot(self, x, ax)

    def plot_survival(
        self, data: Any, ax: Axes | None = None, *, offset: Any = None, strata: Any = None
    ) -> Axes:
        """Draw a Cox fit's survival curve for each row of `data`, named by its index.

        Parameters
        ----------
        data : table or array
            Complete rows. More than ten are drawn in one colour, without names.
        ax : matplotlib Axes, optional
            By default, those of a new figure.
        offset, strata : optional
            As in `predict_survival`.

        Returns
        -------
        Axes

        Examples
        --------
        >>> patients = penreg.datasets.load("melanoma")
        >>> res = penreg.mcp("Surv(time, died) ~ ulcer", data=patients, family="cox").fit()
        >>> ax = res.plot_survival({"ulcer": ["absent", "present"]})
        """
        from penreg.results.plots import survival

        subjects = self._subjects("plot_survival()", data, offset, strata)
        return survival.plot(*subjects, self._about.response_names[-2], ax)
