"""Families: the loss and its derivatives in the linear predictor."""
