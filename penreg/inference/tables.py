"""Effects, joint tests and contrasts of a fit's terms, as labelled tables."""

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

from penreg import checks, parallel
from penreg.curves.search import LearnedTerms
from penreg.dataset import FEWEST_BLOCKS, Dataset, Labels, Relations
from penreg.design import Curve, Design, FormulaDesign, Observations, listing, warn
from penreg.design.arrays import ArrayDesign
from penreg.design.variables import MISSING_LEVEL, MissingIndicator
from penreg.inference.contrasts import columns_by_term, differences
from penreg.inference.controls import MOST_ENTRIES, DoubleSelection
from penreg.inference.estimates import Estimate, JointTest, Reason, TermFit
from penreg.inference.pooling import estimates, joint_test
from penreg.inference.sample import EstimationSample, count_events
from penreg.problem import Problem
from penreg.progress import Progress
from penreg.results.description import Description
from penreg.results.view import View
from penreg.solver.absorption import factors_of, has_levels
from penreg.tables.lags import source_of

FEW_CLUSTERS = 20
FEW_IN_A_LEVEL = 8
FEWEST_COMPLETE = 10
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
def term_models(
    view: View, purpose: str, cluster: Any, progress: Any, as_found: bool = False
) -> Iterator[TermModels]:
    """With `as_found`, the steps of curves and the pairs that the fit found are taken as given."""
    if not as_found:
        check_no_pairs(view, purpose)
    if reason := why_no_effects(view.about):
        raise ValueError(f"{purpose} is not available for {reason}.")
    with Progress(progress, "terms") as bar, parallel.threads(view.fit.plan.threads):
        yield TermModels(view, purpose, cluster, bar, as_found)


def with_fixed_design(data: Dataset, like: Problem, as_found: bool) -> tuple[FormulaDesign, Dataset, Problem]:
    """The rows and the problem on curves whose columns owe nothing to the response."""
    assert isinstance(data.learner, LearnedTerms)
    # A curve gets about events^0.4 columns, so that its bias shrinks faster than its error.
    waves, search = max(int(0.7 * count_events(data) ** 0.4), 3), data.learner.search
    design = search.fixed_design(waves, data.learner.design if as_found else None)
    return design, replace(data, matrix=search.matrix(design)), search.problem(design, like)


