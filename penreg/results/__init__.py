"""A fitted path, and everything that is read from it."""
