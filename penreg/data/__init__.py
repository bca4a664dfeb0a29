"""The example tables. Read them with `penreg.datasets.load`."""