class TermModels:
    """The unpenalized fit of each term beside its selected controls, and tables of what they estimate."""

    def __init__(self, view: View, purpose: str, cluster: Any, bar: Progress, as_found: bool) -> None:
        training, self.bar = view.training_rows(purpose), bar
        sample, problem = clustered_rows(view, purpose, cluster), view.fit.given_problem
        if not sample.family.multiclass:  # its parameters stay as they are in view, but cuts are fitted again
            sample = replace(sample, family=view.about.family.for_errors(sample.nobs))
        self.design: Design = training.design
        self.observations, self.curves = training.observations, set()
        if isinstance(sample.learner, LearnedTerms):
            design, sample, problem = with_fixed_design(sample, problem, as_found)
            self.design = design
            self.curves = {each.expression.label for each in design.predictors if isinstance(each, Curve)}
        filled, self.indicators = _filled(self.observations, self.design)
        if (filled := filled[training.used]).any():
            sample = sample.subset(_complete_rows(purpose, filled))
        self.samples = [EstimationSample(each, problem) for each in sample.each_table()]
        self.data, spans = self.samples[0], self.design.terms
        check_clusters(self.data)
        _check_not_dynamic(purpose, self.design, self.data, training.rows())
        if self.data.absorbs and self.data.family.separates and not self.data.family.coupled:
            _check_incidental_parameters(purpose, self.data)
        self.term_of = np.repeat(np.array(list(spans), dtype=object), [len(span) for span in spans.values()])

    def candidates(self, curves: bool) -> np.ndarray:
        """A mask of the columns that could have been asked about."""
        usable = ~(self.data.kept_out | self.indicators)
        return usable if curves else usable & ~np.isin(self.term_of, list(self.curves))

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

    def fits(self, targets: Sequence[Sequence[str]]) -> Iterator[list[TermFit | Reason]]:
        """For each set of terms, its fit in each table."""
        spans, self.bar.total = self.design.terms, len(targets)
        columns = [np.concatenate([spans[term] for term in terms]) for terms in targets]
        self.bar.note("selecting controls")
        selections = [DoubleSelection(each) for each in self.samples]
        for selection in selections:
            if columns and not selection.takes_all:
                selection.gram.prefetch(np.unique(np.concatenate(columns)))
        self.bar.note("")
        for terms, own in zip(targets, columns, strict=True):
            given = np.array([j for term in terms for j in self._marginal_columns(term)], dtype=int)
            yield [each.model(own, given) for each in selections]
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

    def table(
        self, found: Sequence[Estimate], index: pd.Index, level: float, unasked: int = 0
    ) -> pd.DataFrame:
        from scipy.special import stdtr, stdtrit

        value, error, df = np.array([each[:3] for each in found], dtype=float).reshape(-1, 3).T
        margin = -stdtrit(df, (1 - level) / 2) * error
        pvalue = 2 * stdtr(df, -np.abs(value) / np.where(error > 0, error, np.nan))
        columns = {"estimate": value, "se": error, "lower": value - margin, "upper": value + margin}
        columns |= {"pvalue": pvalue, "qvalue": qvalues(pvalue, unasked), "df": df}
        if self.data.family.ratio:
            names = {"ratio": "estimate", "ratio_lower": "lower", "ratio_upper": "upper"}
            columns |= {name: np.exp(columns[source]) for name, source in names.items()}
        if len(self.samples) > 1:
            columns["missing_information"] = np.array([each.missing_information for each in found])
        table = pd.DataFrame(columns, index)
        table.attrs |= {"level": level, "nobs": self.data.sample.nobs}
        table.attrs["clusters"] = {way.name: way.size for way in self.data.ways}
        return self.with_reasons(table, found)

    def with_reasons(self, table: pd.DataFrame, found: Sequence[Estimate | JointTest]) -> pd.DataFrame:
        """Record why rows are NaN, and say so in one warning."""
        data, names = self.data, self.design.names
        within = " within each stratum" if data.sample.strata is not None else ""
        within = (
            " within the levels of an absorbed factor" if self.design.absorbed and data.absorbs else within
        )
        within += " on the complete rows" * bool(self.indicators.any())
        unit = "cluster" if data.sample.related.clusters else "time block" if data.ways else "row"
        reasons, labels = {}, defaultdict(list)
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


def clustered_rows(view: View, purpose: str, cluster: Any) -> Dataset:
    """The fit's rows, with these clusters in place of their own relations."""
    training = view.training_rows(purpose)
    rows = training.rows()
    if cluster is None:
        return rows
    clusters = training.row_labels.clusters(cluster)
    return replace(rows, related=Relations(clusters, imputations=rows.related.imputations))


def check_clusters(data: EstimationSample) -> None:
    if not data.ways:
        return
    name, count = data.ways[0].name, data.ways[0].size
    clustered = bool(data.sample.related.clusters)
    units = f"clusters by {name}" if clustered else f"periods of {name}"
    cure = "If the rows are independent, pass cluster=False."
    if count < 2:
        raise ValueError(
            f"All the rows that bear on the effects are in the same one of the {units}, so their errors "
            f"cannot be measured. {cure}"
        )
    if count < (FEW_CLUSTERS if clustered else FEWEST_BLOCKS):
        warn(
            f"There are only {count} {units} that bear on the effects. The intervals allow for that, but "
            f"they are wide, and may cover less often than stated. {cure}"
        )


def _check_not_dynamic(purpose: str, design: Design, data: EstimationSample, rows: Dataset) -> None:
    """Refuse a lagged response beside effects for each series, unless those are few (Nickell, 1981)."""
    if not isinstance(design, FormulaDesign) or not design.lags:
        return
    responses = {name for each in design.left_side.expressions for name in each.columns}
    responses = {source_of(name, design.lags) for name in responses}
    lagged = [
        term
        for term, columns in columns_by_term(design).items()
        if any(name in design.lags and source_of(name, design.lags) in responses for name in columns)
        and not data.kept_out[design.terms[term]].all()
    ]
    periods, factors = rows.related.periods, factors_of(rows).codes.T if has_levels(rows) else ()
    units = [Labels("", codes).subset(slice(None)) for codes in factors]
    levels = [each.size for each in units if periods is None or _spans_periods(each, periods)]
    # The bias is about 1.5 times the levels over the rows. This holds it to half a standard error.
    if lagged and max([*levels, data.nested.sum()]) - 1 > np.sqrt(data.sample.nobs) / 3:
        raise ValueError(
            f"{purpose} is not available for the lagged response in {listing(lagged)} beside an effect for "
            "each unit. With so few periods to a unit, that biases every estimate (Nickell, 1981). Leave "
            "out the lag or the units' effects. The fit's predictions can still be used."
        )


