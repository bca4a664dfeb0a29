"""What a summary says: its facts, its tables, and the notes under them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from penreg import checks
from penreg.design import Design, FormulaDesign
from penreg.design.variables import MISSING_LEVEL, MissingIndicator, Numeric
from penreg.explain import effects as variables
from penreg.families.conditional import ConditionalLogit
from penreg.fitting import mfdr
from penreg.fitting.relations import lags_of
from penreg.inference.tables import why_no_effects
from penreg.problem import Problem
from penreg.results.summary_layout import Row, Summary
from penreg.results.view import View
from penreg.results.wording import candidate_name, counted, listed, method_name, number, response_name

MOST_OUTPUTS = 6
MOST_CANDIDATES = 6
LONGEST_FORMULA = 300
RULES = {
    None: "request",
    "min": "cross-validation (CV)",
    "1se": "CV, within one SE of best",
    "mfdr": "false discovery rate",
}
SCORE_LABELS = {"mae": "absolute error", "class": "error rate", "auc": "AUC"}


def summarize(view: View, max_rows: int | None) -> Summary:
    max_rows = None if max_rows is None else checks.integer("max_rows", max_rows, at_least=1)
    about, shaped = view.about, bool(view.about.design.shaped)
    terms, term_notes = variables.table(view, max_rows) if shaped else _terms(view, max_rows)
    candidates, candidate_notes = _candidates(view)
    coefficients, coefficient_notes = ([], []) if shaped else _coefficients(view, max_rows)
    formula = re.sub(r"\s*\n\s*", " ", about.design.formula or "").strip()
    notes = [f"Formula: {formula[:LONGEST_FORMULA]}{' ...' * (len(formula) > LONGEST_FORMULA)}"] * bool(
        formula
    )
    return Summary(
        f"Penalized {about.family.title} regression",
        (_model_facts(view), _statistics(view)),
        [table for table in (candidates, terms, coefficients) if len(table) > 1],
        [*notes, *candidate_notes, *term_notes, *coefficient_notes, *general_notes(view)],
    )


def _model_facts(view: View) -> list[Row]:
    about, curve = view.about, view.fit.curve
    (fit, position), family = view.place, about.family
    facts: list[Row] = []
    if about.outputs > 1 and about.classes is None:
        facts.append(("Responses:", listed(about.response_names, 3)))
    else:
        facts.append(("Response:", response_name(about)))
    if about.classes is not None and family.multiclass:
        facts.append(("Classes:", str(len(about.classes))))
    elif about.classes is not None and len(about.response_names) == 1:
        facts.append(("Modelled class:", f"{about.classes[1]} (against {about.classes[0]})"))
    facts += [
        ("Family:", f"{family.name}, {family.detail}"),
        ("Penalty:", method_name(fit) + _on_groups(about.problem)),
        ("Lambda:", f"{view.lambda_:.4g}"),
        ("Chosen by:", RULES.get(view.rule) or f"least {str(view.rule).upper()}"),
    ]
    if curve and fit is view.fit and np.isfinite(curve.mean[position]):
        squared = curve.scoring == "deviance" and family.quadratic and not about.design.random
        label = "squared error" if squared else SCORE_LABELS.get(curve.scoring, curve.scoring)
        facts.append((f"CV {label}:", f"{number(curve.mean[position])} (SE {number(curve.se[position], 2)})"))
    facts.append(("Columns selected:", f"{fit.n_nonzero[position]:,} of {about.design.n_columns:,}"))
    return facts if view.converged else [*facts, ("Warning:", "NOT CONVERGED")]


def _statistics(view: View) -> list[Row]:
    about = view.about
    survival = about.family.survival
    facts: list[Row] = [("Observations:", f"{view.nobs:,}")]
    if survival:
        facts.append(("Events:", f"{view.fit.events:,}"))
    if about.design.strata_levels is not None:
        facts.append(("Strata:", f"{len(about.design.strata_levels):,}"))
    random, is_conditional = about.design.random, _is_conditional(view)
    absorbed = [each for each in about.design.absorbed if each.expression.label not in random]
    for title, factors in ("Absorbed:", absorbed), ("Random:", about.design.absorbed[len(absorbed) :]):
        if sizes := [f"{each.expression.label:.20} ({len(each.levels):,})" for each in factors]:
            facts.append((title, listed(sizes, 2)))
    facts.append(("Df model:", _degrees(view.df_model)))
    if not (survival or random or is_conditional):
        facts.append(("Df residuals:", _degrees(view.df_resid)))
    if random:
        facts += [(f"{name:.20} SD:", number(np.sqrt(value))) for name, value in view.variances.items()]
        if about.family.estimates_scale and not about.family.quadratic:
            facts[-1] = "Dispersion:", number(view.variances.iloc[-1])
    elif about.family.quadratic:
        facts.append(("Within R-squared:" if absorbed else "R-squared:", f"{view.rsquared:z.3f}"))
        if view.df_resid > 0:
            facts.append(("Residual SD:", number(np.sqrt(max(view.deviance, 0) / view.df_resid))))
    else:
        if not survival:
            facts.append(("Deviance:", number(view.deviance, 5)))
        facts.append(("Deviance explained:", f"{view.rsquared:z.1%}"))
    kind = "Partial log" if survival else "Conditional log" if is_conditional else "Log"
    return [
        *facts,
        (f"{kind}-likelihood:", number(view.llf, 5)),
        ("AIC:", number(view.criterion("aic"), 5)),
        ("BIC:", number(view.criterion("bic"), 5)),
    ]


def _is_conditional(view: View) -> bool:
    return view.fit.conditioned is not None or isinstance(view.about.family, ConditionalLogit)


def _degrees(value: float) -> str:
    return f"{value:z,.2f}".removesuffix(".00")


def _largest(sizes: np.ndarray, among: np.ndarray, most: int | None) -> np.ndarray:
    """All of `among` in their own order if they fit, or else the largest, first."""
    if most is None or len(among) <= most:
        return among
    return among[np.argsort(-sizes[among], kind="stable")[:most]]


def _on_groups(problem: Problem) -> str:
    if problem.groups is None:
        return ""
    return ", on groups" + f" (within={problem.within:g})" * bool(problem.within)


def _candidates(view: View) -> tuple[list[Row], list[str]]:
    candidates, winner = view.fit.candidates, view.fit.winner
    if len(candidates) < 2:
        return [], []
    losses = [(k != winner, each.curve.losses[each.position]) for k, each in enumerate(candidates)]
    rows: list[Row] = [["Candidates", "lambda", "columns", "CV score", "difference (SE)"]]
    for k in sorted(range(len(candidates)), key=losses.__getitem__)[:MOST_CANDIDATES]:
        each = candidates[k]
        behind = (
            "winner" if k == winner else "{} ({})".format(*(number(value, 2) for value in each.difference))
        )
        figures = (
            f"{each.lambdas[each.position]:.4g}",
            f"{each.size:,}",
            number(each.curve.mean[each.position]),
        )
        rows.append([candidate_name(each), *figures, behind])
    hidden = len(candidates) - MOST_CANDIDATES
    return rows, [f"Not shown: {counted(hidden, 'worse candidate')}. See candidates."] * (hidden > 0)


def _terms(view: View, most: int | None) -> tuple[list[Row], list[str]]:
    about = view.about
    if (names := about.group_names) is None:
        return [], []
    (columns, groups), noun = about.problem.members, "set" if about.sets else "term"
    values = (view.coefs[1:, 0] * about.spreads)[columns]
    chosen = np.flatnonzero(view.selected_groups[: about.n_named_groups])
    shown = _largest(np.bincount(groups, values**2), chosen, most)
    widths, used = np.bincount(groups), np.bincount(groups[values != 0], minlength=len(names))
    head = (f"{noun.capitalize()}s selected: {len(chosen):,} of {about.n_named_groups:,}", "columns")
    rows = [(names[k], f"{used[k]:,} of " * bool(about.problem.within) + f"{widths[k]:,}") for k in shown]
    hidden = len(chosen) - len(shown)
    notes = [f"Not shown: {counted(hidden, f'smaller selected {noun}')}."] if hidden else []
    if about.sets and (alone := int(view.selected_groups[about.n_named_groups :].sum())):
        notes.append(f"Also selected: {counted(alone, 'column')} in no set.")
    if about.sets and about.sets["absent"]:
        notes.append(
            f"Skipped: {counted(about.sets['absent'], 'name')} in the sets that the model has no column for."
        )
    if about.sets and about.sets["empty"]:
        notes.append(f"Skipped: {counted(about.sets['empty'], 'set')} with none of the model's columns.")
    return [head, *rows], notes


def _coefficients(view: View, most: int | None) -> tuple[list[Row], list[str]]:
    about, coefs = view.about, view.coefs
    standardized = coefs[1:] * about.spreads[:, None]
    chosen = np.flatnonzero(coefs[1:].any(axis=1))
    shown, notes = _largest(np.linalg.norm(standardized, axis=1), chosen, most), []
    if len(shown) < len(chosen):
        notes.append(
            f"Shown are the {len(shown):,} largest of {len(chosen):,} selected columns, by standardized "
            "coefficient. See params, or summary(max_rows=None)."
        )
    if about.output_labels is not None:
        head, values = list(map(str, about.output_labels[:MOST_OUTPUTS])), coefs[:, :MOST_OUTPUTS]
        if about.outputs > MOST_OUTPUTS:
            notes.append(f"Shown are the first {MOST_OUTPUTS} of the {about.outputs} columns of params.")
        cells = values[shown + 1]
    else:
        head, values = ["coef", "standardized"], coefs
        cells = np.hstack([coefs[shown + 1], standardized[shown]])
        if len(shown):
            design = about.design
            within = " within the absorbed levels" * bool(design.absorbed)
            within = ", net of what the random intercepts could explain" if design.random else within
            notes.append(
                f'"standardized" is the coefficient times the standard deviation of its column{within}.'
            )
    rows: list[Row] = [["", *head]]
    if about.design.intercept:
        rows.append(["Intercept", *map(number, values[0]), *[""] * (len(head) - values.shape[1])])
    rows += [[about.design.names[j], *map(number, row)] for j, row in zip(shown, cells, strict=True)]
    if about.family.ratio and about.output_labels is None:
        in_basis = _basis_columns(about.design)[shown]
        ratios = np.where(in_basis, "", [number(each) for each in np.exp(coefs[shown + 1, 0])]).tolist()
        column = [about.family.ratio, *[""] * about.design.intercept, *ratios]
        rows = [[*row, cell] for row, cell in zip(rows, column, strict=True)]
        if in_basis.any():
            notes.append("One column of a spline or polynomial has no ratio of its own. See contrast().")
    return rows, notes


def _basis_columns(design: Design) -> np.ndarray:
    """A mask of the columns of splines and polynomials, which cannot change one at a time."""
    found = np.zeros(design.n_columns, dtype=bool)
    if isinstance(design, FormulaDesign):
        wide = {j for j, each in enumerate(design.predictors) if isinstance(each, Numeric) and each.width > 1}
        for span, term in zip(design.terms.values(), design.layout, strict=True):
            found[span] = not wide.isdisjoint(term.variables)
    return found


MOST_CUTS = 12
MOST_SETS = 4  # of duplicates


def general_notes(view: View) -> list[str]:
    return [
        *_columns(view),
        *_duplicates(view),
        *_family(view),
        *_levels(view),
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


def _groups_of(problem: Problem, mask: np.ndarray) -> np.ndarray:
    columns, groups = problem.members
    return groups[mask[columns]]


def _columns(view: View) -> Iterator[str]:
    about, coefs = view.about, view.coefs[1:]
    problem, names = about.problem, about.design.names
    factors = np.ones(len(names)) if problem.factors is None else problem.factors
    selected, constant, excluded = coefs.any(axis=1), about.spreads == 0, np.isinf(factors)
    within = " within the absorbed factors" * (len(about.design.absorbed) > len(about.design.random))
    within = " within the sets" if isinstance(about.family, ConditionalLogit) else within
    kinds = {"Unpenalized": factors == 0, "Kept out": excluded, f"Constant{within}, so left out": constant}
    if about.design.shaped:  # its table of variables says which are not selected
        pass
    elif about.group_names is None or problem.within:
        kinds = {"Not selected": ~(selected | constant | excluded)} | kinds
    elif len(left := np.setdiff1d(_groups_of(problem, ~excluded), np.flatnonzero(view.selected_groups))):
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
    if related.imputations:
        yield (
            f"The data are {related.imputations:,} imputed tables, fitted together."
            + " A row's copies share a fold." * bool(view.fit.curve)
        )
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


def _levels(view: View) -> Iterator[str]:
    about = view.about
    if about.design.random:
        method = "maximum likelihood" + ", with Laplace's approximation" * (not about.family.quadratic)
        yield f"The variances are estimated at each lambda by {method}."
        if view.fit.curve and view.fit.curve.scoring == "deviance":
            yield "The CV deviance integrates out the effect of each level that a fold holds out whole."
    if (unit := view.fit.conditioned) is not None:
        label = about.design.absorbed[unit].expression.label
        yield f"{label} has few rows to a level, so the likelihood is conditional on each level's cases."
    if isinstance(about.family, ConditionalLogit):
        yield "A prediction is the odds relative to a row of the same set whose predictors are all 0."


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
        first = " or no earlier row" * any(name in row_counts.missing for name in lags_of(design))
        yield f"Dropped {counted(row_counts.incomplete, 'row')} with missing values{first}, in {where}."
    if _was_filled(design):
        yield (
            "A missing number was filled with its column's median, and marked in a column of its own. A "
            "missing level counts as a level. Effects and tests use only the complete rows."
        )
    if (aside := row_counts.used - view.fit.n_rows) and isinstance(about.family, ConditionalLogit):
        yield f"Set aside {counted(aside, 'row')} whose set has only cases or only controls."
    elif aside and design.absorbed:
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


def _was_filled(design: Design) -> bool:
    if not isinstance(design, FormulaDesign):
        return bool(getattr(design, "indicated", None))
    return any(
        isinstance(each, MissingIndicator) or MISSING_LEVEL in getattr(each, "levels", ())
        for each in design.predictors
    )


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
            cause = ", as it does where its rows separate" * view.about.family.separates
            count = counted(unscored.sum(), "lambda")
            yield f"A fold's path ended sooner{cause}, so CV has no score at {count}."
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
