"""The loss as a function of the coefficients, from sums over rows."""
