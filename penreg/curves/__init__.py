"""The terms whose shape the fit decides: ``s()``, ``pairs()`` and ``fuse()``."""
