"""Sizes past which a formula is refused, before the memory is taken."""

MAX_TERMS = 1_000_000
MAX_COLUMNS = 2_000_000
MAX_STORED_NUMBERS = 2_000_000_000
MAX_FACTORS_IN_TERM = 8  # choosing a term's contrasts visits every subset of its categorical factors
MAX_CONTRAST_LEVELS = 2_000  # contrasts other than Treatment are dense, levels by levels
MAX_BASIS_COLUMNS = 1_000


def check_size(count: int, limit: int, what: str) -> None:
    """Refuse a formula that needs more than `limit` of something."""
    if count > limit:
        amount = f"{count:,}" if count < 10**15 else "over 10^15"
        raise ValueError(
            f"The formula needs {amount} {what}, and the limit is {limit:,}. "
            "Use fewer columns, fewer levels or a lower order of interaction."
        )
