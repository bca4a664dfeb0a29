"""The selected columns without a penalty: on the fit's own rows to predict with, or on others to test."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from pandas.util import hash_pandas_object

from penreg.design import FormulaDesign, Table, is_table, read_vector, with_covariates
from penreg.families.base import Outcome
from penreg.fitting.plan import Grid
from penreg.fitting.training import InMemory
from penreg.fitting.variants import blends, unpenalized_fit, with_deviance
from penreg.matrices.indicators import Indicators
from penreg.results.view import View

UNWEIGHTED = ("PHReg", "MNLogit")
FINGERPRINT_COLUMNS = 200
FEWER = "Look at a larger lambda, or use a penalty that selects."


def on_training_rows(view: View) -> View:
    """The relaxed fit with no share of the penalized one, at the lambda in view alone."""
    fit, position = view.place
    penalized, selected = fit.penalized.at(position), view.selected
    with fit.solver("refit()") as solver:
        if unpenalized_fit(solver, selected + 1) is None:
            raise ValueError(
                f"The {len(selected):,} selected columns have no single, finite unpenalized fit: they are "
                f"collinear, separate the response, or are too many for {view.nobs:,} rows. {FEWER}"
            )
        path = with_deviance(blends(solver, penalized, [0.0])[0], fit.rows("refit()"))
    plan = replace(fit.plan, grid=Grid(last=view.lambda_), cv=None, rule=None, gammas=(0.0,))
    fit = replace(fit, penalized=penalized, path=path, gamma=0.0, plan=plan, problems=[fit.given_problem])
    fit = replace(fit, candidates=(), winner=0, rule=None, splits=(), converged_in_folds=None, extras={})
    return replace(view, fit=fit, rule=None, chosen=None)


class OtherRows:
    """The usable rows of new data, coded as the fit's were, with absorbed levels and strata of their own."""

    def __init__(self, view: View, data: Any, endog: Any, weights: Any, offset: Any, strata: Any) -> None:
        design, family = view.about.design, view.about.family
        response, used = design.read_response(data, endog)
        self.table, factors, plain = Table(data) if is_table(data) else None, [], design
        if isinstance(design, FormulaDesign):
            plain = replace(design, absorbed=[], strata=None, components=())
            factors = [each.expression for each in [*design.absorbed, design.strata] if each]
        coded = plain.transform(data, offset, strata)
        self.every = coded.index
        outcome = Outcome(
            response.values, response.names, response.levels, response.survival, self.every[used]
        )
        given = np.ones(len(used)) * self.per_row(
            "weights", design.weights_column if weights is None else weights
        )
        if (trials := family.trials(outcome)) is not None:
            given[used] *= trials
        self.used = coded.complete & used & (given > 0)  # statsmodels would count a row of zero weight
        codes = []
        if isinstance(design, FormulaDesign) and factors:
            names = [name for each in factors for name in each.columns]
            frame = design.frame(design.table(data), names, self.used)
            self.used, codes = frame.kept, [frame.value(each).as_category().values for each in factors]
            codes = [np.unique(each, return_inverse=True)[1] for each in codes]
        rows, self.index = self.used[coded.complete], self.every[self.used]
        self.exog, self.y = coded.exog[rows], _encoded(view, outcome)[:, self.used[used]]
        self.weights = None if (given[self.used] == 1).all() else given[self.used]
        self.offset, self.strata = (
            None if each is None else each[rows] for each in (coded.offset, coded.strata)
        )
        self.absorbed = None
        if design.absorbed and codes:
            starts = np.cumsum([0, *(each.max(initial=0) + 1 for each in codes)])
            self.absorbed = Indicators(np.column_stack(codes) + starts[:-1], starts)
        elif codes:
            self.strata = codes[0]

    def per_row(self, name: str, given: Any) -> Any:
        """A column's name or values, on all the rows; or 1 for None."""
        if given is None:
            return 1.0
        if isinstance(given, str):
            if self.table is None:
                raise ValueError(f"{name} names a column, but data has no names. Give a value for each row.")
            given = self.table.series(given)
        return (
            read_vector(name, given, self.every, bool(self.table and self.table.labelled)).series().to_numpy()
        )


def _encoded(view: View, outcome: Outcome) -> np.ndarray:
    """With the fit's classes in the fit's order."""
    classes = view.about.classes
    if classes is not None and outcome.levels is not None:
        positions = pd.Index(classes).get_indexer(list(outcome.levels))[outcome.values.astype(int)]
        outcome.refuse_rows(positions[:, 0] < 0, "a class that the fit never saw", "Drop those rows.")
        outcome = outcome._replace(values=positions * 1.0, levels=classes)
    return view.about.family.encode(outcome, classes)


def on_other_rows(view: View, data: Any, **options: Any) -> Any:
    training, data = view.training_rows("refit(data)"), with_covariates(data, options.pop("covariates", None))
    rows = OtherRows(
        view, data, *(options.pop(name, None) for name in ("endog", "weights", "offset", "strata"))
    )
    _check_supported(view, rows)
    _check_not_seen(training, rows)
    if "cov_type" not in options and "groups" not in options:
        options |= _clustered(view, rows)
    result = _fit(view, rows, _with_groups(rows, options))
    if not np.isfinite(np.asarray(result.params)).all():
        raise ValueError(
            "statsmodels found no finite coefficients, as happens if the selected columns are collinear or "
            f"separate the response. {FEWER}"
        )
    return result


