"""Words and numbers that the summary and the plots share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields

from penreg.fitting.fit import Candidate, Fit
from penreg.penalties import Penalty
from penreg.results.description import Description


def printable(name: object) -> str:
    """A name on one line, with any control characters spelt out."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(name))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[object], most: int = 8) -> str:
    return ", ".join(map(str, names[:most])) + f" and {len(names) - most:,} more" * (len(names) > most)


def number(value: float, digits: int = 4) -> str:
    """At least `digits` significant ones, with no exponent at everyday sizes."""
    if 10 ** (digits - 1) <= abs(value) < 1e7:
        return f"{value:.0f}"
    return f"{value:#.{digits}g}".rstrip(".") if value else "0"


def penalty_name(penalty: Penalty) -> str:
    """Such as "MCP(r=2)". A setting that is switched off is left out."""
    settings = {field.name: getattr(penalty, field.name) for field in fields(penalty)}
    implied = [("l1_ratio", 1)] * (len(settings) > 1)  # the elastic net's only setting is always shown
    shown = [
        f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in settings.items()
        if value is not False and (name, value) not in implied
    ]
    return type(penalty).__name__ + (f"({', '.join(shown)})" if shown else "")


def method_name(fit: Fit) -> str:
    """The penalty, and whether it is adaptive or relaxed."""
    relaxed = "" if fit.gamma is None else f", relaxed (gamma={fit.gamma:g})"
    return "adaptive " * fit.plan.adaptive + penalty_name(fit.problem.penalty) + relaxed


def candidate_name(candidate: Candidate, with_penalty: bool = True) -> str:
    settings = [] if candidate.within is None else [f"within={candidate.within:g}"]
    settings += [] if candidate.gamma is None else [f"gamma={candidate.gamma:g}"]
    return ", ".join([penalty_name(candidate.penalty)] * (with_penalty or not settings) + settings)


def response_name(about: Description) -> str:
    names = ", ".join(map(str, about.response_names))
    if about.classes is not None and len(about.response_names) > 1:
        return f"cbind({names})"
    return f"Surv({names})" if about.family.survival else names


def modelled_name(about: Description) -> str:
    """The response; and for two classes that are not 0 and 1, the one whose probability is modelled."""
    if about.classes in (None, (0, 1)) or about.family.multiclass:
        return response_name(about)
    return f"{response_name(about)} = {(about.classes or ())[1]}"
