"""From a fit to the parts of its saved file. docs/saved-format.md describes them."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from penreg.families.cox import Cox
from penreg.families.registry import family_to_record
from penreg.penalties.registry import penalty_to_record
from penreg.results import archive
from penreg.results.fit import Solutions
from penreg.results.inference import Inference
from penreg.results.sampling import obstacle


def save(view: Inference, path: str | os.PathLike[str]) -> None:
    document = _document(view)  # first, since it refuses what cannot be saved
    about, curve, whole = view._about, view._fit.curve, view._fit.solutions
    problem = about.problem
    arrays = {
        "columns/spreads": about.spreads,
        "columns/penalty_factors": problem.factors,
        "columns/bounds": problem.bounds,
        "columns/groups": problem.groups,
    }
    if curve:
        arrays |= {"cv/mean": curve.mean, "cv/se": curve.se}
    arrays |= _table(view, whole, "path")
    if view._place[0] is not whole:
        arrays |= _table(view, view._place[0], "off_grid")
    archive.write(path, document, {name: values for name, values in arrays.items() if values is not None})


def _document(view: Inference) -> dict[str, Any]:
    about, curve, whole = view._about, view._fit.curve, view._fit.solutions
    census, problem, (solutions, position) = about.census, about.problem, view._place
    return {
        "design": about.design.to_record(),
        "family": family_to_record(about.family),
        "penalty": penalty_to_record(problem.penalty),
        "responses": list(about.response_names),
        "classes": None if about.classes is None else list(about.classes),
        "groups": None if about.group_names is None else list(about.group_names),
        "options": {
            "standardize": problem.standardize,
            "rescale": problem.rescale,
            "weighted": about.weighted,
            "tol": about.effort.tol,
            "max_iter": about.effort.max_iter,
        },
        "rows": {
            "used": int(census.used),
            "incomplete": int(census.incomplete),
            "weightless": int(census.weightless),
            "missing": {name: int(count) for name, count in census.missing.items()},
            "events": whole.events if isinstance(about.family, Cox) else None,
        },
        "null_deviance": float(whole.path.null_deviance),
        "passes": census.passes,
        "stop": whole.path.stop,
        "cv": curve and {"scoring": curve.scoring, "folds": curve.n_folds},
        "view": {"rule": view._rule, "position": int(position) if solutions is whole else None},
    }


def _table(view: Inference, solutions: Solutions, folder: str) -> dict[str, np.ndarray | None]:
    about, path, coefs = view._about, solutions.path, solutions.coefs.copy()
    coefs.data[coefs.indices < about.first_column * about.outputs] = 0.0
    coefs.eliminate_zeros()
    coefs.sort_indices()
    arrays = {
        "lambdas": path.lambdas,
        "coef_values": coefs.data,
        "coef_places": coefs.indices,
        "coef_starts": coefs.indptr,
        "n_nonzero": solutions.n_nonzero,
        "df": solutions.df,
        "deviance": path.deviance,
        "llf": solutions.llf,
        **solutions.criteria,
        "kkt": path.kkt,
        "converged": path.converged,
        "convex": solutions.convex,
        "expected_false": None if obstacle(about) else view._expected_false(solutions),
    }
    shared = {}
    if isinstance(about.family, Cox):
        baseline = solutions.baseline()
        arrays["log_hazard"] = baseline.log_hazard
        shared = {
            "baseline/times": baseline.times,
            "baseline/strata": baseline.strata,
            "baseline/ends": baseline.ends,
        }
    return {f"{folder}/{name}": values for name, values in arrays.items()} | shared
