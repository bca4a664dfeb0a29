"""From a fit to its table of selection frequencies."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from penreg import checks
from penreg.fitting.cv.paths import explaining_errors
from penreg.fitting.data_driven import DataDrivenSample
from penreg.inference.double_selection import check_no_pairs, cluster_codes
from penreg.inference.halves import bound, first_selected, halves
from penreg.progress import Progress
from penreg.results.view import View
from penreg.results.warnings import naming_columns
from penreg.training.cv_options import checked_seed


def table(
    view: View,
    false_selections: float,
    threshold: float,
    n_splits: int,
    cluster: Any,
    random_state: Any,
    progress: Any,
) -> pd.DataFrame:
    allowed = checks.number("false_selections", false_selections, above=0)
    threshold = checks.number("threshold", threshold, above=0.5, at_most=1)
    n_splits, seed = checks.integer("n_splits", n_splits, at_least=2), checked_seed(random_state)
    training, run = view.training_rows("stability()"), view.fit.run
    assert run is not None
    if not run.problem.selects:
        raise ValueError(
            f"stability() is not available for {run.problem.penalty}, which selects no columns. "
            "Use the lasso, the elastic net, MCP or SCAD."
        )
    check_no_pairs(view, "stability()")
    labels, names = _candidates(view)
    size = _size(allowed, threshold, len(names), n_splits)
    clusters = view.needs_data("stability()").groups
    clusters = clusters if cluster is None else cluster_codes(view, "stability()", cluster)[0]
    sample, counts = training.rows(), np.zeros(len(names))
    if (sample.shape[0] if clusters is None else clusters.max() + 1) < 4:
        raise ValueError(
            f"stability() needs at least four {'rows' if clusters is None else 'clusters'} to halve."
        )
    with Progress(progress, "halves") as bar, naming_columns(view.about.design):
        bar.total = 2 * n_splits
        for rows in halves(sample, clusters, n_splits, np.random.default_rng(seed)):
            with explaining_errors("stability() cannot repeat the fit on half of the rows."):
                coded, problem = sample, run.problem
                if isinstance(sample, DataDrivenSample):
                    coded = data_driven = sample.with_design(sample.design_from(rows))
                    problem, terms = data_driven.problem(problem), data_driven.design.terms
                    labels = pd.Index(names).get_indexer(list(terms)).repeat([*map(len, terms.values())])
                counts[first_selected(coded.subset(rows), problem, run.plan, labels, size)] += 1
            bar.advance(1)
    frequency = counts / (2 * n_splits)
    found = pd.DataFrame(
        {
            "frequency": frequency,
            "stable": frequency >= threshold,
            "bound": bound(frequency, size, len(names), n_splits),
        },
        pd.Index(names),
    )
    found.attrs = {
        "threshold": threshold,
        "size": size,
        "bound": float(bound(threshold, size, len(names), n_splits)),
    }
    return found.sort_values("frequency", ascending=False, kind="stable")


def _candidates(view: View) -> tuple[np.ndarray, list[str]]:
    """Each column's candidate, or -1; and their names. They are the penalized columns or groups."""
    about = view.about
    factors, groups = about.problem.factors, about.problem.groups
    usable = (about.spreads > 0) & (True if factors is None else (factors > 0) & np.isfinite(factors))
    labels, names = np.full(len(usable), -1), about.design.names
    if about.design.data_driven:  # each half makes columns of its own
        names = list(about.design.terms)
        groups = np.arange(len(names)).repeat([*map(len, about.design.terms.values())])
    elif groups is not None and about.group_names is not None:
        names = list(about.group_names)
    else:
        groups = np.arange(len(usable))
    present, labels[usable] = np.unique(groups[usable], return_inverse=True)
    return labels, [names[k] for k in present]


def _size(allowed: float, threshold: float, candidates: int, n_splits: int) -> int:
    """The most that a half may select."""
    if candidates < 2:
        raise ValueError(f"stability() needs at least two penalized columns or groups; got {candidates}.")
    size = 0
    while bound(threshold, size + 1, candidates, n_splits) <= allowed:
        size += 1
    if not size:
        least = bound(threshold, 1, candidates, n_splits)
        cure = f"false_selections to {least * 1.005:.3g}, or " * bool(np.isfinite(least))
        raise ValueError(
            f"Among {candidates:,} candidates, no selection meets that bound. "
            f"Raise {cure}threshold or n_splits."
        )
    return size
