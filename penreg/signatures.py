"""Spells out the shared options in each function that takes them, for `help()` and editors."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from penreg.options import DEFAULTS, DESCRIPTIONS

Function = TypeVar("Function", bound=Callable[..., Any])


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
