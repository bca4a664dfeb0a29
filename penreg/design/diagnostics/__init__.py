"""Signs that a table does not hold what its author meant."""
