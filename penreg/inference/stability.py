"""Stability selection on complementary halves of the rows (Shah and Samworth, 2013)."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from penreg import checks
from penreg.curves.search import LearnedTerms
from penreg.dataset import Dataset, Relations
from penreg.fitting.cross_validation import explaining_errors
from penreg.fitting.folds import FoldPlan
from penreg.fitting.plan import Grid, Plan
from penreg.fitting.procedure import fit
from penreg.inference.tables import check_no_pairs, clustered_rows
from penreg.problem import Problem
from penreg.progress import Progress
from penreg.results.view import View
from penreg.results.warnings import naming_columns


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
    n_splits, seed = checks.integer("n_splits", n_splits, at_least=2), checks.seed(random_state)
    sample = clustered_rows(view, "stability()", cluster)
    if not view.fit.given_problem.selects:
        raise ValueError(
            f"stability() is not available for {view.fit.given_problem.penalty}, which selects no columns. "
            "Use the lasso, the elastic net, MCP or SCAD."
        )
    check_no_pairs(view, "stability()")
    labels, names = _candidates(view)
    size = _size(allowed, threshold, len(names), n_splits)
    clusters, counts = next(iter(sample.related.for_errors()), None), np.zeros(len(names))
    if (clusters.size if clusters else sample.nobs) < 4:
        raise ValueError(f"stability() needs at least four {'clusters' if clusters else 'rows'} to halve.")
    with Progress(progress, "halves") as bar, naming_columns(view.about.design):
        bar.total = 2 * n_splits
        for rows, part in halves(sample, n_splits, seed):
            with explaining_errors("stability() cannot repeat the fit on half of the rows."):
                coded, (problem,) = rows.prepare(part, [view.fit.given_problem])
                if isinstance(coded.learner, LearnedTerms):
                    terms = coded.learner.design.terms
                    labels = pd.Index(names).get_indexer(list(terms)).repeat([*map(len, terms.values())])
                counts[first_selected(coded.subset(part), problem, view.fit.plan, labels, size)] += 1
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
    """Each column's candidate, or -1; and their names. They are the penalized columns or whole groups.

    Where those overlap, there is an entry for each of the problem's `members`.
    """
    about = view.about
    factors = about.problem.factors
    usable = (about.spreads > 0) & (True if factors is None else (factors > 0) & np.isfinite(factors))
    names = about.design.names
    if about.design.data_driven:  # each half makes columns of its own
        names = list(about.design.terms)
        groups = np.arange(len(names)).repeat([*map(len, about.design.terms.values())])
    elif about.group_names is not None and not about.problem.within:
        names, (columns, groups) = list(about.group_names), about.problem.members
        usable = usable[columns]
    else:
        groups = np.arange(len(usable))
    labels = np.full(len(usable), -1)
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


GRID = Grid(count=250, ratio=1e-3)  # fine, so that few columns enter at once. The path ends early


def bound(threshold: np.ndarray | float, size: float, candidates: int, pairs: int) -> np.ndarray:
    """On the expected number of noise candidates that are selected at least this often; inf if there is none.

    Each half selects `size` of the candidates. This is the paper's bound for unimodal frequencies.
    """
    share, step = size / candidates, 1 / (2 * pairs)
    often = np.ceil(np.asarray(threshold) / step - 1e-9) * step
    factor = np.where(
        often > 0.75, 4 * (1 - often + step) / (1 + 2 * step), 0.5 / np.maximum(2 * often - 1 - step, 1e-12)
    )
    holds = (often > 0.5 + max(min(share**2, step + 0.75 * share**2), 1.5 * step)) & (share**2 <= 1 / 3)
    return np.where(holds, factor * size * share, np.inf)


def halves(sample: Dataset, pairs: int, seed: Any) -> Iterator[tuple[Dataset, np.ndarray]]:
    """Rows, and the positions of a half. Classes and events are shared evenly, and clusters kept whole."""
    imputations = sample.related.imputations
    whole = next(iter(sample.related.for_errors()), imputations and imputations.rows)
    related = Relations(together=whole, imputations=imputations)
    plan, sample = FoldPlan("count", 2, seed=np.random.default_rng(seed)), replace(sample, related=related)
    for _ in range(pairs):
        (folds,) = plan.split(sample)
        for side in range(2):
            yield folds.data, folds.splits.held_out(side)


def first_selected(
    sample: Dataset, problem: Problem, plan: Plan, labels: np.ndarray, size: int
) -> np.ndarray:
    """The candidates selected just before the path has more than `size`.

    `labels` are those of `_candidates`.
    """
    widths, free = np.sort(np.bincount(labels[labels >= 0])), 0
    if problem.factors is not None:
        free = int(np.count_nonzero(problem.factors == 0))
    most = free + int(widths[len(widths) - size :].sum())
    plan = replace(plan, grid=GRID, max_df=most, cv=None, rule=None, gammas=None)
    chosen = labels[:0]
    found = fit(sample, [problem], plan)
    for position in range(len(found.path.lambdas)):
        if problem.overlaps is None or problem.within:
            selected = found.coefs_at(position)[1:].any(axis=1)
        else:
            selected = found.selected_groups[position, problem.members[1]]
        if len(latest := np.unique(labels[selected & (labels >= 0)])) > size:
            break
        chosen = latest
    return chosen
