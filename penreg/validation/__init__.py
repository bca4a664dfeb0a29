"""How well a fit predicts: scores, nested cross-validation and prediction intervals."""
