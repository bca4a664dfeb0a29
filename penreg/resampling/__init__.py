"""Loops over the whole fit: tuning, validation and prediction intervals, with the scores that they report."""
