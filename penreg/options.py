"""A model's options, and how they become the solver's problem."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict

import numpy as np
import pandas as pd

from penreg import checks
from penreg.design import Design, suggestion
from penreg.families.base import Family
from penreg.grouping import Grouping, labelled, named_sets, whole_terms
from penreg.penalties import Penalty
from penreg.problem import Problem

MOST_IN_A_GROUP = 2000


class Options(TypedDict, total=False):
    family: Any
    weights: Any
    offset: Any
    freq_weights: Any
    cluster: Any
    time: Any
    penalty_factor: Any
    standardize: bool
    missing: Literal["drop", "raise", "impute"]
    bounds: Any
    groups: Any
    within: float | Sequence[float]
    ties: Literal["efron", "breslow"] | None
    rescale: bool
    coding: Literal["treatment", "levels"]


DEFAULTS: Options = {
    "family": "gaussian",
    "weights": None,
    "offset": None,
    "freq_weights": None,
    "cluster": None,
    "time": None,
    "penalty_factor": None,
    "standardize": True,
    "missing": "drop",
    "bounds": None,
    "groups": None,
    "within": 0.0,
    "ties": None,
    "rescale": True,
    "coding": "treatment",
}

FIT_ARGUMENTS = (
    *("lambda_", "lambdas", "n_lambdas", "lambda_min_ratio", "max_df"),
    *("cv", "cv_groups", "cv_repeats", "scoring", "select", "random_state"),
    *("swaps", "relax", "adaptive", "tol", "max_iter", "n_jobs", "progress"),
)
ELSEWHERE = {  # other libraries' names
    "exposure": " Give its logarithm as an offset, as in y ~ x + offset(log(years)).",
    "alpha": " For glmnet's, use l1_ratio; for scikit-learn's, .fit(lambda_=...).",
    "gamma": " The concavity of MCP and SCAD is r.",
}


def with_defaults(options: Mapping[str, Any], **defaults: Any) -> Any:
    for name in options:
        if name in FIT_ARGUMENTS:
            raise TypeError(
                f"{name} is an argument of fit(), not an option of the model: write .fit({name}=...)."
            )
        if name not in DEFAULTS:
            hint = ELSEWHERE.get(name) or suggestion(name, DEFAULTS)
            raise TypeError(f"There is no option {name!r}.{hint}")
    return {**DEFAULTS, **defaults, **options}


def make_problem(
    options: Options,
    penalty: Penalty,
    design: Design,
    family: Family,
    outputs: int,
    grouping: Grouping | None = None,
) -> Problem:
    """With whole groups. `grouping` is that of the options, if it has been read already."""
    grouping = grouping or read_groups(options["groups"], design)
    groups = grouping.codes if grouping else None
    problem = Problem(
        penalty,
        design.intercept,
        design.intercept or not family.intercept,
        checks.flag("standardize", options["standardize"]),
        checks.flag("rescale", options["rescale"]),
        _with_pilot_factors(_factors(options["penalty_factor"], design), design, groups),
        _with_signs(_bounds(options["bounds"], design), design, outputs),
        groups,
        scale_groups=design.scale_groups,
        absorbs=bool(design.absorbed),
        data_driven=design.data_driven,
        overlaps=grouping.overlaps if grouping else None,
    )
    _check_blocks(problem, design, outputs)
    return problem


def check_suits_search(options: Options, design: Design) -> None:
    """Each fold makes its own columns for ``s()``, ``pairs()`` and ``fuse()``, so options must go by term."""
    reason = "since the fit makes the columns of s(), pairs() and fuse()"
    if not isinstance(options["groups"], str | None):
        raise ValueError(f'groups can only be "terms" here, {reason}.')
    shaped = {column for label in design.shaped for column in design.terms[label]}
    for name, given in {"penalty_factor": options["penalty_factor"], "bounds": options["bounds"]}.items():
        if given is not None and not _is_named(given, design):
            raise ValueError(f"{name} must be a dict by term here, {reason}.")
        for key in () if given is None else given.keys():
            if str(key).startswith(tuple(f"{label}[" for label in design.shaped)):
                raise ValueError(f"{name} cannot name the column {key!r}, {reason}. Name its term.")
    bounds = _bounds(options["bounds"], design)
    if bounds is not None and np.isfinite(bounds[:, list(shaped)]).any():
        raise ValueError("bounds cannot hold a term of s() or fuse(). Give that term monotone= instead.")


def _with_pilot_factors(given: Any, design: Design, groups: np.ndarray | None) -> np.ndarray | None:
    if design.penalty_factors is None:
        return given
    own = design.penalty_factors
    if groups is not None:  # a group has one factor
        own = (np.bincount(groups, own) / np.bincount(groups))[groups]
    return own if given is None else np.where(np.isinf(given) | (given == 0), 1.0, own) * given


def _with_signs(bounds: np.ndarray | None, design: Design, outputs: int) -> np.ndarray | None:
    if (signs := design.signs) is None:
        return bounds
    if outputs > 1:
        raise ValueError("monotone= needs a single response, and not several or classes. Leave it out.")
    return np.where([signs > 0, signs < 0], 0.0, [[-np.inf], [np.inf]] if bounds is None else bounds)


def _by_name(
    name: str, given: Any, design: Design, values: np.ndarray, read: Callable[[str, Any], Any]
) -> np.ndarray:
    """Fill in `values`, whose last axis is the columns. A column's own entry overrides its term's."""
    try:
        entries = [(design.columns_of(key), key, value) for key, value in given.items()]
    except (ValueError, TypeError) as error:
        raise type(error)(f"{name}: {error}") from None
    for columns, key, value in sorted(entries, key=lambda entry: -len(entry[0])):
        values[..., columns] = read(f"{name}[{key!r}]", value)
    return values


def _is_named(given: Any, design: Design) -> bool:
    """A Series numbered by integers is read in order, unless those are the columns' own names."""
    if isinstance(given, pd.Series):
        return given.index.dtype.kind not in "iu" or set(map(str, given.index)) <= set(design.names)
    return isinstance(given, Mapping)


