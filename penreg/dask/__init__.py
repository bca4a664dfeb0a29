"""Fitting and predicting on Dask collections, whose rows stay in their partitions."""
