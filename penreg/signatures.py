"""Spells out the shared options in each function that takes them, for `help()` and editors."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from penreg.options import DEFAULTS

Function = TypeVar("Function", bound=Callable[..., Any])

DESCRIPTIONS = """\
family : str or family object, default "gaussian"
    Also "huber", "quantile", "binomial", "multinomial", "ordinal", "poisson", "negative_binomial",
    "gamma" (log link), "tweedie" or "cox"; an object from `penreg.families`, such as ``FineGray(1)``;
    or a statsmodels family. A response with two levels models its second.
weights : str or array_like, optional
    A column's name, or a relative weight for each row.
offset : str or array_like, optional
    A column's name, or a value for each row, added to the linear predictor.
freq_weights : str or array_like, optional
    A whole number for each row, which then stands for that many: in errors, criteria and folds too.
cluster : str, array_like, a pair of those, or False, optional
    Rows with one label are dependent: errors allow for it, and folds keep them together. Two give two-way
    errors. By default it is taken from `cv_groups`, ``(1 | g)``, matched sets, a lag's ``by`` or the
    absorbed unit. False says that the rows are independent.
time : str or array_like, optional
    Periods or dates. ``lag`` counts these periods, and folds only ever predict later rows.
penalty_factor : dict or array_like, optional
    ``{term or column: factor}``, or one for each column. 0 leaves it unpenalized; inf keeps it out.
standardize : bool
    Penalize the coefficients of standardized columns. Results are in the data's units either way.
missing : {"drop", "raise", "impute"}
    What to do with incomplete rows. "impute" keeps those that lack only predictors: a number takes
    the training median and gains an indicator, and a factor gains a level.
bounds : dict or (low, high), optional
    ``{term or column: (low, high)}`` in the data's units, or one pair for all. None is open.
    Each pair must contain zero.
groups : "terms", dict or array_like, optional
    Select each term whole; or ``{name: [columns or terms]}``; or a label for each column. Named sets may
    overlap, and their names that the model lacks are skipped. A column in no set stands alone.
within : float or list of float, default 0.0
    From 0, which selects groups whole, to 1, which ignores them. Between, it selects groups and the columns
    inside them (the sparse-group penalty). Given a list, `fit` cross-validates every candidate.
ties : {"efron", "breslow"}, optional
    For Cox and Fine-Gray; Efron's rule by default.
rescale : bool, default True
    Outside the gaussian family, measure MCP's and SCAD's concavity against the loss's curvature.
coding : {"treatment", "levels"}, default "treatment"
    "levels" gives each level of a formula's factors a column, with no reference, all on one scale."""


def shows_options(**defaults: Any) -> Callable[[Function], Function]:
    """Replace `**options`, in a function's signature and docstring, with the options themselves."""

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        shared = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
            for name, default in {**DEFAULTS, **defaults}.items()
        ]
        function.__dict__["__signature__"] = signature.replace(parameters=own + shared)
        text = inspect.cleandoc(function.__doc__ or "")
        function.__doc__ = text.replace("**options", DESCRIPTIONS)
        return function

    return decorate
