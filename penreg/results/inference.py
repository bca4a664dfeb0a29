"""How far to trust a selection."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from penreg import checks, parallel
from penreg.results import intervals, mfdr, refit
from penreg.results.fit import Solutions
from penreg.results.sampling import Sampling, obstacle
from penreg.results.view import View
from penreg.training.in_memory import InMemory


class Inference(View):
    def mfdr(self) -> pd.DataFrame:
        """The marginal false discovery rate along the path.

        A selection counts as false if its column is unrelated to the response, even through other
        columns. This is for the gaussian, binomial, Poisson and Cox families, without groups.

        Returns
        -------
        DataFrame
            By lambda: `n_selected`, the penalized columns selected; `expected_false`, how many noise
            alone would give, at most `n_selected`; and `mfdr`, their ratio (0 where none is selected).

        Examples
        --------
        >>> res = penreg.mcp("progression ~ .", data=penreg.datasets.load("diabetes")).fit()
        >>> rates = res.mfdr()
        >>> res.at(rates.index[rates["mfdr"] < 0.01].min()).selected
        ['bmi', 'bp', 'ltg']
        """
        self._check_supported("mfdr()")
        solutions = self._fit.solutions
        selected, expected = mfdr.n_selected(solutions), self._expected_false(solutions)
        return pd.DataFrame(
            {"n_selected": selected, "expected_false": expected, "mfdr": expected / np.maximum(selected, 1)},
            pd.Index(self.lambdas, name="lambda"),
        )

    def intervals(self, level: float = 0.95) -> pd.DataFrame:
        """Debiased confidence intervals for all columns, selected or not, at the lambda in view.

        They cover at about `level` on average over the columns, and less where columns are strongly
        correlated. This is for the gaussian, binomial, Poisson and Cox families, without groups.

        Parameters
        ----------
        level : float, default 0.95
            Between 0 and 1.

        Returns
        -------
        DataFrame
            By column, without the intercept: `estimate`, `lower` and `upper`, in the data's units.
            A column that is constant, or that the other selected ones span, has infinite limits.

        Examples
        --------
        >>> res = penreg.mcp("progression ~ .", data=penreg.datasets.load("diabetes")).fit(lambda_=3)
        >>> res.intervals(0.9).loc["bmi"].round(1).tolist()
        [5.7, 4.6, 6.9]
        """
        level = checks.number("level", level, above=0, below=1)
        self._check_supported("intervals()")
        solutions, position = self._place
        with self._sampling("intervals()") as sampling:
            estimate, error = intervals.debiased(sampling, solutions.path.at(position), self._coefs[1:, 0])
        margin = -NormalDist().inv_cdf((1 - level) / 2) * error
        return pd.DataFrame(
            {"estimate": estimate, "lower": estimate - margin, "upper": estimate + margin},
            pd.Index(self._about.design.names),
        )

    def refit(self) -> Any:
        """The selected columns, fitted by statsmodels with no penalty and no bounds.

        Its p-values and intervals ignore the selection, so they overstate the evidence for columns
        that were chosen from the same rows. `intervals` and `mfdr` allow for it.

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
        selected = np.flatnonzero(self._coefs[1:].any(axis=1))
        return refit.refit(self._about, self._training_rows("refit()"), selected)

    def _expected_false(self, solutions: Solutions) -> np.ndarray:
        if solutions.expected_false is None:
            with self._sampling("mfdr()") as sampling:
                solutions.expected_false = mfdr.expected_false(solutions, sampling)
        return solutions.expected_false

    def _mfdr_here(self) -> float | None:
        """The mFDR at the lambda in view. None if there is none, or if it costs a pass over Dask data."""
        if obstacle(self._about):
            return None
        solutions, position = self._place
        engine, stored = solutions.engine, solutions.expected_false
        if stored is not None:
            expected = stored[position]
        elif engine and (engine.kept_solver or isinstance(engine.training, InMemory)):
            with self._sampling("mfdr()") as sampling:
                expected = mfdr.expected_false(solutions, sampling, position)[0]
        else:
            return None
        return float(expected / max(mfdr.n_selected(solutions)[position], 1))

    def _check_supported(self, purpose: str) -> None:
        if reason := obstacle(self._about):
            raise ValueError(f"{purpose} is not available for {reason}.")

    @contextmanager
    def _sampling(self, purpose: str) -> Iterator[Sampling]:
        engine = self._fit.solutions.needs_data(purpose)
        with parallel.threads(engine.threads):
            yield Sampling(engine)
