"""Minimizing a quadratic plus a penalty over a working set."""
