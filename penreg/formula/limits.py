"""Sizes past which a formula is refused, before the memory is taken."""

from numbers import Real
from typing import Any

MAX_TERMS = 1_000_000
MAX_COLUMNS = 2_000_000
MAX_STORED_NUMBERS = 2_000_000_000
MAX_FACTORS_IN_TERM = 8  # choosing a term's contrasts visits every subset of its categorical factors
MAX_CONTRAST_LEVELS = 2_000  # contrasts other than Treatment are dense, levels by levels
MAX_PARTITIONED_LEVELS = 100_000  # of a factor in Dask data, whose counts travel from every partition
MAX_BASIS_COLUMNS = 1_000  # also the most lags in one term
MAX_PAIRED = 500  # variables under pairs(): every fold scores all their pairs
MAX_SEQUENCE = 1_000_000  # values in a:b or seq(), and intervals in cut()


def check_size(count: int, limit: int, what: str) -> None:
    """Refuse a formula that needs more than `limit` of something."""
    if count > limit:
        amount = f"{count:,}" if count < 10**15 else "over 10^15"
        raise ValueError(
            f"The formula needs {amount} {what}, and the limit is {limit:,}. "
            "Use fewer columns, fewer levels or a lower order of interaction."
        )


def check_matrix(n_rows: int, n_columns: int) -> None:
    """Refuse a dense matrix that is too large."""
    check_size(n_columns, MAX_COLUMNS, "or more columns")
    check_size(n_rows * n_columns, MAX_STORED_NUMBERS, "or more numbers in its design")


def whole_number(name: str, value: Any, least: int, most: int = MAX_BASIS_COLUMNS) -> int:
    """Return an argument of a formula's function, in which 3.0 is as good as 3."""
    if type(value) is int and least <= value <= most:
        return value
    if not isinstance(value, Real) or not least <= float(value) <= most or float(value) % 1:
        raise ValueError(f"{name} must be a whole number from {least} to {most}")
    return int(float(value))
