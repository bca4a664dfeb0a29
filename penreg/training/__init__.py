"""A model's training data, in memory or in partitions, as the solver's rows and folds."""
