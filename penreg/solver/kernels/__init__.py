"""Compiled code that minimizes a quadratic plus a penalty over a working set."""
