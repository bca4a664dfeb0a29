"""Effects, joint tests and contrasts, as labelled tables."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from penreg import checks
from penreg.design import Design, listing
from penreg.inference.effects import (
    Estimate,
    JointTest,
    estimates,
    joint_test,
)
from penreg.inference.unpenalized import Unpenalized
from penreg.results.analysis import analysed, qvalues
from penreg.results.contrasts import differences
from penreg.results.view import View


def effects(view: View, terms: Any, level: float, cluster: Any, progress: Any) -> pd.DataFrame:
    level = checks.number("level", level, above=0, below=1)
    with analysed(view, "effects()", cluster, progress) as analysis:
        design, curves = analysis.design, analysis.curves
        asked = _named(design, terms)
        wanted = [j for j in asked if analysis.term_of[j] not in curves]
        if len(wanted) < len(asked) and (terms is not None or not wanted):
            named = listing(dict.fromkeys(term for term in analysis.term_of[asked] if term in curves))
            raise ValueError(f"A curve has no single effect: {named}. Use contrast() or test_terms().")
        by_term, used = defaultdict(list), {}
        found: dict[int, Estimate] = {}
        for j in wanted:
            by_term[analysis.term_of[j]].append(j)
        for (term, own), fit in zip(
            by_term.items(), analysis.models([[each] for each in by_term]), strict=True
        ):
            columns = np.array(design.terms[term])
            weights = (np.array(own)[:, None] == columns) - analysis.level_shares(columns)
            found |= dict(zip(own, estimates(fit, columns, weights), strict=True))
            if terms is not None and isinstance(fit, Unpenalized):
                used[term] = ", ".join(design.names[j] for j in np.setdiff1d(fit.columns, columns))
    table = analysis.table([found[j] for j in wanted], pd.Index([design.names[j] for j in wanted]), level)
    table.attrs |= {"controls": used} if terms is not None else {}
    return table


def drawn(view: View, terms: Any, level: float, cluster: Any) -> pd.DataFrame:
    """The table for a forest plot."""
    if not isinstance(terms, pd.DataFrame):
        return effects(view, terms, level, cluster, "auto")
    if cluster is not None or level not in (0.95, terms.attrs.get("level")):
        raise ValueError("A table is drawn as it is. Give level and cluster to the method that makes it.")
    return terms


def test_terms(view: View, terms: Any, cluster: Any, progress: Any) -> pd.DataFrame:
    with analysed(view, "test_terms()", cluster, progress) as analysis:
        spans, wanted = analysis.design.terms, _named(analysis.design, terms)
        labels = list(dict.fromkeys(analysis.term_of[wanted]))
        fits = analysis.models([[each] for each in labels])
        found = [joint_test(fit, np.array(spans[each])) for each, fit in zip(labels, fits, strict=True)]
    table = pd.DataFrame([each[:3] for each in found], pd.Index(labels), JointTest._fields[:3], dtype=float)
    return analysis.explained(table.assign(qvalue=qvalues(table["pvalue"].to_numpy())), found)


def contrast(view: View, a: Any, b: Any, level: float, cluster: Any) -> pd.DataFrame:
    level = checks.number("level", level, above=0, below=1)
    with analysed(view, "contrast()", cluster, False) as analysis:
        index, columns, weights, known = differences(analysis.design, analysis.observations, a, b)
        by_terms = defaultdict(list)
        for k, row in enumerate(weights):
            by_terms[tuple(dict.fromkeys(analysis.term_of[columns[row != 0]]))].append(k)
        found = dict.fromkeys(by_terms.pop((), []), Estimate(0.0, 0.0, np.inf))
        for rows, fit in zip(by_terms.values(), analysis.models(list(by_terms)), strict=True):
            found |= dict(zip(rows, estimates(fit, columns, weights[rows]), strict=True))
    shifted = [found[k]._replace(value=found[k].value + offset) for k, offset in enumerate(known)]
    return analysis.table(shifted, index, level)


def _named(design: Design, terms: Any) -> list[int]:
    if terms is None:
        return list(range(design.n_columns))
    keys = [terms] if isinstance(terms, str) or not np.iterable(terms) else list(terms)
    if any(isinstance(key, str) and key == "Intercept" and key not in design.names for key in keys):
        raise ValueError("The intercept is not an effect, and has no interval here. Name terms or columns.")
    return list(dict.fromkeys(j for key in keys for j in design.columns_of(key)))
