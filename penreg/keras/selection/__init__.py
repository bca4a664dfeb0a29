"""Selecting a network's inputs: read the rows, copy the network, walk the path, refit and choose."""
