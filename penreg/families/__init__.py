"""Families that take settings. `family=` accepts these objects, or a family's name."""

from penreg.families.continuous import Huber, Quantile
from penreg.families.log_linear import NegativeBinomial, Tweedie
from penreg.families.survival import FineGray

__all__ = ["FineGray", "Huber", "NegativeBinomial", "Quantile", "Tweedie"]
