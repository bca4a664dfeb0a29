"""What a summary says: its facts and tables."""

from __future__ import annotations

import re

import numpy as np

from penreg import checks
from penreg.design import Design, FormulaDesign
from penreg.design.variables import Numeric
from penreg.explain import effects as variables
from penreg.results.summary.layout import Row, Summary
from penreg.results.summary.notes import general_notes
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
        ("Penalty:", method_name(fit) + ", on groups" * (about.group_names is not None)),
        ("Lambda:", f"{view.lambda_:.4g}"),
        ("Chosen by:", RULES.get(view.rule) or f"least {str(view.rule).upper()}"),
    ]
    if curve and fit is view.fit and np.isfinite(curve.mean[position]):
        squared = curve.scoring == "deviance" and family.quadratic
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
    if absorbed := about.design.absorbed:
        sizes = [f"{each.expression.label:.20} ({len(each.levels):,})" for each in absorbed]
        facts.append(("Absorbed:", listed(sizes, 2)))
    facts.append(("Df model:", _degrees(view.df_model)))
    if not survival:
        facts.append(("Df residuals:", _degrees(view.df_resid)))
    if about.family.quadratic:
        facts.append(("Within R-squared:" if absorbed else "R-squared:", f"{view.rsquared:z.3f}"))
        if view.df_resid > 0:
            facts.append(("Residual SD:", number(np.sqrt(max(view.deviance, 0) / view.df_resid))))
    else:
        if not survival:
            facts.append(("Deviance:", number(view.deviance, 5)))
        facts.append(("Deviance explained:", f"{view.rsquared:z.1%}"))
    return [
        *facts,
        ("Partial log-likelihood:" if survival else "Log-likelihood:", number(view.llf, 5)),
        ("AIC:", number(view.criterion("aic"), 5)),
        ("BIC:", number(view.criterion("bic"), 5)),
    ]


def _degrees(value: float) -> str:
    return f"{value:z,.2f}".removesuffix(".00")


def _largest(sizes: np.ndarray, among: np.ndarray, most: int | None) -> np.ndarray:
    """All of `among` in their own order if they fit, or else the largest, first."""
    if most is None or len(among) <= most:
        return among
    return among[np.argsort(-sizes[among], kind="stable")[:most]]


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
    groups, names = about.problem.groups, about.group_names
    if groups is None or names is None:
        return [], []
    values = view.coefs[1:, 0]
    chosen = np.unique(groups[values != 0])
    shown = _largest(np.bincount(groups, (values * about.spreads) ** 2), chosen, most)
    widths = np.bincount(groups)
    head = (f"Terms selected: {len(chosen):,} of {len(names):,}", "columns")
    hidden = len(chosen) - len(shown)
    notes = [f"Not shown: {counted(hidden, 'smaller selected term')}."] if hidden else []
    return [head, *((names[group], f"{widths[group]:,}") for group in shown)], notes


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
            notes.append('"standardized" is the coefficient times the standard deviation of its column.')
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
