"""From a fit to the parts of its saved file. docs/saved-format.md describes them."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from penreg.explain import saved as explanations
from penreg.families.registry import family_to_record
from penreg.fitting.fit import Candidate
from penreg.fitting.statistics import mfdr
from penreg.fitting.statistics.solutions import Solutions
from penreg.penalties import penalty_to_record
from penreg.results.io import archive
from penreg.results.view import View
from penreg.validation.intervals import residual_quantiles


def save(view: View, path: str | os.PathLike[str]) -> None:
    document = _document(view)  # first, since it refuses what cannot be saved
    about, curve, whole = view.about, view.fit.curve, view.fit.solutions
    problem = about.problem
    arrays = {
        "columns/spreads": about.spreads,
        "columns/penalty_factors": problem.factors,
        "columns/bounds": problem.bounds,
        "columns/groups": problem.groups,
        "columns/duplicates": view.duplicates if np.any(view.duplicates != -1) else None,
    }
    if curve:
        arrays |= {"cv/mean": curve.mean, "cv/se": curve.se}
        arrays["cv/differences"] = np.array([each.difference for each in view.fit.candidates])
    for k, each in enumerate(view.fit.candidates):
        if k != view.fit.winner:
            arrays[f"cv/candidates/{k}"] = np.stack([each.lambdas, each.curve.mean, each.curve.se])
    arrays |= _table(view, whole, "path")
    if view.place[0] is not whole:
        arrays |= _table(view, view.place[0], "off_grid")
    document["explanations"], explaining = explanations.write(view)
    arrays |= explaining
    archive.write(path, document, {name: values for name, values in arrays.items() if values is not None})


def _document(view: View) -> dict[str, Any]:
    about, curve, whole = view.about, view.fit.curve, view.fit.solutions
    row_counts, problem, (solutions, position) = about.row_counts, about.problem, view.place
    return {
        "design": about.design.to_record(),
        "family": family_to_record(view.description.family),
        "penalty": penalty_to_record(problem.penalty),
        "responses": list(about.response_names),
        "classes": None if about.classes is None else list(about.classes),
        "groups": None if about.group_names is None else list(about.group_names),
        "options": {
            "standardize": problem.standardize,
            "rescale": problem.rescale,
            "weighted": about.weighted,
            "swaps": problem.swaps,
            "adaptive": whole.setting.adaptive,
            "gamma": whole.setting.gamma,
            "ties_rounding": about.family.survival and view.baseline.ties_rounding,
            "tol": about.convergence.tol,
            "max_iter": about.convergence.max_iter,
        },
        "rows": {
            "used": int(row_counts.used),
            "incomplete": int(row_counts.incomplete),
            "weightless": int(row_counts.weightless),
            "missing": {name: int(count) for name, count in row_counts.missing.items()},
            "events": whole.events if about.family.survival else None,
        },
        "absorbed": {"df": whole.setting.absorbed, "rows": whole.setting.n_rows} if problem.absorbs else None,
        "null_deviance": float(whole.path.null_deviance),
        "passes": row_counts.passes,
        "overdispersion": view.overdispersion,
        "stop": whole.reason,
        "cv": curve
        and {
            "scoring": curve.scoring,
            "folds": curve.n_folds,
            "repeats": curve.repeats,
            "groups": about.cv_groups,
            "candidates": [_candidate(each) for each in view.fit.candidates],
            "winner": view.fit.winner,
        },
        "view": {"rule": view.rule, "position": int(position) if solutions is whole else None},
    }


def _candidate(candidate: Candidate) -> dict[str, Any]:
    return {
        "penalty": penalty_to_record(candidate.penalty),
        "gamma": candidate.gamma,
        "position": candidate.position,
        "size": candidate.size,
    }


def _table(view: View, solutions: Solutions, folder: str) -> dict[str, np.ndarray | None]:
    about, path, coefs = view.about, solutions.path, solutions.coefs.copy()
    coefs.data[coefs.indices < about.first_column * about.outputs] = 0.0
    coefs.eliminate_zeros()
    coefs.sort_indices()
    has_mfdr = solutions.fit_data is not None and not mfdr.unavailable(solutions)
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
        "family_params": solutions.family_params if solutions.family_params.size else None,
        "expected_false": mfdr.expected_false(solutions) if has_mfdr else solutions.expected_false,
        "residual_quantiles": residual_quantiles(view, solutions),
    }
    if about.design.absorbed:
        arrays["absorbed"] = np.array([solutions.effects_at(k)[:-1] for k in range(len(path.lambdas))])
    shared = {}
    if about.family.survival:
        baseline = solutions.baseline(about.n_strata)
        arrays["log_hazard"] = baseline.log_hazard
        shared = {
            "baseline/times": baseline.times,
            "baseline/strata": baseline.strata,
            "baseline/ends": baseline.ends,
        }
    return {f"{folder}/{name}": values for name, values in arrays.items()} | shared
