"""The table of families, and their plain-data form in saved fits."""

from __future__ import annotations

from typing import Any

from penreg import checks
from penreg.families import adapter
from penreg.families.base import Family
from penreg.families.binomial import Binomial
from penreg.families.cox import Cox
from penreg.families.gaussian import Gaussian
from penreg.families.log_linear import Gamma, Poisson
from penreg.families.multinomial import Multinomial

FAMILIES: dict[str, type[Family]] = {
    kind.name: kind for kind in (Gaussian, Binomial, Poisson, Gamma, Multinomial, Cox)
}


def checked_family(family: Any, ties: str | None) -> Family:
    """The family that the `family` and `ties` options name."""
    if ties is not None:
        if family != "cox":
            raise ValueError('ties applies only to family="cox"; leave it out.')
        return Cox(checks.choice("ties", ties, ("efron", "breslow")))
    if isinstance(family, str):
        return FAMILIES[checks.choice("family", family, FAMILIES)]()
    from statsmodels.genmod import families

    if not isinstance(family, families.Family):
        raise TypeError(
            f"family must be one of {', '.join(map(repr, FAMILIES))}, or a statsmodels family object such as "
            f"sm.families.Tweedie(); got {family!r}."
        )
    own = FAMILIES.get(type(family).__name__.lower())
    if (
        own
        and type(family.link).__name__.lower() == own.link
        and type(family).__module__.startswith("statsmodels")
    ):
        return own()
    return adapter.adapt(family)


def family_to_record(family: Family) -> dict[str, Any]:
    return {
        "name": "statsmodels" if isinstance(family, adapter.Adapted) else family.name,
        **family.settings(),
    }


def family_from_record(record: dict[str, Any]) -> Family:
    settings = dict(record)
    name = checks.choice("The family's name", settings.pop("name"), [*FAMILIES, "statsmodels"])
    return adapter.from_settings(**settings) if name == "statsmodels" else FAMILIES[name](**settings)
