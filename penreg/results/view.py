"""A fit at one lambda: the plain value that summaries, plots, predictions and saving work from."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from penreg import checks
from penreg.design import NewRows
from penreg.families.log_linear import Poisson
from penreg.fitting import mfdr
from penreg.fitting.baseline import Baseline
from penreg.fitting.criteria import CV_RULES, RULES
from penreg.fitting.cross_validation import CVCurve
from penreg.fitting.fit import Fit, needs_data
from penreg.fitting.procedure import position
from penreg.fitting.training import InMemory, Training
from penreg.results.description import Description
from penreg.results.diagnostics import duplicates, excess
from penreg.results.warnings import naming_columns, warn_of_unconverged


@dataclass(frozen=True, eq=False)
class View:
    """`chosen` is the fit in view, as a path and a position on it. Without it, `rule` finds one."""

    description: Description  # its family is as it was given
    fit: Fit
    rule: str | None
    chosen: tuple[Fit, int] | None = None
    model: Any = None  # a saved fit has neither of these
    training: Training | None = None

    @cached_property
    def about(self) -> Description:
        """With the family's parameters fixed at those of the fit in view."""
        if not self.description.family.parameter_names:
            return self.description
        return replace(self.description, family=self.place[0].family_at(self.place[1]))

    @property
    def family_params(self) -> pd.Series:
        family = self.about.family
        return pd.Series(family.parameters.copy(), list(family.parameter_names), float)

    @property
    def variances(self) -> pd.Series:
        (fit, at), design = self.place, self.description.design
        if fit.variances is None:
            return pd.Series(dtype=float)
        labels = [each.expression.label for each in design.absorbed if each.expression.label in design.random]
        labels += ["Residual"] * self.description.family.estimates_scale
        return pd.Series(fit.variances[at, : len(labels)].copy(), labels)

    def random_effects(self, name: str | None) -> pd.Series:
        design, effects = self.description.design, self.absorbed_effects
        if effects is None or not design.random:
            raise ValueError("The model has no random intercepts. Add them to the formula, as (1 | g).")
        labels = [each.expression.label for each in design.absorbed]
        if name is None and len(design.random) == 1:
            (name,) = design.random
        k = labels.index(checks.choice("factor", name, [each for each in labels if each in design.random]))
        first, levels = sum(len(each.levels) for each in design.absorbed[:k]), design.absorbed[k].levels
        return pd.Series(
            effects[first : first + len(levels)].copy(), pd.Index(levels, name=name), name="effect"
        )

    @cached_property
    def overdispersion(self) -> float | None:
        """The chosen fit's `excess` dispersion. None on Dask, where it would cost a pass."""
        if self.in_memory and type(self.description.family) is Poisson:
            return self.fit.kept(
                "overdispersion", lambda: excess(self.fit, position(self.fit, self.fit.rule))
            )
        return self.fit.extras.get("overdispersion")

    @cached_property
    def place(self) -> tuple[Fit, int]:
        # Found on first use, since a criterion can cost more than the path did.
        return self.chosen or (self.fit, position(self.fit, self.rule))

    def at(self, lambda_: float | str) -> View:
        if isinstance(lambda_, str):
            if checks.choice("The rule", lambda_, RULES) in CV_RULES:
                self.curve(f"The rule {lambda_!r}")
            if lambda_ == "mfdr" and (reason := mfdr.unavailable(self.fit)):
                raise ValueError(f"The rule 'mfdr' is not available for {reason}.")
            return replace(self, rule=lambda_, chosen=None)
        lambda_, fit = checks.number("lambda_", lambda_, at_least=0), self.fit
        distances = np.abs(fit.path.lambdas - lambda_)
        if distances.min() <= 1e-13 * lambda_:
            return replace(self, rule=None, chosen=(fit, int(distances.argmin())))
        if self.chosen and lambda_ == self.lambda_:
            return self
        with naming_columns(self.about.design):
            solved = fit.solve(lambda_)
        warn_of_unconverged(solved.path, self.about.convergence)
        return replace(self, rule=None, chosen=(solved, 0))

    def cv_lambda(self, rule: str) -> float | None:
        return self.at(rule).lambda_ if self.fit.curve else None

    def curve(self, purpose: str) -> CVCurve:
        if self.fit.curve is None:
            raise ValueError(f"{purpose} needs cross-validation, and this fit has none. Fit with cv=10.")
        return self.fit.curve

    def needs_data(self, purpose: str) -> Self:
        if self.training is None:
            raise needs_data(purpose)
        return self

    @property
    def in_memory(self) -> InMemory | None:
        return self.training if isinstance(self.training, InMemory) else None

    def training_rows(self, purpose: str) -> InMemory:
        self.needs_data(purpose)
        if self.in_memory is None:
            raise ValueError(f"{purpose} needs the rows in memory, and this fit's are in Dask partitions.")
        return self.in_memory

    def rows(
        self, data: Any = None, offset: Any = None, strata: Any = None, unseen: str = "raise"
    ) -> NewRows:
        """New rows coded, or without `data` the training rows, ready for `linear_predictor`."""
        return self.coded_rows(data, offset, strata, unseen).with_effects(self.absorbed_effects)

    def once_for_each_row(self, values: Any) -> Any:
        """A Series or table on the training rows. For imputed tables, the mean of each row's copies."""
        known = self.in_memory and self.in_memory.observations
        return known.stack.averaged(values, known.kept) if known and known.stack else values

    def coded_rows(self, data: Any, offset: Any, strata: Any, unseen: str) -> NewRows:
        if data is not None:
            return self.about.design.transform(data, offset, strata, unseen=unseen)
        for name, given in {"offset": offset, "strata": strata}.items():
            if given is not None:
                raise ValueError(f"{name} is for new rows: pass data too, or leave it out.")
        known = self.training_rows("Predicting without data").observations
        every = np.ones(len(known.index), dtype=bool)
        return NewRows(known.exog, every, known.index, known.offset, known.strata, known.absorbed)

    @cached_property
    def absorbed_effects(self) -> np.ndarray | None:
        """Of absorbed levels, through all the factors; and then 0, for the average level."""
        fit, at = self.place
        return fit.effects_at(at) if self.about.design.absorbed else None

    @cached_property
    def coefs(self) -> np.ndarray:
        """Columns by outputs. Row 0 is the intercept's, and zero if there is none."""
        fit, at = self.place
        return fit.coefs_at(at)

    @property
    def coefs_with_absorbed(self) -> np.ndarray:
        """`coefs`, and then a row for each absorbed level."""
        effects = self.absorbed_effects
        return self.coefs if effects is None else np.vstack([self.coefs, effects[:-1, None]])

    @cached_property
    def extras(self) -> dict[str, Any]:
        """Figures at this lambda that other modules keep."""
        return {}

    @cached_property
    def baseline(self) -> Baseline:
        fit, at = self.place
        return fit.baseline(self.about.n_strata, at)

    @property
    def selected(self) -> np.ndarray:
        """The positions in X of the columns whose coefficients are not zero."""
        return np.flatnonzero(self.coefs[1:].any(axis=1))

    @property
    def selected_groups(self) -> np.ndarray:
        """A mask of the groups."""
        fit, position = self.place
        return fit.selected_groups[position]

    @property
    def lambdas(self) -> np.ndarray:
        return self.fit.path.lambdas

    @property
    def lambda_(self) -> float:
        return float(self.place[0].path.lambdas[self.place[1]])

    @property
    def nobs(self) -> int:
        return self.description.row_counts.used

    @property
    def df_model(self) -> float:
        return float(self.place[0].df[self.place[1]])

    @property
    def df_resid(self) -> float:
        return float(self.place[0].df_resid[self.place[1]])

    @property
    def llf(self) -> float:
        return float(self.place[0].llf[self.place[1]])

    def criterion(self, name: str) -> float:
        return float(self.place[0].criteria[name][self.place[1]])

    @property
    def deviance(self) -> float:
        return float(self.place[0].path.deviance[self.place[1]])

    @property
    def rsquared(self) -> float:
        null = self.fit.path.null_deviance
        return 1 - self.deviance / null if null > 0 else 0.0

    @property
    def converged(self) -> bool:
        return bool(self.place[0].path.converged[self.place[1]])

    @cached_property
    def duplicates(self) -> np.ndarray | None:
        """By column, a label that its copies share, or -1. None on Dask, where it would cost a pass."""
        if self.in_memory is None:
            return self.fit.extras.get("duplicates")
        return duplicates(self.in_memory.observations.exog, self.in_memory.used, self.about.problem.centred)
