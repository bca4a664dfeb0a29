"""Double selection in a design's terms: which fits allow it, the model for a term, and the tables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from penreg import parallel
from penreg.design import Curve, Design, listing, warn
from penreg.fitting.data_driven import DataDrivenSample
from penreg.inference.effects import MOST_ENTRIES, DoubleSelection, Estimate, JointTest, Reason
from penreg.inference.estimation_sample import EstimationSample, count_events
from penreg.inference.unpenalized import Unpenalized
from penreg.progress import Progress
from penreg.results.view import View

FEW_CLUSTERS = 20
FEW_IN_A_LEVEL = 8
REASONS = {
    Reason.KEPT_OUT: "its penalty_factor of inf keeps it out",
    Reason.CONSTANT: "it is constant{within}",
    Reason.ALIASED: "it is a copy or a combination of {partners}",
    Reason.SEPARATED: "the data are separated, so that a coefficient has no finite value",
    Reason.UNCONVERGED: "its unpenalized fit did not converge",
    Reason.NO_RESIDUALS: "with its controls it fits exactly, so the noise cannot be measured",
    Reason.LONE: "it rests on a single {unit}, whose noise cannot be measured",
    Reason.FEW_UNITS: "it has too many columns for so few {unit}s",
    Reason.TOO_LARGE: f"with its controls it has over {MOST_ENTRIES:,} entries",
}


@contextmanager
def term_models(view: View, purpose: str, cluster: Any, progress: Any) -> Iterator[TermModels]:
    _check_available(view, purpose)
    with Progress(progress, "terms") as bar, parallel.threads(view.place[0].needs_data(purpose).threads):
        yield TermModels(view, purpose, cluster, bar)


class TermModels:
    """The unpenalized fit of each term beside its selected controls, and tables of what they estimate."""

    def __init__(self, view: View, purpose: str, cluster: Any, bar: Progress) -> None:
        training, self.bar = view.training_rows(purpose), bar
        clusters = _clusters(view, purpose, cluster)
        assert view.fit.run is not None
        sample, problem = replace(training.rows(), family=view.about.family), view.fit.run.problem
        self.design: Design = training.design
        self.observations, self.curves = training.observations, set()
        if isinstance(sample, DataDrivenSample):
            # A curve gets about events^0.4 pieces, so that its bias shrinks faster than its error.
            depth = int(np.clip(0.4 * np.log2(count_events(sample)), 2, 5))
            self.design = design = sample.search.fixed_design(depth)
            sample = sample.with_design(design)
            problem = sample.problem(problem)
            self.curves = {each.expression.label for each in design.predictors if isinstance(each, Curve)}
        self.data, spans = EstimationSample(sample, problem, clusters), self.design.terms
        if self.data.absorbs and sample.family.separates:
            _warn_of_incidental_parameters(self.data)
        self.term_of = np.repeat(np.array(list(spans), dtype=object), [len(span) for span in spans.values()])

    @cached_property
    def _by_variables(self) -> dict[frozenset[str], list[int]]:
        design = self.design
        found: dict[frozenset[str], list[int]] = defaultdict(list)
        for term, variables in design.term_variables.items():
            found[frozenset(variables)] += design.terms[term]
        return found

    def _marginal_columns(self, term: str) -> Iterator[int]:
        """The columns made from a term's variables alone. Its coefficients' meaning depends on them."""
        variables = self.design.term_variables[term]
        for size in {*range(1, min(len(variables), 3)), len(variables)}:
            for some in combinations(variables, size):
                yield from self._by_variables.get(frozenset(some), ())

    def fits(self, targets: Sequence[Sequence[str]]) -> Iterator[Unpenalized | Reason]:
        """A fit for each set of terms."""
        spans, self.bar.total = self.design.terms, len(targets)
        columns = [np.concatenate([spans[term] for term in terms]) for terms in targets]
        self.bar.note("selecting controls")
        selection = DoubleSelection(self.data)
        if columns and not selection.takes_all:
            selection.gram.prefetch(np.unique(np.concatenate(columns)))
        self.bar.note("")
        for terms, own in zip(targets, columns, strict=True):
            yield selection.model(
                own, np.array([j for term in terms for j in self._marginal_columns(term)], dtype=int)
            )
            self.bar.advance(1)

    def level_shares(self, columns: np.ndarray) -> np.ndarray:
        """Where a factor has a column for each level, their shares of the weight; otherwise zeros.

        Only differences between such levels can be estimated, so each is compared with their mean.
        """
        data, labels = self.data, self.design.scale_groups
        if labels is None or labels[columns[0]] < 0 or not data.factors:
            return np.zeros(len(columns))
        shares = data.means[columns]
        return shares * np.isclose(shares.sum(), 1, 1e-9)

    def table(self, found: Sequence[Estimate], index: pd.Index, level: float) -> pd.DataFrame:
        from scipy.special import stdtr, stdtrit

        value, error, df = np.array([each[:3] for each in found], dtype=float).reshape(-1, 3).T
        margin = -stdtrit(df, (1 - level) / 2) * error
        pvalue = 2 * stdtr(df, -np.abs(value) / np.where(error > 0, error, np.nan))
        columns = {"estimate": value, "se": error, "lower": value - margin, "upper": value + margin}
        columns |= {"pvalue": pvalue, "qvalue": qvalues(pvalue)}
        if self.data.family.ratio:
            names = {"ratio": "estimate", "ratio_lower": "lower", "ratio_upper": "upper"}
            columns |= {name: np.exp(columns[source]) for name, source in names.items()}
        table = pd.DataFrame(columns, index)
        table.attrs["level"] = level
        return self.with_reasons(table, found)

    def with_reasons(self, table: pd.DataFrame, found: Sequence[Estimate | JointTest]) -> pd.DataFrame:
        """Record why rows are NaN, and say so in one warning."""
        data, names = self.data, self.design.names
        within = " within each stratum" if data.sample.strata is not None else ""
        within = " within the levels of an absorbed factor" if data.absorbs else within
        unit, reasons, labels = "row" if data.clusters is None else "cluster", {}, defaultdict(list)
        for label, each in zip(table.index, found, strict=True):
            if each.reason:
                partners = listing((names[j] for j in each.partners), 4) or "other columns"
                reasons[label] = REASONS[each.reason].format(within=within, unit=unit, partners=partners)
                labels[reasons[label]].append(label)
        if labels:
            lines = [f"{listing(each, 4)}: {reason}." for reason, each in list(labels.items())[:5]]
            head = (
                f"{len(reasons):,} of {len(table):,} cannot be estimated, and are NaN (see attrs['reasons'])."
            )
            warn("\n  ".join([head, *lines]))
        table.attrs["reasons"] = reasons
        return table


def cluster_codes(view: View, purpose: str, cluster: Any) -> tuple[np.ndarray, list[Any]]:
    if isinstance(cluster, list | tuple) and len(cluster) <= 3 < view.nobs:
        raise ValueError(
            "cluster takes one column's name, or a label for each row. Two-way clustering is not supported: "
            "cluster by the coarser column, or by the unit in a panel."
        )
    return view.training_rows(purpose).codes("cluster", "cluster", cluster)


def _clusters(view: View, purpose: str, cluster: Any) -> np.ndarray | None:
    if cluster is None:
        if view.about.cv_groups:
            warn(
                "The fit's cv_groups says that some rows are dependent, but these errors assume that none "
                "are. Give cluster= too."
            )
        return None
    codes, names = cluster_codes(view, purpose, cluster)
    if len(names) < 2:
        raise ValueError("cluster puts every row in the same cluster; at least two are needed.")
    if len(names) < FEW_CLUSTERS:
        warn(
            f"There are only {len(names)} clusters. The intervals allow for that, but with fewer than "
            f"{FEW_CLUSTERS} they are wide, and may cover less often than stated."
        )
    return codes


def _warn_of_incidental_parameters(data: EstimationSample) -> None:
    if (rows := data.n / (data.n - data.df)) < FEW_IN_A_LEVEL:
        warn(
            f"The absorbed levels have only {rows:.1f} rows each. Estimates for a binary response "
            "are then biased, and intervals can miss. A gaussian or Poisson fit has no such bias."
        )


def qvalues(pvalues: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's, among those that are not NaN."""
    order = np.argsort(pvalues)[: np.count_nonzero(~np.isnan(pvalues))]
    scaled, found = pvalues[order] * len(order) / np.arange(1, len(order) + 1), np.full(len(pvalues), np.nan)
    found[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return found


def _check_available(view: View, purpose: str) -> None:
    check_no_pairs(view, purpose)
    family, reason = view.about.family, None
    if family.multiclass:
        reason = f'the {family.title} family. Fit one class against the others, with family="binomial"'
    elif view.about.outputs > 1:
        reason = "several responses. Fit each on its own"
    elif family.location and not family.quadratic:
        reason = (
            f"the {family.title} family, whose errors depend on the density of the noise. See stability()"
        )
    elif family.survival and not family.has_inference:
        reason = f'the {family.title} family, whose weights are estimated. Fit each cause with family="cox"'
    if reason:
        raise ValueError(f"{purpose} is not available for {reason}.")


def check_no_pairs(view: View, purpose: str) -> None:
    if (shaping := view.training_rows(purpose).observations.shaping) and shaping.paired:
        raise ValueError(
            f"{purpose} is not available under pairs(), which screens its candidates by the response. "
            "Write them out, as in (a + b + c)**2."
        )
