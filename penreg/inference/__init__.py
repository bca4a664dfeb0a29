"""Effects, tests and stability selection."""
