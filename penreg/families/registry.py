"""The table of families, and their plain-data form in saved fits."""

from __future__ import annotations

from typing import Any

from penreg import checks
from penreg.families import adapter
from penreg.families.base import Family
from penreg.families.classes import Binomial, Multinomial, Ordinal
from penreg.families.conditional import ConditionalLogit
from penreg.families.continuous import Gaussian, Huber, Quantile
from penreg.families.log_linear import Gamma, NegativeBinomial, Poisson, Tweedie
from penreg.families.survival import Cox, FineGray
from penreg.messages import nearest

FAMILIES: dict[str, type[Family]] = {
    kind.name: kind
    for kind in (
        Gaussian,
        Huber,
        Quantile,
        Binomial,
        Multinomial,
        Ordinal,
        Poisson,
        NegativeBinomial,
        Gamma,
        Tweedie,
        Cox,
        FineGray,
        ConditionalLogit,
    )
}
# The statsmodels families that, with the same link, are fitted as penreg's own.
SAME_AS_OWN = {kind.name: kind for kind in (Gaussian, Binomial, Poisson, Gamma)}


def checked_family(family: Any, ties: str | None) -> Family:
    """The family that the `family` and `ties` options name."""
    if ties is not None:
        if not isinstance(own := checked_family(family, None), Cox):
            raise ValueError('ties applies only to family="cox" and FineGray; leave it out.')
        return own.having(ties=checks.choice("ties", ties, ("efron", "breslow")))
    if isinstance(family, Family):
        return family
    if family is FineGray or (isinstance(family, str) and nearest(family, [FineGray.name])):
        raise ValueError("Say which status to model, as in family=penreg.families.FineGray(cause=1).")
    if isinstance(family, type) and issubclass(family, Family):
        raise TypeError(f"family must be an object, not its class. Write {family.__name__}().")
    names = [name for name in FAMILIES if name not in (FineGray.name, ConditionalLogit.name)]
    if isinstance(family, str):
        return FAMILIES[checks.choice("family", family, names)]()
    from statsmodels.genmod import families

    if not isinstance(family, families.Family):
        raise TypeError(
            f"family must be one of {', '.join(map(repr, names))}, an object from penreg.families, or a "
            f"statsmodels family object such as sm.families.Tweedie(); got {family!r}."
        )
    same = SAME_AS_OWN.get(type(family).__name__.lower())
    if (
        same
        and type(family.link).__name__.lower() == same.link
        and type(family).__module__.startswith("statsmodels")
    ):
        return same()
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
