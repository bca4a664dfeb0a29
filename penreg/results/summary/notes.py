"""The notes under a summary's tables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from penreg.design import Design, FormulaDesign
from penreg.fitting.statistics import mfdr
from penreg.inference.tables import why_no_effects
from penreg.results.view import View
from penreg.results.wording import counted, listed, number

MOST_CUTS = 12
MOST_SETS = 4  # of duplicates


def general_notes(view: View) -> list[str]:
    return [
        *_columns(view),
        *_duplicates(view),
        *_family(view),
        *_method(view),
        *_rows(view),
        *_choice(view),
        *_relations(view),
        *_evidence(view),
        *_convergence(view),
    ]


def _plain_columns(design: Design) -> np.ndarray:
    """A mask of all but those of curves, pairs and merged levels, which a summary never names."""
    plain = np.ones(design.n_columns, dtype=bool)
    for label in design.shaped:
        plain[design.terms[label]] = False
    return plain


def _columns(view: View) -> Iterator[str]:
    about, coefs = view.about, view.coefs[1:]
    problem, names = about.problem, about.design.names
    factors = np.ones(len(names)) if problem.factors is None else problem.factors
    selected, constant, excluded = coefs.any(axis=1), about.spreads == 0, np.isinf(factors)
    within = " within the absorbed factors" * bool(about.design.absorbed)
    kinds = {"Unpenalized": factors == 0, "Kept out": excluded, f"Constant{within}, so left out": constant}
    if about.design.shaped:  # its table of variables says which are not selected
        pass
    elif problem.groups is None or about.group_names is None:
        kinds = {"Not selected": ~(selected | constant | excluded)} | kinds
    elif len(left := np.setdiff1d(problem.groups[~excluded], problem.groups[selected])):
        yield f"Not selected: {listed([about.group_names[group] for group in left])}."
    if problem.bounds is not None:
        kinds["At a bound"] = selected & np.isclose(coefs[:, 0], problem.bounds, 1e-12, 0).any(axis=0)
    plain = _plain_columns(about.design)
    for kind, holds in kinds.items():
        if len(columns := np.flatnonzero(holds & plain)):
            yield f"{kind}: {listed([names[j] for j in columns])}."
    if not problem.standardize:
        yield "The penalty acts on the coefficients in the data's units (standardize=False)."
    if problem.penalty._rescales and not about.family.quadratic and not problem.rescale:
        yield "The penalty is not rescaled by the loss's curvature (rescale=False)."


def _duplicates(view: View) -> Iterator[str]:
    labels, about = view.duplicates, view.about
    if labels is None:
        return
    usable = (
        labels >= 0 if about.problem.factors is None else (labels >= 0) & np.isfinite(about.problem.factors)
    )
    selected, factors, sets = set(view.selected), about.design.scale_groups, defaultdict(list)
    for j in np.flatnonzero(usable & _plain_columns(about.design)):
        sets[labels[j]].append(j)
    # With a column for each level, those of a factor with two mirror each other by intent.
    found = [
        each
        for each in sets.values()
        if len(each) > 1 and (factors is None or factors[each[0]] < 0 or np.ptp(factors[each]))
    ]
    found.sort(key=lambda each: (selected.isdisjoint(each), each[0]))
    if found:
        shown = ", ".join(
            f"{{{listed([about.design.names[j] for j in each], 4)}}}" for each in found[:MOST_SETS]
        )
        more = f" and {counted(len(found) - MOST_SETS, 'more set')}" * (len(found) > MOST_SETS)
        yield (
            f"These columns are duplicates, up to scale, shift or sign: {shown}{more}. The data cannot say "
            "which of them carries the effect, so keep one of each set."
        )


def _relations(view: View) -> Iterator[str]:
    related = view.about.related
    if view.fit.curve:
        for name, size in related.together.items():
            yield f"The folds keep each of {size:,} groups of rows together, by {name}."
        for name in () if related.together else related.periods:
            yield f"Each fold predicts later rows from earlier ones, by {name}."
    if related.clusters:
        ways = " and by ".join(f"{name} ({size:,} clusters)" for name, size in related.clusters.items())
        yield f"Standard errors and false discovery rates allow for clustering by {ways}."
    elif related.periods:
        yield "Standard errors and false discovery rates allow for correlation over time."


def _evidence(view: View) -> Iterator[str]:
    if view.rule == "mfdr":
        at, count = view.place[1], mfdr.n_selected(view.fit)
        rate = mfdr.expected_false(view.fit)[at] / max(count[at], 1)
        yield (
            f"Marginal FDR: {rate:.3f}. At most that share of the selected columns is expected to be noise. "
            f"This is the smallest lambda that holds it to {mfdr.TARGET:g}."
        )
    if not view.about.design.shaped and not why_no_effects(view.about):
        yield "For confidence intervals and p-values, see effects()."


def _family(view: View) -> Iterator[str]:
    family, values = view.about.family, view.family_params
    if (ratio := view.overdispersion) is not None:
        yield (
            f"The counts are overdispersed: about the chosen fit, they vary {ratio:.1f} times as much as "
            'Poisson counts would. Try family="negative_binomial".'
        )
    if family.multiclass and len(values):
        shown = ", ".join(f"{name} {number(value)}" for name, value in values.iloc[:MOST_CUTS].items())
        yield f"Cuts: {shown}{', ... See family_params' * (len(values) > MOST_CUTS)}."
    if values.get("alpha") == 0:
        yield "alpha is 0: the counts show no overdispersion, and the fit is Poisson's."
    if np.isfinite(width := values.get("bandwidth", np.nan)):
        yield f"The pinball loss is smoothed with bandwidth {width:.3g}."


def _method(view: View) -> Iterator[str]:
    fit = view.fit
    if fit.plan.adaptive:
        yield "The penalty is adaptive: each column's is divided by its size in a pilot ridge fit."
    if fit.gamma == 0:
        yield "The penalty only selected the columns, which were then fitted without a penalty."
    elif fit.gamma is not None:
        yield f"The fit is relaxed: {fit.gamma:g} of it is penalized, and the rest is the refit."
    if fit.problem.swaps:
        yield "The fit was also checked against exchanging one selected column for another."


def _rows(view: View) -> Iterator[str]:
    about = view.about
    row_counts, design = about.row_counts, about.design
    if row_counts.incomplete:
        causes = sorted(row_counts.missing.items(), key=lambda cause: -cause[1])
        where = listed([f"{name} ({count:,})" for name, count in causes])
        yield f"Dropped {counted(row_counts.incomplete, 'row')} with missing values, in {where}."
    if design.absorbed and (aside := row_counts.used - view.fit.n_rows):
        yield f"Set aside {counted(aside, 'row')} whose absorbed level has no finite effect."
    if about.weighted:
        weightless = f" Dropped {counted(row_counts.weightless, 'row')} of zero weight."
        yield "The rows are weighted." + weightless * (row_counts.weightless > 0)
    if row_counts.passes is not None:
        yield f"The fit took {(n := row_counts.passes):,} pass{'es' * (n > 1)} over the Dask partitions."
    if design.needs_offset:
        yield "The fit has an offset, which was given as values."
    elif isinstance(design, FormulaDesign) and design.offset_column is not None:
        yield f"Offset: {design.offset_column}."


def _choice(view: View) -> Iterator[str]:
    path, curve, rule = view.fit.path, view.fit.curve, view.rule
    lambdas, reason = path.lambdas, view.fit.reason
    if len(lambdas) > 1:
        yield (
            f"Lambda is the strength of the penalty. The path is the fits at {len(lambdas):,} values of it, "
            f"from {lambdas[0]:.4g} to {lambdas[-1]:.4g}."
        )
    if reason:
        yield (f"It ends early, because {reason}." if len(lambdas) > 1 else f"The path ends here: {reason}.")
    if curve:
        best, simple = (view.at(each) for each in ("min", "1se"))
        yield (
            f"{curve.n_folds:,}-fold cross-validation scores best at lambda {best.lambda_:.4g}, with "
            f"{counted(len(best.selected), 'column')}."
            + (
                f" Lambda {simple.lambda_:.4g}, with {counted(len(simple.selected), 'column')}, is within "
                'one standard error (SE) of that: see at("1se").'
            )
            * (simple.lambda_ != best.lambda_)
        )
        if curve.repeats > 1:
            yield f"The folds were drawn {curve.repeats:,} times. The SE is that of one draw."
        if (unscored := np.isnan(curve.mean)).any():
            yield f"A fold's path ended sooner, so CV has no score at {counted(unscored.sum(), 'lambda')}."
    if rule in ("aic", "bic", "ebic") and view.about.design.n_columns >= view.nobs > 1:
        yield f"With n rows and at least as many columns, {rule.upper()} considered only df up to n / log n."
    still_moving = np.ptp(path.deviance[-2:]) > 1e-6 * path.null_deviance
    if rule and still_moving and view.lambda_ == lambdas[-1] > 0 and not reason:
        yield "The chosen lambda is the path's last, so a smaller one may do better: see lambda_min_ratio."


def _convergence(view: View) -> Iterator[str]:
    path, tol = view.fit.path, view.about.convergence.tol
    if path.converged.all():
        yield "The fit converged" + " at every lambda" * (len(path.lambdas) > 1) + "."
    else:
        yield (
            f"WARNING: {counted((~path.converged).sum(), 'lambda')} did not converge to tol={tol:g}. "
            "See path['converged'], and raise max_iter."
        )
