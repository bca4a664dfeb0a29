"""Some columns of a fit, handed to statsmodels without a penalty."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from penreg.families.base import Family
from penreg.fitting.training import InMemory
from penreg.matrices.indicators import Indicators

UNWEIGHTED = ("PHReg", "MNLogit")


def refit(training: InMemory, columns: np.ndarray, family: Family, /, **options: Any) -> Any:
    """`columns` are positions in X. Rows of zero weight are left out, as statsmodels would count them."""
    result = _fit(training, columns, family, options)
    if not np.isfinite(np.asarray(result.params)).all():
        raise ValueError(
            "statsmodels found no finite coefficients, as happens if the selected columns are collinear or "
            "separate the response. Look at a larger lambda, or use a penalty that selects."
        )
    return result


def _fit(training: InMemory, columns: np.ndarray, family: Family, options: dict[str, Any]) -> Any:
    import statsmodels.api as sm

    known, design = training.observations, training.design
    _check_supported(training, len(columns))
    rows = np.arange(len(known.index)) if known.weights is None else np.flatnonzero(known.weights)
    weights, offset, strata = (
        None if values is None else values[rows] for values in (known.weights, known.offset, known.strata)
    )
    values, index, y = known.exog[:, columns][rows], known.index[rows], training.y[:, rows]
    names = [design.names[j] for j in columns]
    exog = pd.DataFrame(values.toarray() if sp.issparse(values) else values, index, names, dtype=float)
    if design.intercept and not known.absorbed:
        exog.insert(0, "Intercept", 1.0)
    name, model = training.response_names[0], family.statsmodels_model
    options = _with_groups(training, options)

    if model == "PHReg":
        start, stop, event = y
        time, entry = pd.Series(stop, index, name=name), _entry_times(start, stop)
        cox = sm.PHReg(time, exog, event, entry, strata, offset, family.settings()["ties"])
        return cox.fit(**_for_phreg(options, len(rows)))
    if model == "MNLogit":
        classes = pd.DataFrame(y.T, index, list(map(str, training.classes or ())))
        return sm.MNLogit(classes, exog).fit(**{"disp": False} | options)
    endog = pd.Series(y[0], index, name=name)
    if known.absorbed:
        return _within(
            endog if offset is None else endog - offset, exog, weights, known.absorbed.subset(rows), options
        )
    if model == "OLS" and offset is None:
        return (sm.OLS(endog, exog) if weights is None else sm.WLS(endog, exog, weights)).fit(**options)
    glm = sm.GLM(endog, exog, family.statsmodels_family(), offset, var_weights=weights)
    return glm.fit(**{"use_t": model == "OLS"} | options)


def _within(
    endog: pd.Series, exog: pd.DataFrame, weights: Any, absorbed: Indicators, options: dict[str, Any]
) -> Any:
    """Least squares on the residuals from the factors, with the degrees of freedom that they leave."""
    import statsmodels.api as sm

    if str(options.get("cov_type")).upper() in ("HC2", "HC3"):
        raise ValueError(
            "statsmodels' HC2 and HC3 would miss the leverage of absorb(). Use effects(), or HC1."
        )
    given = np.ones(len(endog)) if weights is None else weights
    endog = pd.Series(absorbed.residuals(endog.to_numpy(), given), endog.index, name=endog.name)
    exog = exog.apply(absorbed.residuals, raw=True, args=(given,))
    model = (
        sm.OLS(endog, exog, hasconst=False)
        if weights is None
        else sm.WLS(endog, exog, weights, hasconst=False)
    )
    model.df_resid -= absorbed.rank() + 1
    return model.fit(**options)


def _with_groups(training: InMemory, options: dict[str, Any]) -> dict[str, Any]:
    """statsmodels sees only the rows used, and wants their clusters as codes."""

    def coded(given: dict[str, Any]) -> dict[str, Any]:
        groups: Any = given.get("groups")
        if isinstance(groups, str) or np.shape(groups) == training.observations.kept.shape:
            return given | {"groups": training.codes("groups", "group", groups)[0]}
        return given

    return coded(options) | ({"cov_kwds": coded(options["cov_kwds"])} if options.get("cov_kwds") else {})


def _for_phreg(options: dict[str, Any], n: int) -> dict[str, Any]:
    """PHReg has robust errors only through `groups`, and would ignore `cov_type`."""
    options = dict(options)
    kind, settings = options.pop("cov_type", "nonrobust"), options.pop("cov_kwds", None) or {}
    if kind == "HC0" or (kind == "cluster" and "groups" in settings):
        return options | {"groups": settings.get("groups", np.arange(n))}
    if kind != "nonrobust":
        raise ValueError(
            'For a Cox fit, cov_type is "nonrobust", "HC0", or "cluster" with cov_kwds={"groups": ...}; '
            f"got {kind!r}."
        )
    return options


def _entry_times(start: np.ndarray, stop: np.ndarray) -> np.ndarray | None:
    """PHReg counts a row at risk at its entry time, and penreg only after it."""
    return np.maximum(np.nextafter(start, stop), 0) if np.isfinite(start).any() else None


def _check_supported(training: InMemory, selected: int) -> None:
    known, family, intercept = training.observations, training.family, training.design.intercept
    model, used = family.statsmodels_model, training.row_counts().used
    if model is None:
        raise ValueError(
            f"refit() has no statsmodels model for the {family.name} family. "
            "Fit the selected columns with penreg at lambda_=0 instead."
        )
    if known.absorbed and model != "OLS":
        raise ValueError(f"refit() cannot pass absorb() to statsmodels' {model}. Use effects().")
    if training.outputs > 1 and not family.per_class:
        raise ValueError("refit() takes one response. Fit each on its own, with the columns in `selected`.")
    if model in UNWEIGHTED and known.weights is not None and np.ptp(known.weights[known.weights > 0]) > 0:
        raise ValueError(
            f"refit() cannot pass weights to statsmodels' {model}, which takes none. "
            "Fit the selected columns with penreg at lambda_=0 instead."
        )
    if model == "PHReg" and training.y[1].min() < 0:
        raise ValueError("refit() cannot pass negative times to statsmodels' PHReg. Add a constant to them.")
    if not selected and (known.absorbed or not intercept):
        raise ValueError("refit() has nothing to fit: no column is selected. Look at a smaller lambda.")
    if selected + intercept > used:
        raise ValueError(
            f"refit() has more coefficients than rows: {selected} columns are selected from "
            f"{used} rows. Look at a larger lambda, or use a penalty that selects."
        )
