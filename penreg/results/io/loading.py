"""From a saved file to a fit. docs/saved-format.md describes the file."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from penreg.design import Design, design_from_record, read_levels
from penreg.explain.saved import SavedSummary
from penreg.explain.training_summary import TrainingSummary
from penreg.families.registry import family_from_record
from penreg.fitted import Results
from penreg.fitting.cv.curve import CVCurve
from penreg.fitting.cv.scores import SCORES
from penreg.fitting.fit import Candidate, Fit
from penreg.fitting.statistics.baseline import Baseline
from penreg.fitting.statistics.criteria import CRITERIA, CV_RULES, RULES
from penreg.fitting.statistics.solutions import Setting, Solutions
from penreg.penalties import penalty_from_record
from penreg.results.description import Description, Saved
from penreg.results.io.archive import Archive
from penreg.results.view import View
from penreg.solver.path import Path
from penreg.solver.problem import Convergence, Problem
from penreg.training.base import RowCounts
from penreg.validation.conformal import LEVELS


def load(path: str | os.PathLike[str], functions: Mapping[str, Callable[..., Any]] | None = None) -> Results:
    """Open a fit that `Results.save` wrote.

    It summarizes, predicts, plots its path and moves along its grid as the original did. Whatever needs
    the training rows is an error that says so. Nothing is unpickled, and the formula can call only
    penreg's built-in functions and those in `functions`.

    Parameters
    ----------
    path : str or Path
    functions : dict, optional
        Your own functions that the formula calls, by the names that it calls them.

    Returns
    -------
    Results

    Raises
    ------
    ValueError
        If the file is damaged, is not a saved fit, or has a newer format.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> def root(x):
    ...     return x**0.5
    >>> res = penreg.lasso("sepal_length ~ root(petal_length)", data=penreg.datasets.load("iris")).fit()
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     res.save(pathlib.Path(folder, "iris.penreg"))
    ...     loaded = penreg.load(pathlib.Path(folder, "iris.penreg"), functions={"root": root})
    >>> loaded.params.equals(res.params)
    True
    """
    if functions is not None and not isinstance(functions, Mapping):
        raise TypeError('functions must be a dict by name, such as {"root": root}.')
    file = Archive(path)
    about = _description(file, design_from_record(file.value("design", dict), functions))
    whole = SavedSolutions(file, about, "path", None)
    candidates, winner = _candidates(file, whole)
    rule, position = file.value("view.rule", str, None), file.value("view.position", int, None)
    file.require(rule in (None, *RULES) and (candidates or rule not in CV_RULES), "view.rule is unknown")
    file.require(
        position is None or 0 <= position < len(whole.path.lambdas), "view.position is not on the path"
    )
    chosen = (SavedSolutions(file, about, "off_grid", 1), 0) if position is None else (whole, position)
    fit = Fit(whole, about.spreads, candidates, winner, rule, None)
    summary = TrainingSummary(about.design, None)
    if file.newer("explanations", None, dict, None) is not None:
        lambdas = np.append(whole.path.lambdas, chosen[0].path.lambdas if position is None else [])
        summary = SavedSummary(file, about.design, lambdas, about.outputs)
    duplicates = file.optional("columns/duplicates", "i", about.design.n_columns)
    saved = Saved(summary, file.newer("overdispersion", None, float, None), duplicates)
    return Results(View(about, fit, None, rule, chosen, saved))


class SavedSolutions(Solutions):
    """It has no data, so all that one would work out is read from the file."""

    def __init__(self, file: Archive, about: Description, folder: str, count: int | None) -> None:
        lambdas = file.array(f"{folder}/lambdas", "f", count)
        file.require(
            len(lambdas) and lambdas[-1] >= 0 and (np.diff(lambdas) < 0).all(), "its lambdas do not fall"
        )

        def column(name: str, kind: str = "f") -> np.ndarray:
            return file.array(f"{folder}/{name}", kind, len(lambdas))

        path = Path(
            lambdas=lambdas,
            segments=[],
            deviance=column("deviance"),
            kkt=column("kkt"),
            converged=column("converged", "b"),
            null_deviance=file.value("null_deviance", float, int),
            stop=None,
        )
        shape = about.row_counts.used, about.design.n_columns, about.outputs
        variant = file.newer("options.adaptive", False, bool), file.newer("options.gamma", None, float, None)
        super().__init__(Setting(about.family, about.problem, *shape, *variant), path, path, None)
        if levels := sum(len(factor.levels) for factor in about.design.absorbed):
            rows, df = (file.value(f"absorbed.{name}", int) for name in ("rows", "df"))
            self.setting = replace(self.setting, n_rows=rows, absorbed=df)
            self._effects = file.array(f"{folder}/absorbed", "f", len(lambdas), levels)
        self.reason = file.value("stop", str, None)
        self.coefs = _coefs(file, folder, len(lambdas), (about.design.n_columns + 1) * about.outputs)
        self.n_nonzero, self.df, self.llf = column("n_nonzero", "i"), column("df"), column("llf")
        self.criteria = {name: column(name) for name in CRITERIA}
        self.convex = column("convex", "b")
        if (names := about.family.parameter_names) and not about.design.absorbed:
            self.family_params = file.array(f"{folder}/family_params", "f", len(lambdas), len(names))
        # These two are optional, so that a file still opens in a release that offers them for more fits.
        self.expected_false = file.optional(f"{folder}/expected_false", "f", len(lambdas))
        limits = len(lambdas), about.outputs, 2, len(LEVELS)
        self.residual_quantiles = file.optional(f"{folder}/residual_quantiles", "f", *limits)
        if about.family.survival:
            self.events = file.value("rows.events", int)
            times = file.array("baseline/times", "f", None)
            self._baseline = Baseline(
                times,
                file.array("baseline/strata", "i", len(times)),
                file.array(f"{folder}/log_hazard", "f", len(lambdas), len(times)),
                file.array("baseline/ends", "f", about.n_strata),
                file.newer("options.ties_rounding", False, bool),
            )

    def effects_at(self, position: int) -> np.ndarray:
        return np.append(self._effects[position], 0.0)

    def baseline(self, n_strata: int, position: int | None = None) -> Baseline:
        whole = self._baseline
        return whole if position is None else replace(whole, log_hazard=whole.log_hazard[[position]])


def _description(file: Archive, design: Design) -> Description:
    records = file.value("family", dict), file.value("penalty", dict)
    try:
        family, penalty = family_from_record(records[0]), penalty_from_record(records[1])
    except (KeyError, TypeError, ValueError) as error:
        raise file.damaged(f"its family or penalty is unknown ({error})") from None

    names, classes = file.value("groups", list, None), file.value("classes", list, None)
    groups = None if names is None else file.array("columns/groups", "i", design.n_columns)
    file.require(groups is None or np.isin(groups, np.arange(len(names))).all(), "a group has no name")
    problem = Problem(
        penalty,
        intercept=design.intercept,
        centred=design.intercept or not family.intercept,
        standardize=file.value("options.standardize", bool),
        rescale=file.value("options.rescale", bool),
        factors=file.optional("columns/penalty_factors", "f", design.n_columns),
        bounds=file.optional("columns/bounds", "f", 2, design.n_columns),
        groups=groups,
        scale_groups=design.scale_groups,
        data_driven=design.data_driven,
        absorbs=bool(design.absorbed),
        swaps=file.newer("options.swaps", False, bool),
    )
    missing = file.value("rows.missing", dict)
    file.require(all(type(count) is int for count in missing.values()), "rows.missing has the wrong type")
    counts = {name: file.value(f"rows.{name}", int) for name in ("used", "incomplete", "weightless")}
    labels = None if classes is None else read_levels(classes)
    return Description(
        design=design,
        family=family.having(labels=labels),
        problem=problem,
        convergence=Convergence(file.value("options.tol", float, int), file.value("options.max_iter", int)),
        response_names=tuple(file.value("responses", list)),
        classes=labels,
        # The log weights serve only to work out llf, which is stored.
        row_counts=RowCounts(
            **counts, missing=missing, log_weights=math.nan, passes=file.value("passes", int, None)
        ),
        weighted=file.value("options.weighted", bool),
        group_names=None if names is None else tuple(names),
        spreads=file.array("columns/spreads", "f", design.n_columns),
        cv_groups=file.value("cv", dict, None) and file.newer("cv.groups", None, int, None),
    )


def _coefs(file: Archive, folder: str, count: int, width: int) -> sp.csr_array:
    values = file.array(f"{folder}/coef_values", "f", None)
    places = file.array(f"{folder}/coef_places", "i", len(values))
    starts = file.array(f"{folder}/coef_starts", "i", count + 1)
    ordered = starts[0] == 0 and starts[-1] == len(values) and (starts[1:] >= starts[:-1]).all()
    file.require(ordered and ((places >= 0) & (places < width)).all(), "a coefficient is out of place")
    return sp.csr_array((values, places, starts), (count, width))


def _candidates(file: Archive, whole: Solutions) -> tuple[list[Candidate], int]:
    """All that were cross-validated, and the position of the winner."""
    if file.value("cv", dict, None) is None:
        return [], 0
    scoring, lambdas = file.value("cv.scoring", str), whole.path.lambdas
    file.require(scoring in SCORES, "cv.scoring is unknown")
    mean, se = (file.array(f"cv/{name}", "f", len(lambdas)) for name in ("mean", "se"))
    curve = CVCurve(scoring, file.value("cv.folds", int), mean, se, file.newer("cv.repeats", 1, int))
    if file.version == 1:
        at, penalty = curve.position("min"), whole.setting.problem.penalty
        return [Candidate(penalty, None, lambdas, curve, at, int(whole.n_nonzero[at]))], 0
    records, winner = file.value("cv.candidates", list), file.value("cv.winner", int)
    file.require(0 <= winner < len(records), "cv.winner is no candidate")
    found = []
    for k, difference in enumerate(file.array("cv/differences", "f", len(records), 2)):
        own, mean, se = (
            (lambdas, curve.mean, curve.se) if k == winner else file.array(f"cv/candidates/{k}", "f", 3, None)
        )
        try:
            penalty, gamma = penalty_from_record(records[k]["penalty"]), records[k]["gamma"]
            at, size = range(len(own))[records[k]["position"]], int(records[k]["size"])
            gamma = None if gamma is None else float(gamma)
        except (IndexError, KeyError, TypeError, ValueError) as error:
            raise file.damaged(f"candidate {k} cannot be read ({error})") from None
        found.append(
            Candidate(penalty, gamma, own, replace(curve, mean=mean, se=se), at, size, tuple(difference))
        )
    return found, winner
