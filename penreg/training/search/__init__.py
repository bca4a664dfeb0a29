"""The part of ``s()``, ``pairs()`` and ``fuse()`` that looks at the response."""
