"""The names that penreg takes from Patsy and that Patsy does not publish. No other module imports them."""

from __future__ import annotations

from typing import Any

from patsy.redundancy import pick_contrasts_for_term
from patsy.tokens import pretty_untokenize

__all__ = ["pick_contrasts_for_term", "pretty_untokenize", "stateful_class"]


def stateful_class(function: Any) -> Any:
    """Return the class behind a function that `patsy.stateful_transform` made, or None."""
    return getattr(function, "__patsy_stateful_transform__", None)
