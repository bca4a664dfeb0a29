"""Saving and loading a fit, both from the same tables of fields. docs/saved-format.md describes the file."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from penreg.design import Design, design_from_record, read_levels
from penreg.explain import saved as explanations
from penreg.families.registry import family_from_record, family_to_record
from penreg.fitting import mfdr
from penreg.fitting.baseline import Baseline
from penreg.fitting.criteria import CRITERIA, CV_RULES, RULES
from penreg.fitting.cross_validation import CVCurve
from penreg.fitting.fit import Candidate, Fit
from penreg.fitting.plan import Grid, Plan
from penreg.fitting.scores import for_tuning
from penreg.fitting.training import RowCounts
from penreg.penalties import penalty_from_record, penalty_to_record
from penreg.problem import Convergence, Problem
from penreg.results import archive
from penreg.results.archive import Archive
from penreg.results.description import Description, RelationSizes
from penreg.results.view import View
from penreg.solver.path import Path
from penreg.validation import noise
from penreg.validation.intervals import LEVELS, residual_quantiles


class Field(NamedTuple):
    """A value of the document, or an array. `attribute` is the way to it from a `View` or a `Fit`."""

    key: str
    attribute: str
    kind: Any  # a JSON type, or a dtype's letter
    shape: tuple[int | str | None, ...] = ()  # an array's, with the names of `_read`'s sizes
    optional: bool = False


# Of a view.
FIELDS = (
    Field("options.standardize", "about.problem.standardize", bool),
    Field("options.rescale", "about.problem.rescale", bool),
    Field("options.swaps", "about.problem.swaps", bool),
    Field("options.within", "about.problem.within", float),
    Field("options.tol", "about.convergence.tol", float),
    Field("options.max_iter", "about.convergence.max_iter", int),
    Field("options.weighted", "about.weighted", bool),
    Field("options.frequency_column", "about.frequency_column", str, optional=True),
    Field("options.adaptive", "fit.plan.adaptive", bool),
    Field("options.gamma", "fit.gamma", float, optional=True),
    Field("responses", "about.response_names", list),
    Field("classes", "about.classes", list, optional=True),
    Field("groups", "about.group_names", list, optional=True),
    Field("sets", "about.sets", dict, optional=True),
    Field("rows.used", "about.row_counts.used", int),
    Field("rows.incomplete", "about.row_counts.incomplete", int),
    Field("rows.weightless", "about.row_counts.weightless", int),
    Field("rows.missing", "about.row_counts.missing", dict),
    Field("rows.fitted", "fit.n_rows", int),
    Field("rows.weight_unit", "fit.weight_unit", float),
    Field("rows.events", "fit.events", int, optional=True),
    Field("passes", "about.row_counts.passes", int, optional=True),
    Field("related.clusters", "about.related.clusters", dict),
    Field("related.together", "about.related.together", dict),
    Field("related.periods", "about.related.periods", dict),
    Field("related.imputations", "about.related.imputations", int, optional=True),
    Field("absorbed_df", "fit.absorbed_df", float),
    Field("conditioned", "fit.conditioned", int, optional=True),
    Field("null_deviance", "fit.path.null_deviance", float),
    Field("stop", "fit.reason", str, optional=True),
    Field("overdispersion", "overdispersion", float, optional=True),
    Field("view.rule", "rule", str, optional=True),
    Field("columns/spreads", "fit.spreads", "f", ("columns",)),
    Field("columns/penalty_factors", "about.problem.factors", "f", ("columns",), True),
    Field("columns/bounds", "about.problem.bounds", "f", (2, "columns"), True),
    Field("columns/groups", "about.problem.groups", "i", ("columns",), True),
    Field("columns/overlaps", "about.problem.overlaps", "i", (2, None), True),
    Field("columns/duplicates", "duplicates", "i", ("columns",), True),
)

# Of the path, and of a lambda in view that is off its grid. Each array has a row for each lambda.
BY_LAMBDA = (
    Field("lambdas", "path.lambdas", "f"),
    Field("deviance", "path.deviance", "f"),
    Field("kkt", "path.kkt", "f"),
    Field("converged", "path.converged", "b"),
    Field("n_nonzero", "n_nonzero", "i"),
    Field("df", "df", "f"),
    Field("llf", "llf", "f"),
    Field("convex", "convex", "b"),
    Field("family_params", "family_params", "f", ("parameters",)),
    Field("absorbed", "absorbed_effects", "f", ("levels",), True),
    Field("variances", "variances", "f", ("variances",), True),
    Field("selected_groups", "nonzero_parts", "b", ("groups",), True),
)

# The same, for what a fit keeps among its `extras`. The function gives None if it has no such figure.
EXTRAS: dict[Field, Callable[[View, Fit], np.ndarray | None]] = {
    Field("expected_false", "", "f"): lambda _, fit: mfdr.to_save(fit),
    Field("residual_quantiles", "", "f", ("outputs", 2, len(LEVELS))): residual_quantiles,
}


def save(view: View, path: str | os.PathLike[str]) -> None:
    about, fit, (viewed, position) = view.about, view.fit, view.place
    parts: dict[str, Any] = {  # first, since they refuse what cannot be saved
        "design": about.design.to_record(),
        "family": family_to_record(view.description.family),
        "penalty": penalty_to_record(about.problem.penalty),
        "view.position": int(position) if viewed is fit else None,
        "options.ties_rounding": about.family.survival and view.baseline.ties_rounding,
    }
    for field in FIELDS:
        value = attrgetter(field.attribute)(view)
        parts[field.key] = value if value is None or field.shape else field.kind(value)
    parts |= _candidate_parts(fit) | _lambda_parts(view, fit, "path")
    if viewed is not fit:
        parts |= _lambda_parts(view, viewed, "off_grid")
    parts["intervals/noise"] = fit.extras.get("noise")  # learned with the residuals' quantiles
    parts["explanations"], arrays = explanations.write(view)
    archive.write(path, parts | arrays)


def _candidate_parts(fit: Fit) -> dict[str, Any]:
    if (curve := fit.curve) is None:
        return {"cv": None}
    records = [
        {
            "penalty": penalty_to_record(c.penalty),
            "gamma": c.gamma,
            "within": c.within,
            "position": c.position,
            "size": c.size,
        }
        for c in fit.candidates
    ]
    parts = {
        "cv": {"scoring": curve.scoring, "folds": curve.n_folds, "repeats": curve.repeats},
        "cv.candidates": records,
        "cv.winner": fit.winner,
        "cv/mean": curve.mean,
        "cv/se": curve.se,
        "cv/differences": np.array([each.difference for each in fit.candidates]),
    }
    return parts | {
        f"cv/candidates/{k}": np.stack([each.lambdas, each.curve.mean, each.curve.se])
        for k, each in enumerate(fit.candidates)
        if k != fit.winner
    }


def _lambda_parts(view: View, fit: Fit, folder: str) -> dict[str, Any]:
    about, coefs = view.about, fit.coefs.copy()
    coefs.data[coefs.indices < about.first_column * about.outputs] = 0.0
    coefs.eliminate_zeros()
    coefs.sort_indices()
    own = {field.key: attrgetter(field.attribute)(fit) for field in BY_LAMBDA} | fit.criteria
    own |= {"coef_values": coefs.data, "coef_places": coefs.indices, "coef_starts": coefs.indptr}
    own |= {
        each.key: find(view, fit) if fit.source else fit.extras.get(each.key) for each, find in EXTRAS.items()
    }
    shared = {}
    if about.family.survival:
        baseline = fit.baseline(about.n_strata)
        own["log_hazard"] = baseline.log_hazard
        shared = {f"baseline/{name}": getattr(baseline, name) for name in ("times", "strata", "ends")}
    return {f"{folder}/{name}": values for name, values in own.items()} | shared


def read(path: str | os.PathLike[str], functions: Mapping[str, Callable[..., Any]] | None) -> View:
    file = Archive(path)
    for upgrade in UPGRADES[file.version - 1 :]:
        upgrade(file)
    design = design_from_record(file.value("design", dict), functions)
    values = {field.attribute: _value(file, field, {"columns": design.n_columns}) for field in FIELDS}
    about = _description(file, design, values)
    fit = _fit(file, about, values, "path", None)
    fit.candidates, fit.winner = _candidates(file, fit.path.lambdas)
    fit.extras |= {name: values[name] for name in ("overdispersion", "duplicates")}
    fit.extras["noise"] = file.optional(
        "intervals/noise", "f", about.outputs, design.n_columns + 1 + noise.EXTRA
    )
    fit.rule, position = values["rule"], file.value("view.position", int, None)
    file.require(
        fit.rule in (None, *RULES) and (fit.candidates or fit.rule not in CV_RULES), "view.rule is unknown"
    )
    file.require(
        position is None or 0 <= position < len(fit.path.lambdas), "view.position is not on the path"
    )
    chosen = (_fit(file, about, values, "off_grid", 1), 0) if position is None else (fit, position)
    view = View(about, fit, fit.rule, chosen)
    explanations.read(file, view)
    return view


def _value(file: Archive, field: Field, sizes: Mapping[str, int]) -> Any:
    if field.shape:
        shape = (sizes[each] if isinstance(each, str) else each for each in field.shape)
        return (file.optional if field.optional else file.array)(field.key, field.kind, *shape)
    value = file.value(field.key, field.kind, *[int] * (field.kind is float), *[None] * field.optional)
    if isinstance(value, dict):  # each is a table of counts
        file.require(all(type(count) is int for count in value.values()), f"{field.key} has the wrong type")
    return tuple(value) if isinstance(value, list) else value


def _part(values: Mapping[str, Any], owner: str) -> dict[str, Any]:
    """The values that are attributes of one object, by their own names."""
    split = ((key.rpartition("."), value) for key, value in values.items())
    return {name: value for (prefix, _, name), value in split if prefix == owner}


def _description(file: Archive, design: Design, values: dict[str, Any]) -> Description:
    records = file.value("family", dict), file.value("penalty", dict)
    try:
        family, penalty = family_from_record(records[0]), penalty_from_record(records[1])
    except (KeyError, TypeError, ValueError) as error:
        raise file.damaged(f"its family or penalty is unknown ({error})") from None
    problem = Problem(
        penalty,
        intercept=design.intercept,
        centred=design.intercept or not family.intercept,
        scale_groups=design.scale_groups,
        data_driven=design.data_driven,
        absorbs=bool(design.absorbed),
        **_part(values, "about.problem"),
    )
    own = _part(values, "about")
    own["classes"] = own["classes"] and read_levels(list(own["classes"]))
    if (names := own["group_names"]) is not None:
        named = problem.groups is not None and np.array_equal(
            np.unique(problem.members[1]), np.arange(len(names))
        )
        file.require(named, "a group has no name")
        file.require(
            np.isin(problem.members[0], np.arange(design.n_columns)).all(), "a group has no such column"
        )
    file.require(
        own["sets"] is None or own["sets"].keys() == {"named", "absent", "empty"}, "sets lacks a count"
    )
    return Description(
        design=design,
        family=family.having(labels=own["classes"]),
        problem=problem,
        convergence=Convergence(**_part(values, "about.convergence")),
        # The log weights serve only to work out llf, which is stored.
        row_counts=RowCounts(log_weights=math.nan, **_part(values, "about.row_counts")),
        spreads=values["fit.spreads"],
        related=RelationSizes(**_part(values, "about.related")),
        **own,
    )


def _fit(file: Archive, about: Description, values: dict[str, Any], folder: str, count: int | None) -> Fit:
    lambdas = file.array(f"{folder}/lambdas", "f", count)
    file.require(
        len(lambdas) and lambdas[-1] >= 0 and (np.diff(lambdas) < 0).all(), "its lambdas do not fall"
    )
    levels = sum(len(factor.levels) for factor in about.design.absorbed)
    sizes = {"outputs": about.outputs, "parameters": len(about.family.parameter_names), "levels": levels}
    sizes["variances"] = len(about.design.random) + 1
    sizes["groups"] = len(about.group_names or ())

    def column(field: Field) -> Any:
        return _value(
            file, field._replace(key=f"{folder}/{field.key}", shape=(len(lambdas), *field.shape)), sizes
        )

    figures = {field.attribute: column(field) for field in BY_LAMBDA}
    file.require(not levels or figures["absorbed_effects"] is not None, f"it has no {folder}/absorbed")
    file.require(not about.design.random or figures["variances"] is not None, f"it has no {folder}/variances")
    file.require(
        values["fit.conditioned"] in (None, *range(len(about.design.absorbed))), "conditioned is no factor"
    )
    overlapping = about.problem.overlaps is not None and about.problem.grouped
    file.require(
        not overlapping or figures["nonzero_parts"] is not None, f"it has no {folder}/selected_groups"
    )
    path = Path(segments=[], stop=None, **_part(figures, "path"), **_part(values, "fit.path"))
    plan, own = Plan(Grid(), about.convergence, **_part(values, "fit.plan")), _part(values, "fit")
    fit = Fit(about.family, about.problem, plan, own["n_rows"], about.spreads, about.outputs, path, path)
    vars(fit).update(own | _part(figures, ""))
    fit.criteria = {name: column(Field(name, "", "f")) for name in CRITERIA}
    fit.coefs = _coefs(file, folder, len(lambdas), (about.design.n_columns + 1) * about.outputs)
    extras = {field.key: column(field._replace(optional=True)) for field in EXTRAS}
    fit.extras = {name: each for name, each in extras.items() if each is not None}
    if about.family.survival:
        times = file.array("baseline/times", "f", None)
        fit.extras["baseline"] = Baseline(
            times,
            file.array("baseline/strata", "i", len(times)),
            column(Field("log_hazard", "", "f", (len(times),))),
            file.array("baseline/ends", "f", about.n_strata),
            file.value("options.ties_rounding", bool),
        )
    return fit


def _coefs(file: Archive, folder: str, count: int, width: int) -> sp.csr_array:
    values = file.array(f"{folder}/coef_values", "f", None)
    places = file.array(f"{folder}/coef_places", "i", len(values))
    starts = file.array(f"{folder}/coef_starts", "i", count + 1)
    ordered = starts[0] == 0 and starts[-1] == len(values) and (starts[1:] >= starts[:-1]).all()
    file.require(ordered and ((places >= 0) & (places < width)).all(), "a coefficient is out of place")
    return sp.csr_array((values, places, starts), (count, width))


def _curve(file: Archive, count: int | None) -> CVCurve:
    scoring = file.value("cv.scoring", str)
    file.require(scoring in for_tuning(), "cv.scoring is unknown")
    mean, se = (file.array(f"cv/{name}", "f", count) for name in ("mean", "se"))
    return CVCurve(scoring, file.value("cv.folds", int), mean, se, file.value("cv.repeats", int))


def _candidates(file: Archive, lambdas: np.ndarray) -> tuple[list[Candidate], int]:
    """All that were cross-validated, and the position of the winner."""
    if file.value("cv", dict, None) is None:
        return [], 0
    curve = _curve(file, len(lambdas))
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
            within = None if records[k]["within"] is None else float(records[k]["within"])
        except (IndexError, KeyError, TypeError, ValueError) as error:
            raise file.damaged(f"candidate {k} cannot be read ({error})") from None
        found.append(
            Candidate(
                penalty, gamma, own, replace(curve, mean=mean, se=se), at, size, tuple(difference), within
            )
        )
    return found, winner


def _from_format_1(file: Archive) -> None:
    """It had one candidate, and none of the options that came later."""
    file.value("options", dict).update(swaps=False, adaptive=False, gamma=None, ties_rounding=False)
    file.document.update(absorbed=None, overdispersion=None, explanations=None)
    if (cv := file.value("cv", dict, None)) is not None:
        cv.update(repeats=1, groups=None, winner=0)
        sizes = file.array("path/n_nonzero", "i", None)
        file.require(len(sizes), "its path is empty")
        at = _curve(file, len(sizes)).position("min")
        penalty = file.value("penalty", dict)
        cv["candidates"] = [{"penalty": penalty, "gamma": None, "position": at, "size": int(sizes[at])}]
        file.arrays["cv/differences"] = np.zeros((1, 2))


def _from_format_2(file: Archive) -> None:
    """It knew of no relations among the rows but cv_groups, and left out empty tables of parameters."""
    groups = file.value("cv", dict, None) and file.value("cv.groups", int, None)
    together = {"cv_groups": groups} if groups else {}
    file.document["related"] = {"clusters": {}, "together": together, "periods": {}, "imputations": None}
    file.value("options", dict).update(frequency_column=None, within=0.0)
    file.document["sets"] = None
    for record in file.value("cv.candidates", list) if file.value("cv", dict, None) else ():
        file.require(isinstance(record, dict), "a candidate cannot be read")
        record["within"] = None
    absorbs, file.document["conditioned"] = file.value("absorbed", dict, None) is not None, None
    file.document["absorbed_df"] = file.value("absorbed.df", int) if absorbs else 0
    file.value("rows", dict)["fitted"] = file.value("absorbed.rows" if absorbs else "rows.used", int)
    file.value("rows", dict)["weight_unit"] = 1.0
    alpha = file.value("family", dict).get("alpha")  # beside absorb() it was always given, and not stored
    for folder in ("path", "off_grid"):
        if (lambdas := file.arrays.get(f"{folder}/lambdas")) is not None:
            fixed = np.tile([alpha] if isinstance(alpha, int | float) else [], (lambdas.size, 1))
            file.arrays.setdefault(f"{folder}/family_params", fixed.astype(float))


UPGRADES = (_from_format_1, _from_format_2)
