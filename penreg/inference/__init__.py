"""What can be said of the coefficients after selection."""
