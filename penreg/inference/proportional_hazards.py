"""Grambsch and Therneau's (1994) score test that a term's hazard ratio is constant over time."""

from __future__ import annotations

import numpy as np
import pandas as pd

from penreg import parallel
from penreg.dataset import Dataset
from penreg.inference.controls import MOST_ENTRIES
from penreg.inference.estimates import Unpenalized
from penreg.inference.sample import EstimationSample, RiskCurvature, whiten
from penreg.inference.tables import check_clusters
from penreg.problem import Problem
from penreg.results.view import View


def table(view: View) -> pd.DataFrame:
    """Each selected term is tested for a coefficient that moves in step with the Kaplan-Meier curve."""
    from scipy.special import chdtrc

    if not view.about.family.survival:
        raise ValueError(
            f'test_ph() is for family="cox" or FineGray, and this fit is {view.about.family.name}.'
        )
    rows, selected = view.training_rows("test_ph()").rows(), view.selected
    if not len(selected):
        raise ValueError("test_ph() has nothing to test: no column is selected. Look at a smaller lambda.")
    with parallel.threads(view.fit.plan.threads):
        scores = [_scores(each, view.fit.given_problem, selected) for each in rows.each_table()]
    # Imputed values are drawn under proportional hazards, so the mean score varies no more than one table's.
    score, variance = (np.mean(each, axis=0) for each in zip(*scores, strict=True))
    diagonal = variance.diagonal()
    units = np.divide(1, np.sqrt(np.abs(diagonal)), out=np.zeros(len(score)), where=diagonal > 0)
    score, variance = score * units, variance * np.outer(units, units)
    spans = {term: np.flatnonzero(np.isin(selected, span)) for term, span in view.about.design.terms.items()}
    tests = {}
    for term, own in [*spans.items(), ("GLOBAL", np.arange(len(selected)))]:
        if len(own):
            whitening = whiten(variance[np.ix_(own, own)])[0]
            tests[term] = np.square(score[own] @ whitening).sum(), whitening.shape[1]
    found = pd.DataFrame(list(tests.values()), list(tests), ["statistic", "df"])
    return found.assign(pvalue=chdtrc(found["df"].where(found["df"] > 0), found["statistic"]))


def _unpenalized(data: EstimationSample, selected: np.ndarray) -> Unpenalized:
    if len(selected) < data.events and 4 * len(selected) * data.n <= MOST_ENTRIES:
        fit = Unpenalized(data, selected, data.null.eta)
        if fit.converged and not fit.separated.size:
            return fit
    raise ValueError(
        f"test_ph() needs the unpenalized fit of the {len(selected):,} selected columns, but they are too "
        f"many for the {data.events:,} events, or separate them. Look at a larger lambda."
    )


def _kaplan_meier(y: np.ndarray, times: np.ndarray) -> np.ndarray:
    """1 less the survival just before each of `times`, over all strata and without weights, as in R."""
    distinct, events = np.unique(y[1, y[2] > 0], return_counts=True)
    entered, left = (np.searchsorted(np.sort(each), distinct) for each in y[:2])
    survival = np.append(1.0, np.cumprod(1 - events / (entered - left)))
    return 1 - survival[np.searchsorted(distinct, times)]


def _scores(rows: Dataset, problem: Problem, selected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For the columns times a function of time: their score, and its variance given the columns' own."""
    check_clusters(data := EstimationSample(rows, problem))
    fit = _unpenalized(data, selected)
    at, sets = fit.at, fit.at.target
    assert isinstance(at, RiskCurvature)
    by_time = _kaplan_meier(rows.y, sets.times)
    columns = data.take(selected) / np.where(fit.varies, data.scale[selected], np.inf)[:, None]
    factors = np.repeat(by_time, np.diff(sets.ends))
    factors -= np.average(factors, weights=sets.masses)
    products = at.times(columns, factors)
    on_basis = products @ fit.basis.T
    by_row = at.scores(columns, factors) - on_basis @ at.scores(fit.basis)
    # The likelihood's own variance does not hold for related rows, or for weights, which may be estimated.
    if data.ways or data.sample.weights is not None or sets.extend:
        totals = data.by_cluster(by_row)
        return by_row.sum(axis=1), totals @ totals.T
    return by_row.sum(axis=1), at.times(columns, factors**2) @ columns.T - on_basis @ on_basis.T
