"""The penalties: immutable objects with a value, a derivative and a proximal map."""

from penreg.penalties.base import Penalty
from penreg.penalties.heaviside import Heaviside
from penreg.penalties.piecewise import MCP, SCAD, ElasticNet, Lasso, Ridge

__all__ = ["MCP", "SCAD", "ElasticNet", "Heaviside", "Lasso", "Penalty", "Ridge"]
