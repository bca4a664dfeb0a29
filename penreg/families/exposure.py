"""Which families take an offset for the logarithm of an exposure."""

from penreg.families.base import Family


def offset_is_exposure(family: Family) -> bool:
    """Whether the mean is a rate times the exponential of the offset."""
    return family.link == "log" and family.labels is None and not family.survival
