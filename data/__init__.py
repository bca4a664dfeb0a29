"""The example tables, installed as `penreg.data`. Read them with `penreg.datasets.load`."""
