"""The path loop, the steps that it is made of, and what it asks of Python."""