def _spans_periods(levels: Labels, periods: Labels) -> bool:
    """Whether a level holds consecutive periods, as a unit does and a season or a period does not."""
    cells = levels.codes * (periods.size + 1) + periods.codes
    return bool(np.isin(cells - 1, cells).mean() > 0.25)


def _filled(known: Observations, design: Design) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the rows in which a value was imputed, and of the columns that only mark such rows."""
    rows, columns = np.zeros(len(known.index), dtype=bool), np.zeros(design.n_columns, dtype=bool)
    if isinstance(design, ArrayDesign) and design.indicated:
        columns[design.n_given :] = True
        rows = np.ravel(known.exog[:, design.n_given :].sum(axis=1)) > 0
    elif isinstance(design, FormulaDesign) and design.fills and known.table is not None:
        for mask in design.frame(known.table, design.fills, known.kept).imputed.values():
            rows |= mask
        for span, term in zip(design.terms.values(), design.layout, strict=True):
            columns[span] = any(isinstance(design.predictors[j], MissingIndicator) for j in term.variables)
        columns |= [rows.any() and f"{MISSING_LEVEL}]" in name for name in design.names]
    return rows, columns


def _complete_rows(purpose: str, filled: np.ndarray) -> np.ndarray:
    """A filled value does not adjust for the value that it stands for, so its row cannot be used."""
    rows = np.flatnonzero(~filled)
    if len(rows) < FEWEST_COMPLETE:
        raise ValueError(
            f"{purpose} cannot count a filled value as observed, and only {len(rows)} of the {len(filled):,} "
            "rows are complete. Pass a list of multiply imputed tables, or leave out the columns with "
            "the most gaps."
        )
    if 2 * len(rows) < len(filled):
        warn(
            f"{purpose} cannot count a filled value as observed, so it uses only the {len(rows):,} complete "
            f"rows of {len(filled):,}. To use them all, pass a list of multiply imputed tables."
        )
    return rows


def _check_incidental_parameters(purpose: str, data: EstimationSample) -> None:
    """An effect for each of many small levels biases a binary model, unless it conditions on them."""
    sample, levels = data.sample, data.sample.nobs - data.df
    trials = sample.weight if data.family.weights_are_trials(sample.y) else sample.nobs
    # The bias is about the levels over the trials. Under the logit, its first order is removed.
    if levels > (trials / FEW_IN_A_LEVEL if data.family.canonical else np.sqrt(trials)):
        raise ValueError(
            f"{purpose} is not available with an effect for each of {levels:,} absorbed levels of only "
            f"{trials / levels:.1f} observations, which would bias the estimates. Use (1 | g); or an "
            'unweighted response of 0 and 1 with family="binomial", which conditions on the levels.'
        )


def qvalues(pvalues: np.ndarray, unasked: int = 0) -> np.ndarray:
    """Benjamini and Hochberg's, among those that are not NaN and `unasked` others, which count as 1."""
    order = np.argsort(pvalues)[: np.count_nonzero(~np.isnan(pvalues))]
    scaled = np.minimum(pvalues[order] * (len(order) + unasked) / np.arange(1, len(order) + 1), 1)
    found = np.full(len(pvalues), np.nan)
    found[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return found


def why_no_effects(about: Description) -> str | None:
    family = about.family
    if family.per_class:
        return f'the {family.title} family. Fit one class against the others, with family="binomial"'
    if about.outputs > 1:
        return "several responses. Fit each on its own"
    return None


def check_no_pairs(view: View, purpose: str) -> None:
    if (shaping := view.training_rows(purpose).observations.shaping) and shaping.paired:
        raise ValueError(
            f"{purpose} is not available under pairs(), which screens its candidates by the response. "
            "Write them out, as in (a + b + c)**2."
        )


def effects(view: View, terms: Any, level: float, cluster: Any, progress: Any) -> pd.DataFrame:
    level = checks.number("level", level, above=0, below=1)
    with term_models(view, "effects()", cluster, progress) as models:
        design, curves = models.design, models.curves
        asked = _named(models, terms)
        wanted = [j for j in asked if models.term_of[j] not in curves]
        if len(wanted) < len(asked) and (terms is not None or not wanted):
            named = listing(dict.fromkeys(term for term in models.term_of[asked] if term in curves))
            raise ValueError(f"A curve has no single effect: {named}. Use contrast() or test_terms().")
        by_term, controls, adjusted = defaultdict(list), {}, {}
        found: dict[int, Estimate] = {}
        for j in wanted:
            by_term[models.term_of[j]].append(j)
        for (term, own), fit in zip(by_term.items(), models.fits([[each] for each in by_term]), strict=True):
            columns = np.array(design.terms[term])
            weights = (np.array(own)[:, None] == columns) - models.level_shares(columns)
            found |= dict(zip(own, estimates(fit, columns, weights), strict=True))
            if terms is not None and (fitted := [each for each in fit if isinstance(each, TermFit)]):
                used = np.concatenate([each.fit.columns for each in fitted])
                controls[term] = [design.names[j] for j in np.setdiff1d(used, columns)]
                adjusted[term] = any(each.estimator is not each.fit for each in fitted)
    unasked = len(np.setdiff1d(np.flatnonzero(models.candidates(curves=False)), wanted))
    table = models.table(
        [found[j] for j in wanted], pd.Index([design.names[j] for j in wanted]), level, unasked
    )
    if terms is not None:
        table.attrs |= {"controls": controls, "weak_confounders": adjusted}
    return table


def for_plot(view: View, terms: Any, level: float, cluster: Any) -> pd.DataFrame:
    """The table for a forest plot."""
    if not isinstance(terms, pd.DataFrame):
        return effects(view, terms, level, cluster, "auto")
    if cluster is not None or level not in (0.95, terms.attrs.get("level")):
        raise ValueError("A table is drawn as it is. Give level and cluster to the method that makes it.")
    return terms


def test_terms(view: View, terms: Any, cluster: Any, progress: Any) -> pd.DataFrame:
    with term_models(view, "test_terms()", cluster, progress) as models:
        spans, wanted = models.design.terms, _named(models, terms)
        labels = list(dict.fromkeys(models.term_of[wanted]))
        fits = models.fits([[each] for each in labels])
        found = [joint_test(fit, np.array(spans[each])) for each, fit in zip(labels, fits, strict=True)]
    table = pd.DataFrame(found, pd.Index(labels), JointTest._fields)
    table = table[["statistic", "df", "df_denom", "pvalue"]].astype(float)
    unasked = len(set(models.term_of[models.candidates(curves=True)]).difference(labels))
    return models.with_reasons(table.assign(qvalue=qvalues(table["pvalue"].to_numpy(), unasked)), found)


def contrast(view: View, a: Any, b: Any, level: float, cluster: Any) -> pd.DataFrame:
    level = checks.number("level", level, above=0, below=1)
    with term_models(view, "contrast()", cluster, False) as models:
        index, columns, weights, offsets = differences(models.design, models.observations, a, b)
        by_terms = defaultdict(list)
        for k, row in enumerate(weights):
            by_terms[tuple(dict.fromkeys(models.term_of[columns[row != 0]]))].append(k)
        found = dict.fromkeys(by_terms.pop((), []), Estimate(0.0, 0.0, np.inf))
        for rows, fit in zip(by_terms.values(), models.fits(list(by_terms)), strict=True):
            found |= dict(zip(rows, estimates(fit, columns, weights[rows]), strict=True))
    shifted = [found[k]._replace(value=found[k].value + offset) for k, offset in enumerate(offsets)]
    return models.table(shifted, index, level)


def _named(models: TermModels, terms: Any) -> list[int]:
    design = models.design
    if terms is None:
        return np.flatnonzero(~models.indicators).tolist()
    keys = [terms] if isinstance(terms, str) or not np.iterable(terms) else list(terms)
    if any(isinstance(key, str) and key == "Intercept" and key not in design.names for key in keys):
        raise ValueError("The intercept is not an effect, and has no interval here. Name terms or columns.")
    absorbed = {
        name for each in design.absorbed for name in (each.expression.label, each.expression.lone_column)
    }
    for key in keys:
        if isinstance(key, str) and key in absorbed and key not in design.variables:
            raise ValueError(f"{key!r} is absorbed, so it has no interval. See term_table() for its effects.")
    return list(dict.fromkeys(j for key in keys for j in design.columns_of(key)))