def _per_column(name: str, given: Any, design: Design, alternative: str) -> np.ndarray:
    values = design.per_column(np.asarray(given))
    if values.shape != (design.n_columns,):
        error = ValueError if values.ndim else TypeError
        raise error(
            f"{name} must be {alternative}, or have one entry for each of the {design.n_columns} columns "
            f"(not counting the intercept); got {values.shape if values.ndim else repr(given)}."
        )
    return values


def _factors(given: Any, design: Design) -> np.ndarray | None:
    if given is None:
        return None
    if _is_named(given, design):
        return _by_name("penalty_factor", given, design, np.ones(design.n_columns), _factor)
    values = _per_column("penalty_factor", given, design, "a dict")
    if values.dtype.kind not in "fiub":
        raise TypeError("penalty_factor must hold numbers.")
    if not (values >= 0).all():
        wrong = int(np.argmin(values >= 0))
        _factor(f"penalty_factor for {design.names[wrong]!r}", values[wrong])
    return values.astype(float)


def _factor(name: str, value: Any) -> float:
    return np.inf if np.array_equal(value, np.inf) else checks.number(name, value, at_least=0)


def _bounds(given: Any, design: Design) -> np.ndarray | None:
    if given is None:
        return None
    values = np.repeat([[-np.inf], [np.inf]], design.n_columns, axis=1)
    if isinstance(given, Mapping):
        return _by_name("bounds", given, design, values, _pair)
    values[:] = _pair("bounds", given)
    return values


def _pair(name: str, pair: Any) -> np.ndarray:
    if isinstance(pair, str) or not hasattr(pair, "__len__") or len(pair) != 2:
        raise TypeError(f"{name} must be a pair (low, high), with None for an open side; got {pair!r}.")
    low, high = (
        limit if value is None or np.array_equal(value, limit) else checks.number(name, value)
        for value, limit in zip(pair, (-np.inf, np.inf), strict=True)
    )
    if not low <= 0 <= high:
        raise ValueError(f"{name} must contain zero, where every path starts; got ({low:g}, {high:g}).")
    return np.array([[low], [high]])


def read_groups(given: Any, design: Design) -> Grouping | None:
    if given is None:
        return None
    if isinstance(given, str):
        return whole_terms(given, design)
    if isinstance(given, pd.Series) and len(given) and given.map(pd.api.types.is_list_like).all():
        given = given.to_dict()  # as from groupby("set")["gene"].agg(list)
    if isinstance(given, Mapping):
        return named_sets(given, design)
    if isinstance(given, pd.Series) and _is_named(given, design):
        given = given.rename(str)
        by_variable = (
            design.formula is None and not given.index.isin(design.names[len(design.variables) :]).any()
        )
        given = given.reindex(design.names[: len(design.variables)] if by_variable else design.names)
    return labelled(_per_column("groups", given, design, '"terms", a dict of sets'), design)


def checked_within(values: Sequence[Any], grouping: Grouping | None) -> list[float]:
    shares = list(dict.fromkeys(checks.number("within", each, at_least=0, at_most=1) for each in values))
    if any(shares) and grouping is None:
        raise ValueError("within selects columns inside their groups, so it needs groups=.")
    return shares


def _check_blocks(problem: Problem, design: Design, outputs: int) -> None:
    """Refuse what has no meaning for coefficients that are selected together."""
    if problem.groups is None and outputs == 1:
        return
    together = np.full(design.n_columns, True)
    if problem.groups is not None:
        columns, labels = problem.members
        sizes = np.bincount(labels)[labels]
        together = np.bincount(columns, sizes) > 1
        if outputs > 1:
            raise ValueError(
                "groups needs a single response: with several, a column's coefficients are already a group."
            )
        if not problem.standardize:
            raise ValueError(
                "groups act on standardized columns, so they cannot be used with standardize=False."
            )
        if sizes.max(initial=0) > MOST_IN_A_GROUP:
            name = design.names[columns[np.argmax(sizes)]]
            raise ValueError(
                f"The group of {name!r} has {sizes.max():,} columns, and the limit is {MOST_IN_A_GROUP:,}. "
                "Split it or leave it out of groups=, or merge rare levels."
            )
        if problem.factors is not None:
            leaders = columns[np.unique(labels, return_index=True)[1][labels]]
            if (differs := problem.factors[columns] != problem.factors[leaders]).any():
                name = design.names[columns[np.argmax(differs)]]
                raise ValueError(
                    f"penalty_factor must be the same within a group, but that of {name!r} differs."
                )
    if together.any() and problem.penalty._shape.kink == 0:
        raise ValueError(
            f"{type(problem.penalty).__name__} acts on single coefficients, so it cannot be used with "
            "groups, several responses or a multinomial one."
        )
    if problem.bounds is not None and (bounded := together & np.isfinite(problem.bounds).any(axis=0)).any():
        raise ValueError(
            f"bounds cannot hold {design.names[np.argmax(bounded)]!r}, whose coefficients are selected "
            "together with others (in a group, or for several responses or classes). Leave out those bounds."
        )
