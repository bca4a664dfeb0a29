"""A design's linear predictor as SQL. Importing this loads sqlglot."""

from penreg.design.sql.predictor import LinearPredictor
from penreg.design.sql.syntax import DIALECTS, Dialect, Sql, case, total

__all__ = ["DIALECTS", "Dialect", "LinearPredictor", "Sql", "case", "total"]