def _clustered(view: View, rows: OtherRows) -> dict[str, Any]:
    """The options for errors that follow the model's clusters."""
    related = view.about.related
    names = list(related.clusters)
    if len(names) == 1 and rows.table is not None and names[0] in rows.table.positions:
        return {"cov_type": "cluster", "cov_kwds": {"groups": names[0]}}
    if names or related.periods:
        raise ValueError(
            "The model's rows are related, and refit(data) cannot tell statsmodels how. Pass a cov_type, "
            'as in cov_type="cluster", cov_kwds={"groups": labels}; or "nonrobust" for independent rows.'
        )
    return {}


def _check_not_seen(training: InMemory, rows: OtherRows) -> None:
    """Refuse the training rows. Where rows repeat anyway, their labels must be the same too."""
    known, used = training.observations, np.unique(training.used)
    ours, theirs = _fingerprints(known.exog[used], training.y[:, used]), _fingerprints(rows.exog, rows.y)
    enough = 0.05 * min(len(ours), len(theirs))
    if len(np.unique(ours)) < 0.99 * len(ours):
        pairs = (known.index[used], ours), (rows.index, theirs)
        ours, theirs = (np.asarray(hash_pandas_object(index)) + values for index, values in pairs)
        enough = 0.99 * min(len(ours), len(theirs))
    if (seen := int(np.isin(theirs, ours).sum())) >= max(enough, 2):
        raise ValueError(
            f"{seen:,} of these {len(theirs):,} rows chose the columns, so p-values from them would "
            "overstate the evidence. Pass rows that the fit has not seen, or use effects()."
        )


def _fingerprints(exog: Any, y: np.ndarray) -> np.ndarray:
    """A hash of each row, from its response and its first columns."""
    some = exog[:, :FINGERPRINT_COLUMNS]
    values = np.hstack([some.toarray() if sp.issparse(some) else some, y.T]).astype(np.float32)
    return np.asarray(hash_pandas_object(pd.DataFrame(values), index=False))


def _fit(view: View, rows: OtherRows, options: dict[str, Any]) -> Any:
    import statsmodels.api as sm

    about, design, family = view.about, view.about.design, view.about.family
    weights, offset, strata, index, y = rows.weights, rows.offset, rows.strata, rows.index, rows.y
    values, names = rows.exog[:, view.selected], [design.names[j] for j in view.selected]
    exog = pd.DataFrame(values.toarray() if sp.issparse(values) else values, index, names, dtype=float)
    if design.intercept and not rows.absorbed:
        exog.insert(0, "Intercept", 1.0)
    name, model = about.response_names[0], family.statsmodels_model

    if model == "PHReg":
        start, stop, event = y
        time, entry = pd.Series(stop, index, name=name), _entry_times(start, stop)
        cox = sm.PHReg(time, exog, event, entry, strata, offset, family.settings()["ties"])
        return cox.fit(**_for_phreg(options, len(index)))
    if model == "MNLogit":
        classes = pd.DataFrame(y.T, index, list(map(str, about.classes or ())))
        return sm.MNLogit(classes, exog).fit(**{"disp": False} | options)
    endog = pd.Series(y[0], index, name=name)
    if rows.absorbed:
        return _within(endog if offset is None else endog - offset, exog, weights, rows.absorbed, options)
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


def _with_groups(rows: OtherRows, options: dict[str, Any]) -> dict[str, Any]:
    """statsmodels sees only the rows used, and wants their clusters as codes."""

    def coded(given: dict[str, Any]) -> dict[str, Any]:
        groups: Any = given.get("groups")
        if isinstance(groups, str) or np.shape(groups) == rows.used.shape:
            codes = pd.factorize(rows.per_row("groups", groups)[rows.used])[0]
            if codes.min() < 0:
                raise ValueError(f"groups has no label for row {rows.index[codes.argmin()]}.")
            return given | {"groups": codes}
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


def _check_supported(view: View, rows: OtherRows) -> None:
    about, selected, used = view.about, len(view.selected), len(rows.index)
    family, intercept, model = about.family, about.design.intercept, about.family.statsmodels_model
    instead = "Fit the selected columns to these rows with penreg, and use effects()."
    if model is None:
        raise ValueError(f"refit(data) has no statsmodels model for the {family.name} family. {instead}")
    if about.design.random:
        raise ValueError(f"refit(data) cannot pass (1 | g) to statsmodels. {instead}")
    if rows.absorbed and model != "OLS":
        raise ValueError(f"refit(data) cannot pass absorb() to statsmodels' {model}. {instead}")
    if view.in_memory and view.in_memory.frequencies is not None:
        raise ValueError(f"refit(data) cannot pass freq_weights to statsmodels. {instead}")
    if about.outputs > 1 and not family.per_class:
        raise ValueError(
            "refit(data) takes one response. Fit each on its own, with the columns in `selected`."
        )
    if not selected and (rows.absorbed or not intercept):
        raise ValueError("refit(data) has nothing to fit: no column is selected. Look at a smaller lambda.")
    if selected + intercept > used:
        raise ValueError(
            f"refit(data) has more coefficients than rows: {selected} columns are selected, and there are "
            f"{used} usable rows. {FEWER}"
        )
    if model in UNWEIGHTED and rows.weights is not None and np.ptp(rows.weights) > 0:
        raise ValueError(f"refit(data) cannot pass weights to statsmodels' {model}, which takes none.")
    if model == "PHReg" and rows.y[1].min() < 0:
        raise ValueError(
            "refit(data) cannot pass negative times to statsmodels' PHReg. Add a constant to them."
        )
