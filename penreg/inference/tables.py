"""Effects, joint tests and contrasts, as labelled tables."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from penreg import checks
from penreg.design import Design, listing
from penreg.inference.contrasts import differences
from penreg.inference.double_selection import qvalues, term_models
from penreg.inference.effects import Estimate, JointTest, estimates, joint_test
from penreg.inference.unpenalized import Unpenalized
from penreg.results.view import View


def effects(view: View, terms: Any, level: float, cluster: Any, progress: Any) -> pd.DataFrame:
    level = checks.number("level", level, above=0, below=1)
    with term_models(view, "effects()", cluster, progress) as models:
        design, curves = models.design, models.curves
        asked = _named(design, terms)
        wanted = [j for j in asked if models.term_of[j] not in curves]
        if len(wanted) < len(asked) and (terms is not None or not wanted):
            named = listing(dict.fromkeys(term for term in models.term_of[asked] if term in curves))
            raise ValueError(f"A curve has no single effect: {named}. Use contrast() or test_terms().")
        by_term, controls = defaultdict(list), {}
        found: dict[int, Estimate] = {}
        for j in wanted:
            by_term[models.term_of[j]].append(j)
        for (term, own), fit in zip(by_term.items(), models.fits([[each] for each in by_term]), strict=True):
            columns = np.array(design.terms[term])
            weights = (np.array(own)[:, None] == columns) - models.level_shares(columns)
            found |= dict(zip(own, estimates(fit, columns, weights), strict=True))
            if terms is not None and isinstance(fit, Unpenalized):
                controls[term] = [design.names[j] for j in np.setdiff1d(fit.columns, columns)]
    table = models.table([found[j] for j in wanted], pd.Index([design.names[j] for j in wanted]), level)
    if terms is not None:
        table.attrs["controls"] = controls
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
        spans, wanted = models.design.terms, _named(models.design, terms)
        labels = list(dict.fromkeys(models.term_of[wanted]))
        fits = models.fits([[each] for each in labels])
        found = [joint_test(fit, np.array(spans[each])) for each, fit in zip(labels, fits, strict=True)]
    table = pd.DataFrame(found, pd.Index(labels), JointTest._fields)
    table = table[["statistic", "df", "df_denom", "pvalue"]].astype(float)
    return models.with_reasons(table.assign(qvalue=qvalues(table["pvalue"].to_numpy())), found)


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


def _named(design: Design, terms: Any) -> list[int]:
    if terms is None:
        return list(range(design.n_columns))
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
