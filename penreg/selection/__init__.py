"""Choosing lambda: folds, scores, cross-validation and information criteria."""
